"Reading and writing Parquet, Arrow IPC, JSON Lines and compressed files."

import io
import json
import pickle
import warnings
import zipfile
from decimal import Decimal
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from pandas.testing import assert_frame_equal

from tabular_ext.errors import DataLossWarning, InputError
from tabular_ext.io.csv_dtypes import ColumnOverrides
from tabular_ext.io.readers import TableReader, load_table
from tabular_ext.io.writers import write_table

DF = pd.DataFrame(
    {
        'shop': ['Ames', 'Zürich', '007'] * 40,
        'x': np.random.default_rng(0).normal(size=120).round(3),
        'y': [0, 1] * 60,
    }
)
CSV_BYTES = DF.to_csv(index=False).encode()
JSON_BYTES = DF.to_json(orient='records', lines=True).encode()


def load_columns(source):
    "Load `source`, which must emit no warning, as lists with `None` for missing values."
    with warnings.catch_warnings(action='error', category=DataLossWarning):
        df = load_table(source, ColumnOverrides()).df
    return df.astype(object).where(df.notna(), None).to_dict('list')


def write_compressed(path, content, codec):
    with pa.output_stream(path, compression=codec) as sink:
        sink.write(content)


def write_zipped_directory(path):
    with zipfile.ZipFile(path, 'w') as archive:
        archive.mkdir('export')
        archive.writestr('export/rows.csv', CSV_BYTES)
        archive.writestr('export/.DS_Store', b'\0')
        archive.writestr('__MACOSX/export/._rows.csv', b'\0')


def write_part(path, df=DF):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    df.to_parquet(path)


WRITERS_BY_NAME = {
    'rows.PARQ': DF.to_parquet,
    'rows.parquet.gzip': DF.to_parquet,
    'rows.Feather': DF.to_feather,
    'polars.arrow': pl.DataFrame(DF.to_dict('list')).write_ipc,
    'stream.arrow': pl.DataFrame(DF.to_dict('list')).write_ipc_stream,
    'rows.ndjson': lambda path: Path(path).write_bytes(JSON_BYTES),
    'rows.JSONL.GZ': lambda path: write_compressed(path, JSON_BYTES, 'gzip'),
    'rows.jsonl.xz': lambda path: DF.to_json(path, orient='records', lines=True),
    'rows.CSV.ZST': lambda path: write_compressed(path, CSV_BYTES, 'zstd'),
    'rows.csv.lz4': lambda path: write_compressed(path, CSV_BYTES, 'lz4'),
    'rows.parquet.csv': lambda path: Path(path).write_bytes(CSV_BYTES),
    'rows.ZIP': write_zipped_directory,
}


@pytest.mark.parametrize('name', WRITERS_BY_NAME)
def test_format_is_read_from_home_directory_and_truncation_is_reported(name, monkeypatch, tmp_path):
    for variable in ('HOME', 'USERPROFILE'):
        monkeypatch.setenv(variable, str(tmp_path))
    WRITERS_BY_NAME[name](name)
    assert load_columns(f'~/{name}') == DF.to_dict('list')
    if not name.endswith('.csv'):
        Path(name).write_bytes(Path(name).read_bytes()[:-20])
        with pytest.raises(InputError, match=f'Cannot read {name}'):
            load_columns(name)


@pytest.mark.parametrize(
    ('content', 'cause'),
    [
        (DF.to_parquet(), 'Parquet'),
        (pickle.dumps(DF), 'pickle'),
        (JSON_BYTES, 'JSON'),
        (pa.compress(CSV_BYTES, 'zstd', asbytes=True), 'Zstandard'),
        (np.random.default_rng(0).bytes(5000), 'binary'),
        (CSV_BYTES.decode().encode('utf-16'), "encoding='utf-16'"),
        (CSV_BYTES.decode().encode('utf-16-le'), "encoding='utf-16-le'"),
    ],
    ids=lambda value: value if isinstance(value, str) else '',
)
def test_content_that_is_not_csv_text_is_named(content, cause):
    Path('rows.csv').write_bytes(content)
    for source in 'rows.csv', io.BytesIO(content):
        with pytest.raises(InputError, match=cause) as caught:
            TableReader(source)
        assert 'cp1252' not in str(caught.value)


