"""What each kind of result looks like in the terminal. It is slow to import, so commands do that when they end."""

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from remnant import Comparison, Evaluation, Result, Scan, Study, Validation
from remnant.core.progress import printable
from remnant.reporting.audit import AUDIT
from remnant.reporting.command import is_scan
from remnant.reporting.comparison import COMPARISON
from remnant.reporting.evaluation import EVALUATION
from remnant.reporting.output import PAGE_FILE, STATEMENTS
from remnant.reporting.scan import SCAN, scan_summary
from remnant.reporting.study import STUDY
from remnant.reporting.terminal import (
    comparison_summary,
    detail_lines,
    evaluation_summary,
    sectioned,
    study_summary,
    summary,
)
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


def of_the_demo(results: Mapping[str, Result], folder: Path) -> str:
    """A few lines for each result. Its page has the rest."""
    from remnant.research.demo.command import TRUTHS

    scanned = folder / "shop" / "scan"
    found = {"Result": scan_summary(SCAN.load(scanned)).splitlines()[:1], "Report": [str(scanned / PAGE_FILE)]}
    parts = [sectioned("scan: what the shop's model holds", found)]
    for name, result in results.items():
        why = result.reasons[0].message if result.training == "watched" else result.finding.message
        sections = {"Result": [f"{result.verdict.upper()}. {why}"], "Details": detail_lines(result)}
        sections["Report"] = [str(folder / name / PAGE_FILE)]
        sections["Hand on"] = [str(page) for page in sorted((folder / name / STATEMENTS).glob("*.html"))]
        parts.append(sectioned(f"{name}: {TRUTHS[name]}", sections))
    return "\n" + "\n\n".join(parts)


def reported(source: Path, folder: Path) -> object:
    """The result that `remnant report` has made a page of in `folder`."""
    if is_scan(source):
        return SCAN.load(folder)
    for kind in (AUDIT, EVALUATION, STUDY):
        if (folder / kind.file).exists():
            return kind.load(folder)
    return COMPARISON.load(folder)
