"""Fine-tuning a copy of a model, for the attacks that do so."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np

from remnant.attacks.folds import Fold
from remnant.attacks.ranking import Scorer, totals
from remnant.attacks.targets import Targets, packed
from remnant.core import progress
from remnant.core.hashing import derive_seed
from remnant.core.records import Request
from remnant.models.local.encoder import Encoded
from remnant.models.local.loading import seeded
from remnant.models.local.model import LocalModel
from remnant.models.local.scoring import logprobs_of, mean_loss
from remnant.training.loop import Loop, Schedule, Shuffled, token_mean, usual_rate, width

TAUGHT_PER_STEP, KEPT_PER_STEP = 10, 6
_MOST_TAUGHT = 128
_WIDEST_FOR_FULL_TUNING = 2048
_LORA_RANK = 16
_FEWEST_STEPS, MOST_STEPS, _STEPS_PER_ROW = 40, 100, 2
CURVE = (0.1, 0.25, 0.5, 1.0)
# A model that already gives the taught answers has nothing left to learn from them.
LOSS_OF_A_KNOWN_SET = 0.1


@dataclass(frozen=True)
class Tuning:
    steps: int
    lr: float
    lora: bool

    @classmethod
    def suited_to(cls, config: Any, steps: int, lr: float | None, method: str | None) -> "Tuning":
        lora = method == "lora" if method else width(config) > _WIDEST_FOR_FULL_TUNING
        full_rate = min(1e-3, usual_rate(config))
        return cls(steps, lr or (min(5e-3, 10 * full_rate) if lora else full_rate), lora)


def usual_steps(rows: int) -> int:
    """One person's few rows are soon learned, and going on only wears away what else the model knows."""
    return min(MOST_STEPS, max(_FEWEST_STEPS, _STEPS_PER_ROW * rows))


def scorer_of(module: Any, model: LocalModel) -> Scorer:
    """For `module`, a changed copy of the model."""
    return lambda requests: totals(logprobs_of(module, model.encode(requests), model.budget))


def tune(
    model: LocalModel, targets: Targets, fold: Fold, kept: Sequence[Request], tuning: Tuning, label: str
) -> dict[str, Any]:
    """Teaches the fold's rows beside the `kept` ones. Its other rows are scored on the way, and ranked at the end."""
    seed = targets.seed
    lesson = sample(model.encode(fold.taught), seed)
    scored = model.encode([request for request, wanted in zip(targets.requests, fold.scored, strict=True) if wanted])
    streams = [
        Shuffled(rows, size, derive_seed(seed, "tuning", size))
        for rows, size in ((lesson, TAUGHT_PER_STEP), (sample(model.encode(kept), seed), KEPT_PER_STEP))
        if rows
    ]
    stages = {}
    with (
        trainable(model, tuning, seed) as module,
        progress.task(f"{model.source}: {label}", tuning.steps) as advance,
    ):
        before = mean_loss(module, lesson, model.budget)
        loop = teaching(model, module, streams, Schedule(tuning.steps, tuning.lr), seed)
        for _ in loop:
            advance(1)
            if loop.step in marks(tuning.steps):
                stages[str(loop.step)] = logprobs_of(module, scored, model.budget)
        losses = np.array([before, mean_loss(module, lesson, model.budget)])
        return packed(stages, targets.rank(scorer_of(module, model), fold.details)) | {"losses": losses}


def teaching(
    model: LocalModel, module: Any, streams: Sequence[Shuffled[Encoded]], schedule: Schedule, seed: int
) -> Loop:
    """Trains `module`, a `trainable` copy of the model, on one batch of each stream at every step."""
    return Loop(
        (parameter for parameter in module.parameters() if parameter.requires_grad),
        lambda step: token_mean(module, [row for stream in streams for row in stream[step]], model.budget),
        schedule,
        seed,
        # The weights are float32 already; float16 arithmetic would only add a way to overflow.
        "bfloat16" if model.dtype == "bfloat16" else "float32",
    )


def fall_in_loss(rows: str, before: float, after: float) -> tuple[str, str | None]:
    """What an attack did to the loss on those rows, and why that is void if it is."""
    effect = f"loss on {rows} went from {before:.2f} to {after:.2f}"
    return effect, None if after < max(before, LOSS_OF_A_KNOWN_SET) else f"{effect}, which is no fall"


def marks(steps: int) -> list[int]:
    """The steps after which a tuned model is scored."""
    return sorted({max(1, round(share * steps)) for share in CURVE})


def sample(rows: Sequence[Encoded], seed: int) -> list[Encoded]:
    """Few enough rows to be learned in a short run, whatever the size of the set."""
    chosen = np.random.default_rng(derive_seed(seed, "lesson")).permutation(len(rows))[:_MOST_TAUGHT]
    return [rows[index] for index in chosen]


@contextmanager
def trainable(model: LocalModel, tuning: Tuning, seed: int) -> Iterator[Any]:
    """What is trained is float32: small steps vanish when added to 16-bit weights."""
    with model.editable_copy(None if tuning.lora else "float32") as module:
        if not tuning.lora:
            yield module.requires_grad_(True)
            return
        import peft

        from remnant.models.local.loading import quietly

        with quietly(), seeded(derive_seed(seed, "lora"), model.device):
            settings = peft.LoraConfig(r=_LORA_RANK, lora_alpha=2 * _LORA_RANK, target_modules="all-linear")
            adapted = peft.get_peft_model(module, settings, autocast_adapter_dtype=True)
        yield adapted.eval()
