"""Measure the time and the stability of `Predictor.explain`, against CatBoost's SHAP values.

    python benchmarks/reasons.py DATA_DIRECTORY [--datasets NAME ...] [--models DIRECTORY]

Writes `reasons.csv`, with one row per dataset. Both models have their default options, and are
fitted on up to 4,000 rows. Times are CPU times on one thread. CatBoost's time per row falls with
the number of rows in a call, so it is measured for 200 rows and for 1,000; that of `explain` does
not, and is measured for 200 held-out rows.

The agreements are the percentages of those rows that have the same set of top four reasons as with
another seed, and, for the first 40 rows, as a converged estimate from 128 permutations of each
background row. With `--models`, fitted models are kept there and reused by the next run.
"""

import pickle
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd
from catboost import CatBoostClassifier, CatBoostRegressor, Pool
from common import extension, make_parser, read_manifest, write_results

from tabular_ext.predictor import Predictor

DATASETS = (
    'credit-g',
    'online_shoppers_intention',
    'churn',
    'jm1',
    'customer_satisfaction_in_airline',
)
MAX_TRAIN_ROW_COUNT = 4000
EXPLAINED_ROW_COUNT = 200
LARGE_CALL_ROW_COUNT = 1000
CONVERGED_ROW_COUNT = 40
CONVERGED_PERMUTATION_COUNT = 128


def measure_cpu_time(function, *args, **kwargs):
    "Return the result of a call, and its CPU time in milliseconds."
    start_time = time.process_time()
    result = function(*args, **kwargs)
    return result, 1000 * (time.process_time() - start_time)


def compute_agreement(reasons, other_reasons, is_ordered=False):
    "Return the percentage of the rows of `other_reasons` that have the same reasons."
    names, other_names = (
        table.filter(regex='^reason_').to_numpy(str) for table in (reasons, other_reasons)
    )
    if not is_ordered:
        names, other_names = np.sort(names), np.sort(other_names)
    return 100 * (names[: len(other_names)] == other_names).all(1).mean()


def make_pool(df, entry):
    x = df.drop(columns=entry['target'])
    x[entry['cat_cols']] = x[entry['cat_cols']].astype(object).map(str)
    y = df[entry['target']]
    return Pool(x, y if entry['task'] == 'regression' else y.astype(str), entry['cat_cols'])


def load_models(train_df, entry, directory):
    "Return a `Predictor` and a CatBoost model, which are fitted unless `directory` has them."
    onnx_path = directory.resolve() / f'{entry["name"]}.onnx'
    catboost_path = onnx_path.with_suffix('.pkl')
    is_regression = entry['task'] == 'regression'
    if not onnx_path.exists():
        task = 'regression' if is_regression else 'classification'
        learn = extension.fit_tabular(train_df, entry['target'], task=task, verbose=False)
        learn.export_onnx(onnx_path)
    if not catboost_path.exists():
        estimator_class = CatBoostRegressor if is_regression else CatBoostClassifier
        estimator = estimator_class(verbose=False, allow_writing_files=False)
        catboost_path.write_bytes(pickle.dumps(estimator.fit(make_pool(train_df, entry))))
    return Predictor(onnx_path, n_threads=1), pickle.loads(catboost_path.read_bytes())


def measure_dataset(data_directory, entry, model_directory):
    names = [*entry['cat_cols'], *entry['cont_cols'], entry['target']]
    df = pd.read_parquet(data_directory / entry['file'], columns=names)
    df = df.sample(frac=1, random_state=0)
    rows = df[:EXPLAINED_ROW_COUNT]
    train_df = df[EXPLAINED_ROW_COUNT:][:MAX_TRAIN_ROW_COUNT]
    predictor, catboost = load_models(train_df, entry, model_directory)
    reasons, explain_time = measure_cpu_time(predictor.explain, rows)
    record = {
        'dataset': entry['name'],
        'column_count': len(predictor.encoding.used_columns),
        'time_per_row_ms': explain_time / len(rows),
    }
    for row_count in (EXPLAINED_ROW_COUNT, LARGE_CALL_ROW_COUNT):
        pool = make_pool(df[:row_count], entry)
        values, catboost_time = measure_cpu_time(
            catboost.get_feature_importance, pool, type='ShapValues', thread_count=1
        )
        relative_time = record['time_per_row_ms'] / (catboost_time / len(values))
        record[f'relative_time_{row_count}_rows'] = relative_time

    reseeded = predictor.explain(rows, seed=1)
    converged = predictor.explain(
        rows[:CONVERGED_ROW_COUNT], n_orders=CONVERGED_PERMUTATION_COUNT, seed=2
    )
    return record | {
        'seed_agreement_percent': compute_agreement(reasons, reseeded),
        'ordered_seed_agreement_percent': compute_agreement(reasons, reseeded, is_ordered=True),
        'converged_agreement_percent': compute_agreement(reasons, converged),
    }


def main():
    parser = make_parser(__doc__)
    parser.add_argument('--datasets', nargs='+', default=DATASETS, help='the dataset names')
    parser.add_argument('--models', type=Path, help='an existing directory for the fitted models')
    args = parser.parse_args()
    manifest = read_manifest(args.data_directory)
    with tempfile.TemporaryDirectory() as directory:
        records = [
            measure_dataset(args.data_directory, manifest[name], args.models or Path(directory))
            for name in args.datasets
        ]
    write_results(records, args.output_directory, 'reasons')


if __name__ == '__main__':
    main()
