"The API reference covers the public interface, and the manual's links resolve."

import inspect
import json
import re
from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import tabular_ext.all
from tabular_ext import errors, estimators, feedforward, predictor
from tabular_ext.analysis.objectives import OBJECTIVE_CLASSES, QuantileObjective
from tabular_ext.analysis.scorers import OBJECTIVE_METRIC_NAMES
from tabular_ext.auto.learner import EnsembleLearner
from tabular_ext.cli import build_parser
from tabular_ext.drift import STATISTICS_KEYS
from tabular_ext.encoding.column_types import COLUMN_TYPES
from tabular_ext.encoding.encoder import Encoding
from tabular_ext.parsing.datetime_formats import SERIAL_FORMATS
from tabular_ext.report import EVALUATION_KEYS, REPORT_KEYS, Report, ValidationScheme

ROOT = Path(__file__).parents[1]
REFERENCE = ROOT / 'nbs/reference/api.ipynb'
PAGES = [*ROOT.glob('*.md'), *ROOT.glob('nbs/*.ipynb'), *ROOT.glob('nbs/[!.]*/*.ipynb')]
REFRESH_REMEDY = 'Run `nbdev-test --save` on nbs/reference/api.ipynb, and then `make export`.'

# The classes also have methods for internal use, so the public members are listed.
PUBLIC_MEMBER_NAMES = {
    'ClassificationInterpretation': 'plot_confusion_matrix',
    'Encoding': 'summary',
    'EnsembleLearner': (
        'scores standard_errors report held_out_predictions was_interrupted fit_more '
        'export_onnx load'
    ),
    'FeedForwardNN': 'forward',
    'Predictor': 'predict_df predict_row evaluate explain check report',
    'TabularClassifier': 'fit predict predict_proba feature_importances_',
    'TabularDataLoaders': 'from_df from_csv from_parquet test_dl',
    'TabularEnsemble': 'forward',
    'TabularInterpretation': (
        'from_learner importance plot_importance partial_dependence plot_partial_dependence '
        'explain baseline plot_explain embeddings plot_embeddings embedded top_losses '
        'plot_top_losses'
    ),
    'TabularLearner': (
        'fit fit_one_cycle predict_df predict evaluate explain check encoding report export_onnx '
        'export save load'
    ),
    'TabularModel': 'forward',
    'TabularPandas': 'dataloaders',
    'TabularRegressor': 'fit predict predict_interval score feature_importances_',
}
# Users do not call these constructors, or pass no arguments to them.
CLASSES_WITHOUT_PARAMETERS = 'DataParallel', 'StopOnNaN', 'TabularDataLoaders', 'Encoding', 'Report'


def find_public_objects():
    "Return the public functions, classes, methods and properties, by qualified name."
    objects = {'EnsembleLearner': EnsembleLearner, 'Encoding': Encoding, 'Report': Report}
    for name, value in vars(tabular_ext.all).items():
        if callable(value) and str(value.__module__).startswith('tabular_ext'):
            objects[name] = value
    for module in predictor, estimators, feedforward:
        for name in module.__all__:
            value = getattr(module, name)
            if getattr(value, '__module__', None) == module.__name__:
                objects[name] = value
    for name, value in vars(errors).items():
        if inspect.isclass(value) and issubclass(value, errors.InputError | errors.TabularWarning):
            objects[name] = value
    for class_name, member_names in PUBLIC_MEMBER_NAMES.items():
        for name in member_names.split():
            objects[f'{class_name}.{name}'] = getattr(objects[class_name], name)
    return objects


def has_public_parameters(name):
    value = PUBLIC_OBJECTS[name]
    is_exception = inspect.isclass(value) and issubclass(value, Exception)
    return callable(value) and not is_exception and name not in CLASSES_WITHOUT_PARAMETERS


PUBLIC_OBJECTS = find_public_objects()
(SUBPARSERS,) = build_parser()._subparsers._group_actions


