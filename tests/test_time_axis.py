"The time axis is found in its usual forms, and attributes and placeholders are not taken for it."

import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

from tabular_ext.all import fit_tabular
from tabular_ext.auto.time_axis import find_time_columns, make_temporal_split
from tabular_ext.encoding.encoder import Encoding
from tabular_ext.encoding.fit import fit_encoding
from tabular_ext.predictor import Predictor
from tabular_ext.report import ValidationScheme

DAYS = pd.date_range('2019-01-01', periods=1500)
SERIALS = np.arange(43466, 43466 + len(DAYS))
SECONDS = (SERIALS - 25569) * 86400
ISO_CALENDAR = DAYS.isocalendar().astype(int).reset_index(drop=True)


def make_table(columns):
    "Make a shuffled table whose index is the chronological order of its rows."
    df = pd.DataFrame(columns)
    return df.assign(x=np.random.default_rng(0).normal(size=len(df))).sample(frac=1, random_state=0)


def split_table(df, time=None, kinds=None):
    encoding = fit_encoding(df, kinds=kinds and dict.fromkeys(df, 'auto') | kinds)
    return make_temporal_split(encoding, df, find_time_columns(encoding, df, time))


DAILY_FORMS = {
    'compact': {'sold': DAYS.strftime('%Y%m%d').astype(int)},
    'compact strings': {'date_key': DAYS.strftime('%Y%m%d')},
    'excel': {'Date': SERIALS},
    'excel floats': {'order_date': SERIALS.astype(float)},
    'unix': {'created_at': SECONDS},
    'unix milliseconds': {'timestamp': SECONDS * 1000},
    'unix nanoseconds': {'ts': SECONDS * 10**9},
}
OTHER_FORMS = {
    'year and month': {'year': DAYS.year, 'month': DAYS.month},
    'month names': {'YEAR': DAYS.year, 'MONTH': DAYS.month_name(), 'DAY': DAYS.day},
    'categorical': {'Year': pd.Categorical(DAYS.year), 'Mon': pd.Categorical(DAYS.strftime('%b'))},
    'qualified': {'YrSold': DAYS.year, 'MoSold': DAYS.month},
    'unseparated': {'saleyear': DAYS.year, 'salemonth': DAYS.month, 'saledayofmonth': DAYS.day},
    'year from zero': {'yr': DAYS.year - 2019, 'mnth': DAYS.month},
    'quarter labels': {'fiscal_year': DAYS.year, 'fiscal_quarter': 'Q' + DAYS.quarter.astype(str)},
    'year and week': {'year': ISO_CALENDAR.year, 'week': ISO_CALENDAR.week},
    'day of year': {'year': DAYS.year, 'day_of_year': DAYS.day_of_year},
    'year': {'year': DAYS.year},
    'compact months': {'period': DAYS.year * 100 + DAYS.month},
    'compact weeks': {'year_week': ISO_CALENDAR.year * 100 + ISO_CALENDAR.week},
    'month strings': {'month': DAYS.strftime('%Y-%m')},
    'quarter strings': {'period': DAYS.to_period('Q').astype(str)},
    'week strings': {'period': DAYS.strftime('%G-W%V')},
    'periods': {'period': DAYS.to_period('M')},
    'decimal years': {'time': DAYS.year + (DAYS.day_of_year - 1) / 366},
    'days since 1970': {'date': SERIALS - 25569},
}


@pytest.mark.parametrize('form', DAILY_FORMS | OTHER_FORMS)
def test_latest_rows_are_held_out(form):
    columns = (DAILY_FORMS | OTHER_FORMS)[form]
    df = make_table(columns)
    split = split_table(df)
    assert split.columns == tuple(columns)
    assert df.index[split.is_validation].min() > df.index[~split.is_validation].max()
    assert 0.15 < split.is_validation.mean() < 0.3


