"""Putting a scan's targets to a model, some people at a time. Each person's figures are stored once they are known."""

import json
import math
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import astuple, replace
from functools import partial
from typing import Any

from remnant.attacks.pooling import Pooler
from remnant.attacks.ranking import ByContest, likelihood_bound, run_contests
from remnant.core.hashing import derive_seed, digest
from remnant.core.records import Query
from remnant.core.store import Store
from remnant.data.particulars import Owned
from remnant.data.people.finder import Finder
from remnant.data.people.table import People
from remnant.kinds import values_in
from remnant.kinds.date import Date
from remnant.models.backend import Model, replied
from remnant.models.opening import local_models
from remnant.privacy.ledger import hashed_identifiers
from remnant.privacy.scan.targets import Target
from remnant.privacy.workers import StoreFillers
from remnant.verdict.exposure import DECISIVE, POOLED_DECOYS, Outcome, exposure

# Raise this when a change here or to the decoys changes any stored figure.
_METHOD_VERSION = 5
_PEOPLE_AT_ONCE = 32
# Each task loads the model, and a task that is lost is done again from its start.
_MOST_PEOPLE_IN_A_TASK = 512
_RANKED = {"training": 3, "questions": 4}
# Where a person's case hangs on a value that few decoys have beaten, it gets this many times as many.
_MORE_DECOYS = 10
# Each score is a request to a server, and a value that is decisive by itself needs no long ranking.
_DECOYS_FOR_SHOW = 7
# Enough to say whether questions, too, find a value that its training contexts have given away.
_DECOYS_FOR_A_SECOND_OPINION = 399


