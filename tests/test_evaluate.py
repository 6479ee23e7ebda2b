"`evaluate` on a learner, on a `Predictor` and on the command line, and its HTML report."

import pickle
import subprocess
import sys
import warnings
from html.parser import HTMLParser
from pathlib import Path

import fastai.metrics as fastai_metrics
import numpy as np
import pandas as pd
import pytest
import torch
from fastai.tabular.core import TabularProc
from scipy.special import expit
from sklearn import metrics

from tabular_ext.all import TabularDataLoaders, accuracy, fit_tabular, load_learner, tabular_learner
from tabular_ext.analysis import evaluation
from tabular_ext.analysis.scoring_config import ScoringConfig
from tabular_ext.cli import main
from tabular_ext.errors import DataLossWarning, EvaluationWarning, InputError
from tabular_ext.predictor import Predictor

STORED = Path(__file__).parent / 'stored'
MARKUP = '<script>alert(1)</script> $\\frac$ & 東京'


def make_dataframe(row_count=400, seed=0):
    rng = np.random.default_rng(seed)
    x, years = rng.normal(size=row_count), rng.uniform(0.5, 2, row_count)
    return pd.DataFrame(
        {
            'x': x,
            MARKUP: rng.choice([MARKUP, 'north', 'south'], row_count),
            'years': years,
            'w': rng.integers(4, size=row_count),
            'status': np.where(rng.random(row_count) < expit(2 * x - 1), MARKUP, 'good'),
            'grade': np.take(list('abc'), np.digitize(x + rng.normal(size=row_count), [-1, 1])),
            'amount': 100 + 30 * x + rng.normal(0, 10, row_count),
            'claims': rng.poisson(np.exp(x / 2) * years),
        }
    )


def fit_ensemble(y_names, *columns, **options):
    names = ['x', MARKUP, *columns, *np.atleast_1d(y_names)]
    train, valid = make_dataframe()[names], make_dataframe(seed=1)[names]
    return fit_tabular(train, y_names, valid=valid, epochs=2, verbose=False, **options)


def get_scores(frame, names, suffix=''):
    return {name: frame.loc['all', name + suffix] for name in names}


@pytest.fixture
def df():
    return make_dataframe(seed=1)


@pytest.fixture(scope='module')
def learn():
    return fit_ensemble('status', positive_class=MARKUP, threshold=0.3, metrics='recall')


@pytest.fixture(scope='module')
def model_path(learn, tmp_path_factory):
    path = tmp_path_factory.mktemp('evaluate') / 'model.onnx'
    learn.export_onnx(path)
    return path


@pytest.fixture(scope='module')
def predictor(model_path):
    return Predictor(model_path)


# Scores


@pytest.mark.parametrize(
    ('y_names', 'columns', 'options'),
    [
        ('status', [], {'threshold': 'f1', 'positive_class': MARKUP, 'metrics': ['f1', accuracy]}),
        ('grade', ['w'], {'class_weight': 'balanced', 'weights': 'w', 'metrics': 'f1_macro'}),
        ('amount', [], {'interval': 0.8, 'objective': 'mae', 'metrics': 'r2'}),
        ('claims', ['years'], {'objective': 'poisson', 'exposure': 'years'}),
        (['status', 'amount'], [], {'objective': {'amount': 0.9}, 'class_weight': {'good': 3}}),
    ],
    ids=['threshold', 'weights', 'interval', 'exposure', 'two_targets'],
)
def test_validation_set_reproduces_scores(df, y_names, columns, options):
    learn = fit_ensemble(y_names, *columns, **options)
    # The evaluator of a `Predictor`, without the seconds that an export takes
    config = ScoringConfig.from_json(learn.scoring_config.to_json())
    evaluator = evaluation.Evaluator(learn.encoding, config, learn.predict_array)
    for frame in (learn.evaluate(df), evaluation.evaluate_table(evaluator, df).overall):
        assert frame.row_count.tolist() == [learn.evaluations[0].row_count]
        assert get_scores(frame, learn.scores) == pytest.approx(learn.scores, rel=1e-4)
        errors = get_scores(frame, learn.scores, '_standard_error')
        assert errors == pytest.approx(learn.standard_errors, rel=1e-3)


