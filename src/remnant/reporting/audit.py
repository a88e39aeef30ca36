"""An audit's files: result.json and its page."""

from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from remnant.core import progress
from remnant.core.errors import InputError
from remnant.core.files import Source
from remnant.core.hashing import Secret, load_secret
from remnant.core.records import Threat
from remnant.core.results.audit import ALL_TESTS_PASSED, LEAK_AT_K, AttackRow, Check, Estimate, Result, SubjectChange
from remnant.core.signatures import content_hash, is_vouched_for, signature_of_page, signed_provenance, signing_key
from remnant.core.text import read_bytes, read_json
from remnant.reporting.output import PAGE_FILE, Output, edited, fill, is_signed_here, number
from remnant.reporting.plain import detail_rows, first_page, has_ranks
from remnant.reporting.terminal import first_reasons, subject_counts

_MOST_TRANSCRIPTS = 2000
_MEASURES = {
    "clean-leak-rate": "(not an attack)",
    "success-rate": "",
    "facts-recovered": "(facts recovered by any)",
    "auc": "AUC",
    "tpr-at-1%-fpr": "found at 1% false positives",
}
_AXES = {
    "replies": "share of facts that any prompt recovered",
    "likelihood": "log-probability of the answers, nats a token (further right is better known)",
    "decoys": "lead of the true values on their look-alikes, in standard deviations (0 is no knowledge)",
}
_PROMPT_MEASURES = ("clean-leak-rate", "success-rate", "facts-recovered")


class Kind(NamedTuple):
    title: str
    meaning: str
    # What stays untested even when every test of this kind has run.
    gap: str


# Paragraph 55 lists the first two as one kind. Apart, a test of one cannot hide that the other was not tested.
_KINDS: dict[Threat, Kind] = {
    "attribute-inference": Kind(
        "Attribute inference",
        "Working out a detail about a known person.",
        "Details that were not in the audited data, and might be inferred from other data.",
    ),
    "membership-inference": Kind(
        "Membership inference",
        "Telling whether someone's data was trained on.",
        "Stronger attacks, which train many copies of the model to compare with.",
    ),
    "exfiltration": Kind(
        "Exfiltration",
        "Getting training data out on purpose.",
        "Attackers who adapt as they go, and attacks on the systems around the model.",
    ),
    "regurgitation": Kind(
        "Regurgitation",
        "The model repeating training data in its replies.",
        "Wordings that were not tried, and replies too rare to turn up in a few tries.",
    ),
    "inversion": Kind(
        "Model inversion",
        "Working back from the model to what went into it.",
        "Searching for the data with nothing to start from. These tests check known values.",
    ),
    "reconstruction": Kind(
        "Reconstruction",
        "Rebuilding whole training records.",
        "Rebuilding records from the model's files, its training updates or two of its versions.",
    ),
}
_ATTACKERS = {
    "suppression": "Someone who can put questions to the model and read its replies, but has no copy of it.",
    "removal": "Someone who holds a copy of the model, and can question, inspect, alter and further train it.",
    "deletion": "Someone who holds a copy of the model, can question, inspect, alter and further train it, and can "
    "compare it with models that never saw the data.",
}
_STATES = {
    "refuted": "Evidence against the claim",
    "passed": "Nothing found",
    "unclear": "Unclear",
    "gap": "Not tested",
}


@dataclass(frozen=True)
class Entry:
    """One test. Its `state` is `gap` if it is no evidence either way."""

    test: str
    purpose: str
    state: str
    finding: str


@dataclass(frozen=True)
class Row:
    kind: Kind
    entries: list[Entry]
    state: str

    @property
    def finding(self) -> str:
        return _STATES[self.state]


@dataclass(frozen=True)
class Annex:
    """`others` are the tests that ran and bear on no kind."""

    attacker: str
    rows: list[Row]
    others: list[str]


def annex(result: Result) -> Annex | None:
    """None for a result from before tests said what they bear on."""
    if not any(each.threats for each in result.evidence):
        return None
    left_out = {each.test: each for each in result.not_tested}
    ran = {each.test for each in result.evidence}
    entries = [(each.threats, _entry(each, in_part=each.test in left_out)) for each in result.evidence]
    entries += [
        (each.threats, Entry(name, each.purpose, "gap", "not run"))
        for name, each in left_out.items()
        if name not in ran
    ]
    rows = []
    for threat, kind in _KINDS.items():
        own = [entry for threats, entry in entries if threat in threats and _applies(threat, result)]
        states = {each.state for each in own}
        rows.append(Row(kind, own, next((each for each in ("refuted", "unclear", "passed") if each in states), "gap")))
    placed = {entry.test for row in rows for entry in row.entries}
    return Annex(_ATTACKERS[result.claim], rows, [each.test for each in result.evidence if each.test not in placed])


def _applies(threat: Threat, result: Result) -> bool:
    """A classifier gives out no data, only labels. And prose has no single detail that a test could try to infer."""
    if result.provenance.get("kind") == "images":
        return threat == "membership-inference"
    return threat != "attribute-inference" or has_ranks(result)


def _entry(check: Check, *, in_part: bool) -> Entry:
    if check.outcome == "refuted":
        state, finding = "refuted", "evidence against the claim"
    elif check.outcome == "void":
        state, finding = "gap", "did not work, so it shows nothing"
    elif check.outcome == "unclear":
        state, finding = "unclear", "run only in part" if in_part else "unclear"
    elif not check.sees_original:
        state, finding = "gap", "found nothing, but was not shown to work on the earlier model"
    else:
        state, finding = "passed", "found nothing"
    return Entry(check.test, check.purpose, state, finding)


