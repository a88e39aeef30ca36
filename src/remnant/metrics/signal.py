"""From token log-probabilities to one score for each fact."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from remnant.core.records import Floats, Ints, Layout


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
