"The sheets of a workbook and the lines of a CSV file are read as given, or reported."

import zipfile
from datetime import datetime

import numpy as np
import openpyxl
import pandas as pd
import pytest
from helpers import record_warnings
from pandas.testing import assert_frame_equal

from tabular_ext.encoding.column_types import TimeOfDayColumn
from tabular_ext.errors import DataLossWarning, InputError
from tabular_ext.io.csv_dtypes import ColumnOverrides
from tabular_ext.io.readers import ReadOptions, TableReader, load_table

RNG = np.random.default_rng(0)
TABLE = pd.DataFrame(
    {
        'town': RNG.choice(['Ames', 'Boone'], 40),
        'x': RNG.integers(100, size=40),
        'y': RNG.choice(['buys', 'leaves'], 40),
    }
)
ROWS = [list(TABLE), *TABLE.to_numpy().tolist()]
LINES = TABLE.to_csv(index=False).splitlines()


def load_with_warnings(path, y_name='y', **options):
    "Return the loaded table and its warnings, which must all be `DataLossWarning`s."
    with record_warnings() as emitted:
        loaded = load_table(path, ColumnOverrides([y_name]), ReadOptions(**options))
    assert all(type(warning) is DataLossWarning for warning in emitted)
    return loaded, emitted


def assert_equals_table(df):
    assert df.to_dict('list') == TABLE.to_dict('list')
    assert df.x.dtype == np.int64


def write_lines(lines, newline='\n'):
    with open('rows.csv', 'w', encoding='utf-8', newline=newline) as file:
        file.write('\n'.join(lines) + '\n')
    return 'rows.csv'


def write_workbook(hidden=(), merged=(), formats=None, **rows_by_sheet):
    "Write a workbook, where `merged` and `formats` apply to the last sheet."
    workbook = openpyxl.Workbook()
    workbook.remove(workbook.active)
    for name, rows in rows_by_sheet.items():
        sheet = workbook.create_sheet(name)
        sheet.sheet_state = 'hidden' if name in hidden else 'visible'
        for row in rows:
            sheet.append(row)
    for cell_range in merged:
        sheet.merge_cells(cell_range)
    for letter, number_format in (formats or {}).items():
        for cell in sheet[letter]:
            cell.number_format = number_format
    workbook.active = len(rows_by_sheet) - 1
    workbook.save('rows.xlsx')
    return 'rows.xlsx'


# CSV files


@pytest.mark.parametrize('newline', ['\n', '\r\n'])
@pytest.mark.parametrize(
    ('lines', 'skipped_lines'),
    [
        (LINES, []),
        ([*LINES, '', ',,'], []),
        (['Sales', '', *LINES], [1]),
        ([f'# Comment; "{index}' for index in range(600)] + LINES, range(1, 601)),
        (['# Exported by us, today, by hand', *LINES], [1]),
        (['Sales', '# One, two, three', '', *LINES], [1, 2]),
        ([*LINES[:9], '# Checked', '', '# One, two, three', *LINES[9:]], [10, 12]),
        ([LINES[0], ',Response,Response', *LINES[1:]], [2]),
        ([LINES[0], 'Stadt,Alter (Jahre),Ergebnis', 'Q1,Q2,Q3', *LINES[1:]], [2, 3]),
        ([*LINES[:9], '', '\ufeff' + LINES[0], *LINES[9:]], [11]),
        ([LINES[0], ',kg,', *LINES[1:30], LINES[0], ',kg,', *LINES[30:]], [2, 32, 33]),
        ([*LINES[:5], ',,', *LINES[5:], f'Total,{TABLE.x.sum()},', '', '* Estimate'], [6, 43, 45]),
        ([*LINES, 'Source: our books, March, page two'], [42]),
    ],
)
def test_skipped_lines_are_reported_with_line_numbers(lines, skipped_lines, newline):
    loaded, diagnostics = load_with_warnings(write_lines(lines, newline))
    assert_equals_table(loaded.df)
    assert sum(diagnostic.count for diagnostic in diagnostics) == len(skipped_lines)
    reported_lines = [number for diagnostic in diagnostics for number in diagnostic.line_numbers]
    assert sorted(reported_lines) == list(skipped_lines)[:5]
    line_numbers = loaded.reader.find_line_numbers(range(len(TABLE)))
    assert [lines[number - 1] for number in line_numbers] == LINES[1:]


@pytest.mark.parametrize('sep', [None, ', ?'])
def test_line_numbers_allow_for_quoted_line_breaks_and_stray_quotes(sep):
    lines = ['note,y', '"two', '', 'lines",1', '5" disk,2', '', '"a ""b""",3']
    loaded, _ = load_with_warnings(write_lines(lines), sep=sep)
    assert loaded.reader.find_line_numbers([0, 1, 2]) == [2, 5, 7]


