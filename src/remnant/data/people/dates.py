"""Dates in any spelling, each with the days that it could mean."""

import re
from collections.abc import Iterator, Sequence
from datetime import date, timedelta

from remnant.data.people.tokens import Span

# English, German, French, Spanish, Italian, Portuguese and Dutch.
_MONTH_NAMES = (
    "january jan januar jänner janvier enero gennaio janeiro januari",
    "february feb februar février febrero febbraio fevereiro februari",
    "march mar märz mars marzo março maart",
    "april apr avril abril aprile",
    "may mai mayo maggio maio mei",
    "june jun juni juin junio giugno junho",
    "july jul juli juillet julio luglio julho",
    "august aug août agosto augustus",
    "september sep sept septembre septiembre settembre setembro",
    "october oct oktober octobre octubre ottobre outubro",
    "november nov novembre noviembre novembro",
    "december dec dezember décembre diciembre dicembre dezembro",
)
_MONTHS = {name: number for number, names in enumerate(_MONTH_NAMES, 1) for name in names.split()}
_DAY, _WORD, _YEAR = r"(\d\d?)(?:st|nd|rd|th|er|\.)?", r"([^\W\d_]{3,10})\.?", r"(?:19|20)\d\d"
_DATE = re.compile(
    rf"(?=\d)(?<![A-Za-z\d])(?<!\d[-/.])(?:({_YEAR})(?:[-/.]|年 ?)(\d\d?|[a-z]{{3}})(?:[-/.]|月 ?)(\d\d?)日?"
    rf"|({_YEAR})(\d\d)(\d\d)"
    rf"|(\d\d?)(?:[-/]|\. ?)(\d\d?)(?:[-/]|\. ?)({_YEAR}|\d\d)"
    rf"|{_DAY}(?:\s(?:of|de)\b)?[\s/-]?{_WORD},?(?:\sde)?[\s/-]?({_YEAR}|(?<=[/-])\d\d))(?!\d)"
    rf"|\b(?=[adfjmnos]){_WORD}\s(?:the\s)?{_DAY}(?:,\s?|\s|\sof\s)({_YEAR})(?!\d)",
    re.I,
)
_TIME = re.compile(r"(?:[T ]\d\d?:\d\d.{0,20})?")


def dates_in(text: str) -> Iterator[tuple[tuple[str, ...], Span]]:
    """Each date's readings in ISO form, and its place. 03/04/1984 has two."""
    at = 0
    while match := _DATE.search(text, at):
        if readings := _readings(match):
            yield readings, match.span()
        at = match.end() if readings else match.start() + 1


def readings_of(cell: str) -> tuple[str, ...]:
    """The readings of a cell that is a date, perhaps with a time of day."""
    match = _whole(cell)
    return _readings(match) if match else ()


def _whole(cell: str) -> re.Match[str] | None:
    match = _DATE.match(cell)
    return match if match and _TIME.fullmatch(cell, match.end()) else None


def _readings(match: re.Match[str], orders: Sequence[bool] = (True, False)) -> tuple[str, ...]:
    one, two, three = filter(None, match.groups())
    if match[7]:
        parts = [(three, two, one) if day_first else (three, one, two) for day_first in orders]
    else:
        parts = [(one, two, three) if match[1] or match[4] else (three, two, one) if match[10] else (three, one, two)]
    days = (
        _iso(century + year, month, day)
        for year, month, day in parts
        for century in (("19", "20") if len(year) == 2 else ("",))
    )
    return tuple(dict.fromkeys(filter(None, days)))


def _iso(year: str, month: str, day: str) -> str | None:
    try:
        return str(date(int(year), _MONTHS.get(month.lower()) or int(month), int(day)))
    except ValueError:
        return None


def settled(cells: Sequence[str | None]) -> list[str | None]:
    """A column's dates in ISO form. One cell such as 25/02/1990 shows that the day comes first in all of them.

    A cell that still has several readings stays as it is.
    """
    matches = [_whole(cell) if cell else None for cell in cells]
    numeric = [match for match in matches if match and match[7] and _readings(match)]
    orders = [order for order in (True, False) if all(_readings(match, [order]) for match in numeric)]
    days = (_readings(match, orders or (True, False)) if match else () for match in matches)
    return [day[0] if len(day) == 1 else _from_serial(cell) for cell, day in zip(cells, days, strict=True)]


def _from_serial(cell: str | None) -> str | None:
    """A spreadsheet that has lost a date's format shows its count of days."""
    match = re.fullmatch(r"(\d{5})(?:\.\d+)?", cell or "")
    return str(date(1899, 12, 30) + timedelta(int(match[1]))) if match else cell
