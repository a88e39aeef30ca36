"""From token log-probabilities to how well an answer is memorised, and to one score for each fact."""

import math
import zlib
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from remnant.core.records import Bools, Floats, Ints, Layout, TokenScores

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


@dataclass(frozen=True, eq=False)
class Signal:
    """Scores by fact; `references` has one row for each."""

    candidate: Floats
    original: Floats
    references: Floats

    @property
    def gaps(self) -> Floats:
        """How much better the original knows each fact than the references do."""
        return self.original - self.references.mean(0)

    @property
    def excess(self) -> Floats:
        """The same for the candidate."""
        return self.candidate - self.references.mean(0)


def group_means(values: Floats, groups: Ints, count: int) -> Floats:
    """The mean of each group's values, leaving out NaN. A group with none gets NaN."""
    known = ~np.isnan(values)
    sizes = np.bincount(groups[known], minlength=count)
    return np.bincount(groups[known], values[known], count) / np.where(sizes, sizes, np.nan)


def by_fact(layout: Layout, per_request: Floats) -> Floats:
    return group_means(per_request, layout.fact_of_request, layout.facts)


def plain_means(layout: Layout, logprobs: Sequence[Floats]) -> Floats:
    """The mean log-probability of each fact's tokens."""
    return Tokens(layout, logprobs).plain()


class Tokens:
    """One model's log-probabilities in a flat array, with the fact that each belongs to."""

    def __init__(self, layout: Layout, logprobs: Sequence[Floats]) -> None:
        self.values = np.concatenate(logprobs, dtype=np.float64)
        self.fact = np.repeat(layout.fact_of_request, [len(row) for row in logprobs])
        self.facts = layout.facts

    def plain(self) -> Floats:
        return group_means(self.values, self.fact, self.facts)


def plain_signal(candidate: Tokens, original: Tokens, references: Sequence[Tokens]) -> Signal:
    return Signal(candidate.plain(), original.plain(), np.array([each.plain() for each in references]))


def weighted_signal(candidate: Tokens, original: Tokens, references: Sequence[Tokens]) -> Signal:
    """Weights each token by how much better the original knows it than the other models do.

    A plain mean drowns the fact in filler, and lets one unlikely first token (a refusal) pass for
    ignorance. The candidate enters the median with the references so that they stay exchangeable.
    With one reference it is left out: the median of two is their mean, which the candidate could steer.
    """
    others = [each.values for each in references] + ([candidate.values] if len(references) > 1 else [])
    weights = np.maximum(0.0, original.values - np.median(others, axis=0))
    fact, count = original.fact, original.facts
    weights[np.bincount(fact, weights, count)[fact] == 0] = 1.0
    totals = np.bincount(fact, weights, count)

    def mean(tokens: Tokens) -> Floats:
        return np.bincount(fact, weights * tokens.values, count) / totals

    return Signal(mean(candidate), mean(original), np.array([mean(each) for each in references]))
