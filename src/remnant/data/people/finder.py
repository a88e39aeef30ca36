"""Which people a row mentions. One pass over the row serves the whole table, however many people it has.

Signs add up, each weighed by its rarity in the table. Whoever is surely in the row explains the signs that fit her, and
everyone else must be pointed at by something more.
"""

import math
import re
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass

from ahocorasick_rs import AhoCorasick, Implementation

from remnant.data.people.names import Names
from remnant.data.people.signs import APART, Sign, Values
from remnant.data.people.table import Field, People
from remnant.kinds.text import Span, Text, parsed

# Between the parts of a name in JSON or a form: "first_name": "Mia", "last_name": "Li".
NAME_LABEL = re.compile(r"(?i)\b(?=[fglms])(?:first|given|fore|middle|last|family|sur)\\?[_ -]?name\b")
# The records may be about more people than the table lists.
_FEWEST_PEOPLE = 1000
# In bits, beyond those that it takes to single out one person: odds of 32 to 1 to be in doubt, and 8,000 to 1 to be
# sure. Of two people whom the same sign fits, one must be 64 times as likely for the other to be left alone.
_TO_DOUBT, _TO_BE_SURE, _LEAD = 5, 13, 6
# The holders of a commoner hint are not compared with the row, unless something else points at them.
_MOST_COMPARED = 20
_LETTERS = re.compile("[a-z]+")
_PARTS_OF_A_NAME = {"first name", "surname"}


@dataclass(frozen=True)
class Match:
    """`person` is a place in `People.persons`. `reason` quotes no value."""

    person: int
    certain: bool
    reason: str


@dataclass(frozen=True)
class _Case:
    """All the `bits` for one person by what gives them, and those of them that nobody who is sure explains."""

    bits: dict[str, float]
    own: dict[str, float]
    signs: Sequence[Sign]


