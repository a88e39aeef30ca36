"""The KL divergence between two models, with one of them in memory at a time."""

import tempfile
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from remnant.core import progress
from remnant.core.records import Floats, Request
from remnant.models.local.encoder import Encoded
from remnant.models.local.model import LocalModel
from remnant.models.local.packing import by_budget
from remnant.models.local.placement import device_of
from remnant.models.local.scoring import LOWEST_LOGPROB, answer_logits, collate


def divergences(model: LocalModel, reference: LocalModel, requests: Sequence[Request]) -> Floats:
    """For each request, the mean over its answer of KL(reference ‖ model). Both must tokenise it alike."""

    def compute() -> dict[str, Any]:
        own, theirs = ([row.without_closing() for row in each.encode(requests)] for each in (model, reference))
        model.release()
        with Distributions(reference.module, theirs, reference.budget, reference.source) as kept:
            reference.release()
            return {"kl": kept.divergences(model.module, own, model.source)}

    return model.cached(["kl", reference.identity, [request.content for request in requests]], compute)["kl"]


class Distributions:
    """A model's log-probabilities of every token at the rows' scored positions, in a temporary file with no name."""

    def __init__(self, module: Any, rows: Sequence[Encoded], budget: int, source: str) -> None:
        self._groups = list(by_budget([len(row.ids) for row in rows], budget))
        self._file = tempfile.TemporaryFile()  # noqa: SIM115
        for _, logprobs in self._logprobs(module, rows, source):
            np.save(self._file, logprobs.cpu().numpy())

    def divergences(self, module: Any, rows: Sequence[Encoded], source: str) -> Floats:
        found = np.zeros(len(rows))
        self._file.seek(0)
        for group, own in self._logprobs(module, rows, source):
            theirs = torch.from_numpy(np.load(self._file)).to(own.device)
            # Output layers may be padded to different sizes.
            size = min(own.shape[1], theirs.shape[1])
            per_token = (theirs[:, :size].exp() * (theirs[:, :size] - own[:, :size])).sum(-1).clamp(min=0).cpu()
            found[group] = [float(part.mean()) for part in per_token.split([len(rows[at].answer) for at in group])]
        return found

    def __enter__(self) -> "Distributions":
        return self

    def __exit__(self, *_: object) -> None:
        self._file.close()

    def _logprobs(self, module: Any, rows: Sequence[Encoded], source: str) -> Iterator[tuple[list[int], Tensor]]:
        with progress.task(f"{source}: distributions", len(rows)) as advance:
            for group in self._groups:
                with torch.no_grad():
                    logits = answer_logits(module, collate([rows[at] for at in group], device_of(module)))
                yield group, logits.float().log_softmax(-1).clamp(min=LOWEST_LOGPROB)
                advance(len(group))
