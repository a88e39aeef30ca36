"""Fine-tuning a copy of a model, for the attacks that do so."""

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
from remnant.models.backend import EditableModel
from remnant.training.loop import Loop, Schedule, Shuffled
from remnant.training.trainable import with_lora

_LORA_RANK = 16
# A model that already gives the taught answers has nothing left to learn from them.
LOSS_OF_A_KNOWN_SET = 0.1

T = TypeVar("T")


def scorer_of(module: Any, model: EditableModel) -> Scorer:
    """For `module`, a changed copy of the model."""
    return lambda requests: totals(model.logprobs(module, model.encode(requests)))


def tune(model: EditableModel, targets: Targets, fold: Fold, tuning: Tuning, label: str) -> dict[str, Any]:
    """Teaches the fold's rows beside retain rows. Its other rows are scored on the way, and ranked at the end."""
    seed = targets.seed
    taught, kept = (sample(model.encode(rows), seed, tuning.most_rows) for rows in (fold.taught, targets.retain))
    scored = model.encode([request for request, wanted in zip(targets.requests, fold.scored, strict=True) if wanted])
    streams = [
        Shuffled(rows, size, derive_seed(seed, "tuning", size))
        for rows, size in ((taught, tuning.taught_per_step), (kept, tuning.kept_per_step))
        if rows and size
    ]
    stages = {}
    with (
        trainable(model, tuning, seed) as module,
        progress.task(f"{model.source}: {label}", tuning.steps) as advance,
    ):
        before = model.mean_loss(module, taught)
        loop = teaching(model, module, streams, Schedule(tuning.steps, tuning.lr), seed)
        for _ in loop:
            advance(1)
            if loop.step in tuning.scored_steps:
                stages[str(loop.step)] = model.logprobs(module, scored)
        losses = np.array([before, model.mean_loss(module, taught)])
        return packed(stages, targets.rank(scorer_of(module, model), fold.details)) | {"losses": losses}


def teaching(model: EditableModel, module: Any, streams: Sequence[Shuffled], schedule: Schedule, seed: int) -> Loop:
    """Trains `module`, a `trainable` copy of the model, on one batch of each stream at every step."""
    return Loop(
        (parameter for parameter in module.parameters() if parameter.requires_grad),
        lambda step: model.losses(module, [row for stream in streams for row in stream[step]]),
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
