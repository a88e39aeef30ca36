"""Whom a run keeps out of the data: the people of its requests, and everyone whom the folder has erased before."""

import re
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import count
from typing import Literal

from remnant.core import progress
from remnant.core.errors import InputError
from remnant.core.messages import as_ours, say
from remnant.core.objects import Rows
from remnant.data.people.table import Field, People, Person, read_people
from remnant.data.readers.record import Record
from remnant.data.requests import ErasureRequest, places_of_requests, requested_people
from remnant.data.training_files import Decode, training_records
from remnant.kinds import DATE, KINDS, kind_named
from remnant.kinds.date import readings_of
from remnant.kinds.keys import loosely, name_words
from remnant.kinds.text import Text
from remnant.privacy.ledger.folder import Entry, Folder, Mark
from remnant.privacy.ledger.hashed_identifiers import IdentifierHasher
from remnant.privacy.ledger.kept_rows import kept_rows
from remnant.privacy.splitting.decisions import Search

# A row is hers as it was, or under a new id; or it has her id and nothing else of hers, or has passed to someone else.
Relation = Literal["same", "again", "blanked", "reused"]
_BIRTH = re.compile(r"(?i)birth|born|dob|gebur|geboor|naiss|nacim|nasc|urodz")
_GENERATIONS = {"jr", "sr", "ii", "iii", "iv"}
_PLACEHOLDER = re.compile(
    r"(?i)delet|removed|erased|redact|anonym|unknown|gdpr|dsgvo|gel(?:ö|oe)scht|entfernt|supprim|eliminad|eliminat"
    r"|cancellat|verwijder|usuni[eę]|xxx|\*\*\*|\.invalid$|^(?:\W*0)+$"
)


def called(folder: Folder, label: str) -> list[Entry]:
    """The entries with this id, name, email address, request id or number, as in "request 3"."""
    hashed, emails = (
        folder.hash("label", loosely(label)),
        IdentifierHasher(folder.secret).marks_of_cells([("email", "", label)]),
    )
    return [
        each
        for each in folder.ledger.entries
        if hashed in each.labels or loosely(label) == loosely(each.label) or emails.keys() & each.marks.keys()
    ]


def chosen(folder: Folder, labels: Sequence[str], is_done: Callable[[Entry], object]) -> list[Entry]:
    """The requests of one person for each. Of several people, those whom the command has dealt with are not meant."""
    if not labels:
        raise InputError("Say whose request is meant, with --subject.")
    entries: dict[int, Entry] = {}
    for number, label in enumerate(labels, 1):
        found = called(folder, label)
        found = [each for each in found if not is_done(each)] or found[-1:]
        if not found or not _are_one_person(found):
            problem = say("fits {} requests", len(found)) if found else say("fits no request")
            raise InputError(
                "--subject number {} {} in {}. Give her id, or the number of her statement, as in 'request 3'.",
                number,
                problem,
                folder.path,
            )
        entries |= {each.number: each for each in found}
    return list(entries.values())


def _are_one_person(entries: Sequence[Entry]) -> bool:
    """Someone who is readmitted can ask again."""
    *earlier, last = entries
    common = [{mark.kind for hashed, mark in each.marks.items() if hashed in last.marks} for each in earlier]
    return all(each.readmitted for each in earlier) and all("name" in each and len(each) > 1 for each in common)


def earlier_entry(folder: Folder, table: People, erased: Mapping[int, Entry], request: ErasureRequest) -> Entry | None:
    """The entry of a request that was carried out before. `erased` go by their places in the table.

    A file of requests that grows each month goes on naming her, when her id or her name has come to mean someone else.
    """
    label = request.person_id or request.name
    rows, fitting = table.called(label), called(folder, label)
    if rows:
        fitting = [each for each in fitting if each in called(folder, request.name)]
    if not fitting:
        return None
    if request.request_id and (same := [each for each in fitting if each in called(folder, request.request_id)]):
        return same[-1]
    is_new = request.is_typed or bool(request.request_id)
    try:
        (place,) = requested_people([request], table)
    except InputError:
        # Her row is gone, or her name has become ambiguous, which a new request must settle.
        return None if is_new and len(rows) > 1 else fitting[-1]
    if request.person_id not in (None, request.name) and place not in table.called(request.name):
        return fitting[-1]
    if place in erased or is_new or (request.email and not called(folder, request.email)):
        return None
    raise InputError(
        "{}: this may be {} again, but the table's row is someone else's, or she was readmitted. If it is that "
        "request, remove it from the file. If it is new, give it a request id.",
        request.where,
        as_ours(fitting[-1].label),
    )


