"`fit_tabular(teacher=...)`: what the teacher gets, what the student learns, and what is stored."

import pickle
import time
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from pandas.testing import assert_frame_equal
from simulated_device import DEVICE, SimulatedDevice
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin, clone
from sklearn.compose import make_column_transformer
from sklearn.dummy import DummyClassifier, DummyRegressor
from sklearn.ensemble import ExtraTreesRegressor, HistGradientBoostingClassifier
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.neighbors import KNeighborsRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder
from sklearn.svm import LinearSVC

from tabular_ext.all import load_learner
from tabular_ext.auto import compaction
from tabular_ext.auto.fit import fit_tabular
from tabular_ext.errors import ConvergenceWarning, InputError
from tabular_ext.estimators import TabularClassifier
from tabular_ext.predictor import Predictor


@pytest.fixture(autouse=True)
def shorten_distillation(monkeypatch):
    monkeypatch.setattr('tabular_ext.auto.teacher._DEFAULT_SYNTHETIC_ROWS', 3000)


def fit_ensemble(df, teacher, y_names='y', **options):
    defaults = {'epochs': 2, 'n_members': 3, 'layers': [32], 'verbose': False}
    return fit_tabular(df, y_names, teacher=teacher, **defaults | options)


def make_dataframe(row_count=90, column_count=20, seed=0):
    "Make normal columns `x0`, `x1` and so on, and their sum `y`, scaled to a variance of 1."
    df = pd.DataFrame(np.random.default_rng(seed).normal(size=(row_count, column_count)))
    return df.add_prefix('x').assign(y=df.sum(axis=1) / column_count**0.5)


def compute_rmse(predictions, y):
    return np.sqrt(np.mean((predictions - y) ** 2))


def has_student(learn):
    return any(module.config.name == 'distilled' for module in learn.model.sub_ensembles)


class FunctionTeacher(RegressorMixin, BaseEstimator):
    "Predicts `function(X)`, and calls `on_fit` with itself."

    def __init__(self, function=lambda X: np.zeros(len(X)), on_fit=lambda teacher: None):
        self.function = function
        self.on_fit = on_fit

    def fit(self, X, y, sample_weight=None):
        self.X_, self.y_, self.sample_weight_, self.queries_ = X, y, sample_weight, []
        self.on_fit(self)
        return self

    def predict(self, X):
        self.queries_.append(X)
        return self.function(X)


def record_clones(df, **options):
    "Fit with a constant teacher, and return its fitted clones."
    clones = []
    fit_ensemble(df, FunctionTeacher(on_fit=lambda teacher: clones.append(teacher)), **options)
    return clones


def test_student_learns_from_teacher_and_every_file_reports_it():
    df, test_df = make_dataframe(), make_dataframe(1000, seed=1)
    generator = (value for value in ())  # It makes the teacher unpicklable.
    teacher = FunctionTeacher(lambda X: X.sum(axis=1) / 20**0.5, lambda teacher: generator)
    learn = fit_ensemble(df, teacher, epochs=6)
    predictions = learn.predict_df(test_df)
    baseline_predictions = fit_ensemble(df, None, epochs=6).predict_df(test_df)
    rmse = compute_rmse(predictions.y, test_df.y)
    assert rmse < 0.7 * compute_rmse(baseline_predictions.y, test_df.y)
    assert not hasattr(teacher, 'X_')

    learn.export_onnx('model.onnx')
    learn.export('model.pkl')
    for model in (learn, Predictor('model.onnx'), load_learner('model.pkl')):
        assert_frame_equal(model.predict_df(test_df), predictions, atol=1e-4)
        report = model.report()
        assert report.evaluations[0].teacher_scores['rmse'] < 1e-5
        assert 'The teacher is FunctionTeacher.' in report.notes
        assert ' teacher ' in report.evaluations[0].format_table()[1]


def test_each_clone_sees_only_rows_outside_its_fold_and_labels_none_of_them():
    df = make_dataframe(column_count=3).assign(code=[f'c{index // 2}' for index in range(90)])
    clones = record_clones(df, kinds={'code': 'category'})
    held_out_values = []
    for teacher in clones:
        held_out, synthetic = teacher.queries_
        assert len(teacher.X_) + len(held_out) == len(df)
        assert not held_out.x0.isin(teacher.X_.x0).any()
        assert not synthetic.x0.isin(held_out.x0).any()
        assert synthetic.code.isin(teacher.X_.code).all()
        assert len(synthetic) > 2000
        assert synthetic.merge(teacher.X_).empty
        held_out_values += held_out.x0.tolist()
    assert sorted(held_out_values) == sorted(df.x0)


