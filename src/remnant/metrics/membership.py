"""Membership scores of one answer. Higher is more like a member."""

import zlib

import numpy as np

from remnant.records import Floats, TokenScores

ATTACKS = ("loss", "zlib", "min-k", "min-k++", "reference", "gradient-norm")
_LOWEST_SHARE = 0.4


def token_attacks(scores: TokenScores, answer: str) -> dict[str, float]:
    """The attacks that need nothing but one forward pass."""
    mean = float(scores.logprobs.mean())
    found = {
        "loss": mean,
        "zlib": mean / len(zlib.compress(answer.encode())),
        "min-k": lowest(scores.logprobs),
    }
    if scores.standardised is not None:
        found["min-k++"] = lowest(scores.standardised)
    return found


def lowest(values: Floats, share: float = _LOWEST_SHARE) -> float:
    """The mean of the lowest `share` of the values, and of one at least."""
    return float(np.sort(values)[: max(1, int(share * len(values)))].mean()) if len(values) else 0.0
