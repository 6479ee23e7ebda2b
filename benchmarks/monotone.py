"""Measure the test error with monotone constraints, relative to LightGBM's and to our own without.

    python benchmarks/monotone.py DATA_DIRECTORY

DATA_DIRECTORY is that of `arena.py`. Uses the splits of `suite.py`, with at most 8,000 training
rows. The error is the RMSE, or the log loss for a binary target. Writes `monotone.csv`.
"""

import torch
from common import extension, make_parser, read_manifest, write_results
from suite import (
    compute_error,
    compute_log_loss,
    load_split,
    predict_with_extension,
    run_lightgbm,
)

MAX_TRAIN_ROW_COUNT = 8000

# The signs come from the meaning of each column. A binary target's refer to the class with code 1.
TUNING_CONSTRAINTS = {
    'concrete_compressive_strength': {'Cement': 1, 'BlastFurnaceSlag': 1, 'Water': -1, 'Age': 1},
    'healthcare_insurance_expenses': {'age': 1, 'bmi': 1},
    'QSAR_fish_toxicity': {'MLOGP': 1, 'CIC0': 1, 'SM1_Dz(Z)': 1, 'GATS1i': -1},
    'diamonds': {'carat': 1, 'x': 1, 'y_feature': 1, 'z': 1},
}
CONFIRMATION_CONSTRAINTS = {
    'credit-g': {'duration_months': -1, 'installment_rate_percent': -1, 'age_years': 1},
    'Fitness_Club': {'months_as_member': 1},
    'churn': {'number_customer_service_calls': 1, 'total_intl_charge': 1, 'total_intl_minutes': 1},
    'wine_quality': {'alcohol': 1, 'volatile_acidity': -1, 'sulphates': 1},
    'online_shoppers_intention': {'PageValues': 1, 'ExitRates': -1, 'BounceRates': -1},
}


def measure_constraints(data_directory, entry, constraints):
    "Return the constrained error divided by LightGBM's, and by the unconstrained error."
    x, y, x_test, y_test = load_split(data_directory, entry)
    x, y = x[:MAX_TRAIN_ROW_COUNT], y[:MAX_TRAIN_ROW_COUNT]
    is_regression = entry['task'] == 'regression'
    task = 'regression' if is_regression else 'classification'

    def score_predictions(predictions):
        if is_regression:
            return compute_error('regression', y_test, predictions)
        return compute_log_loss(y_test, predictions)

    def score_ensemble(**options):
        learn = extension.fit_tabular(x.assign(label=y), 'label', task, verbose=False, **options)
        return score_predictions(predict_with_extension(learn, x_test, is_regression))

    signs = [constraints.get(name, 0) for name in x]
    lightgbm = run_lightgbm(x, y, x_test, is_regression, seed=0, monotone_constraints=signs)
    error = score_ensemble(monotone_constraints=constraints)
    return {
        'relative_to_lightgbm': error / score_predictions(lightgbm),
        'relative_to_unconstrained': error / score_ensemble(),
    }


def main():
    args = make_parser(__doc__).parse_args()
    torch.set_num_threads(1)
    manifest = read_manifest(args.data_directory)
    records = []
    for name, constraints in (TUNING_CONSTRAINTS | CONFIRMATION_CONSTRAINTS).items():
        record = {
            'dataset': name,
            'was_tuned_on': name in TUNING_CONSTRAINTS,
            'constrained_columns': len(constraints),
        }
        ratios = measure_constraints(args.data_directory, manifest[name], constraints)
        records.append(record | ratios)
    write_results(records, args.output_directory, 'monotone', significant_digits=4)


if __name__ == '__main__':
    main()
