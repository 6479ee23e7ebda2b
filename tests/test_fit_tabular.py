"`fit_tabular` across table shapes, target types, sample weights, intervals and callbacks."

import numpy as np
import pandas as pd
import pytest
import torch
from fastai.tabular import all as upstream
from helpers import compute_accuracy, make_dataframe, make_dataloaders
from pandas.testing import assert_frame_equal
from torch.testing import assert_close

from tabular_ext.all import InputError, fit_tabular, tabular_learner
from tabular_ext.errors import ConvergenceWarning


def fit_ensemble(df, y_names='y', **options):
    return fit_tabular(df, y_names, **{'epochs': 3, 'verbose': False} | options)


def make_regression_dataframe(row_count=600, seed=0):
    df = make_dataframe(row_count=row_count, seed=seed)
    return df.assign(y=1000 + 100 * df.x + 50 * (df.g == 'a'))


def test_seeded_fit_is_reproducible_without_side_effects(capsys):
    df = make_dataframe('x')
    original, rng_state = df.copy(), torch.get_rng_state()
    first, same_seed, other_seed = (
        fit_ensemble(df, seed=seed).predict_df(df) for seed in (1, 1, 2)
    )
    assert_frame_equal(first, same_seed, check_exact=True)
    assert not first.equals(other_seed)
    assert_frame_equal(df, original)
    assert torch.equal(torch.get_rng_state(), rng_state)
    assert capsys.readouterr().out == ''


def test_ensemble_learner_supports_fastai_learner_api(capsys):
    df, epochs = make_dataframe(), []
    learn = fit_ensemble(
        df,
        verbose=True,
        metrics=[upstream.accuracy, upstream.RocAucBinary()],
        cbs=upstream.Callback(after_epoch=lambda cb: epochs.append(cb.epoch)),
    )
    assert '5-fold out-of-fold scores' in capsys.readouterr().out
    assert epochs == [0, 1, 2]
    learn.recorder.plot_loss()
    learn.recorder.plot_sched()
    learn.dls.show_batch()
    learn.show_results()
    assert list(learn.validate()[:2]) == pytest.approx(
        [learn.scores['loss'], learn.scores['accuracy']], rel=1e-4
    )
    assert learn.predict(df.iloc[0])[0].decode().items.y[0] == df.y[0]
    assert upstream.Learner(learn.dls, learn.model).predict(df.iloc[0])[0] == df.y[0]
    assert_close(
        learn.get_preds(dl=learn.dls.test_dl(df))[0].numpy(),
        learn.predict_df(df).iloc[:, 1:].to_numpy(),
    )
    learn.export()
    assert_frame_equal(upstream.load_learner('export.pkl').predict_df(df), learn.predict_df(df))
    learn.save('weights')
    assert_frame_equal(
        fit_ensemble(df, seed=5, epochs=1).load('weights').predict_df(df), learn.predict_df(df)
    )
    learn.fit_one_cycle(1)
    assert compute_accuracy(learn, df) == 1


def test_validation_predictions_are_out_of_fold():
    training_pairs = set()

    class RecordTrainingPairs(upstream.Callback):
        def before_batch(self):
            if self.training:
                training_pairs.update(zip(self.y.flatten().tolist(), self.xb[2].tolist()))

    df = make_dataframe(row_count=200).assign(y=np.random.default_rng(0).permutation(200) * 1.0)
    learn = fit_ensemble(df, cbs=RecordTrainingPairs())
    for dl in (learn.dls.valid, learn.dls.train):
        (*_, fold_indices), _, y = learn.get_preds(dl=dl, with_input=True)
        scored_pairs = set(zip(y.flatten().tolist(), fold_indices.tolist()))
        assert (len(scored_pairs), len(training_pairs), len(scored_pairs | training_pairs)) == (
            200,
            800,
            1000,
        )
    assert_close(
        upstream.Interpretation.from_learner(learn)[[3, 7]][1], learn.get_preds()[0][[3, 7]]
    )


@pytest.mark.parametrize('as_dataframe', [True, False])
def test_holdout_rows_are_excluded_from_training(as_dataframe):
    df = make_dataframe().assign(y=np.arange(600.0))
    df.loc[500:, 'g'] = 'late'
    seen_targets = set()
    recorder = upstream.Callback(after_step=lambda cb: seen_targets.update(cb.y.flatten().tolist()))
    if as_dataframe:
        learn = fit_ensemble(df[:500], valid=df[500:], cbs=recorder)
    else:
        learn = fit_ensemble(df, valid=df.index >= 500, cbs=recorder)
    assert seen_targets == set(range(500))
    assert 'late' not in learn.dls.classes['g']
    expected = learn.predict_df(df[500:]).y.tolist()
    assert learn.get_preds()[0].flatten().tolist() == pytest.approx(expected, abs=1e-3)


