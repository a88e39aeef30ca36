"""Whom a split looks for, and what happens to each record. Nothing is written here."""

import re
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, lru_cache

from remnant.core.errors import InputError
from remnant.core.hashing import digest
from remnant.core.objects import Rows
from remnant.core.records import Item
from remnant.data.people.filing import Filed
from remnant.data.people.finder import Finder, Match
from remnant.data.people.labels import labels_of, texts_of
from remnant.data.people.table import Field, People, Person, in_spoken_order
from remnant.data.readers.record import Record
from remnant.data.requests import ErasureRequest, nobody_named, requested_people, requested_subjects
from remnant.data.rows import is_named, read_rows
from remnant.data.shards import Shard
from remnant.data.training_files import Decode, training_records
from remnant.kinds import EMAIL
from remnant.kinds.keys import emails_in, loosely
from remnant.kinds.phone import PHONE
from remnant.privacy.splitting.second_search import Row, SecondSearch

# "Al" or "A" would be found in everyone's rows.
_SHORTEST_NAME = 3
# The reason given for a record that is filed under her id or name.
OWN = "subject"
MISSED = "a rare value of hers, which only the second search found"
_CAMEL = re.compile(r"(?<=[a-z])(?=[A-Z])")


def _nobody(_: Record) -> Sequence[int]:
    return ()


@dataclass(frozen=True)
class Search:
    """`requested` has the request ids of each requested person, by her place in `people`.

    With no table, `people` are just the requested ones, and `subjects` are all that the data's rows are filed under.
    `unconfirmed` are then the requests that name no subject, and `stand_ins` the subjects of rows that state none.
    `removed_before` gives the places of those for whom an earlier run removed a record.
    """

    people: People
    requested: Mapping[int, Sequence[str]]
    has_table: bool = True
    subjects: Collection[str] = ()
    unconfirmed: Mapping[int, ErasureRequest] = field(default_factory=dict)
    stand_ins: Mapping[str, str] = field(default_factory=dict)
    decode: Decode | None = None
    removed_before: Callable[[Record], Sequence[int]] = _nobody

    @cached_property
    def among_the_requested(self) -> Finder:
        """It finds what would be taken for them, if the table did not show that it is someone else."""
        return Finder(replace(self.people, persons=[self.people.persons[at] for at in self.requested]))

    def __getstate__(self) -> dict[str, object]:
        return {name: value for name, value in vars(self).items() if name != "among_the_requested"}

    def records(self, shard: Shard) -> Iterator[Record]:
        return training_records(shard.source, self.decode, self.is_data, shard.files)

    def is_data(self, heading: Record) -> bool:
        return bool(self.among_the_requested.people_in(heading.all_text()) or self.removed_before(heading))

    @property
    def request_ids(self) -> dict[str, Sequence[str]]:
        """By subject."""
        return {self.people.persons[at].subject: ids for at, ids in self.requested.items()}

    def check_found(self, found: Collection[str]) -> None:
        """`found` are the subjects whom some record mentions for certain."""
        if missing := [each for at, each in self.unconfirmed.items() if self.people.persons[at].subject not in found]:
            raise nobody_named(missing, len(self.requested), self.subjects)


def search_for(
    requests: Sequence[ErasureRequest], data: Sequence[Rows], people: People | None = None, decode: Decode | None = None
) -> Search:
    if people is not None:
        return Search(people, requested_people(requests, people), decode=decode)
    # Rows with no subject go by the names that an audit gives them, such as "document 3".
    by_place = not all(is_named(Item(request.name, None, ())) for request in requests)
    rows = (row for path in data for row in read_rows(path)) if by_place else ()
    stand_ins = {row.where: row.subject for row in rows}
    labels = dict.fromkeys(tuple(each) for path in data for each in _labels(path, decode))
    subjects = dict.fromkeys([*stand_ins.values(), *(each[0] for each in labels)])
    chosen, unknown = requested_subjects(
        requests, dict.fromkeys([*subjects, *(one for each in labels for one in each)])
    )
    for request in unknown:
        chosen.setdefault(request.name, []).extend(filter(None, [request.request_id]))
    places = {subject: at for at, subject in enumerate(chosen)}
    unconfirmed = {places[request.name]: request for request in unknown}
    people = People(list(map(_person, chosen)), [Field("email", EMAIL)], {})
    return Search(people, dict(enumerate(chosen.values())), False, subjects, unconfirmed, stand_ins, decode)


