"The wheel trains outside the checkout on the newest fastcore, and declares its dependencies."

import os
import re
import shutil
import subprocess
import sys
from configparser import ConfigParser
from importlib.metadata import packages_distributions
from pathlib import Path

import grimp

ROOT = Path(__file__).parents[1]
README_EXAMPLES = ''.join(
    re.findall(r'```python\n(.*?)```', (ROOT / 'README.md').read_text('utf-8'), re.DOTALL)
)
TRAINING_ASSERTIONS = """
import sys
for name in ('tabular_ext', 'fastcore'):
    assert Path(sys.modules[name].__file__).is_relative_to(Path.cwd())
assert learn.scores['accuracy'] > .8
"""


SERVING_SCRIPT = """
from importlib.util import find_spec
from tabular_ext.predictor import Predictor
assert not any(map(find_spec, ['torch', 'fastai', 'sklearn', 'pyarrow']))
predictor = Predictor('salary.onnx')
row = {column.name: None for column in predictor.encoding.used_columns}
assert predictor.predict_row(row | {'age': 18, 'capital-gain': 0})['salary'] == '<=50K'
"""


def run_python(*arguments, **options):
    subprocess.run([sys.executable, *map(str, arguments)], check=True, **options)


def test_wheel_runs_readme_examples_and_serves_without_torch(tmp_path):
    shutil.copytree(
        ROOT,
        'source',
        ignore=shutil.ignore_patterns(
            '.*', '_docs', '_proc', '*.egg-info', 'build', 'dist', 'node_modules'
        ),
    )
    # `build` makes the wheel from the sdist, so this also tests the sdist.
    run_python('-m', 'build', '--outdir', 'dist', 'source')
    (wheel,) = Path('dist').glob('*.whl')
    # The other dependencies are gigabytes, and come from the test environment.
    run_python(
        '-m', 'pip', 'install', '--quiet', '--no-deps', '--target', 'site', wheel, 'fastcore'
    )
    assert Path('site/tabular_ext/sample_data/CREDITS.md').exists()
    run_python(
        '-c',
        README_EXAMPLES + TRAINING_ASSERTIONS,
        env=os.environ | {'PYTHONPATH': str(tmp_path / 'site')},
    )

    run_python('-m', 'venv', '--without-pip', 'server')
    server_python = (
        tmp_path / 'server' / ('Scripts/python.exe' if os.name == 'nt' else 'bin/python')
    )
    install_arguments = '-m', 'pip', '--python', server_python, 'install', '--quiet', '--no-compile'
    run_python(*install_arguments, 'numpy', 'pandas', 'onnxruntime')
    run_python(*install_arguments, '--no-deps', wheel)
    subprocess.run([server_python, '-I', '-c', SERVING_SCRIPT], check=True)


def test_imported_packages_are_declared_dependencies():
    settings = ConfigParser()
    settings.read(ROOT / 'settings.ini')
    declared = set(re.findall(r'(?:^| )([\w-]+)', settings['DEFAULT']['requirements']))
    graph = grimp.build_graph('tabular_ext', include_external_packages=True, cache_dir=None)
    imported = {module.partition('.')[0] for module in graph.modules} - sys.stdlib_module_names
    distributions = packages_distributions()
    assert {distributions[name][0] for name in imported - {'tabular_ext'}} <= declared


def test_notebooks_contain_no_local_paths():
    notebooks = (ROOT / 'nbs').rglob('*.ipynb')
    assert [path.name for path in notebooks if '/site-packages/' in path.read_text('utf-8')] == []
