"""The statistics of a scored token, from one pass over its logits. They are float32, whatever the model's precision."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from remnant.core.records import TokenScores

# A filter that forbids a token gives it minus infinity, which no mean survives.
LOWEST_LOGPROB = -1e4
# This many logits stay in a CPU's cache through all the sums of `_moments`.
_LOGITS_AT_ONCE = 1 << 18


class NonFiniteScores(ArithmeticError):
    pass


def measure(logits: Tensor, places: Tensor, targets: Tensor) -> Tensor:
    """Log-probability, standard score and "was it the likeliest?" of `targets[i]` in row `places[i]` of the logits."""
    step = max(1, _LOGITS_AT_ONCE // logits.shape[-1]) if logits.device.type == "cpu" else len(logits)
    top, total, first, second = torch.cat([_moments(part) for part in logits.split(step)], dim=1)[:, places]
    chosen = (logits[places, targets].float() - top).clamp_(min=LOWEST_LOGPROB)
    mean = first / total
    deviation = (second / total - mean**2).clamp(min=1e-6).sqrt()
    logprobs = (chosen - total.log()).clamp_(min=LOWEST_LOGPROB)
    return torch.stack([logprobs, (chosen - mean) / deviation, (chosen >= 0).float()])


def by_row(table: Tensor, counts: Sequence[int]) -> list[TokenScores]:
    found = table.cpu().numpy()
    if not np.isfinite(found).all():
        raise NonFiniteScores
    return [TokenScores(row[0], row[1], row[2] > 0) for row in np.split(found, np.cumsum(counts)[:-1], axis=1)]


def _moments(logits: Tensor) -> Tensor:
    """Each row's highest logit, and the sums of exp(x), x exp(x) and x² exp(x), where x is a logit less the highest."""
    logits = logits.float()
    top = logits.amax(-1)
    below = (logits - top[:, None]).clamp_(min=LOWEST_LOGPROB)
    weights = below.exp()
    return torch.stack([top, weights.sum(-1), weights.mul_(below).sum(-1), weights.mul_(below).sum(-1)])
