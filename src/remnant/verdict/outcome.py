"""What one test found, before the findings are put together."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from remnant.records import Obstacle
from remnant.result import AttackRow, Curve, Estimate, Reason
from remnant.stats.intervals import Measured

_MOST_NAMES = 5


@dataclass
class Outcome:
    """`doubts` keep the claim from being supported. A `void` test does so only if it is required."""

    test: str
    summary: str = ""
    refutations: list[Reason] = field(default_factory=list)
    doubts: list[Obstacle] = field(default_factory=list)
    void: Obstacle | None = None
    leaking: list[str] = field(default_factory=list)
    attacked_residuals: dict[str, float] = field(default_factory=dict)
    residual: Estimate | None = None
    rows: list[AttackRow] = field(default_factory=list)
    curves: list[Curve] = field(default_factory=list)

    def refute(self, code: str, message: str) -> None:
        self.refutations.append(Reason(code=code, message=message))

    def doubt(self, code: str, message: str, remedy: str) -> None:
        self.doubts.append(Obstacle(code, message, remedy))

    def only_doubt(self, code: str, remedy: str) -> None:
        """What would have refuted the claim only keeps it from being supported."""
        for reason in self.refutations:
            self.doubt(code, reason.message, remedy)
        self.refutations, self.leaking = [], []

    def voided(self, code: str, message: str, remedy: str) -> "Outcome":
        self.void, self.summary = Obstacle(code, message, remedy), message
        return self


def listed(names: Sequence[str]) -> str:
    more = len(names) - _MOST_NAMES
    return ", ".join(names[:_MOST_NAMES]) + (f" and {more} more" if more > 0 else "")


def counted(number: int, noun: str) -> str:
    return f"{number} {noun}{'' if number == 1 else 's'}"


def interval(value: Measured, style: str = ".2f") -> str:
    if value.freedom <= 0:
        return f"{value.value:{style}} (too little data for an interval)"
    return f"{value.value:{style}} (95% interval {value.low:{style}} to {value.high:{style}})"
