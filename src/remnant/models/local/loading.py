"""Turning a checkpoint into a tokenizer and a module, and refusing one that loads only in part."""

import re
import tempfile
import warnings
import weakref
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import date
from functools import partial
from pathlib import Path
from typing import Any

import torch
import transformers

from remnant.core.errors import InputError, OutOfMemory, RemnantError, RunError, first_line, is_out_of_memory
from remnant.core.messages import as_ours
from remnant.core.runtime import Dtype, Runtime, Tokenising
from remnant.models.checkpoints.checkpoint import Checkpoint, check_gathered
from remnant.models.checkpoints.tensor_bytes import is_pickle, spans_of
from remnant.models.description import quietly
from remnant.models.local import quantised
from remnant.models.local.blocks import steer
from remnant.models.local.encoder import CompatibleEncoder, Encoder
from remnant.models.local.placement import CPU, is_spread, room, spread
from remnant.models.local.quantised import expand

# peft saves these whole when the vocabulary was resized. Each has a row for every token.
_EMBEDDINGS = re.compile(
    r"\.(embed_tokens|embed_in|embed_out|wte|(word_|tok_)?embeddings|lm_head)(\.token_adapter)?(\.base_layer)?\.weight$"
)
_OF_A_VISION_MODEL = re.compile(r"\.(language_model|visual|vision_\w+)\.")
_CONTEXT_SETTINGS = ("max_position_embeddings", "n_positions", "max_seq_len", "seq_length")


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


@contextmanager
def loading(source: str, what: str, kind: str = "causal language model") -> Iterator[None]:
    try:
        with quietly():
            yield
    except RemnantError:
        raise
    except Exception as error:  # a bad checkpoint surfaces as almost any kind of error
        if is_out_of_memory(error):
            raise OutOfMemory("{} does not fit in memory. Free some, or use a larger device.", source) from error
        if "trust_remote_code" in str(error):
            raise InputError(
                "{} needs to run its own code. If you trust it, add --trust-remote-code.", source
            ) from error
        raise InputError(
            "Cannot load the {} of {} ({}). Check that it is a complete {} that transformers can load.",
            as_ours(what),
            source,
            _cause(error),
            as_ours(kind),
        ) from error


def _cause(error: Exception) -> str:
    """torch puts it on the line after a heading, and transformers in a report that `quietly` hides."""
    heading, _, rest = str(error).strip().partition("\n")
    if "`CONVERSION` entries" in heading:
        return "tensors that belong together, such as those of its experts, are missing or differ in shape"
    return first_line(ValueError(rest) if heading.endswith(":") and rest else error)


def load_config(checkpoint: Checkpoint, runtime: Runtime) -> Any:
    with loading(checkpoint.source, "config"):
        config = transformers.AutoConfig.from_pretrained(
            checkpoint.root.folder, trust_remote_code=runtime.trust_remote_code
        )
    # transformers would wrap an encoder as a "causal" model that reads the very answer it is scored on.
    encoder_only = type(config) in transformers.MODEL_FOR_MASKED_LM_MAPPING and not getattr(config, "is_decoder", False)
    if encoder_only or getattr(config, "is_encoder_decoder", False):
        raise InputError("{} is a {} model. Give a causal language model.", checkpoint.source, config.model_type)
    with loading(checkpoint.source, "weights"):
        check_gathered(checkpoint)
        quantised.check_runnable(config, checkpoint.source)
        if size := resized_vocabulary(checkpoint):
            text = config.get_text_config()
            text.vocab_size = size if checkpoint.base else max(size, text.vocab_size)
    return config


