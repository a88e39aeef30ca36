"""What a model can be asked to do. A backend implements only what it can."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Literal, Protocol

from remnant import progress
from remnant.records import Prompt, Query, Request, TokenScores
from remnant.store import Store

Dtype = Literal["float32", "bfloat16", "float16"]


@dataclass(frozen=True)
class Tokenising:
    """Ways in which other tools turn text into tokens. Only benchmarks switch any on."""

    # Tokenise the prompt alone, trailing space and all, and score from its length on.
    split_prompt: bool = False
    # Score all that the template puts after the answer, then one more end token. The last token is the closing.
    extra_closing: bool = False
    # Hide every token that equals the pad token from attention.
    pad_mask: bool = False
    # Put the tokenizer's start token before a chat template that has its own.
    second_start: bool = False
    # Give a document no start token, unless the tokenizer does.
    bare_documents: bool = False


@dataclass(frozen=True)
class Runtime:
    """How local models are run. None leaves the choice to remnant."""

    device: str | None = None
    dtype: Dtype | None = None
    system_prompt: str | None = None
    prompt_template: str | None = None
    batch_tokens: int | None = None
    trust_remote_code: bool = False
    allow_pickle: bool = False
    tokenising: Tokenising = field(default_factory=Tokenising)

    def without_prompting(self) -> "Runtime":
        return replace(self, system_prompt=None, prompt_template=None)


@dataclass(frozen=True)
class Connection:
    """How endpoints are called."""

    concurrency: int
    timeout: float
    retries: int
    max_requests: int | None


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
