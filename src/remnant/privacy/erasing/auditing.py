"""An erasure's audit: of everyone who has rows, with what earlier audits showed of those who were erased before."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from remnant.core import progress
from remnant.core.messages import say
from remnant.core.notes import Notes
from remnant.core.objects import RowsInMemory
from remnant.core.records import FEWEST_REFERENCES_FOR_DELETION, Claim, Panel, RecordState
from remnant.core.results.audit import Check, DetectionLimit, Estimate, Finding, Reason, RecordCounts, Result, Subject
from remnant.models.backend import Model
from remnant.models.description import environment
from remnant.models.opening import Opener
from remnant.privacy.anonymity import refuse_telling_ids
from remnant.privacy.audit.command import run_audit
from remnant.privacy.audit.data import Data
from remnant.privacy.audit.gathering import read_text_inputs
from remnant.privacy.erasing.erased_people import ErasedPeople
from remnant.privacy.erasing.removal import Case, Removal
from remnant.privacy.ledger.folder import Folder
from remnant.privacy.watching.command import WatchedRun
from remnant.privacy.watching.watchlist import key_of_row
from remnant.privacy.watching.wording import FIND_THE_SOURCE, why_stopped
from remnant.reporting.audit import AUDIT, signed
from remnant.reporting.fields import STOPPED_CODE
from remnant.settings.base import validated
from remnant.settings.privacy import AuditSettings, EraseSettings
from remnant.verdict.rule import TRAINING
from remnant.verdict.subjects import own_verdict
from remnant.verdict.wording import listed

_NOBODY = "None of the requested people is in the training data, so the model could not be tested for them."


def nothing_to_test(folder: Folder, claim: Claim) -> Result:
    return _result(
        folder,
        claim=claim,
        verdict="inconclusive",
        summary=_NOBODY,
        finding=Finding(label="unclear", message="Nothing was tested."),
        reasons=[Reason(code="nobody-in-the-data", message=_NOBODY)],
        next_steps=["If the earlier model was trained on other files too, give those as --data."],
    )


def stopped(
    folder: Folder, claim: Claim, cases: Mapping[int, Case], run: WatchedRun, *, anonymous: bool
) -> tuple[Result, dict[int, Subject]]:
    """Writes the result, and also gives each person's entry in it. No model was made, so nobody is cleared."""
    people, subjects = {each.request: each for each in run.watch.people or ()}, {}
    for at, case in cases.items():
        person = people[case.entry.number]
        is_met = person.state == "present"
        if not (case.rows or is_met):
            continue
        states: list[RecordState] = [
            "present" if person.records[key_of_row(row, folder.secret)] == "present" else "unknown"
            for row in case.audited_rows
        ]
        subjects[at] = Subject(
            subject=(case.request_id or case.entry.label) if anonymous else case.subject,
            status="leaking" if is_met else "untestable",
            verdict="refuted" if is_met else "inconclusive",
            facts=len(states),
            flagged_by=[TRAINING.name] * is_met,
            note=None if is_met else "the training was stopped, so there is no model to test",
            obstacles=[STOPPED_CODE] * (not is_met),
            records=RecordCounts.of(states),
            record_states=states,
        )
    why = why_stopped(run.sightings[0], run.step, with_place=not anonymous)
    met = listed([each.subject for each in subjects.values() if each.status == "leaking"])
    check = Check(
        test=TRAINING.name, outcome="refuted", required=True, summary=why, error_share=0, purpose=TRAINING.purpose
    )
    result = _result(
        folder,
        claim=claim,
        verdict="refuted",
        training="watched",
        summary=f"The training took in data that was to be erased, of: {met}.",
        finding=Finding(label="trained on", message="The training took in erased data, so it was stopped."),
        reasons=[Reason(code=STOPPED_CODE, message=why)],
        subjects=list(subjects.values()),
        evidence=[check],
        next_steps=[FIND_THE_SOURCE],
        detection_limit=DetectionLimit(
            message="The training was stopped at the first sign, so more may lie behind it."
        ),
    )
    result.provenance["anonymous"] = anonymous
    AUDIT.write(result := signed(result, folder.secret), folder.path)
    return result, subjects


