"Predictions outside the training range, and the features of times and amounts."

from copy import deepcopy

import numpy as np
import pandas as pd
import pytest

from tabular_ext.all import fit_tabular, load_learner
from tabular_ext.auto.feature_engineering import EnsembleFeaturePlanner, describe_nominal_columns
from tabular_ext.encoding.fit import fit_encoding
from tabular_ext.predictor import Predictor

pytestmark = pytest.mark.filterwarnings('ignore::tabular_ext.errors.DriftWarning')


def make_houses(row_count=400):
    rng = np.random.default_rng(0)
    df = pd.DataFrame(
        {
            'area': rng.uniform(100, 200, row_count),
            'age': rng.uniform(0, 50, row_count),
            'town': rng.choice(['Ames', 'Boone'], row_count),
        }
    )
    return df.assign(price=compute_prices(df) + rng.normal(0, 10, row_count))


def compute_prices(df):
    "The effect of `area` depends on the town, and that of `age` ends at 20."
    return np.where(df.town == 'Ames', 3, 2) * df.area - 4 * df.age.clip(upper=20) + 100


def make_queries(area=150.0, age=30.0, town='Ames'):
    return pd.DataFrame(np.broadcast(area, age, town), columns=['area', 'age', 'town'])


def make_growing_series(start, end):
    dates = pd.date_range(start, end)
    trend = 0.3 * (dates - pd.Timestamp('2023')).days.to_numpy()
    noise = np.random.default_rng(0).normal(0, 3, len(dates))
    return pd.DataFrame(
        {'date': dates, 'sales': 100 + trend + 10 * (dates.day_of_week > 4) + noise}
    )


def get_widths(predictions, target):
    return (predictions[f'{target}_high'] - predictions[f'{target}_low']).to_numpy()


def get_feature_names(df, column, kinds=None, **options):
    encoding = fit_encoding(df, kinds=kinds, planner=EnsembleFeaturePlanner(**options))
    features = *encoding.cats, *encoding.conts
    return [feature.name for feature in features if column in feature.source_columns]


@pytest.fixture(scope='module')
def house_learner():
    return fit_tabular(make_houses(), 'price', interval=0.8, verbose=False)


@pytest.mark.parametrize('town', ['Ames', 'Boone'])
def test_linear_effect_continues_on_both_sides(house_learner, town):
    queries = make_queries(area=[50.0, 300.0, 400.0], town=town)
    predictions = house_learner.predict_df(queries).price
    np.testing.assert_allclose(predictions, compute_prices(queries), rtol=0.12, atol=20)


def test_saturated_effect_does_not_continue(house_learner):
    queries = make_queries(age=[150.0])
    predictions = house_learner.predict_df(queries).price
    np.testing.assert_allclose(predictions, compute_prices(queries), atol=25)


def test_wild_values_get_the_prediction_at_the_boundary(house_learner):
    predictions = house_learner.predict_df(make_queries(area=[1e9, 9999, 1e38, -1e9, -9999])).price
    expected = compute_prices(make_queries(area=[200, 200, 200, 100, 100]))
    np.testing.assert_allclose(predictions, expected, atol=40)


def test_intervals_widen_with_the_distance(house_learner):
    predictions = house_learner.predict_df(make_queries(area=[190, 300, 400, 1e9]))
    widths = get_widths(predictions, 'price')
    assert widths[1] > 1.5 * widths[0]
    assert (np.diff(widths) > 0).all()


def test_layer_is_the_identity_inside_the_range(house_learner):
    without_layer = deepcopy(house_learner)
    without_layer.model.extrapolation = None
    df = make_houses()
    np.testing.assert_allclose(
        house_learner.predict_df(df), without_layer.predict_df(df), rtol=1e-5
    )


def test_stored_files_extrapolate(house_learner, tmp_path):
    queries = make_queries(area=[0, 150, 400, 1050, 1e9])
    expected = house_learner.predict_df(queries)
    house_learner.save(tmp_path / 'checkpoint')
    house_learner.export(tmp_path / 'learner.pkl')
    house_learner.export_onnx(tmp_path / 'model.onnx')
    restored = deepcopy(house_learner)
    restored.model.extrapolation = None
    restored.load(tmp_path / 'checkpoint')
    for model in (
        restored,
        load_learner(tmp_path / 'learner.pkl'),
        Predictor(tmp_path / 'model.onnx'),
    ):
        np.testing.assert_allclose(model.predict_df(queries), expected, rtol=1e-3, atol=0.1)