def load_tokenizer(checkpoint: Checkpoint, runtime: Runtime) -> Any:
    missing = InputError("{} has no tokenizer. Give the one it was trained with, as --tokenizer.", checkpoint.source)
    if checkpoint.tokenizer_folder is None:
        raise missing
    with loading(checkpoint.source, "tokenizer"):
        tokenizer = transformers.AutoTokenizer.from_pretrained(
            checkpoint.tokenizer_folder,
            trust_remote_code=runtime.trust_remote_code,
            # Where mistral-common is installed it would take over, and it has no offsets and no chat template.
            mistral_format=False,
        )
    # Without its vocabulary file, a tokenizer loads all the same and knows only its special tokens.
    if len(tokenizer) <= len(tokenizer.added_tokens_decoder) + 1:
        raise missing
    return tokenizer


def make_encoder(
    checkpoint: Checkpoint, config: Any, tokenizer: Any, runtime: Runtime, day: date | None = None
) -> Encoder:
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
        day=day,
        instruction=checkpoint.wrapper.instruction if checkpoint.wrapper else None,
        blocks=checkpoint.wrapper.blocks if checkpoint.wrapper else None,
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
        # Layers that are changed after loading must all be in memory first.
        is_packed = quantised.method_of(load_config(checkpoint, runtime)) == quantised.BITSANDBYTES
        if offload and not (checkpoint.base or checkpoint.borrowed_vocabulary or is_packed):
            places = {"device_map": "auto", "max_memory": room(runtime.device), "offload_folder": folder.name}
            module = _load(checkpoint, runtime, dtype, places)
        else:
            module = _load(checkpoint, runtime, dtype, {"device_map": CPU})
            spread(module, runtime.device, folder.name if offload else None)
        weakref.finalize(module, folder.cleanup)
        return module


def _load(checkpoint: Checkpoint, runtime: Runtime, dtype: Dtype, places: dict[str, Any]) -> Any:
    module = _load_stack(checkpoint, runtime, dtype, places, _model_class(checkpoint, runtime))
    _check_numbers(module, checkpoint.source, dtype)
    if checkpoint.wrapper is not None:
        steer(module, checkpoint.wrapper.steering)
    return module.requires_grad_(False).eval()


def load_outline(checkpoint: Checkpoint, runtime: Runtime) -> Any:
    """The model's layers with no weights in them, which takes no memory."""
    config = load_config(checkpoint, runtime)
    with loading(checkpoint.source, "config"), torch.device("meta"):
        return _model_class(checkpoint, runtime).from_config(config, trust_remote_code=runtime.trust_remote_code)


def merged(module: Any, source: str, inspect: Callable[[Any], None] | None = None) -> Any:
    """A quantised or adapted model as plain weights. A learned prompt cannot be merged, and stays on.

    Rounding to 16 bits can swallow an adapter's change, and a whole model in float32 may not fit the device. So
    `inspect` is shown the adapted layers in float32, one at a time.
    """
    quantised.check_expandable(module.config, source)
    quantised.expand(module)
    if not hasattr(module, "peft_config") or not hasattr(module, "merge_and_unload"):
        return module
    with loading(source, "adapter"):
        if inspect is not None:
            _merge_one_by_one(module, inspect)
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", ".*already merged")
            plain = module.merge_and_unload()
    vars(plain).pop("peft_config", None)
    return plain


def _merge_one_by_one(module: Any, inspect: Callable[[Any], None]) -> None:
    from peft.tuners.tuners_utils import BaseTunerLayer

    for layer in module.children():
        if not isinstance(layer, BaseTunerLayer):
            _merge_one_by_one(layer, inspect)
            continue
        whole: Any = layer
        dtype = next(whole.get_base_layer().parameters()).dtype
        for each in whole.float().modules():
            if isinstance(each, BaseTunerLayer):
                each.merge()
        inspect(whole.get_base_layer())
        whole.to(dtype)


def _model_class(checkpoint: Checkpoint, runtime: Runtime) -> Any:
    """Of a model of images and text, only the text part is loaded, if it has a class and the adapters fit it."""
    kind = type(load_config(checkpoint, runtime))
    if kind in transformers.MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING and (
        kind not in transformers.MODEL_FOR_CAUSAL_LM_MAPPING or is_of_a_vision_model(checkpoint)
    ):
        return transformers.AutoModelForImageTextToText
    return transformers.AutoModelForCausalLM