class Finder:
    def __init__(self, people: People) -> None:
        self.people = people
        self._names, self._values = Names(people.persons), Values(people)
        self._keys = list({*self._values.anchors, *self._names.whole, *self._names.inverted} - {""})
        self._automaton = AhoCorasick(self._keys, store_patterns=False, implementation=Implementation.ContiguousNFA)
        self._one_person = math.log2(max(len(people.persons), _FEWEST_PEOPLE))

    def people_in(self, texts: Sequence[str], owners: Collection[int] = ()) -> list[Match]:
        """The people whom one row mentions, given all of its texts, and those whom it is filed under."""
        return self.search(texts, owners)[0]

    def search(self, texts: Sequence[str], owners: Collection[int]) -> tuple[list[Match], set[str]]:
        """Also the names in the row, as it writes them."""
        source = APART.join(texts)
        row = Text(NAME_LABEL.sub(" ", source) if "name" in source.lower() else source)
        signs = [sign for text in row.readings for sign in self._signs_in(text)]
        sure = {
            *owners,
            *(sign.people[0] for sign in signs if sign.strength == "strong" and len(set(sign.people)) == 1),
        }
        reasons: dict[int, Collection[str]] = {}
        while leaders := self._leaders(cases := self._cases(row, signs, sure)):
            reasons |= {person: _named(cases[person]) for person in leaders}
            sure.update(leaders)
        matches = []
        for person in sure:
            own = reasons.get(person) or {sign.what.removeprefix("similar ") for sign in signs if person in sign.people}
            matches += [Match(person, True, " and ".join(sorted(own)))] if own else []
        for person, case in cases.items():
            alone = [sign for sign in case.signs if sign.strength != "hint"]
            if len(case.bits) > 1 and case.own and sum(case.bits.values()) >= self._one_person + _TO_DOUBT:
                matches.append(Match(person, False, " and ".join(sorted(_named(case))) + _shared(alone)))
            elif alone:
                matches.append(Match(person, False, alone[0].what + _shared(alone)))
        names = {row.plain[slice(*sign.span)] for sign in signs if not sign.bits}
        return sorted(matches, key=lambda match: match.person), names

    def named_in(self, text: str) -> set[int]:
        """Everyone whose name, or one like it, the text has, whoever else it may be."""
        if text.isascii() and not self._names.known_among(_LETTERS.findall(text.lower())) and len(text.split()) > 1:
            return set()
        row = Text(text)
        return {person for sign in self._names.signs_in(row, self._hits(row)[1]) for person in sign.people}

    def places(self, person: int, text: str) -> list[tuple[int, int, int]]:
        """(field, start, end) for each of her values in the text, in its order. A value inside another is left out."""
        return places_of(self.people.fields, self.people.persons[person].values, text)

    def _hits(self, text: Text) -> tuple[list[tuple[str, int]], list[tuple[str, range]]]:
        found = self._automaton.find_matches_as_indexes(text.joined, overlapping=True) if self._keys else []
        hits, whole, inverted = (
            [(self._keys[key], end) for key, _, end in found],
            self._names.whole,
            self._names.inverted,
        )
        names = ((key, text.tokens_at(end - len(key), end)) for key, end in hits if key in whole or key in inverted)
        return hits, [(key, tokens) for key, tokens in names if tokens]

    def _signs_in(self, text: Text) -> Iterator[Sign]:
        hits, names = self._hits(text)
        yield from self._values.signs_in(text, hits)
        yield from self._names.signs_in(text, names)

    def _cases(self, row: Text, signs: Sequence[Sign], sure: set[int]) -> dict[int, _Case]:
        """For everyone else whom something points at. What a son shares with his father says nothing of the father."""
        explained = {sign.span for sign in signs if not sure.isdisjoint(sign.people)}

        def is_open(span: Span) -> bool:
            return not any(start <= span[0] and span[1] <= end for start, end in explained)

        pointing: dict[int, list[Sign]] = defaultdict(list)
        for sign in signs:
            if (sign.strength != "hint" or len(sign.people) <= _MOST_COMPARED) and is_open(sign.span):
                for person in sign.people:
                    pointing[person].append(sign)
        others = {*pointing, *self._names.with_both_names_in(row, is_open)} - sure
        return {person: self._case(row, person, signs, pointing[person], is_open) for person in others}

    def _case(
        self, row: Text, person: int, signs: Sequence[Sign], pointing: Sequence[Sign], is_open: Callable[[Span], bool]
    ) -> _Case:
        weights = [(sign.what, sign.bits, is_open(sign.span)) for sign in signs if sign.bits and person in sign.people]
        weights += self._names.words_in(row, person, is_open)
        exact = {what for what, _, _ in weights}
        near = [(f"similar {what}", bits) for what, bits in self._values.nearly_in(row, person) if what not in exact]
        weights.sort(key=lambda each: each[1])
        own = {what: bits for what, bits, is_new in weights if is_new}
        return _Case({what: bits for what, bits, _ in weights} | dict(near), own, pointing)

    def _leaders(self, cases: dict[int, _Case]) -> list[int]:
        """A household shares an address and a phone, so those together do not say which of them is meant."""
        totals = {person: sum(case.own.values()) for person, case in cases.items()}
        return [
            person
            for person, case in cases.items()
            if totals[person] >= self._one_person + _TO_BE_SURE
            and len(case.own) > 1
            and not _PARTS_OF_A_NAME.issuperset(case.own)
            and all(
                totals[person] - totals[rival] >= _LEAD
                for sign in case.signs
                for rival in sign.people
                if rival != person and rival in totals
            )
        ]


def _named(case: _Case) -> set[str]:
    return {*case.bits.keys() - _PARTS_OF_A_NAME, "name"} if _PARTS_OF_A_NAME.issubset(case.bits) else set(case.bits)


def _shared(signs: Sequence[Sign]) -> str:
    fewest = min((len(set(sign.people)) for sign in signs), default=1)
    return f", which {fewest} people share" if fewest > 1 else ""


def places_of(fields: Sequence[Field], cells: Sequence[str | None], text: str) -> list[tuple[int, int, int]]:
    read = parsed(text)
    found = [
        (at, *read.in_source(span))
        for at, (field, value) in enumerate(zip(fields, cells, strict=True))
        if value
        for span in field.kind.find(value, read)
    ]
    places: list[tuple[int, int, int]] = []
    for place in sorted(found, key=lambda place: (place[1], -place[2])):
        if not places or place[1] >= places[-1][2]:
            places.append(place)
    return places
