"A file with `raw_inputs=True` gives `predict_df`'s values in a bare onnxruntime session."

import pickle
import subprocess
import sys
from datetime import date, datetime, timedelta, timezone

import numpy as np
import onnx
import onnxruntime
import pandas as pd
import pytest
from fastai.learner import load_learner
from hypothesis import example, given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

from tabular_ext.all import (
    Categorify,
    FillMissing,
    InputError,
    Normalize,
    TabularDataLoaders,
    fit_tabular,
    tabular_learner,
)
from tabular_ext.auto import compaction
from tabular_ext.cli import main
from tabular_ext.errors import PrivacyWarning
from tabular_ext.graph import raw_inputs
from tabular_ext.graph.arrays import GraphBuilder
from tabular_ext.graph.datetimes import parse_iso_dates
from tabular_ext.parsing.datetimes import AS_WRITTEN, parse_dates
from tabular_ext.predictor import Predictor

pytestmark = pytest.mark.filterwarnings('ignore::tabular_ext.errors.TabularWarning')
property_test = settings(max_examples=60, deadline=None, derandomize=True, database=None)


def make_dataframe(row_count=900):
    "Make a table that yields every type of feature except those of text and of an exposure."
    rng = np.random.default_rng(0)
    shops = ['Ames', 'aMes  ', 'Boone', None]
    df = pd.DataFrame(
        {
            'product': rng.choice([f'p{index}' for index in range(150)], row_count),
            'shop': rng.choice(shops, row_count, p=[0.5, 0.02, 0.38, 0.1]),
            'is_new': rng.random(row_count) < 0.5,
            'grade': pd.Categorical(rng.integers(4, size=row_count)),
            'code': rng.choice(rng.permutation(900)[:120], row_count, p=rng.dirichlet([0.3] * 120)),
            'day': rng.permutation(pd.date_range('2021', periods=row_count, freq='31h')),
            'hour': [f'{hour}:30' for hour in rng.integers(24, size=row_count)],
            'weight': rng.uniform(1, 40, row_count),
        }
    )
    df['volume'] = (df.weight * rng.uniform(0.8, 1.2, row_count)).mask(df.index % 10 == 0)
    df['price'] = df.weight + rng.normal(scale=8, size=row_count)
    df['sold'] = np.where(rng.random(row_count) < df.weight / 40, 'yes', 'no')
    return df


def fit_model(df, y_names, **options):
    return fit_tabular(df, y_names, time=False, epochs=1, verbose=False, **options)


def create_session(path):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    return onnxruntime.InferenceSession(path, options)


def run_session(session, df):
    "Predict as a caller would without this package."
    inputs = {}
    columns = {str(name): values for name, values in df.items()}
    for value in session.get_inputs():
        values = columns[value.name]
        if value.type == 'tensor(double)':
            inputs[value.name] = values.to_numpy(np.float64)
        else:
            inputs[value.name] = np.array(['' if pd.isna(x) else str(x) for x in values], object)
    names = [value.name for value in session.get_outputs()]
    return pd.DataFrame(dict(zip(names, session.run(None, inputs))))


def assert_predictions_match(actual, expected):
    assert list(actual) == list(map(str, expected))
    for name, values in expected.items():
        if values.dtype.kind == 'f':
            assert_allclose(actual[str(name)], values, rtol=1e-4, atol=1e-4)
        else:
            assert actual[str(name)].tolist() == values.tolist()


def export_and_compare(learn, df, **options):
    path = learn.path.resolve() / 'model.onnx'
    learn.export_onnx(path, raw_inputs=True, **options)
    session = create_session(path)
    assert_predictions_match(run_session(session, df), Predictor(path).predict_df(df))
    return session


DF = make_dataframe()


@pytest.fixture(scope='module')
def learn():
    return fit_model(DF, ['price', 'sold'], interval=0.8, threshold=0.3)


@pytest.fixture(scope='module')
def path(learn, tmp_path_factory):
    path = tmp_path_factory.mktemp('raw_inputs') / 'model.onnx'
    with pytest.warns(PrivacyWarning, match="rare values unhashed.*'product'"):
        learn.export_onnx(path, raw_inputs=True)
    return path


@pytest.fixture(scope='module')
def session(path):
    return create_session(path)


def test_graph_matches_learner_on_training_rows(learn, session):
    feature_types = {
        type(feature).__name__ for feature in (*learn.encoding.cats, *learn.encoding.conts)
    }
    assert feature_types >= {'CrossFeature', 'FrequencyFeature', 'RatioFeature', 'MissingIndicator'}
    assert 'code_level' in learn.encoding.feature_names[0]
    assert [value.name for value in session.get_inputs()] == list(DF)[:-2]
    assert all(value.shape == ['rows'] for value in (*session.get_inputs(), *session.get_outputs()))
    assert_predictions_match(run_session(session, DF), learn.predict_df(DF))
    assert run_session(session, DF[:0]).shape == (0, 6)


