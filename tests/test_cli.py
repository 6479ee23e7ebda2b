"End-to-end tests of the `tabular-ext` command."

import io
import os
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest
from helpers import EXECUTABLE, make_dataframe
from pandas.testing import assert_frame_equal

from tabular_ext.cli import main
from tabular_ext.predictor import Predictor

DF = (
    make_dataframe('x')
    .round(2)
    .assign(
        id=[f'{i:04}' for i in range(600)],
        g=lambda df: df.g.replace({'a': 'NA'}),
        day=pd.date_range('2024', periods=600),
        y=lambda df: df.y.replace({'yes': '=cmd()'}),
    )
)


@pytest.fixture(scope='module')
def model_path(tmp_path_factory):
    directory = tmp_path_factory.mktemp('model')
    DF.to_parquet(directory / 'train.parquet')
    arguments = 'fit train.parquet --target Y --out m.onnx --epochs 3'
    command = [EXECUTABLE, *arguments.split()]
    process = subprocess.run(command, cwd=directory, check=True, capture_output=True, text=True)
    for text in ('identifier', 'valid_loss', '5-fold out-of-fold scores'):
        assert text in process.stdout
    dropped_line, leakage_line = process.stderr.splitlines()
    assert dropped_line.startswith("tabular-ext: warning: Column 'id' is dropped")
    assert leakage_line.startswith("tabular-ext: warning: Likely target leakage: column 'x'")
    assert sorted(file.name for file in directory.iterdir()) == ['m.onnx', 'train.parquet']
    return str(directory / 'm.onnx')


def test_fit_warns_and_writes_model_whatever_the_environment():
    DF[['g', 'x', 'y']].rename(columns={'x': 'Łódź'}).to_parquet('train.parquet')
    arguments = 'fit train.parquet --target y --out m.onnx --epochs 1'
    command = [EXECUTABLE, *arguments.split()]
    environment = {'PYTHONIOENCODING': 'cp1252', 'PYTHONWARNINGS': 'ignore', 'RANK': '1'}
    process = subprocess.run(command, check=True, capture_output=True, env=os.environ | environment)
    assert b'warning: Likely target leakage' in process.stderr
    assert Path('m.onnx').exists()


def test_predict_keeps_row_order_and_identifiers_and_escapes_formulas(model_path, capsysbinary):
    DF.to_csv('new.csv', index=False)
    assert main(['predict', model_path, 'new.csv', '--keep', 'id']) == 0
    actual = pd.read_csv(io.BytesIO(capsysbinary.readouterr().out), dtype={'id': str})
    expected = Predictor(model_path).predict_df(DF)
    assert actual.id.tolist() == DF.id.tolist()
    assert set(actual.Y) == {'no', "'=cmd()"}
    assert_frame_equal(actual.iloc[:, 2:], expected.iloc[:, 1:], check_dtype=False, atol=1e-6)
    assert main(['predict', model_path, 'new.csv', '--out', 'out.parquet']) == 0
    assert_frame_equal(pd.read_parquet('out.parquet'), expected)


def test_predict_reads_spreadsheet_csv_dialect(model_path):
    text = DF.rename(columns=str.upper).to_csv(
        sep=';', decimal=',', date_format='%d.%m.%Y', index=False, lineterminator='\r\n'
    )
    Path('new.csv').write_text('Übersicht;;;;;\r\n\r\n' + text + ';;;;;\r\n', 'cp1252', newline='')
    options = '--encoding', 'cp1252', '--out', 'out.parquet'
    assert main(['predict', model_path, 'new.csv', *options]) == 0
    assert_frame_equal(pd.read_parquet('out.parquet'), Predictor(model_path).predict_df(DF))


@pytest.mark.parametrize(
    ('arguments', 'message'),
    [
        ('fit new.csv --target dya --out m.onnx', "Did you mean 'day'?"),
        ('fit new.csv --target y --out no/such/m.onnx', 'Cannot write'),
        ('fit new.csv --target y --out ./new.csv', 'would overwrite the input'),
        ('fit missing.csv --target y --out m.onnx', 'There is no file missing.csv'),
        ('fit new.csv --target rating --out m.onnx', '--task classification or --task regression'),
        ('fit empty.csv --target y --out m.onnx', 'empty.csv'),
        ('predict MODEL new.csv --out link.csv', 'would overwrite the input'),
        ('predict MODEL new.csv --keep idd', "Did you mean 'id'?"),
        ('predict MODEL latin.csv', '--encoding'),
        ('predict MODEL bad.csv --out old.csv', "Column 'x': 'oops' is not a number"),
        ('predict MODEL dotted.csv', "'1.234' could be"),
        ('predict MODEL new.csv --encoding foo', 'foo'),
        ('predict MODEL new.csv --out out.xlsx', 'Cannot write .xlsx'),
        ('predict MODEL bad.csv --out old.parquet', "Column 'x': 'oops' is not a number"),
        ('predict MODEL new.csv --out .', 'Cannot write'),
        ('predict new.csv new.csv', 'not an ONNX model'),
    ],
)
def test_invalid_command_prints_one_line_and_modifies_no_file(
    model_path, capsys, tmp_path, arguments, message
):
    DF.assign(rating=DF.index % 5).to_csv('new.csv', index=False)
    DF.assign(x='oops').to_csv('bad.csv', index=False)
    DF.assign(x='1.234', z=0).to_csv('dotted.csv', index=False, sep=';')
    DF.assign(g='é').to_csv('latin.csv', index=False, encoding='cp1252')
    Path('link.csv').symlink_to('new.csv')
    Path('old.csv').write_text('old')
    Path('old.parquet').write_text('old')
    Path('empty.csv').touch()
    original_contents = {file: file.read_bytes() for file in tmp_path.iterdir()}
    assert main(arguments.replace('MODEL', model_path).split()) == 1
    (line,) = capsys.readouterr().err.splitlines()
    assert message in line
    assert {file: file.read_bytes() for file in tmp_path.iterdir()} == original_contents


