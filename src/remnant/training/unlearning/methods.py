"""The table of methods: each one's objective, the tokens that it reads, and its retain term."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace

from torch import Tensor

from remnant.models.local.encoder import Encoded
from remnant.training.unlearning import objectives

Objective = Callable[..., Tensor]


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
    """

    forget: Term
    retain: str = "likelihood"
    needs_retain: bool = False
    forget_weight: float = 1.0
    trains_preferred: bool = False
    dual: bool = False
    options: Mapping[str, float] = field(default_factory=dict)
    defaults: Mapping[str, float] = field(default_factory=dict)

    @property
    def needs_preferred(self) -> bool:
        return self.trains_preferred or self.forget.objective is objectives.dpo


RETAIN_TERMS = {
    "likelihood": Term(objectives.likelihood),
    "kl": Term(objectives.kl, positions=_everywhere),
    "hidden": Term(objectives.hidden_distance, over_rows=True, positions=_on_answer),
}
METHODS = {
    "ga": Method(Term(objectives.ascent), "none"),
    "gd": Method(Term(objectives.ascent), needs_retain=True),
    "kl": Method(Term(objectives.ascent), "kl", needs_retain=True),
    "po": Method(Term(objectives.likelihood), "kl", trains_preferred=True),
    "npo": Method(Term(objectives.npo, over_rows=True)),
    "rmu": Method(Term(objectives.rmu, over_rows=True, positions=_on_answer), "hidden"),
    "dpo": Method(Term(objectives.dpo, over_rows=True)),
    "rt": Method(Term(objectives.likelihood), "none", trains_preferred=True),
    "simnpo": Method(Term(objectives.simnpo, over_rows=True), forget_weight=0.125),
    "wga": Method(Term(objectives.wga)),
    "satimp": Method(Term(objectives.satimp), forget_weight=0.1),
    "undial": Method(Term(objectives.undial), "none"),
    "ceu": Method(Term(objectives.ceu, positions=_after_first), "none"),
    "pdu": Method(Term(objectives.flatten), needs_retain=True, dual=True),
    "altpo": Method(Term(objectives.dpo, over_rows=True), options={"alternatives": 5}, defaults={"epochs": 2}),
    # These two have an option of 0 where the default follows from the model's width.
    "undo": Method(
        Term(objectives.kl, positions=_everywhere),
        "none",
        needs_retain=True,
        options={"alpha": 0.3, "distil_epochs": 10, "distil_lr": 0},
    ),
    "repselect": Method(
        Term(objectives.ascent), "none", options={"directions": 0, "adversary_lr": 0.01}, defaults={"lr": 0.05}
    ),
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
