"Every defect that is injected into a clean table is counted in a warning and in the report."

import warnings

import numpy as np
import pandas as pd
import pytest
import torch
from fastai.learner import load_learner
from helpers import record_warnings

from tabular_ext.all import InputError, TabularDataLoaders, fit_tabular, tabular_learner
from tabular_ext.cli import main
from tabular_ext.errors import DataLossWarning
from tabular_ext.estimators import TabularClassifier
from tabular_ext.predictor import Predictor

ROW_COUNT = 300
FIT_OPTIONS = {'epochs': 1, 'n_members': 2, 'layers': [4], 'verbose': False}


def make_clean_table(seed=0):
    "Make a table with several column types and ordinary missing values."
    rng = np.random.default_rng(seed)
    df = pd.DataFrame(
        {
            'area': rng.normal(80, 20, ROW_COUNT).round(2),
            'ratio': rng.random(ROW_COUNT).round(4),
            'rooms': rng.integers(1, 9, ROW_COUNT),
            'town': rng.choice(['Ames', 'Boone', 'Clive'], ROW_COUNT),
            'street': [f'street {code}' for code in rng.zipf(1.5, ROW_COUNT)],
            'y': rng.choice(['sold', 'listed'], ROW_COUNT),
        }
    )
    for name in ('area', 'town'):
        df[name] = df[name].mask(rng.random(ROW_COUNT) < 0.1)
    return df


def inject_defects(df, seed, excluded_names):
    "Return a copy of `df` with defects in disjoint rows, and their indices by warning column."
    rng = np.random.default_rng(seed)
    replacements = {'area': rng.choice(['mq', '?', '#DIV/0!', '<20']), 'ratio': np.inf}
    replacements |= {'town': 'AMES', 'y': 'Sold', None: None}  # The last is a missing target.
    names = [name for name in replacements if name not in excluded_names]
    stops = rng.integers(1, 9, len(names)).cumsum()
    row_indices = dict(zip(names, map(sorted, np.split(rng.permutation(len(df)), stops))))
    df = df.astype({'area': object}).assign(
        site='north', fax=np.nan, key=[f'k{code}x' for code in rng.permutation(len(df))]
    )
    for name, indices in row_indices.items():
        df.loc[indices, name or 'y'] = replacements[name]
    return df, row_indices


def run_fit_tabular(df):
    return fit_tabular(df, 'y', **FIT_OPTIONS).report()


def run_estimator(df):
    options = {name: value for name, value in FIT_OPTIONS.items() if name != 'verbose'}
    return TabularClassifier(**options).fit(df.drop(columns='y'), df.y).learner_.report()


def run_command_line(df):
    df.to_csv('table.csv', index=False)
    main(['fit', 'table.csv', '--target', 'y', '--epochs', '1', '--out', 'model.onnx'])
    return Predictor('model.onnx').report()


def run_from_df(df):
    return tabular_learner(TabularDataLoaders.from_df(df, y_names='y', seed=0)).report()


def run_from_csv(df):
    df.to_csv('table.csv', index=False)
    tabular_learner(TabularDataLoaders.from_csv('table.csv', y_names='y', seed=0)).export()
    return load_learner('export.pkl').report()


def run_from_parquet(df):
    df.astype({'area': 'string'}).to_parquet('table.parquet', row_group_size=100)
    return tabular_learner(TabularDataLoaders.from_parquet('table.parquet', y_names='y')).report()


RUNNERS = [
    run_fit_tabular,
    run_estimator,
    run_command_line,
    run_from_df,
    run_from_csv,
    run_from_parquet,
]


@pytest.mark.parametrize(('seed', 'run'), list(enumerate(RUNNERS)))
def test_clean_table_emits_no_warning(seed, run):
    with record_warnings() as emitted:
        run(make_clean_table(seed))
    assert emitted == []


@pytest.mark.parametrize(('seed', 'run'), list(enumerate(RUNNERS)))
def test_every_defect_is_counted(seed, run):
    # The others reject a missing target, and scikit-learn's labels are distinct in any spelling.
    excluded_names = [] if run in (run_fit_tabular, run_command_line) else [None]
    excluded_names += ['y'] if run is run_estimator else []
    df, row_indices = inject_defects(make_clean_table(seed), seed, excluded_names)
    with record_warnings() as emitted:
        report = run(df)

    assert all(type(warning) is DataLossWarning for warning in emitted)
    expected_counts = [(name, len(indices)) for name, indices in row_indices.items()]
    expected_counts += [('site', 2), ('key', 1)]  # The empty `fax` is listed with `site`.
    counts = [(warning.column, warning.count) for warning in emitted]
    assert sorted(counts, key=str) == sorted(expected_counts, key=str)
    for warning in emitted:
        indices = row_indices.get(warning.column, [])[:5]
        if run is run_command_line:
            assert warning.line_numbers == [index + 2 for index in indices]
        else:
            assert warning.row_indices == indices
        (note,) = [note for note in report.notes if warning.problem in note]
        for value, count in warning.examples.items():
            assert (repr(value) in note) == (count >= 5)


