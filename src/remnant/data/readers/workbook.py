"""An xlsx workbook's rows, as its user sees them."""

import warnings
import zipfile
from bisect import bisect_right
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cache, partial
from itertools import islice
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

from remnant.core import limits, progress
from remnant.core.errors import InputError, first_line, import_extra
from remnant.core.messages import say
from remnant.core.text import OpenBytes, plain_line_ends
from remnant.data.readers.cells import SHORT_DATE, SHORT_DATE_AND_TIME, Cell, Unreadable, error_cell
from remnant.data.readers.grid import Row, check_rows_above
from remnant.data.readers.header import LINES_BEFORE_HEADER, Columns, NoHeader

# Built-in formats that follow the computer's region. The other regional ones are currencies and East Asian dates.
_REGIONAL_DATES = {14: SHORT_DATE, 22: SHORT_DATE_AND_TIME}
_OTHER_REGIONAL = (*range(5, 9), *range(23, 37), 42, 44, *range(50, 164))
_UNCOMPUTED = Unreadable(
    say("is a formula with no saved result. Open the workbook in a spreadsheet, and save it again.")
)


class Sheet(NamedTuple):
    """The rows that are not empty, and the header's place among them."""

    title: str
    rows: Sequence[Row]
    header: int


def read_sheet(path: Path, open_bytes: OpenBytes, columns: Columns) -> Sheet:
    """The one sheet that has a header."""
    openpyxl = import_extra("openpyxl", "xlsx", say("Reading {}", path))
    try:
        # openpyxl warns of features that it would lose in saving.
        with open_bytes() as file, warnings.catch_warnings(action="ignore"):
            _check_size(path, file)
            sheet = _chosen(path, openpyxl.load_workbook(file, read_only=True, keep_links=False), columns)
            rows = _Sheet(path, sheet).whole()
    except (InputError, MemoryError):
        raise
    except Exception as error:  # zipfile, XML and openpyxl each raise their own kinds
        raise InputError(
            "{} is not a readable workbook ({}). Save it again as xlsx.", path, first_line(error)
        ) from error
    header = _header_at(rows, columns) or 0
    check_rows_above(path, rows[: header + LINES_BEFORE_HEADER], header, columns, "row")
    return Sheet(sheet.title, rows, header)


def _check_size(path: Path, file: BinaryIO) -> None:
    with zipfile.ZipFile(file) as archive:
        limits.check_size(path, sum(entry.file_size for entry in archive.infolist()), "unpacks to")
        for entry in archive.infolist():
            if entry.file_size > len("<row/>") * limits.MOST_ROWS:
                with archive.open(entry) as part:
                    rows = sum(block.count(b"</row>") for block in iter(partial(part.read, 1 << 24), b""))
                limits.check_count(path, rows - LINES_BEFORE_HEADER)


def _header_at(rows: Iterable[Row], columns: Columns) -> int | None:
    return columns.header_at(cells for _, cells in islice(rows, LINES_BEFORE_HEADER))


def _chosen(path: Path, book: Any, columns: Columns) -> Any:
    tops = {sheet: list(islice(_Sheet(path, sheet).rows(), LINES_BEFORE_HEADER)) for sheet in book.worksheets}
    usable = [sheet for sheet, rows in tops.items() if _header_at(rows, columns) is not None]
    if not columns.required:
        # Any line of notes could be a header, so a sheet with a table of several columns comes first.
        tables = [sheet for sheet, rows in tops.items() if sum(len(cells) > 1 for _, cells in rows) > 1]
        usable = tables if len(tables) > 1 else [sheet for sheet in usable if sheet in tables or not tables]
    if not usable:
        raise NoHeader.of(path, columns)
    if len(usable) > 1:
        names = ", ".join(sheet.title + " (hidden)" * (sheet.sheet_state != "visible") for sheet in usable)
        raise InputError("{} has rows in several sheets ({}). Save one sheet alone.", path, names)
    if not columns.required and sum(map(bool, tops.values())) > 1:
        number = book.worksheets.index(usable[0]) + 1
        progress.warn("{}: only sheet {} is read. If another holds data, save it as a file too.", path, number)
    return usable[0]


