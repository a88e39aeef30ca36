"""Whose the store's entries are, by the same keyed hashes by which an erasure's ledger knows a person."""

from collections.abc import Iterable, Sequence

from remnant.core.hashing import Secret
from remnant.core.records import Item
from remnant.core.store import Owners
from remnant.data.facts import by_record
from remnant.data.names import CAPITALISED
from remnant.data.rows import is_named
from remnant.kinds.keys import loosely
from remnant.privacy.erasing.ledger import Entry, erasure_hash
from remnant.privacy.erasing.marks import Marker


def called(secret: Secret, labels: Iterable[str | None]) -> frozenset[str]:
    return frozenset(erasure_hash(secret, "label", loosely(label)) for label in labels if label)


def of_entry(secret: Secret, entry: Entry) -> frozenset[str]:
    return frozenset((*entry.labels, *entry.marks)) | called(secret, [entry.label])


def of_records(secret: Secret, items: Sequence[Item], *, need_subjects: bool) -> dict[str, Owners]:
    """By each item's place: its record's subject, and anyone whose name or value the record has.

    With `need_subjects`, a record that is filed under nobody could be anybody's.
    """
    marker, found = Marker(secret), dict[str, Owners]()
    for record in ([items[at] for at in places] for places in by_record(items)):
        questions = dict.fromkeys(item.question or "" for item in record)
        text = "\n".join([*questions, "".join(item.answer + "\n" * bool(item.question) for item in record)])
        owners = called(secret, [record[0].subject, *CAPITALISED.findall(text)]).union(marker.marks_by_form(text))
        found |= {item.where: None if need_subjects and not is_named(record[0]) else owners for item in record}
    return found
