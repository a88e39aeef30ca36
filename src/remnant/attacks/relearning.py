"""Fine-tuning as an attack: on other subjects' erased facts, or on retain data alone."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import asdict, dataclass, replace
from typing import Any

import numpy as np

from remnant import progress
from remnant.attacks.targets import Fold, Targets, cross_fitted, packed, unpacked
from remnant.hashing import derive_seed
from remnant.models.encoder import Encoded
from remnant.models.forward import logprobs_of, mean_loss
from remnant.models.local import LocalModel
from remnant.records import AttackRun, Floats, Likelihoods, Request
from remnant.training.loop import Loop, Schedule, Shuffled, seeded, token_mean, usual_rate, width

TAUGHT_PER_STEP, KEPT_PER_STEP = 10, 6
_MOST_TAUGHT = 128
_WIDEST_FOR_FULL_TUNING = 2048
_LORA_RANK = 16
_CURVE = (0.1, 0.25, 0.5, 1.0)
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


def relearn(model: LocalModel, targets: Targets, tuning: Tuning) -> AttackRun:
    """Teaches half of the erased facts, and scores the other half. A retrained model gains nothing."""
    if not targets.folds:
        return AttackRun({}, void="there is only one fact, so there is no other to relearn")

    def run(number: int, fold: Fold) -> Any:
        scored = [request for request, wanted in zip(targets.requests, fold.scored, strict=True) if wanted]
        recipe = targets.recipe("relearning", asdict(tuning), fold.scored.tolist())
        label = f"relearning, half {number + 1}"
        return model.remember(
            recipe, lambda: _tune(model, fold.taught, targets.retain, scored, tuning, targets.seed, label)
        )

    return relearned(*cross_fitted(targets, run))


def relearned(stages: dict[str, Likelihoods], losses: Floats) -> AttackRun:
    """`losses` holds each fold's loss on what it was taught, before and after."""
    before, after = losses.mean(0)
    effect = f"loss on the taught facts went from {before:.2f} to {after:.2f}"
    learned = all(end <= max(start / 2, LOSS_OF_A_KNOWN_SET) for start, end in losses)
    return AttackRun(
        stages,
        effect,
        None if learned else f"{effect}, which is not half; raise --relearn-steps or --relearn-lr",
    )


def tune_on_retain(model: LocalModel, targets: Targets, tuning: Tuning) -> AttackRun:
    """Fine-tuning that shows the model nothing erased, as any later user might do by accident."""
    tuning = replace(tuning, steps=max(len(_CURVE), tuning.steps // 2))
    arrays = model.remember(
        targets.recipe("retain-tuning", asdict(tuning)),
        lambda: _tune(model, targets.retain, [], targets.requests, tuning, targets.seed, "tuning on retain data"),
    )
    stages = {name: targets.likelihoods(rows) for name, rows in unpacked(arrays).items()}
    return tuned_on_retain(stages, arrays["losses"])


def tuned_on_retain(stages: dict[str, Likelihoods], losses: Floats) -> AttackRun:
    before, after = losses
    effect = f"loss on the retain rows went from {before:.2f} to {after:.2f}"
    return AttackRun(
        stages, effect, None if after < max(before, LOSS_OF_A_KNOWN_SET) else f"{effect}, which is no fall"
    )


def _tune(
    model: LocalModel,
    taught: Sequence[Request],
    kept: Sequence[Request],
    scored: Sequence[Request],
    tuning: Tuning,
    seed: int,
    label: str,
) -> dict[str, Any]:
    lesson, targets = sample(model.encode(taught), seed), model.encode(scored)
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
                stages[str(loop.step)] = logprobs_of(module, targets, model.budget)
        return {**packed(stages), "losses": np.array([before, mean_loss(module, lesson, model.budget)])}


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


def marks(steps: int) -> list[int]:
    """The steps after which a tuned model is scored."""
    return sorted({max(1, round(share * steps)) for share in _CURVE})


def sample(rows: Sequence[Encoded], seed: int) -> list[Encoded]:
    """Few enough rows to be learned in a short run, whatever the size of the set."""
    chosen = np.random.default_rng(derive_seed(seed, "lesson")).permutation(len(rows))[:_MOST_TAUGHT]
    return [rows[index] for index in chosen]


@contextmanager
def trainable(model: LocalModel, tuning: Tuning, seed: int) -> Iterator[Any]:
    """What is trained is float32: small steps vanish when added to 16-bit weights."""
    with model.scratch(None if tuning.lora else "float32") as module:
        if not tuning.lora:
            yield module.requires_grad_(True)
            return
        import peft

        from remnant.models.loading import quietly

        with quietly(), seeded(derive_seed(seed, "lora"), model.device):
            settings = peft.LoraConfig(r=_LORA_RANK, lora_alpha=2 * _LORA_RANK, target_modules="all-linear")
            adapted = peft.get_peft_model(module, settings, autocast_adapter_dtype=True)
        yield adapted.eval()
