"""Recognising an erased person by keyed hashes alone, once she has been deleted from the table of people.

Each stretch of a text that is as long as one of her marks is hashed. Where a hash matches, the text itself supplies
the value, and from there on she is looked for like anyone in the table.
"""

import hashlib
from bisect import bisect_left, bisect_right
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import cache, partial
from itertools import accumulate

from remnant.core.hashing import Secret
from remnant.core.records import Item
from remnant.core.store import Owners
from remnant.data.facts import CAPITALISED, by_record
from remnant.data.people.table import People, Person
from remnant.data.rows import is_named
from remnant.kinds import EMAIL, IDENTIFIER, identifying_values, kind_named
from remnant.kinds.escapes import escapes_in
from remnant.kinds.keys import as_for_a_ledger, loosely, name_words
from remnant.kinds.text import Span, Text, squashed
from remnant.privacy.ledger.folder import Entry, Mark, erasure_hash


class IdentifierHasher:
    def __init__(self, secret: Secret) -> None:
        self._key = secret.hash("marks of erased people")
        self._column = cache(partial(erasure_hash, secret, "column"))

    def _hash(self, key: str) -> str:
        # It is called several times for each word of the data, and is much faster than an HMAC.
        return hashlib.blake2b(key.encode(errors="replace"), key=self._key, digest_size=16).hexdigest()

    def marks_of(self, person: Person, people: People) -> dict[str, Mark]:
        cells = ((field.kind.name, field.name, cell) for field, cell in zip(people.fields, person.values, strict=True))
        return self.marks_of_labels(person) | self.marks_of_cells(cells)

    def marks_of_labels(self, person: Person) -> dict[str, Mark]:
        return self.marks_of_cells([("id", "", person.subject if person.has_id else None), ("name", "", person.name)])

    def marks_of_cells(self, cells: Iterable[tuple[str, str, str | None]]) -> dict[str, Mark]:
        """Each cell is a kind's name, a column and a value."""
        return {
            self._hash(key): Mark(kind=kind, length=len(key), column=self._column(column))
            for kind, column, cell in cells
            for key in (
                ["".join(name_words(cell or ""))] if kind == "name" else kind_named(kind).stored_keys(cell or "")
            )
            if key
        }

    def marks_by_form(self, text: str) -> dict[str, Mark]:
        """For where no table gives her values. Digits alone may be a phone number as well as an identifier."""
        values = identifying_values(text)
        phones = [
            ("phone", "", each.text) for each in values if each.kind is IDENTIFIER and squashed(each.text).isdigit()
        ]
        return self.marks_of_cells(
            [*((each.kind.name, "", each.text) for each in values if each.kind.identifies), *phones]
        )

    def in_texts(self, marks: Mapping[str, Mark], texts: Iterable[str]) -> dict[str, str]:
        """By mark, the value as it is first written."""
        search, found = self.search_for(marks), dict[str, str]()
        for source in texts if marks else ():
            # A value with an escape in it was hashed as the ledger reads it.
            for text in [Text(source), *([as_for_a_ledger(source)] if any(escapes_in(source)) else [])]:
                for hashed, value in search(text):
                    found.setdefault(hashed, value)
        return found

    def search_for(self, marks: Mapping[str, Mark]) -> Callable[[Text], Iterator[tuple[str, str]]]:
        """A function that gives each of these marks in a text, with the value as it is written there."""
        stretches = self._stretches_of(marks)

        def search(whole: Text) -> Iterator[tuple[str, str]]:
            for text in whole.readings:
                yield from ((hashed, key) for key, _ in EMAIL.keys_in(text) if (hashed := self._hash(key)) in marks)
                for hashed, start, end in stretches(text):
                    if marks[hashed].kind == "phone":
                        yield hashed, text.joined[start:end]
                    elif tokens := text.tokens_at(start, end):
                        yield hashed, text.as_written(tokens)

        return search

    def places_of(self, marks: Mapping[str, Mark]) -> Callable[[Text], Iterator[Span]]:
        """A function that gives where a text has any of these marks."""
        stretches = self._stretches_of(marks)

        def search(text: Text) -> Iterator[Span]:
            yield from (span for email, span in EMAIL.keys_in(text) if self._hash(email) in marks)
            ends = list(accumulate(map(len, text.words)))
            for _, start, end in stretches(text):
                yield text.span(range(bisect_right(ends, start), bisect_left(ends, end) + 1))

        return lambda whole: (text.in_first_reading(span) for text in whole.readings for span in search(text))

    def _stretches_of(self, marks: Mapping[str, Mark]) -> Callable[[Text], Iterator[tuple[str, int, int]]]:
        lengths = sorted({mark.length for mark in marks.values() if mark.kind != "email"})
        return lambda text: (
            (hashed, start, end)
            for start, end in _stretches(text, lengths)
            if (hashed := self._hash(text.joined[start:end])) in marks
        )


def _stretches(text: Text, lengths: Sequence[int]) -> Iterator[tuple[int, int]]:
    """Places in `joined` that end with a token, and start with one or inside a number."""
    ends = list(accumulate(map(len, text.words)))
    starts, joined = {0, *ends}, text.joined
    for end in ends:
        for start in (end - length for length in lengths if length <= end):
            if start in starts or joined[start - 1].isdigit():
                yield start, end


def called(secret: Secret, labels: Iterable[str | None]) -> frozenset[str]:
    return frozenset(erasure_hash(secret, "label", loosely(label)) for label in labels if label)


def of_entry(secret: Secret, entry: Entry) -> frozenset[str]:
    return frozenset((*entry.labels, *entry.marks)) | called(secret, [entry.label])


def of_records(secret: Secret, items: Sequence[Item], *, need_subjects: bool) -> dict[str, Owners]:
    """By each item's place: its record's subject, and anyone whose name or value the record has.

    With `need_subjects`, a record that is filed under nobody could be anybody's.
    """
    marker, found = IdentifierHasher(secret), dict[str, Owners]()
    for record in ([items[at] for at in places] for places in by_record(items)):
        questions = dict.fromkeys(item.question or "" for item in record)
        text = "\n".join([*questions, "".join(item.answer + "\n" * bool(item.question) for item in record)])
        owners = called(secret, [record[0].subject, *CAPITALISED.findall(text)]).union(marker.marks_by_form(text))
        found |= {item.where: None if need_subjects and not is_named(record[0]) else owners for item in record}
    return found
