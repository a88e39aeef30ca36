"""Whom a split looks for: the requested people of a table or, with no table, the requested subjects of the data."""

import re
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

from remnant.core.errors import InputError
from remnant.core.objects import Rows
from remnant.core.records import Item
from remnant.data.people.finder import Finder
from remnant.data.people.labels import labels_of
from remnant.data.people.names import in_spoken_order
from remnant.data.people.table import Field, People, Person
from remnant.data.requests import ErasureRequest, nobody_named, requested_people, requested_subjects
from remnant.data.rows import is_named, read_rows
from remnant.data.tables.record import Record
from remnant.data.token_ids import Decode
from remnant.data.training_files import training_records
from remnant.kinds import EMAIL
from remnant.kinds.text import Text

# "Al" or "A" would be found in everyone's rows.
_SHORTEST_NAME = 3


@dataclass(frozen=True)
class Search:
    """`requested` has the request ids of each requested person, by her place in `people`.

    With no table, `people` are just the requested ones, and `subjects` are all that the data's rows are filed under.
    `unconfirmed` are then the requests that name no subject, and `stand_ins` the subjects of rows that state none.
    `removed_before` gives the places of those for whom an earlier run removed a record.
    """

    people: People
    requested: Mapping[int, Sequence[str]]
    has_table: bool = True
    subjects: Collection[str] = ()
    unconfirmed: Mapping[int, ErasureRequest] = field(default_factory=dict)
    stand_ins: Mapping[str, str] = field(default_factory=dict)
    decode: Decode | None = None
    removed_before: Callable[[Record], Sequence[int]] = lambda _: ()

    @cached_property
    def among_the_requested(self) -> Finder:
        """It finds what would be taken for them, if the table did not show that it is someone else."""
        return Finder(replace(self.people, persons=[self.people.persons[at] for at in self.requested]))

    def is_data(self, heading: Record) -> bool:
        return bool(self.among_the_requested.people_in(heading.all_text()) or self.removed_before(heading))

    @property
    def request_ids(self) -> dict[str, Sequence[str]]:
        """By subject."""
        return {self.people.persons[at].subject: ids for at, ids in self.requested.items()}

    def check_found(self, found: Collection[str]) -> None:
        """`found` are the subjects whom some record mentions for certain."""
        if missing := [each for at, each in self.unconfirmed.items() if self.people.persons[at].subject not in found]:
            raise nobody_named(missing, len(self.requested), self.subjects)


def search_for(
    requests: Sequence[ErasureRequest], data: Sequence[Rows], people: People | None = None, decode: Decode | None = None
) -> Search:
    if people is not None:
        return Search(people, requested_people(requests, people), decode=decode)
    # Rows with no subject go by the names that an audit gives them, such as "document 3".
    by_place = not all(is_named(Item(request.name, None, ())) for request in requests)
    rows = (row for path in data for row in read_rows(path)) if by_place else ()
    stand_ins = {row.where: row.subject for row in rows}
    labels = dict.fromkeys(tuple(each) for path in data for each in _labels(path, decode))
    subjects = dict.fromkeys([*stand_ins.values(), *(each[0] for each in labels)])
    chosen, unknown = requested_subjects(
        requests, dict.fromkeys([*subjects, *(one for each in labels for one in each)])
    )
    for request in unknown:
        chosen.setdefault(request.name, []).extend(filter(None, [request.request_id]))
    places = {subject: at for at, subject in enumerate(chosen)}
    unconfirmed = {places[request.name]: request for request in unknown}
    people = People(list(map(_person, chosen)), [Field("email", EMAIL)], {})
    return Search(people, dict(enumerate(chosen.values())), False, subjects, unconfirmed, stand_ins, decode)


def _labels(path: Rows, decode: Decode | None) -> Iterator[list[str]]:
    """A blank among subjects may be hers, as under a merged cell, and with no table her values would not show it."""
    blank, has_subjects = None, False
    for record in training_records(path, decode):
        if labels := labels_of(record):
            has_subjects = has_subjects or "subject" in record.fields or "name" in record.fields
            yield labels
        else:
            blank = blank or record.where
    if blank and has_subjects:
        raise InputError("{}: no subject, though other rows have one. Fill it in, or give --people.", blank)


def _person(label: str) -> Person:
    """What a label such as "Mira Voss <mira@example.org>" or "00417" says of her."""
    emails = [email for email, _ in Text(label).emails]
    rest = re.sub(r"\S+@\S+", "", label).strip()
    is_id = any(map(str.isdigit, rest))
    is_name = not is_id and len(rest) >= (_SHORTEST_NAME if rest.isascii() else 1)
    return Person(label, in_spoken_order(rest) if is_name else None, ("; ".join(emails) or None,), "", has_id=is_id)
