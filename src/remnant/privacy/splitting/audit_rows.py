"""A record of training data as the rows that an audit reads."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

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
        row = audit_row(search, fate.record, mention.subject)
        added = {
            "request_id": " + ".join(search.requested[mention.person]),
            TABLE_VALUES: _table_values(search.people, mention.person, row.items) if search.has_table else None,
        }
        rows.append(replace(row, fields=row.fields | {name: value for name, value in added.items() if value}))
    return rows


def _table_values(people: People, person: int, items: Sequence[Item]) -> dict[str, list[str]]:
    """By column, her values as these rows spell them. An audit names its details by that."""
    her = people.persons[person]
    ids = [Field(name, kind) for name, kind in people.columns.items() if kind == "id" and her.has_id]
    fields, cells = [*people.fields, *ids], [*her.values, *[her.subject] * len(ids)]
    found: dict[str, dict[str, None]] = {}
    for item in items:
        for field, start, end in places_of(fields, cells, item.answer):
            found.setdefault(fields[field].name, {})[item.answer[start:end]] = None
    return {name: list(spellings) for name, spellings in found.items()}


def audit_row(search: Search, record: Record, subject: str) -> AuditRow:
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
        items = items_of(named)
    except InputError as error:
        items = [Item(subject, None, ("\n".join(record.all_text()) or "-",), record.where)]
        return AuditRow(as_fields(items[0]), items, str(error))
    if len(items) == 1:
        return AuditRow(as_fields(items[0]), items)
    # A chat is written once, and not with its history for each turn.
    chat, reply = read_chat(with_standard_names(named)), next((item for item in items if item.is_reply), None)
    assert chat is not None
    options = as_fields(replace(reply, chat=None)) if reply else {"subject": subject}
    return AuditRow({k: v for k, v in options.items() if k not in ("question", "answer")} | chat_fields(chat), items)
