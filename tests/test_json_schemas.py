"The JSON in ONNX files and checkpoints has explicit keys, and is read strictly."

import json
from dataclasses import fields
from pathlib import Path

import onnx
import pytest

from tabular_ext.drift import STATISTICS_KEYS, ColumnStatistics, TrainingStatistics
from tabular_ext.encoding import features, targets
from tabular_ext.encoding.column_types import (
    COLUMN_TYPES,
    CategoricalColumn,
    DateColumn,
    IgnoredColumn,
    InferenceReason,
)
from tabular_ext.encoding.encoder import Encoding
from tabular_ext.encoding.schema import (
    COLUMN_KEYS,
    ENCODING_KEYS,
    ENCODING_VERSION,
    REASON_FIELDS,
    RECORD_SCHEMAS,
    build_column,
    format_stored_reason,
    parse_stored_reason,
)
from tabular_ext.errors import InputError
from tabular_ext.predictor import ENCODING_KEY, REPORT_KEY, STATISTICS_KEY, Predictor
from tabular_ext.report import (
    EVALUATION_KEYS,
    REPORT_KEYS,
    REPORT_SCHEMA_VERSION,
    EvaluationResult,
    Report,
    ValidationScheme,
)

STORED_DIRECTORY = Path(__file__).with_name('stored')
ONNX_NAMES = sorted(path.name for path in STORED_DIRECTORY.glob('*.onnx'))
RELEASE_0_2_0_NAMES = ['compact_0.2.0.onnx', 'ensemble_0.2.0.onnx', 'teams_0.2.0.onnx']


def load_metadata(name='ensemble_0.2.0.onnx'):
    return {entry.key: entry.value for entry in onnx.load(STORED_DIRECTORY / name).metadata_props}


def get_field_names(dataclass_type):
    return {field.name for field in fields(dataclass_type)}


# Key tables

KEY_TABLES = [
    *RECORD_SCHEMAS.values(),
    (Encoding, ENCODING_KEYS),
    (ColumnStatistics, STATISTICS_KEYS),
    (Report, REPORT_KEYS),
    (EvaluationResult, EVALUATION_KEYS),
]


@pytest.mark.parametrize(
    ('record_class', 'keys'), KEY_TABLES, ids=[table[0].__name__ for table in KEY_TABLES]
)
def test_key_table_has_one_key_per_field(record_class, keys):
    assert set(keys) == get_field_names(record_class)
    assert len(set(keys.values())) == len(keys)


@pytest.mark.parametrize('kind', COLUMN_TYPES)
def test_column_key_table_has_one_key_per_field(kind):
    keys = COLUMN_KEYS[kind]
    assert set(keys) == get_field_names(COLUMN_TYPES[kind]) - set(REASON_FIELDS)
    assert len(set(keys.values())) == len(keys)


def test_every_feature_and_target_class_has_a_schema():
    base_classes = features.Feature, targets.ClassificationTarget, targets.RegressionTarget
    defined_classes = {
        member
        for member in [*vars(features).values(), *vars(targets).values()]
        if isinstance(member, type) and issubclass(member, base_classes)
    }
    schema_classes = {schema.record_class for schema in RECORD_SCHEMAS.values()}
    assert defined_classes - schema_classes == {features.Feature, features.VectorizedFeature}


# Inference reasons

# The strings that release 0.2.0 writes.
STORED_REASONS = {
    'declared': 'as given',
    'booleans': 'yes or no',
    'strings': 'text',
    'numbers': 'numbers',
    'durations': 'durations, in seconds',
    'dates': 'dates',
    'times_of_day': 'times of day',
    'numeric_strings': 'numbers held as text',
    'large_integers': 'very long whole numbers, so codes',
    'digit_strings': 'digits kept as text, so codes',
    'partially_parsed': "not all numbers, such as 'V57'",
    'free_text': 'many different wordings',
    'unique_free_text': 'free text, with a different wording in nearly every row',
    'identifier': 'a different value in nearly every row, so an identifier',
    'row_number': 'it numbers the rows',
    'leaking_row_number': (
        'it numbers the rows in the order of the target, so it gives the answer away'
    ),
    'constant': 'the same in every training row',
    'pruned': 'the compact network does without it',
}


@pytest.mark.parametrize('reason', InferenceReason)
def test_stored_reason_is_frozen(reason):
    why = STORED_REASONS[reason.value]
    column = CategoricalColumn('x', **parse_stored_reason(why))
    assert column.reason is reason
    assert format_stored_reason(column) == why


@pytest.mark.parametrize('example', ["'V57'", "'as, such as b'", "'truncated", 'two\nlines'])
def test_unparsed_example_round_trips(example):
    column = CategoricalColumn('x', InferenceReason.PARTIALLY_PARSED, 'date', example)
    encoding = Encoding([column], [], [], [])
    assert Encoding.from_json(encoding.to_json()).columns == [column]


@pytest.mark.parametrize(
    ('kind', 'why', 'expected'),
    [
        ('category', 'declared as categories', CategoricalColumn('x')),
        (
            'date',
            'dates held as text',
            DateColumn('x', InferenceReason.DATES, 'day first', parser_version=1),
        ),
        (
            'ignore',
            'a different value in every row, so an identifier',
            IgnoredColumn('x', InferenceReason.IDENTIFIER),
        ),
    ],
)
def test_column_from_release_0_1_0_is_migrated(kind, why, expected):
    record = {'name': 'x', 'kind': kind, 'why': why, 'format': 'day first', 'zone': None}
    assert build_column(record) == expected


