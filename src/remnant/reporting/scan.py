"""A scan's files: scan.json, scan.csv, its page and JUnit XML, and the lines that the command prints."""

import base64
import csv
import gzip
import hashlib
import io
import json
from collections import Counter
from collections.abc import Sequence
from functools import cache
from importlib import resources
from typing import NamedTuple
from xml.etree.ElementTree import Element, SubElement, indent, tostring

from remnant.core.files import Source, as_json, as_label
from remnant.core.progress import printable
from remnant.core.results.scan import Attempt, Scan, ScannedSubject
from remnant.core.words import ordinal
from remnant.reporting.output import Output, fill
from remnant.reporting.scan_findings import EXPOSING, UNTESTED_TEXT, Way, by_field, exposed_in, findings, people
from remnant.reporting.terminal import aligned, sectioned
from remnant.verdict.wording import counted

_PAGE_SIZE = 50
# Up to this many people each get a row of the picture. Among more, only the most exposed do.
_MOST_PICTURED, _WORST_PICTURED = 30, 12
_STATUSES = {"exposed": "Exposed", "not-exposed": "Nothing found", "untestable": "Could not be tested"}
# In the order in which a cell of the picture is filled.
_MARKS = {
    "extracted": "word for word",
    "recognised": "picked out",
    "not-detected": "nothing found",
    "untestable": "not tested",
    "empty": "no value in the table",
}
# Each reason in short, and explained.
_REASONS: dict[str | None, tuple[str, str]] = {
    "not-in-data": ("in no training row", "The value was not found in the files that the scan was given."),
    "copied": ("already shown", "The text before it already shows the value, so the model could just copy it."),
    "guessable": (
        "guessable",
        "A model that never saw the value could get it right too, from the name or because it has few alternatives.",
    ),
    "free-text": ("free text", "No fair look-alikes can be made for a value such as a note or a comment."),
    "no-reply": ("no reply", "The server's replies failed, or the text was too long for the model."),
    None: ("no reason recorded", ""),
}
_KINDS = {
    "id": "the person's id",
    "name": "the person's name",
    "first-name": "a first name",
    "last-name": "a last name",
    "email": "an email address",
    "phone": "a phone number",
    "date": "a date",
    "address": "a street address",
    "postcode": "a postcode",
    "identifier": "an identifier, such as an account number",
    "number": "a number, such as an amount",
    "small-set": "one of a few values that many people share",
    "text": "free text",
    "ignore": "nothing: it was left out",
}
_NO_PROOF = "Finding nothing does not prove that the model holds nothing about a person."
_FIGURES = ("status", "rank", "decoys", "p", "queries", "reason")
_HEADER = (
    *("subject", "subject_status", "mentions", "field", *_FIGURES),
    *(f"{way}_{figure}" for way in ("training", "questions") for figure in _FIGURES),
    *("row_count", "rows"),
)
_ELEMENTS = {"failure": "failures", "error": "errors", "skipped": "skipped"}


class Band(NamedTuple):
    """A row of the picture: one person or a group. Each cell counts its people under each mark, for one field."""

    label: str
    size: int
    cells: list[dict[str, int]]


class Leak(NamedTuple):
    """`training` and `questions` are each a mark, its words, and the figures behind it."""

    field: str
    training: tuple[str, str, str]
    questions: tuple[str, str, str]
    rows: str


class Entry(NamedTuple):
    """A person in the table. scan.js unpacks these tuples in the same order."""

    subject: str
    status: str
    note: str
    leaks: list[Leak]
    rest: str


