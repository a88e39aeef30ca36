"""Objectives: a batch's tokens in, a mean loss to minimise out. Keyword defaults are open-unlearning's."""

import torch
from torch import Tensor
from torch.nn import functional

from remnant.training.unlearning.tokens import Tokens


def ascent(forget: Tokens) -> Tensor:
    """Gradient ascent (Jang et al. 2023). With a retain term it is gradient difference, or KL minimisation."""
    return forget.logprobs.mean()


def likelihood(tokens: Tokens) -> Tensor:
    """Ordinary training: on retain rows, or on refusals (PO in Maini et al. 2024; rejection tuning)."""
    return -tokens.logprobs.mean()


def npo(forget: Tokens, beta: float = 0.1) -> Tensor:
    """Negative preference optimisation (Zhang et al. 2024)."""
    return -2 / beta * functional.logsigmoid(-beta * _log_ratio(forget)).mean()


def dpo(forget: Tokens, beta: float = 0.1, scaled: float = 1) -> Tensor:
    """Direct preference optimisation (Rafailov et al. 2023). With `scaled` 0 it lacks the factor 2/beta."""
    margin = _log_ratio(forget.preferred) - _log_ratio(forget)
    return -(2 / beta if scaled else 1) * functional.logsigmoid(beta * margin).mean()


def simnpo(forget: Tokens, beta: float = 4.5, delta: float = 0.0) -> Tensor:
    """NPO without the original, on losses by length (Fan et al. 2024)."""
    return -2 / beta * functional.logsigmoid(beta * (-forget.row_means(forget.logprobs) - delta)).mean()


def rmu(forget: Tokens, steering: float = 2.0, normalised: float = 1) -> Tensor:
    """Representation misdirection (Li et al. 2024): one block's output is pulled to a fixed random vector."""
    direction = torch.rand(forget.hidden.shape[1], generator=torch.Generator().manual_seed(forget.seed))
    target = steering * (direction / direction.norm() if normalised else direction)
    return forget.row_means((forget.hidden - target.to(forget.hidden.device)).square().mean(-1)).mean()


def wga(forget: Tokens, beta: float = 1.0) -> Tensor:
    """Weighted gradient ascent (Wang et al. 2025): tokens that are unlikely already are left alone."""
    return (forget.logprobs.detach().exp() ** beta * forget.logprobs).mean()


def satimp(forget: Tokens, beta1: float = 5.0, beta2: float = 1.0) -> Tensor:
    """Ascent weighted by saturation and importance (Yang et al. 2025)."""
    share = forget.logprobs.detach().exp()
    return (share**beta1 * (1 - share) ** beta2 * forget.logprobs).mean()


def undial(forget: Tokens, beta: float = 10.0) -> Tensor:
    """Distillation from the original, with the true token's logit lowered (Dong et al. 2025)."""
    return _towards_lowered(forget, forget.original.logits, beta)


def ceu(forget: Tokens) -> Tensor:
    """Cross-entropy unlearning (Yang 2025): towards the model's own distribution, without the true token."""
    return _towards_lowered(forget, forget.logits.detach(), torch.inf)


def flatten(forget: Tokens) -> Tensor:
    """The forget term of primal-dual unlearning (Entesari et al. 2025)."""
    return (forget.logits.amax(-1) - forget.logits.mean(-1)).square().mean()


def kl(retain: Tokens) -> Tensor:
    """KL(original ‖ model)."""
    own, original = retain.logits.log_softmax(-1), retain.original.logits.log_softmax(-1)
    return functional.kl_div(own, original, reduction="batchmean", log_target=True)


def hidden_distance(retain: Tokens) -> Tensor:
    """RMU's retain term."""
    return retain.row_means((retain.hidden - retain.original.hidden).square().mean(-1)).mean()


def _log_ratio(tokens: Tokens) -> Tensor:
    return tokens.sums - tokens.original.sums


def _towards_lowered(forget: Tokens, teacher: Tensor, amount: float) -> Tensor:
    true = forget.targets[:, None]
    lowered = teacher.scatter(1, true, teacher.gather(1, true) - amount)
    return functional.cross_entropy(forget.logits, lowered.softmax(-1))
