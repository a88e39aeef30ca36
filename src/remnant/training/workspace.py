"""Where a training run keeps its progress, and how its model appears all at once."""

import os
import shutil
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError

from remnant.core import progress
from remnant.core.errors import InputError, OtherRecipe, is_out_of_memory
from remnant.core.files import cannot_write, make_folder
from remnant.models.checkpoints import TRAINING_RECORD_FILE
from remnant.models.description import quietly
from remnant.training.loop import Loop

SECONDS_BETWEEN_SAVES = 300.0


class Workspace:
    """A folder beside the output. It holds the saved state of one recipe, then the model being written."""

    def __init__(self, out: Path, recipe: str) -> None:
        self._out = out
        self._folder = out.with_name(f".{out.name}.unfinished")
        self._state = self._folder / f"{recipe[:16]}.state"
        self._checkpoints = self._folder / f"{recipe[:16]}.checkpoints"
        # The model between the two halves of a method that has two.
        self.intermediate = self._folder / f"{recipe[:16]}.intermediate"
        self._saved_at = time.monotonic()
        make_folder(self._folder)

    def resume(self, loop: Loop) -> None:
        if not self._state.exists():
            return
        try:
            state = torch.load(self._state, map_location="cpu", weights_only=True, mmap=loop.group.shards)
        except Exception as error:  # a damaged archive surfaces as almost any kind of error
            if is_out_of_memory(error):
                raise
            progress.warn("the saved progress of {} is damaged, so it starts again.", self._out)
            self.abandon()
            return
        loop.restore(state)
        progress.note("Resuming {} from step {}.", self._out, loop.step)

    def save_if_due(self, loop: Loop) -> None:
        """Every process of the group calls this, and the first one writes."""
        if not loop.group.total(loop.group.is_main and time.monotonic() - self._saved_at >= SECONDS_BETWEEN_SAVES):
            return
        state, scratch = loop.state(), self._state.with_suffix(".writing")
        if loop.group.is_main:
            with _writing(scratch):
                torch.save(state, scratch)
            scratch.replace(self._state)
            self._saved_at = time.monotonic()

    def empty(self, name: str = "model") -> Path:
        staged = self._folder / name
        shutil.rmtree(staged, ignore_errors=True)
        staged.mkdir(parents=True)
        return staged

    def stage(self, module: Any, tokenizer: Any, name: str = "model") -> Path:
        staged = self.empty(name)
        with _writing(staged), quietly():
            module.save_pretrained(staged)
            tokenizer.save_pretrained(staged)
        return staged

    def stage_checkpoint(self, module: Any, tokenizer: Any, step: int) -> None:
        self.stage(module, tokenizer, f"{self._checkpoints.name}/step-{step}")

    def keep_intermediate(self, module: Any, tokenizer: Any) -> None:
        staged = self.stage(module, tokenizer)
        # The second half must not resume from the first one's state.
        self._state.unlink(missing_ok=True)
        staged.rename(self.intermediate)

    def publish(self, staged: Path) -> None:
        # A run that resumed after this point would lack the checkpoints that are moved next.
        self._state.unlink(missing_ok=True)
        if self._checkpoints.exists():
            self._checkpoints.rename(staged / "checkpoints")
        if self._out.exists():
            self._out.rename(self._folder / f"replaced-{time.time_ns()}")
        staged.rename(self._out)
        shutil.rmtree(self._folder)

    def abandon(self) -> None:
        """For a run that would only fail again."""
        self._state.unlink(missing_ok=True)
        shutil.rmtree(self._checkpoints, ignore_errors=True)

    def discard_if_empty(self) -> None:
        if self._folder.exists() and not any(self._folder.iterdir()):
            self._folder.rmdir()


@contextmanager
def _writing(path: Path) -> Iterator[None]:
    """What is written at `path` is on the disk afterwards. If the disk fills, the space is given back."""
    try:
        yield
        for file in filter(Path.is_file, [path, *path.rglob("*")]):
            with file.open("r+b") as opened:
                os.fsync(opened.fileno())
    except (OSError, RuntimeError, SafetensorError) as error:
        if path.is_dir():
            shutil.rmtree(path, ignore_errors=True)
        else:
            path.unlink(missing_ok=True)
        if is_out_of_memory(error):
            raise
        raise cannot_write(path, error) from error


def check_output(out: Path, *, overwrite: bool) -> None:
    if not out.exists() or (out.is_dir() and not any(out.iterdir())):
        return
    if not (out / TRAINING_RECORD_FILE).exists():
        raise InputError("{} exists and is not a model that remnant trained. Choose another --out.", out)
    if not overwrite:
        raise OtherRecipe("{} holds a model from another recipe. Choose another --out, or add --overwrite.", out)
