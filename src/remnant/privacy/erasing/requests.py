"""Telling a request that a folder has carried out from a new one, and finding one by what the user calls it."""

from collections.abc import Callable, Mapping, Sequence

from remnant.core.errors import InputError
from remnant.core.messages import as_ours, say
from remnant.data.people.table import People
from remnant.data.requests import ErasureRequest, requested_people
from remnant.kinds.keys import loosely
from remnant.privacy.erasing.ledger import Entry, Folder
from remnant.privacy.erasing.marks import Marker


def called(folder: Folder, label: str) -> list[Entry]:
    """The entries with this id, name, email address, request id or number, as in "request 3"."""
    hashed, emails = folder.hash("label", loosely(label)), Marker(folder.secret).marks_of_cells([("email", "", label)])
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
