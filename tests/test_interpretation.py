"`TabularInterpretation` on synthetic tables with known ground truth."

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
import shap
import torch
from helpers import PROCS, make_dataframe, make_dataloaders, train_learner

from tabular_ext.all import (
    InputError,
    TabularInterpretation,
    TabularProc,
    fit_tabular,
    tabular_learner,
)

RNG = np.random.default_rng(0)
DAYS = pd.Series(pd.Timestamp('2023') + pd.to_timedelta(RNG.integers(700, size=2000), 'D'))
DF = (
    pd.DataFrame(
        {
            '$ or $': RNG.uniform(-3, 3, 2000),
            'day': DAYS.dt.strftime('%d/%m/%Y'),
            'noise': RNG.normal(size=2000),
            'incomplete': np.where(RNG.random(2000) < 0.3, np.nan, RNG.normal(size=2000)),
            'town': RNG.choice(list('abc'), 2000),
        },
    )
    .assign(
        y=lambda df: (
            40 * np.sin(df['$ or $'])
            + 30 * (DAYS.dt.day_of_week > 4)
            + 15 * df.incomplete.isna()
            + 8 * (df.town == 'b')
        )
    )
    .set_index(np.arange(2000)[::-1])
)
DF.iloc[5, -1] += 200


@pytest.fixture(scope='module', params=['tabular_learner', 'fit_tabular'])
def interpretation(request):
    torch.manual_seed(0)
    if request.param == 'fit_tabular':
        return TabularInterpretation.from_learner(fit_tabular(DF, 'y', epochs=10, verbose=False))
    learn = tabular_learner(make_dataloaders(DF, procs=None, valid_idx=range(400), bs=128))
    learn.fit_one_cycle(25, 1e-2)
    return TabularInterpretation.from_learner(learn)


def test_permutation_importance_recovers_true_ranking(interpretation):
    importances = interpretation.importance()
    assert list(importances.index) == ['$ or $', 'day', 'incomplete', 'town', 'noise']
    assert abs(importances.importance.noise) < 0.3
    assert (importances['std'] > 0).all()


def test_partial_dependence_recovers_true_function(interpretation):
    curve = interpretation.partial_dependence('$ or $').y
    assert (curve - 40 * np.sin(curve.index)).std() < 2.5
    by_weekday = interpretation.partial_dependence(
        'day', grid=pd.date_range('2024-03-04', periods=7)
    ).y
    assert by_weekday[5:].mean() - by_weekday[:5].mean() == pytest.approx(30, abs=4)


@pytest.mark.filterwarnings('ignore::tabular_ext.errors.DriftWarning')  # For shap's mixed rows
def test_shapley_values_are_additive_and_match_shap(interpretation):
    rows, background = DF[interpretation.columns][:2], interpretation.background
    shapley_values = interpretation.explain(rows)
    assert shapley_values.sum(axis=1).to_numpy() + interpretation.baseline.y == pytest.approx(
        interpretation.learn.predict_df(rows).y.to_numpy(), abs=1e-3
    )
    source_rows = pd.concat([rows, background], ignore_index=True)

    # shap requires numeric input, so each value is represented by its row index in `source_rows`.
    def predict_from_row_indices(row_indices):
        columns = {
            name: source_rows[name].to_numpy()[row_indices[:, column_index].astype(int)]
            for column_index, name in enumerate(source_rows)
        }
        return interpretation.learn.predict_df(pd.DataFrame(columns)).y.to_numpy()

    row_indices = np.tile(np.arange(len(source_rows), dtype=float)[:, None], 5)
    explainer = shap.KernelExplainer(predict_from_row_indices, row_indices[2:])
    exact = explainer.shap_values(row_indices[:2], l1_reg=0, silent=True)
    assert interpretation.explain(rows, n_orders=120).to_numpy() == pytest.approx(exact, abs=1e-3)
    assert shapley_values.to_numpy() == pytest.approx(exact, abs=1)


def test_top_losses_returns_raw_rows(interpretation):
    top_losses = interpretation.top_losses(4)
    assert top_losses.index[0] == DF.index[5]
    pd.testing.assert_frame_equal(
        top_losses[list(DF)],
        DF.loc[top_losses.index],
        check_column_type=False,
        check_index_type=False,
    )
    assert top_losses.loss.to_numpy() == pytest.approx(
        (top_losses.y - top_losses.y_pred).to_numpy() ** 2, rel=1e-3
    )


