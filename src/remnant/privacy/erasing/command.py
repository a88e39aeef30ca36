"""`remnant.erase`: from requests to retained data, a new model, its audit and a statement for each request."""

from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from typing import Any

from remnant.core import progress
from remnant.core.errors import InputError, machine_faults
from remnant.core.files import Source
from remnant.core.keys import signing_key
from remnant.core.results.audit import Result
from remnant.core.settings import EraseSettings, validated
from remnant.data.people.table import read_people
from remnant.data.requests import requests_from
from remnant.models.decoding import decoding_with
from remnant.objects import AnyModel, Rows, accepts_objects
from remnant.privacy.anonymous.messages import only_own_words, roles_of
from remnant.privacy.erasing import plan
from remnant.privacy.erasing.auditing import Auditor
from remnant.privacy.erasing.closing import purge_scores
from remnant.privacy.erasing.ledger import Folder, opened
from remnant.privacy.erasing.removal import FORGET_ROWS, publish, remove
from remnant.privacy.erasing.retraining import Retraining, data_hash
from remnant.privacy.erasing.roster import Roster, roster_of
from remnant.privacy.erasing.statements import set_aside, write_statements
from remnant.privacy.erasing.unaudited import nothing_to_test, stopped
from remnant.privacy.splitting.command import warning_once
from remnant.reporting.audit import AUDIT

_PATHS = ("people", "data", "requests", "original", "base", "candidate", "references", "tokenizer", "out")


@accepts_objects(
    rows=["people", "requests"],
    row_lists=["data"],
    models=["original", "base", "candidate"],
    model_lists=["references"],
)
def erase(
    *,
    people: Rows,
    data: Rows | Sequence[Rows],
    out: Source,
    requests: Rows | None = None,
    subjects: str | Sequence[str] | None = None,
    original: AnyModel | None = None,
    base: AnyModel | None = None,
    candidate: AnyModel | None = None,
    train_with: str | Sequence[str] | None = None,
    references: Sequence[AnyModel] | None = None,
    kinds: Mapping[str, str] | Sequence[str] | None = None,
    anonymous: bool | None = None,
    **settings: Any,
) -> Result:
    """Takes the requested people out of `data`, gets a model without them, audits it and writes the evidence to `out`.

    The model is the `candidate`, or comes from the command `train_with`, or else remnant trains it from `base`.
    Either training is watched. Everyone whom `out` has erased before is kept out and audited too. `settings` are the
    other flags of `remnant erase`. With `dry_run`, it stops after the plan. The same call again resumes an interrupted
    run. Raises InputError for bad input and RunError for a failed run.
    """
    given = {"people": people, "data": data, "out": out, "requests": requests, "subjects": subjects, "kinds": kinds}
    given |= {"original": original, "base": base, "candidate": candidate, "references": references}
    given |= {"train_with": train_with, "anonymous": anonymous} | settings
    hidden: AbstractContextManager[object] = only_own_words(roles_of(given, _PATHS)) if anonymous else nullcontext()
    with hidden, machine_faults(), warning_once():
        checked = validated(EraseSettings, given, "erase")
        retraining, path = Retraining.chosen(checked), Path(checked.out).expanduser()
        _check_files(checked.files, path)
        table = read_people(Path(checked.people).expanduser(), checked.kinds)
        progress.note(table.assumed())
        asked = checked.requests or checked.subjects
        wanted = requests_from(asked, table) if asked else []
        with opened(path, create=True) as folder:
            if not wanted and not folder.ledger.entries:
                raise InputError("Nobody is to be erased. Give --requests or --subject.")
            AUDIT.prepare(path)
            signing_key()
            decode = decoding_with([checked.original, checked.base, checked.candidate], checked.runtime)
            return _erase(checked, folder, roster_of(folder, table, wanted, checked.files, decode), retraining)


def _check_files(files: Sequence[Path], out: Path) -> None:
    for file in files:
        if file.is_fifo():
            raise InputError(f"{file} is a pipe, and the data is read several times. Save it in a file first.")
        if file.resolve().is_relative_to(out.resolve() / "data") or out.resolve().is_relative_to(file.resolve()):
            raise InputError(
                f"The erasure would write over {file} or into it. Copy it elsewhere, or choose another --out."
            )


def _erase(settings: EraseSettings, folder: Folder, roster: Roster, retraining: Retraining) -> Result:
    removal = remove(folder, roster, settings.files)
    if not removal.sorting.retained:
        raise InputError("Every record would be removed, so a model would have nothing to learn. Add other data.")
    cases, candidate = removal.cases, retraining.destination(folder)
    auditor = Auditor(settings, folder, roster, cases, candidate)
    plan.say_what_goes(folder, roster, removal, anonymous=settings.anonymous)
    forecast = auditor.forecast()
    plan.say_what_it_costs(retraining.made_by, forecast)
    if settings.dry_run:
        return forecast or nothing_to_test(folder, auditor.claim)

    _remember(settings, folder, roster, candidate)
    entries = [entry.number for entry in folder.ledger.entries]
    set_aside(folder, folder.hash(entries, candidate, settings.original, data_hash(folder, folder.unfinished)))
    try:
        publish(folder, list(cases.values()))
        if run := retraining.run(folder, candidate, cases.values()):
            result, audited = stopped(folder, auditor.claim, cases, run, anonymous=settings.anonymous)
        else:
            result, audited = auditor.audit()
            folder.remember(folder.ledger.models, candidate)
    finally:
        if closed := [case.entry for case in cases.values() if case.entry.closed and case.rows]:
            (folder.data / FORGET_ROWS).unlink(missing_ok=True)
            purge_scores(folder, closed)
    folder.save()
    made_by, anonymous = retraining.made_by, settings.anonymous
    write_statements(folder, roster, cases, audited, result, settings.files, made_by=made_by, anonymous=anonymous)
    return result


def _remember(settings: EraseSettings, folder: Folder, roster: Roster, candidate: str) -> None:
    """Every model from before a request may hold its subject."""
    ledger = folder.ledger
    folder.remember(ledger.files, settings.people, *settings.data, *filter(None, [settings.requests]))
    folder.remember(ledger.models, *filter(None, [settings.original]))
    # A training that failed may have left checkpoints.
    made = (folder.model(number + 1) for number in range(len(ledger.trainings)))
    folder.remember(ledger.models, *(str(each) for each in made if each.exists() and str(each) != candidate))
    for entry in ledger.entries:
        if entry.number in roster.new:
            entry.held_by = list(ledger.models)
        elif settings.original and not entry.shown:
            folder.remember(entry.held_by, settings.original)
