"""How well a score tells members from others."""

import numpy as np

from remnant.records import Floats


def placements(scores: Floats, others: Floats) -> Floats:
    """For each score, the share of `others` below it, ties counting half. Their mean is the AUC."""
    ordered = np.sort(others)
    below = (np.searchsorted(ordered, scores, "left") + np.searchsorted(ordered, scores, "right")) / 2
    return np.where(np.isnan(scores), np.nan, below / len(ordered))


def detected(scores: Floats, others: Floats, false_positives: float) -> Floats:
    """For each score, 1 if it passes a threshold that no more than that share of `others` pass."""
    threshold = np.sort(others)[len(others) - 1 - int(false_positives * len(others))]
    return np.where(np.isnan(scores), np.nan, scores > threshold)
