"Mistyped labels and missing-value codes in a target are named, and ordinary targets are not."

import numpy as np
import pandas as pd
import pytest
import torch
from sklearn.metrics import roc_auc_score

from tabular_ext.auto.fit import fit_tabular
from tabular_ext.encoding.target_diagnostics import diagnose_targets, find_isolated_values
from tabular_ext.encoding.targets import ClassificationTarget, fit_target
from tabular_ext.errors import DataLossWarning
from tabular_ext.train.metrics import NamedMetric, evaluate_metric

FIT_OPTIONS = {'epochs': 1, 'n_members': 2, 'layers': [8], 'verbose': False}
ROW_COUNT = 2000
DISTRIBUTIONS = {
    'normal': lambda rng: rng.normal(10, 10, ROW_COUNT),
    'salaries': lambda rng: rng.lognormal(11, 0.4, ROW_COUNT).round(),
    'ages': lambda rng: rng.integers(18, 66, ROW_COUNT),
    'ratings': lambda rng: rng.integers(1, 6, ROW_COUNT),
    'lognormal': lambda rng: rng.lognormal(0, 3, ROW_COUNT),
    'pareto': lambda rng: rng.pareto(1, ROW_COUNT),
    'cauchy': lambda rng: rng.standard_cauchy(ROW_COUNT),
    'zero_inflated': lambda rng: rng.normal(1000, 10, ROW_COUNT) * (rng.random(ROW_COUNT) < 0.2),
    'top_coded': lambda rng: rng.lognormal(11, 0.6, ROW_COUNT).clip(max=99_999),
    'bottom_coded': lambda rng: rng.normal(0, 100, ROW_COUNT).clip(min=-99),
    'integers_from_minus_one': lambda rng: rng.poisson(4, ROW_COUNT) - 1,
    'bimodal': lambda rng: rng.normal(size=ROW_COUNT) + 1000 * (rng.random(ROW_COUNT) < 0.02),
}


def draw_values(distribution, seed=0):
    return DISTRIBUTIONS[distribution](np.random.default_rng(seed)).astype(float)


@pytest.mark.parametrize('distribution', DISTRIBUTIONS)
def test_an_ordinary_distribution_has_no_isolated_value(distribution):
    for seed in range(10):
        assert find_isolated_values(draw_values(distribution, seed)) == {}


@pytest.mark.parametrize(
    ('distribution', 'counts'),
    [
        ('normal', {999_999: 1}),
        ('normal', {-200: 360}),
        ('normal', {123_456.5: 1}),
        ('normal', {-999.25: 40, 9998: 1, 9999: 2}),
        ('salaries', {999_999: 1}),
        ('salaries', {-999: 1}),
        ('salaries', {-1: 30, -2: 10}),
        ('ages', {99: 100}),
        ('ratings', {98: 2, 99: 3}),
        ('zero_inflated', {-200: 5}),
    ],
)
def test_planted_values_are_found_with_their_counts(distribution, counts):
    planted_values = np.repeat(list(counts), list(counts.values()))
    assert find_isolated_values(np.append(draw_values(distribution), planted_values)) == counts


def test_the_report_names_a_code_but_not_an_individual_value():
    df = pd.DataFrame({'x': draw_values('ages'), 'y': draw_values('normal', seed=1)})[:300]
    df.loc[:2, 'y'] = -9999, -9999, 765_432
    with pytest.warns(DataLossWarning) as records:
        report = ' '.join(fit_tabular(df, 'y', **FIT_OPTIONS).report().notes)
    messages = ' '.join(str(record.message) for record in records)
    assert '-9999 in 2 rows' in messages and 'Examples: 765432' in messages
    assert '-9999 in 2 rows' in report and '765432' not in report


def test_a_mistyped_label_is_named_in_a_warning_and_in_the_report():
    df = pd.DataFrame({'x': draw_values('normal')[:300], 'y': ['no', 'yes'] * 150})
    df.loc[0, 'y'] = 'yess'
    with pytest.warns(DataLossWarning, match=r"'yess' \(1 row\)"):
        learn = fit_tabular(df, 'y', **FIT_OPTIONS)
    assert "'yess'" in str(learn.report())


@pytest.mark.parametrize('counts', [[9999, 1], [900, 90, 10], [3, 4, 3, 2], [9980, 10, 10]])
def test_imbalanced_or_small_classes_are_not_reported(counts):
    df = pd.DataFrame({'y': np.repeat(list('abcd')[: len(counts)], counts)})
    assert diagnose_targets([fit_target('y', df.y, 'classification')], df) == []


@pytest.mark.parametrize(
    ('counts', 'scored_codes'),
    [([500, 499, 1], [0, 1]), ([10_000, 9980, 20], [0, 1]), ([900, 80, 20], [0, 1, 2])],
)
def test_auc_is_the_macro_average_without_negligible_classes(counts, scored_codes):
    codes = np.repeat(range(3), counts)
    noise = np.random.default_rng(0).normal(size=(len(codes), 3))
    outputs = torch.tensor(np.diag([2, 2, 0])[codes] + noise)
    probabilities = outputs.softmax(1)
    expected = [roc_auc_score(codes == code, probabilities[:, code]) for code in scored_codes]
    metric = NamedMetric('auc', [ClassificationTarget('y', list('abc'))], 0)
    y, weights = torch.tensor(codes)[:, None], torch.ones(len(codes))
    assert evaluate_metric(metric, [], outputs, y, weights) == pytest.approx(np.mean(expected))
