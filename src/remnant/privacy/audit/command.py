"""`remnant.audit`: from settings to a sealed result on disk."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from remnant.core.errors import machine_faults
from remnant.core.files import Source
from remnant.core.hashing import Secret, load_secret
from remnant.core.notes import Notes
from remnant.core.records import Claim
from remnant.core.results.audit import Reason, Result, Transcript
from remnant.core.settings import RUN_ONLY, AuditSettings, audit_settings
from remnant.core.store import Store
from remnant.data.images import holds_images
from remnant.models.opening import Opener
from remnant.privacy.audit.anonymity import names_hidden, pseudonyms
from remnant.privacy.audit.changes import changes_since, earlier_result
from remnant.privacy.audit.cost import cost
from remnant.privacy.audit.forecast import forecast
from remnant.privacy.audit.gathering import ReadInputs, blank_evidence, gather, prepare, read_text_inputs
from remnant.privacy.audit.provenance import provenance, seal
from remnant.reporting.audit import AUDIT
from remnant.verdict.decide import decide

if TYPE_CHECKING:
    from torch.nn import Module


def audit(
    file: Source | None = None,
    *,
    candidate: "Source | Module | None" = None,
    original: "Source | Module | None" = None,
    references: "Sequence[Source | Module] | None" = None,
    base: Source | None = None,
    forget: Source | None = None,
    retain: Source | None = None,
    holdout: Source | None = None,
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
    be torch modules. With `dry_run`, no model runs and nothing is written: read the result's `forecast`.
    Raises InputError for bad input and RunError for a failed run.
    """
    models = {"candidate": candidate, "original": original, "references": references, "base": base}
    data = {"forget": forget, "retain": retain, "holdout": holdout}
    options = {"claim": claim, "attacks": attacks, "show_text": show_text, "seed": seed, "out": out}
    names, modules = _name_modules(models)
    checked = audit_settings(None if file is None else Path(file), names | data | options | settings)
    images = bool(modules or (checked.forget and holds_images(Path(checked.forget).expanduser())))
    with names_hidden(checked, images=images), machine_faults():
        if not images:
            return run_audit(checked, read_text_inputs)
        from remnant.privacy.audit.images import read_image_inputs

        return run_audit(checked, partial(read_image_inputs, modules=modules))


def run_audit(settings: AuditSettings, read: ReadInputs) -> Result:
    out, notes, purpose = Path(settings.out).expanduser(), Notes(), settings.model_dump(exclude=RUN_ONLY)
    # An earlier result that cannot be used must be found before the work, not after it.
    earlier = earlier_result(settings.since, out, load_secret()) if settings.since else None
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
            names = pseudonyms(settings, evidence.forget.subjects)
            evidence, warnings = names.in_evidence(evidence), names.in_reasons(warnings)
            origins = names.in_provenance(origins)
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
    return Result.model_validate(fields | {"provenance": origins | {"seal": seal(fields, secret)}})


def _dry_run(settings: AuditSettings, opener: Opener, notes: Notes, read: ReadInputs) -> Result:
    prepared = prepare(settings, opener, notes, read)
    evidence, warnings = blank_evidence(prepared, settings, opener, notes), notes.warnings
    if settings.is_anonymous:
        names = pseudonyms(settings, evidence.forget.subjects)
        evidence, warnings = names.in_evidence(evidence), names.in_reasons(warnings)
    return forecast(evidence, prepared.plan, cost(prepared.plan, prepared.models, settings.judge, timed=True), warnings)


def _name_modules(models: dict[str, Any]) -> tuple[dict[str, Any], dict[str, Any]]:
    """Settings hold names, so a model that is given as an object gets one. Also returns the objects by name."""
    modules: dict[str, Any] = {}

    def named(model: Any) -> Any:
        if not hasattr(model, "state_dict"):
            return model
        modules[name := f"<{type(model).__name__} {len(modules) + 1}>"] = model
        return name

    listed = {
        role: list(map(named, given)) if isinstance(given, list | tuple) else named(given)
        for role, given in models.items()
    }
    return listed, modules
