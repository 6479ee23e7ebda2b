"The state of the caller's process changes no result, and no entry point changes that state."

import os
import pickle
import random
import subprocess
import sys
import warnings
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, nullcontext
from pathlib import Path
from unittest import mock

import matplotlib
import numpy as np
import pandas as pd
import pytest
import sklearn
import torch
from helpers import make_dataframe, make_dataloaders

from tabular_ext.all import (
    Callback,
    TabularInterpretation,
    fit_tabular,
    load_learner,
    tabular_learner,
)
from tabular_ext.auto import compaction
from tabular_ext.cli import main
from tabular_ext.errors import TabularWarning
from tabular_ext.estimators import TabularClassifier
from tabular_ext.predictor import Predictor
from tabular_ext.train.optimizers import Muon

DF = make_dataframe(row_count=120)
DF['note'] = [f'the parcel {i} is {g}{g}{g} and came on day {i % 9}' for i, g in enumerate(DF.g)]
DF['price'] = 100 + 10 * DF.x + DF.z
DF.loc[::7, 'x'] = np.nan
DF.loc[3, 'z'] = 1e-60  # It underflows in float32.
X = DF.drop(columns=['y', 'price'])
OPTIONS = {'epochs': 1, 'layers': [4], 'n_members': 2}


def fit_ensemble():
    return fit_tabular(DF, ['y', 'price'], interval=0.8, **OPTIONS)


def run_fit():
    learn = fit_ensemble()
    learn.held_out_predictions()
    learn.check(DF)
    learn.fit_more(DF[:80], epochs=2).save('weights')
    learn.load('weights').export()
    return load_learner('export.pkl').predict_df(DF), learn.scores, str(learn.report())


def run_compact_export():
    with (
        mock.patch.object(compaction, '_MAX_SYNTHETIC_ROWS', 1000),
        mock.patch.object(compaction, '_STEP_COUNTS_BY_CONFIG', {compaction._SMALL_STUDENT: 5}),
    ):
        fit_ensemble().export_onnx('model.onnx', compact=True)
    predictor = Predictor('model.onnx')
    return predictor.predict_df(DF), predictor.check(DF)


def run_interpretation():
    interpretation = TabularInterpretation.from_learner(fit_ensemble())
    return (
        interpretation.importance(n_repeats=1),
        interpretation.partial_dependence('x', n_points=3),
        interpretation.explain(DF[:1], n_orders=2),
        interpretation.top_losses().loss,
    )


def run_estimator():
    return (TabularClassifier(**OPTIONS).fit(X, DF.y).predict_proba(X),)


def run_command_line():
    DF.to_csv('rows.csv', index=False)
    assert not main(['fit', 'rows.csv', '--target', 'y', '--out', 'model.onnx', '--epochs', '1'])
    return (Predictor('model.onnx').predict_df('rows.csv'),)


@contextmanager
def use_float64():
    torch.set_default_dtype(torch.float64)
    try:
        yield
    finally:
        torch.set_default_dtype(torch.float32)


@contextmanager
def raise_foreign_warnings():
    with warnings.catch_warnings(action='error'):
        warnings.simplefilter('ignore', TabularWarning)
        warnings.filterwarnings('ignore', 'load_learner')
        yield


def set_launcher_variables():
    return mock.patch.dict(os.environ, RANK='1', LOCAL_RANK='1', WORLD_SIZE='2')


def set_pandas_options():
    is_pandas_2 = pd.__version__.startswith('2.')
    options = ('mode.copy_on_write', True) if is_pandas_2 else ('future.infer_string', False)
    return pd.option_context('display.max_colwidth', 5, 'display.precision', 1, *options)


# They are all applied together, because each run costs a fit.
SETTINGS = [
    torch.no_grad,
    torch.inference_mode,
    lambda: torch.autocast('cpu'),
    lambda: torch.device('meta'),
    use_float64,
    lambda: np.errstate(all='raise'),
    set_launcher_variables,
    set_pandas_options,
    lambda: sklearn.config_context(transform_output='pandas'),
    raise_foreign_warnings,
]


def get_process_state():
    return {
        'environment': dict(os.environ),
        'random': random.getstate(),
        'numpy random': pickle.dumps(np.random.get_state()),
        'torch random': torch.get_rng_state().numpy().tobytes(),
        'modes': (torch.is_grad_enabled(), torch.is_autocast_enabled('cpu')),
        'defaults': (torch.empty(0).dtype, torch.empty(0).device, torch.get_num_threads()),
        'denormals': np.float32(1e-40).item() > 0,
        'numpy errors': np.geterr(),
        'pandas': pd.describe_option(_print_desc=False),
        'matplotlib': dict(matplotlib.rcParams.copy()),
        'warning filters': list(warnings.filters),
    }


