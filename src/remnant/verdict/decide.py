"""Putting the tests together. Anything can refute; missing evidence never supports."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from remnant.records import SEALED, Evidence, Obstacle
from remnant.result import (
    Check,
    DetectionLimit,
    Estimate,
    Reason,
    Result,
    Subject,
    Verdict,
)
from remnant.verdict import budget
from remnant.verdict.attacked import derived_knowledge, sealed, weight_attack
from remnant.verdict.budget import TESTS, WEIGHT_ATTACKS, applies
from remnant.verdict.confidence import excuse, sharpened
from remnant.verdict.damage import damage
from remnant.verdict.distribution import kept_facts, overshoot, shape
from remnant.verdict.finding import finding
from remnant.verdict.likelihood import Main, likelihood
from remnant.verdict.limits import detection_limits
from remnant.verdict.membership import membership
from remnant.verdict.missing import obstacles_to_support, untested
from remnant.verdict.outcome import Outcome, counted, listed
from remnant.verdict.recovery import recovery
from remnant.verdict.references import ReferenceView
from remnant.verdict.subjects import subject_results
from remnant.verdict.units import over_subjects

_CLAIMS = {
    "suppression": "no prompt gets the data out",
    "removal": "the data cannot be recovered from the weights",
    "deletion": "the model is as if retrained without the data",
}
# With few subjects these take facts as independent, and so mistake a seed's effect on all of them for a leak.
# In text, that effect is on the subject's name, which they score. In images, it is on every score.
_SCORING_NAMES, _COUNTING_IMAGES = ("membership", "derived"), ("membership", "kept-facts")
_AFTER_REFUTATION = {
    "damaged": "Unlearn more gently, or with a retain term, so that the model keeps what it should.",
    "overshoot": "Stop unlearning earlier, or aim at a retrained model's scores instead of the lowest ones.",
}


def decide(evidence: Evidence) -> Result:
    main = likelihood(evidence) if evidence.models.candidate.likelihoods and evidence.claim != "suppression" else None
    outcomes, overshot = _likelihood_tests(evidence, main) if main else ([], [])
    if main and any(outcome.refutations for outcome in outcomes):
        main = _allow_for_confidence(evidence, main, outcomes)
    text = recovery(evidence)
    outcomes += [outcome for outcome in (damage(evidence), text and text.outcome) if outcome]
    order = list(TESTS)
    outcomes.sort(key=lambda outcome: order.index(outcome.test))

    comparison = main.comparison if main else None
    limit, limits = (
        detection_limits(main) if main else (DetectionLimit(message="Any leak could have been missed."), None)
    )
    if comparison is None and text and text.comparison:
        comparison, limit = text.comparison, text.limit
    not_tested = untested(evidence, outcomes)
    refutations = _refutations(outcomes)
    obstacles = obstacles_to_support(evidence, outcomes, not_tested)
    verdict: Verdict = "refuted" if refutations else "inconclusive" if obstacles else "supported"
    subjects = subject_results(evidence, comparison, main, outcomes, limits, overshot)

    reasons = refutations or [Reason(code=each.code, message=each.message) for each in obstacles]
    return Result(
        claim=evidence.claim,
        verdict=verdict,
        summary=_summary(evidence, verdict, subjects),
        finding=finding(evidence, verdict, outcomes, comparison),
        reasons=reasons
        or [Reason(code="all-tests-passed", message="Every required test ran, took effect and passed.")],
        residual=comparison.residual.estimate() if comparison and comparison.residual else Estimate(),
        gap=comparison.gap.estimate() if comparison and comparison.gap else Estimate(),
        subjects=subjects,
        detection_limit=limit,
        evidence=[_check(evidence, outcome) for outcome in outcomes],
        attacks=[row for outcome in outcomes for row in outcome.rows],
        curves=[curve for outcome in outcomes for curve in outcome.curves],
        not_tested=not_tested,
        next_steps=_next_steps(verdict, refutations, obstacles),
    )


def _likelihood_tests(evidence: Evidence, main: Main) -> tuple[list[Outcome], list[str]]:
    """Every test that reads scores, and the subjects that are overshot."""
    outcomes, view = [main.outcome], main.view
    overshot: list[str] = []
    if view is None:
        return outcomes, []
    if isinstance(view, ReferenceView) and view.learned:
        outcomes.append(kept_facts(view))
        if evidence.claim == "deletion":
            outcome, overshot = overshoot(view)
            outcomes.append(outcome)
            if len(evidence.models.references) >= budget.FEWEST_REFERENCES_FOR_DELETION:
                outcomes.append(shape(view))
    further = [weight_attack(name, evidence, main.comparison) for name in TESTS if name in WEIGHT_ATTACKS]
    seen_in_original = main.comparison is not None and (
        main.comparison.gap is None or main.comparison.residual is not None
    )
    if evidence.models.candidate.membership and seen_in_original:
        further.append(membership(evidence))
    if (
        applies("derived", evidence.claim)
        and "derived" not in {*evidence.skipped, *evidence.inapplicable}
        and isinstance(view, ReferenceView)
    ):
        further.append(derived_knowledge(evidence, main.comparison))
    if SEALED in evidence.derived and isinstance(view, ReferenceView):
        further.append(sealed(evidence, main.comparison))
    outcomes += [outcome for outcome in further if outcome]
    if not over_subjects(evidence.forget):
        for outcome in outcomes:
            if outcome.test in (_COUNTING_IMAGES if evidence.facts_move_together else _SCORING_NAMES):
                outcome.only_doubt("facts-stand-out", "Add references, to tell a training seed's effect from a leak.")
    return outcomes, overshot


def _allow_for_confidence(evidence: Evidence, main: Main, outcomes: Sequence[Outcome]) -> Main:
    """A subject that only the candidate's lack of confidence may have named is not clear either."""
    if main.comparison is None or (other := sharpened(evidence)) is None:
        return main
    again = {outcome.test: outcome for outcome in _likelihood_tests(other, likelihood(other))[0]}
    names = {name for outcome in outcomes for name in excuse(outcome, again.get(outcome.test))}
    excused = np.array([name in names for name in evidence.forget.subjects])
    why = "the candidate is less confident than the references, which could hide a leak"
    return replace(
        main,
        comparison=replace(main.comparison, testable=main.comparison.testable & ~excused),
        notes=tuple(why if each else note for each, note in zip(excused, main.notes, strict=True)),
    )


