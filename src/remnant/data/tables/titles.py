"""The rows above a header. A title there is skipped, but sorting a sheet puts data there too."""

import re
from collections.abc import Sequence
from pathlib import Path

from remnant.core import progress
from remnant.core.errors import InputError, listing
from remnant.data.tables.cells import shown
from remnant.data.tables.columns import Columns
from remnant.data.tables.grid import Row

_LABEL = re.compile(r"^#|^sep=|:$|^[^\d:]+: ", re.I)
_TITLE_WORD = re.compile(
    r"\b(?:requests|erasures?|deletions?|gdpr|export(?:ed|s)?|reports?|generated|created|printed|updated|prepared|"
    r"confidential|draft|data|sheet|table|source|customers|tickets|people|list of)\b",
    re.I,
)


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
