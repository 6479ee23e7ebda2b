"Standard errors, cross-fitted thresholds and custom metrics."

import json
import math

import fastai.metrics as fastai_metrics
import numpy as np
import pandas as pd
import pytest
import torch
from fastai.learner import Metric
from scipy.special import expit
from sklearn.metrics import f1_score

from tabular_ext.all import fit_tabular
from tabular_ext.auto.evaluation import (
    ValidationData,
    apply_fold_thresholds,
    evaluate_learner,
    sample_validation_data,
)
from tabular_ext.auto.sample_weights import CLUSTER
from tabular_ext.auto.thresholds import tune_thresholds
from tabular_ext.errors import EvaluationWarning
from tabular_ext.report import EvaluationResult, Report, ValidationScheme


def make_dataframe(row_count=300):
    rng = np.random.default_rng(0)
    x = rng.normal(size=row_count)
    is_bad = rng.random(row_count) < expit(2 * x - 3)
    amount = x + rng.normal(size=row_count)
    return pd.DataFrame({'x': x, 'y': np.where(is_bad, 'bad', 'good'), 'amount': amount})


def fit_ensemble(y_names='y', **options):
    return fit_tabular(make_dataframe(), y_names, **{'epochs': 1, 'verbose': False} | options)


def fit_with_identity_outputs(y_names='y', **options):
    "Fit a learner, and make it return `x_cont` as its outputs, so that a test can choose them."
    learn = fit_ensemble(y_names, **options)
    learn.compute_outputs = lambda x_cat, x_cont, folds: x_cont
    return learn


def make_validation_data(outputs, y, weights=None, copy_count=1):
    "Repeat each row `copy_count` times, as one cluster."
    clusters = np.arange(len(y)).repeat(copy_count)
    weights = np.ones(len(y)) if weights is None else weights
    outputs, weights = (torch.tensor(array[clusters]).float() for array in (outputs, weights))
    xs = [torch.zeros(len(clusters), 0), outputs, torch.tensor(clusters % 5)]
    return ValidationData(xs, torch.tensor(y[clusters, None]), weights, clusters)


def make_binary_data(rng, row_count, intercept, slope, **kwargs):
    "Draw calibrated outputs, whose class 0 has the log-odds `intercept + slope * noise`."
    log_odds = rng.normal(intercept, slope, row_count)
    y = (rng.random(row_count) >= expit(log_odds)) * 1
    return make_validation_data(np.stack([log_odds, 0 * log_odds], 1), y, **kwargs)


def evaluate_data(learn, data):
    return evaluate_learner(learn, data, ValidationScheme.UNKNOWN, 'Scores')


def assert_errors_match_simulation(learn, samples):
    results = [evaluate_data(learn, data) for data in samples]
    simulated = pd.DataFrame([result.scores for result in results]).std()
    estimated = pd.DataFrame([result.standard_errors for result in results]).mean()
    assert estimated.to_dict() == pytest.approx(simulated.to_dict(), rel=0.35)


# Standard errors


@pytest.mark.parametrize(
    ('row_count', 'intercept', 'slope', 'copy_count', 'is_weighted'),
    [(40, 0, 0.1, 1, False), (1000, -5, 1.5, 1, False), (150, -1, 1, 6, True)],
    ids=['noise', 'rare_class', 'weighted_clusters'],
)
def test_classification_errors_match_simulation(
    row_count, intercept, slope, copy_count, is_weighted
):
    rng = np.random.default_rng(0)
    samples = []
    for _ in range(80):
        weights = rng.exponential(size=row_count) if is_weighted else None
        samples.append(
            make_binary_data(
                rng, row_count, intercept, slope, weights=weights, copy_count=copy_count
            )
        )
    assert_errors_match_simulation(fit_with_identity_outputs(), samples)


def test_regression_and_custom_errors_match_simulation():
    def overestimate_rate(pred, y):
        return (pred > y).float().mean()

    rng = np.random.default_rng(0)
    samples = [
        make_validation_data(rng.normal(size=(100, 1)), rng.normal(size=100), copy_count=4)
        for _ in range(60)
    ]
    learn = fit_with_identity_outputs('amount', metrics=['mae', overestimate_rate])
    assert_errors_match_simulation(learn, samples)


def test_clusters_are_read_from_the_loader():
    learn = fit_ensemble(metrics='f1')
    learn.dls.valid_ds[CLUSTER] = 7
    result = evaluate_data(learn, sample_validation_data(learn.dls.valid, 100))
    assert result.standard_errors.keys() == result.scores.keys()
    assert np.isnan(list(result.standard_errors.values())).all()


