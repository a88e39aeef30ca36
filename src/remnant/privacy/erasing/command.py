"""`remnant.erase`: from requests to retained data, a new model, its audit and a statement for each request."""

from collections.abc import Sequence
from pathlib import Path

from remnant.core import progress
from remnant.core.errors import InputError
from remnant.core.messages import as_ours, joined, say
from remnant.core.results.audit import Result
from remnant.core.signatures import signing_key
from remnant.data.people.table import read_people
from remnant.data.requests import requests_from
from remnant.data.shards import shard_workers, shards_of
from remnant.models.decoding import decoding_with
from remnant.privacy.erasing.auditing import Auditor, nothing_to_test, stopped
from remnant.privacy.erasing.closing import purge_scores
from remnant.privacy.erasing.erased_people import ErasedPeople, erased_people, learn_new_kinds
from remnant.privacy.erasing.removal import Removal, publish, remove
from remnant.privacy.erasing.retraining import Retraining, data_hash
from remnant.privacy.erasing.statements import Sender, set_aside, write_statements
from remnant.privacy.ledger.folder import FORGET_ROWS, Folder, opened
from remnant.privacy.splitting.review import REVIEW
from remnant.reporting.audit import AUDIT
from remnant.reporting.statement import Making
from remnant.reporting.translation import language_named
from remnant.settings.base import command
from remnant.settings.controller import read_controller
from remnant.settings.privacy import EraseSettings
from remnant.verdict.wording import counted

_TRAINING = {
    "supplied": "no training, since the new model is given",
    "command": "one training by your command",
    "remnant": "one training by remnant",
}


def say_what_goes(folder: Folder, erased: ErasedPeople, removal: Removal, *, anonymous: bool) -> None:
    sorting = removal.sorting
    progress.note(
        "To remove: {}. To keep: {}.",
        as_ours(counted(sorting.count("forget"), "record")),
        as_ours(counted(sorting.retained, "record")),
    )
    for at, case in removal.cases.items():
        entry, is_new = case.entry, case.entry.number in erased.new
        subject = erased.person(at).subject
        who = say(
            "Request number {}{}", entry.number, ("" if anonymous or subject == entry.label else say(" ({})", subject))
        )
        places = joined(", ", (say("{} in {}", count, file) for file, count in case.removed.items()))
        if places:
            progress.note(
                "  {}: {}{}", who, places, ("" if anonymous else say("; with {}", ", ".join(case.fields) or "no value"))
            )
        elif is_new:
            progress.warn("{} is in none of the data. Check that you gave every training file.", who)
        if case.unseen and not is_new:
            progress.warn(
                "{} was erased before, and has come back in {}. They are kept out of training. Find out where they "
                "come from.",
                who,
                as_ours(counted(case.unseen, "new record")),
            )
        if at in erased.signed_up_again:
            progress.warn(
                "{} was erased before, and is in the table under a new id. Both are kept out. If she has agreed to "
                "training again, say so with `remnant readmit`.",
                who,
            )
    sorting.say_what_was_missed()
    if removal.to_review:
        progress.warn(
            "{} lists {}. To overrule one, change its decision and run the same command again.",
            folder.data / REVIEW,
            as_ours(counted(removal.to_review, "doubtful record")),
        )


def say_what_it_costs(made_by: Making, forecast: Result | None) -> None:
    costs = forecast and forecast.forecast
    audit = f"an audit of {costs.work}" if costs else "no audit, since nobody has any rows"
    progress.note("Cost: {}, and {}.", as_ours(_TRAINING[made_by]), as_ours(audit))
    if costs and costs.memory:
        progress.note("{}", as_ours(str(costs.memory)))
    for reason in forecast.reasons[:1] if forecast and costs and not costs.can_support else ():
        progress.warn("the audit will not be able to confirm the erasure. {}", as_ours(reason.message))


@command(EraseSettings)
def erase(settings: EraseSettings) -> Result:
    """Takes the requested people out of `data`, gets a model without them, audits it and writes the evidence to `out`.

    The model is the `candidate`, or comes from the command `train_with`, or else remnant trains it from `base`.
    Either training is watched. Everyone whom `out` has erased before is kept out and audited too. The same call again
    resumes an interrupted run.
    """
    with progress.warning_once():
        retraining = Retraining.chosen(settings)
        controller = read_controller(settings.controller) if settings.controller else None
        sender = Sender(language_named(settings.language), controller)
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
            learn_new_kinds(folder, table, settings.people)
            decode = decoding_with([settings.original, settings.base, settings.candidate], settings.runtime)
            erased = erased_people(folder, table, wanted, settings.files, decode)
            return _erase(settings, folder, erased, retraining, sender)


def _check_files(files: Sequence[Path], out: Path) -> None:
    for file in files:
        if file.is_fifo():
            raise InputError("{} is a pipe, and the data is read several times. Save it in a file first.", file)
        if file.resolve().is_relative_to(out.resolve() / "data") or out.resolve().is_relative_to(file.resolve()):
            raise InputError(
                "The erasure would write over {} or into it. Copy it elsewhere, or choose another --out.", file
            )


def _erase(
    settings: EraseSettings, folder: Folder, erased: ErasedPeople, retraining: Retraining, sender: Sender
) -> Result:
    shards = shards_of(settings.files)
    with shard_workers(shards, settings.ray, settings.workers) as workers:
        removal = remove(folder, erased, shards, workers)
    if not removal.sorting.retained:
        raise InputError("Every record would be removed, so a model would have nothing to learn. Add other data.")
    cases, candidate = removal.cases, retraining.destination(folder)
    auditor = Auditor(settings, folder, erased, removal, candidate)
    say_what_goes(folder, erased, removal, anonymous=settings.anonymous)
    forecast = auditor.forecast()
    say_what_it_costs(retraining.made_by, forecast)
    if settings.dry_run:
        return forecast or nothing_to_test(folder, auditor.claim)

    _remember(settings, folder, erased, candidate)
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
    write_statements(
        folder, erased, cases, audited, result, settings.files, made_by=made_by, anonymous=anonymous, sender=sender
    )
    return result


def _remember(settings: EraseSettings, folder: Folder, erased: ErasedPeople, candidate: str) -> None:
    """Every model from before a request may hold its subject."""
    ledger = folder.ledger
    folder.remember(ledger.files, settings.people, *settings.data, *filter(None, [settings.requests]))
    folder.remember(ledger.models, *filter(None, [settings.original]))
    # A training that failed may have left checkpoints.
    made = (folder.model(number + 1) for number in range(len(ledger.trainings)))
    folder.remember(ledger.models, *(str(each) for each in made if each.exists() and str(each) != candidate))
    for entry in ledger.entries:
        if entry.number in erased.new:
            entry.held_by = list(ledger.models)
        elif settings.original and not entry.shown:
            folder.remember(entry.held_by, settings.original)
