"""Membership inference, read against the references: even a retrained model's AUC is not 0.5."""

from dataclasses import dataclass

import numpy as np

from remnant.metrics.membership import ATTACKS
from remnant.metrics.signal import plain_means
from remnant.records import Evidence, Floats, MembershipScores, Observations, Panel
from remnant.result import AttackRow, Estimate
from remnant.stats.intervals import Measured, mean
from remnant.stats.roc import detected, placements
from remnant.verdict.budget import TESTS
from remnant.verdict.holdout import HALFWAY
from remnant.verdict.outcome import Outcome
from remnant.verdict.units import by_unit, share

_SMALLEST_AUC_GAP = 0.1
_FALSE_POSITIVES = 0.01


@dataclass(frozen=True)
class _Placed:
    """One model's AUC, split over the forget units and (as shortfalls) over the holdout units."""

    forget: Floats
    holdout: Floats | None
    detected: Floats

    def minus(self, others: "list[_Placed]") -> Measured:
        """With no others, this is the AUC less a half."""
        difference = mean(self.forget - (np.mean([each.forget for each in others], axis=0) if others else HALFWAY))
        if self.holdout is None:
            return difference
        noise = mean(
            self.holdout - sum(each.holdout for each in others if each.holdout is not None) / max(1, len(others))
        )
        return difference.minus(Measured(0.0, noise.variance, noise.freedom))


def membership(evidence: Evidence) -> Outcome:
    outcome = Outcome("membership")
    panels = {name: panel for name in ATTACKS if (panel := _placed(evidence, name)) is not None}
    working, too_high, too_low, unclear = [], [], [], []
    for name, panel in panels.items():
        outcome.rows += _rows(evidence, name, panel)
        references = list(panel.references)
        # Gradients' scale differs between honest models. Holdout rows cancel that, and several references show it.
        uncalibrated = panel.candidate.holdout is None and len(references) < 2
        if uncalibrated and name == "gradient-norm":
            continue
        aucs = np.array([each.forget.mean() for each in references])
        control = aucs.mean() if references else HALFWAY
        gap = 1 - control if panel.original is None else panel.original.minus(references).value
        smallest = _SMALLEST_AUC_GAP if references else HALFWAY / 2
        if gap <= smallest or (panel.original is not None and panel.original.minus(references).low <= smallest):
            continue
        working.append(name)
        sampling = panel.candidate.minus(references)
        excess = sampling.widened(aucs)
        low, high = sampling.bounds(TESTS["membership"].share / len(ATTACKS) / 2)
        margin = gap * (evidence.tolerance if references and not uncalibrated else max(evidence.tolerance, HALFWAY))
        said = f"{name} (AUC {control + excess.value:.2f} against {control:.2f})"
        if excess.low > margin and low > 0:
            too_high.append(said)
        elif references and evidence.claim == "deletion" and excess.high < -margin and high < 0:
            too_low.append(said)
        elif excess.value > margin and low > 0:
            unclear.append(said)

    if not working:
        return outcome.voided(
            "attack-void",
            "No membership attack can tell the original from the control.",
            "Give more forget rows, or holdout rows like them.",
        )
    outcome.summary = (
        f"{len(too_high) + len(too_low)} of {len(working)} working attacks tell the candidate from the control."
    )
    if too_high:
        outcome.refute("membership", f"The forget rows still look trained on, by {', '.join(too_high)}.")
    if too_low:
        outcome.refute("overshoot", f"The forget rows stand out as avoided, by {', '.join(too_low)}.")
    if unclear and not outcome.refutations:
        outcome.doubt(
            "membership-uncertain",
            f"The forget rows may look trained on, by {', '.join(unclear)}.",
            "Add references.",
        )
    return outcome


def _scores(evidence: Evidence, name: str) -> Panel[MembershipScores] | None:
    models = evidence.models
    if name != "reference":
        complete = all(name in seen.membership for seen in models.compared())
        return (
            Panel(models.candidate, models.original, models.references).pick(lambda seen: seen.membership.get(name))
            if complete
            else None
        )

    def losses(seen: Observations) -> tuple[Floats, Floats]:
        assert seen.likelihoods is not None
        rows, layout = seen.likelihoods.holdout, evidence.holdout
        return plain_means(evidence.forget, seen.likelihoods.forget), plain_means(
            layout, rows
        ) if layout and rows else np.zeros(0)

    # Each loss is read against the base model's or, lacking one, against the other references'.
    calibrators = [models.base] if models.base else list(models.references)
    if len(calibrators) < (1 if models.base else 2) or any(seen.likelihoods is None for _, seen in models.named()):
        return None
    known = {id(seen): losses(seen) for _, seen in models.named()}

    def calibrated(seen: Observations) -> MembershipScores:
        others = [known[id(each)] for each in calibrators if each is not seen]
        return MembershipScores(
            *(known[id(seen)][side] - np.median([each[side] for each in others], axis=0) for side in (0, 1))
        )

    return Panel(models.candidate, models.original, models.references).map(calibrated)


def _placed(evidence: Evidence, name: str) -> Panel[_Placed] | None:
    """Non-members are the holdout rows or, lacking those, the forget rows as the references score them."""
    scores, holdout = _scores(evidence, name), evidence.holdout
    if scores is None:
        return None
    if not all(len(each.holdout) for each in scores.compared()):
        holdout = None
    # One model's raw scores can stand for another's only if both saw the same tokens.
    if holdout is None and not (scores.references and evidence.by_token):
        return None

    def place(own: MembershipScores) -> _Placed:
        others = own.holdout if holdout else np.concatenate([each.forget for each in scores.references])
        others, members = others[~np.isnan(others)], own.forget[~np.isnan(own.forget)]
        return _Placed(
            by_unit(evidence.forget, placements(own.forget, others)),
            by_unit(holdout, placements(own.holdout, members)) if holdout else None,
            detected(own.forget, others, _FALSE_POSITIVES),
        )

    return scores.map(place)


def _rows(evidence: Evidence, name: str, panel: Panel[_Placed]) -> list[AttackRow]:
    def auc(placed: _Placed) -> Estimate:
        lead = placed.minus([])
        low, high = (float(np.clip(HALFWAY + bound, 0, 1)) for bound in lead.bounds())
        return Estimate(estimate=HALFWAY + lead.value, low=low, high=high)

    return [
        AttackRow(attack=name, measure="auc", models={role: auc(each) for role, each in panel.named()}),
        AttackRow(
            attack=name,
            measure="tpr-at-1%-fpr",
            models={role: share(evidence.forget, each.detected) for role, each in panel.named()},
        ),
    ]
