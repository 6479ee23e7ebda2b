"A list of quantiles as the objective: accuracy, order, scores, and every form of the model."

import numpy as np
import pandas as pd
import pytest
from fastai.learner import load_learner
from scipy.stats import norm
from sklearn.metrics import mean_pinball_loss, r2_score, root_mean_squared_error

from tabular_ext.all import InputError, fit_tabular
from tabular_ext.auto import compaction
from tabular_ext.cli import main
from tabular_ext.estimators import TabularRegressor
from tabular_ext.predictor import Predictor

QUANTILES = [0.1, 0.5, 0.9]
COLUMNS = ['y_q0.1', 'y_q0.5', 'y_q0.9']
ADJACENT_QUANTILES = [0.49, 0.5, 0.51]  # Their unsorted outputs cross in many rows.

pytestmark = pytest.mark.filterwarnings('ignore::tabular_ext.errors.DriftWarning')


def make_dataframe(row_count=1000, seed=0):
    "Make a normal target with mean `100 + 10 * x` and standard deviation `z`."
    rng = np.random.default_rng(seed)
    x, z = rng.normal(size=row_count), rng.uniform(1, 10, row_count)
    return pd.DataFrame({'x': x, 'z': z, 'y': rng.normal(100 + 10 * x, z)})


def make_extreme_rows():
    "Make rows inside and far outside the training range, with missing values."
    values = [np.nan, -1e30, -1e4, *np.linspace(-30, 30, 21), 1e4, 1e30]
    return pd.MultiIndex.from_product([values, values], names=['x', 'z']).to_frame(index=False)


def fit_model(df, objective, y_names='y', **options):
    options = {'epochs': 2, 'n_members': 3, 'verbose': False} | options
    return fit_tabular(df, y_names, objective=objective, **options)


def assert_ascending(predictions):
    differences = np.diff(np.asarray(predictions))
    assert differences.min() >= 0
    assert (differences > 0).mean() > 0.5


@pytest.fixture(scope='module')
def learn():
    return fit_model(make_dataframe(), QUANTILES, epochs=15, metrics='r2')


@pytest.fixture(scope='module')
def adjacent_learn():
    return fit_model(make_dataframe(300), ADJACENT_QUANTILES)


def test_columns_approximate_true_quantiles(learn):
    df = make_dataframe(seed=1)
    predictions = learn.predict_df(df)
    assert list(predictions) == COLUMNS
    for quantile, name in zip(QUANTILES, COLUMNS):
        true_quantiles = norm.ppf(quantile, 100 + 10 * df.x, df.z)
        optimal_loss = mean_pinball_loss(df.y, true_quantiles, alpha=quantile)
        assert mean_pinball_loss(df.y, predictions[name], alpha=quantile) < 1.15 * optimal_loss
        assert (df.y < predictions[name]).mean() == pytest.approx(quantile, abs=0.06)


def compute_expected_scores(y, predictions):
    losses = {
        f'pinball_{quantile}': mean_pinball_loss(y, predictions[name], alpha=quantile)
        for quantile, name in zip(QUANTILES, COLUMNS)
    }
    return losses | {
        'pinball': np.mean(list(losses.values())),
        'rmse': root_mean_squared_error(y, predictions['y_q0.5']),
        'r2': r2_score(y, predictions['y_q0.5']),
    }


def test_held_out_predictions_reproduce_scores(learn):
    y = make_dataframe().y
    expected = compute_expected_scores(y, learn.held_out_predictions())
    assert {name: learn.scores[name] for name in expected} == pytest.approx(expected, rel=1e-4)
    assert all(0 < learn.standard_errors[name] < value for name, value in expected.items())

    baselines = pd.DataFrame(dict(zip(COLUMNS, y.quantile(QUANTILES))), y.index)
    baseline_loss = learn.evaluations[0].baseline_scores['pinball_0.9']
    assert baseline_loss == pytest.approx(
        compute_expected_scores(y, baselines)['pinball_0.9'], 0.01
    )


def test_evaluate_matches_scikit_learn(learn, tmp_path):
    df = make_dataframe(200, seed=1)
    expected = compute_expected_scores(df.y, learn.predict_df(df))
    learn.export_onnx('model.onnx')
    scores = Predictor('model.onnx').evaluate(df, html='report.html').iloc[0]
    assert scores[list(expected)].to_dict() == pytest.approx(expected, rel=1e-4)
    assert scores['loss'] == pytest.approx(learn.evaluate(df).iloc[0]['loss'], rel=1e-4)
    assert 'Quantile coverage' in (tmp_path / 'report.html').read_text('utf-8')


def test_explanations_default_to_median(learn):
    rows = make_dataframe(3, seed=1)
    reasons = learn.explain(rows)
    pd.testing.assert_frame_equal(reasons, learn.explain(rows, output='y_q0.5'))
    assert not reasons.equals(learn.explain(rows, output='y_q0.9'))


def test_quantiles_separate_outside_training_range(learn):
    predictions = learn.predict_df(pd.DataFrame({'x': [2.0, 10], 'z': 5.0}))
    inside_width, outside_width = predictions['y_q0.9'] - predictions['y_q0.1']
    assert outside_width > 2 * inside_width
    assert predictions['y_q0.5'][1] > 160


