"""Pearson's correlation."""

import numpy as np

from remnant.core.records import Floats
from remnant.core.results.audit import Estimate


def pearson(one: Floats, other: Floats) -> Estimate:
    """The estimate takes three pairs and some variation on both sides, and its interval takes four pairs."""
    from scipy import stats

    if len(one) < 3 or not np.ptp(one) or not np.ptp(other):
        return Estimate()
    found = stats.pearsonr(one, other)
    low, high = found.confidence_interval() if len(one) > 3 else (None, None)
    return Estimate(estimate=found.statistic, low=low, high=high)
