"""`remnant.close`: removing what remnant still keeps of a person, and saying what the user still keeps."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import date
from pathlib import Path

from remnant.core.errors import InputError, machine_faults
from remnant.core.files import Source
from remnant.core.store import purge_store
from remnant.data.people.table import People
from remnant.privacy.anonymous.trails import follow
from remnant.privacy.erasing.ledger import Entry, Folder, Trail, opened
from remnant.privacy.erasing.removal import FORGET_ROWS
from remnant.privacy.erasing.roster import called, roster_of
from remnant.privacy.splitting import review
from remnant.privacy.splitting.fates import fates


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


def close(folder: Source, subjects: str | Sequence[str]) -> Closing:
    """Closes the requests of these ids, names or request ids, in a folder that `erase` wrote.

    Their rows go from the folder, and the store is emptied, since its entries do not say whose they are. Keyed hashes
    stay, so that later runs still keep them out. So do the signed results, which hold no values.
    """
    labels = [subjects] if isinstance(subjects, str) else list(map(str, subjects))
    if not labels:
        raise InputError("Say whose request to close, with --subject.")
    with machine_faults(), opened(Path(folder).expanduser()) as own:
        entries = list({(entry := _one(own, label, at)).number: entry for at, label in enumerate(labels, 1)}.values())
        files, models = _present(own, own.ledger.files), _present(own, [each for e in entries for each in e.held_by])
        counts = _mentions(own, entries, [Path(file) for file in files if file])
        # Marked first, so that no later run saves her rows again if this one is killed.
        for entry in entries:
            entry.closed = entry.closed or date.today()
        own.save()
        for entry in entries:
            own.rows_of(entry).unlink(missing_ok=True)
        (own.data / FORGET_ROWS).unlink(missing_ok=True)
        review.drop(own.data / review.REVIEW, lambda subject: any(each in entries for each in called(own, subject)))
        purge_store()
    found = list(dict.fromkeys(filter(None, models)))
    return Closing([entry.number for entry in entries], counts, found, files.count(None) + models.count(None))


def _one(folder: Folder, label: str, number: int) -> Entry:
    found = called(folder, label)
    if len(found) != 1:
        problem = f"fits {len(found)} requests" if found else "fits no request"
        raise InputError(
            f"--subject number {number} {problem} in {folder.path}. Give her id, or the number of her statement, "
            "as in 'request 3'."
        )
    return found[0]


def _present(folder: Folder, trails: Sequence[Trail]) -> list[str | None]:
    return [follow(trail, Path.cwd(), folder.secret) for trail in trails]


def _mentions(folder: Folder, entries: Sequence[Entry], files: Sequence[Path]) -> dict[str, int]:
    """With no table to tell her from a namesake, a bare name counts only in a record that was hers before."""
    hers = Folder(folder.path, folder.ledger.model_copy(update={"entries": list(entries), "kinds": {}}), folder.secret)
    records, counts = {record for entry in entries for record in entry.rows}, {}
    for file in files:
        try:
            search = roster_of(hers, People([], [], {}), [], [file]).search
            count = sum(
                any(each.certain and each.reason != "name" for each in fate.mentions)
                or folder.hash("record", fate.record.all_text()) in records
                for fate in fates(search, [file])
            )
        except InputError as error:
            raise InputError(
                f"{error} Until it can be read or is gone, nobody can say whether it holds her."
            ) from error
        if count:
            counts[str(file)] = count
    return counts
