"Leakage and drift are found where they exist, and ordinary tables give no false alarm."

import numpy as np
import pandas as pd
import pytest
from helpers import record_warnings

from tabular_ext.auto.feature_engineering import EnsembleFeaturePlanner
from tabular_ext.auto.leakage import detect_target_leakage
from tabular_ext.data.table import TabularPandas
from tabular_ext.drift import DriftDetector, TrainingStatistics
from tabular_ext.encoding.fit import fit_encoding

# Leakage


def find_leaking_columns(df):
    return [leak.column for leak in detect_target_leakage(TabularPandas(df, y_names='y'), None)]


@pytest.mark.parametrize('churn_rate', [0.05, 0.3, 0.7])
@pytest.mark.parametrize('form', ['category', 'number', 'date', 'zero', 'word'])
def test_field_of_most_churners_only_is_a_leak(form, churn_rate):
    rng = np.random.default_rng(0)
    is_churner = rng.random(1500) < churn_rate
    is_filled = is_churner & (rng.random(1500) < 0.7)
    reasons, amounts = pd.Series(rng.choice(list('abc'), 1500)), pd.Series(rng.uniform(1, 9, 1500))
    fields = {
        'category': reasons.where(is_filled),
        'number': amounts.where(is_filled),
        'date': pd.Series(pd.date_range('2020', periods=1500)).where(is_filled),
        'zero': amounts.where(is_filled, 0),
        'word': reasons.mask(is_filled, 'closed'),
    }
    df = pd.DataFrame({'field': fields[form], 'y': np.where(is_churner, 'yes', 'no')})
    df['strong'] = rng.normal(2 * is_churner)
    df['optional'] = amounts.where(rng.random(1500) < np.where(is_churner, 0.7, 0.1))
    # A value that implies the majority class is ordinary.
    is_detectable = churn_rate < 0.5 or form in ('category', 'number', 'date')
    assert find_leaking_columns(df) == (['field'] if is_detectable else [])


@pytest.mark.parametrize(
    'time',
    [
        {'day': pd.date_range('2020', periods=365)},
        {'date': np.arange(43831, 44196)},
        {'t': np.arange(365)},
        {'year': 2000 + np.arange(365) // 12, 'month': np.arange(365) % 12 + 1},
    ],
    ids=','.join,
)
def test_time_of_a_smooth_series_is_not_a_leak(time):
    y = np.random.default_rng(0).normal(np.arange(365), 5)
    assert find_leaking_columns(pd.DataFrame(time).assign(y=y, total=3 * y)) == ['total']


def test_leaking_duration_is_not_taken_for_time():
    y = np.random.default_rng(0).lognormal(size=300)
    assert find_leaking_columns(pd.DataFrame({'y': y, 'total_time': 60 * y})) == ['total_time']


def test_panel_key_and_lag_are_not_leaks():
    rng = np.random.default_rng(0)
    df = pd.DataFrame({'store': np.arange(12).repeat(40) * 7})
    df['month'] = np.tile(pd.date_range('2020', periods=40, freq='MS'), 12)
    df['y'] = rng.normal(df.store * 10, 3)
    df = df.assign(city='c' + df.store.astype(str), lag=df.groupby('store').y.shift())
    assert find_leaking_columns(df.dropna().assign(revenue=2.5 * df.y)) == ['revenue']


def test_bands_of_the_target_are_a_leak_but_a_group_effect_is_not():
    rng = np.random.default_rng(0)
    cities = rng.integers(50, size=2000)
    df = pd.DataFrame({'city': [f'c{city}' for city in cities], 'y': rng.normal(cities, 1.5)})
    df['band'] = pd.qcut(df.y, 10, labels=list('abcdefghij'))
    assert find_leaking_columns(df) == ['band']


# Drift


def make_customers(row_count, seed=0):
    rng = np.random.default_rng(seed)
    columns = {
        'tenure': rng.integers(0, 72, row_count),
        'area': rng.uniform(50, 150, row_count),
        'income': rng.lognormal(10, 1.5, row_count),
        'claims': rng.poisson(0.05, row_count),
        'score': np.where(rng.random(row_count) < 0.4, np.nan, rng.normal(size=row_count)),
        'plan': rng.choice(['basic', 'plus', 'pro', None], row_count, p=[0.4, 0.2, 0.1, 0.3]),
        'product': [f'p{index}' for index in rng.zipf(1.2, row_count) % 3000],
    }
    return pd.DataFrame(columns)


def fit_detector(df, time_columns=()):
    encoding = fit_encoding(df, planner=EnsembleFeaturePlanner())
    statistics = TrainingStatistics.from_dataframe(encoding, df, time_columns)
    return DriftDetector(TrainingStatistics.from_json(statistics.to_json()), encoding)


def find_drifted_columns(detector, df):
    "Return the columns that get a warning, after asserting that `detect_drift` agrees."
    with record_warnings() as emitted:
        detector(df, *detector.encoding.encode(df))
    names = [warning.column for warning in emitted]
    result = detector.statistics.detect_drift(detector.encoding, df)
    assert set(names) == set(result.index[result.far_off])
    return names


@pytest.mark.parametrize('training_row_count', [40, 400, 5000])
def test_random_batches_of_any_size_are_not_drift(training_row_count):
    detector = fit_detector(make_customers(training_row_count))
    for seed, row_count in enumerate([0, 1, 2, 3, 5, 10, 30, 100, 3000] * 4, start=1):
        assert find_drifted_columns(detector, make_customers(row_count, seed)) == []


@pytest.mark.parametrize('row_count', [40, 2000])
@pytest.mark.parametrize(
    ('name', 'query'),
    [('tenure', 'tenure < 6'), ('income', 'income > 5e4'), ('plan', 'plan == "pro"')],
)
def test_shift_within_the_training_range_is_drift(name, query, row_count):
    batch = make_customers(30_000, seed=1).query(query)[:row_count]
    assert find_drifted_columns(fit_detector(make_customers(1000)), batch) == [name]


def test_one_extreme_value_is_drift():
    detector = fit_detector(make_customers(1000))
    batch = make_customers(200, seed=1)
    assert find_drifted_columns(detector, batch[:1].assign(area=160)) == []
    assert find_drifted_columns(detector, batch[:1].assign(area=300)) == ['area']
    assert find_drifted_columns(detector, batch[:1].assign(area=-200)) == ['area']
    batch.loc[77, 'area'] = 999_999
    assert find_drifted_columns(detector, batch) == ['area']


def test_seasonal_columns_of_the_next_month_are_not_drift():
    days = pd.date_range('2020', '2023-01-31')
    df = make_customers(len(days))[['tenure']].assign(day=days, month=days.month_name())
    df['celsius'] = np.random.default_rng(1).normal(-10 * np.cos(days.day_of_year / 58), 2)
    detector = fit_detector(df[:-31], time_columns=['day'])
    assert find_drifted_columns(detector, df[-31:]) == []
    assert find_drifted_columns(detector, df[-31:].assign(tenure=2)) == ['tenure']


def test_merged_statistics_accept_both_populations():
    old_df, new_df = make_customers(1000), make_customers(5000, seed=1).query('tenure < 6')
    detector = fit_detector(old_df)
    added = TrainingStatistics.from_dataframe(detector.encoding, new_df)
    detector = DriftDetector(detector.statistics.merge_ranges(added), detector.encoding)
    assert find_drifted_columns(detector, old_df) == find_drifted_columns(detector, new_df) == []
    assert find_drifted_columns(detector, old_df.query('tenure > 60')) == ['tenure']
