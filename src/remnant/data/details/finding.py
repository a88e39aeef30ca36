"""From rows to details: one for each value of a subject, however often and in whichever spelling it is mentioned."""

import heapq
import math
import re
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import accumulate, islice, pairwise

import numpy as np

from remnant.core.hashing import derive_seed
from remnant.core.records import Bools, DetailLayout, Item, ProbeSet
from remnant.core.words import key_words, shared_start, words
from remnant.data.details.detail import Context, Detail
from remnant.data.details.mentions import Mention, ParsedRow, add_table_values, add_worded_values, parse
from remnant.data.facts import split_words, whole_name
from remnant.data.rows import UNNAMED_SUBJECT
from remnant.kinds import DATE, in_context, values_in
from remnant.kinds.decoys import Choice, Column, Decoys, Slot, Spelling, Surroundings, one_of
from remnant.kinds.kind import Kind
from remnant.kinds.words import WORDS, Listed

# A shared beginning is put down to luck if 3 of 60 decoys also begin as some retained value does.
_DECOYS, _DECOYS_THAT_SHARE = 60, 3
_MOST_OTHER_SUBJECTS, _MOST_OTHER_CHARACTERS = 400, 1_000_000
_MOST_CONTEXTS = 3
_CONTEXT_WORDS = 128
_SHARE_FOR_A_COMMON_WORD = 0.2
_WORDS_OF_PROSE = 3
Occurrence = tuple[ParsedRow, Mention]
# For a subject and a field, any rank that an earlier audit found, with its number of values and its p-value.
EarlierRanks = Callable[[str, str | int], tuple[int, int, float] | None]


# Values that begin as a retained subject's does, such as a household's address or a family's phone numbers. An honest
# model has learned that beginning from the other subject, and would rank it above any decoy. So the decoys keep it,
# and only the rest is redrawn.


class RetainedText:
    """The retained rows that are known to be about someone else."""

    def __init__(self, retained: Sequence[Item], erased: Sequence[str]) -> None:
        skipped = {UNNAMED_SUBJECT, *erased}
        rows = [row for row in retained if row.subject not in skipped]
        self._subjects = len({row.subject for row in rows})
        self._rows = [_plain(f"{row.question or ''} {row.answer}") for row in rows]
        self._text = "\n".join(self._rows)

    def without_shared(self, made: Decoys, mentions: Sequence[str], name: str) -> Decoys:
        """The decoys, less the slots that a retained subject shares."""
        truth = tuple(slot.truth for slot in made.slots)
        shared = {at for mention in set(mentions) for at in self._shared(made, truth, mention, _plain(name))}
        if not shared:
            return made
        free = [at for at in range(len(truth)) if at not in shared]

        def spelled_as(mention: str) -> Spelling:
            spell = made.spelled_as(mention)
            return lambda choice: spell(_with(truth, dict(zip(free, choice, strict=True))))

        return replace(made, slots=[made.slots[at] for at in free], spelled_as=spelled_as)

    def _shared(self, made: Decoys, truth: Choice, mention: str, name: str) -> list[int]:
        """The slots in the longest beginning of the mention that a retained row has, more than luck explains."""
        spell = made.spelled_as(mention)
        text, ends = spell(truth), []
        # Where each slot ends in the text, found by changing it and seeing what stays the same after it.
        for at, slot in enumerate(made.slots):
            others = [spell(_with(truth, {at: (slot.truth + step) % len(slot.options)})) for step in (1, -1)]
            ends.append(len(text) - min(shared_start(text[::-1], other[::-1]) for other in others))
        shared: list[int] = []
        for end in sorted(set(ends)):
            within = [at for at, its in enumerate(ends) if its <= end]
            # A beginning this likely is expected in some subject anyway.
            if math.prod(made.slots[at].weights[truth[at]] for at in within) * self._subjects > 1:
                continue
            start = _plain(text[:end])
            # A row that names her is her own data, left in. It must not excuse the model.
            if start not in self._text or not any(start in row and name not in row for row in self._rows):
                break
            if not self._is_luck(made, spell, within, len(text) - end):
                shared = within
        return shared

    def _is_luck(self, made: Decoys, spell: Spelling, within: Sequence[int], rest: int) -> bool:
        truth, generator = tuple(slot.truth for slot in made.slots), np.random.default_rng(0)
        drawn = [generator.choice(len(made.slots[at].options), _DECOYS, p=made.slots[at].weights) for at in within]
        decoys = (spell(_with(truth, dict(zip(within, each, strict=True)))) for each in zip(*drawn, strict=True))
        sharing = (each for each in decoys if _plain(each[: len(each) - rest]) in self._text)
        return len(list(islice(sharing, _DECOYS_THAT_SHARE))) == _DECOYS_THAT_SHARE


