"Monotone constraints hold for every input, in every form of a model."

import numpy as np
import pandas as pd
import pytest
import torch
from fastai.learner import load_learner

from tabular_ext.all import InputError, fit_tabular
from tabular_ext.auto import compaction
from tabular_ext.cli import main
from tabular_ext.estimators import TabularClassifier, TabularRegressor
from tabular_ext.predictor import Predictor

SWEEP = np.r_[-1e30, -1e6, -50, np.linspace(-8, 8, 161), 50, 1e6, 1e30]


def make_dataframe(row_count=500):
    "Make a target that mostly rises with `x` but oscillates, and a column that correlates with it."
    rng = np.random.default_rng(0)
    x, z, noise = rng.normal(size=(3, row_count))
    df = pd.DataFrame({'x': x, 'z': z, 'near_x': x + 1.5 * noise})
    df['g'] = rng.choice(['a', 'b', 'c'], row_count)
    df['y'] = x + 1.5 * np.sin(3 * x) - z * (2 + x) + rng.normal(size=row_count) / 2
    df.loc[::25, 'x'] = np.nan
    return df


def fit_model(df, constraints, y_names='y', **options):
    options = {'epochs': 4, 'verbose': False} | options
    return fit_tabular(df, y_names, monotone_constraints=constraints, **options)


def compute_curves(predict, name='x', values=SWEEP):
    "Predict rows, some of them far outside the training range, at each of `values` of `name`."
    rows = make_dataframe()[1:13].drop(columns='y')
    rows['z'] *= np.tile([1, 1, 10, -30], 3)
    rows.loc[3, 'g'] = 'unknown'
    grid = rows.loc[rows.index.repeat(len(values))].reset_index(drop=True)
    grid[name] = np.tile(values, len(rows))
    return np.asarray(predict(grid), float).reshape(len(rows), len(values))


def assert_monotone(curves, sign):
    "Assert that `curves` move in the direction `sign`, and never against it beyond rounding."
    assert (sign * np.diff(curves)).min() > -2e-6 * np.abs(curves).max()
    assert (sign * (curves[:, -1] - curves[:, 0])).mean() > 0


pytestmark = pytest.mark.filterwarnings('ignore::tabular_ext.errors.DriftWarning')


@pytest.fixture(scope='module')
def regressor():
    return fit_model(make_dataframe(), {'x': 1}, epochs=8, interval=0.8)


def test_unconstrained_model_is_not_monotone():
    learn = fit_model(make_dataframe(), {'x': 0}, epochs=8)
    assert np.diff(compute_curves(lambda df: learn.predict_df(df).y)).min() < -0.1


def test_regressor_is_monotone_and_learns(regressor):
    assert_monotone(compute_curves(lambda df: regressor.predict_df(df).y), 1)
    assert regressor.scores['rmse'] < 0.7 * make_dataframe().y.std()
    assert "never falls as 'x' increases" in str(regressor.report())


@pytest.mark.parametrize('compact', [False, True])
def test_onnx_file_is_monotone(regressor, compact, monkeypatch):
    monkeypatch.setattr(compaction, '_STEP_COUNTS_BY_CONFIG', {compaction._SMALL_STUDENT: 50})
    monkeypatch.setattr(compaction, '_MAX_SYNTHETIC_ROWS', compaction._MIN_SYNTHETIC_ROWS)
    regressor.export_onnx('model.onnx', compact=compact)
    predictor = Predictor('model.onnx')
    assert_monotone(compute_curves(lambda df: predictor.predict_df(df).y), 1)
    assert "never falls as 'x' increases" in ' '.join(predictor.report().notes)


def test_constraint_holds_for_random_weights():
    learn = fit_model(make_dataframe(), {'x': -1, 'z': 1}, epochs=1)
    for param in learn.model.parameters():
        param.data += 0.3 * torch.randn_like(param)
    assert_monotone(compute_curves(lambda df: learn.predict_df(df).y, 'x'), -1)
    assert_monotone(compute_curves(lambda df: learn.predict_df(df).y, 'z'), 1)


