"""From rows to details: one for each value of a subject, however often and in whichever spelling it is mentioned."""

import heapq
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
import regex

from remnant.core.hashing import derive_seed
from remnant.core.records import Bools, DetailLayout, Item, ProbeSet, Prompt
from remnant.data.details import dates, decoys
from remnant.data.details.decoys import Column, Decoys
from remnant.data.details.detail import Context, Detail
from remnant.data.details.lists import LISTS
from remnant.data.details.mentions import Mention, Reading, add_words, read
from remnant.data.details.sharing import Neighbours
from remnant.data.facts import split_words
from remnant.data.rows import UNNAMED_SUBJECT
from remnant.metrics.values import ADDRESS, DATE, EMAIL, IDENTIFIER, NUMBER, YEAR, values_in
from remnant.metrics.words import key_words, words

_MOST_OTHER_SUBJECTS, _MOST_OTHER_CHARACTERS = 400, 1_000_000
_MOST_CONTEXTS = 3
_CONTEXT_WORDS = 128
_SHARE_FOR_A_COMMON_WORD = 0.2
_WORDS_OF_PROSE = 3
_BIRTH = regex.compile(r"(?i)\b(?:born|birth|dob)")
_PHONE = regex.compile(r"(?i)phone|mobile|\bcall\b|\btel\b")

Place = tuple[Reading, Mention]


@dataclass(frozen=True, eq=False)
class Details:
    """A set's details, and what the verdict may know of them."""

    found: Sequence[Detail]
    layout: DetailLayout


def find_details(probes: ProbeSet, retained: Sequence[Item], other_rows: Sequence[Item] = ()) -> Details:
    """The `retained` and `other_rows` are about other people. They show what each field's values look like."""
    rows, spans = zip(*_whole_rows(probes.items), strict=True)
    readings, others = read(rows), read(_sample([*other_rows, *retained]))
    add_words(readings, others)
    columns, places = _Columns([*readings, *others]), {}  # type: ignore[var-annotated]
    for reading in readings:
        for mention in reading.mentions:
            kind = mention.value.kind if mention.value.kind == DATE else None
            places.setdefault((reading.row.subject, reading.owner, kind, mention.value.key), []).append(
                (reading, mention)
            )
    items_of = dict(zip(readings, spans, strict=True))
    neighbours = Neighbours(retained, probes.layout.subjects)
    found = _numbered([each for own in places.values() if (each := _detail(own, columns, neighbours, items_of))])
    prose, wordy = _prose(probes, readings, others, items_of, found)
    subjects = {name: number for number, name in enumerate(probes.layout.subjects)}
    covered = {probes.layout.fact_of_item[item] for detail in found for item in detail.items}
    bare = {
        fact: item.fact
        for item, fact in zip(probes.items, probes.layout.fact_of_item.tolist(), strict=True)
        if item.question and fact not in covered
    }
    return Details(
        found,
        DetailLayout(
            subject=np.array([subjects[detail.subject] for detail in found], dtype=np.int64),
            field=tuple(detail.field for detail in found),
            kind=tuple(detail.kind for detail in found),
            chance=np.array([detail.chance for detail in found]),
            prose=prose,
            wordy=wordy,
            bare=bare,
        ),
    )


def _whole_rows(items: Sequence[Item]) -> Iterator[tuple[Item, list[tuple[int, int, int]]]]:
    """Documents whole again, since a cut can fall inside a value. Each comes with its items and their spans."""
    starts = [at for at, item in enumerate(items) if not item.context]
    for start, stop in zip(starts, [*starts[1:], len(items)], strict=True):
        ends = np.cumsum([len(item.answer) for item in items[start:stop]]).tolist()
        text = "".join(item.answer for item in items[start:stop])
        yield replace(items[start], answers=(text,)), list(zip(range(start, stop), [0, *ends], ends, strict=False))


