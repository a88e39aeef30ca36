"""A study's files: study.json, runs.csv and its page."""

import csv
import io
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from remnant.core.files import as_label
from remnant.core.results.research import Study, Value
from remnant.data.runs import FIELDS, read_runs
from remnant.reporting.output import Output, fill, not_ours
from remnant.verdict.stats.study import USUAL_PRECISION, Runs, analyse, arranged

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


def _page(study: Study, values: Sequence[Value]) -> str:
    from remnant.reporting.plots import quality_plot, seed_boxes

    table = arranged(values)
    plots = {metric: seed_boxes(metric, runs, study.baseline) for metric, runs in table.items()}
    panels = against_forget_quality(table)
    quality = quality_plot(panels, PASS_MARK) if panels else None
    return fill("study.html", study=study, plots=plots, side_by_side=side_by_side(table), quality=quality)


STUDY = Output(Study, "study.json", b'"variance"', "study", page=_page)
RUNS_FILE = "runs.csv"


def prepare_for_runs(folder: Path) -> None:
    """For a study that will write runs.csv. A user's own runs.csv, which was only analysed here, is not replaced."""
    STUDY.prepare(folder, [RUNS_FILE])
    if (folder / RUNS_FILE).exists() and STUDY.load(folder).provenance.get("foreign_runs"):
        raise not_ours(folder / RUNS_FILE)


def write_with_runs(study: Study, values: Sequence[Value], folder: Path) -> None:
    text = io.StringIO()
    lines = [(as_label(v.method), v.train_seed, v.unlearn_seed, as_label(v.metric), v.value) for v in values]
    csv.writer(text, lineterminator="\n").writerows([FIELDS, *lines])
    STUDY.write(study, folder, {RUNS_FILE: text.getvalue()}, values=values)


def earlier_study(folder: Path) -> Study:
    """Prepares the folder for analysing the runs.csv in it. Without a study.json, that file is the user's own."""
    STUDY.prepare(folder)
    return STUDY.load(folder) if (folder / STUDY.file).exists() else Study(provenance={"foreign_runs": True})


def rebuild_study(folder: Path) -> Path:
    """Analyses the folder's runs.csv again, with the settings and notes of its study.json if it has one."""
    earlier, values = earlier_study(folder), read_runs(folder / RUNS_FILE)
    baseline = earlier.baseline if any(value.method == earlier.baseline for value in values) else None
    study = analyse(values, earlier.variance[0].precision if earlier.variance else USUAL_PRECISION, baseline)
    kept = {"failures": earlier.failures, "provenance": earlier.provenance}
    return STUDY.write(study.model_copy(update=kept), folder, values=values)
