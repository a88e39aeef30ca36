"""How large an input may be. Each limit is far above real use, and stops a wrong or hostile file early."""

from remnant.core.errors import InputError
from remnant.core.messages import as_ours

LARGEST_FILE = 2 << 30
LARGEST_IMAGE_FILE = 256 << 20
MOST_IMAGE_BYTES = 32 << 30
LONGEST_ROW = 16_000_000
MOST_ROWS = 10_000_000
MOST_CELLS = 200_000_000
DEEPEST = 64
_NESTED = frozenset((list, dict))


def check_size(where: object, size: int, verb: str = "holds", limit: int | None = None) -> None:
    limit = limit or LARGEST_FILE
    if size > limit:
        raise InputError(
            "{} {} more than the limit of {:,} bytes. Check that it is the right one, or give a part.",
            where,
            as_ours(verb),
            limit,
        )


def check_count(where: object, rows: int, cells: int = 0) -> None:
    if rows > MOST_ROWS or cells > MOST_CELLS:
        limit = f"{MOST_ROWS:,} rows" if rows > MOST_ROWS else f"{MOST_CELLS:,} cells"
        raise InputError("{} has more than the limit of {}. Give a part of it.", where, as_ours(limit))


def too_long(where: object) -> InputError:
    return InputError("{}: longer than the limit of {:,} characters a row. Cut it into several.", where, LONGEST_ROW)


def check_length(where: object, characters: int) -> None:
    if characters > LONGEST_ROW:
        raise too_long(where)


def too_deep(where: object) -> InputError:
    return InputError("{}: nested too deeply; the limit is {} levels. Check that it is the right file.", where, DEEPEST)


def check_nesting(where: object, value: object) -> None:
    level: list = [value] if type(value) in _NESTED else []
    for _ in range(DEEPEST):
        if not level:
            return
        level = [
            inner
            for outer in level
            for inner in (outer.values() if type(outer) is dict else outer)
            if type(inner) in _NESTED
        ]
    if level:
        raise too_deep(where)
