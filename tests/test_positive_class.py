"The positive class is fixed when a target is fitted, and every interface refers to the same one."

import numpy as np
import pandas as pd
import pytest
import torch
from fastai.callback.core import Callback
from fastai.metrics import Recall
from numpy.testing import assert_allclose
from sklearn.metrics import get_scorer_names, recall_score

from tabular_ext.all import (
    TabularDataLoaders,
    TabularInterpretation,
    fit_tabular,
    load_learner,
    tabular_learner,
)
from tabular_ext.cli import main
from tabular_ext.encoding.targets import ClassificationTarget, RegressionTarget, fit_target
from tabular_ext.errors import InputError
from tabular_ext.estimators import TabularClassifier
from tabular_ext.predictor import Predictor
from tabular_ext.train.metrics import build_named_metrics, evaluate_metric, is_one_sided

FIT_OPTIONS = {'epochs': 2, 'n_members': 2, 'layers': [8], 'verbose': False}


def make_loans(bad_fraction, row_count=400, seed=0):
    "Make a table whose `status` is 'bad' in exactly `bad_fraction` of the rows."
    rng = np.random.default_rng(seed)
    df = pd.DataFrame(rng.normal(size=(row_count, 2)), columns=['debt', 'income'])
    risk = df.debt + rng.normal(size=row_count)
    return df.assign(status=np.where(risk.rank(pct=True) > 1 - bad_fraction, 'bad', 'good'))


def get_positive_label(target):
    return None if target.positive_index is None else target.levels[target.positive_index]


def fail_on_training(_):
    pytest.fail('Training started.')


@pytest.fixture(scope='module')
def bad_learner():
    options = {'positive_class': 'bad', 'threshold': 0.3, 'metrics': 'recall'}
    return fit_tabular(make_loans(0.45), 'status', **options, **FIT_OPTIONS)


@pytest.mark.parametrize(
    ('positive', 'negative'),
    [
        *((1, 0), (1.0, 0.0), (1, -1), (1, 2), ('1', '0'), (True, False), ('TRUE', 'FALSE')),
        *(('Yes', 'No'), ('YES', 'unsure'), ('Y', 'N'), ('t', 'f'), ('Positive', 'Negative')),
    ],
)
def test_a_conventional_label_is_positive_even_if_the_other_is_rare(positive, negative):
    target = fit_target('y', pd.Series([positive] * 95 + [negative] * 5))
    assert get_positive_label(target) == positive


@pytest.mark.parametrize(
    ('counts', 'expected'),
    [
        ({'bad': 250, 'good': 750}, 'bad'),
        ({'bad': 750, 'good': 250}, 'good'),
        ({'bad': 320, 'good': 680}, None),
        ({'bad': 350, 'good': 650}, None),
        ({'bad': 2, 'good': 8}, None),
        ({2: 100, 4: 900}, 2),
        ({'x': 500, 'y': 500}, None),
        ({'a': 900, 'b': 50, 'yes': 50}, None),
    ],
)
def test_another_label_is_positive_only_if_it_is_rare(counts, expected):
    values = pd.Series(list(counts)).repeat(list(counts.values()))
    assert get_positive_label(fit_target('y', values)) == expected


def test_validation_rows_do_not_affect_the_positive_class():
    values = pd.Series(['bad'] * 10 + ['good'] * 90 + ['bad'] * 900)
    assert get_positive_label(fit_target('y', values, train_row_count=100)) == 'bad'


@pytest.mark.filterwarnings('ignore')
def test_a_metric_is_one_sided_if_and_only_if_it_depends_on_the_positive_class():
    generator = torch.Generator().manual_seed(0)
    outputs = torch.randn(50, 2, generator=generator)
    y = (torch.rand(50, 1, generator=generator) < 0.3).float()
    for name in get_scorer_names():
        scores = []
        for positive_index in (0, 1):
            target = ClassificationTarget('y', ['a', 'b'], positive_index=positive_index)
            (metric,) = build_named_metrics(name, [target, RegressionTarget('z', 0, 1)])
            if metric.is_regression or name.endswith('_samples'):
                break
            scores.append(evaluate_metric(metric, [], outputs, y, torch.ones(50)))
        else:
            assert is_one_sided(metric) == (scores[0] != pytest.approx(scores[1])), name


@pytest.mark.parametrize(
    'options', [{'threshold': 0.2}, {'threshold': 'f1'}, {'metrics': ['auc', 'recall']}]
)
def test_an_ambiguous_positive_class_is_an_error_before_training(options):
    with pytest.raises(InputError, match="positive_class='bad' or positive_class='good'"):
        fit_tabular(
            make_loans(0.35), 'status', cbs=Callback(before_fit=fail_on_training), **options
        )


def test_symmetric_metrics_need_no_positive_class():
    options = {'threshold': 'balanced_accuracy', 'metrics': 'f1_macro'}
    learn = fit_tabular(make_loans(0.4), 'status', **options, **FIT_OPTIONS)
    assert learn.scores['f1_macro'] > 0.5


