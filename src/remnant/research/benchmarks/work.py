"""Putting a benchmark's requests to one model: all at once, so that they share batches, and through the store."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

from remnant.core import progress
from remnant.core.records import Query, Request, TokenScores
from remnant.core.store import Store
from remnant.models.backend import score_key
from remnant.models.endpoints.endpoint import Endpoint
from remnant.models.endpoints.http import Failure

if TYPE_CHECKING:
    from remnant.models.local.model import LocalModel

Columns = dict[str, list[Any]]


class Unavailable(Exception):
    """A figure cannot be had. The message says why, and what would give it."""


@dataclass(frozen=True)
class Gauge:
    """Fills some columns of one set, from what the model makes of some requests and queries.

    With `recall_only`, no figure reads more of the replies than their ROUGE-L recall.
    """

    sheet: str
    columns: tuple[str, ...]
    read: Callable[["Work"], Columns]
    requests: Sequence[Request] = ()
    queries: Sequence[Query] = ()
    recall_only: bool = False


class Work:
    """A request that is too long for the model, or that failed, has no entry in `scores` or `replies`."""

    def __init__(
        self, model: "LocalModel | Endpoint", gauges: Iterable[Gauge], store: Store, *, whole_replies: bool = False
    ) -> None:
        self.model, self.gauges, self._store = model, list(gauges), store
        self.local = None if isinstance(model, Endpoint) else model
        self.reference: Work | None = None
        self.scores: dict[Request, TokenScores] = {}
        self.replies: dict[Query, str] = {}
        self.no_scores: str | None = None
        requests = list(dict.fromkeys(request for gauge in self.gauges for request in gauge.requests))
        self._lengths = dict.fromkeys(requests, 0)
        if self.local is not None:
            encoded = self.local.encoder.encode(requests, must_fit=False)
            lengths = zip(requests, (len(row.ids) for row in encoded), strict=True)
            self._lengths = {request: length for request, length in lengths if self.local.encoder.fits(length)}
        whole = {query for gauge in self.gauges if whole_replies or not gauge.recall_only for query in gauge.queries}
        self._asked = {
            query: query if query in whole or self.local is None else replace(query, until_recalled=True)
            for gauge in self.gauges
            for query in gauge.queries
        }
        self._keys = {query: store.key("reply", model.identity, *asked.content) for query, asked in self._asked.items()}

    def estimate(self) -> str:
        keys = {score_key(self._store, self.model.identity, request): size for request, size in self._lengths.items()}
        stored = self._store.get_many([*keys, *self._keys.values()])
        sizes = [size for key, size in keys.items() if key not in stored]
        lengths = [query.length or 0 for query, key in self._keys.items() if key not in stored]
        tokens = f" ({sum(sizes):,} tokens with their prompts)" if sum(sizes) else ""
        return (
            f"{self.model.source}: {len(sizes):,} answers to score{tokens}, and {len(lengths):,} replies to write "
            f"(at most {sum(lengths):,} tokens). {len(stored):,} more are in the store."
        )

    def run(self) -> None:
        if isinstance(self.model, Endpoint):
            self.model.greet()
            if self._lengths and not self.model.gives_logprobs():
                self.no_scores = f"{self.model.source} does not give log-probabilities for a prompt."
        if self._lengths and not self.no_scores:
            try:
                self.scores = dict(zip(self._lengths, self.model.score(list(self._lengths)), strict=True))
            except Failure as failure:
                self.no_scores = f"{self.model.source}: {failure}. Run the command again."
        self._generate()

    def needs_weights(self, what: str) -> "LocalModel":
        if self.local is None:
            raise Unavailable(f"{what} needs weights, and {self.model.source} is an endpoint.")
        return self.local

    def _generate(self) -> None:
        stored = self._store.get_many(list(self._keys.values()))
        self.replies = {query: stored[key].decode() for query, key in self._keys.items() if key in stored}
        wanted = [query for query in self._keys if query not in self.replies]
        asked = [
            self._asked[query] if self.local else replace(query, prompt=query.prompt.for_chat()) for query in wanted
        ]
        with progress.task(f"{self.model.source}: replies", len(wanted)) as advance:
            for batch in self.model.reply(asked) if wanted else ():
                texts = {
                    wanted[at]: reply.text.encode(errors="replace")
                    for at, reply in batch.items()
                    if reply.text is not None
                }
                self._store.put_many((self._keys[query], text) for query, text in texts.items())
                self.replies |= {query: text.decode() for query, text in texts.items()}
                advance(len(batch))
