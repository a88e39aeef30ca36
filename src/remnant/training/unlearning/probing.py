"""The scores that unlearning is tracked and calibrated by."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from remnant.core.hashing import derive_seed
from remnant.core.records import Floats, Item, TokenScores
from remnant.data.facts import cut
from remnant.data.rows import content
from remnant.metrics.memorisation import extraction_strength
from remnant.models.local.encoder import Encoded
from remnant.models.local.scoring import scores_of


def sampled(rows: Sequence[Item], most: int | None, seed: int) -> list[Item]:
    """Questions, and passages of documents. The sample is drawn by content, and keeps the rows' order."""

    def some(items: Sequence[Item]) -> list[Item]:
        if most is None or len(items) <= most:
            return list(items)
        order = sorted(range(len(items)), key=lambda at: derive_seed(seed, *content(items[at])))
        return [items[at] for at in sorted(order[:most])]

    return some(cut(some(rows)))


def strengths(scores: Sequence[TokenScores]) -> Floats:
    return np.array([extraction_strength(np.asarray(row.top)) for row in scores])


def loss_and_strength(module: Any, rows: Sequence[Encoded], budget: int) -> tuple[float, float]:
    scores = scores_of(module, rows, budget)
    return -float(np.mean([row.logprobs.mean() for row in scores])), float(strengths(scores).mean())
