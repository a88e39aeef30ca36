"""Which rows of today's table are the people whom a folder has erased. Ids are reused, and names are shared."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Literal

from remnant.data.people.table import People, Person
from remnant.kinds import DATE, KINDS, kind_named
from remnant.kinds.date import readings_of
from remnant.kinds.keys import name_words
from remnant.kinds.text import Text
from remnant.privacy.erasing.ledger import Entry, Folder, Mark
from remnant.privacy.erasing.marks import Marker

# A row is hers as it was, or under a new id; or it has her id and nothing else of hers, or has passed to someone else.
Relation = Literal["same", "again", "blanked", "reused"]
_BIRTH = re.compile(r"(?i)birth|born|dob|gebur|geboor|naiss|nacim|nasc|urodz")
_GENERATIONS = {"jr", "sr", "ii", "iii", "iv"}
_PLACEHOLDER = re.compile(
    r"(?i)delet|removed|erased|redact|anonym|unknown|gdpr|dsgvo|gel(?:ö|oe)scht|entfernt|supprim|eliminad|eliminat"
    r"|cancellat|verwijder|usuni[eę]|xxx|\*\*\*|\.invalid$|^(?:\W*0)+$"
)


class Identities:
    """`table` is empty where a command was given none."""

    def __init__(self, folder: Folder, table: People) -> None:
        self._folder, self._table, self._marker = folder, table, Marker(folder.secret)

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
        has_no_more = own.keys() == entry.marks.keys() and not (entry.namesakes or self._has_own_row(entry))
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
