"""Recognising an erased person by keyed hashes alone, once she has been deleted from the table of people.

Each stretch of a text that is as long as one of her marks is hashed. Where a hash matches, the text itself supplies
the value, and from there on she is looked for like anyone in the table.
"""

import hashlib
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from itertools import accumulate

from remnant.core.hashing import Secret
from remnant.data.people import values
from remnant.data.people.kinds import Kind
from remnant.data.people.names import name_words
from remnant.data.people.table import People, Person
from remnant.data.people.tokens import Text, key_of
from remnant.privacy.erasing.ledger import Entry, Mark, erasure_hash

# A country code or a leading zero changes none of a phone number's last digits.
_PHONE_DIGITS = 9
_TELLING: tuple[Kind, ...] = ("email", "phone", "identifier")


class Marker:
    def __init__(self, secret: Secret) -> None:
        self._secret, self._key = secret, secret.hash("marks of erased people")

    def _hash(self, key: str) -> str:
        # It is called several times for each word of the data, and is much faster than an HMAC.
        return hashlib.blake2b(key.encode(errors="replace"), key=self._key, digest_size=16).hexdigest()

    def marks_of(self, person: Person, people: People) -> dict[str, Mark]:
        cells: list[tuple[Kind, str, str | None]] = [("id", "", person.subject if person.has_id else None)]
        cells.append(("name", "", person.name))
        cells += [(field.kind, field.name, cell) for field, cell in zip(people.fields, person.values, strict=True)]
        return self.marks_of_cells(cells)

    def marks_of_cells(self, cells: Iterable[tuple[Kind, str, str | None]]) -> dict[str, Mark]:
        """Each cell is a kind, a column and a value."""
        return {
            self._hash(key): Mark(kind=kind, length=len(key), column=erasure_hash(self._secret, "column", column))
            for kind, column, cell in cells
            for key in _keys(kind, cell or "")
            if key
        }

    def in_table(self, entries: Sequence[Entry], people: People) -> dict[int, Entry]:
        """By place in the table. She has her old id or, if she has signed up again, her name and a value of her own."""
        by_mark: dict[tuple[Kind, str], list[Entry]] = defaultdict(list)
        for entry in entries:
            for hashed, mark in entry.marks.items():
                by_mark[mark.kind, hashed].append(entry)
        found = {}
        for at, person in enumerate(people.persons if entries else ()):
            same = by_mark.get(("id", self._hash(key_of(person.subject)))) if person.has_id else None
            if namesakes := not same and by_mark.get(("name", self._hash("".join(name_words(person.name or ""))))):
                own = self.marks_of(person, people)
                same = [entry for entry in namesakes if _is_her(entry, own)]
            if same:
                found[at] = same[0]
        return found

    def in_texts(self, entries: Sequence[Entry], texts: Iterable[str]) -> dict[str, str]:
        """By mark, the value as it is first written."""
        marks = {hashed: mark for entry in entries for hashed, mark in entry.marks.items()}
        search, found = self.search_for(marks), dict[str, str]()
        for text in map(Text, texts if marks else ()):
            for hashed, value in search(text):
                found.setdefault(hashed, value)
        return found

    def search_for(self, marks: Mapping[str, Mark]) -> Callable[[Text], Iterator[tuple[str, str]]]:
        """A function that gives each of these marks in a text, with the value as it is written there."""
        lengths = sorted({mark.length for mark in marks.values() if mark.kind != "email"})

        def search(text: Text) -> Iterator[tuple[str, str]]:
            yield from ((hashed, email) for email, _ in text.emails if (hashed := self._hash(email)) in marks)
            for start, end in _stretches(text, lengths):
                if (hashed := self._hash(key := text.joined[start:end])) in marks:
                    if marks[hashed].kind == "phone":
                        yield hashed, key
                    elif tokens := text.tokens_at(start, end):
                        yield hashed, text.as_written(tokens)

        return search


def _is_her(entry: Entry, own: dict[str, Mark]) -> bool:
    """For a namesake. Where the table has nothing else to go by, the name must do."""
    theirs = {hashed for hashed, mark in entry.marks.items() if mark.kind in _TELLING}
    return not theirs.isdisjoint(own) or own.keys() == entry.marks.keys()


def _keys(kind: Kind, cell: str) -> Iterator[str]:
    if kind == "name":
        yield "".join(name_words(cell))
    elif kind == "id" or (kind == "identifier" and values.is_distinctive(key_of(cell))):
        yield key_of(cell)
    elif kind == "address" and values.is_street_address(cell):
        yield from values.address_keys(cell)
    elif kind == "email":
        yield from values.parts_of(kind, cell)
    elif kind == "phone":
        numbers = map(values.phone_digits, values.parts_of(kind, cell))
        yield from (digits[-_PHONE_DIGITS:] for digits in numbers if len(digits) >= values.PHONE_TAIL)


def _stretches(text: Text, lengths: Sequence[int]) -> Iterator[tuple[int, int]]:
    """Places in `joined` that end with a token, and start with one or inside a number."""
    ends = list(accumulate(map(len, text.words)))
    starts, joined = {0, *ends}, text.joined
    for end in ends:
        for start in (end - length for length in lengths if length <= end):
            if start in starts or joined[start - 1].isdigit():
                yield start, end
