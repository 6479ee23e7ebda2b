"`predict_df` copies the input columns that `keep` names."

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from pandas.testing import assert_frame_equal

from tabular_ext.all import fit_tabular
from tabular_ext.errors import InputError
from tabular_ext.predictor import Predictor

ROWS = pd.DataFrame({'id': ['007', '1.10'], 'x': [0.5, -0.5], 'y': [1.5, -1.5]}, index=[9, 9])


@pytest.fixture(scope='module')
def models(tmp_path_factory):
    x = np.random.default_rng(0).normal(size=100)
    learn = fit_tabular(
        pd.DataFrame({'x': x, 'y': x + np.roll(x, 1)}), 'y', epochs=1, verbose=False
    )
    path = tmp_path_factory.mktemp('model') / 'model.onnx'
    learn.export_onnx(path)
    return {'learner': learn, 'predictor': Predictor(path)}


@pytest.fixture(params=['learner', 'predictor'])
def model(request, models):
    return models[request.param]


@pytest.mark.parametrize('keep', ['id', ['id'], ('id', 'id'), ROWS.columns[:1]])
def test_kept_columns_precede_the_predictions(model, keep):
    result = model.predict_df(ROWS, keep=keep)
    assert list(result) == ['id', 'y']
    assert_frame_equal(result[['id']], ROWS[['id']])
    assert_frame_equal(result[['y']], model.predict_df(ROWS))


def test_a_name_clash_gets_a_suffix(model):
    assert model.predict_df(ROWS, keep='y').y_given.tolist() == [1.5, -1.5]
    result = model.predict_df(ROWS.assign(y_given=0), keep=['y', 'y_given'])
    assert list(result) == ['y_given_given', 'y_given', 'y']


def test_a_column_name_may_be_zero_or_a_tuple(model):
    for name in 0, ('a', 'b'):
        rows = ROWS.set_axis(pd.Index([name, 'x', 'y'], tupleize_cols=False), axis=1)
        assert list(model.predict_df(rows, keep=name)) == [name, 'y']


def test_the_values_of_a_file_are_kept_as_written(model, tmp_path):
    path = tmp_path / 'rows.csv'
    path.write_text('id,x\n007,0.50\nNA,1\n')
    result = model.predict_df(path, keep=['id', 'x'])
    assert result[['id', 'x']].to_numpy().tolist() == [['007', '0.50'], ['NA', '1']]


def test_a_large_integer_of_an_arrow_table_is_exact(model):
    table = pa.table({'id': [2**60 + 1, None], 'x': [0.5, 1.0]})
    assert int(model.predict_df(table, keep='id').id[0]) == 2**60 + 1


def test_an_absent_column_is_an_error(model):
    with pytest.raises(InputError, match="'sku'"):
        model.predict_df(ROWS, keep='sku')
