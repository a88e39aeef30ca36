"""Quantised checkpoints. They are run as the floating-point weights that their codes stand for.

The quantisers' own kernels would not do. Most have no gradient, int8's makes a row's score depend on the other rows of
its batch, and merging an adapter into codes would round most of it away.
"""

import json
from typing import Any

import torch
import transformers
from torch import Tensor
from transformers.quantizers import AutoHfQuantizer

from remnant.core.errors import InputError, first_line, import_extra

BITSANDBYTES = "bitsandbytes"
# transformers expands these as it loads them.
EXPANDED_ON_LOADING = {"mxfp4": transformers.Mxfp4Config, "fp8": transformers.FineGrainedFP8Config}
_WAYS_OUT = "Give the model as it was before quantising, or serve it and give the server's address."


def method_of(config: Any) -> str | None:
    if not (settings := _settings(config)):
        return None
    # Early checkpoints of bitsandbytes name no method.
    is_bitsandbytes = settings.get("load_in_4bit") or settings.get("load_in_8bit")
    return BITSANDBYTES if is_bitsandbytes else str(settings.get("quant_method", "an unnamed method"))


def check_runnable(config: Any, source: str) -> None:
    """transformers would take the codes of a method that it does not know for plain weights."""
    method = method_of(config)
    if method == BITSANDBYTES:
        import_extra("bitsandbytes", "quantised", f"The quantised model {source}")
    elif method is not None and method not in EXPANDED_ON_LOADING:
        try:
            AutoHfQuantizer.from_config(dict(_settings(config)), pre_quantized=True).validate_environment(
                device_map=None, weights_only=True
            )
        except Exception as error:  # each quantiser complains in its own way
            raise InputError(
                "{} is quantised with {}, which cannot run here ({}). {}", source, method, first_line(error), _WAYS_OUT
            ) from error


def check_expandable(config: Any, source: str) -> None:
    if (method := method_of(config)) not in (None, BITSANDBYTES, *EXPANDED_ON_LOADING):
        raise InputError(
            "{} is quantised with {}, whose weights cannot be attacked or trained. It can be scanned, and audited "
            "with --claim suppression. For anything else, give the model as it was before quantising.",
            source,
            method,
        )


def loading_options(config: Any) -> dict[str, Any]:
    settings = EXPANDED_ON_LOADING.get(method_of(config) or "")
    return {"quantization_config": settings(dequantize=True)} if settings else {}


class PackedLinear(torch.nn.Linear):
    """Holds only the codes of a layer of bitsandbytes, and expands them each time that it is used."""

    codes: Tensor

    def __init__(self, layer: Any, dtype: torch.dtype) -> None:
        torch.nn.Module.__init__(self)
        self.in_features, self.out_features, self.bias = layer.in_features, layer.out_features, layer.bias
        self._dtype, self._blocks = dtype, getattr(layer.weight, "quant_state", None)
        codes = layer.weight.data
        if self._blocks is None:
            self.register_buffer("scales", layer.weight.SCB, persistent=False)
        else:
            # FSDP has them stored as floats, which a change of precision would round.
            codes = codes.view(torch.uint8).reshape(-1, 1)
        self.register_buffer("codes", codes, persistent=False)

    @property
    def weight(self) -> Tensor:  # type: ignore[override]
        from bitsandbytes import functional

        if self._blocks is None:
            return functional.int8_vectorwise_dequant(self.codes, self.scales).to(self._dtype)
        self._blocks.to(self.codes.device)
        return functional.dequantize_4bit(self.codes, self._blocks).to(self._dtype)


def replace_kernels(module: Any, dtype: torch.dtype) -> None:
    """Makes a model that bitsandbytes loaded an ordinary one, in no more memory than it took."""
    from bitsandbytes import nn

    for name in [name for name, layer in module.named_modules() if isinstance(layer, nn.Linear4bit | nn.Linear8bitLt)]:
        module.set_submodule(name, PackedLinear(module.get_submodule(name), dtype))
    module.hf_quantizer.remove_quantization_config(module)
    # peft and transformers go by these to choose bitsandbytes' layers.
    for flag in ("is_loaded_in_4bit", "is_loaded_in_8bit"):
        vars(module).pop(flag, None)


def expand(module: Any) -> None:
    """Turns every packed layer into a plain one, whose weights can be changed."""
    for name in [name for name, layer in module.named_modules() if isinstance(layer, PackedLinear)]:
        layer = module.get_submodule(name)
        plain = torch.nn.Linear(layer.in_features, layer.out_features, bias=False, device="meta")
        plain.weight, plain.bias = torch.nn.Parameter(layer.weight, requires_grad=False), layer.bias
        module.set_submodule(name, plain.train(layer.training))


def _settings(config: Any) -> dict[str, Any]:
    """A config holds a dict, which loading the weights turns into an object."""
    found = (getattr(each, "quantization_config", None) for each in (config, config.get_text_config()))
    settings: Any = next(filter(None, found), {})
    return settings if isinstance(settings, dict) else json.loads(settings.to_json_string(use_diff=False))