def test_task_is_inferred_unless_ambiguous():
    df = make_dataframe()
    targets = df.x > 0, (df.x > 0) * 1, df.x, np.arange(600) % 21, df.g
    assert [fit_ensemble(df.assign(y=y), epochs=1).dls.c for y in targets] == [2, 2, 1, 1, 4]
    ratings = df.assign(y=np.arange(600) % 5)
    with pytest.raises(InputError, match="task='classification' or task='regression'"):
        fit_ensemble(ratings)
    tasks = 'classification', 'regression'
    assert [fit_ensemble(ratings, task=task, epochs=1).dls.c for task in tasks] == [5, 1]


@pytest.mark.parametrize(
    ('options', 'message'),
    [
        ({'task': 'classify'}, 'not a task'),
        ({'task': 'regression'}, 'is not a number'),
        ({'epochs': 0}, r'epochs must be a number in \(0, inf\), not 0'),
        ({'interval': 0.8}, 'interval must be'),
        ({'y_names': 'Why'}, "no column 'Why'"),
        ({'weights': 'x'}, 'negative or missing'),
        ({'class_weight': 'even'}, 'class_weight must be'),
        ({'valid': []}, 'valid has no rows'),
        ({'kinds': {'gg': 'ignore'}}, "'g'"),
    ],
)
def test_invalid_option_raises_input_error(options, message):
    with pytest.raises(InputError, match=message):
        fit_ensemble(make_dataframe(), **options)


def test_time_limit_ends_fit_with_annealed_learning_rate(monkeypatch):
    clock = [0.0]
    monkeypatch.setattr('tabular_ext.auto.callbacks.has_plateaued', lambda *_: False)
    monkeypatch.setattr('time.monotonic', lambda: clock[0])
    advance_clock = upstream.Callback(after_pred=lambda cb: clock.__setitem__(0, clock[0] + 1))
    learn = fit_ensemble(make_dataframe(), epochs=1000, time_limit=100, cbs=advance_clock)
    assert 90 <= clock[0] <= 100
    assert learn.recorder.lrs[-1] < 0.1 * max(learn.recorder.lrs)
    assert compute_accuracy(learn, make_dataframe()) == 1


@pytest.mark.parametrize('epoch', [0, 3])
def test_keyboard_interrupt_restores_best_weights(epoch):
    class Interrupt(upstream.Callback):
        def after_step(self):
            if (self.epoch, self.iter) == (epoch, 14):
                if epoch:
                    for sub_ensemble in self.model.sub_ensembles:
                        sub_ensemble.input_scale.data.fill_(np.nan)
                raise KeyboardInterrupt

    learn = fit_ensemble(make_dataframe(), epochs=5, cbs=Interrupt())
    assert len(learn.recorder.values) == epoch
    assert compute_accuracy(learn, make_dataframe()) > 0.9


@pytest.mark.parametrize('dtype', [torch.float32, torch.bfloat16])
def test_predictions_are_float32_for_each_training_dtype(monkeypatch, dtype):
    monkeypatch.setattr('tabular_ext.auto.builders.get_training_dtype', lambda device: dtype)
    learn = fit_ensemble(make_regression_dataframe(), epochs=10)
    test_df = make_regression_dataframe(seed=1)
    assert learn.model.train_dtype == dtype
    assert (learn.predict_df(test_df).y - test_df.y).abs().median() < 4
    assert learn.predict_df(test_df).y.nunique() > 590


@pytest.mark.parametrize(
    'df',
    [
        make_dataframe(row_count=10),
        make_dataframe(row_count=2, seed=3),
        make_dataframe()[['g', 'y']],
        make_dataframe('x')[['x', 'y']],
    ],
    ids=['ten rows', 'two rows', 'one categorical column', 'one continuous column'],
)
def test_fit_supports_small_tables(df):
    assert compute_accuracy(fit_ensemble(df), df) >= 0.5 + 0.4 * (len(df) > 10)


def test_fit_supports_2000_columns():
    df = pd.DataFrame(np.random.default_rng(0).normal(size=(40, 2000)))
    df = df.assign(y=df[0] > 0)
    learn = fit_ensemble(df, epochs=1, cbs=upstream.ShortEpochCallback(0.05, short_valid=False))
    assert np.isfinite(learn.predict_df(df).y_proba_True).all()


