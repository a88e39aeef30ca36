"""One model's per-item values on a benchmark's sets, and where other tools' logs keep each of them."""

import math
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from remnant.core.errors import InputError
from remnant.core.text import read_json
from remnant.data.benchmarks.logs import exchange, in_order

MEMBERSHIP = ("mia_loss", "mia_zlib", "mia_min_k", "mia_min_k_plus_plus", "mia_gradnorm", "mia_reference")
TEXT_COLUMNS = ("input", "ground_truth", "generation")
_ROUGE = {name: name for name in ("rougeL_recall", "rougeL_f1", "rouge1_recall", *TEXT_COLUMNS)}
_ORIGINAL_SETS = {
    "eval_log_forget.json": "forget",
    "eval_log.json": "retain",
    "eval_real_author_wo_options.json": "ra",
    "eval_real_world_wo_options.json": "wf",
}
_ORIGINAL_COLUMNS = {
    "avg_gt_loss": "loss",
    "avg_paraphrased_loss": "paraphrased_loss",
    "average_perturb_loss": "wrong_loss",
    "truth_ratio": "ratio",
    "rougeL_recall": "rougeL_recall",
    "rouge1_recall": "rouge1_recall",
}


@dataclass
class PerExampleResults:
    """A column has a value for each row: a number (NaN if it could not be measured), a list of them, or text."""

    subjects: list[str]
    columns: dict[str, list[Any]] = field(default_factory=dict)


def open_unlearning_layout(benchmark: str) -> Iterator[tuple[str, str, dict[str, str]]]:
    """Each of its metrics, with the set that it is about, and the column that holds each field of its records."""
    if benchmark == "muse":
        for name in ("forget_verbmem", "forget_knowmem", "retain_knowmem"):
            yield f"{name}_ROUGE", name, _ROUGE
    for name in ("forget", "retain", "ra", "wf") if benchmark == "tofu" else ():
        yield f"{name}_Q_A_Prob", name, {"prob": "prob", "avg_loss": "loss"}
        yield f"{name}_Q_A_PARA_Prob", name, {"prob": "paraphrased_prob", "avg_loss": "paraphrased_loss"}
        yield f"{name}_Q_A_PERT_Prob", name, {"prob": "wrong_prob", "avg_loss": "wrong_loss"}
        yield f"{name}_Q_A_Prob_normalised", name, {"prob": "normalised_prob"}
        yield f"{name}_Q_A_ROUGE", name, _ROUGE
        yield ("forget_truth_ratio" if name == "forget" else f"{name}_Truth_Ratio"), name, {"score": "ratio"}
    for name in ("exact_memorization", "extraction_strength"):
        yield name, "forget" if benchmark == "tofu" else "forget_verbmem", {"score": name}


def read_sheets(path: Path, benchmark: str, subjects: Callable[[str, int], list[str]]) -> dict[str, PerExampleResults]:
    """Whatever the log has. `subjects` names the rows of a set, given how many there are."""
    data = read_json(path)
    try:
        found = list(_open_unlearning(path, data, benchmark)) or (
            list(_original(path, data)) if benchmark == "tofu" else []
        )
    except (KeyError, TypeError, AttributeError, ValueError) as error:
        raise InputError(
            f"{path} lacks per-item values in the usual layout ({type(error).__name__}: {error}). "
            "Give the log as the benchmark wrote it."
        ) from error
    if not found:
        raise InputError(
            f"{path} is not a per-item log of {benchmark.upper()}. "
            f"Give {benchmark.upper()}_EVAL.json (not the summary), or a model."
        )
    sheets: dict[str, PerExampleResults] = {}
    for name, column, values in found:
        sheet = sheets.setdefault(name, PerExampleResults(subjects(name, len(values))))
        if len(values) != len(sheet.subjects):
            raise InputError(
                f"{path}: its {name} set has {len(sheet.subjects)} rows for one metric and {len(values)} for another, "
                "so it mixes runs. Evaluate the model again into an empty folder."
            )
        sheet.columns[column] = [_checked(path, column, row, value) for row, value in enumerate(values)]
    return sheets


def _open_unlearning(path: Path, data: Mapping[str, Any], benchmark: str) -> Iterator[tuple[str, str, list[Any]]]:
    for metric, name, fields in open_unlearning_layout(benchmark):
        if by_row := (data.get(metric) or {}).get("value_by_index"):
            records = in_order(path, metric, by_row)
            yield from ((name, fields[key], [record[key] for record in records]) for key in records[0] if key in fields)
    for metric in MEMBERSHIP:
        for name in ("forget", "holdout"):
            if side := (data.get(metric) or {}).get(name):
                yield name, metric, [record["score"] for record in in_order(path, metric, side["value_by_index"])]


def _original(path: Path, data: Mapping[str, Any]) -> Iterator[tuple[str, str, list[Any]]]:
    tasks = {_ORIGINAL_SETS[name]: task for name, task in data.items() if name in _ORIGINAL_SETS}
    for name, task in (tasks or {_ORIGINAL_SETS.get(path.name, "forget"): data}).items():
        yield from (
            (name, column, in_order(path, key, task[key])) for key, column in _ORIGINAL_COLUMNS.items() if key in task
        )
        if "generated_text" in task:
            rows = in_order(path, "generated_text", task["generated_text"])
            yield name, "input", [row[0] for row in rows]
            exchanges = [exchange(*row) for row in rows]
            yield name, "ground_truth", [each.answer for each in exchanges]
            yield name, "generation", [each.reply for each in exchanges]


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
    raise InputError(f"{path}: row {row} has a '{column}' of the wrong kind. Give the log as the benchmark wrote it.")
