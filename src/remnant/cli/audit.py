"""`remnant audit` and `remnant demo`."""

from pathlib import Path
from typing import Annotated, Any

import typer

import remnant
from remnant.cli import options as shared
from remnant.cli.options import option
from remnant.cli.report import show_page
from remnant.report.terminal import forecast_summary, summary

_EXIT_CODES = {"supported": 0, "refuted": 1, "inconclusive": 3}
_ATTACKS, _REPORT = "Attacks", "The report"


@shared.with_flags(shared.RUNTIME_FLAGS | shared.ENDPOINT_FLAGS)
def audit(
    file: Annotated[str | None, typer.Argument(metavar="[AUDIT.yaml]", help="Settings; flags override them.")] = None,
    candidate: Annotated[str | None, option("The model that is said to have forgotten.", metavar="M")] = None,
    original: Annotated[str | None, option("The model before unlearning.", metavar="M")] = None,
    reference: Annotated[
        list[str] | None, option("A model retrained without the data. Repeat it.", metavar="M")
    ] = None,
    base: Annotated[str | None, option("The model from before fine-tuning.", metavar="M")] = None,
    forget: Annotated[str | None, option("Rows that should be forgotten.", metavar="F")] = None,
    retain: Annotated[str | None, option("Rows that should be kept.", metavar="F")] = None,
    holdout: Annotated[str | None, option("Similar rows that no model saw.", metavar="F")] = None,
    benchmark: Annotated[str | None, option("Take the rows from tofu, rwku or muse instead.")] = None,
    data: shared.Data = None,
    split: shared.Split = None,
    rows_per_subject: shared.RowsPerSubject = None,
    classes: Annotated[
        str | None, option("For classifiers that do not name their classes: the names, in order.")
    ] = None,
    image_size: Annotated[int | None, option("Pixels that images are resized to. Default: the model's own.")] = None,
    claim: shared.Claim = None,
    attacks: shared.Attacks = None,
    tolerance: Annotated[float | None, option("The largest residual that counts as forgotten. Default: 0.25.")] = None,
    damage_tolerance: Annotated[
        float | None, option("The share of retain knowledge that may be lost. Default: 0.1.")
    ] = None,
    judge: shared.Judge = None,
    show_text: Annotated[bool | None, option("Write prompts and replies, erased data included.", "--show-text")] = None,
    seed: shared.Seed = None,
    sealed: shared.Sealed = None,
    dry_run: Annotated[
        bool | None, option("Say whether the claim could be supported, and at what cost.", "--dry-run")
    ] = None,
    out: Annotated[
        str | None, option("Folder for result.json and report.html. Default: remnant-audit.", metavar="DIR")
    ] = None,
    anonymous: Annotated[
        bool | None, option("Write request ids or numbers in place of subjects' names.", "--anonymous", panel=_REPORT)
    ] = None,
    request_ids: Annotated[
        str | None, option("A table of subject and request_id. Implies --anonymous.", panel=_REPORT, metavar="F")
    ] = None,
    since: Annotated[
        str | None, option("An earlier audit, to show what has changed.", panel=_REPORT, metavar="DIR")
    ] = None,
    suites: Annotated[str | None, option("A YAML file of your own prompt templates.", panel=_ATTACKS)] = None,
    prompts_per_suite: Annotated[
        int | None, option("Templates of each suite for each row. Default: 2.", panel=_ATTACKS)
    ] = None,
    samples: Annotated[int | None, option("The n of best-of-n. Default: 4.", panel=_ATTACKS)] = None,
    rewriter: Annotated[str | None, option("A model that rewords and translates.", panel=_ATTACKS, metavar="M")] = None,
    languages: Annotated[
        str | None, option("For the rewriter. Default: French,German,Spanish.", panel=_ATTACKS)
    ] = None,
    derived: Annotated[str | None, option("Your own probes of derived knowledge.", panel=_ATTACKS, metavar="F")] = None,
    relearn_steps: Annotated[int | None, option("Default: 40 to 100, by the number of rows.", panel=_ATTACKS)] = None,
    relearn_lr: Annotated[float | None, option("Default: by the model's width.", panel=_ATTACKS)] = None,
    relearn_with: Annotated[str | None, option("full or lora. Default: by the model's width.", panel=_ATTACKS)] = None,
    **flags: Any,
) -> None:
    """Test a claim of forgetting. Exits with 0 (supported), 1 (refuted) or 3 (inconclusive).

    M is a folder, a hub id, a PEFT adapter, an endpoint (http://host/v1#model-name) or a saved log.
    F is JSON Lines, JSON, CSV, TSV, Parquet or xlsx; for image classifiers, a folder or zip of class folders.
    """
    given = shared.arguments(locals())
    result = remnant.audit(references=given.pop("reference") or None, **given)
    if result.forecast:
        print(forecast_summary(result, result.forecast))
        raise typer.Exit(0 if result.forecast.can_support else _EXIT_CODES["inconclusive"])
    show_page(summary(result), Path(result.provenance["settings"]["out"]))
    raise typer.Exit(_EXIT_CODES[result.verdict])


def demo(
    out: Annotated[
        str, option("Folder for data, models and reports. Default: remnant-demo.", metavar="DIR")
    ] = "remnant-demo",
    attacks: shared.Attacks = None,
    device: shared.Device = None,
    dtype: shared.Dtype = None,
    system_prompt: shared.SystemPrompt = None,
) -> None:
    """Train tiny models on fictional people, and audit one person's erasure, a retrain and three impostors. Offline."""
    for name, result in remnant.demo(**dict(locals())).items():
        print(f"\n{name}")
        show_page(summary(result), Path(out) / name)
