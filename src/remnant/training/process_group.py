"""The processes that share one training run, as `accelerate launch` starts them. Usually there is just one."""

import os
from collections.abc import Sequence
from datetime import timedelta
from itertools import compress
from typing import Any, TypeVar

import torch
from torch import Tensor, distributed

T = TypeVar("T")
# The first process may score, save or write a corpus for long while the others wait.
_TIMEOUT = timedelta(hours=6)


class ProcessGroup:
    """Each process holds the whole model and takes some of each step's rows. Their gradients are added up.

    `DistributedDataParallel` would need every process to run a backward pass in every step, and one may have no row.
    """

    def __init__(self, state: Any = None) -> None:
        self._state = state
        self.rank: int = 0 if state is None else state.process_index
        self.size: int = 1 if state is None else state.num_processes
        self.is_main = self.rank == 0
        self.device = None if state is None else str(state.device)

    @classmethod
    def join(cls, device: str | None) -> "ProcessGroup":
        if "LOCAL_RANK" not in os.environ or int(os.environ.get("WORLD_SIZE", "1")) < 2:
            return cls()
        from accelerate import PartialState

        return cls(PartialState(cpu=device == "cpu" or not torch.cuda.is_available(), timeout=_TIMEOUT))

    def shard(self, rows: Sequence[T]) -> Sequence[T]:
        return rows[self.rank :: self.size]

    def wait(self) -> None:
        if self.size > 1:
            self._state.wait_for_everyone()

    def total(self, value: float) -> float:
        if self.size == 1:
            return value
        tensor = torch.tensor(value, device=self.device)
        distributed.all_reduce(tensor)
        return float(tensor)

    def sum_gradients(self, parameters: Sequence[Tensor]) -> None:
        if self.size == 1:
            return
        # A parameter that no process has a gradient for keeps none, and so escapes weight decay, as it would alone.
        used = torch.tensor([float(each.grad is not None) for each in parameters], device=self.device)
        distributed.all_reduce(used)
        for parameter in compress(parameters, used.tolist()):
            if parameter.grad is None:
                parameter.grad = torch.zeros_like(parameter)
            distributed.all_reduce(parameter.grad)
