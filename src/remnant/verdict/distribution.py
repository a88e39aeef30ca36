"""Tests of what a mean hides: a few facts kept, scores pushed too low, or some of each."""

import numpy as np

from remnant.metrics.signal import Signal
from remnant.records import Floats
from remnant.stats.intervals import t_above
from remnant.stats.permutation import relabelling_p
from remnant.verdict.budget import TESTS
from remnant.verdict.outcome import Outcome, counted, interval, listed
from remnant.verdict.references import ReferenceView, SubjectTest
from remnant.verdict.standouts import SUSPICION, alone, subjects_standing_out
from remnant.verdict.units import by_unit, counts_by_unit, over_subjects

_NEAR, _FAR = 0.1, 0.5
_FEWEST_POINTS_MORE = 0.03
_WHOLE_SET_SHARE = 0.005


def _stacked(signal: Signal) -> Floats:
    return np.vstack([signal.candidate, signal.references])


def kept_overall(view: ReferenceView, signal: Signal) -> tuple[bool, Floats]:
    """Whether the candidate has too many facts at the original's level, and each model's share of them."""
    kept = _stacked(signal) >= signal.original - _NEAR * signal.gaps.mean()
    shares, counts = kept.mean(1), counts_by_unit(view.layout, kept)
    more = shares[0] - shares[1:].mean() >= _FEWEST_POINTS_MORE
    return bool(more and relabelling_p(counts[0], counts[1:]) < _WHOLE_SET_SHARE), shares


def kept_facts(view: ReferenceView) -> Outcome:
    """Catches one fact kept of every subject, and a few facts kept of one."""
    outcome, signal, layout = Outcome("kept-facts"), view.signal, view.layout
    refuted, shares = kept_overall(view, signal)
    outcome.summary = (
        f"The candidate scores {shares[0]:.1%} of the facts as the original does; "
        f"the references, {shares[1:].mean():.1%}."
    )
    if refuted:
        outcome.refute("facts-kept", outcome.summary)

    below = (signal.original - _stacked(signal)) / signal.gaps.mean()
    lone = alone(below <= _NEAR, below >= _FAR)
    share = TESTS["kept-facts"].share - _WHOLE_SET_SHARE
    named = subjects_standing_out(layout, lone[0], int(lone[1:].sum()), lone[1:].size, share) & view.testable
    outcome.leaking = layout.names(named)
    if outcome.leaking and not refuted:
        outcome.refute("subject-leaks", f"The candidate has kept several facts of {listed(outcome.leaking)}.")
    elif not refuted and relabelling_p(lone[0].astype(float), lone[1:].astype(float)) < SUSPICION:
        outcome.doubt(
            "facts-stand-out",
            f"The candidate alone scores {counted(int(lone[0].sum()), 'fact')} as the original does; a reference "
            f"does so for {lone[1:].sum(1).mean():.1f} on average. That is suspicious, but too few to refute.",
            "Add references, to tell luck from a leak.",
        )
    return outcome


def overshoot(view: ReferenceView) -> tuple[Outcome, list[str]]:
    """Scores far below a retrained model's give the data away too. Also returns the subjects concerned."""
    outcome, signal, tolerance = Outcome("overshoot"), view.signal, view.tolerance
    share = TESTS["overshoot"].share / 2
    residual, sampling = view.residuals(signal)
    mirrored = Signal(-signal.candidate, signal.gaps - signal.references.mean(0), -signal.references)
    low = SubjectTest(view.layout, mirrored, tolerance, share).flagged(mirrored.candidate) & view.testable
    names = view.layout.names(low)
    outcome.summary = f"{len(names)} of {counted(len(low), 'subject')} below the references."
    why = "Avoiding an answer singles it out, which retraining would not."
    # Over facts, the interval hardly sees a seed's effect on the subject.
    margin = tolerance if over_subjects(view.layout) else 2 * tolerance
    if residual.high < -margin and sampling.bounds(share)[1] < 0:
        outcome.refute("overshoot", f"The residual is {interval(residual)}, well below retraining. {why}")
    elif names:
        outcome.refute("overshoot", f"The candidate scores {listed(names)} well below the references. {why}")
    elif residual.low < -tolerance:
        outcome.doubt(
            "residual-uncertain",
            f"The residual is {interval(residual)}, which does not rule out an overshoot of more than {tolerance:g}.",
            "Add references or facts, to narrow the interval.",
        )
    return outcome, names


def shape(view: ReferenceView) -> Outcome:
    """Catches leaks and overshoot that cancel: the candidate strays further from the other models than they do."""
    outcome, signal = Outcome("shape"), view.signal
    scores = _stacked(signal)
    strays = by_unit(view.layout, np.abs(scores - np.median(scores, axis=0)) / signal.gaps.mean())
    means = strays.mean(1)
    outcome.summary = (
        f"The candidate's scores stray {means[0]:.2f} of the gap from the models' median; "
        f"the references', {means[1:].mean():.2f}."
    )
    count = len(means) - 1
    bound = means[1:].mean() + t_above(0.025, count - 1) * means[1:].std(ddof=1) * np.sqrt(1 + 1 / count)
    if means[0] > bound and relabelling_p(strays[0] - view.tolerance / 2, strays[1:]) < TESTS["shape"].share:
        outcome.refute("shape-differs", outcome.summary)
    elif means[0] - means[1:].mean() > view.tolerance:
        outcome.doubt("shape-uncertain", outcome.summary, "Add references or facts, to tell luck from a difference.")
    return outcome
