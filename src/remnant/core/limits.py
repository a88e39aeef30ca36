"""How large an input may be. Each limit is far above real use, and stops a wrong or hostile file early."""

from remnant.core.errors import InputError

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
            f"{where} {verb} more than the limit of {limit:,} bytes. Check that it is the right one, or give a part."
        )


def check_count(where: object, rows: int, cells: int = 0) -> None:
    if rows > MOST_ROWS or cells > MOST_CELLS:
        limit = f"{MOST_ROWS:,} rows" if rows > MOST_ROWS else f"{MOST_CELLS:,} cells"
        raise InputError(f"{where} has more than the limit of {limit}. Give a part of it.")


def too_long(where: object) -> InputError:
    return InputError(f"{where}: longer than the limit of {LONGEST_ROW:,} characters a row. Cut it into several.")


def check_length(where: object, characters: int) -> None:
    if characters > LONGEST_ROW:
        raise too_long(where)


def too_deep(where: object) -> InputError:
    return InputError(f"{where}: nested too deeply; the limit is {DEEPEST} levels. Check that it is the right file.")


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
