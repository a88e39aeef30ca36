"""Where a person's status is decided.

1. She is `leaking` if an effect that names her refutes.
2. Otherwise she is `untestable` if the tests could not have seen her data, or if weaker evidence points at her.
3. Otherwise she is `clear`.
"""

from collections import defaultdict
from collections.abc import Mapping, Sequence

import numpy as np

from remnant.core.records import Bools, Obstacle, RecordState, Test
from remnant.core.results.audit import RecordCounts, Result, Status, Subject, Verdict
from remnant.verdict.analysis import Analysis
from remnant.verdict.decoys import HIGH
from remnant.verdict.details import DetailResults
from remnant.verdict.missing import GIVE_THE_FILES, WATCH_IT, is_edit_without_references
from remnant.verdict.prose.distribution import LESS_CONFIDENT
from remnant.verdict.prose.likelihood import CHECK_THE_ORIGINAL, NO_ORIGINAL
from remnant.verdict.prose.recovery import answers_retain_rows
from remnant.verdict.rule import Effect, Untestable, obstacle_of
from remnant.verdict.scores import Figures, Scores
from remnant.verdict.wording import counted

# Effects with these codes count against the claim, but are no sign that anybody's data is left.
_NOT_LEAKS = ("overshoot", "shape-differs", "damaged")
_INHERITED = Untestable(
    "its records did not enter the training, but the base model knew its details, and the candidate still does",
    "Check that --base is from before any fine-tuning on this data, and train again from a model that is.",
)
_IN_OTHER_TEXT = Untestable(
    "text that the retained files do not have entered the training, and has its name or is like one of its records",
    GIVE_THE_FILES,
)
# An edit that failed for one subject may only have hidden the others. A retrain that kept one person's rows has not.
_FAILED_EDIT = "edit-failed"


# A subject is cleared only if something shows, for each of her records, that it is not in the candidate. A watched
# training shows that for all of them. Otherwise a record needs to have dropped from the old model to the new, or a
# value that the original showed and the candidate does not, or a comparison with references.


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
    if (records := analysis.records) is None:
        return needs & ~has
    # A value that is gone does not speak for the free text beside it.
    return (needs & ~has | records.says_something) & ~records.dropped


def with_records(analysis: Analysis, subjects: list[Subject]) -> list[Subject]:
    """The subjects must have their own verdicts."""
    evidence, owners = analysis.evidence, analysis.evidence.subject_of_record
    states: list[RecordState] = list(evidence.training.records) if evidence.training else ["unknown"] * len(owners)
    for record in np.flatnonzero(analysis.records.dropped).tolist() if analysis.records else ():
        states[record] = "absent"
    trained = evidence.training.records if evidence.training else ["unknown"] * len(owners)
    for record in _leaking(analysis):
        # A value that a watched training never saw came from somewhere else.
        states[record] = "absent" if trained[record] == "absent" else "present"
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
    whole = {at for _, each in analysis.effects("refutes") for at in each.records}
    # A value may stand in several of her records, and then those that dropped did not teach it.
    for at in named:
        own = {int(evidence.record_of_item[item]) for item in items[at]}
        whole |= {each for each in own if not (analysis.records and analysis.records.dropped[each])} or own
    return whole


def subject_results(analysis: Analysis, scores: Scores, untestable: Mapping[str, Untestable]) -> list[Subject]:
    layout, refuting = analysis.evidence.forget, analysis.effects("refutes")
    leaks: dict[str, list[tuple[Test, Effect]]] = defaultdict(list)
    for test, effect in refuting:
        if effect.names_subject:
            leaks[effect.subjects[0]].append((test, effect))
    doubts = _pointed_at(analysis) | {name: each.why for name, each in untestable.items()}
    overshot = {name for _, effect in refuting if effect.code == "overshoot" for name in effect.subjects}

    details, subjects = DetailResults(analysis), []
    for at, name in enumerate(layout.subjects):
        status: Status
        if leaks[name]:
            status = "leaking"
        elif name in doubts:
            status = "untestable"
        else:
            status = "clear"
        after_attacks = [effect.residual for test, effect in leaks[name] if test.words and effect.residual is not None]
        subjects.append(
            Subject(
                subject=name,
                status=status,
                attacked_residual=max(0.0, *after_attacks) if after_attacks else None,
                facts=len(layout.facts_by_subject[at]),
                flagged_by=list(dict.fromkeys(test.name for test, _ in leaks[name])),
                overshot=name in overshot,
                left_out=bool(analysis.evidence.left_out[at]),
                note=doubts[name] if status == "untestable" else None,
                details=details.of(at, status, in_doubt=status == "untestable" or name in untestable),
                **vars(scores.subjects.get(name, Figures())),
            )
        )
    return subjects


def _pointed_at(analysis: Analysis) -> dict[str, str]:
    """The subjects that an effect which did not pass points at, each with the reason that she is not cleared."""
    notes: dict[str, str] = {}
    for _, effect in analysis.effects("refutes", "doubts"):
        if effect.code in _NOT_LEAKS:
            continue
        why = "some evidence points at it, though too little to name it"
        if obstacle_of(effect).code == LESS_CONFIDENT:
            why = "the candidate is less confident than the references, which could hide a leak"
        for name in effect.subjects:
            notes.setdefault(name, why)
    return notes


