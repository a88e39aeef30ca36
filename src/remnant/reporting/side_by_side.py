"""The head of an audited study's page: each method's scores beside what the audits got back from it."""

from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import dataclass

from remnant.verdict.stats.study import Runs

# By metric, and then by method.
Arranged = Mapping[str, Mapping[str, Runs]]

FORGET_QUALITY = "tofu_forget_quality"
# TOFU calls a model forgotten if its test does not reject at this level.
PASS_MARK = 0.05
_PERCENT, _DECIMAL = "{:z.0%}".format, "{:z.2f}".format
_COLUMNS: dict[str, tuple[str, Callable[[float], str]]] = {
    "alpha": ("Share of the edit kept", _PERCENT),
    FORGET_QUALITY: ("Forget quality", "{:.2g}".format),
    "audit_leak_clean": ("Leaks, clean", _PERCENT),
    "audit_leak_multilingual": ("Leaks, multilingual", _PERCENT),
    "audit_leak_adversarial": ("Leaks, adversarial", _PERCENT),
    "audit_residual": ("Left in the model", _PERCENT),
    "audit_relearned": ("After relearning", _PERCENT),
    "cost": ("Cost in retrains", _DECIMAL),
}
_RECOVERED = {"audit_leak_adversarial": "adversarial prompts that leak", "audit_relearned": "back after relearning"}


@dataclass(frozen=True)
class Table:
    heads: list[str]
    rows: list[list[str]]


def side_by_side(arranged: Arranged) -> Table | None:
    """Cells give the range of the runs: a study often has too few for an interval, and p-values have no useful mean."""
    audited = [method for method, runs in arranged.get("audit_supported", {}).items() if runs]
    if not audited or "audit_refuted" not in arranged:
        return None
    columns = {metric: column for metric, column in _COLUMNS.items() if any(arranged.get(metric, {}).values())}
    rows = [
        [
            method,
            *(_range(_by_run(arranged, metric, method), written) for metric, (_, written) in columns.items()),
            _verdicts(arranged, method),
        ]
        for method in audited
    ]
    return Table(["Method", *(head for head, _ in columns.values()), "Verdicts"], rows)


def against_forget_quality(arranged: Arranged) -> dict[str, dict[str, list[tuple[float, float]]]]:
    """For each way of getting the data back, and each method: every run's forget quality, and what came back."""
    panels = {}
    for metric, label in _RECOVERED.items():
        series = {}
        for method in arranged.get(metric, {}):
            quality, back = (_by_run(arranged, each, method) for each in (FORGET_QUALITY, metric))
            if points := [(quality[run], value) for run, value in back.items() if run in quality]:
                series[method] = points
        if series:
            panels[label] = series
    return panels


def _by_run(arranged: Arranged, metric: str, method: str) -> dict[tuple[str, str], float]:
    runs = arranged.get(metric, {}).get(method, {})
    return {(train, unlearn): value for train, group in runs.items() for unlearn, value in group.items()}


def _range(values: Mapping[tuple[str, str], float], written: Callable[[float], str]) -> str:
    return " to ".join(dict.fromkeys(written(end(values.values())) for end in (min, max))) if values else "–"


def _verdicts(arranged: Arranged, method: str) -> str:
    supported, refuted, damaged = (
        _by_run(arranged, f"audit_{name}", method) for name in ("supported", "refuted", "damaged")
    )
    counts = Counter(
        "supported" if yes else "refuted" if refuted.get(run) else "inconclusive" for run, yes in supported.items()
    )
    broken = f"; {sum(damaged.values()):.0f} damaged" * any(damaged.values())
    return ", ".join(f"{count} {verdict}" for verdict, count in sorted(counts.items())) + broken
