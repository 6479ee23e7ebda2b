"Regression tests for the kinds of input that published tables revealed."

import pandas as pd
import pytest

from tabular_ext.encoding.targets import ClassificationTarget, fit_target
from tabular_ext.errors import DataLossWarning


@pytest.mark.parametrize('task', [None, 'classification'])
def test_rare_code_among_numeric_labels_is_a_class(task):
    target = fit_target('zone', pd.Series(['1', '2', '3'] * 1000 + ['1bis'] * 5), task)
    assert isinstance(target, ClassificationTarget)
    assert sorted(target.levels) == ['1', '1bis', '2', '3']


@pytest.mark.parametrize('token', ['mq', '#DIV/0!'])
def test_token_among_numeric_labels_is_not_a_class(token):
    target = fit_target('zone', pd.Series(['1', '2', '3'] * 1000 + [token] * 5), 'classification')
    assert target.levels == [1, 2, 3]


def test_long_example_is_elided_inside_its_quotes():
    message = str(DataLossWarning('Values are missing.', examples={f'start {"x" * 200} end': 5}))
    assert "'start x" in message
    assert message.endswith("x end'.")
    assert len(message) < 100
