"""Rows of cells under a header, from a spreadsheet or from delimited text."""

from collections.abc import Iterator, Sequence
from pathlib import Path

from remnant.core.errors import InputError
from remnant.data.tables.cells import FORMAT_COLUMN, FORMAT_VERSION, unguarded
from remnant.data.tables.columns import Columns
from remnant.data.tables.record import Record

# A row's number in its file, and its cells.
Row = tuple[int, Sequence[object]]
# Only a cell that starts with one of these needs `unguarded`.
_GUARDS = ("'", "=", "#")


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
