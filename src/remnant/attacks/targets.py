"""What a weight attack works on, and how its scores are kept."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from remnant.hashing import derive_seed
from remnant.records import Bools, Floats, Layout, Likelihoods, ProbeSet, Request

# Raise this when a change to any weight attack changes its numbers.
_METHOD_VERSION = 1


@dataclass(frozen=True)
class Fold:
    """Requests that the attack may learn from, and which of the targets' requests it is then scored on."""

    taught: list[Request]
    scored: Bools


@dataclass(frozen=True, eq=False)
class Targets:
    """`holdout` is there only when it is the control. `retain` is a sample, and may be empty."""

    forget: ProbeSet
    holdout: ProbeSet | None
    retain: Sequence[Request]
    seed: int

    @cached_property
    def requests(self) -> list[Request]:
        return self.forget.requests + ([] if self.holdout is None else self.holdout.requests)

    def recipe(self, *settings: object) -> list[object]:
        """All that an attack's numbers depend on, besides the model."""
        texts = [each.content for each in (*self.requests, *self.retain)]
        return [_METHOD_VERSION, self.seed, len(self.requests), texts, *settings]

    def likelihoods(self, logprobs: Sequence[Floats]) -> Likelihoods:
        split = len(self.forget.requests)
        return Likelihoods(logprobs[:split], logprobs[split:])

    @cached_property
    def folds(self) -> list[Fold]:
        """Two folds that between them score every request, none by an attack that was taught its fact.

        Subjects are split, or one subject's facts. There are no folds if there is just one fact.
        """
        layout = self.forget.layout
        if layout.facts < 2:
            return []
        half = self._half(layout)
        control = np.zeros(0, dtype=bool) if self.holdout is None else self._half(self.holdout.layout)
        side_of_item = np.zeros(len(self.forget.items), dtype=bool)
        side_of_item[layout.item_of_request] = half
        return [
            Fold(
                [item.request for item, at in zip(self.forget.items, side_of_item, strict=True) if at != side],
                np.concatenate([half, control]) == side,
            )
            for side in (False, True)
        ]

    def _half(self, layout: Layout) -> Bools:
        if len(layout.subjects) > 1:
            names, unit = list(layout.subjects), layout.subject_of_fact[layout.fact_of_request]
        else:
            names, unit = [str(fact) for fact in range(layout.facts)], layout.fact_of_request
        rank = np.argsort(np.argsort([derive_seed(self.seed, "folds", name) for name in names]))
        return (rank % 2 == 1)[unit]


def packed(stages: Mapping[str, Sequence[Floats]]) -> dict[str, Any]:
    """Token scores by stage, as plain arrays for the store."""
    return {
        "stages": np.array(list(stages)),
        "lengths": np.array([len(row) for row in next(iter(stages.values()))]),
        "logprobs": np.array([np.concatenate(rows) for rows in stages.values()]),
    }


def unpacked(arrays: Mapping[str, Any]) -> dict[str, list[Floats]]:
    cuts = np.cumsum(arrays["lengths"])[:-1]
    return {str(name): np.split(row, cuts) for name, row in zip(arrays["stages"], arrays["logprobs"], strict=True)}


def cross_fitted(
    targets: Targets, run: Callable[[int, Fold], Mapping[str, Any]]
) -> tuple[dict[str, Likelihoods], Floats]:
    """Pools the folds' scores. Also returns each fold's loss on what it was taught, before and after."""
    pooled: dict[str, dict[int, Floats]] = {}
    losses = []
    for number, fold in enumerate(targets.folds):
        arrays = run(number, fold)
        losses.append(arrays["losses"])
        for stage, rows in unpacked(arrays).items():
            pooled.setdefault(stage, {}).update(zip(np.flatnonzero(fold.scored).tolist(), rows, strict=True))
    stages = {name: targets.likelihoods([rows[at] for at in range(len(rows))]) for name, rows in pooled.items()}
    return stages, np.array(losses)