@pytest.mark.parametrize(
    ('y_names', 'options', 'message'),
    [
        ('status', {'positive_class': 'fraud'}, r"\['bad', 'good'\].*'fraud'"),
        ('status', {'positive_class': ['bad']}, 'positive_class must be one of'),
        ('status', {'positive_class': {'state': 'bad'}}, r"'state'.*\['status'\]"),
        ('debt', {'positive_class': 1}, 'regression target'),
        ('mistyped', {'positive_class': 'bad'}, "3 classes.*'badd'"),
        ('mistyped', {'threshold': 0.2}, "3 classes.*'badd'"),
        (['status', 'debt'], {'threshold': 0.2}, "positive_class={'status': 'bad'}"),
        ('status', {'threshold': 'top_k_accuracy'}, 'top_k_accuracy'),
    ],
)
def test_an_invalid_option_is_an_input_error(y_names, options, message):
    df = make_loans(0.4)
    df['mistyped'] = df.status.mask(df.index == 0, 'badd')
    with pytest.raises(InputError, match=message):
        fit_tabular(df, y_names, **options)


def test_the_threshold_and_the_metric_refer_to_the_positive_class(bad_learner):
    df = make_loans(0.45)
    predictions = bad_learner.held_out_predictions()
    assert (predictions.status == 'bad').equals(predictions.status_proba_bad > 0.3)
    expected = recall_score(df.status, predictions.status, pos_label='bad')
    assert bad_learner.scores['recall'] == pytest.approx(expected)


def test_files_and_fit_more_keep_the_positive_class(bad_learner, tmp_path):
    bad_learner.export(tmp_path / 'model.pkl')
    df = make_loans(0.9, seed=1)  # Here 'good' is rare.
    learn = load_learner(tmp_path / 'model.pkl').fit_more(df, epochs=2, verbose=False)
    expected = recall_score(df.status, learn.held_out_predictions().status, pos_label='bad')
    assert learn.scores['recall'] == pytest.approx(expected)

    checkpoint_path = bad_learner.save(tmp_path / 'weights')
    other_learner = fit_tabular(df, 'status', **FIT_OPTIONS).load(checkpoint_path.with_suffix(''))
    assert get_positive_label(other_learner.encoding.targets[0]) == 'bad'


def test_a_dictionary_sets_each_target_and_accepts_a_falsy_label():
    df = make_loans(0.2)
    df = df.assign(is_rich=df.income > 1, has_debt=df.debt > 0)
    labels = {'status': 'GOOD', 'is_rich': False}
    learn = fit_tabular(df, [*labels, 'has_debt'], positive_class=labels, **FIT_OPTIONS)
    assert list(map(get_positive_label, learn.encoding.targets)) == ['good', False, True]


def test_the_classifier_applies_the_threshold_to_the_positive_class():
    df = make_loans(0.45)
    X = df[['debt', 'income']]
    classifier = TabularClassifier(threshold=0.3, positive_class='bad', **FIT_OPTIONS)
    classifier.fit(X, df.status)
    assert list(classifier.classes_) == ['bad', 'good']
    assert ((classifier.predict(X) == 'bad') == (classifier.predict_proba(X)[:, 0] > 0.3)).all()


def test_the_command_line_suggests_and_accepts_a_label_with_an_equals_sign(capsys):
    make_loans(0.45).replace({'bad': '<=50K', 'good': '>50K'}).to_csv('loans.csv', index=False)
    command = [
        'fit',
        'loans.csv',
        '--target=status',
        '--out=m.onnx',
        '--epochs=1',
        '--threshold=.3',
    ]
    assert main(command) == 1
    assert "--positive-class '<=50K' or --positive-class '>50K'" in capsys.readouterr().err
    assert main([*command, '--positive-class', '<=50K']) == 0
    (target,) = Predictor('m.onnx').encoding.targets
    assert (get_positive_label(target), target.threshold) == ('<=50K', pytest.approx(0.7))


def test_learners_that_share_loaders_have_their_own_positive_class():
    dls = TabularDataLoaders.from_df(make_loans(0.45), y_names='status', seed=0)
    learners = {
        label: tabular_learner(dls, metrics=['recall', Recall()], positive_class=label)
        for label in ('bad', 'good')
    }
    for label, learn in learners.items():
        learn.fit(1)
        rows = dls.valid_ds.raw
        predicted = learn.predict_df(rows).status
        expected = [
            recall_score(rows.status, predicted, pos_label=each) for each in (label, 'good')
        ]
        assert_allclose(learn.validate()[1:], expected)  # fastai's metric keeps the second class.
    with pytest.raises(InputError, match='positive_class'):
        tabular_learner(dls, metrics='recall')


def test_explanations_default_to_the_positive_class_and_accept_the_other(bad_learner):
    interpretation = TabularInterpretation.from_learner(bad_learner)
    assert interpretation.outputs == ['status_proba_bad']
    rows = make_loans(0.45)[:2]
    shapley_values = interpretation.explain(rows)
    totals = shapley_values.sum(axis=1) + interpretation.baseline['status_proba_bad']
    assert_allclose(totals, bad_learner.predict_df(rows).status_proba_bad, atol=1e-5)

    other = 'status_proba_good'
    assert_allclose(interpretation.explain(rows, other), -shapley_values, atol=1e-5)
    dependence = interpretation.partial_dependence('debt', [-1, 1])
    assert_allclose(
        interpretation.partial_dependence('debt', [-1, 1], output=other), 1 - dependence, atol=1e-5
    )
    assert other in interpretation.plot_explain(rows, other).get_xlabel()
    assert other in interpretation.plot_partial_dependence('debt', other, n_points=3).get_ylabel()
