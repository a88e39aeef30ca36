"""Ranking a value among as few decoys as will settle it (Besag and Clifford, 1991).

Decoys are drawn until four of them have beaten the value. One that the model never saw is beaten within a few draws,
and its p-value is still exact. A value's score is its best over its contexts, and so is each decoy's.
"""

import math
from collections.abc import Sequence

import numpy as np

from remnant.core.records import SAME_SCORE, Bools, Contest, Ints
from remnant.data.details.detail import Detail
from remnant.models.backend import Model

_BEATS_TO_STOP = 4
_FIRST_DRAW = 7
_FEW_POSSIBILITIES = 64
# The keys and values of all the answers to one prompt may have to be in memory together.
_MOST_IN_A_DRAW = 1000
_ANSWERS_AT_ONCE = 20_000


class Race:
    """One detail against its decoys. `logprobs` are the value's own, in each of the first of its contexts.

    Values are `exclusive` if none is the start of another. Their probabilities then add up to 1 at most.
    """

    def __init__(self, detail: Detail, logprobs: Sequence[float], seed: Sequence[int], *, exclusive: bool) -> None:
        self.detail, self.floor = detail, max(logprobs) - SAME_SCORE
        # Where the value leaves too little probability for any decoy to reach the floor, none need be scored.
        self.contexts = [
            context
            for context, own in zip(detail.contexts, logprobs, strict=False)
            if not exclusive or math.exp(own) + math.exp(self.floor) <= 1
        ]
        self._generator = np.random.default_rng(seed)
        self._beaten_by: Bools = np.zeros(0, dtype=bool)
        self._exact: float | None = None

    @property
    def decoys(self) -> int:
        return len(self._beaten_by)

    @property
    def rank(self) -> int:
        return int(self._beaten_by.sum()) + 1

    @property
    def is_settled(self) -> bool:
        return self._exact is not None or self.rank > _BEATS_TO_STOP

    def p(self, most: int) -> float:
        """The p-value of a race that would end at `most` decoys. Until then, the worst that it could end with."""
        if self._exact is not None:
            return self._exact
        if self.is_settled:
            return _BEATS_TO_STOP / (int(np.flatnonzero(self._beaten_by)[_BEATS_TO_STOP - 1]) + 1)
        if self.decoys >= most:
            return self.rank / (self.decoys + 1)
        return _BEATS_TO_STOP / (self.decoys + _BEATS_TO_STOP - self.rank + 1)

    def draw(self, most: int) -> Ints:
        if self.detail.possibilities <= _FEW_POSSIBILITIES:
            choices, _ = self.detail.every_choice()
            return choices[(choices != self.detail.truth).any(axis=1)]
        # Enough to meet the missing beats at the rate so far, but no more than three times as many as before.
        expected = math.ceil(self.decoys * (_BEATS_TO_STOP - self.rank + 1) / max(self.rank - 1, 1))
        wanted = max(_FIRST_DRAW, min(expected, 3 * self.decoys))
        # At most 1 / P values are as likely as one of probability P. If few decoys can be, all will be needed.
        if math.log(self.detail.chance * most) < self.floor:
            wanted = most
        return self.detail.draw(min(most - self.decoys, wanted, _MOST_IN_A_DRAW), self._generator)

    def record(self, beats: Bools) -> None:
        self._beaten_by = np.concatenate([self._beaten_by, beats])
        if self.detail.possibilities <= _FEW_POSSIBILITIES:
            choices, weights = self.detail.every_choice()
            others = weights[(choices != self.detail.truth).any(axis=1)]
            self._exact = min(1.0, self.detail.chance + float(others[beats].sum()))


def run(model: Model, races: Sequence[Race], most: int) -> None:
    """Goes on with each race until it is settled, or has `most` decoys."""
    while open_ := [race for race in races if not race.is_settled and race.decoys < most]:
        batch: list[tuple[Race, Ints]] = []
        size = 0
        for race in open_:
            batch.append((race, drawn := race.draw(most)))
            size += len(drawn) * len(race.contexts)
            if size >= _ANSWERS_AT_ONCE or race is open_[-1]:
                _score(model, batch)
                batch, size = [], 0


def _score(model: Model, batch: Sequence[tuple[Race, Ints]]) -> None:
    """A tie counts against the value, and so does a decoy that is the value itself."""
    contests, distinct = [], []
    for race, drawn in batch:
        choices, places = np.unique(drawn, axis=0, return_inverse=True)
        distinct.append(places.ravel())
        for context in race.contexts:
            answers = [context.space + context.spelling(choice) for choice in map(tuple, choices.tolist())]
            contests.append(Contest(context.request(race.detail.truth), answers, race.floor))
    reached = iter(model.reaching(contests))
    for (race, drawn), places in zip(batch, distinct, strict=True):
        beats = [next(reached)[places] for _ in race.contexts]
        race.record(np.any([(drawn == race.detail.truth).all(axis=1), *beats], axis=0))
