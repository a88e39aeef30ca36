"""The commands that carry erasure requests through."""

from pathlib import Path
from typing import Annotated, Any

import typer

import remnant
from remnant.cli import options as shared
from remnant.cli.options import flag, option
from remnant.cli.privacy import EXIT_CODES
from remnant.cli.results import show_page
from remnant.core.progress import printable

_MODEL = "The new model"
_Folder = Annotated[str, typer.Argument(metavar="DIR", help="The folder that `remnant erase` wrote.")]
_Kinds = Annotated[list[str] | None, option("Correct what a column is taken for.", metavar="COLUMN=KIND")]
_Subjects = Annotated[list[str], option("Her id, name or request id. Repeat it.", metavar="S")]
_WATCH = {"clean": ("CLEAN", 0), "met": ("STOPPED", 1), "unseen": ("NOT CONFIRMED", 3)}
_GATE = {"exposed": "FAILED", "not-exposed": "PASSED", "untestable": "NOT TESTED"}


@shared.with_flags(shared.RUNTIME_FLAGS | shared.ENDPOINT_FLAGS)
def erase(
    people: Annotated[str, option("A table with a row for each person and a column for each field.", metavar="F")],
    data: Annotated[list[str], option("A training file or folder. Repeat it.", metavar="F")],
    out: Annotated[str, option("The folder that keeps the erasures. Use the same one each time.", metavar="DIR")],
    requests: str | None = flag("Erasure requests: a table, or one id or name a line.", metavar="F"),
    subject: Annotated[list[str] | None, option("Or an id or name to erase. Repeat it.", metavar="S")] = None,
    original: str | None = flag("The model that is in use now.", metavar="M"),
    base: str | None = flag("The model from before fine-tuning.", metavar="M"),
    reference: Annotated[
        list[str] | None, option("A further retrain, to compare with. Repeat it.", metavar="M")
    ] = None,
    kind: _Kinds = None,
    train_with: str | None = flag(
        "Your training command, which is watched. {data} is the retained files, and {out} the model's folder.",
        panel=_MODEL,
        metavar="COMMAND",
    ),
    candidate: str | None = flag("Or a model that you have already made.", panel=_MODEL, metavar="M"),
    epochs: int | None = flag("With neither, remnant trains --base for this many epochs.", panel=_MODEL),
    lr: float | None = flag("And at this learning rate.", panel=_MODEL),
    batch_size: int | None = flag("And with this many rows in a step.", panel=_MODEL),
    attacks: shared.Attacks = None,
    thorough: shared.Thorough = None,
    seed: shared.Seed = None,
    anonymous: bool | None = flag("Write request ids or numbers in place of ids, names and paths.", "--anonymous"),
    dry_run: bool | None = flag("Only say what would be removed, and at what cost.", "--dry-run"),
    **flags: Any,
) -> None:
    """Erase people from a model, and write a statement for each. Exits with 0 (supported), 1 (refuted) or 3."""
    given = shared.arguments(locals())
    lists = {f"{name}s": given.pop(name) for name in ("subject", "reference", "kind")}
    result = remnant.erase(**given, **lists)
    if dry_run:
        raise typer.Exit(0 if result.forecast and result.forecast.can_support else EXIT_CODES["inconclusive"])
    folder = Path("[out]" if anonymous else out)
    show_page(result, folder)
    print(printable(f"  Hand on  {folder / 'statements'}"))
    raise typer.Exit(EXIT_CODES[result.verdict])


def watch(
    folder: Annotated[str, typer.Argument(metavar="DIR", help="The folder that `remnant split` or `erase` wrote.")],
    command: Annotated[list[str], typer.Argument(metavar="-- COMMAND...", help="Your training command, as it is.")],
    model: Annotated[str, option("The folder in which the command saves its model.", metavar="DIR")],
    tokenizer: shared.Tokenizer = None,
    allow_pickle: shared.AllowPickle = None,
) -> None:
    """Watch a training, and sign what it saw. Exits with 0 (clean), 1 (it met an erased person) or 3 (unseen)."""
    from remnant.reporting.terminal import sectioned

    found = remnant.watch(folder, model=model, command=command, tokenizer=tokenizer, allow_pickle=bool(allow_pickle))
    heading, code = _WATCH[found.outcome]
    print(sectioned(f"{heading}. {found.message}", {"Next": [found.remedy]}))
    raise typer.Exit(code)


def close(
    folder: _Folder,
    subject: _Subjects,
    tokenizer: str | None = flag("For training files of token ids, if the models are gone.", metavar="M"),
) -> None:
    """Close a request: remove her rows and scores from what remnant keeps, and list what of yours still holds her."""
    from remnant.reporting.terminal import sectioned
    from remnant.verdict.wording import counted

    closed = remnant.close(folder, subject, tokenizer=tokenizer)
    files = [f"{file}: {counted(count, 'record')}" for file, count in closed.files.items()]
    sections = {
        "Removed": ["Her rows in this folder, her values in the rows of other requests, and her scores in the store."],
        "Kept": ["Keyed hashes that keep her out of later models, and the signed results. They hold no values."],
        "Files": files or ["None of the files that you gave to `remnant erase` holds her now."],
        "Models": closed.models or ["No model from before her erasure is still where it was."],
        "Moved": [f"{closed.moved} files or models are no longer where they were."] * bool(closed.moved),
        "Next": ["Delete her from those files, and delete those models. Copies and backups of them hold her too."],
    }
    print(sectioned(f"CLOSED. Request {', '.join(map(str, closed.requests))}.", sections))


def readmit(folder: _Folder, subject: _Subjects) -> None:
    """Record that someone who was erased has agreed to training again. Her earlier records stay out."""
    from remnant.reporting.terminal import sectioned

    sections = {
        "Kept out": ["The records that were removed for her, and any under an id that she no longer has."],
        "Next": ["Run `remnant erase` again, and it keeps her new records."],
    }
    print(sectioned(f"READMITTED. Request {', '.join(map(str, remnant.readmit(folder, subject)))}.", sections))


@shared.with_flags(shared.RUNTIME_FLAGS | shared.ENDPOINT_FLAGS)
def gate(
    folder: _Folder,
    model: Annotated[str, option("The model that is to be released.", metavar="M")],
    data: Annotated[
        list[str] | None, option("Its training files, in which no erased person may be.", metavar="F")
    ] = None,
    people: str | None = flag("Your table of people, for better look-alikes.", metavar="F"),
    base: str | None = flag("The model from before fine-tuning. What it knows too is no leak.", metavar="M"),
    kind: _Kinds = None,
    junit: str | None = flag("Write JUnit XML to this file.", metavar="FILE"),
    accept_closed: bool | None = flag("Pass if all requests are closed, and none is in --data.", "--accept-closed"),
    seed: shared.Seed = None,
    **flags: Any,
) -> None:
    """Test a new model and its data for everyone erased so far. Exits with 0 (passed), 1 (failed) or 3 (not tested)."""
    given = shared.arguments(locals())
    del given["accept_closed"]
    from remnant.reporting.junit import outcome
    from remnant.reporting.terminal import aligned

    result = remnant.gate(kinds=given.pop("kind"), junit_file=given.pop("junit"), **given)
    is_accepted = accept_closed and all(each.closed and each.in_data == 0 for each in result.subjects)
    status = "not-exposed" if is_accepted else result.status
    print(f"{_GATE[status]}.", *aligned([(each.subject, outcome(each)) for each in result.subjects]), sep="\n")
    raise typer.Exit(EXIT_CODES[status])