def test_class_probability_continues():
    rng = np.random.default_rng(0)
    df = pd.DataFrame({'dose': rng.uniform(0, 10, 600)})
    df['is_cured'] = 0.4 * df.dose - 4 + rng.logistic(size=600) > 0
    learn = fit_tabular(df, 'is_cured', epochs=8, verbose=False)
    at_boundary, beyond = learn.predict_df(pd.DataFrame({'dose': [10, 30]})).iloc[:, -1]
    assert at_boundary < 0.7
    assert beyond > 0.85


@pytest.mark.parametrize('start', ['2023-06-01', '2023-01-01', '2022-01-01'])
def test_growth_continues_past_the_end_of_a_year(start):
    df = make_growing_series(start, '2024-03-31')
    train_df, test_df = df[df.date < '2024'], df[df.date >= '2024']
    learn = fit_tabular(train_df, 'sales', time=False, verbose=False)
    # The last level, carried forward, would be 14 too low.
    assert abs((learn.predict_df(test_df).sales - test_df.sales).mean()) < 11


def test_fit_more_moves_the_start_of_the_widening():
    df = make_growing_series('2023-09-01', '2024-06-30')
    learn = fit_tabular(df[df.date < '2024'], 'sales', interval=0.8, time=False, verbose=False)
    queries = df[df.date.between('2024-04-01', '2024-04-28')]
    widths_before = get_widths(learn.predict_df(queries), 'sales')
    learn.fit_more(df[df.date.between('2024-01-01', '2024-03-31')], epochs=4, verbose=False)
    predictions = learn.predict_df(queries)
    assert get_widths(predictions, 'sales').mean() < widths_before.mean()
    assert abs((predictions.sales - queries.sales).mean()) < 11


def test_outlier_at_the_boundary_drops_the_slope():
    rng = np.random.default_rng(0)
    df = pd.DataFrame({'area': np.r_[rng.uniform(100, 200, 396), 230, 240, 250, 260]})
    df['price'] = 3 * df.area + rng.normal(0, 10, 400)
    df.loc[396:, 'price'] = [100, 900, 50, 100]
    learn = fit_tabular(df, 'price', epochs=3, verbose=False)
    below, at_minimum, at_maximum, above = learn.predict_df(
        pd.DataFrame({'area': [0, 100, 270, 500]})
    ).price
    assert below < at_minimum - 100
    assert above < at_maximum + 30


@pytest.mark.parametrize(
    'day_count, period_days, expected',
    [(730, 365, True), (730, 243, False), (450, 243, True), (1500, 243, True)],
)
def test_day_of_year_is_dropped_if_two_years_disagree(day_count, period_days, expected):
    df = pd.DataFrame({'date': pd.date_range('2023', periods=day_count)})
    target_values = np.sin(2 * np.pi * np.arange(day_count) / period_days)
    names = get_feature_names(df, 'date', target_values=target_values)
    assert ('date_Dayofyear' in names) == expected
    assert 'date_Month' in names


def test_month_is_dropped_in_less_than_a_year():
    half_year = pd.DataFrame({'date': pd.date_range('2023', periods=180)})
    assert 'date_Month' not in get_feature_names(half_year, 'date')


def test_time_gets_no_embedding_or_rank():
    rng = np.random.default_rng(0)
    df = pd.DataFrame({'year': rng.integers(2000, 2020, 500), 'step': rng.integers(99, size=500)})
    df['date'] = pd.date_range('2023', periods=500)
    assert get_feature_names(df, 'year') == ['year']
    assert get_feature_names(df, 'step', time='step') == ['step']
    assert 'step_place' in get_feature_names(df, 'step')
    date_names = get_feature_names(df, 'date')
    assert [name for name in date_names if 'Elapsed' in name or 'Year' in name] == ['date_Elapsed']


@pytest.mark.parametrize('step, offset', [(500, 0), (100, 99), (7, 0)])
def test_amounts_with_round_number_spikes_are_continuous(step, offset):
    rng = np.random.default_rng(0)
    amounts = rng.integers(60 * step, size=6000)
    amounts = np.where(rng.random(6000) < 0.7, amounts // step * step + offset, amounts)
    assert 'amount_level' not in get_feature_names(pd.DataFrame({'amount': amounts}), 'amount')


def test_inferred_code_is_a_category_and_is_reported():
    rng = np.random.default_rng(0)
    df = pd.DataFrame({'shop': rng.permutation(900)[rng.zipf(1.2, 5000) % 900]})
    assert 'shop_level' in get_feature_names(df, 'shop')
    (note,) = describe_nominal_columns(fit_encoding(df, planner=EnsembleFeaturePlanner()))
    assert "kinds={'shop': 'number'}" in note
    declared_names = get_feature_names(df, 'shop', kinds={'shop': 'number'})
    assert declared_names == ['shop', 'shop_rank', 'shop_place']
