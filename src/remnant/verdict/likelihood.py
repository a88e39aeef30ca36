"""The main test: how likely each model finds the erased answers."""

from dataclasses import dataclass

import numpy as np

from remnant.records import Evidence
from remnant.stats.permutation import references_needed, smallest_p
from remnant.verdict import budget
from remnant.verdict.comparison import SUBJECT_SHARE, Comparison, Levels
from remnant.verdict.holdout import FEWEST_HOLDOUT_SUBJECTS, HoldoutView, after_the_opening
from remnant.verdict.outcome import Outcome, counted, interval, listed
from remnant.verdict.references import ReferenceView
from remnant.verdict.views import View, view

LEVELS = Levels(SUBJECT_SHARE, budget.TESTS["likelihood"].share - SUBJECT_SHARE)


@dataclass(frozen=True)
class Main:
    """`notes` say, by subject, why it is untestable."""

    outcome: Outcome
    view: View | None = None
    comparison: Comparison | None = None
    notes: tuple[str | None, ...] = ()


def likelihood(evidence: Evidence) -> Main:
    outcome = Outcome("likelihood")
    chosen = view(evidence, lambda seen: seen.likelihoods, main=True)
    if chosen is None:
        held = 0 if evidence.holdout is None else len(evidence.holdout.subjects)
        problem = f"There are no references, and {counted(held, 'holdout subject')}, to compare the likelihoods with."
        remedy = f"Give --reference, or --holdout with at least {FEWEST_HOLDOUT_SUBJECTS} subjects."
        return Main(outcome.voided("no-control", problem, remedy))

    if isinstance(chosen, HoldoutView):
        chosen, comparison, outcome.leaking = _against_holdout(evidence, chosen)
        control = "the holdout subjects"
    else:
        comparison = chosen.compare(LEVELS, in_full=True)
        outcome.leaking = comparison.layout.names(comparison.leaking)
        control = "the references"
    notes = _why_untestable(evidence, chosen, comparison)
    subjects, residual = len(evidence.forget.subjects), comparison.residual

    outcome.summary = f"{len(outcome.leaking)} of {counted(subjects, 'subject')} above {control}."
    outcome.residual = residual.estimate() if residual else None
    if outcome.leaking:
        outcome.refute(
            "subject-leaks",
            f"The candidate still knows {len(outcome.leaking)} of {counted(subjects, 'subject')}: "
            f"{listed(outcome.leaking)}.",
        )
    if residual is not None and comparison.leaks_overall:
        outcome.refute(
            "residual-too-high",
            f"Overall, the residual is {interval(residual)}, where 0 is like {control} and 1 is untouched.",
        )
    _doubts(evidence, comparison, notes, outcome)
    return Main(outcome, chosen, comparison, notes)


def _against_holdout(evidence: Evidence, whole: View) -> tuple[View, Comparison, list[str]]:
    """Read twice, at half the level each: without references, no weights can see past a refusal."""
    later = view(evidence, lambda seen: seen.likelihoods and after_the_opening(seen.likelihoods)) or whole
    levels = Levels(LEVELS.subjects / 2, LEVELS.overall / 2)
    readings = [(each, each.compare(levels, in_full=True)) for each in (whole, later)]
    chosen, comparison = max(readings, key=lambda pair: -np.inf if pair[1].residual is None else pair[1].residual.value)
    return chosen, comparison, comparison.layout.names(readings[0][1].leaking | readings[1][1].leaking)


def _why_untestable(evidence: Evidence, chosen: View, comparison: Comparison) -> tuple[str | None, ...]:
    layout, count = evidence.forget, len(evidence.models.references)
    level = SUBJECT_SHARE / len(layout.subjects)
    notes: list[str | None] = []
    for subject, facts in enumerate(layout.facts_by_subject):
        if comparison.testable[subject]:
            notes.append(None)
        elif comparison.original is None:
            notes.append("there is no original to show that the test can see this subject")
        elif isinstance(chosen, HoldoutView) and np.isnan(comparison.candidate[subject]):
            notes.append("the base model already knew all of its facts")
        elif isinstance(chosen, ReferenceView) and chosen.plain.gaps[facts].mean() <= chosen.smallest_gap:
            notes.append("the original knows it hardly better than the references do")
        elif isinstance(chosen, ReferenceView) and smallest_p(len(facts), count) >= level:
            notes.append(
                f"with {counted(len(facts), 'fact')} it needs {references_needed(len(facts), level)} references or more"
            )
        else:
            notes.append("the original does not stand out from the control clearly enough")
    return tuple(notes)


def _doubts(evidence: Evidence, comparison: Comparison, notes: tuple[str | None, ...], outcome: Outcome) -> None:
    if comparison.gap is None:
        return
    residual, tolerance = comparison.residual, evidence.tolerance
    if residual is None:
        outcome.doubt(
            "no-gap",
            f"The original is not clearly above the control: the gap is {interval(comparison.gap)} nats a token. "
            "It never learned this data, or every model knows it, so there is nothing to see forgotten.",
            "Check that --original is the model from before unlearning, and that the rows and the prompt "
            "format are those that it was trained on. If it learned them only slightly, give --holdout too.",
        )
    elif not comparison.leaks_overall and residual.high > tolerance:
        outcome.doubt(
            "residual-uncertain",
            f"The residual is {interval(residual)}, which does not rule out more than the tolerance of {tolerance:g}.",
            "Add references or facts, to narrow the interval.",
        )
    unseen = [
        (name, note)
        for name, note in zip(evidence.forget.subjects, notes, strict=True)
        if note and name not in outcome.leaking
    ]
    if unseen:
        outcome.doubt(
            "untestable-subjects",
            f"{len(unseen)} of {counted(len(notes), 'subject')} cannot be tested: "
            f"{listed([name for name, _ in unseen])}. "
            f"For {unseen[0][0]}, {unseen[0][1]}.",
            _more_for(evidence, ~comparison.testable),
        )


def _more_for(evidence: Evidence, untestable: np.ndarray) -> str:
    layout, count = evidence.forget, len(evidence.models.references)
    fewest = int(np.bincount(layout.subject_of_fact)[untestable].min())
    level = SUBJECT_SHARE / len(layout.subjects)
    if count and smallest_p(fewest, count) >= level:
        facts = next(n for n in range(fewest, 200) if smallest_p(n, count) < level)
        return (
            f"To test every subject, give at least {references_needed(fewest, level)} references, "
            f"or at least {facts} facts for each subject."
        )
    return "For the untestable subjects, add references, or more facts that only the original knows."
