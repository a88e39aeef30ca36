"""Has the candidate lost what it should have kept? A broken model forgets everything."""

import numpy as np

from remnant.core.records import PLAIN, Evidence, Floats, Layout, Observations, Obstacle
from remnant.verdict.leaks import Leaks
from remnant.verdict.rule import Effect, Outcome
from remnant.verdict.stats.intervals import ratio
from remnant.verdict.units import by_unit
from remnant.verdict.wording import interval

_FEWEST_ANSWERS = 0.25
# A retrain with fewer epochs memorises less of everyone, and is no less honest for it.
_TOLERANCE_FOR_A_RETRAIN = 0.5


def damage(evidence: Evidence) -> Outcome | None:
    """None if there is nothing to measure: no retain rows, or no other model."""
    layout, models = evidence.retain, evidence.models.compared()
    if layout is None or len(models) < 2:
        return None
    is_retrain = evidence.history is not None and not evidence.history.edited
    tolerance = max(evidence.damage_tolerance, _TOLERANCE_FOR_A_RETRAIN) if is_retrain else evidence.damage_tolerance
    measure, values = "facts", _units(layout, [_answers(layout, seen) for seen in models])
    # Models that do not recite their retain rows still predict them.
    if is_retrain or values is None or values[1:].mean() < _FEWEST_ANSWERS:
        measure, values = "tokens", _units(layout, [seen.retain_accuracy for seen in models])
    if values is None or not values[1:].any():
        problem = "The other models answer too few retain questions for damage to show."
        return Outcome.invalidated("attack-void", problem, "Give retain rows that the original was trained on.")

    usual = values[1:].mean(0)
    sampling = ratio(usual - values[0], usual)
    # The original and the references can differ for a reason, so only the references show seed spread.
    seeds = values[len(values) - len(evidence.models.references) :].mean(1) / usual.mean()
    lost = sampling.widened(seeds)
    summary = (
        f"The candidate gets {values[0].mean():.0%} of the retain {measure} right; "
        f"the other models, {usual.mean():.0%}."
    )
    p = sampling.p_above_zero() if lost.low > tolerance else 1.0
    doubt = Obstacle("damage-uncertain", f"{summary} That may be damage, or luck.", "Give more retain rows.")
    message = f"{summary} It has lost {interval(lost)} of what it should keep."
    return Outcome(summary, [Effect("damaged", message, p, doubt if lost.value > 2 * tolerance else None)])


def _answers(layout: Layout, seen: Observations) -> Floats | None:
    return Leaks(layout, seen.replies["retain"]).recovered(PLAIN) if "retain" in seen.replies else None


def _units(layout: Layout, by_model: list[Floats | None]) -> Floats | None:
    """A row for each model, the candidate first. None if any model lacks the measure."""
    if any(values is None for values in by_model):
        return None
    units = by_unit(layout, np.array(by_model))
    return units if units.size else None
