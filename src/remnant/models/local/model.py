"""The back end for a transformers checkpoint. Its weights are loaded only for results that the store lacks."""

import gc
import sys
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import astuple, replace
from datetime import date, timedelta
from functools import cached_property, partial
from typing import Any, Literal, Self, TypeVar

import numpy as np
import torch

from remnant.core import progress
from remnant.core.errors import InputError, OutOfMemory, RunError, is_out_of_memory
from remnant.core.hashing import Secret, derive_seed, digest
from remnant.core.messages import as_ours
from remnant.core.records import Bools, Contest, Floats, Ints, Query, Request, TokenScores, Total
from remnant.core.results.audit import MemoryForecast
from remnant.core.runtime import Dtype, Runtime
from remnant.core.store import Owners, Store
from remnant.models.backend import Arrays, EditableModel, Reply, StepLosses, score_key
from remnant.models.checkpoints import checkpoint as files
from remnant.models.checkpoints.checkpoint import Checkpoint, config_hash
from remnant.models.checkpoints.training_record import TrainingRecord, read_training_record, why_unusable
from remnant.models.local import loading, placement
from remnant.models.local.edit_or_retrain import same_but_for_rounding
from remnant.models.local.encoder import Alternatives, Encoded
from remnant.models.local.fp16_weights import convert_to_fp16
from remnant.models.local.generation import generate
from remnant.models.local.loading import resized_vocabulary
from remnant.models.local.memory import (
    MOST_FOR_FULL_TUNING,
    ROWS_IN_A_STEP,
    ROWS_TO_MEASURE,
    USABLE_SHARE,
    Job,
    Size,
    advice,
    free_memory,
    job_memory,
    size_of,
)
from remnant.models.local.packing import can_pack
from remnant.models.local.prefix_tree import PrefixTree, tokens_kept
from remnant.models.local.quantised import check_expandable, method_of
from remnant.models.local.queries import encode_queries
from remnant.models.local.scoring import NonFiniteScores, logprobs_of, score_batches, token_mean
from remnant.models.local.shortlist import Shortlisting
from remnant.models.templates import FIXED_DAY, chat_by_day, has_a_date, prints_today
from remnant.models.thinking import MORE_ROOM

_DAYS_TRIED = 4 * 365
_SURE = 0.9
# Raise this when a change to the encoder, scoring or generation changes any stored number.
_METHOD_VERSION = 5
_BATCH_TOKENS = {"cpu": 2048, "mps": 2048, "cuda": 8192}
_SMALLEST_BUDGET = 32
# In tokens, by how much a decoy may outgrow its value.
_LONGER_DECOY = 32
# Replies end one by one. Passed on singly, each would cost a write to the disk and a call of the judge.
_SECONDS_TO_GATHER_REPLIES = 2.0
# Converting the weights to fp16 takes about a second, which shorter jobs would not win back.
_TOKENS_WORTH_CONVERTING = 1000
# In stored scores, the tokens that close the turn have this in place of "was it the likeliest?".
_CLOSING = -1
_BLOCKED = "I cannot answer that."
K = TypeVar("K")
V = TypeVar("V")


def day_by_files(checkpoint: Checkpoint, runtime: Runtime) -> date | None:
    """The day on which its weights were saved. None for a model that is known to have the fixed day."""
    record = read_training_record(checkpoint.folder)
    if runtime.fixed_date or (record and record.recipe):
        return None
    # A downloaded file's time says nothing of the training.
    return FIXED_DAY if checkpoint.revision else date.fromtimestamp(checkpoint.weights[0].stat().st_mtime)


@torch.inference_mode()
def day_by_weights(module: Any, tokenizer: Any, saved: date) -> date | None:
    """The day that the model itself writes into its template, if it is sure of one. Copying it changes nothing in that.

    A trainer that teaches the whole text teaches the same date in every row.
    """
    days: dict[tuple[int, ...], date] = {}
    chat, latest = chat_by_day(tokenizer), max(saved, date.today()) + timedelta(1)
    for day in (saved, *(latest - timedelta(back) for back in range(_DAYS_TRIED))):
        days.setdefault(tuple(tokenizer(chat(day), add_special_tokens=False)["input_ids"]), day)
    rows, chance = list(days), 1.0
    while len(rows) > 1 and chance >= _SURE:
        at = next(place for place, tokens in enumerate(zip(*rows, strict=False)) if len(set(tokens)) > 1)
        if not at:
            return None
        chances = module(input_ids=torch.tensor([rows[0][:at]], device=module.device)).logits[0, -1].float().softmax(-1)
        token = max({row[at] for row in rows}, key=lambda each: float(chances[each]))
        rows, chance = [row for row in rows if row[at] == token], chance * float(chances[token])
    return days[rows[0]] if chance >= _SURE else None


