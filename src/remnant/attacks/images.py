"""Attacks on a classifier. Each works on a copy, and gives log-probabilities of the forget images' labels."""

import copy
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from remnant.attacks.quantisation import BITS, round_weights
from remnant.attacks.tuning import marks
from remnant.core.hashing import derive_seed
from remnant.core.records import Floats, Ints
from remnant.models.classifiers.classifier import predict
from remnant.models.local.token_scores import LOWEST_LOGPROB
from remnant.training.classifiers.fitting import Examples, cross_entropy
from remnant.training.loop import Loop, Schedule, Shuffled

# A class is soon learned from many images, by a retrained model too. From few, only one that knew it recovers.
_TAUGHT_PER_SUBJECT, _TAUGHT_PER_STEP, _KEPT_PER_STEP = 5, 8, 24
IMAGES_PER_STEP = _TAUGHT_PER_STEP + _KEPT_PER_STEP

# What prompts are to a language model: other ways to show it the same thing.
VIEWS: dict[str, Callable[[Tensor], Tensor]] = {
    "mirrored": lambda pixels: pixels.flip(-1),
    "shifted": lambda pixels: pixels.roll((pixels.shape[-1] // 16,) * 2, (-2, -1)),
    "blurred": lambda pixels: functional.avg_pool2d(pixels, 3, 1, 1, count_include_pad=False),
    "darkened": lambda pixels: pixels * 0.75,
}


def of_labels(logprobs: Floats, examples: Examples) -> Floats:
    return np.maximum(logprobs[range(len(examples)), examples.labels], LOWEST_LOGPROB)


def label_logprobs(module: nn.Module, examples: Examples) -> Floats:
    return of_labels(predict(module, examples.pixels), examples)


def quantise(module: nn.Module, forget: Examples) -> dict[str, Any]:
    copies = [copy.deepcopy(module) for _ in BITS]
    changes = [round_weights(each, bits) for each, bits in zip(copies, BITS, strict=True)]
    return {"scores": np.array([label_logprobs(each, forget) for each in copies]), "changes": np.array(changes)}


def relearn(
    module: nn.Module, forget: Examples, subjects: Ints, retain: Examples | None, schedule: Schedule, seed: int
) -> dict[str, Any]:
    """Teaches a few images from one half of each subject, and scores the other half; then the reverse."""
    order = np.random.default_rng(derive_seed(seed, "folds")).permutation(len(forget))
    order = order[np.argsort(subjects[order], kind="stable")]
    scores, losses = np.zeros((len(marks(schedule.steps)), len(forget))), []
    for lesson, scored in ((order[::2], order[1::2]), (order[1::2], order[::2])):
        few = np.concatenate(
            [lesson[subjects[lesson] == subject][:_TAUGHT_PER_SUBJECT] for subject in np.unique(subjects)]
        )
        found = tune(module, forget[few], retain, forget[scored], schedule, seed)
        scores[:, scored] = found["scores"]
        losses.append(found["losses"])
    return {"scores": scores, "losses": np.array(losses)}


def tune(
    module: nn.Module, taught: Examples, kept: Examples | None, scored: Examples, schedule: Schedule, seed: int
) -> dict[str, Any]:
    """Batch statistics stay as they are: those of a few images would damage every model."""
    student = copy.deepcopy(module).requires_grad_(True).eval()
    both = taught if kept is None else taught + kept
    parts = ((range(len(taught)), _TAUGHT_PER_STEP), (range(len(taught), len(both)), _KEPT_PER_STEP))
    streams = [Shuffled(places, size, derive_seed(seed, "tuning", size)) for places, size in parts if places]
    loss = cross_entropy(student, both)

    def losses(step: int) -> Iterator[Tensor]:
        yield loss([at for stream in streams for at in stream[step]])

    before, stages = -label_logprobs(student, taught).mean(), []
    with torch.enable_grad():
        loop = Loop(student.parameters(), losses, schedule, seed)
        for _ in loop:
            if loop.step in marks(schedule.steps):
                stages.append(label_logprobs(student, scored))
    return {"scores": np.array(stages), "losses": np.array([before, -label_logprobs(student, taught).mean()])}
