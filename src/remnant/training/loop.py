"""The one training loop. Training, relearning and the fitted attacks all run through it."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

import numpy as np
import torch
from torch import Tensor

from remnant.core.errors import Diverged
from remnant.core.hashing import derive_seed
from remnant.models.local.loading import seeded
from remnant.training.process_group import ProcessGroup

# The parts of one step's loss. Each is differentiated as it is made, so only one is in memory.
Losses = Callable[[int], Iterable[Tensor]]
T = TypeVar("T")


@dataclass(frozen=True)
class Schedule:
    """The optimiser and its learning rate. It is AdamW or, with `momentum`, SGD.

    The rate rises linearly over the `warmup` share of the steps, and then follows `fall`: "tenth" is a cosine down to
    a tenth of the rate. At each of the `milestones`, which are shares of the steps too, it drops to a fifth.
    """

    steps: int
    lr: float
    weight_decay: float = 0.0
    warmup: float = 0.05
    fall: str = "tenth"
    milestones: tuple[float, ...] = ()
    momentum: float | None = None
    clip: float | None = 1.0

    def rate(self, step: int) -> float:
        warm = self.warmup * self.steps
        rising = min(1.0, (step + 1) / max(1.0, warm))
        late = max(0.0, step - warm) / max(1.0, self.steps - warm)
        falling = {
            "tenth": 0.55 + 0.45 * math.cos(math.pi * step / self.steps),
            "cosine": 0.5 + 0.5 * math.cos(math.pi * late),
            "linear": 1 - late,
            "none": 1.0,
        }
        milestones_passed = sum(step >= share * self.steps for share in self.milestones)
        return self.lr * rising * falling[self.fall] * 0.2**milestones_passed


class Loop:
    """Steps are numbered and each draws its own random numbers, so a resumed run equals an unbroken one.

    The parameters should be float32. With a lower `precision`, only the arithmetic is in it. In a `group`,
    each process gives its part of the loss. `memory` holds whatever else must survive a resume.
    """

    def __init__(
        self,
        parameters: Iterable[Tensor],
        losses: Losses,
        schedule: Schedule,
        seed: int,
        precision: str = "float32",
        group: ProcessGroup | None = None,
        memory: dict[str, Any] | None = None,
    ) -> None:
        self.step = 0
        self.memory = {} if memory is None else memory
        self.group = group or ProcessGroup()
        self._parameters = list(parameters)
        self._losses, self._schedule, self._seed, self._precision = losses, schedule, seed, precision
        self._device = self._parameters[0].device
        options: dict[str, Any] = {"weight_decay": schedule.weight_decay, "fused": self._device.type != "mps"}
        self._optimiser = (
            torch.optim.AdamW(self._parameters, **options)
            if schedule.momentum is None
            else torch.optim.SGD(self._parameters, momentum=schedule.momentum, **options)
        )
        self._scaler = torch.amp.GradScaler(self._device.type, enabled=precision == "float16")

    def __iter__(self) -> Iterator[float]:
        """Takes the remaining steps, yielding the loss of each."""
        while self.step < self._schedule.steps:
            with seeded(derive_seed(self._seed, "step", self.step), self._device):
                loss = self._take_step()
            self.step += 1
            yield loss

    def state(self) -> dict[str, Any]:
        """Whole tensors, so that a run can resume with any number of processes. All must ask; the first gets them."""
        gathered, optimiser = self.group.gathered, self._optimiser.state_dict()
        moments = {at: {name: gathered(each) for name, each in own.items()} for at, own in optimiser["state"].items()}
        return {
            "step": self.step,
            "parameters": [gathered(parameter.detach()) for parameter in self._parameters],
            "optimiser": optimiser | {"state": moments},
            "scaler": self._scaler.state_dict(),
            "memory": self.memory,
        }

    def restore(self, state: dict[str, Any]) -> None:
        sliced = self.group.sliced
        with torch.no_grad():
            for parameter, saved in zip(self._parameters, state["parameters"], strict=True):
                parameter.copy_(sliced(saved, parameter))
        moments = {
            at: {name: sliced(each, self._parameters[at]) for name, each in own.items()}
            for at, own in state["optimiser"]["state"].items()
        }
        self._optimiser.load_state_dict(state["optimiser"] | {"state": moments})
        self._scaler.load_state_dict(state["scaler"])
        self.step = state["step"]
        self.memory |= state.get("memory", {})

    def _take_step(self) -> float:
        total = 0.0
        parts = iter(self._losses(self.step))
        while True:
            with mixed_precision(self._precision, self._device):
                part = next(parts, None)
            if part is None:
                break
            self._scaler.scale(part).backward()
            total += part.item()
        total = self.group.total(total)
        if not math.isfinite(total):
            raise Diverged("The loss stopped being a number at step {}. Use a lower learning rate.", self.step + 1)
        self.group.sum_gradients(self._parameters)
        # The scaler sets itself up on first use, and a process that got no rows has not used it yet.
        self._scaler.scale(torch.zeros((), device=self._device))
        self._scaler.unscale_(self._optimiser)
        if self._schedule.clip is not None:
            torch.nn.utils.clip_grad_norm_(self._parameters, self._schedule.clip, foreach=self._device.type != "mps")
        for group in self._optimiser.param_groups:
            group["lr"] = self._schedule.rate(self.step)
        self._scaler.step(self._optimiser)
        self._scaler.update()
        self._optimiser.zero_grad()
        return total


def mixed_precision(precision: str, device: torch.device) -> torch.autocast:
    lower = precision != "float32"
    # The cache would hold a second copy of all the weights, even of sharded ones, and each is used once a pass.
    return torch.autocast(device.type, getattr(torch, precision) if lower else None, lower, cache_enabled=False)


class Shuffled(Generic[T]):
    """Batches that go through the rows again and again, in a new order each time."""

    def __init__(self, rows: Sequence[T], size: int, seed: int) -> None:
        self._rows, self._seed = rows, seed
        self.per_epoch = math.ceil(len(rows) / size)
        self._epoch = -1
        self._batches: list[Any] = []

    def __getitem__(self, step: int) -> list[T]:
        epoch, position = divmod(step, self.per_epoch)
        if epoch != self._epoch:
            order = np.random.default_rng([self._seed, epoch]).permutation(len(self._rows))
            self._epoch, self._batches = epoch, np.array_split(order, self.per_epoch)
        return [self._rows[index] for index in self._batches[position]]


def usual_rate(config: Any) -> float:
    """A learning rate for a model of this width: 3e-3 at 64, 1.9e-4 at 512, 1.2e-5 at 4,096."""
    return min(3e-3, 3e-3 * (64 / width(config)) ** (4 / 3))


def lora_rate(config: Any) -> float:
    return min(5e-3, 10 * usual_rate(config))


def width(config: Any) -> int:
    text = config.get_text_config()
    return getattr(text, "hidden_size", None) or getattr(text, "d_model", None) or 1024
