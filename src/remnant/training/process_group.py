"""The processes that share one training run, as `accelerate launch` starts them. Usually there is just one."""

import os
from collections.abc import Sequence
from datetime import timedelta
from typing import Any, TypeVar

import torch
from torch import Tensor

T = TypeVar("T")
# The first process may score, save or write a corpus for long while the others wait.
_PATIENCE = timedelta(hours=6)


class ProcessGroup:
    """Each process holds the whole model and takes some of each step's rows. Their gradients are added up."""

    def __init__(self, state: Any = None) -> None:
        self._state = state
        self.rank: int = 0 if state is None else state.process_index
        self.size: int = 1 if state is None else state.num_processes
        self.leads = self.rank == 0
        self.device = None if state is None else str(state.device)

    @classmethod
    def join(cls, device: str | None) -> "ProcessGroup":
        if "LOCAL_RANK" not in os.environ or int(os.environ.get("WORLD_SIZE", "1")) < 2:
            return cls()
        from accelerate import PartialState

        return cls(PartialState(cpu=device == "cpu" or not torch.cuda.is_available(), timeout=_PATIENCE))

    def part(self, rows: Sequence[T]) -> Sequence[T]:
        return rows[self.rank :: self.size]

    def wait(self) -> None:
        if self.size > 1:
            self._state.wait_for_everyone()

    def total(self, value: float) -> float:
        return value if self.size == 1 else float(self._summed(torch.tensor(value, device=self.device)))

    def share_gradients(self, parameters: Sequence[Tensor]) -> None:
        if self.size == 1:
            return
        # A parameter that no process has a gradient for keeps none, and so escapes weight decay, as it would alone.
        used = self._summed(torch.tensor([float(each.grad is not None) for each in parameters], device=self.device))
        for parameter, count in zip(parameters, used.tolist(), strict=True):
            if count:
                parameter.grad = self._summed(torch.zeros_like(parameter) if parameter.grad is None else parameter.grad)

    @staticmethod
    def _summed(tensor: Tensor) -> Tensor:
        torch.distributed.all_reduce(tensor)
        return tensor
