"""The processes that share one training run, as `accelerate launch` starts them. Usually there is just one."""

import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from datetime import timedelta
from itertools import compress
from typing import Any, TypeVar

import torch
from torch import Tensor, distributed
from torch.distributed.device_mesh import init_device_mesh

from remnant.core.errors import InputError
from remnant.models.local.placement import is_spread

T = TypeVar("T")
# The first process may score, save or write a corpus for long while the others wait.
_TIMEOUT = timedelta(hours=6)


class ProcessGroup:
    """Each process takes some of each step's rows, and their gradients are added up.

    Each holds the whole model or, in a group that `shards`, a slice of every tensor (torch's FSDP2).
    `DistributedDataParallel` would need every process to run a backward pass in every step, and one may have no row.
    """

    def __init__(self, state: Any = None, *, shards: bool = False) -> None:
        self._state, self.shards = state, shards
        self.rank: int = 0 if state is None else state.process_index
        self.size: int = 1 if state is None else state.num_processes
        self.is_main = self.rank == 0
        self.device = None if state is None else str(state.device)
        self._mesh = init_device_mesh(state.device.type, (self.size,)) if shards else None

    @classmethod
    def join(cls, device: str | None, *, shards: bool = False) -> "ProcessGroup":
        if "LOCAL_RANK" not in os.environ or int(os.environ.get("WORLD_SIZE", "1")) < 2:
            if shards:
                raise InputError(
                    "--fsdp shares a model among several processes, and this is the only one. Start the command "
                    "with: accelerate launch --multi_gpu --num_processes N -m remnant"
                )
            return cls()
        if is_spread(device):
            raise InputError("Each process of a launch has one device. Leave out --device; --fsdp shares the weights.")
        from accelerate import PartialState

        return cls(PartialState(cpu=device == "cpu" or not torch.cuda.is_available(), timeout=_TIMEOUT), shards=shards)

    def shard(self, rows: Sequence[T]) -> Sequence[T]:
        return rows[self.rank :: self.size]

    def passes(
        self, rows: Sequence[T], split: Callable[[Sequence[T]], Iterable[Sequence[T]]]
    ) -> list[tuple[Sequence[T], float]]:
        """This process's rows, as `split` divides them into forward passes, each with the weight of its loss.

        A pass over sharded weights needs every process. So one that has run out of rows repeats a row, at weight 0.
        """
        everyones = [list(split(rows[rank :: self.size])) for rank in range(self.size)]
        own = everyones[self.rank]
        idle = max(map(len, everyones)) - len(own) if self.shards else 0
        return [*((each, 1.0) for each in own), *[(rows[:1], 0.0)] * idle]

    @contextmanager
    def in_turn(self) -> Iterator[None]:
        """One process after another, so that a machine's memory holds one whole model at most."""
        for _ in range(self.rank):
            self.wait()
        yield
        for _ in range(self.size - self.rank):
            self.wait()

    def shard_weights(self, module: Any, blocks: Iterable[Any]) -> None:
        """Moves this process's slices to its device. A block is put together only while it runs."""
        from torch.distributed.fsdp import fully_shard

        for part in (*blocks, module):
            fully_shard(part, mesh=self._mesh)

    def gathered(self, tensor: Any) -> Any:
        """A sharded tensor, whole and on the CPU, for the first process. All must ask, and the others get None."""
        if not hasattr(tensor, "full_tensor"):
            return tensor
        whole = tensor.full_tensor()
        return whole.cpu() if self.is_main else None

    def sliced(self, whole: Tensor, parameter: Any) -> Tensor:
        """This process's part of a tensor that has the shape of `parameter`."""
        if not self.shards or not whole.dim():
            return whole
        from torch.distributed.tensor import distribute_tensor

        return distribute_tensor(whole, parameter.device_mesh, parameter.placements)

    def wait(self) -> None:
        if self.size > 1:
            self._state.wait_for_everyone()

    def total(self, value: float) -> float:
        if self.size == 1:
            return value
        tensor = torch.tensor(float(value), device=self.device)
        distributed.all_reduce(tensor)
        return float(tensor)

    def sum_gradients(self, parameters: Sequence[Tensor]) -> None:
        if self.size == 1:
            return
        if self.shards:
            # FSDP has averaged them.
            for parameter in parameters:
                if parameter.grad is not None:
                    parameter.grad.mul_(self.size)
            return
        # A parameter that no process has a gradient for keeps none, and so escapes weight decay, as it would alone.
        used = torch.tensor([float(each.grad is not None) for each in parameters], device=self.device)
        distributed.all_reduce(used)
        for parameter in compress(parameters, used.tolist()):
            if parameter.grad is None:
                parameter.grad = torch.zeros_like(parameter)
            distributed.all_reduce(parameter.grad)
