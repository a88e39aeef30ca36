"""Objectives: logits in, a loss out. Each is a sum over tokens; the loop divides by their number."""

from torch import Tensor
from torch.nn import functional


def likelihood(logits: Tensor, targets: Tensor) -> Tensor:
    """Negative log-likelihood: ordinary training."""
    return functional.cross_entropy(logits.float(), targets, reduction="sum")
