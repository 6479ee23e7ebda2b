"No stored file holds a value that fewer than five rows share, unless its category was declared."

import hashlib
import io
import json
import pickle
import pickletools
import re
import zipfile
from contextlib import suppress
from pathlib import Path

import numpy as np
import onnx
import pandas as pd
import pytest
from fastai.data.transforms import Normalize
from fastai.tabular.core import Categorify, FillMissing
from numpy.testing import assert_array_equal
from pandas.testing import assert_frame_equal

from tabular_ext.all import (
    TabularDataLoaders,
    TabularPandas,
    fit_tabular,
    load_learner,
    tabular_learner,
)
from tabular_ext.auto import compaction
from tabular_ext.auto.feature_engineering import EnsembleFeaturePlanner
from tabular_ext.cli import main
from tabular_ext.encoding.encoder import Encoding
from tabular_ext.encoding.features import fit_quantile_features, fit_robust_scaling
from tabular_ext.encoding.fit import fit_encoding
from tabular_ext.encoding.privacy import compute_rounded_range
from tabular_ext.errors import DataLossWarning, InputError
from tabular_ext.estimators import TabularRegressor
from tabular_ext.predictor import Predictor

pytestmark = pytest.mark.filterwarnings('ignore::tabular_ext.errors.TabularWarning')

FAST_OPTIONS = {'epochs': 1, 'layers': [8], 'n_members': 2, 'verbose': False}
STRING_COLUMNS = ['name', 'email', 'national_id', 'comment']
NUMBER_COLUMNS = ['phone', 'salary', 'debt', 'account', 'spend']
NOTE = 'ask zelda quimby'
RARE_TEAM = 'xylographers'
RARE_DIAGNOSIS = 'v57zq'


