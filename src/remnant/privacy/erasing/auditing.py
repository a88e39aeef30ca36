"""An erasure's audit: of everyone who has rows, with what earlier audits showed of those who were erased before."""

from collections.abc import Mapping
from dataclasses import replace

from remnant.core import progress
from remnant.core.messages import say
from remnant.core.notes import Notes
from remnant.core.objects import RowsInMemory
from remnant.core.records import FEWEST_REFERENCES_FOR_DELETION, Claim, Panel
from remnant.core.results.audit import Result, Subject
from remnant.models.backend import Model
from remnant.models.opening import Opener
from remnant.privacy.anonymous.labels import refuse_telling_ids
from remnant.privacy.audit.command import run_audit
from remnant.privacy.audit.data import Data
from remnant.privacy.audit.gathering import read_text_inputs
from remnant.privacy.erasing.ledger import Folder
from remnant.privacy.erasing.removal import Case, Removal
from remnant.privacy.erasing.roster import Roster
from remnant.privacy.erasing.unaudited import nothing_to_test
from remnant.reporting.audit import AUDIT, signed
from remnant.settings.base import validated
from remnant.settings.privacy import AuditSettings, EraseSettings
from remnant.verdict.personal import own_verdict


class Auditor:
    def __init__(
        self, settings: EraseSettings, folder: Folder, roster: Roster, removal: Removal, candidate: str
    ) -> None:
        self._settings, self._folder, self._candidate = settings, folder, candidate
        self._cases = {at: case for at, case in removal.cases.items() if case.rows}
        self.claim: Claim = "deletion" if len(settings.references) >= FEWEST_REFERENCES_FOR_DELETION else "removal"
        if settings.anonymous:
            _check_request_ids(roster, removal.cases)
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


def _check_request_ids(roster: Roster, cases: Mapping[int, Case]) -> None:
    """The audit sees only her id, so her name and values are checked here."""
    named: dict[str, int] = {
        say("Request number {}", case.entry.number): at for at, case in cases.items() if case.request_id
    }
    persons = {where: roster.person(at) for where, at in named.items()}
    refuse_telling_ids(
        {where: cases[at].request_id or "" for where, at in named.items()},
        {where: person.name or person.subject for where, person in persons.items()},
        {where: [person.subject, *filter(None, person.values)] for where, person in persons.items()},
    )