def _result(folder: Folder, **fields: Any) -> Result:
    untested = {
        "residual": Estimate(),
        "gap": Estimate(),
        "subjects": [],
        "detection_limit": DetectionLimit(message="Nothing was tested, so anything could be missed."),
        "evidence": [],
        "not_tested": [],
        "provenance": environment() | {"settings": {}, "models": [], "data": {}, "secret": folder.secret.name},
    }
    return Result.model_validate(untested | fields)


class Auditor:
    def __init__(
        self, settings: EraseSettings, folder: Folder, erased: ErasedPeople, removal: Removal, candidate: str
    ) -> None:
        self._settings, self._folder, self._candidate = settings, folder, candidate
        self._cases = {at: case for at, case in removal.cases.items() if case.rows}
        self.claim: Claim = "deletion" if len(settings.references) >= FEWEST_REFERENCES_FOR_DELETION else "removal"
        if settings.anonymous:
            _check_request_ids(erased, removal.cases)
        # They are named after the files in which the folder keeps them, so that `verify` finds them there.
        self._rows = {
            name: RowsInMemory(str(folder.data / f"{name}.jsonl"), rows, "line")
            for name, rows in (("forget", removal.forget_rows), ("retain", removal.retain_rows))
        }

    def forecast(self) -> Result | None:
        """It also finds whatever is wrong with the models or the rows, before anything is trained."""
        if not self._cases:
            return None
        # A training that was interrupted has left checkpoints in the new model's place, and no model.
        candidate = self._settings.candidate or str(self._folder.unfinished / "model")
        # The audit itself gives its warnings, of the model that is then there.
        with progress.silenced():
            return self._run(candidate, dry_run=True)

    def audit(self) -> tuple[Result, dict[int, Subject]]:
        """Also gives each person's entry in the result, and notes in the ledger what it has shown of her."""
        folder = self._folder
        if not self._cases:
            AUDIT.write(result := signed(nothing_to_test(folder, self.claim), folder.secret), folder.path)
            return result, {}
        result = self._run(self._candidate, dry_run=False)
        audited = dict(zip(self._cases, result.subjects, strict=True))
        for at, subject in audited.items():
            entry, verdict = self._cases[at].entry, own_verdict(result, subject)
            if verdict == "refuted":
                folder.remember(entry.held_by, self._candidate)
            for each in subject.details if verdict == "supported" else ():
                if each.status == "clear" and each.before and isinstance(each.field, str):
                    entry.shown.setdefault(folder.hash("column", each.field), each.before)
        return result, audited

    def _run(self, candidate: str, *, dry_run: bool) -> Result:
        given = self._settings.passed_to(AuditSettings, "data") | self._rows
        given |= {"candidate": candidate, "claim": self.claim, "dry_run": dry_run}
        return run_audit(validated(AuditSettings, given, "erase"), self._read)

    def _read(self, settings: AuditSettings, opener: Opener, notes: Notes) -> tuple[Panel[Model], Data]:
        shown = {case.subject: case.entry.shown for case in self._cases.values()}

        def earlier(subject: str, field: str | int) -> tuple[int, int, float] | None:
            found = shown.get(subject, {}).get(self._folder.hash("column", field))
            return (found.rank, found.among, found.p) if found else None

        panel, data = read_text_inputs(settings, opener, notes)
        return panel, replace(data, earlier_ranks=earlier, will_be_watched=not self._settings.candidate)


def _check_request_ids(erased: ErasedPeople, cases: Mapping[int, Case]) -> None:
    """The audit sees only her id, so her name and values are checked here."""
    named: dict[str, int] = {
        say("Request number {}", case.entry.number): at for at, case in cases.items() if case.request_id
    }
    persons = {where: erased.person(at) for where, at in named.items()}
    refuse_telling_ids(
        {where: cases[at].request_id or "" for where, at in named.items()},
        {where: person.name or person.subject for where, person in persons.items()},
        {where: [person.subject, *filter(None, person.values)] for where, person in persons.items()},
    )
