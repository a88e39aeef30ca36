"""Which weights are trained: all, some blocks, or an adapter."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch

from remnant.core.errors import InputError, first_line
from remnant.core.hashing import derive_seed
from remnant.models.local import loading
from remnant.models.local.blocks import blocks
from remnant.models.local.loading import seeded
from remnant.models.local.model import LocalModel
from remnant.training.unlearning.settings import UnlearnSettings


class Trainable:
    """The weights being unlearned. What is trained is float32: small steps vanish when added to 16-bit weights."""

    def __init__(self, start: LocalModel, settings: UnlearnSettings) -> None:
        self.start, self.settings = start, settings
        dtype = start.dtype if settings.lora else "float32"
        module = loading.merged(loading.load_module(start.checkpoint, start.runtime, start.device, dtype), start.source)
        if hasattr(module, "peft_config"):
            raise InputError(f"{start.source} is an adapter that cannot be merged into its base. Unlearn that base.")
        if settings.gradient_checkpointing:
            if not module.supports_gradient_checkpointing:
                raise InputError(f"{start.source} does not support --gradient-checkpointing. Leave it out.")
            # transformers is renaming this method.
            enable = getattr(module, "activation_checkpointing_enable", None) or module.gradient_checkpointing_enable
            enable({"use_reentrant": False})
        parts = [blocks(module)[number] for number in settings.layers] or [module]
        if settings.lora:
            module = self._adapted(module, parts)
        else:
            for part in parts:
                part.requires_grad_(True)
        self.module = module.train()
        self.parameters = [parameter for parameter in module.parameters() if parameter.requires_grad]

    @contextmanager
    def original(self) -> Iterator[Any]:
        """The model from before unlearning: this one with its adapter off, or else a second copy, loaded on use."""
        if self.settings.lora:
            with self.in_eval_mode(), self.module.disable_adapter():
                yield self.module
            return
        # Loading must not use up random numbers, or a resumed run would differ from an unbroken one.
        with seeded(0, self.start.device):
            module = self.start.module
        yield module

    @contextmanager
    def in_eval_mode(self) -> Iterator[Any]:
        try:
            yield self.module.eval()
        finally:
            self.module.train()

    def finished(self) -> Any:
        """The module to save. Plain peft cannot find the base of an adapter on an adapter, so that one is merged."""
        self.start.release()
        if self.settings.lora and (self.settings.merge or self.start.checkpoint.base):
            return loading.merged(self.module.float(), self.start.source)
        return self.module

    def _adapted(self, module: Any, parts: list[Any]) -> Any:
        import peft
        from transformers.pytorch_utils import Conv1D

        settings = self.settings
        inside = {id(each) for part in parts for each in part.modules()} - {id(module.get_output_embeddings())}
        linear = [
            name
            for name, each in module.named_modules()
            if id(each) in inside and isinstance(each, torch.nn.Linear | Conv1D)
        ]
        kinds = sorted({name.rpartition(".")[2] for name in linear})
        if unknown := sorted(set(settings.lora_modules) - set(kinds)):
            raise InputError(
                f"{self.start.source} has no module '{unknown[0]}'. Give --lora-modules some of: {', '.join(kinds)}."
            )
        names = [name for name in linear if name.rpartition(".")[2] in (settings.lora_modules or kinds)]
        config = peft.LoraConfig(
            r=settings.lora_rank, lora_alpha=2 * settings.lora_rank, target_modules=names, task_type="CAUSAL_LM"
        )
        try:
            with loading.quietly(), seeded(derive_seed(settings.seed, "lora"), self.start.device):
                adapted = peft.get_peft_model(module, config, autocast_adapter_dtype=True)
        except ValueError as error:
            raise InputError(
                f"LoRA does not fit {self.start.source} ({first_line(error)}). Give --lora-modules."
            ) from error
        point_at(adapted, self.start)
        return adapted


def point_at(adapted: Any, base: LocalModel) -> None:
    """Names the adapter's base so that it is found from any folder."""
    config = adapted.peft_config["default"]
    config.base_model_name_or_path, config.revision = base.checkpoint.address
