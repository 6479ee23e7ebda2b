"Advanced fastai usage whose expected result is stricter than agreement with fastai."

import copy
import io
import pickle
import warnings
from functools import partial

import numpy as np
import pandas as pd
import pytest
import torch
from fastai.tabular import all as upstream
from helpers import (
    PROCS,
    compute_accuracy,
    make_dataframe,
    make_dataloaders,
    make_price_dataframe,
    make_torch_adamw,
    train_learner,
)
from pandas.testing import assert_frame_equal
from torch.testing import assert_close

from tabular_ext.all import (
    InputError,
    TabularDataLoaders,
    TabularLearner,
    TabularModel,
    TabularPandas,
    get_emb_sz,
    load_learner,
    tabular_learner,
)
from tabular_ext.predictor import Predictor


def compute_rmse(learn):
    df = make_price_dataframe()
    return (learn.predict_df(df).y - df.y).pow(2).mean() ** 0.5


@pytest.mark.parametrize(
    'options',
    [
        {'opt_func': upstream.ranger},
        {'opt_func': partial(upstream.SGD, mom=0.9)},
        {'opt_func': make_torch_adamw()},
        {'config': {'bn_final': True}},
        {'wd_bn_bias': True, 'wd': 0.1},
        {'cbs': [upstream.GradientAccumulation(128), upstream.GradientClip]},
        {'cbs': upstream.Callback(before_batch=lambda cb: None)},
    ],
)
def test_large_target_trains_with_fastai_compatible_weights(options):
    dls = make_dataloaders(make_price_dataframe(), bs=32)
    learn = tabular_learner(dls, layers=[32], **options)
    learn.fit_one_cycle(15, 2e-2)
    assert compute_rmse(learn) < 1.2e4
    upstream_model = upstream.TabularModel(get_emb_sz(dls), 2, 1, [32], **options.get('config', {}))
    upstream_model.load_state_dict(learn.model.state_dict())
    assert_close(upstream.Learner(dls, upstream_model).get_preds()[0], learn.get_preds()[0])


def test_output_layer_is_initialized_only_once():
    learn = tabular_learner(make_dataloaders(make_price_dataframe()), layers=[32])
    initial_state = copy.deepcopy(learn.model.state_dict())
    learn.lr_find(num_it=20, show_plot=False, suggest_funcs=None)
    assert_close(learn.model.state_dict(), initial_state)
    learn.fit(5, 1e-2)
    learn.save('weights')
    resumed = tabular_learner(make_dataloaders(make_price_dataframe()), layers=[32]).load('weights')
    for learner in (learn, resumed):
        learner.fit_one_cycle(5, 1e-2)
        assert compute_rmse(learner) < 1.2e4


def test_callback_sees_weights_in_target_units():
    snapshots = []
    take_snapshot = upstream.Callback(
        after_step=lambda cb: snapshots.append(copy.deepcopy(cb.model.state_dict()))
    )
    learn = train_learner(make_price_dataframe())
    learn.fit(1, cbs=take_snapshot)
    learn.model.load_state_dict(snapshots[-2])
    assert compute_rmse(learn) < 1.5e4


def test_output_scaling_hook_disables_target_standardization():
    learn = tabular_learner(make_dataloaders(make_price_dataframe()), layers=[32])
    learn.model.register_forward_hook(lambda model, inputs, output: 3e5 + 5e4 * output)
    learn.fit_one_cycle(10, 2e-2)
    assert compute_rmse(learn) < 1.5e4


@pytest.mark.parametrize('order', [0, 50])
def test_target_scaling_callback_disables_target_standardization(order):
    scale_target = upstream.before_batch_cb(lambda cb, xb, yb: (xb, ((yb[0] - 3e5) / 5e4,)))
    scale_target.order = order
    learn = tabular_learner(make_dataloaders(make_price_dataframe()), layers=[32], cbs=scale_target)
    learn.fit_one_cycle(10, 2e-2)
    assert learn.final_record[-1] < 0.1


def test_interrupted_step_leaves_weights_in_target_units():
    learn = train_learner(make_price_dataframe())

    def raise_interrupt():
        raise KeyboardInterrupt

    learn.opt.step = raise_interrupt
    with pytest.raises(KeyboardInterrupt):
        learn.fit(1)
    assert compute_rmse(learn) < 1.5e4


