"""The header and the separator of a table whose column names are not known beforehand."""

from collections.abc import Sequence
from statistics import median_low


def first_full_row(rows: Sequence[Sequence[object]]) -> int | None:
    """The first row that is as wide as the table. A title above it has fewer cells."""
    filled = [[at for at, cell in enumerate(cells, 1) if str(cell).strip()] for cells in rows]
    if not any(filled):
        return None
    wide = [places for places in filled if len(places) > 1] or [places for places in filled if places]
    count, reach = median_low(map(len, wide)), median_low(places[-1] for places in wide)
    return next(at for at, places in enumerate(filled) if 2 * len(places) > count and places[-1] >= reach)


def fit(rows: Sequence[Sequence[object]]) -> tuple[int, int]:
    """How well a separator splits the rows from the header on: how many have the header's width, and that width."""
    widths = [len(cells) for cells in rows if any(cells)]
    if widths[0] < 2 or 2 * sum(width > 1 for width in widths) <= len(widths):
        return 0, 0
    return widths.count(widths[0]), widths[0]