def test_help_and_predict_skip_heavy_imports(model_path):
    DF.to_csv('new.csv', index=False)
    script = f"""
import sys
from tabular_ext.cli import build_parser, main
build_parser().format_help()
assert not {{'numpy', 'pandas'}} & set(sys.modules)
assert main(['predict', {model_path!r}, 'new.csv']) == 0
assert 'torch' not in sys.modules
"""
    process = subprocess.run([sys.executable, '-c', script], check=True, capture_output=True)
    assert len(process.stdout.splitlines()) == 601


def test_fit_and_predict_parse_categories_and_labels_identically():
    df = pd.DataFrame(
        {'version': ['1.1', '1.10', 'NA', ''] * 100, 'grade': ['01', '007', 'None', '01'] * 100}
    )
    df.to_csv('rows.csv', index=False)
    arguments = 'fit rows.csv --target grade --task classification --kind version=category'
    arguments += ' --out m.onnx --epochs 3'
    assert main(arguments.split()) == 0
    assert main(['predict', 'm.onnx', 'rows.csv', '--out', 'out.parquet']) == 0
    assert pd.read_parquet('out.parquet').grade.tolist() == df.grade.tolist()


def test_predict_keeps_large_integer_identifiers_exact(model_path):
    DF[:2].assign(id=pd.array([2**60 + 1, None])).to_parquet('new.parquet', store_schema=False)
    assert main(['predict', model_path, 'new.parquet', '--keep', 'id', '--out', 'out.csv']) == 0
    assert str(2**60 + 1) in Path('out.csv').read_text()


def test_invalid_fit_fails_before_torch_is_imported():
    DF.assign(rating=DF.index % 5).to_csv('new.csv', index=False)
    DF[:0].to_csv('header.csv', index=False)
    DF.drop(columns='y').to_csv('unlabeled.csv', index=False)
    Path('truncated.parquet').write_bytes(b'PAR1')
    messages_by_arguments = {
        'missing.csv': 'There is no file',
        'truncated.parquet': 'Cannot read truncated.parquet',
        'new.csv --target dya': "Did you mean 'day'?",
        'new.csv --out no/such/m.onnx': 'Cannot write',
        'new.csv --effort 0': 'effort must be',
        'new.csv --epochs -1': 'epochs must be',
        'new.csv --layers 8,0': 'layers must be',
        'new.csv --interval 80': 'interval must be',
        'new.csv --kind x=numbr': 'numbr',
        'header.csv': 'no rows',
        'new.csv --target rating': '--task classification',
        'new.csv --target x --objective mse': "'mse' is not a valid objective",
        'new.csv --metric rsme': "'rmse'",
        'new.csv --threshold 1.5': 'threshold must be',
        'new.csv --positive-class maybe': 'positive_class must be',
        'new.csv --class-weight maybe=2': 'invalid entry',
        'new.csv --weights g': "Column 'g'",
        'new.csv --kind g=number': "Column 'g'",
        'new.csv --refit': 'requires --valid',
        'new.csv --valid truncated.parquet': 'Cannot read truncated.parquet',
        'new.csv --valid unlabeled.csv': "unlabeled.csv: There is no column 'y'",
    }
    script = f"""
import sys
from tabular_ext.cli import main
for arguments in {list(messages_by_arguments)}:
    assert main(f'fit --target y --out m.onnx {{arguments}}'.split()) == 1
assert 'torch' not in sys.modules
"""
    process = subprocess.run([sys.executable, '-c', script], check=True, capture_output=True)
    lines = process.stderr.decode().splitlines()
    for line, message in zip(lines, messages_by_arguments.values(), strict=True):
        assert message in line


def test_every_command_reads_the_selected_sheet(capsys):
    df = DF[['g', 'x']].assign(y=DF.x > 0)
    with pd.ExcelWriter('book.xlsx') as workbook:
        df[:50].assign(x='oops').to_excel(workbook, sheet_name='draft', index=False)
        df[:200].to_excel(workbook, sheet_name='final', index=False)

    def run_command(arguments):
        return main(arguments.split())

    assert run_command('fit book.xlsx --sheet final --target y --out m.onnx --epochs 1') == 0
    assert run_command('predict m.onnx book.xlsx --sheet 1 --out out.feather') == 0
    assert len(pd.read_feather('out.feather')) == 200
    assert run_command('info m.onnx book.xlsx --sheet final') == 0
    assert run_command('info m.onnx book.xlsx --sheet finale') == 1
    assert 'finale' in capsys.readouterr().err
