"""A model's stack of blocks: finding it, reading a block's output, and adding to it."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any

import torch
from torch import Tensor

from remnant.core.errors import InputError
from remnant.models.local.placement import device_of


def depth(config: Any) -> int:
    return config.get_text_config().num_hidden_layers


def check_blocks(chosen: Sequence[int], config: Any, flag: str, source: str) -> None:
    if chosen and max(chosen) >= depth(config):
        raise InputError(f"{flag} names block {max(chosen)}, but {source} has blocks 0 to {depth(config) - 1}.")


def blocks(module: Any) -> Any:
    stacks = [
        part for part in module.modules() if isinstance(part, torch.nn.ModuleList) and len(part) == depth(module.config)
    ]
    if not stacks:
        raise InputError(
            f"The blocks of a {module.config.model_type} model cannot be found. Use a method that needs none."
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


def steer(module: Any, vectors: Mapping[int, Sequence[float]]) -> None:
    def add(vector: Tensor, _: Any, __: Any, output: Any) -> Any:
        if isinstance(output, Tensor):
            return output + vector.to(output)
        return (output[0] + vector.to(output[0]), *output[1:])

    for number, values in vectors.items():
        if not 0 <= number < depth(module.config) or len(values) != module.config.get_text_config().hidden_size:
            raise InputError("The wrapper's vectors do not fit the model in it. Run `remnant unlearn` again.")
        blocks(module)[number].register_forward_hook(partial(add, torch.tensor(values)))
