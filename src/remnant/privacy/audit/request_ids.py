"""What an anonymous audit calls each subject: her request id, or else a number."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from remnant.core import progress
from remnant.core.errors import InputError
from remnant.core.messages import say
from remnant.core.notes import Notes
from remnant.core.objects import Rows
from remnant.core.text import canonical
from remnant.data.images import read_images
from remnant.data.items import SUBJECT_NAMES
from remnant.data.rows import REQUEST_ID_NAMES
from remnant.data.tables.columns import Columns
from remnant.data.tables.reader import read_records
from remnant.privacy.anonymous.labels import kept_apart, refuse_telling_ids
from remnant.privacy.audit.data import read_files
from remnant.settings.privacy import AuditSettings

_NAMES = SUBJECT_NAMES | REQUEST_ID_NAMES
_IN_FORGET_FILE = Columns((("subject", "request_id"),), _NAMES)
# Beside questions and answers, these would more likely number the rows.
_IN_OWN_TABLE = replace(_IN_FORGET_FILE, other_names=_NAMES | {"request": "request_id", "id": "request_id"})

# By a subject's canonical name, her ids in order: one person can have asked twice.
Ids = dict[str, dict[str, None]]


def check_request_ids(settings: AuditSettings, *, images: bool) -> None:
    """Finds a missing or telling id before any work is done."""
    with progress.silenced():
        if not (ids := _read_ids(settings)):
            return
        answers = _answers(settings, images=images)
    labels = _labels(settings, list(answers), ids)
    places = {_place(settings, number): name for number, name in enumerate(answers, 1)}
    shown = {where: labels[name] for where, name in places.items()}
    refuse_telling_ids(shown, places, {where: answers[name] for where, name in places.items()})


def subject_labels(settings: AuditSettings, subjects: Sequence[str]) -> dict[str, str]:
    """Request ids, from their own table or else from the forget file. Without any, numbers in the input's order."""
    if ids := _read_ids(settings):
        return kept_apart(_labels(settings, subjects, ids))
    return {name: f"subject {number}" for number, name in enumerate(subjects, 1)}


def _labels(settings: AuditSettings, subjects: Sequence[str], ids: Ids) -> dict[str, str]:
    for number, name in enumerate(subjects, 1):
        if canonical(name) not in ids:
            raise InputError(
                "{} has no request id. Add one, with the name spelled as in the forget set.", _place(settings, number)
            )
    return {name: " + ".join(ids[canonical(name)]) for name in subjects}


def _place(settings: AuditSettings, number: int) -> str:
    return say(
        "{}: subject {} of the forget set, counting in its order,", settings.request_ids or settings.forget, number
    )


def _answers(settings: AuditSettings, *, images: bool) -> dict[str, list[str]]:
    if images and settings.forget:
        return {name: [] for name in read_images(Path(str(settings.forget)), 1, most=1).classes.tolist()}
    only_forget = settings.model_copy(update=dict.fromkeys(("retain", "holdout", "derived")))
    answers: dict[str, list[str]] = {}
    for row in read_files(only_forget, Notes()).get("forget", []):
        answers.setdefault(row.subject, []).extend(row.answers)
    return answers


def _read_ids(settings: AuditSettings) -> Ids:
    if settings.request_ids:
        if ids := _ids_in(settings.request_ids, _IN_OWN_TABLE):
            return ids
        raise InputError("{} has no request id. Fill in the table.", _place(settings, 1))
    with suppress(InputError), progress.silenced():
        return _ids_in(settings.forget, _IN_FORGET_FILE) if settings.forget else {}
    return {}


def _ids_in(file: Rows, columns: Columns) -> Ids:
    ids: Ids = {}
    for record in read_records(file, columns):
        if (subject := record.text("subject")) and (request := record.text("request_id")):
            ids.setdefault(canonical(subject), {})[" ".join(request.split())] = None
    return ids
