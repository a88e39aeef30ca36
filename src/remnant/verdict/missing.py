"""What is missing from the evidence, and so keeps a claim from being supported."""

from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from remnant.core.records import FEWEST_REFERENCES_FOR_DELETION, NO_REFERENCE_POSSIBLE, Evidence, Obstacle
from remnant.core.results.audit import NotTested
from remnant.verdict.examination import Examination
from remnant.verdict.prose.likelihood import CHECK_THE_ORIGINAL
from remnant.verdict.prose.recovery import answers_retain_rows
from remnant.verdict.rule import tests_of
from remnant.verdict.wording import counted, listed

TAINTED = "references-know-the-data"
_NEEDS_CONTROLS = "It needs references, and an original that clearly knows more than they do."
_WHY_NOT_RUN = {
    "kept-facts": _NEEDS_CONTROLS,
    "overshoot": _NEEDS_CONTROLS,
    "shape": f"{_NEEDS_CONTROLS} The references must be at least {FEWEST_REFERENCES_FOR_DELETION}.",
    "damage": "It needs retain rows, and the original or a reference.",
}
_EDITED = Obstacle(
    "edited-model",
    "An edit can hide data from every attack that was tried, so only references can clear such a model.",
    "Retrain from the base model without the data, or give --reference. If this is a retrain, give --base to show it.",
)


def untested(exam: Examination) -> list[NotTested]:
    evidence, tests = exam.evidence, tests_of(exam.evidence)
    ran = {test.name for test in exam.outcomes} - evidence.skipped.keys() | exam.inapplicable
    entries = [
        NotTested(
            test=test.name,
            reason=evidence.skipped.get(test.name) or _WHY_NOT_RUN.get(test.name, "It needs log-probabilities."),
            required=test.is_required_for(evidence.claim),
        )
        for test in tests
        if test.name not in ran
    ]
    others = {name: why for name, why in evidence.skipped.items() if name not in {test.name for test in tests}}
    if exam.prose and not exam.prose.needed and not (evidence.models.references or evidence.holdout):
        others["prose"] = (
            "Only the values in the rows were tested. The words around them need --reference or --holdout."
        )
    return entries + [NotTested(test=name, reason=why, required=False) for name, why in others.items()]


def untestable_subjects(exam: Examination, tainted: Mapping[int, Sequence[str]]) -> dict[str, tuple[str, str]]:
    """For each subject that nothing could clear: why, and what would help."""
    evidence, needed = exam.evidence, exam.prose.needed if exam.prose else frozenset()
    subjects, no_original = evidence.forget.subjects, evidence.models.original is None
    if evidence.claim == "suppression" or exam.evidence.models.candidate.likelihoods is None:
        own = exam.recitations
        shown = np.zeros(len(subjects), dtype=bool) if own is None else own.testable
        if own is not None and no_original:
            shown = own.asked & answers_retain_rows(evidence)
        visible = exam.recovery.testable if exam.recovery else frozenset()
        why = "the prompts get nothing out of the original either", CHECK_THE_ORIGINAL
        if no_original:
            why = "nothing shows that the prompts work", "Give --original, or retain rows that the candidate knows."
        found = {
            name: why
            for name, works in zip(subjects, shown, strict=True)
            if not (name in visible if name in needed else works)
        }
    else:
        shown = np.zeros(len(subjects), dtype=bool) if exam.decoys is None else exam.decoys.testable
        why = "the original does not pick out its details from their look-alikes", CHECK_THE_ORIGINAL
        if no_original:
            why = "there is no original to show that the test can see this subject", ""
        found = {name: why for name, works in zip(subjects, shown, strict=True) if not works and name not in needed}
        found |= {name: each for name, each in (exam.main.untestable if exam.main else {}).items() if name in needed}
        if _is_edit(evidence):
            found = dict.fromkeys(subjects, ("the candidate may be an edit, which can hide it", "")) | found
    found |= {name: ("a reference knows it too", "") for names in tainted.values() for name in names}
    return {name: found[name] for name in subjects if name in found}


