"A value has one meaning: at fit and at prediction, in features and targets, in any pandas version."

import json
from dataclasses import replace
from datetime import date, datetime
from decimal import Decimal

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from tabular_ext.all import InputError, fit_tabular
from tabular_ext.cli import main
from tabular_ext.encoding.column_types import DateColumn, NumericColumn, Substitution
from tabular_ext.encoding.encoder import Encoding
from tabular_ext.encoding.fit import fit_encoding
from tabular_ext.encoding.targets import fit_target
from tabular_ext.encoding.type_inference import resolve_column
from tabular_ext.errors import DataLossWarning
from tabular_ext.io.sources import STRING_DTYPE
from tabular_ext.predictor import Predictor

DTYPES = [object, STRING_DTYPE]
NUMERALS = [f'{index / 4:.2f}' for index in range(1, 201)]


def infer_column(values, dtype=STRING_DTYPE, name='x'):
    return resolve_column(name, pd.Series(values, dtype=dtype))


def to_seconds(*fields):
    return (datetime(*fields) - datetime(1970, 1, 1)).total_seconds()


@pytest.mark.parametrize('dtype', DTYPES)
def test_censored_values_are_distinct_and_ordered(dtype):
    ordered = ['<0', '0', '<0.5', '≤0.5', '0.5', '99.9', '100', '100+', '> 100', '>1,000']
    raw_values = pd.Series(ordered + NUMERALS, dtype=dtype)
    column, floats = resolve_column('x', raw_values)
    assert (np.diff(floats[: len(ordered)]) > 0).all()
    assert_array_equal(column.read(ordered), floats[: len(ordered)])
    (mask,) = column.find_substitutions(raw_values, floats).values()
    assert np.flatnonzero(mask).tolist() == [0, 2, 3, 7, 8, 9]


def test_censored_values_keep_their_unit():
    _, floats = infer_column(['< 1 year', '1 year', '2 years', '3 years', '10+ years'] * 30)
    assert_allclose(floats[:5], [1, 1, 2, 3, 10], rtol=1e-3)
    assert floats[0] < floats[1]


@pytest.mark.parametrize(
    'labels', [['<=50K', '>50K'], ['<30', '>30', 'NO'], ['0', '1+', '2+', '3+', 'trace']]
)
def test_labels_with_inequality_signs_are_categories(labels):
    assert infer_column(labels * 50).column.kind == 'category'


@pytest.mark.parametrize('dtype', DTYPES)
@pytest.mark.parametrize(
    ('template', 'other_value'),
    [
        *[('{}', value) for value in ('24.11%', '¥12', '$12', '12 kg', '<5%')],
        *[('€{}', value) for value in ('$12', '12%')],
        *[('{}%', value) for value in ('24.11', '0.2411', '$12')],
        ('{}k', '5000'),
    ],
)
def test_other_unit_is_rejected(template, other_value, dtype):
    strings = list(map(template.format, NUMERALS))
    column, _ = infer_column([*strings, '1..2', '3..4', '5..6'], dtype)
    for values in ([other_value], pd.Series([*strings, other_value], dtype=dtype)):
        with pytest.raises(InputError, match='unit'):
            column.read(values)


def test_numbers_without_a_unit_are_counted():
    raw_values = pd.Series([f'{text} kg' for text in NUMERALS] + ['7', 8.5, '0'], dtype=object)
    column, floats = resolve_column('x', raw_values)
    assert column.find_substitutions(raw_values, floats)[Substitution.IMPLIED_UNIT].sum() == 2


@pytest.fixture(scope='module')
def loans():
    rng = np.random.default_rng(0)
    rates = rng.uniform(5, 25, 200).round(2)
    return pd.DataFrame({'plain': rates, 'percent': [f'{rate}%' for rate in rates], 'y': rates / 3})


def test_every_interface_rejects_another_unit(loans, tmp_path):
    learn = fit_tabular(loans, 'y', epochs=1, verbose=False)
    learn.export_onnx(tmp_path / 'm.onnx')
    predictor = Predictor(tmp_path / 'm.onnx')
    command = ['predict', tmp_path / 'm.onnx', tmp_path / 'in.csv', '--out', tmp_path / 'out.csv']
    for df in (loans.assign(plain=loans.percent), loans.assign(percent=loans.plain)):
        for predict in (learn.predict_df, learn.dls.test_dl, predictor.predict_df):
            with pytest.raises(InputError, match='unit'):
                predict(df)
        with pytest.raises(InputError, match='unit'):
            predictor.predict_row(df.iloc[0].to_dict())
        with pytest.raises(InputError, match='unit'):
            fit_tabular(loans[:150], 'y', valid=df[150:], epochs=1, verbose=False)
        df.to_csv(tmp_path / 'in.csv', index=False)
        assert main(list(map(str, command))) != 0

    comma_loans = loans.assign(percent=loans.percent.str.replace('.', ','))
    comma_loans.to_csv(tmp_path / 'in.csv', index=False, sep=';', decimal=',')
    assert_allclose(learn.predict_df(tmp_path / 'in.csv').y, learn.predict_df(loans).y, rtol=1e-5)