def _load_stack(checkpoint: Checkpoint, runtime: Runtime, dtype: Dtype, places: dict[str, Any], kind: Any) -> Any:
    with loading(checkpoint.source, "weights"):
        if checkpoint.base is None:
            return _load_whole(checkpoint, runtime, dtype, places, kind)
        base = _load_stack(checkpoint.base, runtime, dtype, places, kind)
        return load_adapter(checkpoint, merged(base, checkpoint.source) if checkpoint.base.base else base)


def _load_whole(checkpoint: Checkpoint, runtime: Runtime, dtype: Dtype, places: dict[str, Any], kind: Any) -> Any:
    config = load_config(checkpoint, runtime)
    module, report = kind.from_pretrained(
        checkpoint.folder,
        dtype=getattr(torch, dtype),
        trust_remote_code=runtime.trust_remote_code,
        use_safetensors=checkpoint.weights[0].suffix == ".safetensors",
        output_loading_info=True,
        # Its own error would point to a report that is not shown.
        ignore_mismatched_sizes=True,
        **places,
        **quantised.loading_options(config),
    )
    _check_report(checkpoint.source, module, report)
    if quantised.method_of(config) == quantised.BITSANDBYTES:
        quantised.replace_kernels(module, getattr(torch, dtype))
    if (checkpoint.borrowed_vocabulary or 0) > len(module.get_input_embeddings().weight):
        grow_vocabulary(module, config.get_text_config().vocab_size)
    return module


def _check_report(source: str, module: Any, report: dict[str, Any]) -> None:
    # Missing tensors are filled with noise, and a model full of noise looks as if it had forgotten.
    if absent := sorted(report["missing_keys"]):
        raise InputError(
            "{} lacks {} of its tensors, such as {}. Copy or save it again.", source, len(absent), absent[0]
        )
    if misfits := sorted(report["mismatched_keys"]):
        name, saved, expected = misfits[0]
        raise InputError(
            "{} has {} tensors that do not fit its config, such as {}, whose shape is {} in place of {}. Save it "
            "again, with the config that it was trained with.",
            source,
            len(misfits),
            name,
            list(saved),
            list(expected),
        )
    # Likewise a config that leaves out some of the layers in the file.
    shapes = {_without_numbers(name) for name in module.state_dict()}
    if unused := sorted(name for name in report["unexpected_keys"] if _without_numbers(name) in shapes):
        raise InputError("{} has tensors that its config leaves out, such as {}. Mend it.", source, unused[0])


def _without_numbers(name: str) -> str:
    return ".".join(part for part in name.split(".") if not part.isdigit())


def _check_numbers(module: Any, source: str, dtype: Dtype) -> None:
    """Found later, such weights would pass for a learning rate that is too high. A bias of minus infinity is a ban."""
    for name, tensor in module.named_parameters():
        # An offloaded tensor has no values here, and peft never runs the module that it keeps a trained copy of.
        if tensor.is_meta or tensor.element_size() == 1 or not tensor.numel() or ".original_module." in name:
            continue
        if not (highest := tensor.detach().max()) < torch.inf:
            if dtype == "float16" and highest.isinf():
                raise RunError(
                    "{} has weights that are too large for float16. Use --dtype bfloat16 or float32.", source
                )
            raise InputError(
                "{} has weights that are not numbers, such as {}. Check the run that made it.", source, name
            )


@contextmanager
def seeded(seed: int, device: torch.device) -> Iterator[None]:
    """Seeds torch's generators, and gives the caller's state back afterwards."""
    with torch.random.fork_rng([] if device.type == "cpu" else [device], device_type=device.type):
        torch.default_generator.manual_seed(seed)
        if device.type != "cpu":
            torch.manual_seed(seed)
        yield