@pytest.mark.parametrize('suffix', ['parquet', 'feather'])
@pytest.mark.parametrize('index_names', [['day'], ['year'], ['day', 'shop'], ['year', 'month']])
def test_saved_index_becomes_columns(index_names, suffix, monkeypatch):
    monkeypatch.setattr('tabular_ext.io.parquet.get_chunk_row_count', lambda column_count: 50)
    df = DF.assign(day=pd.date_range('2020', periods=120), year=range(1900, 2020))
    df['month'] = df.day.dt.to_period('M')
    indexed = df.set_index(index_names)
    if index_names == ['year']:
        indexed.index = pd.RangeIndex(1900, 2020, name='year')
    getattr(indexed, f'to_{suffix}')(f'rows.{suffix}')
    assert load_columns(f'rows.{suffix}') == df.to_dict('list')
    assert load_columns(pa.table(indexed)) == df.to_dict('list')


def test_unnamed_index_is_a_column_unless_it_numbers_the_rows():
    DF.sample(frac=1, random_state=0).to_parquet('shuffled.parquet')
    DF.set_index('shop', drop=False).to_parquet('repeated.parquet')
    DF.set_axis(pd.date_range('2020', periods=120)).to_parquet('dated.parquet')
    assert list(load_columns('shuffled.parquet')) == list(DF)
    assert list(load_columns('repeated.parquet')) == list(DF)
    assert list(load_columns('dated.parquet')) == ['index', *DF]


def test_wide_numbers_stay_distinct():
    expected = {
        'short': [10**18 + 1, 10**18 + 2, None],
        'long': [str(10**30 + 1), str(10**30 + 2), None],
    }
    decimals = {name: [Decimal(a), Decimal(b), None] for name, (a, b, _) in expected.items()}
    prices = [Decimal('1.15'), Decimal(2), None]
    pq.write_table(pa.table(decimals | {'price': prices}), 'rows.parquet')
    assert load_columns('rows.parquet') == expected | {'price': [1.15, 2, None]}
    assert load_columns(pl.LazyFrame(expected).cast(pl.Int128)) == expected


def test_json_strings_and_long_integers_are_unchanged():
    times = ['2020-01-01T23:00:00-05:00', '2020-01-02T23:00:00-05:00']
    rows = [{'code': 2**63 + index, 'time': time} for index, time in enumerate(times)]
    Path('rows.jsonl').write_text('\n'.join(map(json.dumps, rows)))
    assert load_columns('rows.jsonl') == {'code': [str(2**63), str(2**63 + 1)], 'time': times}


def test_parts_are_read_in_numeric_order_and_other_files_are_reported():
    for index in range(12):
        write_part(f'parts/part-{index}' + '.parquet' * (index % 2), pd.DataFrame({'x': [index]}))
    Path('parts/_SUCCESS').touch()
    Path('parts/.part-1.parquet.crc').touch()
    assert load_columns('parts') == {'x': list(range(12))}
    Path('parts/more.csv').write_bytes(CSV_BYTES)
    write_part('parts/_old/part.parquet')
    with pytest.warns(DataLossWarning, match='2 files.*_old/part.parquet, more.csv'):
        assert len(TableReader('parts').read()) == 12


@pytest.mark.parametrize(
    ('log_path', 'table_format'),
    [
        ('_delta_log/0.json', 'Delta'),
        ('metadata/v1.metadata.json', 'Iceberg'),
        ('.hoodie/hoodie.properties', 'Hudi'),
    ],
)
def test_directory_with_table_log_is_rejected(log_path, table_format):
    write_part('table/data/part.parquet')
    write_part(f'table/{log_path}')
    with pytest.raises(InputError, match=table_format):
        TableReader('table')


