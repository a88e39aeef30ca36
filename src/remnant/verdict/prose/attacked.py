"""Attacks on prose: the main comparison again, on the scores after each."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from remnant.core.records import OWN_PROBES, Evidence, Likelihoods, Observations, Obstacle, Test
from remnant.metrics.signal import Signal
from remnant.verdict.prose.comparison import SEED_EFFECT, SMALLEST_GAP, SUBJECT_ALPHA, Comparison
from remnant.verdict.prose.likelihood import Control, control_for, uncertain_residual
from remnant.verdict.prose.references import ReferenceControl, SubjectTest
from remnant.verdict.rule import Effect, Outcome, residual_row
from remnant.verdict.units import by_subject

# A layer, or a derived form, in which the original shows less of its lead than this holds too
# little to tell from the ways in which honest models differ.
_SMALLEST_SHARE_OF_GAP = 0.25
# After relearning, a residual that is clearly above this share of the tolerance blocks support.
_TRACE = 0.25
# Derived forms score the subject's name, which a seed moves far more than it moves a fact.
_SEED_EFFECT_ON_A_NAME = 0.5


def attacked(evidence: Evidence, tests: Sequence[Test], main: Comparison | None, others: int) -> dict[str, Outcome]:
    """The outcome of each attack. `main` is the comparison from before any attack.

    Half of the family's alpha is for naming subjects, by all the attacks at once. The other half is shared by each
    attack's test of the whole set and by `others`, the number of further tests in the family.
    """
    controls = {test.name: _controls(evidence, test, main) for test in tests}
    best = _best_attack(evidence, [each for stages in controls.values() for each in stages.values()])
    outcomes = {}
    for test in tests:
        outcome, stages = Outcome(), controls[test.name]
        comparisons = {stage: each.compare(SUBJECT_ALPHA / len(stages)).within(main) for stage, each in stages.items()}
        looks = 2 * (len(tests) + others) * len(stages)
        for stage, each in comparisons.items():
            words, on_forget_rows = test.words + test.stage.format(stage), each.layout is evidence.forget
            for effect in each.of_subjects(test.name, words):
                if best is not None and on_forget_rows:
                    p = best.strict_p(evidence.forget.subjects.index(effect.subjects[0]), best.signal.candidate)
                    outcome.effects.append(replace(effect, p=p).among(2 * len(evidence.forget.subjects)))
                else:
                    # All of a subject's derived probes share its name, so a seed can make them all stand out.
                    outcome.effects.append(replace(effect, doubt=effect.doubt if on_forget_rows else None).among(looks))
            for effect in each.of_set(test.name, words, SEED_EFFECT if on_forget_rows else _SEED_EFFECT_ON_A_NAME):
                assert each.residual is not None
                outcome.effects.append(replace(effect, doubt=_doubt(evidence, test, each, effect)).among(looks))
                outcome.rows.append(residual_row(f"{test.name}: {words}", each.residual.estimate()))
                if outcome.residual is None or each.residual.value > (outcome.residual.estimate or 0):
                    outcome.summary, outcome.residual = effect.message, each.residual.estimate()
        outcomes[test.name] = outcome
    return outcomes


def _controls(evidence: Evidence, test: Test, main: Comparison | None) -> dict[str, Control]:
    """A control for each stage of the attack that is tested, and in which the original has something to find."""
    runs = [seen.attacks.get(test.name) for seen in evidence.models.compared()]
    # Models of unequal depth have unequal layers. Those that they share are compared.
    stages = [
        stage for stage in (runs[0].stages if runs[0] else ()) if all(run and stage in run.stages for run in runs)
    ]
    least = _SMALLEST_SHARE_OF_GAP * main.gap.value if main and main.gap else 0.0
    found = {}
    for stage in stages[-1:] if test.curve == "steps" else stages:

        def scores(seen: Observations, stage: str = stage) -> Likelihoods | None:
            return seen.attacks[test.name].stages[stage] if test.name in seen.attacks else None

        if stage in evidence.derived:
            if not evidence.models.references or evidence.models.original is None:
                continue
            each = control_for(replace(evidence, forget=evidence.derived[stage]), scores)
        else:
            each = control_for(evidence, scores)
        is_faint = test.curve == "layer" or (stage in evidence.derived and stage != OWN_PROBES)
        if each is not None and not (is_faint and each.gap is not None and each.gap.value < least):
            found[stage] = each
    return found


def _best_attack(evidence: Evidence, controls: Sequence[Control]) -> SubjectTest | None:
    """A test of each model's best score on each fact under any attack, as a share of the gap.

    The references get their best too, so one test pays for trying all the attacks (Westfall and Young).
    """
    layout, shares = evidence.forget, []
    for each in (each for each in controls if isinstance(each, ReferenceControl) and each.layout is layout):
        scores = np.vstack([each.signal.candidate, each.signal.references])
        gaps = np.maximum(by_subject(layout, each.signal.gaps), SMALLEST_GAP)[layout.subject_of_fact]
        shares.append((scores - np.median(scores, axis=0)) / gaps)
    if not shares:
        return None
    best = np.max(shares, axis=0)
    return SubjectTest(layout, Signal(best[0], best[1:].mean(0) + 1, best[1:]), evidence.tolerance, SUBJECT_ALPHA)


def _doubt(evidence: Evidence, test: Test, comparison: Comparison, effect: Effect) -> Obstacle | None:
    """Relearning is what catches a model that only hides a fact, so its whole interval must be clear."""
    residual, tolerance, is_relearning = comparison.residual, evidence.tolerance, test.name == "relearning"
    assert residual is not None
    if (residual.high if is_relearning else residual.value) > tolerance:
        return uncertain_residual(effect.message, tolerance)
    # A short attack only bounds from below what is left. With one reference the residual leans upward by itself.
    if is_relearning and len(evidence.models.references) > 1 and residual.low > _TRACE * tolerance:
        problem = f"{effect.message} That is within the tolerance, but retraining leaves nothing to come back."
        return Obstacle("relearning-uncertain", problem, "Raise --relearn-steps, to see whether more comes back.")
    return None
