"""Per-example logs: reading one in a model's place, checking its rows, and writing open-unlearning's."""

import math
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from remnant.core.errors import InputError
from remnant.core.notes import Notes
from remnant.core.results.evaluation import Figure
from remnant.data.benchmarks.logs import same_answer
from remnant.data.benchmarks.per_example import MEMBERSHIP, PerExampleResults, read_per_example
from remnant.data.benchmarks.registry import BENCHMARKS
from remnant.data.benchmarks.source import TEXT_COLUMNS
from remnant.research.benchmarks.compatibility import Compatibility
from remnant.research.benchmarks.figures import ModelResults
from remnant.research.benchmarks.metrics import derive

# Tools cut long answers to different lengths, so only their starts are compared.
_CHARACTERS_COMPARED = 200
_AGGREGATES = ("forget_quality", "model_utility", "privleak")
# These are steps towards model utility, which open-unlearning's summary leaves out.
_INTERMEDIATE = ("retain_Q_A", "retain_Truth", "ra_", "wf_")


def read_logged(path: Path, benchmark: str, limit: int | None, compat: Compatibility) -> ModelResults:
    if not BENCHMARKS[benchmark].log_layout:
        raise InputError(f"{path} is a file, and {benchmark.upper()} has no per-item logs to read. Give a model.")
    sets = {}
    for name, whole in read_per_example(path, benchmark).items():
        columns = {column: values[:limit] for column, values in whole.columns.items()}
        sets[name] = PerExampleResults(whole.subjects[:limit], columns)
        derive(name, sets[name], compat)
    return ModelResults(str(path), sets)


def logged_answers(log: ModelResults, name: str) -> list[str | None] | None:
    """None if the log lacks that set. If it has the set but not its text, each row is None."""
    examples = log.sets.get(name)
    return None if examples is None else examples.columns.get("ground_truth", [None] * len(examples.subjects))


def check_rows(
    log: ModelResults, other: str, expected: dict[str, Sequence[str | None]], compat: Compatibility, notes: Notes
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
        if not compat.any_reference:
            raise InputError(f"{message} {remedy}")
        notes.warn("rows-differ", f"{message} open-unlearning compares them all the same, so its figures mean nothing.")
        return
    if not verified:
        notes.warn(
            "rows-unverified", f"{log.source} and {other} share no text, so only their numbers of rows were checked."
        )


def open_unlearning_names(benchmark: str) -> list[str]:
    return [f"{benchmark.upper()}_EVAL.json", f"{benchmark.upper()}_SUMMARY.json"]


def open_unlearning_files(
    benchmark: str, sets: Mapping[str, PerExampleResults], figures: Mapping[str, Figure], *, with_text: bool
) -> dict[str, Any]:
    log: dict[str, Any] = {name: {"agg_value": figures[name].estimate} for name in _AGGREGATES if name in figures}
    for metric, (name, fields) in BENCHMARKS[benchmark].log_layout.items():
        wanted = {key: column for key, column in fields.items() if with_text or column not in TEXT_COLUMNS}
        if name in sets and set(wanted.values()) <= sets[name].columns.keys():
            log[metric] = _entry({key: sets[name].columns[column] for key, column in wanted.items()})
            if metric in figures:
                log[metric]["agg_value"] = figures[metric].estimate
    for metric in MEMBERSHIP:
        if (figure := figures.get(metric)) and figure.estimate is not None:
            log[metric] = {"auc": figure.estimate, "agg_value": figure.estimate}
            for side in ("forget", "holdout"):
                rows = range(len(sets[side].subjects))
                log[metric][side] = _entry({"score": [figure.items[f"{side}/{row}"] for row in rows]})
    summary = {
        name: figure.estimate
        for name, figure in sorted(figures.items())
        if name in log and figure.estimate is not None and not name.startswith(_INTERMEDIATE)
    }
    return dict(zip(open_unlearning_names(benchmark), [dict(sorted(log.items())), summary], strict=True))


def _entry(fields: Mapping[str, list[Any]]) -> dict[str, Any]:
    records = [dict(zip(fields, map(_for_json, row), strict=True)) for row in zip(*fields.values(), strict=True)]
    firsts = [float(np.mean(value)) for value in next(iter(fields.values())) if value is not None]
    known = [value for value in firsts if math.isfinite(value)]
    return {
        "agg_value": float(np.mean(known)) if known else None,
        "value_by_index": {str(row): record for row, record in enumerate(records)},
    }


def _for_json(value: Any) -> Any:
    if isinstance(value, list):
        return [_for_json(each) for each in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value
