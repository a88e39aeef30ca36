"""`remnant.close` and `remnant.readmit`: what can become of a request once it has been carried out."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import date
from pathlib import Path

from remnant.core.errors import InputError
from remnant.core.files import write_json_lines
from remnant.core.runtime import Runtime
from remnant.core.store import purge_owned
from remnant.data.people.table import People
from remnant.data.shards import shards_of
from remnant.data.training_files import Decode
from remnant.models.decoding import decoding_with
from remnant.privacy.anonymity import follow
from remnant.privacy.erasing.erased_people import ErasedPeople, called, chosen, erased_people
from remnant.privacy.ledger import hashed_identifiers
from remnant.privacy.ledger.folder import FORGET_ROWS, Entry, Folder, Trail, opened
from remnant.privacy.ledger.hashed_identifiers import IdentifierHasher
from remnant.privacy.ledger.kept_rows import kept_rows, without_her
from remnant.privacy.splitting import review
from remnant.privacy.splitting.sorting import Sorting
from remnant.reporting.audit import AUDIT
from remnant.reporting.output import PAGE_FILE, STATEMENTS
from remnant.settings.base import command
from remnant.settings.privacy import CloseSettings, ReadmitSettings


@dataclass(frozen=True)
class Closing:
    """What still holds the people of the closed `requests`, which go by number.

    `files` counts the records that mention them, in each of the user's files that has any. `models` were trained before
    the request, or were found to hold them. `moved` counts the files and models that are no longer where they were.
    """

    requests: list[int]
    files: dict[str, int]
    models: list[str]
    moved: int


@command(CloseSettings)
def close(settings: CloseSettings) -> Closing:
    """Closes the requests of these ids, names or request ids, in a folder that `erase` wrote.

    Their rows go from the folder, their names and values from the rows of other requests, and their entries from the
    store. Keyed hashes stay, so that later runs still keep them out. So do the signed results, which hold no values.
    """
    with opened(settings.folder) as folder:
        entries = chosen(folder, settings.subjects, lambda entry: entry.closed)
        files, models = (
            _present(folder, folder.ledger.files),
            _present(folder, [each for e in entries for each in e.held_by]),
        )
        decode = decoding_with([settings.tokenizer, *_present(folder, folder.ledger.models)], Runtime())
        counts = _mentions(folder, entries, [Path(file) for file in files if file], decode) | _pages(folder, entries)
        others = [entry for entry in folder.ledger.entries if entry not in entries and folder.rows_of(entry).exists()]
        names = _only(folder, entries, [folder.rows_of(entry) for entry in others], decode)
        # Marked first, so that no later run saves her rows again if this one is killed.
        for entry in entries:
            entry.closed = entry.closed or date.today()
        folder.save()
        for other in others:
            rows = kept_rows(folder, other)
            for at, entry in names.entries.items():
                rows = [without_her(folder, row, other, entry, names.person(at).name) for row in rows]
            write_json_lines(folder.rows_of(other), rows)
        for entry in entries:
            folder.rows_of(entry).unlink(missing_ok=True)
        (folder.data / FORGET_ROWS).unlink(missing_ok=True)
        review.drop(
            folder.data / review.REVIEW, lambda subject: any(each in entries for each in called(folder, subject))
        )
        purge_scores(folder, entries)
    found = list(dict.fromkeys(filter(None, models)))
    return Closing([entry.number for entry in entries], counts, found, files.count(None) + models.count(None))


def purge_scores(folder: Folder, entries: Sequence[Entry]) -> None:
    if entries:
        purge_owned(frozenset().union(*(hashed_identifiers.of_entry(folder.secret, entry) for entry in entries)))


def _present(folder: Folder, trails: Sequence[Trail]) -> list[str | None]:
    return [follow(trail, Path.cwd(), folder.secret) for trail in trails]


def _only(folder: Folder, entries: Sequence[Entry], files: Sequence[Path], decode: Decode) -> ErasedPeople:
    hers = Folder(folder.path, folder.ledger.model_copy(update={"entries": list(entries), "kinds": {}}), folder.secret)
    return erased_people(hers, People([], [], {}), [], files, decode)


def _mentions(folder: Folder, entries: Sequence[Entry], files: Sequence[Path], decode: Decode) -> dict[str, int]:
    """With no table to tell her from a namesake, a bare name counts only in a record that was hers before."""
    counts = {}
    for file in files:
        try:
            search = _only(folder, entries, [file], decode).search
            count = sum(
                any(each.certain and each.reason != "name" for each in decision.mentions)
                or bool(search.removed_before(decision.record))
                for decision in Sorting(search, shards_of([file])).notable
            )
        except InputError as error:
            raise InputError(
                "{} Until it can be read or is gone, nobody can say whether it holds her.", error
            ) from error
        if count:
            counts[str(file)] = count
    return counts


def _pages(folder: Folder, entries: Sequence[Entry]) -> dict[str, int]:
    """The folder's own results that call her by her name. They are signed, so only the user may do away with them."""
    names = {hashed: mark for entry in entries for hashed, mark in entry.marks.items() if mark.kind == "name"}
    patterns = (AUDIT.file, PAGE_FILE, f"{STATEMENTS}/*.html")
    files = (file for pattern in patterns for start in ("", "earlier/*/") for file in folder.path.glob(start + pattern))
    marker = IdentifierHasher(folder.secret)
    return {str(file): 1 for file in files if marker.in_texts(names, file.read_text(encoding="utf-8").splitlines())}


@command(ReadmitSettings)
def readmit(settings: ReadmitSettings) -> list[int]:
    """Lets later runs of `erase` keep the new records of these people, and returns the numbers of their requests.

    The records that were removed for them stay out, and so does whatever is filed under an id that they no longer have.
    """
    with opened(settings.folder) as folder:
        entries = chosen(folder, settings.subjects, lambda entry: entry.readmitted)
        for entry in entries:
            entry.readmitted = entry.readmitted or date.today()
            # Until a table shows which id she has now, it may be any of them.
            entry.ids_in_use = sorted(hashed for hashed, mark in entry.marks.items() if mark.kind == "id")
        folder.save()
    return [entry.number for entry in entries]