def test_predictor_opens_file(learn, path):
    predictor = pickle.loads(pickle.dumps(Predictor(path)))
    assert_predictions_match(predictor.predict_df(DF), learn.predict_df(DF))
    row = DF.iloc[1].to_dict()
    assert predictor.predict_row(row | {'shop': ' BOONE.'}) == predictor.predict_row(
        row | {'shop': 'Boone'}
    )
    assert not predictor.check(DF).far_off.any()
    code = f"""import sys
sys.modules.update(onnx=None, torch=None)
from tabular_ext.predictor import Predictor
Predictor({str(path)!r})"""
    subprocess.run([sys.executable, '-c', code], check=True)


def test_predictor_opens_file_with_custom_metadata(path):
    model = onnx.load(path)
    model.doc_string = 'The prices of 2024'
    model.metadata_props.add(key='owner', value='sales')
    onnx.save(model, 'annotated.onnx')
    assert Predictor('annotated.onnx').predict_df(DF).equals(Predictor(path).predict_df(DF))


@pytest.fixture(scope='module')
def feature_session(learn):
    "A session that returns the encoded features, which a network's tolerance cannot conceal."
    builder = GraphBuilder()
    (x_cat, x_cont), _ = raw_inputs.map_encoded_rows(builder, learn.encoding, DF, list)
    builder.add_output('x_cat', x_cat)
    builder.add_output('x_cont', x_cont)
    return create_session(builder.build_model().SerializeToString())


NUMBERS = st.floats() | st.floats(-50, 50) | st.sampled_from([0.0, -0.0, np.nan, 3.4e38, 3.5e38])
ROWS = st.fixed_dictionaries(
    {
        'product': st.sampled_from(['', 'p1', 'P2', 'p149', 'unknown product', '名', '1,5']),
        'shop': st.sampled_from(['', 'Ames', 'aMes  ', ' Boone', 'N/A', 'Clive']),
        'is_new': st.sampled_from(['', 'True', 'false', '1', '0.0', 'maybe']),
        'grade': st.sampled_from(['', '0', '3', '2.0', '9']),
        'code': st.sampled_from([*DF.code[:9].astype(float), np.nan, -0.0, 0.5, 1e30]),
        'day': st.just('')
        | st.dates().map(str)
        | st.datetimes().map(datetime.isoformat)
        | st.integers(1, 24).map(lambda index: str(date(400 * index, 2, 29))),
        'hour': st.just('') | st.times().map(str),
        'weight': NUMBERS,
        'volume': NUMBERS,
    }
)


@property_test
@given(rows=st.lists(ROWS, min_size=1, max_size=8))
def test_features_match_numpy(learn, feature_session, rows):
    df = pd.DataFrame(rows)
    inputs = {
        name: values.to_numpy(values.dtype if values.dtype.kind == 'f' else object)
        for name, values in df.items()
    }
    x_cat, x_cont = feature_session.run(None, inputs)
    expected_x_cat, expected_x_cont = learn.encoding.encode(df)
    assert_array_equal(x_cat, expected_x_cat)
    assert_allclose(x_cont, expected_x_cont, rtol=1e-6, atol=1e-6)


@pytest.mark.parametrize('zone', ['America/New_York', 'UTC+05:30', AS_WRITTEN])
def test_offsets_match_numpy(zone):
    builder = GraphBuilder()
    builder.add_output('seconds', parse_iso_dates(builder.add_input('dates', object), zone))
    session = create_session(builder.build_model().SerializeToString())
    offsets = st.integers(-720, 840).map(lambda minutes: timezone(timedelta(minutes=minutes)))

    @property_test
    @given(st.datetimes(datetime(1901, 1, 1), datetime(2199, 1, 1), timezones=st.none() | offsets))
    @example(datetime.fromisoformat('2024-03-10T06:59:59Z'))
    @example(datetime.fromisoformat('2024-03-10T07:00:00Z'))
    def check_date(value):
        strings = [value.isoformat()]
        (seconds,) = session.run(None, {'dates': np.array(strings, object)})
        assert_allclose(seconds, parse_dates(strings, None, zone), rtol=0, atol=1e-5)

    check_date()


@pytest.mark.parametrize(
    'text', ['2023-02-29', '1900-02-29', '1,5', '03/04/2024', '2024-01-01T10:00Z']
)
def test_invalid_date_gives_nan_for_its_row(session, text):
    df = DF[:3].assign(day=['2024-02-29', text, 'N/A'])
    actual = run_session(session, df)
    assert actual.loc[1].drop('sold').isna().all()
    assert actual.sold[1] == ''
    expected = run_session(session, DF[:3].assign(day=['2024-02-29', '', '']))
    assert_predictions_match(actual.drop(1), expected.drop(1))


