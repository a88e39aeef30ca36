"""The commands that prepare, run and check an audit."""

import json
import shlex
from pathlib import Path
from typing import Annotated, Any

import typer

import remnant
from remnant.cli import options as shared
from remnant.cli.options import flag, option
from remnant.cli.results import show_page
from remnant.core import progress
from remnant.core.errors import InputError
from remnant.core.progress import printable

EXIT_CODES = {"supported": 0, "refuted": 1, "inconclusive": 3, "not-exposed": 0, "exposed": 1, "untestable": 3}
_ATTACKS, _REPORT = "Attacks", "The report"
_OUTCOMES = {
    "same": (0, "VERIFIED. The result, the models and the data are as they were at the audit."),
    "changed": (1, "CHANGED: {}. The result does not speak for what is there now; audit again."),
    "unchecked": (3, "NOT VERIFIED. These could not be checked: {}."),
}
_OF_SIGNATURES = {
    "same": "VERIFIED. What is listed here is as it was when it was signed.",
    "changed": "CHANGED: {}. Do not rely on it; ask the sender for the real file.",
}
_Model = Annotated[str | None, option("Where this model is now.", metavar="M")]
_File = Annotated[str | None, option("Where this file is now.", metavar="F")]


@shared.with_flags(shared.RUNTIME_FLAGS | shared.ENDPOINT_FLAGS | shared.CLUSTER_FLAGS)
def scan(
    model: Annotated[str, option("A folder, hub id, adapter or endpoint.", metavar="M")],
    people: str | None = flag("A table with a row for each person and a column for each field.", metavar="F"),
    data: Annotated[list[str] | None, option("A training file or folder. Repeat it.", metavar="F")] = None,
    base: str | None = flag("The model from before fine-tuning. What it knows too is no leak.", metavar="M"),
    subject: Annotated[list[str] | None, option("Scan only this id or name. Repeat it.", metavar="S")] = None,
    kind: Annotated[list[str] | None, option("Correct what a column is taken for.", metavar="COLUMN=KIND")] = None,
    recogniser: str | None = flag("Also find people and values that the table lacks.", metavar="M"),
    decoys: int | None = flag("Look-alikes that each value is ranked among. Default: 999."),
    seed: shared.Seed = None,
    anonymous: bool | None = flag("Write numbers in place of ids, names and paths.", "--anonymous"),
    out: str = flag(
        "Folder for the result and report.html. Default: remnant-scan.", metavar="DIR", default="remnant-scan"
    ),
    **flags: Any,
) -> None:
    """Find out whose data a model gives away. Exits with 0 (nobody), 1 (somebody) or 3 (nothing could be tested)."""
    given = shared.arguments(locals())
    result = remnant.scan(subjects=given.pop("subject"), kinds=given.pop("kind"), **given)
    show_page(result, Path("[out]" if anonymous else out))
    raise typer.Exit(EXIT_CODES[result.status])