def sheet_parser(sheet: Any) -> Any:
    """openpyxl's own parser of a sheet. This is the only use of its private API, and a test pins what it gives.

    The public streaming API hides merged cells, hidden rows and formulas with no saved result. The other public API
    makes an object for each cell of a merged range before any limit can be checked.
    """
    from openpyxl.worksheet._reader import WorkSheetParser

    class Parser(WorkSheetParser):
        def parse_cell(self, element: Any) -> dict[str, Any]:
            cell = super().parse_cell(element)
            if cell["value"] is None and element.find("{*}f") is not None:
                gave_empty_text = element.get("t") == "str" and element.find("{*}v") is not None
                cell["value"] = None if gave_empty_text else _UNCOMPUTED
            return cell

    return Parser(sheet._get_source(), sheet._shared_strings, data_only=True)


class _Sheet:
    def __init__(self, path: Path, sheet: Any) -> None:
        from openpyxl.utils.datetime import to_excel
        from openpyxl.utils.escape import unescape

        self._path, self._sheet, self._unescape, self._to_number = path, sheet, unescape, to_excel
        self._parser = sheet_parser(sheet)
        self._from_1904 = sheet.parent.epoch.year == 1904
        self._format = cache(self._format_of)
        self._warn_of_region: Callable[[], None] = cache(
            lambda: progress.warn(
                "{} has dates in the computer's own format, which the file does not record; they are read as in "
                "1984-03-02. If the model saw them otherwise, give the cells that format, or make them text.",
                path,
            )
        )
        self._hidden = self._cells = self._characters = 0

    def whole(self) -> list[tuple[int, list[object]]]:
        rows = list(self.rows())
        self._fill_merged(rows)
        if self._hidden:
            progress.warn("{} has {} hidden or filtered rows. They are read too.", self._path, self._hidden)
        return rows

    def rows(self) -> Iterator[tuple[int, list[object]]]:
        """The rows that are not empty."""
        for count, (number, parsed) in enumerate(self._parser.parse()):
            hidden = self._parser.row_dimensions.pop(str(number), {}).get("hidden") in ("1", "true")
            values = {cell["column"]: self._value(cell) for cell in parsed if cell["value"] not in (None, "")}
            width = max(values, default=0)
            self._count(number, count, width, sum(len(value) for value in values.values() if isinstance(value, str)))
            if values:
                self._hidden += hidden
                yield number, [values.get(column, "") for column in range(1, width + 1)]

    def _count(self, number: int, rows: int, cells: int, characters: int) -> None:
        """A workbook stores a repeated text once and an empty cell not at all, so its size says little."""
        self._cells, self._characters = self._cells + cells, self._characters + characters
        limits.check_count(self._path, rows, self._cells)
        limits.check_length(f"{self._path}, row {number}", characters)
        limits.check_size(self._path, self._characters, "unpacks to")

    def _value(self, cell: dict[str, Any]) -> object:
        value = cell["value"]
        if isinstance(value, str):
            if cell["data_type"] == "e":
                return error_cell(value)
            return plain_line_ends(self._unescape(value) if "_x" in value else value)
        if isinstance(value, bool):
            return str(value).upper()
        if isinstance(value, Unreadable):
            return value
        number = value if isinstance(value, int | float) else self._to_number(value, self._sheet.parent.epoch)
        return Cell(number, self._format(cell["style_id"] or 0), self._from_1904, self._warn_of_region)

    def _format_of(self, style: int) -> str:
        from openpyxl.cell.read_only import ReadOnlyCell

        cell = ReadOnlyCell(self._sheet, 1, 1, None, style_id=style)
        built_in = cell.style_array.numFmtId
        if built_in in _OTHER_REGIONAL:
            return "[one that follows the computer's region]"
        return _REGIONAL_DATES.get(built_in, cell.number_format)

    def _fill_merged(self, rows: list[tuple[int, list[object]]]) -> None:
        """Copies a cell that is merged downwards, such as a name beside several rows, into each of those rows."""
        numbers = [number for number, _ in rows]
        for span in self._parser.merged_cells.mergeCell if self._parser.merged_cells else ():
            first, column = bisect_right(numbers, span.min_row), span.min_col
            if not first or numbers[first - 1] != span.min_row or len(rows[first - 1][1]) < column:
                continue
            value = rows[first - 1][1][column - 1]
            for number, cells in rows[first : bisect_right(numbers, span.max_row)]:
                self._count(number, 0, max(1, column - len(cells)), len(value) if isinstance(value, str) else 0)
                cells += [""] * (column - len(cells))
                cells[column - 1] = value