@pytest.mark.parametrize(
    'run', [run_fit, run_compact_export, run_interpretation, run_estimator, run_command_line]
)
def test_entry_point_is_independent_of_process_state(run, capsys):
    expected_results = run()
    expected_line_count = capsys.readouterr().out.count('\n')
    for path in Path().rglob('*.*'):  # The second run must write its files too.
        path.unlink()
    with ExitStack() as stack:
        torch.manual_seed(1)
        for make_context in SETTINGS:
            stack.enter_context(make_context())
        initial_state = get_process_state()
        results = run()
        final_state = get_process_state()
    assert [key for key in final_state if final_state[key] != initial_state[key]] == []
    assert capsys.readouterr().out.count('\n') == expected_line_count
    for result, expected in zip(results, expected_results):
        assert np.array_equal(result, expected)


@pytest.mark.parametrize('make_context', [use_float64, set_launcher_variables])
def test_fastai_script_is_independent_of_process_state(make_context):
    predictions = []
    for context in (make_context(), nullcontext()):
        torch.manual_seed(0)
        with context:
            dls = make_dataloaders(DF[['g', 'x', 'y']], seed=None)
            learn = tabular_learner(dls, layers=[4], metrics='auc')
            learn.fit_one_cycle(1)
            learn.get_preds()
            learn.save('weights')
            learn.load('weights').export()
            predictions.append(load_learner('export.pkl').predict_df(DF))
    pd.testing.assert_frame_equal(*predictions)


IMPORT_SCRIPT = """
import multiprocessing, warnings
import pandas as pd
multiprocessing.set_start_method('spawn')
pd.set_option('display.max_colwidth', 20)
import {}
assert pd.get_option('mode.chained_assignment') == 'warn'
assert pd.get_option('display.max_colwidth') == 20
assert multiprocessing.get_start_method() == 'spawn'
assert 'nonzero' not in str(warnings.filters)
"""


@pytest.mark.parametrize('module', ['tabular_ext.estimators', 'tabular_ext.all'])
def test_import_leaves_options_unchanged(module):
    subprocess.run([sys.executable, '-c', IMPORT_SCRIPT.format(module)], check=True)


class TrialPruned(Exception):
    pass


@pytest.mark.parametrize('arguments', [(), ('epoch 0', 0.5)])
@pytest.mark.parametrize('event_name', ['before_fit', 'after_batch', 'after_epoch'])
@pytest.mark.parametrize(
    'fit',
    [
        lambda cb: fit_tabular(DF[['x', 'y']], 'y', cbs=cb, **OPTIONS),
        lambda cb: TabularClassifier(cbs=cb, **OPTIONS).fit(DF[['x']], DF.y),
        lambda cb: tabular_learner(make_dataloaders(DF[['x', 'y']])).fit(1, cbs=cb),
    ],
    ids=['fit_tabular', 'estimator', 'tabular_learner'],
)
def test_exception_of_a_callback_propagates_unchanged(fit, event_name, arguments):
    def prune_trial(cb):
        raise TrialPruned(*arguments)

    with pytest.raises(TrialPruned) as caught:
        fit(Callback(**{event_name: prune_trial}))
    assert caught.value.args == arguments


def test_momentum_of_an_inactive_unit_does_not_become_denormal():
    weight = torch.nn.Parameter(torch.ones(1, 2, 2))
    opt = Muon([[weight]], lr=0.01, mom=0.5)
    weight.grad = torch.ones(1, 2, 2)
    for _ in range(135):  # 0.5 ** 135 is denormal.
        opt.step()
        weight.grad[0, 0] = 0
    assert opt.state[weight]['grad_avg'].tolist() == [[[0, 0], [1, 1]]]


def test_predictor_respects_omp_num_threads(monkeypatch):
    monkeypatch.setenv('OMP_NUM_THREADS', '1')
    stored = Path(__file__).with_name('stored')
    rows = pd.read_csv(stored / 'rows.csv').sample(2000, replace=True, random_state=0)
    with mock.patch('tabular_ext.predictor.ThreadPoolExecutor', wraps=ThreadPoolExecutor) as pool:
        Predictor(stored / 'model_v1.onnx').predict_df(rows)
    pool.assert_called_with(1)
