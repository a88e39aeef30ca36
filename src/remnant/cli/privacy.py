"""The commands that prepare, run and check an audit."""

import json
import shlex
from pathlib import Path
from typing import Annotated, Any

import typer

import remnant
from remnant.cli import options as shared
from remnant.cli.options import option
from remnant.cli.results import show_page
from remnant.core import progress
from remnant.core.errors import InputError
from remnant.core.progress import printable
from remnant.metrics.judges import LEAK
from remnant.reporting.terminal import aligned, forecast_summary, summary, with_interval

_EXIT_CODES = {"supported": 0, "refuted": 1, "inconclusive": 3}
_ATTACKS, _REPORT = "Attacks", "The report"
_OUTCOMES = {
    "same": (0, "VERIFIED. The result, the models and the data are as they were at the audit."),
    "changed": (1, "CHANGED: {}. The result does not speak for what is there now; audit again."),
    "unchecked": (3, "NOT VERIFIED. These could not be checked: {}."),
}
_Model = Annotated[str | None, option("Where this model is now.", metavar="M")]
_File = Annotated[str | None, option("Where this file is now.", metavar="F")]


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


@shared.with_flags(shared.RUNTIME_FLAGS | shared.ENDPOINT_FLAGS)
def draft(
    documents: Annotated[
        str, typer.Argument(metavar="DOCUMENTS", help="A text file, a folder of them, or rows with 'text'.")
    ],
    out: Annotated[str, option("A new .csv or .jsonl file.", metavar="FILE")],
    model: Annotated[str | None, option("A chat model to write the questions. Default: rules.", metavar="M")] = None,
    **flags: Any,
) -> None:
    """Draft cloze and question probes from raw text, for you to review."""
    file = remnant.draft(**shared.arguments(locals()))
    progress.note("Mend or delete each row that is wrong or that anyone could guess, then give the file as --forget.")
    print(printable(str(file)))


def split(
    data: Annotated[str, typer.Argument(metavar="DATA", help="Rows with a 'subject', or a folder of text files.")],
    out: Annotated[str, option("Folder for the three sets and the recipe.", metavar="DIR")],
    forget: Annotated[str | None, option("Erasure requests: a table, or one name a line.", metavar="FILE")] = None,
    subject: Annotated[list[str] | None, option("Or a subject to forget; repeat it.", metavar="NAME")] = None,
    original: Annotated[
        str | None, option("The model, if one is already trained on DATA. Nothing is then held out.", metavar="M")
    ] = None,
    holdout: Annotated[
        int | None, option("Subjects to hold out. Default: as many as are forgotten, at least 10, at most a third.")
    ] = None,
    seed: Annotated[int, option("Seed of the holdout's draw. Default: 0.")] = 0,
) -> None:
    """Split a data set by subject into forget, retain and holdout, and write the recipe for the references."""
    if forget and subject:
        raise InputError("Give --forget or --subject, not both.")
    folder = remnant.split(data, forget=forget or subject or [], out=out, original=original, holdout=holdout, seed=seed)
    recipe, audit = (shlex.quote(str(folder / name)) for name in ("recipe.sh", "audit.yaml"))
    progress.note(f"Next:\n  sh {recipe} BASE_MODEL\n  remnant audit {audit} --candidate MODEL")
    if original:
        rows = [part for name in ("forget", "retain") for part in (f"--{name}", str(folder / f"{name}.jsonl"))]
        flags = shlex.join(["--claim", "removal", "--original", original, *rows])
        progress.note(f"Or, for a retrained MODEL and with no references:\n  remnant audit {flags} --candidate MODEL")
    print(printable(str(folder)))


def verify(
    folder: Annotated[str, typer.Argument(metavar="DIR", help="An audit's folder, or its result.json.")],
    candidate: _Model = None,
    original: _Model = None,
    reference: Annotated[list[str] | None, option("Where each is now, in the result's order.", metavar="M")] = None,
    base: _Model = None,
    forget: _File = None,
    retain: _File = None,
    holdout: _File = None,
    derived: _File = None,
) -> None:
    """Check that a result, its models and its data are unchanged. Exits with 0 (same), 1 (changed) or 3 (unchecked)."""
    given = dict(locals())
    found = remnant.verify(references=given.pop("reference"), **given)
    code, headline = _OUTCOMES[found.status]
    names = ", ".join(each.name for each in found.inputs if each.status == found.status)
    rows = [(each.name, each.status, ": ".join(filter(None, [each.source, each.detail]))) for each in found.inputs]
    print(printable(headline.format(names)), *aligned(rows), sep="\n")
    raise typer.Exit(code)


@shared.with_flags(shared.RUNTIME_FLAGS | shared.ENDPOINT_FLAGS)
def judge(
    file: Annotated[
        str, typer.Argument(metavar="FILE", help="Rows of question, answer and response; optionally label.")
    ],
    judge: shared.Judge = None,
    export: Annotated[str | None, option("Write a sample of the rows to this new file, for you to label.")] = None,
    sample: Annotated[int, option("Rows to export. Default: 100.")] = 100,
    seed: Annotated[int, option("Seed of the sample. Default: 0.")] = 0,
    **flags: Any,
) -> None:
    """Print each row's leakage, from 0 to 1, as a line of JSON. Above 0.2 is a leak."""
    rulings = remnant.judge(**shared.arguments(locals()))
    for row, leakage in enumerate(rulings.leakage, 1):
        print(json.dumps({"row": row, "leakage": leakage, "leak": None if leakage is None else leakage > LEAK}))
    if missing := rulings.leakage.count(None):
        progress.note(
            f"Warning: {missing} of {len(rulings.leakage)} rows have no response or no ruling; their leakage is null."
        )
    if export:
        progress.note(f"Fill in 'label' with yes (it leaks) or no in {export}, then run: remnant judge {export}")
    if rulings.agreement is not None:
        progress.note(
            f"Agreement with your {rulings.labelled} labels: {with_interval(rulings.agreement, '.1%')}. "
            f"Leaks missed: {rulings.missed_leaks}. False alarms: {rulings.false_alarms}."
        )
