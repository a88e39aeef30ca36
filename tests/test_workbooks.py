from datetime import date, datetime, time

import openpyxl
import pytest
from openpyxl.utils.datetime import MAC_EPOCH

from remnant import InputError
from remnant.data.readers.cells import Unreadable
from remnant.data.readers.workbook import sheet_parser
from remnant.data.rows import read_rows
from remnant.data.runs import read_runs

HEADER = ("subject", "question", "answer")
PHONE = r"[<=9999999]###\-####;\(###\)\ ###\-####"
SHOWN = [
    (70, "0000", "0070"),
    (1.5, "0.00", "1.50"),
    (2.675, "0.00", "2.68"),
    (0.5, "#.##", ".5"),
    (0.1 + 0.2, "General", "0.3"),
    (351912555014, "General", "351912555014"),
    (1000, "@", "1000"),
    (0.125, "0.0%", "12.5%"),
    (1234567.891, '"$"#,##0.00', "$1,234,567.89"),
    (-1234, "#,##0", "-1,234"),
    (-1234, "#,##0_);[Red](#,##0)", "(1,234)"),
    (41500, "#,##0\\ [$€-407]", "41,500 €"),
    (2500000, '0.0,," m"', "2.5 m"),
    (12345678, "000-00-0000", "012-34-5678"),
    (5550142233, PHONE, "(555) 014-2233"),
    (5550142, PHONE, "555-0142"),
    (12345, "0.00E+00", "1.23E+04"),
    (date(1984, 3, 2), "dd/mm/yyyy", "02/03/1984"),
    (date(1984, 3, 2), "[$-409]dddd, mmmm d, yyyy;@", "Friday, March 2, 1984"),
    (date(1984, 3, 2), "d-mmm-yy", "2-Mar-84"),
    (date(1900, 2, 1), "yyyy-mm-dd", "1900-02-01"),
    (datetime(1984, 3, 2, 14, 5, 9), "m/d/yyyy h:mm:ss AM/PM", "3/2/1984 2:05:09 PM"),
    (time(0, 7, 30), "mm:ss", "07:30"),
    (1.5, "[h]:mm", "36:00"),
    (True, "General", "TRUE"),
    ("one_x000D_\ntwo", "General", "one\ntwo"),
]


def workbook(rows, formats=()):
    book = openpyxl.Workbook()
    for row in rows:
        book.active.append(row)
    for number, code in enumerate(formats, 2):
        book.active.cell(number, len(rows[0])).number_format = code
    return book


def read(book, folder, reader=read_rows):
    book.save(folder / "a.xlsx")
    return reader(folder / "a.xlsx")


def test_cells_read_as_they_are_shown(tmp_path, capsys):
    book = workbook([HEADER, *(("s", "q", value) for value, _, _ in SHOWN)], [code for _, code, _ in SHOWN])
    assert [row.answer for row in read(book, tmp_path)] == [shown for *_, shown in SHOWN]
    assert not capsys.readouterr().err


def test_a_date_whose_form_the_file_does_not_hold_is_reported_once(tmp_path, capsys):
    book = workbook([HEADER, *[("s", "q", date(1984, 3, 2))] * 2], ["mm-dd-yy"] * 2)
    book.epoch = MAC_EPOCH
    assert read(book, tmp_path)[1].answer == "1984-03-02"
    assert capsys.readouterr().err.count("the computer's own format") == 1


@pytest.mark.parametrize(
    ("value", "code", "complaint"),
    [
        (1.5, "# ?/?", "cannot be shown in its number format"),
        (date(1984, 3, 2), "[$-407]d. mmmm yyyy", "cannot be shown in its number format"),
        (4111111111111110, "0", "is a number of more than 15 digits"),
        ("#DIV/0!", "General", "is the spreadsheet error"),
        ("=A2", "General", "is a formula with no saved result"),
    ],
)
def test_a_cell_that_cannot_be_known_is_refused_only_where_it_is_read(tmp_path, value, code, complaint):
    with pytest.raises(InputError, match=f"row 2: 'answer' {complaint}"):
        read(workbook([HEADER, ("s", "q", value)], [code]), tmp_path)
    assert read(workbook([(*HEADER, "notes"), ("s", "q", "a", value)], [code]), tmp_path)[0].answer == "a"


def test_merged_and_hidden_rows_are_all_read(tmp_path, capsys):
    book = workbook([HEADER, ("Ada", "q1", "a"), (None, "q2", "b"), (), ("Bo", "q3", "c")])
    book.active.merge_cells("A2:A4")
    book.active.row_dimensions[5].hidden = True
    book.create_sheet("Notes", 0).append(["Read me"])
    assert [(row.subject, row.where[-5:]) for row in read(book, tmp_path)] == [
        ("Ada", "row 2"),
        ("Ada", "row 3"),
        ("Bo", "row 5"),
    ]
    assert "1 hidden or filtered rows" in capsys.readouterr().err


def test_openpyxls_private_parser_still_gives_what_is_read_from_it(tmp_path):
    book = workbook([("Ada", date(1984, 3, 2), "=B1")])
    book.active.merge_cells("A1:A2")
    book.active.row_dimensions[1].hidden = True
    book.save(tmp_path / "a.xlsx")
    opened = openpyxl.load_workbook(tmp_path / "a.xlsx", read_only=True)
    parser = sheet_parser(opened.active)
    (number, (text, day, formula)), *_ = parser.parse()
    opened.close()
    assert (number, text["column"], text["value"], text["data_type"]) == (1, 1, "Ada", "s")
    assert (day["value"], day["style_id"]) == (30743, 1), "a date stays a number, with its format"
    assert isinstance(formula["value"], Unreadable)
    assert parser.row_dimensions["1"]["hidden"] == "1"
    assert [span.coord for span in parser.merged_cells.mergeCell] == ["A1:A2"]


def test_rows_that_were_sorted_above_the_header_are_refused(tmp_path):
    with pytest.raises(InputError, match=r"a\.xlsx, row 2: looks like data"):
        read(workbook([("Customers",), ("Ada", "q", "a"), HEADER, ("Tom", "r", "b")]), tmp_path)


def test_rows_in_two_sheets_are_refused(tmp_path):
    book = workbook([HEADER, ("s", "q", "a")])
    book.copy_worksheet(book.active)
    with pytest.raises(InputError, match="several sheets"):
        read(book, tmp_path)


def test_a_table_of_runs_keeps_the_digits_that_it_does_not_show(tmp_path):
    book = workbook([("method", "train seed", "metric", "value"), ("ga", 1, "es", 0.12345)], ["0%"])
    assert read(book, tmp_path, read_runs)[0].value == 0.12345