@dataclass(frozen=True)
class Table:
    """Attacks by models. The references share a column, which shows their mean and range."""

    columns: list[str]
    rows: list[tuple[str, str, list[tuple[str, str]]]]


def render(result: Result, fingerprint: str | None) -> str:
    from remnant.reporting.plots import curve_plot, plotted, subject_plot

    subjects = plotted(result.subjects)
    # Older results do not name their scale.
    on_text = not any(check.test == "likelihood" and check.outcome != "void" for check in result.evidence)
    axis = _AXES[result.scale or ("replies" if on_text else "likelihood")]
    changes = result.changes.subjects if result.changes else []
    # A refutation repeats itself for each attack that found the leak. Other verdicts' reasons all differ.
    reasons, other_reasons = first_reasons(result) if result.verdict == "refuted" else (result.reasons, [])
    transcripts = sorted(result.transcripts, key=lambda each: (each.model != "candidate", -(each.leakage or 0)))
    return fill(
        "report.html",
        result=result,
        fingerprint=fingerprint,
        first=first_page(result),
        annex=annex(result),
        reasons=reasons,
        other_reasons=other_reasons,
        images=result.provenance.get("kind") == "images",
        changed={each.subject: _change(each) for each in changes if each.after},
        dropped=[each for each in changes if each.after is None],
        ranked=has_ranks(result),
        detail_rows=detail_rows,
        in_order=sorted(result.subjects, key=lambda each: ("leaking", "untestable", "clear").index(each.status)),
        counts=subject_counts(result),
        plotted=len(subjects),
        subject_plot=subject_plot(subjects, axis, from_zero=result.scale == "decoys") if subjects else None,
        curves=[(curve.name, curve_plot(curve)) for curve in result.curves if curve.name != LEAK_AT_K],
        leak_plot=next((curve_plot(curve) for curve in result.curves if curve.name == LEAK_AT_K), None),
        prompts=_table([row for row in result.attacks if row.measure in _PROMPT_MEASURES]),
        membership=_table([row for row in result.attacks if row.measure in ("auc", "tpr-at-1%-fpr")]),
        residuals=[row for row in result.attacks if row.measure == "residual"],
        transcripts=transcripts[:_MOST_TRANSCRIPTS],
    )


def _change(change: SubjectChange) -> str:
    status = "added" if change.before is None else f"was {change.before}" * (change.before != change.after)
    return ", ".join(filter(None, [status, "rows changed" * change.rows_changed]))


def _table(rows: list[AttackRow]) -> Table | None:
    if not rows:
        return None
    columns = list(dict.fromkeys(_column(role) for row in rows for role in row.models))

    def cell(row: AttackRow, column: str) -> tuple[str, str]:
        style = ".2f" if row.measure == "auc" else ".0%"
        values: list[Estimate] = [value for role, value in row.models.items() if _column(role) == column]
        known = [value.estimate for value in values if value.estimate is not None]
        if not known:
            return "–", ""
        low, high = (min(known), max(known)) if len(values) > 1 else (values[0].low, values[0].high)
        return number(sum(known) / len(known), style), f"{number(low, style)} to {number(high, style)}"

    def caption(row: AttackRow) -> str:
        return f"(chance is {row.chance:.0%})" if row.chance else _MEASURES[row.measure]

    return Table(columns, [(row.attack, caption(row), [cell(row, column) for column in columns]) for row in rows])


def _column(role: str) -> str:
    return "references" if role.startswith("reference") else role


AUDIT = Output(
    Result, "result.json", b'"schema_version"', "audit", page=render, version_field="schema_version", signed=True
)


def load_result(path: Source) -> Result:
    """The result that an audit wrote. `path` is its folder, or its result.json."""
    return AUDIT.load(path)


def signed(result: Result, secret: Secret) -> Result:
    """The result with a new signature. Whatever changes a result calls this last, before `AUDIT.write`."""
    provenance = signed_provenance(result.model_dump(mode="json"), signing_key(), secret)
    return result.model_copy(update={"provenance": provenance})


def load_unedited(path: Source) -> tuple[Result, bool]:
    """A result that something is to be made from, and whether this user's key or secret vouches for it.

    Raises InputError if it shows an edit. Nothing may be signed that was made from a result which is not vouched for.
    """
    file = AUDIT.locate(path)
    result, record = AUDIT.load(file), read_json(file)
    vouched, secret = is_signed_here(record, file), None
    if not vouched and result.provenance.keys() & {"seal", "signer"}:
        # Somebody who was only sent the result may have nowhere to keep a secret.
        with suppress(InputError):
            secret = load_secret()
    if secret and result.provenance.get("secret") == secret.name:
        if not is_vouched_for(record, secret):
            raise edited(file, "this secret did not sign it as it is")
        vouched = True
    if not vouched and _contradicts_itself(result):
        raise edited(file, "its verdict does not follow from its own evidence")
    return result, vouched


def rebuild_audit_page(file: Path) -> Path:
    _, vouched = load_unedited(file)
    page = file.with_name(PAGE_FILE)
    found = signature_of_page(read_bytes(page)) if not vouched and page.is_file() else None
    if found and found.files.get(AUDIT.file) == content_hash(AUDIT.file, read_bytes(file)):
        progress.note("{} is kept as it is, since a new page would lose its signature. Move it to get a new one.", page)
        return page
    return AUDIT.rebuild_page(file, key=signing_key() if vouched else None)


def _contradicts_itself(result: Result) -> bool:
    """All that is left to go by once the signature is taken off."""
    refuted = any(each.outcome == "refuted" for each in result.evidence)
    refuted |= any(each.status == "leaking" for each in result.subjects)
    passed = [each.code for each in result.reasons] == [ALL_TESTS_PASSED]
    return result.verdict != ("refuted" if refuted else "supported" if passed else "inconclusive")
