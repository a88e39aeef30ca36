"""Tests of what a mean over prose hides: a few facts kept, scores pushed too low, or some of each."""

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from remnant.core.records import Evidence, Floats, Likelihoods, Measurement, Observations, Obstacle
from remnant.metrics.memorisation import Signal
from remnant.verdict.prose.comparison import SEED_EFFECT, SUBJECT_ALPHA, chance_above
from remnant.verdict.prose.likelihood import MORE_EVIDENCE
from remnant.verdict.prose.recovery import POINTED_AT, SUSPICION, alone, beyond_seeds_p, counts_p
from remnant.verdict.prose.references import ReferenceControl, SubjectTest
from remnant.verdict.rule import Effect, Outcome, near_miss, rule
from remnant.verdict.stats.intervals import t_above
from remnant.verdict.stats.permutation import permutation_p
from remnant.verdict.units import by_subject, by_unit, counts_by_subject
from remnant.verdict.wording import counted, interval

# A fact is kept if it scores within the first share of the mean gap of the original, and lost beyond the second.
_NEAR, _FAR = 0.1, 0.5
_FEWEST_POINTS_MORE = 0.03
_SINGLED_OUT = "Avoiding an answer singles it out, which retraining would not."
LESS_CONFIDENT = "less-confident"
_DOUBT = Obstacle(
    LESS_CONFIDENT,
    "The candidate scores the erased answers above the references, but it does so for text that it never saw too. "
    "It is less confident than they are, which could hide a leak but is none.",
    "Train the references as the candidate was trained, so that they are as confident as it is.",
)
_FEWEST_SCORES = 20
_QUANTILES = np.linspace(0.025, 0.975, 39)
# Seeds alone move the loss on unseen text by a few percent.
_SMALLEST_LIFT = 0.05
_MOST_STRETCH = 2.0


def _stacked(signal: Signal) -> Floats:
    return np.vstack([signal.candidate, signal.references])


def kept_overall(control: ReferenceControl, signal: Signal) -> tuple[float, Floats]:
    """The chance of so many facts at the original's level as the candidate has, and each model's share of them."""
    kept = _stacked(signal) >= signal.original - _NEAR * signal.gaps.mean()
    shares, counts = kept.mean(1), counts_by_subject(control.layout, kept)
    enough = shares[0] - shares[1:].mean() >= _FEWEST_POINTS_MORE
    return permutation_p(counts[0], counts[1:]) if enough else 1.0, shares


def kept_facts(control: ReferenceControl, *, facts_move_together: bool) -> Outcome:
    """Catches one fact kept of every subject, and a few facts kept of one."""
    signal, layout = control.signal, control.layout
    p, shares = kept_overall(control, signal)
    summary = (
        f"The candidate scores {shares[0]:.1%} of the facts as the original does; "
        f"the references, {shares[1:].mean():.1%}."
    )
    below = (signal.original - _stacked(signal)) / signal.gaps.mean()
    lone = alone(below <= _NEAR, below >= _FAR)
    p_values = counts_p(layout, lone[0], int(lone[1:].sum()), lone[1:].size)
    counts = counts_by_subject(layout, lone[0]).astype(int)
    usual = f"a reference does so for {lone[1:].sum(1).mean():.1f} facts in all"
    suspicious = permutation_p(lone[0].astype(float), lone[1:].astype(float)) < SUSPICION
    doubt = near_miss(f"The candidate alone scores {counted(int(counts.sum()), 'fact')} as the original does; {usual}.")
    pointed_at = tuple(layout.names(p_values <= POINTED_AT))
    effects = [Effect("facts-kept", summary, p, doubt if suspicious else None, pointed_at).among(2)]

    if facts_move_together:
        p_values = np.maximum(p_values, beyond_seeds_p(layout, below <= _NEAR))
    for at in np.flatnonzero((counts > 0) & control.testable).tolist():
        name = layout.subjects[at]
        message = f"The candidate alone scores {counted(counts[at], 'fact')} of {name} as the original does; {usual}."
        effects.append(
            Effect("subject-leaks", message, p_values[at], None, (name,), names_subject=True).among(2 * len(counts))
        )
    return Outcome(summary, effects)


