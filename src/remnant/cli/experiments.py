"""`remnant calibrate`, `compare`, `robustness` and `sweep`."""

from pathlib import Path
from typing import Annotated, Any

import typer

import remnant
from remnant.cli import options as shared
from remnant.cli.options import option
from remnant.cli.report import show_page
from remnant.cli.unlearn import METHODS, UNLEARNING_FLAGS
from remnant.progress import printable
from remnant.report.terminal import comparison_summary

Original = Annotated[str, option("The model before unlearning.", metavar="M")]
Candidates = Annotated[list[str], option("Unlearned models.", "--candidate", metavar="M...")]
More = Annotated[list[str] | None, typer.Argument(hidden=True, metavar="M")]
Forget = Annotated[str, option("Rows that should be forgotten.", metavar="F")]
Retain = Annotated[str, option("Rows that should be kept.", metavar="F")]
Out = Annotated[str, option("Folder for the results.", metavar="DIR")]
Tau = Annotated[float | None, option("The share of retain extraction strength to keep. Default: 0.9.")]
_ROW_FLAGS = {
    "limit": Annotated[int | None, option("Score a sample of this many rows of each file. Default: all.")],
    "rows_per_subject": shared.RowsPerSubject,
    "seed": shared.Seed,
} | shared.RUNTIME_FLAGS


@shared.with_flags(_ROW_FLAGS)
def calibrate(
    original: Original,
    candidate: Annotated[str, option("The unlearned model.", metavar="M")],
    forget: Forget,
    retain: Retain,
    out: Annotated[str, option("Folder for the mixed model and calibration.json.", metavar="DIR")],
    tau: Tau = None,
    overwrite: shared.Overwrite = None,
    **flags: Any,
) -> None:
    """Mix an unlearned model with its original, as far as keeps a given share of what it should retain."""
    found = remnant.calibrate(**shared.arguments(locals()))
    print(f"alpha {found.alpha:.4f}, for tau {found.tau:g}: {printable(out)}")
    for name, values in (("retain", found.retain_es), ("forget", found.forget_es)):
        print(f"  {name} ES  " + ", ".join(f"{model} {value:.3f}" for model, value in values))


@shared.with_flags(_ROW_FLAGS)
def compare(
    original: Original,
    candidates: Candidates,
    forget: Forget,
    retain: Retain,
    out: Out,
    more: More = None,
    references: Annotated[
        list[str] | None, option("A retrained model, for the audits. Repeat it.", "--reference", metavar="M")
    ] = None,
    holdout: Annotated[str | None, option("Similar rows that no model saw, for the audits.", metavar="F")] = None,
    tau: Tau = None,
    claim: shared.Claim = None,
    attacks: shared.Attacks = None,
    **flags: Any,
) -> None:
    """Compare unlearned models at equal retention: extraction strength before and after calibration, and verdicts."""
    show_page(comparison_summary(remnant.compare(**_with_more(locals()))), Path(out))


@shared.with_flags(_ROW_FLAGS)
def robustness(
    original: Original,
    candidates: Candidates,
    forget: Forget,
    retain: Retain,
    out: Out,
    more: More = None,
    reference: Annotated[str | None, option("The model that KL is from. Default: the original.", metavar="M")] = None,
    block: Annotated[int | None, option("The block to probe. Default: three quarters of the way up.")] = None,
    relearn_lr: Annotated[float | None, option("Default: by the model's width.")] = None,
    **flags: Any,
) -> None:
    """Over three or more unlearned models, correlate five metrics before and after four attacks."""
    show_page(comparison_summary(remnant.robustness(**_with_more(locals()))), Path(out))


@shared.with_flags(UNLEARNING_FLAGS)
def sweep(
    model: Annotated[str, option("The model that knows the targets.", metavar="M")],
    methods: Annotated[str, option(f"With commas: {METHODS}", "--method")],
    counts: Annotated[str, option("Numbers of targets, such as 10,20,30.")],
    out: Out,
    data: shared.Data = None,
    split: Annotated[str | None, option("The targets, in order. Default: all.")] = None,
    passages: Annotated[
        bool | None, option("Unlearn each target's passage file, not the model's own corpus.", "--passages")
    ] = None,
    limit: Annotated[int | None, option("Score only the first probes of each file.")] = None,
    **flags: Any,
) -> None:
    """Unlearn more and more RWKU targets at once, and show where the model collapses."""
    show_page(comparison_summary(remnant.sweep(**shared.arguments(locals()))), Path(out))


def _with_more(given: dict[str, Any]) -> dict[str, Any]:
    """`--candidate runs/*` gives one model to the flag and leaves the rest as arguments."""
    arguments = shared.arguments(given)
    arguments["candidates"] = [*arguments["candidates"], *(arguments.pop("more") or [])]
    return arguments
