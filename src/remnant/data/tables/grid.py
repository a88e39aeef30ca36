"""Rows of cells under a header, from a spreadsheet or from delimited text."""

from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from remnant.core.errors import InputError
from remnant.data.tables.cells import FORMAT_COLUMN, FORMAT_VERSION, unguarded
from remnant.data.tables.columns import Columns
from remnant.data.tables.record import Record

LINES_BEFORE_HEADER = 50
Row = tuple[int, Sequence[object]]
_GUARDS = ("'", "=", "#")


class NoHeader(InputError):
    def __init__(self, path: Path, columns: Columns) -> None:
        super().__init__(
            f"{path} has no header row with {columns.wanted} in its first {LINES_BEFORE_HEADER} lines. "
            "Add one, or rename the columns."
        )


def header_at(rows: Iterable[Sequence[object]], columns: Columns) -> int | None:
    """The row with the best set of columns, so that a title such as "Text" is not taken for the header."""
    ranks = [(rank, at) for at, cells in enumerate(rows) if (rank := columns.rank(cells)) is not None]
    return min(ranks)[1] if ranks else None


def grid_records(path: Path, rows: Iterator[Row], columns: Columns, unit: str) -> Iterator[Record]:
    """`rows` start at the header. `unit` is what their numbers count."""
    _, spelled = next(rows)
    names, rank = columns.standardise(spelled), columns.rank(spelled)
    prefix, hint, started = f"{path}, {unit} ", columns.hint.match, False
    width, ours = _width(names), FORMAT_COLUMN in names
    for number, cells in rows:
        where, filled, plain, headlike = f"{prefix}{number}", 0, True, False
        for at, cell in enumerate(cells, 1):
            if not isinstance(cell, str):
                filled = at
            elif cell and not cell.isspace():
                filled, plain, headlike = at, plain and cell[0] not in _GUARDS, headlike or bool(hint(cell))
        if not filled:
            continue
        if headlike and columns.rank(cells) == rank:
            # Files that were joined repeat the header, and a row of group names may stand above it.
            again = columns.standardise(cells)
            if started and again[: _width(again)] != names[:width]:
                raise InputError(f"{where}: a second header, with other columns. Put each table in a file of its own.")
            spelled, names, width, ours = cells, again, _width(again), FORMAT_COLUMN in again
            continue
        if filled > width:
            raise too_wide(where)
        if not plain:
            cells = [unguarded(cell, ours=ours) if isinstance(cell, str) else cell for cell in cells]
        if len(cells) < len(names):
            cells = [*cells[:width], *[""] * (width - len(cells))]
        record, started = Record.of(where, names[:width], cells, spelled), True
        if ours and (record.stored(FORMAT_COLUMN) or FORMAT_VERSION) != FORMAT_VERSION:
            raise record.error(f"'{FORMAT_COLUMN}' must be {FORMAT_VERSION}. If a newer remnant wrote it, upgrade.")
        yield record


def too_wide(where: str) -> InputError:
    return InputError(
        f"{where}: more cells than the header has names. "
        "Put quotes around any cell that holds the separator, or name the column."
    )


def _width(names: Sequence[str]) -> int:
    return max(at for at, name in enumerate(names, 1) if name)