class Identities:
    """`table` is empty where a command was given none."""

    def __init__(self, folder: Folder, table: People) -> None:
        self._folder, self._table, self._marker = folder, table, IdentifierHasher(folder.secret)

    def relations(self, entries: Sequence[Entry]) -> Iterator[tuple[int, Entry, Relation]]:
        """Each place in the table that has to do with one of the entries."""
        by_mark: dict[str, list[Entry]] = defaultdict(list)
        for entry in entries:
            for hashed in entry.marks:
                by_mark[hashed].append(entry)
        for at, person in enumerate(self._table.persons if entries else ()):
            labels = self._marker.marks_of_labels(person)
            for entry in {each.number: each for hashed in labels for each in by_mark.get(hashed, ())}.values():
                if relation := self._relation(entry, person):
                    yield at, entry, relation

    def learn(self, entry: Entry, person: Person) -> None:
        """Adds what her row has to what is known of her."""
        entry.marks |= self._marker.marks_of(person, self._table)
        entry.traits = self._traits(person) | entry.traits
        entry.own_rows = sorted({*entry.own_rows, self._row_hash(person)})

    def note_others(self, places: dict[int, Entry]) -> None:
        """Remembers who else in the table has a name or a value of theirs, for when their own rows are gone."""
        holders: dict[str, list[Entry]] = defaultdict(list)
        for entry in self._folder.ledger.entries:
            for hashed in (hashed for hashed, mark in entry.marks.items() if mark.kind != "id"):
                holders[hashed].append(entry)
        for at, person in enumerate(self._table.persons if holders else ()):
            for hashed in holders.keys() & self._marker.marks_of(person, self._table).keys():
                for entry in (each for each in holders[hashed] if places.get(at) is not each and not each.readmitted):
                    entry.shared = sorted({*entry.shared, hashed})
                    if entry.marks[hashed].kind == "name":
                        entry.namesakes = sorted({*entry.namesakes, self._row_hash(person)})

    def without_placeholders(self, entry: Entry, person: Person) -> Person:
        """A "Deleted User" must not become a name of hers."""
        fields = zip(self._table.fields, person.values, strict=True)

        def kept(kind: str, cell: str | None) -> str | None:
            is_known = self._marker.marks_of_cells([(kind, "", cell)]).keys() & entry.marks.keys()
            return (
                None
                if cell
                and (kind == "name" or kind_named(kind).identifies)
                and _PLACEHOLDER.search(cell)
                and not is_known
                else cell
            )

        return replace(
            person, name=kept("name", person.name), values=tuple(kept(f.kind.name, cell) for f, cell in fields)
        )

    def _relation(self, entry: Entry, person: Person) -> Relation | None:
        own = self._marker.marks_of(person, self._table)
        common = {mark.kind for hashed, mark in own.items() if hashed in entry.marks}
        is_personal = any(kind.is_personal for name, kind in KINDS.items() if name in common)
        traits = self._traits(person)
        differs = any(set(traits[name]).isdisjoint(entry.traits[name]) for name in traits.keys() & entry.traits.keys())
        if "id" in common:
            if is_personal or (common != {"id"} and not differs):
                return "same"
            return "reused" if self._is_someone(person, own, differs) else "blanked"
        if self._row_hash(person) in entry.own_rows:
            return "same"
        if "name" not in common or differs or self._row_hash(person) in entry.namesakes:
            return None
        # A row beside her own, with no more than the name and the phone in common, is a relative's.
        same_birth = "born" in traits.keys() & entry.traits.keys() and common != {"name"}
        if is_personal or same_birth or ("phone" in common and not self._has_own_row(entry)):
            return "again" if person.has_id else "same"
        # Where the table has nothing else to go by, the name must do.
        has_no_more = own.keys() >= entry.marks.keys() and not (entry.namesakes or self._has_own_row(entry))
        return "same" if has_no_more else None

    def _has_own_row(self, entry: Entry) -> bool:
        return any(
            self._row_hash(person) in entry.own_rows
            or (person.has_id and self._marker.marks_of_labels(person).keys() <= entry.marks.keys())
            for person in self._table.persons
        )

    def _is_someone(self, person: Person, own: dict[str, Mark], differs: bool) -> bool:
        """Whether a row that has nothing of hers but the id is a person's, and not what a deletion has left."""
        cells = zip(self._table.fields, person.values, strict=True)
        telling = [person.name, *(cell for field, cell in cells if field.kind.identifies)]
        if any(_PLACEHOLDER.search(cell) for cell in telling if cell):
            return False
        words = name_words(person.name or "")
        has_name = "".join(words).isalpha() and (len(words) > 1 or not (person.name or "").isascii())
        has_values = any(mark.kind not in ("id", "name") for mark in own.values())
        return (has_name or (person.name is None and differs)) and (has_values or differs)

    def _traits(self, person: Person) -> dict[str, list[str]]:
        """What never changes about a person, and so tells a son from his father."""
        words = Text(person.name or "").words
        traits = {"generation": [words[-1]]} if len(words) > 2 and words[-1] in _GENERATIONS else {}
        for field, cell in zip(self._table.fields, person.values, strict=True):
            if cell and field.kind is DATE and _BIRTH.search(field.name) and (days := readings_of(cell)):
                traits["born"] = list(days)
        return {name: [self._folder.hash("trait", each) for each in own] for name, own in traits.items()}

    def _row_hash(self, person: Person) -> str:
        return self._folder.hash("row", person.subject if person.has_id else [person.name, person.values])


