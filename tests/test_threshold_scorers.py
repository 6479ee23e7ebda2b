"`threshold` takes a scikit-learn scorer."

import pickle

import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone
from sklearn.metrics import confusion_matrix, f1_score, get_scorer, make_scorer

from tabular_ext.all import fit_tabular, load_learner
from tabular_ext.auto.pipeline import FitPipeline
from tabular_ext.errors import InputError
from tabular_ext.estimators import TabularClassifier
from tabular_ext.predictor import Predictor


def make_dataframe(row_count=2000, seed=0):
    "Make a balanced target `y`, which therefore has no default positive class."
    rng = np.random.default_rng(seed)
    x = rng.normal(size=row_count)
    is_bad = rng.random(row_count) < 1 / (1 + np.exp(-2 * x))
    return pd.DataFrame({'x': x, 'y': np.where(is_bad, 'bad', 'good')})


def compute_cost(y_true, y_pred, label='bad', missed_cost=4):
    "The best threshold for the calibrated probability of `label` is `1 / (1 + missed_cost)`."
    return np.sum(np.where(y_true == label, missed_cost, 1) * (y_true != y_pred))


def compute_weighted_cost(y_true, y_pred, sample_weight=None):
    matrix = confusion_matrix(y_true, y_pred, sample_weight=sample_weight)
    return 4 * matrix[0, 1] + matrix[1, 0]


def fit_model(df, threshold, y_names='y', **options):
    return fit_tabular(df, y_names, threshold=threshold, epochs=5, verbose=False, **options)


def get_threshold(learn):
    "Return the threshold of the second class."
    return learn.encoding.targets[0].threshold


COST_SCORER = make_scorer(compute_cost, greater_is_better=False)


@pytest.mark.parametrize(
    ('kwargs', 'positive_class', 'expected'),
    [({}, None, 0.8), ({}, 'bad', 0.8), ({'label': 'good', 'missed_cost': 3}, 'bad', 0.25)],
)
def test_costs_choose_the_threshold(kwargs, positive_class, expected):
    scorer = make_scorer(compute_cost, greater_is_better=False, **kwargs)
    learn = fit_model(make_dataframe(), scorer, positive_class=positive_class)
    assert get_threshold(learn) == pytest.approx(expected, abs=0.08)
    assert len(set(learn.fold_thresholds['y'])) > 1


def test_a_scorer_agrees_with_the_named_metric():
    df = make_dataframe()
    expected = get_threshold(fit_model(df, 'f1', positive_class='bad'))
    learn = fit_model(df, make_scorer(f1_score, pos_label='bad'))
    assert get_threshold(learn) == pytest.approx(expected, abs=0.03)


def test_weights_apply_to_a_scorer_without_sample_weight():
    df = make_dataframe()
    df['w'] = np.where(df.y == 'bad', 0.3, 1.7)
    weighted_scorer = make_scorer(compute_weighted_cost, greater_is_better=False)
    expected = get_threshold(fit_model(df, weighted_scorer, weights='w'))
    assert expected == pytest.approx(0.8, abs=0.08)
    threshold = get_threshold(fit_model(df, COST_SCORER, weights='w'))
    assert threshold == pytest.approx(expected, abs=0.02)


def test_a_lambda_for_one_target_survives_export_and_fit_more(tmp_path):
    df = make_dataframe(600).assign(z=lambda df: df.x > 0)
    scorer = make_scorer(
        lambda y_true, y_pred: -np.mean((1 + 3 * (y_true == 'bad')) * (y_true != y_pred))
    )
    learn = fit_model(df, {'y': scorer, 'z': 0.3}, ['y', 'z'], path=tmp_path)
    learn.export_onnx('model.onnx')
    labels = Predictor(tmp_path / 'model.onnx').predict_df(df).y
    assert (labels == learn.predict_df(df).y).mean() > 0.99
    assert (labels == 'bad').mean() > 0.6

    learn.export('model.pkl')
    loaded = load_learner(tmp_path / 'model.pkl')
    loaded.fit_more(make_dataframe(600, seed=1).assign(z=lambda df: df.x > 0), 2, verbose=False)
    assert 0.6 < get_threshold(loaded) != get_threshold(learn)


@pytest.mark.parametrize('labels', [('bad', 'good'), ('1', '0'), (7, -1), (True, False)])
def test_a_classifier_passes_its_labels_to_the_scorer(labels):
    df = make_dataframe(600)
    y = np.where(df.y == 'bad', *labels)
    scorer = make_scorer(compute_cost, greater_is_better=False, label=labels[0])
    classifier = clone(TabularClassifier(epochs=5, threshold=scorer)).fit(df[['x']], y)
    predictions = pickle.loads(pickle.dumps(classifier)).predict(df[['x']])
    assert (predictions == labels[0]).mean() > 0.6


@pytest.mark.parametrize(
    ('threshold', 'message'),
    [
        (get_scorer('roc_auc'), 'not of probabilities'),
        (get_scorer('neg_log_loss'), 'not of probabilities'),
        (get_scorer('f1'), 'pos_label'),
        (f1_score, 'make_scorer'),
        (compute_cost, 'make_scorer'),
        (make_scorer(compute_cost), 'greater_is_better=False'),
    ],
)
def test_an_unusable_scorer_fails_before_training(monkeypatch, threshold, message):
    monkeypatch.delattr(FitPipeline, 'run')
    with pytest.raises(InputError, match=message):
        fit_model(make_dataframe(100), threshold)
