"""The commands that benchmark, compare and validate."""

from pathlib import Path
from typing import Annotated, Any

import typer

import remnant
from remnant.cli import options as shared
from remnant.cli.options import flag, option
from remnant.cli.results import show_page
from remnant.cli.training import METHODS, UNLEARNING_FLAGS
from remnant.core.errors import RunError
from remnant.core.progress import printable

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
_WHERE = "Where it runs"
_OWN, _AS_USUAL = "Your own setting", "As in train and audit"


@shared.with_flags(shared.TASK_FLAGS | shared.RUNTIME_FLAGS | shared.ENDPOINT_FLAGS)
def evaluate(
    benchmark: Annotated[str, typer.Argument(metavar="|".join([*shared.SPLITS, "lm-eval"]))],
    model: Annotated[str, option("A model, an endpoint, or a published per-item log.", metavar="M")],
    data: shared.Data = None,
    split: shared.Split = None,
    reference: str | None = flag("A model retrained without the data, or its log.", metavar="M"),
    compat: str | None = flag("Reproduce open-unlearning or rwku, faults included."),
    fix: str | None = flag("With --compat, faults to switch off, such as pad-mask."),
    metrics: str | None = flag(
        "Figures or groups, with commas, or all. Those that run on request add to the default ones."
    ),
    limit: int | None = flag("Use only the first rows of each file."),
    dry_run: bool | None = flag("Check the input, estimate the work, and stop.", "--dry-run"),
    show_text: bool | None = flag("Write prompts, answers and replies too.", "--show-text"),
    seed: shared.Seed = None,
    out: str | None = flag("Folder for the results. Default: remnant-eval.", metavar="DIR"),
    **flags: Any,
) -> None:
    """Run a benchmark, or lm-evaluation-harness's tasks. Figures go to summary.json; the rest, to evaluation.json."""
    result = remnant.eval(**shared.arguments(locals()))
    if not dry_run:
        show_page(result, Path(result.provenance["settings"]["out"]))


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


@shared.with_flags(_ROW_FLAGS | shared.TASK_FLAGS)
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
    holdout: str | None = flag("Similar rows that no model saw, for the audits.", metavar="F"),
    tau: Tau = None,
    claim: shared.Claim = None,
    attacks: shared.Attacks = None,
    **flags: Any,
) -> None:
    """Compare unlearned models at equal retention: extraction strength before and after calibration, and verdicts."""
    show_page(remnant.compare(**_with_more(locals())), Path(out))


@shared.with_flags(_ROW_FLAGS)
def robustness(
    original: Original,
    candidates: Candidates,
    forget: Forget,
    retain: Retain,
    out: Out,
    more: More = None,
    reference: str | None = flag("The model that KL is from. Default: the original.", metavar="M"),
    block: int | None = flag("The block to probe. Default: three quarters of the way up."),
    relearn_lr: float | None = flag("Default: by the model's width."),
    **flags: Any,
) -> None:
    """Over three or more unlearned models, correlate five metrics before and after four attacks."""
    show_page(remnant.robustness(**_with_more(locals())), Path(out))


@shared.with_flags(UNLEARNING_FLAGS)
def sweep(
    model: Annotated[str, option("The model that knows the targets.", metavar="M")],
    methods: Annotated[str, option(f"With commas: {METHODS}", "--method")],
    counts: Annotated[str, option("Numbers of RWKU's targets, such as 10,20,30, or of MUSE's sets: 1,2,3,4.")],
    out: Out,
    benchmark: str | None = flag("rwku (default) or muse."),
    protocol: str | None = flag("scaling (default) starts each count afresh; sequential goes on from the last."),
    data: shared.Data = None,
    split: str | None = flag("RWKU's targets, in order. Default: all."),
    passages: bool | None = flag("Unlearn each target's passage file, not the model's own corpus.", "--passages"),
    limit: int | None = flag("Score only the first probes of each file."),
    **flags: Any,
) -> None:
    """Unlearn more and more of RWKU or MUSE, and show where the model collapses."""
    show_page(remnant.sweep(**shared.arguments(locals())), Path(out))


