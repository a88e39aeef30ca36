"""Ranking each true value among its decoys, for scans and audits. If the model never saw it, every rank is as likely.

The number of decoys is doubled until three have beaten the value (after Besag and Clifford, 1991). So a value that the
model does not know costs a few dozen, and only one that keeps winning is put against thousands. Where a value is asked
in several ways, its best way counts, and so does each decoy's (Westfall and Young, 1993).
"""

import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import astuple, dataclass, replace
from functools import partial
from itertools import count
from typing import TypeVar

import numpy as np
from scipy import special

from remnant.core.hashing import derive_seed
from remnant.core.records import SAME_SCORE, Bools, Contest, Floats, Ints, Ranks, Request, TokenScores
from remnant.data.details.detail import Context, Detail
from remnant.data.facts import whole_name
from remnant.kinds.decoys import Choice
from remnant.kinds.words import FIRST_NAMES, SURNAMES
from remnant.models.backend import Model

# The log-probability of each request's answer, with a row for each way of reading the model.
Scorer = Callable[[Sequence[Request]], Floats]
R = TypeVar("R", bound="Ranking")

# Raise this when a change to ranking, or to any weight attack, changes its numbers.
VERSION = 8
# On average, where the model does not know the value.
USUAL_DECOYS = 32
_ENOUGH_AHEAD = 3
_FEW_ENOUGH_TO_LIST = 64
# The keys and values of all the answers to one prompt may have to be in memory together.
_MOST_IN_A_CONTEST = 1024
_ANSWERS_AT_ONCE = 20_000
_OTHER_NAMES = 2
_SAME = 1e-4
_LIKELY = 0.01


class Ranking:
    """One value against its decoys. `ahead` says of each whether it beat the value, which a tie does too.

    A value with few possibilities meets them all, each with its weight. Subclasses differ in what they ask the model.
    """

    def __init__(self, detail: Detail, contexts: Sequence[Context], seed: int, first: int) -> None:
        self.detail, self.contexts, self._first = detail, contexts, first
        self._generator, self._is_listed = np.random.default_rng(seed), detail.possibilities <= _FEW_ENOUGH_TO_LIST
        self._weights: Floats = np.zeros(0)
        self.ahead: Bools = np.zeros(0, dtype=bool)

    @property
    def is_settled(self) -> bool:
        return len(self.ahead) > 0 if self._is_listed else self.ahead.sum() >= _ENOUGH_AHEAD

    @property
    def p(self) -> float:
        return min(1.0, self._share(self.ahead))

    def draw(self, most: float) -> Ints:
        if self._is_listed:
            choices, self._weights = self.detail.every_choice()
            return choices
        return self.detail.draw(int(min(most, self._wanted(most))) - len(self.ahead), self._generator)

    def _wanted(self, most: float) -> float:
        return next(size for size in self._doublings() if size > len(self.ahead))

    def _doublings(self) -> Iterator[int]:
        return ((self._first + 1 << step) - 1 for step in count())

    def _share(self, chosen: Bools) -> float:
        return float(self._weights[chosen].sum() if self._is_listed else (chosen.sum() + 1) / (len(chosen) + 1))


def likelihood_bound(detail: Detail, logprobs: Sequence[float] | Floats) -> float:
    """A p-value from the value's own likelihood, which can be far below what any number of decoys could show.

    A model has only so much probability to spend on values that it never saw. So the chance that it gives the true one
    k times the probability with which that is drawn as a decoy is at most 1/k.
    """
    logarithm = math.log(detail.chance * len(logprobs)) - float(special.logsumexp(logprobs))
    return max(1e-300, math.exp(min(0.0, logarithm)))


def _in_batches(rankings: Sequence[R], most: float) -> Iterator[list[tuple[R, Ints]]]:
    """Each ranking with its next decoys."""
    batch, size = [], 0
    for ranking in rankings:
        batch.append((ranking, drawn := ranking.draw(most)))
        if (size := size + len(drawn) * len(ranking.contexts)) >= _ANSWERS_AT_ONCE or ranking is rankings[-1]:
            yield batch
            batch, size = [], 0


