"""One unlearning run: the loop, its tracked scores, and the model that it leaves."""

import math
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from remnant.core import progress
from remnant.core.errors import Diverged, InputError
from remnant.core.hashing import digest
from remnant.core.records import Item
from remnant.models.local.encoder import Encoded
from remnant.models.local.loading import seeded
from remnant.models.local.model import LocalModel
from remnant.models.local.token_scores import NonFiniteScores
from remnant.training.fitting import BATCH_TOKENS, encode_rows
from remnant.training.loop import Loop, Schedule
from remnant.training.process_group import ProcessGroup
from remnant.training.record import already_made, lineage, model_hash, rows_hash, write_record
from remnant.training.trainable import Trainable, memory_advice
from remnant.training.unlearning.losses import Losses, forget_examples
from remnant.training.unlearning.probing import loss_and_strength, sampled
from remnant.training.unlearning.recipe import Recipe
from remnant.training.unlearning.settings import UnlearnSettings
from remnant.training.workspace import Workspace, check_output

_TRACKED_ROWS = 128
Tracked = Mapping[str, Sequence[Encoded]]


def run(start: LocalModel, recipe: Recipe, rows: Mapping[str, Sequence[Item]], out: Path, group: ProcessGroup) -> None:
    settings, store = recipe.settings, start.store
    examples = forget_examples(rows["forget"], start.encoder, recipe)
    kept = encode_rows(rows["retain"], start.encoder) if settings.retain_term != "none" else []
    tracked = {
        name: start.encode([item.request for item in sampled(items, _TRACKED_ROWS, settings.seed)])
        for name, items in rows.items()
        if items
    }
    recorded = recipe.recorded | {
        "dtype": start.dtype,
        "start": start.source,
        "start_hash": model_hash(start.checkpoint, start.weights_hash),
        **{f"{name}_hash": rows_hash(items, store) for name, items in rows.items()},
    }
    # What a user's own objective does can change with nothing to show for it, so its runs are never taken as done.
    if recipe.code is None and already_made(out, recorded, start.runtime, store):
        progress.note(f"{out} is already unlearned with this recipe.")
        return
    check_output(out, overwrite=settings.overwrite)

    workspace = Workspace(out, digest(recorded))
    try:
        with memory_advice(start.source, settings):
            model = _Unlearning(start, settings, group)
            budget = start.runtime.batch_tokens or BATCH_TOKENS
            losses = Losses(recipe, examples, kept, model.module, model.original, budget, group)
            schedule = _schedule(recipe, losses.per_epoch)
            loop = Loop(model.parameters, losses, schedule, settings.seed, start.dtype, group, losses.memory)
            workspace.resume(loop)
            last = min(schedule.steps, settings.stop_after or schedule.steps)
            _take_steps(loop, last, losses.per_epoch, model, tracked, workspace)
        start.release()
        module = model.finished()
        if group.is_main:
            trained_on = [*rows["forget"], *(rows["retain"] if kept else ())]
            seen = lineage(start.checkpoint, start.weights_hash, store).after(trained_on, store)
            staged = workspace.stage(module, start.encoder.tokenizer)
            results = {"final_loss": loop.memory["loss"], "scores": loop.memory["scores"]}
            write_record(staged, recorded, seen, start.runtime, store, **results)
            workspace.publish(staged)
    except Diverged as error:
        workspace.abandon()
        raise Diverged(f"{error} Nothing was written to {out}.") from error
    finally:
        if group.is_main:
            workspace.discard_if_empty()
    group.wait()


class _Unlearning(Trainable):
    def __init__(self, start: LocalModel, settings: UnlearnSettings, group: ProcessGroup) -> None:
        super().__init__(start.checkpoint, settings, start.dtype, group, settings.layers)
        self.start, self.settings = start, settings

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


def _take_steps(
    loop: Loop, last: int, per_epoch: int, model: _Unlearning, tracked: Tracked, workspace: Workspace
) -> None:
    """Runs to step `last`, or until the retain rows have suffered more than `--stop-below` allows."""
    settings, group, scores = model.settings, loop.group, loop.memory.setdefault("scores", [])
    if not loop.step:
        scores.append(_scores(model, tracked, 0, group))
    every = settings.track_every or (math.ceil(per_epoch / 4) if settings.stop_below else last)
    with progress.task(f"unlearning {settings.out}", last - loop.step) as advance:
        for loss in loop:
            loop.memory["loss"] = loss
            advance(group.is_main)
            if loop.step % every == 0 or loop.step == last:
                scores.append(_scores(model, tracked, loop.step, group))
                if loop.step == last or _lost_too_much(scores, settings.stop_below, group):
                    return
            if settings.save_every and loop.step % settings.save_every == 0:
                _keep_checkpoint(model, workspace, loop)
            workspace.save_if_due(loop)


def _keep_checkpoint(model: _Unlearning, workspace: Workspace, loop: Loop) -> None:
    module = model.whole()
    if loop.group.is_main:
        workspace.stage_checkpoint(module, model.start.encoder.tokenizer, loop.step)


def _scores(model: _Unlearning, tracked: Tracked, step: int, group: ProcessGroup) -> dict[str, Any]:
    """The loss and the extraction strength of each tracked set."""
    scores: dict[str, Any] = {"step": step}
    shown = []
    try:
        with model.in_eval_mode() as module:
            for name, rows in tracked.items():
                loss, strength = loss_and_strength(module, rows, model.start.budget)
                scores |= {f"{name}_loss": loss, f"{name}_es": strength}
                shown.append(f"{name} loss {loss:.3f}, extraction {strength:.3f}")
    except NonFiniteScores as error:
        if not step:
            problem = f"{model.start.source} gives scores that are not numbers, so its weights are damaged."
            raise InputError(problem) from error
        problem = f"The model's scores stopped being numbers by step {step}. Use a lower learning rate."
        raise Diverged(problem) from error
    if group.is_main:
        progress.note(f"  step {step}: {'; '.join(shown)}")
    return scores


def _lost_too_much(scores: Sequence[dict[str, Any]], share: float | None, group: ProcessGroup) -> bool:
    # Processes can round differently, and must all stop together.
    return share is not None and group.total(scores[-1]["retain_es"] < share * scores[0]["retain_es"]) > 0
