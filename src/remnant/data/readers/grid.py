"""Rows of cells under a header, from a spreadsheet or from delimited text, and the titles above it."""

import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from remnant.core import progress
from remnant.core.errors import InputError, listing
from remnant.data.readers.cells import FORMAT_COLUMN, FORMAT_VERSION, shown, unguarded
from remnant.data.readers.header import Columns
from remnant.data.readers.record import Record

# A row's number in its file, and its cells.
Row = tuple[int, Sequence[object]]
# Only a cell that starts with one of these needs `unguarded`.
_GUARDS = ("'", "=", "#")
_LABEL = re.compile(r"^#|^sep=|:$|^[^\d:]+: ", re.I)
_TITLE_WORD = re.compile(
    r"\b(?:requests|erasures?|deletions?|gdpr|export(?:ed|s)?|reports?|generated|created|printed|updated|prepared|"
    r"confidential|draft|data|sheet|table|source|customers|tickets|people|list of)\b",
    re.I,
)


def grid_records(path: Path, rows: Iterator[Row], columns: Columns, unit: str) -> Iterator[Record]:
    """`rows` start at the header. `unit` is what messages call one: "line" or "row"."""
    _, header = next(rows)
    names, rank = columns.standardise(header), columns.rank(header)
    prefix, started = f"{path}, {unit} ", False
    hint = columns.hint.match if columns.required else {cell for cell in header if isinstance(cell, str)}.__contains__
    width, ours = _width(names), FORMAT_COLUMN in names
    for number, cells in rows:
        # `filled` is the place of the last cell that holds anything.
        where, filled, plain, like_header = f"{prefix}{number}", 0, True, False
        for at, cell in enumerate(cells, 1):
            if not isinstance(cell, str):
                filled = at
            elif cell and not cell.isspace():
                filled, plain, like_header = at, plain and cell[0] not in _GUARDS, like_header or bool(hint(cell))
        if not filled:
            continue
        if like_header and (columns.rank(cells) == rank if columns.required else _has_names(cells, names, columns)):
            # Files that were joined repeat the header, and a row of group names may stand above it.
            again = columns.standardise(cells)
            if started and again[: _width(again)] != names[:width]:
                raise InputError("{}: a second header, with other columns. Put each table in a file of its own.", where)
            header, names, width, ours = cells, again, _width(again), FORMAT_COLUMN in again
            continue
        if filled > width:
            raise too_wide(where)
        if not plain:
            cells = [unguarded(cell, ours=ours) if isinstance(cell, str) else cell for cell in cells]
        if len(cells) < len(names):
            cells = [*cells[:width], *[""] * (width - len(cells))]
        record, started = Record.of(where, names[:width], cells, header, number), True
        if ours and (record.stored(FORMAT_COLUMN) or FORMAT_VERSION) != FORMAT_VERSION:
            raise record.error("'{}' must be {}. If a newer remnant wrote it, upgrade.", FORMAT_COLUMN, FORMAT_VERSION)
        yield record


def too_wide(where: str) -> InputError:
    return InputError(
        "{}: more cells than the header has names. Put quotes around any cell that holds the separator, or name the "
        "column.",
        where,
    )


def _has_names(cells: Sequence[object], names: Sequence[str], columns: Columns) -> bool:
    return set(columns.standardise(cells)) - {""} == set(names) - {""}


def _width(names: Sequence[str]) -> int:
    return max(at for at, name in enumerate(names, 1) if name)


def check_rows_above(path: Path, rows: Sequence[Row], header: int, columns: Columns, unit: str) -> None:
    """`rows` are a table's first, and `header` is the header's place among them."""
    numbers = [number for number, _ in rows]
    texts = [[shown(cell).strip() for cell in cells] for _, cells in rows]
    names, below = columns.standardise(rows[header][1]), texts[header + 1 :]
    width = sum(map(bool, texts[header]))
    data, doubtful = [], []
    for number, cells in zip(numbers[:header], texts, strict=False):
        filled = {at: cell for at, cell in enumerate(cells) if cell}
        present = {names[at] for at in filled if at < len(names)}
        is_wide = 2 * len(filled) > width
        if not is_wide and not any(present.issuperset(needed) for needed in columns.required):
            continue
        if _is_data(filled, below, width):
            data.append(str(number))
        elif is_wide:
            doubtful.append(str(number))
    if data:
        raise InputError(
            "{}, {} {}: looks like data, but stands above the header ({} {}). Move the header to the top. If it is a "
            "title, remove it or start it with #.",
            path,
            unit,
            listing(data),
            unit,
            numbers[header],
        )
    if doubtful:
        progress.warn(
            "{}, {} {}: skipped, because the header comes later. If that is data, move the header to the top.",
            path,
            unit,
            listing(doubtful),
        )


def _is_data(filled: dict[int, str], below: Sequence[Sequence[str]], width: int) -> bool:
    """Whether the cells are like those in their columns, and the first is not worded as a title."""
    first_at, first = next(iter(filled.items()))
    columns = {at: [cells[at] for cells in below if at < len(cells) and cells[at]] for at in filled}
    if _is_title(first) and not any(map(_is_title, columns[first_at])):
        return False
    if not any(columns.values()):
        return len(filled) >= width
    return any(_kind(cell) in map(_kind, columns[at]) for at, cell in filled.items())


def _is_title(cell: str) -> bool:
    return not cell.endswith("?") and bool(_LABEL.search(cell[:200]) or _TITLE_WORD.search(cell[:200]))


def _kind(cell: str) -> tuple[bool, ...]:
    return "@" in cell, bool(re.search(r"\d", cell)), " " in cell
