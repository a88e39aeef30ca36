"""Membership inference, read against the references: even a retrained model's AUC is not 0.5."""

from dataclasses import dataclass, replace

import numpy as np

from remnant.core.records import Evidence, Floats, MembershipScores, Observations, Obstacle, Panel
from remnant.core.results.audit import AttackRow, Estimate
from remnant.metrics.memorisation import ATTACKS, plain_means
from remnant.verdict.prose.comparison import chance_above
from remnant.verdict.prose.references import HALFWAY
from remnant.verdict.rule import Effect, Outcome
from remnant.verdict.stats.intervals import Measured, mean
from remnant.verdict.stats.permutation import detected, placements
from remnant.verdict.units import by_unit, share

_SMALLEST_AUC_GAP = 0.1
_FALSE_POSITIVES = 0.01
_UNCLEAR = 1e-4
# As a share of the gap. These scores count the subject's name, which a seed moves for all of its facts at once.
_SEED_EFFECT = 0.5


@dataclass(frozen=True)
class _Auc:
    """One model's AUC as DeLong's placements by unit, from which its variance follows.

    `forget` has the share of non-members that score below each forget unit, and `holdout` the share of members
    below each holdout unit. `detected` says, by fact, whether it is caught at 1% false positives.
    """

    forget: Floats
    holdout: Floats | None
    detected: Floats

    def minus(self, others: "list[_Auc]") -> Measured:
        """With no others, this is the AUC less a half."""
        difference = mean(self.forget - (np.mean([each.forget for each in others], axis=0) if others else HALFWAY))
        if self.holdout is None:
            return difference
        usual = sum(each.holdout for each in others if each.holdout is not None) / max(1, len(others))
        noise = mean(self.holdout - usual)
        return difference.minus(Measured(0.0, noise.variance, noise.degrees_of_freedom))


def membership(evidence: Evidence, test: str) -> Outcome:
    effects, working = [], 0
    for name, panel in _panels(evidence, test).items():
        references = list(panel.references)
        # Gradients' scale differs between honest models. Holdout rows cancel that, and several references show it.
        uncalibrated = panel.candidate.holdout is None and len(references) < 2
        if uncalibrated and name == "gradient-norm":
            continue
        aucs = np.array([each.forget.mean() for each in references])
        control = aucs.mean() if references else HALFWAY
        gap = 1 - control if panel.original is None else panel.original.minus(references).value
        smallest = _SMALLEST_AUC_GAP if references else HALFWAY / 2
        # A score counts only if it clearly shows the original's training.
        if gap <= smallest or (panel.original is not None and panel.original.minus(references).low <= smallest):
            continue
        working += 1
        sampling = panel.candidate.minus(references)
        excess = sampling.widened(aucs)
        margin = gap * (evidence.tolerance if references and not uncalibrated else max(evidence.tolerance, HALFWAY))
        said = f"by {name}: its AUC is {control + excess.value:.2f}, and the control's {control:.2f}."
        sides = [(1, test, "The forget rows look trained on,")]
        if references and evidence.claim == "deletion":
            sides.append((-1, "overshoot", "The forget rows stand out as avoided,"))
        for sign, code, words in sides:
            lead, noise, message = excess.scaled(sign), sampling.scaled(sign), f"{words} {said}"
            unclear = sign > 0 and lead.value > margin and noise.p_above_zero() < _UNCLEAR
            doubt = Obstacle("membership-uncertain", f"{message} That may be the seed.", "Add references.")
            p = chance_above(evidence.forget, lead, noise, margin, _SEED_EFFECT * gap)
            effect = Effect(code, message, p, doubt if unclear else None, may_be_the_seed=True)
            effects.append(effect.among(len(sides) * len(ATTACKS)))
    if not working:
        problem = "No membership attack can tell the original from the control."
        return Outcome.invalidated("attack-void", problem, "Give more forget rows, or holdout rows like them.")
    return Outcome(f"None of the {working} scores that show the original's training shows the candidate's.", effects)


def membership_rows(evidence: Evidence, test: str) -> list[AttackRow]:
    return [row for name, panel in _panels(evidence, test).items() for row in _rows(evidence, name, panel)]


def _panels(evidence: Evidence, test: str) -> dict[str, Panel[_Auc]]:
    return {name: panel for name in ATTACKS if (panel := _aucs(evidence, test, name)) is not None}


def _scores(evidence: Evidence, test: str, name: str) -> Panel[MembershipScores] | None:
    models = evidence.models
    if name != "reference":
        if not all(test in seen.attacks and name in seen.attacks[test].membership for seen in models.compared()):
            return None
        return replace(models, base=None).map(lambda seen: seen.attacks[test].membership[name])

    def losses(seen: Observations) -> tuple[Floats, Floats]:
        assert seen.likelihoods is not None
        rows, layout = seen.likelihoods.holdout, evidence.holdout
        unseen = plain_means(layout, rows) if layout and rows else np.zeros(0)
        return plain_means(evidence.forget, seen.likelihoods.forget), unseen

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


def _aucs(evidence: Evidence, test: str, name: str) -> Panel[_Auc] | None:
    """Non-members are the holdout rows or, lacking those, the forget rows as the references score them."""
    scores, holdout = _scores(evidence, test, name), evidence.holdout
    if scores is None:
        return None
    if not all(len(each.holdout) for each in scores.compared()):
        holdout = None
    # One model's raw scores can stand for another's only if both saw the same tokens.
    if holdout is None and not (scores.references and evidence.by_token):
        return None

    def place(own: MembershipScores) -> _Auc:
        others = own.holdout if holdout else np.concatenate([each.forget for each in scores.references])
        others, members = others[~np.isnan(others)], own.forget[~np.isnan(own.forget)]
        return _Auc(
            by_unit(evidence.forget, placements(own.forget, others)),
            by_unit(holdout, placements(own.holdout, members)) if holdout else None,
            detected(own.forget, others, _FALSE_POSITIVES),
        )

    return scores.map(place)


def _rows(evidence: Evidence, name: str, panel: Panel[_Auc]) -> list[AttackRow]:
    def auc(placed: _Auc) -> Estimate:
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
