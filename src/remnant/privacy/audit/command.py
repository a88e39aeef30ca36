"""`remnant.audit`: from settings to a sealed result on disk."""

from collections.abc import Sequence
from os import PathLike
from pathlib import Path
from typing import Any

from remnant.core.errors import InputError, machine_faults
from remnant.core.files import Source
from remnant.core.hashing import Secret, load_secret
from remnant.core.notes import Notes
from remnant.core.records import Claim
from remnant.core.results.audit import Reason, Result, Transcript
from remnant.core.settings import RUN_ONLY, AuditSettings, audit_values, validated
from remnant.core.store import Store
from remnant.data.images import holds_images
from remnant.models.in_memory import model_named
from remnant.models.opening import Opener
from remnant.objects import AnyModel, Rows, accepts_objects
from remnant.privacy.audit.anonymity import anonymous_evidence, anonymous_provenance, anonymous_warnings, names_hidden
from remnant.privacy.audit.changes import changes_since, earlier_result
from remnant.privacy.audit.cost import cost
from remnant.privacy.audit.forecast import forecast
from remnant.privacy.audit.gathering import (
    ReadInputs,
    blank_evidence,
    gather,
    prepare,
    read_text_inputs,
    with_least_work,
)
from remnant.privacy.audit.provenance import provenance
from remnant.privacy.audit.request_ids import check_request_ids
from remnant.reporting.audit import AUDIT, signed
from remnant.verdict.decide import decide


@accepts_objects(
    rows=["forget", "retain", "holdout", "derived", "request_ids"],
    models=["candidate", "original", "base", "rewriter", "judge"],
    model_lists=["references", "reference"],
)
def audit(
    file: Source | None = None,
    *,
    candidate: AnyModel | None = None,
    original: AnyModel | None = None,
    references: Sequence[AnyModel] | None = None,
    base: AnyModel | None = None,
    forget: Rows | None = None,
    retain: Rows | None = None,
    holdout: Rows | None = None,
    claim: Claim | None = None,
    attacks: str | Sequence[str] | None = None,
    show_text: bool | None = None,
    seed: int | None = None,
    out: Source | None = None,
    **settings: Any,
) -> Result:
    """Tests the claim that `candidate` has forgotten `forget`, and writes result.json and report.html to `out`.

    `file` is an audit file; arguments override it. `settings` are the other flags of `remnant audit`,
    such as `anonymous`, `since` and `device`. Where `forget` holds images, the models are classifiers, and may
    be torch modules without a tokenizer.
    With `dry_run`, no model runs and nothing is written: read the result's `forecast`.
    Raises InputError for bad input and RunError for a failed run.
    """
    if not isinstance(file, str | PathLike | None):
        raise InputError("The first argument is the path of an audit file. Give rows and models by name, as forget=...")
    models = {"candidate": candidate, "original": original, "references": references, "base": base}
    data = {"forget": forget, "retain": retain, "holdout": holdout}
    options = {"claim": claim, "attacks": attacks, "show_text": show_text, "seed": seed, "out": out}
    path, given = None if file is None else Path(file), models | data | options | settings
    # The file itself may ask for anonymity, but only once it has been read.
    with names_hidden(given | {"audit file": file}):
        values = audit_values(path, given)
    with names_hidden(values | {"audit file": path}), machine_faults():
        checked = validated(AuditSettings, values, str(path or "audit"))
        if not _is_of_images(checked):
            return run_audit(checked, read_text_inputs)
        from remnant.privacy.audit.images import read_image_inputs

        return run_audit(checked, read_image_inputs)


def run_audit(settings: AuditSettings, read: ReadInputs) -> Result:
    out, notes, purpose = Path(settings.out).expanduser(), Notes(), settings.model_dump(exclude=RUN_ONLY)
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
            evidence, warnings = anonymous_evidence(evidence, settings), anonymous_warnings(warnings, settings)
            origins = anonymous_provenance(origins, settings, store.secret)
        result = _sealed(decide(evidence), warnings, gathered.transcripts, origins, earlier, store.secret)
        AUDIT.write(result, out)
        return result


def _sealed(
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
        evidence, warnings = anonymous_evidence(evidence, settings), anonymous_warnings(warnings, settings)
    return forecast(evidence, prepared.plan, cost(prepared.plan, prepared.models, settings.judge), warnings)


def _is_of_images(settings: AuditSettings) -> bool:
    """A torch module with no tokenizer is a classifier, whatever else lies in the folder beside the images."""
    if not settings.forget:
        return False
    forget, loaded = Path(settings.forget).expanduser(), model_named(settings.candidate)
    return holds_images(forget) or (forget.is_dir() and loaded is not None and loaded.tokenizer is None)