def test_report_lists_warnings_that_a_filter_hides():
    with warnings.catch_warnings(action='ignore'):
        report = run_fit_tabular(make_clean_table().assign(site='north'))
    assert any("'site' is dropped" in note for note in report.notes)


def test_wide_table_emits_few_warnings_that_count_everything():
    values = np.random.default_rng(0).normal(size=(50, 200))
    values[:3] = np.inf
    df = pd.DataFrame(np.hstack([values, np.ones_like(values)])).assign(y=np.arange(50) % 2)
    with record_warnings() as emitted:
        TabularDataLoaders.from_df(df, y_names='y')
    dropped, *others = emitted
    assert len(others) <= 11
    assert (dropped.count, sum(warning.count for warning in others)) == (200, 600)


def test_validation_file_and_zero_weights_are_counted_with_line_numbers():
    df = make_clean_table().assign(w=1.0)
    df.loc[[4, 7], 'w'] = 0
    df.loc[201, 'y'] = None
    df.loc[205, 'ratio'] = -np.inf
    df[:200].to_csv('train.csv', index=False)
    df[200:].assign(comment='new').to_csv('valid.csv', index=False)
    with record_warnings() as emitted:
        fit_tabular('train.csv', 'y', valid='valid.csv', weights='w', refit=True, **FIT_OPTIONS)
    assert [(warning.contexts, warning.column, warning.line_numbers) for warning in emitted] == [
        ([], None, [6, 9]),
        (['Validation set'], None, [3]),
        (['Validation set'], 'comment', []),
        (['Validation set'], 'ratio', [7]),
    ]


@pytest.fixture(scope='module')
def learn():
    return fit_tabular(make_clean_table(), 'y', **FIT_OPTIONS)


def test_predictions_count_lost_values(learn, tmp_path):
    df = make_clean_table(1).drop(columns='y').astype({'area': object})
    df.loc[:3, 'area'] = ['?', '?', np.inf, 'NA']
    learn.export_onnx(tmp_path / 'model.onnx')
    predictor = Predictor('model.onnx')
    for predict in (learn.predict_df, predictor.predict_df, learn.dls.test_dl):
        with record_warnings() as emitted:
            predict(df)
        assert [(warning.column, warning.count) for warning in emitted] == [('area', 3)]
    for row_index, expected_examples in (0, [{'?': 1}]), (3, []):
        with record_warnings() as emitted:
            predictor.predict_row(df.iloc[row_index].to_dict())
        assert [warning.examples for warning in emitted] == expected_examples


@pytest.mark.parametrize('disable_gradients', [torch.no_grad, torch.inference_mode])
def test_fit_more_counts_defects_in_any_grad_mode(disable_gradients):
    new_df = make_clean_table(1)
    new_df.loc[:5, 'ratio'] = np.inf
    with disable_gradients(), record_warnings() as emitted:
        learn = fit_tabular(make_clean_table(), 'y', **FIT_OPTIONS)
        learn.fit_more(new_df, epochs=2, verbose=False)
    assert [(warning.column, warning.count) for warning in emitted] == [('ratio', 6)]
    assert str(emitted[0]) in learn.report().notes


def test_missing_value_token_in_a_numeric_target_skips_its_rows():
    df = make_clean_table().drop(columns='y').astype({'ratio': str})
    df.loc[[3, 8], 'ratio'] = 'mq'
    with record_warnings() as emitted:
        learn = fit_tabular(df, 'ratio', **FIT_OPTIONS)
    assert [(warning.row_indices, warning.examples) for warning in emitted] == [([3, 8], {'mq': 2})]
    assert learn.evaluations[0].row_count == ROW_COUNT - 2


def test_ignored_list_column_allows_a_validation_table():
    df = make_clean_table().assign(tags=[['a', 'b']] * ROW_COUNT)
    with record_warnings() as emitted:
        learn = fit_tabular(df, 'y', valid=df[200:], kinds={'tags': 'ignore'}, **FIT_OPTIONS)
    assert (learn.dls.train.n, emitted) == (200, [])


def test_two_level_column_names():
    df = make_clean_table()
    df.columns = pd.MultiIndex.from_product([['house'], df.columns])
    learn = fit_tabular(df, ('house', 'y'), valid=df[200:], **FIT_OPTIONS)
    assert set(learn.predict_df(df)[('house', 'y')]) <= {'sold', 'listed'}


def test_loader_with_other_category_codes_is_an_error():
    df = make_clean_table()[['town', 'ratio', 'y']]
    learn = tabular_learner(TabularDataLoaders.from_df(df, y_names='y'))
    other_dls = TabularDataLoaders.from_df(df[df.town != 'Ames'], y_names='y')
    with pytest.raises(InputError, match="other codes to the categories of column 'town'"):
        learn.get_preds(dl=other_dls.valid)
