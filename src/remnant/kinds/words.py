"""Values in words, such as a plan, a city or a job, and free text. Nothing in their form gives them away."""

from collections.abc import Callable, Sequence
from dataclasses import replace

import regex

from remnant.kinds.code import random_parts
from remnant.kinds.decoys import Decoys, Slot, Surroundings, by_place, from_column, part_at
from remnant.kinds.kind import Fit, Kind, is_varied, mostly
from remnant.kinds.languages import listed_by_country
from remnant.kinds.text import squashed

_FIRST_NAMES = (
    "Adam Ahmed Alice Amara Ana Andrew Anika Arjun Beatriz Carlos Catherine Chloe Daniel Diego Elif Emily Emma Eric "
    "Fatima Frank George Hannah Helen Henry Hiro Ibrahim Irene Isabel Ivan Jack James Jennifer John Jose Karen Kofi "
    "Lars Leila Linda Luis Margaret Maria Mark Martin Mary Mei Michael Mohammed Nina Oliver Patrick Paul Priya Rachel "
    "Richard Robert Ruth Samuel Sofia Stefan Susan Thomas William Zoe"
)
_SURNAMES = (
    "Adams Ali Allen Anderson Becker Brown Campbell Chen Clark Cohen Costa Davis Diaz Dubois Evans Fischer Garcia "
    "Green Gupta Hall Hansen Harris Hughes Ito Jackson Johnson Jones Kelly Khan Kim King Kowalski Larsen Lee Lewis "
    "Lopez Martin Meyer Miller Moore Morris Murphy Nguyen Novak Okafor Patel Perez Petrov Roberts Rossi Santos Sato "
    "Schmidt Scott Silva Singh Smith Taylor Turner Walker Wang White Wilson Young"
)
_CITIES = (
    "Accra Amsterdam Athens Atlanta Auckland Austin Bangkok Barcelona Beijing Berlin Birmingham Bogota Boston Brussels "
    "Budapest Cairo Calgary Chicago Copenhagen Dallas Delhi Denver Detroit Dublin Edinburgh Geneva Hamburg Helsinki "
    "Houston Istanbul Jakarta Krakow Lagos Lima Lisbon London Lyon Madrid Manchester Manila Melbourne Miami Milan "
    "Montreal Mumbai Munich Nairobi Osaka Oslo Paris Portland Porto Prague Rome Santiago Seattle Seoul Stockholm "
    "Sydney Tokyo Toronto Vienna Warsaw Zurich"
)
_JOBS = (
    "accountant actor analyst architect baker banker barber builder butcher carpenter cashier chef chemist cleaner "
    "clerk dentist designer doctor driver editor electrician engineer farmer firefighter florist gardener journalist "
    "judge lawyer librarian manager mechanic midwife musician nurse painter pharmacist photographer pilot plumber "
    "professor programmer receptionist scientist soldier surgeon tailor teacher translator vet waiter welder writer"
)
FIRST_NAMES, SURNAMES = _FIRST_NAMES.split(), _SURNAMES.split()
KIN = "mother|father|wife|husband|spouse|partner|son|daughter|sister|brother|doctor|physician|manager|contact|kin"
_PROPER = r"\p{Lu}\p{Ll}[\p{L}-]*"
_LONGEST_CHOICE = 6
_WORDS_OF_FREE_TEXT = range(5, 25)


class Words(Kind):
    """A value from a set that many people draw on."""

    name = "small-set"

    def fit(self, cells: Sequence[str], *, is_named: bool) -> Fit:
        return Fit.VALUES

    def redraw(self, value: str, around: Surroundings) -> Decoys:
        column, found = around.column, list(regex.finditer(r"\S+", value))
        # A code of letters alone, such as a booking reference, is the only one of its kind in the column.
        if column.usable and regex.fullmatch(r"[A-Z]{5,}", value) and column.derived("codes", _are_codes):
            return by_place(value, random_parts(value, around.name, column))
        has_her_name = any(word[0].lower() in around.name for word in found)
        if len(found) == 1 or not column.usable or not (column.recombines or has_her_name):
            return from_column(value, column)

        def word_at(at: int) -> Callable[[str], str | None]:
            return lambda other: other.split()[at] if len(other.split()) == len(found) else None

        parts = [
            part_at(value, word.start(), word.end(), column.slot(word[0], word_at(at), (at, len(found))))
            for at, word in enumerate(found)
            if word[0].lower() not in around.name
        ]
        return replace(by_place(value, parts), common=True, inferable=True)


