"""Measure the test error and CPU time of `fit_tabular` and of untuned baselines, on one thread.

    python benchmarks/suite.py DATA_DIRECTORY --seed-count 2

Writes `suite.csv`, with one row per model, dataset and seed. The error is RMSE for regression,
1 - AUC for binary classification and log loss for multiclass classification. The time covers
fitting and prediction. The models `realmlp` and `tabm` need the `slow_benchmark` extra.
"""

import time
from functools import partial
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd
import torch
from common import (
    PROCS,
    extension,
    make_parser,
    read_manifest,
    suppress_stdout,
    upstream,
    write_results,
)
from sklearn.metrics import log_loss, roc_auc_score
from sklearn.model_selection import KFold, train_test_split

MAX_SPLIT_ROW_COUNT = 10_000


def encode_target(df, entry):
    "Return the target as floats for regression, and as class indices otherwise."
    target = df[entry['target']]
    if entry['task'] == 'regression':
        return target.to_numpy(float)
    return pd.factorize(target, sort=True)[0]


def load_split(data_directory, entry, use_all_rows=False):
    """Return `x_train`, `y_train`, `x_test` and `y_test`.

    A dataset with a column `is_test` is split by it, and has pandas categories, as in TabArena. Any
    other has strings, and is split 70/30 with at most `MAX_SPLIT_ROW_COUNT` rows on each side or,
    if `use_all_rows`, 80/20 with no limit.
    """
    df = pd.read_parquet(data_directory / entry['file'])
    categorical = df[entry['cat_cols']]
    # The models name the target `y`.
    continuous = df[entry['cont_cols']].astype(float).rename(columns={'y': 'y_feature'})
    y = encode_target(df, entry)
    if 'is_test' in df:
        x = categorical.astype('category').join(continuous)
        is_test = df['is_test'].to_numpy()
        return x[~is_test], y[~is_test], x[is_test], y[is_test]

    x = categorical.astype('string').fillna('(missing)').astype(object).join(continuous)
    permutation = np.random.RandomState(0).permutation(len(df))
    test_count = len(df) // 5 if use_all_rows else min(MAX_SPLIT_ROW_COUNT, int(len(df) * 0.3))
    test_indices, train_indices = np.split(permutation, [test_count])
    if not use_all_rows:
        train_indices = train_indices[:MAX_SPLIT_ROW_COUNT]
    x_train = x.iloc[train_indices].reset_index(drop=True)
    x_test = x.iloc[test_indices].reset_index(drop=True)
    return x_train, y[train_indices], x_test, y[test_indices]


def split_validation(x, seed):
    "Return the training and validation row indices of a random 80/20 split."
    return train_test_split(np.arange(len(x)), test_size=0.2, random_state=seed)


def compute_log_loss(y, probabilities):
    normalized = probabilities / probabilities.sum(1, keepdims=True)
    return log_loss(y, normalized, labels=range(probabilities.shape[1]))


def compute_error(task, y, predictions):
    "Return RMSE, 1 - AUC or log loss, for the `task` regression, binary or multiclass."
    if task == 'regression':
        return np.sqrt(np.mean((y - predictions.ravel()) ** 2))
    if task == 'binary':
        return 1 - roc_auc_score(y, predictions[:, 1])
    return compute_log_loss(y, predictions)


def fit_ensemble(x, y, is_regression, **options):
    "Call `fit_tabular` with an explicit task, and return the learner."
    task = 'regression' if is_regression else 'classification'
    return extension.fit_tabular(x.assign(y=y), 'y', task, verbose=False, **options)


def predict_with_extension(model, x, is_regression):
    "Return the values or class probabilities that a learner or a `Predictor` predicts."
    first_column = 0 if is_regression else 1  # A classifier's first column is the label.
    return model.predict_df(x).iloc[:, first_column:].to_numpy(float)


def predict_with_estimator(estimator, x, is_regression):
    "Return the values or class probabilities that a scikit-learn estimator predicts."
    return estimator.predict(x) if is_regression else estimator.predict_proba(x)


def run_fit_tabular(x, y, x_test, is_regression, seed, **options):
    learn = fit_ensemble(x, y, is_regression, seed=seed, **options)
    return predict_with_extension(learn, x_test, is_regression)


def run_catboost(x, y, x_test, is_regression, seed, split=None):
    from catboost import CatBoostClassifier, CatBoostRegressor

    # CatBoost rejects a missing category.
    as_strings = dict.fromkeys(x.select_dtypes('category'), 'string')
    x, x_test = (
        frame.astype(as_strings).fillna(dict.fromkeys(as_strings, '(missing)'))
        for frame in (x, x_test)
    )
    train_indices, valid_indices = split or split_validation(x, seed)
    estimator_class = CatBoostRegressor if is_regression else CatBoostClassifier
    estimator = estimator_class(
        cat_features=list(x.select_dtypes(exclude='number')),
        random_seed=seed,
        thread_count=1,
        verbose=False,
        allow_writing_files=False,
    )
    eval_set = x.iloc[valid_indices], y[valid_indices]
    estimator.fit(x.iloc[train_indices], y[train_indices], eval_set=eval_set)
    return predict_with_estimator(estimator, x_test, is_regression)


def run_bagged_catboost(x, y, x_test, is_regression, seed):
    splits = KFold(8, shuffle=True, random_state=seed).split(x)
    return np.mean([run_catboost(x, y, x_test, is_regression, seed, split) for split in splits], 0)


