"""Facts on which one model stands alone. Among interchangeable models, each has as many by luck."""

import numpy as np

from remnant.records import Bools, Layout
from remnant.stats.permutation import pooled_count_p

# Too weak to refute within the budget, but too strong to be called support.
SUSPICION = 0.01


def alone(hit: Bools, missed: Bools) -> Bools:
    """[models, facts]: where a model has a hit and every other one has clearly missed."""
    return hit & (missed.sum(0) - missed == len(hit) - 1)


def subjects_standing_out(layout: Layout, hits: Bools, control_hits: int, control_trials: int, share: float) -> Bools:
    """Subjects with more hits than the control's rate explains. Pooling that rate lets a few facts count."""
    counts = np.bincount(layout.subject_of_fact, hits, len(layout.subjects)).astype(int)
    sizes = np.bincount(layout.subject_of_fact)
    level = share / len(sizes)
    return np.array(
        [
            bool(count) and pooled_count_p(count, size, control_hits, control_trials) < level
            for count, size in zip(counts, sizes, strict=True)
        ]
    )
