"""The result of an erasure that has no audit: nobody was in the data, or the training was stopped."""

from collections.abc import Mapping
from typing import Any

from remnant.core.records import Claim, RecordState
from remnant.core.results.audit import Check, DetectionLimit, Estimate, Finding, Reason, RecordCounts, Result, Subject
from remnant.models.description import environment
from remnant.privacy.erasing.ledger import Folder
from remnant.privacy.erasing.removal import Case
from remnant.privacy.watching.command import WatchedRun
from remnant.privacy.watching.watchlist import key_of_row
from remnant.privacy.watching.wording import FIND_THE_SOURCE, why_stopped
from remnant.reporting.audit import AUDIT, signed
from remnant.reporting.causes import STOPPED_CODE
from remnant.verdict.rule import TRAINING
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