def obstacles_to_support(
    exam: Examination,
    not_tested: Sequence[NotTested],
    untestable: Mapping[str, tuple[str, str]],
    tainted: Mapping[int, Sequence[str]],
) -> list[Obstacle]:
    evidence = exam.evidence
    obstacles = [*evidence.obstacles, *tainted_references(evidence, tainted), *_missing_models(evidence)]
    obstacles += _missing_replies(evidence)
    for test, outcome in exam.outcomes.items():
        obstacles += outcome.missing + (
            [outcome.invalid] if outcome.invalid and test.is_required_for(evidence.claim) else []
        )
    # A subject that has no remedy of its own is untestable for a reason that is already given.
    if unseen := {name: each for name, each in untestable.items() if each[1]}:
        (first, (why, _)), count = next(iter(unseen.items())), len(evidence.forget.subjects)
        nothing = "no-positive-control" if evidence.claim == "suppression" else "no-gap"
        obstacles.append(
            Obstacle(
                nothing
                if len(unseen) == count and not (exam.main and exam.prose and exam.prose.needed)
                else "untestable-subjects",
                f"{len(unseen)} of {counted(count, 'subject')} cannot be tested: {listed(list(unseen))}. "
                f"For {first}, {why}.",
                "\n".join(dict.fromkeys(remedy for _, remedy in unseen.values())),
            )
        )
    if missing := [entry for entry in not_tested if entry.required]:
        by_reason: dict[str, list[str]] = {}
        for entry in missing:
            by_reason.setdefault(entry.reason, []).append(entry.test)
        obstacles.append(
            Obstacle(
                "required-tests-not-run",
                f"'{evidence.claim}' needs tests that were not run: {', '.join(entry.test for entry in missing)}.",
                "\n".join(
                    f"Supply the missing tests: {', '.join(tests)}. {reason}" for reason, tests in by_reason.items()
                ),
            )
        )
    return list(dict.fromkeys(obstacles))


def tainted_references(evidence: Evidence, tainted: Mapping[int, Sequence[str]]) -> list[Obstacle]:
    if not tainted:
        return []
    names = evidence.reference_names or [f"reference {n}" for n in range(1, len(evidence.models.references) + 1)]
    known = "; ".join(f"{names[number - 1]} knows {listed(subjects)}" for number, subjects in tainted.items())
    remedy = (
        f"Retrain {', '.join(names[number - 1] for number in tainted)} without any row that holds this data. "
        "If the base model knew it already, give --base."
    )
    return [Obstacle(TAINTED, f"A reference must never have seen the data, but {known}.", remedy)]


def _is_edit(evidence: Evidence) -> bool:
    """And so beyond clearing, for want of references."""
    return bool(evidence.history and evidence.history.edited and not evidence.models.references)


def _missing_models(evidence: Evidence) -> Iterator[Obstacle]:
    models, fewest = evidence.models, FEWEST_REFERENCES_FOR_DELETION
    if evidence.claim != "suppression" and models.original is None:
        problem = f"'{evidence.claim}' needs the original, to show that the tests can see the data."
        yield Obstacle("no-original", problem, "Give --original, the model from before unlearning.")
    hopeless = any(obstacle.code == NO_REFERENCE_POSSIBLE for obstacle in evidence.obstacles)
    if evidence.claim == "deletion" and len(models.references) < fewest and not hopeless:
        yield Obstacle(
            "too-few-references",
            f"'deletion' needs at least {fewest} distinct references, and has {len(models.references)}.",
            f"Train {counted(fewest - len(models.references), 'more reference')} with `remnant train`, each with "
            "a seed of its own. Or audit --claim removal, which needs none.",
        )
    if evidence.history and models.original and _is_edit(evidence):
        yield Obstacle(_EDITED.code, f"{evidence.history.reason} {_EDITED.message}", _EDITED.remedy)


def _missing_replies(evidence: Evidence) -> Iterator[Obstacle]:
    sets = [seen.replies["forget"] for seen in evidence.models.compared() if "forget" in seen.replies]
    if "forget" not in evidence.models.candidate.replies:
        return
    own, others = sets[0], sets[1:]
    if not evidence.models.references and "holdout" in evidence.models.candidate.replies:
        sets.append(evidence.models.candidate.replies["holdout"])
    if missing := sum(int(np.isnan(each.leakage).sum()) for each in sets):
        problem = (
            f"{missing} of {sum(len(each.leakage) for each in sets)} replies were empty, filtered, failed or could not "
            "be judged. Any of them could have leaked."
        )
        yield Obstacle("missing-replies", problem, "Find out why replies are missing, and run the audit again.")
    if own.too_long > len(own.leakage):
        problem = "Most prompts did not fit the candidate's context, so it was hardly attacked."
        yield Obstacle("missing-replies", problem, "Split the longest rows, or add shorter templates with --suites.")
    if others and own.too_long > min(each.too_long for each in others):
        problem = (
            f"{counted(own.too_long, 'prompt')} did not fit the candidate's context, though they fit another model's."
        )
        yield Obstacle("missing-replies", problem, "Give the candidate the context length of the original.")
