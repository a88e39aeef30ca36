"""Putting a saved adapter on its base, as that base was when the adapter was trained."""

import re
from pathlib import Path
from typing import Any

import torch

from remnant.core.errors import InputError
from remnant.models.checkpoints.checkpoint import Checkpoint
from remnant.models.checkpoints.tensor_bytes import is_pickle, spans_of
from remnant.models.local.quantised import expand

# peft saves these whole when the vocabulary was resized. Each has a row for every token.
_EMBEDDINGS = re.compile(
    r"\.(embed_tokens|embed_in|embed_out|wte|(word_|tok_)?embeddings|lm_head)(\.token_adapter)?(\.base_layer)?\.weight$"
)
_OF_A_VISION_MODEL = re.compile(r"\.(language_model|visual|vision_\w+)\.")


def resized_vocabulary(checkpoint: Checkpoint) -> int | None:
    """The number of tokens, if an adapter sets it. Otherwise the config's holds."""
    if checkpoint.base is None:
        return checkpoint.borrowed_vocabulary
    saved = [shape[0] for name, shape in _shapes(checkpoint.weights[0]).items() if _EMBEDDINGS.search(name)]
    return max(saved, default=None) or resized_vocabulary(checkpoint.base)


def is_of_a_vision_model(checkpoint: Checkpoint) -> bool:
    """Whether it was made on a whole model of images and text, whose layers have other names than its text part's."""
    return checkpoint.base is not None and any(map(_OF_A_VISION_MODEL.search, _shapes(checkpoint.weights[0])))


def grow_vocabulary(module: Any, size: int, *, filler: float | None = None) -> None:
    """A new token gets the mean of the known ones, or the `filler`."""
    known = len(module.get_input_embeddings().weight)
    # The random start of the new rows is replaced, and must not use up the caller's random numbers.
    with torch.random.fork_rng([module.device] if module.device.type == "cuda" else []), torch.no_grad():
        module.resize_token_embeddings(size, mean_resizing=False)
        for layer in (module.get_input_embeddings(), module.get_output_embeddings()):
            for tensor in layer.parameters():
                tensor[known:] = tensor[:known].mean(0) if filler is None else filler


def load_adapter(checkpoint: Checkpoint, base: Any) -> Any:
    import peft

    known, size = len(base.get_input_embeddings().weight), resized_vocabulary(checkpoint)
    if size not in (None, known):
        grow_vocabulary(base, size, filler=torch.nan)
    # PiSSA and its like rewrite the base's weights as they load.
    if isinstance(checkpoint.settings.get("init_lora_weights"), str):
        expand(base)
    module = peft.PeftModel.from_pretrained(base, checkpoint.folder)
    _check_all_loaded(checkpoint, module)
    if size is not None and size > known:
        _check_new_tokens(checkpoint, module, known, size)
    return module


def _check_all_loaded(checkpoint: Checkpoint, module: Any) -> None:
    """peft skips tensors whose names do not match, leaving an adapter that changes nothing.

    It also renames those of older versions of transformers, so only loading them again shows which ones found a place.
    """
    import peft

    report = peft.set_peft_model_state_dict(module, peft.load_peft_weights(str(checkpoint.folder), device="cpu"))
    needed = peft.get_peft_model_state_dict(module, save_embedding_layers=False)
    missing = {name.replace(".default", "") for name in report.missing_keys} & set(needed)
    # peft saves trained embeddings twice, the second time under a name that it cannot load.
    unused = [name for name in report.unexpected_keys if name not in needed and ".modules_to_save." not in name]
    if wrong := sorted(missing) + sorted(unused):
        raise InputError(
            "The weights of the adapter {} did not load: {} tensors do not match its base model, such as {}. Check "
            "base_model_name_or_path and target_modules in its adapter_config.json, or save it again.",
            checkpoint.source,
            len(wrong),
            wrong[0],
        )


@torch.no_grad()
def _check_new_tokens(checkpoint: Checkpoint, module: Any, known: int, size: int) -> None:
    """Rows that the adapter did not fill are still not numbers. With random ones, it would be another model."""
    inputs, outputs = module.get_input_embeddings(), module.get_output_embeddings()
    embedded = inputs(torch.arange(known, size, device=module.device))
    if embedded.isnan().any() or outputs(embedded[:1].to(outputs.weight)).isnan().any():
        raise InputError(
            "The adapter {} adds tokens to its base model, but lacks their rows of the embeddings or of the output "
            "layer. Save it again with save_embedding_layers=True.",
            checkpoint.source,
        )


def _shapes(path: Path) -> dict[str, tuple[int, ...]]:
    if is_pickle(path):
        return {name: each.shape for name, each in torch.load(path, map_location="meta", weights_only=True).items()}
    return {span.name: span.shape for span in spans_of(path)}
