"""Running a researcher's own objective or procedure on an image classifier."""

import copy
from collections.abc import Callable
from dataclasses import replace
from itertools import count

import torch
from torch import Tensor, nn

from remnant.core.errors import InputError
from remnant.core.hashing import derive_seed
from remnant.core.own_code import Function, name_of
from remnant.models.classifiers.classifier import logits_of, scaled
from remnant.models.local.loading import seeded
from remnant.settings.base import Count, Rate, Settings, Weight
from remnant.settings.research import Options, Pattern, RetainTerm
from remnant.training.classifiers import Examples, Task, adam, fit
from remnant.training.loop import Shuffled
from remnant.training.trainable import chosen_weights
from remnant.training.unlearning import own
from remnant.training.unlearning.methods import RETAIN_TERMS
from remnant.training.unlearning.tokens import Tokens


class ProcedureSettings(Settings):
    options: Options = {}  # noqa: RUF012
    weights: Pattern | None = None


class ObjectiveSettings(ProcedureSettings):
    lr: Rate = 1e-4
    epochs: Count = 3
    batch_size: Count = 64
    retain_term: RetainTerm = None
    retain_weight: Weight = 1.0


def settings_class(function: Function) -> type[ProcedureSettings]:
    return ProcedureSettings if own.is_procedure(function) else ObjectiveSettings


def check(function: Function, settings: ProcedureSettings, module: nn.Module) -> None:
    own.check_options(name_of(function), function, settings.options, {})
    chosen_weights(module, [module], settings.weights)
    if getattr(settings, "retain_term", None) == "hidden":
        raise InputError("A classifier's retain term is none, likelihood, kl, or your own.")


def unlearned(module: nn.Module, task: Task, function: Function, settings: ProcedureSettings) -> nn.Module:
    if settings.weights:
        for parameter in chosen_weights(module.requires_grad_(False), [module], settings.weights):
            parameter.requires_grad_(True)
    if isinstance(settings, ObjectiveSettings):
        steps = {"epochs": settings.epochs, "batch_size": settings.batch_size, "seed": task.seed}
        fit(module, _loss(module, task, function, settings), len(task.forget), adam(settings.lr), **steps)  # type: ignore[arg-type]
        return module
    supplied = {"forget": _Images(task.forget), "retain": _Images(task.retain), "seed": task.seed, "tokenizer": None}
    with seeded(derive_seed(task.seed, "procedure"), next(module.parameters()).device):
        return own.edited_by(function, module, supplied, settings.options)


def _loss(
    module: nn.Module, task: Task, objective: Function, settings: ObjectiveSettings
) -> Callable[[list[int]], Tensor]:
    original, is_joint = copy.deepcopy(module).eval(), own.reads_retain(objective)
    name = settings.retain_term or ("none" if is_joint else "likelihood")
    retain_term = name if callable(name) else RETAIN_TERMS[name].objective if name in RETAIN_TERMS else None
    order = Shuffled(range(len(task.retain)), settings.batch_size, derive_seed(task.seed, "retain order"))
    batches = (order[step] for step in count())

    def tokens(logits: Tensor, images: Examples) -> Tokens:
        labels = torch.tensor(images.labels, device=logits.device)
        found = Tokens(logits, labels, torch.arange(len(images), device=logits.device), len(images), task.seed)

        @torch.no_grad()
        def before() -> Tokens:
            return replace(found, logits=logits_of(original, scaled(images.pixels, original)))

        return replace(found, _original=before)

    def loss(chosen: list[int]) -> Tensor:
        # One pass over both sets, since batch normalisation on the forget images alone would spoil its statistics.
        sets = task.forget[chosen], task.retain[next(batches)]
        logits = logits_of(module, scaled((sets[0] + sets[1]).pixels, module)).split(list(map(len, sets)))
        forget, retain = map(tokens, logits, sets)
        total = own.as_loss(objective(forget, **({"retain": retain} if is_joint else {}), **settings.options))
        return total + settings.retain_weight * own.as_loss(retain_term(retain)) if retain_term else total

    return loss


class _Images(torch.utils.data.Dataset):
    """Pairs of an image, with pixels from 0 to 1, and its label."""

    def __init__(self, examples: Examples) -> None:
        self._examples = examples

    def __len__(self) -> int:
        return len(self._examples)

    def __getitem__(self, at: int) -> tuple[Tensor, int]:
        return torch.tensor(self._examples.pixels[at]) / 255, int(self._examples.labels[at])
