"""Decoys for dates and years, written as each mention writes the true one."""

import calendar
from collections import Counter
from collections.abc import Sequence

import numpy as np
import regex

from remnant.data.details.decoys import Column, Decoys
from remnant.data.details.detail import Choice, Slot, Spelling
from remnant.metrics.values import MONTHS, date_parts
from remnant.metrics.words import ordinal

_NEIGHBOURING_YEARS = 2
_LAST_DAY_OF_EVERY_MONTH = 28


def of_year(text: str, column: Column) -> Decoys:
    slot = _years(int(text), column, is_birth=True)
    return Decoys([slot], lambda _: lambda choice: slot.options[choice[0]])


def of_date(mentions: Sequence[str], column: Column, *, is_birth: bool) -> Decoys:
    # A month in words, or a year that comes first, settles which number is the day.
    clearest = min(mentions, key=lambda text: (_is_numeric(text), text))
    truth = {name: number for name, (number, _, _) in date_parts(clearest).items()}
    slots = {"year": _years(truth["year"], column, is_birth=is_birth)} | _days_and_months(truth, mentions)
    slots = {name: slot for name, slot in slots.items() if len(slot.options) > 1}

    def spelled_as(mention: str) -> Spelling:
        parts = date_parts(mention)
        if parts["month"][0] != truth["month"]:
            parts |= {"month": parts["day"], "day": parts["month"]}
        padded = any(mention[start] == "0" for _, start, _ in parts.values()) or parts["year"][1] == 0

        def spell(choice: Choice) -> str:
            text, drawn = mention, dict(zip(slots, choice, strict=True))
            for name, (_, start, end) in sorted(parts.items(), key=lambda pair: -pair[1][1]):
                if name in slots and drawn[name] != slots[name].truth:
                    number = int(slots[name].options[drawn[name]])
                    text = text[:start] + _written(number, mention[start:end], padded=padded) + text[end:]
            return text

        return spell

    return Decoys(list(slots.values()), spelled_as)


def _is_numeric(text: str) -> bool:
    return bool(regex.fullmatch(r"\d\d?\W\d\d?\W\d{4}", text))


def _years(truth: int, column: Column, *, is_birth: bool) -> Slot:
    """The column's years, smoothed. Without one, a birth may lie anywhere in its decade, and other dates stay."""
    if not column.usable:
        decade = range(truth - truth % 10, truth - truth % 10 + 10)
        return Slot.uniform([str(year) for year in (decade if is_birth else [truth])], str(truth))
    seen = column.years | Counter([truth])
    years = range(min(seen), max(seen) + 1)
    near = range(-_NEIGHBOURING_YEARS, _NEIGHBOURING_YEARS + 1)
    weights = np.array([sum(seen[year + step] for step in near) for year in years], dtype=float)
    return Slot([str(year) for year in years], weights / weights.sum(), years.index(truth))


def _days_and_months(truth: dict[str, int], mentions: Sequence[str]) -> dict[str, Slot]:
    """Slots that give only dates that exist, and that can be written in the same style as the true date."""
    months, day = list(range(1, 13)), truth.get("day")
    if day is None:
        return {"month": _numbers(months, truth["month"])}
    days = list(range(1, max(day, _LAST_DAY_OF_EVERY_MONTH) + 1))
    months = [month for month in months if calendar.monthrange(2001, month)[1] >= days[-1]]
    if day <= 12 and all(map(_is_numeric, mentions)):
        days = days[:12]
    # "25 May" does not show whether the writer would put "5 May" or "05 May".
    if day >= 10 and not all(text[:4].isdigit() for text in mentions):
        days = days[9:]
        months = months[-3:] if truth["month"] >= 10 and any(map(_is_numeric, mentions)) else months
    return {"month": _numbers(months, truth["month"]), "day": _numbers(days, day)}


def _numbers(options: Sequence[int], truth: int) -> Slot:
    return Slot.uniform(list(map(str, options)), str(truth))


def _written(number: int, like: str, *, padded: bool) -> str:
    if like.isalpha():
        return MONTHS[number - 1] if like in MONTHS else MONTHS[number - 1][:3]
    if like.isdigit():
        return f"{number:02}" if padded else str(number)
    return ordinal(number)