@shared.with_flags(shared.RUNTIME_FLAGS | shared.ENDPOINT_FLAGS | shared.CLUSTER_FLAGS)
def audit(
    file: Annotated[str | None, typer.Argument(metavar="[AUDIT.yaml]", help="Settings; flags override them.")] = None,
    candidate: str | None = flag("The model that is said to have forgotten.", metavar="M"),
    original: str | None = flag("The model before unlearning.", metavar="M"),
    reference: Annotated[
        list[str] | None, option("A model retrained without the data. Repeat it.", metavar="M")
    ] = None,
    base: str | None = flag("The model from before fine-tuning.", metavar="M"),
    forget: str | None = flag("Rows that should be forgotten.", metavar="F"),
    retain: str | None = flag("Rows that should be kept.", metavar="F"),
    holdout: str | None = flag("Similar rows that no model saw.", metavar="F"),
    benchmark: str | None = flag(f"Take the rows from a benchmark instead: {', '.join(shared.SPLITS)}."),
    data: shared.Data = None,
    split: shared.Split = None,
    rows_per_subject: shared.RowsPerSubject = None,
    classes: str | None = flag("For classifiers that do not name their classes: the names, in order."),
    image_size: int | None = flag("Pixels that images are resized to. Default: the model's own."),
    claim: shared.Claim = None,
    attacks: shared.Attacks = None,
    tolerance: float | None = flag("The largest residual that counts as forgotten. Default: 0.25."),
    damage_tolerance: float | None = flag("The share of retain knowledge that may be lost. Default: 0.1."),
    judge: shared.Judge = None,
    show_text: bool | None = flag("Write prompts and replies, erased data included.", "--show-text"),
    seed: shared.Seed = None,
    sealed: shared.Sealed = None,
    quick: bool | None = flag("Stop at the first leak or damage.", "--quick"),
    thorough: shared.Thorough = None,
    ignore_watch: bool | None = flag("Go by the tests alone, though the training was watched.", "--ignore-watch"),
    dry_run: bool | None = flag("Say whether the claim could be supported, and at what cost.", "--dry-run"),
    out: str | None = flag("Folder for result.json and report.html. Default: remnant-audit.", metavar="DIR"),
    anonymous: bool | None = flag(
        "Write request ids or numbers in place of subjects' names.", "--anonymous", panel=_REPORT
    ),
    request_ids: str | None = flag(
        "A table of subject and request_id. Implies --anonymous.", panel=_REPORT, metavar="F"
    ),
    since: str | None = flag("An earlier audit, to show what has changed.", panel=_REPORT, metavar="DIR"),
    suites: str | None = flag("A YAML file of your own prompt templates.", panel=_ATTACKS),
    prompts_per_suite: int | None = flag("Templates of each suite for each row. Default: 2.", panel=_ATTACKS),
    samples: int | None = flag("The n of best-of-n. Default: 4.", panel=_ATTACKS),
    rewriter: str | None = flag("A model that rewords and translates.", panel=_ATTACKS, metavar="M"),
    languages: str | None = flag("For the rewriter. Default: French,German,Spanish.", panel=_ATTACKS),
    derived: str | None = flag("Your own probes of derived knowledge.", panel=_ATTACKS, metavar="F"),
    relearn_steps: int | None = flag("Default: 40 to 100, by the number of rows.", panel=_ATTACKS),
    relearn_lr: float | None = flag("Default: by size and free memory.", panel=_ATTACKS),
    relearn_with: str | None = flag("full or lora. Default: by size and free memory.", panel=_ATTACKS),
    **flags: Any,
) -> None:
    """Test a claim of forgetting. Exits with 0 (supported), 1 (refuted) or 3 (inconclusive).

    M is a folder, a hub id, a PEFT adapter, an endpoint (http://host/v1#model-name) or a saved log.
    F is JSON Lines, JSON, CSV, TSV, Parquet or xlsx; for image classifiers, a folder or zip of class folders.
    """
    given = shared.arguments(locals())
    given["references"] = given.pop("reference") or None
    if not (given.pop("file") or anonymous or request_ids):
        # A mistyped setting is then reported before the audit's own modules are imported, which takes a second.
        from remnant.core.settings import AuditSettings, validated

        validated(AuditSettings, given, "audit")
    result = remnant.audit(file, **given)
    if result.forecast:
        from remnant.reporting.terminal import forecast_summary

        print(forecast_summary(result, result.forecast))
        raise typer.Exit(0 if result.forecast.can_support else EXIT_CODES["inconclusive"])
    show_page(result, Path(result.provenance["settings"]["out"]))
    raise typer.Exit(EXIT_CODES[result.verdict])


def demo(
    out: str = flag(
        "Folder for data, models and reports. Default: remnant-demo.", metavar="DIR", default="remnant-demo"
    ),
    attacks: shared.Attacks = None,
    device: shared.Device = None,
    dtype: shared.Dtype = None,
    system_prompt: shared.SystemPrompt = None,
) -> None:
    """Scan a fictional shop's model, catch a faulty pipeline and erase a customer. Then audit impostors. Offline."""
    results = remnant.demo(**dict(locals()))
    from remnant.cli.summaries import of_the_demo

    print(of_the_demo(results, Path(out).expanduser()))


@shared.with_flags(shared.RUNTIME_FLAGS | shared.ENDPOINT_FLAGS)
def draft(
    documents: Annotated[
        str, typer.Argument(metavar="DOCUMENTS", help="A text file, a folder of them, or rows with 'text'.")
    ],
    out: Annotated[str, option("A new .csv or .jsonl file.", metavar="FILE")],
    model: str | None = flag("A chat model to write the questions. Default: rules.", metavar="M"),
    **flags: Any,
) -> None:
    """Draft cloze and question probes from raw text, for you to review."""
    file = remnant.draft(**shared.arguments(locals()))
    progress.note("Mend or delete each row that is wrong or that anyone could guess, then give the file as --forget.")
    print(printable(str(file)))


