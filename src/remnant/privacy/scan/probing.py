"""Putting a scan's targets to a model, some people at a time. Each person's figures are stored once they are known."""

import json
import math
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import astuple, replace
from functools import partial
from typing import Any

from remnant.attacks.pooling import Pooler
from remnant.core.hashing import digest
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
from remnant.privacy.scan.ranker import RANKED, Ranker
from remnant.privacy.scan.targets import Target
from remnant.privacy.workers import StoreFillers
from remnant.verdict.exposure import Outcome, is_exposed

# Raise this when a change here or to the decoys changes any stored figure.
_METHOD_VERSION = 6
_PEOPLE_AT_ONCE = 32
# Each task loads the model, and a task that is lost is done again from its start.
_MOST_PEOPLE_IN_A_TASK = 512
_CHARACTERS_IN_A_TOKEN = 3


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
        self._share, self._local = share, next(iter(local_models([model])), None)
        self._pooler = Pooler(self._local, others, seed) if self._local else None
        self._others = digest(others) if self._local else None
        self.has_scores = model.gives_logprobs()
        self._is_remote = "remote" in model.capabilities

    def outcomes(self, people: Sequence[Sequence[Target]], advance: Callable[[int], None]) -> list[list[Outcome]]:
        """For each person's targets."""
        keys = list(map(self._key, people))
        stored = self._store.get_many(keys)
        known = {key: [Outcome(*each) for each in json.loads(blob)] for key, blob in stored.items()}
        wanted = {key: targets for key, targets in zip(keys, people, strict=True) if key not in known}
        advance(len(people) - len(wanted))
        for batch in self._batches(wanted):
            with self._store.about(self.owners(*map(wanted.__getitem__, batch))):
                known |= dict(zip(batch, self._measure([wanted[key] for key in batch]), strict=True))
            whole = [key for key in batch if not any(each.failed for each in known[key])]
            entries = ((key, json.dumps(list(map(astuple, known[key]))).encode()) for key in whole)
            self._store.put_many(entries, {key: self.owners(wanted[key]) for key in whole})
            advance(len(batch))
        return [list(known[key]) for key in keys]

    def _batches(self, people: Mapping[bytes, Sequence[Target]]) -> Iterator[list[bytes]]:
        """So few that the model keeps all their rows, and computes each once for every round of decoys."""
        room = _CHARACTERS_IN_A_TOKEN * self._local.context_kept if self._local and people else math.inf
        batch, size = list[bytes](), 0
        for key, targets in people.items():
            lengths = sorted((len(each.prompt.shown), each.where) for own in targets for each in own.detail.contexts)
            needed = sum({where: length for length, where in lengths}.values())
            if batch and (len(batch) == _PEOPLE_AT_ONCE or size + needed > room):
                yield batch
                batch, size = [], 0
            batch, size = [*batch, key], size + needed
        if batch:
            yield batch

    def lacking(self, people: Sequence[Sequence[Target]]) -> list[Sequence[Target]]:
        """Those whose figures are not in the store yet."""
        keys = list(map(self._key, people))
        stored = self._store.get_many(keys)
        return [targets for key, targets in zip(keys, people, strict=True) if key not in stored]

    def exposes(self, outcomes: Sequence[Outcome]) -> bool:
        return is_exposed(outcomes, self._share)

    def release(self) -> None:
        self._model.release()

    def owners(self, *people: Sequence[Target]) -> frozenset[str]:
        labels = {label for targets in people for each in targets for label in (each.detail.subject, each.detail.name)}
        return hashed_identifiers.called(self._store.secret, labels)

    def _key(self, targets: Sequence[Target]) -> bytes:
        content = [
            (
                (each.detail.subject, each.detail.field, each.field, each.route, each.reason, each.enough, each.again),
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
        found = {
            each: Outcome(
                each.field, each.route, each.decoys.chance, each.decoys.common, each.decoys.inferable, each.reason
            )
            for targets in people
            for each in targets
        }
        ranker = Ranker(self._model, found, self._decoys, self._share, self._seed)
        if self.has_scores:
            ranker.start(people, self._pooler)
        self._read_replies(list(map(ranker.worth_a_reply, people)), found)
        return ranker.finish(people)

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
            prompts = dict.fromkeys(context.prompt for context in target.detail.contexts[: RANKED[target.route]])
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
