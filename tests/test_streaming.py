"Out-of-core training from Parquet files."

import numpy as np
import pandas as pd
import pytest
import torch
from helpers import PROCS, compute_accuracy, make_dataframe
from torch.testing import assert_close

from tabular_ext.all import (
    InputError,
    TabularDataLoaders,
    TabularProc,
    accuracy,
    load_learner,
    tabular_learner,
)


@pytest.fixture(autouse=True)
def use_small_chunks(monkeypatch):
    monkeypatch.setattr('tabular_ext.io.parquet.get_chunk_row_count', lambda column_count: 500)
    monkeypatch.setattr('tabular_ext.data.table._CHUNK_ELEMENT_COUNT', 10_000)


def write_parquet_parts(df, directory, part_count=3):
    directory.mkdir()
    for part_index, row_indices in enumerate(np.array_split(np.arange(len(df)), part_count)):
        df.iloc[row_indices].to_parquet(directory / f'part{part_index}.parquet')
    return directory


def collect_targets(dl):
    return torch.cat([y for *_, y in dl]).flatten().long().tolist()


def test_epoch_yields_each_row_once_and_seed_determines_split(tmp_path):
    df = make_dataframe(row_count=9000).assign(y=np.arange(9000.0))

    def load_parts(part_count, seed):
        directory = write_parquet_parts(df, tmp_path / str(part_count), part_count)
        return TabularDataLoaders.from_parquet(directory, y_names='y', seed=seed, drop_last=False)

    dls = load_parts(3, seed=0)
    same_seed_dls = load_parts(1, seed=0)
    other_seed_dls = load_parts(2, seed=1)
    first_epoch, second_epoch = collect_targets(dls.train), collect_targets(dls.train)
    assert first_epoch != second_epoch
    for train_indices in (first_epoch, second_epoch):
        assert sorted(train_indices + collect_targets(dls.valid)) == list(range(9000))
    valid_indices = collect_targets(dls.valid)
    assert valid_indices == collect_targets(same_seed_dls.valid)
    assert valid_indices != collect_targets(other_seed_dls.valid)
    assert len(dls.valid_ds) == pytest.approx(1800, abs=120)
    assert_close(dls.valid.one_batch(), dls.test_dl(df.iloc[valid_indices]).one_batch())


@pytest.mark.parametrize('procs', [None, PROCS])
def test_target_sorted_dataset_trains_and_exports(tmp_path, procs):
    df = make_dataframe('x', row_count=20_000).sort_values('y')
    df.iloc[[7, 8, 9, 10], 0] = 'rare'
    df.iloc[-1, -1] = 'maybe'
    dls = TabularDataLoaders.from_parquet(
        write_parquet_parts(df, tmp_path / 'parts'), y_names='y', procs=procs, bs=256
    )
    assert 'rare' in dls.train_ds.encoding.cats[0].classes
    assert 'maybe' in dls.vocab
    assert all(0.3 < (y == dls.vocab.o2i['no']).float().mean() < 0.7 for *_, y in dls.train)
    learn = tabular_learner(dls, layers=[16], metrics=accuracy)
    learn.fit_one_cycle(2, 1e-2)
    assert learn.final_record[-1] > 0.97
    assert len(learn.get_preds()[0]) == len(dls.valid_ds)
    learn.show_results()
    learn.export()
    assert compute_accuracy(load_learner('export.pkl'), df) > 0.97


def test_custom_proc_is_applied_to_every_chunk(tmp_path):
    class AddPrefix(TabularProc):
        def encodes(self, to):
            to['g'] = 'category ' + to['g'].astype(str)

    dls = TabularDataLoaders.from_parquet(
        write_parquet_parts(make_dataframe(row_count=3000), tmp_path / 'parts'),
        y_names='y',
        procs=[AddPrefix, *PROCS],
    )
    assert dls.classes['g'] == ['#na#', *(f'category {g}' for g in 'abcd')]
    assert all(x_cat.all() for x_cat, *_ in dls.valid)


@pytest.mark.parametrize('corruption', ['footer', 'pages', 'columns', 'values'])
def test_corrupt_part_error_names_file(tmp_path, corruption):
    directory = write_parquet_parts(make_dataframe(row_count=30_000), tmp_path / 'parts')
    path = directory / 'part1.parquet'
    content = path.read_bytes()
    df = pd.read_parquet(path)
    if corruption == 'footer':
        path.write_bytes(content[:-100])
    elif corruption == 'pages':
        path.write_bytes(content[:4] + bytes(2000) + content[2004:])
    elif corruption == 'columns':
        df.drop(columns='z').to_parquet(path)
    else:
        df.assign(x=['oops'] + ['1.5'] * (len(df) - 1)).to_parquet(path)
    with pytest.raises(InputError, match=r'part1\.parquet'):
        TabularDataLoaders.from_parquet(directory, y_names='y')


def test_rare_binary_values_and_partition_columns_are_detected(tmp_path):
    df = (
        make_dataframe(row_count=30_000)
        .assign(flag=0, Y=0, g=lambda df: df.g.map({'a': 'New York', 'b': 'São Paulo', 'c': 'x/y'}))
        .drop(columns='y')
    )
    df.loc[[5, 6, 7], ['flag', 'Y']] = 1
    df.to_parquet(tmp_path / 'parts', partition_cols=['g'])
    dls = TabularDataLoaders.from_parquet(tmp_path / 'parts', y_names='y')
    assert (dls.vocab, dls.cont_names) == ([0, 1], ['x', 'z', 'flag'])
    assert set(dls.classes['g']) == {'#na#', '#missing#', 'New York', 'São Paulo', 'x/y'}