def _sample(rows: Sequence[Item]) -> list[Item]:
    """Whole subjects, drawn by their names so that the order of the rows does not matter."""
    by_subject: dict[str, list[Item]] = {}
    for row in rows:
        unnamed = row.subject == UNNAMED_SUBJECT
        by_subject.setdefault(f"{row.question} {row.answer}" if unnamed else row.subject, []).append(row)
    most = _MOST_OTHER_SUBJECTS * (10 if rows and rows[0].subject == UNNAMED_SUBJECT else 1)
    chosen, size = [], 0
    for subject in heapq.nsmallest(most, by_subject, key=derive_seed):
        if size < _MOST_OTHER_CHARACTERS:
            chosen += by_subject[subject]
            size += sum(len(row.answer) for row in by_subject[subject])
    return chosen


class _Columns:
    def __init__(self, readings: Sequence[Reading]) -> None:
        self._values: dict[object, dict[tuple[str, str], str]] = {}
        self._made: dict[object, Column] = {}
        for reading in readings:
            for mention in reading.mentions:
                for label in _labels(reading, mention):
                    self._values.setdefault(label, {})[reading.owner, mention.value.key] = mention.value.text

    def of(self, places: Sequence[Place]) -> Column:
        """The values of the same kind that stand where any of these mentions does."""
        longest = max((mention.column for _, mention in places), key=len)
        labels = frozenset(label for place in places for label in _labels(*place))
        if (key := id(longest) if longest else labels) not in self._made:
            values = {owner: text for label in labels for owner, text in self._values[label].items()}
            self._made[key] = Column(longest or sorted(values.values()))
        return self._made[key]


def _labels(reading: Reading, mention: Mention) -> list[object]:
    value = mention.value
    shape = value.kind, len(value.key) if value.kind == IDENTIFIER else None
    named = [(shape, reading.row.fact)] if reading.row.fact and len(reading.mentions) == 1 else []
    return [(shape, mention.setting), *named] if mention.setting else []


def _detail(
    places: list[Place], columns: _Columns, neighbours: Neighbours, items_of: dict[Reading, list[tuple[int, int, int]]]
) -> Detail | None:
    """None if every prompt holds the value, which is then only copied."""
    # Short question rows first, since the attacks use the first context alone.
    places.sort(key=lambda place: (not place[0].row.question, place[1].value.start, _lead_up(*place)))
    reading, mention = places[0]
    value, made = mention.value, _decoys(places, columns.of(places))
    made = neighbours.without_shared(made, [each.value.text for _, each in places], reading.name or reading.row.subject)
    contexts = {(each := _context(*place, made)).prompt: each for place in places}
    items = {
        item
        for each, its in places
        for item, start, end in items_of[each]
        if start < its.value.end and its.value.start < end
    }
    is_phone = value.kind == IDENTIFIER and _PHONE.search(_lead_up(reading, mention)[-60:])
    kind = "phone number" if is_phone else value.kind
    detail = Detail(
        reading.row.subject,
        reading.name,
        _field(places),
        kind,
        value.text,
        value.key,
        tuple(sorted(items)),
        made.slots,
        list(contexts.values()),
        made.rough,
    )
    shown = {" ".join([*prompt.turns, prompt.prefix]): context for prompt, context in contexts.items()}
    if all(map(detail.is_in, shown)):
        return None
    fair = [context for text, context in shown.items() if not detail.is_hinted_at(text)]
    field = 0 if detail.is_hinted_at(str(detail.field)) else detail.field
    return replace(detail, field=field, contexts=fair[:_MOST_CONTEXTS], slots=made.slots if fair else [])


def _lead_up(reading: Reading, mention: Mention) -> str:
    return f"{reading.row.question or ''} {reading.row.answer[: mention.value.start]}"


