"""A record of training data as the rows that an audit reads."""

from dataclasses import dataclass, replace

from remnant.core.errors import InputError
from remnant.core.records import Item
from remnant.data.people.labels import name_of
from remnant.data.rows import _COLUMNS, _items, as_fields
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
        }
        rows.append(replace(row, fields=row.fields | {name: value for name, value in added.items() if value}))
    return rows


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
    return AuditRow(as_fields(items[0]) if len(items) == 1 else named.fields, items)


def items_of(record: Record) -> list[Item]:
    own = list(record.fields)
    return list(_items(Record.of(record.where, _COLUMNS.standardise(own), list(record.fields.values()), own), {}))
