"""Measure the test error of `fit_tabular` on 70 datasets, in a tuning half and a confirming half.

    python benchmarks/accuracy.py SUITE_DIRECTORY ARENA_DIRECTORY RDATASETS_DIRECTORY --half tuning

Choose defaults on the tuning half, and run the confirming half only to accept or reject them.
Replaces the rows of `accuracy.csv` that it measures, and prints each model's error and CPU time
relative to the other models' in that file. To record another commit, check it out and pass a
`--label`. The errors and times are those of `suite.py`.
"""

import zlib
from itertools import product
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from common import make_parser, read_manifest, write_results
from suite import MODELS, measure_model

COLLECTIONS = 'suite', 'arena', 'rdatasets'
HALVES = 'tuning', 'confirming'
# Datasets with the same source must be in the same half.
SOURCE_BY_DATASET = {
    'Amazon_employee_access': 'amazon_employee_access',
    'bank-marketing': 'bank_marketing',
    'Caravan': 'coil2000_insurance_policies',
    'concrete_compressive_strength': 'concrete',
    'houses': 'california_housing',
    'mlc_churn': 'churn',
    'online_shoppers_intention': 'online_shoppers',
    'students_dropout_and_academic_success': 'students_dropout',
}


def assign_halves(names):
    "Map each dataset name to its half. The sources alternate, in the order of their hashes."
    sources = {name: SOURCE_BY_DATASET.get(name, name) for name in names}
    sorted_sources = sorted(set(sources.values()), key=lambda source: zlib.crc32(source.encode()))
    return {name: HALVES[sorted_sources.index(source) % 2] for name, source in sources.items()}


def measure_datasets(args):
    "Yield one record for each selected dataset and seed."
    directories = {name: getattr(args, f'{name}_directory') for name in COLLECTIONS}
    entries = [
        (collection, entry)
        for collection, directory in directories.items()
        for entry in read_manifest(directory).values()
    ]
    halves = assign_halves(entry['name'] for _, entry in entries)
    for seed, (collection, entry) in product(args.seeds, entries):
        half = halves[entry['name']]
        if half in args.half:
            record = measure_model(args.model, directories[collection], entry, seed)
            record['model'] = args.label or args.model
            yield {'half': half, 'collection': collection} | record


def summarize_ratios(results, model):
    "Return the geometric mean and the maximum of `model`'s ratios to each other model, by half."
    keys = ['model', 'half', 'collection', 'dataset']
    log_means = np.log(results.set_index(keys)[['error', 'cpu_time_s']]).groupby(keys).mean()
    log_ratios = (log_means.loc[model] - log_means.drop(model)).dropna(how='all')
    return np.exp(log_ratios.groupby(['half', 'model']).agg(['mean', 'max']))


def main():
    parser = make_parser(__doc__, has_data_directory=False)
    for collection in COLLECTIONS:
        parser.add_argument(f'{collection}_directory', type=Path, help='data directory')
    parser.add_argument('--half', nargs='+', choices=HALVES, default=HALVES, help='halves to run')
    parser.add_argument('--model', choices=MODELS, default='fit_tabular', help='model to run')
    parser.add_argument('--label', help="the model's name in the results (default: --model)")
    parser.add_argument('--seeds', type=int, nargs='*', default=[0], help='seeds to fit')
    args = parser.parse_args()
    torch.set_num_threads(1)

    results = pd.DataFrame(measure_datasets(args))
    path = args.output_directory / 'accuracy.csv'
    if path.exists():
        results = pd.concat([pd.read_csv(path), results])
    results = results.drop_duplicates(['model', 'collection', 'dataset', 'seed'], keep='last')
    write_results(results.to_dict('records'), args.output_directory, 'accuracy', 6)
    print(summarize_ratios(results, args.label or args.model).round(3).to_string())


if __name__ == '__main__':
    main()
