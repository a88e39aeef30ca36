"""Which people a row mentions. One pass over the row serves the whole table, however many people it has."""

import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

from ahocorasick_rs import AhoCorasick, Implementation

from remnant.data.people.names import NAME_LABEL, SimilarNames, ends_sentence
from remnant.data.people.table import Field, People, Person
from remnant.kinds import EMAIL, IDENTIFIER, kind_named
from remnant.kinds.keys import key_of, name_words
from remnant.kinds.kind import Kind, Sign, short_number
from remnant.kinds.text import Text, parsed

# What makes a short number an id: "customer 417", "member no. 417", "user_id": 417.
_ID_CUE = re.compile(
    r"(?i)(?:(?:customer|client|user|member|patient|employee|student|account|subject)"
    r"(?:[\W_]{0,2}(?:id|no|nr|number))?|(?<![\w-])id)(?: is| was)?\W{1,5}$"
)
_SHORTEST_UNCUED = 5
# A value that more people hold, such as the firm's own phone number, points at none of them.
_MOST_HOLDERS = 10


@dataclass(frozen=True)
class Match:
    """`person` is a place in `People.persons`. `reason` quotes no value."""

    person: int
    certain: bool
    reason: str


@dataclass(frozen=True, slots=True)
class _Clue:
    """Something in a row that points at `people`. If it is `strong` and only one of them fits, she is meant."""

    people: Sequence[int]
    strong: bool
    what: str


