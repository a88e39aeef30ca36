"""`remnant verify`."""

from typing import Annotated

import typer

import remnant
from remnant.cli.options import option
from remnant.progress import printable
from remnant.report.terminal import aligned

_OUTCOMES = {
    "same": (0, "VERIFIED. The result, the models and the data are as they were at the audit."),
    "changed": (1, "CHANGED: {}. The result does not speak for what is there now; audit again."),
    "unchecked": (3, "NOT VERIFIED. These could not be checked: {}."),
}
_Model = Annotated[str | None, option("Where this model is now.", metavar="M")]
_File = Annotated[str | None, option("Where this file is now.", metavar="F")]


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
