"""Measure the inference latency of `Predictor` on raw values, against fastai and CatBoost.

    python benchmarks/serving.py DATA_DIRECTORY [--single-row NAME ...]

Needs the dataset `adult`. Writes `serving.csv`, with the time on one thread (minimum of five runs)
and the speedup over the baseline for four workloads: `row` (`predict_row`), `dataframe` (a one-row
DataFrame), `batch` (per row of a large DataFrame) and `cold_start` (process start to prediction).
`raw_graph_speedup` compares a `raw_inputs` graph in a bare session with `predict_df`, on the batch.
With `--single-row`, it measures only `row`, on the named datasets, and writes `serving_row.csv`.
"""

import os
import subprocess
import sys
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import onnxruntime
import torch
from catboost import CatBoostClassifier, CatBoostRegressor
from common import (
    build_learners,
    extension,
    get_non_numeric_columns,
    load_dataset,
    make_parser,
    make_repeated_job,
    make_synthetic_dataset,
    measure_min_times,
    print_environment,
    read_manifest,
    suppress_stdout,
    write_results,
)

from tabular_ext.predictor import Predictor

CALL_COUNT = 100
RUN_COUNT = 5
ADULT_BATCH_ROW_COUNT = 100_000
WIDE_TRAIN_ROW_COUNT = 2000
WIDE_BATCH_ROW_COUNT = 20_000


def make_subprocess_job(*script_lines):
    environment = os.environ | {'OMP_NUM_THREADS': '1'}
    command = [sys.executable, '-c', '\n'.join(script_lines)]
    return partial(subprocess.run, command, check=True, capture_output=True, env=environment)


def measure_predictor(model_path, batch_df, baseline_jobs):
    "Return the time and speedup columns. A workload that `baseline_jobs` lacks is not measured."
    predictor = Predictor(model_path, n_threads=1)
    (row,) = batch_df[:1].to_dict('records')
    row_job = make_repeated_job(CALL_COUNT, predictor.predict_row, row)
    dataframe_job = make_repeated_job(CALL_COUNT, predictor.predict_df, batch_df[:1])
    cold_start_job = make_subprocess_job(
        'from tabular_ext.predictor import Predictor',
        f'Predictor({str(model_path)!r}, 1).predict_row({row})',
    )
    columns = {}
    for workload, job, unit, scale in [
        ('row', row_job, 'ms', 1e3 / CALL_COUNT),
        ('dataframe', dataframe_job, 'ms', 1e3 / CALL_COUNT),
        ('batch', partial(predictor.predict_df, batch_df), 'us', 1e6 / len(batch_df)),
        ('cold_start', cold_start_job, 's', 1),
    ]:
        scaled_time = speedup = None
        if workload in baseline_jobs:
            jobs = {'baseline': baseline_jobs[workload], 'tabular_ext': job}
            times = measure_min_times(jobs, RUN_COUNT)
            scaled_time = scale * times['tabular_ext']
            speedup = times['baseline'] / times['tabular_ext']
        columns |= {f'{workload}_time_{unit}': scaled_time, f'{workload}_speedup': speedup}
    return columns


def measure_raw_graph(model_path, batch_df):
    "Return the time and speedup columns of a file with raw inputs, in a bare session."
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(model_path, options)
    inputs = {
        value.name: batch_df[value.name].to_numpy(object if 'string' in value.type else float)
        for value in session.get_inputs()
    }
    jobs = {
        'graph': partial(session.run, None, inputs),
        'predictor': partial(Predictor(model_path, n_threads=1).predict_df, batch_df),
    }
    times = measure_min_times(jobs, RUN_COUNT)
    return {
        'raw_graph_time_us': 1e6 * times['graph'] / len(batch_df),
        'raw_graph_speedup': times['predictor'] / times['graph'],
    }


def compare_with_fastai(df, loader_options, batch_df, model_directory):
    "Return the record of a `TabularModel` on Adult."
    fastai_learner, learner = build_learners(df, loader_options)
    with suppress_stdout():
        fastai_learner.fit(1)
        learner.fit(1)
    fastai_path, model_path = model_directory / 'fastai.pkl', model_directory / 'model.onnx'
    fastai_learner.export(fastai_path)
    learner.export_onnx(model_path)

    def predict_batch():
        dl = fastai_learner.dls.test_dl(batch_df, bs=1024)
        return fastai_learner.get_preds(dl=dl, with_decoded=True)

    row = batch_df.iloc[0]
    baseline_jobs = {
        'row': make_repeated_job(CALL_COUNT, fastai_learner.predict, row),
        'batch': predict_batch,
        'cold_start': make_subprocess_job(
            'from fastai.tabular.all import *',
            f'load_learner({str(fastai_path)!r}).predict(pd.Series({row.to_dict()}))',
        ),
    }
    labels = {'dataset': 'Adult', 'model': 'TabularModel', 'baseline': 'fastai'}
    return labels | measure_predictor(model_path, batch_df, baseline_jobs)


