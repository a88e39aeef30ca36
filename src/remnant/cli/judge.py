"""`remnant judge`."""

import json
from typing import Annotated, Any

import typer

import remnant
from remnant import progress
from remnant.cli import options as shared
from remnant.cli.options import option
from remnant.metrics.judges import LEAK
from remnant.report.terminal import with_interval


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
