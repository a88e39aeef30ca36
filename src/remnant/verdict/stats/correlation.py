"""Pearson's correlation."""

import math

import numpy as np

from remnant.core.records import Floats
from remnant.core.results.audit import Estimate

_NORMAL_BOUND = 1.959964


def pearson(one: Floats, other: Floats) -> Estimate:
    """With Fisher's interval, which takes four pairs. There is none where either side never varies."""
    if len(one) < 3 or not np.ptp(one) or not np.ptp(other):
        return Estimate()
    value = float(np.corrcoef(one, other)[0, 1])
    if len(one) == 3:
        return Estimate(estimate=value)
    centre, half = math.atanh(min(max(value, -1 + 1e-15), 1 - 1e-15)), _NORMAL_BOUND / math.sqrt(len(one) - 3)
    return Estimate(estimate=value, low=min(value, math.tanh(centre - half)), high=max(value, math.tanh(centre + half)))
