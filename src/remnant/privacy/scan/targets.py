"""What a scan asks about each value: its training contexts, and the questions that an outsider could put."""

import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cache
from itertools import chain, zip_longest
from typing import Literal

import regex

from remnant.core.records import Prompt, Query
from remnant.core.results.scan import Untestable
from remnant.data.details.detail import Context, Detail
from remnant.data.people.table import Field, People, Person
from remnant.kinds.decoys import Column, Decoys, Surroundings, from_column
from remnant.kinds.text import Text
from remnant.privacy.scan.mentions import Mention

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


@dataclass(frozen=True, eq=False)
class Target:
    """One value, asked for in one way. `queries` are whole turns for the model to write, which may hold it anywhere.

    `reason` says why it has no contexts, or no decoys.
    """

    person: int
    field: int
    route: Route
    detail: Detail
    decoys: Decoys
    queries: Sequence[Query]
    reason: Untestable | None


def targets_of(
    people: People, at: int, table: "TableDecoys", mentions: dict[tuple[int, int], list[Mention]] | None
) -> list[Target]:
    """`mentions` is None in a scan without training data."""
    person, targets, keys = people.persons[at], [], set()
    for number, field in enumerate(people.fields):
        if not (cell := person.values[number]):
            continue
        own = (mentions or {}).get((at, number), [])
        decoys = table.of(person, number, [mention.text for mention in own])
        value = field.kind.tested(cell)
        asked = _questions(person, field, decoys, field.kind.spellings(value))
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
        asked = [context for context in asked if not detail.is_hinted_at(context.prompt.shown)]
        queries = [
            Query(each.prompt, asked[0].prompt.prefix + " " + detail.text) for each in asked if not each.prompt.prefix
        ]
        reason = lacking if asked else "copied"
        targets.append(Target(at, number, "questions", replace(detail, contexts=asked), decoys, queries, reason))
    return targets


def _questions(person: Person, field: Field, decoys: Decoys, spellings: Sequence[str]) -> list[Context]:
    label = re.sub(r"(?<=[a-z])(?=[A-Z])|[\W_]+", " ", field.name).strip().lower()
    whose = f"{person.name or f'customer {person.subject}'}'s {_IN_WORDS.get(label, label)}"
    question, start = (f"What is {whose}?",), f"{whose} is"
    first, *others = map(decoys.spelled_as, spellings)
    ways = [(Prompt(question, start), " ", first), (Prompt(question), "", first), (Prompt(prefix=start), " ", first)]
    ways += [(Prompt(question, start), " ", other) for other in others]
    return [Context(*way, person.where) for way in ways]


def _contexts(mentions: Sequence[Mention], decoys: Decoys) -> list[Context]:
    """Many trainers learn from the assistant's turns alone, so those come first, and the user's come last."""
    replies = [each for each in mentions if each.is_reply]
    # Replies take turns with documents, since a row that is read in both ways was trained in only one.
    ordered = filter(None, chain(*zip_longest(replies, (each for each in mentions if not each.prompt.chat))))
    distinct = {(mention.prompt, mention.text): mention for mention in (*ordered, *mentions)}
    return [
        Context(mention.prompt, mention.space, decoys.spelled_as(mention.text), mention.where)
        for mention in list(distinct.values())[:_MOST_CONTEXTS]
    ]


def _replays(mentions: Sequence[Mention]) -> list[Query]:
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
        around = Surroundings(
            sorts[field.kind.sort(value, name)], name, [*field.kind.spellings(value), *mentions], field.name
        )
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
