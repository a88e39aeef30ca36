"""The main test of prose: how likely each model finds the erased answers."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from remnant.core.records import FEWEST_HOLDOUT_SUBJECTS, Evidence, Likelihoods, Observations, Obstacle, Panel
from remnant.metrics.signal import plain_means
from remnant.verdict.prose.comparison import SMALLEST_GAP, SUBJECT_ALPHA, Comparison
from remnant.verdict.prose.holdout import HoldoutControl, after_the_opening, known_to_base
from remnant.verdict.prose.references import ReferenceControl
from remnant.verdict.rule import Outcome, Untestable
from remnant.verdict.stats.permutation import references_needed, smallest_p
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
