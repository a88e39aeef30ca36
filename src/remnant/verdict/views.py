"""Choosing the control for a set of likelihoods."""

from collections.abc import Callable

import numpy as np

from remnant.records import Evidence, Likelihoods, Observations
from remnant.verdict.holdout import FEWEST_HOLDOUT_SUBJECTS, HoldoutView, known_to_base
from remnant.verdict.references import ReferenceView

View = ReferenceView | HoldoutView


def view(evidence: Evidence, part: Callable[[Observations], Likelihoods | None]) -> View | None:
    """Against the references if there are any, else against the holdout subjects, else None."""
    scores = evidence.models.pick(part)
    if scores is None:
        return None
    if scores.references:
        forget = scores.map(lambda each: each.forget)
        return ReferenceView(evidence.forget, forget, by_token=evidence.by_token, tolerance=evidence.tolerance)
    holdout = evidence.holdout
    if holdout is None or len(holdout.subjects) < FEWEST_HOLDOUT_SUBJECTS:
        return None
    if not all(len(each.holdout) for each in scores.compared()):
        return None
    saved = evidence.models.pick(lambda seen: seen.likelihoods)
    known = (
        np.zeros(evidence.forget.facts, dtype=bool) if saved is None else known_to_base(evidence.forget, holdout, saved)
    )
    return HoldoutView(evidence.forget, holdout, scores, known, evidence.tolerance)