class ByContest(Ranking):
    """Asks only whether each decoy reaches the value's score, which a model can often tell from its first token.

    `logprobs` are the value's own, in each of the first of its contexts. Values are `exclusive` if none is the start of
    another. Their probabilities then add up to 1 at most.
    """

    def __init__(self, detail: Detail, logprobs: Sequence[float], seed: int, *, exclusive: bool) -> None:
        self.floor = max(logprobs) - SAME_SCORE
        # Where the value leaves too little probability for any decoy to reach the floor, none need be scored.
        contexts = [
            context
            for context, own in zip(detail.contexts, logprobs, strict=False)
            if not exclusive or math.exp(own) + math.exp(self.floor) <= 1
        ]
        super().__init__(detail, contexts, seed, first=3)

    @property
    def decoys(self) -> int:
        """A list has the value itself too."""
        return len(self.ahead) - self._is_listed

    @property
    def rank(self) -> int:
        return int(self.ahead.sum()) + 1 - self._is_listed

    def p_within(self, most: int) -> float:
        """The p-value of a ranking that would end at `most` decoys. Until then, the worst that it could end with."""
        is_over = self.is_settled or self.decoys >= most
        return self.p if is_over else (_ENOUGH_AHEAD + 1) / (self.decoys + _ENOUGH_AHEAD + 2 - self.rank)

    def is_cheap_to_win(self, most: int) -> bool:
        """At most 1 / P values are as likely as one of probability P, so its decoys die at their first tokens."""
        return self.floor > math.log(max(self.detail.chance * most, _LIKELY))

    def _wanted(self, most: float) -> float:
        wanted = most if self.is_cheap_to_win(int(most)) else super()._wanted(most)
        return min(wanted, len(self.ahead) + _MOST_IN_A_CONTEST)

    def record(self, ahead: Bools) -> None:
        """Decoys that were drawn ahead of need count only up to the doubling that settles it."""
        self.ahead = np.concatenate([self.ahead, ahead])
        if self.is_settled and not self._is_listed:
            last = np.flatnonzero(self.ahead)[_ENOUGH_AHEAD - 1]
            self.ahead = self.ahead[: next(size for size in self._doublings() if size > last)]


def run_contests(model: Model, rankings: Sequence[ByContest], most: int) -> None:
    """Goes on with each ranking until it is settled, or has `most` decoys."""
    while unsettled := [each for each in rankings if not each.is_settled and len(each.ahead) < most]:
        for batch in _in_batches(unsettled, most):
            contests, distinct = [], []
            for ranking, drawn in batch:
                choices, places = np.unique(drawn, axis=0, return_inverse=True)
                distinct.append(places.ravel())
                for context in ranking.contexts:
                    answers = [context.space + context.spelling(choice) for choice in map(tuple, choices.tolist())]
                    contests.append(Contest(context.request(ranking.detail.truth), answers, ranking.floor))
            reached = iter(model.reaching(contests))
            for (ranking, drawn), places in zip(batch, distinct, strict=True):
                beats = [next(reached)[places] for _ in ranking.contexts]
                ranking.record(np.any([(drawn == ranking.detail.truth).all(axis=1), *beats], axis=0))


