"""What identifiers, phone numbers and postcodes share: spreadsheets mangle them, and their characters look random."""

import re
import string
from collections.abc import Collection, Sequence, Set
from decimal import Decimal

import regex

from remnant.core.errors import InputError
from remnant.kinds.decoys import Column, Part, Slot, follows_from
from remnant.kinds.kind import Cells, Kind
from remnant.kinds.text import squashed

SCIENTIFIC = re.compile(r"\d[.,](\d+)[eE]\+?\d\d?")
_REDRAWN_WITHOUT_A_COLUMN, _LONG_IDENTIFIER = 4, 16


class Code(Kind):
    """Text that a spreadsheet may take for a number."""

    def cleaned(self, cells: Cells, column: str, places: Sequence[str]) -> Cells:
        return [cell and _as_code(cell, column, where) for cell, where in zip(cells, places, strict=True)]


def in_full(number: str) -> str:
    return f"{Decimal(number.replace(',', '.')):f}"


def _as_code(cell: str, name: str, where: str) -> str:
    if match := SCIENTIFIC.fullmatch(cell):
        digits = in_full(cell)
        if len(match[1]) <= 5 and len(digits) > len(match[1]) + 1 and "E" in cell:
            raise InputError(
                "{}: '{}' is a long number that a spreadsheet has rounded. Export the column as text, or leave it out "
                "with --kind '{}=ignore'.",
                where,
                name,
                name,
            )
        cell = digits
    return re.sub(r"^(\d+)\.0$", r"\1", cell)


def random_parts(text: str, name: Set[str], column: Column, kept: Collection[int] = ()) -> list[Part]:
    """Each character that looks random across the column, whose values are as long as this one.

    Without a column only the end is redrawn, since the start may be a prefix that everyone shares.
    """
    key, parts = squashed(text), []
    free = [at for at in _free_places(text, name, column.usable) if at not in kept]
    if not column.usable:
        free = free[-_REDRAWN_WITHOUT_A_COLUMN * (1 + (len(key) >= _LONG_IDENTIFIER)) :]
    for at in free:
        alphabet = string.digits if key[at].isdigit() else "abcdef" if _is_hexadecimal(key) else string.ascii_lowercase
        if options := column.random_at(at, alphabet) if column.usable else alphabet:
            parts.append((at, at + 1, Slot.uniform(list(options), key[at])))
    return parts


def _free_places(text: str, name: Set[str], has_column: bool) -> list[int]:
    """The places that may be redrawn: digits, and letters that spell no word. Capitals count only with a column."""
    places: list[int] = []
    for run in regex.finditer(r"\d+|[A-Za-z]+", text):
        is_word = len(run[0]) > 2 and not (has_column and run[0].isupper())
        is_prefix = run.start() == 0 and not has_column
        if run[0].isdigit() or not (is_word or is_prefix or follows_from(run[0], name)):
            start = len(squashed(text[: run.start()]))
            places += range(start, start + len(run[0]))
    return places


def _is_hexadecimal(key: str) -> bool:
    return len(key) >= 8 and set(key) <= set(string.hexdigits)
