"""Sharing a scan's people out among Ray workers."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from remnant.core.store import Store
from remnant.data.people.finder import Finder
from remnant.data.people.table import People
from remnant.models.backend import Model
from remnant.privacy.scan.probing import Prober
from remnant.privacy.scan.targets import Target
from remnant.privacy.workers import Workers
from remnant.verdict.exposure import Outcome

# Each task loads the model, and a task that is lost is done again from its start.
_MOST_PEOPLE_IN_A_TASK = 512


class SharedProber(Prober):
    def __init__(
        self, workers: Workers, table: People, model: Model, finder: Finder, store: Store, **options: Any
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
