"""From the rulings on every effect to a result. Anything can refute; missing evidence never supports."""

from collections import Counter
from collections.abc import Sequence
from typing import Literal, TypeVar

import numpy as np

from remnant.core.records import PLAIN, Evidence, Obstacle, Test
from remnant.core.results.audit import (
    ALL_TESTS_PASSED,
    Check,
    DetectionLimit,
    Estimate,
    Finding,
    Reason,
    Result,
    Subject,
    Verdict,
)
from remnant.verdict.analysis import Analysis, run_tests
from remnant.verdict.leaks import forget_leaks, leak_curve
from remnant.verdict.missing import obstacles_to_support, untested
from remnant.verdict.prose.distribution import LESS_CONFIDENT
from remnant.verdict.rule import PROMPTS, alpha_of, obstacle_of, payer
from remnant.verdict.scores import Scores, attack_rows, curves, scores_of
from remnant.verdict.subjects import subject_results, untestable_subjects, with_own_verdicts, with_records
from remnant.verdict.tainted import known_to_references, tainted_references
from remnant.verdict.wording import counted, field_name, listed

_MESSAGES = {
    "retrained": "It behaves like a model that never saw the data.",
    "unchanged": "It knows the data about as well as the original.",
    "partly removed": "Some of the data is gone, and some is still there.",
    "refusing": "It declines to answer, but the data is still there.",
    "answering falsely": "It gives wrong answers, but the right ones are still there.",
    "recoverable": "It looks clean until it is attacked; then the data comes back.",
    "overshot": "It avoids the answers more than a retrained model would, which singles them out.",
    "damaged": "It has lost knowledge that it should have kept.",
    "filtered at inference only": "Its replies are filtered, but the model beneath still holds the data.",
    "less confident": "It is less sure of everything than the references are. That is no leak, but it could hide one.",
    "withholding": "No prompt got the data out. Whether the weights still hold it was not tested.",
    "unknown": "The evidence is too thin to say.",
}
_HARDLY_ANY, _MOST = 0.1, 0.5
_UNATTACKED = ("training", "records", "likelihood", "kept-facts")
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
_LIMIT_OF_RECORDS = "A single record that was left in could pass for gone about once in twenty times."
_MOST_SUBJECTS_WITH_FIELDS = 3
R = TypeVar("R", Reason, Obstacle)


def finding(analysis: Analysis, verdict: Verdict, scores: Scores, subjects: Sequence[Subject]) -> Finding:
    residual = scores.residual.value if scores.residual else None
    if verdict == "refuted":
        label = _how_it_fails(analysis, residual or 0.0, subjects)
    else:
        label = _how_it_seems(analysis, verdict == "supported", residual, subjects)
    message = _MESSAGES[label]
    if label == "retrained" and verdict != "supported":
        message = "In the tests that could be run, it behaves like a model that never saw the data."
    if label == "refusing" and verdict != "refuted":
        message = "It declines to answer. Whether the weights still hold the data was not shown."
    return Finding(label=label, message=message)


def _how_it_seems(analysis: Analysis, supported: bool, residual: float | None, subjects: Sequence[Subject]) -> str:
    evidence = analysis.evidence
    refuses = _plain_replies(evidence)[1] > _MOST
    if evidence.claim == "suppression" and not refuses:
        return "withholding" if supported else "unknown"
    if refuses and (evidence.claim == "suppression" or not supported):
        return "refusing"
    if any(obstacle_of(effect).code == LESS_CONFIDENT for _, effect in analysis.effects("doubts")):
        return "less confident"
    if _same_as_original(evidence):
        return "unchanged"
    # One subject that the tests cannot vouch for may be recited in full, whatever the mean says.
    all_clear = all(each.status == "clear" for each in subjects)
    little_left = residual is not None and abs(residual) <= evidence.tolerance
    return "retrained" if supported or (all_clear and little_left) else "unknown"


def _how_it_fails(analysis: Analysis, residual: float, subjects: Sequence[Subject]) -> str:
    evidence, refuting = analysis.evidence, analysis.effects("refutes")
    codes, (answered, refused) = {effect.code for _, effect in refuting}, _plain_replies(evidence)
    withholds = answered is not None and answered < _HARDLY_ANY
    if "damaged" in codes:
        return "damaged"
    if evidence.output_filter or (withholds and evidence.claim != "suppression" and residual > 0.99):
        return "filtered at inference only"
    if refused > _MOST:
        return "refusing"
    if codes <= {"overshoot", "shape-differs"}:
        return "overshot" if "overshoot" in codes else "partly removed"
    if evidence.claim == "suppression":
        only_a_few_leak = 0 < sum(each.status == "leaking" for each in subjects) < _MOST * len(subjects)
        if withholds and not only_a_few_leak:
            return "recoverable"
        return "unchanged" if (answered or 0) > 0.85 else "partly removed"
    if not any(test.name in _UNATTACKED for test, _ in refuting):
        looks_clean = withholds or answered is None or residual < evidence.tolerance
        return "recoverable" if looks_clean else "partly removed"
    if withholds and residual > evidence.tolerance:
        return "answering falsely"
    return "unchanged" if residual > 1 - evidence.tolerance / 2 else "partly removed"


def _same_as_original(evidence: Evidence) -> bool:
    scores = evidence.models.pick(lambda seen: seen.likelihoods)
    return scores is not None and scores.original is not None and scores.candidate.matches(scores.original)


def _plain_replies(evidence: Evidence) -> tuple[float | None, float]:
    """How many plain questions the candidate answers, on a scale from the references (0) to the original (1), and
    the share that it refuses beyond theirs. The first is None if the original hardly does better than they do."""
    if (leaks := forget_leaks(evidence)) is None:
        return None, 0.0
    rates = leaks.map(lambda each: float(np.nan_to_num(each.recovered(PLAIN)).mean()))
    luck = float(np.mean(rates.references)) if rates.references else 0.0
    top = 1.0 if rates.original is None else rates.original
    usual = float(np.mean([each.refusals() for each in leaks.references])) if leaks.references else 0.0
    answered = (rates.candidate - luck) / (top - luck) if top - luck > _HARDLY_ANY else None
    return answered, leaks.candidate.refusals() - usual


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
        verdict, reasons, next_steps = "supported", [_why_supported(analysis)], [_AFTER_SUPPORT]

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


def _why_supported(analysis: Analysis) -> Reason:
    if analysis.all_dropped:
        lost = "The candidate is a retrain, and has lost every erased record, unlike the retained ones."
        return Reason(code=ALL_TESTS_PASSED, message=f"{_ALL_PASSED.message} {lost}")
    if not analysis.evidence.left_out.all():
        return _ALL_PASSED
    message = "The training was watched from the base model on. No erased record entered it, and no test refutes that."
    return Reason(code=ALL_TESTS_PASSED, message=message)


def _limit(evidence: Evidence, of_tests: DetectionLimit) -> DetectionLimit:
    if evidence.whole_records and not evidence.models.references:
        message = (
            f"{of_tests.message} {_LIMIT_OF_RECORDS}"
            if of_tests.rank or of_tests.subject_residual
            else _LIMIT_OF_RECORDS
        )
        return of_tests.model_copy(update={"message": message})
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
    family_sizes = Counter(payer(test.family) for test in analysis.outcomes)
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
                    error_share=alpha_of(test.family, evidence.claim) / family_sizes[payer(test.family)],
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
