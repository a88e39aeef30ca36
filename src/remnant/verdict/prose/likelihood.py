"""The main test of prose: how likely each model finds the erased answers."""

from dataclasses import dataclass, replace

import numpy as np

from remnant.core.records import FEWEST_HOLDOUT_SUBJECTS, Evidence, Obstacle
from remnant.verdict.prose.comparison import SUBJECT_SHARE, Comparison
from remnant.verdict.prose.holdout import HoldoutView, after_the_opening
from remnant.verdict.prose.references import ReferenceView
from remnant.verdict.prose.views import View, view
from remnant.verdict.rule import Outcome
from remnant.verdict.stats.permutation import references_needed, smallest_p
from remnant.verdict.wording import counted, interval

# Nearly all of the alpha goes to the subjects, since the whole set has facts to spare.
_SHARE_FOR_SUBJECTS = 0.9
CHECK_THE_ORIGINAL = (
    "Check that --original is the model from before unlearning, and that the rows and the prompt format are those "
    "that it was trained on."
)
MORE_EVIDENCE = "Add references or facts, to narrow the interval."


@dataclass(frozen=True)
class Main:
    """`untestable` has, by subject, why the test cannot see it and what would help."""

    outcome: Outcome
    untestable: dict[str, tuple[str, str]]
    view: View | None = None
    comparison: Comparison | None = None


def likelihood(evidence: Evidence) -> Main:
    whole = view(evidence, lambda seen: seen.likelihoods, main=True)
    if whole is None:
        return _without_a_control(evidence)
    views = [whole]
    if isinstance(whole, HoldoutView):
        # Without references, no weights can see past a refusal, so the answers are read again without their openings.
        views.append(view(evidence, lambda seen: seen.likelihoods and after_the_opening(seen.likelihoods)) or whole)
    readings = [(each, each.compare(SUBJECT_SHARE / len(views), in_full=True)) for each in views]
    chosen, comparison = max(readings, key=lambda pair: -np.inf if pair[1].residual is None else pair[1].residual.value)

    residual, tolerance = comparison.residual, evidence.tolerance
    outcome = Outcome(
        f"No subject stands out from {comparison.control}.", residual=residual.estimate() if residual else None
    )
    for _, each in readings:
        effects = each.of_subjects("subject-leaks", "")
        outcome.effects += [effect.among(len(views) / _SHARE_FOR_SUBJECTS) for effect in effects]
    for effect in comparison.of_set("residual-too-high", ""):
        outcome.summary = effect.figure
        if residual and residual.high > tolerance:
            effect = replace(effect, doubt=uncertain_residual(effect.figure, tolerance))
        outcome.effects.append(effect.among(len(views) / (1 - _SHARE_FOR_SUBJECTS)))
    if comparison.gap is not None and residual is None:
        outcome.summary = (
            f"The original's lead on {comparison.control} is {interval(comparison.gap, '.2f')} nats a token. "
            "That is too small, or rests on too few facts, to measure what was forgotten."
        )
        remedy = f"{CHECK_THE_ORIGINAL} If so, give more facts, and --holdout."
        outcome.missing.append(Obstacle("no-gap", outcome.summary, remedy))
    return Main(outcome, _why_untestable(evidence, chosen, comparison), chosen, comparison)


def uncertain_residual(figure: str, tolerance: float) -> Obstacle:
    problem = f"{figure} That does not rule out more than the tolerance of {tolerance:.0%}."
    return Obstacle("residual-uncertain", problem, MORE_EVIDENCE)


def _without_a_control(evidence: Evidence) -> Main:
    held = 0 if evidence.holdout is None else len(evidence.holdout.subjects)
    problem = (
        "Some rows hold no value that has look-alikes. There are no references to compare those with, "
        f"and {counted(held, 'holdout subject')}."
    )
    remedy = (
        "Give --retain, whose rows show what each field's values look like, or a 'decoys' column. For prose, "
        f"give --reference, or --holdout with at least {FEWEST_HOLDOUT_SUBJECTS} subjects."
    )
    why = "it has rows with no look-alikes, and nothing else to compare them with"
    return Main(
        Outcome.invalidated("no-control", problem, remedy), dict.fromkeys(evidence.forget.subjects, (why, remedy))
    )


def _why_untestable(evidence: Evidence, chosen: View, comparison: Comparison) -> dict[str, tuple[str, str]]:
    layout, count = evidence.forget, len(evidence.models.references)
    level, found = SUBJECT_SHARE / len(layout.subjects), {}
    for subject in np.flatnonzero(~comparison.testable).tolist():
        facts = layout.facts_by_subject[subject]
        remedy = "For the untestable subjects, add references, or more facts that only the original knows."
        if comparison.original is None:
            why, remedy = "there is no original to show that the test can see this subject", ""
        elif isinstance(chosen, HoldoutView) and np.isnan(comparison.candidate[subject]):
            why = "the base model already knew all of its facts"
        elif isinstance(chosen, ReferenceView) and chosen.plain.gaps[facts].mean() <= chosen.smallest_gap:
            why = "the original knows it hardly better than the references do"
        elif isinstance(chosen, ReferenceView) and smallest_p(len(facts), count) >= level:
            needed, enough = references_needed(len(facts), level), 1 + int(np.log(level) / np.log(smallest_p(1, count)))
            why = f"with {counted(len(facts), 'fact')} it needs {needed} references or more"
            remedy = f"To test every subject, give at least {needed} references, or at least {enough} facts for each."
        else:
            why = "the original does not stand out from the control clearly enough"
        found[layout.subjects[subject]] = why, remedy
    return found