def make_people(seed):
    "Make 301 rows of 171 people, each of whom has one to four rows."
    rng = np.random.default_rng(seed)
    count = 171

    def make_words():
        return pd.Series([''.join(rng.choice(list('bdgklmnprstvz'), 9)) for _ in range(count)])

    people = pd.DataFrame(
        {
            'name': make_words().str.title() + ' ' + make_words().str.title(),
            'email': make_words() + rng.integers(10**8, 10**9, count).astype(str) + '@x.org',
            'national_id': [f'QQ{number}C' for number in rng.integers(10**8, 10**9, count)],
            'comment': 'the customer ' + make_words() + ' called about a late parcel',
            'phone': rng.integers(2 * 10**9, 9 * 10**9, count),
            # An odd number has too few zero bytes to occur in a file header by chance.
            'salary': rng.integers(300_000, 900_000, count) | 1,
            'account': rng.integers(10**6, 10**7, count) | 1,
            'spend': rng.integers(10**5, 10**6, count) + 0.25,
        }
    )
    people['debt'] = (people.salary // 2 + rng.integers(10**5, size=count)) | 1  # For a ratio
    df = people.take(np.repeat(range(count), [1] * 101 + [2] * 30 + [3] * 20 + [4] * 20))
    row_count = len(df)
    seconds = 1_600_000_000 + rng.choice(10**8, row_count, replace=False)
    df = df.assign(
        seen=pd.to_datetime(seconds, unit='s'),
        height=[NOTE, *rng.normal(170, 9, row_count - 1).round(1).astype(str)],
        diagnosis=[RARE_DIAGNOSIS] * 4 + [*rng.choice(['250.8', '401', '414'], row_count - 4)],
        team=[RARE_TEAM, *rng.choice(['sales', 'support'], row_count - 1)],
        bonus=np.r_[987_654.0, np.full(row_count - 1, np.nan)],
    )
    return df.set_axis([f'row{seed}key{index}z' for index in range(row_count)])


PEOPLE = make_people(0)
NEW_PEOPLE = make_people(1)


# The scanner


def unpack_content(content):
    "Yield `content`, and every byte string and number in it as an archive, pickle or ONNX model."
    yield content
    if content.startswith(b'PK\x03\x04'):
        with zipfile.ZipFile(io.BytesIO(content)) as archive:
            for name in archive.namelist():
                yield from unpack_content(archive.read(name))
    elif re.match(rb'\x80[\x02-\x05]', content):
        with suppress(ValueError):  # The data of a tensor may start as a pickle does.
            for opcode, argument, _ in pickletools.genops(content):
                if isinstance(argument, str):  # Protocol 2 stores an array's bytes as Latin-1.
                    argument = argument.encode('latin-1', 'replace')
                if isinstance(argument, bytes | bytearray):
                    yield from unpack_content(bytes(argument))
                elif re.search(r'INT|LONG\d|FLOAT', opcode.name):
                    yield argument
    elif b'tabular_ext.encoding' in content and content.startswith(b'\x08'):
        graph = onnx.load_from_string(content).graph
        constants = [attribute.t for node in graph.node for attribute in node.attribute]
        for tensor in (*graph.initializer, *constants):
            if tensor.data_type:
                yield onnx.numpy_helper.to_array(tensor).tobytes()


def find_values(path, *tables):
    "Return the planted strings and numbers of `tables` that the file `path` holds."
    df = pd.concat(tables)
    words = df.comment.str.split().str[2]
    strings = {NOTE, RARE_TEAM, RARE_DIAGNOSIS, *df[STRING_COLUMNS].stack(), *df.index, *words}
    strings |= {*df.seen.astype(str)}
    seconds = (df.seen - pd.Timestamp(0)).dt.total_seconds()
    numbers = np.r_[df[NUMBER_COLUMNS].to_numpy(float).ravel(), df.bonus.dropna(), seconds]

    items = list(unpack_content(Path(path).read_bytes()))
    chunks = {item for item in items if isinstance(item, bytes)}
    # Without its zero bytes, ASCII text in UTF-16 or UTF-32 is UTF-8.
    content = b'\n'.join(chunks).replace(b'\0', b'').lower()
    text = b'\n'.join(set(re.findall(rb'[\w .:@-]{5,}', content))).decode()
    found = {string for string in strings if string.lower() in text}
    stored_numbers = [float(item) for item in items if not isinstance(item, bytes)]
    stored_numbers += map(float, re.findall(r'(?<![\w.])\d{6,}(?:\.\d+)?', text))
    found |= set(np.intersect1d(numbers, stored_numbers))
    for dtype in map(np.dtype, ['<f4', '<f8', '>f8', '<i8']):
        arrays = [np.frombuffer(chunk, dtype, len(chunk) // dtype.itemsize) for chunk in chunks]
        stored = np.concatenate(arrays)
        found |= set(numbers[np.isin(numbers.astype(dtype), stored[stored >= numbers.min() - 1])])
    return found


def write_files(learn):
    "Write each type of file that a learner has, and return their paths."
    learn.export_onnx('model.onnx')
    learn.export('model.pkl')
    return ['model.onnx', 'model.pkl', learn.save('model')]


def assert_no_values(paths, *tables):
    assert {str(path): find_values(path, *tables) for path in paths} == {
        str(path): set() for path in paths
    }


def train_fastai_learner(dls):
    learn = tabular_learner(dls, layers=[8])
    with learn.no_bar(), learn.no_logging():
        learn.fit(1)
    return learn


# Files


def test_fit_tabular_files_hold_no_rare_value(monkeypatch):
    monkeypatch.setattr(compaction, '_MAX_SYNTHETIC_ROWS', 1024)  # For speed
    step_counts = dict.fromkeys(compaction._STEP_COUNTS_BY_CONFIG, 10)
    monkeypatch.setattr(compaction, '_STEP_COUNTS_BY_CONFIG', step_counts)
    learn = fit_tabular(PEOPLE, 'spend', objective='mae', interval=0.8, **FAST_OPTIONS)
    kinds = {column.name: column.kind for column in learn.encoding.columns}
    assert [kinds[name] for name in ('national_id', 'comment', 'phone', 'height', 'seen')] == [
        *('category', 'text', 'number', 'number', 'date')
    ]
    learn.export_onnx('compact.onnx', compact=True)
    assert_no_values([*write_files(learn), 'compact.onnx'], PEOPLE)
    expected = learn.predict_df(PEOPLE)
    assert_frame_equal(load_learner('model.pkl').predict_df(PEOPLE), expected)
    assert_frame_equal(Predictor('model.onnx').predict_df(PEOPLE), expected, rtol=1e-3)

    category_count = sum(feature.cardinality for feature in learn.encoding.cats)
    coincidences = find_values('model.onnx', NEW_PEOPLE)  # An earlier knot may be a new value.
    learn.fit_more(NEW_PEOPLE, epochs=2, verbose=False)
    assert sum(feature.cardinality for feature in learn.encoding.cats) > category_count + 100
    for path in write_files(learn):
        assert find_values(path, PEOPLE, NEW_PEOPLE) <= coincidences


def test_tabular_learner_files_hold_no_rare_value():
    dls = TabularDataLoaders.from_df(PEOPLE, y_names='spend', seed=0)
    assert_no_values(write_files(train_fastai_learner(dls)), PEOPLE)


def test_streamed_files_hold_no_rare_value():
    PEOPLE.reset_index(drop=True).to_parquet('people.parquet')
    dls = TabularDataLoaders.from_parquet('people.parquet', y_names='spend')
    train_fastai_learner(dls).export('model.pkl')
    assert_no_values(['model.pkl'], PEOPLE)


def test_pickled_estimator_holds_no_rare_value():
    estimator = TabularRegressor(**FAST_OPTIONS)
    estimator.fit(PEOPLE.drop(columns='spend'), PEOPLE.spend, groups=PEOPLE.email)
    Path('estimator.pkl').write_bytes(pickle.dumps(estimator))
    assert_no_values(['estimator.pkl'], PEOPLE)


def test_command_line_model_holds_no_rare_value():
    PEOPLE.to_csv('people.csv', index=False)
    assert (
        main(['fit', 'people.csv', '--target', 'spend', '--out', 'model.onnx', '--epochs', '1'])
        == 0
    )
    assert_no_values(['model.onnx'], PEOPLE)


def test_declared_categories_keep_their_names():
    df = PEOPLE[['team', 'email', 'name', 'national_id', 'spend']].astype({'team': 'category'})
    dls = TabularDataLoaders.from_df(
        df, cat_names='email', y_names='spend', kinds={'name': 'category'}, valid_idx=[300]
    )
    for path in write_files(train_fastai_learner(dls)):
        assert find_values(path, PEOPLE) == {RARE_TEAM, *df.email, *df.name}


def test_scanner_finds_rows_in_plain_pickle():
    "`pickle.dumps(learn)` keeps the loaders, as in fastai."
    learn = tabular_learner(TabularDataLoaders.from_df(PEOPLE, y_names='spend', seed=0))
    Path('learner.pkl').write_bytes(pickle.dumps(learn, 2))
    assert find_values('learner.pkl', PEOPLE) >= {*PEOPLE.email, *PEOPLE.salary, *PEOPLE.spend}


def test_fastai_procs_keep_exact_statistics():
    table = TabularPandas(PEOPLE, [Categorify, FillMissing, Normalize], 'email', 'bonus')
    assert list(table.classes['email']) == ['#na#', *sorted(set(PEOPLE.email))]
    assert table.na_dict == {'bonus': 987_654}


# Hashed categories


def test_hashed_categories_keep_their_codes_in_every_spelling():
    fitted = fit_encoding(PEOPLE[['email']])
    codes, _ = fitted.encode(PEOPLE)
    assert codes.min() > 0
    assert len(np.unique(codes)) == PEOPLE.email.nunique()
    text = fitted.to_json()
    assert json.loads(text)['version'] == 5  # An earlier reader would treat the hashes as names.
    respelled = {'email': ' ' + PEOPLE.email.str.upper()}
    assert_array_equal(Encoding.from_json(text).encode(respelled)[0], codes)


def test_stored_hash_follows_the_specification():
    towns = pd.DataFrame({'town': ['Ames'] * 5 + ['Z\u00fcrich'] * 4})
    (feature,) = json.loads(fit_encoding(towns).to_json())['cats']
    digest = hashlib.sha256('z\u00fcrich'.encode()).hexdigest()
    assert feature['levels'] == ['Ames', f'#rare:{digest[:3]}#']


def test_enumeration_finds_false_matches_but_few():
    encoding = fit_encoding(PEOPLE[['national_id']])
    codes, _ = encoding.encode({'national_id': [f'QQ{number}C' for number in range(20_000)]})
    assert 20_000 / 4096 / 2 < np.count_nonzero(codes) < 20_000 / 256 * 1.5


def test_numbers_that_are_also_categories_are_hashed():
    accounts = np.random.default_rng(0).choice(10**7, 400, replace=False)
    df = pd.DataFrame({'account': np.repeat(accounts, [2, 60] * 200)})
    encoding = fit_encoding(df, planner=EnsembleFeaturePlanner())
    stored_numbers = set(map(float, re.findall(r'\d{4,}(?:\.\d+)?', encoding.to_json())))
    assert stored_numbers.intersection(accounts) == set(accounts[1::2])
    assert len(np.unique(encoding.encode(df)[0])) == 400


def test_live_session_displays_original_categories():
    table = TabularPandas(PEOPLE[['email', 'salary']])
    assert list(table.decode().items.email) == list(PEOPLE.email)


def test_checkpoint_matches_hashed_and_named_categories():
    def build_learner(repeats):
        df = pd.DataFrame({'town': np.repeat(['Ames', 'Boone', 'Clive'], repeats), 'y': 1.5})
        return tabular_learner(TabularPandas(df, y_names='y').dataloaders(bs=4), layers=[4])

    saved = build_learner([9, 2, 2])
    saved.save('towns')
    loaded = build_learner([2, 9, 2]).load('towns', with_opt=False)
    towns = pd.DataFrame({'town': ['Ames', 'Boone', 'Clive']})
    assert_frame_equal(loaded.predict_df(towns), saved.predict_df(towns))


def test_note_among_numbers_is_named_in_the_warning_and_stays_missing():
    with pytest.warns(DataLossWarning, match=NOTE):
        table = TabularPandas(PEOPLE[['height']])
    encoding = Encoding.from_json(table.encoding.to_json())
    assert_array_equal(encoding.encode({'height': [NOTE]}), encoding.encode({'height': [None]}))
    with pytest.raises(InputError, match='tall'):
        encoding.encode({'height': ['tall']})


# Rounded numbers

DISTRIBUTIONS = {
    'ages': lambda rng, count: rng.integers(18, 90, count),
    'round_salaries': lambda rng, count: 500 * rng.lognormal(4.5, 0.5, count).round(),
    'decimals': lambda rng, count: rng.normal(70, 9, count).round(1),
    'heavy_tail': lambda rng, count: rng.lognormal(0, 3, count),
    'mostly_zero': lambda rng, count: rng.integers(1, 9999, count) * (rng.random(count) < 0.2),
    'timestamps': lambda rng, count: 1.7e9 + rng.integers(0, 500, count),
}


@pytest.mark.parametrize('row_count', [1, 4, 12, 200, 5000])
@pytest.mark.parametrize('distribution', DISTRIBUTIONS)
def test_knots_and_ranges_are_no_rare_value(distribution, row_count):
    values = DISTRIBUTIONS[distribution](np.random.default_rng(0), row_count).astype(float)
    unique_values, counts = np.unique(values, return_counts=True)
    rare_values = unique_values[counts < 5]
    scaled = fit_robust_scaling('x', 'x', None, values)
    quantile, sqrt_quantile = fit_quantile_features(scaled, values)
    lower, upper = compute_rounded_range(values)
    assert lower <= values.min() <= values.max() <= upper
    assert not np.isin([scaled.fill, scaled.center, lower, upper], rare_values).any()
    for feature in (quantile, sqrt_quantile):
        assert not np.isin(feature.knots, rare_values).any()
        assert (np.diff(feature.knots) > 0).all()
        assert len(feature.knots) <= row_count / 5 + 2

    if row_count >= 200:
        exact_ranks = 4 * (pd.Series(values).rank() - 0.5) / row_count - 2
        assert np.abs(quantile.encode(values) - exact_ranks).mean() < 0.03


def test_note_among_floats_is_not_stored_as_the_unit():
    df = pd.DataFrame({'rate': ['120 per zelda', *np.arange(299) / 2]})
    assert 'zelda' not in fit_encoding(df).to_json().lower()
