"""open-unlearning's two files, for scripts that read them."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from remnant.core.results.evaluation import Figure
from remnant.data.benchmarks.per_example import MEMBERSHIP, TEXT_COLUMNS, PerExampleResults, open_unlearning_layout

_AGGREGATES = ("forget_quality", "model_utility", "privleak")
# These are steps towards model utility, which its summary leaves out.
_INTERMEDIATE = ("retain_Q_A", "retain_Truth", "ra_", "wf_")


def peer_files(
    benchmark: str, sheets: Mapping[str, PerExampleResults], figures: Mapping[str, Figure], *, with_text: bool
) -> dict[str, Any]:
    log: dict[str, Any] = {name: {"agg_value": figures[name].estimate} for name in _AGGREGATES if name in figures}
    for metric, name, fields in open_unlearning_layout(benchmark):
        wanted = {key: column for key, column in fields.items() if with_text or column not in TEXT_COLUMNS}
        if name in sheets and set(wanted.values()) <= sheets[name].columns.keys():
            log[metric] = _entry({key: sheets[name].columns[column] for key, column in wanted.items()})
            if metric in figures:
                log[metric]["agg_value"] = figures[metric].estimate
    for metric in MEMBERSHIP:
        if (figure := figures.get(metric)) and figure.estimate is not None:
            log[metric] = {"auc": figure.estimate, "agg_value": figure.estimate}
            for side in ("forget", "holdout"):
                rows = range(len(sheets[side].subjects))
                log[metric][side] = _entry({"score": [figure.items[f"{side}/{row}"] for row in rows]})
    summary = {
        name: figure.estimate
        for name, figure in sorted(figures.items())
        if name in log and figure.estimate is not None and not name.startswith(_INTERMEDIATE)
    }
    return {f"{benchmark.upper()}_EVAL.json": dict(sorted(log.items())), f"{benchmark.upper()}_SUMMARY.json": summary}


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
