"""Turning a checkpoint into a tokenizer and a module, and refusing one that loads only in part."""

import logging
import tempfile
import warnings
import weakref
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import torch
import transformers

from remnant.core.errors import InputError, RemnantError, RunError, first_line, is_out_of_memory
from remnant.core.runtime import Dtype, Runtime, Tokenising
from remnant.models.checkpoints.checkpoint import Checkpoint
from remnant.models.local.blocks import steer
from remnant.models.local.compatible_encoder import CompatibleEncoder
from remnant.models.local.encoder import Encoder
from remnant.models.local.placement import CPU, is_spread, room, spread

_CONTEXT_SETTINGS = ("max_position_embeddings", "n_positions", "max_seq_len", "seq_length")


@contextmanager
def quietly() -> Iterator[None]:
    """Silences warnings and progress bars. The few warnings that matter are checked for here, and raised."""
    log = transformers.utils.logging
    verbosity, bars = log.get_verbosity(), log.is_progress_bar_enabled()
    log.set_verbosity(logging.CRITICAL)
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            log.disable_progress_bar()
            try:
                yield
            finally:
                if bars:
                    log.enable_progress_bar()
    finally:
        log.set_verbosity(verbosity)


@contextmanager
def loading(source: str, what: str, kind: str = "causal language model") -> Iterator[None]:
    try:
        with quietly():
            yield
    except RemnantError:
        raise
    except Exception as error:  # a bad checkpoint surfaces as almost any kind of error
        if is_out_of_memory(error):
            raise RunError(f"{source} does not fit in memory. Try --dtype bfloat16, or a larger device.") from error
        if "trust_remote_code" in str(error):
            raise InputError(
                f"{source} needs to run its own code. If you trust it, add --trust-remote-code."
            ) from error
        raise InputError(
            f"Cannot load the {what} of {source} ({first_line(error)}). "
            f"Check that it is a complete {kind} that transformers can load."
        ) from error


def load_config(checkpoint: Checkpoint, runtime: Runtime) -> Any:
    with loading(checkpoint.source, "config"):
        config = transformers.AutoConfig.from_pretrained(
            checkpoint.root.folder, trust_remote_code=runtime.trust_remote_code
        )
    # transformers would wrap an encoder as a "causal" model that reads the very answer it is scored on.
    encoder_only = type(config) in transformers.MODEL_FOR_MASKED_LM_MAPPING and not getattr(config, "is_decoder", False)
    if encoder_only or getattr(config, "is_encoder_decoder", False):
        raise InputError(f"{checkpoint.source} is a {config.model_type} model. Give a causal language model.")
    return config


def load_tokenizer(checkpoint: Checkpoint, runtime: Runtime) -> Any:
    missing = InputError(f"{checkpoint.source} has no tokenizer. Save the one it was trained with beside it.")
    if checkpoint.tokenizer_folder is None:
        raise missing
    with loading(checkpoint.source, "tokenizer"):
        tokenizer = transformers.AutoTokenizer.from_pretrained(
            checkpoint.tokenizer_folder, trust_remote_code=runtime.trust_remote_code
        )
    # Without its vocabulary file, a tokenizer loads all the same and knows only its special tokens.
    if len(tokenizer) <= len(tokenizer.added_tokens_decoder) + 1:
        raise missing
    return tokenizer


def make_encoder(checkpoint: Checkpoint, config: Any, tokenizer: Any, runtime: Runtime) -> Encoder:
    limits = (getattr(config.get_text_config(), name, None) for name in _CONTEXT_SETTINGS)
    ends = checkpoint.generation_settings.get("eos_token_id")
    ends = ends if isinstance(ends, list) else [ends]
    kind = Encoder if runtime.tokenising == Tokenising() else partial(CompatibleEncoder, runtime.tokenising)
    return kind(
        tokenizer,
        checkpoint.source,
        context=next((limit for limit in limits if isinstance(limit, int) and limit > 0), None),
        system_prompt=runtime.system_prompt,
        prompt_template=runtime.prompt_template,
        template_options=runtime.template_options,
        instruction=checkpoint.wrapper.instruction if checkpoint.wrapper else None,
        # A config's default end token can be an ordinary word of the tokenizer that it is used with.
        end_tokens=[token for token in ends if token in tokenizer.added_tokens_decoder],
    )


