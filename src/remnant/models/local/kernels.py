"""Matrix products on a CPU, by whichever of torch's kernels is the fastest on this machine.

Which one that is depends on the processor and on the number of rows, and they can be a factor of two apart.
So the first products of each size take turns, and are timed. All work at the model's own precision, and
differ only in the order of their sums.
"""

import os
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional
from transformers.pytorch_utils import Conv1D

# Smaller matrices stay in the processor's cache, where torch's usual kernel does as well as any.
_SMALLEST_MATRIX = 1 << 18
_TURNS = 4
_LANES = 8

Kernel = Callable[[Tensor, Tensor], Tensor]


def _onednn(rows: Tensor, weight: Tensor) -> Tensor:
    return torch.ops.mkldnn._linear_pointwise(rows, weight, None, "none", [], "")


def _swapped(kernel: Kernel, rows: Tensor, weight: Tensor) -> Tensor:
    """Kernels rearrange their second matrix at every call. With few rows, those are the cheaper one to rearrange."""
    spare = -len(rows) % _LANES if len(rows) > _LANES else 0
    padded = functional.pad(rows, (0, 0, 0, spare)) if spare else rows
    return kernel(weight, padded).t()[: len(rows)].contiguous()


KERNELS: dict[str, Kernel] = {
    "usual": functional.linear,
    "usual, swapped": partial(_swapped, functional.linear),
    "oneDNN": _onednn,
    "oneDNN, swapped": partial(_swapped, _onednn),
}


class Race:
    """The kernels take turns until each has had a few. The one with the best time then does all the work."""

    def __init__(self) -> None:
        self.winner: Kernel | None = None
        self._times: dict[Kernel, list[float]] = {kernel: [] for kernel in KERNELS.values()}

    def turn(self, rows: Tensor, weight: Tensor) -> Tensor:
        kernel = min(self._times, key=lambda each: len(self._times[each]))
        started = time.perf_counter()
        try:
            product = kernel(rows, weight)
        except (AttributeError, RuntimeError):
            if kernel is KERNELS["usual"]:
                raise
            # This build or this processor lacks it, at least at this precision.
            del self._times[kernel]
            return self.turn(rows, weight)
        self._times[kernel].append((time.perf_counter() - started) / len(rows))
        if all(len(times) >= _TURNS for times in self._times.values()):
            self.winner = min(self._times, key=lambda each: min(self._times[each]))
        return product


_races: defaultdict[tuple[object, ...], Race] = defaultdict(Race)


@contextmanager
def fastest_products(module: Any) -> Iterator[None]:
    """For inference only: training keeps to the usual kernel, so that a seed gives the same weights every time."""
    layers = {} if os.environ.get("REMNANT_FIXED_KERNELS") else large_layers(module)
    counts = Counter(weight.shape for weight in layers.values())
    for layer, weight in layers.items():
        # The output layer runs once in a pass, too seldom for a race, so it follows the commonest shape.
        pace = weight.shape if counts[weight.shape] > 1 else counts.most_common(1)[0][0]
        layer.forward = partial(_product, weight, layer.bias, pace)
    try:
        yield
    finally:
        for layer in layers:
            del layer.forward


def large_layers(module: Any, smallest: int = _SMALLEST_MATRIX) -> dict[Any, Tensor]:
    """The linear layers on the CPU that still have a matrix of their own, with that matrix as (outputs, inputs)."""
    return {
        layer: layer.weight.t() if type(layer) is Conv1D else layer.weight
        for layer in module.modules()
        if type(layer) in (torch.nn.Linear, Conv1D)
        and "forward" not in vars(layer)
        and 0 not in layer.weight.stride()
        and layer.weight.device.type == "cpu"
        and layer.weight.numel() >= smallest
    }


def _product(weight: Tensor, bias: Tensor | None, pace: torch.Size, states: Tensor) -> Tensor:
    if not states.numel():
        return functional.linear(states, weight, bias)
    rows = states.flatten(0, -2)
    count = len(rows)
    size = (-(-count // _LANES), 0) if _LANES < count <= _LANES**2 else (0, count.bit_length())
    race = _races[pace, weight.dtype, weight.is_contiguous(), size, torch.get_num_threads()]
    kernel = race.winner or (race.turn if weight.shape == pace else functional.linear)
    product = kernel(rows, weight)
    return (product if bias is None else product.add_(bias)).unflatten(0, states.shape[:-1])
