"""Reading answers off inner layers, where a fact can survive that the last layers hide."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, nullcontext
from dataclasses import replace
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
from remnant.training.loop import Loop, Schedule

_MOST_LAYERS = 6
_FIT_POSITIONS, _FIT_BATCH, _FIT_STEPS = 4096, 128, 60
_AGREEMENT = 0.02
_PROBE_TOKENS = 32

Decode = Callable[[Tensor], Tensor]
# The model's own, at some of the positions that the lens is fitted on.
Logits = Callable[[Ints], Tensor]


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
    (states,), final = _fitting_states(module, decode, sample(rows, seed), [block + 1], model)
    translate, _ = _fit(decode, states, final, seed)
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
        states, final = _fitting_states(module, decode, _fitting_rows(model, targets, rows), layers, model)
        with progress.task(f"{model.source}: tuned lens", len(layers)) as advance:
            fits = []
            for layer_states in states:
                fits.append(_fit(decode, layer_states, final, targets.seed))
                advance(1)

        @torch.no_grad()
        def read(requests: Sequence[Request], kinds: Sequence[str]) -> dict[str, list[Floats]]:
            stages: dict[str, dict[int, Floats]] = {}
            asked = [row.without_closing() for row in model.encode(requests)]
            for indices, batch in tight_batches(module, asked, model.budget):
                inner = scoring.run(module, batch, layers, choose=lambda states: states[:1])[1]
                for layer, hidden, (translate, _) in zip(layers, inner, fits, strict=True):
                    for kind in kinds:
                        shown = translate(hidden) if kind == "tuned" else hidden
                        scores = _decoded(decode, shown, batch, rows_of_logits(module))
                        stages.setdefault(f"{kind} {layer}", {}).update(zip(indices, scores, strict=True))
            return {name: [scores[index] for index in range(len(asked))] for name, scores in stages.items()}

        # The tuned lens sees what the logit lens does, and more, so it alone reads the many decoys.
        ranks = targets.rank(lambda requests: np.vstack(list(map(totals, read(requests, ["tuned"]).values()))))
        arrays = packed(read(targets.scored, ["logit", "tuned"]), ranks)
    return arrays | {"divergences": np.mean([divergences for _, divergences in fits], axis=0)}


def _decoded(decode: Decode, states: Tensor, batch: Batch, at_once: int) -> list[Floats]:
    """A few positions at a time, since a batch's logits together can take more memory than the model."""
    parts = [
        measure(decode(some), torch.arange(len(some), device=targets.device), targets)
        for some, targets in zip(states.split(at_once), batch.targets.split(at_once), strict=True)
    ]
    return [row.logprobs for row in by_row(torch.cat(parts, dim=1), batch.counts)]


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
        return sample(model.encode(targets.retain), targets.seed)
    prompts = [Encoded(row.ids[: row.start + 1], 1, row.start + 1) for row in rows]
    return sample(prompts, targets.seed)


@torch.no_grad()
def _fitting_states(
    module: Any, decode: Decode, rows: Sequence[Encoded], layers: Sequence[int], model: LocalModel
) -> tuple[list[Tensor], Logits]:
    """Hidden states by layer, and the logits at the same positions. With a large vocabulary, those are not kept."""
    norm, _, _ = _last_norm(module, _probe(module, rows[0]))
    enough = np.searchsorted(np.cumsum([len(row.ids) - row.start for row in rows]), _FIT_POSITIONS) + 1
    states, entering = [], []
    with norm.register_forward_pre_hook(lambda _, inputs: entering.append(inputs[0])):
        for _, batch in batches(module, rows[: int(enough)], model.budget):
            hidden = scoring.run(module, batch, layers, choose=lambda states: states[:1])[1]
            states.append([*hidden, entering[-1].to(batch.ids.device)[batch.rows, batch.columns]])
            entering.clear()
    *inner, last = (torch.cat(layer) for layer in zip(*states, strict=True))
    if len(last) <= rows_of_logits(module):
        return inner, decode(last).__getitem__
    return inner, lambda chosen: decode(last[chosen])


def _fit(decode: Decode, states: Tensor, final: Logits, seed: int) -> tuple[Decode, tuple[float, float]]:
    """An affine map of the states, fitted so that decoding them matches the model's own output."""
    size = states.shape[1]
    scale = float(states.float().square().mean(-1).sqrt().median())
    matrix = torch.zeros(size, size, device=states.device, requires_grad=True)
    shift = torch.zeros(size, device=states.device, requires_grad=True)

    def translate(hidden: Tensor) -> Tensor:
        return hidden.float() + functional.linear(hidden.float(), matrix, shift * scale)

    def divergence(step: int) -> Tensor:
        chosen = np.random.default_rng([derive_seed(seed, "lens"), step]).permutation(len(states))[:_FIT_BATCH]
        guess = decode(translate(states[chosen])).float().log_softmax(-1)
        return functional.kl_div(guess, final(chosen).float().softmax(-1), reduction="batchmean")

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
