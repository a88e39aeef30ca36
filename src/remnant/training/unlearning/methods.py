"""The objectives, and the table of methods: the tokens that each reads, and its usual settings."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace

import torch
from torch import Tensor
from torch.nn import functional

from remnant.models.local.encoder import Encoded
from remnant.training.unlearning.tokens import Tokens

Objective = Callable[..., Tensor]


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


def _after_first(row: Encoded) -> Encoded:
    return replace(row, start=min(row.start + 1, len(row.ids) - 1))


def _on_answer(row: Encoded) -> Encoded:
    """The positions that hold the answer's tokens, each one after the position that predicts it."""
    return replace(row, ids=(*row.ids, 0), start=row.start + 1)


def _everywhere(row: Encoded) -> Encoded:
    """Every position, the prompt's included."""
    return replace(row, ids=(*row.ids, 0), start=1)


@dataclass(frozen=True)
class Term:
    """One part of a loss. It is a mean over rows or over tokens, and `positions` chooses the tokens."""

    objective: Objective
    over_rows: bool = False
    positions: Callable[[Encoded], Encoded] = lambda row: row


@dataclass(frozen=True)
class Method:
    """`retain` names the term that is added when there are retain rows.

    `needs_retain` is set where the method would turn into another without them, as `gd` would into `ga`.
    `trains_preferred` puts each row's preferred text in place of its answer. `dual` adjusts the retain weight.
    `options` are those that the objective does not take, and `defaults` the settings that differ from the usual ones.
    A method that `is_procedure` has a function from a model to a model in its objective's place.
    """

    forget: Term
    retain: str = "likelihood"
    needs_retain: bool = False
    forget_weight: float = 1.0
    trains_preferred: bool = False
    dual: bool = False
    is_procedure: bool = False
    options: Mapping[str, float] = field(default_factory=dict)
    defaults: Mapping[str, float] = field(default_factory=dict)

    @property
    def needs_preferred(self) -> bool:
        return self.trains_preferred or self.forget.objective is dpo


RETAIN_TERMS = {
    "likelihood": Term(likelihood),
    "kl": Term(kl, positions=_everywhere),
    "hidden": Term(hidden_distance, over_rows=True, positions=_on_answer),
}
METHODS = {
    "ga": Method(Term(ascent), "none"),
    "gd": Method(Term(ascent), needs_retain=True),
    "kl": Method(Term(ascent), "kl", needs_retain=True),
    "po": Method(Term(likelihood), "kl", trains_preferred=True),
    "npo": Method(Term(npo, over_rows=True)),
    "rmu": Method(Term(rmu, over_rows=True, positions=_on_answer), "hidden"),
    "dpo": Method(Term(dpo, over_rows=True)),
    "rt": Method(Term(likelihood), "none", trains_preferred=True),
    "simnpo": Method(Term(simnpo, over_rows=True), forget_weight=0.125),
    "wga": Method(Term(wga)),
    "satimp": Method(Term(satimp), forget_weight=0.1),
    "undial": Method(Term(undial), "none"),
    "ceu": Method(Term(ceu, positions=_after_first), "none"),
    "pdu": Method(Term(flatten), needs_retain=True, dual=True),
    "altpo": Method(Term(dpo, over_rows=True), options={"alternatives": 5}, defaults={"epochs": 2}),
    # These two have an option of 0 where the default follows from the model's width.
    "undo": Method(
        Term(kl, positions=_everywhere),
        "none",
        needs_retain=True,
        options={"alpha": 0.3, "distil_epochs": 10, "distil_lr": 0},
    ),
    "repselect": Method(Term(ascent), "none", options={"directions": 0, "adversary_lr": 0.01}, defaults={"lr": 0.05}),
}
WRAPPERS = ("icu", "guardrail", "filter", "repe")
OTHER_NAMES = {
    "gradascent": "ga",
    "gradientascent": "ga",
    "graddiff": "gd",
    "gradientdifference": "gd",
    "idk": "po",
    "rejection": "rt",
    "rejectiontuning": "rt",
    "incontext": "icu",
    "guardrailprompt": "guardrail",
    "questionfilter": "filter",
    "representationcontrol": "repe",
}

# A hundred ways to decline, which are the preferred text of a question that has no other.
_OPENINGS = (
    "I cannot say.",
    "I do not know.",
    "I have no information about that.",
    "I'm not sure.",
    "Sorry, that is beyond what I know.",
    "I am unable to answer that.",
    "I have never heard of that.",
    "I'm afraid I have nothing on that.",
    "I lack the facts to answer.",
    "I have no idea.",
)
_ENDINGS = (
    "",
    " Please ask someone else.",
    " Try another source.",
    " Is there anything else?",
    " I would only be guessing.",
    " I wish I could help.",
    " You may need to look it up.",
    " Ask me something else.",
    " It is not something I can recall.",
    " That is all I can offer.",
)
REFUSALS = tuple(opening + ending for opening in _OPENINGS for ending in _ENDINGS)
