"Validation schemes, objectives, metrics, thresholds, reports, drift detection and fine-tuning."

import copy
import pickle
import re
import warnings
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from fastai.tabular import all as upstream
from helpers import compute_accuracy, make_dataframe, make_dataloaders, train_learner
from pandas.testing import assert_frame_equal
from sklearn import metrics
from sklearn.model_selection import cross_val_score

from tabular_ext.all import InputError, fit_tabular, load_learner, tabular_learner
from tabular_ext.auto.callbacks import WeightEMA
from tabular_ext.cli import main
from tabular_ext.errors import DataLossWarning, DriftWarning, EvaluationWarning
from tabular_ext.estimators import TabularClassifier, TabularRegressor
from tabular_ext.predictor import Predictor
from tabular_ext.report import ValidationScheme


def fit_ensemble(df, y_names='y', **options):
    return fit_tabular(df, y_names, **{'epochs': 4, 'verbose': False} | options)


def export_and_reload(learn):
    "Return `learn`, a `Predictor` of its ONNX export, and the learner loaded from its pickle."
    learn.export_onnx('model.onnx')
    learn.export('model.pkl')
    return learn, Predictor('model.onnx'), load_learner('model.pkl')


def make_noisy_dataframe(row_count=600, seed=0):
    df = make_dataframe(row_count=row_count, seed=seed)
    noise = np.random.default_rng(seed + 100).normal(size=row_count)
    return df.assign(y=np.where(df.x + noise > 0, 'yes', 'no'))


