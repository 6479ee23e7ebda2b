"`explain` on the learner, on `Predictor` and on the command line."

import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from helpers import PROCS, make_dataframe, make_dataloaders, train_learner
from numpy.testing import assert_allclose
from pandas.testing import assert_frame_equal

from tabular_ext.all import (
    InputError,
    TabularInterpretation,
    TabularProc,
    fit_tabular,
    tabular_learner,
)
from tabular_ext.analysis.shapley import estimate_shapley_values
from tabular_ext.cli import main
from tabular_ext.predictor import Predictor

STORED_DIRECTORY = Path(__file__).parent / 'stored'


def make_loans(row_count=1500):
    rng = np.random.default_rng(0)
    income = rng.lognormal(10, 0.4, row_count).round()
    days = pd.Timestamp('2023') + pd.to_timedelta(rng.integers(500, size=row_count), 'D')
    df = pd.DataFrame(
        {
            'income': income,
            'debt': (income * rng.lognormal(-1, 0.4, row_count)).round(),
            'home': rng.choice(['rent', 'owner', None], row_count, p=[0.5, 0.3, 0.2]),
            'applied': days.strftime('%d/%m/%Y'),
            'called': [f'{hour}:30' for hour in rng.integers(8, 18, row_count)],
            'rate': [f'{rate:.1f}%' for rate in rng.uniform(3, 9, row_count)],
            'age': np.where(rng.random(row_count) < 0.2, np.nan, rng.integers(20, 70, row_count)),
        }
    )
    logits = 3 * np.log(df.debt / df.income) + 1.5 * (df.home == 'rent') + 1
    is_bad = logits + rng.logistic(size=row_count) > 0
    return df.assign(status=np.where(is_bad, 'bad', 'good'))


LOANS = make_loans()
APPLICANTS = LOANS.drop(columns='status')[:20].set_axis(range(100, 120))


@pytest.fixture(scope='module')
def learn():
    return fit_tabular(LOANS, 'status', positive_class='bad', time=False, epochs=4, verbose=False)


@pytest.fixture(scope='module')
def model_path(learn, tmp_path_factory):
    path = tmp_path_factory.mktemp('reasons') / 'model.onnx'
    learn.export_onnx(path)
    return path


@pytest.fixture(scope='module')
def predictor(model_path):
    return Predictor(model_path)


def assert_is_additive(reasons):
    totals = reasons.filter(like='contribution').sum(axis=1) + reasons.baseline
    assert_allclose(totals, reasons.prediction, rtol=1e-4, atol=1e-4)


def pivot_contributions(reasons):
    "Convert the table of reasons to one column of contributions for each raw column."
    names = reasons.filter(regex='^reason_').to_numpy()
    values = reasons.filter(regex='^contribution_').to_numpy()
    rows = [dict(zip(*pair)) for pair in zip(names, values)]
    return pd.DataFrame(rows, reasons.index).sort_index(axis=1)


def test_reasons_are_the_largest_contributions_to_the_positive_class(predictor):
    reasons = predictor.explain(APPLICANTS)
    assert reasons.index.equals(APPLICANTS.index)
    assert set(reasons.output) == {'status_proba_bad'}
    assert_allclose(reasons.prediction, predictor.predict_df(APPLICANTS).status_proba_bad)
    assert_is_additive(reasons)
    assert reasons.baseline.iloc[0] == pytest.approx((LOANS.status == 'bad').mean(), abs=0.12)

    all_reasons = predictor.explain(APPLICANTS, k=None)
    assert_frame_equal(reasons.iloc[:, :-1], all_reasons.iloc[:, : 3 + 4 * 3])
    assert (np.diff(all_reasons.filter(regex='^contribution_').abs()) <= 0).all()


def test_reasons_recover_the_true_effects(predictor):
    row = {**APPLICANTS.iloc[0], 'income': 22_000, 'debt': 25_000, 'home': 'owner'}
    (reasons,) = predictor.explain(row).itertuples()
    assert (reasons.reason_1, reasons.value_1) == ('debt', '25000')
    assert reasons.contribution_1 > 0.2
    assert reasons.reason_2 == 'home'
    assert reasons.contribution_2 < 0


def test_learner_predictor_and_interpretation_agree(learn, predictor):
    expected = pivot_contributions(predictor.explain(APPLICANTS, k=None))
    assert_frame_equal(pivot_contributions(learn.explain(APPLICANTS, k=None)), expected, atol=2e-3)
    interpretation = TabularInterpretation.from_learner(learn)
    assert_allclose(interpretation.explain(APPLICANTS)[list(expected)], expected, atol=2e-3)
    background_predictions = learn.predict_df(interpretation.background).status_proba_bad
    assert interpretation.baseline.item() == pytest.approx(background_predictions.mean(), abs=1e-5)


def test_reasons_do_not_depend_on_other_rows(predictor):
    reasons = predictor.explain(APPLICANTS)
    assert_frame_equal(predictor.explain(APPLICANTS[7:8]), reasons[7:8], atol=1e-4)
    assert list(predictor.explain(APPLICANTS[:0])) == list(reasons)


def test_adaptive_sampling_finds_the_top_four_of_the_exact_values():
    rng = np.random.default_rng(0)
    rows, background = rng.normal(size=(150, 6)), rng.normal(size=(4, 6))
    weights = rng.normal(size=(6, 12))

    def estimate(**options):
        def predict(row_indices, background_indices, masks):
            x = np.where(masks, rows[row_indices], background[background_indices])
            return np.maximum(x @ weights, 0).sum(1, keepdims=True)

        return estimate_shapley_values(predict, np.ones((150, 4, 6), bool), **options)[..., 0]

    def compute_agreement(values):
        top, exact_top = (np.sort(np.argsort(-abs(x))[:, :4]) for x in (values, exact))
        return (top == exact_top).all(1).mean()

    exact = estimate(n_orders=720)
    adaptive = estimate()
    assert_allclose(adaptive.sum(1), exact.sum(1))
    assert compute_agreement(adaptive) > 0.9 > compute_agreement(estimate(n_orders=2))
    assert not np.allclose(adaptive, estimate(seed=1))