@pytest.mark.parametrize(
    'lines',
    [
        ['# town,x,y', *LINES[1:]],
        ['#,x,y', *(f'#{index},{index},a' for index in range(40))],
        ['#id,y', *(f'#{index},{index}' for index in range(40))],
        ['0,1,y', *(f'{index % 2},{index % 3},a' for index in range(40))],
        ['town,2023,y', *LINES[1:]],
        ['400.5,401.5,402.5,y', *['0.3,0.1,0.2,a'] * 40],
        ['color,y', *['red,y', 'blue,n'] * 20],
        [LINES[0], 'Ames,refused,buys', *LINES[2:]],
        [LINES[0], 'Paris,3,returns', *LINES[2:]],
        [',Unnamed: 0,y', *(f'{index},{index},a' for index in range(40))],
    ],
)
def test_unusual_header_or_first_row_is_kept(lines):
    loaded, diagnostics = load_with_warnings(write_lines(lines))
    assert (len(loaded.df), diagnostics) == (40, [])


@pytest.mark.parametrize(
    ('lines', 'y_name'),
    [
        (LINES[1:], 'y'),
        (LINES[1:], TABLE.y[0]),
        (['5.1,3.5,4.2', '4.9,3.0,1.4', '4.7,3.2,1.3'], '4.2'),
        (['0,0,1', '1,0,1', '0,1,0'], '1'),
    ],
)
def test_missing_header_raises_input_error(lines, y_name):
    with pytest.raises(InputError, match=r'no header.*line 1 .*header=None'):
        load_with_warnings(write_lines(lines), y_name)


def test_second_header_that_repeats_answers_is_skipped():
    lines = [f'{index},{town},Red,{y}' for index, (town, _, y) in enumerate(ROWS[1:])]
    loaded, (diagnostic,) = load_with_warnings(
        write_lines(['id,town,likes,y', ',Response,Red,Response', *lines])
    )
    assert (set(loaded.df.y), diagnostic.line_numbers) == ({'buys', 'leaves'}, [2])


def test_comment_above_numeric_header_is_skipped():
    loaded, _ = load_with_warnings(write_lines(['# One, two, three', 'town,2023,y', *LINES[1:]]))
    assert list(loaded.df) == ['town', '2023', 'y']


# Workbooks


def test_only_visible_sheet_with_target_is_read():
    dictionary = [['column', 'meaning'], ['x', 'Age'], ['y', 'Outcome']]
    path = write_workbook(['Old'], Old=ROWS[:9], Cover=[['Sales']], Key=dictionary, No=[], New=ROWS)
    loaded, (diagnostic,) = load_with_warnings(path)
    assert_equals_table(loaded.df)
    assert "3 sheets with data: 'Old' (hidden), 'Cover', 'Key'." in diagnostic.problem
    for sheet in ('Old', 0, '0'):
        loaded, diagnostics = load_with_warnings(path, sheet=sheet)
        assert (len(loaded.df), diagnostics) == (8, [])


@pytest.mark.parametrize(
    ('hidden', 'options', 'message'),
    [
        ([], {}, "several sheets.*'A', 'B'.*sheet='A'"),
        (['A', 'B'], {}, r"no visible sheet.*'A' \(hidden\).*sheet='A'"),
        ([], {'y_name': 'z'}, "no visible sheet.*'z'.*'A' has 'town'.*'C' has.*sheet="),
        ([], {'sheet': 'D'}, "no sheet 'D'.*'A', 'B', 'C'"),
        ([], {'sheet': 3}, 'no sheet 3'),
    ],
)
def test_ambiguous_or_unknown_sheet_raises_input_error(hidden, options, message):
    path = write_workbook(hidden, A=ROWS, B=ROWS, C=[['Cover']])
    with pytest.raises(InputError, match=message):
        load_with_warnings(path, **options)


def test_sheet_option_requires_workbook():
    for table in (write_lines(LINES), TABLE):
        with pytest.raises(InputError, match='sheet='):
            load_with_warnings(table, sheet=0)


def test_skipped_sheet_rows_are_reported_with_row_numbers():
    rows = [[], ['Sales'], ROWS[0], [None, 'kg'], *ROWS[1:9], [], ROWS[0], *ROWS[9:], ['Note: a']]
    loaded, diagnostics = load_with_warnings(write_workbook(merged=['A2:C2', 'A47:C47'], A=rows))
    assert_equals_table(loaded.df)
    assert [diagnostic.line_numbers for diagnostic in diagnostics] == [[13], [4, 14], [2, 47]]
    assert loaded.reader.find_line_numbers([0, 8]) == [5, 15]


def test_merged_labels_are_filled():
    df = TABLE.assign(id=range(40)).sort_values('town').set_index(['town', 'id'])
    df.to_excel('rows.xlsx', startrow=2, startcol=1)
    loaded, diagnostics = load_with_warnings('rows.xlsx')
    assert (loaded.df.to_dict('list'), diagnostics) == (df.reset_index().to_dict('list'), [])