def test_report_has_errors_classes_and_threshold(capsys):
    metrics = ['recall_macro', 'f1', fastai_metrics.Recall()]
    learn = fit_ensemble(['y', 'amount'], metrics=metrics, threshold=0.2, verbose=True)
    result = learn.evaluations[0]
    assert result.standard_errors.keys() == learn.scores.keys()
    assert all(error > 0 for error in result.standard_errors.values())
    assert result.positive_classes == {'f1_y': "'bad'", 'recall_score_y': "'good'"}
    error_text = f'± {result.standard_errors["f1_y"]:.2g}'
    assert f"f1_y for 'bad' {learn.scores['f1_y']:.5g} {error_text}" in capsys.readouterr().out

    report = Report.from_json(learn.report().to_json())  # As an ONNX file stores it
    assert report.evaluations == learn.evaluations
    assert "threshold 0.2 for 'bad'" in report.targets[0]
    assert 'standard error' in repr(report)


def test_null_score_and_earlier_report_print():
    result = EvaluationResult('Scores', 6, {'auc': math.nan}, {'auc': math.nan})
    record = json.loads(Report('0.2.0', [], {}, {}, [result]).to_json()) | {'schema_version': 2}
    for key in ('standard_errors', 'positive_classes'):
        del record['measurements'][0][key]
    report = Report.from_json(json.dumps(record))
    assert str(report.evaluations[0]) == 'Scores: auc nan'
    assert 'standard error' not in repr(report)


# Thresholds


def test_fold_threshold_ignores_the_labels_of_its_fold():
    learn = fit_with_identity_outputs()
    data = make_binary_data(np.random.default_rng(0), 500, -3, 2)
    tune_thresholds(learn, 'f1', data)
    before = learn.fold_thresholds['y']
    data.y[data.xs[2] == 0] = 0
    tune_thresholds(learn, 'f1', data)
    assert np.equal(before, learn.fold_thresholds['y']).tolist() == [True] + [False] * 5


def test_reported_f1_is_that_of_fresh_rows():
    learn = fit_with_identity_outputs(metrics='f1')
    rng = np.random.default_rng(0)
    fresh_data = make_binary_data(rng, 20_000, -3, 1)
    fresh_probabilities = fresh_data.xs[1].softmax(1).numpy()
    biases = []
    for _ in range(30):
        data = make_binary_data(rng, 300, -3, 1)
        tune_thresholds(learn, 'f1', data)
        fresh_codes = learn.encoding.targets[0].predict_codes(fresh_probabilities)
        fresh_score = f1_score(fresh_data.y[:, 0], fresh_codes, pos_label=0)
        biases.append(evaluate_data(learn, data).scores['f1'] - fresh_score)
    assert abs(np.mean(biases)) < 0.035


def test_scores_use_the_threshold_of_each_fold():
    learn = fit_with_identity_outputs(threshold='f1', metrics=['f1', fastai_metrics.error_rate])
    (target,) = learn.encoding.targets
    target.threshold = 0.999
    learn.fold_thresholds['y'] = [0.001, 0.999, 0.001, 0.999, 0.001, target.threshold]
    # The folds are 0, 1, 2, 3, 4 and -1, and only their own thresholds classify all rows correctly.
    data = make_validation_data(np.zeros((6, 2)), np.array([1, 0, 1, 0, 1, 0]))
    data.xs[2][-1] = -1
    scores = evaluate_data(learn, data).scores
    assert (scores['f1'], scores['accuracy'], scores['error_rate']) == (1, 1, 0)

    target.threshold = 0.4  # As `load` may do
    assert apply_fold_thresholds(learn, data.xs[2]) == [target]


# Custom metrics


class LastBatchMetric(Metric):
    "The value of `compute_value` on the last batch."

    value = None

    def __init__(self, compute_value):
        self.compute_value = compute_value

    def accumulate(self, learn):
        self.value = self.compute_value(learn)


def test_custom_metric_can_read_the_learner():
    def compute_value(learn):
        return learn.loss_func(learn.model(*learn.xb), learn.y) * len(learn.dls.vocab) - learn.loss

    learn = fit_ensemble(metrics=LastBatchMetric(compute_value))
    assert learn.scores['last_batch'] == pytest.approx(learn.scores['loss'], rel=1e-3)


def test_failing_custom_metric_warns_and_is_nan():
    with pytest.warns(EvaluationWarning, match="'last_batch'.*epoch"):
        learn = fit_ensemble(metrics=LastBatchMetric(lambda learn: learn.epoch))
    assert math.isnan(learn.scores['last_batch'])