def test_learned_missing_value_token():
    df = DF[['day', 'price']][:300].astype({'day': str})
    df.loc[::40, 'day'] = 'Not set (yet)'
    learn = tabular_learner(TabularDataLoaders.from_df(df, y_names='price'), layers=[8])
    assert learn.encoding.columns[0].na_values == ('not set (yet)',)
    export_and_compare(learn, df)


def test_compact_model(monkeypatch):
    monkeypatch.setattr(compaction, '_STEP_COUNTS_BY_CONFIG', {compaction._SMALL_STUDENT: 50})
    monkeypatch.setattr(compaction, '_MAX_SYNTHETIC_ROWS', compaction._MIN_SYNTHETIC_ROWS)
    df = DF[['shop', 'weight', 'volume', 'price']][:300]
    learn = fit_model(df, 'price', monotone_constraints={'weight': 1})
    export_and_compare(learn, df, compact=True)


def test_exposure():
    df = DF[['shop', 'weight', 'code']][:300]
    learn = fit_model(df, 'code', objective='poisson', exposure='weight')
    session = export_and_compare(learn, df)
    actual = run_session(session, df[:4].assign(weight=[0, 2, -1, np.nan]))
    assert actual.code.isna().tolist() == [False, False, True, True]


def test_quantiles():
    df = DF[['weight', 'price']][:300]
    session = export_and_compare(fit_model(df, 'price', objective=[0.1, 0.5, 0.9]), df)
    assert len(session.get_outputs()) == 3


def make_learner(df, cat_names, cont_names, y_name):
    procs = [Categorify, FillMissing, Normalize]
    dls = TabularDataLoaders.from_df(
        df, procs=procs, cat_names=cat_names, cont_names=cont_names, y_names=y_name
    )
    return tabular_learner(dls, layers=[8])


def test_names_like_internal_values():
    df = DF[['shop', 'grade', 'weight', 'volume', 'code', 'is_new']]
    df = df.set_axis(['x_cat', 7, '_0', '_network_outputs', 'rows', 'outputs'], axis=1)
    learn = make_learner(df, ['x_cat', 7], ['_0', '_network_outputs', 'rows'], 'outputs')
    assert export_and_compare(learn, df).get_outputs()[0].type == 'tensor(bool)'


def test_categories_only():
    session = export_and_compare(make_learner(DF, ['shop', 'code'], [], 'grade'), DF)
    assert session.get_outputs()[0].type == 'tensor(int64)'


def test_spellings_of_numeric_categories():
    df = pd.DataFrame({'dose': np.float32([0.1, 0.2, 1e-5] * 9), 'zip': ['007', '12', ''] * 9})
    learn = make_learner(df.assign(y=np.arange(27.0)), ['dose', 'zip'], [], 'y')
    session = export_and_compare(learn, df)
    spellings = pd.DataFrame({'dose': ['0.1', '0.2'], 'zip': ['7', '12.0']})
    assert_predictions_match(run_session(session, spellings), learn.predict_df(df[:2]))


def test_name_clash_is_refused():
    df = DF.rename(columns={'weight': 'sold_proba_no'})
    with pytest.raises(InputError, match='sold_proba_no'):
        make_learner(df, [], ['sold_proba_no'], 'sold').export_onnx('model.onnx', raw_inputs=True)


def test_text_is_refused_before_distillation(monkeypatch):
    learn = fit_model(DF[['product', 'price']][:200], 'price', kinds={'product': 'text'})
    monkeypatch.setattr('tabular_ext.auto.learner.distill_ensemble', None)
    with pytest.raises(InputError, match=r"free text.*'product'"):
        learn.export_onnx('model.onnx', compact=True, raw_inputs=True)


def test_loaded_learner_with_hashed_categories_is_refused(learn, tmp_path):
    learn.export(tmp_path / 'model.pkl')
    with pytest.raises(InputError, match=r"'product'.*only as hashes"):
        load_learner(tmp_path / 'model.pkl').export_onnx(tmp_path / 'model.onnx', raw_inputs=True)


def test_wrong_graph_does_not_replace_file(monkeypatch, tmp_path):
    path = tmp_path / 'model.onnx'
    path.write_bytes(b'previous')
    monkeypatch.setattr(raw_inputs, 'FLOAT32_MAX', 1.0)
    with pytest.raises(InputError, match='Nothing was written'):
        make_learner(DF, [], ['weight'], 'price').export_onnx(path, raw_inputs=True)
    assert path.read_bytes() == b'previous'


def test_command_line():
    df = DF[['shop', 'weight', 'sold']][:200]
    df.to_csv('rows.csv', index=False)
    main(
        [
            'fit',
            'rows.csv',
            '--target',
            'sold',
            '--epochs',
            '1',
            '--out',
            'model.onnx',
            '--raw-inputs',
        ]
    )
    actual = run_session(create_session('model.onnx'), df)
    assert_predictions_match(actual, Predictor('model.onnx').predict_df('rows.csv'))
