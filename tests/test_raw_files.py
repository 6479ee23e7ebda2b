"Type inference and parsing of uncleaned CSV, Excel and Parquet files, in every interface."

import io
import json
import subprocess
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from fastai.tabular import all as upstream
from helpers import EXECUTABLE, PROCS, make_dataframe, make_dataloaders
from pandas.testing import assert_frame_equal

from tabular_ext.all import (
    ClassificationInterpretation,
    InputError,
    TabularDataLoaders,
    fit_tabular,
    tabular_learner,
)
from tabular_ext.cli import main
from tabular_ext.encoding.fit import fit_encoding
from tabular_ext.errors import AmbiguousDateError, DataLossWarning
from tabular_ext.estimators import TabularClassifier, TabularRegressor
from tabular_ext.predictor import Predictor

ROW_COUNT = 300
RNG = np.random.default_rng(0)
INTEGERS = RNG.integers(100, 90_000, ROW_COUNT)
DAYS = pd.date_range('2019-01-01', periods=ROW_COUNT)
UNIX_EPOCH = pd.Timestamp('1970')


def fit_ensemble(table, y_names='y', **options):
    return fit_tabular(table, y_names, **{'epochs': 1, 'verbose': False} | options)


def write_csv(df, path='rows.csv', **options):
    df.to_csv(path, index=False, **options)
    return path


def infer_encoding(values, name='x', sep=',', y=None, **options):
    "Return the encoding that `from_csv` fits to a file whose column `name` has `values`."
    df = make_dataframe(row_count=len(values))[['g', 'y']].assign(**{name: values})
    path = write_csv(df if y is None else df.assign(y=y), sep=sep)
    return TabularDataLoaders.from_csv(path, y_names='y', valid_pct=0, **options).encoding


def infer_column(values, name='x', **options):
    return infer_encoding(values, name, **options).columns[-1]


def convert_to_seconds(times):
    return (times - UNIX_EPOCH).total_seconds()


# Column type inference


