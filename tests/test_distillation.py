"Knowledge distillation by `export_onnx(compact=True)`: fidelity, pruning and the cost estimate."

import re

import numpy as np
import pandas as pd
import pytest
from helpers import compute_accuracy, make_dataframe, train_learner
from pandas.testing import assert_frame_equal

from tabular_ext.all import Callback, InputError, fit_tabular, load_learner
from tabular_ext.auto import compaction
from tabular_ext.cli import main
from tabular_ext.predictor import Predictor


@pytest.fixture(autouse=True)
def shorten_distillation(monkeypatch):
    monkeypatch.setattr(compaction, '_MAX_SYNTHETIC_ROWS', 20_000)
    small_config, _ = compaction._STEP_COUNTS_BY_CONFIG
    monkeypatch.setattr(compaction, '_STEP_COUNTS_BY_CONFIG', {small_config: 200})


def fit_ensemble(df, y_names='y', **options):
    return fit_tabular(df, y_names, **{'epochs': 4, 'verbose': False} | options)


def export_compact_predictor(learn):
    learn.export_onnx('compact.onnx', compact=True)
    return Predictor('compact.onnx')


def distill_learner(learn):
    train_dl, valid_dl = learn.dls.loaders
    return compaction.distill_ensemble(
        learn.model, learn.encoding, learn.loss_func, train_dl, valid_dl, 'out-of-fold', seed=0
    )


def make_noisy_price_dataframe(row_count=1500, seed=0):
    df = make_dataframe(row_count=row_count, seed=seed)
    noise = np.random.default_rng(seed + 100).normal(size=row_count)
    return df.assign(y=3e5 + 3e4 * (np.sin(2 * df.x) + df.x * df.z + (df.g == 'a') + noise / 2))


def compute_rmse(model, df):
    return np.sqrt(np.mean((model.predict_df(df).y - df.y) ** 2))


@pytest.mark.parametrize(('step_count', 'min_cost', 'max_cost'), [(200, -0.02, 0.03), (3, 0.2, 3)])
def test_estimated_accuracy_cost_matches_test_set(step_count, min_cost, max_cost, capsys):
    (small_config,) = compaction._STEP_COUNTS_BY_CONFIG
    compaction._STEP_COUNTS_BY_CONFIG[small_config] = step_count
    learn = fit_ensemble(make_noisy_price_dataframe(), epochs=10)
    predictor = export_compact_predictor(learn)
    output = capsys.readouterr().out.strip()
    estimated_cost = float(re.search(r'\((\S+)%\)', output)[1]) / 100
    test_df = make_noisy_price_dataframe(5000, seed=1)
    actual_cost = compute_rmse(predictor, test_df) / compute_rmse(learn, test_df) - 1
    assert min_cost < actual_cost < max_cost
    assert estimated_cost == pytest.approx(actual_cost, rel=0.5, abs=0.02)
    assert predictor.report().notes[-1] == output.splitlines()[-1]
    assert 'for the teacher ensemble' in predictor.report().evaluations[0].description


def test_distillation_is_reproducible_cheaper_and_leaves_learner_unchanged():
    df = make_noisy_price_dataframe(300)
    learn = fit_ensemble(df, effort=2)
    teacher_predictions = learn.predict_df(df)
    first_predictor = export_compact_predictor(learn)
    second_predictor = export_compact_predictor(learn)
    assert_frame_equal(second_predictor.predict_df(df), first_predictor.predict_df(df))
    assert_frame_equal(learn.predict_df(df), teacher_predictions)
    assert distill_learner(learn).model.inference_cost < learn.model.inference_cost / 3


def test_student_keeps_exposure_intervals_threshold_and_unknown_categories():
    rng = np.random.default_rng(0)
    df = make_dataframe(row_count=1500).assign(years=rng.uniform(0.5, 2, 1500))
    df['claims'] = rng.poisson(df.years * np.exp(1 + df.x / 2 + (df.g == 'a')))
    options = {'objective': 'poisson', 'exposure': 'years', 'interval': 0.8, 'threshold': 0.3}
    learn = fit_ensemble(df, ['claims', 'y'], **options)
    predictor = export_compact_predictor(learn)
    assert predictor.encoding.targets == learn.encoding.targets

    rows = df.assign(g=df.g.mask(df.index % 20 == 0, 'new'))
    actual, expected = predictor.predict_df(rows), learn.predict_df(rows)
    for name in ('claims', 'claims_high', 'y_proba_yes'):
        relative_errors = (actual[name] - expected[name]).abs() / expected[name].mean()
        assert relative_errors.mean() < 0.06
        assert relative_errors[rows.g == 'new'].mean() < 0.15
    doubled = predictor.predict_df(rows.assign(years=2 * rows.years))
    np.testing.assert_allclose(doubled.claims, 2 * actual.claims, rtol=1e-4)
    reasons = predictor.explain(df[:1].assign(x=0, years=8), output='claims')
    assert reasons.reason_1.item() == 'years'