def _labels(path: Rows, decode: Decode | None) -> Iterator[list[str]]:
    """A blank among subjects may be hers, as under a merged cell, and with no table her values would not show it."""
    blank, has_subjects = None, False
    for record in training_records(path, decode):
        if labels := labels_of(record):
            has_subjects = has_subjects or "subject" in record.fields or "name" in record.fields
            yield labels
        else:
            blank = blank or record.where
    if blank and has_subjects:
        raise InputError("{}: no subject, though other rows have one. Fill it in, or give --people.", blank)


def _person(label: str) -> Person:
    """What a label such as "Mira Voss <mira@example.org>" or "00417" says of her."""
    emails = emails_in(label)
    rest = re.sub(r"\S+@\S+", "", label).strip()
    is_id = any(map(str.isdigit, rest))
    is_name = not is_id and len(rest) >= (_SHORTEST_NAME if rest.isascii() else 1)
    return Person(label, in_spoken_order(rest) if is_name else None, ("; ".join(emails) or None,), "", has_id=is_id)


@dataclass(frozen=True)
class PersonFound:
    """A requested person in a record. `person` is her place in the table, and `reason` quotes no value.

    One with a `key` is listed for review, and `overruled` says that the user turned its decision round.
    """

    person: int
    subject: str
    certain: bool
    reason: str
    removes: bool = True
    key: str | None = None
    overruled: bool = False


@dataclass(frozen=True)
class Decision:
    """`index` counts the records of `file` from 0. `about` are the subjects whom the record is certainly about."""

    file: Rows
    index: int
    record: Record
    about: tuple[str, ...]
    mentions: tuple[PersonFound, ...]

    @property
    def removed_for(self) -> list[PersonFound]:
        return [mention for mention in self.mentions if mention.removes]