@pytest.mark.parametrize(
    ('strings', 'expected'),
    [
        (['2', '10', '__HIVE_DEFAULT_PARTITION__'], [2, 10, None]),
        (['0.5', '1.5'], [0.5, 1.5]),
        (['false', 'true'], [False, True]),
        (['007', '7'], ['007', '7']),
        (['1.1', '1.10'], ['1.1', '1.10']),
        (['EU', 'NA'], ['EU', 'NA']),
    ],
)
def test_partition_values_are_converted_only_without_loss(strings, expected):
    for text in strings:
        write_part(f'parts/key={text}/part.parquet', DF[:1])
    assert load_columns('parts')['key'] == expected


def test_partition_column_that_the_files_also_store_is_read_once():
    pl.DataFrame(DF.to_dict('list')).write_parquet('parts', partition_by='y')
    assert sorted(TableReader('parts').columns) == list(DF)


def test_formats_work_in_every_interface():
    from tabular_ext.all import TabularDataLoaders, fit_tabular
    from tabular_ext.predictor import Predictor

    DF.to_parquet('parts', partition_cols=['y'])
    DF[:30].assign(x=0.5).to_feather('valid.feather')
    DF.assign(tags=[['a']] * 120).to_json('rows.jsonl.gz', orient='records', lines=True)
    learn = fit_tabular('parts', 'y', valid='valid.feather', epochs=1, verbose=False)
    expected = learn.predict_df(DF)
    assert set(expected.y) <= {0, 1}
    learn.export_onnx('m.onnx')
    for model in learn, Predictor('m.onnx'):
        for source in 'rows.jsonl.gz', pl.LazyFrame(DF.to_dict('list')):
            assert_frame_equal(model.predict_df(source), expected, atol=1e-4)
    for load in TabularDataLoaders.from_csv, TabularDataLoaders.from_parquet:
        dls = load('rows.jsonl.gz', y_names='y', kinds={'tags': 'ignore'}, bs=16)
        assert len(dls.train_ds) + len(dls.valid_ds) == 120
    with pytest.raises(InputError, match=r"'tags'.*not scalars"):
        fit_tabular('rows.jsonl.gz', 'y', epochs=1, verbose=False)


READERS_BY_NAME = {
    'out.TSV': pd.read_table,
    'out.CSV.GZ': pd.read_csv,
    'out.tsv.zst': lambda path: pd.read_table(pa.input_stream(path)),
    'out.JSONL': lambda path: pd.read_json(path, lines=True),
    'out.jsonl.bz2': lambda path: pd.read_json(path, lines=True),
    'out.feather': pd.read_feather,
    'out.arrows': lambda path: pa.ipc.open_stream(Path(path).read_bytes()).read_pandas(),
    'out.PARQ': pd.read_parquet,
}


@pytest.mark.parametrize('name', READERS_BY_NAME)
def test_output_has_the_named_format_although_chunk_types_differ(name):
    chunks = [
        pd.DataFrame({'note': [None], 'x': [1], 'code': [7], 'g': pd.Categorical(['a'])}),
        pd.DataFrame({'note': ['é'], 'x': [1.5], 'code': ['B'], 'g': pd.Categorical(['b'])}),
    ]
    write_table(chunks, Path(name))
    df = READERS_BY_NAME[name](name)
    assert df.note.fillna('').tolist() == ['', 'é']
    assert (df.x.tolist(), list(map(str, df.code)), list(df.g)) == (
        [1, 1.5],
        ['7', 'B'],
        ['a', 'b'],
    )
    assert [path.name for path in Path().iterdir()] == [name]


@pytest.mark.parametrize('name', ['a.ods', 'a.XLSM', 'a.json', 'a.csv.xz', 'a.feather.gz', 'a.orc'])
def test_unsupported_output_format_is_rejected(name):
    with pytest.raises(InputError, match='Cannot write'):
        write_table([DF], Path(name))
    assert not any(Path().iterdir())