def test_memorizing_teacher_does_not_bias_the_scores():
    df = make_dataframe(300, 4).assign(y=np.random.default_rng(1).normal(size=300))
    (evaluation,) = fit_ensemble(df, KNeighborsRegressor(1), epochs=4).evaluations
    baseline_rmse = evaluation.baseline_scores['rmse']
    assert evaluation.teacher_scores['rmse'] > 1.2 * baseline_rmse
    assert 0.96 < evaluation.scores['rmse'] / baseline_rmse < 1.08


def test_useless_teacher_leaves_the_accuracy():
    df = make_dataframe(300, 3)
    baseline_rmse = fit_ensemble(df, None).scores['rmse']
    assert fit_ensemble(df, DummyRegressor()).scores['rmse'] < 1.02 * baseline_rmse


@pytest.mark.filterwarnings('ignore::tabular_ext.errors.DataLossWarning')
def test_teacher_gets_typed_columns_from_a_file():
    rng = np.random.default_rng(0)
    words = [f'word{letter}' for letter in 'abcdefghijklmnopqrstuvwxyz']
    df = pd.DataFrame(
        {
            'price': [f'${value:,}.50' for value in rng.integers(1000, 9000, 119)] + [None],
            'city': rng.choice(['Lima', 'Oslo', None], 120),
            'day': pd.Timestamp('2024') + pd.to_timedelta(rng.integers(100, size=120), 'D'),
            'comment': [' '.join(rng.choice(words, 5 + index % 6)) for index in range(120)],
            'country': 'Peru',
            'empty': None,
            'y': rng.normal(1000, 1, 120).round(2),
        }
    )
    df.to_csv('train.csv', index=False)
    clones = record_clones('train.csv', time=False, kinds={'comment': 'text'})
    X = clones[0].X_
    assert list(X.select_dtypes('category')) == ['city', 'country']
    assert list(X.city.cat.categories) == ['Lima', 'Oslo']
    assert {'price', 'day', 'day_Dayofweek', 'comment_length'} < set(X.select_dtypes('float64'))
    assert 'empty' not in X
    assert X.price.dropna().between(1000, 9001).all()
    assert np.isin(clones[0].y_, df.y).all()
    for teacher in clones:
        assert all(query.dtypes.equals(X.dtypes) for query in (teacher.X_, *teacher.queries_))


def test_pipeline_selects_columns_by_name_and_validation_headers_may_differ():
    df = make_dataframe(150, 2).assign(city=['Lima', 'Oslo'] * 75)
    df['y'] += 3 * (df.city == 'Lima')
    encoder = make_column_transformer((OneHotEncoder(), ['city']), remainder='passthrough')
    valid = df[100:].rename(columns={'city': 'City '})
    learn = fit_ensemble(df[:100], make_pipeline(encoder, LinearRegression()), valid=valid)
    assert learn.evaluations[0].teacher_scores['rmse'] < 1e-5


def test_teacher_is_scored_on_the_rows_of_each_evaluation():
    df = make_dataframe(200, 2).assign(step=np.arange(200), y=lambda df: df.x0)
    teacher = FunctionTeacher(lambda X: X.step)
    temporal, out_of_fold = fit_ensemble(
        df, teacher, time='step', kinds={'step': 'number'}
    ).evaluations
    for evaluation in (temporal, out_of_fold):
        rows = df.tail(evaluation.row_count)
        assert evaluation.teacher_scores['rmse'] == pytest.approx(compute_rmse(rows.step, rows.y))


class ReversedClassifier(ClassifierMixin, BaseEstimator):
    "Predicts probabilities of 0 and 1 by the sign of `x0`, with `classes_` in descending order."

    def fit(self, X, y):
        self.classes_ = np.unique(y)[::-1]
        return self

    def predict_proba(self, X):
        return np.equal.outer(np.where(X.x0 > 0, 'up', 'down'), self.classes_).astype(float)


@pytest.mark.filterwarnings('ignore::tabular_ext.errors.TabularWarning')
def test_classes_are_matched_by_label_even_if_a_fold_lacks_one():
    df, test_df = make_dataframe(), make_dataframe(500, seed=1)
    df['y'] = ['other', *np.where(df.x0 > 0, 'up', 'down')[1:]]
    learn = fit_ensemble(df, ReversedClassifier(), epochs=4)
    assert learn.evaluations[0].teacher_scores['accuracy'] == pytest.approx(89 / 90)
    assert has_student(learn)
    assert (learn.predict_df(test_df).y == np.where(test_df.x0 > 0, 'up', 'down')).mean() > 0.9