@pytest.mark.filterwarnings('ignore::tabular_ext.errors.DataLossWarning')
@pytest.mark.parametrize(
    ('values', 'expected'),
    [
        ([f'{value} EUR' for value in INTEGERS], INTEGERS),
        ([f'USD {value}' for value in INTEGERS], INTEGERS),
        ([f'{value / 10} km/h' for value in INTEGERS], INTEGERS / 10),
        (
            [f'(${value:,})' if value % 2 else f'${value:,}' for value in INTEGERS],
            np.where(INTEGERS % 2, -1, 1) * INTEGERS,
        ),
        ([f'{value:,}' for value in INTEGERS], INTEGERS),
        ([f'{value + 1000:,}' for value in INTEGERS], INTEGERS + 1000),
        ([f'{value // 100},{value % 100:02} €' for value in INTEGERS], INTEGERS / 100),
        (
            [value if value % 5 else 's' for value in INTEGERS],
            np.where(INTEGERS % 5, INTEGERS, np.nan),
        ),
        ((UNIX_EPOCH + pd.to_timedelta(INTEGERS // 2, 's')).strftime('%H:%M:%S'), INTEGERS // 2),
        ([f'{value % 24:02}.00.00' for value in INTEGERS], INTEGERS % 24 * 3600),
        (DAYS.strftime('%d-%m-%y'), convert_to_seconds(DAYS)),
        (DAYS.strftime('%m-%d-%y'), convert_to_seconds(DAYS)),
        (DAYS.strftime('%Y-%m-%d-10:00:00'), convert_to_seconds(DAYS) + 36_000),
        (DAYS.tz_localize('America/New_York').astype(str), convert_to_seconds(DAYS)),
    ],
)
def test_formatted_strings_parse_to_expected_numbers(values, expected):
    values = [str(value) for value in values]
    assert infer_column(values).read(values) == pytest.approx(np.array(expected), nan_ok=True)


@pytest.mark.parametrize(
    ('values', 'format_string', 'expected'),
    [
        (['2.500', '1.250'], ',', [2500, 1250]),
        (
            ['03012024', '12112024'],
            '%d%m%Y',
            convert_to_seconds(pd.to_datetime(['2024-01-03', '2024-11-12'])),
        ),
        (
            ['2024.10', '2024.01'],
            '%Y.%m',
            convert_to_seconds(pd.to_datetime(['2024-10-01', '2024-01-01'])),
        ),
    ],
)
def test_declared_format_applies_to_raw_strings(values, format_string, expected):
    path = write_csv(make_dataframe(row_count=40)[['y']].assign(x=values * 20))
    table = fit_ensemble(path, formats={'X': format_string}).dls.train_ds
    assert table.encoding.columns[0].read(table.raw.X[:2]).tolist() == list(expected)


@pytest.mark.parametrize(
    'values',
    [
        ['250.83', '401', '414.01', '428', '786.5'] * 59 + ['V57', 'V45', 'E888', 'V57', 'V57'],
        ['1', '01', '001'] * 100,
        [str(10**18 + i % 3) if i % 7 else '' for i in range(ROW_COUNT)],
        [str(10**20 + i % 3) for i in range(ROW_COUNT)],
        ['5 kg', '300 g', '2 kg', '40 g', '7 kg', '9 g'] * 50,
    ],
)
def test_codes_are_inferred_as_distinct_categories(values):
    assert len(infer_encoding(values).cats[-1].categories) == len(set(values))


def test_category_dtype_is_not_parsed_as_numeric():
    df = make_dataframe().assign(x=pd.Categorical(['0.1', '0.2', '0.7'] * 200))
    assert fit_ensemble(df).dls.classes['x'] == ['#na#', '0.1', '0.2', '0.7']


@pytest.mark.parametrize('name', ['birth_date', 'joined'])
@pytest.mark.parametrize('format_string', ['%m/%d/%y', '%d-%b-%y'])
def test_two_digit_year_century_is_inferred(name, format_string):
    dates = pd.date_range('1941', '2004', ROW_COUNT).normalize()
    values = dates.strftime(format_string).tolist()
    assert infer_column(values, name).read(values).tolist() == convert_to_seconds(dates).tolist()


def test_ambiguous_century_raises_input_error():
    with pytest.raises(InputError, match=r'could be in 19\d\d or in 20\d\d'):
        infer_column(pd.date_range('1950', '1965', ROW_COUNT).strftime('%m/%d/%y'))


@pytest.mark.parametrize(
    'y', [np.repeat(['no', 'yes'], ROW_COUNT // 2), np.sort(RNG.normal(size=ROW_COUNT))]
)
@pytest.mark.parametrize(
    ('name', 'values'),
    [
        ('Unnamed: 0', np.sort(RNG.choice(10 * ROW_COUNT, ROW_COUNT, replace=False))),
        ('id', [0, *range(ROW_COUNT - 1)]),
        ('sample', [1001, *range(1001, 1000 + ROW_COUNT)]),
    ],
)
def test_row_number_in_sorted_file_is_dropped(name, values, y):
    assert infer_column(values, name, y=y).kind == 'ignore'


@pytest.mark.parametrize('name', ['day', 'n'])
def test_predictive_counter_is_kept(name):
    y = np.sin(np.arange(365) / 58) + RNG.normal(0, 0.2, 365)
    assert infer_column(range(1, 366), name, y=y).kind == 'number'


def test_skipped_rows_dropped_columns_and_unparsed_values_are_reported():
    df = make_dataframe(row_count=ROW_COUNT).assign(
        id=range(ROW_COUNT), pay=[value if value % 5 else 's' for value in INTEGERS], site='Ames'
    )
    df.loc[:2, 'y'] = None
    Path('rows.csv').write_text(f'Survey\n{df.to_csv(index=False)}Source: our books\n')
    counts_before_fit = []
    with pytest.warns(DataLossWarning) as records:
        # Warnings must precede training, so that a user can abort a long fit.
        counter = upstream.Callback(before_fit=lambda cb: counts_before_fit.append(len(records)))
        fit_ensemble('rows.csv', verbose=True, cbs=counter)
    assert counts_before_fit == [len(records)]
    diagnostics = [record.message for record in records if record.category is DataLossWarning]
    assert [diagnostic.line_numbers for diagnostic in diagnostics[:2]] == [[1, 303], [3, 4, 5]]
    assert {diagnostic.column for diagnostic in diagnostics[2:]} == {'id', 'pay', 'site'}
    (unparsed,) = [diagnostic for diagnostic in diagnostics if diagnostic.column == 'pay']
    assert list(unparsed.examples) == ['s']
    assert "kinds={'pay': 'category'}" in unparsed.remedy

    with pytest.warns(DataLossWarning) as records:
        fit_ensemble(df)
    assert records[0].message.row_indices == [0, 1, 2]

    command = [EXECUTABLE, 'fit', 'rows.csv', '--target', 'y', '--epochs', '1', '--out', 'm.onnx']
    process = subprocess.run(command, check=True, capture_output=True, text=True)
    assert 'To use the column, pass --kind "id=number"' in process.stderr


@pytest.mark.parametrize(
    ('labels', 'classes'),
    [
        (['01', '02'], ['01', '02']),
        (['EU', 'NA', 'None'], ['EU', 'NA', 'None']),
        (['yes', 'no', 'Yes', 'no ', 'yes', 'no'], ['no', 'yes']),
    ],
)
def test_labels_keep_original_spelling(labels, classes):
    path = write_csv(make_dataframe().assign(y=np.resize(labels, 600)))
    assert fit_ensemble(path).dls.vocab == classes


def test_target_with_unit_is_parsed():
    df = make_dataframe(row_count=ROW_COUNT).assign(y=[f'{value} EUR' for value in INTEGERS])
    assert fit_ensemble(write_csv(df)).encoding.targets[0].mean == pytest.approx(INTEGERS.mean())


def test_column_limit_is_checked_before_reading(monkeypatch):
    df = pd.DataFrame(np.full((2, 50_002), 'a', object)).add_prefix('c')
    Path('wide.csv').write_text(','.join(df) + '\n' + ','.join(df.iloc[0]) + '\n')
    monkeypatch.setattr('tabular_ext.data.table_setup.convert_strings_to_categorical', None)
    monkeypatch.setattr('tabular_ext.io.readers.TableReader.read', None)
    for table in (df.assign(c0=['a', 'b']), 'wide.csv'):
        with pytest.raises(InputError, match='the limit is 50,000'):
            fit_ensemble(table, 'c0')


# Table formats and prediction interfaces

MIXED_DF = (
    make_dataframe(row_count=ROW_COUNT)
    .round(3)
    .assign(
        count=INTEGERS,
        sparse=np.where(INTEGERS % 4, INTEGERS // 7, np.nan),
        flag=INTEGERS % 2 == 0,
        town=np.where(INTEGERS % 3, 'Ames', None),
        day=DAYS.strftime('%Y-%m-%d'),
        price=[f'{value:,} EUR' for value in INTEGERS],
    )
)


@pytest.fixture(scope='module')
def learn():
    return fit_ensemble(pd.read_csv(io.StringIO(MIXED_DF.to_csv(index=False))))


def write_workbook():
    MIXED_DF.to_excel('rows.xlsx', index=False, startrow=1)
    return 'rows.xlsx'


def write_parquet():
    MIXED_DF.to_parquet('rows.parquet')
    return Path('rows.parquet')


TABLE_FACTORIES = {
    'csv': lambda: write_csv(MIXED_DF),
    'NA for missing values': lambda: write_csv(MIXED_DF, 'rows.csv.gz', na_rep='NA'),
    'tabs': lambda: write_csv(MIXED_DF, sep='\t'),
    'xlsx': write_workbook,
    'parquet': write_parquet,
    'polars': lambda: pl.from_pandas(MIXED_DF),
    'arrow': lambda: pa.Table.from_pandas(MIXED_DF),
}


@pytest.mark.parametrize('name', TABLE_FACTORIES)
def test_table_formats_give_identical_models_and_predictions(learn, name):
    table = TABLE_FACTORIES[name]()
    expected = learn.predict_df(MIXED_DF)
    assert_frame_equal(fit_ensemble(table).predict_df(MIXED_DF), expected, check_exact=True)
    assert_frame_equal(learn.predict_df(table), expected, check_exact=True)


def test_decimal_comma_file_gives_same_model_and_stores_separator():
    df = MIXED_DF.drop(columns='price')
    learn = fit_ensemble(write_csv(df, sep=';', decimal=','))
    assert_frame_equal(learn.predict_df(df), fit_ensemble(df).predict_df(df), check_exact=True)
    new_path = write_csv(df[:2].assign(x='1.250', count='1.250'), 'new.csv', sep=';', decimal=',')
    assert_frame_equal(
        learn.predict_df(new_path), learn.predict_df(df[:2].assign(x=1250, count=1250))
    )


def test_value_parsing_is_independent_of_other_rows(learn):
    rows = MIXED_DF[:2].assign(x=['1.250', '2,5'])
    expected = learn.predict_df(rows.assign(x=[1.25, 2.5]))
    for table in (rows, write_csv(rows)):
        assert_frame_equal(learn.predict_df(table), expected)
    with pytest.raises(AmbiguousDateError, match=r"Column 'day': .*'01/02/2024'"):
        learn.predict_df(rows.assign(day=['01/02/2024', '25/02/2024']))


def test_all_prediction_interfaces_agree():
    ids = np.where(INTEGERS % 2, 2**60 + 1, 2**61 + 1)
    df = MIXED_DF.assign(account=ids, opens=[f'{value % 24}:30' for value in INTEGERS])
    X = df.drop(columns='y')
    classifier = TabularClassifier(epochs=1).fit(pl.from_pandas(X), pl.Series(df.y))
    assert list(classifier.feature_names_in_) == list(X)
    learn = classifier.learner_
    learn.export_onnx('m.onnx')
    predictor = Predictor('m.onnx')
    rows = X.assign(flag=X.flag.map({True: 't', False: 'f'}))[X.columns[::-1]]
    assert main(['predict', 'm.onnx', write_csv(rows), '--out', 'out.csv']) == 0

    expected = pytest.approx(learn.predict_df(X).y_proba_yes.to_numpy(), abs=1e-5)
    assert classifier.predict_proba(rows)[:, 1] == expected
    assert pd.read_csv('out.csv').y_proba_yes.to_numpy() == expected
    for table in (rows, 'rows.csv', pl.from_pandas(rows)):
        assert predictor.predict_df(table).y_proba_yes.to_numpy() == expected
    float_id_rows = rows.assign(account=ids.astype(float)).to_dict('records')
    row_probabilities = [predictor.predict_row(row)['y_proba_yes'] for row in float_id_rows]
    assert np.array(row_probabilities) == expected


def test_estimator_matches_integer_column_names():
    X = pd.DataFrame(RNG.normal(size=(ROW_COUNT, 3)))
    regressor = TabularRegressor(epochs=1).fit(X, X[0])
    assert (regressor.predict(X[[2, 0, 1]]) == regressor.predict(X)).all()


def test_valid_accepts_file_path():
    learn = fit_ensemble(write_csv(MIXED_DF), valid=write_csv(MIXED_DF[:50], 'valid.csv'))
    assert (len(learn.dls.train_ds), len(learn.dls.valid_ds)) == (250, 50)


def test_custom_proc_receives_parsed_numbers_from_file():
    class DoubleColumn(upstream.TabularProc):
        def encodes(self, to):
            to['x'] = to['x'] * 2

    path = write_csv(make_dataframe())
    dls = TabularDataLoaders.from_csv(path, y_names='y', procs=[DoubleColumn, *PROCS])
    learn = tabular_learner(dls)
    assert_frame_equal(learn.predict_df(path), learn.predict_df(make_dataframe()))


def test_predictions_align_with_file_rows():
    df = make_dataframe(row_count=50)[['g', 'x', 'y']].assign(x=range(50), y=[0, 1] * 25)
    learn = fit_ensemble(df, kinds={'x': 'number'})
    lines = df.to_csv(index=False).splitlines()
    Path('new.csv').write_text('\n'.join([*lines[:4], ',,', *lines[4:], f'Total,{df.x.sum()},']))
    with pytest.warns(DataLossWarning) as records:
        predictions = learn.predict_df('new.csv')
    assert [record.message.line_numbers for record in records] == [[5], [53]]
    assert list(predictions.index[predictions.y.isna()]) == [3, 51]
    assert predictions.y.dropna().tolist() == learn.predict_df(df).y.tolist()


@pytest.mark.parametrize(
    ('last_lines', 'message'),
    [
        ('a,1,2,yes,5\nb,1,2,no\n', 'line 602 has 5 cells'),
        ('a,1,2,"yes\nb,1,2,no\n', 'line 602 opens a quote'),
        ('a,1', 'line 602 has 2 cells'),
        ('é,1,2,yes\n', '--encoding cp1252'),
    ],
)
def test_malformed_csv_reports_cause_and_keeps_existing_output(capsys, last_lines, message):
    csv_text = make_dataframe().to_csv(index=False) + last_lines
    Path('rows.csv').write_bytes(csv_text.encode('cp1252'))
    Path('m.onnx').write_text('old')
    assert main(['fit', 'rows.csv', '--target', 'y', '--out', 'm.onnx']) == 1
    assert message in capsys.readouterr().err
    assert Path('m.onnx').read_text() == 'old'


def test_encoding_uses_lowest_sufficient_format_version():
    df = pd.DataFrame({'town': ['Ames', 'Boone'] * 10, 'area': np.arange(20) / 3})
    categorical, mixed = (json.loads(fit_encoding(table).to_json()) for table in (df[['town']], df))
    assert [categorical['version'], mixed['version']] == [1, 6]


# Special characters in names and labels


def test_csv_logger_quotes_comma_in_target_name():
    df = make_dataframe().rename(columns={'z': 'price, net'})
    fit_ensemble(df, ['y', 'price, net'], cbs=upstream.CSVLogger())
    log = pd.read_csv('history.csv')
    assert list(log)[3:] == ['accuracy_y', 'rmse_price, net', 'time']
    assert log.epoch.tolist() == [0]


def test_confusion_matrix_does_not_parse_labels_as_mathtext():
    df = make_dataframe().assign(y=['$5-$10', r'$\nonsense$'] * 300)
    learn = tabular_learner(make_dataloaders(df))
    ClassificationInterpretation.from_learner(learn).plot_confusion_matrix()
    plt.gcf().canvas.draw()  # Mathtext parsing would fail on the second label.
    assert '$5-$10' in [text.get_text() for text in plt.gca().get_xticklabels()]
    plt.close('all')