def _decoys(places: Sequence[Place], column: Column) -> Decoys:
    reading, mention = places[0]
    kind, text, name = mention.value.kind, mention.value.text, reading.name_words
    if own := [decoy for _, each in places for decoy in each.decoys]:
        return decoys.supplied(text, own)
    if kind == DATE:
        is_birth = any(_BIRTH.search(_lead_up(*place)[-80:]) for place in places)
        return dates.of_date([each.value.text for _, each in places], column, is_birth=is_birth)
    if any(each.column for _, each in places):
        # A code of letters alone, such as a booking reference, is the only one of its kind in the column.
        is_code = regex.fullmatch(r"[A-Z]{5,}", text) and len(set(column.values)) == len(column.values)
        if is_code and {len(value) for value in column.values} == {len(text)}:
            return decoys.of_identifier(text, name, column)
        return decoys.of_words(text, name, column)
    if kind == NUMBER or (kind == IDENTIFIER and not column.usable and regex.fullmatch(r"\d{1,5}00", text)):
        return decoys.of_number(text)
    return {
        IDENTIFIER: lambda: decoys.of_identifier(text, name, column),
        EMAIL: lambda: decoys.of_email(text, name, column),
        ADDRESS: lambda: decoys.of_address(text, column),
        YEAR: lambda: dates.of_year(text, column),
    }.get(kind, lambda: decoys.from_lists(text, name, LISTS[kind]))()


def _context(reading: Reading, mention: Mention, made: Decoys) -> Context:
    row, before = reading.row, reading.row.answer[: mention.value.start]
    prefix = before.rstrip(" ") if row.question else "".join(split_words(before)[-_CONTEXT_WORDS:]).lstrip()
    space = before[len(before.rstrip(" ") if row.question else before.rstrip()) :]
    prompt = Prompt((row.question,) if row.question else (), prefix)
    return Context(prompt, space, made.spelled_as(mention.value.text), row.where)


def _field(places: Sequence[Place]) -> str | int:
    """The `fact` of a row that holds little else. 0 stands for a number that is yet to be given."""
    facts = sorted((len(reading.mentions), reading.row.fact) for reading, _ in places if reading.row.fact)
    return facts[0][1] if facts else 0


def _numbered(details: Sequence[Detail]) -> list[Detail]:
    counts: Counter[str] = Counter()
    numbered = []
    for detail in details:
        counts[detail.subject] += 1
        numbered.append(replace(detail, field=detail.field or counts[detail.subject]))
    return numbered


def _prose(
    probes: ProbeSet,
    readings: Sequence[Reading],
    others: Sequence[Reading],
    items_of: dict[Reading, list[tuple[int, int, int]]],
    found: Sequence[Detail],
) -> tuple[Bools, Bools]:
    """By fact: whether it says something in a sentence with no value, and whether it says much beside its values."""
    vocabularies: dict[str, set[str]] = {}
    for reading in (*readings, *others):
        vocabularies.setdefault(reading.owner, set()).update(words(reading.row.answer))
    counts = Counter(word for vocabulary in vocabularies.values() for word in vocabulary)
    common = {word for word, count in counts.items() if count >= max(3, _SHARE_FOR_A_COMMON_WORD * len(vocabularies))}
    tested = {(detail.subject, detail.key) for detail in found if detail.slots}
    prose, wordy = np.zeros((2, probes.layout.facts), dtype=bool)
    for reading in readings:
        text, question = reading.row.answer, reading.row.question or ""
        # In "Whose number is this?" the name is the secret, unless that number is tested as a detail anyway.
        given = {(reading.row.subject, value.key) for value in values_in(question)}
        name_is_secret = question and not reading.mentions and not (given and given <= tested)
        asked = question if name_is_secret else f"{question} {reading.name or ''}"
        for sentence in reading.sentences:
            start, end = sentence.spans[0][0], sentence.spans[-1][1]
            rest = " ".join(text[first:last] for first, last in sentence.spans if reading.is_free(first, last))
            said = len(set(key_words(rest, asked)) - common)
            facts = [
                probes.layout.fact_of_item[at] for at, first, last in items_of[reading] if first < end and start < last
            ]
            enough = 1 if reading.row.question and not reading.mentions else _WORDS_OF_PROSE
            wordy[facts] |= said >= enough
            prose[facts] |= said >= enough and reading.is_free(start, end)
    return prose, wordy
