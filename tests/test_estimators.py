"The estimators under scikit-learn's estimator checks, grid search and pipelines."

import joblib
import numpy as np
import pandas as pd
import pytest
from helpers import make_dataframe, record_warnings
from sklearn.compose import make_column_transformer
from sklearn.ensemble import BaggingClassifier
from sklearn.exceptions import NotFittedError
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks

from tabular_ext.all import InputError, fit_tabular
from tabular_ext.errors import DataLossWarning, LeakageWarning
from tabular_ext.estimators import TabularClassifier, TabularRegressor

ROUNDING_REASON = "float32 matmul rounding depends on a row's index in its batch"
EXPECTED_FAILURES = {
    'check_sample_weight_equivalence_on_dense_data': 'repeated rows may be in different folds',
    'check_methods_subset_invariance': ROUNDING_REASON,
    'check_methods_sample_order_invariance': ROUNDING_REASON,
}


@parametrize_with_checks(
    [TabularClassifier(epochs=2), TabularRegressor(epochs=2)],
    expected_failed_checks=lambda _: EXPECTED_FAILURES,
)
def test_estimator_passes_sklearn_check(estimator, check):
    check(estimator)


def test_grid_search_on_raw_dataframe_survives_joblib_round_trip(capsys, tmp_path):
    df = (
        make_dataframe()
        .rename(columns={'z': 'y', 'y': 'label'})
        .assign(x=lambda df: df.x.mask(df.x > 1), note='secret')
    )
    X, y = df.drop(columns='label'), df.label.to_numpy()
    search = GridSearchCV(TabularClassifier(), {'epochs': [1, 2]}, cv=2).fit(X, y)
    joblib.dump(search, 'search.joblib')
    assert (joblib.load('search.joblib').predict(X) == y).all()
    assert b'secret' not in (tmp_path / 'search.joblib').read_bytes()
    assert capsys.readouterr() == ('', '')


def test_pipeline_on_arrays_applies_sample_weights():
    X = np.random.default_rng(0).normal(size=(600, 2))
    y, weights = X[:, 0] + np.tile([0, 10], 300), np.tile([1, 0], 300)
    pipeline = make_pipeline(StandardScaler(), TabularRegressor(epochs=5)).fit(
        X, y, tabularregressor__sample_weight=weights
    )
    assert pipeline.predict(X) == pytest.approx(X[:, 0], abs=1)


def make_features_and_labels():
    df = make_dataframe(row_count=300)
    return df.drop(columns='y'), df.y


@pytest.mark.parametrize(
    'wrap',
    [
        lambda classifier: make_pipeline(
            make_column_transformer((StandardScaler(), ['x']), remainder='passthrough'), classifier
        ),
        lambda classifier: BaggingClassifier(classifier, 2, random_state=0),
    ],
    ids=['passthrough', 'bagging'],
)
def test_object_array_keeps_its_strings_and_numbers(wrap):
    X, y = make_features_and_labels()
    model = wrap(TabularClassifier(epochs=5)).fit(X, y)
    assert model.score(X, y) > 0.95
    classifier = getattr(model, 'estimators_', model)[-1]
    kinds = [column.kind for column in classifier.learner_.encoding.used_columns]
    assert sorted(kinds) == ['category', 'number', 'number']


@pytest.mark.parametrize(
    'columns',
    [
        pd.MultiIndex.from_tuples([('first', 'g'), ('sum', 'x'), ('sum', 'z')]),
        pd.Index([2021, 2022, 2024]),
        pd.Index(['g', 'x', 'z']),
    ],
    ids=['two levels', 'integers', 'strings'],
)
def test_columns_are_matched_by_name(columns):
    "`check_dataframe_column_names_consistency` instead requires an error for another order."
    X, y = make_features_and_labels()
    X.columns = columns
    classifier = TabularClassifier(epochs=1).fit(X, y)
    assert X.columns.equals(columns)
    assert (classifier.predict_proba(X.iloc[:, ::-1]) == classifier.predict_proba(X)).all()
    with pytest.raises(ValueError, match=r'missing|no column'):
        classifier.predict(X.set_axis(['a', 'b', 'c'], axis=1))


@pytest.mark.parametrize('estimator_class', [TabularClassifier, TabularRegressor])
def test_failed_fit_leaves_the_estimator_unchanged(estimator_class):
    X, labels = make_features_and_labels()
    y = (labels == 'yes').to_numpy(int)
    estimator = estimator_class(epochs=1)

    def fail_to_fit():
        with pytest.raises(InputError):
            estimator.fit(X[['x']], y + 5, sample_weight=np.full(len(y), -1))

    fail_to_fit()
    with pytest.raises(NotFittedError):
        estimator.predict(X)
    expected = estimator.fit(X, y).predict(X)
    fail_to_fit()
    assert (estimator.predict(X) == expected).all()


def list_warnings(function):
    with record_warnings() as emitted:
        function()
    return [(type(warning), str(warning)) for warning in emitted]


def test_estimator_emits_the_warnings_of_fit_tabular():
    X, y = make_features_and_labels()
    X = X.assign(country='Peru', z=X.z.round(2).astype(str).mask(X.index < 9, 'n/a'))
    expected = list_warnings(lambda: fit_tabular(X.assign(y=y), 'y', epochs=1))
    assert {DataLossWarning, LeakageWarning} <= {category for category, _ in expected}
    assert list_warnings(lambda: TabularClassifier(epochs=1).fit(X, y)) == expected
