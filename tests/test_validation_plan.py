"Reported scores hold on fresh rows: duplicates, entities, drift, validation sets and `fit_more`."

import numpy as np
import pandas as pd
import pytest
import torch
from pandas.testing import assert_frame_equal
from sklearn.metrics import log_loss, root_mean_squared_error

from tabular_ext.all import Callback, fit_tabular, load_learner
from tabular_ext.auto.sample_weights import FOLD
from tabular_ext.errors import ConvergenceWarning, EvaluationWarning
from tabular_ext.report import ValidationScheme

pytestmark = pytest.mark.filterwarnings('ignore::tabular_ext.errors.DriftWarning')

# The band of the property test: standard errors, plus a fraction of the error on fresh rows
MAX_STANDARD_ERRORS = 3
MAX_RELATIVE_ERROR = 0.1


def fit_ensemble(df, **options):
    return fit_tabular(df, 'y', **{'epochs': 6, 'verbose': False} | options)


def make_people(row_count, seed, positive_rate=None):
    "Make distinct rows, with a noisy numeric target, or a binary one if `positive_rate` is set."
    rng = np.random.default_rng(seed)
    df = pd.DataFrame(rng.normal(size=(row_count, 6))).add_prefix('x')
    df['region'] = rng.choice(list('abcd'), row_count)
    y = df.x0 + 0.5 * df.x1 * df.x2 + (df.region == 'a') + rng.normal(size=row_count)
    return df.assign(y=y if positive_rate is None else y > y.quantile(1 - positive_rate))


def compute_error(learn, df):
    "Return the name and the value of the RMSE or the log loss on `df`."
    predictions = learn.predict_df(df)
    if df.y.dtype == bool:
        return 'log_loss', log_loss(df.y, predictions.y_proba_True)
    return 'rmse', root_mean_squared_error(df.y, predictions.y)


def add_copies(df, fresh_df, rng):
    return df.sample(3 * len(df), replace=True, random_state=rng), fresh_df


def add_order_numbers(df, fresh_df, rng):
    tables = pd.concat([df] * 3), fresh_df
    return [table.assign(order_total=rng.random(len(table))) for table in tables]


def add_snapshots(df, fresh_df, rng):
    *dates, next_date = pd.date_range('2024', periods=5, freq='MS')
    return pd.concat([df.assign(loaded=date) for date in dates]), fresh_df.assign(loaded=next_date)