def test_fit_supports_many_classes_and_singleton_class():
    df = pd.DataFrame(
        {'g': [f'g{i % 200}' for i in range(3000)], 'y': [f'y{i % 200}' for i in range(3000)]}
    )
    df.loc[0, 'y'] = 'alone'
    learn = fit_ensemble(df, epochs=5)
    assert learn.dls.c == 201
    assert compute_accuracy(learn, df) > 0.95


def make_mixed_target_dataframe(seed=0):
    df = make_dataframe(seed=seed)
    return df.assign(
        kind=np.digitize(df.z, [-0.5, 0.5]).astype(str), tiny=df.x * 1e-5, huge=df.z * 1e7 + 1e8
    )


@pytest.mark.parametrize('use_fit_tabular', [True, False])
def test_fit_supports_mixed_target_types(use_fit_tabular):
    y_names = ['y', 'kind', 'tiny', 'huge']
    test_df = make_mixed_target_dataframe(seed=1)
    if use_fit_tabular:
        learn = fit_ensemble(make_mixed_target_dataframe(), y_names, epochs=8)
    else:
        learn = tabular_learner(make_dataloaders(make_mixed_target_dataframe(), y_names=y_names))
        learn.fit_one_cycle(30, 1e-2)
    assert list(learn.recorder.metric_names[3:-1]) == [
        'accuracy_y',
        'accuracy_kind',
        'rmse_tiny',
        'rmse_huge',
    ]
    predictions = learn.predict_df(test_df)
    assert list(predictions) == [
        'y',
        'y_proba_no',
        'y_proba_yes',
        'kind',
        'kind_proba_0',
        'kind_proba_1',
        'kind_proba_2',
        'tiny',
        'huge',
    ]
    assert min((predictions[name] == test_df[name]).mean() for name in y_names[:2]) > 0.9
    for name in y_names[2:]:
        assert (predictions[name] - test_df[name]).std() / test_df[name].std() < 0.25
    assert learn.predict(test_df.iloc[0])[0].decode().items.kind[0] == predictions.kind[0]
    learn.show_results()


def test_feature_screening_limits_effect_of_irrelevant_columns():
    rng = np.random.default_rng(0)
    df = pd.DataFrame(rng.normal(size=(1600, 80))).add_prefix('x')
    df['y'] = np.sin(2 * df.x0) + df.x1.abs() + 0.5 * rng.normal(size=1600)
    residuals = fit_ensemble(df[:600], epochs=10).predict_df(df[600:]).y - df.y[600:]
    assert residuals.std() < 0.6  # 0.64 without screening


def test_feature_screening_keeps_interaction_only_column():
    rng = np.random.default_rng(0)
    df = (
        pd.DataFrame(rng.normal(size=(2500, 30)))
        .add_prefix('x')
        .assign(sign=rng.choice([-1, 1], 2500))
    )
    df['y'] = df.x0 + df.sign * df.x1 + 0.3 * rng.normal(size=2500)
    learn = fit_ensemble(df[:1500], epochs=15)
    assert (learn.predict_df(df[1500:]).y - df.y[1500:]).std() < 0.55  # 1.04 without `sign`


def test_fastai_metrics_bind_to_each_compatible_target():
    valid = make_mixed_target_dataframe(seed=1)
    learn = fit_ensemble(
        make_mixed_target_dataframe(),
        ['y', 'huge', 'kind'],
        valid=valid,
        epochs=1,
        metrics=[upstream.accuracy, upstream.mae],
    )
    assert [metric.name for metric in learn.metrics] == ['accuracy_y', 'accuracy_kind', 'mae_huge']
    predictions = learn.predict_df(valid)
    expected = [
        (predictions.y == valid.y).mean(),
        (predictions.kind == valid.kind).mean(),
        (predictions.huge - valid.huge).abs().mean(),
    ]
    assert list(learn.validate()[1:]) == pytest.approx(expected, rel=1e-4)


def test_zero_weight_rows_have_no_effect():
    df = make_dataframe('x').assign(w=np.random.default_rng(0).uniform(1, 2, 600))
    zero_weight_rows = pd.DataFrame(
        {'g': 'junk', 'x': [1e9, np.nan], 'z': 5.0, 'y': ['other', None], 'w': 0.0}
    )
    learn = fit_ensemble(pd.concat([zero_weight_rows, df]), weights='w')
    baseline = fit_ensemble(df, weights='w')
    assert learn.encoding == baseline.encoding
    assert 'w' not in [column.name for column in baseline.encoding.columns]
    expected = baseline.predict_df(df.drop(columns='w'))
    assert_frame_equal(learn.predict_df(df), expected, check_exact=True)