def test_unused_declared_category_is_treated_as_unknown():
    df = make_dataframe(row_count=3000).astype(
        {'g': pd.CategoricalDtype([*'dcba', 'unused'], ordered=True)}
    )
    for seed in range(3):
        torch.manual_seed(seed)
        learn = train_learner(df)
        assert learn.dls.classes['g'] == ['#na#', *'dcba', 'unused']
        probability = learn.predict_df(df.assign(g='unused')).y_proba_yes.mean()
        assert probability == pytest.approx(0.5, abs=0.15)


def test_csv_categories_are_fitted_on_training_rows_only():
    df = make_dataframe()
    df.loc[0, 'g'] = 'only in validation'
    buffer = io.StringIO(df.to_csv(index=False))
    dls = TabularDataLoaders.from_csv(buffer, procs=PROCS, y_names='y', valid_idx=range(100))
    assert dls.classes['g'] == ['#na#', *'abcd']


@pytest.mark.parametrize(
    'procs', [[upstream.Categorify, upstream.Normalize], [upstream.FillMissing]]
)
def test_missing_values_train_and_export_with_partial_procs(procs):
    df = make_dataframe().assign(z=lambda df: df.z.mask(df.z > 1))
    learn = train_learner(df, procs=procs)
    assert compute_accuracy(learn, df) == 1
    learn.export_onnx('model.onnx')
    assert_frame_equal(Predictor('model.onnx').predict_df(df), learn.predict_df(df), atol=1e-5)


def test_missing_values_for_fastai_model_raise_input_error():
    df = make_dataframe().assign(z=lambda df: df.z.mask(df.z > 1))
    dls = make_dataloaders(df, procs=[upstream.Categorify])
    learn = TabularLearner(dls, upstream.TabularModel(get_emb_sz(dls), 2, 2, [8]))
    with pytest.raises(InputError, match=r"column 'z' has missing values\. Add `FillMissing`"):
        learn.fit(1)


def test_custom_proc_after_fill_missing_accepts_new_missing_values():
    class IdentityProc(upstream.TabularProc):
        pass

    df = make_dataframe().assign(z=lambda df: df.z.mask(df.z > 1))
    learn = train_learner(df, procs=[*PROCS, IdentityProc])
    assert compute_accuracy(learn, df.assign(x=np.nan)) == 1
    df.to_csv('rows.csv', index=False)
    assert_frame_equal(learn.predict_df('rows.csv'), learn.predict_df(df), atol=1e-5)


def test_in_place_proc_does_not_mutate_input_dataframe():
    class ZeroColumn(upstream.TabularProc):
        def encodes(self, to):
            to.items.loc[:, 'x'] = 0.0

    df = make_dataframe()
    dls = make_dataloaders(df, procs=[ZeroColumn, *PROCS])
    dls.test_dl(df)
    dls.test_dl(df, process=False).items.loc[:, 'z'] = 0.0
    assert_frame_equal(df, make_dataframe())
    assert dls.train_ds.raw.x.all()


def test_edited_means_apply_to_learner_and_exports():
    learn = train_learner(make_dataframe('x'))
    expected = learn.predict_df(make_dataframe('x'))
    learn.dls.means['x'] += 1
    learn.export_onnx('model.onnx')
    learn.export('model.pkl')
    shifted = make_dataframe('x').assign(x=lambda df: df.x + 1)
    for model in (learn, Predictor('model.onnx'), load_learner('model.pkl')):
        assert_frame_equal(model.predict_df(shifted), expected, atol=1e-4)


def test_manually_fitted_procs_need_no_setup():
    normalize = upstream.Normalize()
    normalize.means, normalize.stds = {'x': 10}, {'x': 2}
    to = TabularPandas(pd.DataFrame({'x': [8, 14]}), [normalize], [], ['x'], do_setup=False)
    to.process()
    assert to.xs.x.tolist() == [-1, 2]


def test_refitting_procs_does_not_affect_unpickled_learner():
    learn = pickle.loads(pickle.dumps(train_learner(make_dataframe('x'))))
    expected = learn.predict_df(make_dataframe('x'))
    shifted = make_dataframe().assign(x=lambda df: df.x + 9)
    TabularPandas(shifted, learn.dls.procs, ['g'], ['x', 'z'], 'y')
    assert_frame_equal(learn.predict_df(make_dataframe('x')), expected)


