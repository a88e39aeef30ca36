"""A classifier of any origin: building, saving, opening and running one. Each takes pixels from 0 to 1."""

import copy
import hashlib
import json
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, Literal

import numpy as np
import torch
import transformers
from numpy.typing import NDArray
from pydantic import BaseModel
from safetensors import SafetensorError
from safetensors.torch import load_file, save_file
from torch import Tensor, nn
from torch.nn import functional

from remnant.core.errors import InputError, first_line
from remnant.core.files import write_atomically
from remnant.core.hashing import digest
from remnant.core.objects import LoadedModel
from remnant.core.runtime import Runtime
from remnant.core.text import read_json, read_versioned
from remnant.models.checkpoints.checkpoint import Checkpoint, check_one_model, locate, weight_files
from remnant.models.description import quietly
from remnant.models.local.loading import loading, seeded

CLASSIFIER_FILE, _WEIGHTS_FILE = "remnant-classifier.json", "model.safetensors"
CLASSIFIER_VERSION = 1
RESNET = "resnet18"
_PIXELS_PER_BATCH = 1 << 17
Factory = Callable[[int], nn.Module]
_PREPROCESSOR_FILE = "preprocessor_config.json"
_KIND = "image classifier"


class ResNet18(nn.Module):
    """`width` is the first stage's channels, 64 in the usual network. It takes pixels from 0 to 1."""

    def __init__(self, classes: int, width: int = 64) -> None:
        super().__init__()
        widths = [width * factor for factor in (1, 1, 1, 2, 2, 4, 4, 8, 8)]
        self.stem = nn.Sequential(_convolution(3, width, 3, 1), nn.ReLU())
        self.blocks = nn.Sequential(*map(_Block, widths[:-1], widths[1:]))
        self.head = nn.Linear(widths[-1], classes)

    def forward(self, pixels: Tensor) -> Tensor:
        return self.head(self.blocks(self.stem((pixels - 0.5) * 4)).mean((2, 3)))


class _Block(nn.Module):
    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        stride = outputs // inputs
        self.path = nn.Sequential(
            _convolution(inputs, outputs, 3, stride), nn.ReLU(), _convolution(outputs, outputs, 3, 1)
        )
        self.shortcut = nn.Identity() if stride == 1 else _convolution(inputs, outputs, 1, stride)

    def forward(self, states: Tensor) -> Tensor:
        return (self.path(states) + self.shortcut(states)).relu()


