"""Where a new LoRA adapter goes, whatever the architecture."""

import re
from collections.abc import Collection, Sequence
from typing import Any

import torch
from transformers.pytorch_utils import Conv1D

from remnant.core.errors import InputError, first_line
from remnant.core.hashing import derive_seed
from remnant.models.description import quietly
from remnant.models.local.loading import seeded


def with_lora(
    module: Any, source: str, rank: int, seed: int, parts: Sequence[Any] = (), kinds: Collection[str] = ()
) -> Any:
    """Adapts the linear layers and experts of `parts`, or of the whole model. `kinds` picks some by their last name."""
    import peft

    layers, experts = lora_targets(module, parts or [module])
    present = sorted({_kind(name) for name in (*layers, *experts)})
    if unknown := sorted(set(kinds) - set(present)):
        raise InputError(
            "{} has no module '{}'. Give --lora-modules some of: {}.", source, unknown[0], ", ".join(present)
        )
    layers, experts = ([name for name in names if _kind(name) in (kinds or present)] for names in (layers, experts))
    ranks = {re.escape(name): expert_rank(rank, len(module.get_parameter(name))) for name in experts}
    config = peft.LoraConfig(
        r=rank,
        lora_alpha=2 * rank,
        target_modules=layers,
        target_parameters=experts or None,
        rank_pattern=ranks,
        alpha_pattern={name: 2 * each for name, each in ranks.items()},
        task_type="CAUSAL_LM",
    )
    try:
        with quietly(), seeded(derive_seed(seed, "lora"), module.device):
            return peft.get_peft_model(module, config, autocast_adapter_dtype=True)
    except ValueError as error:
        raise InputError("LoRA does not fit {} ({}). Train all its weights.", source, first_line(error)) from error


def expert_rank(rank: int, experts: int) -> int:
    """Experts share the rank. With all of it each, the adapter of 128 experts would take gigabytes."""
    return max(1, rank // experts)


def lora_targets(module: Any, parts: Sequence[Any]) -> tuple[list[str], list[str]]:
    """The names of the linear layers, and of the tensors that stack one matrix for each expert."""
    inside = {id(each) for part in parts for each in part.modules()} - {id(module.get_output_embeddings())}
    # Mamba's kernels read that layer's weights without calling it, so they would skip an adapter.
    inside -= {id(each.out_proj) for each in module.modules() if hasattr(each, "conv1d") and hasattr(each, "out_proj")}
    layers, experts = [], []
    for name, each in module.named_modules():
        # Some routers are linear layers that return more than their product.
        if id(each) not in inside or _kind(name) == "router":
            continue
        if isinstance(each, torch.nn.Linear | Conv1D):
            layers.append(name)
        elif "Experts" in type(each).__name__:
            experts += [own for own, tensor in each.named_parameters(name, recurse=False) if tensor.dim() == 3]
    return layers, experts


def _kind(name: str) -> str:
    return name.rpartition(".")[2]
