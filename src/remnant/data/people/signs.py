"""Which of the table's values a text has, and how much each says about whose the text is."""

import math
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from remnant.data.people.columns import names_a_person, names_a_persons_id
from remnant.data.people.table import People, Person
from remnant.kinds import EMAIL, IDENTIFIER, kind_named
from remnant.kinds.keys import key_of
from remnant.kinds.kind import Kind, Strength, short_number
from remnant.kinds.text import Span, Text, normalised

# Between the texts of one row. It is too long a gap for a value to lie across it.
APART = "\x1f" * 5
SHORT_ID = "short id"
_SHORTEST_UNCUED = 5
# A value that more people hold, such as the firm's own phone number, points at none of them by itself.
_MOST_HOLDERS = 10
# For a number that may be hers or something else's, however long it is.
_CHOICES_IN_DOUBT = 4000
_WORDS_OF_A_CUE = 3
_OF_ANYONE = ("account", "accountid", "accountno", "accountnumber")
_SENTENCE_END = re.compile(r"[!?,;\x1f]")


@dataclass(slots=True)
class Sign:
    """Something in a row that points at `people`. A name has no `bits`, since its words are weighed one by one."""

    what: str
    people: Sequence[int]
    strength: Strength
    span: Span
    bits: float = 0


def rarity(holders: int, people: int, choices: float) -> float:
    """In bits, as in Fellegi and Sunter's record linkage. A small table cannot show it, so `choices` are added."""
    return math.log2((people + choices) / holders)


class Values:
    """`anchors` must be searched for in `Text.joined`. The other keys are read from the text."""

    def __init__(self, people: People) -> None:
        self._people = people
        self._read: dict[Kind, dict[Strength, dict[str, list[int]]]] = defaultdict(lambda: defaultdict(_lists))
        self._anchored: dict[tuple[Kind, Strength], dict[str, list[tuple[str, int]]]] = defaultdict(_lists)
        self._short_codes, self._short_ids = _lists(), _lists()
        named = (name for name, kind in people.columns.items() if kind in ("id", IDENTIFIER.name))
        self._headers = {Text(name).joined for name in named} - {"id"}
        for at, person in enumerate(people.persons):
            self._add(at, person)
        self.anchors = {key for index in (*self._anchored.values(), self._short_codes) for key in index}

    def _add(self, at: int, person: Person) -> None:
        for kind, value in self._values_of(person):
            if kind.name == "id":
                kind = EMAIL if "@" in value else IDENTIFIER
                if kind.sign(value) != "strong":
                    number = short_number(value)
                    (self._short_ids if number else self._short_codes)[number or key_of(value)].append(at)
                    continue
            if (strength := kind.sign(value)) is None:
                continue
            for key in kind.keys_to_seek(value):
                if (anchor := kind.anchor(value, key)) is None:
                    self._read[kind][strength][key].append(at)
                else:
                    self._anchored[kind, strength][anchor].append((key, at))

    def _values_of(self, person: Person) -> list[tuple[Kind, str]]:
        cells = [(kind_named("id"), person.subject if person.has_id else None)]
        cells += zip((field.kind for field in self._people.fields), person.values, strict=True)
        return [(kind, part) for kind, cell in cells if cell for part in kind.parts(normalised(cell))]

    def signs_in(self, text: Text, hits: Sequence[tuple[str, int]]) -> Iterator[Sign]:
        """`hits` are the anchors in the text, each with its end."""
        for kind, indexes in self._read.items():
            found = list(kind.keys_in(text))
            for strength, index in indexes.items():
                for key, span in (each for each in found if each[0] in index):
                    # The more dates a text has, the likelier is one of them to be hers by chance.
                    tries = len({other for other, _ in found}) if strength == "hint" else 1
                    yield self._sign(kind, strength, key, index[key], text, span, tries)
        for (kind, strength), holders in self._anchored.items():
            for anchor, end in (each for each in hits if each[0] in holders):
                for key in {key for key, _ in holders[anchor]}:
                    if place := kind.span_at(key, text, end):
                        people = [at for own, at in holders[anchor] if own == key]
                        yield self._sign(kind, strength, key, people, text, place)
        yield from self._short(text, hits)

    def _sign(
        self, kind: Kind, strength: Strength, key: str, people: Sequence[int], text: Text, span: Span, tries: int = 1
    ) -> Sign:
        people, choices = people if len(people) == 1 else list(dict.fromkeys(people)), kind.choices(key)
        is_in_doubt = strength == "strong" and not kind.is_plainly_it(key, text, span)
        if is_in_doubt and not (kind is IDENTIFIER and self._has_cue(text, text.tokens_in(span).start)):
            strength, choices = "weak", _CHOICES_IN_DOUBT
        bits = rarity(len(people), len(self._people.persons), choices) - math.log2(tries)
        strength = strength if len(people) <= _MOST_HOLDERS else "hint"
        return Sign(kind.label, people, strength, text.in_first_reading(span), bits)

    def _short(self, text: Text, hits: Sequence[tuple[str, int]]) -> Iterator[Sign]:
        """However many people the table has, an id such as 417 is rare only among ids, and not among numbers."""
        for key, end in hits if self._short_codes else ():
            tokens = text.tokens_at(end - len(key), end) if key in self._short_codes else None
            if not tokens or not text.is_one_value(tokens):
                continue
            if self._has_cue(text, tokens.start) or (not key.isalpha() and text.as_written(tokens).isalnum()):
                span = text.in_first_reading(text.span(tokens))
                yield Sign(SHORT_ID, self._short_codes[key], "weak", span, math.log2(_CHOICES_IN_DOUBT))
        for key, span in text.numbers if self._short_ids else ():
            if people := self._short_ids.get(key):
                if len(key) >= _SHORTEST_UNCUED or self._has_cue(text, text.tokens_in(span).start):
                    yield Sign(SHORT_ID, people, "weak", text.in_first_reading(span), math.log2(_CHOICES_IN_DOUBT))
                elif len(key) > 2:
                    bits = math.log2(IDENTIFIER.choices(key) / len(text.numbers))
                    yield Sign(SHORT_ID, people, "hint", text.in_first_reading(span), bits)

    def _has_cue(self, text: Text, at: int) -> bool:
        """Whether the words before this token make it an id: "customer 417", "Kd.-Nr. 417", "my member no is 417"."""
        if not at or len(text.gaps[at]) > len(APART) or _SENTENCE_END.search(text.gaps[at]):
            return False
        if text.words[at - 1] == "id" and text.gaps[at - 1][-1:] not in ("_", "-"):
            return True
        for end in (at, at - 1):
            for words in ("".join(text.words[max(0, end - count) : end]) for count in range(1, _WORDS_OF_A_CUE + 1)):
                if words in self._headers or names_a_persons_id(words):
                    return True
                if (end == at or text.words[end] in ("is", "was")) and (
                    names_a_person(words) or words in _OF_ANYONE or (words == "id" and end < at)
                ):
                    return True
        return False

    def nearly_in(self, row: Text, person: int) -> Iterator[tuple[str, float]]:
        """Her values that the row has with a small mistake, each with half the bits that it would have."""
        for kind, value in self._values_of(self._people.persons[person]):
            if any(kind.is_nearly_in(value, text) for text in row.readings):
                yield kind.label, math.log2(kind.choices(value)) / 2


def _lists() -> defaultdict[str, list[Any]]:
    return defaultdict(list)
