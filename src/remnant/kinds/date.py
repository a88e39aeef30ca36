"""Dates in any spelling, each with the days that it could mean, and years."""

import calendar
import re
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from datetime import date, timedelta
from functools import cache, lru_cache, partial
from itertools import chain, product
from operator import eq

import numpy as np

from remnant.core import progress
from remnant.core.words import folded, ordinal
from remnant.kinds.decoys import Choice, Column, Decoys, Slot, Spelling, Surroundings, one_of
from remnant.kinds.kind import BIRTH, Cells, Fit, Kind, Strength, Value, mostly
from remnant.kinds.languages import month_names, month_numbers
from remnant.kinds.text import Span, Text

MONTHS = tuple("January February March April May June July August September October November December".split())  # noqa: SIM905
_DAY, _WORD, YEAR_FORM = r"(\d\d?)(?:st|nd|rd|th|er|\.?[º°]|\.)?", r"([^\W\d_]{3,12})\.?", r"(?:19|20)\d\d"
_DATE = re.compile(
    rf"(?=\d)(?<![A-Za-z\d])(?<!\d[-/.])(?:({YEAR_FORM})(?:[-/.]|年 ?)(\d\d?|[a-z]{{3}})(?:[-/.]|月 ?)(\d\d?)日?"
    rf"|({YEAR_FORM})(\d\d)(\d\d)"
    rf"|(\d\d?)(?:[-/]|\. ?)(\d\d?)(?:[-/]|\. ?)({YEAR_FORM}|\d\d)"
    rf"|{_DAY}(?:\s(?:of|de)\b)?[\s/-]?{_WORD},?(?:\sdel?)?[\s/-]?({YEAR_FORM}|(?<=[/-])\d\d))(?!\d)"
    rf"|\b(?=[adfjmnos]){_WORD}(?:\s(?:the\s)?{_DAY}(?:,\s?|\s|\sof\s)|,?\s)({YEAR_FORM})(?!\d)",
    re.I,
)
# By the last group of each form of _DATE, the groups of its year, month and day. Numbers alone can be read two ways.
_YEAR_FIRST, _UNBROKEN, _NUMBERS, _DAY_FIRST, _MONTH_FIRST = 3, 6, 9, 12, 15
_ORDERS = {
    _YEAR_FIRST: [(1, 2, 3)],
    _UNBROKEN: [(4, 5, 6)],
    _NUMBERS: [(9, 8, 7), (9, 7, 8)],
    _DAY_FIRST: [(12, 11, 10)],
    _MONTH_FIRST: [(15, 13, 14)],
}
# As a speech recogniser writes them: "30th of the 6th 1962", "18 5 1946", "1805 1946" and "18 may 46".
_BETWEEN = r"(?:st|nd|rd|th)?[ ,./-]+(?:(?:of|the|del?|du) )*"
_HEARD = re.compile(
    rf"(?=\d)(?<![\d.,])(?=(\d\d?){_BETWEEN}(\d\d?|[^\W\d_]{{3,12}}){_BETWEEN}((?:19|20) ?\d\d|(?<=[^\W\d] )\d\d)(?!\d)"
    r"|(\d\d) ?(\d\d) ?((?:19|20) ?\d\d)(?!\d))"
)
# What could be a date's year. Dates are read only around those, which is far quicker.
_A_YEAR = re.compile(
    r"\d(?<!\d\d)(?:(?:(?<=1)9|(?<=2)0) ?\d\d(?:\d{4})?|\d ?\d\d ?(?:19|20) ?\d\d"
    r"|\d?(?:[-/.] ?\w{1,12}[-/.] ?|(?:\w\w)?(?: of)? [^\W\d_]{3,12} )\d\d)(?!\d)"
)
_LONGEST_DATE = 40
_DAYS_OF_A_LIFE = 25_000
_ISO = re.compile(rf"{YEAR_FORM}-\d\d-\d\d", re.A)
_TIME = re.compile(r"(?:[T ]\d\d?:\d\d.{0,20})?")
_IN_A_CODE_BEFORE, _IN_A_CODE_AFTER = re.compile(r"[A-Za-z\d_/.-]"), re.compile(r"[\d/]|-\d")
_ENDING = re.compile("st|nd|rd|th|er", re.I)
_SERIAL = re.compile(r"(\d{5})(?:\.\d+)?")
_NEIGHBOURING_YEARS = 2
_LAST_DAY_OF_EVERY_MONTH = 28
_YEARS_OF_A_BUSINESS = 25
Order = tuple[int, int, int]