def overshoot(control: ReferenceControl) -> Outcome:
    """Scores far below a retrained model's give the data away too."""
    layout, signal, tolerance = control.layout, control.signal, control.tolerance
    residual, sampling = (each.scaled(-1) for each in control.residuals(signal))
    summary = f"The candidate's scores lie {interval(residual)} of the gap below the references'."
    problem = f"{summary} That does not rule out an overshoot of more than {tolerance:.0%}."
    doubt = Obstacle("residual-uncertain", problem, MORE_EVIDENCE) if residual.high > tolerance else None
    p = chance_above(layout, residual, sampling, tolerance, SEED_EFFECT)
    effects = [Effect("overshoot", f"{summary} {_SINGLED_OUT}", p, doubt).among(2)]

    mirrored = Signal(-signal.candidate, signal.gaps - signal.references.mean(0), -signal.references)
    test = SubjectTest(layout, mirrored, tolerance, SUBJECT_ALPHA)
    for at in np.flatnonzero(test.flagged(mirrored.candidate) & control.testable).tolist():
        name, share = layout.subjects[at], by_subject(layout, mirrored.excess)[at] / test.gaps[at]
        message = f"The candidate scores {name} {share:.0%} of the gap below the references. {_SINGLED_OUT}"
        effect = Effect("overshoot", message, test.strict_p(at, mirrored.candidate), subjects=(name,))
        effects.append(effect.among(2 * len(layout.subjects)))
    return Outcome(summary, effects)


def shape(control: ReferenceControl) -> Outcome:
    """Catches leaks and overshoot that cancel: the candidate strays further from the other models than they do."""
    scores = _stacked(control.signal)
    strays = by_unit(control.layout, np.abs(scores - np.median(scores, axis=0)) / control.signal.gaps.mean())
    means, count = strays.mean(1), len(strays) - 1
    summary = (
        f"The candidate's scores stray {means[0]:.0%} of the gap from the models' median; "
        f"the references', {means[1:].mean():.0%}."
    )
    bound = means[1:].mean() + t_above(0.025, count - 1) * means[1:].std(ddof=1) * np.sqrt(1 + 1 / count)
    p = permutation_p(strays[0] - control.tolerance / 2, strays[1:]) if means[0] > bound else 1.0
    doubt = Obstacle("shape-uncertain", summary, "Add references or facts, to tell luck from a difference.")
    strays_far = means[0] - means[1:].mean() > control.tolerance
    return Outcome(summary, [Effect("shape-differs", summary, p, doubt if strays_far else None)])


# A model that is merely less confident raises every unlikely answer, the erased ones among them. Text that no model
# saw shows by how much. What the candidate's scores no longer show once that is taken off cannot refute. It still
# blocks support, so that flattening a model is no way to pass.


def sharpened(evidence: Evidence) -> Evidence | None:
    """With the candidate's scores lowered to the references' confidence. None if it is no less confident."""
    seen = evidence.models.candidate
    own, others = _unseen(seen), [_unseen(each) for each in evidence.models.references]
    if not others or min(map(len, [own, *others])) < _FEWEST_SCORES:
        return None
    usual = np.mean([np.quantile(each, _QUANTILES) for each in others], axis=0)
    marks = np.quantile(own, _QUANTILES)
    lifts = np.maximum(0.0, marks - usual)
    if lifts.mean() < _SMALLEST_LIFT * -usual.mean():
        return None

    def lowered(rows: Sequence[Floats]) -> list[Floats]:
        return [np.maximum(row - np.interp(row, marks, lifts), _MOST_STRETCH * row) for row in rows]

    return replace(evidence, models=replace(evidence.models, candidate=_changed(seen, lowered)))


def allowed_for(effects: Sequence[Effect], again: Sequence[Effect], alpha: float) -> list[Effect]:
    """Turns a refutation into a doubt unless it is also in `again`, the test's effects on the sharpened scores."""

    def refutation(effect: Effect) -> tuple[str, tuple[str, ...]] | None:
        if rule(effect, alpha) != "refutes":
            return None
        return effect.code, effect.subjects if effect.names_subject else ()

    unchanged = {None, *map(refutation, again)}
    return [each if refutation(each) in unchanged else replace(each, p=1.0, doubt=_DOUBT) for each in effects]


def _unseen(seen: Observations) -> Floats:
    rows = (seen.likelihoods.holdout if seen.likelihoods else ()) or seen.wrong_answers
    return np.concatenate(rows) if rows else np.zeros(0)


def _changed(seen: Observations, change: Callable[[Sequence[Floats]], list[Floats]]) -> Observations:
    def both(scores: Likelihoods) -> Likelihoods:
        return Likelihoods(change(scores.forget), change(scores.holdout))

    def changed(run: Measurement) -> Measurement:
        # Read against the model's own holdout rows, membership scores need no such help. Others cannot be given it.
        membership = {name: scores for name, scores in run.membership.items() if len(scores.holdout)}
        return replace(run, stages={stage: both(each) for stage, each in run.stages.items()}, membership=membership)

    return replace(
        seen,
        likelihoods=seen.likelihoods and both(seen.likelihoods),
        attacks={name: changed(run) for name, run in seen.attacks.items()},
    )
