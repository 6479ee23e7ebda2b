"""Compare components of the package with the library calls that could replace them, on one thread.

    python benchmarks/libraries.py

Writes `libraries.csv`: the library's time relative to the package's (minimum of five runs), or the
peak memory increase of both.

Permutation importance is not measured, because `sklearn.inspection.permutation_importance` cannot
replace it. That function scores all rows with one estimator. Here each row has its own fold, and
must be predicted only by the ensemble members that did not train on that fold.
"""

from pathlib import Path
from tempfile import TemporaryDirectory
from time import sleep

import numpy as np
import pyarrow.dataset
import torch
from common import (
    extension,
    make_parser,
    make_repeated_job,
    measure_min_times,
    measure_time_and_memory,
    print_environment,
    run_in_subprocess,
    write_results,
)
from sklearn.model_selection import StratifiedKFold
from torch.optim.swa_utils import AveragedModel, get_ema_multi_avg_fn

from tabular_ext.auto.cross_validation import assign_stratified_folds
from tabular_ext.io.parquet import ArrowReader

CALL_COUNT = 1000
FOLD_COUNT = 10
FOLD_ROW_COUNT = 1_000_000
PARAMETER_COUNT = 35_000  # About the size of `tabular_learner`'s model on Adult
PARQUET_ROW_COUNT = 6_000_000
CHUNK_ENCODING_TIME_S = 0.02


def make_fold_jobs():
    y = np.random.default_rng(0).integers(2, size=FOLD_ROW_COUNT)
    splitter = StratifiedKFold(FOLD_COUNT, shuffle=True)
    return {
        'library': lambda: list(splitter.split(y, y)),
        'tabular_ext': lambda: assign_stratified_folds(y, FOLD_COUNT),
    }


def make_ema_jobs():
    model = extension.TabularEnsemble([(10, 8)] * 8, n_cont=18, out_sz=2)
    update_ema = get_ema_multi_avg_fn(0.9)
    averaged_model = AveragedModel(model, multi_avg_fn=update_ema)
    ema_weights = [parameter.data.clone() for parameter in model.parameters()]
    return {
        'library': make_repeated_job(CALL_COUNT, lambda: averaged_model.update_parameters(model)),
        'tabular_ext': make_repeated_job(
            CALL_COUNT, lambda: update_ema(ema_weights, list(model.parameters()), None)
        ),
    }


def make_adam_jobs():
    parameter = torch.nn.Parameter(torch.zeros(PARAMETER_COUNT))
    parameter.grad = torch.ones(PARAMETER_COUNT)
    return {
        'library': make_repeated_job(CALL_COUNT, torch.optim.AdamW([parameter], fused=True).step),
        'tabular_ext': make_repeated_job(CALL_COUNT, extension.Adam([parameter], lr=1e-3).step),
    }


def measure_relative_times():
    "Yield one record per operation."
    for operation, library, make_jobs in [
        (
            f'{FOLD_COUNT} stratified folds of {FOLD_ROW_COUNT:,} rows',
            'sklearn.model_selection.StratifiedKFold',
            make_fold_jobs,
        ),
        ('EMA update of the weights', 'torch.optim.swa_utils.AveragedModel', make_ema_jobs),
        (f'Fused Adam step, {PARAMETER_COUNT:,} parameters', 'torch.optim.AdamW', make_adam_jobs),
    ]:
        times = measure_min_times(make_jobs(), run_count=5)
        yield {
            'operation': operation,
            'library': library,
            'library_relative_time': times['library'] / times['tabular_ext'],
        }


def read_with_scanner(path):
    batches = pyarrow.dataset.dataset(path).to_batches(batch_size=1 << 16)
    return (batch.to_pandas() for batch in batches)


def measure_reader_memory(read_chunks, path):
    "Return the peak memory increase in MB while iterating over `path`. Call it in a new process."

    def consume_chunks():
        for _ in read_chunks(path):
            sleep(CHUNK_ENCODING_TIME_S)  # A slow consumer lets a reader's readahead accumulate.

    _, memory_mb = measure_time_and_memory(consume_chunks)
    return memory_mb


def measure_parquet_readers():
    with TemporaryDirectory() as directory:
        path = Path(directory) / 'rows.parquet'
        extension.load_adult().sample(PARQUET_ROW_COUNT, replace=True).to_parquet(path, index=False)
        scanner_memory_mb = run_in_subprocess(measure_reader_memory, read_with_scanner, path)
        memory_mb = run_in_subprocess(measure_reader_memory, ArrowReader, path)
    return {
        'operation': f'Chunked Parquet read, {PARQUET_ROW_COUNT:,} rows',
        'library': 'pyarrow.dataset.Scanner',
        'library_memory_increase_mb': scanner_memory_mb,
        'memory_increase_mb': memory_mb,
    }


def main():
    args = make_parser(__doc__, has_data_directory=False).parse_args()
    torch.set_num_threads(1)
    print_environment()
    records = [*measure_relative_times(), measure_parquet_readers()]
    write_results(records, args.output_directory, 'libraries')


if __name__ == '__main__':
    main()