def test_embedded_features_match_embedding_vectors(interpretation):
    vectors, features = interpretation.embeddings('town'), interpretation.embedded(DF[:3])
    assert list(vectors.index) == ['#na#', *'abc']
    assert features.index.equals(DF.index[:3])
    assert features.filter(like='town_').to_numpy() == pytest.approx(
        vectors.loc[DF.town[:3]].to_numpy()
    )


def test_all_plots_render(interpretation):
    plots = [
        interpretation.plot_importance(),
        *map(interpretation.plot_partial_dependence, ['$ or $', 'day', 'town']),
        interpretation.plot_top_losses(),
        interpretation.plot_explain(DF.iloc[0], k=3),
        interpretation.plot_embeddings('town'),
    ]
    for ax in plots:
        ax.figure.canvas.draw()
        assert ax.has_data()
    plt.close('all')


def test_interpretation_supports_multiple_outputs():
    df = make_dataframe().assign(price=lambda df: df.x * 100)
    interpretation = TabularInterpretation.from_learner(
        fit_tabular(df, ['g', 'price'], interval=0.8, epochs=3, verbose=False)
    )
    shapley_values = interpretation.explain(df[:2])
    assert shapley_values.shape == (2 * 5, 3)
    assert shapley_values.loc[0].sum(axis=1).add(
        interpretation.baseline
    ).to_numpy() == pytest.approx(
        interpretation.learn.predict_df(df[:1])[interpretation.outputs].to_numpy()[0], abs=1e-3
    )
    assert interpretation.explain(df[:20], 'price').abs().mean().idxmax() == 'x'
    assert set(interpretation.importance().index[:2]) == {'x', 'y'}
    with pytest.raises(InputError, match='`output` must be one of'):
        interpretation.plot_partial_dependence('x')


def test_importance_is_attributed_to_source_column_of_proc():
    class CopyColumn(TabularProc):
        def encodes(self, to):
            to['copy'] = to['x']

    learn = train_learner(make_dataframe('x'), procs=[CopyColumn, *PROCS], cont_names=['copy', 'z'])
    assert TabularInterpretation.from_learner(learn).importance().index[0] == 'x'


class LogPrice(TabularProc):
    def encodes(self, to):
        if 'price' in to.items:
            to['price'] = np.log(to['price'])

    def decodes(self, to):
        to['price'] = np.exp(to['price'])


@pytest.mark.parametrize('y_names', [['price'], ['y', 'price']])
def test_proc_transformed_target_is_interpreted_in_original_units(y_names):
    df = make_dataframe().assign(price=lambda df: 1000 * np.exp(df.x / 2))
    learn = train_learner(
        df, 20, procs=[LogPrice, *PROCS], y_names=y_names, cat_names=['g'], cont_names=['x', 'z']
    )
    assert (learn.predict_df(df).price / df.price).median() == pytest.approx(1, abs=0.1)
    interpretation = TabularInterpretation.from_learner(learn)
    top_losses = interpretation.top_losses(5)
    assert top_losses.price_pred.to_numpy() == pytest.approx(
        learn.predict_df(top_losses[list(df)]).price.to_numpy(), rel=1e-4
    )
    if y_names == ['price']:  # Permuting `x` gives an RMSE of √2 standard deviations.
        assert interpretation.importance().importance.x == pytest.approx(
            2**0.5 * interpretation.rows.price.std(), rel=0.35
        )


def test_wide_table_importance_is_accurate_for_top_columns_with_few_predictions():
    features = pd.DataFrame(np.random.default_rng(0).normal(size=(3000, 200))).add_prefix('x')
    features['x7'] = np.where(features.index % 500 < 3, 13.0, 0)  # Sparse, with a variance of 1
    dls = make_dataloaders(
        features.assign(y=3 * features.x150 + features.x7), valid_idx=range(1500)
    )
    learn = tabular_learner(dls, layers=[], config={'bn_cont': False})
    learn.fit_one_cycle(10, 3e-2)
    batch_sizes = []
    learn.model.register_forward_hook(lambda model, xs, outputs: batch_sizes.append(len(outputs)))
    importances = TabularInterpretation.from_learner(learn).importance(n_repeats=1)
    assert list(importances.index[:2]) == ['x150', 'x7']
    np.testing.assert_allclose(importances.importance[:2], np.sqrt([18, 2]), rtol=0.15)
    assert len(importances) == 200
    assert sum(batch_sizes) < 200 * 1500 / 3