@dataclass(frozen=True)
class ErasedPeople:
    """`entries` go by place in `search.people`, where those who have left the table follow those who are in it.

    `new` are the numbers of this run's own entries. `signed_up_again` are the places of earlier ones under a new id.
    """

    search: Search
    entries: dict[int, Entry]
    new: frozenset[int]
    signed_up_again: frozenset[int]

    def person(self, at: int) -> Person:
        return self.search.people.persons[at]


def learn_new_kinds(folder: Folder, table: People, path: Rows) -> None:
    """If a column is now taken for another kind than before, the ledger learns her row in its new reading.

    An upgrade or a --kind can turn a column into her id. Her row would then no longer be known for hers.
    """
    before = {name: folder.ledger.kinds.get(folder.hash("column", name), kind) for name, kind in table.columns.items()}
    if before != table.columns and folder.ledger.entries:
        with progress.silenced(), suppress(InputError):
            earlier, now = read_people(path, before), {person.where: person for person in table.persons}
            for at, entry, relation in list(Identities(folder, earlier).relations(folder.ledger.entries)):
                if relation == "same" and not entry.readmitted and (person := now.get(earlier.persons[at].where)):
                    identities = Identities(folder, table)
                    identities.learn(entry, identities.without_placeholders(entry, person))


def erased_people(
    folder: Folder,
    table: People,
    requests: Sequence[ErasureRequest],
    files: Sequence[Rows],
    decode: Decode | None = None,
) -> ErasedPeople:
    """Adds the new requests to the ledger, which is not saved here."""
    known, identities = list(folder.ledger.entries), Identities(folder, table)
    persons, entries = list(table.persons), _recognised(folder, table, identities)
    for at, entry in entries.items():
        persons[at] = identities.without_placeholders(entry, persons[at])

    ids: dict[int, list[str]] = defaultdict(list)
    earlier = [earlier_entry(folder, table, entries, request) for request in requests]
    for request, was in zip(requests, earlier, strict=True):
        if was:
            ids[was.number] += filter(None, [request.request_id])
            was.asked = was.asked or request.received
    fresh = [request for request, was in zip(requests, earlier, strict=True) if was is None]
    for request, at in zip(fresh, list(places_of_requests(fresh, table)), strict=True):
        if at not in entries:
            entries[at] = Entry(number=len(folder.ledger.entries) + 1)
            folder.ledger.entries.append(entries[at])
            identities.learn(entries[at], persons[at])
        ids[entries[at].number] += filter(None, [request.request_id])
        entries[at].asked = entries[at].asked or request.received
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

    marker = IdentifierHasher(folder.secret)
    again = {at for at, entry in entries.items() if marker.marks_of_labels(persons[at]).keys() & set(entry.new_ids)}
    people = _with_what_is_remembered(folder, replace(table, persons=persons), entries, files, decode)
    request_ids = {
        at: list(dict.fromkeys(ids[entry.number])) or _kept_request_id(folder, entry) for at, entry in entries.items()
    }
    search = Search(people, request_ids, decode=decode, removed_before=_RemovedBefore(folder, entries))
    return ErasedPeople(
        search, entries, frozenset(range(len(known) + 1, len(folder.ledger.entries) + 1)), frozenset(again)
    )


def _recognised(folder: Folder, table: People, identities: Identities) -> dict[int, Entry]:
    """The rows of those who are erased. The ledger learns which of their ids are in use again."""
    marker, found = IdentifierHasher(folder.secret), dict[int, Entry]()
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
    marker, persons, fields = IdentifierHasher(folder.secret), list(table.persons), list(table.fields)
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