class Date(Kind):
    name = label = "date"
    header = r"\w*dat(?:e|um|a)|fecha|dob|birth_?day|born"

    def fit(self, cells: Sequence[str], *, is_named: bool) -> Fit:
        are_dates = mostly(cells, lambda cell: readings_of(cell) and (is_named or not cell.isdigit()))
        return Fit.UNMISTAKABLE if are_dates or (is_named and mostly(cells, _SERIAL.fullmatch)) else Fit.NONE

    def cleaned(self, cells: Cells, column: str, places: Sequence[str]) -> Cells:
        cells = settled(cells)
        if unsure := [at for at, cell in enumerate(cells) if cell and len(readings_of(cell)) > 1]:
            progress.warn(
                "{}: '{}' does not show the order of day and month, or the century, in {} rows. Every reading is "
                "looked for. To settle it, write dates as YYYY-MM-DD.",
                places[unsure[0]],
                column,
                len(unsure),
            )
        return cells

    def recognise(self, text: str) -> Iterator[Value]:
        """Eight digits, or a date inside a longer code, are far likelier to be an identifier."""
        for match, _ in _dates_in(text, 0, len(text)):
            start, end = match.span()
            in_a_code = (start and _IN_A_CODE_BEFORE.match(text, start - 1)) or _IN_A_CODE_AFTER.match(text, end)
            if match.lastindex != _UNBROKEN and not in_a_code:
                yield Value(self, start, match[0])

    def is_about_a_person(self, value: str, before: str) -> bool:
        """12-03-45 may also be a bank's sort code."""
        return bool(BIRTH.search(before) or not re.search(YEAR_FORM, value))

    def keys(self, value: str) -> Collection[str]:
        return readings_of(value) or (list(_readings(match)) if (match := _whole(value)) else super().keys(value))

    def anchor(self, value: str, key: str) -> str | None:
        return None if "-" in key else key

    def keys_in(self, text: Text) -> Iterator[tuple[str, Span]]:
        places: list[Span] = []
        for year in _A_YEAR.finditer(text.plain):
            start = max(0, year.start() - _LONGEST_DATE)
            start = places.pop()[0] if places and start <= places[-1][1] else start
            places.append((start, year.end() + _LONGEST_DATE))
        for place in places:
            yield from ((day, match.span()) for match, days in _dates_in(text.plain, *place) for day in days)
            yield from _heard_in(text.plain, *place)

    def choices(self, value: str) -> float:
        return _DAYS_OF_A_LIFE

    def is_nearly_in(self, value: str, text: Text) -> bool:
        """With one of its year, month and day wrong or missing."""
        days = [day.split("-") for day, _ in self.keys_in(text)]
        return any(sum(map(eq, own.split("-"), day)) == 2 for own in readings_of(value) for day in days)

    def sign(self, value: str) -> Strength | None:
        return "hint" if readings_of(value) else None

    def spellings(self, value: str) -> list[str]:
        if readings_of(value) != (value,):
            return [value]
        day = date.fromisoformat(value)
        return [value, f"{MONTHS[day.month - 1]} {day.day}, {day.year}"]

    def redraw(self, value: str, around: Surroundings) -> Decoys:
        """Each decoy is a date that exists, and that can be written as every mention writes the true one."""
        years = around.column.derived("years", _years_in)
        if not (days := self.keys(value) if _whole(value) else ()):
            return super().redraw(value, around)
        day = max(days, key=lambda each: _nearby(years, int(each[:4])))
        matches = {text: match for text in (value, *around.mentions) if (match := _whole(text))}
        # Decoys are sent to Ray's workers, and a match cannot be pickled, so they keep only its text.
        orders = {text: _readings(match)[day] for text, match in matches.items() if day in _readings(match)}
        names = {text: _month_names(matches[text], order, around) for text, order in orders.items()}
        is_birth = (
            bool(BIRTH.search(around.cue)) or max(years, default=0) - min(years, default=0) > _YEARS_OF_A_BUSINESS
        )
        year, *rest = map(int, day.split("-"))
        months = [number for number in range(1, 13) if all(number in each for each in names.values())]
        every = [
            _year_slot(year, around.column, is_birth=is_birth),
            *_month_and_day(rest, months, [matches[text] for text in orders]),
        ]
        slots = {at: slot for at, slot in enumerate(every) if len(slot.options) > 1}

        def spelled_as(mention: str) -> Spelling:
            text = mention if mention in orders else value
            return partial(_spelled, text, orders[text], names[text], slots)

        # The day on which she signed up is close to the dates of her rows.
        return Decoys(list(slots.values()), spelled_as, inferable=not is_birth, ends_alike=True)