class FreeText(Kind):
    name = "text"

    def fit(self, cells: Sequence[str], *, is_named: bool) -> Fit:
        return Fit(is_varied(cells) and mostly(cells, lambda cell: len(cell.split()) > _LONGEST_CHOICE))

    def tested(self, cell: str) -> str:
        return " ".join(cell.split()[: _WORDS_OF_FREE_TEXT.stop])

    def redraw(self, value: str, around: Surroundings) -> Decoys:
        if len(value.split()) < _WORDS_OF_FREE_TEXT.start:
            return from_column(value, around.column)
        return Decoys((), lambda _: lambda _: value, is_free_text=True)


class Listed(Kind):
    """Its decoys come from built-in lists, for rows about too few people to give a column.

    There is one list for each word of the value or, if there is just one, for all of it. Each comes with the place of
    Faker's lists by country. `asked` matches a question whose answer is nothing but the value, and `announced` the
    value after the words that lead up to it in a sentence.
    """

    def __init__(self, name: str, lists: Sequence[tuple[Sequence[str], str, str]], asked: str, announced: str) -> None:
        self.name = self.label = name
        self._lists, self.asked, self.announced = lists, regex.compile(asked), regex.compile(announced)

    def redraw(self, value: str, around: Surroundings) -> Decoys:
        found = list(regex.finditer(r"\S+" if len(self._lists) > 1 else r".+", value))
        parts = [
            part_at(value, word.start(), word.end(), Slot.uniform(_like(word[0], *options), word[0]))
            for word, options in zip(found[: len(self._lists) - 1] + found[-1:], self._lists, strict=True)
            if word[0].lower() not in around.name
        ]
        return replace(by_place(value, parts), rough=True)


def _are_codes(values: Sequence[str]) -> bool:
    return len(set(values)) == len(values) and len({len(squashed(each)) for each in values}) == 1


def _like(word: str, anywhere: Sequence[str], provider: str, entry: str) -> list[str]:
    """Among English names, a model would favour a Polish one in a Polish text. So her country's list is taken."""
    options = anywhere
    if word.lower() not in map(str.lower, anywhere):
        own = (each for each in listed_by_country(provider, entry) if word in each and len(each) >= len(anywhere))
        options = min(own, key=len, default=anywhere)
    return [each[0].upper() + each[1:] if word[0].isupper() else each for each in options]


PERSONS_NAME = Listed(
    "name",
    ((FIRST_NAMES, "person", "first_names"), (SURNAMES, "person", "last_names")),
    rf"(?i)^who|\b(?:{KIN})\b",
    rf"\b(?:(?:{KIN})(?: is| was|,)?|Dr\.?|Mrs?\.?|Ms\.?) \K(?!Dr\b){_PROPER} {_PROPER}",
)
_PLACE = Listed(
    "place",
    ((_CITIES.split(), "address", "cities"),),
    r"(?i)\b(?:city|town|hometown|birthplace)\b|^where\b.*\b(?:live|born|from|based)\b",
    rf"\b(?:(?:lives|lived|born|based|resides|grew up) in|(?:is|comes) from) \K{_PROPER}\b(?! \p{{Lu}})",
)
_JOB = Listed(
    "job",
    ((_JOBS.split(), "job", "jobs"),),
    r"(?i)\b(?:job|occupation|profession|work as|for a living)\b",
    r"\bwork(?:s|ed)? as an? \K\p{Ll}+(?=[.,]| (?:in|at|for|and)\b|$)",
)
LISTED = (PERSONS_NAME, _PLACE, _JOB)


WORDS = Words()
