"""What a model can be asked to do. A backend implements only what it can."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Protocol

from remnant.core import progress
from remnant.core.records import Prompt, Query, Request, TokenScores
from remnant.core.store import Store


@dataclass(frozen=True)
class Reply:
    """`text` is None where the request failed, or (with `fits` False) was too long to send.

    A reply that is not `finished` ended before the model had got from its thought to its answer. Its text can show
    that the model knows something, but never that it does not.
    """

    text: str | None
    fits: bool = True
    finished: bool = True


class Scorer(Protocol):
    def score(self, requests: Sequence[Request], label: str = "scoring") -> list[TokenScores]: ...


class Replier(Protocol):
    @property
    def identity(self) -> str:
        """Equal only where replies to equal queries may be reused."""

    def reply(self, queries: Sequence[Query]) -> Iterator[dict[int, Reply]]:
        """Replies by position in `queries`, a batch at a time and in any order."""


def score_key(store: Store, identity: str, request: Request) -> bytes:
    return store.key("scores", identity, *request.content)


def complete(model: Replier, prompts: Sequence[str], label: str, like: Sequence[str]) -> list[str | None]:
    """Greedy replies to one-turn prompts, in order. Each may be about as long as its text in `like`."""
    return answered(model, [Query(Prompt((prompt,)), text) for prompt, text in zip(prompts, like, strict=True)], label)


def answered(model: Replier, queries: Sequence[Query], label: str) -> list[str | None]:
    replies: dict[int, Reply] = {}
    with progress.task(label, len(queries)) as advance:
        for batch in model.reply(queries) if queries else ():
            replies |= batch
            advance(len(batch))
    return [replies[index].text if replies[index].finished else None for index in range(len(queries))]
