"""Measure the coverage and width of 80% prediction intervals, on the test rows of `suite.py`.

    python benchmarks/intervals.py DATA_DIRECTORY

Writes `intervals.csv`, with one row per regression dataset: the coverage, the lowest coverage among
the quarters of the test rows sorted by prediction, and the relative width. The baseline is
CatBoost's 10% and 90% quantile regression, calibrated on the test rows to the coverage of
`fit_tabular`.
"""

import numpy as np
from catboost import CatBoostRegressor
from common import make_parser, read_manifest, write_results
from suite import fit_ensemble, load_split, split_validation


def predict_catboost_bounds(x, y, x_test, cat_names):
    "Return the lower and upper bounds for `x_test`, sorted to remove quantile crossing."
    train_indices, valid_indices = split_validation(x, seed=0)
    estimator = CatBoostRegressor(
        loss_function='MultiQuantile:alpha=0.1,0.9',
        cat_features=cat_names,
        verbose=False,
        allow_writing_files=False,
    )
    eval_set = x.iloc[valid_indices], y[valid_indices]
    estimator.fit(x.iloc[train_indices], y[train_indices], eval_set=eval_set)
    return np.sort(estimator.predict(x_test), 1).T


def compute_calibrated_width(lower, upper, y, coverage):
    "Return the smaller mean width of an additive and a multiplicative calibration to `coverage`."
    widths = upper - lower
    nonconformity_scores = np.maximum(lower - y, y - upper)
    margin = np.quantile(nonconformity_scores, coverage)
    relative_margin = np.quantile(nonconformity_scores / np.maximum(widths, 1e-9), coverage)
    additive_width = np.maximum(widths + 2 * margin, 0).mean()
    multiplicative_width = widths.mean() * (1 + 2 * relative_margin)
    return min(additive_width, multiplicative_width)


def compute_min_quarter_coverage(predictions, is_covered):
    "Return the lowest coverage among the four quarters of the rows sorted by `predictions`."
    quarters = np.array_split(np.argsort(predictions, kind='stable'), 4)
    return min(is_covered[row_indices].mean() for row_indices in quarters)


def measure_dataset(data_directory, entry):
    x, y, x_test, y_test = load_split(data_directory, entry)
    learn = fit_ensemble(x, y, is_regression=True, interval=0.8)
    predictions, lower, upper = learn.predict_df(x_test).to_numpy().T
    is_covered = np.asarray((lower <= y_test) & (y_test <= upper))
    coverage = is_covered.mean()
    catboost_bounds = predict_catboost_bounds(x, y, x_test, entry['cat_cols'])
    catboost_width = compute_calibrated_width(*catboost_bounds, y_test, coverage)
    return {
        'dataset': entry['name'],
        'test_row_count': len(y_test),
        'coverage_percent': 100 * coverage,
        'min_quarter_coverage_percent': 100 * compute_min_quarter_coverage(predictions, is_covered),
        'relative_width': np.mean(upper - lower) / catboost_width,
    }


def main():
    args = make_parser(__doc__).parse_args()
    records = [
        measure_dataset(args.data_directory, entry)
        for _, entry in sorted(read_manifest(args.data_directory).items())
        if entry['task'] == 'regression'
    ]
    write_results(records, args.output_directory, 'intervals')


if __name__ == '__main__':
    main()
