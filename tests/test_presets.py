"The presets for correlated columns and repeated rows, and early stopping by sub-ensemble."

from copy import deepcopy

import numpy as np
import pandas as pd
import pytest
import torch
from pandas.testing import assert_frame_equal

from tabular_ext.all import Callback, fit_tabular
from tabular_ext.predictor import Predictor


def make_correlated_dataframe(row_count, seed):
    "Make columns that share one large factor. `y` is their small difference."
    rng = np.random.default_rng(seed)
    offsets = rng.normal(size=(row_count, 4))
    df = pd.DataFrame(rng.normal(size=(row_count, 1)) + 0.01 * offsets).add_prefix('x')
    return df.assign(y=offsets[:, 0] - offsets[:, 1])


def make_noise_dataframe(row_count):
    values = np.random.default_rng(0).normal(size=(row_count, 6))
    return pd.DataFrame(values, columns=[*'abcde', 'y'])


def get_ensemble_weights(learn):
    names = [sub_ensemble.config.name for sub_ensemble in learn.model.sub_ensembles]
    return dict(zip(names, learn.model.weighted_average.ensemble_weights[-1].tolist()))


@pytest.fixture(scope='module')
def correlated_learner():
    return fit_tabular(make_correlated_dataframe(400, 0), 'y', epochs=10, verbose=False)


def test_principal_components_find_small_differences(correlated_learner):
    df = make_correlated_dataframe(500, 1)
    assert get_ensemble_weights(correlated_learner)['smooth'] > 0.5
    assert (correlated_learner.predict_df(df).y - df.y).std() < 0.3 * df.y.std()


@pytest.mark.parametrize('raw_inputs', [False, True])
def test_principal_components_are_exported(correlated_learner, raw_inputs):
    df = make_correlated_dataframe(50, 1)
    correlated_learner.export_onnx('model.onnx', raw_inputs=raw_inputs)
    expected = correlated_learner.predict_df(df)
    assert_frame_equal(Predictor('model.onnx').predict_df(df), expected, atol=1e-3)


def test_checkpoint_restores_principal_components(correlated_learner, tmp_path):
    df = make_correlated_dataframe(50, 1)
    learn = deepcopy(correlated_learner)
    learn.save(tmp_path / 'checkpoint')
    for sub_ensemble in learn.model.sub_ensembles:
        if sub_ensemble.components is not None:
            sub_ensemble.components.weight.zero_()
    learn.load(tmp_path / 'checkpoint')
    assert_frame_equal(learn.predict_df(df), correlated_learner.predict_df(df))


def test_repeated_rows_are_memorized_but_not_scored():
    df = make_noise_dataframe(200)
    learn = fit_tabular(df.sample(600, replace=True, random_state=0), 'y', verbose=False)
    seen_df = df.sample(600, replace=True, random_state=0)
    assert get_ensemble_weights(learn)['interpolating'] > 0.2
    assert (learn.predict_df(seen_df).y - seen_df.y).std() < 0.7 * df.y.std()
    assert learn.scores['rmse'] > 0.9 * df.y.std()


def test_noise_stops_early_without_an_interpolating_preset():
    names = []

    def record_names(cb):
        names.extend(sub_ensemble.config.name for sub_ensemble in cb.model.sub_ensembles)

    recorder = Callback(before_fit=record_names)
    learn = fit_tabular(make_noise_dataframe(400), 'y', cbs=recorder, verbose=False)
    assert names == ['deep', 'shallow', 'additive', 'smooth']
    assert len(learn.recorder.values) < 15


def test_stopped_sub_ensemble_is_not_trained_and_leaves_no_state():
    df = make_noise_dataframe(400).eval('y = a * b + y / 10')
    records = []

    def record_additive_network(cb):
        if 2 in cb.model.stopped_indices:
            weight = cb.model.sub_ensembles[2].output_layer.weight
            records.append((weight.detach().clone(), len(cb.x[0]), cb.dl.sub_ensemble_count))

    recorder = Callback(after_train=record_additive_network)
    learn = fit_tabular(df, 'y', epochs=20, cbs=recorder, verbose=False)
    (first_weight, batch_size, trained_count), *_, (last_weight, _, _) = records
    assert torch.equal(first_weight, last_weight)
    assert trained_count < 4
    assert batch_size * 4 == learn.dls.train.bs * trained_count
    assert not learn.model.stopped_indices
