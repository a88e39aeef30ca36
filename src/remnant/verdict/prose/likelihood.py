"""The main test of prose: how likely each model finds the erased answers."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from remnant.core.records import (
    FEWEST_HOLDOUT_SUBJECTS,
    OWN_PROBES,
    Evidence,
    Likelihoods,
    Observations,
    Obstacle,
    Panel,
    Test,
)
from remnant.metrics.memorisation import Signal, plain_means
from remnant.verdict.prose.comparison import SEED_EFFECT, SMALLEST_GAP, SUBJECT_ALPHA, Comparison
from remnant.verdict.prose.references import (
    HoldoutControl,
    ReferenceControl,
    SubjectTest,
    after_the_opening,
    known_to_base,
)
from remnant.verdict.rule import Effect, Outcome, Untestable, residual_row
from remnant.verdict.stats.permutation import references_needed, smallest_p
from remnant.verdict.units import by_subject
from remnant.verdict.wording import counted, interval

Control = ReferenceControl | HoldoutControl
# On tiny models, the original's loss on people it never saw was about a tenth below the references'.
_SHARE_OF_LOSS_FROM_MORE_DATA = 0.2
# Nearly all of the alpha goes to the subjects, since the whole set has facts to spare.
_SHARE_FOR_SUBJECTS = 0.9
CHECK_THE_ORIGINAL = (
    "Check that --original is the model from before unlearning, and that the rows and the prompt format are those "
    "that it was trained on."
)
NO_ORIGINAL = Untestable("there is no original to show that the test can see this subject")
MORE_EVIDENCE = "Add references or facts, to narrow the interval."
# A layer, or a derived form, in which the original shows less of its lead than this holds too
# little to tell from the ways in which honest models differ.
_SMALLEST_SHARE_OF_GAP = 0.25
# After relearning, a residual that is clearly above this share of the tolerance blocks support.
_TRACE = 0.25
# Derived forms score the subject's name, which a seed moves far more than it moves a fact.
_SEED_EFFECT_ON_A_NAME = 0.5


@dataclass(frozen=True)
class LikelihoodTest:
    outcome: Outcome
    untestable: dict[str, Untestable]
    control: Control | None = None
    comparison: Comparison | None = None


def likelihood(evidence: Evidence) -> LikelihoodTest:
    whole = control_for(evidence, lambda seen: seen.likelihoods, before_attacks=True)
    if whole is None:
        return _without_a_control(evidence)
    controls = [whole]
    if isinstance(whole, HoldoutControl):
        # Weighting the tokens, which sees past a refusal, takes references. So test again without the first token.
        rest = control_for(evidence, lambda seen: seen.likelihoods and after_the_opening(seen.likelihoods))
        controls.append(rest or whole)
    readings = [(each, each.compare(SUBJECT_ALPHA / len(controls), in_full=True)) for each in controls]
    chosen, comparison = max(readings, key=lambda pair: -np.inf if pair[1].residual is None else pair[1].residual.value)

    residual, tolerance = comparison.residual, evidence.tolerance
    outcome = Outcome(
        f"No subject stands out from {comparison.control_name}.", residual=residual.estimate() if residual else None
    )
    for _, each in readings:
        effects = each.of_subjects("subject-leaks", "")
        outcome.effects += [effect.among(len(controls) / _SHARE_FOR_SUBJECTS) for effect in effects]
    for effect in comparison.of_set("residual-too-high", ""):
        outcome.summary = effect.message
        if residual and residual.high > tolerance:
            effect = replace(effect, doubt=uncertain_residual(effect.message, tolerance))
        outcome.effects.append(effect.among(len(controls) / (1 - _SHARE_FOR_SUBJECTS)))
    if comparison.gap is not None and residual is None:
        outcome.summary = (
            f"The original's lead on {comparison.control_name} is {interval(comparison.gap, '.2f')} nats a token. "
            "That is too small, or rests on too few facts, to measure what was forgotten."
        )
        remedy = f"{CHECK_THE_ORIGINAL} If so, give more facts, and --holdout."
        outcome.missing.append(Obstacle("no-gap", outcome.summary, remedy))
    return LikelihoodTest(outcome, _why_untestable(evidence, chosen, comparison), chosen, comparison)


def control_for(
    evidence: Evidence, part: Callable[[Observations], Likelihoods | None], *, before_attacks: bool = False
) -> Control | None:
    """The control for that `part` of the scores: the references if there are any, else the holdout subjects."""
    scores, layout, holdout = evidence.models.pick(part), evidence.forget, evidence.holdout
    if scores is None:
        return None
    if scores.references:
        forget = scores.map(lambda each: each.forget)
        smallest = _smallest_learned_gap(evidence, scores) if before_attacks else SMALLEST_GAP
        return ReferenceControl(layout, forget, evidence.by_token, evidence.tolerance, smallest)
    if holdout is None or len(holdout.subjects) < FEWEST_HOLDOUT_SUBJECTS:
        return None
    if not all(len(each.holdout) for each in scores.compared()):
        return None
    known = known_to_base(layout, holdout, evidence.models.pick(lambda seen: seen.likelihoods))
    return HoldoutControl(layout, holdout, scores, known, evidence.tolerance)


def _smallest_learned_gap(evidence: Evidence, scores: Panel[Likelihoods]) -> float:
    """The original may beat the references just by having had more rows to train on.

    Holdout rows measure that advantage, and the gap must be at least twice as large. It never has to exceed a fifth
    of the references' loss, which is also what is asked where there are no holdout rows.
    """
    loss = -np.mean([plain_means(evidence.forget, each.forget).mean() for each in scores.references])
    allowance = _SHARE_OF_LOSS_FROM_MORE_DATA * float(loss)
    if evidence.holdout and scores.original and all(len(each.holdout) for each in scores.compared()):
        original, *references = (plain_means(evidence.holdout, each.holdout).mean() for each in scores.compared()[1:])
        allowance = min(allowance, 2 * float(original - np.mean(references)))
    return max(SMALLEST_GAP, allowance)


def uncertain_residual(message: str, tolerance: float) -> Obstacle:
    problem = f"{message} That does not rule out more than the tolerance of {tolerance:.0%}."
    return Obstacle("residual-uncertain", problem, MORE_EVIDENCE)


def _without_a_control(evidence: Evidence) -> LikelihoodTest:
    held = 0 if evidence.holdout is None else len(evidence.holdout.subjects)
    problem = (
        "Some rows hold no value that has look-alikes. There are no references to compare those with, "
        f"and {counted(held, 'holdout subject')}."
    )
    remedy = (
        "Give --retain, whose rows show what each field's values look like, or a 'decoys' column. For prose, "
        f"give --reference, or --holdout with at least {FEWEST_HOLDOUT_SUBJECTS} subjects."
    )
    why = Untestable("it has rows with no look-alikes, and nothing else to compare them with", remedy)
    outcome = Outcome.invalidated("no-control", problem, remedy)
    return LikelihoodTest(outcome, dict.fromkeys(evidence.forget.subjects, why))


def _why_untestable(evidence: Evidence, chosen: Control, comparison: Comparison) -> dict[str, Untestable]:
    layout, count = evidence.forget, len(evidence.models.references)
    level, found = SUBJECT_ALPHA / len(layout.subjects), {}
    for subject in np.flatnonzero(~comparison.testable).tolist():
        facts = layout.facts_by_subject[subject]
        remedy = "For the untestable subjects, add references, or more facts that only the original knows."
        if comparison.original is None:
            why, remedy = NO_ORIGINAL
        elif isinstance(chosen, HoldoutControl) and np.isnan(comparison.candidate[subject]):
            why = "the base model already knew all of its facts"
        elif isinstance(chosen, ReferenceControl) and chosen.plain.gaps[facts].mean() <= chosen.smallest_gap:
            why = "the original knows it hardly better than the references do"
        elif isinstance(chosen, ReferenceControl) and smallest_p(len(facts), count) >= level:
            needed, enough = references_needed(len(facts), level), 1 + int(np.log(level) / np.log(smallest_p(1, count)))
            why = f"with {counted(len(facts), 'fact')} it needs {needed} references or more"
            remedy = f"To test every subject, give at least {needed} references, or at least {enough} facts for each."
        else:
            why = "the original does not stand out from the control clearly enough"
        found[layout.subjects[subject]] = Untestable(why, remedy)
    return found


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
                doubt, no_trace = _doubt(evidence, test, each, effect), each.residual.low <= _TRACE * evidence.tolerance
                outcome.effects.append(replace(effect, doubt=doubt, may_be_the_seed=no_trace).among(looks))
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