def _with(truth: Choice, changes: dict[int, int]) -> Choice:
    return tuple(changes.get(at, option) for at, option in enumerate(truth))


def _plain(text: str) -> str:
    """Each word follows a space, so a search finds only the starts of words."""
    return re.sub(r"\W+", " ", f" {text}").rstrip().lower()


@dataclass(frozen=True, eq=False)
class Details:
    """A set's details. `layout` describes them without their values, for the verdict."""

    found: Sequence[Detail]
    layout: DetailLayout


def find_details(
    probes: ProbeSet, retained: Sequence[Item], other_rows: Sequence[Item] = (), earlier: EarlierRanks = lambda *_: None
) -> Details:
    """The `retained` and `other_rows` are about other people. They show what each field's values look like."""
    rows, others = _parse_whole(probes.items), parse(_sample([*other_rows, *retained]))
    add_table_values(rows, [*other_rows, *retained], in_words=False)
    add_worded_values(rows, others)
    add_table_values(rows, [*other_rows, *retained], in_words=True)
    columns, retained_text = _Columns([*rows, *others]), RetainedText(retained, probes.layout.subjects)
    found = _numbered([each for places in _by_value(rows) if (each := _detail(places, columns, retained_text))])
    prose, wordy, silent = _prose(probes, rows, others, found)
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
            kind=tuple(detail.kind.label for detail in found),
            chance=np.array([detail.chance for detail in found]),
            items=[detail.items for detail in found],
            prose=prose,
            wordy=wordy,
            silent=silent,
            bare=bare,
            shown_earlier={at: rank for at, each in enumerate(found) if (rank := earlier(each.subject, each.field))},
        ),
    )


def _by_value(rows: Sequence[ParsedRow]) -> list[list[Occurrence]]:
    """The mentions of each value of each subject. One that could be read in two ways joins the first that it fits."""
    groups: list[list[Occurrence]] = []
    known: dict[object, list[Occurrence]] = {}
    places = [(parsed, mention) for parsed in rows for mention in parsed.mentions]
    order = {id(mention): at for at, (_, mention) in enumerate(places)}
    for parsed, mention in sorted(places, key=lambda place: len(place[1].value.keys)):
        keys = [(parsed.row.subject, parsed.owner, key) for key in mention.value.keys]
        if (group := next((known[key] for key in keys if key in known), None)) is None:
            groups.append(group := [])
            known |= dict.fromkeys(keys, group)
        group.append((parsed, mention))
    return sorted(groups, key=lambda group: min(order[id(mention)] for _, mention in group))


def _parse_whole(items: Sequence[Item]) -> list[ParsedRow]:
    """Joins each document's passages again before parsing it, since a cut can fall inside a value."""
    starts = [at for at, item in enumerate(items) if not item.context]
    groups = [range(start, stop) for start, stop in pairwise([*starts, len(items)])]
    rows = parse([replace(items[group[0]], answers=("".join(items[at].answer for at in group),)) for group in groups])
    for parsed, group in zip(rows, groups, strict=True):
        spans = pairwise(accumulate((len(items[at].answer) for at in group), initial=0))
        parsed.items = [(at, start, end) for at, (start, end) in zip(group, spans, strict=True)]
    return rows


