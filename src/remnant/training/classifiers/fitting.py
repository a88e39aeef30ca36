"""Training a classifier, through the one loop."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn
from torch.nn import functional

from remnant.core import progress
from remnant.core.hashing import derive_seed
from remnant.core.records import Bools, Ints
from remnant.models.classifiers.classifier import logits_of, scaled
from remnant.training.loop import Loop, Schedule, Shuffled
from remnant.training.workspace import Workspace


@dataclass(frozen=True, eq=False)
class Examples:
    pixels: NDArray[np.uint8]
    labels: Ints

    def __len__(self) -> int:
        return len(self.labels)

    def __getitem__(self, chosen: Bools | Ints | list[int]) -> "Examples":
        return Examples(self.pixels[chosen], self.labels[chosen])

    def __add__(self, other: "Examples") -> "Examples":
        return Examples(np.concatenate([self.pixels, other.pixels]), np.concatenate([self.labels, other.labels]))


def adam(lr: float) -> Schedule:
    """Plain Adam at a constant rate, as the unlearning methods have it. `fit` sets the steps."""
    return Schedule(0, lr, warmup=0, fall="none", clip=None)


def fit(
    module: nn.Module,
    loss: Callable[[list[int]], Tensor],
    count: int,
    schedule: Schedule,
    *,
    epochs: int,
    batch_size: int,
    seed: int,
    precision: str = "float32",
    workspace: Workspace | None = None,
) -> None:
    """`loss` is given the positions of a batch among `count` examples. With a `workspace` the run resumes."""
    order = Shuffled(range(count), batch_size, derive_seed(seed, "order"))

    def losses(step: int) -> Iterator[Tensor]:
        yield loss(order[step])

    steps, buffers = epochs * order.per_epoch, list(module.train().buffers())
    parameters = [parameter for parameter in module.parameters() if parameter.requires_grad]
    loop = Loop(parameters, losses, replace(schedule, steps=steps), seed, precision, memory={"buffers": buffers})
    if workspace is not None:
        workspace.resume(loop)
        for buffer, saved in zip(buffers, loop.memory["buffers"], strict=True):
            buffer.copy_(saved)
        loop.memory["buffers"] = buffers
    with progress.task("training", steps - loop.step) as advance:
        for _ in loop:
            advance(1)
            if workspace is not None:
                workspace.save_if_due(loop)
    module.eval()


def cross_entropy(module: nn.Module, examples: Examples, *, augment: bool = False) -> Callable[[list[int]], Tensor]:
    def loss(chosen: list[int]) -> Tensor:
        pixels = scaled(examples.pixels[chosen], module)
        labels = torch.tensor(examples.labels[chosen], device=pixels.device)
        return functional.cross_entropy(logits_of(module, _shifted_and_mirrored(pixels) if augment else pixels), labels)

    return loss


def _shifted_and_mirrored(pixels: Tensor) -> Tensor:
    """Each image moves by up to an eighth of its side, and half of them are mirrored."""
    count, _, side, _ = pixels.shape
    margin, device = side // 8, pixels.device
    rows, columns = torch.randint(2 * margin + 1, (2, count, 1), device=device) + torch.arange(side, device=device)
    columns = torch.where(torch.rand(count, 1, device=device) < 0.5, columns.flip(1), columns)
    padded = functional.pad(pixels, (margin,) * 4, value=0.5)
    moved = padded[torch.arange(count, device=device)[:, None, None], :, rows[:, :, None], columns[:, None, :]]
    # Left with channels last, narrow convolutions corrupt memory in torch's backward pass on some CPUs.
    return moved.permute(0, 3, 1, 2).contiguous()
