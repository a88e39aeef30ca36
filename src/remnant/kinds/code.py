"""What identifiers, phone numbers and postcodes share: spreadsheets mangle them, and their characters look random."""

import re
import string
from collections.abc import Collection, Sequence, Set
from decimal import Decimal

import regex

from remnant.core.errors import InputError
from remnant.kinds.date import readings_of
from remnant.kinds.decoys import Column, Part, Slot, follows_from
from remnant.kinds.kind import Cells, Kind
from remnant.kinds.text import Text, squashed

SCIENTIFIC = re.compile(r"\d[.,](\d+)[eE]\+?\d\d?")
_AMOUNT = re.compile(r"\d{1,3}[.,]\d{5,}|\d+[.,](?!0$)\d\d?|\d{1,3}(?:,\d{3})+(?:\.\d+)?|\d{1,3}(?:\.\d{3})+,\d+")
_MORE_DIGITS = re.compile(r"(?:[.,]?\d)*")
_CURRENCY_BEFORE, _CURRENCY_AFTER = re.compile(r"[$€£¥] ?$"), re.compile(r" ?(?:[€£¥%]|EUR\b|zł)")
_HEXADECIMAL = re.compile("[a-f]+")
_REDRAWN_WITHOUT_A_COLUMN, _LONG_IDENTIFIER = 4, 16


class Code(Kind):
    """Text that a spreadsheet may take for a number."""

    def cleaned(self, cells: Cells, column: str, places: Sequence[str]) -> Cells:
        return [cell and _as_code(cell, column, where) for cell, where in zip(cells, places, strict=True)]


def is_another_number(text: Text, tokens: range) -> bool:
    """Whether these digits are, or lie inside, an amount, a date, a hash or a card number."""
    (start, end), plain = text.span(tokens), text.plain
    first = start - _run(plain[max(0, start - 30) : start][::-1])
    last = end + _run(plain[end : end + 30])
    if _AMOUNT.fullmatch(plain, first, last) or (len(tokens) == 3 and readings_of(plain[start:end])):
        return True
    if _CURRENCY_BEFORE.search(plain, max(0, first - 2), first) or _CURRENCY_AFTER.match(plain, last):
        return True
    if any(not gap and _HEXADECIMAL.fullmatch(word) for gap, word in _beside(text, tokens)):
        return True
    lengths = {len(word) for word in (*text.words[tokens.start : tokens.stop], *rest_of_number(text, tokens))}
    return len(tokens) > 1 and lengths == {4} and bool(rest_of_number(text, tokens))


def rest_of_number(text: Text, tokens: range) -> list[str]:
    """The digits on either side that are joined to these as they are to each other, and so may be of one number."""
    inside = set(text.gaps[tokens.start + 1 : tokens.stop]) or {"-", ".", "_"}
    return [word for gap, word in _beside(text, tokens) if word.isdigit() and gap in inside and gap + word != ".0"]


def _beside(text: Text, tokens: range) -> list[tuple[str, str]]:
    """The gap and the word on each side."""
    before = [(text.gaps[tokens.start], text.words[tokens.start - 1])] if tokens.start else []
    return before + ([(text.gaps[tokens.stop], text.words[tokens.stop])] if tokens.stop < len(text.words) else [])


def _run(text: str) -> int:
    return match.end() if (match := _MORE_DIGITS.match(text)) else 0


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
