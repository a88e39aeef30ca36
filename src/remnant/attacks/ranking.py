"""Ranking each true value among its decoys. If the model never saw it, every rank is as likely as any other.

Decoys are drawn until a few have beaten the value (Besag and Clifford, 1991). So a value that the model does not
know costs a few dozen, and only one that keeps winning is put against thousands. Where a value is asked in several
ways, its best way counts, and so does each decoy's (Westfall and Young, 1993).
"""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import astuple, dataclass, replace
from functools import partial

import numpy as np
from scipy import special

from remnant.core.hashing import derive_seed
from remnant.core.records import Floats, Ranks, Request, TokenScores
from remnant.data.details.detail import Choice, Context, Detail
from remnant.data.details.lists import FIRST_NAMES, SURNAMES
from remnant.data.names import whole_name
from remnant.models.backend import Model

# The log-probability of each request's answer, with a row for each way of reading the model.
Scorer = Callable[[Sequence[Request]], Floats]

# Raise this when a change to ranking, or to any weight attack, changes its numbers.
VERSION = 6
# On average, where the model does not know the value.
USUAL_DECOYS = 32
_ENOUGH_AHEAD = 3
_FEW_ENOUGH_TO_LIST = 64
_DETAILS_AT_ONCE = 256
_OTHER_NAMES = 2
_SAME = 1e-4


@dataclass(frozen=True)
class Depth:
    """Each value gets `first` decoys, and then twice as many again and again, until its p-value is under `level` or
    it has had the `most`. All the values share `further` scores: where many go on winning, they convict together.
    If the depth `settles`, a value that is still winning goes on beyond those, until it or they have convicted.
    No more are drawn for a subject once her values together have a p-value under `owner_level`.
    """

    level: float
    most: float = math.inf
    first: int = 31
    further: int = 1 << 15
    owner_level: float = 0.0
    settles: bool = False


def rank(
    details: Sequence[Detail],
    contexts: Mapping[int, Sequence[Context]],
    score: Scorer,
    depth: Depth,
    seed: int,
    *,
    probabilities: bool = True,
) -> Ranks:
    """Ranks the details that have `contexts`. The scores are `probabilities` unless they are some other statistic."""
    rankings = {
        at: _Ranking(details[at], asked, depth, seed, probabilities)
        for at, asked in contexts.items()
        if asked and details[at].slots
    }
    running, left = list(rankings.values()), depth.further
    _run(running, score)
    everything = list(running)
    while running := [each for each in _of_open_subjects(running, everything, depth.owner_level) if each.goes_on()]:
        if (left := left - sum(ranking.cost for ranking in running)) < 0:
            is_open = depth.settles and _together(everything) > depth.level
            running = _of_open_subjects(running, everything, depth.level) if is_open else []
        _run(running, score)
    table = np.full((len(Ranks._fields), len(details)), np.nan)
    for at, ranking in rankings.items():
        table[:, at] = ranking.result()
    return Ranks(*table)


def _of_open_subjects(running: list["_Ranking"], everything: Iterable["_Ranking"], level: float) -> list["_Ranking"]:
    if not level:
        return running
    by_subject: dict[str, list[_Ranking]] = {}
    for each in everything:
        by_subject.setdefault(each.subject, []).append(each)
    shown = {name for name, own in by_subject.items() if _together(own) <= level}
    return [each for each in running if each.subject not in shown]


def _together(rankings: Sequence["_Ranking"]) -> float:
    return float(special.gammaincc(len(rankings), sum(-math.log(each.p) for each in rankings)))


def rank_by_scores(
    model: Model,
    details: Sequence[Detail],
    contexts: Mapping[int, Sequence[Context]],
    depth: Depth,
    seed: int,
    statistic: Callable[[TokenScores], float] | None = None,
) -> Ranks:
    """By the model's own scores, or by a `statistic` of them. A local model's ranks are stored, to spare a repeat."""

    def score(requests: Sequence[Request]) -> Floats:
        rows = model.score(requests, "scoring decoys")
        return totals([row.logprobs for row in rows]) if statistic is None else np.array([list(map(statistic, rows))])

    def compute() -> dict[str, Floats]:
        return {"ranks": np.array(rank(details, contexts, score, depth, seed, probabilities=statistic is None))}

    asked = [
        (at, details[at].content, [each.request(details[at].truth).content for each in contexts[at]]) for at in contexts
    ]
    recipe = ["ranks", VERSION, len(details), asked, astuple(depth), seed, statistic and statistic.__name__]
    return Ranks(*model.cached(recipe, compute)["ranks"])


def totals(logprobs: Sequence[Floats]) -> Floats:
    """One reading, as a `Scorer` gives it."""
    return np.array([[row.sum(dtype=np.float64) for row in logprobs]])


def _run(rankings: Sequence["_Ranking"], score: Scorer) -> None:
    for start in range(0, len(rankings), _DETAILS_AT_ONCE):
        some = rankings[start : start + _DETAILS_AT_ONCE]
        asked = [ranking.draw() for ranking in some]
        requests = [request for each in asked for request in each]
        scores = score(requests) if requests else np.zeros((1, 0))
        for ranking, part in zip(some, np.split(scores, np.cumsum(list(map(len, asked)))[:-1], axis=1), strict=True):
            ranking.enter(part)


