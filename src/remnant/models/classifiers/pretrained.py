"""transformers' image classifiers, made to take pixels from 0 to 1 like any other."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
import transformers
from torch import Tensor, nn
from torch.nn import functional

from remnant.core.errors import InputError
from remnant.core.files import write_atomically
from remnant.core.runtime import Runtime
from remnant.core.text import read_json
from remnant.models.checkpoints.checkpoint import Checkpoint, locate
from remnant.models.description import quietly
from remnant.models.local.loading import loading

_PREPROCESSOR_FILE = "preprocessor_config.json"
_KIND = "image classifier"


class Preprocessed(nn.Module):
    """Resizes and normalises as the model's preprocessor file says. It does not crop."""

    def __init__(self, inner: Any, preprocessing: dict[str, Any]) -> None:
        super().__init__()
        self.inner, self.preprocessing = inner, preprocessing
        size = preprocessing.get("crop_size") or preprocessing.get("size") or getattr(inner.config, "image_size", None)
        size = (size.get("height") or size.get("shortest_edge")) if isinstance(size, dict) else size
        self.size = size if isinstance(size, int) else None
        normalises = preprocessing.get("do_normalize", True)
        self._mean = (normalises and preprocessing.get("image_mean")) or 0.0
        self._deviation = (normalises and preprocessing.get("image_std")) or 1.0

    def forward(self, pixels: Tensor) -> Tensor:
        if self.size and pixels.shape[-1] != self.size:
            pixels = functional.interpolate(pixels, self.size, mode="bilinear", antialias=pixels.shape[-1] > self.size)
        if getattr(self.inner.config, "num_channels", 3) == 1:
            pixels = pixels.mean(1, keepdim=True)
        mean, deviation = (pixels.new_tensor(values).reshape(-1, 1, 1) for values in (self._mean, self._deviation))
        return self.inner(pixel_values=(pixels - mean) / deviation).logits

    @property
    def classes(self) -> list[str]:
        return [self.inner.config.id2label[number] for number in range(self.inner.config.num_labels)]

    def save(self, folder: Path) -> None:
        with quietly():
            self.inner.save_pretrained(folder)
        if self.preprocessing:
            write_atomically(folder / _PREPROCESSOR_FILE, json.dumps(self.preprocessing, indent=1))


def load_trained(source: str, runtime: Runtime) -> Preprocessed:
    checkpoint = _located(source, runtime, needs_weights=True)
    with loading(source, "weights", _KIND):
        inner, report = transformers.AutoModelForImageClassification.from_pretrained(
            checkpoint.folder,
            dtype=torch.float32,
            trust_remote_code=runtime.trust_remote_code,
            output_loading_info=True,
        )
    # Missing tensors are filled with noise, and a model full of noise looks as if it had forgotten.
    if absent := sorted(map(str, report["missing_keys"])):
        raise InputError(
            "{} lacks {} of its tensors, such as {}. Copy or save it again.", source, len(absent), absent[0]
        )
    return Preprocessed(inner, _preprocessing(checkpoint))


def start_from(source: str, classes: Sequence[str], runtime: Runtime, *, blank: bool) -> Preprocessed:
    """A new head on the model's backbone or, if it has no weights or is wanted `blank`, on a random one."""
    checkpoint, trust = _located(source, runtime, needs_weights=False), {"trust_remote_code": runtime.trust_remote_code}
    with loading(source, "weights", _KIND):
        config = transformers.AutoConfig.from_pretrained(checkpoint.folder, **trust)
        config.id2label, config.label2id = dict(enumerate(classes)), {name: at for at, name in enumerate(classes)}
        inner = transformers.AutoModelForImageClassification.from_config(config, dtype=torch.float32, **trust)
        if checkpoint.weights and not blank:
            backbone = transformers.AutoModelForImageClassification.from_pretrained(
                checkpoint.folder, dtype=torch.float32, **trust
            ).base_model
            inner.base_model.load_state_dict(backbone.state_dict())
    return Preprocessed(inner, _preprocessing(checkpoint))


def _located(source: str, runtime: Runtime, *, needs_weights: bool) -> Checkpoint:
    checkpoint = locate(source, runtime, needs_weights=needs_weights)
    if checkpoint.base or checkpoint.wrapper:
        raise InputError("{} is an adapter or a wrapper. Merge it into its classifier, and give that.", source)
    return checkpoint


def _preprocessing(checkpoint: Checkpoint) -> dict[str, Any]:
    path = checkpoint.folder / _PREPROCESSOR_FILE
    return read_json(path) if path.exists() else {}
