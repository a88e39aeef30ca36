"""A record of training data as the rows that an audit reads."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

from remnant.core.chat import Chat
from remnant.core.errors import InputError
from remnant.core.records import Item
from remnant.data.chats import chat_fields, read_chat
from remnant.data.examples import with_standard_names
from remnant.data.people.finder import places_of
from remnant.data.people.labels import name_of
from remnant.data.people.table import Field, People
from remnant.data.rows import TABLE_VALUES, as_fields, items_of
from remnant.data.tables.record import Record
from remnant.privacy.splitting.fates import OWN, Fate
from remnant.privacy.splitting.search import Search


@dataclass(frozen=True)
class AuditRow:
    """`fields` are a line of forget.jsonl or retain.jsonl, and `items` what an audit makes of that line.

    `problem` says why the record could only be written as one document.
    """

    fields: dict[str, object]
    items: list[Item]
    problem: str | None = None


def forget_rows(search: Search, fate: Fate) -> list[AuditRow]:
    """A removed record under the name of its own subject, or else under that of each of its best matches."""
    removing = fate.removed_for
    own = [each for each in removing if each.reason == OWN]
    rows = []
    for mention in own or [each for each in removing if each.certain] or removing:
        row = audit_row(search, fate.record, mention.subject, mention.person if search.has_table else None)
        ids = search.requested[mention.person]
        rows.append(replace(row, fields=row.fields | {"request_id": " + ".join(ids)}) if ids else row)
    return rows


def _table_values(people: People, person: int, texts: Iterable[str]) -> dict[str, list[str]]:
    """By column, her values as these texts spell them. An audit names its details by that."""
    her = people.persons[person]
    ids = [Field(name, kind) for name, kind in people.columns.items() if kind == "id" and her.has_id]
    fields, cells = [*people.fields, *ids], [*her.values, *[her.subject] * len(ids)]
    found: dict[str, dict[str, None]] = {}
    for text in texts:
        for field, start, end in places_of(fields, cells, text):
            found.setdefault(fields[field].name, {})[text[start:end]] = None
    return {name: list(spellings) for name, spellings in found.items()}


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
        chat = read_chat(with_standard_names(named))
        items = items_of(named)
    except InputError as error:
        items = [Item(subject, None, ("\n".join(record.all_text()) or "-",), record.where)]
        row, chat = AuditRow(as_fields(items[0]), items, str(error)), None
    else:
        row = AuditRow(_fields(items, chat, subject), items)
    texts = (part.said for part in chat.each_part()) if chat else (item.answer for item in items)
    found = person is not None and _table_values(search.people, person, texts)
    return replace(row, fields=row.fields | {TABLE_VALUES: found}) if found else row


def _fields(items: Sequence[Item], chat: Chat | None, subject: str) -> dict[str, object]:
    if chat is None or (len(items) == 1 and items[0].chat is None):
        return as_fields(items[0])
    # A chat is written once, and not with its history for each turn.
    reply = next((item for item in items if item.is_reply), None)
    options = as_fields(replace(reply, chat=None)) if reply else {"subject": subject}
    return {name: cell for name, cell in options.items() if name not in ("question", "answer")} | chat_fields(chat)