def test_monotone_column_has_the_expected_sign_and_unused_column_has_none():
    rng = np.random.default_rng(0)
    rows, background = rng.normal(size=(300, 10)), rng.normal(size=(8, 10))
    rows[:, 0] = background[:, 0].max() + rng.random(300)
    weights = rng.normal(size=(8, 12))

    def predict(row_indices, background_indices, masks):
        x = np.where(masks, rows[row_indices], background[background_indices])
        hidden = np.maximum(x[:, 2:] @ weights, 0) / 10
        return hidden.sum(1, keepdims=True) - np.tanh(x[:, :1]) * hidden[:, :1]

    values = estimate_shapley_values(predict, np.ones((300, 8, 10), bool), is_logit=True)
    assert (values[:, 0] <= 0).all()
    assert_allclose(values[:, 1], 0, atol=1e-12)


def test_background_sets_the_baseline(predictor):
    reasons = predictor.explain(APPLICANTS, background=APPLICANTS[:1])
    assert_allclose(reasons.baseline, reasons.prediction.iloc[0], atol=1e-6)
    assert not reasons.filter(like='contribution').iloc[0].any()

    LOANS.to_csv('loans.csv', index=False)
    reasons = predictor.explain(APPLICANTS[:2], background='loans.csv')
    assert_is_additive(reasons)
    assert_allclose(
        reasons.baseline, predictor.predict_df(LOANS).status_proba_bad.mean(), atol=0.01
    )


@pytest.mark.parametrize(
    ('options', 'message'),
    [
        ({'k': 0}, 'k must be'),
        ({'n_orders': 1.5}, 'n_orders must be'),
        ({'output': 'risk'}, 'status_proba_bad'),
        ({'background': APPLICANTS[:0]}, 'no rows'),
        ({'background': APPLICANTS.drop(columns='debt')}, "'debt'"),
    ],
)
def test_invalid_option_raises(predictor, options, message):
    with pytest.raises(InputError, match=message):
        predictor.explain(APPLICANTS, **options)


def test_file_of_an_earlier_release_requires_background():
    predictor = Predictor(STORED_DIRECTORY / 'ensemble_0.2.0.onnx')
    rows = pd.read_csv(STORED_DIRECTORY / 'rows_0.2.0.csv')
    output = predictor.encoding.targets[0].name
    with pytest.raises(InputError, match='background='):
        predictor.explain(rows, output=output)
    assert_is_additive(predictor.explain(rows[:2], output=output, background=rows))


def test_command_streams_reasons_without_torch(model_path, predictor):
    APPLICANTS.rename_axis('id').to_csv('new.csv', sep=';')
    arguments = ['explain', str(model_path), 'new.csv', '--out', 'reasons.parquet', '--keep', 'id']
    script = (
        'import sys; from tabular_ext.cli import main; '
        f"assert main({[*arguments, '-k', '2']}) == 0 and 'torch' not in sys.modules"
    )
    subprocess.run([sys.executable, '-c', script], check=True, cwd=Path.cwd())
    reasons = pd.read_parquet('reasons.parquet')
    expected = predictor.explain(APPLICANTS, k=2)
    assert reasons.id.astype(int).tolist() == APPLICANTS.index.tolist()
    assert reasons.reason_1.tolist() == expected.reason_1.tolist()
    assert_allclose(reasons.contribution_2, expected.contribution_2, atol=1e-4)
    assert main([*arguments, '--background', 'reasons.parquet']) == 1  # It would be overwritten.


def test_multiclass_target_explains_the_most_probable_class():
    df = make_dataframe().assign(price=lambda df: 100 * df.x)
    dls = make_dataloaders(df, y_names=['g', 'price'], procs=None)
    learn = tabular_learner(dls)
    learn.fit_one_cycle(3, 1e-2)
    with pytest.raises(InputError, match='`output` must be one of'):
        learn.explain(df[:5])
    reasons = learn.explain(df[:30], output='g')
    assert reasons.output.tolist() == ('g_proba_' + learn.predict_df(df[:30]).g).tolist()
    assert_is_additive(reasons)
    assert learn.explain(df.nlargest(1, 'x'), output='price').reason_1.item() == 'x'


def test_text_is_compared_with_the_average_text():
    rng = np.random.default_rng(0)
    is_good = rng.random(600) < 0.5
    words = rng.choice([f'word{index}' for index in range(200)], (600, 4))
    comments = np.where(is_good, 'great ', 'awful ').astype(object) + list(map(' '.join, words))
    df = pd.DataFrame({'comment': comments, 'x': rng.normal(size=600), 'y': 10.0 * is_good})
    learn = fit_tabular(
        df, 'y', task='regression', kinds={'comment': 'text'}, epochs=5, verbose=False
    )
    reasons = learn.explain(df[:20])
    assert set(reasons.reason_1) == {'comment'}
    assert ((reasons.contribution_1 > 0) == is_good[:20]).all()


def test_custom_proc_is_explained_by_its_source_column():
    class CopyColumn(TabularProc):
        def encodes(self, to):
            to['copy'] = to['x']

    torch.manual_seed(0)
    df = make_dataframe('x')
    learn = train_learner(df, procs=[CopyColumn, *PROCS], cont_names=['copy', 'z'])
    reasons = learn.explain(df.nlargest(2, 'x'), background=df)
    assert set(reasons.reason_1) == {'x'}
    assert_is_additive(reasons)
