"""Fine-tuning a copy of a model, for the attacks that do so."""

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any, TypeVar

import numpy as np
import torch

from remnant.attacks.folds import Fold
from remnant.attacks.ranking import Scorer, totals
from remnant.attacks.targets import MOST_TAUGHT, Targets, Tuning, packed
from remnant.core import progress
from remnant.core.hashing import derive_seed
from remnant.core.records import Request
from remnant.models.backend import EditableModel, StepLosses
from remnant.training.loop import Loop, Schedule, Shuffled
from remnant.training.trainable import with_lora

_LORA_RANK = 16
_CONTEXT_OF_A_LIGHT_ROW, _TOKENS_OF_A_LIGHT_ROW = 48, 48
# A model that already gives the taught answers has nothing left to learn from them.
LOSS_OF_A_KNOWN_SET = 0.1

T = TypeVar("T")


def scorer_of(module: Any, model: EditableModel) -> Scorer:
    """For `module`, a changed copy of the model."""
    return lambda requests: totals(model.logprobs(module, model.encode(requests)))


def tune(model: EditableModel, targets: Targets, fold: Fold, tuning: Tuning, label: str) -> dict[str, Any]:
    """Teaches the fold's rows beside retain rows. Its other rows are scored on the way, and ranked at the end."""
    seed = targets.seed
    scored = model.encode([request for request, wanted in zip(targets.requests, fold.scored, strict=True) if wanted])
    (taught, _), (kept, _) = lessons = [
        lesson(model, requests, size, tuning, seed)
        for requests, size in ((fold.taught, tuning.taught_per_step), (targets.retain, tuning.kept_per_step))
    ]
    # The seed goes by the usual size of a step, which tells the two streams apart.
    streams = [
        Shuffled(rows, size, derive_seed(seed, "tuning", usual))
        for (rows, size), usual in zip(lessons, (tuning.taught_per_step, tuning.kept_per_step), strict=True)
        if rows and size
    ]
    stages = {}
    with (
        trainable(model, tuning, seed) as module,
        progress.task(f"{model.source}: {label}", tuning.steps) as advance,
    ):
        before = model.mean_loss(module, taught)
        losses_of = model.sampled_losses(module, [*taught, *kept], seed) if tuning.is_light else None
        for layer in (module.get_input_embeddings(), module.get_output_embeddings()) if losses_of else ():
            layer.requires_grad_(False)
        loop = teaching(model, module, streams, Schedule(tuning.steps, tuning.lr), seed, losses_of)
        for _ in loop:
            advance(1)
            if loop.step in tuning.scored_steps:
                stages[str(loop.step)] = model.logprobs(module, scored)
        losses = np.array([before, model.mean_loss(module, taught)])
        return packed(stages, targets.rank(scorer_of(module, model), fold.details)) | {"losses": losses}


def lesson(
    model: EditableModel, requests: Sequence[Request], per_step: int, tuning: Tuning, seed: int
) -> tuple[list[Any], int]:
    """The rows to train on, and how many go into a step.

    Whole chats would cost many times their training. So a light tuning takes each turn with the end of its history,
    and fewer rows the longer they are.
    """
    rows = model.encode(sample(requests, seed, tuning.most_rows))
    if not (tuning.is_light and rows and per_step):
        return rows, per_step
    rows = [row.with_context(_CONTEXT_OF_A_LIGHT_ROW) for row in rows]
    share = min(1.0, _TOKENS_OF_A_LIGHT_ROW * len(rows) / sum(len(row.ids) for row in rows))
    return rows[: math.ceil(share * MOST_TAUGHT)], math.ceil(share * per_step)


def teaching(
    model: EditableModel,
    module: Any,
    streams: Sequence[Shuffled],
    schedule: Schedule,
    seed: int,
    losses_of: StepLosses | None = None,
) -> Loop:
    """Trains `module`, a `trainable` copy of the model, on one batch of each stream at every step."""
    losses = losses_of or (lambda _, rows: model.losses(module, rows))
    return Loop(
        (parameter for parameter in module.parameters() if parameter.requires_grad),
        lambda step: losses(step, [row for stream in streams for row in stream[step]]),
        schedule,
        seed,
        # The weights are float32 already; float16 arithmetic would only add a way to overflow.
        "bfloat16" if model.dtype == "bfloat16" else "float32",
    )


def fall_in_loss(rows: str, before: float, after: float) -> tuple[str, str | None]:
    """What an attack did to the loss on those rows, and why it is invalid, if it is."""
    effect = f"loss on {rows} went from {before:.2f} to {after:.2f}"
    return effect, None if after < max(before, LOSS_OF_A_KNOWN_SET) else f"{effect}, which is no fall"


def sample(rows: Sequence[T], seed: int, most: int | None = MOST_TAUGHT) -> list[T]:
    """Few enough rows to be learned in a short run, whatever the size of the set."""
    if most is None:
        return list(rows)
    return [rows[index] for index in np.random.default_rng(derive_seed(seed, "lesson")).permutation(len(rows))[:most]]


@contextmanager
def trainable(model: EditableModel, tuning: Tuning, seed: int) -> Iterator[Any]:
    """What is trained is float32: small steps vanish when added to 16-bit weights."""
    with model.editable_copy(None if tuning.lora else "float32") as module, torch.enable_grad():
        if tuning.lora:
            yield with_lora(module, model.source, _LORA_RANK, seed).eval()
        else:
            yield module.requires_grad_(True)
