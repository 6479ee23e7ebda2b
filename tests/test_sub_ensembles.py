"Sub-ensembles: ensemble selection, `effort`, hyperparameter overrides, and checkpoints."

import io

import numpy as np
import pandas as pd
import pytest
from helpers import make_dataframe
from pandas.testing import assert_frame_equal
from sklearn.model_selection import GridSearchCV

from tabular_ext.all import Callback, InputError, TabularInterpretation, fit_tabular, load_learner
from tabular_ext.auto.ensemble_selection import apply_ensemble_selection
from tabular_ext.auto.evaluation import sample_validation_data
from tabular_ext.auto.presets import Hyperparameters
from tabular_ext.estimators import TabularRegressor
from tabular_ext.predictor import Predictor


def fit_ensemble(df, **options):
    return fit_tabular(df, 'y', **{'epochs': 3, 'verbose': False} | options)


def make_noisy_dataframe(row_count=300, seed=0):
    rng = np.random.default_rng(seed)
    df = pd.DataFrame(rng.normal(size=(row_count, 4))).add_prefix('x')
    return df.assign(y=df.x0 + df.x1 * df.x2 + rng.normal(size=row_count))


def compute_inference_cost(learn):
    sub_ensembles = learn.model.sub_ensembles
    return sum(sub_ensembles[index].inference_cost for index in learn.model.active_indices)


def assert_predictor_matches_learner(learn, df):
    learn.export_onnx('model.onnx')
    actual = Predictor('model.onnx').predict_df(df)
    assert_frame_equal(actual, learn.predict_df(df), rtol=1e-3, atol=1e-4)


def test_fold_ensemble_weights_are_independent_of_fold_targets():
    learn = fit_ensemble(make_noisy_dataframe(), effort=2)
    old_weights = learn.model.weighted_average.ensemble_weights.clone()
    rows = sample_validation_data(learn.dls.valid)
    is_first_fold = rows.xs[2] == 0
    last_outputs = learn.model.compute_sub_ensemble_outputs(*rows.xs)[-1]
    last_predictions = learn.model.output_transform(last_outputs).detach()
    # With these targets, greedy ensemble selection would pick the last sub-ensemble in every round.
    biased_targets = last_predictions + 1000 * (last_predictions - learn.compute_outputs(*rows.xs))
    rows.y[is_first_fold] = biased_targets[is_first_fold]
    learn.dls.train_ds['y'] = rows.y[:, 0].numpy()
    apply_ensemble_selection(learn, budget=np.inf)
    new_weights = learn.model.weighted_average.ensemble_weights
    old_first_fold, new_first_fold = old_weights[0], new_weights[0]
    assert (
        new_first_fold[new_first_fold > 0].tolist() == old_first_fold[old_first_fold > 0].tolist()
    )
    assert new_weights[-1].tolist() != old_weights[-1].tolist()


def test_ensemble_weights_are_independent_of_holdout_targets():
    def fit_ensemble_weights(valid):
        learn = fit_ensemble(make_noisy_dataframe(), valid=valid, epochs=1)
        return learn.model.weighted_average.ensemble_weights.tolist()

    valid = make_noisy_dataframe(seed=1)
    assert fit_ensemble_weights(valid) == fit_ensemble_weights(valid.assign(y=-valid.y))


def test_score_on_pure_noise_does_not_beat_constant_baseline():
    ratios = []
    for seed in range(4):
        df = make_noisy_dataframe(150, seed).assign(
            y=np.random.default_rng(seed + 9).normal(size=150)
        )
        ratios.append(fit_ensemble(df, effort=3).scores['rmse'] / df.y.std(ddof=0))
    assert np.mean(ratios) > 0.995


def test_zero_weight_sub_ensemble_is_dropped_and_training_resumes():
    df = make_noisy_dataframe(600).assign(y=lambda df: df.x1 * df.x2)
    learn = fit_ensemble(df, epochs=8)
    config_names = [sub_ensemble.config.name for sub_ensemble in learn.model.sub_ensembles]
    assert 'additive' not in config_names
    assert 'deep' in str(learn.report())
    learn.fit(1, lr=1e-3)
    assert learn.scores['rmse'] < 0.4


def test_high_effort_is_reproducible_and_within_inference_budget():
    df = make_noisy_dataframe()
    first, second = (fit_ensemble(df, effort=20, epochs=1) for _ in range(2))
    assert_frame_equal(first.predict_df(df), second.predict_df(df), check_exact=True)
    assert first.model.n_members == 8
    default_costs = []
    record_costs = Callback(
        before_fit=lambda cb: default_costs.extend(
            sub_ensemble.inference_cost for sub_ensemble in cb.model.sub_ensembles
        )
    )
    fit_ensemble(df, epochs=1, cbs=record_costs)
    assert compute_inference_cost(first) <= 3 * sum(default_costs)
    assert_predictor_matches_learner(first, df)


def test_effort_scales_default_epochs():
    assert len(fit_ensemble(make_noisy_dataframe(), effort=0.1, epochs=None).recorder.values) == 4
    epoch_multipliers = [
        Hyperparameters(effort).epoch_multiplier for effort in np.geomspace(1, 1000, 200)
    ]
    assert min(epoch_multipliers) > 0.6


