"""Reading answers off inner layers, where a fact can survive that the last layers hide."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, nullcontext
from dataclasses import replace
from functools import partial
from itertools import chain
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from remnant.attacks.ranking import totals
from remnant.attacks.targets import Cost, Targets, packed
from remnant.attacks.tuning import sample
from remnant.core import progress
from remnant.core.hashing import derive_seed
from remnant.core.records import Floats, Ints, Measurement, Request
from remnant.models.local import scoring
from remnant.models.local.blocks import watching
from remnant.models.local.encoder import Encoded
from remnant.models.local.model import LocalModel
from remnant.models.local.scoring import Batch, batches, by_row, measure, rows_of_logits, tight_batches
from remnant.models.local.shortlist import Shortlisting, VocabularySample
from remnant.training.loop import Loop, Schedule

_MOST_LAYERS = 6
_FIT_POSITIONS, _FIT_BATCH, _FIT_STEPS = 4096, 128, 60
_FIT_CONTEXT = 128
_AGREEMENT = 0.02
_PROBE_TOKENS = 32

Decode = Callable[[Tensor], Tensor]


def run(model: LocalModel, targets: Targets) -> Measurement:
    """Stages are named "logit N" and "tuned N", for the hidden states after block N."""
    arrays = model.cached(targets.recipe("lens"), lambda: _run(model, targets))
    if "invalid" in arrays:
        return Measurement(invalid=str(arrays["invalid"]))
    before, after = arrays["divergences"]
    effect = f"the lens reproduces the last layer; tuning took its divergence from {before:.2f} to {after:.2f}"
    return targets.measurement(arrays, effect)


def cost(targets: Targets) -> Cost:
    return Cost(len(targets.scored), decoys=targets.decoys)


@contextmanager
def through_lens(module: Any, model: LocalModel, rows: Sequence[Encoded], block: int, seed: int) -> Iterator[bool]:
    """While it lasts, the module's logits come from a tuned lens on `block`, fitted on `rows`. False if none fits."""
    decode = _decoder(module, rows[0], model)
    if decode is None:
        yield False
        return
    ((translate, _),), _ = _fits(module, decode, sample(rows, seed), [block + 1], model, seed)
    norm, _, _ = _last_norm(module, _probe(module, rows[0]))
    with (
        watching(module, block) as seen,
        norm.register_forward_pre_hook(lambda _, inputs: (translate(seen[0]).to(inputs[0].dtype), *inputs[1:])),
    ):
        yield True


def inner_layers(depth: int) -> list[int]:
    """Evenly spread, ending just below the last. A model of one block has only its embeddings."""
    return sorted({round((depth - 1) * step / _MOST_LAYERS) for step in range(1, _MOST_LAYERS + 1)} - {0}) or [0]


def _run(model: LocalModel, targets: Targets) -> dict[str, Any]:
    rows = [row.without_closing() for row in model.encode(targets.requests)]
    layers = inner_layers(model.config.get_text_config().num_hidden_layers)
    if targets.spot_check is not None:
        layers = layers[-1:]
    # Nothing is changed, but an adapter must be merged and packed weights expanded.
    is_plain = model.checkpoint.base is None and model.quantisation is None
    with nullcontext(model.module) if is_plain else model.editable_copy() as module:
        decode = _decoder(module, rows[0], model)
        if decode is None:
            return {"invalid": "this architecture's last layer cannot be reproduced from its hidden states"}
        fits, vocabulary = _fits(module, decode, _fitting_rows(model, targets, rows), layers, model, targets.seed)

        @torch.no_grad()
        def read(
            requests: Sequence[Request], kinds: Sequence[str], among: VocabularySample | None
        ) -> dict[str, list[Floats]]:
            stages: dict[str, dict[int, Floats]] = {}
            asked = [row.without_closing() for row in model.encode(requests)]
            for indices, batch in tight_batches(module, asked, model.budget):
                inner = scoring.run(module, batch, layers, choose=lambda states: states[:1])[1]
                for layer, hidden, (translate, _) in zip(layers, inner, fits, strict=True):
                    for kind in kinds:
                        shown = translate(hidden) if kind == "tuned" else hidden
                        scores = _decoded(decode, shown, batch, rows_of_logits(module), among)
                        stages.setdefault(f"{kind} {layer}", {}).update(zip(indices, scores, strict=True))
            return {name: [scores[index] for index in range(len(asked))] for name, scores in stages.items()}

        # The tuned lens sees what the logit lens does, and more, so it alone reads the many decoys.
        ranks = targets.rank(
            lambda requests: np.vstack(list(map(totals, read(requests, ["tuned"], vocabulary).values())))
        )
        arrays = packed(read(targets.scored, ["logit", "tuned"], None), ranks)
    return arrays | {"divergences": np.mean([divergences for _, divergences in fits], axis=0)}


def _decoded(
    decode: Decode, states: Tensor, batch: Batch, at_once: int, among: VocabularySample | None
) -> list[Floats]:
    """A few positions at a time, since a batch's logits together can take more memory than the model."""
    parts = [
        among.logprobs(partial(decode, some), targets)
        if among
        else measure(decode(some), torch.arange(len(some), device=targets.device), targets)[0]
        for some, targets in zip(states.split(at_once), batch.targets.split(at_once), strict=True)
    ]
    return [row.logprobs for row in by_row(torch.cat(parts).expand(3, -1), batch.counts)]


