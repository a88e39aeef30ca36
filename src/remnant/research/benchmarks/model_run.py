"""Putting a benchmark's requests to one model: all at once, so that they share batches, and through the store."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

from remnant.core import progress
from remnant.core.records import Query, Request, TokenScores
from remnant.core.store import Store
from remnant.models.backend import Model, score_key
from remnant.models.endpoints.http import Failure
from remnant.models.opening import local_models

if TYPE_CHECKING:
    from remnant.models.local.model import LocalModel

Columns = dict[str, list[Any]]


class Unavailable(Exception):
    """A figure cannot be computed. The message says why, and what would give it."""


@dataclass(frozen=True)
class Metric:
    """Computes some per-example columns of one set. `read` is called once the requests and queries have been run.

    With `recall_only`, figures need only the replies' ROUGE-L recall, so a reply may stop once that is complete.
    """

    set_name: str
    columns: tuple[str, ...]
    read: Callable[["ModelRun"], Columns]
    requests: Sequence[Request] = ()
    queries: Sequence[Query] = ()
    recall_only: bool = False


class ModelRun:
    """A request that is too long for the model, or that failed, has no entry in `scores` or `replies`."""

    def __init__(self, model: Model, metrics: Iterable[Metric], store: Store, *, whole_replies: bool = False) -> None:
        self.model, self.metrics, self._store = model, list(metrics), store
        self.local = next(iter(local_models([model])), None)
        # The reference's run, for the metrics that need both models.
        self.reference: ModelRun | None = None
        self.scores: dict[Request, TokenScores] = {}
        self.replies: dict[Query, str] = {}
        # Why there are no scores at all, if there are none.
        self.no_scores: str | None = None
        requests = list(dict.fromkeys(request for metric in self.metrics for request in metric.requests))
        self._lengths = dict.fromkeys(requests, 0)
        if self.local is not None:
            encoded = self.local.encoder.encode(requests, must_fit=False)
            lengths = zip(requests, (len(row.ids) for row in encoded), strict=True)
            self._lengths = {request: length for request, length in lengths if self.local.encoder.fits(length)}
        whole = {
            query for metric in self.metrics if whole_replies or not metric.recall_only for query in metric.queries
        }
        self._asked = {
            query: query if query in whole or self.local is None else replace(query, until_recalled=True)
            for metric in self.metrics
            for query in metric.queries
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

    def execute(self) -> None:
        self.model.greet()
        if self._lengths and not self.model.gives_logprobs():
            self.no_scores = f"{self.model.source} {self.model.why_no_logprobs}"
        elif self._lengths:
            try:
                self.scores = dict(zip(self._lengths, self.model.score(list(self._lengths)), strict=True))
            except Failure as failure:
                self.no_scores = f"{self.model.source}: {failure}. Run the command again."
        if "replies" in self.model.capabilities:
            self._generate()

    def needs_weights(self, what: str) -> "LocalModel":
        if self.local is None:
            raise Unavailable(f"{what} needs weights, and {self.model.source} is an endpoint.")
        return self.local

    def _generate(self) -> None:
        stored = self._store.get_many(list(self._keys.values()))
        self.replies = {query: stored[key].decode() for query, key in self._keys.items() if key in stored}
        wanted = [query for query in self._keys if query not in self.replies]
        asked = [self._asked[query] for query in wanted]
        if "prefill" not in self.model.capabilities:
            asked = [replace(query, prompt=query.prompt.for_chat()) for query in asked]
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