@cache
def read_markdown(page):
    "Return the text of a Markdown file, or a notebook's Markdown cells and Markdown outputs."
    text = page.read_text('utf-8')
    if page.suffix == '.md':
        return text
    blocks = []
    for cell in json.loads(text)['cells']:
        if cell['cell_type'] == 'markdown':
            blocks.append(''.join(cell['source']))
        for output in cell.get('outputs', ()):
            blocks.append(''.join(output.get('data', {}).get('text/markdown', ())))
    return '\n\n'.join(blocks)


def read_section(heading):
    "Return the reference's text from `heading` to the next heading."
    pattern = rf'^#+ {re.escape(heading)}\n(.*?)(?=^#+ |\Z)'
    match = re.search(pattern, read_markdown(REFERENCE), re.M | re.S)
    assert match, f'The reference has no section {heading!r}.'
    return match[1]


def assert_section_contains(heading, names, template='`{}`'):
    section = read_section(heading)
    missing_names = [name for name in names if template.format(name) not in section]
    assert missing_names == [], f'The section {heading!r} is incomplete. {REFRESH_REMEDY}'


def split_words(text):
    "Return the words of `text`, without punctuation or Markdown syntax."
    return re.findall(r'[^\W_]+', text.replace('```python', ''))


@pytest.mark.parametrize('name', PUBLIC_OBJECTS)
def test_reference_has_current_docstring(name):
    docstring = PUBLIC_OBJECTS[name].__doc__
    assert docstring, f'{name} has no docstring.'
    expected = ' '.join(split_words(docstring))
    assert ' '.join(split_words(read_section(name))).endswith(expected), REFRESH_REMEDY


def test_reference_has_no_local_paths_or_addresses():
    assert not re.search(r'<(module|class|function) |\bat 0x', read_markdown(REFERENCE))


def test_reference_has_only_listed_members():
    member_names = re.findall(r'^#### (.+)', read_markdown(REFERENCE), re.M)
    assert set(member_names) <= set(PUBLIC_OBJECTS), 'Add the member to PUBLIC_MEMBER_NAMES.'


@pytest.mark.parametrize('name', list(filter(has_public_parameters, PUBLIC_OBJECTS)))
def test_parameters_are_documented(name):
    value = PUBLIC_OBJECTS[name]
    parameters = dict(inspect.signature(value).parameters)
    parameters.pop('self', None)
    docstring = inspect.cleandoc(value.__doc__)
    match = re.search(r'^Parameters\n-+\n(.*?)(?=^\w+\n-{3,}|\Z)', docstring, re.M | re.S)
    # An entry is an unindented line of names, followed by an indented description.
    entries = re.findall(r'^([\w*, ]+?)(?: : .*)?\n +\S', match[1] if match else '', re.M)
    entries = [entry for entry in entries if not entry.startswith(' ')]
    assert set(re.findall(r'\w+', ' '.join(entries))) == set(parameters)

    signature = re.match(r'\s*```python\n(.*?)```', read_section(name), re.S)[1]
    for parameter in parameters.values():
        has_literal_default = isinstance(parameter.default, int | float | str | tuple | None)
        expected = parameter.name + (f'={parameter.default!r}' if has_literal_default else '')
        assert re.search(rf'\b{re.escape(expected)}[,)=]', signature), REFRESH_REMEDY


@pytest.mark.parametrize('command', SUBPARSERS.choices)
def test_command_line_options_are_documented(command):
    actions = SUBPARSERS.choices[command]._actions
    assert [action.dest for action in actions if not action.help] == []
    section = read_section(f'tabular-ext {command}')
    section_words = ' '.join(split_words(section))
    for action in actions:
        for flag in action.option_strings[-1:]:
            assert re.search(f'`{flag}[` ]', section), REFRESH_REMEDY
        assert ' '.join(split_words(action.help)) in section_words, REFRESH_REMEDY


