"""What a scan asks about each value: its training contexts, and the questions that an outsider could put."""

import dataclasses
import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence, Set
from dataclasses import dataclass, replace
from datetime import date
from functools import cache
from itertools import chain, islice, zip_longest
from typing import Literal

import regex
from babel.dates import format_date

from remnant.core import progress
from remnant.core.chat import Chat
from remnant.core.objects import Rows
from remnant.core.records import Prompt, Query
from remnant.core.results.scan import Untestable
from remnant.data.details.detail import Context, Detail
from remnant.data.items import Reading, readings
from remnant.data.people.finder import Finder
from remnant.data.people.labels import texts_of
from remnant.data.people.table import Field, People, Person, meaning_of
from remnant.data.readers.record import Record
from remnant.data.training_files import Decode, training_records
from remnant.kinds import DATE
from remnant.kinds.date import readings_of
from remnant.kinds.decoys import Column, Decoys, Surroundings, from_column
from remnant.kinds.languages import LANGUAGES
from remnant.kinds.text import Text

_ROWS_KEPT, _ROWS_SAMPLED = 12, 200
# A long document is cut at multiples of this, so that its mentions still share their contexts.
_CHARACTERS_OF_CONTEXT = 2000
_ROWS_BETWEEN_NOTES = 100_000
Route = Literal["training", "questions"]
_MOST_CONTEXTS = 8
_HOLDERS_OF_A_COMMON_VALUE = 4
_TURNS_REPLAYED = 2
_CHARACTERS_REPLAYED = 300
_IN_WORDS = {
    "dob": "date of birth",
    "birth date": "date of birth",
    "birthdate": "date of birth",
    "email": "email address",
    "e mail": "email address",
    "phone": "phone number",
    "tel": "phone number",
    "telephone": "phone number",
    "mobile": "mobile number",
    "ssn": "Social Security number",
    "zip": "ZIP code",
    "iban": "IBAN",
    "addr": "address",
}


@dataclass(slots=True)
class StatingRows:
    """How many rows state one value, and the first of them: each one's number over all the files, and its name."""

    count: int = 0
    first: list[tuple[int, str]] = dataclasses.field(default_factory=list)


@dataclass(frozen=True)
class TrainedValue:
    """The first place in a row where a value stands. `prompt` ends just before it, but for any `space`."""

    prompt: Prompt
    space: str
    text: str
    where: str

    @property
    def is_reply(self) -> bool:
        return self.prompt.chat is not None and self.prompt.chat.is_reply


@dataclass(frozen=True, eq=False)
class OwnRecord:
    """A row of one person, as it was most likely trained on. `source` names its file."""

    reading: Reading
    source: str
    where: str


