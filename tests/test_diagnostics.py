"With `verbose=False`, each diagnostic is a warning of its category, attributed to the caller."

import warnings
from contextlib import contextmanager

import numpy as np
import pytest
from helpers import make_dataframe

from tabular_ext.all import InputError, fit_tabular
from tabular_ext.errors import DataLossWarning, DriftWarning, LeakageWarning, TabularWarning
from tabular_ext.estimators import TabularClassifier


def make_clean_dataframe():
    "Make a table whose columns are all usable, and whose target no single column determines."
    df = make_dataframe(row_count=300)
    return df.assign(y=np.where(df.x + df.z > 0, 'yes', 'no'))


def fit_learner(df):
    return fit_tabular(df, 'y', epochs=1, verbose=False).predict_df


def fit_estimator(df):
    return TabularClassifier(epochs=1).fit(df.drop(columns='y'), df.y).predict


# Each of these functions fits a model and returns its prediction method.
parametrize_fit = pytest.mark.parametrize('fit_model', [fit_learner, fit_estimator])


@contextmanager
def expect_single_warning(category, column, message):
    "Assert that the block emits exactly one `TabularWarning`, attributed to this file."
    with pytest.warns(category, match=message) as records:
        yield
    (record,) = [record for record in records if issubclass(record.category, TabularWarning)]
    assert record.message.column == column
    assert record.filename == __file__


@parametrize_fit
def test_dropped_column_emits_data_loss_warning(fit_model):
    with expect_single_warning(DataLossWarning, 'site', "Column 'site' is dropped"):
        fit_model(make_clean_dataframe().assign(site='Ames'))


def test_skipped_rows_emit_data_loss_warning():
    df = make_clean_dataframe()
    df.loc[:2, 'y'] = None
    with expect_single_warning(
        DataLossWarning, None, 'missing target were skipped: 3. Row indices: 0, 1, 2'
    ):
        fit_learner(df)


def test_estimator_rejects_missing_targets_instead_of_skipping_rows():
    df = make_clean_dataframe()
    df.loc[:2, 'y'] = None
    with pytest.raises(InputError, match=r'y is missing .* in 3 rows'):
        fit_estimator(df)


@parametrize_fit
def test_target_leakage_emits_leakage_warning(fit_model):
    df = make_clean_dataframe()
    with expect_single_warning(LeakageWarning, 'total', "column 'total' alone predicts 'y'"):
        fit_model(df.assign(total=df.x + df.z))


@parametrize_fit
def test_drifted_batch_emits_drift_warning(fit_model):
    df = make_clean_dataframe()
    predict = fit_model(df)
    with expect_single_warning(DriftWarning, 'g', "Column 'g' has an unknown category"):
        predict(df.drop(columns='y').assign(g='new'))


@parametrize_fit
def test_clean_table_emits_no_warning(fit_model):
    df = make_clean_dataframe()
    with warnings.catch_warnings(action='error', category=TabularWarning):
        predict = fit_model(df)
        predict(df.drop(columns='y'))