class Judge:
    """`overruled` are the keys of the decisions that the user has turned round."""

    def __init__(self, search: Search, overruled: Collection[str]) -> None:
        self.search, self._people, self._overruled = search, search.people, overruled
        self._requested = list(search.requested)
        persons = [search.people.persons[at] for at in self._requested]

        self._could_be_named = lru_cache(1 << 17)(self._requested_like)
        self._places = {person.subject: at for at, person in zip(self._requested, persons, strict=True)}
        self._ids: dict[str, list[tuple[str, int]]] = defaultdict(list)
        for at, person in zip(self._requested, persons, strict=True):
            if person.has_id and (words := loosely(person.subject)):
                self._ids[words.split()[-1]].append((f" {words} ", at))

    def __reduce__(self) -> tuple[object, ...]:
        """Each worker builds its own indexes."""
        return Judge, (self.search, self._overruled)

    @cached_property
    def finder(self) -> Finder:
        return Finder(self._people)

    @cached_property
    def _second(self) -> SecondSearch:
        return _second_search(self.search)

    def of(self, filed: Filed) -> tuple[tuple[str, ...], tuple[PersonFound, ...]]:
        record, requested = filed.record, self.search.requested
        stand_in = self.search.stand_ins.get(record.where)
        labels = [stand_in] if stand_in else labels_of(record, self._people.id_column)
        texts = self._texts(record, labels)
        owners = self._owners(labels) or list(dict.fromkeys(filed.owners))
        matches = {
            person: Match(person, False, "a column that may hold ids") for person in (*filed.owners, *filed.possible)
        }
        matches |= {person: Match(person, False, "subject like hers") for person in self._alike(labels)}
        in_the_text, names = self.finder.search(texts, owners)
        matches |= {match.person: match for match in in_the_text}
        matches |= {person: Match(person, True, OWN) for person in owners}
        # Someone who is only named, such as a fellow passenger, comes after the person whose record it is.
        sure = sorted((at for at in matches if matches[at].certain), key=lambda at: matches[at].reason == "name")
        sure = [*owners, *sure]
        about = [self._people.persons[at].subject for at in (sure if self.search.has_table else owners)]
        if not self.search.has_table and not owners:
            about = labels[:1]
        is_hers, is_shared = any(at in requested for at in owners), any(each not in self._places for each in about)
        found = {
            at: self._mention(match, texts, listed=not match.certain or (is_shared and not is_hers))
            for at, match in matches.items()
            if at in requested and (match.certain or not is_hers)
        }
        for at in () if is_hers else {at for name in names for at in self._could_be_named(name)} - found.keys():
            namesake = Match(at, False, "same or similar name, taken to be someone else's")
            found[at] = self._mention(namesake, texts, listed=True, removes=False)
        for at in self.search.removed_before(record):
            if at not in found or not (found[at].removes or found[at].overruled):
                before = self._mention(Match(at, False, "removed for her before"), self._texts(record, ()), listed=True)
                found[at] = replace(before, certain=True)
        if not any(each.removes for each in found.values()):
            for at in self._second.people_in([record.fields, record.beside]) - found.keys():
                found[at] = self._mention(Match(at, False, MISSED), texts, listed=True)
        return tuple(dict.fromkeys(about)), tuple(found.values())

    def _requested_like(self, name: str) -> list[int]:
        alone = self.search.among_the_requested.named_in(name) if self.search.has_table else ()
        return [self._requested[each] for each in alone]

    def requested_in(self, texts: Sequence[str]) -> list[int]:
        return [match.person for match in self.finder.people_in(texts) if match.person in self.search.requested]

    def in_conversation(
        self, record: Record, about: tuple[str, ...], mentions: tuple[PersonFound, ...], theirs: Mapping[int, bool]
    ) -> tuple[PersonFound, ...]:
        """`theirs` says of each person whose conversation this is whether that is sure."""
        found = {each.person: each for each in mentions}
        for at, is_sure in theirs.items():
            if at not in found or not (found[at].removes or found[at].overruled):
                is_sure &= all(each in self._places for each in about)
                match = Match(at, is_sure, "a turn of a conversation that is about her")
                found[at] = self._mention(match, self._texts(record, ()), listed=not is_sure)
        return tuple(found.values())

    def _texts(self, record: Record, labels: Sequence[str]) -> list[str]:
        texts = texts_of(record, self._people.id_column)
        return texts + [spaced for label in labels if (spaced := _CAMEL.sub(" ", label)) != label]

    def _owners(self, labels: Sequence[str]) -> list[int]:
        if not self.search.has_table:
            return [self._places[label] for label in labels if label in self._places]
        return [found[0] for found in map(self._people.called, labels) if len(found) == 1]

    def _alike(self, labels: Sequence[str]) -> Iterator[int]:
        """The requested people whose id a label holds, as 417.0, "00417 (2)" and "417; 533" hold 00417."""
        for label in labels:
            found = self._people.called(label)
            if self.search.has_table and len(found) == 1:
                continue
            yield from (at for at in found if not self.search.has_table or not self._people.persons[at].name)
            words = loosely(label)
            for word in words.split():
                yield from (at for key, at in self._ids.get(word, ()) if key in f" {words} ")

    def _mention(self, match: Match, texts: Sequence[str], *, listed: bool, removes: bool = True) -> PersonFound:
        subject = self._people.persons[match.person].subject
        # By content, so that a decision follows its record when rows move, and lapses when the record changes.
        key = f"k{digest(subject, removes, texts)[:12]}" if listed or self._overruled else None
        # A match that an earlier run listed may be certain by now, and the user's word on it still stands.
        is_overruled = key in self._overruled
        reason = f"{match.reason}, in a record that may be someone else's" if listed and match.certain else match.reason
        return PersonFound(
            match.person,
            subject,
            match.certain,
            reason,
            removes != is_overruled,
            key if listed or is_overruled else None,
            is_overruled,
        )


def _second_search(search: Search) -> SecondSearch:
    people = search.people
    columns = [
        (at, each.kind is PHONE) for at, each in enumerate(people.fields) if each.kind.is_personal or each.kind is PHONE
    ]

    def row(her: Person) -> Row:
        cells = [
            (her.subject if her.has_id else None, False),
            *((her.values[at], is_phone) for at, is_phone in columns),
        ]
        return her.name, [(cell, is_phone) for cell, is_phone in cells if cell]

    table = (text for name, cells in map(row, people.persons) for text in (name or "", *(cell for cell, _ in cells)))
    return SecondSearch({at: row(people.persons[at]) for at in search.requested}, table)
