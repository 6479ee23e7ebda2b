"Every option of `fit_tabular` reaches the estimators and the command line."

import argparse
import re
from inspect import getdoc, signature

import numpy as np
import pandas as pd
import pytest
from fastai.callback.core import Callback
from pandas.testing import assert_frame_equal
from sklearn.exceptions import NotFittedError

from tabular_ext.auto.fit import fit_tabular
from tabular_ext.cli import build_fit_options, build_parser, main
from tabular_ext.errors import InputError
from tabular_ext.estimators import TabularClassifier, TabularRegressor
from tabular_ext.predictor import Predictor

FIT_PARAMETERS = signature(fit_tabular).parameters

CLI_EXCLUSIONS = {
    'cbs': 'callbacks are Python objects',
    'teacher': 'an estimator is a Python object',
    'path': '--out names the only file that is written',
    'verbose': 'progress is standard output, which a shell can redirect',
}
ESTIMATOR_EXCLUSIONS = {
    'task': 'the class of the estimator determines it',
    'encoding': 'X is never a file',
    'sep': 'X is never a file',
    'sheet': 'X is never a file',
}
# The parameters of `fit_tabular` that have another name in an interface
CLI_RENAMES = {'file': 'df'}
ESTIMATOR_RENAMES = {'X': 'df', 'y': 'y_names', 'sample_weight': 'weights', 'random_state': 'seed'}

FIT_COMMAND = 'fit train.csv --target y --out model.onnx'


def make_dataframe(row_count=300):
    "Make numeric columns `a` and `b`, and a label `y` that is 1 in about a sixth of the rows."
    rng = np.random.default_rng(0)
    df = pd.DataFrame(rng.normal(size=(row_count, 2)).round(3), columns=['a', 'b'])
    return df.assign(y=(df.a + rng.normal(size=row_count) > 1.4).astype(int))


def parse_fit_flags(flags=''):
    return build_parser().parse_args(f'{FIT_COMMAND} {flags}'.split())


def get_subcommand_parsers():
    actions = build_parser()._actions
    return next(each for each in actions if isinstance(each, argparse._SubParsersAction)).choices


def list_documented_parameters(documented):
    section = getdoc(documented).split('Parameters\n----------\n')[1].split('\n\n')[0]
    return re.findall(r'^(\w+) : ', section, re.MULTILINE)


def test_every_parameter_has_a_flag_or_an_exclusion():
    names = {CLI_RENAMES.get(name, name) for name in vars(parse_fit_flags())}
    assert FIT_PARAMETERS.keys() - names == CLI_EXCLUSIONS.keys()
    assert names - FIT_PARAMETERS.keys() == {'command', 'out', 'compact', 'raw_inputs'}


def test_every_parameter_reaches_an_estimator_or_has_an_exclusion():
    names = {
        ESTIMATOR_RENAMES.get(name, name)
        for estimator in (TabularClassifier(), TabularRegressor())
        for name in (*estimator.get_params(), *signature(estimator.fit).parameters)
    }
    assert names == FIT_PARAMETERS.keys() - ESTIMATOR_EXCLUSIONS.keys()


@pytest.mark.parametrize('estimator', [TabularClassifier(), TabularRegressor()], ids=str)
def test_estimator_defaults_equal_those_of_fit_tabular(estimator):
    defaults = estimator.get_params() | {'verbose': True}
    for name, default in defaults.items():
        assert default == FIT_PARAMETERS[ESTIMATOR_RENAMES.get(name, name)].default


@pytest.mark.parametrize('estimator_class', [TabularClassifier, TabularRegressor])
def test_an_estimator_forwards_every_parameter(monkeypatch, estimator_class):
    forwarded = {}

    def record_arguments(df, y_names, **options):
        forwarded.update(options)
        raise KeyboardInterrupt

    monkeypatch.setattr('tabular_ext.estimators.fit_tabular', record_arguments)
    parameters = {name: index for index, name in enumerate(estimator_class().get_params())}
    df = make_dataframe()
    with pytest.raises(KeyboardInterrupt):
        estimator_class(**parameters).fit(df[['a', 'b']], df.y)
    expected = {ESTIMATOR_RENAMES.get(name, name): value for name, value in parameters.items()}
    assert expected.items() <= forwarded.items()


def test_a_subclass_of_an_estimator_may_have_another_signature():
    class OneEpochRegressor(TabularRegressor):
        def __init__(self, label='first'):
            super().__init__(epochs=1)
            self.label = label

    df = make_dataframe()
    assert OneEpochRegressor().fit(df[['a']], df.b).learner_.n_epoch == 1


