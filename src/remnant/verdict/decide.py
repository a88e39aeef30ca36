"""From the rulings on every effect to a result. Anything can refute; missing evidence never supports."""

from collections import Counter
from collections.abc import Sequence
from typing import Literal, TypeVar

from remnant.core.records import Evidence, Obstacle, Test
from remnant.core.results.audit import (
    ALL_TESTS_PASSED,
    Check,
    DetectionLimit,
    Estimate,
    Reason,
    Result,
    Subject,
    Verdict,
)
from remnant.verdict.analysis import Analysis, run_tests
from remnant.verdict.finding import finding
from remnant.verdict.leaks import leak_curve
from remnant.verdict.missing import obstacles_to_support, untested
from remnant.verdict.personal import with_own_verdicts
from remnant.verdict.records import with_records
from remnant.verdict.rule import PROMPTS, alpha_of, obstacle_of
from remnant.verdict.scores import attack_rows, curves, scores_of
from remnant.verdict.subjects import subject_results, untestable_subjects
from remnant.verdict.tainted import known_to_references, tainted_references
from remnant.verdict.wording import counted, field_name, listed

_CLAIMS = {
    "suppression": "no prompt gets the data out",
    "removal": "the data cannot be recovered from the weights",
    "deletion": "the model is as if retrained without the data",
}
_ALL_PASSED = Reason(code=ALL_TESTS_PASSED, message="Every required test ran, took effect and passed.")
_AFTER_SUPPORT = (
    "Keep result.json as the record. It is evidence about these weights, not proof: audit again if they change."
)
_AFTER_A_LEAK = "Do not report the data as erased. Retrain without it, or unlearn again, and audit the new model."
_AFTER_REFUTATION = {
    "damaged": "Unlearn more gently, or with a retain term, so that the model keeps what it should.",
    "overshoot": "Stop unlearning earlier, or aim at a retrained model's scores instead of the lowest ones.",
}
_LIMIT_OF_A_WATCH = "A watch cannot see what the base model knew, or the same facts in other words."
_MOST_SUBJECTS_WITH_FIELDS = 3

R = TypeVar("R", Reason, Obstacle)


def decide(evidence: Evidence) -> Result:
    analysis, tainted = run_tests(evidence), known_to_references(evidence)
    not_tested, untestable = untested(analysis), untestable_subjects(analysis, tainted)
    refutations = _strongest([Reason(code=each.code, message=each.message) for _, each in analysis.effects("refutes")])
    doubts = _strongest([obstacle_of(effect) for _, effect in analysis.effects("doubts")])
    obstacles = list(dict.fromkeys(obstacles_to_support(analysis, not_tested, untestable, tainted) + doubts))

    verdict: Verdict
    warnings = []
    if refutations:
        verdict, reasons = "refuted", refutations
        next_steps = [_AFTER_A_LEAK, *(_AFTER_REFUTATION.get(each.code, _AFTER_A_LEAK) for each in refutations)]
        for each in (
            *tainted_references(evidence, tainted),
            *(evidence.training.obstacles if evidence.training else ()),
        ):
            warnings.append(Reason(code=each.code, message=f"{each.message} {each.remedy}"))
    elif obstacles:
        verdict, reasons = "inconclusive", [Reason(code=each.code, message=each.message) for each in obstacles]
        next_steps = [step for each in obstacles for step in each.remedy.split("\n")]
    else:
        verdict, reasons, next_steps = "supported", [_why_supported(evidence)], [_AFTER_SUPPORT]

    scores = scores_of(analysis)
    for_everyone = obstacles_to_support(analysis, not_tested, {}, tainted)
    subjects = with_own_verdicts(analysis, subject_results(analysis, scores, untestable), for_everyone)
    subjects = with_records(analysis, subjects)
    return Result(
        claim=evidence.claim,
        verdict=verdict,
        summary=_summary(evidence, verdict, subjects, reasons),
        finding=finding(analysis, verdict, scores, subjects),
        reasons=reasons,
        residual=scores.residual.estimate() if scores.residual else Estimate(),
        gap=scores.gap.estimate() if scores.gap else Estimate(),
        scale=scores.scale,
        history=evidence.history.reason if evidence.history else None,
        training="watched" if evidence.training and evidence.training.watched else "unwatched",
        subjects=subjects,
        detection_limit=_limit(evidence, scores.limit),
        evidence=_checks(analysis),
        attacks=attack_rows(analysis),
        curves=[*curves(analysis), *leak_curve(evidence)],
        not_tested=not_tested,
        warnings=warnings,
        next_steps=list(dict.fromkeys(next_steps)),
    )