class _Ranking:
    """One value against its decoys. A decoy that is drawn twice is scored once."""

    def __init__(
        self, detail: Detail, contexts: Sequence[Context], depth: Depth, seed: int, probabilities: bool
    ) -> None:
        self._detail, self._generator = detail, np.random.default_rng(derive_seed(seed, "decoys", detail.key))
        self._depth, self.subject = depth, detail.subject
        # A list that is not the data's own has values that the model likes less under any name, so that is taken off.
        self._names = 1 + _OTHER_NAMES * detail.rough
        self._contexts = [each for context in contexts for each in _under_names(context, detail)[: self._names]]
        self._bounded = probabilities and not detail.rough and all(each.answer is None for each in contexts)
        self._listed = detail.possibilities <= _FEW_ENOUGH_TO_LIST
        self._scores: dict[Choice, Floats] = {}
        self._new: list[Choice] = []
        self._decoys: list[Choice] = []
        self._weights: Floats = np.zeros(0)

    def draw(self) -> list[Request]:
        if self._listed:
            drawn, self._weights = self._detail.every_choice()
        else:
            drawn = self._detail.draw(len(self._decoys) + 1 if self._decoys else self._depth.first, self._generator)
            self._weights = np.ones(len(self._decoys) + len(drawn))
        choices = list(map(tuple, drawn.tolist()))
        self._decoys += choices
        self._new = [each for each in dict.fromkeys([self._detail.truth, *choices]) if each not in self._scores]
        return [context.request(choice) for choice in self._new for context in self._contexts]

    def enter(self, scores: Floats) -> None:
        if self._new:
            named = scores.reshape(len(scores), len(self._new), -1, self._names)
            own = named[..., 0] - (named[..., 1:].mean(-1) if self._names > 1 else 0)
            self._scores.update(zip(self._new, own.transpose(1, 0, 2).reshape(len(self._new), -1), strict=True))

    @property
    def cost(self) -> int:
        """Of the next draw."""
        unseen = self._detail.possibilities - len(self._scores)
        return min(len(self._decoys) + 1, unseen) * len(self._scores[self._detail.truth]) * self._names

    @property
    def p(self) -> float:
        return self._tail(*self._best())

    def goes_on(self) -> bool:
        if self._listed or len(self._decoys) >= self._depth.most:
            return False
        own, others = self._best()
        return (others >= own - _SAME).sum() < _ENOUGH_AHEAD and self._tail(own, others) > self._depth.level

    def result(self) -> tuple[float, ...]:
        own, others = self._best()
        ahead = {choice for choice, other in zip(self._decoys, others, strict=True) if other > own + _SAME}
        # A value ties with itself, and so with any decoy that happens to equal it.
        low = self._share(others <= own + _SAME)
        return self._tail(own, others), low, self._lead(), 1 + len(ahead), len(self._scores)

    def _share(self, chosen: np.ndarray) -> float:
        return float(self._weights[chosen].sum() if self._listed else (chosen.sum() + 1) / (len(chosen) + 1))

    def _tail(self, own: float, others: Floats) -> float:
        """Probabilities sum to 1, so at most 1 / P values are as likely as one of probability P.

        That bounds the tail of a memorised value far below what any number of decoys could show.
        """
        tail = min(1.0, self._share(others >= own - _SAME))
        if not self._bounded or (others > own + _SAME).any():
            return tail
        truth = self._scores[self._detail.truth]
        likelihood = float(special.logsumexp(truth)) - math.log(len(truth))
        return max(1e-300, math.exp(min(math.log(tail), math.log(self._detail.chance) - likelihood)))

    def _best(self) -> tuple[float, Floats]:
        """Each way of asking is put on one scale first, by the value and the first decoys alike."""
        table = np.array([self._scores[each] for each in (self._detail.truth, *self._decoys)])
        first = table[1:] if self._listed else table[: self._depth.first + 1]
        best = ((table - first.mean(0)) / np.maximum(first.std(0), 1e-2)).max(1)
        return float(best[0]), best[1:]

    def _lead(self) -> float:
        table = np.array([self._scores[each] for each in self._decoys])
        centre = np.average(table, 0, self._weights)
        spread = np.sqrt(np.average((table - centre) ** 2, 0, self._weights))
        return float(((self._scores[self._detail.truth] - centre) / np.maximum(spread, 1e-2)).mean())


def _under_names(context: Context, detail: Detail) -> list[Context]:
    """The context, and the same about other people."""
    if not detail.rough or not detail.name:
        return [context] * (1 + _OTHER_NAMES)
    pattern, found = whole_name(detail.name), [context]
    for number in range(_OTHER_NAMES):
        draw = derive_seed(detail.name, number)
        name = f"{FIRST_NAMES[draw % len(FIRST_NAMES)]} {SURNAMES[draw // 1000 % len(SURNAMES)]}"
        prompt = context.prompt.edited(partial(pattern.sub, name))
        found.append(replace(context, prompt=prompt, answer=context.answer and name))
    return found