def test_sample_weights_reach_the_teacher():
    df = make_dataframe(column_count=2)
    teacher, *_ = record_clones(df.assign(weight=np.exp(df.x0)), weights='weight')
    assert list(teacher.X_) == ['x0', 'x1']
    assert np.std(teacher.sample_weight_ / np.exp(teacher.X_.x0)) < 1e-5


@pytest.mark.parametrize('teacher', [DummyClassifier(), make_pipeline(DummyClassifier())], ids=str)
def test_class_weights_apply_whether_or_not_fit_accepts_weights(teacher):
    df = make_dataframe(column_count=2).assign(y=np.arange(90) < 9)
    (evaluation,) = fit_ensemble(df, teacher, class_weight='balanced').evaluations
    assert evaluation.teacher_scores['log_loss'] == pytest.approx(np.log(2), abs=1e-3)


@pytest.mark.parametrize('objective', ['mae', 'rmsle', 'poisson', [0.1, 0.5, 0.9]], ids=str)
def test_student_predicts_in_the_units_of_each_objective(objective):
    def compute_target(X):
        return np.exp(3 + X.filter(like='x').sum(axis=1) / 8) * X.get('duration', 1)

    df, test_df = make_dataframe(), make_dataframe(300, seed=1)
    exposure = 'duration' if objective == 'poisson' else None
    if exposure:
        df, test_df = (rows.assign(duration=np.linspace(1, 9, len(rows))) for rows in (df, test_df))
    options = {'objective': objective, 'exposure': exposure, 'epochs': 4}
    learn = fit_ensemble(df.assign(y=compute_target), FunctionTeacher(compute_target), **options)
    assert has_student(learn)
    ratios = learn.predict_df(test_df).median(axis=1) / compute_target(test_df)
    assert np.median(np.abs(np.log(ratios))) < 0.15


def test_intervals_constraints_and_several_targets():
    df = make_dataframe(1200, 10)
    df['y'] += np.random.default_rng(1).normal(0, 0.5, 1200)
    df['z'] = 100 + 10 * df.x0 + df.y
    options = {'interval': 0.8, 'monotone_constraints': {'x1': -1}, 'epochs': 3}
    learn = fit_ensemble(df[:200], LinearRegression(), ['y', 'z'], **options)
    assert has_student(learn)
    assert learn.evaluations[0].teacher_scores['rmse_z'] < 0.7
    test_df = df[200:]
    predictions = learn.predict_df(test_df)
    assert 0.7 < test_df.y.between(predictions.y_low, predictions.y_high).mean() < 0.93
    assert (learn.predict_df(test_df.assign(x1=test_df.x1 + 0.1)).y <= predictions.y + 1e-5).all()


def test_table_whose_rows_cannot_be_recombined_into_new_ones():
    df = pd.DataFrame({'city': ['Lima', 'Oslo', 'Rome'] * 30})
    df['y'] = (df.city == 'Lima') + np.random.default_rng(0).normal(0, 0.3, 90)
    assert all(len(teacher.queries_) == 1 for teacher in record_clones(df))


def test_distilled_model_can_be_compacted_reloaded_and_fine_tuned(monkeypatch):
    monkeypatch.setattr(compaction, '_MAX_SYNTHETIC_ROWS', 1024)
    monkeypatch.setattr(compaction, '_STEP_COUNTS_BY_CONFIG', {compaction._SMALL_STUDENT: 20})
    df = make_dataframe()
    learn = fit_ensemble(df, LinearRegression(), epochs=4)
    assert has_student(learn)
    learn.export_onnx('compact.onnx', compact=True)
    assert Predictor('compact.onnx').report().evaluations[0].teacher_scores
    learn.save(Path('model').resolve())
    other = fit_ensemble(df, None).load(Path('model').resolve())
    assert_frame_equal(other.predict_df(df), learn.predict_df(df))
    learn.fit_more(make_dataframe(seed=1), epochs=2, verbose=False)
    assert has_student(learn)
    assert not learn.evaluations[0].teacher_scores


def test_student_trains_on_the_device():
    with SimulatedDevice():
        learn = fit_ensemble(make_dataframe(), LinearRegression(), device=DEVICE, epochs=4)
        assert has_student(learn)
        assert {parameter.device for parameter in learn.model.parameters()} == {DEVICE}