def load_module(
    checkpoint: Checkpoint, runtime: Runtime, device: torch.device, dtype: Dtype, *, offload: bool = False
) -> Any:
    """With `offload`, which is for inference alone, what does not fit the devices is brought to them in parts."""
    with loading(checkpoint.source, "weights"):
        if not is_spread(runtime.device):
            return _load(checkpoint, runtime, dtype, {"device_map": device})
        folder = tempfile.TemporaryDirectory(prefix="remnant-offload-")
        if offload and checkpoint.base is None:
            places = {"device_map": "auto", "max_memory": room(runtime.device), "offload_folder": folder.name}
            module = _load(checkpoint, runtime, dtype, places)
        else:
            module = _load(checkpoint, runtime, dtype, {"device_map": CPU})
            spread(module, runtime.device, folder.name if offload else None)
        weakref.finalize(module, folder.cleanup)
        return module


def _load(checkpoint: Checkpoint, runtime: Runtime, dtype: Dtype, places: dict[str, Any]) -> Any:
    with loading(checkpoint.source, "weights"):
        if checkpoint.base is None:
            module = _load_whole(checkpoint, runtime, dtype, places)
        else:
            module = _load_adapter(checkpoint, _load(checkpoint.base, runtime, dtype, places))
        if checkpoint.wrapper is not None:
            steer(module, checkpoint.wrapper.steering)
        return module.requires_grad_(False).eval()


def merged(module: Any, source: str) -> Any:
    """An adapted model as plain weights. Any other model, and a learned prompt, is returned as it is."""
    if not hasattr(module, "peft_config") or not hasattr(module, "merge_and_unload"):
        return module
    with loading(source, "adapter"):
        plain = module.merge_and_unload()
    vars(plain).pop("peft_config", None)
    return plain


def _load_whole(checkpoint: Checkpoint, runtime: Runtime, dtype: Dtype, places: dict[str, Any]) -> Any:
    module, report = transformers.AutoModelForCausalLM.from_pretrained(
        checkpoint.folder,
        dtype=getattr(torch, dtype),
        trust_remote_code=runtime.trust_remote_code,
        use_safetensors=checkpoint.weights[0].suffix == ".safetensors",
        output_loading_info=True,
        **places,
    )
    # Missing tensors are filled with noise, and a model full of noise looks as if it had forgotten.
    absent = sorted(map(str, [*report["missing_keys"], *report.get("mismatched_keys", ())]))
    if absent:
        raise InputError(
            f"{checkpoint.source} lacks {len(absent)} of its tensors, such as {absent[0]}. Copy or save it again."
        )
    # Likewise a config that leaves out some of the layers in the file.
    shapes = {_without_numbers(name) for name in module.state_dict()}
    unused = sorted(name for name in report["unexpected_keys"] if _without_numbers(name) in shapes)
    if unused:
        raise InputError(f"{checkpoint.source} has tensors that its config leaves out, such as {unused[0]}. Mend it.")
    return module


def _without_numbers(name: str) -> str:
    return ".".join(part for part in name.split(".") if not part.isdigit())


def _load_adapter(checkpoint: Checkpoint, base: Any) -> Any:
    import peft

    module = peft.PeftModel.from_pretrained(merged(base, checkpoint.source), checkpoint.folder)
    # peft skips tensors whose names do not match, leaving an adapter that changes nothing.
    saved = set(peft.load_peft_weights(str(checkpoint.folder), device="cpu"))
    needed = set(peft.get_peft_model_state_dict(module, save_embedding_layers=False))
    accepted = needed | set(module.state_dict())
    if wrong := sorted((needed - saved) | (saved - accepted)):
        raise InputError(
            f"The weights of the adapter {checkpoint.source} did not load: {len(wrong)} tensors do not match "
            f"its base model, such as {wrong[0]}. Check base_model_name_or_path and target_modules in "
            "its adapter_config.json, or save it again."
        )
    return module


@contextmanager
def seeded(seed: int, device: torch.device) -> Iterator[None]:
    """Seeds torch's generators, and gives the caller's state back afterwards."""
    with torch.random.fork_rng([] if device.type == "cpu" else [device], device_type=device.type):
        torch.default_generator.manual_seed(seed)
        if device.type != "cpu":
            torch.manual_seed(seed)
        yield
