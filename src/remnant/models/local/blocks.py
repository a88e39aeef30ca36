"""A model's stack of blocks: finding it, reading a block's output, and changing it."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any

import torch
from torch import Tensor

from remnant.core.errors import InputError
from remnant.core.messages import as_ours
from remnant.models.local.placement import device_of

Change = Callable[[Tensor], Tensor]


def depth(config: Any) -> int:
    return config.get_text_config().num_hidden_layers


def check_blocks(chosen: Sequence[int], config: Any, flag: str, source: str) -> None:
    if chosen and max(chosen) >= depth(config):
        raise InputError(
            "{} names block {}, but {} has blocks 0 to {}.", as_ours(flag), max(chosen), source, depth(config) - 1
        )


def blocks(module: Any) -> Any:
    stacks = [
        part for part in module.modules() if isinstance(part, torch.nn.ModuleList) and len(part) == depth(module.config)
    ]
    if not stacks:
        raise InputError(
            "The blocks of a {} model cannot be found. Use a method that needs none.", module.config.model_type
        )
    return max(stacks, key=lambda stack: sum(parameter.numel() for parameter in stack.parameters()))


@contextmanager
def watching(module: Any, block: int) -> Iterator[list[Tensor]]:
    """Yields a list whose one entry is the block's latest output, on the device of the model's inputs."""
    seen: list[Tensor] = []

    def keep(_: Any, __: Any, output: Any) -> None:
        seen[:] = [(output if isinstance(output, Tensor) else output[0]).to(device_of(module))]

    with blocks(module)[block].register_forward_hook(keep):
        yield seen


@contextmanager
def changing(module: Any, changes: Mapping[int, Change]) -> Iterator[None]:
    """While it lasts, each of those blocks' output passes through its function."""
    with ExitStack() as hooks:
        for number, change in changes.items():
            hooks.enter_context(blocks(module)[number].register_forward_hook(partial(_changed, change)))
        yield


def steer(module: Any, vectors: Mapping[int, Sequence[float]]) -> None:
    def add(vector: Tensor, states: Tensor) -> Tensor:
        return states + vector.to(states)

    for number, values in vectors.items():
        if not 0 <= number < depth(module.config) or len(values) != module.config.get_text_config().hidden_size:
            raise InputError("The wrapper's vectors do not fit the model in it. Run `remnant unlearn` again.")
        blocks(module)[number].register_forward_hook(partial(_changed, partial(add, torch.tensor(values))))


def _changed(change: Change, _: Any, __: Any, output: Any) -> Any:
    return change(output) if isinstance(output, Tensor) else (change(output[0]), *output[1:])
