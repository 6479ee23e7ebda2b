"""Measure the time of permutation importance, on Adult and one thread.

    python benchmarks/interpretation.py DATA_DIRECTORY

Writes `interpretation.csv`. The baseline for `importance` is the same permutation loop over
fastai's `get_preds`. The fit time is recorded for comparison.
"""

import time
from functools import partial

import torch
from common import (
    build_learners,
    extension,
    load_dataset,
    make_parser,
    measure_time,
    print_environment,
    suppress_stdout,
    write_results,
)

VALID_ROW_COUNT = 6512
REPEAT_COUNT = 5


def run_permutation_loop(learn, valid_df, columns):
    "Compute the losses that permutation importance needs, with fastai's interface only."
    for column in columns * REPEAT_COUNT:
        permuted_df = valid_df.assign(**{column: valid_df[column].sample(frac=1).to_numpy()})
        learn.get_preds(dl=learn.dls.test_dl(permuted_df), with_loss=True)


def main():
    args = make_parser(__doc__).parse_args()
    torch.set_num_threads(1)
    print_environment()
    df, loader_options = load_dataset(args.data_directory, 'adult')
    loader_options['valid_idx'] = range(len(df) - VALID_ROW_COUNT, len(df))
    fastai_learner, learner = build_learners(df, loader_options)
    with suppress_stdout():
        fastai_learner.fit_one_cycle(1)
        learner_fit_time = measure_time(partial(learner.fit_one_cycle, 3))
        start_time = time.perf_counter()
        ensemble = extension.fit_tabular(df, 'salary')
        ensemble_fit_time = time.perf_counter() - start_time

    columns = [*loader_options['cat_names'], *loader_options['cont_names']]
    baseline_job = partial(run_permutation_loop, fastai_learner, df[-VALID_ROW_COUNT:], columns)
    records = []
    for model, learn, fit_time in [
        ('tabular_learner, 3 epochs', learner, learner_fit_time),
        ('fit_tabular', ensemble, ensemble_fit_time),
    ]:
        interpretation = extension.TabularInterpretation.from_learner(learn)
        baseline_time = measure_time(baseline_job)
        importance_time = measure_time(
            partial(interpretation.importance, n_repeats=REPEAT_COUNT, max_rows=VALID_ROW_COUNT)
        )
        records.append(
            {
                'model': model,
                'importance_time_s': importance_time,
                'importance_speedup': baseline_time / importance_time,
                'fit_time_s': fit_time,
            }
        )
    write_results(records, args.output_directory, 'interpretation')


if __name__ == '__main__':
    main()
