"The estimators' `feature_importances_`."

import pickle
from pathlib import Path

import joblib
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal
from sklearn.exceptions import NotFittedError
from sklearn.feature_selection import RFE, SelectFromModel

from tabular_ext.estimators import TabularClassifier, TabularRegressor


def make_regression(column_count=4):
    "Make a target that depends strongly on column 2, and less on column 0."
    rng = np.random.default_rng(0)
    X = rng.normal(size=(600, column_count))
    return X, 3 * X[:, 2] + 2 * X[:, 0] + rng.normal(size=600)


def test_importances_follow_the_columns_and_survive_pickling():
    array, y = make_regression()
    X = pd.DataFrame(array, columns=list('abcd')).assign(c=lambda df: np.where(df.c > 0, 'p', 'n'))
    X.insert(0, 'ignored', y)
    classifier = TabularClassifier(epochs=8, kinds={'ignored': 'ignore'})
    classifier.fit(X, y > 0, sample_weight=np.arange(600) % 3)
    importances = classifier.feature_importances_
    assert importances.shape == (5,)
    assert importances.sum() == pytest.approx(1)
    assert importances[0] == 0
    assert set(X.columns[importances > 0.1]) == {'a', 'c'}
    assert_array_equal(pickle.loads(pickle.dumps(classifier)).feature_importances_, importances)


def test_an_unfitted_estimator_has_no_importances():
    assert not hasattr(TabularRegressor(), 'feature_importances_')
    with pytest.raises(NotFittedError):
        _ = TabularClassifier().feature_importances_


@pytest.mark.parametrize(
    'selector',
    [
        SelectFromModel(TabularRegressor(epochs=8), threshold=0.1),
        RFE(TabularRegressor(epochs=8), step=2),
    ],
    ids=['SelectFromModel', 'RFE'],
)
def test_a_selector_finds_the_informative_columns(selector):
    assert selector.fit(*make_regression()).get_support(indices=True).tolist() == [0, 2]


def test_a_constrained_column_is_measured_like_any_other():
    regressor = TabularRegressor(epochs=8, monotone_constraints={0: 1, 1: 1})
    importances = regressor.fit(*make_regression()).feature_importances_
    assert importances[2] > importances[0] > 5 * importances[1]


def test_a_very_wide_table_gets_importances():
    importances = (
        TabularRegressor(epochs=4, n_members=2).fit(*make_regression(130)).feature_importances_
    )
    assert set(importances.argsort()[-2:]) == {0, 2}


@pytest.mark.recent_libraries
@pytest.mark.parametrize('name', ['classifier_v1', 'classifier_0.2.0', 'classifier_state3'])
def test_an_estimator_of_an_earlier_release_has_importances(name):
    classifier = joblib.load(Path(__file__).parent / 'stored' / f'{name}.joblib')
    assert classifier.feature_importances_.shape == (classifier.n_features_in_,)
    assert classifier.feature_importances_.sum() == pytest.approx(1)
