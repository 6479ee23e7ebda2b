"Files that a release wrote must load in every later one. Never rewrite them; add new ones."

import copy
import json
import pickle
import re
import subprocess
import sys
from pathlib import Path

import joblib
import pandas as pd
import pytest
import torch
from helpers import PROCS
from pandas.testing import assert_frame_equal

from tabular_ext.all import (
    Callback,
    DataParallel,
    InputError,
    MultiCategoryBlock,
    TabularDataLoaders,
    TabularLearner,
    TabularModel,
    accuracy,
    error_rate,
    fit_tabular,
    get_emb_sz,
    load_learner,
    tabular_learner,
)
from tabular_ext.estimators import TabularRegressor
from tabular_ext.predictor import Predictor

STORED = Path(__file__).with_name('stored')
ROWS = pd.read_csv(STORED / 'rows.csv')
TARGETS = ['sold', 'price']
X = ROWS.drop(columns=TARGETS)


def assert_as_stored(predictions, name, suffix='v1'):
    stored = pd.read_csv(STORED / f'{name}_{suffix}.csv')
    assert_frame_equal(predictions, stored, check_dtype=False, rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize('name', ['model', 'ensemble'])
def test_onnx_format_1_predicts_as_stored(name):
    assert_as_stored(Predictor(STORED / f'{name}_v1.onnx').predict_df(ROWS), name)


def test_onnx_format_2_predicts_as_stored():
    "It has a unit, a decimal comma, an NA token, a pivot year, UTC offsets and a time of day."
    predictions = Predictor(STORED / 'model_v2.onnx').predict_df(STORED / 'rows_v2.csv')
    assert_as_stored(predictions, 'model', 'v2')


@pytest.mark.parametrize('name', ['kept_gaps', 'flags_from_0'])
def test_onnx_format_3_predicts_as_stored(name):
    predictions = Predictor(STORED / f'{name}_v3.onnx').predict_df(ROWS)
    assert_as_stored(predictions, name, 'v3')


def test_onnx_format_4_and_checkpoint_predict_as_stored():
    "They have text, a ratio, a cross, an exposure, a threshold and two sub-ensembles."
    rows = pd.read_csv(STORED / 'rows_v4.csv')
    stored = pd.read_csv(STORED / 'teams_v4.csv')
    options = {'objective': 'poisson', 'exposure': 'years', 'epochs': 1, 'verbose': False}
    learn = fit_tabular(rows[:100], ['claims', 'late'], **options)
    for model in (
        Predictor(STORED / 'teams_v4.onnx'),
        learn.load(STORED / 'teams_v4', with_opt=False),
    ):
        assert_frame_equal(model.predict_df(rows), stored, check_dtype=False, rtol=1e-4, atol=1e-5)


@pytest.mark.recent_libraries
@pytest.mark.filterwarnings('error::tabular_ext.errors.EvaluationWarning')
def test_export_without_sub_ensembles_keeps_scores_and_supports_fit_more():
    learn = load_learner(STORED / 'one_team_v3.pkl')
    stored = pd.read_csv(STORED / 'one_team_v3.csv')
    assert_frame_equal(learn.predict_df(ROWS), stored, check_dtype=False, rtol=1e-4, atol=1e-5)
    assert learn.scores['rmse_price'] == pytest.approx(32177.39)
    assert learn.fit_more(ROWS, epochs=2, verbose=False).scores['accuracy_sold'] > 0.9


def test_0_1_0_model_checkpoint_loads():
    dls = TabularDataLoaders.from_df(ROWS, y_names=TARGETS, valid_idx=range(10))
    learn = tabular_learner(dls, layers=[4])
    assert_as_stored(learn.load(STORED / 'model_v1').predict_df(ROWS), 'model')
    learn.fit(1)


def test_0_1_0_ensemble_checkpoint_loads():
    learn = fit_tabular(ROWS, TARGETS, interval=0.8, epochs=1, seed=1, verbose=False)
    learn.load(STORED / 'ensemble_v1', with_opt=False)
    assert_as_stored(learn.predict_df(ROWS), 'ensemble')


@pytest.mark.recent_libraries
@pytest.mark.parametrize('name', ['model', 'weighted'])
def test_0_1_0_export_loads_and_is_stored_again(name):
    learn = load_learner(STORED / f'{name}_v1.pkl')
    assert_as_stored(learn.predict_df(ROWS), name)
    assert_as_stored(learn.predict_df(ROWS.assign(town=ROWS.town.str.upper())), name)
    assert len(learn.validate(dl=learn.dls.test_dl(ROWS))) == 3
    learn.save('weights')
    assert_as_stored(learn.load('weights', with_opt=False).predict_df(ROWS), name)
    learn.export('again.pkl')
    assert_as_stored(load_learner('again.pkl').predict_df(ROWS), name)
    learn.export_onnx('model.onnx')
    assert_as_stored(Predictor('model.onnx').predict_df(ROWS), name)


@pytest.mark.recent_libraries
def test_0_1_0_pickle_with_rows_resumes_training():
    learn = pickle.loads((STORED / 'with_rows_v1.pkl').read_bytes())
    assert_as_stored(learn.predict_df(ROWS), 'with_rows')
    before = learn.validate()[0]
    learn.fit_one_cycle(2)
    assert learn.validate()[0] != before


@pytest.mark.recent_libraries
def test_0_1_0_estimators_load():
    classifier = joblib.load(STORED / 'classifier_v1.joblib')
    probabilities = pd.DataFrame(classifier.predict_proba(X), columns=classifier.classes_)
    assert_as_stored(probabilities, 'classifier')
    assert classifier.get_params()['class_weight'] == 'balanced'
    regressor = pickle.loads((STORED / 'regressor_v1.pkl').read_bytes())
    assert_as_stored(pd.DataFrame({'price': regressor.predict(X)}), 'regressor')


@pytest.mark.recent_libraries
def test_old_pickle_loads_without_prior_import():
    script = f'import joblib; print(joblib.load({str(STORED / "classifier_v1.joblib")!r}))'
    assert 'TabularClassifier' in subprocess.check_output([sys.executable, '-c', script], text=True)


def test_0_2_0_onnx_files_and_checkpoints_load():
    rows = pd.read_csv(STORED / 'rows_v4.csv')[:40]
    for name in ('teams', 'compact'):
        predictor = Predictor(STORED / f'{name}_0.2.0.onnx')
        assert_as_stored(predictor.predict_df(rows), name, '0.2.0')
        assert predictor.report().version == '0.2.0'

    options = {'objective': 'poisson', 'exposure': 'years', 'interval': 0.8, 'verbose': False}
    learn = fit_tabular(rows, ['claims', 'late'], epochs=1, **options)
    learn.load(STORED / 'teams_0.2.0', with_opt=False)
    assert_as_stored(learn.predict_df(rows), 'teams', '0.2.0')

    dls = TabularDataLoaders.from_df(ROWS, y_names=TARGETS, valid_idx=range(10))
    learn = tabular_learner(dls, layers=[4]).load(STORED / 'model_0.2.0')
    assert_as_stored(learn.predict_df(ROWS), 'model', '0.2.0')
    learn.fit(1)


@pytest.mark.recent_libraries
def test_0_2_0_exports_and_estimator_load():
    rows = pd.read_csv(STORED / 'rows_v4.csv')
    learn = load_learner(STORED / 'teams_0.2.0.pkl')
    assert_as_stored(learn.predict_df(rows[:40]), 'teams', '0.2.0')
    assert learn.scores['auc_late'] == pytest.approx(0.9993248)
    assert learn.fit_more(rows, epochs=2, verbose=False).scores['auc_late'] > 0.9

    assert_as_stored(load_learner(STORED / 'model_0.2.0.pkl').predict_df(ROWS), 'model', '0.2.0')
    classifier = joblib.load(STORED / 'classifier_0.2.0.joblib')
    probabilities = pd.DataFrame(classifier.predict_proba(X), columns=classifier.classes_)
    assert_as_stored(probabilities, 'classifier', '0.2.0')


ROWS_0_2_0 = pd.read_csv(STORED / 'rows_0.2.0.csv')
TEST_ROWS = ROWS_0_2_0[:20]
ENSEMBLE_FIXTURES = ['ensemble', 'objectives', 'scorers', 'fit_more', 'squared_error']
LEARNER_FIXTURES = ['learner', 'multi_label', 'mixed_targets']


def load_pickle(name):
    "Load a file that 0.2.0 wrote with `pickle.dump`, which records that release's module paths."
    return pickle.loads((STORED / f'{name}_0.2.0.pkl').read_bytes())


def load_expected(name):
    return json.loads((STORED / f'{name}_0.2.0.json').read_text())


def repickle(item):
    return pickle.loads(pickle.dumps(item))


def assert_stored_predictions(model, name):
    assert_as_stored(model.predict_df(TEST_ROWS), name, '0.2.0')


def assert_stored_report(report, name):
    "Compare numbers and column names only, because the wording of a report may change."
    expected_text = load_expected(name)['report'].rpartition('\n')[0]  # without the version
    pattern = r'\d+(?:\.\d+)?|\b(?:' + '|'.join(ROWS_0_2_0.columns) + r')\b'
    assert set(re.findall(pattern, expected_text)) <= set(re.findall(pattern, str(report)))


def assert_stored_check(result, expected):
    "Compare the columns that `check` returned in that release."
    expected_result = pd.DataFrame(**expected['check'])
    assert_frame_equal(result[expected_result.columns], expected_result, check_dtype=False)


def assert_stored_metadata(model, name):
    "Compare the report, the result of `check`, and the kind and format of each column."
    expected = load_expected(name)
    assert_stored_report(model.report(), name)
    assert_stored_check(model.check(TEST_ROWS), expected)
    expected_summary = pd.DataFrame(**expected['summary'])[['kind', 'format']]
    assert_frame_equal(model.encoding.summary()[['kind', 'format']], expected_summary)


def assert_stored_learner(learn, name):
    expected = load_expected(name)
    assert_stored_predictions(learn, name)
    assert_stored_metadata(learn, name)
    if 'scores' in expected:
        assert learn.scores == pytest.approx(expected['scores'])
    metric_values = learn.validate(dl=learn.dls.test_dl(ROWS_0_2_0))
    assert list(metric_values) == pytest.approx(expected['validate'], rel=1e-4)


@pytest.mark.recent_libraries
@pytest.mark.filterwarnings('error::tabular_ext.errors.EvaluationWarning')
@pytest.mark.parametrize('name', LEARNER_FIXTURES + ENSEMBLE_FIXTURES)
def test_pickled_learner_of_0_2_0_loads_and_is_stored_again(name):
    # Each check has its own copy: after `validate`, a `CSVLogger` holds an unpicklable file.
    assert_stored_learner(load_pickle(name), name)
    assert_stored_learner(repickle(load_pickle(name)), name)
    learn = load_pickle(name)
    learn.save('weights')
    assert_stored_predictions(learn.load('weights', with_opt=False), name)
    learn.export('again.pkl')
    assert_stored_learner(load_learner('again.pkl'), name)
    learn.export_onnx('again.onnx')
    assert_stored_predictions(Predictor('again.onnx'), name)


@pytest.mark.recent_libraries
@pytest.mark.parametrize('name', LEARNER_FIXTURES + ENSEMBLE_FIXTURES)
def test_pickled_learner_of_0_2_0_resumes_training(name):
    learn = load_pickle(name)
    loss_before = learn.validate()[0]
    learn.fit(1)
    assert loss_before != learn.validate()[0] < 2 * loss_before


@pytest.mark.recent_libraries
def test_pickled_learner_of_0_2_0_keeps_its_target_scaling_and_csv_logger():
    learn = load_pickle('learner')
    learn.fit(1, 1e-2)
    expected = pd.read_csv(STORED / 'learner_0.2.0.csv').price
    # Without target scaling, one epoch changes a prediction near 200,000 by far less.
    assert (learn.predict_df(TEST_ROWS).price - expected).abs().mean() > 500
    assert len(pd.read_csv('log.csv')) == 1


def assert_supports_fit_more(learn, rows, expected):
    learn = learn.fit_more(rows, epochs=2, verbose=False)
    expected_scores = expected['scores']
    assert learn.scores.keys() == expected_scores.keys()
    assert learn.scores['loss'] < 2 * expected_scores['loss']


@pytest.mark.recent_libraries
@pytest.mark.parametrize('name', ENSEMBLE_FIXTURES)
def test_pickled_ensemble_of_0_2_0_supports_fit_more(name):
    assert_supports_fit_more(load_pickle(name), ROWS_0_2_0, load_expected(name))


@pytest.mark.recent_libraries
def test_pickled_ensemble_of_0_2_0_keeps_its_out_of_fold_predictions():
    predictions = load_pickle('ensemble').held_out_predictions()
    assert_as_stored(predictions.reset_index(names='Unnamed: 0'), 'out_of_fold', '0.2.0')


def test_onnx_file_of_0_2_0_with_every_column_kind():
    predictor = Predictor(STORED / 'ensemble_0.2.0.onnx')
    assert_stored_predictions(predictor, 'ensemble')
    assert_stored_metadata(predictor, 'ensemble')


@pytest.mark.recent_libraries
@pytest.mark.parametrize(
    'name', ['streamed', 'learner_during_fit', 'ensemble_during_fit', 'ensemble_during_validation']
)
def test_export_of_0_2_0_loads_and_is_exported_again(name):
    learn = load_learner(STORED / f'{name}_0.2.0.pkl')
    assert_stored_predictions(learn, name)
    if name == 'streamed':
        assert_stored_learner(learn, name)
    learn.export('again.pkl')
    assert_stored_predictions(load_learner('again.pkl'), name)


@pytest.mark.recent_libraries
@pytest.mark.parametrize('name', ['learner_during_fit', 'ensemble_during_fit'])
def test_learner_of_0_2_0_pickled_during_fit_loads_with_its_callbacks(name):
    assert_stored_predictions(repickle(load_pickle(f'{name}_plain')), name)


@pytest.mark.recent_libraries
def test_pickled_table_and_dataloaders_of_0_2_0_encode_and_train():
    expected = pd.read_csv(STORED / 'table_0.2.0.csv', index_col=0)
    table = load_pickle('table')
    assert_frame_equal(repickle(table).items, expected, check_dtype=False, rtol=1e-4)
    stored_dls = repickle(load_pickle('dataloaders'))
    assert stored_dls.train.unknown_p == 0.2
    assert list(stored_dls.train.wgts) == pytest.approx(list(ROWS_0_2_0.weight[40:]))
    for dls in (table.dataloaders(bs=16), stored_dls):
        encoded = dls.test_dl(TEST_ROWS).items[expected.columns]
        assert_frame_equal(encoded, expected.loc[TEST_ROWS.index], check_dtype=False, rtol=1e-4)
        learn = tabular_learner(dls, layers=[8], metrics=accuracy)
        learn.fit(5, 2e-2)
        assert learn.validate()[1] > 0.6


@pytest.mark.recent_libraries
def test_pickled_model_of_0_2_0():
    x_cat, x_cont, _ = load_pickle('dataloaders').valid.one_batch()
    model = load_pickle('bare_model')
    for loaded in (model, repickle(model)):
        outputs = loaded(x_cat, x_cont).detach().numpy()
        assert_as_stored(pd.DataFrame(outputs).rename(columns=str), 'bare_model', '0.2.0')


@pytest.mark.recent_libraries
def test_pickled_interpretations_of_0_2_0():
    importance = repickle(load_pickle('interpretation')).importance(n_repeats=2)
    assert_as_stored(importance.reset_index(names='Unnamed: 0'), 'interpretation', '0.2.0')
    confusion_matrix = repickle(load_pickle('confusion')).confusion_matrix()
    assert confusion_matrix.tolist() == load_expected('confusion')


def test_pickled_predictor_report_and_error_of_0_2_0():
    assert_stored_predictions(repickle(load_pickle('predictor')), 'predictor')
    assert_stored_report(repickle(load_pickle('report')), 'ensemble')
    error = repickle(load_pickle('input_error'))
    assert isinstance(error, InputError)
    fields = {name: getattr(error, name) for name in ('problem', 'column', 'remedy')}
    assert fields | {'message': str(error)} == load_expected('input_error')


@pytest.mark.recent_libraries
def test_pickled_feedforward_model_and_dataset_of_0_2_0():
    dataset, model = repickle(load_pickle('feedforward'))
    y, x_cont, x_cat = map(torch.as_tensor, dataset[:])
    assert y.flatten().tolist() == pytest.approx(list(TEST_ROWS.delay))
    outputs = model(x_cont, x_cat).detach().numpy()
    assert_as_stored(pd.DataFrame(outputs, columns=['delay']), 'feedforward', '0.2.0')


@pytest.mark.recent_libraries
def test_pickled_regressor_of_0_2_0_keeps_its_parameters_and_refits():
    regressor = repickle(load_pickle('regressor'))
    expected = load_expected('regressor')
    features = ROWS_0_2_0[list(regressor.feature_names_in_)]
    predictions = pd.DataFrame({'price': regressor.predict(features[:20])})
    assert_as_stored(predictions, 'regressor', '0.2.0')
    assert expected['parameters'].items() <= regressor.get_params().items()
    assert regressor.learner_.scores == pytest.approx(expected['scores'])
    assert regressor.fit(features, ROWS_0_2_0.price).score(features, ROWS_0_2_0.price) > 0


@pytest.mark.recent_libraries
def test_pickled_embedding_sizes_loss_and_functions_of_0_2_0():
    components = repickle(load_pickle('components'))
    assert components['embedding_sizes'] == [(4, 3)]
    assert components['loss'](torch.zeros(2), torch.ones(2)) == pytest.approx(0.693147)
    assert {fit_tabular, get_emb_sz, load_learner, tabular_learner} < set(components['functions'])


# The files below have pickle state version 2, checkpoint version 2 and report version 2.
# Half of the test rows lie outside the training range, and a quarter have an unknown category.
TEST_ROWS_STATE2 = pd.read_csv(STORED / 'rows_state2.csv')
ROWS_STATE2 = ROWS_0_2_0.assign(
    status=ROWS_0_2_0.rare.map({True: 'bad', False: 'good'}),
    tier=ROWS_0_2_0.large.map({True: 'gold', False: 'silver'}),
)
STATE2_ENSEMBLES = ['dated', 'first_positive', 'tuned_threshold', 'balanced', 'with_rows']
STATE3_FIXTURES = [('ensemble', 'state3'), ('model', 'state3')]  # They have the same rows.


def load_state_learner(name, suffix='state2'):
    path = STORED / f'{name}_{suffix}.pkl'
    return pickle.loads(path.read_bytes()) if name == 'with_rows' else load_learner(path)


def load_state_expected(name, suffix='state2'):
    return json.loads((STORED / f'{name}_{suffix}.json').read_text())


def assert_state_predictions(model, name, suffix='state2'):
    assert_as_stored(model.predict_df(TEST_ROWS_STATE2), name, suffix)


def assert_state_model(model, name, suffix='state2'):
    "Compare the predictions, the primary scores and the result of `check`."
    expected = load_state_expected(name, suffix)
    assert_state_predictions(model, name, suffix)
    report = model.report()
    assert repr(report)
    if 'scores' in expected:
        assert report.evaluations[0].scores == pytest.approx(expected['scores'])
    assert_stored_check(model.check(TEST_ROWS_STATE2), expected)


@pytest.mark.recent_libraries
@pytest.mark.filterwarnings('error::tabular_ext.errors.EvaluationWarning')
@pytest.mark.parametrize(
    ('name', 'suffix'),
    [*((name, 'state2') for name in [*STATE2_ENSEMBLES, 'model']), *STATE3_FIXTURES],
)
def test_learner_of_earlier_state_loads_and_is_stored_again(name, suffix):
    learn = load_state_learner(name, suffix)
    assert_state_model(learn, name, suffix)
    learn.save('weights')
    assert_state_model(learn.load('weights', with_opt=False), name, suffix)
    learn.export('again.pkl')
    assert_state_model(load_learner('again.pkl'), name, suffix)
    learn.export_onnx('again.onnx')
    assert_state_model(Predictor('again.onnx'), name, suffix)
    metric_values = learn.validate(dl=learn.dls.test_dl(ROWS_STATE2))
    assert list(metric_values) == pytest.approx(
        load_state_expected(name, suffix)['validate'], rel=1e-4
    )


@pytest.mark.parametrize(
    ('name', 'suffix'),
    [*((name, 'state2') for name in ['dated', 'first_positive', 'model']), *STATE3_FIXTURES],
)
def test_onnx_file_of_earlier_state_predicts_and_reports_as_stored(name, suffix):
    assert_state_model(Predictor(STORED / f'{name}_{suffix}.onnx'), name, suffix)


@pytest.mark.parametrize(
    ('name', 'columns', 'options'),
    [
        ('dated', ['sent', 'area', 'shop', 'distance', 'price'], {'interval': 0.8}),
        ('first_positive', ['assets', 'debts', 'till', 'status'], {}),
    ],
)
def test_ensemble_checkpoint_of_state_2_loads_into_a_new_fit(name, columns, options):
    learn = fit_tabular(ROWS_STATE2[columns], columns[-1], epochs=1, verbose=False, **options)
    learn.load(STORED / f'{name}_state2', with_opt=False)
    assert_state_predictions(learn, name)
    learn.export_onnx('again.onnx')
    assert_state_predictions(Predictor('again.onnx'), name)


@pytest.mark.parametrize('suffix', ['state2', 'state3'])
def test_model_checkpoint_of_earlier_state_loads_into_a_new_learner(suffix):
    df = ROWS_STATE2[['sent', 'area', 'shop', 'distance', 'price', 'late']]
    dls = TabularDataLoaders.from_df(df, y_names=['price', 'late'], valid_idx=range(40))
    learn = tabular_learner(dls, layers=[4]).load(STORED / f'model_{suffix}', with_opt=False)
    assert_state_predictions(learn, 'model', suffix)


def test_ensemble_checkpoint_of_state_3_loads_into_a_new_fit():
    df = ROWS_STATE2[['sent', 'area', 'shop', 'distance', 'price', 'status']]
    learn = fit_tabular(df, ['price', 'status'], interval=0.8, epochs=1, verbose=False)
    learn.load(STORED / 'ensemble_state3', with_opt=False)
    expected = pd.read_csv(STORED / 'ensemble_state3.csv').drop(columns='status')  # By threshold
    predictions = learn.predict_df(TEST_ROWS_STATE2)[expected.columns]
    assert_frame_equal(predictions, expected, check_dtype=False, rtol=1e-4, atol=1e-5)


@pytest.mark.recent_libraries
def test_ensemble_of_state_3_supports_fit_more():
    learn = load_state_learner('ensemble', 'state3')
    assert_supports_fit_more(learn, ROWS_STATE2, load_state_expected('ensemble', 'state3'))


@pytest.mark.recent_libraries
@pytest.mark.parametrize('name', STATE2_ENSEMBLES)
def test_ensemble_of_state_2_supports_fit_more(name):
    assert_supports_fit_more(load_state_learner(name), ROWS_STATE2, load_state_expected(name))


@pytest.mark.recent_libraries
@pytest.mark.parametrize(
    ('name', 'expected_indices'),
    [('first_positive', [0]), ('tuned_threshold', [0, 1]), ('balanced', [0])],
)
def test_ensemble_of_state_2_keeps_its_positive_classes_in_fit_more(name, expected_indices):
    learn = load_state_learner(name)
    rows = ROWS_STATE2
    if name != 'balanced':  # Only this export has no record of its class frequencies.
        rows = pd.concat([rows[rows.status == 'bad'], rows[rows.status == 'good'][:15]])
    learn.fit_more(rows, epochs=1, verbose=False)
    assert [target.positive_index for target in learn.encoding.targets] == expected_indices


@pytest.mark.recent_libraries
def test_pickled_ensemble_of_state_2_keeps_its_out_of_fold_predictions():
    predictions = load_state_learner('with_rows').held_out_predictions()
    assert_as_stored(predictions.reset_index(names='Unnamed: 0'), 'out_of_fold', 'state2')


@pytest.mark.recent_libraries
@pytest.mark.parametrize('suffix', ['state2', 'state3'])
def test_classifier_of_earlier_state_keeps_its_threshold(suffix):
    classifier = repickle(joblib.load(STORED / f'classifier_{suffix}.joblib'))
    features = TEST_ROWS_STATE2[list(classifier.feature_names_in_)]
    predictions = pd.DataFrame(classifier.predict_proba(features), columns=classifier.classes_)
    predictions['status'] = classifier.predict(features)
    assert_as_stored(predictions, 'classifier', suffix)


@pytest.mark.recent_libraries
def test_predictor_of_state_2_keeps_its_threshold():
    predictor = pickle.loads((STORED / 'predictor_state2.pkl').read_bytes())
    assert_state_model(repickle(predictor), 'first_positive')


def test_metrics_of_an_export_follow_its_decision_threshold():
    df = ROWS_0_2_0[['area', 'till', 'late']]
    fit_tabular(df, 'late', threshold=0.5, metrics='recall', epochs=1, verbose=False).export()
    learn = load_learner('export.pkl')
    dl = learn.dls.test_dl(df)
    recalls = []
    for threshold in (1e-6, 1 - 1e-6):
        learn.encoding.targets[0].threshold = threshold
        recalls.append(learn.validate(dl=dl)[1])
    assert recalls == [1, 0]


def find_referenced_modules(content):
    return {name.decode() for name in re.findall(rb'tabular_ext(?:\.\w+)*', content)}


def build_subclassed_model_learner():
    class CustomModel(TabularModel):
        pass

    dls = TabularDataLoaders.from_df(ROWS, procs=PROCS, y_names='price', cat_names=['town'])
    model = CustomModel(get_emb_sz(dls), len(dls.cont_names), 1, [4])
    return TabularLearner(dls, model, cbs=DataParallel())


def build_multi_label_learner():
    block = MultiCategoryBlock(encoded=True, vocab=['big'])
    df = ROWS[['town']].assign(code=ROWS.index % 3, big=ROWS.price > 2e5)
    options = {'procs': [], 'cat_names': ['town', 'code'], 'y_names': 'big', 'y_block': block}
    return tabular_learner(TabularDataLoaders.from_df(df, **options))


def fit_weighted_interval_ensemble():
    options = {'class_weight': 'balanced', 'interval': 0.8, 'metrics': [accuracy, error_rate]}
    return fit_tabular(ROWS, TARGETS, epochs=1, **options)


@pytest.mark.parametrize(
    'build_learner',
    [build_subclassed_model_learner, build_multi_label_learner, fit_weighted_interval_ensemble],
)
def test_export_uses_only_stable_names(build_learner):
    learn = build_learner()
    learn.fit(1)
    rows = ROWS.assign(town=ROWS.town.str.upper(), code=1)
    expected = learn.predict_df(rows)  # This also fills the category caches.
    learn.export('model.pkl')
    assert find_referenced_modules(Path('model.pkl').read_bytes()) == {'tabular_ext.stored'}
    assert_frame_equal(load_learner('model.pkl').predict_df(rows), expected)


class ExportEachEpoch(Callback):
    def after_epoch(self):
        self.learn.export('model.pkl')


@pytest.mark.parametrize('uses_fit_tabular', [False, True])
def test_export_during_fit_uses_only_stable_names(uses_fit_tabular):
    if uses_fit_tabular:
        fit_tabular(ROWS, TARGETS, epochs=1, time_limit=60, cbs=ExportEachEpoch())
    else:
        dls = TabularDataLoaders.from_df(ROWS, y_names=TARGETS)
        tabular_learner(dls).fit_one_cycle(1, cbs=ExportEachEpoch())
    assert find_referenced_modules(Path('model.pkl').read_bytes()) == {'tabular_ext.stored'}
    assert len(load_learner('model.pkl').predict_df(ROWS)) == len(ROWS)


def test_pickled_estimator_uses_only_stable_names():
    regressor = TabularRegressor(epochs=1).fit(X, ROWS.price)
    joblib.dump(regressor, 'model.joblib')
    for content in (pickle.dumps(regressor, 2), Path('model.joblib').read_bytes()):
        assert find_referenced_modules(content) == {'tabular_ext.estimators', 'tabular_ext.stored'}
    for restored in (joblib.load('model.joblib'), copy.copy(regressor), copy.deepcopy(regressor)):
        assert (restored.predict(X) == regressor.predict(X)).all()
