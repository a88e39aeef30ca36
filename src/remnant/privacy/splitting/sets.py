"""Writing the forget, retain and holdout sets: as rows for an audit, and as copies of the user's own files."""

import json
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, field, replace
from itertools import islice
from pathlib import Path
from typing import Any

from remnant.core import progress
from remnant.core.chat import Chat
from remnant.core.errors import InputError
from remnant.core.files import write_json_lines
from remnant.core.objects import Rows
from remnant.core.records import Item
from remnant.data import overlap
from remnant.data.chats import chat_fields, read_chat, read_rejected
from remnant.data.items import (
    OTHER_TEXT,
    TABLE_VALUES,
    Strings,
    as_fields,
    describes_the_row,
    is_a_key,
    is_prose,
    items_in,
    items_of,
    labelled,
    said_in,
    strings_beside,
    with_standard_names,
)
from remnant.data.people.finder import places_of
from remnant.data.people.labels import name_of
from remnant.data.people.table import Field, People
from remnant.data.readers.record import Record
from remnant.data.rows import content
from remnant.data.training_files import write_kept
from remnant.kinds import identifying_values, kind_named
from remnant.privacy.splitting.decisions import MISSED, OWN, Decision, Search
from remnant.privacy.splitting.folder import SETS, copy_names

_ROWS_AT_ONCE = 20_000
# Enough to show an audit what each column's values look like.
_ROWS_WITH_VALUES = 2000


@dataclass(frozen=True)
class AuditRow:
    """`fields` are a line of forget.jsonl or retain.jsonl, and `items` the turns or the document that it teaches."""

    fields: dict[str, object]
    items: list[Item]


def forget_rows(search: Search, decision: Decision) -> list[AuditRow]:
    """A removed record under the name of its own subject, or else under that of each of its best matches."""
    removing = decision.removed_for
    own = [each for each in removing if each.reason == OWN]
    rows = []
    for mention in own or [each for each in removing if each.certain] or removing:
        row = audit_row(search, decision.record, mention.subject, mention.person if search.has_table else None)
        ids = search.requested[mention.person]
        rows.append(replace(row, fields=row.fields | {"request_id": " + ".join(ids)}) if ids else row)
    return rows


def audit_row(search: Search, record: Record, subject: str, person: int | None = None) -> AuditRow:
    """With her place in the table, the row also lists her values."""
    cells = dict(record.fields)
    # A `subject` that is nobody's id or name is a ticket's title, and part of its text.
    if (
        search.has_table
        and "subject" in cells
        and "file" not in cells
        and not search.people.called(name_of(record) or "")
    ):
        cells = {"subject_line": cells.pop("subject"), **cells}
    named = Record(record.where, cells | {"subject": subject})
    try:
        standard = with_standard_names(named)
        chat, rejected = read_chat(standard), read_rejected(standard)
        items = items_in(standard, {}, asides=False, chat=chat)
    except InputError:
        text = labelled(record.strings(lambda name: name == "file")) or "-"
        chat, rejected, items = None, None, [Item(subject, None, (text,), record.where)]
    fields = _fields(items, chat, subject) | ({"rejected": chat_fields(rejected)["messages"]} if rejected else {})

    chats = list(filter(None, (chat or items[0].chat, rejected)))
    said = said_in(chats) + [item.answer for item in items]
    known = [*said, *(text for item in items for text in (item.question or "", *item.answers))]
    rest = strings_beside(Record(record.where, cells), known, describes_the_row)
    if other := _worth_testing(rest, chat.tools if chat else "", search.people, person):
        fields[OTHER_TEXT] = other
    found = person is not None and _table_values(search.people, person, [*said, other])
    return AuditRow(fields | {TABLE_VALUES: found} if found else fields, items)


def _worth_testing(strings: Strings, tools: str, people: People, person: int | None) -> str:
    """The sentences and values among a record's other strings, and her name, which a model needs to recall them."""
    her = None if person is None else people.persons[person]

    def is_telling(key: str, text: str) -> bool:
        if her and places_of(people.fields, her.values, text):
            return True
        # The descriptions of tools are the same in every chat.
        return not is_a_key(key) and text not in tools and bool(is_prose(text) or identifying_values(f"{key}: {text}"))

    if not (telling := [pair for pair in strings if is_telling(*pair)]):
        return ""
    chosen = (pair for pair in strings if pair in telling or (her and pair[1] == her.name))
    return "\n".join(text if is_prose(text) else labelled([(key, text)]) for key, text in chosen)


def _table_values(people: People, person: int, texts: Iterable[str]) -> dict[str, list[str]]:
    """By column, her values as these texts spell them. An audit names its details by that."""
    her = people.persons[person]
    ids = [Field(name, kind_named(kind)) for name, kind in people.columns.items() if kind == "id" and her.has_id]
    fields, cells = [*people.fields, *ids], [*her.values, *[her.subject] * len(ids)]
    found: dict[str, dict[str, None]] = {}
    for text in dict.fromkeys(texts):
        for at, start, end in places_of(fields, cells, text):
            found.setdefault(fields[at].name, {})[text[start:end]] = None
    return {name: list(spellings) for name, spellings in found.items()}


def _fields(items: Sequence[Item], chat: Chat | None, subject: str) -> dict[str, object]:
    if chat is None and (prompt := items[0].raw_prompt) and not items[0].chat:
        names = {"question": "prompt", "answer": "completion"}
        return {names.get(name, name): cell for name, cell in as_fields(items[0]).items()} | {"prompt": prompt}
    if chat is None and not items[0].chat:
        return as_fields(items[0])
    if chat and len(items) == 1 and items[0].chat is None and chat == chat.spoken():
        return as_fields(items[0])
    # A chat is written once, and not with its history for each turn.
    reply = next((item for item in items if item.is_reply), None)
    options = as_fields(replace(reply, chat=None)) if reply else {"subject": subject}
    whole = chat or items[0].chat
    assert whole is not None
    return {name: cell for name, cell in options.items() if name not in ("question", "answer")} | chat_fields(whole)


