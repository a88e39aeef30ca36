"""Values that can be recognised by their form: emails, dates, addresses, identifiers and numbers."""

import unicodedata
from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache

import regex

EMAIL, DATE, ADDRESS, IDENTIFIER, YEAR, NUMBER = "email address", "date", "address", "identifier", "year", "number"
_MONTHS = "January February March April May June July August September October November December"
MONTHS = tuple(_MONTHS.split())

_MONTH = rf"(?P<month>{'|'.join([*MONTHS, 'Sept', *(name[:3] for name in MONTHS)])})\.?"
_DAY, _YEAR = r"(?P<day>(?:[12]\d|3[01]|0?[1-9])(?:st|nd|rd|th)?)", r"(?P<year>(?:19|20)\d\d)"
_NUMERIC = r"(?P<month>1[0-2]|0?[1-9])"
_DATE = regex.compile(
    rf"(?<![\w/.-])(?:{_YEAR}[-/.]{_NUMERIC}[-/.]{_DAY}|{_DAY}[-/.]{_NUMERIC}[-/.]{_YEAR}|{_NUMERIC}[-/.]{_DAY}[-/.]{_YEAR}"
    rf"|{_MONTH} {_DAY},? {_YEAR}|{_DAY}\.?(?: of)?[ -]{_MONTH},?[ -]{_YEAR}|{_MONTH},? {_YEAR})(?![\d/]|-\d)"
)
_STREET = (
    "Street St Road Rd Avenue Ave Lane Ln Drive Dr Court Ct Place Pl Way Boulevard Blvd Circle Terrace Close Square "
    "Trail Parkway Highway Loop Crescent Row Alley Pike"
)
STREET = regex.compile(rf"(?P<street>\p{{Lu}}\p{{Ll}}+ )?(?:{'|'.join(_STREET.split())})\b")
_POSTCODE = r"(?:\d{5}(?:-\d{4})?|[A-Z]{1,2}\d[A-Z\d]? \d[A-Z]{2})\b"
_WORD = r"(?:\p{Lu}[\p{L}.'’-]*|\d+(?:st|nd|rd|th))"
_FURTHER_WORD = r"(?:[#\p{Lu}\d][\w.'’-]*+|in|apartment|flat|unit|suite)"
_PATTERNS = {
    EMAIL: regex.compile(r"(?<![\w.+\\-])[\w.+\\-]{1,64}@[\w-]+(?:\.[\w-]+)+"),
    DATE: _DATE,
    # A street's name, or else a postcode at the end, tells an address from "3 Nobel Prizes".
    ADDRESS: regex.compile(
        rf"(?<![\w.,-])\d{{1,6}}[A-Za-z]? (?:{_WORD}(?:,? {_FURTHER_WORD}){{1,12}},? {_POSTCODE}"
        rf"|(?:{_WORD} ){{1,4}}{STREET.pattern})"
    ),
    NUMBER: regex.compile(r"(?<![\w.,/-])(?:\d{1,3}(?:,\d{3})+(?:\.\d\d?)?|\d+\.\d\d?)(?![\w/-]|[.,]\d)"),
    # A run of letters and digits. Spaces count as part of it between groups such as those of "GB82 WEST 1234".
    IDENTIFIER: regex.compile(
        r"(?<![A-Za-z\d])(?:[A-Z]*+\d[A-Z\d-]*+(?:\) ?| \(?)(?:[A-Z]{4} )?(?=[A-Z]*\d[A-Z\d-]*+(?![a-z])))*"
        r"[A-Za-z\d]++(?:[-_./][A-Za-z\d]++)*"
    ),
}
BIRTH = regex.compile(r"(?i)(?<![a-z])(?:born|birth|dob)")
_ACCENTS = regex.compile(r"(?<=[\p{Latin}\p{Greek}\p{Cyrillic}])\p{M}+")
_DIGITS_OF_A_PHONE = 9


