"""Unlearning by gradient steps, and the scores that are tracked along the way."""

import math
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np

from remnant.core import progress
from remnant.core.errors import Diverged, InputError
from remnant.core.hashing import derive_seed
from remnant.core.records import Floats, Item, TokenScores
from remnant.data.facts import cut
from remnant.data.rows import content
from remnant.metrics.memorisation import extraction_strength
from remnant.models.local.encoder import Encoded
from remnant.models.local.loading import seeded
from remnant.models.local.model import LocalModel
from remnant.models.local.scoring import NonFiniteScores, scores_of
from remnant.training.fitting import BATCH_TOKENS
from remnant.training.loop import Loop, Schedule
from remnant.training.process_group import ProcessGroup
from remnant.training.trainable import Load, Trainable
from remnant.training.unlearning.losses import Example, Losses
from remnant.training.unlearning.recipe import Recipe
from remnant.training.workspace import Workspace

# The module to save, and what the training record says of the run.
Edited = tuple[Any, dict[str, Any]]


def sampled(rows: Sequence[Item], most: int | None, seed: int) -> list[Item]:
    """Questions, and passages of documents. The sample is drawn by content, and keeps the rows' order."""

    def some(items: Sequence[Item]) -> list[Item]:
        if most is None or len(items) <= most:
            return list(items)
        order = sorted(range(len(items)), key=lambda at: derive_seed(seed, *content(items[at])))
        return [items[at] for at in sorted(order[:most])]

    return some(cut(some(rows)))


def strengths(scores: Sequence[TokenScores]) -> Floats:
    return np.array([extraction_strength(np.asarray(row.top)) for row in scores])


def loss_and_strength(module: Any, rows: Sequence[Encoded], budget: int) -> tuple[float, float]:
    scores = scores_of(module, rows, budget)
    return -float(np.mean([row.logprobs.mean() for row in scores])), float(strengths(scores).mean())


@dataclass(frozen=True)
class Job:
    """`examples` get the method's objective, and `kept` its retain term. `rows` are the user's, by set."""

    start: LocalModel
    recipe: Recipe
    rows: Mapping[str, Sequence[Item]]
    tracked: Mapping[str, Sequence[Encoded]]
    examples: Sequence[Example]
    kept: Sequence[Encoded]
    workspace: Workspace
    group: ProcessGroup

    @property
    def budget(self) -> int:
        return self.start.runtime.batch_tokens or BATCH_TOKENS


def descend(job: Job, load: Load | None = None) -> Edited:
    """`load` makes the weights to train, if they are not to be those of `job.start`."""
    settings, model = job.recipe.settings, Unlearning(job, load)
    losses = Losses(job.recipe, job.examples, job.kept, model.module, model.original, job.budget, job.group)
    schedule = _schedule(job.recipe, losses.per_epoch)
    loop = Loop(model.parameters, losses, schedule, settings.seed, job.start.dtype, job.group, losses.memory)
    job.workspace.resume(loop)
    _take_steps(job, loop, min(schedule.steps, settings.stop_after or schedule.steps), losses.per_epoch, model)
    job.start.release()
    return model.finished(), {"final_loss": loop.memory["loss"], "scores": loop.memory["scores"]}


class Unlearning(Trainable):
    def __init__(self, job: Job, load: Load | None = None) -> None:
        self.start, self.settings = job.start, job.recipe.settings
        layers, weights = self.settings.layers, self.settings.weights
        super().__init__(job.start.checkpoint, self.settings, job.start.dtype, job.group, layers, load, weights)

    @contextmanager
    def original(self) -> Iterator[Any]:
        """The model from before unlearning: this one with its adapter off, or else a second copy, loaded on use."""
        if self.settings.lora:
            with self.in_eval_mode(), self.module.disable_adapter():
                yield self.module
            return
        # Loading must not use up random numbers, or a resumed run would differ from an unbroken one.
        with seeded(0, self.start.device):
            module = self.start.module
        yield module


def _schedule(recipe: Recipe, per_epoch: int) -> Schedule:
    settings = recipe.settings
    steps = (settings.epochs or 1) * per_epoch
    warmup = Schedule.warmup
    if settings.warmup_steps is not None:
        warmup = settings.warmup_steps / steps
    elif recipe.warmup_epochs:
        warmup = recipe.warmup_epochs * per_epoch / steps
    return Schedule(steps, settings.lr or 0, settings.weight_decay or 0, warmup, settings.schedule or "tenth")


def _take_steps(job: Job, loop: Loop, last: int, per_epoch: int, model: Unlearning) -> None:
    """Runs to step `last`, or until the retain rows have suffered more than `--stop-below` allows."""
    settings, group, scores = model.settings, loop.group, loop.memory.setdefault("scores", [])
    if not loop.step:
        scores.append(tracked_scores(job, model, 0))
    every = settings.track_every or (math.ceil(per_epoch / 4) if settings.stop_below else last)
    with progress.task(f"unlearning {settings.out}", last - loop.step) as advance:
        for loss in loop:
            loop.memory["loss"] = loss
            advance(group.is_main)
            if loop.step % every == 0 or loop.step == last:
                scores.append(tracked_scores(job, model, loop.step))
                if loop.step == last or lost_too_much(job, scores):
                    return
            if settings.save_every and loop.step % settings.save_every == 0:
                _keep_checkpoint(model, job.workspace, loop)
            job.workspace.save_if_due(loop)


def _keep_checkpoint(model: Unlearning, workspace: Workspace, loop: Loop) -> None:
    module = model.whole()
    if loop.group.is_main:
        workspace.stage_checkpoint(module, model.start.encoder.tokenizer, loop.step)


def tracked_scores(job: Job, model: Unlearning, step: int) -> dict[str, Any]:
    """The loss and the extraction strength of each tracked set."""
    scores: dict[str, Any] = {"step": step}
    shown = []
    try:
        with model.in_eval_mode() as module:
            for name, rows in job.tracked.items():
                loss, strength = loss_and_strength(module, rows, model.start.budget)
                scores |= {f"{name}_loss": loss, f"{name}_es": strength}
                shown.append(f"{name} loss {loss:.3f}, extraction {strength:.3f}")
    except NonFiniteScores as error:
        if not step:
            problem = f"{model.start.source} gives scores that are not numbers, so its weights are damaged."
            raise InputError("{}", problem) from error
        problem = f"The model's scores stopped being numbers by step {step}. Use a lower learning rate."
        raise Diverged("{}", problem) from error
    if job.group.is_main:
        progress.note("  step {}: {}", step, "; ".join(shown))
    return scores


def lost_too_much(job: Job, scores: Sequence[dict[str, Any]]) -> bool:
    share = job.recipe.settings.stop_below
    # Processes can round differently, and must all stop together.
    return share is not None and job.group.total(scores[-1]["retain_es"] < share * scores[0]["retain_es"]) > 0
