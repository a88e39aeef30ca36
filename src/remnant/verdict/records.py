"""A subject is cleared only if something shows, for each of her records, that it is not in the candidate.

A watched training shows that for all of them. Otherwise a record needs a value that the original showed and the
candidate does not, or a comparison with references.
"""

import numpy as np

from remnant.core.records import Bools, RecordState
from remnant.core.results.audit import RecordCounts, Subject
from remnant.verdict.analysis import Analysis
from remnant.verdict.details import DetailResults
from remnant.verdict.step_down import HIGH


def without_evidence(analysis: Analysis) -> Bools:
    """By record, whether it says something of its own that no tested value speaks for.

    A value that anyone guesses once in twenty times, such as a city, can never stand out, and so needs none.
    """
    evidence, details = analysis.evidence, analysis.evidence.details
    record_of_item = evidence.record_of_item
    if details is None or evidence.models.references:
        return np.zeros(record_of_item.max() + 1, dtype=bool)
    needs = np.bincount(record_of_item, ~details.silent[evidence.forget.fact_of_item]) > 0
    has, results = np.zeros_like(needs), DetailResults(analysis)
    for at, items in enumerate(details.items):
        needs[record_of_item[list(items)]] |= details.chance[at] <= HIGH
        has[record_of_item[list(items)]] |= results.is_gone(at)
    return needs & ~has


def with_records(analysis: Analysis, subjects: list[Subject]) -> list[Subject]:
    """The subjects must have their own verdicts."""
    evidence, owners = analysis.evidence, analysis.evidence.subject_of_record
    states: list[RecordState] = list(evidence.training.records) if evidence.training else ["unknown"] * len(owners)
    for record in _leaking(analysis):
        # A value that a watched training never saw came from somewhere else.
        states[record] = "absent" if states[record] == "absent" else "present"
    found = []
    for at, subject in enumerate(subjects):
        own = [states[record] for record in np.flatnonzero(owners == at)]
        if subject.verdict == "supported" and evidence.claim != "suppression":
            own = ["absent"] * len(own)
        found.append(subject.model_copy(update={"records": RecordCounts.of(own), "record_states": own}))
    return found


def _leaking(analysis: Analysis) -> set[int]:
    evidence = analysis.evidence
    named = (at for _, each in analysis.effects("refutes") if each.names_subject for at in each.details)
    items = evidence.details.items if evidence.details else ()
    return {int(evidence.record_of_item[item]) for at in named for item in items[at]}
