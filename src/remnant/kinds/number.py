"""Amounts, and other numbers that name nobody."""

import re
from collections.abc import Sequence
from dataclasses import replace

import regex

from remnant.kinds.code import SCIENTIFIC, in_full
from remnant.kinds.decoys import Decoys, Surroundings, by_place, nonzero_digits
from remnant.kinds.kind import BIRTH, Cells, Fit, Kind, is_varied, mostly, mostly_like
from remnant.kinds.text import number_key

# With a decimal comma, as in 1.234,50, or with an exponent that is too small for a code that a spreadsheet has rounded.
_AMOUNT = r"[$€£¥ -]*(?:\d{1,3}(?:[.\s]\d{3})+|\d+),\d\d?[$€£¥% ]*|\d[.,]\d+[eE]\+?0[0-5]"
_DIGITS_OF_AN_AMOUNT = 4


class Number(Kind):
    name = label = "number"
    form = regex.compile(r"(?<![\w.,/-])(?:\d{1,3}(?:,\d{3})+(?:\.\d\d?)?|\d+\.\d\d?)(?![\w/-]|[.,]\d)")

    def fit(self, cells: Sequence[str], *, is_named: bool) -> Fit:
        if mostly(cells, lambda cell: number_key(cell.strip("$€£¥%- "))):
            # Long numbers that all differ, and those with a leading zero, are codes.
            return Fit(not (is_varied(cells) and mostly_like(cells, r"\d{7,}(?:\.0)?|0\d+")))
        return Fit(mostly_like(cells, _AMOUNT))

    def cleaned(self, cells: Cells, column: str, places: Sequence[str]) -> Cells:
        return [in_full(cell) if cell and SCIENTIFIC.fullmatch(cell) else cell for cell in cells]

    def is_about_a_person(self, value: str, before: str) -> bool:
        return bool(BIRTH.search(before))

    def redraw(self, value: str, around: Surroundings) -> Decoys:
        is_small = len(re.sub(r"\.0$|\D", "", value)) < _DIGITS_OF_AN_AMOUNT
        return super().redraw(value, around) if is_small and around.column.usable else of_an_amount(value)


def of_an_amount(value: str) -> Decoys:
    """It keeps its size and its zeros, since round amounts are commoner than others."""
    return replace(by_place(value, nonzero_digits(value, 1, len(value))), inferable=True)
