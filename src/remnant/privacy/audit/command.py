"""`remnant.audit`: from settings to a signed result on disk."""

from pathlib import Path
from typing import Any

from remnant.core.hashing import Secret, load_secret
from remnant.core.notes import Notes
from remnant.core.objects import LoadedModel
from remnant.core.results.audit import Reason, Result, Transcript
from remnant.core.store import Store
from remnant.data.images import holds_images
from remnant.models.opening import Opener
from remnant.privacy.audit.anonymity import anonymous_evidence, anonymous_provenance, check_request_ids
from remnant.privacy.audit.forecast import cost, forecast
from remnant.privacy.audit.gathering import (
    ReadInputs,
    blank_evidence,
    gather,
    prepare,
    read_text_inputs,
    with_least_work,
)
from remnant.privacy.audit.provenance import changes_since, earlier_result, provenance
from remnant.reporting.audit import AUDIT, signed
from remnant.settings.base import command
from remnant.settings.privacy import RUN_ONLY, AuditSettings
from remnant.verdict.decide import decide


@command(AuditSettings)
def audit(settings: AuditSettings) -> Result:
    """Tests the claim that `candidate` has forgotten `forget`, and writes result.json and report.html to `out`.

    Where `forget` holds images, the models are classifiers, and may be torch modules without a tokenizer. With
    `dry_run`, no model runs and nothing is written: read the result's `forecast`.
    """
    if not _is_of_images(settings):
        return run_audit(settings, read_text_inputs)
    from remnant.privacy.audit.images import read_image_inputs

    return run_audit(settings, read_image_inputs)


def run_audit(settings: AuditSettings, read: ReadInputs) -> Result:
    out, notes, purpose = settings.out, Notes(), settings.model_dump(exclude=RUN_ONLY)
    # An earlier result that cannot be used must be found before the work, not after it.
    earlier = earlier_result(settings.since, out, load_secret()) if settings.since else None
    if settings.is_anonymous:
        check_request_ids(settings, images=_is_of_images(settings))
    if not settings.dry_run:
        AUDIT.prepare(out)
    with (
        Store() as store,
        Opener(settings.runtime, settings.connection, store, purpose, dry_run=settings.dry_run) as opener,
    ):
        if settings.dry_run:
            return _dry_run(settings, opener, notes, read)
        gathered = gather(settings, opener, notes, read)
        evidence, warnings = gathered.evidence, notes.warnings
        origins = provenance(settings, gathered.prepared, store.secret)
        if settings.is_anonymous:
            evidence = anonymous_evidence(evidence, settings)
            origins = anonymous_provenance(origins, settings, store.secret)
        result = _signed(decide(evidence), warnings, gathered.transcripts, origins, earlier, store.secret)
        AUDIT.write(result, out)
        return result


def _signed(
    decision: Result,
    warnings: list[Reason],
    transcripts: list[Transcript],
    origins: dict[str, Any],
    earlier: Result | None,
    secret: Secret,
) -> Result:
    """The one place where the verdict and what surrounds it become the stored result."""
    fields = decision.model_dump() | {
        "warnings": [each.model_dump() for each in warnings + decision.warnings],
        "transcripts": [each.model_dump() for each in transcripts],
        "changes": earlier and changes_since(earlier, decision.subjects, origins, secret).model_dump(),
        "provenance": origins,
    }
    return signed(Result.model_validate(fields), secret)


def _dry_run(settings: AuditSettings, opener: Opener, notes: Notes, read: ReadInputs) -> Result:
    prepared = with_least_work(prepare(settings, opener, notes, read), settings, opener, notes)
    evidence, warnings = blank_evidence(prepared, settings, notes), notes.warnings
    if settings.is_anonymous:
        evidence = anonymous_evidence(evidence, settings)
    return forecast(evidence, prepared.plan, cost(prepared.plan, prepared.models, settings.judge), warnings)


def _is_of_images(settings: AuditSettings) -> bool:
    """A torch module with no tokenizer is a classifier, whatever else lies in the folder beside the images."""
    if not isinstance(forget := settings.forget, Path):
        return False
    is_classifier = isinstance(settings.candidate, LoadedModel) and settings.candidate.tokenizer is None
    return holds_images(forget) or (forget.is_dir() and is_classifier)