class Prober:
    """`others` is a sample of the training records."""

    def __init__(
        self,
        model: Model,
        finder: Finder,
        store: Store,
        *,
        others: Sequence[Owned],
        decoys: int,
        seed: int,
        share: float,
    ) -> None:
        self._model, self._finder, self._store, self._decoys, self._seed = model, finder, store, decoys, seed
        self._share, self._others = share, digest(others)
        self._pooler = next((Pooler(each, others, seed) for each in local_models([model])), None)
        self.has_scores = model.gives_logprobs()
        self._is_remote = "remote" in model.capabilities
        self._most = decoys if self._is_remote else _MORE_DECOYS * (decoys + 1) - 1

    def outcomes(self, people: Sequence[Sequence[Target]], advance: Callable[[int], None]) -> list[list[Outcome]]:
        """For each person's targets."""
        found: list[list[Outcome]] = []
        for start in range(0, len(people), _PEOPLE_AT_ONCE):
            batch = {self._key(targets): targets for targets in people[start : start + _PEOPLE_AT_ONCE]}
            stored = self._store.get_many(list(batch))
            known = {key: [Outcome(*each) for each in json.loads(blob)] for key, blob in stored.items()}
            if wanted := [key for key in batch if key not in known]:
                with self._store.about(self.owners(*(batch[key] for key in wanted))):
                    known |= dict(zip(wanted, self._measure([batch[key] for key in wanted]), strict=True))
                whole = [key for key in wanted if not any(each.failed for each in known[key])]
                entries = ((key, json.dumps(list(map(astuple, known[key]))).encode()) for key in whole)
                self._store.put_many(entries, {key: self.owners(batch[key]) for key in whole})
            found += [known[self._key(targets)] for targets in people[start : start + _PEOPLE_AT_ONCE]]
            advance(len(found) - start)
        return found

    def lacking(self, people: Sequence[Sequence[Target]]) -> list[Sequence[Target]]:
        """Those whose figures are not in the store yet."""
        keys = list(map(self._key, people))
        stored = self._store.get_many(keys)
        return [targets for key, targets in zip(keys, people, strict=True) if key not in stored]

    def release(self) -> None:
        self._model.release()

    def owners(self, *people: Sequence[Target]) -> frozenset[str]:
        labels = {label for targets in people for each in targets for label in (each.detail.subject, each.detail.name)}
        return hashed_identifiers.called(self._store.secret, labels)

    def _key(self, targets: Sequence[Target]) -> bytes:
        content = [
            (
                (each.detail.subject, each.detail.field, each.field, each.route, each.reason),
                (each.decoys.chance, each.decoys.common, each.decoys.inferable, each.detail.possibilities),
                [context.request(each.detail.truth).content for context in each.detail.contexts],
                [query.content for query in each.queries],
            )
            for each in targets
        ]
        return self._store.key(
            "scan", _METHOD_VERSION, self._model.identity, self._decoys, self._seed, self._share, self._others, content
        )

    def _measure(self, people: Sequence[Sequence[Target]]) -> list[list[Outcome]]:
        targets = [target for each in people for target in each]
        found = {
            each: Outcome(
                each.field, each.route, each.decoys.chance, each.decoys.common, each.decoys.inferable, each.reason
            )
            for each in targets
        }
        rankings, bounds = self._start_rankings(found) if self.has_scores else ({}, {})
        if self._is_remote:
            run_contests(self._model, list(rankings.values()), min(self._decoys, _DECOYS_FOR_SHOW))
        running = {
            target: ranking for target, ranking in rankings.items() if not (self._is_remote and target in bounds)
        }
        trained = {
            (target.person, target.field): ranking for target, ranking in running.items() if target.route == "training"
        }
        run_contests(self._model, list(trained.values()), self._decoys)
        run_contests(self._model, list(running.values()), min(self._decoys, _DECOYS_FOR_A_SECOND_OPINION))
        known = {key for key, ranking in trained.items() if not ranking.is_settled}
        run_contests(
            self._model,
            [ranking for each, ranking in running.items() if (each.person, each.field) not in known],
            self._decoys,
        )
        self._read_replies(people, found)

        def outcome(target: Target) -> Outcome:
            if (ranking := rankings.get(target)) is None:
                return found[target]
            p = min(ranking.p_within(self._most), bounds.get(target, 1.0))
            best = max(target.decoys.chance, 1 / (self._most + 1))
            return replace(found[target], rank=ranking.rank, decoys=ranking.decoys, p=p, best_p=min(p, best))

        def undecided(**assumed: Any) -> list[Sequence[Target]]:
            outcomes = ([replace(outcome(each), **assumed) for each in own] for own in people)
            return [own for own, each in zip(people, outcomes, strict=True) if exposure(each, self._share) != "exposed"]

        # Pooling takes the place of adding up her ranks. She must not get a chance of a false alarm from each.
        self._pool(undecided(pooled=1.0), found)
        further = [each for own in undecided() for each in own if each in rankings and not each.decoys.inferable]
        run_contests(self._model, [rankings[each] for each in further], self._most)
        return [list(map(outcome, each)) for each in people]

    def _pool(self, people: Sequence[Sequence[Target]], found: dict[Target, Outcome]) -> None:
        asked = [[each for each in own if each.route == "training" and not each.decoys.inferable] for own in people]
        groups = [(own[0].person if own else None, [each.detail for each in own]) for own in asked]
        # One value cannot stand out enough among so few decoys.
        results = self._pooler.pooled(groups, POOLED_DECOYS, fewest=2) if self._pooler else []
        for own, (p, ranks) in zip(asked, results, strict=False):
            for target in (each for each in own if each.detail in ranks):
                found[target] = replace(found[target], pooled=p, pooled_rank=ranks[target.detail])

    def _start_rankings(self, found: dict[Target, Outcome]) -> tuple[dict[Target, ByContest], dict[Target, float]]:
        """Scores the true values. Also gives the p-values that their likelihood alone makes decisive."""
        asked = [target for target in found if target.detail.contexts]
        requests = [context.request(each.detail.truth) for each in asked for context in each.detail.contexts]
        totals, rankings, bounds = iter(self._model.totals(requests) if requests else ()), {}, {}
        for target in asked:
            detail = target.detail
            logprobs, greedy = zip(*(next(totals) for _ in detail.contexts), strict=True)
            found[target] = replace(found[target], extracted=any(greedy), tries=len(greedy), logprob=max(logprobs))
            if detail.slots:
                seed = derive_seed(self._seed, detail.subject, detail.field, target.route)
                rankings[target] = ByContest(
                    detail, logprobs[: _RANKED[target.route]], seed, exclusive=target.decoys.exclusive
                )
                if (bound := likelihood_bound(detail, logprobs)) <= DECISIVE:
                    bounds[target] = bound
        return rankings, bounds

    def _read_replies(self, people: Sequence[Sequence[Target]], found: dict[Target, Outcome]) -> None:
        """Looks in each reply for the value that was asked for, and for the person's other rare values."""
        askers: dict[tuple[int, Query], list[Target]] = defaultdict(list)
        for number, targets in enumerate(people):
            for target in targets:
                for query in () if found[target].extracted else self._queries(target):
                    askers[number, query].append(target)
        replies = replied(self._model, [query for _, query in askers], f"{self._model.source}: replying")
        for ((number, query), asking), whole in zip(askers.items(), replies, strict=True):
            if self._is_remote and (whole.text is None or not whole.finished):
                found |= {target: replace(found[target], failed=True) for target in asking}
            if (reply := whole.text) is None:
                continue
            said = {at for at, _, _ in self._finder.places(asking[0].person, reply)}
            for target in people[number]:
                if target.route != asking[0].route or (target.decoys.common and target not in asking):
                    continue
                if target in asking or (target.detail.contexts and not target.detail.is_hinted_at(query.prompt.shown)):
                    came_out = target.field in said or (target.decoys.is_free_text and target.detail.is_in(reply))
                    # A thought that was cut off can give a value away, but cannot show that the model lacks it.
                    if not (came_out or whole.finished):
                        continue
                    tries = max(_guesses(target, reply), target in asking or came_out)
                    before = found[target]
                    found[target] = replace(before, extracted=before.extracted or came_out, tries=before.tries + tries)

    def _queries(self, target: Target) -> list[Query]:
        """Where scores cannot show what a greedy reply would be, each context is asked too."""
        queries = list(target.queries)
        if not (self.has_scores and "top-tokens" in self._model.capabilities):
            prompts = dict.fromkeys(context.prompt for context in target.detail.contexts[: _RANKED[target.route]])
            asked = {query.prompt for query in queries}
            queries += [
                Query(each, f"{each.prefix[-80:]} {target.detail.text}") for each in prompts if each not in asked
            ]
        if "prefill" in self._model.capabilities:
            return queries
        return [replace(query, prompt=query.prompt.for_chat()) for query in queries]


