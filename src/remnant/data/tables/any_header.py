"""The header and the separator of a table whose column names are not known beforehand."""

import re
from collections.abc import Sequence
from statistics import median_low

from remnant.data.tables.cells import shown

_COLUMN_WORDS = (
    "id|no|number|name|surname|first|last|full|customer|client|user|person|subject|email|mail|phone|mobile|address|"
    "city|country|date|birth|dob|time|timestamp|ticket|request|title|body|text|content|messages?|notes?|description|"
    "status|question|answer|prompt|completion|response|instruction|input|output|chosen|rejected"
)
_COLUMN_NAME = re.compile(rf"\W*(?:[^\W\d_]+[\s_.-]){{0,2}}(?:{_COLUMN_WORDS})[\s_-]?(?:id|name)?\W*", re.I)
_SENTENCE = re.compile(r"(?:\S+\s+){3}.*[.?!]$", re.S)


def find_any_header(rows: Sequence[Sequence[object]]) -> int | None:
    """The first row that is as wide as the table, unless that row is plainly data."""
    full = {at: [shown(cell)[:1000].strip() for cell in rows[at]] for at in full_rows(rows)}
    if not full:
        return None
    first, *later = full
    if is_named(full[first]):
        return first
    if named := next((at for at in later if is_named(full[at])), None):
        return named
    if _has_usual_name(full[first]):
        return first
    # Under a single column called "text", prose with unquoted commas is wider than its header.
    if first and is_named([shown(cell)[:1000].strip() for cell in rows[first - 1]]):
        return first - 1
    return None if later and any(map(_are_values, full[first], full[later[0]])) else first


def _has_usual_name(cells: Sequence[str]) -> bool:
    return any(_COLUMN_NAME.fullmatch(cell[:1000]) for cell in cells)


def full_rows(rows: Sequence[Sequence[object]]) -> list[int]:
    """The rows that are as wide as the table. A title has fewer cells."""
    filled = [[at for at, cell in enumerate(cells, 1) if str(cell).strip()] for cells in rows]
    wide = [places for places in filled if len(places) > 1] or [places for places in filled if places]
    if not wide:
        return []
    count, reach = median_low(map(len, wide)), median_low(places[-1] for places in wide)
    return [at for at, places in enumerate(filled) if 2 * len(places) > count and places[-1] >= reach]


def fit(rows: Sequence[Sequence[str]]) -> tuple[int, int]:
    """How well a separator splits the rows: how many have the width of the first full one, and that width."""
    widths = [len(cells) for cells in rows[next(iter(full_rows(rows)), len(rows)) :] if any(cells)]
    # Where most lines do not hold it, or hold it as often as prose might, it is part of a single column's text.
    if not widths or widths[0] < 2 or 2 * sum(1 < width <= widths[0] + 1 for width in widths) <= len(widths):
        return 0, 0
    return widths.count(widths[0]), widths[0]


def is_named(cells: Sequence[str]) -> bool:
    """Whether most cells are usual names of columns, and none is an address or starts as a number does."""
    filled = [cell for cell in cells if cell]
    has_value = any("@" in cell or re.search(r"^\d|\d\d\d", cell) for cell in filled)
    return not has_value and 2 * sum(bool(_COLUMN_NAME.fullmatch(cell)) for cell in filled) > len(filled)


def _are_values(cell: str, below: str) -> bool:
    """Whether two cells are of a kind that no column is named with, such as C17 above C18."""
    if re.search(r"\d", cell) and _shape(cell) == _shape(below):
        return True
    return ("@" in cell and "@" in below) or bool(_SENTENCE.match(cell) and _SENTENCE.match(below))


def _shape(cell: str) -> str:
    return re.sub(r"\d+", "9", re.sub(r"[^\W\d]+", "a", cell))
