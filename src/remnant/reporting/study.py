"""A study's files: study.json, runs.csv and its page."""

import csv
import io
from collections.abc import Sequence
from pathlib import Path

from remnant.core.files import as_label
from remnant.core.results.study import Study, Value
from remnant.data.runs import FIELDS, read_runs
from remnant.reporting.html import fill
from remnant.reporting.output import Output, not_ours
from remnant.reporting.side_by_side import PASS_MARK, against_forget_quality, side_by_side
from remnant.verdict.stats.study import USUAL_PRECISION, analyse, arranged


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
