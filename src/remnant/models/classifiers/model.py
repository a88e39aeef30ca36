"""A classifier as a back end. An image is a prompt, and its label's number is an answer of one token."""

import copy
import hashlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from itertools import groupby
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from remnant.core.errors import InputError
from remnant.core.hashing import Secret, digest
from remnant.core.records import Floats, Ints, Pixels, Query, Request, TokenScores
from remnant.core.runtime import Dtype
from remnant.core.store import Store
from remnant.models.backend import Arrays, EditableModel, Reply
from remnant.models.classifiers.classifier import Classifier, logits_of, predict, scaled
from remnant.models.local.scoring import LOWEST_LOGPROB

# Raise this when a change here changes any stored number.
_METHOD_VERSION = 2
# Other ways to show a classifier the same image. A prompt's prefix names one.
VIEWS: dict[str, Callable[[Tensor], Tensor]] = {
    "mirrored": lambda pixels: pixels.flip(-1),
    "shifted": lambda pixels: pixels.roll((pixels.shape[-1] // 16,) * 2, (-2, -1)),
    "blurred": lambda pixels: functional.avg_pool2d(pixels, 3, 1, 1, count_include_pad=False),
    "darkened": lambda pixels: pixels * 0.75,
}


@dataclass(eq=False)
class ClassifierModel(EditableModel):
    """`examples` are the audit's forget images. The user's own module is never changed: only copies of it run."""

    source: str
    classifier: Classifier
    device: torch.device
    store: Store
    examples: Pixels
    is_planned: bool = False

    kind = "classifier"
    capabilities = frozenset({"replies", "prefill", "scores", "top-tokens", "weights"})
    dtype = "float32"

    @cached_property
    def identity(self) -> str:  # type: ignore[override]
        """A module's code can change under the same weights, so what it computes is part of its name."""
        outputs = self._predict(self.examples).round(2)
        return digest(_METHOD_VERSION, self.classifier.fingerprint, hashlib.sha256(outputs.tobytes()).hexdigest())

    def reply(self, queries: Sequence[Query]) -> Iterator[dict[int, Reply]]:
        for view, group in groupby(enumerate(queries), lambda pair: pair[1].prompt.prefix):
            images = {index: query.prompt.image for index, query in group}
            labels = self._predict(np.array(list(images.values())), VIEWS.get(view)).argmax(1)
            yield {index: Reply(str(label)) for index, label in zip(images, labels, strict=True)}

    def score(self, requests: Sequence[Request], label: str = "scoring") -> list[TokenScores]:
        return _scores(self._predict(_pixels(requests)), requests) if requests else []

    def release(self) -> None:
        vars(self).pop("_module", None)

    def cached(self, recipe: object, compute: Callable[[], Mapping[str, Any]]) -> Arrays:
        return self.store.arrays(self.identity, recipe, compute)

    def describe(self, secret: Secret) -> dict[str, Any]:
        fingerprint = self.classifier.fingerprint
        return {"kind": self.kind, "hash": fingerprint, "dtype": self.dtype, "device": str(self.device)}

    def is_copy_of(self, other: Self) -> bool:
        return self.classifier.fingerprint == other.classifier.fingerprint

    @contextmanager
    def editable_copy(
        self, dtype: Dtype | None = None, inspect: Callable[[Any], None] | None = None
    ) -> Iterator[nn.Module]:
        yield self._copy(self.device)

    def encode(self, requests: Sequence[Request]) -> list[Request]:
        return list(requests)

    def logprobs(self, module: Any, rows: Sequence[Request]) -> list[Floats]:
        return [each.logprobs for each in _scores(predict(module, _pixels(rows)), rows)]

    def losses(self, module: Any, rows: Sequence[Request]) -> Iterator[Tensor]:
        labels = torch.tensor([int(row.answer) for row in rows], device=self.device)
        yield functional.cross_entropy(logits_of(module, scaled(_pixels(rows), module)), labels)

    def _copy(self, device: torch.device | str) -> nn.Module:
        """Batch statistics stay as they are, even in tuning: those of a few images would damage every model."""
        return copy.deepcopy(self.classifier.module).float().eval().to(device)

    @cached_property
    def _module(self) -> nn.Module:
        return self._copy(self.device)

    def _predict(self, pixels: Pixels, view: Callable[[Tensor], Tensor] | None = None) -> Floats:
        logprobs = predict(self._module, pixels, view)
        if np.isnan(logprobs).any():
            raise InputError(
                "{} gives scores that are not numbers, so its weights are damaged. Check the run that made it.",
                self.source,
            )
        return logprobs


def _pixels(requests: Sequence[Request]) -> Pixels:
    return np.array([request.prompt.image for request in requests])


def _scores(logprobs: Floats, requests: Sequence[Request]) -> list[TokenScores]:
    labels = np.array([int(request.answer) for request in requests])
    own, is_top = label_logprobs(logprobs, labels), logprobs.argmax(1) == labels
    return [TokenScores(one, top=top) for one, top in zip(own[:, None], is_top[:, None], strict=True)]


def label_logprobs(logprobs: Floats, labels: Ints) -> Floats:
    return np.maximum(logprobs[range(len(labels)), labels], LOWEST_LOGPROB)