@pytest.mark.parametrize('dtype', DTYPES)
@pytest.mark.parametrize('value_format', [None, '%Y-%m-%d'])
def test_dates_outside_the_nanosecond_range(dtype, value_format):
    column = DateColumn('x', format=value_format)
    strings = ['9999-12-31', '0001-01-01', '1 March 1500', '31/12/9999 9:30']
    expected = [(9999, 12, 31), (1, 1, 1), (1500, 3, 1), (9999, 12, 31, 9, 30)]
    seconds = column.read(pd.Series(strings * 50, dtype=dtype))
    assert seconds[:4].tolist() == [to_seconds(*fields) for fields in expected]
    assert column.read([date.max, datetime.min]).tolist() == seconds[:2].tolist()


def test_time_zone_rules_apply_in_any_year():
    column = DateColumn('x', zone='Europe/Paris')
    seconds = column.read(['2050-07-01T12:00:00Z', '9999-12-31T23:00:00Z'])
    assert seconds.tolist() == [to_seconds(2050, 7, 1, 14), to_seconds(9999, 12, 31, 23) + 3600]


@pytest.mark.parametrize('text', ['now', 'today', '2024-13-01', '4535', '10:30'])
def test_invalid_date_is_rejected(text):
    for value_format in (None, '%Y-%m-%d'):
        with pytest.raises(InputError, match='not a date'):
            DateColumn('x', format=value_format).read(pd.Series([text] * 200, dtype=STRING_DTYPE))


@pytest.mark.parametrize('serial_count', [8, 100, 180])
@pytest.mark.parametrize('date_format', ['%Y-%m-%d', '%d/%m/%Y'])
@pytest.mark.parametrize('separator', ['', ',', '.'])
def test_excel_serials_among_dates(serial_count, date_format, separator):
    days = pd.date_range('2024-03-01', periods=200)
    serials = [f'45{separator}{352 + index}' for index in range(serial_count)]
    column, seconds = infer_column([*serials, *days[serial_count:].strftime(date_format)])
    assert column.kind == 'date'
    assert_array_equal(seconds, to_seconds(2024, 3, 1) + 86_400 * np.arange(200))


@pytest.mark.parametrize(('row_count', 'number_count'), [(1000, 10), (60_000, 30)])
def test_column_of_mostly_one_token_is_numeric(row_count, number_count):
    _, floats = infer_column(['mq'] * row_count + NUMERALS[:number_count])
    assert_array_equal(floats[row_count:], np.array(NUMERALS[:number_count], float))


def test_malformed_numbers_are_missing():
    latitudes = np.random.default_rng(0).uniform(-30, -5, 20_000).round(5).astype(str).tolist()
    latitudes[:201] = [f'-14.902.{index:03}.778' for index in range(200)] + ['-15.125']
    column, floats = infer_column(latitudes)
    assert np.flatnonzero(np.isnan(floats)).tolist() == list(range(200))
    assert floats[200] == -15.125
    assert np.isnan(column.read(['-17.123.456'])).all()


def test_large_decimal_codes_are_categories():
    codes = [Decimal(10**18 + index % 5) for index in range(100)]
    assert len(fit_encoding(pd.DataFrame({'code': codes})).cats[0].categories) == 5


def test_rows_with_a_token_in_the_target_are_skipped(loans):
    df = loans.astype({'y': str})
    df.loc[:7, 'y'] = 'mq'
    with pytest.warns(DataLossWarning) as records:
        learn = fit_tabular(df, 'y', epochs=1, verbose=False)
    assert 8 in [getattr(record.message, 'count', None) for record in records]
    (target,) = Encoding.from_json(learn.encoding.to_json()).targets
    assert_array_equal(target.encode(['mq', '1.5']), [np.nan, 1.5])


@pytest.mark.parametrize(
    ('classes', 'token', 'is_class'),
    [
        (['0', '1'], 'mq', False),
        (['yes', 'no'], 'NA', False),
        (['YES', 'NO'], 'NA', False),
        (['MALE', 'FEMALE'], 'NA', False),
        (['cat', 'dog'], '?', False),
        (['cat', 'dog'], 'N/A', False),
        (['EU', 'APAC'], 'NA', True),
        (['Insomnia', 'Apnea'], 'None', True),
        (['01', '007'], 'None', True),
        (['1', '2'], 'None', False),
        (['+'], '-', True),
    ],
)
def test_token_among_class_labels(classes, token, is_class):
    values = pd.Series(classes * 100 + [token] * 6)
    target = fit_target('y', values)
    assert len(target.levels) == len(classes) + is_class
    assert np.isnan(target.encode(values)).sum() == (0 if is_class else 6)
    assert token in fit_target('y', values.astype('category')).levels


def test_earlier_encoding_keeps_its_meaning():
    columns = [
        NumericColumn('rate', na_values=('<0.5',), parser_version=1),
        DateColumn('end', na_values=('9999-12-31',), parser_version=1),
    ]
    text = Encoding(columns, [], [], []).to_json()
    assert json.loads(text)['version'] == 2
    rate, end = Encoding.from_json(text).columns
    assert_array_equal(rate.read(['25%', '0.25', '$3', '<0.5']), [0.25, 0.25, 3, np.nan])
    assert_array_equal(end.read(['9999-12-31', '1970-01-01']), [np.nan, 0])
    assert replace(end, na_values=()).read(['9999-12-31']) == to_seconds(9999, 12, 31)


def test_periods_require_version_6():
    encoding = fit_encoding(pd.DataFrame({'quarter': ['2024Q1', '2024Q2', '2024Q3']}))
    assert json.loads(encoding.to_json())['version'] == 6
