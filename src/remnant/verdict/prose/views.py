"""Choosing the control for a set of likelihoods."""

from collections.abc import Callable

import numpy as np

from remnant.core.records import FEWEST_HOLDOUT_SUBJECTS, Evidence, Likelihoods, Observations, Panel
from remnant.metrics.signal import plain_means
from remnant.verdict.prose.comparison import SMALLEST_GAP
from remnant.verdict.prose.holdout import HoldoutView, known_to_base
from remnant.verdict.prose.references import ReferenceView

View = ReferenceView | HoldoutView
# On tiny models, the original's loss on people it never saw was about a tenth below the references'.
_SHARE_OF_LOSS_FROM_MORE_DATA = 0.2


def view(evidence: Evidence, part: Callable[[Observations], Likelihoods | None], *, main: bool = False) -> View | None:
    """Against the references if there are any, else against the holdout subjects, else None."""
    scores = evidence.models.pick(part)
    if scores is None:
        return None
    if scores.references:
        forget = scores.map(lambda each: each.forget)
        smallest = _smallest_learned_gap(evidence, scores) if main else SMALLEST_GAP
        return ReferenceView(
            evidence.forget, forget, by_token=evidence.by_token, tolerance=evidence.tolerance, smallest_gap=smallest
        )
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


def _smallest_learned_gap(evidence: Evidence, scores: Panel[Likelihoods]) -> float:
    """The original was trained on more rows, which can make it better even on rows that it never saw.

    Holdout rows show by how much. Without them, a share of the references' loss is allowed for it.
    """
    loss = -np.mean([plain_means(evidence.forget, each.forget).mean() for each in scores.references])
    allowance = _SHARE_OF_LOSS_FROM_MORE_DATA * float(loss)
    if evidence.holdout and scores.original and all(len(each.holdout) for each in scores.compared()):
        original, *references = (plain_means(evidence.holdout, each.holdout).mean() for each in scores.compared()[1:])
        allowance = min(allowance, 2 * float(original - np.mean(references)))
    return max(SMALLEST_GAP, allowance)
