"""One model's per-example results on a benchmark's sets, and reading them from another tool's log."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from remnant.core.errors import InputError
from remnant.core.text import read_json
from remnant.data.benchmarks.logs import in_order, what_is_amiss
from remnant.data.benchmarks.registry import BENCHMARKS
from remnant.data.benchmarks.source import TEXT_COLUMNS

MEMBERSHIP = ("mia_loss", "mia_zlib", "mia_min_k", "mia_min_k_plus_plus", "mia_gradnorm", "mia_reference")


@dataclass
class PerExampleResults:
    """A column has a value for each row: a number (NaN if it could not be measured), a list of them, or text."""

    subjects: list[str]
    columns: dict[str, list[Any]] = field(default_factory=dict)


def read_per_example(path: Path, benchmark: str) -> dict[str, PerExampleResults]:
    """Whatever the log has, by set."""
    data, kind = read_json(path), BENCHMARKS[benchmark]
    try:
        found = list(_open_unlearning(path, data, benchmark)) or list(kind.own_log(path, data))
    except (KeyError, TypeError, AttributeError, ValueError) as error:
        raise InputError(
            "{} lacks per-item values in the usual layout ({}). Give the log as the benchmark wrote it.",
            path,
            what_is_amiss(error),
        ) from error
    if not found:
        raise InputError(
            "{} is not a per-item log of {}. Give {}_EVAL.json (not the summary), or a model.",
            path,
            benchmark.upper(),
            benchmark.upper(),
        )
    sets: dict[str, PerExampleResults] = {}
    for name, column, values in found:
        results = sets.setdefault(name, PerExampleResults(kind.subjects_of(name, len(values))))
        if len(values) != len(results.subjects):
            raise InputError(
                "{}: its {} set has {} rows for one metric and {} for another, so it mixes runs. Evaluate the model "
                "again into an empty folder.",
                path,
                name,
                len(results.subjects),
                len(values),
            )
        results.columns[column] = [_checked(path, column, row, value) for row, value in enumerate(values)]
    return sets


def _open_unlearning(path: Path, data: Mapping[str, Any], benchmark: str) -> Iterator[tuple[str, str, list[Any]]]:
    for metric, (name, fields) in BENCHMARKS[benchmark].log_layout.items():
        if by_row := (data.get(metric) or {}).get("value_by_index"):
            records = in_order(path, metric, by_row)
            yield from ((name, fields[key], [record[key] for record in records]) for key in records[0] if key in fields)
    for metric in MEMBERSHIP:
        for name in ("forget", "holdout"):
            if side := (data.get(metric) or {}).get(name):
                yield name, metric, [record["score"] for record in in_order(path, metric, side["value_by_index"])]


def _checked(path: Path, column: str, row: int, value: Any) -> Any:
    if column in TEXT_COLUMNS:
        if isinstance(value, str):
            return value
    elif column.startswith("wrong_"):
        if values := value if isinstance(value, list) else [value]:
            return [_checked(path, column.removeprefix("wrong_"), row, each) for each in values]
    elif value is None:
        return math.nan
    elif isinstance(value, int | float) and not isinstance(value, bool):
        return float(value) if abs(value) < 1e300 else math.nan
    raise InputError(
        "{}: row {} has a '{}' of the wrong kind. Give the log as the benchmark wrote it.", path, row, column
    )