@pytest.mark.filterwarnings('ignore::tabular_ext.errors.DriftWarning')
def test_student_extrapolates_after_feature_pruning():
    df = pd.DataFrame(np.random.default_rng(0).uniform(size=(400, 40))).add_prefix('x')
    predictor = export_compact_predictor(fit_ensemble(df.assign(y=3 * df.x30), epochs=8))
    assert len(predictor.encoding.used_columns) == 16
    assert predictor.predict_df(df.assign(x30=2)).y.mean() == pytest.approx(6, rel=0.15)


def test_feature_pruning_keeps_informative_columns():
    noise = pd.DataFrame(np.random.default_rng(1).normal(size=(600, 60))).add_prefix('n')
    df = noise.join(make_dataframe())
    predictor = export_compact_predictor(fit_ensemble(df))
    used_names = [column.name for column in predictor.encoding.used_columns]
    assert len(used_names) == 16
    assert compute_accuracy(predictor, df[[*used_names, 'y']]) > 0.98
    drift_report = predictor.check(df.assign(g='new'))
    assert drift_report.index[drift_report.far_off].tolist() == ['g']


def test_feature_pruning_does_not_bias_estimated_error():
    rng = np.random.default_rng(0)
    df = pd.DataFrame(rng.normal(size=(100, 300))).assign(y=rng.normal(size=100))
    student = distill_learner(fit_ensemble(df))
    assert len(student.encoding.used_columns) < 300
    assert student.costs[0].student_error > 0.97 * df.y.std(ddof=0)  # The target is pure noise.


@pytest.mark.parametrize(
    ('df', 'options'),
    [
        (make_dataframe()[['g', 'y']], {}),
        (make_dataframe('x')[['x', 'y']], {}),
        (make_dataframe(row_count=12)[['g', 'y']], {}),
        (make_dataframe().assign(w=np.linspace(0, 2, 600)), {'weights': 'w', 'valid': range(100)}),
        (make_dataframe().assign(day=pd.date_range('2024', periods=600)), {}),
    ],
    ids=['categorical', 'continuous', 'twelve rows', 'weights and holdout', 'dates'],
)
def test_student_matches_teacher_for_each_table_type(df, options):
    learn = fit_ensemble(df, **options)
    predictor = export_compact_predictor(learn)
    assert compute_accuracy(predictor, df.assign(y=learn.predict_df(df).y)) > 0.98


def test_compact_export_rejects_unsupported_learners(tmp_path):
    learn = fit_ensemble(make_dataframe(), epochs=1)
    learn.export('learner.pkl')
    learn.save('weights')
    with_callback = fit_ensemble(make_dataframe(), epochs=1)
    with_callback.add_cb(Callback(after_pred=lambda cb: None))
    for unsupported_learner, message in [
        (load_learner('learner.pkl'), 'requires all rows'),
        (fit_ensemble(make_dataframe(seed=1), epochs=1).load('weights'), 'requires all rows'),
        (with_callback, 'A callback'),
        (train_learner(make_dataframe(), epochs=1), 'not a single network'),
    ]:
        with pytest.raises(InputError, match=message):
            export_compact_predictor(unsupported_learner)
    assert not (tmp_path / 'compact.onnx').exists()


def test_cli_exports_compact_model(capsys):
    make_dataframe().to_csv('rows.csv', index=False)
    command = 'fit rows.csv --target y --epochs 3 --compact --out m.onnx'
    assert main(command.split()) == 0
    assert "the log loss of 'y' from" in capsys.readouterr().out
    assert compute_accuracy(Predictor('m.onnx'), make_dataframe(seed=1)) > 0.98