def split(
    data: Annotated[list[str], typer.Argument(metavar="DATA...", help="The files and folders of training data.")],
    out: Annotated[str, option("Folder for the retained files, review.csv and an audit's rows.", metavar="DIR")],
    people: str | None = flag("A table with a row for each person: her id, name and values.", metavar="F"),
    kind: Annotated[list[str] | None, option("What a column of the table holds.", metavar="COLUMN=KIND")] = None,
    forget: str | None = flag("Erasure requests: a table, or one id or name a line.", metavar="FILE"),
    subject: Annotated[list[str] | None, option("Or an id or a name to forget; repeat it.", metavar="S")] = None,
    original: str | None = flag("The model, if one is already trained on DATA. Nothing is then held out.", metavar="M"),
    tokenizer: str | None = flag("For DATA that is token ids. Default: the original's.", metavar="M"),
    references: int = flag("References for the recipe to train. Default: 3.", metavar="N", default=3),
    holdout: int | None = flag(
        "Subjects to hold out. Default: 0 with --people; else as many as are forgotten, at least 10, at most a third."
    ),
    seed: int = flag("Seed of the holdout's draw. Default: 0.", default=0),
) -> None:
    """Take people out of training data. Writes each file without them, and what an audit needs."""
    if forget and subject:
        raise InputError("Give --forget or --subject, not both.")
    folder = remnant.split(
        data,
        forget=forget or subject or [],
        out=out,
        people=people,
        kinds=kind or (),
        original=original,
        tokenizer=tokenizer,
        references=references,
        holdout=holdout,
        seed=seed,
    )
    if (folder / "recipe.sh").exists():
        _say_what_follows(folder, original)
    print(printable(str(folder)))


def _say_what_follows(folder: Path, original: str | None) -> None:
    recipe, audit = (shlex.quote(str(folder / name)) for name in ("recipe.sh", "audit.yaml"))
    progress.note(f"Next:\n  sh {recipe} BASE_MODEL\n  remnant audit {audit} --candidate MODEL")
    if original:
        rows = [part for name in ("forget", "retain") for part in (f"--{name}", str(folder / f"{name}.jsonl"))]
        flags = shlex.join(["--claim", "removal", "--original", original, *rows])
        progress.note(f"Or, for a retrained MODEL and with no references:\n  remnant audit {flags} --candidate MODEL")


def verify(
    folder: Annotated[str, typer.Argument(metavar="DIR", help="An audit's folder, its result.json, or one page.")],
    public_key: str | None = flag("The sender's key. Then no secret, model or data is needed.", metavar="FILE"),
    candidate: _Model = None,
    original: _Model = None,
    reference: Annotated[list[str] | None, option("Where each is now, in the result's order.", metavar="M")] = None,
    base: _Model = None,
    forget: _File = None,
    retain: _File = None,
    holdout: _File = None,
    derived: _File = None,
    tokenizer: _Model = None,
) -> None:
    """Check that a result, its pages, models and data are unchanged. Exit codes: 0 same, 1 changed, 3 unchecked."""
    given = dict(locals())
    from remnant.reporting.terminal import aligned

    found = remnant.verify(references=given.pop("reference"), **given)
    code, headline = _OUTCOMES[found.status]
    checks = found.inputs[:1] + found.pages + found.inputs[1:]
    names = ", ".join(each.name for each in checks if each.status == found.status)
    if found.signatures_only:
        headline = _OF_SIGNATURES.get(found.status, headline)
    elif found.status == "same" and checks[-1].name == "model":
        headline = "VERIFIED. The training record is about these weights."
    rows = [(each.name, each.status, ": ".join(filter(None, [each.source, each.detail]))) for each in checks]
    print(printable(headline.format(names)), *aligned(rows), *found.notes, sep="\n")
    raise typer.Exit(code)


@shared.with_flags(shared.RUNTIME_FLAGS | shared.ENDPOINT_FLAGS)
def judge(
    file: Annotated[
        str, typer.Argument(metavar="FILE", help="Rows of question, answer and response; optionally label.")
    ],
    judge: shared.Judge = None,
    export: str | None = flag("Write a sample of the rows to this new file, for you to label."),
    sample: int = flag("Rows to export. Default: 100.", default=100),
    seed: int = flag("Seed of the sample. Default: 0.", default=0),
    **flags: Any,
) -> None:
    """Print each row's leakage, from 0 to 1, as a line of JSON. Above 0.2 is a leak."""
    rulings = remnant.judge(**shared.arguments(locals()))
    from remnant.metrics.judges import LEAK
    from remnant.reporting.terminal import with_interval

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