@pytest.mark.parametrize(
    ('header_rows', 'merged'),
    [
        ([['y', 'May', None, 'June'], [None, 'a', 'b', 'a', 'c']], ['A1:A2', 'B1:C1', 'D1:E1']),
        ([[None, 'May', None, 'June'], ['y', 'a', 'b', 'a', 'c']], ['B1:C1', 'D1:E1']),
        ([['y', 'May', None, 'June'], [None, 'a', 'b', 'a', 'c']], ['B1:C1', 'D1:E1']),
    ],
)
def test_merged_header_is_joined(header_rows, merged):
    path = write_workbook(merged=merged, A=header_rows + RNG.random((9, 5)).tolist())
    loaded, diagnostics = load_with_warnings(path)
    assert list(loaded.df) == ['y', 'May a', 'b', 'June a', 'c']
    assert (len(loaded.df), diagnostics) == (9, [])


def test_durations_around_24_hours_have_one_type():
    days = np.array([0.25, 1, 1.25, 61.5])
    path = write_workbook(formats={'A': 'h:mm'}, A=[['x', 'y'], *([day, 1] for day in days)])
    durations = load_with_warnings(path)[0].df.x
    assert TimeOfDayColumn('x').read(durations).tolist() == (days * 86_400).tolist()


def test_placeholder_dates_stay_dates():
    dates = [datetime(1900, 1, 1), datetime(2024, 3, 1, 12)]
    path = write_workbook(A=[['x', 'y'], *([date, 1] for date in dates)])
    assert load_with_warnings(path)[0].df.x.tolist() == dates


def test_error_cells_and_uncalculated_formulas_are_reported():
    path = write_workbook(A=[['x', 'y', 'z'], [1, 1, '=A2'], ['#DIV/0!', 2], ['=B4', 3], [4, 4]])
    loaded, (errors, formulas) = load_with_warnings(path)
    assert loaded.df.x.isna().tolist() == [False, True, True, False]
    assert (errors.line_numbers, errors.examples) == ([3], {'#DIV/0!': 1})
    assert formulas.line_numbers == [2, 4]
    with pytest.raises(InputError, match=r"'z' is empty.*formulas"):
        load_with_warnings(path, 'z')


def test_distant_value_raises_input_error_but_distant_style_does_not():
    workbook = openpyxl.load_workbook(write_workbook(A=ROWS))
    cell = workbook.active['GR100000']
    cell.number_format = '0.00'
    workbook.save('rows.xlsx')
    assert_equals_table(load_with_warnings('rows.xlsx')[0].df)
    cell.value = 1
    workbook.save('rows.xlsx')
    with pytest.raises(InputError, match='row 100,000 and column GR'):
        load_with_warnings('rows.xlsx')


def test_open_workbook_file_is_read():
    with open(write_workbook(A=ROWS), 'rb') as file:
        assert_frame_equal(TableReader(file).read(), TableReader('rows.xlsx').read())


def test_merged_range_in_ods_is_reported():
    def format_cell(text, attributes=''):
        start = f'<table:table-cell office:value-type="string" {attributes}>'
        return f'{start}<text:p>{text}</text:p></table:table-cell>'

    rows = [
        format_cell('town') + format_cell('y'),
        format_cell('Ames', 'table:number-rows-spanned="2"') + format_cell('a'),
        '<table:covered-table-cell/>' + format_cell('b'),
    ]
    table = ''.join(f'<table:table-row>{row}</table:table-row>' for row in rows)
    with zipfile.ZipFile('rows.ods', 'w') as archive:
        archive.writestr('mimetype', 'application/vnd.oasis.opendocument.spreadsheet')
        archive.writestr('META-INF/manifest.xml', '<manifest/>')
        archive.writestr('content.xml', f'<table:table table:name="A">{table}</table:table>')
    loaded, (diagnostic,) = load_with_warnings('rows.ods')
    assert loaded.df.y.tolist() == ['a', 'b']
    assert '1 merged range' in diagnostic.problem


def test_column_numbers_and_subtotals_are_skipped():
    rows = [['region', 'town', 'x', 'y'], [1, 2, 3, 4]]
    for region, group in TABLE.groupby('town'):
        rows += [[region, 'Ames', x, x + 1] for x in group.x]
        rows.append([f'{region} Total', None, group.x.sum(), (group.x + 1).sum()])
    rows.append([None, 'Insgesamt', TABLE.x.sum(), None])
    loaded, diagnostics = load_with_warnings(write_workbook(A=rows))
    assert sorted(loaded.df.x) == sorted(TABLE.x)
    assert [diagnostic.count for diagnostic in diagnostics] == [1, 3]


def test_total_as_category_is_kept():
    rows = [['female', 1, 2, None], ['male', 3, 4, None], ['total', 4, 6, None]] * 9
    path = write_workbook(A=[['sex', 'x', 'y', 'flag'], *rows])
    loaded, diagnostics = load_with_warnings(path)
    assert (len(loaded.df), diagnostics) == (27, [])
