"""`remnant.audit`: the one place that joins an audit's stages."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from remnant.core.errors import machine_faults
from remnant.core.files import Source
from remnant.core.hashing import load_secret
from remnant.core.notes import Notes
from remnant.core.records import Claim
from remnant.core.results.audit import Result
from remnant.core.settings import RUN_ONLY, AuditSettings, audit_settings
from remnant.core.store import Store
from remnant.data.images import holds_images
from remnant.models.opening import Opener
from remnant.privacy.audit.anonymity import names_hidden
from remnant.privacy.audit.changes import earlier_result
from remnant.privacy.audit.conclusion import conclude
from remnant.privacy.audit.gathering import dry_run, gather
from remnant.privacy.audit.provenance import provenance
from remnant.reporting.audit import prepare_folder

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
        # An earlier result that cannot be used must be found before the work, not after it.
        earlier_result(checked, load_secret())
        if not images:
            return _run(checked)
        from remnant.privacy.audit.classifiers import audit_classifiers

        return audit_classifiers(checked, modules)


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


def _run(settings: AuditSettings) -> Result:
    if not settings.dry_run:
        prepare_folder(Path(settings.out).expanduser())
    notes, purpose = Notes(), settings.model_dump(exclude=RUN_ONLY)
    with (
        Store() as store,
        Opener(settings.runtime, settings.connection, store, purpose, dry_run=settings.dry_run) as opener,
    ):
        if settings.dry_run:
            return dry_run(settings, opener, notes)
        gathered = gather(settings, opener, notes)
        origins = provenance(settings, gathered, store.secret)
        return conclude(gathered.evidence, settings, notes, origins, store.secret, gathered.transcripts)