def test_quantiles_never_cross(adjacent_learn):
    rows = make_extreme_rows()
    assert_ascending(adjacent_learn.predict_df(rows))
    assert_ascending(adjacent_learn.held_out_predictions())
    adjacent_learn.export('model.pkl')
    loaded = load_learner('model.pkl')
    pd.testing.assert_frame_equal(loaded.predict_df(rows), adjacent_learn.predict_df(rows))
    loaded.fit_more(make_dataframe(100, seed=1), epochs=2, verbose=False)
    assert_ascending(loaded.predict_df(rows))
    assert 'pinball_0.49' in loaded.scores


def test_compact_graph_sorts_its_outputs(adjacent_learn, monkeypatch):
    monkeypatch.setattr(compaction, '_MAX_SYNTHETIC_ROWS', 1024)
    monkeypatch.setattr(compaction, '_STEP_COUNTS_BY_CONFIG', {compaction._SMALL_STUDENT: 20})
    adjacent_learn.export_onnx('model.onnx', compact=True)
    predictor = Predictor('model.onnx')
    assert predictor.encoding.targets == adjacent_learn.encoding.targets
    assert_ascending(predictor.predict_df(make_extreme_rows()))


def test_monotone_constraint_holds_for_each_quantile():
    learn = fit_model(make_dataframe(300), QUANTILES, monotone_constraints={'x': 1})
    rows = make_extreme_rows().dropna()
    curves = learn.predict_df(rows).to_numpy().reshape(rows.x.nunique(), -1)
    assert np.diff(curves, axis=0).min() > -1e-3
    assert (curves[-1] > curves[0]).all()


def test_quantiles_by_target():
    "Two quantiles must not be averaged as the two logits of a binary target are."
    df = make_dataframe(400).assign(is_high=lambda df: df.y > 100, other=lambda df: -df.y)
    objective = {'y': (0.25, 0.75), 'other': np.float32([0.9])}
    learn = fit_model(df, objective, ['is_high', 'y', 'other'], epochs=10)
    predictions = learn.predict_df(df)
    assert list(predictions)[3:] == ['y_q0.25', 'y_q0.75', 'other_q0.9']
    assert np.corrcoef(predictions['y_q0.75'], df.x)[0, 1] > 0.9
    assert {'pinball_y', 'pinball_0.25_y', 'pinball_0.9_other'} <= learn.scores.keys()
    _, decoded, _ = learn.predict(df.iloc[0])
    assert float(decoded[1]) == pytest.approx(predictions['y_q0.25'][0], rel=1e-4)


def test_checkpoint_requires_same_quantiles(learn, adjacent_learn):
    path = adjacent_learn.save('weights').absolute()
    with pytest.raises(InputError, match=r'quantiles \[0.49, 0.5, 0.51\]'):
        learn.load(path.with_suffix(''))


def test_regressor_predicts_one_column_per_quantile():
    df = make_dataframe(200)
    X = df[['x', 'z']]
    regressor = TabularRegressor(objective=QUANTILES, epochs=2, n_members=2).fit(X, df.y)
    predictions = regressor.predict(X)
    assert predictions.shape == (200, 3)
    assert_ascending(predictions)
    assert regressor.score(X, df.y) == r2_score(df.y, predictions[:, 1])


def test_command_line(capsys):
    make_dataframe(200).to_csv('rows.csv', index=False)
    fit_arguments = [
        'fit',
        'rows.csv',
        '--target',
        'y',
        '--epochs',
        '1',
        '--out',
        'model.onnx',
        '--objective',
    ]
    assert main([*fit_arguments, 'y=0.1,0.5,0.9']) == 0
    assert main(['predict', 'model.onnx', 'rows.csv', '--out', 'predictions.csv']) == 0
    assert_ascending(pd.read_csv('predictions.csv')[COLUMNS])

    assert main([*fit_arguments, '0.9,0.1']) != 0
    assert 'ascending' in capsys.readouterr().err
    with pytest.raises(SystemExit):
        main([*fit_arguments, '0.1,mae'])
    assert 'list of quantiles' in capsys.readouterr().err


@pytest.mark.parametrize(
    ('objective', 'options', 'message'),
    [
        ([], {}, 'no quantiles'),
        ([0.9, 0.1], {}, 'ascending'),
        ([0.5, 0.5], {}, 'duplicates'),
        ([10, 50, 90], {}, 'between 0 and 1'),
        ([0, 0.5], {}, 'between 0 and 1'),
        ([0.5, np.nan], {}, 'between 0 and 1'),
        (['mae', 0.5], {}, 'only quantiles'),
        (QUANTILES, {'interval': 0.8}, 'either interval or'),
        ({'y': QUANTILES}, {'interval': 0.8}, 'either interval or'),
        (QUANTILES, {'exposure': 'z'}, 'Poisson'),
    ],
)
def test_invalid_objective_raises(objective, options, message):
    with pytest.raises(InputError, match=message):
        fit_model(make_dataframe(50), objective, **options)