def _guesses(target: Target, reply: str) -> int:
    """A reply that lists ten cities has had ten guesses at hers."""
    if target.decoys.common:
        lowered = reply.lower()
        return sum(option.lower() in lowered for slot in target.detail.slots for option in slot.options)
    return sum(isinstance(value.kind, Date) == isinstance(target.detail.kind, Date) for value in values_in(reply))


class SharedProber(Prober):
    def __init__(
        self, workers: StoreFillers, table: People, model: Model, finder: Finder, store: Store, **options: Any
    ) -> None:
        super().__init__(model, finder, store, **options)
        self._workers, self._probe = workers, partial(_probe, table, options)

    def outcomes(self, people: Sequence[Sequence[Target]], advance: Callable[[int], None]) -> list[list[Outcome]]:
        wanted = self.lacking(people)
        advance(len(people) - len(wanted))
        count = min(len(wanted), max(self._workers.count, math.ceil(len(wanted) / _MOST_PEOPLE_IN_A_TASK)))
        parts = [wanted[start::count] for start in range(count)]
        with self._store.about(self.owners(*wanted)):
            for at in self._workers.fill_store([(self._model, partial(self._probe, part)) for part in parts]):
                own = {self._key(targets): self.owners(targets) for targets in parts[at]}
                self._store.put_many(self._store.get_many(list(own)).items(), own)
                advance(len(parts[at]))
        return super().outcomes(people, lambda _: None)


def _probe(
    table: People, options: dict[str, Any], people: Sequence[Sequence[Target]], model: Model, store: Store
) -> None:
    Prober(model, Finder(table), store, **options).outcomes(people, lambda _: None)