@pytest.mark.parametrize('form', DAILY_FORMS)
def test_numbers_are_read_as_their_dates(form):
    df = pd.DataFrame(DAILY_FORMS[form])
    encoding = fit_encoding(df)
    (column,) = Encoding.from_json(encoding.to_json()).columns
    values = df[column.name]
    for variant in (values, values.tolist(), values.astype('string[pyarrow]'), pd.Series(DAYS)):
        assert_array_equal(column.read(variant), SECONDS)
    assert pickle.loads(pickle.dumps(encoding)) == encoding


def test_declared_date_reads_serials_under_any_name():
    df = pd.DataFrame({'when': SERIALS + 0.375})
    assert fit_encoding(df).columns[0].kind == 'number'
    (column,) = fit_encoding(df, kinds={'when': 'date'}).columns
    assert_array_equal(column.read(df.when), SECONDS + 9 * 3600)


@pytest.mark.parametrize(
    'columns',
    [
        {'date_of_birth': DAYS},
        {'DOB': DAYS},
        {'hire_date': DAYS},
        {'YearBuilt': DAYS.year},
        {'birth_year': DAYS.year, 'birth_month': DAYS.month},
        {'release_year': DAYS.year},
        {'year': DAYS.year, 'mileage': SERIALS * 3},
        {'tenure_years': DAYS.year - 2019, 'tenure_months': DAYS.month},
        {'month': DAYS.month, 'day': DAYS.day},
        {'salary': SERIALS},
        {'sales_to_date': SERIALS},
        {'cost_per_day': SERIALS},
        {'day_volume': SECONDS},
        {'order_no': 20240000 + np.arange(1500)},
        {'cost_per_year': DAYS.year},
    ],
    ids=lambda columns: ','.join(columns),
)
def test_attributes_and_quantities_are_not_a_time_axis(columns):
    assert split_table(make_table(columns)) is None


def test_ignored_column_and_time_false_give_no_split():
    df = make_table({'year': DAYS.year})
    assert split_table(df, kinds={'year': 'ignore'}) is None
    assert split_table(df, time=False) is None


@pytest.mark.parametrize('placeholder', ['9999-12-31', '2099-12-31', '1900-01-01', '1970-01-01'])
def test_placeholders_are_never_the_latest_rows(placeholder):
    end_dates = pd.Series((DAYS + pd.Timedelta(days=30)).strftime('%Y-%m-%d'))
    df = make_table({'start': DAYS, 'end': end_dates.mask(end_dates.index % 10 == 0, placeholder)})
    assert split_table(df).columns == ('start',)
    assert split_table(df.drop(columns='start')) is None
    split = split_table(df, time='end')
    assert_array_equal(split.is_validation, (df.index >= 1200) & (df.end != placeholder))


def test_one_placeholder_does_not_reject_a_time_axis():
    df = make_table({'sold': ['2099-12-31', *DAYS[1:].strftime('%Y-%m-%d')]})
    assert_array_equal(split_table(df).is_validation, df.index >= 1200)


def test_description_has_only_a_time_that_five_rows_share():
    assert split_table(make_table({'day': DAYS})).description == "'day' from a time in 2022-04"
    assert split_table(make_table({'day': DAYS.repeat(5)})).description == "'day' from 2022-04-15"
    yearly_split = split_table(make_table({'year': np.arange(1900, 2000)}))
    assert yearly_split.description == "'year' in the latest 20% of the rows"


def test_file_with_serial_dates_is_scored_on_later_rows(tmp_path):
    df = make_table({'date': SERIALS[:300]})
    df.assign(y=df.x + df.index / 30).to_csv(tmp_path / 'sales.csv', index=False)
    learn = fit_tabular(tmp_path / 'sales.csv', 'y', epochs=2, verbose=False)
    assert learn.evaluations[0].scheme is ValidationScheme.TEMPORAL_HOLDOUT
    learn.export_onnx(tmp_path / 'sales.onnx')
    predictor = Predictor(tmp_path / 'sales.onnx')
    expected = learn.predict_df(pd.DataFrame({'date': [DAYS[0]], 'x': [0.0]})).y[0]
    assert predictor.predict_row({'date': 43466, 'x': 0})['y'] == pytest.approx(expected, abs=1e-3)
