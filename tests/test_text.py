"Free-text columns: type inference, LSA, text scores, `text_model`, interpretation and serving."

import pickle
import shutil
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from model2vec import StaticModel
from pandas.testing import assert_frame_equal
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import r2_score, roc_auc_score
from tokenizers import Tokenizer, models, pre_tokenizers

from tabular_ext.all import (
    InputError,
    TabularDataLoaders,
    TabularInterpretation,
    fit_tabular,
    load_learner,
    tabular_learner,
)
from tabular_ext.auto.text_scores import find_score_folds, load_text_model
from tabular_ext.cli import main
from tabular_ext.encoding.column_types import InferenceReason
from tabular_ext.encoding.encoder import Encoding
from tabular_ext.encoding.text import fit_lsa_encoder, tokenize_text
from tabular_ext.encoding.text_scorer import TokenVectorizer
from tabular_ext.estimators import TabularClassifier
from tabular_ext.predictor import Predictor

NEUTRAL_TEXT = 'the parcel came on a day when we were out and box was left by our door in rain'
NEUTRAL_WORDS = NEUTRAL_TEXT.split()
WORDS_BY_LABEL = ['awful', 'broken', 'useless'], ['lovely', 'perfect', 'superb']


def make_reviews(row_count=500, seed=0):
    rng = np.random.default_rng(seed)
    y = rng.integers(2, size=row_count)
    words = [
        rng.permutation([*rng.choice(NEUTRAL_WORDS, 9), rng.choice(WORDS_BY_LABEL[label])])
        for label in y
    ]
    return pd.DataFrame({'comment': map(' '.join, words), 'x': rng.normal(size=row_count), 'y': y})


def fit_ensemble(df, **options):
    return fit_tabular(df, 'y', **{'epochs': 3, 'verbose': False} | options)


def get_column_types(learn):
    return {column.name: column.kind for column in learn.encoding.columns}


@pytest.fixture(scope='module')
def learn():
    return fit_ensemble(make_reviews())


def test_text_column_is_inferred_and_learned(learn):
    test_df = make_reviews(seed=1)
    assert get_column_types(learn) == {'comment': 'text', 'x': 'number'}
    assert (learn.predict_df(test_df).y == test_df.y).mean() > 0.95
    uppercase_df = test_df.assign(comment=test_df.comment.str.upper().str.replace(' ', '  '))
    assert_frame_equal(learn.predict_df(uppercase_df), learn.predict_df(test_df))
    learn.show_results()


def test_interpretation_treats_text_as_one_column(learn):
    interpretation = TabularInterpretation.from_learner(learn)
    assert list(interpretation.importance(1).index) == ['comment', 'x']
    assert list(interpretation.explain(make_reviews()[:1])) == ['comment', 'x']
    assert len(interpretation.partial_dependence('comment', n_points=3)) == 3


def test_text_model_serves_without_training_libraries(learn, tmp_path):
    test_df = make_reviews(20, seed=1).astype({'comment': object})
    test_df.loc[:4, 'comment'] = [None, '', 'n/a', 17, '很好 🙂\n"superb", really']
    learn.export_onnx(tmp_path / 'model.onnx')
    test_df.to_csv('new.csv', index=False)
    predictor = Predictor(tmp_path / 'model.onnx')
    expected = learn.predict_df(test_df)
    for rows in (test_df, 'new.csv'):
        assert_frame_equal(predictor.predict_df(rows), expected, atol=1e-5, check_dtype=False)
    assert len(predictor.predict_df(test_df[:0])) == 0
    script = f"""
import sys
from tabular_ext.predictor import Predictor
predictor = Predictor({str(tmp_path / 'model.onnx')!r})
print(predictor.predict_row(dict(comment='a superb box', x=0))['y'])
assert not {{'torch', 'sklearn', 'scipy'}} & set(sys.modules)
"""
    assert subprocess.check_output([sys.executable, '-c', script], text=True).strip() == '1'


