"""`remnant.erase`: from requests to retained data, a new model, its audit and a statement for each request."""

from collections.abc import Sequence
from pathlib import Path

from remnant.core import progress
from remnant.core.errors import InputError
from remnant.core.keys import signing_key
from remnant.core.results.audit import Result
from remnant.data.people.table import read_people
from remnant.data.requests import requests_from
from remnant.models.decoding import decoding_with
from remnant.privacy.erasing import plan
from remnant.privacy.erasing.auditing import Auditor
from remnant.privacy.erasing.closing import purge_scores
from remnant.privacy.erasing.ledger import Folder, opened
from remnant.privacy.erasing.removal import FORGET_ROWS, publish, remove
from remnant.privacy.erasing.retraining import Retraining, data_hash
from remnant.privacy.erasing.roster import Roster, roster_of
from remnant.privacy.erasing.statements import set_aside, write_statements
from remnant.privacy.erasing.unaudited import nothing_to_test, stopped
from remnant.reporting.audit import AUDIT
from remnant.settings.base import command
from remnant.settings.privacy import EraseSettings


@command(EraseSettings)
def erase(settings: EraseSettings) -> Result:
    """Takes the requested people out of `data`, gets a model without them, audits it and writes the evidence to `out`.

    The model is the `candidate`, or comes from the command `train_with`, or else remnant trains it from `base`.
    Either training is watched. Everyone whom `out` has erased before is kept out and audited too. The same call again
    resumes an interrupted run.
    """
    with progress.warning_once():
        retraining = Retraining.chosen(settings)
        _check_files([each for each in settings.files if isinstance(each, Path)], settings.out)
        table = read_people(settings.people, settings.kinds)
        progress.note("{}", table.assumed())
        asked = settings.requests or settings.subjects
        wanted = requests_from(asked, table) if asked else []
        with opened(settings.out, create=True) as folder:
            if not wanted and not folder.ledger.entries:
                raise InputError("Nobody is to be erased. Give --requests or --subject.")
            AUDIT.prepare(settings.out)
            signing_key()
            decode = decoding_with([settings.original, settings.base, settings.candidate], settings.runtime)
            return _erase(settings, folder, roster_of(folder, table, wanted, settings.files, decode), retraining)


def _check_files(files: Sequence[Path], out: Path) -> None:
    for file in files:
        if file.is_fifo():
            raise InputError("{} is a pipe, and the data is read several times. Save it in a file first.", file)
        if file.resolve().is_relative_to(out.resolve() / "data") or out.resolve().is_relative_to(file.resolve()):
            raise InputError(
                "The erasure would write over {} or into it. Copy it elsewhere, or choose another --out.", file
            )


def _erase(settings: EraseSettings, folder: Folder, roster: Roster, retraining: Retraining) -> Result:
    removal = remove(folder, roster, settings.files)
    if not removal.sorting.retained:
        raise InputError("Every record would be removed, so a model would have nothing to learn. Add other data.")
    cases, candidate = removal.cases, retraining.destination(folder)
    auditor = Auditor(settings, folder, roster, removal, candidate)
    plan.say_what_goes(folder, roster, removal, anonymous=settings.anonymous)
    forecast = auditor.forecast()
    plan.say_what_it_costs(retraining.made_by, forecast)
    if settings.dry_run:
        return forecast or nothing_to_test(folder, auditor.claim)

    _remember(settings, folder, roster, candidate)
    entries = [entry.number for entry in folder.ledger.entries]
    set_aside(folder, folder.hash(entries, candidate, settings.original, data_hash(folder, folder.unfinished)))
    try:
        publish(folder, removal)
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