def _convolution(inputs: int, outputs: int, size: int, stride: int) -> nn.Module:
    return nn.Sequential(nn.Conv2d(inputs, outputs, size, stride, size // 2, bias=False), nn.BatchNorm2d(outputs))


class Card(BaseModel, frozen=True):
    """What remnant-classifier.json says of the weights beside it."""

    version: int = CLASSIFIER_VERSION
    architecture: Literal["resnet18", "transformers", "python"]
    classes: list[str]
    size: int
    width: int | None = None


@dataclass(frozen=True)
class Classifier:
    """`classes` is empty, and `size` None, where the model does not say."""

    source: str
    module: nn.Module
    classes: Sequence[str] = ()
    size: int | None = None

    @cached_property
    def fingerprint(self) -> str:
        return fingerprint(self.module)


@dataclass(frozen=True)
class Blueprint:
    """`model` is "resnet18", a transformers model, or a function from the number of classes to a new module."""

    model: str | Factory
    classes: Sequence[str]
    size: int
    width: int
    runtime: Runtime

    def build(self, seed: int, *, blank: bool = False) -> nn.Module:
        """A whole new network, never one with some layers reset: what is left would have seen the forget set."""
        with seeded(seed, torch.device("cpu")):
            if self.model == RESNET:
                return ResNet18(len(self.classes), self.width)
            if isinstance(self.model, str):
                return start_from(self.model, self.classes, self.runtime, blank=blank)
            module = None if isinstance(self.model, nn.Module) else self.model(len(self.classes))
        if not isinstance(module, nn.Module):
            raise InputError(
                "'model' must be a function that takes the number of classes and returns a new torch module."
            )
        return copy.deepcopy(module)

    def save(self, module: Any, folder: Path) -> None:
        kind: Any = RESNET if self.model == RESNET else "transformers" if isinstance(self.model, str) else "python"
        if kind == "transformers":
            module.save(folder)
        else:
            tensors = {
                name: tensor.detach().cpu().clone(memory_format=torch.contiguous_format)
                for name, tensor in module.state_dict().items()
            }
            save_file(tensors, folder / _WEIGHTS_FILE)
        card = Card(
            architecture=kind, classes=list(self.classes), size=self.size, width=self.width if kind == RESNET else None
        )
        write_atomically(folder / CLASSIFIER_FILE, card.model_dump_json(indent=1) + "\n")

    def open(self, folder: Path) -> nn.Module:
        return open_classifier(str(folder), self.runtime, lambda _: self.build(0)).module


def open_classifier(source: str, runtime: Runtime, factory: Factory | None = None) -> Classifier:
    if isinstance(source, LoadedModel) and source.tokenizer is None:
        return Classifier(source, source.module)
    folder = Path(source).expanduser()
    card = None
    if (folder / CLASSIFIER_FILE).is_file():
        card = read_versioned(folder / CLASSIFIER_FILE, Card, "version", CLASSIFIER_VERSION, "study")
    if card is None or card.architecture == "transformers":
        trained = load_trained(source, runtime)
        named = trained.classes[:1] != ["LABEL_0"]
        return Classifier(source, trained.eval(), trained.classes if named else (), card.size if card else trained.size)
    check_one_model(source, folder)
    if weight_files(source, folder) != (folder / _WEIGHTS_FILE,):
        raise InputError("{} has no {}. Copy the model again.", source, _WEIGHTS_FILE)
    module: nn.Module
    if card.architecture == RESNET:
        module = ResNet18(len(card.classes), card.width or 64)
    elif factory is None:
        raise InputError(
            "{} holds the weights of a module of your own. Load them in Python, and pass the module to remnant.audit.",
            source,
        )
    else:
        module = factory(len(card.classes))
    try:
        module.load_state_dict(load_file(folder / _WEIGHTS_FILE))
    except (OSError, RuntimeError, SafetensorError) as error:
        raise InputError(
            "Cannot load the weights of {} ({}). Copy the model again.", source, first_line(error)
        ) from error
    return Classifier(source, module.eval(), card.classes, card.size)


def fingerprint(module: nn.Module) -> str:
    return digest(
        {
            name: hashlib.sha256(
                tensor.detach().cpu().flatten().contiguous().view(torch.uint8).numpy().tobytes()
            ).hexdigest()
            for name, tensor in module.state_dict().items()
        }
    )


def scaled(pixels: NDArray[np.uint8], module: nn.Module) -> Tensor:
    return torch.tensor(pixels, device=next(module.parameters()).device).float().div_(255)


def logits_of(module: nn.Module, inputs: Tensor) -> Tensor:
    output = module(inputs)
    return (output if isinstance(output, Tensor) else output.logits).float()


@torch.no_grad()
def predict(
    module: nn.Module, pixels: NDArray[np.uint8], view: Callable[[Tensor], Tensor] | None = None
) -> NDArray[np.float32]:
    """Log-probabilities, as (image, class)."""
    side = getattr(module, "size", None)
    step = max(8, _PIXELS_PER_BATCH // (side if isinstance(side, int) else pixels.shape[-1]) ** 2)
    module.eval()
    batches = (scaled(pixels[start : start + step], module) for start in range(0, len(pixels), step))
    return (
        torch.cat([logits_of(module, view(batch) if view else batch).log_softmax(-1) for batch in batches])
        .cpu()
        .numpy()
    )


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