def test_constraint_survives_export_load_and_fit_more(regressor):
    df = make_dataframe()
    regressor.export('learner.pkl')
    tuned = load_learner('learner.pkl').fit_more(df.assign(y=-df.y), epochs=2, verbose=False)
    assert_monotone(compute_curves(lambda df: tuned.predict_df(df).y), 1)

    regressor.save('weights')
    other = fit_model(df, None, epochs=1, interval=0.8).load('weights')
    np.testing.assert_allclose(other.predict_df(df), regressor.predict_df(df), atol=1e-5)
    assert "never falls as 'x' increases" in str(other.report())


@pytest.mark.parametrize('positive_class', ['bad', 'good'])
def test_sign_refers_to_positive_class(positive_class):
    df = make_dataframe()
    df['y'] = np.where(df.y > 0, 'good', 'bad')
    learn = fit_model(df, {'x': 1}, positive_class=positive_class)
    column = f'y_proba_{positive_class}'
    assert_monotone(compute_curves(lambda df: learn.predict_df(df)[column]), 1)


def test_constraint_applies_to_every_target_and_link():
    df = make_dataframe()
    df = df.assign(y=np.exp(df.y / 4), is_high=df.y > 0)
    learn = fit_model(df, {'x': 1}, ['y', 'is_high'], objective={'y': 'tweedie'})
    for column in ('y', 'is_high_proba_True'):
        assert_monotone(compute_curves(lambda df, column=column: learn.predict_df(df)[column]), 1)


def test_every_column_may_be_constrained():
    df = make_dataframe()[['x', 'y']].dropna()
    learn = fit_model(df, {'x': 1})
    assert_monotone(compute_curves(lambda df: learn.predict_df(df).y), 1)


def test_date_may_be_constrained():
    dates = pd.date_range('2020-01-01', periods=900)
    df = pd.DataFrame({'day': dates, 'y': np.arange(900) / 100 + (dates.day_of_week > 4)})
    learn = fit_model(df, {'day': 1}, time=False)
    future = pd.DataFrame({'day': pd.date_range('2010-01-01', '2035-01-01')})
    assert_monotone(learn.predict_df(future).y.to_numpy()[None], 1)


def test_estimators_accept_names_and_indices():
    df = make_dataframe()
    names = ['x', 'z']
    regressor = TabularRegressor(epochs=2, monotone_constraints={0: -1})
    regressor.fit(df[names].to_numpy(), df.y)
    assert_monotone(compute_curves(lambda df: regressor.predict(df[names].to_numpy())), -1)
    classifier = TabularClassifier(epochs=2, monotone_constraints={'x': 1}).fit(df[names], df.y > 0)
    assert_monotone(compute_curves(lambda df: classifier.predict_proba(df[names])[:, 1]), 1)


def test_command_line_constrains_a_header_in_another_letter_case():
    make_dataframe().rename(columns={'x': 'X'}).to_csv('rows.csv', index=False)
    command = 'fit rows.csv --target y --out model.onnx --epochs 2 --monotone x=-1'
    assert main(command.split()) == 0
    predictor = Predictor('model.onnx')
    assert_monotone(compute_curves(lambda df: predictor.predict_df(df).y), -1)


@pytest.mark.parametrize(
    ('constraints', 'options', 'message'),
    [
        ({'g': 1}, {}, "'g'.*requires a number"),
        ({'salary': 1}, {}, 'salary'),
        ({'y': 1}, {}, "'y', which is not a feature"),
        ({'x': 1}, {'kinds': {'x': 'ignore'}}, "'x', which is dropped"),
        ({'x': 2}, {}, "'x' must be 1"),
        ([1, 0, 0], {}, 'dictionary'),
        ({'x': 1}, {'y_names': 'g'}, "'g' has 3 classes"),
    ],
)
def test_invalid_constraint_is_refused(constraints, options, message):
    with pytest.raises(InputError, match=message):
        fit_model(make_dataframe(), constraints, **options)