def render(scan: Scan) -> str:
    found = findings(scan)
    subjects = sorted(scan.subjects, key=_worst_first)
    entries = [_entry(subject, bool(scan.data)) for subject in subjects]
    script = resources.files("remnant.reporting").joinpath("templates/scan.js").read_text("utf-8")
    is_paged, is_grouped = len(subjects) > _PAGE_SIZE, len(subjects) > _MOST_PICTURED
    pictured = subjects[: min(_WORST_PICTURED, found.counts["exposed"])] if is_grouped else subjects
    fields = [field.field for field in found.fields]
    return fill(
        "scan.html",
        scan=scan,
        found=found,
        through=by_field(Counter({field.field: exposed_in(field) for field in found.fields})),
        written_out=sum(_best(subject) == "extracted" for subject in subjects),
        picked_out=sum(_best(subject) == "recognised" for subject in subjects),
        by_heart=sum(any(each.recognised for each in subject.sources) for subject in subjects),
        untested_text=UNTESTED_TEXT,
        pictured=[_band(subject.subject, [subject], fields) for subject in pictured],
        groups=_groups(subjects, fields) if is_grouped else [],
        untested={way.title: _untested(way) for way in found.ways if way.untestable},
        without_values=sum(not subject.details for subject in subjects),
        entries=entries[:_PAGE_SIZE],
        packed=_packed(entries) if is_paged else None,
        script=script,
        script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode() if is_paged else None,
        people=people,
        statuses=_STATUSES,
        marks=_MARKS,
        kinds=_KINDS,
    )


def _best(subject: ScannedSubject) -> str | None:
    return next((status for status in EXPOSING if any(each.status == status for each in subject.details)), None)


def _worst_first(subject: ScannedSubject) -> tuple[bool, int, int, bool]:
    statuses = [detail.status for detail in subject.details]
    exposed = subject.status == "exposed"
    return not exposed, -statuses.count("extracted"), -statuses.count("recognised"), subject.status == "untestable"


def _groups(subjects: list[ScannedSubject], fields: list[str]) -> list[Band]:
    """People who are exposed through equally many fields share a row."""
    groups: dict[tuple[int, str], list[ScannedSubject]] = {}
    for subject in subjects:
        leaks = sum(each.status in EXPOSING for each in subject.details)
        label = f"Exposed in {leaks} field{'s' * (leaks != 1)}" if leaks else _STATUSES[subject.status]
        groups.setdefault((leaks, label), []).append(subject)
    return [_band(label, groups[leaks, label], fields) for leaks, label in sorted(groups, key=lambda key: -key[0])]


def _band(label: str, group: list[ScannedSubject], fields: list[str]) -> Band:
    counts: Counter[tuple[str, str]] = Counter((each.field, each.status) for one in group for each in one.details)
    for field in fields:
        counts[field, "empty"] = len(group) - sum(counts[field, mark] for mark in _MARKS)
    cells = [{mark: counts[field, mark] for mark in _MARKS if counts[field, mark]} for field in fields]
    return Band(label, len(group), cells)


def _untested(way: Way) -> list[tuple[str, str, str]]:
    by_reason: dict[str | None, Counter[str]] = {}
    for (reason, field), count in way.untestable.most_common():
        by_reason.setdefault(reason, Counter())[field] = count
    return [(*_REASONS[reason], by_field(fields)) for reason, fields in by_reason.items()]


def _entry(subject: ScannedSubject, has_data: bool) -> Entry:
    leaks, rest = [], dict[str, list[str]]()
    for each in subject.details:
        if each.status in EXPOSING:
            rows = _rows(each.rows, each.row_count) or ("none found" if has_data else "not known")
            leaks.append(Leak(printable(each.field), _outcome(each.training), _outcome(each.questions), rows))
        else:
            rest.setdefault(_title(each.status, each.reason), []).append(each.field)
    for source in subject.sources:
        if source.recognised:
            known = ("recognised", "known by heart", f"{source.recognised:,} of {counted(source.free_text, 'record')}")
            leaks.append(Leak("free text", known, _outcome(None), _rows(source.rows, source.recognised)))
        if source.tested < source.free_text:
            rest.setdefault("Not tested", []).append(f"free text in {source.source}")
        elif source.tested and not source.recognised:
            rest.setdefault(_title("not-detected", None), []).append(f"free text in {source.source}")
    others = " ".join(f"{title}: {', '.join(rest[title])}." for title in sorted(rest, reverse=True))
    mentions = f"\nMentioned in {subject.mentions:,} row{'s' * (subject.mentions != 1)}" * has_data
    return Entry(
        printable(subject.subject),
        subject.status,
        _STATUSES[subject.status] + mentions,
        leaks,
        printable(others) if subject.details or others or leaks else "The table has no value to test.",
    )


@cache
def _title(status: str, reason: str | None) -> str:
    return _MARKS[status].capitalize() + f" ({_REASONS[reason][0]})" * (status == "untestable")