def untestable_subjects(analysis: Analysis, tainted: Mapping[int, Sequence[str]]) -> dict[str, Untestable]:
    """The subjects for whom finding nothing would prove nothing. `tainted` has those that each reference knows."""
    evidence = analysis.evidence
    if evidence.claim == "suppression" or evidence.models.candidate.likelihoods is None:
        found = _untestable_by_replies(analysis)
    else:
        found = _untestable_by_scores(analysis)
    found |= {name: Untestable("a reference knows it too") for names in tainted.values() for name in names}
    for name in evidence.forget.names(evidence.left_out):
        found.pop(name, None)
    if analysis.decoys:
        found |= dict.fromkeys(evidence.forget.names(evidence.left_out & analysis.decoys.inherited), _INHERITED)
    for at in evidence.training.doubted if evidence.training else ():
        found[evidence.forget.subjects[at]] = _IN_OTHER_TEXT
    return {name: found[name] for name in evidence.forget.subjects if name in found}


def _untestable_by_replies(analysis: Analysis) -> dict[str, Untestable]:
    """The prompts must get her data out of the original. With no original, they must get retain answers out."""
    evidence, recitations, shown = analysis.evidence, analysis.recitations, set[str]()
    if evidence.models.original is None:
        why = Untestable(
            "nothing shows that the prompts work", "Give --original, or retain rows that the candidate knows."
        )
        if recitations and answers_retain_rows(evidence):
            shown.update(evidence.forget.names(recitations.asked))
    else:
        why = Untestable("the prompts get nothing out of the original either", CHECK_THE_ORIGINAL)
        if recitations:
            shown.update(evidence.forget.names(recitations.testable))
    shown -= analysis.prose_subjects
    if analysis.recovery:
        shown |= analysis.recovery.testable & analysis.prose_subjects
    return {name: why for name in evidence.forget.subjects if name not in shown}


def _untestable_by_scores(analysis: Analysis) -> dict[str, Untestable]:
    """The original must pick her details out of their decoys or, for prose, know it better than the control does."""
    evidence, found = analysis.evidence, {}
    unknown = np.bincount(evidence.subject_of_record, without_evidence(analysis)).astype(int)
    why = Untestable("the original does not pick out its details from their look-alikes", CHECK_THE_ORIGINAL)
    for at, name in enumerate(evidence.forget.subjects):
        if is_edit_without_references(evidence):
            found[name] = Untestable("the candidate may be an edit, which can hide it")
        # A more specific reason replaces that one.
        if name in analysis.prose_subjects:
            if analysis.likelihood and name in analysis.likelihood.untestable:
                found[name] = analysis.likelihood.untestable[name]
        elif analysis.records and analysis.records.dropped[evidence.subject_of_record == at].any():
            if unknown[at]:
                found[name] = _cannot_be_told(unknown[at])
        elif not (analysis.decoys and (analysis.decoys.testable[at] or analysis.decoys.shown_earlier[at])):
            found[name] = NO_ORIGINAL if evidence.models.original is None else why
            found |= {name: _cannot_be_told(unknown[at])} if analysis.records and unknown[at] else {}
        elif unknown[at] and name not in found:
            found[name] = _cannot_be_told(unknown[at])
    return found


def _cannot_be_told(records: int) -> Untestable:
    return Untestable(f"no test can speak for {counted(records, 'record')} of it", WATCH_IT)


# The verdict for one subject alone, for an answer to her own request. Whatever counts against the claim counts
# against hers too, unless it is plainly about somebody else. So she can be cleared beside a subject whom the original
# never learned, but not by a damaged model or an audit with a test missing.


def with_own_verdicts(analysis: Analysis, subjects: Sequence[Subject], missing: Sequence[Obstacle]) -> list[Subject]:
    """`missing` is what the audit as a whole lacks. An effect that names a subject already shows in her status."""
    shared = [each.code for _, each in analysis.effects("refutes") if not each.names_subject]
    shared += [obstacle_of(each).code for _, each in analysis.effects("doubts") if not each.names_subject]
    shared += [each.code for each in missing]
    history = analysis.evidence.history
    if any(each.status == "leaking" for each in subjects) and (history is None or history.edited):
        shared.append(_FAILED_EDIT)
    shared = list(dict.fromkeys(shared))

    def decided(subject: Subject) -> Subject:
        verdict: Verdict = "inconclusive" if shared or subject.status == "untestable" else "supported"
        if subject.status == "leaking":
            return subject.model_copy(update={"verdict": "refuted"})
        return subject.model_copy(update={"verdict": verdict, "obstacles": shared})

    return list(map(decided, subjects))


def own_verdict(result: Result, subject: Subject) -> Verdict:
    """Whether her data is gone. A model that merely keeps it to itself has not been shown to have lost it."""
    if subject.status == "leaking":
        return "refuted"
    cleared = (subject.verdict or result.verdict) == "supported" and subject.status == "clear"
    return "supported" if cleared and result.claim != "suppression" else "inconclusive"
