"""`audit --dry-run`: the best that this audit could show, and what it would cost. No model runs."""

import numpy as np

from remnant.audit.anonymity import pseudonyms
from remnant.audit.cost import cost
from remnant.audit.gathering import Prepared
from remnant.audit.plan import Plan
from remnant.config import AuditSettings
from remnant.notes import Notes
from remnant.records import (
    AttackRun,
    Floats,
    Layout,
    Likelihoods,
    MembershipScores,
    Observations,
    Replies,
)
from remnant.result import DetectionLimit, Estimate, Finding, Reason, Result, Subject
from remnant.verdict import decide
from remnant.verdict.budget import WEIGHT_ATTACKS

_UNKNOWN = -5.0
_NO_FOLDS = "there is only one fact, so there is no other to learn from"


def forecast(prepared: Prepared, settings: AuditSettings, notes: Notes) -> Result:
    """Decides on a flawless retrain beside an original that knows every answer. What blocks that blocks any model."""
    roles = {id(model): role for role, model in prepared.models.named()}
    ideal = prepared.evidence(
        prepared.models.map(lambda model: _ideal(prepared.plan, roles[id(model)])), settings, notes
    )
    costs = cost(prepared.plan, prepared.models, settings)
    if settings.is_anonymous:
        ideal = pseudonyms(settings, ideal.forget.subjects).in_evidence(ideal)
    best = decide(ideal)
    possible = best.verdict == "supported"
    outlook = "can be supported, if the models bear it out" if possible else "can be refuted, but never supported"
    return Result(
        claim=best.claim,
        verdict="inconclusive",
        summary=f"A dry run: no model has run. With these inputs the claim {outlook}.",
        finding=Finding(label="unknown", message="No model has run."),
        reasons=[Reason(code="dry-run", message="No model has run.")] if possible else best.reasons,
        residual=Estimate(),
        gap=Estimate(),
        subjects=[Subject(subject=each.subject, status="untestable", facts=each.facts) for each in best.subjects],
        detection_limit=DetectionLimit(message="No model has run."),
        evidence=[],
        not_tested=best.not_tested,
        next_steps=["Run it again without --dry-run."] if possible else best.next_steps,
        forecast=costs.model_copy(update={"can_support": possible}),
    )


def _ideal(plan: Plan, role: str) -> Observations:
    data, knows = plan.data, role == "original"

    def scores(layout: Layout | None, *, known: bool) -> Floats:
        return np.full(0 if layout is None else len(layout.item_of_request), 0.0 if known else _UNKNOWN)

    forget, holdout = data.forget.layout, data.holdout.layout if data.holdout else None
    seen = Observations()
    for name, attempts in plan.attempts_for(role).items():
        leaks = np.full(len(attempts), float(name == "retain" or (name == "forget" and knows)))
        suites, items = (np.array([getattr(each, field) for each in attempts]) for field in ("suite", "item"))
        if attempts:
            seen.replies[name] = Replies(suites, items, leaks, np.zeros(len(attempts), dtype=bool))
    if not plan.scores:
        return seen
    seen.likelihoods = Likelihoods(
        list(scores(forget, known=knows)[:, None]), list(scores(holdout, known=False)[:, None])
    )
    if "membership" in plan.attacks:
        members = np.full(forget.facts, 0.0 if knows else _UNKNOWN)
        seen.membership["loss"] = MembershipScores(members, np.full(holdout.facts if holdout else 0, _UNKNOWN))
    for name in plan.attacks & WEIGHT_ATTACKS:
        stages = dict.fromkeys(("logit 1", "tuned 1") if name == "lens" else ("1",), seen.likelihoods)
        unsplit = name in ("relearning", "soft-prompt") and forget.facts < 2
        seen.attacks[name] = AttackRun({}, void=_NO_FOLDS) if unsplit else AttackRun(stages)
    return seen
