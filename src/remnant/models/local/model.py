"""A transformers model behind the store. Its weights load only for what the store lacks."""

import gc
import time
from bisect import bisect_left
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import astuple, replace
from functools import partial
from typing import Any, Self, TypeVar

import numpy as np
import torch

from remnant.core import progress
from remnant.core.errors import InputError, RunError, is_out_of_memory
from remnant.core.hashing import Secret, digest
from remnant.core.records import Floats, Query, Request, TokenScores
from remnant.core.runtime import Dtype, Runtime
from remnant.core.store import Store
from remnant.metrics.rouge import is_recalled
from remnant.models.backend import Arrays, EditableModel, Reply, score_key
from remnant.models.checkpoints import checkpoint as files
from remnant.models.checkpoints.checkpoint import Checkpoint
from remnant.models.checkpoints.training_record import read_training_record, why_unusable
from remnant.models.description import config_hash
from remnant.models.local import loading
from remnant.models.local.blocks import depth
from remnant.models.local.compact import compact
from remnant.models.local.encoder import Encoded
from remnant.models.local.generation import generate
from remnant.models.local.generation_requests import Draft, reply_length
from remnant.models.local.kinship import same_but_for_rounding
from remnant.models.local.scoring import answer_logits, logprobs_of, score_batches, tight_batches
from remnant.models.local.token_scores import NonFiniteScores
from remnant.models.thinking import MORE_ROOM, answer_first, ends_in_thought, has_thought, thought_and_answer

# Raise this when a change to the encoder, scoring or generation changes any stored number.
_METHOD_VERSION = 3
_BATCH_TOKENS = {"cpu": 2048, "mps": 2048, "cuda": 8192}
_SMALLEST_BUDGET = 32
# Replies end one by one, and each would otherwise be a write to the disk and a call of the judge.
_SECONDS_TO_GATHER_REPLIES = 2.0
_FEWEST_TOKENS = 16
_TOKENS_WORTH_COMPACTING = 1000
_TOKENS_BETWEEN_LOOKS = 4
# What a training step costs in each block, besides its arithmetic.
_SECONDS_PER_BLOCK = 0.004
# Stands in a stored row of "was it the likeliest?" for the tokens that close the turn.
_CLOSING = -1

K = TypeVar("K")
V = TypeVar("V")


class _OutOfMemory(RunError):
    pass