class Finder:
    def __init__(self, people: People) -> None:
        self.people = people
        # By kind and sign, the keys that a row is read for, and those that are found by their anchors.
        self._read: dict[tuple[Kind, Sign], dict[str, list[int]]] = defaultdict(lambda: defaultdict(list))
        self._anchored: dict[tuple[Kind, Sign], dict[str, list[tuple[str, int]]]] = defaultdict(
            lambda: defaultdict(list)
        )
        self._short_codes: dict[str, list[int]] = defaultdict(list)
        self._short_ids: dict[str, list[int]] = defaultdict(list)
        self._hinting: set[Kind] = set()
        self._names: dict[str, list[int]] = defaultdict(list)
        self._reversed: dict[str, list[int]] = defaultdict(list)
        names = [
            (at, name_words(name))
            for at, person in enumerate(people.persons)
            for name in filter(None, (person.name, *person.former_names))
        ]
        for at, words in names:
            self._names["".join(words)].append(at)
            if len(words) > 1:
                self._reversed["".join([words[-1], *words[:-1]])].append(at)
        self._similar = SimilarNames(names)
        # For each person, the keys of values that identify nobody alone, but tell namesakes apart.
        self._hints = [self._index(at, person) for at, person in enumerate(people.persons)]
        indexes: tuple[Iterable[str], ...] = (*self._anchored.values(), self._short_codes, self._names, self._reversed)
        self._keys = list({key for index in indexes for key in index if key})
        self._automaton = AhoCorasick(self._keys, store_patterns=False, implementation=Implementation.ContiguousNFA)

    def _index(self, at: int, person: Person) -> tuple[str, ...]:
        hints: list[str] = []
        cells = [(kind_named("id"), person.subject if person.has_id else None)]
        cells += zip((field.kind for field in self.people.fields), person.values, strict=True)
        for kind, value in ((of, part) for of, cell in cells if cell for part in of.parts(cell)):
            if kind.name == "id":
                kind = EMAIL if "@" in value else IDENTIFIER
                if kind.sign(value) != "strong":
                    number = short_number(value)
                    (self._short_ids if number else self._short_codes)[number or key_of(value)].append(at)
                    if not number:
                        continue
            if (sign := kind.sign(value)) is None:
                continue
            for key in kind.keys(value):
                if sign == "hint":
                    hints.append(key)
                if (anchor := kind.anchor(value, key)) is not None:
                    self._anchored[kind, sign][anchor].append((key, at))
                elif sign == "hint":
                    self._hinting.add(kind)
                else:
                    self._read[kind, sign][key].append(at)
        return tuple(hints)

    def people_in(self, texts: Sequence[str], owners: Collection[int] = ()) -> list[Match]:
        """The people whom one row mentions, given all of its texts, and those whom it is filed under."""
        row = _Row(NAME_LABEL.sub(" ", "\x1f\x1f\x1f\x1f\x1f".join(texts)), self._hinting)
        hits = self._automaton.find_matches_as_indexes(row.joined, overlapping=True) if self._keys else []
        keys = [(self._keys[key], row.tokens_at(start, end), end) for key, start, end in hits]
        clues = [clue for clue in self._value_clues(row, keys) if len(clue.people) <= _MOST_HOLDERS]
        clues += self._name_clues(row, [(key, tokens) for key, tokens, _ in keys if tokens])
        distinct = {(tuple(clue.people), clue.what, clue.strong): clue for clue in clues}
        return self._weighed(list(distinct.values()), row, owners)

    def _value_clues(self, row: "_Row", anchors: Sequence[tuple[str, range | None, int]]) -> Iterator[_Clue]:
        for (kind, sign), holders in self._read.items():
            yield from (
                _Clue(holders[key], sign == "strong", kind.label) for key, _ in kind.keys_in(row) if key in holders
            )
        for (kind, sign), index in self._anchored.items():
            for anchor, _, end in (each for each in anchors if each[0] in index):
                written = {key for key in {key for key, _ in index[anchor]} if kind.span_at(key, row, end)}
                row.keys |= written
                if written and sign != "hint":
                    yield _Clue([at for key, at in index[anchor] if key in written], sign == "strong", kind.label)
        for key, tokens, _ in anchors if self._short_codes else ():
            if key not in self._short_codes or not tokens or not row.is_one_value(tokens):
                continue
            if row.has_id_cue(row.span(tokens)[0]) or (not key.isalpha() and row.as_written(tokens).isalnum()):
                yield _Clue(self._short_codes[key], False, "short id")
        for key, (start, _) in row.numbers if self._short_ids else ():
            if key in self._short_ids and (len(key) >= _SHORTEST_UNCUED or row.has_id_cue(start)):
                yield _Clue(self._short_ids[key], False, "short id")

    def _name_clues(self, row: "_Row", keys: Sequence[tuple[str, range]]) -> Iterator[_Clue]:
        taken: set[int] = set()
        keys = sorted(keys, key=lambda hit: -len(hit[0]))
        for index in (self._names, self._reversed):
            for key, tokens in keys:
                # "Mira Voss" inside "Mira Voss Lund" is part of the longer name, and so is "Li, Chen" in
                # "Mia Li, Chen Wu".
                if key not in index or taken.issuperset(tokens) or any(ends_sentence(row, at) for at in tokens[1:]):
                    continue
                name, written = self.people.persons[index[key][0]].name or "", row.as_written(tokens)
                is_whole = len(name.split()) > 1 or not name.isascii()
                if (index is self._reversed and not taken.isdisjoint(tokens)) or (written.islower() and not is_whole):
                    continue
                taken.update(tokens if is_whole else ())
                # "will power" may be two plain words, and two Chinese names may sound alike.
                is_plain = is_whole and not written.islower() and row.gaps[tokens.stop] != "-"
                is_plain &= written.isascii() or name.isascii() or set(filter(str.isalpha, written)) <= set(name)
                yield _Clue(index[key], is_plain, "name")
        yield from (_Clue(people, False, "similar name") for _, people in self._similar.found_in(row, taken))

    def _weighed(self, clues: Sequence[_Clue], row: "_Row", owners: Collection[int]) -> list[Match]:
        """A clue that fits several people goes to those of them whom the row also points at in another way."""
        support: dict[int, set[str]] = defaultdict(set)
        for clue in clues:
            for person in clue.people:
                support[person].add(clue.what.removeprefix("similar "))
        sure = {clue.people[0] for clue in clues if clue.strong and len(set(clue.people)) == 1}
        sure.update(owners)
        # What a son shares with his father says nothing of the father, in a record that is surely the son's.
        unexplained = {person for clue in clues if sure.isdisjoint(clue.people) for person in clue.people}
        explained = {hint for person in sure for hint in self._hints[person]}
        for person, kinds in support.items():
            hints = [hint for hint in self._hints[person] if row.has(hint)] if person not in sure else []
            # Her short id is among her hints, and must not count twice.
            if len(hints) > (kinds == {"short id"}):
                kinds.add("other details")
                unexplained.update([person] * (not explained.issuperset(hints)))
        matches: dict[int, Match] = {}
        for clue in clues:
            people = list(dict.fromkeys(clue.people))
            backed = [
                person for person in people if person in sure or (len(support[person]) > 1 and person in unexplained)
            ]
            # A household shares an address and a phone, so those together do not say which of them is meant.
            best = max((len(support[person]) for person in backed), default=0)
            leaders = [person for person in backed if len(support[person]) == best]
            for person in backed or people:
                certain = person in sure or (leaders == [person] and not sure.intersection(people))
                shared = f", which {len(people)} people share" if len(people) > 1 and not certain else ""
                reason = " and ".join(sorted(support[person])) if backed and best > 1 else clue.what
                if person not in matches or certain > matches[person].certain:
                    matches[person] = Match(person, certain, reason + shared)
        return sorted(matches.values(), key=lambda match: match.person)

    def places(self, person: int, text: str) -> list[tuple[int, int, int]]:
        """(field, start, end) for each of her values in the text, in its order. A value inside another is left out."""
        return places_of(self.people.fields, self.people.persons[person].values, text)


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


class _Row(Text):
    def __init__(self, source: str, hinting: Collection[Kind]) -> None:
        super().__init__(source)
        self.keys, self._hinting = set[str](), hinting

    def has(self, hint: str) -> bool:
        return hint in self.keys or hint in self._keys_of_hints

    def has_id_cue(self, start: int) -> bool:
        return bool(_ID_CUE.search(self.plain, max(0, start - 30), start))

    @cached_property
    def _keys_of_hints(self) -> set[str]:
        return {key for kind in self._hinting for key, _ in kind.keys_in(self)}
