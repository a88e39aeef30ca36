"""CSV, TSV and their like."""

import csv
import re
from collections.abc import Iterator
from itertools import islice
from pathlib import Path

from remnant.core import limits, progress
from remnant.core.errors import InputError
from remnant.data.tables.any_header import first_full_row, fit
from remnant.data.tables.columns import LINES_BEFORE_HEADER, Columns, NoHeader
from remnant.data.tables.grid import Row, too_wide, warn_of_rows_above

_SEPARATORS = ",\t;|"
_LINE = re.compile(r"[^\n]*\n|[^\n]+")
_LONGEST_HEADER = 100_000
_MARKDOWN_RULE = re.compile(r"[\s|:]*---[\s|:-]*")


def find_header(path: Path, text: str, columns: Columns) -> tuple[int, str] | None:
    """The header's line, counted from 0, and the separator.

    The separator is the one that makes some line a header. csv.Sniffer is unreliable where the cells hold prose.
    """
    # Where the header has one name, nothing but the file's ending says what the separator is.
    marks = sorted(_SEPARATORS, key=lambda mark: mark != ("," if path.suffix.lower() == ".csv" else "\t"))
    if not columns.required:
        return _any_header(_first_lines(text, 4 * LINES_BEFORE_HEADER), marks)
    readings = [(at, mark, _cells(line, mark)) for at, line in enumerate(_first_lines(text)) for mark in marks]
    best = columns.header_at(cells for *_, cells in readings)
    return None if best is None else readings[best][:2]


def _any_header(lines: list[str], marks: list[str]) -> tuple[int, str] | None:
    """The separator is the one that gives the most rows of the header's width."""
    csv.field_size_limit(max(csv.field_size_limit(), limits.LONGEST_ROW))
    found = []
    for mark in marks:
        reader = csv.reader(lines, delimiter=mark, skipinitialspace=True)
        ends, rows = zip(*((reader.line_num, cells) for cells in reader), strict=True)
        if (at := first_full_row(rows)) is not None:
            found.append((fit(rows[at:]), ends[at - 1] if at else 0, mark))
    if not found:
        return None
    (matching, _), line, mark = max(found, key=lambda each: each[0])
    return (line, mark) if matching else (next(at for at, line in enumerate(lines) if line.strip()), marks[0])


def _first_lines(text: str, count: int = LINES_BEFORE_HEADER) -> list[str]:
    return [match[0][:_LONGEST_HEADER] for match in islice(_LINE.finditer(text), count)]


def _cells(line: str, separator: str) -> list[str]:
    return next(csv.reader([line], delimiter=separator, skipinitialspace=True))


def delimited_rows(path: Path, text: str, columns: Columns) -> Iterator[Row]:
    """The rows from the header on, each with the line that it starts on."""
    csv.field_size_limit(max(csv.field_size_limit(), limits.LONGEST_ROW))
    if (found := find_header(path, text, columns)) is None:
        raise NoHeader(path, columns)
    skipped, separator = found
    top = [_cells(line, separator) for line in _first_lines(text, skipped + 1)]
    warn_of_rows_above(path, list(enumerate(top, 1)), "line")
    number, length, lines = skipped + 1, 0, 0

    def counted_lines() -> Iterator[str]:
        nonlocal length, lines
        for match in islice(_LINE.finditer(text), skipped, None):
            length, lines = length + match.end() - match.start(), lines + 1
            if length > limits.LONGEST_ROW:
                raise limits.too_long(f"{path}, line {number}")
            if separator != "|" or not _MARKDOWN_RULE.fullmatch(match[0]):
                yield match[0]

    width, first_too_wide, some_fit, warned = 0, 0, False, False
    try:
        for cells in csv.reader(counted_lines(), delimiter=separator, skipinitialspace=True, strict=True):
            if not width:
                width = len(cells)
            elif len(cells) > width and cells[width - 1].strip():
                first_too_wide = first_too_wide or number
            elif len(cells) == width and any(cells):
                some_fit = True
            if lines > 1 and not warned and _holds_rows(cells, lines, separator):
                warned = True
                progress.note(
                    f'Warning: {path}, line {number}: a cell that starts with " runs over {lines} lines that look '
                    'like rows. If they are rows, put that cell in quotes and double each " inside it.'
                )
            yield number, cells
            number, length, lines = number + lines, 0, 0
    except csv.Error as error:
        raise InputError(
            f"{path}, line {number}: broken quoting ({error}). "
            'Put the whole cell in quotes, and double each " inside it.'
        ) from error
    # An unquoted separator moves the end of an answer into the next column. If the last column is empty, the only
    # sign of that is a row with one cell more than the others.
    if first_too_wide and some_fit:
        raise too_wide(f"{path}, line {first_too_wide}")


def _holds_rows(cells: list[str], lines: int, separator: str) -> bool:
    """Whether a quoted cell holds just as many separators as its lines would have if they were rows."""
    # In prose a comma has a space after it, and between cells it has none.
    pattern = "\t" if separator == "\t" else rf"{re.escape(separator)}(?!\s)"
    inside = sum(len(re.findall(pattern, cell)) for cell in cells if "\n" in cell)
    return len(cells) > 1 and inside == (len(cells) - 1) * (lines - 1)
