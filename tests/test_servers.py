"An exported model in forked processes, process pools, gunicorn, Node.js, MLflow and Dask."

import http.client
import json
import re
import shutil
import socket
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from tabular_ext.all import fit_tabular, load_adult
from tabular_ext.predictor import Predictor

TUTORIAL_PATH = Path(__file__).parents[1] / 'nbs/tutorials/05_shipping.ipynb'
NODE_MODULES_PATH = Path(__file__).parent / 'node/node_modules'
ROW = {'occupation': 'Sales', 'age': 45}
requires_fork = pytest.mark.skipif(sys.platform == 'win32', reason='Windows cannot fork.')


@pytest.fixture(scope='module')
def model_directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp('server')
    df = load_adult()[[*ROW, 'salary']][:1000]
    fit_tabular(df, 'salary', epochs=1, verbose=False).export_onnx(directory / 'salary.onnx')
    return directory


def read_tutorial_code(heading):
    "Return the fenced code blocks in the tutorial's section `heading`."
    cells = json.loads(TUTORIAL_PATH.read_text('utf-8'))['cells']
    text = '\n'.join(''.join(cell['source']) for cell in cells)
    (section,) = (part for part in text.split('\n## ') if part.startswith(heading))
    return re.findall(r'```\w+\n(.*?)```', section, re.DOTALL)


def run_script(script, directory):
    (directory / 'script.py').write_text(script)
    return subprocess.check_output(
        [sys.executable, 'script.py'], cwd=directory, text=True, timeout=120
    )


@requires_fork
def test_forked_child_predicts_loads_model_and_exits_cleanly(model_directory):
    script = f"""
import os, signal, sys
import pandas as pd
from tabular_ext.predictor import Predictor
rows = pd.DataFrame([{ROW}] * 2000)
predictor = Predictor('salary.onnx')
expected = predictor.predict_df(rows)
if os.fork() == 0:
    signal.alarm(60)
    assert predictor.predict_df(rows).equals(expected)
    predictor = Predictor('salary.onnx')
    assert predictor.predict_df(rows).equals(expected)
    sys.exit(0)
print(os.wait()[1])
"""
    assert run_script(script, model_directory).strip() == '0'


@pytest.mark.parametrize('start_method', [pytest.param('fork', marks=requires_fork), 'spawn'])
def test_predictor_runs_in_process_pool_without_model_file(model_directory, start_method):
    script = f"""
import multiprocessing, os, shutil
from concurrent.futures import ProcessPoolExecutor
import pandas as pd
from tabular_ext.predictor import Predictor
if __name__ == '__main__':
    predictor = Predictor(shutil.copy('salary.onnx', 'copy.onnx'))
    os.remove('copy.onnx')
    rows = pd.DataFrame([{ROW}] * 2000)
    expected = predictor.predict_df(rows)
    with ProcessPoolExecutor(2, multiprocessing.get_context({start_method!r})) as pool:
        print(sum(df.equals(expected) for df in pool.map(predictor.predict_df, [rows] * 4)))
"""
    assert run_script(script, model_directory).strip() == '4'


def post_row(port, row):
    connection = http.client.HTTPConnection('127.0.0.1', port, timeout=60)
    connection.request('POST', '/', json.dumps(row))
    response = connection.getresponse()
    return response.status, json.load(response)


@requires_fork
def test_tutorial_endpoint_serves_under_gunicorn(model_directory):
    (endpoint,) = read_tutorial_code('In a web server')
    (model_directory / 'endpoint.py').write_text(endpoint)

    with socket.create_server(('127.0.0.1', 0)) as listener:
        _, port = listener.getsockname()
        options = f'--preload --workers 2 --bind fd://{listener.fileno()} endpoint:app'.split()
        server = subprocess.Popen(
            [sys.executable, '-m', 'gunicorn', *options],
            cwd=model_directory,
            pass_fds=[listener.fileno()],
            stderr=subprocess.PIPE,
            text=True,
        )
        try:
            responses = [post_row(port, row) for row in (ROW, ROW | {'age': 'old'})]
        finally:
            server.terminate()
            _, log = server.communicate(timeout=60)

    assert responses[0] == (200, Predictor(model_directory / 'salary.onnx').predict_row(ROW))
    assert responses[1][0] == 400
    assert "'old' is not a number" in responses[1][1]['error']
    assert (server.returncode, log.count('Worker exiting')) == (0, log.count('Booting worker'))