class LocalModel(EditableModel):
    kind = "checkpoint"
    capabilities = frozenset({"replies", "prefill", "scores", "top-tokens", "weights", "checkpoint"})

    def __init__(self, checkpoint: Checkpoint, runtime: Runtime, store: Store) -> None:
        self.checkpoint = checkpoint
        self.source = checkpoint.source
        self.runtime = runtime
        self.store = store
        self.device = loading.choose_device(runtime.device)
        self.dtype = loading.choose_dtype(runtime.dtype, self.device)
        self.budget = runtime.batch_tokens or _BATCH_TOKENS[self.device.type]
        self.weights_hash = files.weights_fingerprint(checkpoint, store)
        self.tokenizer_hash = files.tokenizer_fingerprint(checkpoint)
        self.config = loading.load_config(checkpoint, runtime)
        tokenizer = loading.load_tokenizer(checkpoint, runtime)
        self.encoder = loading.make_encoder(checkpoint, self.config, tokenizer, runtime)
        self.identity = digest(
            _METHOD_VERSION,
            self.weights_hash,
            files.settings_fingerprint(checkpoint),
            self.tokenizer_hash,
            sorted(self.encoder.stop_tokens),
            runtime.system_prompt,
            runtime.prompt_template,
            self.dtype,
            astuple(runtime.tokenising),
            *(["room to think"] if self.encoder.thinks or self.encoder.has_thought_tokens else []),
        )
        self._module: Any = None
        self._compacted: bool | None = None

    @property
    def module(self) -> Any:
        """The weights as saved. Never change them: use `editable_copy` for that."""
        if self._compacted:
            self.release()
        return self._for_inference()

    def _for_inference(self, *, lengthy: bool = False) -> Any:
        if self._module is None:
            self._module = loading.load_module(self.checkpoint, self.runtime, self.device, self.dtype)
        if lengthy and self._compacted is None:
            self._compacted = compact(self._module)
        return self._module

    def unwrapped(self) -> "LocalModel":
        """The model inside a wrapper. Any other is its own."""
        if self.checkpoint.wrapper is None:
            return self
        inside = replace(self.checkpoint, source=self.checkpoint.wrapper.model, wrapper=None)
        return LocalModel(inside, self.runtime, self.store)

    def release(self) -> None:
        if self._module is not None:
            self._module = self._compacted = None
            self._reclaim()

    @contextmanager
    def editable_copy(self, dtype: Dtype | None = None) -> Iterator[Any]:
        """A copy in memory to change at will, with any adapter merged. The other copy is dropped first."""
        self.release()
        module = loading.load_module(self.checkpoint, self.runtime, self.device, dtype or self.dtype)
        try:
            yield loading.merged(module, self.source)
        finally:
            # Emptying the tensors frees them even while the caller's variable still names the module.
            module.to_empty(device="meta")
            self._reclaim()

    def encode(self, requests: Sequence[Request]) -> list[Encoded]:
        encoded = self.encoder.encode(requests)
        known = getattr(self.config.get_text_config(), "vocab_size", None)
        for request, row in zip(requests, encoded, strict=True):
            if known is not None and max(row.ids) >= known:
                raise InputError(
                    f"{request.where}: the tokenizer of {self.source} gives token {max(row.ids)}, but the "
                    f"model knows only {known}. Save the tokenizer that it was trained with beside it."
                )
        return encoded

    def score(self, requests: Sequence[Request], label: str = "scoring") -> list[TokenScores]:
        keys = [score_key(self.store, self.identity, request) for request in requests]
        stored = self.store.get_many(keys)
        wanted = {key: request for key, request in zip(keys, requests, strict=True) if key not in stored}
        if wanted:
            encoded = dict(zip(wanted, self.encode(list(wanted.values())), strict=True))

            def scoring(left: list[bytes]) -> Iterator[dict[bytes, bytes]]:
                for batch in score_batches(self._for_inference(), [encoded[key] for key in left], self.budget):
                    yield {left[index]: _pack(scores) for index, scores in batch.items()}

            with progress.task(f"{self.source}: {label}", len(wanted)) as advance:
                for entries in self._worked_off(list(wanted), scoring):
                    self.store.put_many(entries.items())
                    stored |= entries
                    advance(len(entries))
        return [_unpack(stored[key]) for key in keys]

    def reply(self, queries: Sequence[Query], module: Any = None) -> Iterator[dict[int, Reply]]:
        """`module` is a changed copy to ask instead.

        A reply of no set length that runs out of room while the model thinks is written again with more.
        """
        counts = self.encoder.count([query.expected for query in queries])
        expected = self.encoder.as_replies([query.prompt for query in queries], [query.expected for query in queries])
        # A reply of a set length may be cut short by the context, as long as the answer itself has room.
        needed = [count or min(query.length or 0, _FEWEST_TOKENS) for query, count in zip(queries, counts, strict=True)]
        half = (self.encoder.context or 0) // 2
        room = [max(count, min(query.length or 0, half)) for query, count in zip(queries, needed, strict=True)]
        prompts = self.encoder.encode_prompts([query.prompt for query in queries], room)
        sent = [index for index, prompt in enumerate(prompts) if self.encoder.fits(len(prompt) + max(1, needed[index]))]
        yield {index: Reply(None, fits=False) for index in set(range(len(queries))) - set(sent)}

        def writing(more: int, left: list[int]) -> Iterator[dict[int, Reply]]:
            drafts = [self._draft(queries[at], prompts[at], needed[at], expected[at], more) for at in left]
            lengthy = sum(draft.length for draft in drafts) >= _TOKENS_WORTH_COMPACTING
            asked = self._for_inference(lengthy=lengthy) if module is None else module
            for rows in generate(asked, drafts, self.encoder.stop_tokens, self.budget, self.encoder.context):
                yield {left[row]: self._read(queries[left[row]], drafts[row], needed[left[row]]) for row in rows}

        for more in (0, *MORE_ROOM):
            asking, sent = sent, []
            for batch in self._worked_off(asking, partial(writing, more), _SECONDS_TO_GATHER_REPLIES):
                again = {
                    at
                    for at, reply in batch.items()
                    if not reply.finished
                    and more < MORE_ROOM[-1]
                    and self.encoder.fits(len(prompts[at]) + reply_length(needed[at]) + more + 1)
                }
                sent += sorted(again)
                yield {at: reply for at, reply in batch.items() if at not in again}

    def logprobs(self, module: Any, rows: Sequence[Encoded]) -> list[Floats]:
        return logprobs_of(module, rows, self.budget)

    def losses(self, module: Any, rows: Sequence[Encoded]) -> Iterator[torch.Tensor]:
        tokens = sum(len(row.ids) - row.start for row in rows)
        for _, batch in tight_batches(module, rows, self.budget):
            logits = answer_logits(module, batch).float()
            yield torch.nn.functional.cross_entropy(logits, batch.targets, reduction="sum") / tokens

    def work_per_token(self) -> tuple[float, float]:
        return 2 * files.count_parameters(self.checkpoint), _SECONDS_PER_BLOCK * depth(self.config)

    def describe(self, secret: Secret) -> dict[str, Any]:
        checkpoint, record = self.checkpoint, read_training_record(self.checkpoint.folder)
        return {
            "kind": "wrapper" if checkpoint.wrapper else "adapter" if checkpoint.base else self.kind,
            "hash": self.weights_hash,
            "tokenizer_hash": self.tokenizer_hash,
            "config_hash": config_hash(checkpoint),
            "revision": checkpoint.revision,
            "device": str(self.device),
            "dtype": self.dtype,
            "training_seed": None if record is None or why_unusable(record, self.weights_hash, secret) else record.seed,
        }

    def is_copy_of(self, other: Self) -> bool:
        return self.weights_hash == other.weights_hash or same_but_for_rounding(self.checkpoint, other.checkpoint)

    def without_adapter(self) -> "LocalModel":
        return LocalModel(self.checkpoint.underneath, self.runtime, self.store)

    def cached(self, recipe: object, compute: Callable[[], Mapping[str, Any]]) -> Arrays:
        """Arrays computed from this model's weights, kept in the store under everything in `recipe`."""

        def computing(_: list[int]) -> Iterator[dict[int, Arrays]]:
            yield {0: self.store.arrays(self.identity, recipe, compute)}

        (found,) = self._worked_off([0], computing)
        return found[0]

    def _worked_off(
        self, keys: list[K], work: Callable[[list[K]], Iterator[dict[K, V]]], seconds: float = 0.0
    ) -> Iterator[dict[K, V]]:
        """Results by key, gathered for so many `seconds`. When memory runs out, the rest goes in smaller batches."""
        left, since = dict.fromkeys(keys), time.monotonic()
        while left:
            found: dict[K, V] = {}
            try:
                with self.explained():
                    for batch in work(list(left)):
                        found |= batch
                        for key in batch:
                            del left[key]
                        if time.monotonic() - since >= seconds:
                            yield found
                            found, since = {}, time.monotonic()
            except _OutOfMemory:
                if self.budget // 2 < _SMALLEST_BUDGET:
                    raise
                self.budget //= 2
                progress.note(f"{self.source} ran out of memory. Going on with --batch-tokens {self.budget}.")
                self._reclaim()
            if found:
                yield found

    def _draft(self, query: Query, prompt: list[int], needed: int, expected: list[int], more: int) -> Draft:
        """`more` is room for a thought. The answer after it gets the room that any answer does."""
        wanted, limit = query.length or reply_length(needed), self.encoder.context

        def complete(tokens: list[int]) -> bool:
            if not query.stops and len(tokens) % _TOKENS_BETWEEN_LOOKS:
                return False
            if more:
                return self._past_thought(tokens[:-wanted])
            text = self.encoder.decode(tokens)
            return query.cut(text) != text or (query.until_recalled and is_recalled(query.expected, text))

        length = wanted + more if limit is None else min(wanted + more, limit - len(prompt))
        may_end = more or query.stops or query.until_recalled
        return Draft(prompt, length, query.seed, query.top_p, complete if may_end else None, expected)

    def _read(self, query: Query, draft: Draft, needed: int) -> Reply:
        """Running to the limit is no sign of thinking, since a base model always does. Only tags and templates are."""
        tokens, text = draft.tokens, query.cut(self.encoder.decode(draft.tokens))
        if query.length:
            return Reply(text)
        if not (self.encoder.thinks and query.prompt.turns) and not has_thought(self._spelled(tokens)):
            return Reply(text)
        finished = len(tokens) < draft.length or self._past_thought(tokens[: -reply_length(needed)])
        # A reply that continues a prefill must stay next to it.
        if self._past_thought(tokens) and not query.prompt.prefix:
            thought, _ = thought_and_answer(self._spelled(tokens))
            end = bisect_left(range(len(tokens)), True, key=lambda at: self._spelled(tokens[:at]).startswith(thought))
            text = answer_first(query.cut(self.encoder.decode(tokens[end:])), self.encoder.decode(tokens[:end]))
        return Reply(text, finished=finished)

    def _past_thought(self, tokens: list[int]) -> bool:
        text = self._spelled(tokens)
        return has_thought(text) and not ends_in_thought(text)

    def _spelled(self, tokens: list[int]) -> str:
        """Some tokenizers make the tags of a thought control tokens, which a reply's text leaves out."""
        return self.encoder.decode(tokens, control_tokens=True)

    def _reclaim(self) -> None:
        if self.device.type == "cuda":
            gc.collect()
            torch.cuda.empty_cache()

    @contextmanager
    def explained(self) -> Iterator[None]:
        try:
            yield
        except (RuntimeError, MemoryError, OSError) as error:
            if not is_out_of_memory(error):
                raise
            raise _OutOfMemory(
                f"{self.source} ran out of memory with --batch-tokens {self.budget}. Try a lower one, "
                "--dtype bfloat16 or a larger device; finished scores are kept."
            ) from error
        except NonFiniteScores as error:
            if self.dtype == "float16":
                raise RunError(
                    f"{self.source} gives scores that are not numbers in float16. Use --dtype bfloat16 or float32."
                ) from error
            raise InputError(
                f"{self.source} gives scores that are not numbers, so its weights are damaged. "
                "Check the run that made it."
            ) from error


def _pack(scores: TokenScores) -> bytes:
    closing = [scores.closing, np.zeros_like(scores.closing), np.full_like(scores.closing, _CLOSING)]
    return np.hstack([np.array([scores.logprobs, scores.standardised, scores.top]), closing]).astype("<f4").tobytes()


def _unpack(blob: bytes) -> TokenScores:
    logprobs, standardised, top = np.frombuffer(blob, dtype="<f4").reshape(3, -1)
    return TokenScores(logprobs, standardised, top > 0).closed_after(int((top != _CLOSING).sum()))
