"""Measure each regression objective's test metric, relative to LightGBM with the same objective.

    python benchmarks/objectives.py DATA_DIRECTORY

Uses the splits of `suite.py`, for the regression datasets with a non-negative target. Writes
`objectives.csv`, with one row per dataset and one column per objective. Also writes
`quantiles.csv`, which compares one fit of three quantiles with three LightGBM fits, on every
regression dataset.
"""

from functools import partial

import numpy as np
import torch
from common import extension, make_parser, read_manifest, write_results
from sklearn import metrics
from suite import load_split, run_lightgbm

# Result column: the `objective` of `fit_tabular`, the metric, and LightGBM's options
OBJECTIVES = {
    'mae': ('mae', metrics.mean_absolute_error, {'objective': 'l1'}),
    'rmsle': ('rmsle', metrics.root_mean_squared_log_error, {}),
    'poisson': ('poisson', metrics.mean_poisson_deviance, {'objective': 'poisson'}),
    'tweedie': (
        'tweedie',
        partial(metrics.mean_tweedie_deviance, power=1.5),
        {'objective': 'tweedie'},
    ),
    'quantile_90': (
        0.9,
        partial(metrics.mean_pinball_loss, alpha=0.9),
        {'objective': 'quantile', 'alpha': 0.9},
    ),
}
QUANTILES = [0.1, 0.5, 0.9]


def predict_with_lightgbm(x, y, x_test, objective, options):
    "Fit LightGBM and predict `x_test`. It has no RMSLE objective, so that fits `log1p(y)`."
    is_log_target = objective == 'rmsle'
    target = np.log1p(y) if is_log_target else y
    predictions = run_lightgbm(
        x, target, x_test, is_regression=True, seed=0, random_state=None, **options
    )
    return np.expm1(predictions).clip(0) if is_log_target else predictions


def measure_objectives(x, y, x_test, y_test):
    "Return the metric of `fit_tabular` divided by that of LightGBM, keyed by result column."
    ratios = {}
    for column, (objective, compute_metric, lightgbm_options) in OBJECTIVES.items():
        learn = extension.fit_tabular(x.assign(y=y), 'y', objective=objective, verbose=False)
        lightgbm_predictions = predict_with_lightgbm(x, y, x_test, objective, lightgbm_options)
        lightgbm_metric = compute_metric(y_test, lightgbm_predictions)
        ratios[column] = compute_metric(y_test, learn.predict_df(x_test).y) / lightgbm_metric
    return ratios


def compute_pinball_losses(y, predictions):
    "Return the loss of each of `QUANTILES`. `predictions` has one column for each."
    pairs = zip(QUANTILES, predictions.T)
    return np.array([metrics.mean_pinball_loss(y, column, alpha=alpha) for alpha, column in pairs])


def measure_quantiles(x, y, x_test, y_test):
    "Return the pinball losses relative to LightGBM's, and the coverage and crossing rates."
    learn = extension.fit_tabular(x.assign(y=y), 'y', objective=QUANTILES, verbose=False)
    predictions = learn.predict_df(x_test).to_numpy()
    lightgbm_predictions = np.column_stack(
        [
            predict_with_lightgbm(x, y, x_test, alpha, {'objective': 'quantile', 'alpha': alpha})
            for alpha in QUANTILES
        ]
    )
    losses = compute_pinball_losses(y_test, predictions)
    lightgbm_losses = compute_pinball_losses(y_test, lightgbm_predictions)
    record = {'pinball': losses.sum() / lightgbm_losses.sum()}
    record |= {f'pinball_{alpha}': r for alpha, r in zip(QUANTILES, losses / lightgbm_losses)}
    for prefix, values in (('', predictions), ('lightgbm_', lightgbm_predictions)):
        record[f'{prefix}coverage'] = np.mean((values[:, 0] <= y_test) & (y_test <= values[:, -1]))
        record[f'{prefix}crossing_rate'] = (np.diff(values) < 0).any(1).mean()
    return record


def main():
    parser = make_parser(__doc__)
    parser.add_argument('--quantiles-only', action='store_true', help='skip objectives.csv')
    args = parser.parse_args()
    torch.set_num_threads(1)
    records, quantile_records = [], []
    for name, entry in sorted(read_manifest(args.data_directory).items()):
        if entry['task'] != 'regression':
            continue
        x, y, x_test, y_test = load_split(args.data_directory, entry)
        quantile_records.append({'dataset': name} | measure_quantiles(x, y, x_test, y_test))
        if not args.quantiles_only and min(y.min(), y_test.min()) >= 0:
            records.append({'dataset': name} | measure_objectives(x, y, x_test, y_test))
    write_results(quantile_records, args.output_directory, 'quantiles')
    if not args.quantiles_only:
        write_results(records, args.output_directory, 'objectives')


if __name__ == '__main__':
    main()
