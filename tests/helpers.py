"Synthetic data and training helpers that several test modules share."

import sysconfig
import warnings
from contextlib import contextmanager
from functools import partial
from pathlib import Path

import fastai.optimizer
import numpy as np
import pandas as pd
import torch
from fastai.tabular.all import Categorify, FillMissing, Normalize

from tabular_ext.all import TabularDataLoaders, tabular_learner
from tabular_ext.errors import TabularWarning

EXECUTABLE = Path(sysconfig.get_path('scripts')) / 'tabular-ext'
PROCS = [Categorify, FillMissing, Normalize]
PRICE_STD = 50_000


@contextmanager
def record_warnings():
    "Yield a list that holds the emitted `TabularWarning`s after the block."
    emitted = []
    with warnings.catch_warnings(record=True, action='always') as records:
        yield emitted
    # The garbage collector may add a `ResourceWarning` about an earlier test's objects.
    emitted += [record.message for record in records if isinstance(record.message, TabularWarning)]


def make_torch_adamw(**options):
    "Make an `opt_func` for torch's AdamW, wrapped in `OptimWrapper` if fastai (2.8) needs it."
    if hasattr(fastai.optimizer, 'OptimWrapper'):
        return partial(fastai.optimizer.OptimWrapper, opt=torch.optim.AdamW, **options)
    return partial(torch.optim.AdamW, **options)


def make_dataframe(signal_column='g', row_count=600, seed=0):
    """Make a table with categorical `g`, continuous `x` and `z`, and the binary target `y`.

    `y` is 'yes' or 'no', and is a deterministic function of `signal_column`.
    """
    rng = np.random.default_rng(seed)
    df = pd.DataFrame({'g': rng.choice(list('abcd'), row_count)})
    df['x'] = rng.normal(size=row_count)
    df['z'] = rng.normal(size=row_count)
    is_positive = df.g.isin(['a', 'c']) if signal_column == 'g' else df[signal_column] > 0
    return df.assign(y=np.where(is_positive, 'yes', 'no'))


def make_price_dataframe(row_count=600):
    "Make a table whose regression target `y` is linear in `x`, and far from standardized."
    df = make_dataframe(row_count=row_count)
    return df.assign(y=300_000 + PRICE_STD * df.x)


def make_dataloaders(df, **options):
    defaults = {'procs': PROCS, 'y_names': 'y', 'seed': 0}
    return TabularDataLoaders.from_df(df, **defaults | options)


def train_learner(df, epochs=12, **options):
    "Train a small `tabular_learner` on `df`. `options` go to `make_dataloaders`."
    learn = tabular_learner(make_dataloaders(df, **options), layers=[32, 16])
    learn.fit_one_cycle(epochs, 1e-2)
    return learn


def compute_accuracy(model, df):
    "Compute the accuracy on `df.y` of `model`, which is a learner or a `Predictor`."
    return (model.predict_df(df).y == df.y).mean()