class Year(Kind):
    name = label = "year"

    def is_about_a_person(self, value: str, before: str) -> bool:
        return bool(BIRTH.search(before))

    def redraw(self, value: str, around: Surroundings) -> Decoys:
        return one_of(value, _year_slot(int(value), around.column, is_birth=True))


YEAR = Year()


# The dates of a large table repeat, and each is read for its kind, its keys and its sign.
@lru_cache(maxsize=1 << 15)
def readings_of(cell: str) -> tuple[str, ...]:
    """The days, in ISO form, that a cell could mean. 03/04/1984 has two. It may end with a time of day."""
    if _ISO.fullmatch(cell):
        with suppress(ValueError):
            return (str(date.fromisoformat(cell)),)
    match = _whole(cell)
    return tuple(_readings(match)) if match and _has_day(match) else ()


def settled(cells: Cells) -> list[str | None]:
    """A column's dates in ISO form. One cell such as 25/02/1990 shows that the day comes first in all of them.

    A cell that still has several readings stays as it is.
    """
    if all(_ISO.fullmatch(cell) for cell in cells if cell):
        return list(cells)
    matches = [match if cell and (match := _whole(cell)) and _has_day(match) else None for cell in cells]
    numeric = [match for match in matches if match and match.lastindex == _NUMBERS]
    orders = [order for order in _ORDERS[_NUMBERS] if all(_readings(match, [order]) for match in numeric)]
    days = (list(_readings(each, orders if each.lastindex == _NUMBERS else ())) if each else [] for each in matches)
    return [day[0] if len(day) == 1 else _from_serial(cell) for cell, day in zip(cells, days, strict=True)]


def _from_serial(cell: str | None) -> str | None:
    """A spreadsheet that has lost a date's format shows its count of days."""
    return str(date(1899, 12, 30) + timedelta(int(match[1]))) if (match := _SERIAL.fullmatch(cell or "")) else cell


def _dates_in(text: str, at: int, end: int) -> Iterator[tuple[re.Match[str], Collection[str]]]:
    while match := _DATE.search(text, at, end):
        if readings := _readings(match):
            yield match, readings
        at = match.end() if readings else match.start() + 1


def _heard_in(text: str, start: int, end: int) -> Iterator[tuple[str, Span]]:
    for match in _HEARD.finditer(text, start, end):
        first, second, year = (each.replace(" ", "") for each in match.groups() if each)
        for (day, month), century in product(
            [(first, second), (second, first)], ("19", "20") if len(year) == 2 else [""]
        ):
            with suppress(ValueError):
                yield (
                    str(date(int(century + year), _month(month), int(day))),
                    (match.start(), match.end(match.lastindex or 0)),
                )


@cache
def _months_that_lead() -> set[str]:
    return {"sept", *month_names("abbreviated")[0], *chain(*month_names("wide"))}


def _month(written: str) -> int:
    """Raises ValueError for a word that is none."""
    return int(written) if written.isdigit() else month_numbers().get(folded(written)) or int(written)


def _whole(cell: str) -> re.Match[str] | None:
    match = _DATE.match(cell)
    return match if match and _TIME.fullmatch(cell, match.end()) and _readings(match) else None


def _has_day(match: re.Match[str]) -> bool:
    return match.lastindex != _MONTH_FIRST or match[14] is not None


def _readings(match: re.Match[str], orders: Sequence[Order] = ()) -> dict[str, Order]:
    """Each day that it could mean, with the groups of its parts. "March 1984" gives 1984-03."""
    found: dict[str, Order] = {}
    for order in orders or _ORDERS[match.lastindex or 0]:
        year, month, day = match.group(*order)
        # "Set 2020" and "ago 2020" are no dates.
        if match.lastindex == _MONTH_FIRST and month.lower() not in _months_that_lead():
            continue
        for century in ("19", "20") if len(year) == 2 else ("",):
            with suppress(ValueError):
                iso = str(date(int(century + year), _month(month), int(day or 1)))
                found.setdefault(iso if day else iso[:7], order)
    return found