def test_export_excludes_training_text_and_round_trips(learn, tmp_path):
    learn.export(tmp_path / 'model.pkl')
    content = (tmp_path / 'model.pkl').read_bytes()
    assert not any(comment.encode() in content for comment in make_reviews().comment)
    test_df = make_reviews(seed=1)
    assert_frame_equal(
        load_learner(tmp_path / 'model.pkl').predict_df(test_df), learn.predict_df(test_df)
    )
    assert Encoding.from_json(learn.encoding.to_json()) == learn.encoding


def test_misspelled_category_predicts_like_correct_spelling():
    rng = np.random.default_rng(0)
    salaries = {'registered nurse': 1, 'bus driver': 2, 'software engineer': 3, 'head teacher': 4}

    def add_typo(title):
        index = rng.integers(len(title))
        return title[:index] + rng.choice(list('aeioustr')) + title[index + 1 :]

    titles = rng.choice(list(salaries), 600)
    df = pd.DataFrame(
        {'title': titles, 'y': [salaries[title] + rng.normal(0, 0.1) for title in titles]}
    )
    df.loc[::2, 'title'] = df.title[::2].map(add_typo)
    learn = fit_ensemble(df, epochs=6)
    assert 'title' in learn.dls.classes
    predictions = learn.predict_df(pd.DataFrame({'title': ['sofware enginer', 'bus drivr']})).y
    assert predictions.tolist() == pytest.approx([3, 2], abs=0.4)


def test_identifiers_and_declared_categories_are_not_inferred_as_text():
    df = make_reviews(200).sort_values('y')
    df['ticket'] = [f'Support ticket {i}' for i in range(200)]
    df['key'] = [f'{i * 2654435761:x}' for i in range(200)]
    df['declared'] = df.comment.astype('category')
    column_types = get_column_types(fit_ensemble(df, epochs=1))
    assert column_types['ticket'] == column_types['key'] == 'ignore'
    assert column_types['declared'] == 'category'


def test_sequence_number_in_text_does_not_leak_target():
    df = make_reviews(400).assign(y=[0] * 200 + [1] * 200)
    df['comment'] += [f' ref {1000 + i}' for i in range(400)]
    assert fit_ensemble(df).scores['auc'] < 0.62


