"""Ranking some people's values. No decoy is spent where it could change nothing that the scan says."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

from remnant.attacks.pooling import Pooler
from remnant.attacks.ranking import ByContest, likelihood_bound, run_contests
from remnant.core.hashing import derive_seed
from remnant.models.backend import Model
from remnant.privacy.scan.targets import Target
from remnant.verdict.exposure import (
    DECISIVE,
    POOLED_DECOYS,
    TO_NAME_A_DETAIL,
    TO_STAND_ALONE,
    Outcome,
    fisher,
    is_exposed,
    rate_together,
)

# In how many of its contexts a value is ranked.
RANKED = {"training": 3, "questions": 4}
_FIRST_DECOYS, _FEWEST_TO_GIVE_UP = 3, 7
# Where a person's case hangs on a value that few decoys have beaten, it gets this many times as many.
_MORE_DECOYS = 10
# For each of so many decoys, a value can afford to lose to one.
_DECOYS_FOR_A_DEFEAT = 1000
# Ranks whose p-value together is above this will not come down to a thousandth.
_WITHIN_REACH = 0.2
# A value that is less likely than this wherever it was scored will be in no reply.
_UNLIKELY = math.log(1e-3)


class Ranker:
    """It adds its figures to those that are `found`. `share` is each person's part of the false alarms."""

    def __init__(self, model: Model, found: dict[Target, Outcome], decoys: int, share: float, seed: int) -> None:
        self._model, self._found, self._decoys, self._share = model, found, decoys, share
        self._seed, self._is_remote = seed, "remote" in model.capabilities
        self._is_the_base = any(each.enough is not None for each in found)
        self._may_stop_early = not (self._is_the_base or any(each.again for each in found))
        self._most = decoys if self._is_remote else _MORE_DECOYS * (decoys + 1) - 1
        self._rankings: dict[Target, ByContest] = {}
        self._logprobs: dict[Target, Sequence[float]] = {}
        # The p-values that a value's likelihood alone gives, where they count.
        self._bounds: dict[Target, float] = {}

    def start(self, people: Sequence[Sequence[Target]], pooler: Pooler | None) -> None:
        """Scores the true values, and runs the tests that soon settle most people's cases."""
        asked = [target for target in self._found if target.detail.contexts]
        requests = [context.request(each.detail.truth) for each in asked for context in each.detail.contexts]
        totals = iter(self._model.totals(requests) if requests else ())
        for target in asked:
            logprobs, greedy = zip(*(next(totals) for _ in target.detail.contexts), strict=True)
            figures, self._logprobs[target] = self._found[target], logprobs
            self._found[target] = replace(figures, extracted=any(greedy), tries=len(greedy), logprob=max(logprobs))
            if target.detail.slots:
                self._rank_in(target, RANKED[target.route])
                if (bound := likelihood_bound(target.detail, logprobs)) <= DECISIVE or self._is_the_base:
                    self._bounds[target] = bound
        if not (self._is_remote or self._is_the_base):
            cheap = [each for each in self._rankings.values() if each.is_cheap_to_win(self._decoys)]
            run_contests(self._model, cheap, self._decoys)
        if pooler and self._is_the_base:
            for most in (TO_NAME_A_DETAIL, POOLED_DECOYS):
                groups = [[each for each in own if each.enough and each.enough[1] == most] for own in people]
                self._pool(groups, pooler, most)
        elif pooler:
            # Pooling takes the place of adding up her ranks. She must not get a chance of a false alarm from each.
            self._pool([own for own in people if not self._is_settled(own, pooled=1.0)], pooler, POOLED_DECOYS)

    def worth_a_reply(self, own: Sequence[Target]) -> Sequence[Target]:
        """Of one person's targets. Until she is known to be exposed, every question is put."""
        if not self._is_settled(own):
            return own
        likely = {each.field for each in own if max(self._logprobs.get(each, [_UNLIKELY - 1])) >= _UNLIKELY}
        unlikely = self._trained(own) - likely
        return [each for each in own if each.field not in unlikely]

    def finish(self, people: Sequence[Sequence[Target]]) -> list[list[Outcome]]:
        for own in filter(self._is_settled, people):
            # Whether a question, too, finds a value of her rows is then asked in the first way alone.
            trained = self._trained(own)
            for each in (each for each in own if each.route == "questions" and each.field in trained):
                if each in self._rankings and not len(self._rankings[each].ahead):
                    self._rank_in(each, 1)
        most = 0
        while most < self._most and (running := [ranking for own in people for ranking in self._wanting(own)]):
            most = min(self._most, max(_FIRST_DECOYS, 2 * most + 1))
            run_contests(self._model, running, most)
        settled = (is_exposed(list(map(self._outcome, own)), self._share) for own in people)
        return [
            [self._outcome(each, is_settled=is_settled) for each in own]
            for own, is_settled in zip(people, settled, strict=True)
        ]

    def _rank_in(self, target: Target, contexts: int) -> None:
        detail, logprobs = target.detail, self._logprobs[target][:contexts]
        seed = derive_seed(self._seed, detail.subject, detail.field, target.route)
        self._rankings[target] = ByContest(detail, logprobs, seed, exclusive=target.decoys.exclusive)

    def _trained(self, own: Sequence[Target]) -> set[int]:
        """The fields that are ranked in her rows."""
        return {each.field for each in own if each.route == "training" and each in self._rankings}

    def _outcome(self, target: Target, *, is_settled: bool = False) -> Outcome:
        """While her case may hang on it, an unfinished ranking has the worst p-value that it could end with."""
        own, ranking = self._found[target], self._rankings.get(target)
        is_settled |= self._is_the_base or own.inferable
        if ranking and len(ranking.ahead):
            p = ranking.p if is_settled else ranking.p_within(self._most)
            own = replace(own, rank=ranking.rank, decoys=ranking.decoys, p=p)
        elif own.pooled_rank and is_settled:
            own = replace(own, rank=own.pooled_rank, decoys=own.pooled_decoys, p=own.pooled_p)
        if not (ps := [each for each in (own.p, self._bounds.get(target)) if each]):
            return own
        return replace(own, p=min(ps), best_p=min(*ps, max(own.chance, 1 / (self._most + 1))))

    def _is_settled(self, own: Sequence[Target], **assumed: Any) -> bool:
        outcomes = [replace(each, **assumed) for each in self._with_all_tries(own)]
        return not self._is_the_base and is_exposed(outcomes, self._share)

    def _with_all_tries(self, own: Sequence[Target]) -> list[Outcome]:
        """Each question counts as a guess, whether or not it has been put."""
        return [replace(self._outcome(each), tries=len(each.detail.contexts) + len(each.queries)) for each in own]

    def _pool(self, people: Sequence[Sequence[Target]], pooler: Pooler, most: int) -> None:
        asked = [[each for each in own if each.route == "training" and not each.decoys.inferable] for own in people]
        groups = [(own[0].person if own else None, [each.detail for each in own]) for own in asked]
        levels = [rate_together(self._with_all_tries(own), self._share) for own in people]
        # One value cannot stand out enough among so few decoys.
        results = pooler.pooled(groups, most, fewest=2, levels=levels if self._may_stop_early else ())
        for own, (p, ranks, decoys) in zip(asked, results, strict=True):
            for each in (each for each in own if each.detail in ranks):
                figures = self._found[each]
                self._found[each] = replace(figures, pooled=p, pooled_rank=ranks[each.detail], pooled_decoys=decoys)

    def _wanting(self, own: Sequence[Target]) -> Iterator[ByContest]:
        """Those of one person's rankings that go on for another round."""
        outcomes = list(map(self._outcome, own))
        is_settled = is_exposed(outcomes, self._share)
        for target, outcome in zip(own, outcomes, strict=True):
            if (ranking := self._rankings.get(target)) is None or ranking.is_settled:
                continue
            if target.enough is not None:
                has_a_chance = (outcome.rank or outcome.pooled_rank or 1) == 1 or target.enough[0] > TO_NAME_A_DETAIL
                wants = len(ranking.ahead) < target.enough[0] and has_a_chance
            elif outcome.rank is None:
                wants = not (is_settled and outcome.pooled_rank)
            else:
                # Each score is a request to a server, and a value that is decisive by itself needs no long ranking.
                is_decisive = self._is_remote and target in self._bounds
                wants = not is_decisive and _wants_more(outcome, outcomes, is_settled=is_settled)
            if wants:
                yield ranking


def _wants_more(outcome: Outcome, own: Sequence[Outcome], *, is_settled: bool) -> bool:
    """For a value that has had some decoys, of which fewer than three have beaten it. `own` are all her outcomes."""
    rank, decoys = outcome.rank or 1, outcome.decoys or 0
    if is_settled or outcome.inferable:
        # That she was trained on says nothing of a value that is in none of her rows.
        is_trained = any(each.field == outcome.field and each.route == "training" and each.tries for each in own)
        return rank == 1 and decoys < (TO_NAME_A_DETAIL if is_trained else TO_STAND_ALONE)
    if decoys < _FEWEST_TO_GIVE_UP or rank <= 1 + decoys // _DECOYS_FOR_A_DEFEAT:
        return True
    alike = [each for each in own if each.route == outcome.route and not each.inferable]
    at_best = [min(each.p or 1.0, each.rank / (each.decoys + 1)) for each in alike if each.rank and each.decoys]
    return not any(each.pooled for each in alike) and len(at_best) > 1 and fisher(at_best) <= _WITHIN_REACH
