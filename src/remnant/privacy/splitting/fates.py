"""Which requested people each record mentions, how certainly, and whether it must go. Nothing is written here."""

import re
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace

from remnant.core.hashing import digest
from remnant.core.objects import Rows
from remnant.data.people.finder import Finder, Match
from remnant.data.people.labels import labels_of, texts_of
from remnant.data.tables.record import Record
from remnant.data.training_files import training_records
from remnant.kinds.keys import loosely
from remnant.privacy.splitting.search import Search

# The reason given for a record that is filed under her id or name.
OWN = "subject"
_CAMEL = re.compile(r"(?<=[a-z])(?=[A-Z])")


@dataclass(frozen=True)
class Mention:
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
class Fate:
    """`index` counts the records of `file` from 0. `about` are the subjects whom the record is certainly about."""

    file: Rows
    index: int
    record: Record
    about: tuple[str, ...]
    mentions: tuple[Mention, ...]

    @property
    def removed_for(self) -> list[Mention]:
        return [mention for mention in self.mentions if mention.removes]


def fates(search: Search, data: Sequence[Rows], overruled: Collection[str] = ()) -> Iterator[Fate]:
    """One for each record, as it is read. `overruled` are the keys of the decisions that the user has turned round."""
    judge = _Judge(search)
    for file in data:
        for index, record in enumerate(training_records(file, search.decode, search.is_data)):
            about, mentions = judge.of(record)
            decided = {each.person: _reviewed(each, overruled) for each in mentions}
            for at in search.removed_before(record):
                if at not in decided or not (decided[at].removes or decided[at].overruled):
                    decided[at] = _reviewed(judge.as_before(at, record), overruled)
            yield Fate(file, index, record, about, tuple(decided.values()))


def _reviewed(mention: Mention, overruled: Collection[str]) -> Mention:
    return replace(mention, removes=not mention.removes, overruled=True) if mention.key in overruled else mention


class _Judge:
    def __init__(self, search: Search) -> None:
        self._search, self._people = search, search.people
        self._finder = Finder(search.people)
        self._requested = list(search.requested)
        persons = [search.people.persons[at] for at in self._requested]
        self._alone = search.among_the_requested if search.has_table else None
        self._places = {person.subject: at for at, person in zip(self._requested, persons, strict=True)}
        self._ids: dict[str, list[tuple[str, int]]] = defaultdict(list)
        for at, person in zip(self._requested, persons, strict=True):
            if person.has_id and (words := loosely(person.subject)):
                self._ids[words.split()[-1]].append((f" {words} ", at))

    def of(self, record: Record) -> tuple[tuple[str, ...], list[Mention]]:
        stand_in = self._search.stand_ins.get(record.where)
        labels = [stand_in] if stand_in else labels_of(record, self._people.id_column)
        texts = texts_of(record, self._people.id_column)
        texts += [spaced for label in labels if (spaced := _CAMEL.sub(" ", label)) != label]
        owners = self._owners(labels)
        matches = {match.person: match for match in self._finder.people_in(texts, owners)}
        matches = {person: Match(person, False, "subject like hers") for person in self._alike(labels)} | matches
        matches |= {person: Match(person, True, OWN) for person in owners}
        if is_hers := any(at in self._search.requested for at in owners):
            matches = {at: match for at, match in matches.items() if match.certain}
        # Someone who is only named, such as a fellow passenger, comes after the person whose record it is.
        sure = sorted((at for at in matches if matches[at].certain), key=lambda at: matches[at].reason == "name")
        sure = [*owners, *sure]
        about = [self._people.persons[at].subject for at in (sure if self._search.has_table else owners)]
        if not self._search.has_table and not owners:
            about = labels[:1]
        is_shared = any(subject not in self._places for subject in about)
        mentions = [
            self._mention(match, texts, listed=not match.certain or (is_shared and not is_hers))
            for at, match in matches.items()
            if at in self._search.requested
        ]
        for match in self._alone.people_in(texts) if self._alone and not is_hers else ():
            if (at := self._requested[match.person]) not in matches and "name" in match.reason:
                namesake = Match(at, False, "same or similar name, taken to be someone else's")
                mentions.append(self._mention(namesake, texts, listed=True, removes=False))
        return tuple(dict.fromkeys(about)), mentions

    def as_before(self, person: int, record: Record) -> Mention:
        match, texts = Match(person, False, "removed for her before"), texts_of(record, self._people.id_column)
        return replace(self._mention(match, texts, listed=True), certain=True)

    def _owners(self, labels: Sequence[str]) -> list[int]:
        if not self._search.has_table:
            return [self._places[label] for label in labels if label in self._places]
        return [found[0] for found in map(self._people.called, labels) if len(found) == 1]

    def _alike(self, labels: Sequence[str]) -> Iterator[int]:
        """The requested people whose id a label holds, as 417.0, "00417 (2)" and "417; 533" hold 00417."""
        for label in labels:
            found = self._people.called(label)
            if self._search.has_table and len(found) == 1:
                continue
            yield from (at for at in found if not self._search.has_table or not self._people.persons[at].name)
            words = loosely(label)
            for word in words.split():
                yield from (at for key, at in self._ids.get(word, ()) if key in f" {words} ")

    def _mention(self, match: Match, texts: Sequence[str], *, listed: bool, removes: bool = True) -> Mention:
        subject = self._people.persons[match.person].subject
        # By content, so that a decision follows its record when rows move, and lapses when the record changes.
        key = f"k{digest(subject, removes, texts)[:12]}" if listed else None
        reason = f"{match.reason}, in a record that may be someone else's" if listed and match.certain else match.reason
        return Mention(match.person, subject, match.certain, reason, removes, key)
