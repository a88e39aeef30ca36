"""`remnant study`."""

from pathlib import Path
from typing import Annotated, Any

import typer

import remnant
from remnant.cli import options as shared
from remnant.cli.options import option
from remnant.cli.report import show_page
from remnant.errors import RunError
from remnant.progress import printable
from remnant.report.terminal import study_summary

_WHERE = "Where it runs"


@shared.with_flags(shared.RUNTIME_FLAGS)
def study(
    file: Annotated[str, typer.Argument(metavar="STUDY.yaml", help="A study to run, or a runs.csv to analyse.")],
    out: Annotated[
        str | None, option("Folder for models, runs and results. Default: remnant-study.", metavar="DIR")
    ] = None,
    dry_run: Annotated[bool | None, option("List the runs and the disk that they need, and stop.", "--dry-run")] = None,
    precision: Annotated[
        float | None, option("Say how many seeds would give means to within this. Default: 0.01.")
    ] = None,
    baseline: Annotated[str | None, option("In a runs.csv, the method that is Retrain. Default: retrain.")] = None,
    workers: Annotated[int | None, option("Local processes. Default: one for each GPU, or core.", panel=_WHERE)] = None,
    ray: Annotated[str | None, option("Run on the Ray cluster at this address, or auto.", panel=_WHERE)] = None,
    cpus: Annotated[int | None, option("Cores for each run. Default: 1.", panel=_WHERE)] = None,
    gpus: Annotated[float | None, option("On a cluster, GPUs for each run.", panel=_WHERE)] = None,
    **flags: Any,
) -> None:
    """Run methods over training seeds and unlearning seeds, and analyse them. Exits with 4 if any run failed."""
    result = remnant.study(**shared.arguments(locals()))
    if dry_run:
        print(*map(printable, result.planned), f"Disk needed: about {(result.disk_bytes or 0) / 1e6:,.1f} MB", sep="\n")
        return
    show_page(study_summary(result), Path((result.provenance.get("analysed") or result.provenance["settings"])["out"]))
    if result.failures and "analysed" not in result.provenance:
        raise RunError(f"{len(result.failures)} runs failed. The others are in the results; run again to retry these.")