def test_sample_weights_apply_to_loss_and_metrics():
    df = make_dataframe(row_count=2000).assign(y=[True, False] * 1000, w=[9.0, 1.0] * 1000)
    learn = fit_ensemble(df, weights='w')
    assert learn.predict_df(df).y_proba_True.mean() == pytest.approx(0.9, abs=0.03)
    probabilities, y, losses = learn.get_preds(with_loss=True)
    is_correct = probabilities.argmax(1) == y[:, 0]
    assert list(learn.validate()) == pytest.approx(
        [np.average(losses, weights=df.w), np.average(is_correct, weights=df.w)], rel=1e-4
    )
    learn = fit_ensemble(df, weights='w', metrics=upstream.accuracy)
    assert learn.final_record[-1] == pytest.approx(0.9, abs=0.03)


@pytest.mark.parametrize(
    ('class_weight', 'expected'), [('balanced', 0.5), ({True: 36}, 0.8), (None, 0.1)]
)
def test_class_weight_shifts_predicted_probability(class_weight, expected):
    df = make_dataframe(row_count=2000)[['g']].assign(y=np.arange(2000) % 10 == 0)
    learn = fit_ensemble(df, class_weight=class_weight)
    assert learn.predict_df(df).y_proba_True.mean() == pytest.approx(expected, abs=0.05)


def make_heteroscedastic_dataframe(seed):
    df = make_regression_dataframe(3000, seed)
    noise_std = np.where(df.z > 0, 50, 5)
    return df.assign(y=df.y + noise_std * np.random.default_rng(seed + 9).normal(size=3000))


@pytest.mark.parametrize('use_holdout', [False, True])
def test_intervals_reach_coverage_and_track_noise_level(use_holdout):
    train_df, valid_df, test_df = map(make_heteroscedastic_dataframe, range(3))
    valid = valid_df if use_holdout else None
    learn = fit_ensemble(train_df, interval=0.8, epochs=8, valid=valid, metrics=upstream.rmse)
    predictions = learn.predict_df(test_df)
    assert list(predictions) == ['y', 'y_low', 'y_high']
    coverage = test_df.y.between(predictions.y_low, predictions.y_high).mean()
    assert coverage == pytest.approx(0.8, abs=0.035)
    widths = (predictions.y_high - predictions.y_low).groupby(test_df.z > 0).median()
    assert widths[True] > 4 * widths[False]
    assert learn.final_record[-1] < 45
    learn.show_results()


@pytest.mark.parametrize(
    'make_callback',
    [
        lambda: upstream.GradientAccumulation(1280),
        lambda: upstream.SaveModelCallback(monitor='rmse'),
    ],
)
def test_fit_converges_with_fastai_callback(make_callback):
    assert (
        fit_ensemble(make_regression_dataframe(), epochs=8, cbs=make_callback()).scores['rmse'] < 30
    )


def test_timed_out_fit_ignores_stale_checkpoint():
    fit_ensemble(
        make_regression_dataframe().assign(y=lambda df: -df.y), cbs=upstream.SaveModelCallback()
    )
    with pytest.warns(ConvergenceWarning, match='too few steps'):
        learn = fit_ensemble(
            make_regression_dataframe(), time_limit=1e-6, cbs=upstream.SaveModelCallback()
        )
    assert learn.predict_df(make_regression_dataframe()).y.mean() > 0


def test_all_forms_of_valid_select_same_rows():
    df = make_dataframe().sort_values('x')
    holdout_index = df.index[500:]
    for valid in (
        df[500:],
        holdout_index,
        range(500, 600),
        pd.Series(df.index.isin(holdout_index), df.index).sort_index(),
    ):
        dls = fit_ensemble(df, valid=valid, epochs=1).dls
        assert list(dls.train.items.index) == list(df.index[:500])
        assert list(dls.valid.items.index) == list(holdout_index)
    for valid in (0.2, df.index.isin(holdout_index) * 1):
        with pytest.raises(InputError, match='valid must be'):
            fit_ensemble(df, valid=valid)


def test_fit_avoids_take_operator_unsupported_on_mps():
    operator_names = set()

    class RecordOperators(torch.overrides.TorchFunctionMode):
        def __torch_function__(self, func, types, args=(), kwargs=None):
            operator_names.add(func.__name__)
            return func(*args, **(kwargs or {}))

    with RecordOperators():
        fit_ensemble(make_dataframe(), epochs=1)
    assert 'baddbmm' in operator_names
    assert 'take' not in operator_names
