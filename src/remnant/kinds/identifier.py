"""Codes: account numbers, customers' ids, postcodes and the like."""

import re
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

import regex

from remnant.kinds.code import Code, random_parts
from remnant.kinds.date import YEAR, YEAR_FORM
from remnant.kinds.decoys import Decoys, Surroundings, by_place
from remnant.kinds.keys import key_of
from remnant.kinds.kind import Cells, Fit, Sign, Value, is_varied, mostly_like, short_number
from remnant.kinds.number import of_an_amount
from remnant.kinds.phone import PHONE
from remnant.kinds.text import Span, Text, squashed

_SHORTEST_CARD_NUMBER = 13
_WITH_A_DIGIT = r"(?=.*\d).{3,50}"


class Identifier(Code):
    name = label = "identifier"
    header = r"id|ssn|social_security|iban|passport|licen[cs]e|account|card|nhs|nino|mrn|pin|no|nr|ip|username"
    identifies = is_personal = True
    # A run of letters and digits. Spaces count as part of it between groups such as those of "GB82 WEST 1234".
    form = regex.compile(
        r"(?<![A-Za-z\d])(?:[A-Z]*+\d[A-Z\d-]*+(?:\) ?| \(?)(?:[A-Z]{4} )?(?=[A-Z]*\d[A-Z\d-]*+(?![a-z])))*"
        r"[A-Za-z\d]++(?:[-_./][A-Za-z\d]++)*"
    )

    def fit(self, cells: Sequence[str], *, is_named: bool) -> Fit:
        if is_named and mostly_like(cells, _WITH_A_DIGIT):
            return Fit.HEADER
        return Fit(is_varied(cells) and mostly_like(cells, r"(?=(?:\D*\d){2})(?:\S+|[A-Z\d ./-]+)"))

    def recognise(self, text: str) -> Iterator[Value]:
        for value in super().recognise(text):
            if re.fullmatch(YEAR_FORM, value.text):
                yield replace(value, kind=YEAR)
            elif _is_an_identifier(value.text):
                yield value

    def find(self, cell: str, text: Text) -> Iterator[Span]:
        yield from super().find(cell, text)
        # It may be a phone number that nothing calls one, which is the same with or without a country's code.
        if (key := squashed(cell)).isdigit() and 9 < len(key) < 14:
            yield from PHONE.find(cell, text)

    def redraw(self, value: str, around: Surroundings) -> Decoys:
        length = len(key := squashed(value))
        column = around.column.of(length, lambda other: other if len(squashed(other)) == length else None)
        if not column.usable and re.fullmatch(r"\d{1,5}00", value):
            return of_an_amount(value)
        checked = _check_digits(key)
        return by_place(value, random_parts(value, around.name, column, checked), checked)


class Id(Identifier):
    """The people table's own key. However short it is, it names her."""

    name = label = "id"

    def stored_keys(self, cell: str) -> list[str]:
        return [key_of(cell)]


class Postcode(Code):
    name = "postcode"
    header = r"zip|zip_?code|post(?:al)?_?code|postal|plz"

    def fit(self, cells: Sequence[str], *, is_named: bool) -> Fit:
        return Fit.HEADER if is_named and mostly_like(cells, _WITH_A_DIGIT) else Fit.NONE

    def cleaned(self, cells: Cells, column: str, places: Sequence[str]) -> Cells:
        cells = super().cleaned(cells, column, places)
        lengths = Counter(len(cell) for cell in cells if cell and cell.isdigit())
        width = 5 if 2 * lengths[5] >= lengths.total() else 0
        return [cell.zfill(width) if cell and cell.isdigit() else cell for cell in cells]

    def sign(self, value: str) -> Sign | None:
        number = short_number(value)
        return "hint" if (len(number) > 2 if number else len(key_of(value)) > 3) else None


def _is_an_identifier(text: str) -> bool:
    runs = re.findall(r"\d+", text)
    digits = sum(map(len, runs))
    # Decades, spans of years and words such as "1000-year-old" identify nobody.
    if re.fullmatch(r"(?:mid-|early-|late-)?\d+(?:s|st|nd|rd|th|(?:-[a-z]+)+)|(?:19|20)\d\d[-/](?:19|20)?\d\d", text):
        return False
    return digits >= 4 or (len(squashed(text)) >= 6 and (digits >= 3 or len(runs) > 1))


def _check_digits(key: str) -> dict[int, Callable[[str], str]]:
    """By place, how to compute the check digits of a valid card number or IBAN."""
    if len(key) < _SHORTEST_CARD_NUMBER:
        return {}
    from stdnum import iban, luhn

    if key.isdigit() and luhn.is_valid(key):
        return {len(key) - 1: lambda drawn: luhn.calc_check_digit(drawn[:-1])}
    if re.fullmatch(r"[a-z]{2}\d\d[a-z\d]{11,30}", key, re.A) and iban.calc_check_digits(key) == key[2:4]:
        return {2: lambda drawn: iban.calc_check_digits(drawn)[0], 3: lambda drawn: iban.calc_check_digits(drawn)[1]}
    return {}