# Stored files


@pytest.mark.parametrize('name', ONNX_NAMES)
def test_stored_encoding_round_trips_unchanged(name):
    text = load_metadata(name)[ENCODING_KEY]
    assert Encoding.from_json(text).to_json() == text


@pytest.mark.parametrize('name', RELEASE_0_2_0_NAMES)
def test_stored_statistics_round_trip_unchanged(name):
    text = load_metadata(name)[STATISTICS_KEY]
    assert TrainingStatistics.from_json(text).to_json() == text


@pytest.mark.parametrize('name', RELEASE_0_2_0_NAMES)
def test_stored_report_is_migrated(name):
    text = load_metadata(name)[REPORT_KEY]
    expected = json.loads(text) | {'schema_version': REPORT_SCHEMA_VERSION}
    assert expected['measurements']
    for evaluation in expected['measurements']:
        evaluation['basis'] = f'Scores on {evaluation["basis"]}'
        evaluation['validation_scheme'] = 'unknown'
        evaluation |= {'standard_errors': {}, 'positive_classes': {}, 'teacher_scores': {}}

    migrated_text = Report.from_json(text).to_json()
    assert json.loads(migrated_text) == expected
    assert Report.from_json(migrated_text).to_json() == migrated_text


@pytest.mark.parametrize('scheme', ValidationScheme)
def test_validation_scheme_round_trips(scheme):
    evaluation = EvaluationResult('Scores', 6, {'rmse': 1.0}, {'rmse': 2.0}, scheme)
    restored = Report.from_json(Report('0.2.0', [], {}, {}, [evaluation]).to_json())
    assert restored.evaluations == [evaluation]
    assert restored.evaluations[0].scheme is scheme


# Invalid documents

READERS = {ENCODING_KEY: Encoding, STATISTICS_KEY: TrainingStatistics, REPORT_KEY: Report}


def load_record(metadata_key, path):
    "Load a document in the current format, and return it with its nested record at `path`."
    document = READERS[metadata_key].from_json(load_metadata()[metadata_key]).to_json()
    document = record = json.loads(document)
    for key in path:
        record = record[key]
    return document, record


RECORD_PATHS = [
    (ENCODING_KEY, (), 'conts'),
    (ENCODING_KEY, ('columns', 0), 'name'),
    (ENCODING_KEY, ('columns', 0, 'topics'), 'rarities'),
    (ENCODING_KEY, ('cats', 0), 'levels'),
    (ENCODING_KEY, ('conts', 0), 'limit'),
    (ENCODING_KEY, ('targets', 0), 'interval'),
    (STATISTICS_KEY, (1,), 'low'),
    (REPORT_KEY, (), 'notes'),
    (REPORT_KEY, ('measurements', 0), 'validation_scheme'),
]


@pytest.mark.parametrize(('metadata_key', 'path'), [case[:2] for case in RECORD_PATHS])
def test_unknown_key_raises(metadata_key, path):
    document, record = load_record(metadata_key, path)
    record['new_key'] = None
    with pytest.raises(InputError, match='new_key'):
        READERS[metadata_key].from_json(json.dumps(document))


@pytest.mark.parametrize(('metadata_key', 'path', 'key'), RECORD_PATHS)
def test_absent_key_raises(metadata_key, path, key):
    document, record = load_record(metadata_key, path)
    del record[key]
    with pytest.raises(InputError, match=key):
        READERS[metadata_key].from_json(json.dumps(document))


@pytest.mark.parametrize(
    ('metadata_key', 'path', 'key', 'value'),
    [
        (ENCODING_KEY, (), 'version', ENCODING_VERSION + 1),
        (ENCODING_KEY, (), 'type', 'NewType'),
        (ENCODING_KEY, ('columns', 0), 'type', 'NewType'),
        (ENCODING_KEY, ('columns', 0), 'kind', 'new_kind'),
        (ENCODING_KEY, ('columns', 0), 'why', 'new reason'),
        (ENCODING_KEY, ('conts', 0), 'type', 'NewType'),
        (REPORT_KEY, (), 'schema_version', REPORT_SCHEMA_VERSION + 1),
        (REPORT_KEY, ('measurements', 0), 'validation_scheme', 'new_scheme'),
    ],
)
def test_later_version_or_unknown_value_raises(metadata_key, path, key, value):
    document, record = load_record(metadata_key, path)
    record[key] = value
    with pytest.raises(InputError, match=str(value)):
        READERS[metadata_key].from_json(json.dumps(document))


def test_later_statistics_version_raises():
    with pytest.raises(InputError):
        TrainingStatistics.from_json('{"schema_version": 99, "columns": []}')


def test_later_report_version_does_not_prevent_prediction(tmp_path):
    original_path = STORED_DIRECTORY / 'model_v1.onnx'
    model = onnx.load(original_path)
    later_report = json.dumps({'schema_version': REPORT_SCHEMA_VERSION + 1})
    model.metadata_props.add(key=REPORT_KEY, value=later_report)
    onnx.save(model, tmp_path / 'model.onnx')

    predictor = Predictor(tmp_path / 'model.onnx')
    rows_path = STORED_DIRECTORY / 'rows.csv'
    assert predictor.predict_df(rows_path).equals(Predictor(original_path).predict_df(rows_path))
    with pytest.raises(InputError):
        predictor.report()
