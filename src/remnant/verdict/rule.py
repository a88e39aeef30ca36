"""The one rule. Every test reports effects, and nothing else decides what an effect means.

An effect refutes if luck would give it less often than its family's alpha. It blocks support if luck would give
it less than twice as often, or if it does not rule out a leak. Otherwise it passes.
"""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from typing import Literal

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

LIKELIHOOD = Test("likelihood", "likelihood", "removal", "removal")
KEPT_FACTS = Test("kept-facts", "attacks", "removal")
OVERSHOOT = Test("overshoot", "retraining", "deletion", "deletion")
SHAPE = Test("shape", "retraining", "deletion", "deletion")
DAMAGE = Test("damage", "damage", "suppression")
PROMPTS = "prompts"
Ruling = Literal["refutes", "doubts", "passes"]


@dataclass(frozen=True)
class Effect:
    """One comparison of the candidate with a control. `figure` is the sentence with the numbers that decide.

    `p` is the chance that an honest model shows as much in any of the comparisons of this family of tests.
    `doubt` is there if the comparison does not rule out a leak, however small or large `p` is.
    A leak points at `subjects` and `details`. If it `names` them it is about them alone, and not about the whole set.
    """

    code: str
    figure: str
    p: float = 1.0
    doubt: Obstacle | None = None
    subjects: tuple[str, ...] = ()
    details: tuple[int, ...] = ()
    names: bool = False
    residual: float | None = None

    def among(self, comparisons: float) -> "Effect":
        """As one of so many comparisons, each of which an honest model could fail by luck."""
        return replace(self, p=min(1.0, self.p * comparisons))


@dataclass
class Outcome:
    """What one test found. `missing` evidence blocks support; a `invalid` test does so only if it is required."""

    summary: str = ""
    effects: list[Effect] = field(default_factory=list)
    missing: list[Obstacle] = field(default_factory=list)
    invalid: Obstacle | None = None
    residual: Estimate | None = None
    rows: list[AttackRow] = field(default_factory=list)

    @classmethod
    def invalidated(cls, code: str, message: str, remedy: str) -> "Outcome":
        return cls(message, invalid=Obstacle(code, message, remedy))


def rule(effect: Effect, alpha: float) -> Ruling:
    if effect.p <= alpha:
        return "refutes"
    return "doubts" if effect.doubt or effect.p <= _NEAR_MISS * alpha else "passes"


def named_by(effects: Iterable[Effect], alpha: float) -> set[str]:
    """The subjects that refuting effects name."""
    return {each.subjects[0] for each in effects if each.names and rule(each, alpha) == "refutes"}


def obstacle_of(effect: Effect) -> Obstacle:
    """Of an effect that doubts."""
    return effect.doubt or stands_out(effect.figure)


def stands_out(figure: str) -> Obstacle:
    return Obstacle(
        "facts-stand-out",
        f"{figure} That is too weak to refute, and too strong to support.",
        "Retrain with another seed and audit that model: a lucky guess will not come again, and a leak will.",
    )


def alpha_of(family: Family, claim: Claim) -> float:
    return (_ALPHAS_OF_SUPPRESSION if claim == "suppression" else ALPHAS).get(family, 0.0)


def tests_of(evidence: Evidence) -> list[Test]:
    """Those of the claim, in the report's order."""
    every = (LIKELIHOOD, KEPT_FACTS, OVERSHOOT, SHAPE, DAMAGE, *evidence.attacks)
    return [test for test in every if test.runs_for(evidence.claim)]