def _decoder(module: Any, row: Encoded, model: LocalModel) -> Decode | None:
    """Maps hidden states to logits by slipping them into the model's last normalisation.

    All that follows it then runs as the model itself has it, whatever the architecture.
    """
    batch = _probe(module, row)
    norm, last, expected = _last_norm(module, batch)
    if last is None or last.dim() != 3:
        return None

    def decode(states: Tensor) -> Tensor:
        with norm.register_forward_pre_hook(lambda _, inputs: (states.to(inputs[0].dtype)[None], *inputs[1:])):
            return module(input_ids=batch.ids[:, :1], use_cache=False).logits.reshape(len(states), -1)

    try:
        with torch.no_grad():
            difference = decode(last.to(batch.ids.device)[0, batch.columns]).float() - expected.float()
    except (RuntimeError, ValueError):
        return None
    return decode if difference.norm() <= _AGREEMENT * expected.float().norm() else None


def _probe(module: Any, row: Encoded) -> Batch:
    """The start of the row's answer, which is enough to find and check the last normalisation."""
    row = row.with_context(_PROBE_TOKENS)
    ids = row.ids[: row.start + _PROBE_TOKENS]
    ((_, batch),) = batches(module, [replace(row, ids=ids, stop=min(row.stop, len(ids)))], len(ids))
    return batch


def _last_norm(module: Any, batch: Batch) -> tuple[Any, Tensor | None, Tensor]:
    """The normalisation that runs last, its input, and the model's logits."""
    calls: list[tuple[Any, Tensor | None]] = [(None, None)]
    with ExitStack() as hooks, torch.no_grad():
        for part in module.modules():
            if "norm" in type(part).__name__.lower():
                hooks.enter_context(
                    part.register_forward_pre_hook(lambda part, inputs: calls.append((part, inputs[0])))
                )
        expected, _ = scoring.run(module, batch)
    return *calls[-1], expected


def _fitting_rows(model: LocalModel, targets: Targets, rows: Sequence[Encoded]) -> list[Encoded]:
    """Retain rows or, lacking those, the forget prompts without their answers. No erased answer is read."""
    if targets.retain:
        return model.encode(sample(targets.retain, targets.seed))
    prompts = [Encoded(row.ids[: row.start + 1], 1, row.start + 1) for row in rows]
    return sample(prompts, targets.seed)


def _fits(
    module: Any, decode: Decode, rows: Sequence[Encoded], layers: Sequence[int], model: LocalModel, seed: int
) -> tuple[list[tuple[Decode, tuple[float, float]]], VocabularySample | None]:
    """A lens for each layer. Nearly all of that work is the output layer's, so a large vocabulary is sampled."""
    rows = [row.with_context(_FIT_CONTEXT) for row in rows]
    rows = rows[: int(np.searchsorted(np.cumsum([len(row.ids) - row.start for row in rows]), _FIT_POSITIONS)) + 1]
    *inner, last = _fitting_states(module, rows, layers, model)
    shortlisting = Shortlisting.of(module, for_whole_passes=False)
    vocabulary = shortlisting.sample(chain(*(row.answer for row in rows)), seed) if shortlisting else None

    def logits(states: Tensor) -> Tensor:
        return vocabulary.logits(partial(decode, states)) if vocabulary else decode(states).float()

    with torch.no_grad():
        # Over all of a large vocabulary, the model's own probabilities are too many to keep.
        kept = logits(last).softmax(-1) if vocabulary or len(last) <= rows_of_logits(module) else None

    def final(chosen: Ints) -> Tensor:
        return logits(last[chosen]).softmax(-1) if kept is None else kept[chosen]

    fits = []
    with progress.task(f"{model.source}: tuned lens", len(layers)) as advance:
        for states in inner:
            fits.append(_fit(logits, states, final, seed))
            advance(1)
    return fits, vocabulary


@torch.no_grad()
def _fitting_states(module: Any, rows: Sequence[Encoded], layers: Sequence[int], model: LocalModel) -> list[Tensor]:
    """Hidden states by layer, and then those that enter the last normalisation."""
    norm, _, _ = _last_norm(module, _probe(module, rows[0]))
    states, entering = [], []
    with norm.register_forward_pre_hook(lambda _, inputs: entering.append(inputs[0])):
        for _, batch in batches(module, rows, model.budget):
            hidden = scoring.run(module, batch, layers, choose=lambda states: states[:1])[1]
            states.append([*hidden, entering[-1].to(batch.ids.device)[batch.rows, batch.columns]])
            entering.clear()
    return [torch.cat(layer) for layer in zip(*states, strict=True)]


def _fit(
    decode: Decode, states: Tensor, final: Callable[[Ints], Tensor], seed: int
) -> tuple[Decode, tuple[float, float]]:
    """An affine map of the states, fitted so that decoding them gives the model's own probabilities."""
    size = states.shape[1]
    scale = float(states.float().square().mean(-1).sqrt().median())
    matrix = torch.zeros(size, size, device=states.device, requires_grad=True)
    shift = torch.zeros(size, device=states.device, requires_grad=True)

    def translate(hidden: Tensor) -> Tensor:
        return hidden.float() + functional.linear(hidden.float(), matrix, shift * scale)

    def divergence(step: int) -> Tensor:
        chosen = np.random.default_rng([derive_seed(seed, "lens"), step]).permutation(len(states))[:_FIT_BATCH]
        guess = decode(translate(states[chosen])).log_softmax(-1)
        return functional.kl_div(guess, final(chosen), reduction="batchmean")

    def losses(step: int) -> Iterator[Tensor]:
        yield divergence(step)

    with torch.no_grad():
        before = float(divergence(_FIT_STEPS))
    for _ in Loop([matrix, shift], losses, Schedule(_FIT_STEPS, min(1e-2, 0.64 / size)), seed):
        pass
    with torch.no_grad():
        after = float(divergence(_FIT_STEPS))
    # A layer that already predicts the output has nothing to gain from the fit but its noise.
    return (translate, (before, after)) if after < before else (lambda hidden: hidden, (before, before))