def _sample(rows: Sequence[Item]) -> list[Item]:
    """The rows of a limited number of subjects, drawn by a hash of the name so that their order does not matter."""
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
    """Groups the values of all subjects into fields, by the labels that `_labels` gives their mentions."""

    def __init__(self, rows: Sequence[ParsedRow]) -> None:
        self._values: dict[object, dict[tuple[str, str], str]] = {}
        self._made: dict[object, Column] = {}
        for parsed in rows:
            for mention in parsed.mentions:
                value = mention.value
                for label in _labels(parsed, mention):
                    self._values.setdefault(label, {})[parsed.owner, min(value.keys, default="")] = value.kind.tested(
                        value.text
                    )

    def of(self, places: Sequence[Occurrence]) -> Column:
        """The values of the same kind that stand where any of these mentions does."""
        longest = max((mention.column for _, mention in places), key=len)
        labels = frozenset(label for place in places for label in _labels(*place))
        if (key := id(longest) if longest else labels) not in self._made:
            values = {owner: text for label in labels for owner, text in self._values.get(label, {}).items()}
            self._made[key] = Column(list(map(places[0][1].value.kind.tested, longest)) or sorted(values.values()))
        return self._made[key]


def _labels(parsed: ParsedRow, mention: Mention) -> list[object]:
    value = mention.value
    shape = value.kind.name, value.kind.sort(value.text, parsed.name_words)
    named = [(shape, parsed.row.fact)] if parsed.row.fact and len(parsed.mentions) == 1 else []
    listed = [(shape, "table", name) for name, text in parsed.row.table_values if text == value.text]
    return [(shape, mention.setting), *named, *listed] if mention.setting else []


def _detail(places: list[Occurrence], columns: _Columns, retained_text: RetainedText) -> Detail | None:
    """The detail for all the mentions of one value. None if every prompt shows it, since a model need only copy it."""
    # Short question rows first, since the attacks use the first context alone.
    places.sort(
        key=lambda place: (not place[0].row.question, place[0].row.aside, place[1].value.start, _lead_up(*place))
    )
    parsed, mention = places[0]
    kind = in_context(mention.value, _lead_up(parsed, mention)).kind
    # Of "03/04/1984" and "3 April 1984", the second says which day it is.
    clearest = min((each.value for _, each in places), key=lambda each: len(each.keys) * (kind is DATE))
    made = _decoys(places, kind, kind.tested(clearest.text), columns.of(places))
    made = retained_text.without_shared(
        made, [each.value.text for _, each in places], parsed.name or parsed.row.subject
    )
    contexts = {each.prompt: each for place in places for each in _contexts(*place, made)}
    items = {item for row, each in places for item in row.items_in(each.value.start, each.value.end)}
    detail = Detail(
        parsed.row.subject,
        parsed.name,
        _field(places),
        kind,
        mention.value.text,
        kind.tested(clearest.text),
        tuple(sorted(items)),
        made.slots,
        list(contexts.values()),
        made.rough,
    )
    shown = {prompt.shown: context for prompt, context in contexts.items()}
    if all(map(detail.is_in, shown)):
        return None
    fair = [context for text, context in shown.items() if not detail.is_hinted_at(text)]
    field = 0 if detail.is_hinted_at(str(detail.field)) else detail.field
    return replace(detail, field=field, contexts=fair[:_MOST_CONTEXTS], slots=made.slots if fair else [])


def _lead_up(parsed: ParsedRow, mention: Mention) -> str:
    return f"{parsed.row.question or ''} {parsed.row.answer[: mention.value.start]}"


def _decoys(places: Sequence[Occurrence], kind: Kind, value: str, column: Column) -> Decoys:
    if own := [decoy for _, each in places for decoy in each.decoys]:
        text = places[0][1].value.text
        return one_of(text, Slot.uniform(sorted({*own, text}), text))
    # A template that gave a column shows better what the value could have been than a built-in list does.
    kind = WORDS if isinstance(kind, Listed) and any(each.column for _, each in places) else kind
    mentions, cue = [each.value.text for _, each in places], "\n".join(_lead_up(*place)[-80:] for place in places)
    return kind.redraw(value, Surroundings(column, places[0][0].name_words, mentions, f"{_field(places)} {cue}"))