def run_lightgbm(x, y, x_test, is_regression, seed, **options):
    from lightgbm import LGBMClassifier, LGBMRegressor, early_stopping

    # Both splits need the same category codes, and LightGBM rejects some column names.
    x_all = pd.concat([x, x_test]).astype(dict.fromkeys(x.select_dtypes(object), 'category'))
    x_all = x_all.set_axis([f'x{index}' for index in range(x.shape[1])], axis=1)
    train_indices, valid_indices = split_validation(x, seed)
    estimator_class = LGBMRegressor if is_regression else LGBMClassifier
    estimator = estimator_class(
        learning_rate=0.05, n_estimators=2000, random_state=seed, n_jobs=1, verbose=-1
    )
    estimator.set_params(**options).fit(
        x_all.iloc[train_indices],
        y[train_indices],
        eval_set=[(x_all.iloc[valid_indices], y[valid_indices])],
        callbacks=[early_stopping(50, verbose=False)],
    )
    return predict_with_estimator(estimator, x_all[len(x) :], is_regression)


def run_fastai(x, y, x_test, is_regression, seed):
    upstream.set_seed(seed)
    mean, std = (y.mean(), y.std()) if is_regression else (0, 1)
    cat_names = list(x.select_dtypes(object))
    train_indices, valid_indices = split_validation(x, seed)
    # fastai raises an error for a missing value in a column that had none in the training rows.
    medians = x.iloc[train_indices].select_dtypes(float).dropna(axis=1).median()
    x, x_test = x.fillna(medians), x_test.fillna(medians)
    dls = upstream.TabularDataLoaders.from_df(
        x.assign(y=(y - mean) / std if is_regression else y),
        procs=PROCS,
        cat_names=list(cat_names),
        cont_names=list(x.columns.drop(cat_names)),
        y_names='y',
        valid_idx=list(valid_indices),
        y_block=None if is_regression else upstream.CategoryBlock(),
    )
    with TemporaryDirectory() as model_directory, suppress_stdout():
        learn = upstream.tabular_learner(dls, path=model_directory)
        learn.fit_one_cycle(20, 3e-3, cbs=upstream.SaveModelCallback())
        predictions, _ = learn.get_preds(dl=dls.test_dl(x_test))
    return predictions.double().numpy() * std + mean


def run_pytabkit(x, y, x_test, is_regression, seed, name, classifier_options=None, **options):
    import pytabkit

    if not is_regression:
        options |= {'val_metric_name': 'cross_entropy', **(classifier_options or {})}
    estimator_class = getattr(pytabkit, name + ('_Regressor' if is_regression else '_Classifier'))
    estimator = estimator_class(
        device='cpu', n_threads=1, random_state=seed, verbosity=0, **options
    )
    medians = x.select_dtypes(float).median()
    estimator.fit(x.fillna(medians), y, cat_col_names=list(x.select_dtypes(object)))
    return predict_with_estimator(estimator, x_test.fillna(medians), is_regression)


# Each function fits on `x` and `y`, and returns the values or class probabilities for `x_test`.
MODELS = {
    'fit_tabular': run_fit_tabular,
    'catboost': run_catboost,
    'lightgbm': run_lightgbm,
    'fastai': run_fastai,
    'catboost_bagged': run_bagged_catboost,
    'realmlp': partial(run_pytabkit, name='RealMLP_TD', classifier_options={'use_ls': False}),
    'tabm': partial(run_pytabkit, name='TabM_D', num_emb_type='pwl'),
}
DEFAULT_MODELS = ['fit_tabular', 'catboost', 'lightgbm', 'fastai']


def measure_model(model, data_directory, entry, seed, use_all_rows=False, **options):
    "Fit one of `MODELS` on a dataset, and return its test error and CPU time."
    x, y, x_test, y_test = load_split(data_directory, entry, use_all_rows)
    task = entry['task']
    start_time = time.process_time()
    predictions = MODELS[model](x, y, x_test, task == 'regression', seed, **options)
    record = {
        'model': model,
        'dataset': entry['name'],
        'seed': seed,
        'cpu_time_s': round(time.process_time() - start_time, 2),
        'error': compute_error(task, y_test, predictions),
        'log_loss': compute_log_loss(y_test, predictions) if task == 'binary' else np.nan,
    }
    print(*record.values(), flush=True)
    return record


def print_ratios_to_catboost(results):
    "Print each metric's geometric mean over seeds divided by CatBoost's, and a summary per model."
    metrics = results.set_index(['model', 'dataset'])[['error', 'cpu_time_s', 'log_loss']]
    log_means = np.log(metrics).groupby(['model', 'dataset']).mean()
    log_ratios = log_means - log_means.loc['catboost']
    log_summary = log_ratios.groupby('model').agg(['mean', 'median', 'max'])
    for table in (log_ratios, log_summary):
        print(np.exp(table).round(3).to_string())


def main():
    parser = make_parser(__doc__)
    parser.add_argument(
        '--models', nargs='+', choices=MODELS, default=DEFAULT_MODELS, help='models to run'
    )
    parser.add_argument('--datasets', nargs='+', help='dataset names (default: all)')
    parser.add_argument(
        '--seed-count', type=int, default=3, help='seeds for fit_tabular; each baseline has one'
    )
    parser.add_argument('--all-rows', action='store_true', help='use all rows, split 80/20')
    args = parser.parse_args()
    torch.set_num_threads(1)
    manifest = read_manifest(args.data_directory)
    names = args.datasets or manifest
    records = [
        measure_model(model, args.data_directory, manifest[name], seed, args.all_rows)
        for name in names
        for model in args.models
        for seed in range(args.seed_count if model == 'fit_tabular' else 1)
    ]
    write_results(records, args.output_directory, 'suite', significant_digits=6)
    if 'catboost' in args.models:
        print_ratios_to_catboost(pd.DataFrame(records))


if __name__ == '__main__':
    main()