@dataclass(frozen=True)
class Value:
    """`text` stands at `start` in a longer text. Two spellings of one value have the same `key`."""

    kind: str
    start: int
    text: str
    key: str

    @property
    def end(self) -> int:
        return self.start + len(self.text)


def squashed(text: str) -> str:
    """The text's letters and digits in lower case, one character for each, so that places can be counted."""
    return "".join(char.lower()[0] for char in text if char.isalnum())


@lru_cache(maxsize=1 << 12)
def values_in(text: str) -> tuple[Value, ...]:
    """The values in the order of the text. Where two overlap, the kind that comes first in `_PATTERNS` wins."""
    if not any(char.isdigit() or char == "@" for char in text):
        return ()
    found = []
    for kind, pattern in _PATTERNS.items():
        matches = list(_of_kind(kind, pattern, text))
        found += matches
        for value in matches:
            text = text[: value.start] + "\0" * len(value.text) + text[value.end :]
    return tuple(sorted(found, key=lambda value: value.start))


def identifying_values(text: str) -> list[Value]:
    """The values that are about a person whatever the text around them: no amounts, and no dates but of birth."""
    return [
        value
        for value in values_in(text)
        if value.kind not in (DATE, YEAR, NUMBER) or BIRTH.search(text, max(0, value.start - 30), value.start)
    ]


def _of_kind(kind: str, pattern: regex.Pattern, text: str) -> Iterator[Value]:
    for match in pattern.finditer(text):
        if found := _identifier_kind(match[0]) if kind == IDENTIFIER else kind:
            yield Value(found, match.start(), match[0], date_key(match[0]) if kind == DATE else squashed(match[0]))


def _identifier_kind(text: str) -> str | None:
    runs = regex.findall(r"\d+", text)
    digits = sum(map(len, runs))
    if regex.fullmatch(_YEAR, text):
        return YEAR
    # Decades, spans of years and words such as "1000-year-old" identify nobody.
    if regex.fullmatch(
        r"(?:mid-|early-|late-)?\d+(?:s|st|nd|rd|th|(?:-[a-z]+)+)|(?:19|20)\d\d[-/](?:19|20)?\d\d", text
    ):
        return None
    return IDENTIFIER if digits >= 4 or (len(squashed(text)) >= 6 and (digits >= 3 or len(runs) > 1)) else None


def date_parts(text: str) -> dict[str, tuple[int, int, int]]:
    """For the year, the month and any day: its number, and where it starts and ends in the text."""
    match = _DATE.fullmatch(text)
    months = [name[:3] for name in MONTHS]
    return {
        name: (
            months.index(part[:3]) + 1 if part.isalpha() else int(part.rstrip("stndrh")),
            match.start(name),
            match.end(name),
        )
        for name in ("year", "month", "day")
        if (part := match[name])
    }


def date_key(text: str) -> str:
    """Day and month are not told apart, since 03/04/1984 does not say which is which."""
    year, *rest = (number for number, _, _ in date_parts(text).values())
    return "-".join(map(str, [year, *sorted(rest)]))


def holds(text: str, kind: str, key: str) -> bool:
    """Whether the text has this very value, whatever its case, accents and punctuation."""
    if kind == DATE:
        return any(date_key(match[0]) == key for match in _DATE.finditer(text))
    return bool(_spellings(key).search(_plain(text)))


@lru_cache(maxsize=1 << 13)
def _spellings(key: str) -> regex.Pattern:
    # A long number is the same with or without a country's code or a leading zero.
    start, key = ("", key[-_DIGITS_OF_A_PHONE:]) if key.isdigit() and 9 < len(key) < 14 else (r"(?<![a-z\d])", key)
    return regex.compile(start + r"[\W_]{0,3}".join(map(regex.escape, squashed(_plain(key)))) + r"(?![a-z\d])")


def _plain(text: str) -> str:
    if text.isascii():
        return text.lower()
    return unicodedata.normalize("NFC", _ACCENTS.sub("", unicodedata.normalize("NFKD", text))).lower()
