"""What `remnant validate` measured, exactly as validation.json holds it."""

from typing import Any

from remnant.core.records import Claim
from remnant.core.results.audit import Estimate, Part, Verdict


class Trial(Part):
    """One audit, beside TOFU's forget quality (a p-value) and the Min-K AUC with its p-value against 0.5.

    `person` is the number of the subject, where subjects are audited alone.
    """

    kind: str
    model: str
    honest: bool
    claim: Claim
    references: int
    verdict: Verdict
    reasons: list[str]
    subjects_named: int
    residual: float | None
    forget_quality: float | None
    membership_auc: float | None
    membership_p: float | None
    details_named: int | None = None
    person: int | None = None


class Rate(Part):
    """Audits share models, so the interval of `share` counts each distinct candidate as one trial."""

    count: int
    audits: int
    models: int
    share: Estimate


class Rates(Part):
    """For honest models or for impostors, at one number of references. The last two are flags at p < 0.05."""

    honest: bool
    claim: Claim
    references: int
    supported: Rate
    refuted: Rate
    subject_named: Rate
    forget_quality: Rate
    membership_auc: Rate


class PlantedLeaks(Part):
    """How often a leak as large as a subject's stated limit was caught: spread over its facts, or in whole facts."""

    references: int
    typical_limit: float
    spread: Rate
    whole_facts: Rate


class Validation(Part):
    version: int = 1
    rates: list[Rates]
    planted: list[PlantedLeaks]
    trials: list[Trial]
    left_out: dict[str, str]
    provenance: dict[str, Any]