def test_option_values_are_documented():
    template = "`'{}'`"
    assert_section_contains('Column types', [*COLUMN_TYPES, 'auto'], template)
    assert_section_contains('Metrics', ['auc', 'log_loss', *OBJECTIVE_METRIC_NAMES], template)
    assert_section_contains('Objectives', OBJECTIVE_CLASSES, template)
    score_keys = [cls.metric for cls in (*OBJECTIVE_CLASSES.values(), QuantileObjective)]
    assert_section_contains('Objectives', score_keys, template)
    assert_section_contains('EnsembleLearner.scores', score_keys, template)


def test_warning_conditions_are_documented():
    categories = [category.__name__ for category in errors.TabularWarning.__subclasses__()]
    assert_section_contains('Warning conditions', categories)


@pytest.mark.filterwarnings('ignore::tabular_ext.errors.TabularWarning')
def test_result_keys_and_columns_are_documented():
    rng = np.random.default_rng(0)
    df = pd.DataFrame({'x': rng.normal(size=60), 'price': rng.normal(size=60)})
    df['label'] = rng.choice(['a', 'b'], 60)
    learn = tabular_ext.all.fit_tabular(
        df, ['price', 'label'], interval=0.8, epochs=1, verbose=False
    )
    score_keys = [re.sub('_(price|label)$', '', key) for key in learn.scores]
    assert_section_contains('EnsembleLearner.scores', score_keys, "`'{}'`")
    assert_section_contains('Encoding.summary', learn.encoding.summary())
    prediction_columns = [
        re.sub('_[ab]$', '_<label>', re.sub('^(price|label)', '<y>', column))
        for column in learn.predict_df(df)
    ]
    evaluation_columns = [
        re.sub('.+(?=_standard_error)', '<score>', column).removesuffix('_price')
        for column in learn.evaluate(df)
        if column not in learn.scores
    ]
    reason_columns = [
        re.sub(r'\d+$', '<i>', column) for column in learn.explain(df[:1], output='price')
    ]
    for class_name in 'TabularLearner', 'Predictor':
        assert_section_contains(f'{class_name}.predict_df', prediction_columns)
        assert_section_contains(f'{class_name}.check', learn.check(df))
        assert_section_contains(f'{class_name}.evaluate', evaluation_columns)
        assert_section_contains(f'{class_name}.explain', reason_columns)


def test_report_schema_is_documented():
    specification = read_markdown(ROOT / 'nbs/reference/onnx_format.ipynb')
    names = 'schema_version', *REPORT_KEYS.values(), *EVALUATION_KEYS.values(), *ValidationScheme
    assert [name for name in names if f'| `{name}` |' not in specification] == []


def test_statistics_schema_and_serial_formats_are_documented():
    specification = read_markdown(ROOT / 'nbs/reference/onnx_format.ipynb')
    first_cells = ' '.join(re.findall(r'^\| (.*?) \|', specification, re.M))
    names = *STATISTICS_KEYS.values(), *(f'"{name}"' for name in SERIAL_FORMATS)
    assert [name for name in names if f'`{name}`' not in first_cells] == []


def remove_code_blocks(text):
    return re.sub(r'^ *```.*?^ *```', '', text, flags=re.M | re.S)


def find_anchors(page):
    "Return the identifiers of the headings: GitHub's for a Markdown file, and else Quarto's."
    removed_characters = r'[^\w\- ]' if page.suffix == '.md' else r'[^\w\-. ]'
    headings = re.findall(r'^#+ (.+)', remove_code_blocks(read_markdown(page)), re.M)
    return {
        re.sub(removed_characters, '', heading.lower()).replace(' ', '-') for heading in headings
    }


def test_relative_links_and_anchors_resolve():
    broken_links = []
    for page in PAGES:
        prose = re.sub(r'`[^`\n]*`', '', remove_code_blocks(read_markdown(page)))
        for link in re.findall(r'\]\((?!\w+:)([^)\s]+)\)', prose):
            path, _, anchor = link.partition('#')
            target = page.parent / path if path else page
            if not target.exists() or (anchor and anchor not in find_anchors(target)):
                broken_links.append(f'{page.relative_to(ROOT)}: {link}')
    assert not broken_links, '\n'.join(broken_links)