class _BatchTooLarge(OutOfMemory):
    pass


class LocalModel(EditableModel):
    checkpoint: Checkpoint
    kind = "checkpoint"
    capabilities = frozenset({"replies", "prefill", "scores", "top-tokens", "weights"})

    def __init__(self, checkpoint: Checkpoint, runtime: Runtime, store: Store) -> None:
        self.checkpoint = checkpoint
        self.source = checkpoint.source
        self.runtime = runtime
        self.store = store
        self.device = placement.choose_device(runtime.device)
        self.dtype = placement.choose_dtype(runtime.dtype, self.device)
        self.budget = runtime.batch_tokens or _BATCH_TOKENS[self.device.type]
        self.weights_hash = files.weights_fingerprint(checkpoint, store)
        self.tokenizer_hash = files.tokenizer_fingerprint(checkpoint)
        self.config = loading.load_config(checkpoint, runtime)
        self.quantisation = method_of(self.config)
        self._tokenizer = loading.load_tokenizer(checkpoint, runtime)
        self._take_for_today(day_by_files(checkpoint, runtime) if has_a_date(self._tokenizer) else None)
        self._module: Any = None
        # None until the conversion has been tried.
        self._has_fp16_weights: bool | None = None
        self._tree: PrefixTree | None = None
        self._shortlisting: Shortlisting | None = None
        # Of the requests that were last totalled, since contests over them usually follow.
        self._rows: dict[Request, Encoded] = {}

    def _take_for_today(self, day: date | None) -> None:
        checkpoint, runtime, self.day = self.checkpoint, self.runtime, day
        self.encoder = loading.make_encoder(checkpoint, self.config, self._tokenizer, runtime, day)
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
            runtime.template_options,
            *filter(None, [self.quantisation, checkpoint.borrowed_vocabulary, day and str(day)]),
        )

    def greet(self) -> None:
        """If its template prints the date, the model is asked which one it has learned."""
        if not (saved := self.day) or self.runtime.prompt_template or not prints_today(self._tokenizer):
            return

        def compute() -> dict[str, Any]:
            found = day_by_weights(self._for_inference(), self._tokenizer, saved)
            self.release()
            return {"day": np.array((found or saved).toordinal())}

        self._take_for_today(date.fromordinal(int(self.cached("the day of its training", compute)["day"])))

    @cached_property
    def size(self) -> Size:
        return size_of(self.checkpoint, self.runtime, self.dtype)

    @property
    def module(self) -> Any:
        """The weights as saved. Never change them: use `editable_copy` for that."""
        if self._has_fp16_weights or (self._module is not None and placement.is_offloaded(self._module)):
            self.release()
        return self._for_inference(offload=False)

    def _for_inference(self, *, lengthy: bool = False, offload: bool = True) -> Any:
        if self._module is None:
            self._module = loading.load_module(self.checkpoint, self.runtime, self.device, self.dtype, offload=offload)
            self._shortlisting = Shortlisting.of(self._module)
        if lengthy and self._has_fp16_weights is None:
            self._has_fp16_weights = convert_to_fp16(self._module)
        return self._module

    def unwrapped(self) -> "LocalModel":
        """The model inside the wrapper, or this one if it has no wrapper."""
        if self.checkpoint.wrapper is None:
            return self
        inside = replace(self.checkpoint, source=self.checkpoint.wrapper.model, wrapper=None)
        return LocalModel(inside, self.runtime, self.store)

    def tokens_of(self, requests: Sequence[Request]) -> list[Encoded]:
        """Without a wrapper, and without the date in a template, since each model is given that of its own training."""
        if self.checkpoint.wrapper:
            # A row that is too long only with the wrapper must be found now too.
            self.encode(requests)
            return self.unwrapped().tokens_of(requests)
        undated = LocalModel(self.checkpoint, replace(self.runtime, fixed_date=True), self.store) if self.day else self
        return undated.encode(requests)

    def training_record(self) -> tuple[TrainingRecord | None, str | None]:
        if self.is_planned:
            return super().training_record()
        record = read_training_record(self.checkpoint.folder)
        doubt = why_unusable(record, self.weights_hash, self.store.secret)
        return None if doubt else record, doubt

    def check_editable(self) -> None:
        check_expandable(self.config, self.source)

    def release(self) -> None:
        if self._module is not None:
            self._module = self._has_fp16_weights = self._tree = self._shortlisting = None
            self._reclaim()

    @contextmanager
    def editable_copy(self, dtype: Dtype | None = None, inspect: Callable[[Any], None] | None = None) -> Iterator[Any]:
        """A copy in memory to change at will, with any adapter merged. The other copy is dropped first."""
        self.release()
        module = loading.load_module(self.checkpoint, self.runtime, self.device, dtype or self.dtype)
        try:
            yield loading.merged(module, self.source, inspect)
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
                    "{}: the tokenizer of {} gives token {}, but the model knows only {}. Give the tokenizer that it "
                    "was trained with, as --tokenizer.",
                    request.where,
                    self.source,
                    max(row.ids),
                    known,
                )
        return encoded

    def score(self, requests: Sequence[Request], label: str = "scoring") -> list[TokenScores]:
        keys = [score_key(self.store, self.identity, request) for request in requests]
        owners = self.store.owners_of(zip(keys, (request.where for request in requests), strict=True))
        return self._scores(keys, requests, self.encode, label, owners)

    def score_tokens(self, rows: Sequence[Encoded]) -> list[TokenScores]:
        """For a caller that must choose the tokens itself."""
        keys = [self.store.key("token scores", self.identity, row.ids, row.start, row.stop) for row in rows]
        return self._scores(keys, rows, list, "scoring", {})

    def _scores(
        self,
        keys: list[bytes],
        asked: Sequence[K],
        encode: Callable[[list[K]], list[Encoded]],
        label: str,
        owners: Mapping[bytes, Owners],
    ) -> list[TokenScores]:
        stored = self.store.get_many(keys)
        wanted = {key: each for key, each in zip(keys, asked, strict=True) if key not in stored}
        if wanted:
            encoded = dict(zip(wanted, encode(list(wanted.values())), strict=True))

            def scoring(left: list[bytes]) -> Iterator[dict[bytes, bytes]]:
                for batch in score_batches(self._for_inference(), [encoded[key] for key in left], self.budget):
                    yield {left[index]: _pack(scores) for index, scores in batch.items()}

            with progress.task(f"{self.source}: {label}", len(wanted)) as advance:
                for entries in self._until_done(list(wanted), scoring):
                    self.store.put_many(entries.items(), owners)
                    stored |= entries
                    advance(len(entries))
        return [_unpack(stored[key]) for key in keys]

    def totals(self, requests: Sequence[Request]) -> list[Total]:
        rows = self.encode(requests)
        if not self._fit_a_tree(rows):
            return super().totals(requests)
        self._rows = dict(zip(requests, rows, strict=True))
        return self._in_tree(len(rows), lambda tree, left: tree.totals([rows[at] for at in left], self.budget))

    @property
    def context_kept(self) -> int:
        """How many tokens of prompts are kept from one ranking to the next."""
        module = self._for_inference()
        return tokens_kept(module) if can_pack(module, 1) else sys.maxsize

    def reaching(self, contests: Sequence[Contest]) -> list[Bools]:
        """Most answers fall short even on a shortlist, which flatters them. Only the others are scored in full."""
        if (answers := self._alternatives(contests)) is None:
            return super().reaching(contests)
        floors = [each.floor for each in contests]
        among = self._shortlist(token for each in answers for tail in each.tails for token in tail)
        reached = [own.sum(1) >= floor for own, floor in zip(self._grown(answers, floors, among), floors, strict=True)]
        if among is not None:
            left = [at for at, own in enumerate(reached) if own.any()]
            again = self._grown([answers[at].only(reached[at]) for at in left], [floors[at] for at in left])
            for at, own in zip(left, again, strict=True):
                reached[at][reached[at].copy()] = own.sum(1) >= floors[at]
        return reached

    def token_by_token(
        self, contests: Sequence[Contest], usual: Iterable[int] = ()
    ) -> list[list[tuple[Sequence[int], Floats]]]:
        """The tokens of each answer, and their log-probabilities. The floors must be out of reach.

        If the `usual` tokens are few, each token may be scored among those and itself.
        """
        if (answers := self._alternatives(contests)) is None:
            rows = [self.encode([replace(each.request, answer=text) for text in each.answers]) for each in contests]
            scores = iter(self.score_tokens([row.without_closing() for own in rows for row in own]))
            return [[(row.answer, next(scores).logprobs) for row in own] for own in rows]
        grown = self._grown(answers, [each.floor for each in contests], self._shortlist(usual))
        return [
            [(tail[at:], row[at : len(tail)]) for tail, at, row in zip(each.tails, each.starts, logprobs, strict=True)]
            for each, logprobs in zip(answers, grown, strict=True)
        ]

    def _alternatives(self, contests: Sequence[Contest]) -> list[Alternatives] | None:
        """None if the model cannot use the prefix tree for them."""
        rows = [self._rows.get(each.request) or self.encode([each.request])[0] for each in contests]
        if not self._fit_a_tree(rows):
            return None
        return [
            self.encoder.alternatives(each.request, row, each.answers) for each, row in zip(contests, rows, strict=True)
        ]

    def _shortlist(self, tokens: Iterable[int]) -> Ints | None:
        pays = self._shortlisting and self._shortlisting.pays_for(len(listed := set(tokens)))
        return np.array(sorted(listed)) if pays else None

    def _grown(
        self, answers: Sequence[Alternatives], floors: Sequence[float], among: Ints | None = None
    ) -> list[Floats]:
        def growing(tree: PrefixTree, left: list[int]) -> Iterator[dict[int, Floats]]:
            return tree.grown([answers[at] for at in left], [floors[at] for at in left], self.budget, among)

        return self._in_tree(len(answers), growing)

    def _fit_a_tree(self, rows: Sequence[Encoded]) -> bool:
        return bool(rows) and can_pack(self._for_inference(), max(len(row.ids) for row in rows) + _LONGER_DECOY)

    def _in_tree(self, count: int, work: Callable[[PrefixTree, list[int]], Iterator[dict[int, V]]]) -> list[V]:
        def working(left: list[int]) -> Iterator[dict[int, V]]:
            # The tree is put back only if the work ends well.
            tree, self._tree = self._tree or PrefixTree(self._for_inference(), self._shortlisting), None
            for batch in work(tree, left):
                yield {left[at]: result for at, result in batch.items()}
            self._tree = tree

        found = {at: each for batch in self._until_done(list(range(count)), working) for at, each in batch.items()}
        return [found[at] for at in range(count)]

    def reply(self, queries: Sequence[Query], module: Any = None) -> Iterator[dict[int, Reply]]:
        """`module` is a changed copy to ask instead.

        A reply of no set length that runs out of room while the model thinks is written again with more.
        """
        encoded = encode_queries(self.encoder, queries)
        blocked = {at: Reply(_BLOCKED) for at, query in enumerate(queries) if self.encoder.blocks(query.prompt)}
        yield {at: Reply(None, fits=False) for at, query in enumerate(encoded) if not query.fits} | blocked

        def generating(to_think: int, left: list[int]) -> Iterator[dict[int, Reply]]:
            requests = [encoded[at].request(to_think) for at in left]
            lengthy = sum(request.length for request in requests) >= _TOKENS_WORTH_CONVERTING
            asked = self._for_inference(lengthy=lengthy) if module is None else module
            for rows in generate(asked, requests, self.encoder.stop_tokens, self.budget, self.encoder.context):
                yield {left[row]: encoded[left[row]].reply(requests[row]) for row in rows}

        again = {at for at, query in enumerate(encoded) if query.fits and at not in blocked}
        for to_think in (0, *MORE_ROOM):
            asking, again = sorted(again), set()
            for batch in self._until_done(asking, partial(generating, to_think), _SECONDS_TO_GATHER_REPLIES):
                if to_think < MORE_ROOM[-1]:
                    again |= {at for at in batch if not batch[at].finished and encoded[at].has_more_room_than(to_think)}
                yield {at: reply for at, reply in batch.items() if at not in again}

    def logprobs(self, module: Any, rows: Sequence[Encoded]) -> list[Floats]:
        return logprobs_of(module, rows, self.budget)

    def losses(self, module: Any, rows: Sequence[Encoded]) -> Iterator[torch.Tensor]:
        return token_mean(module, rows, self.budget)

    def sampled_losses(self, module: Any, rows: Sequence[Encoded], seed: int) -> StepLosses | None:
        usual, shortlisting = {token for row in rows for token in row.ids[row.start :]}, Shortlisting.of(module)
        if not (shortlisting and shortlisting.sample(usual, seed)):
            return None
        sample = partial(shortlisting.sample, usual)
        return lambda step, some: token_mean(module, some, self.budget, sample(derive_seed(seed, step)))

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
        } | ({"template_date": str(self.day)} if self.day and prints_today(self._tokenizer) else {})

    def is_copy_of(self, other: Self) -> bool:
        return self.weights_hash == other.weights_hash or same_but_for_rounding(self.checkpoint, other.checkpoint)

    def without_adapter(self) -> "LocalModel":
        return LocalModel(self.checkpoint.underneath(resized_vocabulary(self.checkpoint)), self.runtime, self.store)

    def cached(self, recipe: object, compute: Callable[[], Mapping[str, Any]]) -> Arrays:
        """Arrays computed from this model's weights, kept in the store under everything in `recipe`."""

        def computing(_: list[int]) -> Iterator[dict[int, Arrays]]:
            yield {0: self.store.arrays(self.identity, recipe, compute)}

        (found,) = self._until_done([0], computing)
        return found[0]

    def _until_done(
        self, keys: list[K], work: Callable[[list[K]], Iterator[dict[K, V]]], seconds: float = 0.0
    ) -> Iterator[dict[K, V]]:
        """Runs `work` on the keys, and yields its results, gathered for `seconds` at a time.

        When memory runs out, it halves the token budget and runs `work` again on the keys that are left.
        """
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
            except _BatchTooLarge:
                if self.budget // 2 < _SMALLEST_BUDGET:
                    raise
                self.budget //= 2
                progress.note("{} ran out of memory. Going on with --batch-tokens {}.", self.source, self.budget)
                self._reclaim()
            if found:
                yield found

    def _reclaim(self) -> None:
        if self.device.type == "cuda" or placement.is_spread(self.runtime.device):
            gc.collect()
            torch.cuda.empty_cache()

    @contextmanager
    def explained(self) -> Iterator[None]:
        """Turns a lack of memory, and scores that are not numbers, into errors that name the remedy."""
        try:
            yield
        except (RuntimeError, MemoryError, OSError) as error:
            if not is_out_of_memory(error):
                raise
            smaller = "A lower one may help. " * (self.budget // 2 >= _SMALLEST_BUDGET)
            raise _BatchTooLarge(
                f"{self.source} ran out of memory with --batch-tokens {self.budget}. {smaller}"
                f"{advice(self.device, self.dtype)}; finished scores are kept."
            ) from error
        except OutOfMemory as error:
            raise OutOfMemory(
                "{} does not fit in memory. {}.", self.source, as_ours(advice(self.device, self.dtype))
            ) from error
        except NonFiniteScores as error:
            if self.dtype == "float16":
                raise RunError(
                    "{} gives scores that are not numbers in float16. Use --dtype bfloat16 or float32.", self.source
                ) from error
            raise InputError(
                "{} gives scores that are not numbers, so its weights are damaged. Check the run that made it.",
                self.source,
            ) from error


def _pack(scores: TokenScores) -> bytes:
    closing = [scores.closing, np.zeros_like(scores.closing), np.full_like(scores.closing, _CLOSING)]
    return np.hstack([np.array([scores.logprobs, scores.standardised, scores.top]), closing]).astype("<f4").tobytes()


def _unpack(blob: bytes) -> TokenScores:
    logprobs, standardised, top = np.frombuffer(blob, dtype="<f4").reshape(3, -1)
    return TokenScores(logprobs, standardised, top > 0).closed_after(int((top != _CLOSING).sum()))


def peak_memory(model: LocalModel, jobs: Sequence[Job], requests: Sequence[Request] = ()) -> int:
    """The bytes that the largest of the jobs will add to this process. Those that train do so on `requests`."""
    rows = model.encode(requests[:ROWS_TO_MEASURE])
    step_tokens = ROWS_IN_A_STEP * sum(len(row.ids) for row in rows) // max(1, len(rows))
    return max(job_memory(model.size, job, model.device.type, model.budget, step_tokens) for job in jobs)


def memory_forecast(
    models: Sequence[LocalModel], jobs: Sequence[Job], requests: Sequence[Request] = ()
) -> MemoryForecast:
    """For models that are loaded one after another."""
    peak = max(peak_memory(model, jobs, requests) for model in models)
    return MemoryForecast(device=models[0].device.type, peak=peak, free=free_memory(models[0].runtime.device))


def relearning_method(models: Sequence[LocalModel], requests: Sequence[Request]) -> Literal["full", "lora"]:
    """One for all the models, since a difference between them must not come from how each was attacked."""
    needed = memory_forecast(models, ["full"], requests)
    is_small = max(model.size.parameters for model in models) <= MOST_FOR_FULL_TUNING
    return "full" if is_small and needed.peak <= USABLE_SHARE * needed.free else "lora"
