"""A model between the original and an unlearned one, at any alpha, without a third copy of the weights."""

from typing import Any

import torch
from torch import Tensor
from torch.nn.utils import parametrize

from remnant.core.errors import InputError
from remnant.models.local import loading
from remnant.models.local.model import LocalModel
from remnant.training.trainable import point_at


class Mixture:
    """`module` computes with (1 - alpha) × original + alpha × candidate. Each tensor is mixed as it is used."""

    def __init__(self, original: LocalModel, candidate: LocalModel) -> None:
        self.alpha = 0.0
        if _is_plain_lora_on(candidate, original):
            self.module = _load(candidate)
            point_at(self.module, original.checkpoint)
            # An adapter adds B·A, so mixing it is scaling B, from zero.
            ends = {name: each.detach().clone() for name, each in self.module.named_parameters() if ".lora_B." in name}
            for name in ends:
                self.module.get_parameter(name).zero_()
        else:
            self.module, other = (loading.merged(_load(model), model.source) for model in (original, candidate))
            ends = _matched(self.module, other, candidate.source)
        if not all(bool(end.isfinite().all()) for end in ends.values()):
            raise InputError(
                "{} has weights that are not numbers, so no mixture has any. Unlearn more gently.", candidate.source
            )
        self._pairs = {
            id(start := self.module.get_parameter(name)): (start, end.detach()) for name, end in ends.items()
        }
        # Tied weights have several owners.
        self._owners = [
            (part, name, self._pairs[id(each)][1])
            for part in self.module.modules()
            for name, each in part.named_parameters(recurse=False)
            if id(each) in self._pairs
        ]
        for part, name, end in self._owners:
            parametrize.register_parametrization(part, name, _Between(self, end), unsafe=True)

    def fixed(self, alpha: float) -> Any:
        """A plain module at `alpha`. This uses the mixture up."""
        for part, name, _ in self._owners:
            parametrize.remove_parametrizations(part, name, leave_parametrized=False)
        for start, end in self._pairs.values():
            start.lerp_(end, alpha)
        self._pairs, self._owners = {}, []
        return self.module


class _Between(torch.nn.Module):
    def __init__(self, mixture: Mixture, end: Tensor) -> None:
        super().__init__()
        self._mixture, self._end = mixture, end

    def forward(self, start: Tensor) -> Tensor:
        return start.lerp(self._end, self._mixture.alpha)


def _load(model: LocalModel) -> Any:
    model.release()
    return loading.load_module(model.checkpoint, model.runtime, model.device, model.dtype)


def _is_plain_lora_on(candidate: LocalModel, original: LocalModel) -> bool:
    from safetensors import safe_open

    from remnant.models.checkpoints.checkpoint import weights_fingerprint

    adapter, base = candidate.checkpoint, candidate.checkpoint.base
    if base is None or base.base is not None or adapter.weights[0].suffix != ".safetensors":
        return False
    with safe_open(adapter.weights[0], "pt") as file:
        plain = all(name.endswith((".lora_A.weight", ".lora_B.weight")) for name in list(file.keys()))
    # Other initialisations, such as PiSSA, change the base's weights as the adapter loads.
    plain &= adapter.settings.get("init_lora_weights", True) in (True, False, "gaussian")
    return plain and weights_fingerprint(base, original.store) == original.weights_hash


def _matched(module: Any, other: Any, source: str) -> dict[str, Tensor]:
    if hasattr(module, "peft_config") or hasattr(other, "peft_config"):
        raise InputError("A learned prompt cannot be merged into weights, so it cannot be mixed. Give other models.")
    own, theirs = dict(module.named_parameters()), dict(other.named_parameters())
    shapes, other_shapes = ({(name, each.shape) for name, each in side.items()} for side in (own, theirs))
    if odd := sorted(name for name, _ in shapes ^ other_shapes):
        raise InputError(
            "{} differs from the original in its tensors, such as {}. Give the model that it was made from.",
            source,
            odd[0],
        )
    # Spread over several devices, the two may be divided differently.
    return {name: each.to(own[name].device) for name, each in theirs.items()}