def test_predictor_agrees_with_learner_and_scikit_learn(learn, predictor, df):
    frame = predictor.evaluate(df)
    pd.testing.assert_frame_equal(frame, learn.evaluate(df), rtol=1e-3)
    probabilities = predictor.predict_df(df)[f'status_proba_{MARKUP}']
    is_positive = df.status == MARKUP
    expected = {
        'auc': metrics.roc_auc_score(is_positive, probabilities),
        'log_loss': metrics.log_loss(is_positive, probabilities),
        'recall': metrics.recall_score(is_positive, probabilities >= 0.3),
    }
    assert get_scores(frame, expected) == pytest.approx(expected, rel=1e-4)


def test_coverage_and_baseline():
    df = make_dataframe(seed=2)
    learn = fit_ensemble('amount', interval=0.8)
    predictions = learn.predict_df(df)
    result = evaluation.evaluate_table(learn.build_evaluator(), df)
    expected = df.amount.between(predictions.amount_low, predictions.amount_high).mean()
    assert result.overall.coverage.item() == pytest.approx(expected, abs=0.005)
    assert result.baseline_scores['rmse'] == pytest.approx(df.amount.std(ddof=0))


def test_groups_widen_the_standard_errors(df):
    train = make_dataframe()[['x', 'amount']].assign(customer=np.arange(400) // 2)
    learn = fit_tabular(train, 'amount', groups='customer', epochs=1, verbose=False)
    copies = pd.concat([df.assign(customer=df.index)] * 4)
    errors = [learn.evaluate(rows).rmse_standard_error.item() for rows in (df, copies)]
    assert errors[1] == pytest.approx(errors[0], rel=1e-3)


def test_missing_weights_column_warns(df):
    with pytest.warns(EvaluationWarning, match="'w'"):
        frame = fit_ensemble('amount', 'w', weights='w').evaluate(df.drop(columns='w'))
    assert frame.row_count.item() == len(df)


def test_custom_metric_needs_the_learner(df):
    learn = fit_ensemble('grade', metrics=fastai_metrics.error_rate)
    assert learn.evaluate(df).error_rate.item() == pytest.approx(learn.scores['error_rate'])
    evaluator = evaluation.Evaluator(learn.encoding, learn.scoring_config, learn.predict_array)
    with pytest.warns(EvaluationWarning, match="'error_rate'.*learner"):
        assert evaluation.evaluate_table(evaluator, df).overall.error_rate.isna().all()


@pytest.mark.parametrize(
    ('y_name', 'metric'), [('grade', accuracy), ('amount', fastai_metrics.mae)]
)
def test_plain_learner_agrees_with_validate_and_is_unchanged(df, y_name, metric):
    dls = TabularDataLoaders.from_df(df[['x', MARKUP, y_name]], y_names=y_name, valid_idx=range(99))
    learn = tabular_learner(dls, layers=[8], metrics=metric)
    with learn.no_bar():
        expected = dict(zip(['loss', metric.__name__], learn.validate()))
    learn.model.train()
    state = pickle.dumps([tensor.numpy() for tensor in learn.model.state_dict().values()])
    rng_state = torch.get_rng_state()
    assert get_scores(learn.evaluate(df[:99]), expected) == pytest.approx(expected, rel=1e-4)
    assert state == pickle.dumps([tensor.numpy() for tensor in learn.model.state_dict().values()])
    assert learn.model.training
    assert torch.equal(rng_state, torch.get_rng_state())


def test_scores_are_in_the_units_of_predict_df(df):
    class LogTarget(TabularProc):
        def encodes(self, to):
            if 'amount' in to.items:
                to['amount'] = np.log(to['amount'])

        def decodes(self, to):
            to['amount'] = np.exp(to['amount'])

    df = df[['x', 'amount']].abs()
    dls = TabularDataLoaders.from_df(df, procs=[LogTarget], cont_names=['x'], y_names='amount')
    learn = tabular_learner(dls, layers=[8])
    frame = learn.evaluate(df)
    expected = metrics.root_mean_squared_error(df.amount, learn.predict_df(df).amount)
    assert frame.rmse.item() == pytest.approx(expected, rel=1e-4)
    assert frame.loss.item() < 100


# Rows and segments


def test_skipped_rows_are_counted_over_all_chunks(predictor, df, monkeypatch):
    monkeypatch.setattr(evaluation, '_CHUNK_ELEMENT_COUNT', 0)
    monkeypatch.setattr(evaluation, '_MIN_CHUNK_ROW_COUNT', 30)
    expected = predictor.evaluate(df[40:-3])
    df.loc[:39, 'status'] = None
    df.loc[397:, 'status'] = 'pending'
    with pytest.warns(DataLossWarning) as records:
        frame = predictor.evaluate(df)
    assert [record.message.count for record in records] == [40, 3]
    assert records[1].message.examples == {'pending': 3}
    pd.testing.assert_frame_equal(frame, expected, rtol=1e-4)


def test_segments_equal_their_subsets(predictor, df, tmp_path):
    df['branch'] = np.resize([10, 2, None, 2], len(df))
    frame = predictor.evaluate(df, by='branch')
    assert frame.index.name == 'branch'
    assert frame.index[:2].tolist() == [2, 10]
    assert frame.row_count.tolist() == [200, 100, 100]
    np.testing.assert_allclose(frame[-1:], predictor.evaluate(df[df.branch.isna()]), rtol=1e-4)
    df.to_csv(tmp_path / 'rows.csv', index=False)
    from_file = predictor.evaluate(tmp_path / 'rows.csv', by='branch')
    assert from_file.index[:2].tolist() == [2, 10]
    np.testing.assert_allclose(from_file, frame, rtol=1e-4)


def test_segment_with_one_class_has_no_auc(predictor, df):
    with warnings.catch_warnings(action='error'):
        frame = predictor.evaluate(df, by='status')
    assert frame.auc.isna().all()
    assert frame.accuracy.notna().all()


def test_invalid_arguments_raise(predictor, df):
    many_rows = df.sample(10_001, replace=True, random_state=0).assign(id=range(10_001))
    for rows, by, expected in [
        (df.drop(columns='status'), None, "'status'"),
        (df[:0], None, 'No row'),
        (df, 'region', "'region'"),
        (df, ['x', 'w'], 'one column'),
        (many_rows, 'id', '10,001'),
    ]:
        with pytest.raises(InputError, match=expected):
            predictor.evaluate(rows, by)


# Stored files


@pytest.mark.recent_libraries
def test_earlier_file_agrees_with_its_learner():
    learn = load_learner(STORED / 'ensemble_state3.pkl')
    rows = pd.read_csv(STORED / 'rows_state2.csv')
    with pytest.warns(EvaluationWarning, match='from an earlier release'):
        frame = Predictor(STORED / 'ensemble_state3.onnx').evaluate(rows)
    expected = get_scores(learn.evaluate(rows), learn.scores)
    assert get_scores(frame, expected) == pytest.approx(expected, rel=1e-3)


def test_default_scores_import_no_training_library(model_path, df, tmp_path):
    df.to_csv(tmp_path / 'rows.csv', index=False)
    code = (
        'import sys, pandas; from tabular_ext.predictor import Predictor; '
        "sys.modules.update(dict.fromkeys(['torch', 'sklearn', 'matplotlib', 'scipy'])); "
        'assert Predictor(sys.argv[1]).evaluate(pandas.read_csv(sys.argv[2])).auc.item() > 0.6'
    )
    subprocess.run([sys.executable, '-c', code, model_path, tmp_path / 'rows.csv'], check=True)


# The HTML report and the command line


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.urls, self.texts = set(), [], []
        self.feed(path.read_text('utf-8'))

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.urls += [value for name, value in attributes if name in ('src', 'href')]

    def handle_data(self, data):
        self.texts.append(data)


def test_command_writes_a_self_contained_page(model_path, learn, df, tmp_path, capsys):
    df.loc[:1, MARKUP] = 'Jane Roe'
    df.to_csv(tmp_path / 'rows.csv', index=False)
    paths = str(model_path), str(tmp_path / 'rows.csv')
    assert main(['evaluate', *paths, '--by', MARKUP, '--html', str(tmp_path / 'r.html')]) == 0
    output = ' '.join(capsys.readouterr().out.split())  # A long path wraps the heading.
    assert all(text in output for text in ('400 rows', 'north', 'baseline'))
    page = Page(tmp_path / 'r.html')
    assert 'script' not in page.tags
    assert [url[:5] for url in page.urls] == ['data:'] * 4
    assert {MARKUP, 'north', 'ROC curve', 'Calibration', 'Lift', 'Drift'} <= set(page.texts)
    assert 'Jane Roe' not in page.texts
    assert page.texts[page.texts.index('Increase in error') + 1] == 'x'

    assert main(['evaluate', *paths, '--html', paths[1]]) == 1
    assert main(['info', *paths]) == 0
    output = capsys.readouterr().out
    assert 'not scored' in output
    assert 'log_loss' not in output


def test_page_of_several_targets(df, tmp_path):
    fit_ensemble(['grade', 'amount'], interval=0.8).evaluate(df, html=tmp_path / 'r.html')
    assert {'ROC curve', 'Residuals', 'Interval coverage'} <= set(Page(tmp_path / 'r.html').texts)