def make_orders(row_count, seed):
    "Make a table with each type of raw input, missing values, and each type of target."
    rng = np.random.default_rng(seed)
    dates = pd.Timestamp('2023-01-01') + pd.to_timedelta(rng.integers(700, size=row_count), 'D')
    df = pd.DataFrame(
        {
            'city': rng.choice(['Zürich', 'São Paulo', '東京'], row_count),
            'weight (kg)': rng.lognormal(size=row_count),
            'ordered': dates.strftime('%Y-%m-%d'),
        }
    )
    price = df['weight (kg)'] + (df.city == '東京') + dates.day_of_week + rng.normal(size=row_count)
    return df.mask(rng.random(df.shape) < 0.1).assign(
        price=price,
        tier=np.where(price + rng.normal(size=row_count) > 5, 'premium', 'économique'),
        is_returned=(price + rng.normal(size=row_count) > 4).astype(int),
    )


def test_tutorial_script_serves_raw_inputs_from_node(tmp_path):
    assert NODE_MODULES_PATH.exists(), 'Run `npm ci` in tests/node, as `make test` does.'
    target_names = ['price', 'tier', 'is_returned']
    learn = fit_tabular(make_orders(600, seed=0), target_names, epochs=3, verbose=False)
    learn.export_onnx(tmp_path / 'model.onnx', raw_inputs=True)
    rows = make_orders(100, seed=1).drop(columns=target_names)
    rows.loc[0] = 'Unknown city', 2.5, '2024-02-29'
    (script,) = read_tutorial_code('From Node.js')
    (tmp_path / 'predict.mjs').write_text(script)
    (tmp_path / 'node_modules').symlink_to(NODE_MODULES_PATH, target_is_directory=True)

    output = subprocess.check_output(
        ['node', 'predict.mjs', 'model.onnx'],
        input=json.dumps(rows.astype(object).where(rows.notna(), None).to_dict('records')).encode(),
        timeout=120,
    )

    expected = learn.predict_df(rows)
    assert (expected[target_names].nunique() > 1).all()
    actual = pd.DataFrame(json.loads(output))
    pd.testing.assert_frame_equal(actual, expected, check_dtype=False, atol=1e-4)


def check_batch_script(script, model_directory):
    "Run `script` on a partitioned table in the working directory, and check its predictions."
    predictor = Predictor(shutil.copy(model_directory / 'salary.onnx', '.'))
    rows = load_adult()[list(ROW)][1000:1900]
    Path('rows.parquet').mkdir()
    for index, row_indices in enumerate(np.split(rows.index.to_numpy(), [1, 1, 500])):
        rows.loc[row_indices].to_parquet(f'rows.parquet/{index}.parquet', index=True)
    run_script(script, Path.cwd())
    actual = pd.read_parquet('predictions.parquet')
    expected = predictor.predict_df(rows)
    pd.testing.assert_frame_equal(actual, expected, check_dtype=False, check_names=False, atol=1e-5)


def test_tutorial_logs_and_loads_mlflow_model_without_pickle(
    model_directory, tmp_path, monkeypatch
):
    store_directory = tmp_path / 'mlruns'
    monkeypatch.setenv('MLFLOW_TRACKING_URI', store_directory.as_uri())
    monkeypatch.setenv('MLFLOW_ALLOW_FILE_STORE', 'true')  # mlflow-skinny has no SQL store.
    monkeypatch.setenv('MLFLOW_DISABLE_TELEMETRY', 'true')
    model_code, script = read_tutorial_code('With MLflow')
    (tmp_path / 'mlflow_model.py').write_text(model_code)

    check_batch_script(script, model_directory)

    stored_suffixes = {path.suffix for path in store_directory.rglob('*')}
    assert '.onnx' in stored_suffixes
    assert '.pkl' not in stored_suffixes


def test_tutorial_scores_partitions_on_dask_cluster(model_directory):
    (script,) = read_tutorial_code('On a Dask cluster')
    check_batch_script(script, model_directory)
    assert len(list(Path('predictions.parquet').iterdir())) == 4
