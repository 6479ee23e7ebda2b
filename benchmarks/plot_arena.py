"""Plot the Elo rating against the training time, for the README and the benchmarks page.

    python benchmarks/plot_arena.py

Reads `benchmarks/results/arena.csv`, which `arena.py` writes, and overwrites `nbs/arena.png`.
"""

from pathlib import Path

import matplotlib.pyplot as plt
import pandas as pd

PROJECT_DIRECTORY = Path(__file__).resolve().parent.parent
METHOD_LABELS = {
    'fit_tabular, effort 1': 'fit_tabular',
    'TABICLV2 (default)': 'TabICLv2, pretrained',
    'REALMLP_GPU (tuned + ensemble)': 'RealMLP, tuned + ensemble',
    'AutoGluon 1.4 (best, 4h)': 'AutoGluon 1.4, four hours',
    'TABM_GPU (tuned + ensemble)': 'TabM, tuned + ensemble',
    'CAT (tuned + ensemble)': 'CatBoost, tuned + ensemble',
    'CAT (default)': 'CatBoost',
    'GBM (default)': 'LightGBM',
    'FASTAI (default)': 'fastai',
}


def main():
    results_path = PROJECT_DIRECTORY / 'benchmarks/results/arena.csv'
    leaderboard = pd.read_csv(results_path, index_col='method')
    figure, axes = plt.subplots(figsize=(7.5, 3.8), layout='constrained')
    axes.scatter(leaderboard.median_time_s, leaderboard.elo, s=10, color='lightgray')
    for method, label in METHOD_LABELS.items():
        point = leaderboard.median_time_s[method], leaderboard.elo[method]
        color = 'C3' if label.startswith('fit_tabular') else 'C0'
        axes.scatter(*point, color=color)
        axes.annotate(label, point, (6, -3), textcoords='offset points', size=8, color=color)
    axes.set(xscale='log', xlim=(0.5, 1e6), ylim=(900, 1760))
    axes.set(xlabel='Median training time over datasets (s)', ylabel='Elo rating')
    axes.set_title('First fold of 21 TabArena datasets; gray points are other methods', size=10)
    figure.savefig(PROJECT_DIRECTORY / 'nbs/arena.png', dpi=100, metadata={'Software': None})


if __name__ == '__main__':
    main()
