"""Compute the Elo rating of `fit_tabular` among TabArena's published methods, on the first fold.

    python benchmarks/arena.py DATA_DIRECTORY
    python benchmarks/arena.py DATA_DIRECTORY --effort 20 --seeds 0

Each dataset has a Boolean column `is_test`. DATA_DIRECTORY also contains `published.csv`, with the
columns `data` (the dataset name), `method`, `error` and `train_s`.

Updates `arena_fits.csv`, which has one row per dataset, effort and seed, and writes the ratings of
all its runs to `arena.csv`. `--seeds` with no value recomputes the ratings without fitting.
"""

import numpy as np
import pandas as pd
import torch
from common import make_parser, read_manifest, write_results
from scipy.optimize import minimize
from scipy.special import expit, log_expit
from suite import measure_model

ANCHOR_METHOD = 'RF (default)'
ANCHOR_ELO = 1000


def compute_elo_ratings(errors):
    "Fit a Bradley-Terry model to `errors` (datasets by methods), and return it on the Elo scale."
    differences = errors.to_numpy()[:, None] - errors.to_numpy()[:, :, None]
    win_counts = ((np.sign(differences) + 1) / 2).sum(0)  # A tie counts as half a win.

    def compute_loss_and_gradient(strengths):
        logits = strengths[:, None] - strengths
        negative_log_likelihood = -(win_counts * log_expit(logits)).sum()
        derivatives = win_counts * expit(-logits)
        return negative_log_likelihood, derivatives.sum(0) - derivatives.sum(1)

    strengths = minimize(compute_loss_and_gradient, np.zeros(len(win_counts)), jac=True).x
    ratings = pd.Series(strengths * 400 / np.log(10), errors.columns)
    return ratings - ratings[ANCHOR_METHOD] + ANCHOR_ELO


def build_leaderboard(fits, published):
    "Return one row per published method, and one per `effort` with the mean over its seeds."
    errors = published.pivot(index='dataset', columns='method', values='error')
    runs = [published.assign(elo=published.method.map(compute_elo_ratings(errors)))]
    for (effort, seed), run in fits.groupby(['effort', 'seed']):
        joined_errors = errors.join(run.set_index('dataset').error, how='inner')
        elo = compute_elo_ratings(joined_errors)['error']
        method = f'fit_tabular, effort {effort:g}'
        print(f'{method}, seed {seed}: Elo {elo:.0f}')
        runs.append(run.assign(method=method, elo=elo, train_s=run.cpu_time_s))

    results = pd.concat(runs)
    results['relative_error'] = results.error / results.dataset.map(errors['CAT (default)'])
    seed_means = results.groupby(['method', 'dataset'])[['elo', 'relative_error', 'train_s']].mean()
    leaderboard = seed_means.groupby('method').agg(
        elo=('elo', 'mean'),
        median_relative_error=('relative_error', 'median'),
        max_relative_error=('relative_error', 'max'),
        median_time_s=('train_s', 'median'),
    )
    return leaderboard.sort_values('elo', ascending=False).round(3).reset_index()


def main():
    parser = make_parser(__doc__)
    parser.add_argument('--effort', type=float, default=1, help='passed to fit_tabular')
    parser.add_argument('--seeds', type=int, nargs='*', default=[0, 1, 2], help='seeds to fit')
    args = parser.parse_args()
    torch.set_num_threads(1)

    fits_path = args.output_directory / 'arena_fits.csv'
    records = []
    if fits_path.exists():
        saved_fits = pd.read_csv(fits_path)
        is_replaced = (saved_fits.effort == args.effort) & saved_fits.seed.isin(args.seeds)
        records = saved_fits[~is_replaced].to_dict('records')
    for seed in args.seeds:
        for entry in read_manifest(args.data_directory).values():
            fit = measure_model('fit_tabular', args.data_directory, entry, seed, effort=args.effort)
            keys = 'dataset', 'seed', 'error', 'cpu_time_s'
            records.append({'effort': args.effort} | {key: fit[key] for key in keys})
    write_results(records, args.output_directory, 'arena_fits', significant_digits=6)

    published = pd.read_csv(args.data_directory / 'published.csv')
    published = published.rename(columns={'data': 'dataset'})
    leaderboard = build_leaderboard(pd.read_csv(fits_path), published)
    write_results(
        leaderboard.to_dict('records'), args.output_directory, 'arena', significant_digits=9
    )


if __name__ == '__main__':
    main()
