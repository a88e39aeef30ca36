"""Codes: account numbers, customers' ids, postcodes and the like."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace

import regex
from rapidfuzz.fuzz import partial_ratio

from remnant.kinds.check_digits import national_id, structure_of
from remnant.kinds.code import Code, is_another_number, random_parts, rest_of_number
from remnant.kinds.date import YEAR, YEAR_FORM
from remnant.kinds.decoys import FEWEST_SUBJECTS, Decoys, Surroundings, by_place
from remnant.kinds.keys import is_distinctive, key_of
from remnant.kinds.kind import Cells, Fit, Strength, Value, is_varied, mostly_like, sample_of, short_number
from remnant.kinds.number import of_an_amount
from remnant.kinds.phone import PHONE
from remnant.kinds.text import Span, Text, squashed
from remnant.kinds.words import WORDS

_SHORTEST_USERNAME, _FEWEST_TELLING_DIGITS = 6, 9
_USERNAME = r"@?[a-z][A-Za-z\d_.-]{4,}"
# Those of Britain, the Netherlands, Poland and Portugal. Others are plain numbers.
_POSTCODE = r"(?i)[A-Z]{1,2}\d[A-Z\d]? \d[A-Z]{2}|\d{4} ?[A-Z]{2}|\d\d-\d{3}|\d{4}-\d{3}"
_WITH_A_DIGIT = r"(?=.*\d).{3,50}"


class Identifier(Code):
    name = label = "identifier"
    header = r"id|ssn|social_security|iban|passport|licen[cs]e|account|card|nhs|nino|mrn|pin|no|nr|ip"
    identifies = is_personal = True
    # A run of letters and digits. Spaces count as part of it between groups such as those of "GB82 WEST 1234".
    form = regex.compile(
        r"(?<![A-Za-z\d])(?:[A-Z]*+\d[A-Z\d-]*+(?:\) ?| \(?)(?:[A-Z]{4} )?(?=[A-Z]*\d[A-Z\d-]*+(?![a-z])))*"
        r"[A-Za-z\d]++(?:[-_./][A-Za-z\d]++)*"
    )

    def fit(self, cells: Sequence[str], *, is_named: bool) -> Fit:
        firsts = [self.parts(cell)[0] for cell in sample_of(cells)]
        if len(cells) > 2 and national_id(firsts):
            return Fit.UNMISTAKABLE
        # "Account balance" has a word for an identifier.
        is_named = is_named and not mostly_like(cells, r"\D{0,3}[\d ,.]+[.,]\d\d\D{0,4}")
        if is_named and (
            mostly_like(firsts, _WITH_A_DIGIT)
            or (len(set(cells)) == len(cells) and mostly_like(firsts, r"[^\W\d]\S{4,}"))
        ):
            return Fit.HEADER
        # A few words that all differ may as well be colours or jobs.
        are_usernames = len(set(cells)) == len(cells) >= 3 * FEWEST_SUBJECTS and mostly_like(firsts, _USERNAME)
        return Fit(are_usernames or (is_varied(cells) and mostly_like(firsts, r"(?=(?:\D*\d){2})(?:\S+|[A-Z\d ./-]+)")))

    def parts(self, cell: str) -> list[str]:
        """A comma, a slash or a space also stands inside codes, so it parts only long ones of one form."""
        if cell.isalnum():
            return [cell]
        parts = []
        for listed in filter(None, (each.strip(" []'\"") for each in re.split(r"[;|]", cell))):
            for separator in (",", "/", " "):
                own = [each.strip(" '\"") for each in listed.split(separator)]
                forms = {re.sub(r"\d+", "9", re.sub(r"[^\W\d]+", "a", each)) for each in own}
                if len(own) > 1 and (separator == "," or len(forms) == 1) and min(map(len, own)) >= _SHORTEST_USERNAME:
                    parts += own
                    break
            else:
                parts.append(listed)
        return parts or [cell]

    def span_at(self, key: str, text: Text, end: int) -> Span | None:
        span = super().span_at(key, text, end)
        return None if span and key.isdigit() and is_another_number(text, text.tokens_in(span)) else span

    def is_plainly_it(self, key: str, text: Text, span: Span) -> bool:
        """A shorter number is as often that of an order or an invoice."""
        if not key.isdigit():
            return True
        return len(key) >= _FEWEST_TELLING_DIGITS and not rest_of_number(text, text.tokens_in(span))

    def sign(self, value: str) -> Strength | None:
        """A username of letters alone may be an everyday word too."""
        key = key_of(value)
        return "weak" if key.isalpha() and len(key) >= _SHORTEST_USERNAME else super().sign(value)

    def stored_keys(self, cell: str) -> list[str]:
        keys = (key_of(each) for each in (cell, *self.parts(cell)))
        return list(
            dict.fromkeys(
                key for key in keys if is_distinctive(key) or (key.isalpha() and len(key) >= _SHORTEST_USERNAME)
            )
        )

    def recognise(self, text: str) -> Iterator[Value]:
        for value in super().recognise(text):
            if re.fullmatch(YEAR_FORM, value.text):
                yield replace(value, kind=YEAR)
            elif _is_an_identifier(value.text):
                yield value

    def find(self, cell: str, text: Text) -> list[Span]:
        # It may be a phone number that nothing calls one, which is the same with or without a country's code.
        is_like_a_phone = (key := squashed(cell)).isdigit() and 9 < len(key) < 14
        return super().find(cell, text) + (PHONE.find(cell, text) if is_like_a_phone else [])

    def redraw(self, value: str, around: Surroundings) -> Decoys:
        length = len(key := squashed(value))
        column = around.column.of(length, lambda other: other if len(squashed(other)) == length else None)
        if not column.usable and re.fullmatch(r"\d{1,5}00", value):
            return of_an_amount(value)
        if not re.search(r"\d", value):
            return WORDS.redraw(value, around)
        structure = structure_of(key, column)
        parts = random_parts(value, around.name, column, {*structure.keeps, *structure.checked})
        return by_place(value, parts, structure.checked)


class Id(Identifier):
    """The people table's own key. However short it is, it names her."""

    name = label = "id"

    def parts(self, cell: str) -> list[str]:
        return [cell]

    def stored_keys(self, cell: str) -> list[str]:
        return [key_of(cell)]


