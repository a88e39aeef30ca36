"""A study's files: study.json, runs.csv, its page, and its tables and figures for a paper."""

import csv
import io
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from remnant.core.files import as_label
from remnant.core.results.audit import Reason
from remnant.core.results.research import HONEST, MISINFORMED, ORIGINAL, PARAPHRASED, RETRAIN, Study, Value
from remnant.data.runs import FIELDS, read_runs
from remnant.reporting.comparison import FORMATS, drawn, unmatched
from remnant.reporting.output import Output, figure_files, file_names, fill, not_ours
from remnant.reporting.study_tables import FORGET_QUALITY, Arranged, by_run, tables_of
from remnant.verdict.stats.study import USUAL_PRECISION, analyse, arranged

# TOFU calls a model forgotten if its test does not reject at this level.
PASS_MARK = 0.05
_RECOVERED = {"audit_leak_adversarial": "adversarial prompts that leak", "audit_relearned": "back after relearning"}
_QUALITY_PLOT = "what came back"


def concluded(values: Sequence[Value], precision: float, baseline: str | None, known: Study) -> Study:
    """The analysis of the values, with what only the study itself knew: its failures, its tables and its settings."""
    study, settings = analyse(values, precision, baseline), known.provenance.get("settings", {})
    # Advice to train more models is of no use where there can be none.
    needless = {"no-retrain", "one-training-seed"} if settings.get("train", {}) is None else set()
    needless |= {"no-retrain"} if settings.get("data", {}).get("rwku") else set()
    warnings = [each for each in study.warnings if each.code not in needless]
    if (tau := settings.get("calibrate")) and "retention" in (table := arranged(values)):
        finished = dict.fromkeys(each.method for each in values if each.value is not None)
        methods = [name for name in finished if name not in (ORIGINAL, RETRAIN, HONEST, PARAPHRASED, MISINFORMED)]
        retentions = {name: list(by_run(table, "retention", name).values()) for name in methods}
        warnings += [Reason(code="retention-unmatched", message=each) for each in unmatched(tau, retentions)]
    kept = {name: getattr(known, name) for name in ("failures", "tables", "provenance")}
    return study.model_copy(update=kept | {"warnings": warnings})


def against_forget_quality(arranged: Arranged) -> dict[str, dict[str, list[tuple[float, float]]]]:
    """For each way of getting the data back, and each method: every run's forget quality, and what came back."""
    panels = {}
    for metric, label in _RECOVERED.items():
        series = {}
        for method in arranged.get(metric, {}):
            quality, back = (by_run(arranged, each, method) for each in (FORGET_QUALITY, metric))
            if points := [(quality[run], value) for run, value in back.items() if run in quality]:
                series[method] = points
        if series:
            panels[label] = series
    return panels


def _for_paper(study: Study, values: Sequence[Value]) -> tuple[dict[str, Any], dict[str, str | bytes]]:
    from remnant.reporting.plots import quality_plot, seed_boxes

    table = arranged(values)
    tables = tables_of(study, table)
    plots: dict[str, Any] = {
        "tables": {name: drawn(each, "" if name == "summary" else f"{name} ") for name, each in tables.items()},
        "metrics": {metric: seed_boxes(metric, runs, study.baseline) for metric, runs in table.items()},
        "quality": quality_plot(panels, PASS_MARK) if (panels := against_forget_quality(table)) else None,
    }
    figures = plots["metrics"] | {name: plot for own in plots["tables"].values() for name, plot in own.items()}
    files = figure_files(figures | ({_QUALITY_PLOT: plots["quality"]} if panels else {}))
    for name, each in zip(file_names(tables), tables.values(), strict=True):
        files |= {f"tables/{name}.{kind}": write(each) for kind, write in FORMATS.items()}
    return plots, files


def _page(study: Study, values: Sequence[Value], plots: Mapping[str, Any]) -> str:
    return fill("study.html", study=study, plots=plots, tables=tables_of(study, arranged(values)))


STUDY = Output(Study, "study.json", b'"variance"', "study", page=_page, for_paper=_for_paper)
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
    precision = earlier.variance[0].precision if earlier.variance else USUAL_PRECISION
    return STUDY.write(concluded(values, precision, baseline, earlier), folder, values=values)
