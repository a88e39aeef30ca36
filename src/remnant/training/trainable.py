"""Which weights are trained (all, some blocks, or an adapter), and where they are kept."""

import re
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import torch
from transformers.pytorch_utils import Conv1D

from remnant.core.errors import InputError, RunError, first_line
from remnant.core.hashing import derive_seed
from remnant.core.runtime import Dtype, Runtime
from remnant.models.checkpoints.checkpoint import Checkpoint
from remnant.models.description import quietly
from remnant.models.local import loading
from remnant.models.local.blocks import blocks
from remnant.models.local.loading import seeded
from remnant.models.local.placement import choose_device
from remnant.settings.shared import TuningSettings
from remnant.training.process_group import ProcessGroup

Load = Callable[[Checkpoint, Runtime, torch.device, Dtype], Any]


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


def chosen_weights(module: Any, parts: Sequence[Any], pattern: str | None) -> list[torch.nn.Parameter]:
    """The weights of `parts` whose names hold the regular expression. Tied weights have each of their names."""
    inside = {id(each) for part in parts for each in part.parameters()}
    named = {name: each for name, each in module.named_parameters(remove_duplicate=False) if id(each) in inside}
    if found := [each for name, each in named.items() if re.search(pattern or "", name)]:
        return found
    kinds = {re.sub(r"\d+", "N", name): name for name in named}
    raise InputError(
        "--weights {} matches none of the model's. They are called like: {}.", pattern, ", ".join(kinds.values())
    )


class Trainable:
    """What is trained is float32: small steps vanish when added to 16-bit weights.

    Under an adapter, the other weights are in `precision`. `load` makes the model, if its weights are not to be read.
    `layers` and the pattern `weights` each narrow what is trained.
    """

    def __init__(
        self,
        start: Checkpoint,
        settings: TuningSettings,
        precision: Dtype,
        group: ProcessGroup,
        layers: Sequence[int] = (),
        load: Load | None = None,
        weights: str | None = None,
    ) -> None:
        self._weights = weights
        self._start, self._settings, self._group, self._layers = start, settings, group, layers
        self._dtype: Dtype = precision if settings.lora else "float32"
        self._load = load or plain_weights
        if group.shards:
            with group.in_turn():
                self.module = self._built("cpu")
                group.shard_weights(self.module, blocks(self.module))
        else:
            self.module = self._built(group.device or settings.device)
        self.parameters = _trained(self.module)

    @contextmanager
    def in_eval_mode(self) -> Iterator[Any]:
        try:
            yield self.module.eval()
        finally:
            self.module.train()

    def whole(self) -> Any:
        """The module to save, for the first process. All must ask, since each may hold a part of it."""
        if not self._group.shards:
            return self.module
        module = self._built("cpu") if self._group.is_main else None
        places = _trained(module) if module else []
        for number, parameter in enumerate(self.parameters):
            values = self._group.gathered(parameter.detach())
            if places:
                places[number].data = values
        return module

    def finished(self) -> Any:
        """As `whole`. Plain peft cannot find the base of an adapter on an adapter, so that one is merged."""
        module = self.whole()
        if self._group.is_main and self._settings.lora and (self._settings.merge or self._start.base):
            return loading.merged(module.float(), self._start.source)
        return module

    def _built(self, device: str | None) -> Any:
        start, settings = self._start, self._settings
        module = self._load(start, replace(settings.runtime, device=device), choose_device(device), self._dtype)
        if settings.gradient_checkpointing:
            if not module.supports_gradient_checkpointing:
                raise InputError("{} does not support --gradient-checkpointing. Leave it out.", start.source)
            # transformers is renaming this method.
            enable = getattr(module, "activation_checkpointing_enable", None) or module.gradient_checkpointing_enable
            enable({"use_reentrant": False})
        parts = [blocks(module)[number] for number in self._layers] or [module]
        if settings.lora:
            module = with_lora(module, start.source, settings.lora_rank, settings.seed, parts, settings.lora_modules)
            point_at(module, start)
        else:
            for parameter in chosen_weights(module, parts, self._weights):
                parameter.requires_grad_(True)
        return module.train()


@contextmanager
def memory_advice(source: str, settings: TuningSettings) -> Iterator[None]:
    try:
        yield
    except torch.OutOfMemoryError as error:
        unused = [name for name in ("gradient_checkpointing", "lora", "fsdp") if not getattr(settings, name)]
        flags = ", ".join(f"--{name.replace('_', '-')}" for name in unused) or "more GPUs"
        raise RunError("{} ran out of memory. Lower --batch-tokens, or use {}.", source, flags) from error


def point_at(adapted: Any, base: Checkpoint) -> None:
    """Names the adapter's base so that it is found from any folder."""
    config = adapted.peft_config["default"]
    config.base_model_name_or_path, config.revision = base.address


def plain_weights(start: Checkpoint, runtime: Runtime, device: torch.device, dtype: Dtype) -> Any:
    module = loading.merged(loading.load_module(start, runtime, device, dtype), start.source)
    if hasattr(module, "peft_config"):
        raise InputError("{} is an adapter that cannot be merged into its base. Start from that base.", start.source)
    return module


def _trained(module: Any) -> list[torch.nn.Parameter]:
    return [parameter for parameter in module.parameters() if parameter.requires_grad]
