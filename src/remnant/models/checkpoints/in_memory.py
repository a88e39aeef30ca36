"""Saving a model that a caller has loaded.

A language model is saved to a private folder, and the commands work on that. So no attack can touch the caller's
weights, and its scores are stored under the hash of its content, as any checkpoint's are.
"""

import copy
import shutil
import tempfile
from pathlib import Path
from typing import Any

from remnant.core import progress
from remnant.core.errors import InputError, RunError, first_line
from remnant.core.objects import LoadedModel, is_a
from remnant.models.checkpoints import TRAINING_RECORD_FILE
from remnant.models.description import quietly


def folder_of(model: LoadedModel) -> Path:
    """Saved on first use, so that mistakes in the rows and settings are found before gigabytes are written."""
    if model.copy is None:
        root = model.cleanup.enter_context(tempfile.TemporaryDirectory(prefix="remnant-model-"))
        model.copy = save_under(model, Path(root))
    return model.copy


def save_under(model: LoadedModel, root: Path) -> Path:
    """Returns the model's folder, which lies under `root`. An adapter's base lies beside it."""
    if model.tokenizer is None:
        raise InputError(
            "{} is a bare torch module, which only an audit of images takes. Give a language model with its "
            "tokenizer, as (model, tokenizer).",
            model,
        )
    from safetensors import SafetensorError

    progress.note("Copying {} to {}.", model, root)
    try:
        with quietly():
            _save_without_adapters(model.module, folder := root / "model")
            if is_a(model.module, "peft", "PeftModel") or _adapter_layers(model.module):
                _save_adapter(model, model.module, folder := root / "adapter", base=root / "model")
            model.tokenizer.save_pretrained(folder)
    except (OSError, SafetensorError) as error:
        raise RunError(
            "Cannot copy {} to {} ({}). Free some space, or set TMPDIR.", model, root, first_line(error)
        ) from error
    except (ValueError, TypeError, RuntimeError) as error:
        raise InputError(
            "{} cannot be saved ({}). Give the folder that it was loaded from.", model, first_line(error)
        ) from error
    return folder


def _save_without_adapters(model: Any, folder: Path) -> None:
    """From memory, even under an adapter: the base may have changed since it was loaded."""
    twin = _without_adapters(model.get_base_model() if is_a(model, "peft", "PeftModel") else model)
    # Saving writes into the config, and refuses generation settings that merely go unused, such as a temperature.
    twin.config, twin._hf_peft_config_loaded, twin.can_generate = copy.deepcopy(twin.config), False, lambda: False
    # transformers cannot undo the conversion with which it loaded quantised tensors, and there is no need to.
    twin.save_pretrained(folder, save_original_format=not getattr(twin, "is_quantized", False))
    twin.generation_config.to_json_file(folder / "generation_config.json")
    # The record names the weights that it is about, so it is not believed if they have changed in memory.
    if twin.name_or_path and (record := Path(twin.name_or_path, TRAINING_RECORD_FILE)).is_file():
        shutil.copy(record, folder)


def _without_adapters(module: Any) -> Any:
    """New modules around the same tensors. peft's own `unload` would take the adapters out of the caller's model."""
    if is_a(module, "peft.tuners.tuners_utils", "BaseTunerLayer"):
        return _without_adapters(module.get_base_layer())
    if is_a(module, "peft.utils.other", "AuxiliaryTrainingWrapper"):
        return _without_adapters(module.original_module)
    twin = object.__new__(type(module))
    children = {name: None if child is None else _without_adapters(child) for name, child in module._modules.items()}
    vars(twin).update(vars(module), _modules=children)
    return twin


def _adapter_layers(model: Any) -> list[Any]:
    return [module for module in model.modules() if is_a(module, "peft.tuners.tuners_utils", "BaseTunerLayer")]


def _save_adapter(name: str, model: Any, folder: Path, *, base: Path) -> None:
    import peft
    from safetensors.torch import save_file

    adapter = _active_adapter(name, model)
    tensors = peft.get_peft_model_state_dict(model, adapter_name=adapter, save_embedding_layers=False)
    prefix = "" if isinstance(model, peft.PeftModel) else "base_model.model."
    config = copy.deepcopy(model.peft_config[adapter])
    config.base_model_name_or_path, config.revision, config.inference_mode = str(base), None, True
    config.save_pretrained(folder)
    copies = {prefix + key: tensor.detach().to("cpu", copy=True).contiguous() for key, tensor in tensors.items()}
    save_file(copies, folder / "adapter_model.safetensors", metadata={"format": "pt"})


def _active_adapter(name: str, model: Any) -> str:
    """Refuses each state that saving would lose, since the copy would then be another model than the caller's."""
    is_wrapped, layers = is_a(model, "peft", "PeftModel"), _adapter_layers(model)
    if not is_wrapped and not getattr(model, "_hf_peft_config_loaded", False):
        raise InputError(
            "{} holds the layers of an adapter, which peft adds to a base model in place. Give the PeftModel for the "
            "model with its adapter, or load the base again for the model without.",
            name,
        )
    active = model.active_adapters if is_wrapped else model.active_adapters()
    if len(active) != 1 or any(layer.merged or layer.disable_adapters for layer in layers):
        raise InputError(
            "{} must have one active adapter, which is neither merged nor disabled. Choose one with set_adapter(), or "
            "give the result of merge_and_unload().",
            name,
        )
    start = getattr(model.peft_config[active[0]], "init_lora_weights", True)
    if isinstance(start, str) and start.lower().startswith(("pissa", "olora", "corda", "loftq", "lora_ga")):
        raise InputError(
            "The adapter of {} was started with '{}', which changes the base model's weights too. Save it with "
            "save_pretrained, and give its folder.",
            name,
            start,
        )
    return active[0]
