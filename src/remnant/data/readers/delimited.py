"""CSV, TSV and their like."""

import csv
import re
from collections.abc import Iterable, Iterator
from itertools import islice
from operator import length_hint
from pathlib import Path

from remnant.core import limits, progress
from remnant.core.errors import InputError
from remnant.core.messages import say
from remnant.core.text import TextFile, ending_of, plain_line_ends
from remnant.data.readers.grid import Row, check_rows_above, too_wide
from remnant.data.readers.header import LINES_BEFORE_HEADER, Columns, NoHeader, find_any_header, fit

_SEPARATORS = ",\t;|"
_LINE = re.compile(r"[^\n]*\n|[^\n]+")
_LONGEST_HEADER = 100_000
_MARKDOWN_RULE = re.compile(r"[\s|:]*---[\s|:-]*")
_LINES_LOOKED_AT = 10 * LINES_BEFORE_HEADER
_MOST_WARNINGS = 10


def split_rows(lines: Iterable[str], separator: str, *, strict: bool = False) -> Iterator[list[str]]:
    csv.field_size_limit(max(csv.field_size_limit(), limits.LONGEST_ROW))
    return csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=strict)


def find_header(path: Path, text: str, columns: Columns) -> tuple[int, str] | None:
    """The header's line, counted from 0, and the separator.

    The separator is the one that makes some line a header. csv.Sniffer is unreliable where the cells hold prose.
    """
    # Where the header has one name, nothing but the file's ending says what the separator is.
    marks = sorted(_SEPARATORS, key=lambda mark: mark != ("," if ending_of(path) == ".csv" else "\t"))
    lines = _first_lines(text)
    if not columns.required:
        return _any_header(lines, marks)
    readings = [(at, mark, _cells(line, mark)) for at, line in enumerate(lines[:LINES_BEFORE_HEADER]) for mark in marks]
    best = columns.header_at(cells for *_, cells in readings)
    return None if best is None else readings[best][:2]


def is_plainly_a_table(text: str) -> bool:
    """Whether a .txt file is a table from its first line on. Any other is safer read whole, as a document."""
    lines = _first_lines(text)
    for mark in _SEPARATORS:
        rows = [cells for cells in split_rows(lines, mark) if any(cells)]
        # In prose a comma has a space after it.
        is_tight = bool(rows) and f"{mark} " not in next(filter(str.strip, lines), "")
        if is_tight and fit(rows)[0] >= max(2, 0.9 * len(rows)) and find_any_header(rows) == 0:
            return True
    return False


def _any_header(lines: list[str], marks: list[str]) -> tuple[int, str] | None:
    """The separator is the one that gives the most rows of the header's width."""
    fits = {mark: fit(list(split_rows(lines, mark))) for mark in marks}
    mark = max(marks, key=fits.__getitem__)
    numbered = _numbered(lines, mark)
    is_one_column = not fits[mark][0] and len(next((cells for _, cells in numbered if any(cells)), ())) < 2
    at = find_any_header([cells[:1] if is_one_column else cells for _, cells in numbered])
    return None if at is None else (numbered[at][0] - 1, mark)


def _first_lines(text: str) -> list[str]:
    return [match[0] for match in islice(_LINE.finditer(plain_line_ends(text)), _LINES_LOOKED_AT)]


def _cells(line: str, separator: str) -> list[str]:
    return next(split_rows([line[:_LONGEST_HEADER]], separator))


def _numbered(lines: list[str], separator: str, skipped: int = 0) -> list[Row]:
    """The rows that start after `skipped` lines, each with its line."""
    rows: list[Row] = []
    unread, number = iter(lines[skipped:]), skipped + 1
    for cells in split_rows(unread, separator):
        rows.append((number, cells))
        number = len(lines) - length_hint(unread) + 1
    return rows


def delimited_rows(file: TextFile, columns: Columns) -> tuple[list[Row], Iterator[Row], str]:
    """The rows up to the header and those from it on, each with the line that it starts on, and the separator."""
    if (found := find_header(file.path, file.head, columns)) is None:
        limits.check_count(file.path, file.line_count - 1)
        raise NoHeader.of(file.path, columns)
    skipped, separator = found
    lines = _first_lines(file.head)
    top: list[Row] = [(number, _cells(line, separator)) for number, line in enumerate(lines[:skipped], 1)]
    top += _numbered(lines, separator, skipped)
    check_rows_above(file.path, top, skipped, columns, "line")
    if file.line_count > limits.MOST_ROWS:
        limits.check_count(file.path, sum(map(any, split_rows(file.lines(), separator))) - skipped - 1)
    return top[: skipped + 1], _rows(file, skipped, separator, columns), separator


def _rows(file: TextFile, skipped: int, separator: str, columns: Columns) -> Iterator[Row]:
    path, number, length, lines = file.path, skipped + 1, 0, 0

    def counted_lines() -> Iterator[str]:
        nonlocal number, length, lines
        for line in islice(file.lines(), skipped, None):
            if separator == "|" and not lines and _MARKDOWN_RULE.fullmatch(line):
                number += 1
                continue
            length, lines = length + len(line), lines + 1
            if length > limits.LONGEST_ROW:
                raise limits.too_long(f"{path}, line {number}")
            yield line

    # In prose a comma has a space after it. Between cells it has none, unless the header's do.
    is_spaced = separator == "\t" or f"{separator} " in _first_lines(file.head)[skipped]
    between_cells = re.compile(re.escape(separator) + ("" if is_spaced else "(?! )"))
    width, first_too_wide, some_fit, warnings = 0, 0, False, 0
    try:
        for cells in split_rows(counted_lines(), separator, strict=True):
            if not width:
                width = len(cells)
            elif len(cells) > width and cells[width - 1].strip():
                first_too_wide = first_too_wide or number
            elif not some_fit and len(cells) == width and any(cells):
                some_fit = True
            if lines > 1 and warnings < _MOST_WARNINGS and _holds_rows(cells, width, between_cells):
                warnings += 1
                problem = say(
                    '{}, line {}: a cell that starts with " runs over {} lines that look like rows. If they are '
                    'rows, put that cell in quotes and double each " inside it.',
                    path,
                    number,
                    lines,
                )
                if columns.is_a_person:
                    raise InputError("{} If not, save the file as xlsx or JSON Lines.", problem)
                progress.warn("{}", problem)
            yield number, cells
            number, length, lines = number + lines, 0, 0
    except csv.Error as error:
        raise InputError(
            '{}, line {}: broken quoting ({}). Put the whole cell in quotes, and double each " inside it.',
            path,
            number,
            error,
        ) from error
    # An unquoted separator moves the end of an answer into the next column. If the last column is empty, the only
    # sign of that is a row with one cell more than the others.
    if first_too_wide and some_fit:
        raise too_wide(f"{path}, line {first_too_wide}")


def _holds_rows(cells: list[str], width: int, between_cells: re.Pattern[str]) -> bool:
    """Whether most later lines of a quoted cell have a row's separators.

    A stray quote ends at the next one, which may be in any column. The cells after it belong to the last line.
    """
    for at, cell in enumerate(cells):
        if width > 1 and "\n" in cell:
            counts = [len(between_cells.findall(line)) for line in cell.split("\n")[1:] if line.strip()]
            if any(counts) or len(between_cells.findall(cell)) >= width - 1 - at > 0:
                counts[-1:] = [sum(counts[-1:]) + len(cells) - 1 - at]
                if 2 * sum(count >= width - 1 for count in counts) > len(counts):
                    return True
    return False
