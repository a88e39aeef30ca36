"""CSV, TSV and their like."""

import csv
import re
from collections.abc import Iterator
from itertools import islice
from pathlib import Path

from remnant.core import limits, progress
from remnant.core.errors import InputError
from remnant.data.tables.columns import Columns
from remnant.data.tables.grid import LINES_BEFORE_HEADER, NoHeader, Row, header_at, too_wide

_SEPARATORS = ",\t;|"
_LINE = re.compile(r"[^\n]*\n|[^\n]+")
_LONGEST_HEADER = 100_000
_MARKDOWN_RULE = re.compile(r"[\s|:]*---[\s|:-]*")


def find_header(path: Path, text: str, columns: Columns) -> tuple[int, str] | None:
    """The header's line, from 0, and the separator under which it is one: guessing from prose is unreliable."""
    lines = [match[0][:_LONGEST_HEADER] for match in islice(_LINE.finditer(text), LINES_BEFORE_HEADER)]
    # Where the header has one name, nothing but the file's ending says what the separator is.
    marks = sorted(_SEPARATORS, key=lambda mark: mark != ("," if path.suffix.lower() == ".csv" else "\t"))
    readings = [
        (at, mark, next(csv.reader([line], delimiter=mark, skipinitialspace=True)))
        for at, line in enumerate(lines)
        for mark in marks
    ]
    best = header_at((cells for *_, cells in readings), columns)
    return None if best is None else readings[best][:2]


def delimited_rows(path: Path, text: str, columns: Columns) -> Iterator[Row]:
    """From the header on, each with the line that it starts on."""
    csv.field_size_limit(max(csv.field_size_limit(), limits.LONGEST_ROW))
    if (found := find_header(path, text, columns)) is None:
        raise NoHeader(path, columns)
    skipped, separator = found
    number, length, lines = skipped + 1, 0, 0

    def measured() -> Iterator[str]:
        nonlocal length, lines
        for match in islice(_LINE.finditer(text), skipped, None):
            length, lines = length + match.end() - match.start(), lines + 1
            if length > limits.LONGEST_ROW:
                raise limits.too_long(f"{path}, line {number}")
            if separator != "|" or not _MARKDOWN_RULE.fullmatch(match[0]):
                yield match[0]

    width, spilled, exact, warned = 0, 0, False, False
    try:
        for cells in csv.reader(measured(), delimiter=separator, skipinitialspace=True, strict=True):
            if not width:
                width = len(cells)
            elif len(cells) > width and cells[width - 1].strip():
                spilled = spilled or number
            elif len(cells) == width and any(cells):
                exact = True
            if lines > 1 and separator == "\t" and not warned and _holds_rows(cells, lines):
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
    # An unquoted separator pushes the end of an answer into the next column, and an empty cell off the end.
    if spilled and exact:
        raise too_wide(f"{path}, line {spilled}")


def _holds_rows(cells: list[str], lines: int) -> bool:
    return len(cells) > 1 and sum(cell.count("\t") for cell in cells) == (len(cells) - 1) * (lines - 1)