def _years_in(values: Sequence[str]) -> Counter[int]:
    years = (match[0] if (match := re.search(YEAR_FORM, each)) else "".join(readings_of(each))[:4] for each in values)
    return Counter(map(int, filter(None, years)))


def _nearby(years: Counter[int], year: int) -> int:
    return sum(years[year + step] for step in range(-_NEIGHBOURING_YEARS, _NEIGHBOURING_YEARS + 1))


def _year_slot(truth: int, column: Column, *, is_birth: bool) -> Slot:
    """The column's years, smoothed. Without one, a birth may lie anywhere in its decade, and other dates stay."""
    if not column.usable:
        return _numbers(range(truth - truth % 10, truth - truth % 10 + 10) if is_birth else [truth], truth)
    seen = column.derived("years", _years_in) | Counter([truth])
    years = range(min(seen), max(seen) + 1)
    weights = np.array([_nearby(seen, year) for year in years], dtype=float)
    return Slot([str(year) for year in years], weights / weights.sum(), years.index(truth))


def _month_and_day(truth: Sequence[int], months: Sequence[int], mentions: Sequence[re.Match[str]]) -> list[Slot]:
    if len(truth) == 1:
        return [_numbers(months, truth[0])]
    (month, day), forms = truth, {match.lastindex for match in mentions}
    days = list(range(1, max(day, _LAST_DAY_OF_EVERY_MONTH) + 1))
    months = [each for each in months if calendar.monthrange(2001, each)[1] >= days[-1]]
    if day <= 12 and forms == {_NUMBERS}:
        days = days[:12]
    # "25 May" does not show whether the writer would put "5 May" or "05 May".
    if day >= 10 and not forms <= {_YEAR_FIRST, _UNBROKEN}:
        days = days[9:]
        months = [each for each in months if each >= 10] if month >= 10 and _NUMBERS in forms else months
    return [_numbers(months, month), _numbers(days, day)]


def _numbers(options: Iterable[int], truth: int) -> Slot:
    return Slot.uniform(list(map(str, options)), str(truth))


def _month_names(match: re.Match[str], order: Order, around: Surroundings) -> dict[int, str]:
    """By number, how this mention would write each month. A number is written as "".

    "April" is English, German and Dutch, and a month of the wrong language would be no look-alike. The other dates say
    which is meant. Where they do not, only those months are drawn that are the same in each.
    """
    if (word := match[order[1]].lower()).isdigit():
        return dict.fromkeys(range(1, 13), "")
    in_full, short = (
        [each for each in month_names(width) if folded(word) in map(folded, each)] for width in ("wide", "abbreviated")
    )
    if not (fitting := in_full or short):
        return {_month(word): word}
    if match.lastindex == _MONTH_FIRST and _has_day(match):
        fitting = fitting[:1]
    used = around.column.derived("words", _words_in) + _words_in(around.mentions)
    votes = [sum(used[name] for name in names) for names in fitting]
    likeliest = [names for names, count in zip(fitting, votes, strict=True) if count == max(votes)]
    agreed = {number: names[0] for number, names in enumerate(zip(*likeliest, strict=True), 1) if len(set(names)) == 1}
    return agreed | {_month(word): word}


def _words_in(texts: Sequence[str]) -> Counter[str]:
    return Counter(re.findall(r"[^\W\d]+", " ".join(texts).lower()))


def _spelled(text: str, order: Order, months: Mapping[int, str], slots: Mapping[int, Slot], choice: Choice) -> str:
    """`slots` go by 0 for the year, 1 for the month and 2 for the day."""
    match, changes = next(_DATE.finditer(text)), []
    is_padded = match.start(order[0]) == 0 or any((match[group] or "").startswith("0") for group in order[1:])
    for (part, slot), option in zip(slots.items(), choice, strict=True):
        if option == slot.truth:
            continue
        number, like, (start, end) = int(slot.options[option]), match[order[part]], match.span(order[part])
        new = str(number)[-len(like) :] if part == 0 else f"{number:0{1 + is_padded}}"
        if like.isalpha():
            new = months[number].upper() if like.isupper() else months[number].capitalize()
            new = new.lower() if like.islower() else new
        elif part == 2 and (ending := _ENDING.match(text, end)):
            new, end = str(number) if ending[0].lower() == "er" else ordinal(number), ending.end()
        changes.append((start, end, new))
    for start, end, new in sorted(changes, reverse=True):
        text = text[:start] + new + text[end:]
    return text
