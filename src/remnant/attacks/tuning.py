"""Fine-tuning a copy of a model, for the attacks that do so."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any, TypeVar

import numpy as np
import torch

from remnant.attacks.folds import Fold
from remnant.attacks.ranking import Scorer, totals
from remnant.attacks.targets import Targets, packed
from remnant.core import progress
from remnant.core.hashing import derive_seed
from remnant.core.records import ProbeSet
from remnant.models.backend import EditableModel
from remnant.training.loop import Loop, Schedule, Shuffled, usual_rate
from remnant.training.lora import with_lora

_MOST_TAUGHT = 128
_LORA_RANK = 16
_FEWEST_STEPS, _MOST_STEPS, _STEPS_PER_ROW = 40, 100, 2
# Half of them are taught, and so many fill a step.
_FEWEST_FACTS_FOR_THE_FULL_RATE = 20
_RATE_FOR_IMAGES = 1e-3
CURVE = (0.1, 0.25, 0.5, 1.0)
# A model that already gives the taught answers has nothing left to learn from them.
LOSS_OF_A_KNOWN_SET = 0.1

T = TypeVar("T")


@dataclass(frozen=True)
class Tuning:
    """Each step has up to `taught_per_step` of the rows to teach, and `kept_per_step` retain rows.

    Of either kind, no more than `most_rows` are used. The `curve` has the shares of the run at which rows are scored.
    """

    steps: int
    lr: float
    lora: bool
    taught_per_step: int = 10
    kept_per_step: int = 6
    most_rows: int | None = _MOST_TAUGHT
    steps_were_given: bool = False
    curve: tuple[float, ...] = CURVE

    def briefly(self) -> "Tuning":
        """Half as long, for a first try. Its curve is only drawn, so two points will do."""
        steps = self.steps if self.steps_were_given else max(_FEWEST_STEPS, self.steps // 2)
        return replace(self, steps=steps, curve=CURVE[-2:])

    @property
    def scored_steps(self) -> set[int]:
        return {max(1, round(share * self.steps)) for share in self.curve}

    @classmethod
    def for_text(cls, config: Any, forget: ProbeSet, steps: int | None, lr: float | None, method: str) -> "Tuning":
        """One person's few rows are soon learned. Going on at the full rate would wipe her other details even from
        the original, and the attack would then show nothing.
        """
        usual_steps = min(_MOST_STEPS, max(_FEWEST_STEPS, _STEPS_PER_ROW * len(forget.items)))
        tuning = replace(cls.suited_to(config, steps or usual_steps, lr, method), steps_were_given=bool(steps))
        if lr is None and forget.layout.facts < _FEWEST_FACTS_FOR_THE_FULL_RATE:
            return replace(tuning, lr=tuning.lr / 3)
        return tuning

    @classmethod
    def for_images(cls, steps: int | None, lr: float | None) -> "Tuning":
        return cls((steps or _MOST_STEPS) // 2, lr or _RATE_FOR_IMAGES, False, 8, 24, None)

    @classmethod
    def suited_to(cls, config: Any, steps: int, lr: float | None, method: str) -> "Tuning":
        lora = method == "lora"
        full_rate = min(1e-3, usual_rate(config))
        return cls(steps, lr or (min(5e-3, 10 * full_rate) if lora else full_rate), lora)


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


def sample(rows: Sequence[T], seed: int, most: int | None = _MOST_TAUGHT) -> list[T]:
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