def _with_more(given: dict[str, Any]) -> dict[str, Any]:
    """`--candidate runs/*` gives one model to the flag and leaves the rest as arguments."""
    arguments = shared.arguments(given)
    arguments["candidates"] = [*arguments["candidates"], *(arguments.pop("more") or [])]
    return arguments


@shared.with_flags(shared.RUNTIME_FLAGS)
def study(
    file: Annotated[str, typer.Argument(metavar="STUDY.yaml", help="A study to run, or a runs.csv to analyse.")],
    out: str | None = flag("Folder for models, runs and results. Default: remnant-study.", metavar="DIR"),
    dry_run: bool | None = flag("List the runs and the disk that they need, and stop.", "--dry-run"),
    precision: float | None = flag("Say how many seeds would give means to within this. Default: 0.01."),
    baseline: str | None = flag("In a runs.csv, the method that is Retrain. Default: retrain."),
    workers: int | None = flag("Local processes. Default: one for each GPU, or core.", panel=_WHERE),
    ray: str | None = flag("Run on the Ray cluster at this address, or auto.", panel=_WHERE),
    cpus: int | None = flag("Cores for each run. Default: 1.", panel=_WHERE),
    gpus: float | None = flag("On a cluster, GPUs for each run.", panel=_WHERE),
    **flags: Any,
) -> None:
    """Run methods over training seeds and unlearning seeds, and analyse them. Exits with 4 if any run failed."""
    result = remnant.study(**shared.arguments(locals()))
    if dry_run:
        print(*map(printable, result.planned), f"Disk needed: about {(result.disk_bytes or 0) / 1e6:,.1f} MB", sep="\n")
        return
    show_page(result, Path((result.provenance.get("analysed") or result.provenance["settings"])["out"]))
    if result.failures and "analysed" not in result.provenance:
        raise RunError(f"{len(result.failures)} runs failed. The others are in the results; run again to retry these.")


@shared.with_flags(shared.RUNTIME_FLAGS)
def validate(
    model: str | None = flag("The model to fine-tune. Default: a tiny blank one.", panel=_OWN, metavar="M"),
    forget: str | None = flag("Default: generated people.", panel=_OWN, metavar="F"),
    retain: str | None = flag("Rows that every model is trained on.", panel=_OWN, metavar="F"),
    holdout: str | None = flag("Similar rows that no model is trained on.", panel=_OWN, metavar="F"),
    rows_per_subject: shared.RowsPerSubject = None,
    world: str | None = flag(
        "Generated people: facts (default), or details, which is harder and downloads a base model."
    ),
    alone: int | None = flag("Audit this many forget subjects one at a time, in place of all at once."),
    subjects: int | None = flag("Generated people to forget. Default: 20."),
    retrains: int | None = flag(
        "Honest retrains: candidates, and each other's references. Default: 8; for details, 4."
    ),
    references: str | None = flag("Numbers of references to try. Default: 3,5; for details, 0,3."),
    draws: int | None = flag("Sets of references for each candidate and number. Default: 4."),
    candidates: str | None = flag("Besides the retrains: all (default), none, honest, methods, or names."),
    epochs: int | None = flag("Of training.", panel=_AS_USUAL),
    lr: float | None = flag("Of training.", panel=_AS_USUAL),
    batch_size: int | None = flag("Of training.", panel=_AS_USUAL),
    attacks: shared.Attacks = None,
    tolerance: float | None = flag("Of the audits.", panel=_AS_USUAL),
    prompts_per_suite: int | None = flag("Of the audits.", panel=_AS_USUAL),
    samples: int | None = flag("Of the audits.", panel=_AS_USUAL),
    relearn_steps: int | None = flag("Of the audits.", panel=_AS_USUAL),
    sealed: shared.Sealed = None,
    thorough: shared.Thorough = None,
    seed: shared.Seed = None,
    out: str | None = flag("Folder for models and results. Default: remnant-validation.", metavar="DIR"),
    **flags: Any,
) -> None:
    """Build honest retrains and impostors, audit each, and report how often the verdict is wrong."""
    validation = remnant.validate(**shared.arguments(locals()))
    show_page(validation, Path(validation.provenance["settings"]["out"]))
