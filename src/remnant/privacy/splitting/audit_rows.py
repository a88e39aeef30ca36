"""A record of the training data, as a row of forget.jsonl, retain.jsonl or holdout.jsonl."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

from remnant.core.chat import Chat
from remnant.core.errors import InputError
from remnant.core.records import Item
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
    labelled,
    said_in,
    strings_beside,
    with_standard_names,
)
from remnant.data.people.finder import places_of
from remnant.data.people.labels import name_of
from remnant.data.people.table import Field, People
from remnant.data.readers.record import Record
from remnant.kinds import identifying_values, kind_named
from remnant.privacy.splitting.decisions import OWN, Decision, Search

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


def numbered_row(search: Search, record: Record, about: Sequence[str], number: int) -> AuditRow:
    """A retained or holdout record, which has this `number` in its set."""
    named = search.people.called(about[0]) if about and search.has_table and number <= _ROWS_WITH_VALUES else []
    return audit_row(search, record, about[0] if about else f"document {number}", *named[:1])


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