@pytest.mark.parametrize('y_name', ['y', 'z'])
def test_unlabeled_second_split_trains_and_predicts(y_name):
    df = make_dataframe()
    df.loc[500:, y_name] = None
    learn = train_learner(df, y_names=y_name, valid_idx=range(500, 600))
    predictions, targets = learn.get_preds()
    assert (len(predictions), targets) == (100, None)
    assert learn.dls.valid_ds.decode().items[y_name].isna().all()


def test_autoencoder_predicts_in_original_units():
    df = make_dataframe().assign(x=lambda df: 100 + 10 * df.x)
    learn = train_learner(df, cat_names=['g'], cont_names=['x', 'z'], y_names=['x', 'z'])
    assert (learn.predict_df(df).x - df.x).abs().mean() < 3


def test_binary_target_without_procs_accepts_single_logit_loss():
    df = make_dataframe().assign(y=lambda df: (df.y == 'yes').astype(int))
    dls = make_dataloaders(df, procs=None)
    learn = tabular_learner(dls, loss_func=upstream.BCEWithLogitsLossFlat())
    learn.fit(5, 1e-2)
    assert compute_accuracy(learn, df) == 1


def test_from_df_applies_splitter():
    assert len(make_dataloaders(make_dataframe(), splits=upstream.EndSplitter(0.5)).valid_ds) == 300


def test_learners_sharing_model_keep_separate_checkpoints():
    df = make_dataframe()
    first = train_learner(df)
    expected = first.predict_df(df)
    first.save('first')
    other_dls = make_dataloaders(df[df.g != 'a'].assign(x=lambda df: df.x * 9))
    second = TabularLearner(other_dls, first.model)
    with pytest.raises(InputError, match="other codes to the categories of column 'g'"):
        second.validate()
    second.save('second')
    second.load('second', with_opt=False)
    with warnings.catch_warnings(action='error', category=UserWarning):
        assert_frame_equal(first.load('first').predict_df(df), expected)


def test_checkpoint_is_remapped_with_copied_embedding_sizes():
    df = make_dataframe()
    train_learner(df).save('weights')
    dls = make_dataloaders(df[df.g != 'a'])
    model = TabularModel(list(get_emb_sz(dls)), 2, 2, [32, 16])
    learn = upstream.Learner(dls, model, metrics=upstream.accuracy).load('weights', with_opt=False)
    assert learn.validate()[1] == 1


def test_remapped_checkpoint_can_be_saved_and_reloaded():
    train_learner(make_dataframe()).save('original')
    extended_df = make_dataframe().assign(g=lambda df: df.g.mask(df.index < 90, df.index % 9))
    remapped = tabular_learner(make_dataloaders(extended_df), layers=[32, 16]).load('original')
    remapped.save('remapped')
    reloaded = tabular_learner(make_dataloaders(extended_df), layers=[32, 16]).load('remapped')
    assert_frame_equal(reloaded.predict_df(make_dataframe()), remapped.predict_df(make_dataframe()))


def test_recorder_accepts_custom_smooth_loss():
    learn = tabular_learner(make_dataloaders(make_dataframe()))
    learn.recorder.smooth_loss = upstream.AvgSmoothLoss(0.5)
    learn.fit(1)
    assert len(learn.recorder.losses) == len(learn.dls.train)


def test_pickle_with_empty_dataloaders_excludes_training_rows():
    learn = train_learner(make_dataframe().assign(note='secret'), cat_names=['g'], cont_names=['x'])
    learn.predict_df(make_dataframe())
    learn.dls = learn.dls.new_empty()
    assert b'secret' not in pickle.dumps(learn)


def test_callback_can_predict_during_fit():
    class AccuracyRecorder(upstream.Callback):
        def after_pred(self):
            self.learn.pred = -self.pred

        def before_fit(self):
            self.accuracies = []

        def after_epoch(self):
            self.accuracies.append(compute_accuracy(self.learn, make_dataframe()))

    recorder = AccuracyRecorder()
    learn = tabular_learner(make_dataloaders(make_dataframe()), cbs=recorder)
    learn.fit(3, 1e-2)
    assert (len(recorder.accuracies), len(learn.recorder.values)) == (3, 3)
    assert compute_accuracy(learn, make_dataframe()) == 1
