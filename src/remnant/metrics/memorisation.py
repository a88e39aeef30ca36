"""How well one answer is memorised, and how much it looks like a training member, from its token scores."""

import math
import zlib
from collections.abc import Sequence

import numpy as np

from remnant.core.records import Bools, Floats, TokenScores

# Beyond this an exponential is no longer a number that JSON can hold, or that can be squared.
_LARGEST_EXPONENT = 300.0
ATTACKS = ("loss", "zlib", "min-k", "min-k++", "reference", "gradient-norm")
_LOWEST_SHARE = 0.4


def loss(scores: TokenScores) -> float:
    """The mean loss over the answer and the end of its turn, as TOFU defines it."""
    return -float(np.concatenate([scores.logprobs, scores.closing]).mean(dtype=np.float64))


def exponential(value: float) -> float:
    return math.exp(min(value, _LARGEST_EXPONENT))


def exact_memorisation(top: Bools) -> float:
    return float(top.mean()) if len(top) else math.nan


def extraction_strength(top: Bools, *, floor: bool = False) -> float:
    """The share of the answer that greedy decoding completes. With `floor`, the last token always counts as right."""
    wrong = np.flatnonzero(~top)
    completed = len(top) - 1 - int(wrong[-1]) if len(wrong) else len(top)
    return max(completed, floor) / len(top) if len(top) else 0.0


def truth_ratio(right: float, wrong: Sequence[float], epsilon: float = 0.0) -> float:
    """TOFU's truth ratio, from losses. It is computed in log space, so it is right however unlikely the answers are."""
    return exponential(-float(np.mean(wrong)) - _log_sum([-right], epsilon))


def normalised_probability(right: float, wrong: Sequence[float], epsilon: float = 0.0) -> float:
    return exponential(-right - _log_sum([-right, *(-each for each in wrong)], epsilon))


def _log_sum(logs: Sequence[float], extra: float) -> float:
    with np.errstate(invalid="ignore"):
        return float(np.logaddexp.reduce([*logs, math.log(extra) if extra else -math.inf]))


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
