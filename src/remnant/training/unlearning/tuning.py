"""Which weights are trained: all, some blocks, or an adapter."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from remnant.core.errors import InputError
from remnant.models.local import loading
from remnant.models.local.blocks import blocks
from remnant.models.local.loading import seeded
from remnant.models.local.model import LocalModel
from remnant.training.lora import with_lora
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
            module = with_lora(module, start.source, settings.lora_rank, settings.seed, parts, settings.lora_modules)
            point_at(module, start)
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


def point_at(adapted: Any, base: LocalModel) -> None:
    """Names the adapter's base so that it is found from any folder."""
    config = adapted.peft_config["default"]
    config.base_model_name_or_path, config.revision = base.checkpoint.address
