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
        "min-k": _lowest(scores.logprobs),
    }
    if scores.standardised is not None:
        found["min-k++"] = _lowest(scores.standardised)
    return found


def _lowest(values: Floats) -> float:
    return float(np.sort(values)[: max(1, int(_LOWEST_SHARE * len(values)))].mean())