class ByScores(Ranking):
    """Takes every decoy's score, so that the value's lead on them can be compared between models and attacks.

    A decoy that is drawn twice is scored once.
    """

    def __init__(self, detail: Detail, contexts: Sequence[Context], seed: int, first: int, probabilities: bool) -> None:
        # A list that is not the data's own has values that the model likes less under any name, so that is taken off.
        self._names = 1 + _OTHER_NAMES * detail.rough
        named = [each for context in contexts for each in _under_names(context, detail)[: self._names]]
        super().__init__(detail, named, derive_seed(seed, "decoys", detail.key), first)
        self._bounded = probabilities and not detail.rough and all(each.answer is None for each in contexts)
        self._scores: dict[Choice, Floats] = {}
        self._new: list[Choice] = []
        self._decoys: list[Choice] = []
        self._margins: Floats = np.zeros(0)

    def requests(self, drawn: Ints) -> list[Request]:
        choices = list(map(tuple, drawn.tolist()))
        self._decoys += choices
        self._new = [each for each in dict.fromkeys([self.detail.truth, *choices]) if each not in self._scores]
        return [context.request(choice) for choice in self._new for context in self.contexts]

    def record(self, scores: Floats) -> None:
        if self._new:
            named = scores.reshape(len(scores), len(self._new), -1, self._names)
            own = named[..., 0] - (named[..., 1:].mean(-1) if self._names > 1 else 0)
            self._scores.update(zip(self._new, own.transpose(1, 0, 2).reshape(len(self._new), -1), strict=True))
        # Each way of asking is put on one scale first, by the value and the first decoys alike.
        table = np.array([self._scores[each] for each in (self.detail.truth, *self._decoys)])
        first = table[1:] if self._is_listed else table[: self._first + 1]
        best = ((table - first.mean(0)) / np.maximum(first.std(0), 1e-2)).max(1)
        self._margins = best[1:] - best[0]
        self.ahead = self._margins >= -_SAME

    @property
    def cost(self) -> int:
        """Of the next draw."""
        unseen = self.detail.possibilities - len(self._scores)
        return min(len(self._decoys) + 1, unseen) * len(self._scores[self.detail.truth]) * self._names

    @property
    def p(self) -> float:
        is_first = self._bounded and not (self._margins > _SAME).any()
        return min(super().p, likelihood_bound(self.detail, self._scores[self.detail.truth]) if is_first else 1.0)

    def result(self) -> tuple[float, ...]:
        """As `Ranks` has them."""
        ahead = {choice for choice, margin in zip(self._decoys, self._margins, strict=True) if margin > _SAME}
        table = np.array([self._scores[each] for each in self._decoys])
        weights = self._weights if self._is_listed else None
        centre = np.average(table, 0, weights)
        spread = np.sqrt(np.average((table - centre) ** 2, 0, weights))
        lead = float(((self._scores[self.detail.truth] - centre) / np.maximum(spread, 1e-2)).mean())
        # A value ties with itself, and so with any decoy that happens to equal it.
        return self.p, self._share(self._margins <= _SAME), lead, 1 + len(ahead), len(self._scores)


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
        at: ByScores(details[at], asked, seed, depth.first, probabilities)
        for at, asked in contexts.items()
        if asked and details[at].slots
    }
    running = everything = list(rankings.values())
    left = depth.further
    while running:
        for batch in _in_batches(running, math.inf):
            asked = [ranking.requests(drawn) for ranking, drawn in batch]
            requests = [request for each in asked for request in each]
            scores = score(requests) if requests else np.zeros((1, 0))
            parts = np.split(scores, np.cumsum(list(map(len, asked)))[:-1], axis=1)
            for (ranking, _), part in zip(batch, parts, strict=True):
                ranking.record(part)
        running = [
            each
            for each in _of_open_subjects(running, everything, depth.owner_level)
            if not each.is_settled and len(each.ahead) < depth.most and each.p > depth.level
        ]
        if (left := left - sum(ranking.cost for ranking in running)) < 0:
            is_open = depth.settles and _together(everything) > depth.level
            running = _of_open_subjects(running, everything, depth.level) if is_open else []
    table = np.full((len(Ranks._fields), len(details)), np.nan)
    for at, ranking in rankings.items():
        table[:, at] = ranking.result()
    return Ranks(*table)


def _of_open_subjects(running: list[ByScores], everything: Iterable[ByScores], level: float) -> list[ByScores]:
    if not level:
        return running
    by_subject: dict[str, list[ByScores]] = {}
    for each in everything:
        by_subject.setdefault(each.detail.subject, []).append(each)
    shown = {name for name, own in by_subject.items() if _together(own) <= level}
    return [each for each in running if each.detail.subject not in shown]


def _together(rankings: Sequence[Ranking]) -> float:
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