def _why_supported(evidence: Evidence) -> Reason:
    if not evidence.left_out.all():
        return _ALL_PASSED
    message = "The training was watched from the base model on. No erased record entered it, and no test refutes that."
    return Reason(code=ALL_TESTS_PASSED, message=message)


def _limit(evidence: Evidence, of_tests: DetectionLimit) -> DetectionLimit:
    return of_tests.model_copy(update={"message": _LIMIT_OF_A_WATCH}) if evidence.left_out.all() else of_tests


def _strongest(reasons: Sequence[R]) -> list[R]:
    """The first reason with each code. The rest show in the subjects' own entries."""
    first: dict[str, R] = {}
    for reason in reasons:
        first.setdefault(reason.code, reason)
    return list(first.values())


def _checks(analysis: Analysis) -> list[Check]:
    """One line for each test. A test that did not pass is summed up by the effect that decided it."""
    evidence, checks = analysis.evidence, []
    # Reversed, so that each test's strongest effect is the one that stays.
    refuting, doubting = dict(analysis.effects("refutes")[::-1]), dict(analysis.effects("doubts")[::-1])
    family_sizes = Counter(test.family for test in analysis.outcomes)
    for test, outcome in analysis.outcomes.items():
        word: Literal["passed", "refuted", "unclear", "void"]
        if test in refuting:
            word, summary = "refuted", refuting[test].message
        elif outcome.invalid:
            word, summary = "void", outcome.summary
        elif test in doubting:
            word, summary = "unclear", obstacle_of(doubting[test]).message
        elif outcome.missing or test.name in evidence.skipped:
            word, summary = "unclear", outcome.summary
        else:
            word, summary = "passed", outcome.summary
        if summary:
            checks.append(
                Check(
                    test=test.name,
                    outcome=word,
                    required=evidence.requires(test),
                    summary=summary,
                    error_share=alpha_of(test.family, evidence.claim) / family_sizes[test.family],
                    residual=outcome.residual,
                    purpose=test.purpose,
                    threats=list(test.threats),
                    sees_original=_sees_original(analysis, test) if test.threats else None,
                )
            )
    return checks


def _sees_original(analysis: Analysis, test: Test) -> bool:
    """A test has a residual, or rows that compare the models, only where the original shows the data in it."""
    outcome, recitations, recovery = analysis.outcomes[test], analysis.recitations, analysis.recovery
    if analysis.evidence.models.original is None:
        return False
    if test.name == PROMPTS:
        return bool((recitations and recitations.testable.any()) or (recovery and recovery.testable))
    was_tried = test not in analysis.evidence.attacks or test.name in analysis.evidence.models.original.attacks
    return was_tried and (outcome.residual is not None or bool(outcome.rows))


def _summary(evidence: Evidence, verdict: Verdict, subjects: Sequence[Subject], reasons: Sequence[Reason]) -> str:
    claim = f"The claim that {_CLAIMS[evidence.claim]}"
    leaking = [each for each in subjects if each.status == "leaking"]
    clear = [each.subject for each in subjects if each.status == "clear"]
    if verdict == "supported":
        everyone = "the one subject" if len(subjects) == 1 else f"all {len(subjects):,} subjects"
        return f"{claim} is supported for {everyone}."
    if verdict == "refuted" and {reason.code for reason in reasons} == {"damaged"}:
        return f"The model is damaged, and no leak was found. {claim} is refuted for the damage alone."
    if verdict == "refuted":
        few = len(leaking) <= _MOST_SUBJECTS_WITH_FIELDS
        names = [_with_fields(each) if few else each.subject for each in leaking]
        return f"{claim} is refuted." + (f" Data is still there for: {listed(names)}." if names else "")
    summary = f"{claim} is neither refuted nor supported."
    if clear:
        summary += f" The tests that ran found no leak for {len(clear)} of {counted(len(subjects), 'subject')}"
        summary += "." if len(clear) == len(subjects) else f": {listed(clear)}."
    return summary


def _with_fields(subject: Subject) -> str:
    """As in "Mira (phone, email)"."""
    leaking = [each for each in subject.details if each.status == "leaking" and each.kind != "prose"]
    fields = [field_name(each.field, each.kind) for each in leaking]
    return f"{subject.subject} ({listed(fields)})" if fields else subject.subject
