"""A classifier of any origin: building, saving, opening and running one. Each takes pixels from 0 to 1."""

import copy
import hashlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, Literal

import numpy as np
import torch
from numpy.typing import NDArray
from pydantic import BaseModel
from safetensors import SafetensorError
from safetensors.torch import load_file, save_file
from torch import Tensor, nn

from remnant.core.errors import InputError, first_line
from remnant.core.files import write_atomically
from remnant.core.hashing import digest
from remnant.core.objects import LoadedModel
from remnant.core.results.storage import read_versioned
from remnant.core.runtime import Runtime
from remnant.models.checkpoints.weight_files import check_one_model, weight_files
from remnant.models.classifiers.resnet import ResNet18
from remnant.models.local.loading import seeded

CLASSIFIER_FILE, _WEIGHTS_FILE = "remnant-classifier.json", "model.safetensors"
CLASSIFIER_VERSION = 1
RESNET = "resnet18"
_PIXELS_PER_BATCH = 1 << 17

Factory = Callable[[int], nn.Module]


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
                from remnant.models.classifiers.pretrained import start_from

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
        from remnant.models.classifiers.pretrained import load_trained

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