def add_drift(df, fresh_df, rng):
    "Spread the rows over four years and the fresh rows over a fifth, with a trend in `y`."
    tables = []
    for table, months in ((df, range(48)), (fresh_df, range(48, 58))):
        month = rng.choice(months, len(table))
        table = table.assign(year=2020 + month // 12, month=1 + month % 12)
        if table.y.dtype == bool:  # The effect of `x0` fades.
            tables.append(table.assign(x0=table.x0 + month / 30 * rng.normal(size=len(table))))
        else:
            tables.append(table.assign(y=table.y + month / 12))
    return tables


@pytest.mark.parametrize('positive_rate', [None, 0.4, 0.06])
@pytest.mark.parametrize('modify', [add_copies, add_order_numbers, add_snapshots, add_drift])
def test_reported_error_is_within_band_of_fresh_error(modify, positive_rate):
    seed = len(modify.__name__) + round(100 * (positive_rate or 0))
    rng = np.random.default_rng(seed)
    row_count = int(rng.integers(400, 800))
    df, fresh_df = modify(
        make_people(row_count, seed, positive_rate), make_people(4000, seed + 1, positive_rate), rng
    )
    learn = fit_ensemble(df, seed=seed)
    name, fresh_error = compute_error(learn, fresh_df)
    standard_error = learn.standard_errors[name]
    tolerance = MAX_STANDARD_ERRORS * standard_error + MAX_RELATIVE_ERROR * fresh_error
    assert learn.scores[name] == pytest.approx(fresh_error, abs=tolerance)
    assert standard_error < 0.4 * fresh_error


def test_repeated_rows_are_predicted_better_than_novel_rows():
    df = make_people(300, seed=0)
    learn = fit_ensemble(pd.concat([df] * 2), epochs=20)
    _, repeated_error = compute_error(learn, df)
    _, fresh_error = compute_error(learn, make_people(3000, seed=1))
    assert repeated_error < 0.7 * fresh_error
    assert learn.scores['rmse'] == pytest.approx(fresh_error, rel=0.15)


def test_repeated_entity_is_also_scored_on_new_values():
    rng = np.random.default_rng(0)
    customers = np.repeat(np.arange(300), 6)
    df = pd.DataFrame({'customer_id': [f'c{i}' for i in customers], 'x': rng.normal(size=1800)})
    with pytest.warns(EvaluationWarning, match="groups='customer_id'"):
        learn = fit_ensemble(df.assign(y=(rng.random(300) < 0.5)[customers]), epochs=3)
    known_result, new_result = learn.evaluations
    assert new_result.scheme is ValidationScheme.ENTITY_HOLDOUT
    assert known_result.scores['auc'] > 0.95
    assert new_result.scores['auc'] == pytest.approx(0.5, abs=0.15)
    assert any("groups='customer_id'" in note for note in learn.report().notes)


def test_validation_set_has_no_influence_on_the_model():
    df = make_people(400, seed=0, positive_rate=0.2)
    valid = make_people(100, seed=1, positive_rate=0.2)
    first, second = (
        fit_ensemble(df, valid=rows, threshold='f1') for rows in (valid, valid.assign(y=~valid.y))
    )
    assert_frame_equal(first.predict_df(valid), second.predict_df(valid))
    assert first.scores['auc'] == pytest.approx(1 - second.scores['auc'])


def test_fold_does_not_choose_the_epoch_of_its_member():
    "Only fold 0 prefers the first epoch, by far, so every member but member 0 returns to it."

    def set_predictions(cb):
        for sub_ensemble in cb.learn.model.sub_ensembles:
            sub_ensemble.output_layer.weight.data.zero_()
            sub_ensemble.output_layer.bias.data.fill_(1 - cb.epoch)

    def set_targets(cb):
        if not cb.training:
            cb.learn.yb = (torch.where(cb.xb[2] == 0, 1000.0, df.y.mean())[:, None],)

    df = make_people(200, seed=0)
    callback = Callback(before_validate=set_predictions, before_batch=set_targets)
    callback.order = 55.5  # After the weight average is loaded
    learn = fit_ensemble(df, epochs=2, cbs=callback)
    assert learn.model.sub_ensembles[0].output_layer.bias.flatten().tolist() == [0, 1, 1, 1, 1]


@pytest.mark.parametrize('reset_index', [False, True])
def test_partial_overlap_of_valid_is_not_trained_on(reset_index):
    df = make_people(300, seed=0)
    valid = pd.concat([df[:20], make_people(80, seed=1)], ignore_index=reset_index)
    learn = fit_ensemble(df, valid=valid[::-1], epochs=1)
    assert learn.dls.train.items.index.tolist() == list(range(20, 300))
    assert learn.dls.valid.n == 100


def test_held_out_predictions_of_dated_table_name_their_scheme():
    df = make_people(300, seed=0).assign(day=pd.date_range('2024', periods=300))
    learn = fit_ensemble(df, epochs=2)
    with pytest.warns(EvaluationWarning, match='out-of-fold scores", not the "Temporal holdout'):
        predictions = learn.held_out_predictions()
    rmse = root_mean_squared_error(df.y, predictions.y)
    assert rmse == pytest.approx(learn.evaluations[1].scores['rmse'], rel=1e-4)


def test_interruption_emits_warning_and_is_reported():
    def interrupt(cb):
        raise KeyboardInterrupt

    with pytest.warns(ConvergenceWarning, match='interrupted'):
        learn = fit_ensemble(make_people(200, seed=0), cbs=Callback(after_epoch=interrupt))
    assert 'interrupted' in str(learn.report())


def test_further_training_warns_of_stale_intervals():
    learn = fit_ensemble(make_people(200, seed=0), interval=0.8, epochs=1)
    with pytest.warns(EvaluationWarning, match='calibrated for the earlier weights'):
        learn.fit(1)


# `fit_more`


def test_fit_more_scores_seen_rows_by_the_member_that_held_them_out():
    old_df = make_people(400, seed=0)
    original = fit_ensemble(old_df, epochs=20, interval=0.8)
    original.export('model.pkl')
    learn = load_learner('model.pkl')
    df = pd.concat([old_df, make_people(50, seed=1).set_axis(range(400, 450))])
    df = df.sample(frac=1, random_state=0)
    df.to_csv('rows.csv', index=False)
    learn.fit_more('rows.csv', verbose=False)
    folds = learn.dls.train_ds[FOLD].set_axis(df.index).sort_index()
    assert folds[:400].tolist() == original.dls.train_ds[FOLD].tolist()

    fresh_df = make_people(3000, seed=2)
    assert learn.scores['rmse'] == pytest.approx(compute_error(learn, fresh_df)[1], rel=0.12)
    predictions = learn.predict_df(fresh_df)
    coverage = fresh_df.y.between(predictions.y_low, predictions.y_high).mean()
    assert coverage == pytest.approx(0.8, abs=0.08)


def test_fit_more_holds_out_only_rows_after_those_seen():
    df = make_people(400, seed=0).assign(day=pd.date_range('2024', periods=400))
    learn = fit_ensemble(df[:370:2], epochs=1)
    learn.fit_more(df, epochs=2, verbose=False)
    assert learn.evaluations[0].scheme is ValidationScheme.TEMPORAL_HOLDOUT
    assert learn.evaluations[0].row_count == 31


def test_fit_more_keeps_each_group_in_its_fold():
    df = make_people(300, seed=0).assign(shop=np.arange(300) // 10)
    learn = fit_ensemble(df, groups='shop', epochs=1)
    fold_by_shop = learn.dls.train_ds[FOLD].groupby(df.shop).first()
    new_df = make_people(100, seed=1).assign(shop=np.arange(100) % 20)
    learn.fit_more(new_df, epochs=2, verbose=False)
    assert learn.dls.train_ds[FOLD].tolist() == new_df.shop.map(fold_by_shop).tolist()

    # One member has no other rows to train on, so it must stay as it is.
    shops = fold_by_shop.index[fold_by_shop == 0]
    weight = learn.model.sub_ensembles[0].first_layer.weight[0].detach().clone()
    learn.fit_more(df[df.shop.isin(shops)], epochs=2, verbose=False)
    assert torch.equal(learn.model.sub_ensembles[0].first_layer.weight[0], weight)


def test_fit_more_after_loading_another_fit_qualifies_its_scores():
    fit_ensemble(make_people(200, seed=0), epochs=1).save('other')
    learn = fit_ensemble(make_people(200, seed=1), epochs=1).load('other')
    learn.fit_more(make_people(200, seed=0), epochs=2, verbose=False)
    assert 'may have seen these rows' in learn.evaluations[0].description


def test_small_updates_do_not_increase_the_error():
    learn = fit_ensemble(make_people(1500, seed=0), epochs=10)
    fresh_df = make_people(3000, seed=1)
    _, initial_error = compute_error(learn, fresh_df)
    for seed in range(2, 6):
        learn.fit_more(make_people(40, seed), epochs=6, verbose=False)
        assert compute_error(learn, fresh_df)[1] < 1.03 * initial_error
        assert learn.scores['rmse'] == pytest.approx(initial_error, rel=0.45)
