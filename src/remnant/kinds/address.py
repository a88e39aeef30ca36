"""Street addresses. The first line is tested, since the town and the postcode are other people's too."""

from collections.abc import Collection, Sequence

import regex

from remnant.kinds.decoys import Decoys, Surroundings, by_place, nonzero_digits, part_at
from remnant.kinds.keys import address_keys, is_street_address
from remnant.kinds.kind import Fit, Kind, Sign, mostly, mostly_like, short_number
from remnant.kinds.text import squashed

_STREETS = (
    "Street St Road Rd Avenue Ave Lane Ln Drive Dr Court Ct Place Pl Way Boulevard Blvd Circle Terrace Close Square "
    "Trail Parkway Highway Loop Crescent Row Alley Pike"
)
_NAMED_STREET = regex.compile(rf"(?P<street>\p{{Lu}}\p{{Ll}}+ )?(?:{'|'.join(_STREETS.split())})\b")
_POSTCODE = r"(?:\d{5}(?:-\d{4})?|[A-Z]{1,2}\d[A-Z\d]? \d[A-Z]{2})\b"
_WORD = r"(?:\p{Lu}[\p{L}.'’-]*|\d+(?:st|nd|rd|th))"
_FURTHER_WORD = r"(?:[#\p{Lu}\d][\w.'’-]*+|in|apartment|flat|unit|suite)"
_STREET_NAME = regex.compile(
    r"(?i)\b(?!(?:north|south|east|west|street|road|avenue|lane|drive|court|place|boulevard|suite|unit)\b)\p{L}{4,}\b"
)


class Address(Kind):
    name = label = "address"
    header = r"address\d?|addr\d?|street|adresse|strasse"
    identifies = True
    # A street's name, or else a postcode at the end, tells an address from "3 Nobel Prizes".
    form = regex.compile(
        rf"(?<![\w.,-])\d{{1,6}}[A-Za-z]? (?:{_WORD}(?:,? {_FURTHER_WORD}){{1,12}},? {_POSTCODE}"
        rf"|(?:{_WORD} ){{1,4}}{_NAMED_STREET.pattern})"
    )

    def fit(self, cells: Sequence[str], *, is_named: bool) -> Fit:
        if is_named and mostly_like(cells, r"(?=.*\d)(?=.*[^\W\d]).*\s.*"):
            return Fit.HEADER
        return Fit(mostly(cells, lambda cell: any(not each.start for each in self.recognise(cell[:200]))))

    def tested(self, cell: str) -> str:
        lines = (line.strip() for line in cell.split(","))
        return next((line for line in lines if regex.search(r"\d.*\p{L}{3}|\p{L}{3}.*\d", line)), cell)

    def keys(self, value: str) -> Collection[str]:
        return [number] if (number := short_number(value)) else address_keys(value)

    def sign(self, value: str) -> Sign | None:
        """A household shares it."""
        return "weak" if is_street_address(value) else None

    def stored_keys(self, cell: str) -> Collection[str]:
        return address_keys(cell) if is_street_address(cell) else ()

    def redraw(self, value: str, around: Surroundings) -> Decoys:
        """Its numbers, and the word that names the street. A postcode and "58th" are kept."""
        # Where it is always written in full, the number of her flat is redrawn too.
        value, parts = around.mentions[0] if len(set(map(squashed, around.mentions))) == 1 else value, []
        for run in regex.finditer(r"\b\d+\b", value):
            if run.start() == 0 or not regex.search(r"\b\d{5}(?:-\d{4})?$", value[: run.end()]):
                parts += nonzero_digits(value, run.start() + (len(run[0]) > 3), run.end())
        if around.column.usable and (street := _street(value)) and street.lower() not in around.name:
            slot, start = around.column.slot(street, _street, "street"), value.index(street)
            parts.append(part_at(value, start, start + len(street), slot))
        return by_place(value, parts)


def _street(address: str) -> str | None:
    """The word before "Street" or the like, or else the first long one, as in "Lindenallee 12"."""
    before = (match["street"].strip() for match in _NAMED_STREET.finditer(address) if match["street"])
    return next(before, None) or next(iter(_STREET_NAME.findall(address)), None)