def test_hyperparameters_override_presets():
    learn = fit_ensemble(make_noisy_dataframe(), layers=[7, 5], n_members=3, lr=0.015, wd=0.2)
    sub_ensemble = next(
        sub_ensemble for sub_ensemble in learn.model.sub_ensembles if sub_ensemble.config.layers
    )
    assert [layer.bias.shape[:2] for layer in sub_ensemble.hidden_layers] == [(3, 7), (3, 5)]
    assert (sub_ensemble.config.lr.matrices, sub_ensemble.config.lr.embeddings) == (0.015, 0.03)
    assert sub_ensemble.config.wd.matrices == 0.2


@pytest.mark.parametrize(
    'options',
    [
        {'effort': 0},
        {'effort': None},
        {'effort': 'high'},
        {'effort': float('inf')},
        {'layers': 64},
        {'layers': [64, 0]},
        {'n_members': 1},
        {'n_members': 2.5},
        {'lr': -1},
        {'wd': float('nan')},
    ],
    ids=str,
)
def test_invalid_hyperparameter_raises_input_error(options):
    with pytest.raises(InputError, match=f'{next(iter(options))} must be'):
        fit_ensemble(make_noisy_dataframe(), **options)


def test_grid_search_tunes_learning_rate():
    df = make_noisy_dataframe()
    grid = {'lr': [1e-6, 0.03], 'layers': [(16,)], 'n_members': [2]}
    search = GridSearchCV(TabularRegressor(epochs=3), grid, cv=2).fit(df.drop(columns='y'), df.y)
    assert search.best_params_['lr'] == 0.03


def test_ratio_feature_is_learned():
    rng = np.random.default_rng(0)
    assets = rng.lognormal(10, 3, 1200)
    df = pd.DataFrame({'assets': assets, 'debts': assets * rng.uniform(0.9, 1.1, 1200)})
    df['y'] = df.debts > df.assets
    df.loc[:5, 'assets'] = [0, 0, np.nan, -0.0, 1e30, -5]
    learn = fit_ensemble(df[:600])
    assert (learn.predict_df(df[600:]).y == df.y[600:]).mean() > 0.95
    assert_predictor_matches_learner(learn, df)
    assert set(TabularInterpretation.from_learner(learn).importance(1).index) == {'assets', 'debts'}


def test_feature_cross_is_learned():
    rng = np.random.default_rng(0)
    manager, role = rng.integers(70, size=(2, 600))
    pairs = pd.DataFrame({'manager': manager, 'role': role}).astype(str).radd('n')
    df = pairs.assign(y=rng.random(600) < 0.5).sample(4000, replace=True, random_state=0)
    df['x'] = rng.normal(size=4000)
    learn = fit_ensemble(df[:3000], epochs=6)
    sub_ensembles = learn.model.sub_ensembles
    assert 'crosses' in [sub_ensembles[index].config.name for index in learn.model.active_indices]
    assert (learn.predict_df(df[3000:]).y == df.y[3000:]).mean() > 0.9
    assert_predictor_matches_learner(learn, df.assign(manager=['new', *df.manager[1:]]))
    interpretation = TabularInterpretation.from_learner(learn)
    assert len(interpretation.embedded(df[:3])) == 3
    learn.fit_more(df[3000:].replace({'manager': {'n1': 'new'}}), epochs=2, verbose=False)
    assert (learn.predict_df(df[:3000]).y == df.y[:3000]).mean() > 0.85


@pytest.mark.parametrize('valid', [None, range(50)], ids=['folds', 'holdout'])
def test_checkpoint_restores_architecture_and_encoding(valid):
    df = make_dataframe('x')
    saved_learner = fit_ensemble(df, effort=4, epochs=2)
    saved_learner.save('weights')
    learn = fit_ensemble(df[df.g != 'a'], layers=[4], n_members=2, epochs=1, valid=valid).load(
        'weights'
    )
    assert_frame_equal(learn.predict_df(df), saved_learner.predict_df(df))
    assert 'may have trained on' in learn.evaluations[0].description
    with pytest.raises(InputError, match='may have trained on'):
        learn.held_out_predictions()
    assert_predictor_matches_learner(learn, df)
    learn.fit(1)

    fit_ensemble(df[df.g != 'a'], epochs=1).export('other.pkl')
    exported_learner = load_learner('other.pkl').load('weights')
    assert_frame_equal(exported_learner.predict_df(df), saved_learner.predict_df(df))


def test_checkpoint_with_same_folds_keeps_scores():
    saved_learner = fit_ensemble(make_noisy_dataframe())
    buffer = io.BytesIO()
    saved_learner.save(buffer)
    buffer.seek(0)
    learn = fit_ensemble(make_noisy_dataframe(), layers=[4], epochs=1).load(buffer)
    assert learn.scores == pytest.approx(saved_learner.scores)
    assert learn.evaluations[0].description == saved_learner.evaluations[0].description


def test_checkpoint_with_other_classes_is_rejected_without_side_effects():
    df = make_dataframe()
    fit_ensemble(df.assign(y=df.g), epochs=1).save('weights')
    learn = fit_ensemble(df, layers=[4], epochs=1)
    expected = learn.predict_df(df)
    with pytest.raises(InputError, match='was saved with the targets'):
        learn.load('weights')
    assert_frame_equal(learn.predict_df(df), expected)


def test_very_wide_table_gets_one_feature_per_column():
    rng = np.random.default_rng(0)
    df = pd.DataFrame(rng.normal(size=(40, 1001))).assign(g=rng.choice(list('abc'), 40))
    learn = fit_ensemble(df.assign(y=df[0]), epochs=1)
    for sub_ensemble in learn.model.sub_ensembles:
        # The upper bound includes the ratio features.
        assert 1002 <= sub_ensemble.input_scale.shape[1] < 1002 + 4 * 64 + 1