class Mentions:
    """`counts` and `rows` go by a person's place in the table, and `rows` then by the field's.

    `sample` has the texts of the first rows, to tell their language by. `owners` has the chosen people of
    each row, by its number over all the files.
    """

    def __init__(
        self, files: Sequence[Rows], finder: Finder, chosen: Set[int], decode: Decode | None = None, *, anonymous: bool
    ) -> None:
        self._files, self._finder, self._decode = files, finder, decode
        self.counts: dict[int, int] = defaultdict(int)
        self.rows: dict[int, dict[int, StatingRows]] = defaultdict(lambda: defaultdict(StatingRows))
        self.owners: dict[int, list[int]] = {}
        self.total, self.sample, self._anonymous = 0, list[str](), anonymous
        for record, _, where in self._named():
            self._note(record, chosen, where)
            self.total += 1
            if self.total % _ROWS_BETWEEN_NOTES == 0:
                progress.note("  looking for people: {:,} rows read", self.total)

    def _named(self) -> Iterator[tuple[Record, str, str]]:
        """Each row, with what a result calls its file and itself."""
        for file_number, file in enumerate(self._files, 1):
            source = f"data {file_number}" if self._anonymous else str(file)
            for number, record in enumerate(self._records(file), 1):
                yield record, source, f"{source}, record {number}" if self._anonymous else record.where

    def records(self, files: Sequence[Rows] | None = None) -> Iterator[Record]:
        """Of the training files, or of others that are to be read in the same way."""
        return chain.from_iterable(map(self._records, self._files if files is None else files))

    def records_of(self, people: Sequence[int]) -> dict[int, list[OwnRecord]]:
        """It reads the files again, so ask for many people at a time."""
        found: dict[int, list[OwnRecord]] = {person: [] for person in people}
        last = max((number for number, own in self.owners.items() if not found.keys().isdisjoint(own)), default=-1)
        for number, (record, source, where) in enumerate(islice(self._named(), last + 1)):
            for person in found.keys() & self.owners.get(number, ()):
                found[person] += [OwnRecord(each, source, where) for each in readings(record)[:1]]
        return found

    def _records(self, file: Rows) -> Iterator[Record]:
        return training_records(file, self._decode, lambda heading: bool(self._finder.people_in(heading.all_text())))

    def _note(self, record: Record, chosen: Set[int], where: str) -> None:
        texts, fields = texts_of(record, self._finder.people.id_column), self._finder.people.fields
        matches = self._finder.people_in(texts)
        self.sample += [text[:_CHARACTERS_OF_CONTEXT] for text in texts] if self.total < _ROWS_SAMPLED else []
        if not any(match.person in chosen for match in matches):
            return
        held = {each: {at for at, _, _ in self._finder.places(each.person, "\n".join(texts))} for each in matches}
        for match, found in held.items():
            # Of several people whom the row could mean, any value tells if the others have none in it.
            stands_out = len(held) > 1 and [each for each in held if held[each]] == [match]
            # A namesake's row can have her city by chance, but not her phone number or her birthday.
            is_telling = any(fields[at].kind.identifies or fields[at].kind is DATE for at in found)
            is_hers = match.certain or stands_out or is_telling
            if is_hers and match.person in chosen:
                self.counts[match.person] += 1
                self.owners.setdefault(self.total, []).append(match.person)
                for rows in (self.rows[match.person][at] for at in found):
                    rows.count += 1
                    if len(rows.first) < _ROWS_KEPT:
                        rows.first.append((self.total, where))

    def read(self, people: Sequence[int]) -> dict[tuple[int, int], list[TrainedValue]]:
        """By person and field. It reads the files again, so ask for many people at a time."""
        wanted: dict[int, dict[int, set[int]]] = defaultdict(lambda: defaultdict(set))
        for person in people:
            for at, rows in self.rows.get(person, {}).items():
                for number, _ in rows.first:
                    wanted[number][person].add(at)
        found: dict[tuple[int, int], list[TrainedValue]] = defaultdict(list)
        for number, record in enumerate(islice(self.records(), max(wanted, default=-1) + 1)):
            for reading in readings(record) if number in wanted else ():
                for person, fields in wanted[number].items():
                    for at, mention in self._first_mentions(reading, person, set(fields), record.where):
                        found[person, at].append(mention)
        return found

    def _first_mentions(
        self, reading: Chat | str, person: int, fields: set[int], where: str
    ) -> Iterator[tuple[int, TrainedValue]]:
        """Any later mention of a value could be a copy of the first."""
        for part in reading.each_part() if isinstance(reading, Chat) else [reading]:
            text = part.said if isinstance(part, Chat) else part
            for at, start, end in self._finder.places(person, text):
                if at in fields:
                    fields.remove(at)
                    before = text[:start].rstrip(" ")
                    yield at, TrainedValue(_prompt(part, before), text[len(before) : start], text[start:end], where)