def test_an_estimator_runs_callbacks():
    df, epochs = make_dataframe(), []
    callback = Callback(after_epoch=lambda cb: epochs.append(cb.epoch))
    TabularClassifier(epochs=2, cbs=callback).fit(df[['a', 'b']], df.y)
    assert epochs == [0, 1]


@pytest.mark.parametrize('documented', [fit_tabular, TabularClassifier, TabularRegressor])
def test_every_parameter_is_documented_in_order(documented):
    assert list_documented_parameters(documented) == list(signature(documented).parameters)


@pytest.mark.parametrize('command', ['fit', 'predict', 'info'])
def test_every_argument_has_help_with_its_default(command):
    parser = get_subcommand_parsers()[command]
    assert parser.description.split()[0] in parser.format_help()
    for action in parser._actions:
        assert action.help
        if not action.required and action.dest != 'help':
            assert '(default: ' in action.help


def test_omitted_flags_leave_the_defaults_of_fit_tabular():
    assert build_fit_options(parse_fit_flags()) == {'y_names': ['y'], 'refit': False}


@pytest.mark.parametrize(
    ('flags', 'options'),
    [
        (
            '--layers 16,8 --n-members 3 --lr 0.02 --wd 0 --class-weight balanced',
            {'layers': [16, 8], 'n_members': 3, 'lr': 0.02, 'wd': 0, 'class_weight': 'balanced'},
        ),
        ('--class-weight 1=4 --class-weight 0=0.5', {'class_weight': {1: 4, 0: 0.5}}),
    ],
)
def test_flags_give_the_same_model_as_keyword_arguments(flags, options):
    df = make_dataframe()
    df.to_csv('train.csv', index=False)
    assert main(f'{FIT_COMMAND} --epochs 1 {flags}'.split()) == 0
    expected = fit_tabular('train.csv', 'y', epochs=1, verbose=False, **options).predict_df(df)
    assert_frame_equal(Predictor('model.onnx').predict_df(df), expected, atol=1e-4)


@pytest.mark.parametrize(
    'flags',
    ['--layers 16,wide', '--class-weight even', '--class-weight 3', '--class-weight 1=high'],
)
def test_a_malformed_flag_is_a_syntax_error(capsys, flags):
    with pytest.raises(SystemExit, match='2'):
        parse_fit_flags(flags)
    (line,) = capsys.readouterr().err.splitlines()
    assert all(word in line for word in flags.split())


@pytest.mark.parametrize(
    ('flags', 'name'),
    [
        ('--class-weight balanced --class-weight 1=2', '--class-weight'),
        ('--class-weight 7=2', 'class_weight'),
        ('--lr nan', 'lr'),
        ('--n-members 1', 'n_members'),
    ],
)
def test_an_invalid_flag_value_is_an_input_error(capsys, flags, name):
    make_dataframe().to_csv('train.csv', index=False)
    assert main(f'{FIT_COMMAND} {flags}'.split()) == 1
    assert name in capsys.readouterr().err


@pytest.mark.parametrize('y_shape', [(), (1,), (2,)])
def test_predict_interval_adds_an_axis_and_predict_keeps_its_shape(y_shape):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(1000, 2))
    outputs = X + rng.normal(size=X.shape) / 2 + [0, 100]
    y = outputs[:, : y_shape[0]] if y_shape else outputs[:, 0]
    regressor = TabularRegressor(epochs=3, interval=0.8).fit(X[:500], y[:500])

    predictions, bounds = regressor.predict(X[500:]), regressor.predict_interval(X[500:])
    assert (predictions.shape, bounds.shape) == ((500, *y_shape), (500, *y_shape, 2))
    lower, upper = bounds[..., 0], bounds[..., 1]
    assert ((lower < predictions) & (predictions < upper)).all()
    assert ((lower <= y[500:]) & (y[500:] <= upper)).mean() == pytest.approx(0.8, abs=0.08)


def test_predict_interval_requires_a_fit_with_interval():
    df = make_dataframe()
    with pytest.raises(NotFittedError):
        TabularRegressor(interval=0.8).predict_interval(df[['a']])
    regressor = TabularRegressor(epochs=1).fit(df[['a']], df.b).set_params(interval=0.8)
    with pytest.raises(InputError, match='interval'):
        regressor.predict_interval(df[['a']])
