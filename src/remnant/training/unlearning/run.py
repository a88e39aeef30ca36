"""One unlearning run: the loop, its tracked scores, and the model that it leaves."""

import math
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import torch

from remnant.core import progress
from remnant.core.errors import Diverged, InputError, RunError
from remnant.core.hashing import digest
from remnant.core.records import Item
from remnant.models.checkpoints.training_record import row_hashes
from remnant.models.local.encoder import Encoded
from remnant.models.local.model import LocalModel
from remnant.models.local.token_scores import NonFiniteScores
from remnant.training.fitting import encode_rows
from remnant.training.loop import Loop, Schedule
from remnant.training.process_group import ProcessGroup
from remnant.training.record import already_made, history, model_hash, rows_hash, write_record
from remnant.training.unlearning.losses import Losses, forget_lessons
from remnant.training.unlearning.probing import loss_and_strength, sampled
from remnant.training.unlearning.recipe import Recipe
from remnant.training.unlearning.settings import UnlearnSettings
from remnant.training.unlearning.tuning import Student
from remnant.training.workspace import Workspace, check_output

_TRACKED_ROWS = 128
_BATCH_TOKENS = 2048


def run(start: LocalModel, recipe: Recipe, rows: Mapping[str, Sequence[Item]], out: Path, group: ProcessGroup) -> None:
    settings, store = recipe.settings, start.store
    lessons = forget_lessons(rows["forget"], start.encoder, recipe)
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

    student = Student(start, settings)
    losses = Losses(
        recipe, lessons, kept, student.module, student.original, start.runtime.batch_tokens or _BATCH_TOKENS, group
    )
    schedule = _schedule(recipe, losses.per_epoch)
    loop = Loop(student.parameters, losses, schedule, settings.seed, start.dtype, group, losses.memory)
    workspace = Workspace(out, digest(recorded))
    try:
        _Steps(loop, student, start, tracked, settings, group).take(
            min(schedule.steps, settings.stop_after or schedule.steps), workspace, losses.per_epoch
        )
        if group.leads:
            inherited, unrecorded_start = history(start.checkpoint, start.weights_hash, store)
            seen = row_hashes([*rows["forget"], *(rows["retain"] if kept else ())], store.secret)
            staged = workspace.stage(student.finished(), start.encoder.tokenizer)
            facts = {"final_loss": loop.memory["loss"], "scores": loop.memory["scores"]}
            write_record(staged, recorded, [*inherited, *seen], unrecorded_start, start.runtime, store, **facts)
            workspace.publish(staged)
    except Diverged as error:
        workspace.abandon()
        raise Diverged(f"{error} Nothing was written to {out}.") from error
    except torch.OutOfMemoryError as error:
        raise RunError(
            f"{start.source} ran out of memory. Lower --batch-tokens, or use "
            "--gradient-checkpointing, --layers or --lora."
        ) from error
    finally:
        if group.leads:
            workspace.discard_if_empty()
    group.wait()


def _schedule(recipe: Recipe, per_epoch: int) -> Schedule:
    settings = recipe.settings
    steps = (settings.epochs or 1) * per_epoch
    warm = recipe.warmup_epochs * per_epoch if settings.warmup_steps is None else settings.warmup_steps
    usual = settings.warmup_steps is None and not recipe.warmup_epochs
    return Schedule(
        steps,
        settings.lr or 0,
        settings.weight_decay or 0,
        Schedule.warmup if usual else warm / steps,
        settings.schedule or "tenth",
    )


class _Steps:
    def __init__(
        self,
        loop: Loop,
        student: Student,
        start: LocalModel,
        tracked: Mapping[str, Sequence[Encoded]],
        settings: UnlearnSettings,
        group: ProcessGroup,
    ) -> None:
        self._loop, self._student, self._start, self._tracked = loop, student, start, tracked
        self._settings, self._group = settings, group

    def take(self, last: int, workspace: Workspace, per_epoch: int) -> None:
        loop, settings, leads = self._loop, self._settings, self._group.leads
        workspace.resume(loop)
        if not loop.step:
            self._track()
        every = settings.track_every or (math.ceil(per_epoch / 4) if settings.stop_below else last)
        with progress.task(f"unlearning {settings.out}", last - loop.step) as advance:
            for loss in loop:
                loop.memory["loss"] = loss
                advance(leads)
                scored = loop.step % every == 0 or loop.step == last
                if scored:
                    self._track()
                if loop.step == last or (scored and self._lost_too_much()):
                    return
                if leads and settings.save_every and loop.step % settings.save_every == 0:
                    workspace.stage_checkpoint(self._student.module, self._start.encoder.tokenizer, loop.step)
                if leads:
                    workspace.save_if_due(loop)

    def _track(self) -> None:
        step = self._loop.step
        scores: dict[str, Any] = {"step": step}
        try:
            with self._student.resting() as module:
                for name, rows in self._tracked.items():
                    scores[f"{name}_loss"], scores[f"{name}_es"] = loss_and_strength(module, rows, self._start.budget)
        except NonFiniteScores as error:
            if not step:
                raise InputError(
                    f"{self._start.source} gives scores that are not numbers, so its weights are damaged."
                ) from error
            raise Diverged(
                f"The model's scores stopped being numbers by step {step}. Use a lower learning rate."
            ) from error
        self._loop.memory.setdefault("scores", []).append(scores)
        if self._group.leads:
            shown = (
                f"{name} loss {scores[f'{name}_loss']:.3f}, extraction {scores[f'{name}_es']:.3f}"
                for name in self._tracked
            )
            progress.note(f"  step {step}: {'; '.join(shown)}")

    def _lost_too_much(self) -> bool:
        share, (first, *_, latest) = self._settings.stop_below, self._loop.memory["scores"]
        # Processes can round differently, and must all stop together.
        return share is not None and self._group.total(latest["retain_es"] < share * first["retain_es"]) > 0
