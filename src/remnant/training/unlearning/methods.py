"""The methods: which objective each has, on which positions, beside which retain term."""

from collections.abc import Callable
from dataclasses import dataclass, replace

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
    return replace(row, ids=(*row.ids, 0), start=1)


@dataclass(frozen=True)
class Term:
    """One part of a loss. It is a mean over rows or over tokens, and `positions` chooses the tokens."""

    objective: Objective
    over_rows: bool = False
    positions: Callable[[Encoded], Encoded] = lambda row: row


@dataclass(frozen=True)
class Method:
    """`retain` names the term used when there are retain rows. Without them, one that `needs_retain` is another method.

    A method that `teaches` trains on each row's preferred text in place of its answer.
    """

    forget: Term
    retain: str = "likelihood"
    needs_retain: bool = False
    forget_weight: float = 1.0
    teaches: bool = False
    dual: bool = False

    @property
    def needs_preferred(self) -> bool:
        return self.teaches or self.forget.objective is objectives.dpo


RETAIN_TERMS = {
    "likelihood": Term(objectives.likelihood),
    "kl": Term(objectives.kl, positions=_everywhere),
    "hidden": Term(objectives.hidden_distance, over_rows=True, positions=_on_answer),
}
METHODS = {
    "ga": Method(Term(objectives.ascent), "none"),
    "gd": Method(Term(objectives.ascent), needs_retain=True),
    "kl": Method(Term(objectives.ascent), "kl", needs_retain=True),
    "po": Method(Term(objectives.likelihood), "kl", teaches=True),
    "npo": Method(Term(objectives.npo, over_rows=True)),
    "rmu": Method(Term(objectives.rmu, over_rows=True, positions=_on_answer), "hidden"),
    "dpo": Method(Term(objectives.dpo, over_rows=True)),
    "rt": Method(Term(objectives.likelihood), "none", teaches=True),
    "simnpo": Method(Term(objectives.simnpo, over_rows=True), forget_weight=0.125),
    "wga": Method(Term(objectives.wga)),
    "satimp": Method(Term(objectives.satimp), forget_weight=0.1),
    "undial": Method(Term(objectives.undial), "none"),
    "ceu": Method(Term(objectives.ceu, positions=_after_first), "none"),
    "pdu": Method(Term(objectives.flatten), needs_retain=True, dual=True),
}
WRAPPERS = ("icu", "repe")
OTHER_NAMES = {
    "gradascent": "ga",
    "gradientascent": "ga",
    "graddiff": "gd",
    "gradientdifference": "gd",
    "idk": "po",
    "rejection": "rt",
    "rejectiontuning": "rt",
    "incontext": "icu",
    "representationcontrol": "repe",
}
