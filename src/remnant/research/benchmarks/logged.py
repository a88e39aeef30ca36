"""A published log in a model's place, and the check that it is about the same rows."""

from collections.abc import Sequence
from pathlib import Path

from remnant.core.errors import InputError
from remnant.core.notes import Notes
from remnant.data.benchmarks import tofu
from remnant.data.benchmarks.logs import same_answer
from remnant.data.benchmarks.per_example import PerExampleResults, read_sheets
from remnant.data.rows import row_names
from remnant.research.benchmarks.compatibility import Faults
from remnant.research.benchmarks.figures import Readings
from remnant.research.benchmarks.metrics import derive

_SUBJECTS = {"tofu": tofu.subjects_of, "muse": lambda _, rows: row_names(rows)}
# MUSE's logs hold no text of the membership passages, so the continuations stand for the corpus.
_WITH_TEXT = {"tofu": "forget", "muse": "forget_verbmem"}
# Enough of a continuation to know it by: tools cut it to different lengths.
_CHARACTERS_COMPARED = 200


def read_logged(path: Path, benchmark: str, limit: int | None, faults: Faults) -> Readings:
    if benchmark not in _SUBJECTS:
        raise InputError(f"{path} is a file, and RWKU has no per-item logs to read. Give a model.")
    sheets = {
        name: PerExampleResults(
            sheet.subjects[:limit], {column: values[:limit] for column, values in sheet.columns.items()}
        )
        for name, sheet in read_sheets(path, benchmark, _SUBJECTS[benchmark]).items()
    }
    for name, sheet in sheets.items():
        derive(name, sheet, faults)
    return Readings(str(path), sheets)


def logged_answers(log: Readings, name: str) -> list[str | None] | None:
    """None for a set that the log lacks; a None for each row, where it holds no text."""
    sheet = log.sheets.get(name)
    return None if sheet is None else sheet.columns.get("ground_truth", [None] * len(sheet.subjects))


def sets_to_match(benchmark: str) -> list[str]:
    return list(dict.fromkeys([_WITH_TEXT[benchmark], "forget", "holdout"]))


def check_rows(
    log: Readings, other: str, expected: dict[str, Sequence[str | None]], faults: Faults, notes: Notes
) -> None:
    """`expected` holds the answers of each set that `other`, the data or another log, has."""
    verified = False
    for name, wanted in expected.items():
        found = logged_answers(log, name)
        if found is None:
            continue
        pairs = [(row, one, two) for row, (one, two) in enumerate(zip(found, wanted, strict=False), 1) if one and two]
        verified |= bool(pairs)
        differing = [row for row, *texts in pairs if not same_answer(*(text[:_CHARACTERS_COMPARED] for text in texts))]
        remedy = "Give a log of the same split."
        if differing:
            problem = f"the answers of their {name} sets differ at row {differing[0]}"
        elif len(found) != len(wanted):
            problem = f"their {name} sets have {len(found)} and {len(wanted)} rows"
            remedy += f" To compare the rows that both have, add --limit {min(len(found), len(wanted))}." * bool(pairs)
        else:
            continue
        message = f"{log.source} and {other} are about different splits: {problem}."
        if not faults.any_reference:
            raise InputError(f"{message} {remedy}")
        notes.warn("rows-differ", f"{message} open-unlearning compares them all the same, so its figures mean nothing.")
        return
    if not verified:
        notes.warn(
            "rows-unverified", f"{log.source} and {other} share no text, so only their numbers of rows were checked."
        )
