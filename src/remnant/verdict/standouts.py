"""Facts on which one model stands alone. Among interchangeable models, each has as many by luck."""

import numpy as np

from remnant.records import Bools, Floats, Layout
from remnant.stats.intervals import Measured
from remnant.stats.permutation import pooled_count_p

# A count of facts that luck gives less often than this does not rule out a leak.
SUSPICION = 0.01
# Where the set as a whole leaks, that points at each subject whose own count is as unlikely as this.
POINTED_AT = 0.05


def alone(hit: Bools, missed: Bools) -> Bools:
    """[models, facts]: where a model has a hit and every other one has clearly missed."""
    return hit & (missed.sum(0) - missed == len(hit) - 1)


def counts_p(layout: Layout, hits: Bools, control_hits: int, control_trials: int) -> Floats:
    """By subject, the chance of so many hits at the control's rate. Pooling that rate lets a few facts count."""
    pairs = zip(hits_by_subject(layout, hits).tolist(), np.bincount(layout.subject_of_fact).tolist(), strict=True)
    return np.array(
        [pooled_count_p(count, size, control_hits, control_trials) if count else 1.0 for count, size in pairs]
    )


def beyond_seeds_p(layout: Layout, hits: Bools) -> Floats:
    """The same from the spread between the references' counts, for hits that a seed brings all at once."""
    own, *others = (hits_by_subject(layout, row) for row in hits)
    if len(others) < 2:
        return np.ones(len(own))
    variance = max(float(np.var(others, axis=0, ddof=1).mean()), 0.25) * (1 + 1 / len(others))
    freedom = len(own) * (len(others) - 1)
    return np.array([Measured(lead, variance, freedom).chance_of_none() for lead in own - np.mean(others, axis=0)])


def hits_by_subject(layout: Layout, hits: Bools) -> np.ndarray:
    return np.bincount(layout.subject_of_fact, hits, len(layout.subjects)).astype(int)