@pytest.mark.parametrize('values', [['a', 'b'], [None], [1.5, 2]], ids=str)
def test_any_column_can_be_declared_as_text(values):
    df = make_reviews(60).assign(comment=values * (60 // len(values)))
    learn = fit_ensemble(df, epochs=1, kinds={'comment': 'text'})
    assert np.isfinite(learn.predict_df(df).y_proba_1).all()


def test_dataloaders_encode_text_only_when_declared():
    df, test_df = make_reviews(), make_reviews(seed=1)
    dropped_column = TabularDataLoaders.from_df(df, y_names='y').train_ds.encoding.columns[0]
    assert dropped_column.kind == 'ignore'
    assert dropped_column.reason is InferenceReason.UNIQUE_FREE_TEXT
    dls = TabularDataLoaders.from_df(df.astype({'y': str}), y_names='y', kinds={'comment': 'text'})
    learn = tabular_learner(dls)
    learn.fit_one_cycle(8, 1e-2)
    assert (learn.predict_df(test_df).y.astype(int) == test_df.y).mean() > 0.9

    learn.save('weights')
    other_dls = TabularDataLoaders.from_df(
        test_df.astype({'y': str}), y_names='y', kinds={'comment': 'text'}
    )
    with pytest.raises(InputError, match="different text features for column 'comment'"):
        tabular_learner(other_dls).load('weights')


LSA_ENCODER = fit_lsa_encoder(list(make_reviews(100).comment))


@settings(max_examples=50, deadline=None, derandomize=True)
@given(
    st.lists(
        st.one_of(st.text(), st.none(), st.sampled_from(NEUTRAL_WORDS)), min_size=1, max_size=6
    )
)
def test_lsa_encoding_is_independent_of_other_rows(values):
    expected = np.concatenate([LSA_ENCODER([value]) for value in values])
    np.testing.assert_allclose(LSA_ENCODER(values), expected, atol=1e-6, equal_nan=False)


# Text scores


def make_random_words(word_count):
    letters = np.random.default_rng(0).choice(list('abcdefghijklmnopqrstuvwxyz'), (word_count, 6))
    return np.array([''.join(word) for word in letters])


def make_weak_word_table(row_count, seed=0):
    "Make `y` the sum of the effects of 12 independent words, which LSA cannot express."
    effects = np.random.default_rng(1).normal(size=400)
    indices = np.random.default_rng(seed).integers(400, size=(row_count, 12))
    comments = map(' '.join, make_random_words(400)[indices])
    return pd.DataFrame({'comment': comments, 'y': effects[indices].sum(1)})


@pytest.mark.parametrize('n_members', [2, 5, 7])
def test_many_weak_words_are_learned_and_scored_out_of_fold(n_members):
    learn = fit_ensemble(make_weak_word_table(1500), n_members=n_members)
    test_df = make_weak_word_table(1000, seed=2)
    predictions = learn.predict_df(test_df).y
    assert r2_score(test_df.y, predictions) > 0.5  # LSA alone reaches about 0.2.
    assert learn.scores['rmse'] > 0.95 * np.std(test_df.y - predictions)


def test_many_weak_words_are_learned_for_several_targets():
    df = make_weak_word_table(2500)
    df = df.assign(y=pd.qcut(df.y, 3, ['low', 'middle', 'high']).astype(str), z=np.exp(df.y / 4))
    learn = fit_tabular(df[:1500], ['y', 'z'], objective={'z': 'rmsle'}, epochs=3, verbose=False)
    predictions, test_df = learn.predict_df(df[1500:]), df[1500:]
    assert roc_auc_score(test_df.y == 'high', predictions.y_proba_high) > 0.85
    assert r2_score(np.log1p(test_df.z), np.log1p(predictions.z)) > 0.5


def test_random_labels_are_scored_at_chance():
    rng = np.random.default_rng(5)
    df = make_weak_word_table(1000).assign(x=rng.normal(size=1000), y=rng.integers(2, size=1000))
    learn = fit_ensemble(df)
    assert learn.scores['auc'] == pytest.approx(0.5, abs=0.07)
    assert learn.scores['log_loss'] < 0.71  # In-sample scores would make the networks confident.
    assert learn.fit_more(df, epochs=2, verbose=False).scores['auc'] < 0.57
    assert fit_ensemble(pd.concat([df, df[:300]], ignore_index=True)).scores['auc'] < 0.57


def test_trained_member_reads_only_the_scores_of_its_fold(learn):
    (x_cat, x_cont, fold), _, _ = learn.dls.valid.get_labeled_tensors(np.arange(100))
    other_cont, all_cont = x_cont.clone(), x_cont.clone()
    for index, score_fold in find_score_folds(learn.encoding).items():
        other_cont[fold != score_fold, index] += 1
        all_cont[:, index] += 1
    expected = learn.compute_outputs(x_cat, x_cont, fold)
    assert torch.equal(learn.compute_outputs(x_cat, other_cont, fold), expected)
    assert not torch.allclose(learn.compute_outputs(x_cat, all_cont, fold), expected)


def test_holdout_rows_get_text_scores():
    df = make_weak_word_table(1500).assign(day=pd.date_range('2020-01-01', periods=1500))
    for options in ({'time': 'day'}, {'valid': df[1200:].index}):
        assert fit_ensemble(df, **options).scores['rmse'] < 0.75 * df.y.std()


def test_teacher_is_not_given_text_scores():
    df = make_weak_word_table(500).assign(y=np.random.default_rng(5).integers(2, size=500))
    (evaluation,) = fit_ensemble(df, teacher=LogisticRegression(), effort=0.01).evaluations
    assert max(evaluation.scores['auc'], evaluation.teacher_scores['auc']) < 0.6


def test_checkpoint_restores_text_scores(learn, tmp_path):
    learn.save(tmp_path / 'weights')
    other_learn = fit_ensemble(make_reviews(), epochs=1, seed=1).load(tmp_path / 'weights')
    test_df = make_reviews(20, seed=1)
    assert_frame_equal(other_learn.predict_df(test_df), learn.predict_df(test_df))


def test_vocabulary_has_only_ngrams_of_five_rows():
    encoder = fit_lsa_encoder(pd.Series(['plumber'] * 5 + ['midwife'] * 4 + ['actuary']))
    assert encoder(['plumber', 'midwife', 'actuary'])[:, :-1].any(1).tolist() == [
        True,
        False,
        False,
    ]


# Pretrained embeddings

MODEL_WORDS = make_random_words(2000)  # Even indices are negative, and odd ones are positive.


def save_text_model(directory, **options):
    vocabulary = {word: index for index, word in enumerate([*MODEL_WORDS.tolist(), '[UNK]'])}
    tokenizer = Tokenizer(models.WordLevel(vocabulary, '[UNK]'))
    tokenizer.pre_tokenizer = pre_tokenizers.Whitespace()
    vectors = np.random.default_rng(0).normal(size=(len(vocabulary), 8)).astype(np.float32)
    vectors[:, 0] = np.resize([-2, 2], len(vectors))
    StaticModel(vectors, tokenizer, normalize=True, **options).save_pretrained(directory)
    return directory


def make_synonym_table(words):
    "Use each of `words` once, so that only the embedding relates a text to its label."
    negative, positive = words[::2].reshape(-1, 3), words[1::2].reshape(-1, 3)
    df = pd.DataFrame({'comment': map(' '.join, [*negative, *positive])})
    return df.assign(y=np.repeat([0, 1], len(positive))).sample(frac=1, random_state=0)


SYNONYM_TRAIN_DF = make_synonym_table(MODEL_WORDS[:600])
SYNONYM_TRAIN_DF.loc[::25, 'y'] ^= 1  # Distillation cannot match a loss of 0, and would run twice.
SYNONYM_TEST_DF = make_synonym_table(MODEL_WORDS[600:1200])


@pytest.fixture(scope='module')
def pretrained_learn(tmp_path_factory):
    directory = save_text_model(tmp_path_factory.mktemp('models') / 'tiny')
    learn = fit_ensemble(SYNONYM_TRAIN_DF, text_model=directory)
    shutil.rmtree(directory)  # Nothing after the fit may need it.
    return learn


def compute_synonym_accuracy(model):
    return (model.predict_df(SYNONYM_TEST_DF).y == SYNONYM_TEST_DF.y).mean()


def test_text_model_generalizes_to_unseen_words(pretrained_learn, learn):
    assert compute_synonym_accuracy(pretrained_learn) > 0.95
    assert "use the pretrained model 'tiny'" in pretrained_learn.report().notes[0]
    assert 'text_model=' in learn.report().notes[0]
    copy = pickle.loads(pickle.dumps(pretrained_learn))
    copy.fit_more(make_synonym_table(MODEL_WORDS[1200:1500]), epochs=2, verbose=False)
    assert compute_synonym_accuracy(copy) > 0.95


@pytest.mark.parametrize('compact', [False, True])
def test_text_model_is_served_from_one_file(pretrained_learn, tmp_path, compact):
    pretrained_learn.export_onnx(tmp_path / 'model.onnx', compact=compact)
    predictor = Predictor(tmp_path / 'model.onnx')
    assert compute_synonym_accuracy(predictor) > 0.95
    assert predictor.encoding == pretrained_learn.encoding
    assert predictor.explain(SYNONYM_TEST_DF[:2]).isin(['comment']).any(axis=1).all()
    script = f"""
import sys
from tabular_ext.predictor import Predictor
predictor = Predictor({str(tmp_path / 'model.onnx')!r})
assert predictor.predict_row(dict(comment={str(MODEL_WORDS[1901])!r}))['y'] == 1
predictor.predict_row(dict(comment=None))
assert not {{'torch', 'sklearn', 'scipy', 'model2vec', 'huggingface_hub'}} & set(sys.modules)
"""
    subprocess.check_call([sys.executable, '-c', script])


def test_text_model_reaches_estimator_and_command_line(tmp_path):
    directory = save_text_model(tmp_path / 'tiny')
    estimator = TabularClassifier(epochs=3, text_model=directory)
    estimator.fit(SYNONYM_TRAIN_DF[['comment']], SYNONYM_TRAIN_DF.y)
    assert estimator.score(SYNONYM_TEST_DF[['comment']], SYNONYM_TEST_DF.y) > 0.95
    SYNONYM_TRAIN_DF.to_csv('train.csv', index=False)
    command = 'fit train.csv --target y --out model.onnx --epochs 3 --text-model'
    main([*command.split(), str(directory)])
    assert compute_synonym_accuracy(Predictor('model.onnx')) > 0.95


def assert_directions_match_model2vec(name, texts):
    "Without repeated tokens, the embeddings of `texts` differ only in their norms."
    model = load_text_model(name)
    tfidf = TokenVectorizer(model.tokenizer, model.token_norms)(list(map(tokenize_text, texts)))
    embeddings = tfidf.multiply(model.unit_vectors)
    embeddings /= np.linalg.norm(embeddings, axis=1, keepdims=True)
    expected = StaticModel.from_pretrained(name, force_download=False).encode(texts)
    np.testing.assert_allclose(embeddings, expected, atol=2e-3)


def test_embedding_applies_token_weights_and_mapping(tmp_path):
    rng = np.random.default_rng(0)
    weights, mapping = rng.uniform(0.1, 3, 2001), rng.integers(50, size=2001)
    directory = save_text_model(tmp_path / 'tiny', weights=weights, token_mapping=mapping)
    texts = [f'{text} unseen' for text in SYNONYM_TEST_DF.comment[:20]]
    assert_directions_match_model2vec(str(directory), texts)


def test_published_model_is_loaded_by_name():
    name = 'minishlab/potion-base-2M'
    try:
        StaticModel.from_pretrained(name, force_download=False)
    except Exception as error:
        pytest.skip(f'{name} cannot be downloaded: {error}')
    assert_directions_match_model2vec(name, ["It's GREAT, but late!", 'Café 🙂 unbelievably'])


def test_invalid_text_model_raises(tmp_path):
    with pytest.raises(InputError, match='requires a text column'):
        fit_ensemble(make_reviews(60).drop(columns='comment'), text_model=tmp_path)
    for text_model, message in [
        (tmp_path, 'cannot be loaded as a Model2Vec model'),
        ('./models/absent', 'is not a directory'),
        (True, 'must be a name or a directory'),
    ]:
        with pytest.raises(InputError, match=message):
            fit_ensemble(SYNONYM_TRAIN_DF, text_model=text_model)


def test_missing_extra_names_the_install_command(pretrained_learn, monkeypatch):
    encoding = Encoding.from_json(pretrained_learn.encoding.to_json())
    monkeypatch.setitem(sys.modules, 'tokenizers', None)
    monkeypatch.setitem(sys.modules, 'model2vec', None)
    with pytest.raises(InputError, match=r'pip install "tabular_ext\[text\]"'):
        encoding.encode(SYNONYM_TEST_DF)
    with pytest.raises(InputError, match=r'pip install "tabular_ext\[text\]"'):
        fit_ensemble(SYNONYM_TRAIN_DF, text_model='tiny')