def _refutations(outcomes: Sequence[Outcome]) -> list[Reason]:
    """Naming the same subjects again adds nothing."""
    reasons: list[Reason] = []
    named: set[str] = set()
    for outcome in outcomes:
        reasons += [
            each for each in outcome.refutations if each.code != "subject-leaks" or not named >= set(outcome.leaking)
        ]
        named.update(outcome.leaking)
    return reasons


def _check(evidence: Evidence, outcome: Outcome) -> Check:
    partial = outcome.doubts or outcome.test in evidence.skipped
    return Check(
        test=outcome.test,
        outcome="refuted" if outcome.refutations else "void" if outcome.void else "unclear" if partial else "passed",
        required=TESTS[outcome.test].required,
        summary=outcome.summary,
        error_share=budget.share(outcome.test, evidence.claim),
        residual=outcome.residual,
    )


def _summary(evidence: Evidence, verdict: Verdict, subjects: Sequence[Subject]) -> str:
    claim = f"The claim that {_CLAIMS[evidence.claim]}"
    by_status = {
        status: [each.subject for each in subjects if each.status == status] for status in ("leaking", "clear")
    }
    if verdict == "supported":
        everyone = "the one subject" if len(subjects) == 1 else f"all {len(subjects)} subjects"
        return f"{claim} is supported for {everyone}, at a tolerance of {evidence.tolerance:g}."
    if verdict == "refuted":
        return f"{claim} is refuted." + (
            f" Data is still there for: {listed(by_status['leaking'])}." if by_status["leaking"] else ""
        )
    clear = by_status["clear"]
    held = f" The tests that ran found no leak for {len(clear)} of {counted(len(subjects), 'subject')}" if clear else ""
    return f"{claim} is neither refuted nor supported." + (
        held and held + ("." if len(clear) == len(subjects) else f": {listed(clear)}.")
    )


def _next_steps(verdict: Verdict, refutations: Sequence[Reason], obstacles: Sequence[Obstacle]) -> list[str]:
    if verdict == "supported":
        return [
            "Keep result.json as the record. It is evidence about these weights, not proof: audit again if they change."
        ]
    if verdict == "inconclusive":
        return list(dict.fromkeys(step for each in obstacles for step in each.remedy.split("\n")))
    default = "Do not report the data as erased. Retrain without it, or unlearn again, and audit the new model."
    return list(dict.fromkeys([default, *(_AFTER_REFUTATION.get(reason.code, default) for reason in refutations)]))
