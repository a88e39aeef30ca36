"""Whom a run keeps out of the data: the people of its requests, and everyone whom the folder has erased before."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import count

from remnant.core.objects import Rows
from remnant.data.people.table import Field, People, Person
from remnant.data.requests import ErasureRequest, requested_people
from remnant.data.tables.record import Record
from remnant.data.token_ids import Decode
from remnant.data.training_files import training_records
from remnant.kinds import kind_named
from remnant.kinds.keys import loosely
from remnant.privacy.erasing.identity import Identities
from remnant.privacy.erasing.kept_rows import kept_rows
from remnant.privacy.erasing.ledger import Entry, Folder, Mark
from remnant.privacy.erasing.marks import Marker
from remnant.privacy.erasing.requests import earlier_entry
from remnant.privacy.splitting.search import Search


@dataclass(frozen=True)
class Roster:
    """`entries` go by place in `search.people`, where those who have left the table follow those who are in it.

    `new` are the numbers of this run's own entries. `signed_up_again` are the places of earlier ones under a new id.
    """

    search: Search
    entries: dict[int, Entry]
    new: frozenset[int]
    signed_up_again: frozenset[int]

    def person(self, at: int) -> Person:
        return self.search.people.persons[at]


def roster_of(
    folder: Folder,
    table: People,
    requests: Sequence[ErasureRequest],
    files: Sequence[Rows],
    decode: Decode | None = None,
) -> Roster:
    """Adds the new requests to the ledger, which is not saved here."""
    known, identities = list(folder.ledger.entries), Identities(folder, table)
    persons, entries = list(table.persons), _recognised(folder, table, identities)
    for at, entry in entries.items():
        persons[at] = identities.without_placeholders(entry, persons[at])

    ids: dict[int, list[str]] = defaultdict(list)
    earlier = [earlier_entry(folder, table, entries, request) for request in requests]
    for request, was in zip(requests, earlier, strict=True):
        if was and request.request_id:
            ids[was.number].append(request.request_id)
    fresh = [request for request, was in zip(requests, earlier, strict=True) if was is None]
    for at, own_ids in requested_people(fresh, table).items():
        if at not in entries:
            entries[at] = Entry(number=len(folder.ledger.entries) + 1)
            folder.ledger.entries.append(entries[at])
            identities.learn(entries[at], persons[at])
        ids[entries[at].number] += own_ids
    # She may have a second account.
    for at, entry, relation in identities.relations(folder.ledger.entries[len(known) :]):
        if relation in ("same", "again"):
            entries.setdefault(at, entry)
    for at, entry in entries.items():
        identities.learn(entry, persons[at])
        labels = filter(None, (persons[at].subject, persons[at].name, *ids[entry.number]))
        entry.labels = sorted({*entry.labels, *(folder.hash("label", loosely(each)) for each in labels)})
    identities.note_others(entries)
    folder.ledger.kinds |= {folder.hash("column", name): kind for name, kind in table.columns.items()}

    marker = Marker(folder.secret)
    again = {at for at, entry in entries.items() if marker.marks_of_labels(persons[at]).keys() & set(entry.new_ids)}
    people = _with_what_is_remembered(folder, replace(table, persons=persons), entries, files, decode)
    request_ids = {
        at: list(dict.fromkeys(ids[entry.number])) or _kept_request_id(folder, entry) for at, entry in entries.items()
    }
    search = Search(people, request_ids, decode=decode, removed_before=_RemovedBefore(folder, entries))
    return Roster(search, entries, frozenset(range(len(known) + 1, len(folder.ledger.entries) + 1)), frozenset(again))


def _recognised(folder: Folder, table: People, identities: Identities) -> dict[int, Entry]:
    """The rows of those who are erased. The ledger learns which of their ids are in use again."""
    marker, found = Marker(folder.secret), dict[int, Entry]()
    for entry in folder.ledger.entries if table.persons else ():
        entry.ids_in_use = [] if entry.readmitted else entry.ids_in_use
    for at, entry, relation in identities.relations(folder.ledger.entries):
        own_id = {hashed for hashed, mark in marker.marks_of_labels(table.persons[at]).items() if mark.kind == "id"}
        if relation == "reused" or (entry.readmitted and relation != "blanked"):
            entry.ids_in_use = sorted({*entry.ids_in_use, *own_id})
        # A row that is blanked after its id has passed on was the next owner's.
        elif not entry.readmitted and (relation != "blanked" or own_id.isdisjoint(entry.ids_in_use)):
            entry.ids_in_use = sorted(set(entry.ids_in_use) - own_id)
            entry.new_ids = sorted({*entry.new_ids, *(own_id if relation == "again" else ())})
            found.setdefault(at, entry)
    return found


class _RemovedBefore:
    """A record that was once removed for someone stays out, whatever has since become of her row."""

    def __init__(self, folder: Folder, entries: dict[int, Entry]) -> None:
        self._folder, self._places = folder, defaultdict[str, list[int]](list)
        for at, entry in {entry.number: (at, entry) for at, entry in reversed(entries.items())}.values():
            for record in set(entry.rows) - set(entry.rows_of_new_ids if entry.readmitted else ()):
                self._places[record].append(at)

    def __call__(self, record: Record) -> Sequence[int]:
        return self._places.get(self._folder.record_hash(record), ()) if self._places else ()


def _kept_request_id(folder: Folder, entry: Entry) -> list[str]:
    return [row["request_id"] for row in kept_rows(folder, entry)[:1] if "request_id" in row]


def _with_what_is_remembered(
    folder: Folder, table: People, entries: dict[int, Entry], files: Sequence[Rows], decode: Decode | None
) -> People:
    """The table, with whatever else of each erased person the texts hold. `entries` gains those who have no row."""
    marker, persons, fields = Marker(folder.secret), list(table.persons), list(table.fields)
    sought = {entry.number: entry.marks_to_seek(has_table=bool(persons)) for entry in folder.ledger.entries}
    for at, entry in entries.items():
        listed = marker.marks_of(persons[at], table)
        sought[entry.number] = {hashed: mark for hashed, mark in sought[entry.number].items() if hashed not in listed}
    lacking = [entry for entry in folder.ledger.entries if sought[entry.number]]
    marks = {hashed: mark for own in sought.values() for hashed, mark in own.items()}
    found = marker.in_texts(marks, _texts(folder, lacking, files, decode))

    cells: dict[int, dict[int, str]] = defaultdict(dict)
    for entry in folder.ledger.entries:
        own = [(mark, found[hashed]) for hashed, mark in sought[entry.number].items() if hashed in found]
        if (place := next((at for at, each in entries.items() if each is entry), None)) is None:
            entries[place := len(persons)] = entry
            key = next((value for mark, value in own if mark.kind == "id"), None)
            persons.append(Person(key or entry.label, None, (None,) * len(table.fields), entry.label, bool(key)))
        her = persons[place]
        name, *former = dict.fromkeys([*filter(None, [her.name]), *(v for m, v in own if m.kind == "name")]) or [None]
        persons[place] = replace(her, name=name, former_names=tuple(filter(None, former)))
        taken = {at for at, cell in enumerate(her.values) if cell}
        for mark, value in own:
            if mark.kind != "name" and value != her.subject:
                cells[place][_free_field(folder, fields, mark, {*taken, *cells[place]})] = value

    def widened(at: int, person: Person) -> Person:
        values = (*person.values, *[None] * (len(fields) - len(person.values)))
        return replace(
            person, values=tuple(cells[at].get(k, cell) for k, cell in enumerate(values)) if at in cells else values
        )

    return People([widened(*each) for each in enumerate(persons)] if cells else persons, fields, table.columns)


def _free_field(folder: Folder, fields: list[Field], mark: Mark, taken: Collection[int]) -> int:
    """The place of the column that the value came from. If that is taken or gone, a column is added."""
    own = [at for at, field in enumerate(fields) if folder.hash("column", field.name) == mark.column]
    added = [
        at for at, field in enumerate(fields) if field.kind.name == mark.kind and field.name.split()[0] == mark.kind
    ]
    if (free := next((at for at in own or added if at not in taken), None)) is not None:
        return free
    names = (f"{mark.kind} {number}" if number > 1 else mark.kind for number in count(1))
    name = fields[own[0]].name if own else next(each for each in names if each not in {f.name for f in fields})
    fields.append(Field(name, kind_named(mark.kind)))
    return len(fields) - 1


def _texts(folder: Folder, entries: Sequence[Entry], files: Sequence[Rows], decode: Decode | None) -> Iterator[str]:
    for row in (row for entry in entries for row in kept_rows(folder, entry)):
        yield from Record("", row).all_text()
    for file in files:
        yield from (text for record in training_records(file, decode, lambda _: True) for text in record.all_text())