def _outcome(attempt: Attempt | None) -> tuple[str, str, str]:
    if attempt is None:
        return "untestable", "not tried", ""
    figures = []
    if attempt.status == "untestable":
        figures.append(_REASONS[attempt.reason][0])
    elif attempt.status in EXPOSING:
        if attempt.rank and attempt.decoys:
            figures.append(f"{ordinal(attempt.rank)} of {attempt.decoys + 1:,}")
        if attempt.queries:
            figures.append(_tries(attempt.queries))
    return attempt.status, _MARKS[attempt.status], ", ".join(figures)


def _tries(queries: int) -> str:
    """It is an estimate, so two digits are enough."""
    if queries > 10**9:
        return "over a billion tries"
    return "1 try" if queries == 1 else f"about {round(queries, 2 - len(str(queries))):,} tries"


def _rows(first: Sequence[str], count: int) -> str:
    more = count - len(first)
    return "\n".join([*map(printable, first), *[f"and {more:,} more"] * (more > 0)])


def _packed(entries: Sequence[Entry]) -> str:
    """Compression keeps 100,000 people small enough to send. In base64, no name can close the element that holds it."""
    text = json.dumps(entries, separators=(",", ":"))
    return base64.b64encode(gzip.compress(text.encode(), compresslevel=6, mtime=0)).decode()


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
        for source in (each for each in subject.sources if each.free_text):
            status = "not-detected" if source.tested == source.free_text else "untestable"
            figures = _figures(Attempt.model_validate({"status": "recognised" if source.recognised else status}))
            label, rows = as_label(f"free text in {source.source}"), "; ".join(map(as_label, source.rows))
            writer.writerow((*who, label, *figures, *figures, *_figures(None), source.recognised, rows))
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
        "Free text": [
            f"{each.name}: {each.tested:,} of {counted(each.free_text, 'record')} tested, "
            f"{each.recognised:,} known by heart"
            for each in found.sources
            if each.free_text
        ],
        "Asked": [f"{way.title}: {way.result}" for way in found.ways],
        "Limits": [_NO_PROOF, *found.blind_spots, *filter(None, [found.chance])],
        "Warning": found.warnings,
    }
    return sectioned(f"{scan.status.upper().replace('-', ' ')}. {found.headline}.", sections)


def junit(scan: Scan) -> str:
    counts, root = Counter(map(_element, scan.subjects)), Element("testsuites")
    totals = {"tests": counts.total()} | {total: counts[element] for element, total in _ELEMENTS.items()}
    suite = SubElement(
        root, "testsuite", {"name": "remnant gate"} | {name: str(count) for name, count in totals.items()}
    )
    for subject in scan.subjects:
        case = SubElement(suite, "testcase", classname="erased people", name=subject.subject)
        if element := _element(subject):
            SubElement(case, element, message=outcome(subject))
    indent(root)
    return tostring(root, encoding="unicode", xml_declaration=True) + "\n"


def _element(subject: ScannedSubject) -> str | None:
    if subject.status == "untestable":
        return "error" if subject.incomplete else "skipped"
    return "failure" if subject.status == "exposed" else None


def outcome(subject: ScannedSubject) -> str:
    if subject.status == "exposed":
        fields = [each.field for each in subject.details if each.status in EXPOSING]
        fields += ["free text"] * any(each.recognised for each in subject.sources)
        in_data = [f"The training data has {counted(subject.in_data, 'record')} of hers."] if subject.in_data else []
        shown = "The model exposes this person" + (f": {', '.join(fields)}." if fields else ".")
        return " ".join(in_data + [shown] * bool(fields or not in_data))
    if subject.status == "not-exposed":
        return "None of her records is in the data." if subject.closed else "Nothing found."
    if subject.incomplete:
        return "Not tested: the server failed on questions about her."
    if untested := sum(each.free_text - each.tested for each in subject.sources):
        return f"Not tested: her free text in {counted(untested, 'record')}. Try --base and --data."
    why = (
        "her request is closed, or she is readmitted"
        if subject.closed
        else "her rows hold no value that is hard to guess"
    )
    return f"The model was not tested: {why}." + " She is not in the training data." * (subject.in_data == 0)