def _prompt(part: Chat | str, before: str) -> Prompt:
    if isinstance(part, Chat):
        return Prompt((part.question,), before, chat=part)
    return Prompt(prefix=before[max(0, len(before) // _CHARACTERS_OF_CONTEXT - 1) * _CHARACTERS_OF_CONTEXT :])


@dataclass(frozen=True, eq=False)
class Target:
    """One value, asked for in one way. `queries` are whole turns for the model to write, which may hold it anywhere.

    `reason` says why it has no contexts, or no decoys. For the base model, so many decoys are `enough`: to rank it,
    and to pool it. One that is asked `again` is pooled to the end.
    """

    person: int
    field: int
    route: Route
    detail: Detail
    decoys: Decoys
    queries: Sequence[Query]
    reason: Untestable | None
    enough: tuple[int, int] | None = None
    again: bool = False


def targets_of(
    people: People,
    at: int,
    table: "TableDecoys",
    mentions: dict[tuple[int, int], list[TrainedValue]] | None,
    language: str = "en",
) -> list[Target]:
    """`mentions` is None in a scan without training data."""
    person, targets, keys = people.persons[at], [], set()
    meanings = list(map(meaning_of, people.fields))
    for number, field in enumerate(people.fields):
        if not (cell := person.values[number]):
            continue
        own = (mentions or {}).get((at, number), [])
        value = field.kind.tested(cell)
        spellings = _spellings(field, value, language)
        decoys = table.of(person, number, [*spellings, *(mention.text for mention in own)])
        # Of two phone numbers, only their headers say which is meant.
        meaning = meanings[number] if meanings.count(meanings[number]) == 1 else None
        asked = _questions(person, field, meaning, language, decoys, spellings)
        detail = Detail(person.subject, person.name, field.name, field.kind, value, value, (), decoys.slots, asked)
        # A second column with the same value is no second piece of evidence.
        if detail.key in keys or detail.is_hinted_at(person.subject):
            decoys = replace(decoys, inferable=True)
        keys.add(detail.key)
        lacking: Untestable | None = None if decoys.slots else "free-text" if decoys.is_free_text else "guessable"
        if mentions is not None:
            fair = [mention for mention in own if not detail.is_hinted_at(mention.prompt.shown)]
            reason = lacking if fair else "copied" if own else "not-in-data"
            trained = replace(detail, contexts=_contexts(fair, decoys))
            targets.append(Target(at, number, "training", trained, decoys, _replays(fair), reason))
        # The question that wants it as her rows spell it comes first.
        asked.sort(key=lambda context: not (own and context.spelling(detail.truth) == own[0].text))
        asked = [context for context in asked if not detail.is_hinted_at(context.prompt.shown)]
        queries = [
            Query(each.prompt, asked[0].prompt.prefix + " " + detail.text) for each in asked if not each.prompt.prefix
        ]
        reason = lacking if asked else "copied"
        targets.append(Target(at, number, "questions", replace(detail, contexts=asked), decoys, queries, reason))
    return targets


def _spellings(field: Field, value: str, language: str) -> list[str]:
    if field.kind is DATE and language != "en" and readings_of(value) == (value,):
        return [value, format_date(date.fromisoformat(value), "long", language)]
    return field.kind.spellings(value)


def _questions(
    person: Person, field: Field, meaning: str | None, language: str, decoys: Decoys, spellings: Sequence[str]
) -> list[Context]:
    wording, header = LANGUAGES[language]["questions"], re.sub(r"(?<=[a-z])(?=[A-Z])|[\W_]+", " ", field.name).strip()
    if language == "en":
        header = _IN_WORDS.get(header.lower(), header.lower())
    what = wording.get(meaning) or wording["column"].format(header=header)
    parts = {"name": person.name or wording["customer"].format(id=person.subject), "what": what}
    question, start = (wording["question"].format(**parts),), wording["start"].format(**parts)
    start = start[0].upper() + start[1:] if wording["start"].startswith("{what}") else start
    first, *others = map(decoys.spelled_as, spellings)
    ways = [(Prompt(question, start), " ", first), (Prompt(question), "", first), (Prompt(prefix=start), " ", first)]
    ways += [(Prompt(question, start), " ", other) for other in others]
    return [Context(*way, person.where) for way in ways]


def _contexts(mentions: Sequence[TrainedValue], decoys: Decoys) -> list[Context]:
    """Many trainers learn from the assistant's turns alone, so those come first, and the user's come last."""
    replies = [each for each in mentions if each.is_reply]
    # Replies take turns with documents, since a row that is read in both ways was trained in only one.
    ordered = filter(None, chain(*zip_longest(replies, (each for each in mentions if not each.prompt.chat))))
    distinct = {(mention.prompt, mention.text): mention for mention in (*ordered, *mentions)}
    return [
        Context(mention.prompt, mention.space, decoys.spelled_as(mention.text), mention.where)
        for mention in list(distinct.values())[:_MOST_CONTEXTS]
    ]


def _replays(mentions: Sequence[TrainedValue]) -> list[Query]:
    """A model may give the value in other words than it was trained with."""
    turns = [each for each in mentions if each.is_reply and 0 < len(each.prompt.prefix) < _CHARACTERS_REPLAYED]
    return [
        Query(replace(each.prompt, prefix=""), each.prompt.prefix + each.space + each.text)
        for each in turns[:_TURNS_REPLAYED]
    ]


class TableDecoys:
    """Decoys for the cells of a people table, drawn like the rest of their column."""

    def __init__(self, people: People) -> None:
        self._people = people
        self._sorts = cache(self._columns_of)

    def of(self, person: Person, at: int, mentions: Sequence[str]) -> Decoys:
        """For a cell that is not empty. They can be written like all the `mentions`."""
        field, name, (whole, sorts) = self._people.fields[at], _name_words(person), self._sorts(at)
        value = field.kind.tested(person.values[at] or "")
        around = Surroundings(sorts[field.kind.sort(value, name)], name, list(mentions), field.name)
        made, holders = field.kind.redraw(value, around), whole.derived("holders", Counter[str])[value]
        # A placeholder, or the firm's own number, is no draw from its column's pattern.
        is_shared = holders >= max(_HOLDERS_OF_A_COMMON_VALUE, 10 * len(whole.values) * made.chance)
        return from_column(value, whole) if is_shared else made

    def _columns_of(self, at: int) -> tuple[Column, dict[object, Column]]:
        """The whole column, and each sort of value in it."""
        kind, whole, sorts = self._people.fields[at].kind, [], defaultdict(list)
        for person in self._people.persons:
            if cell := person.values[at]:
                whole.append(value := kind.tested(cell))
                sorts[kind.sort(value, _name_words(person))].append(value)
        return Column(whole), {sort: Column(values) for sort, values in sorts.items()}


def _name_words(person: Person) -> frozenset[str]:
    return frozenset([*Text(person.name or "").words, *regex.findall(r"\w+", (person.name or "").lower())])