def make_catboost_jobs(x, y, batch_df, model_directory):
    "Fit CatBoost with the first 20% of the rows for validation, and return a job per workload."
    is_regression = y.dtype.kind == 'f'
    estimator_class = CatBoostRegressor if is_regression else CatBoostClassifier
    estimator = estimator_class(
        cat_features=get_non_numeric_columns(x), verbose=False, allow_writing_files=False
    )
    valid_count = len(x) // 5
    estimator.fit(x[valid_count:], y[valid_count:], eval_set=(x[:valid_count], y[:valid_count]))
    model_path = model_directory / 'catboost.cbm'
    estimator.save_model(model_path)

    predict_method = estimator.predict if is_regression else estimator.predict_proba
    predict = partial(predict_method, thread_count=1)
    (row,) = batch_df[:1].to_dict('records')
    row_values = list(row.values())
    class_name = estimator_class.__name__
    return {
        'row': make_repeated_job(CALL_COUNT, predict, row_values),
        'dataframe': make_repeated_job(CALL_COUNT, predict, batch_df[:1]),
        'batch': partial(predict, batch_df),
        'cold_start': make_subprocess_job(
            f'from catboost import {class_name}',
            f'{class_name}().load_model({str(model_path)!r}).predict({row_values})',
        ),
    }


def compare_with_catboost(dataset_name, x, y, batch_df, model_directory, is_single_row=False):
    "Yield the records of the `fit_tabular` ensemble and of its distilled model."
    baseline_jobs = make_catboost_jobs(x, y, batch_df, model_directory)
    if is_single_row:
        baseline_jobs = {'row': baseline_jobs['row']}
    learn = extension.fit_tabular(x.join(y), y.name, verbose=False)
    model_path = model_directory / 'model.onnx'
    for model, is_compact in [('fit_tabular', False), ('fit_tabular, compact', True)]:
        learn.export_onnx(model_path, compact=is_compact)
        labels = {'dataset': dataset_name, 'model': model, 'baseline': 'CatBoost'}
        record = labels | measure_predictor(model_path, batch_df, baseline_jobs)
        if not is_single_row:
            learn.export_onnx(model_path, compact=is_compact, raw_inputs=True)
            record |= measure_raw_graph(model_path, batch_df)
        yield record


def compare_single_rows(data_directory, dataset_name):
    "Yield the records of the first row of a dataset, whose missing numbers stay missing."
    df, loader_options = load_dataset(data_directory, dataset_name)
    y = df.pop(loader_options['y_names'])
    is_regression = read_manifest(data_directory)[dataset_name]['task'] == 'regression'
    y = y.astype(float if is_regression else str)
    names = get_non_numeric_columns(df)
    df[names] = df[names].astype(object).fillna('missing').astype(str)
    with TemporaryDirectory() as directory:
        yield from compare_with_catboost(
            dataset_name, df, y, df, Path(directory), is_single_row=True
        )


def main():
    parser = make_parser(__doc__)
    parser.add_argument('--single-row', nargs='+', metavar='NAME', help='names of datasets')
    args = parser.parse_args()
    torch.set_num_threads(1)
    print_environment()
    if args.single_row:
        records = [
            {key: value for key, value in record.items() if value is not None}
            for name in args.single_row
            for record in compare_single_rows(args.data_directory, name)
        ]
        write_results(records, args.output_directory, 'serving_row')
        return
    df, loader_options = load_dataset(args.data_directory, 'adult')
    fill_values = dict.fromkeys(loader_options['cat_names'], 'missing')
    adult_x = df.drop(columns='salary').fillna(fill_values)
    adult_batch = adult_x.dropna().sample(ADULT_BATCH_ROW_COUNT, replace=True, random_state=0)

    wide_df = make_synthetic_dataset(WIDE_TRAIN_ROW_COUNT + WIDE_BATCH_ROW_COUNT, 400, 100, 5)
    wide_y = wide_df.pop('y')[:WIDE_TRAIN_ROW_COUNT]
    wide_x, wide_batch = wide_df[:WIDE_TRAIN_ROW_COUNT], wide_df[WIDE_TRAIN_ROW_COUNT:]
    with TemporaryDirectory() as directory:
        model_directory = Path(directory)
        records = [
            compare_with_fastai(df, loader_options, adult_batch, model_directory),
            *compare_with_catboost('Adult', adult_x, df.salary, adult_batch, model_directory),
            *compare_with_catboost('500 columns', wide_x, wide_y, wide_batch, model_directory),
        ]
    write_results(records, args.output_directory, 'serving')


if __name__ == '__main__':
    main()
