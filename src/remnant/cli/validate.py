"""`remnant validate`."""

from pathlib import Path
from typing import Annotated, Any

import remnant
from remnant.cli import options as shared
from remnant.cli.options import option
from remnant.cli.report import show_page
from remnant.report.validation import validation_summary

_OWN, _AS_USUAL = "Your own setting", "As in train and audit"


@shared.with_flags(shared.RUNTIME_FLAGS)
def validate(
    model: Annotated[
        str | None, option("The model to fine-tune. Default: a tiny blank one.", panel=_OWN, metavar="M")
    ] = None,
    forget: Annotated[str | None, option("Default: generated people.", panel=_OWN, metavar="F")] = None,
    retain: Annotated[str | None, option("Rows that every model is trained on.", panel=_OWN, metavar="F")] = None,
    holdout: Annotated[str | None, option("Similar rows that no model is trained on.", panel=_OWN, metavar="F")] = None,
    rows_per_subject: shared.RowsPerSubject = None,
    world: Annotated[
        str | None, option("Generated people: facts (default), or details, which is harder and downloads a base model.")
    ] = None,
    alone: Annotated[
        int | None, option("Audit this many forget subjects one at a time, in place of all at once.")
    ] = None,
    subjects: Annotated[int | None, option("Generated people to forget. Default: 20.")] = None,
    retrains: Annotated[
        int | None, option("Honest retrains: candidates, and each other's references. Default: 8; for details, 4.")
    ] = None,
    references: Annotated[str | None, option("Numbers of references to try. Default: 3,5; for details, 0,3.")] = None,
    draws: Annotated[int | None, option("Sets of references for each candidate and number. Default: 4.")] = None,
    candidates: Annotated[
        str | None, option("Besides the retrains: all (default), none, honest, methods, or names.")
    ] = None,
    epochs: Annotated[int | None, option("Of training.", panel=_AS_USUAL)] = None,
    lr: Annotated[float | None, option("Of training.", panel=_AS_USUAL)] = None,
    batch_size: Annotated[int | None, option("Of training.", panel=_AS_USUAL)] = None,
    attacks: shared.Attacks = None,
    tolerance: Annotated[float | None, option("Of the audits.", panel=_AS_USUAL)] = None,
    prompts_per_suite: Annotated[int | None, option("Of the audits.", panel=_AS_USUAL)] = None,
    samples: Annotated[int | None, option("Of the audits.", panel=_AS_USUAL)] = None,
    relearn_steps: Annotated[int | None, option("Of the audits.", panel=_AS_USUAL)] = None,
    sealed: shared.Sealed = None,
    seed: shared.Seed = None,
    out: Annotated[
        str | None, option("Folder for models and results. Default: remnant-validation.", metavar="DIR")
    ] = None,
    **flags: Any,
) -> None:
    """Build honest retrains and impostors, audit each, and report how often the verdict is wrong."""
    validation = remnant.validate(**shared.arguments(locals()))
    show_page(validation_summary(validation), Path(validation.provenance["settings"]["out"]))
