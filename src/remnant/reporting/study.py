"""A study's files."""

import csv
import io
from collections.abc import Sequence
from pathlib import Path

from remnant.core.files import as_json, as_label, write_atomically
from remnant.core.results.storage import read_versioned
from remnant.core.results.study import STUDY_VERSION, Study, Value
from remnant.data.runs import FIELDS, read_runs
from remnant.reporting.folders import PAGE_FILE, claim_folder, not_ours
from remnant.verdict.stats.study import USUAL_PRECISION, analyse, arranged

STUDY_FILE, RUNS_FILE = "study.json", "runs.csv"


def prepare_study_folder(folder: Path, *, writes_runs: bool) -> None:
    """A runs.csv that was only analysed here is still its owner's."""
    claim_folder(folder, STUDY_FILE, b'"variance"', [RUNS_FILE] * writes_runs)
    if writes_runs and (folder / RUNS_FILE).exists() and load_study(folder).provenance.get("foreign_runs"):
        raise not_ours(folder / RUNS_FILE)


def load_study(folder: Path) -> Study:
    return read_versioned(folder / STUDY_FILE, Study, "version", STUDY_VERSION, "study")


def write_study(study: Study, values: Sequence[Value], folder: Path, *, writes_runs: bool) -> Path:
    from markupsafe import Markup

    from remnant.reporting.html import fill
    from remnant.reporting.study_plots import seed_boxes

    write_atomically(folder / STUDY_FILE, as_json(study.model_dump(mode="json"), indent=1))
    if writes_runs:
        text = io.StringIO()
        lines = [
            (as_label(each.method), each.train_seed, each.unlearn_seed, as_label(each.metric), each.value)
            for each in values
        ]
        csv.writer(text, lineterminator="\n").writerows([FIELDS, *lines])
        write_atomically(folder / RUNS_FILE, text.getvalue())
    plots = {metric: Markup(seed_boxes(metric, runs, study.baseline)) for metric, runs in arranged(values).items()}
    write_atomically(folder / PAGE_FILE, fill("study.html", study=study, plots=plots))
    return folder / PAGE_FILE


def rebuild_study(folder: Path) -> Path:
    """Analyses the folder's runs.csv again, with the settings and notes of its study.json if it has one."""
    prepare_study_folder(folder, writes_runs=False)
    earlier = load_study(folder) if (folder / STUDY_FILE).exists() else Study(provenance={"foreign_runs": True})
    values = read_runs(folder / RUNS_FILE)
    baseline = earlier.baseline if any(value.method == earlier.baseline for value in values) else None
    study = analyse(values, earlier.variance[0].precision if earlier.variance else USUAL_PRECISION, baseline)
    kept = {"failures": earlier.failures, "provenance": earlier.provenance}
    return write_study(study.model_copy(update=kept), values, folder, writes_runs=False)
