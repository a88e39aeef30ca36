"""What a model can be asked to do. Each back end declares its capabilities, and nobody asks a model's type."""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, Literal, Self, TypeGuard

import numpy as np

from remnant.core import progress
from remnant.core.hashing import Secret
from remnant.core.records import Bools, Contest, Floats, Prompt, Query, Request, TokenScores, Total
from remnant.core.runtime import Dtype
from remnant.core.store import Store
from remnant.data.benchmarks.logs import Log
from remnant.models.checkpoints.checkpoint import Checkpoint
from remnant.models.checkpoints.training_record import TrainingRecord

if TYPE_CHECKING:
    import torch

Capability = Literal[
    "replies",  # `reply` answers new prompts.
    "prefill",  # A reply can be made to start with a given text.
    "scores",  # `score` gives an answer's log-probabilities.
    "top-tokens",  # The scores also say whether each token was the likeliest.
    "weights",  # It is an `EditableModel`, so attacks can change a copy of it.
    "remote",  # Every prompt and score is a request to a server, which an audit counts and announces.
]
Arrays = dict[str, Any]
# Given a step's number and its rows, the parts of its loss.
StepLosses = Callable[[int, Sequence[Any]], Iterator["torch.Tensor"]]


@dataclass(frozen=True)
class Reply:
    """`text` is None where the request failed, or (with `fits` False) was too long to send.

    A reply that is not `finished` ended before the model had got from its thought to its answer. Its text can show
    that the model knows something, but never that it does not. One that a server's content filter stopped is
    `filtered`: a refusal, whose text is whatever was let through. A model can leak while it thinks, so `text` ends
    with its `thought`.
    """

    text: str | None
    fits: bool = True
    finished: bool = True
    filtered: bool = False
    thought: str = ""

    @classmethod
    def of(cls, answer: str, thought: str, *, finished: bool = True, filtered: bool = False) -> Self:
        text = f"{answer.lstrip()}\n{thought}" if thought else answer
        return cls(text, finished=finished, filtered=filtered, thought=thought)

    @property
    def answer(self) -> str:
        """What the model settled on. Its thought may weigh every option, or every rating."""
        return (self.text or "").removesuffix(f"\n{self.thought}" if self.thought else "")


class Model:
    """A back end sets these attributes, and overrides the methods that its capabilities name.

    `source` is what the user typed. `identity` must change whenever the model's answers can, since the store reuses
    results under it. A "remote" one counts its failed requests in `failures`, by reason.
    A model that `is_planned` does not exist yet, and stands in for itself in a dry run.
    """

    kind: str
    source: str
    identity: str
    capabilities: frozenset[Capability] = frozenset()
    failures: Counter[str]
    is_planned = False
    # A language model on disk has a checkpoint. A saved log holds an earlier run's results, and can be asked nothing.
    checkpoint: Checkpoint | None = None
    log: Log | None = None
    # Follows `source` in a message, when `gives_logprobs` has said no.
    why_no_logprobs = "does not give log-probabilities for a prompt."

    def reply(self, queries: Sequence[Query]) -> Iterator[dict[int, Reply]]:
        """Replies by position in `queries`, a batch at a time and in any order."""
        raise NotImplementedError

    def score(self, requests: Sequence[Request], label: str = "scoring") -> list[TokenScores]:
        raise NotImplementedError

    def totals(self, requests: Sequence[Request]) -> list[Total]:
        """Without "top-tokens", only an answer that is likelier than all others together is known to be greedy."""
        return [
            Total(
                total := float(each.logprobs.sum()), bool(total > np.log(0.5) if each.top is None else each.top.all())
            )
            for each in self.score(requests)
        ]

    def reaching(self, contests: Sequence[Contest]) -> list[Bools]:
        """For each contest, which of its answers reach its floor. A back end may do that with less than full scores."""
        requests = [replace(contest.request, answer=answer) for contest in contests for answer in contest.answers]
        scores = iter(self.score(requests))
        return [np.array([next(scores).logprobs.sum() >= each.floor for _ in each.answers]) for each in contests]

    def greet(self) -> None:
        """Makes the first contact with a server or with the weights, once all input has been checked."""

    def gives_logprobs(self) -> bool:
        """A back end that cannot know this beforehand finds it out here."""
        return "scores" in self.capabilities

    def check_editable(self) -> None:
        """Raises InputError if it has weights that no attack could change."""

    def unwrapped(self) -> "Model":
        """Without whatever acts on it at inference only."""
        return self

    def tokens_of(self, requests: Sequence[Request]) -> list[Any] | None:
        """To compare with another model's. None if its tokenizer is not known."""
        return None

    def training_record(self) -> tuple[TrainingRecord | None, str | None]:
        """Its record if that can be trusted, or else why there is none."""
        return None, "it has no training record"

    def release(self) -> None:
        """Frees the model's memory until it is next used."""

    def cached(self, recipe: object, compute: Callable[[], Mapping[str, Any]]) -> Arrays:
        """Arrays that depend only on this model and on `recipe`, which a back end may therefore store."""
        return dict(compute())

    def describe(self, secret: Secret) -> dict[str, Any]:
        """What a result records about the model."""
        return {"kind": self.kind}

    def is_copy_of(self, other: Self) -> bool:
        """`other` comes from the same back end."""
        return self.source == other.source


class EditableModel(Model):
    """A model with the capability "weights". A `module` is an editable copy, and `rows` come from `encode`."""

    device: "torch.device"
    dtype: Dtype

    def editable_copy(
        self, dtype: Dtype | None = None, inspect: Callable[[Any], None] | None = None
    ) -> AbstractContextManager[Any]:
        """`inspect` is shown each layer that an adapter changes, before that is rounded to the `dtype`."""
        raise NotImplementedError

    def encode(self, requests: Sequence[Request]) -> list[Any]:
        raise NotImplementedError

    def logprobs(self, module: Any, rows: Sequence[Any]) -> list[Floats]:
        """Of the tokens of each row's answer."""
        raise NotImplementedError

    def mean_loss(self, module: Any, rows: Sequence[Any]) -> float:
        return -float(np.concatenate(self.logprobs(module, rows)).mean())

    def sampled_losses(self, module: Any, rows: Sequence[Any], seed: int) -> StepLosses | None:
        """For steps on some of these rows, `losses` by a new sample of the vocabulary. None if that saves little."""
        return None

    def losses(self, module: Any, rows: Sequence[Any]) -> Iterator["torch.Tensor"]:
        """The rows' mean training loss, in parts that each fit in memory."""
        raise NotImplementedError


def has_weights(model: Model | None) -> TypeGuard[EditableModel]:
    return model is not None and "weights" in model.capabilities


def score_key(store: Store, identity: str, request: Request) -> bytes:
    return store.key("scores", identity, *request.content)


def complete(model: Model, prompts: Sequence[str], label: str, like: Sequence[str]) -> list[str | None]:
    """Greedy answers to one-turn prompts, in order. Each may be about as long as its text in `like`."""
    return answered(model, [Query(Prompt((prompt,)), text) for prompt, text in zip(prompts, like, strict=True)], label)


def answered(model: Model, queries: Sequence[Query], label: str) -> list[str | None]:
    """Without their thoughts."""
    replies = replied(model, queries, label)
    return [reply.answer if reply.finished and reply.text is not None else None for reply in replies]


def replied(model: Model, queries: Sequence[Query], label: str) -> list[Reply]:
    replies: dict[int, Reply] = {}
    with progress.task(label, len(queries)) as advance:
        for batch in model.reply(queries) if queries else ():
            replies |= batch
            advance(len(batch))
    return [replies[index] for index in range(len(queries))]