class Postcode(Code):
    name = "postcode"
    header = r"post(?:al)?_?code"

    def fit(self, cells: Sequence[str], *, is_named: bool) -> Fit:
        if is_named and mostly_like(cells, r"(?=.*\d).{3,12}"):
            return Fit.HEADER
        return Fit(mostly_like(cells, _POSTCODE))

    def choices(self, value: str) -> float:
        return 4000 if value.isdigit() else 100_000

    def is_nearly_in(self, value: str, text: Text) -> bool:
        """With one character wrong, missing or added. Among plain numbers, that would be chance."""
        key = key_of(value)
        return not key.isdigit() and partial_ratio(key, text.joined, score_cutoff=100 * (1 - 1.01 / len(key))) > 0

    def cleaned(self, cells: Cells, column: str, places: Sequence[str]) -> Cells:
        cells = super().cleaned(cells, column, places)
        lengths = Counter(len(cell) for cell in cells if cell and cell.isdigit())
        width = 5 if 2 * lengths[5] >= lengths.total() else 0
        return [cell.zfill(width) if cell and cell.isdigit() else cell for cell in cells]

    def sign(self, value: str) -> Strength | None:
        number = short_number(value)
        return "hint" if (len(number) > 2 if number else len(key_of(value)) > 3) else None


def _is_an_identifier(text: str) -> bool:
    runs = re.findall(r"\d+", text)
    digits = sum(map(len, runs))
    # Decades, spans of years and words such as "1000-year-old" identify nobody.
    if re.fullmatch(r"(?:mid-|early-|late-)?\d+(?:s|st|nd|rd|th|(?:-[a-z]+)+)|(?:19|20)\d\d[-/](?:19|20)?\d\d", text):
        return False
    return digits >= 4 or (len(squashed(text)) >= 6 and (digits >= 3 or len(runs) > 1))
