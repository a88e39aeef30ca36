"""A scan's page: its findings, the picture of people by fields, and the table of people."""

import base64
import gzip
import hashlib
import json
from collections import Counter
from collections.abc import Sequence
from functools import cache
from importlib import resources
from typing import NamedTuple

from remnant.core.progress import printable
from remnant.core.results.scan import Attempt, Scan, ScannedDetail, ScannedSubject
from remnant.core.words import ordinal
from remnant.reporting.html import fill
from remnant.reporting.scan_findings import EXPOSING, Way, by_field, exposed_in, findings, people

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
        written_out=sum(any(each.status == "extracted" for each in subject.details) for subject in subjects),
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
            rows = _rows(each) or ("none found" if has_data else "not known")
            leaks.append(Leak(printable(each.field), _outcome(each.training), _outcome(each.questions), rows))
        else:
            rest.setdefault(_title(each.status, each.reason), []).append(each.field)
    others = " ".join(f"{title}: {', '.join(rest[title])}." for title in sorted(rest, reverse=True))
    mentions = f"\nMentioned in {subject.mentions:,} row{'s' * (subject.mentions != 1)}" * has_data
    return Entry(
        printable(subject.subject),
        subject.status,
        _STATUSES[subject.status] + mentions,
        leaks,
        printable(others) if subject.details else "The table has no value to test.",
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


def _rows(detail: ScannedDetail) -> str:
    more = detail.row_count - len(detail.rows)
    return "\n".join([*map(printable, detail.rows), *[f"and {more:,} more"] * (more > 0)])


def _packed(entries: Sequence[Entry]) -> str:
    """Compression keeps 100,000 people small enough to send. In base64, no name can close the element that holds it."""
    text = json.dumps(entries, separators=(",", ":"))
    return base64.b64encode(gzip.compress(text.encode(), compresslevel=6, mtime=0)).decode()
