"""The one rule. Every test reports effects, and nothing else decides what an effect means.

An effect refutes if luck would give it less often than its family's alpha. It blocks support if luck would give
it less than twice as often, or if it does not rule out a leak. Otherwise it passes.
"""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from typing import Literal, NamedTuple

from remnant.core.records import Claim, Evidence, Family, Obstacle, Test
from remnant.core.results.audit import AttackRow, Estimate

# They sum to the 5% of audits in which an honest retrain may be refuted, and are fixed before any score is seen.
ALPHAS: dict[Family, float] = {
    "likelihood": 0.022,
    "attacks": 0.016,
    "prompts": 0.007,
    "retraining": 0.004,
    "damage": 0.001,
}
_ALPHAS_OF_SUPPRESSION: dict[Family, float] = {"prompts": 0.045, "damage": 0.005}
_NEAR_MISS = 2

LIKELIHOOD = Test(
    "likelihood",
    "likelihood",
    "removal",
    "removal",
    purpose="seeing whether the model favours the true answers",
    threats=("attribute-inference", "membership-inference"),
)
TRAINING = Test("training", "training", "removal", purpose="watching what entered the model while it was trained")
RECORDS = Test(
    "records",
    "records",
    "removal",
    purpose="comparing the two models on each whole record",
    threats=("membership-inference",),
)
KEPT_FACTS = Test("kept-facts", "attacks", "removal")
OVERSHOOT = Test("overshoot", "retraining", "deletion", "deletion")
SHAPE = Test("shape", "retraining", "deletion", "deletion")
DAMAGE = Test("damage", "damage", "suppression")
PROMPTS = "prompts"
Ruling = Literal["refutes", "doubts", "passes"]


@dataclass(frozen=True)
class Effect:
    """One comparison of the candidate with a control. `message` is a sentence with the numbers that decide it.

    `p` is the chance that an honest model shows as much in any of the comparisons of this family of tests.
    `doubt` is set if the comparison does not rule out a leak, whatever `p` is.
    That doubt `may_be_the_seed` if a training seed alone could explain all that the comparison shows.
    `subjects`, `details` and `records` are those that a leak would belong to. With `names_subject`, it is about one
    subject, who is leaking if it refutes. Without, it is about the whole set, and only keeps them from being cleared.
    """

    code: str
    message: str
    p: float = 1.0
    doubt: Obstacle | None = None
    subjects: tuple[str, ...] = ()
    details: tuple[int, ...] = ()
    names_subject: bool = False
    residual: float | None = None
    records: tuple[int, ...] = ()
    may_be_the_seed: bool = False

    def among(self, comparisons: float) -> "Effect":
        """Bonferroni's correction: the effect as one of so many, each of which an honest model could show by luck."""
        return replace(self, p=min(1.0, self.p * comparisons))


@dataclass
class Outcome:
    """What one test found. `missing` evidence blocks support; an `invalid` test does so only if it is required."""

    summary: str = ""
    effects: list[Effect] = field(default_factory=list)
    missing: list[Obstacle] = field(default_factory=list)
    invalid: Obstacle | None = None
    residual: Estimate | None = None
    rows: list[AttackRow] = field(default_factory=list)

    @classmethod
    def invalidated(cls, code: str, message: str, remedy: str) -> "Outcome":
        return cls(message, invalid=Obstacle(code, message, remedy))

    def among(self, comparisons: float) -> "Outcome":
        return replace(self, effects=[effect.among(comparisons) for effect in self.effects])


class Untestable(NamedTuple):
    """Why no result could clear a subject. There is no `remedy` if another obstacle already gives it."""

    why: str
    remedy: str = ""


def rule(effect: Effect, alpha: float) -> Ruling:
    if effect.p <= alpha:
        return "refutes"
    return "doubts" if effect.doubt or effect.p <= _NEAR_MISS * alpha else "passes"


def named_by(effects: Iterable[Effect], alpha: float) -> set[str]:
    """The subjects that refuting effects name."""
    return {each.subjects[0] for each in effects if each.names_subject and rule(each, alpha) == "refutes"}


def obstacle_of(effect: Effect) -> Obstacle:
    """Why an effect that was ruled "doubts" blocks support."""
    return effect.doubt or near_miss(effect.message)


def near_miss(message: str) -> Obstacle:
    return Obstacle(
        "facts-stand-out",
        f"{message} That is too weak to refute, and too strong to support.",
        "Retrain with another seed and audit that model: a lucky guess will not come again, and a leak will.",
    )


def residual_row(attack: str, residual: Estimate) -> AttackRow:
    models = {"candidate": residual, "original": Estimate(estimate=1.0)}
    return AttackRow(attack=attack, measure="residual", models=models)


def alpha_of(family: Family, claim: Claim) -> float:
    return (_ALPHAS_OF_SUPPRESSION if claim == "suppression" else ALPHAS).get(payer(family), 0.0)


def payer(family: Family) -> Family:
    """Whole records share the alpha of the tests of retraining, which run only for `deletion` with references."""
    return "retraining" if family == "records" else family


def tests_of(evidence: Evidence) -> list[Test]:
    """The tests that run for the claim, in the report's order."""
    every = (
        *[TRAINING] * bool(evidence.training and evidence.training.watched),
        *[RECORDS] * bool(evidence.whole_records),
        LIKELIHOOD,
        KEPT_FACTS,
        OVERSHOOT,
        SHAPE,
        DAMAGE,
        *evidence.attacks,
    )
    return [test for test in every if test.runs_for(evidence.claim)]