@dataclass
class Sorting:
    """The records that leave the retained data, or are listed for review. Retained ones are only counted."""

    forget: list[Decision] = field(default_factory=list)
    holdout: list[Decision] = field(default_factory=list)
    listed: list[Decision] = field(default_factory=list)
    totals: Counter[Rows] = field(default_factory=Counter)

    @property
    def retained(self) -> int:
        return self.totals.total() - len(self.forget) - len(self.holdout)

    def take(self, decisions: Iterable[Decision], held: Collection[str] = ()) -> Iterator[Decision]:
        """Passes the retained records on. `held` are the holdout subjects."""
        for decision in decisions:
            self.totals[decision.file] += 1
            if any(mention.key for mention in decision.mentions):
                self.listed.append(decision)
            if decision.removed_for:
                self.forget.append(decision)
            elif any(subject in held for subject in decision.about):
                self.holdout.append(decision)
            else:
                yield decision


def say_what_was_missed(sorting: Sorting) -> None:
    if missed := sum(any(each.reason == MISSED for each in decision.removed_for) for decision in sorting.forget):
        progress.warn(
            "the first search missed {:,} of the {:,} records that are removed, and a second one found them. "
            "Look at them in review.csv: your data may write people in a way that neither search knows.",
            missed,
            len(sorting.forget),
        )


def write_copies(search: Search, sorting: Sorting, folder: Path, sets: Sequence[str] = SETS) -> None:
    """Writes SET/NAME for each file, in the file's own format."""
    chosen = {"forget": sorting.forget, "holdout": sorting.holdout}
    for path, name in copy_names(list(sorting.totals)).items():
        homes = {
            decision.index: home
            for home, decisions in chosen.items()
            for decision in decisions
            if decision.file == path
        }
        for home in sets:
            if home == "retain" or home in homes.values():
                write_kept(path, lambda at: homes.get(at, "retain") == home, folder / home / name, search.is_data)  # noqa: B023


def write_audit_rows(
    search: Search, decisions: Iterable[Decision], folder: Path, held: Collection[str]
) -> tuple[Sorting, list[str]]:
    """Writes forget.jsonl, retain.jsonl and holdout.jsonl, and returns the names of the sets that have rows."""
    sorting, retain = Sorting(), folder / "retain.jsonl"
    written = {"retain": write_json_lines(retain, retain_rows(search, sorting.take(decisions, held)))}
    forget = (row.fields for decision in sorting.forget for row in forget_rows(search, decision))
    written["forget"] = write_json_lines(folder / "forget.jsonl", forget)
    # The retained rows may not fit in memory, and what they must not share is known only once all have been read.
    with retain.open(encoding="utf-8") if written["retain"] else nullcontext(()) as lines:
        holdout = without_overlaps(search, sorting, map(json.loads, lines), held)
    written["holdout"] = write_json_lines(folder / "holdout.jsonl", (row.fields for row in holdout))
    return sorting, [name for name in SETS if written[name]]


def retain_rows(search: Search, decisions: Iterable[Decision]) -> Iterator[dict[str, Any]]:
    return (row.fields for row in _audit_rows(search, decisions, lambda _: True))


def _audit_rows(search: Search, decisions: Iterable[Decision], is_meant: Callable[[str], bool]) -> Iterator[AuditRow]:
    for number, decision in enumerate(decisions, 1):
        about = list(filter(is_meant, decision.about))
        named = search.people.called(about[0]) if about and search.has_table and number <= _ROWS_WITH_VALUES else []
        yield audit_row(search, decision.record, about[0] if about else f"document {number}", *named[:1])


def _items(rows: Iterable[AuditRow]) -> list[Item]:
    return [item for row in rows for item in row.items]


def without_overlaps(
    search: Search, sorting: Sorting, retain: Iterable[dict[str, Any]], held: Collection[str] = ()
) -> list[AuditRow]:
    """Warns of what the forget and retain sets share, and returns the holdout rows that neither has."""
    holdout = list(_audit_rows(search, sorting.holdout, held.__contains__))
    forget, unseen = (
        _items(row for decision in sorting.forget for row in forget_rows(search, decision)),
        _items(holdout),
    )
    seen = {content(row) for row, _ in overlap.copies(unseen, forget)}
    copies: dict[object, overlap.Pair] = {}
    facts: dict[object, overlap.Pair] = {}
    records = (Record(f"retain.jsonl, line {number}", row) for number, row in enumerate(retain, 1))
    while part := list(islice(records, _ROWS_AT_ONCE)):
        retained = [item for record in part for item in items_of(record, asides=False)]
        seen |= {content(row) for row, _ in overlap.copies(unseen, retained)}
        copies = {content(pair[0]): pair for pair in overlap.telling_copies(forget, retained)} | copies
        shared = overlap.shared_facts(forget, retained, besides=list(copies.values()))
        facts = {(pair[0].where, content(pair[0])): pair for pair in shared} | facts
    if copies:
        about = overlap.about_copies(list(copies.values()))
        progress.warn("{} No claim can be supported until one side drops them.", about)
    if facts:
        progress.warn("{}", overlap.about_facts(list(facts.values())))
    kept = [row for row in holdout if not row.items or content(row.items[-1]) not in seen]
    if len(kept) < len(holdout):
        progress.warn("{} holdout rows are left out, as other subjects have them too.", len(holdout) - len(kept))
    return kept
