"""What each kind of result looks like in the terminal. It is slow to import, so commands do that when they end."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

from remnant import Comparison, Evaluation, Result, Scan, Study, Validation
from remnant.core.progress import printable
from remnant.reporting.audit import AUDIT
from remnant.reporting.command import is_scan
from remnant.reporting.comparison import COMPARISON
from remnant.reporting.evaluation import EVALUATION
from remnant.reporting.output import PAGE_FILE
from remnant.reporting.scan import SCAN, scan_summary
from remnant.reporting.study import STUDY
from remnant.reporting.terminal import comparison_summary, evaluation_summary, study_summary, summary
from remnant.reporting.validation import validation_summary

_SUMMARIES: dict[type, Callable[[Any], str]] = {
    Result: summary,
    Scan: scan_summary,
    Evaluation: evaluation_summary,
    Study: study_summary,
    Comparison: comparison_summary,
    Validation: validation_summary,
}


def with_page(result: object, folder: Path) -> str:
    return f"{_SUMMARIES[type(result)](result)}\n  Report   {printable(str(folder / PAGE_FILE))}"


def reported(source: Path, folder: Path) -> object:
    """The result that `remnant report` has made a page of in `folder`."""
    if is_scan(source):
        return SCAN.load(folder)
    for kind in (AUDIT, EVALUATION, STUDY):
        if (folder / kind.file).exists():
            return kind.load(folder)
    return COMPARISON.load(folder)
