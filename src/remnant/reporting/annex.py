"""The annex for a regulator: which of an audit's tests bear on each kind of attack in EDPB Opinion 28/2024."""

from dataclasses import dataclass
from typing import NamedTuple

from remnant.core.records import Threat
from remnant.core.results.audit import Check, Result
from remnant.reporting.plain import has_ranks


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
