"""People and values that no table lists. A model finds the names, and values are told by their form."""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from itertools import count

from remnant.core import progress
from remnant.core.objects import Rows
from remnant.core.runtime import Runtime
from remnant.core.store import Store
from remnant.data.items import is_a_key, readings, said_in, strings_beside
from remnant.data.people.finder import NAME_LABEL, Finder
from remnant.data.people.labels import texts_of
from remnant.data.people.table import Field, People, Person
from remnant.data.readers.record import Record
from remnant.data.training_files import Decode, training_records
from remnant.kinds import DATE, IDENTIFIER, KINDS, identifying_values, in_context
from remnant.kinds.date import settled
from remnant.kinds.keys import name_words
from remnant.kinds.kind import Kind, Value
from remnant.kinds.text import Span, Text

_MOST_OF_A_KIND = 3
Tagger = Callable[[str], Sequence[Span]]


def with_recognised(
    people: People | None,
    data: Sequence[Rows],
    recogniser: str,
    runtime: Runtime | None = None,
    decode: Decode | None = None,
) -> People:
    """The table, with the others whom the data names after its own people, and with fields such as "found phone".

    `recogniser` is the folder or hub id of a token classifier.
    """
    from remnant.models.local.name_tagger import NameTagger

    table = people or People([], [], {})
    with Store() as store:
        collected = _Collected(table, NameTagger(str(recogniser), runtime or Runtime(), store))
        for path in data:
            with progress.task(
                f"Recognising people in {path.name}", sum(1 for _ in training_records(path, decode))
            ) as advance:
                for record in training_records(path, decode):
                    collected.add(record)
                    advance(1)
    return collected.as_table()


class _Collected:
    def __init__(self, table: People, tagger: Tagger) -> None:
        self._table, self._tagger, self._finder = table, tagger, Finder(table)
        self._persons = list(table.persons)
        self._places: dict[str, int] = {}
        self._values: dict[int, dict[tuple[Kind, str], str]] = defaultdict(dict)

    def add(self, record: Record) -> None:
        """A value goes to the record's only person, or else to the last one who was named before it."""
        listed = [match.person for match in self._finder.people_in(texts_of(record)) if match.certain]
        plain = [Text(text).plain for text in _texts(record)]
        named = [
            [(at, self._person(name, listed, record)) for at, name in _names(text, self._tagger)] for text in plain
        ]
        everyone = {*listed, *(person for names in named for _, person in names)}
        last = next(iter(everyone)) if len(everyone) == 1 else None
        for text, names in zip(plain, named, strict=True):
            known = [(start, end) for person in listed for _, start, end in self._finder.places(person, text)]
            for value in identifying_values(text):
                owner = next((person for at, person in reversed(names) if at < value.start), last)
                is_known = any(start < value.end and value.start < end for start, end in known)
                if owner is not None and not is_known and (found := self._new(value, text)):
                    self._values[owner].setdefault(found, value.text)
            last = names[-1][1] if names else last

    def _person(self, name: str, listed: Sequence[int], record: Record) -> int | None:
        """None for a name that several people of the table could bear."""
        if matches := [match.person for match in self._finder.people_in([name])]:
            fitting = [person for person in matches if person in listed]
            return fitting[0] if len(fitting) == 1 else None
        if (key := " ".join(name_words(name))) not in self._places:
            self._places[key] = len(self._persons)
            self._persons.append(Person(name, name, (None,) * len(self._table.fields), record.where))
        return self._places[key]

    def _new(self, value: Value, text: str) -> tuple[Kind, str] | None:
        """Its kind and key, unless it is too short to be anyone's own, or the table has it as someone's."""
        kind = in_context(value, text[: value.start].rpartition("\n")[2]).kind
        if kind.sign(value.text) is None or (kind is IDENTIFIER and kind.sign(value.text) != "strong"):
            return None
        key = min(kind.keys(value.text))
        key = kind.anchor(value.text, key) or key
        return None if any(match.certain for match in self._finder.people_in([value.text])) else (kind, key)

    def as_table(self) -> People:
        """A value that stands beside several people, as a helpline does, is nobody's. Birthdays may repeat."""
        holders = Counter(key for found in self._values.values() for key in found)
        own: dict[tuple[Kind, int], dict[int, str | None]] = defaultdict(dict)
        for person, found in self._values.items():
            for kind in KINDS.values():
                texts = [text for key, text in found.items() if key[0] == kind and (holders[key] == 1 or kind is DATE)]
                for number, text in enumerate(texts[:_MOST_OF_A_KIND]):
                    own[kind, number][person] = settled([text])[0] if kind is DATE else text
        columns = sorted(own, key=lambda column: (list(KINDS).index(column[0].name), column[1]))
        fields: list[Field] = []
        for kind, _ in columns:
            stem = "found birth date" if kind is DATE else f"found {kind.name}"
            names = (stem if number == 1 else f"{stem} {number}" for number in count(1))
            taken = {*self._table.columns, *(field.name for field in fields)}
            fields.append(Field(next(name for name in names if name not in taken), kind))
        persons = [
            replace(person, values=(*person.values, *(own[column].get(at) for column in columns)))
            for at, person in enumerate(self._persons)
        ]
        progress.note(
            "The recogniser found {:,} people and {:,} values that no table lists.",
            len(self._places),
            sum(map(len, own.values())),
        )
        kinds = self._table.columns | {field.name: field.kind.name for field in fields}
        return People(persons, [*self._table.fields, *fields], kinds)


def _texts(record: Record) -> list[str]:
    """What a model is trained on, which leaves out such things as the ids of a chat's calls."""
    first = readings(record)[:1]
    return said_in(first) + [text for key, text in strings_beside(record, first) if not is_a_key(key) and key != "file"]


def _names(text: str, tagger: Tagger) -> Iterator[tuple[int, str]]:
    """Each full name and its start. An initial or a label such as "last_name" may stand between its parts."""
    names: list[tuple[int, int, str]] = []
    for start, end in tagger(text) if any(map(str.isalpha, text)) else ():
        gap = text[names[-1][1] : start] if names else "\n"
        after_initial = gap == ". " and len(names[-1][2].split()[-1]) == 1
        if gap in (" ", "-", "'") or after_initial:
            names[-1] = (names[-1][0], end, names[-1][2] + gap + text[start:end])
        elif NAME_LABEL.fullmatch(gap.strip("\"',: \n")) and "first" not in gap.lower():
            names[-1] = (names[-1][0], end, f"{names[-1][2]} {text[start:end]}")
        else:
            names.append((start, end, text[start:end]))
    for start, _, name in names:
        if len(name_words(name)) > 1 and not re.search(r"[\d@_]", name):
            yield start, " ".join(name.split())