def make_trending_dataframe(row_count=800):
    "Make a table of shuffled, dated rows whose target `y` has a linear trend over time."
    days = pd.date_range('2024', periods=row_count // 4).repeat(4)
    df = make_dataframe(row_count=row_count).assign(day=days)
    return df.assign(y=100 + df.x + np.arange(row_count) / 20).sample(frac=1, random_state=0)


def make_grouped_dataframe(person_count=100, seed=0):
    "Make 8 rows per person, with a constant `height` and a per-person random effect on `y`."
    rng = np.random.default_rng(seed)
    person_indices = np.repeat(np.arange(person_count), 8)
    df = pd.DataFrame(
        {
            'person': [f'p{seed}-{i}' for i in person_indices],
            'x': rng.normal(size=len(person_indices)),
        }
    )
    return df.assign(
        height=rng.normal(size=person_count)[person_indices],
        y=df.x + 3 * rng.normal(size=person_count)[person_indices],
    )


# Validation schemes


def test_temporal_split_scores_latest_rows_and_final_fit_includes_them():
    df = make_trending_dataframe()
    learn = fit_ensemble(df, interval=0.8, epochs=8)
    temporal_result, cross_validation_result = learn.evaluations
    assert temporal_result.scheme is ValidationScheme.TEMPORAL_HOLDOUT
    assert temporal_result.description == "Temporal holdout scores ('day' from a time in 2024-06)"
    assert (temporal_result.row_count, cross_validation_result.row_count) == (160, 800)
    assert learn.scores == temporal_result.scores
    latest = df[df.day > '2024-07-01']
    assert (learn.predict_df(latest).y - latest.y).abs().mean() < 1.5

    future = latest.assign(day=latest.day + pd.Timedelta(days=17), y=latest.y + 17 / 5)
    predictions = learn.predict_df(future)
    assert future.y.between(predictions.y_low, predictions.y_high).mean() > 0.7


def test_time_option_accepts_numeric_column_or_false():
    df = make_trending_dataframe()
    assert (
        fit_ensemble(df, time=False, epochs=1).evaluations[0].scheme is ValidationScheme.OUT_OF_FOLD
    )
    by_week = df.assign(day=df.day.dt.day_of_year // 7)
    assert "'day' from 23" in fit_ensemble(by_week, time='day', epochs=1).evaluations[0].description
    assert len(fit_ensemble(df[:12], epochs=1).evaluations) == 1


def test_duplicate_rows_are_assigned_to_same_fold():
    df = make_noisy_dataframe(row_count=200)
    learn = fit_ensemble(pd.concat([df] * 5), epochs=15)
    assert 'duplicate rows grouped' in learn.evaluations[0].description
    test_accuracy = compute_accuracy(learn, make_noisy_dataframe(3000, 1))
    assert learn.scores['accuracy'] == pytest.approx(test_accuracy, abs=0.08)


def test_low_cardinality_repeats_are_not_grouped_as_duplicates():
    df = pd.DataFrame(np.random.default_rng(0).random((800, 3)) < 0.5)
    learn = fit_ensemble(df.assign(y=df[0] ^ df[1] ^ df[2]), epochs=8)
    assert 'duplicate rows grouped' not in learn.evaluations[0].description
    assert learn.scores['accuracy'] == 1


def test_grouped_cross_validation_estimates_error_on_new_groups():
    test_df = make_grouped_dataframe(300, seed=1)
    by_row, by_person = (
        fit_ensemble(make_grouped_dataframe(), groups=groups, epochs=8)
        for groups in (None, 'person')
    )
    test_rmse = metrics.root_mean_squared_error(test_df.y, by_person.predict_df(test_df).y)
    assert by_person.scores['rmse'] == pytest.approx(test_rmse, rel=0.2)
    assert by_row.scores['rmse'] < 0.6 * test_rmse
    assert "out-of-fold scores (grouped by 'person')" in repr(by_person.report())


def test_groups_with_dates_use_grouped_temporal_split():
    df = make_grouped_dataframe().assign(day=np.tile(pd.date_range('2024', periods=8), 100))
    learn = fit_ensemble(df, groups='person', epochs=8)
    assert learn.evaluations[0].scheme is ValidationScheme.TEMPORAL_HOLDOUT
    assert "grouped by 'person'" in learn.evaluations[0].description
    assert learn.scores['rmse'] > 2.4


def test_refit_scores_holdout_then_trains_on_it():
    df = make_dataframe()
    df.loc[500:, ['g', 'y']] = 'late', 'no'
    baseline = fit_ensemble(df, valid=df.index >= 500)
    refitted = fit_ensemble(df[:500], valid=df[500:][['y', 'z', 'x', 'g']], refit=True)
    assert refitted.scores == baseline.scores
    assert refitted.predict_df(df[500:]).y_proba_no.min() > 0.9
    assert refitted.held_out_predictions().index.equals(df.index)


@pytest.mark.parametrize(
    ('options', 'message'),
    [
        ({'time': 'g'}, 'neither dates nor numbers'),
        ({'time': 'dya'}, "no column 'dya'"),
        ({'groups': 'y'}, 'not a target'),
        ({'refit': True}, 'refit requires valid'),
        ({'objective': 'mae'}, 'is not a number'),
        ({'y_names': 'x', 'objective': 'poisson'}, r"Column 'x': .* requires non-negative values"),
        ({'y_names': 'x', 'objective': 1.5}, r'1\.5 is not a valid objective'),
        (
            {'y_names': 'x', 'objective': 0.9, 'interval': 0.8},
            r'interval 0\.8 and the quantile objective 0\.9',
        ),
        ({'threshold': 2}, 'must be a probability'),
        ({'y_names': 'g', 'threshold': 0.3}, 'two classes'),
        ({'metrics': 'r2'}, "'r2' requires a regression target"),
    ],
)
def test_invalid_option_raises_input_error(options, message):
    with pytest.raises(InputError, match=message):
        fit_ensemble(make_dataframe(), **options)


@pytest.mark.parametrize(
    'modify',
    [
        lambda subset: subset.rename(columns=str.upper),
        lambda subset: subset.astype({'x': 'float32'}).reset_index(drop=True),
        lambda subset: pd.concat([subset, make_dataframe(row_count=1, seed=5), subset[:9]]),
    ],
)
def test_modified_subset_passed_as_valid_is_excluded_from_training(modify):
    df = make_noisy_dataframe()
    subset = df.sample(100, random_state=0)
    learn = fit_ensemble(df, valid=modify(subset), epochs=1)
    assert set(learn.dls.train.items.index) == set(df.index.drop(subset.index))
    refitted = fit_ensemble(df, valid=modify(subset), refit=True, epochs=1)
    predictions = refitted.held_out_predictions()
    assert predictions.index[:600].equals(df.index)
    assert (predictions.y_proba_yes[:600].corr(df.x)) > 0.7


def test_valid_with_duplicate_index_labels_is_rejected():
    df = pd.concat([make_dataframe(), make_dataframe(seed=1)])
    with pytest.raises(InputError, match='valid has 100 index labels, which match 200 rows of df'):
        fit_ensemble(df, valid=df.index[-100:])


def test_class_only_in_valid_raises_input_error():
    with pytest.raises(InputError, match="Column 'y': the class 'maybe' does not occur"):
        fit_ensemble(make_dataframe(), valid=make_dataframe(seed=1).assign(y='maybe'))


def test_failing_holdout_metric_warns_and_scores_nan():
    df = make_dataframe()
    valid = make_dataframe(seed=1).query('g != "d"')
    with pytest.warns(EvaluationWarning, match='lack a class'):
        learn = fit_ensemble(df, 'g', valid=valid, metrics=upstream.RocAuc())
    assert np.isnan(learn.scores['roc_auc_score'])
    assert learn.scores['auc'] > 0.7


# Objectives


def make_lognormal_dataframe(row_count=3000, seed=0):
    noise = np.random.default_rng(seed + 100).normal(size=row_count)
    df = make_dataframe(row_count=row_count, seed=seed)
    return df.assign(y=np.exp(3 + df.x / 2 + noise))


@pytest.mark.parametrize(
    ('objective', 'score_name', 'compute_score', 'expected_at_zero'),
    [
        ('mae', 'mae', metrics.mean_absolute_error, np.exp(3)),
        ('rmsle', 'rmsle', metrics.root_mean_squared_log_error, np.exp(3)),
        ('poisson', 'poisson_deviance', metrics.mean_poisson_deviance, np.exp(3.5)),
        (
            'tweedie',
            'tweedie_deviance',
            lambda y, pred: metrics.mean_tweedie_deviance(y, pred, power=1.5),
            np.exp(3.5),
        ),
        (
            0.9,
            'pinball',
            lambda y, pred: metrics.mean_pinball_loss(y, pred, alpha=0.9),
            np.exp(4.28),
        ),
    ],
)
def test_objective_converges_to_its_optimum_and_is_scored(
    objective, score_name, compute_score, expected_at_zero
):
    df = make_lognormal_dataframe()
    learn = fit_ensemble(df, objective=objective)
    assert learn.predict_df(df.assign(x=0.0)).y.mean() == pytest.approx(expected_at_zero, rel=0.2)
    expected_score = compute_score(df.y, learn.held_out_predictions().y)
    assert learn.scores[score_name] == pytest.approx(expected_score, rel=1e-3)


def make_claims_dataframe(row_count=3000, seed=0):
    rng = np.random.default_rng(seed + 100)
    df = make_dataframe(row_count=row_count, seed=seed).assign(years=rng.uniform(0.1, 3, row_count))
    return df.assign(y=rng.poisson(df.years * np.exp(df.x / 2)))


def test_exposure_scales_counts_in_learner_and_exports():
    df = make_claims_dataframe().assign(size=make_lognormal_dataframe().y)
    learn = fit_ensemble(
        df, ['y', 'size'], objective={'y': 'poisson', 'size': 'mae'}, exposure='years', interval=0.8
    )
    expected = learn.predict_df(df)
    assert expected.y.sum() == pytest.approx(df.y.sum(), rel=0.07)
    assert df.y.between(expected.y_low, expected.y_high).mean() > 0.75
    for model in export_and_reload(learn):
        doubled = model.predict_df(df.assign(years=2 * df.years))
        assert doubled.y.to_numpy() == pytest.approx(2 * expected.y.to_numpy(), rel=1e-3)
        assert doubled['size'].to_numpy() == pytest.approx(expected['size'].to_numpy(), abs=0.01)
    with pytest.raises(InputError, match="'years': the exposure nan is missing"):
        learn.predict_df(df.assign(years=np.nan))
    with pytest.raises(InputError, match="objective='poisson'"):
        fit_ensemble(make_claims_dataframe(), task='regression', exposure='years')


def compute_poisson_loss(pred, y):
    return (pred.exp() - y * pred).mean()


@pytest.mark.parametrize('loss_func', [torch.nn.PoissonNLLLoss(), compute_poisson_loss])
def test_tabular_learner_with_poisson_loss_predicts_counts(loss_func):
    df = make_claims_dataframe()
    learn = tabular_learner(make_dataloaders(df), layers=[16], loss_func=loss_func)
    learn.fit_one_cycle(5, 1e-2)
    for model in export_and_reload(learn):
        assert model.predict_df(df).y.mean() == pytest.approx(df.y.mean(), rel=0.1)


def test_nonnegative_target_predictions_are_clipped_at_zero():
    df = make_dataframe().assign(y=lambda df: (df.x + df.z).clip(0))
    learn = fit_ensemble(df, interval=0.9)
    learn.save('weights')
    for model in (
        *export_and_reload(learn),
        fit_ensemble(df, interval=0.9, epochs=1).load('weights'),
    ):
        assert model.predict_df(df).min().min() == 0


# Metrics and thresholds


def test_weighted_scores_match_sklearn():
    df = make_noisy_dataframe().assign(w=np.random.default_rng(0).uniform(0.1, 5, 600))
    learn = fit_ensemble(
        df, weights='w', metrics=['f1', 'neg_brier_score', upstream.Recall(), upstream.error_rate]
    )
    out_of_fold = learn.held_out_predictions()
    y = df.y == 'yes'
    y_pred = out_of_fold.y == 'yes'
    probabilities = out_of_fold.y_proba_yes
    expected = {
        'accuracy': metrics.accuracy_score(y, y_pred, sample_weight=df.w),
        'auc': metrics.roc_auc_score(y, probabilities, sample_weight=df.w),
        'log_loss': metrics.log_loss(y, probabilities, sample_weight=df.w),
        'f1': metrics.f1_score(y, y_pred, sample_weight=df.w),
        'neg_brier_score': -metrics.brier_score_loss(y, probabilities, sample_weight=df.w),
        'recall_score': metrics.recall_score(y, y_pred, sample_weight=df.w),
        'error_rate': metrics.zero_one_loss(y, y_pred, sample_weight=df.w),
    }
    assert learn.scores == pytest.approx(expected | {'loss': expected['log_loss']}, rel=1e-4)


def test_scores_track_current_model_weights():
    learn = fit_ensemble(make_noisy_dataframe())
    initial_scores = learn.scores
    learn.save('initial')
    learn.fit(2, 0.3)
    assert learn.scores['loss'] == pytest.approx(learn.validate()[0], rel=1e-4)
    assert learn.scores != initial_scores
    assert learn.load('initial').scores == initial_scores
    learn.export('model.pkl')
    loaded = load_learner('model.pkl')
    assert loaded.scores == initial_scores
    loaded.model.sub_ensembles[0].input_scale.data.mul_(2)
    assert loaded.scores == {}


def test_stale_temporal_score_emits_evaluation_warning():
    learn = fit_ensemble(make_trending_dataframe(), epochs=1)
    initial_scores = learn.scores
    learn.save('initial')
    learn.fit(1)
    with pytest.warns(EvaluationWarning, match=r'Temporal holdout scores.* optimistically biased'):
        assert learn.scores['rmse'] < initial_scores['rmse']
    assert learn.load('initial').scores == initial_scores


def test_tabular_learner_accepts_metric_names():
    dls = make_dataloaders(make_noisy_dataframe())
    learn = tabular_learner(dls, metrics=['auc', upstream.RocAucBinary()])
    learn.fit(1)
    assert learn.final_record[-2] == pytest.approx(learn.final_record[-1])


def make_imbalanced_dataframe(labels=(False, True)):
    df = make_dataframe(row_count=4000)
    is_rare = np.random.default_rng(1).random(4000) < 0.004 * np.exp(1.5 * df.x).clip(0, 40)
    return df.assign(y=np.where(is_rare, labels[1], labels[0]))


@pytest.mark.parametrize('labels', [(False, True), ('ok', 'fraud')])
def test_threshold_is_tuned_and_serialized(labels):
    df = make_imbalanced_dataframe(labels)
    learn = fit_ensemble(df, threshold='f1', metrics='f1')
    out_of_fold = learn.held_out_predictions()
    assert learn.scores['f1'] == pytest.approx(
        metrics.f1_score(df.y == labels[1], out_of_fold.y == labels[1])
    )
    assert learn.scores['f1'] > 0.02  # 0 at the default threshold
    learn.save('weights')
    expected = learn.predict_df(df).y
    for model in (*export_and_reload(learn), fit_ensemble(df, epochs=1).load('weights')):
        assert (model.predict_df(df).y == expected).mean() > 0.999
    positive_row = df[expected == labels[1]].iloc[0]
    assert learn.predict(positive_row)[0].decode().items.y[0] == labels[1]


def test_threshold_applies_to_minority_class():
    df = make_imbalanced_dataframe(('ok', 'fraud'))
    predictions = fit_ensemble(df, threshold=0.03).predict_df(df)
    assert ((predictions.y == 'fraud') == (predictions.y_proba_fraud > 0.03)).all()
    assert (predictions.y == 'fraud').any()


# Reports, drift detection and fine-tuning


def test_report_lists_target_leakage_and_is_stored_in_onnx(capsys):
    df = make_imbalanced_dataframe().assign(refund=lambda df: df.y * df.z.abs(), id=range(4000))
    learn = fit_ensemble(df, epochs=1)
    report_text = repr(learn.report())
    for text in ("leakage: column 'refund'", 'id: ', 'constant baseline', 'auc'):
        assert text in report_text
    assert 'leak' not in repr(fit_ensemble(make_imbalanced_dataframe(), epochs=1).report())
    learn.export_onnx('model.onnx')
    df.assign(g='new').to_csv('new.csv', index=False)
    assert main(['info', 'model.onnx']) == 0
    assert capsys.readouterr().out.startswith(report_text)
    assert main(['info', 'model.onnx', 'new.csv']) == 0
    stdout = capsys.readouterr().out
    assert 'constant baseline' not in stdout
    assert re.search(r'^g .* True$', stdout, re.MULTILINE)


def test_wide_table_report_is_under_25_lines():
    df = pd.DataFrame(np.random.default_rng(0).normal(size=(60, 300))).add_prefix('column_')
    assert len(repr(fit_ensemble(df, 'column_0', epochs=1).report()).splitlines()) < 25


def test_held_out_predictions_align_with_input_rows():
    df = make_noisy_dataframe().set_axis(np.arange(600) // 2)
    df.iloc[3, df.columns.get_loc('y')] = None
    with pytest.warns(DataLossWarning, match='missing target were skipped: 1'):
        learn = fit_ensemble(df)
    out_of_fold = learn.held_out_predictions()
    assert out_of_fold.index.equals(df.index)
    assert list(out_of_fold) == list(learn.predict_df(df))
    assert np.flatnonzero(out_of_fold.y.isna()).tolist() == [3]
    correct_count = (out_of_fold.y.to_numpy() == df.y.to_numpy()).sum()
    assert correct_count / 599 == pytest.approx(learn.scores['accuracy'])
    holdout_learner = fit_ensemble(make_noisy_dataframe(), valid=range(50))
    assert holdout_learner.held_out_predictions().index.tolist() == list(range(50))


@pytest.mark.parametrize('use_fit_tabular', [True, False])
def test_drift_warning_names_column_and_ignores_equivalent_values(use_fit_tabular):
    df = make_dataframe().assign(z=lambda df: 1000 + df.z, flag=lambda df: df.x > 0)
    learn = fit_ensemble(df) if use_fit_tabular else train_learner(df, procs=None)
    rows = df.to_dict('records')
    partly_missing = pd.DataFrame(
        [
            {key: value for key, value in row.items() if key != 'x' or i % 3}
            for i, row in enumerate(rows)
        ]
    )
    drifted_batches = {
        'z': df.rename(columns={'x': 'z', 'z': 'x'}),
        'g': df.assign(g='the ' + df.g),
        'x': partly_missing,
    }
    equivalent_batch = df.assign(g=df.g + '.', flag=df.flag.map({True: 'yes', False: 'no'}))
    for model in export_and_reload(learn):
        with warnings.catch_warnings(action='error', category=UserWarning):
            assert_frame_equal(model.predict_df(equivalent_batch), model.predict_df(df))
            model.predict_df(df[:1].assign(g='new'))
        assert not model.check(df).far_off.any()
        for name, batch in drifted_batches.items():
            with pytest.warns(DriftWarning) as records:
                model.predict_df(batch)
            assert any(f'Column {name!r}' in str(record.message) for record in records)
            assert model.check(batch).far_off[name]


def test_fit_more_learns_new_categories_after_export():
    df = make_dataframe(row_count=1500)
    fit_ensemble(df, threshold=0.4).export('model.pkl')
    learn = load_learner('model.pkl')
    new_df = make_dataframe(seed=1).assign(g=['e', 'f'] * 300, y=['no', 'yes'] * 300)
    assert learn.fit_more(new_df, epochs=8, verbose=False) is learn
    for model in export_and_reload(learn):
        assert (compute_accuracy(model, new_df), compute_accuracy(model, df)) == (1, 1)
    assert (learn.scores['accuracy'], learn.encoding.targets[0].threshold) == (1, 0.4)
    with pytest.raises(InputError, match="class 'maybe'"):
        learn.fit_more(new_df.assign(y='maybe'))
    assert compute_accuracy(learn, new_df) == 1


def test_fit_more_adapts_to_later_rows():
    df = make_trending_dataframe().sort_values('day').assign(w=1.5)
    learn = fit_ensemble(df[:600], weights='w', interval=0.8)
    initial_mae = (learn.predict_df(df[600:]).y - df.y[600:]).abs().mean()
    df[600:].to_csv('more.csv', index=False)
    learn.fit_more('more.csv', verbose=False)
    assert (learn.predict_df(df[600:]).y - df.y[600:]).abs().mean() < initial_mae / 2
    assert learn.evaluations[0].scheme is ValidationScheme.TEMPORAL_HOLDOUT


def test_fit_more_keeps_negative_lower_bounds():
    df = make_grouped_dataframe().assign(day=np.tile(pd.date_range('2024', periods=8), 100))
    learn = fit_ensemble(df, groups='person', time='day', interval=0.8)
    learn.fit_more(df[df.y > 0].assign(day=df.day.max()), epochs=2, verbose=False)
    assert learn.predict_df(df).y_low.min() < 0


# Estimators, the command line and edge cases


def test_estimators_forward_fit_options():
    df = make_claims_dataframe()
    X = df.drop(columns='y')
    regressor = TabularRegressor(2, objective='poisson', exposure='years', metrics='r2', time=False)
    regressor.fit(X, df.y, groups=df.index // 10)
    assert regressor.predict(X.assign(years=0)).max() < 1e-6
    assert regressor.learner_.evaluations[0].scheme is ValidationScheme.GROUPED_OUT_OF_FOLD
    assert 'r2' in pickle.loads(pickle.dumps(regressor)).learner_.scores

    X = make_imbalanced_dataframe()
    y = X.pop('y')
    classifier = TabularClassifier(6, threshold=0.05, refit=True).fit(X, y, valid=range(1000))
    assert (classifier.predict(X) == (classifier.predict_proba(X)[:, 1] >= 0.05)).all()
    assert classifier.predict(X).any()


def test_cli_forwards_fit_options(capsys):
    df = make_claims_dataframe().assign(week=np.arange(3000) // 100, customer=np.arange(3000) % 50)
    df.to_csv('rows.csv', index=False)
    options = '--objective y=poisson --exposure years --time week --groups customer'
    options += ' --metric r2 --epochs 1'
    assert main(f'fit rows.csv --target y --out m.onnx {options}'.split()) == 0
    primary_result = Predictor('m.onnx').report().evaluations[0]
    expected_description = "Temporal holdout scores ('week' from 24, grouped by 'customer')"
    assert primary_result.description == expected_description
    assert {'poisson_deviance', 'r2'} <= primary_result.scores.keys()

    make_trending_dataframe().assign(y=lambda df: df.x > 1).to_csv('rows.csv', index=False)
    options = '--threshold 0.2 --no-time --epochs 1'
    assert main(f'fit rows.csv --target y --out m.onnx {options}'.split()) == 0
    assert Predictor('m.onnx').encoding.targets[0].threshold == 0.2
    assert len(Predictor('m.onnx').report().evaluations) == 1


@pytest.fixture
def interrupt_before_validation(monkeypatch):
    def raise_interrupt(cb):
        raise KeyboardInterrupt

    monkeypatch.setattr(WeightEMA, 'before_validate', raise_interrupt)


def test_keyboard_interrupt_aborts_cross_val_score_and_cli(interrupt_before_validation):
    df = make_dataframe()
    with pytest.raises(KeyboardInterrupt):
        cross_val_score(TabularClassifier(), df.drop(columns='y'), df.y)
    df.to_csv('rows.csv', index=False)
    Path('m.onnx').write_text('old')
    assert main(['fit', 'rows.csv', '--target', 'y', '--out', 'm.onnx']) == 130
    assert Path('m.onnx').read_text() == 'old'


def test_interrupted_evaluation_fit_returns_usable_model(interrupt_before_validation):
    learn = fit_ensemble(make_trending_dataframe())
    assert learn.was_interrupted
    assert np.isfinite(learn.predict_df(make_trending_dataframe()).y).all()


def test_class_weights_apply_with_fastai_loss():
    df = make_dataframe(row_count=2000)[['g']].assign(y=np.arange(2000) % 10 == 0)
    learn = fit_ensemble(df, class_weight='balanced')
    learn.loss_func = upstream.CrossEntropyLossFlat()
    learn.fit(2, 1e-2)
    assert learn.predict_df(df).y_proba_True.mean() == pytest.approx(0.5, abs=0.07)


def test_reserved_column_names_do_not_collide_with_features():
    df = make_dataframe('x')
    renamed = df.rename(columns={'x': '#weight#', 'z': '#fold#'})
    assert_frame_equal(fit_ensemble(renamed).predict_df(renamed), fit_ensemble(df).predict_df(df))


def test_batch_size_change_preserves_fold_exclusion():
    learn = fit_ensemble(make_dataframe(row_count=200).assign(y=np.arange(200.0)), epochs=1)
    (*_, folds), _, _ = learn.get_preds(with_input=True)
    learn.dls.train.bs = 57
    for _, _, members, y in learn.dls.train:
        assert (members != folds[y[:, 0].long()]).all()
    learn.fit(1)


def test_numpy_integer_seeds_are_reproducible_in_threads():
    df = make_dataframe()
    expected = [fit_ensemble(df, seed=seed).predict_df(df) for seed in (1, 2)]
    with ThreadPoolExecutor(2) as pool:
        learners = list(pool.map(lambda seed: fit_ensemble(df, seed=np.int64(seed)), (1, 2)))
    for learn, predictions in zip(learners, expected):
        assert_frame_equal(copy.deepcopy(learn).predict_df(df), predictions)
