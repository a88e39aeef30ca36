"""`remnant eval`."""

from pathlib import Path
from typing import Annotated, Any

import typer

import remnant
from remnant.cli import options as shared
from remnant.cli.options import option
from remnant.cli.report import show_page
from remnant.report.terminal import evaluation_summary


@shared.with_flags(shared.RUNTIME_FLAGS | shared.ENDPOINT_FLAGS)
def evaluate(
    benchmark: Annotated[str, typer.Argument(metavar="tofu|rwku|muse")],
    model: Annotated[str, option("A model, an endpoint, or a published per-item log.", metavar="M")],
    data: shared.Data = None,
    split: shared.Split = None,
    reference: Annotated[str | None, option("A model retrained without the data, or its log.", metavar="M")] = None,
    compat: Annotated[str | None, option("Reproduce open-unlearning or rwku, faults included.")] = None,
    fix: Annotated[str | None, option("With --compat, faults to switch off, such as pad-mask.")] = None,
    metrics: Annotated[
        str | None, option("Figures or groups, with commas, or all. Those that run on request add to the default ones.")
    ] = None,
    limit: Annotated[int | None, option("Use only the first rows of each file.")] = None,
    dry_run: Annotated[bool | None, option("Check the input, estimate the work, and stop.", "--dry-run")] = None,
    show_text: Annotated[bool | None, option("Write prompts, answers and replies too.", "--show-text")] = None,
    seed: shared.Seed = None,
    out: Annotated[str | None, option("Folder for the results. Default: remnant-eval.", metavar="DIR")] = None,
    **flags: Any,
) -> None:
    """Run TOFU, RWKU or MUSE. Figures go to summary.json; intervals and per-item values, to evaluation.json."""
    result = remnant.eval(**shared.arguments(locals()))
    if not dry_run:
        show_page(evaluation_summary(result), Path(result.provenance["settings"]["out"]))