def test_seed_determines_an_unseeded_teacher():
    df, teacher = make_dataframe(), ExtraTreesRegressor(3)
    first, second = (fit_ensemble(df, teacher).evaluations for _ in range(2))
    assert first == second
    assert teacher.random_state is None


def test_effort_scales_the_synthetic_rows():
    teacher, *_ = record_clones(make_dataframe(), effort=0.25)
    assert 1400 < len(teacher.queries_[1]) <= 1500


def test_estimator_accepts_a_teacher_and_exposes_its_parameters():
    df = make_dataframe(column_count=3)
    X, y = df.drop(columns='y').to_numpy(), np.where(df.y > 0, 'up', 'down')
    classifier = clone(TabularClassifier(epochs=1, teacher=HistGradientBoostingClassifier()))
    classifier.set_params(teacher__max_iter=3).fit(X, y)
    restored = pickle.loads(pickle.dumps(classifier))
    assert restored.learner_.evaluations[0].teacher_scores['auc'] > 0.6
    assert not hasattr(restored.teacher, 'classes_')


@pytest.mark.parametrize(
    ('teacher', 'task', 'message'),
    [
        (LinearRegression, 'regression', 'estimator instance'),
        ('tabicl', 'regression', 'estimator instance'),
        (LogisticRegression(), 'regression', 'a regressor as teacher, not LogisticRegression'),
        (LinearSVC(), 'classification', 'predict_proba as teacher, not LinearSVC'),
        (
            FunctionTeacher(lambda X: X.x0 * np.nan),
            'regression',
            '(?s)FunctionTeacher.*contains NaN',
        ),
        (FunctionTeacher(lambda X: X), 'regression', '(?s)FunctionTeacher.*failed to predict'),
        (
            FrozenEstimator(DummyClassifier().fit([[0], [1]], ['a', 'b'])),
            'classification',
            'none of the labels',
        ),
    ],
)
def test_unusable_teacher_is_rejected_before_training(monkeypatch, teacher, task, message):
    monkeypatch.setattr('tabular_ext.auto.pipeline.train_ensemble', None)
    df = make_dataframe(column_count=3).assign(y=np.arange(90) % 2)
    with pytest.raises(InputError, match=message):
        fit_ensemble(df, teacher, task=task)


def test_exception_of_the_teacher_is_the_cause():
    with pytest.raises(InputError, match=r'(?s)FunctionTeacher.*failed to fit') as raised:
        fit_ensemble(make_dataframe(), FunctionTeacher(on_fit=lambda teacher: 1 / 0))
    assert isinstance(raised.value.__cause__, ZeroDivisionError)


def test_interruption_of_the_labeling_returns_the_presets():
    def interrupt_labeling(X):
        if len(X) > 90:
            raise KeyboardInterrupt
        return X.x0

    with pytest.warns(ConvergenceWarning, match='interrupted'):
        learn = fit_ensemble(make_dataframe(), FunctionTeacher(interrupt_labeling))
    assert learn.was_interrupted
    assert not has_student(learn)


@pytest.fixture
def clock(monkeypatch):
    "Replace the clock with a list whose only element is the time."
    seconds = [0.0]
    monkeypatch.setattr(time, 'monotonic', lambda: seconds[0])
    return seconds


def test_time_limit_reduces_the_rows_of_a_slow_teacher(clock):
    def predict_slowly(X):
        clock[0] += 0.03 * len(X)
        return X.sum(axis=1) / 20**0.5

    learn = fit_ensemble(make_dataframe(), FunctionTeacher(predict_slowly), time_limit=100)
    assert 30 < clock[0] < 100
    assert learn.evaluations[0].teacher_scores


def test_teacher_that_cannot_finish_in_time_is_dropped(clock):
    def fit_slowly(teacher):
        clock[0] += 40

    with pytest.warns(ConvergenceWarning, match='FunctionTeacher is not used'):
        learn = fit_ensemble(make_dataframe(), FunctionTeacher(on_fit=fit_slowly), time_limit=100)
    assert clock[0] == 40
    assert not learn.evaluations[0].teacher_scores


@pytest.mark.parametrize('verbose', [True, False])
def test_progress_is_printed_only_if_verbose(capsys, verbose):
    fit_ensemble(make_dataframe(), LinearRegression(), verbose=verbose)
    output = capsys.readouterr().out
    assert ('Teacher LinearRegression: fitting fold 3 of 3' in output) == verbose
    assert ('Teacher: loss' in output) == verbose
    assert bool(output) == verbose