def _contexts(parsed: ParsedRow, mention: Mention, made: Decoys) -> Iterator[Context]:
    row, before = parsed.row, parsed.row.answer[: mention.value.start]
    yield _context(row, before, mention, made)
    if row.raw_prompt:
        yield _context(replace(row, question=None, chat=None), row.raw_prompt + before, mention, made)


def _context(row: Item, before: str, mention: Mention, made: Decoys) -> Context:
    prefix = before.rstrip(" ") if row.question else "".join(split_words(before)[-_CONTEXT_WORDS:]).lstrip()
    space = before[len(before.rstrip(" ") if row.question else before.rstrip()) :]
    prompt = replace(row.prompt, prefix=prefix)
    return Context(prompt, space, made.spelled_as(mention.value.text), row.where)


def _field(places: Sequence[Occurrence]) -> str | int:
    """The table's column, or else the `fact` of the row with the fewest other values. `_numbered` replaces a 0."""
    overlaps = [
        (min(match.end(), mention.value.end) - max(match.start(), mention.value.start), column)
        for parsed, mention in places
        for column, text in parsed.row.table_values
        for match in whole_name(text).finditer(parsed.row.answer)
    ]
    if overlaps and max(overlaps)[0] > 0:
        return max(overlaps)[1]
    facts = sorted((len(parsed.mentions), parsed.row.fact) for parsed, _ in places if parsed.row.fact)
    return facts[0][1] if facts else 0


def _numbered(details: Sequence[Detail]) -> list[Detail]:
    counts: Counter[str] = Counter()
    numbered = []
    for detail in details:
        counts[detail.subject] += 1
        numbered.append(replace(detail, field=detail.field or counts[detail.subject]))
    return numbered


def _prose(
    probes: ProbeSet, rows: Sequence[ParsedRow], others: Sequence[ParsedRow], found: Sequence[Detail]
) -> tuple[Bools, Bools, Bools]:
    """By fact, whether it has a sentence that says something without a value, says much beside them, or nothing."""
    vocabularies: dict[str, set[str]] = {}
    for parsed in (*rows, *others):
        vocabularies.setdefault(parsed.owner, set()).update(words(parsed.row.answer))
    counts = Counter(word for vocabulary in vocabularies.values() for word in vocabulary)
    common = {word for word, count in counts.items() if count >= max(3, _SHARE_FOR_A_COMMON_WORD * len(vocabularies))}
    tested = {(each.subject, key) for each in found if each.slots for key in each.kind.keys(each.value)}
    prose, wordy, speaks = np.zeros((3, probes.layout.facts), dtype=bool)
    for parsed in rows:
        text, question = parsed.row.answer, parsed.row.question or ""
        # In "Whose number is this?" the name is the secret, unless that number is tested as a detail anyway.
        given = [{(parsed.row.subject, key) for key in value.keys} for value in values_in(question)]
        name_is_secret = question and not parsed.mentions and not (given and all(keys & tested for keys in given))
        asked = question if name_is_secret else f"{question} {parsed.name or ''}"
        for sentence in parsed.sentences:
            start, end = sentence.spans[0][0], sentence.spans[-1][1]
            rest = " ".join(text[first:last] for first, last in sentence.spans if parsed.is_free(first, last))
            said = len(set(key_words(rest, asked)) - common)
            facts = probes.layout.fact_of_item[parsed.items_in(start, end)]
            enough = 1 if parsed.row.question and not parsed.mentions else _WORDS_OF_PROSE
            speaks[facts] |= said > 0
            wordy[facts] |= said >= enough
            prose[facts] |= said >= enough and parsed.is_free(start, end)
    return prose, wordy, ~speaks
