"""Street addresses. The first line is tested, since the town and the postcode are other people's too."""

import re
from collections.abc import Collection, Iterable, Sequence
from typing import ClassVar

import regex

from remnant.kinds.decoys import FEWEST_SUBJECTS, Decoys, Surroundings, by_place, nonzero_digits, part_at
from remnant.kinds.keys import address_keys, is_street_address
from remnant.kinds.kind import Fit, Kind, Strength, is_varied, mostly, mostly_like
from remnant.kinds.streets import streets_in, streets_of
from remnant.kinds.text import Span, Text, squashed

_STREETS = (
    "Street St Road Rd Avenue Ave Lane Ln Drive Dr Court Ct Place Pl Way Boulevard Blvd Circle Terrace Close Square "
    "Trail Parkway Highway Loop Crescent Row Alley Pike"
)
_NAMED_STREET = regex.compile(rf"(?P<street>\p{{Lu}}\p{{Ll}}+ )?(?:{'|'.join(_STREETS.split())})\b")
_POSTCODE = r"(?:\d{5}(?:-\d{4})?|[A-Z]{1,2}\d[A-Z\d]? \d[A-Z]{2})\b"
_WORD = r"(?:\p{Lu}[\p{L}.'’-]*|\d+(?:st|nd|rd|th))"
_FURTHER_WORD = r"(?:[#\p{Lu}\d][\w.'’-]*+|in|apartment|flat|unit|suite)"


_LINE_WITH_A_COMMA = re.compile(
    r"\d{1,4} ?\w{0,3}, ?[^\d,]{5,}(?=,|$)|([^\d,]{5,}), ?(?:n[º°.o]{1,2} ?)?\d{1,4}[A-Za-z]?\b"
)
_WORDS_AND_A_NUMBER = r"[^\W\d_][^\d,]{4,40} \d{1,4} ?[A-Za-z]?(?:[,/].*)?"


class Address(Kind):
    name = label = "address"
    header = r"addr\d?"
    identifies = True
    # A street's name, or else a postcode at the end, tells an address from "3 Nobel Prizes".
    form: "ClassVar[regex.Pattern[str]]" = regex.compile(
        rf"(?<![\w.,-])\d{{1,6}}[A-Za-z]? (?:{_WORD}(?:,? {_FURTHER_WORD}){{1,12}},? {_POSTCODE}"
        rf"|(?:{_WORD} ){{1,4}}{_NAMED_STREET.pattern})"
    )

    def fit(self, cells: Sequence[str], *, is_named: bool) -> Fit:
        if is_named and mostly_like(cells, r"(?=.*\d)(?=.*[^\W\d]).*\s.*"):
            return Fit.HEADER
        if mostly(cells, lambda cell: len(cell) < 200 and (streets_of(self.tested(cell)) or self.form.match(cell))):
            return Fit.VALUES
        # In a language that has no file: words that vary, and then a house number.
        streets = [re.sub(r"\d.*", "", cell) for cell in cells]
        return Fit(len(cells) >= FEWEST_SUBJECTS and is_varied(streets) and mostly_like(cells, _WORDS_AND_A_NUMBER))

    def parts(self, cell: str) -> list[str]:
        """A semicolon may also stand between the lines of one address."""
        parts = [each.strip() for each in cell.replace("|", ";").split(";")]
        return parts if len(parts) > 1 and all(map(is_street_address, parts)) else [cell]

    def tested(self, cell: str) -> str:
        """In "12, rue Oberkampf" and "Calle Mayor, 3", the comma ends no line."""
        if "," not in (cell := self.parts(cell)[0]):
            return cell.strip()
        line = _LINE_WITH_A_COMMA.match(cell)
        if line and (not line[1] or streets_of(line[0]) or cell[line.end() :][:1] in ("", ",")):
            return line[0]
        lines = (line.strip() for line in cell.split(","))
        return next((line for line in lines if regex.search(r"\d.*\p{L}{3}|\p{L}{3}.*\d", line)), cell)

    def keys(self, value: str) -> Collection[str]:
        return address_keys(value) | set(streets_of(self.tested(value)))

    def keys_to_seek(self, value: str) -> Collection[str]:
        return streets_of(self.tested(value)) or address_keys(value)

    def anchor(self, value: str, key: str) -> str | None:
        return None if ":" in key else key

    def keys_in(self, text: Text) -> Iterable[tuple[str, Span]]:
        return streets_in(text)

    def choices(self, value: str) -> float:
        return 250_000

    def sign(self, value: str) -> Strength | None:
        """A household shares it."""
        is_short = re.fullmatch(r"(?i)(?!suite|unit|apa?r?t)" + _WORDS_AND_A_NUMBER, value) if len(value) < 12 else None
        return "weak" if is_street_address(value) or is_short or streets_of(value) else None

    def stored_keys(self, cell: str) -> Collection[str]:
        return {key for each in {cell, *self.parts(cell)} if is_street_address(each) for key in address_keys(each)}

    def redraw(self, value: str, around: Surroundings) -> Decoys:
        """Its numbers, and the word that names the street. A postcode and "58th" are kept."""
        # Where it is always written in full, the number of her flat is redrawn too.
        value, parts = around.mentions[0] if len(set(map(squashed, around.mentions))) == 1 else value, []
        postcodes = list(regex.finditer(r"\b(?:\d{5}(?:-\d{4})?|\d\d-\d{3}|\d{4}-\d{3}|\d{4} ?[A-Z]{2})\b", value))
        for run in regex.finditer(r"\b\d+\b", value):
            if run.start() == 0 or not any(each.start() <= run.start() < each.end() for each in postcodes):
                parts += nonzero_digits(value, run.start() + (len(run[0]) > 3), run.end())
        if around.column.usable and (street := _street(value)) and street.lower() not in around.name:
            slot, start = around.column.slot(street, _street, "street"), value.index(street)
            parts.append(part_at(value, start, start + len(street), slot))
        return by_place(value, parts)


def _street(address: str) -> str | None:
    """The word before "Street" or the like. Or else all its words, which in "rue de la Paix" must agree."""
    before = (
        match["street"].strip() for match in regex.finditer(_NAMED_STREET.pattern, address, regex.I) if match["street"]
    )
    return next(before, None) or next(iter(regex.findall(r"\p{L}[\p{L} ./'’-]{2,}\p{L}", address)), None)
