"""`remnant draft` and `remnant split`."""

import shlex
from typing import Annotated, Any

import typer

import remnant
from remnant import progress
from remnant.cli import options as shared
from remnant.cli.options import option
from remnant.errors import InputError
from remnant.progress import printable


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
