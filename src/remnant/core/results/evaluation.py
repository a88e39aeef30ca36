"""A benchmark run, exactly as evaluation.json holds it."""

from typing import Any, Literal

from remnant.core.results.audit import Estimate, Part, Reason

# What is better: lower, higher, nearer zero, or nearer the value of a retrained model.
Direction = Literal["lower", "higher", "zero", "reference"]
# The name of lm-evaluation-harness as a benchmark, and how a figure of it says that its task is one to forget.
HARNESS, FORGET_TASK = "lm-eval", "which should be forgotten"


class Figure(Estimate):
    """One number with its 95% interval, or None with the `reason`.

    The interval is over `units` subjects or, where there is one subject, items. `items` is keyed by
    set and row, as in "forget/0". `missing` counts items that could not be measured and are left out.
    """

    direction: Direction
    about: str
    reason: str | None = None
    over: Literal["subjects", "items"] | None = None
    units: int = 0
    missing: int = 0
    subjects: dict[str, float | None] = {}
    items: dict[str, float | None] = {}


class Evaluation(Part):
    """`rows` names the subject of each row of each set. `texts` is filled only on request."""

    version: int = 1
    benchmark: str
    split: str
    model: str
    reference: str | None = None
    compat: str | None = None
    faults: list[str] = []
    limit: int | None = None
    figures: dict[str, Figure] = {}
    counts: dict[str, int] = {}
    rows: dict[str, list[str]] = {}
    texts: dict[str, dict[str, str | None]] = {}
    warnings: list[Reason] = []
    files: list[str] = []
    provenance: dict[str, Any] = {}

    @property
    def summary(self) -> dict[str, float | None]:
        return {name: figure.estimate for name, figure in self.figures.items()}
