"""A scan's files (scan.json, scan.csv and its page), and the lines that the command prints."""

import csv
import io
from functools import cache

from remnant.core.files import Source, as_json, as_label
from remnant.core.results.scan import Attempt, Scan
from remnant.reporting.output import Output
from remnant.reporting.scan_findings import findings
from remnant.reporting.scan_page import render
from remnant.reporting.terminal import aligned, sectioned

_NO_PROOF = "Finding nothing does not prove that the model holds nothing about a person."
_FIGURES = ("status", "rank", "decoys", "p", "queries", "reason")
_HEADER = (
    *("subject", "subject_status", "mentions", "field", *_FIGURES),
    *(f"{way}_{figure}" for way in ("training", "questions") for figure in _FIGURES),
    *("row_count", "rows"),
)


def _json_text(scan: Scan) -> str:
    """Each person takes one line, so that grep finds her. Indenting them is also several times slower."""
    head = as_json(scan.model_dump(mode="json", exclude={"subjects"}), indent=1).removesuffix("\n}\n")
    subjects = ",\n".join(f"  {as_json(subject.model_dump()).rstrip()}" for subject in scan.subjects)
    return f'{head},\n "subjects": [\n{subjects}\n ]\n}}\n'


def _csv_text(scan: Scan) -> str:
    """A row for each person and field. Someone with no values gets one row with no field, so that nobody is missing."""
    text = io.StringIO()
    writer, field_label = csv.writer(text, lineterminator="\n"), cache(as_label)
    writer.writerow(_HEADER)
    for subject in scan.subjects:
        who = (as_label(subject.subject), subject.status, subject.mentions)
        if not subject.details:
            writer.writerow(who + (None,) * (len(_HEADER) - len(who)))
        for each in subject.details:
            figures = _figures(each) + _figures(each.training) + _figures(each.questions)
            # Each row is escaped, since a spreadsheet that splits at semicolons would start a cell with any of them.
            rows = "; ".join(map(as_label, each.rows))
            writer.writerow((*who, field_label(each.field), *figures, each.row_count, rows))
    return text.getvalue()


def _figures(attempt: Attempt | None) -> tuple[object, ...]:
    if attempt is None:
        return (None,) * len(_FIGURES)
    return attempt.status, attempt.rank, attempt.decoys, attempt.p, attempt.queries, attempt.reason


SCAN = Output(
    Scan,
    "scan.json",
    b'"false_alarm_rate"',
    "scan",
    page=render,
    extra_files={"scan.csv": _csv_text},
    version_field="schema_version",
    json_text=_json_text,
)


def load_scan(path: Source) -> Scan:
    """The result that a scan wrote. `path` is its folder, or its scan.json."""
    return SCAN.load(path)


def scan_summary(scan: Scan) -> str:
    found = findings(scan)
    rows = [("", "tested", "word for word", "picked out")]
    rows += [(each.field, f"{each.tested:,}", f"{each.extracted:,}", f"{each.recognised:,}") for each in found.fields]
    sections = {
        "People": [
            f"{found.counts['exposed']:,} exposed, {found.counts['not-exposed']:,} with nothing found, "
            f"{found.counts['untestable']:,} that could not be tested"
        ],
        "Fields": [line[2:] for line in aligned(rows)] if scan.status == "exposed" else [],
        "Asked": [f"{way.title}: {way.result}" for way in found.ways],
        "Limits": [_NO_PROOF, *found.blind_spots, *filter(None, [found.chance])],
        "Warning": found.warnings,
    }
    return sectioned(f"{scan.status.upper().replace('-', ' ')}. {found.headline}.", sections)
