"""A model that is merely less confident raises every unlikely answer, the erased ones among them.

Text that no model saw shows by how much. What the candidate's scores no longer show once that is taken off
cannot refute. It still blocks support, so that flattening a model is no way to pass.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from remnant.core.records import Evidence, Floats, Likelihoods, Measurement, Observations, Obstacle
from remnant.verdict.rule import Effect, rule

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
