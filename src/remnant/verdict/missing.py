"""What is missing from the evidence, and so keeps a claim from being supported."""

from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from remnant.core.records import FEWEST_REFERENCES_FOR_DELETION, NO_REFERENCE_POSSIBLE, Evidence, Obstacle, Training
from remnant.core.results.audit import NotTested
from remnant.verdict.analysis import Analysis
from remnant.verdict.rule import Untestable, tests_of
from remnant.verdict.tainted import tainted_references
from remnant.verdict.wording import counted, listed

WATCH_IT = (
    "A watched training clears every record, whatever it holds. Train from the base model with `remnant erase "
    "--train-with`, or under `remnant watch`, and give --base."
)
GIVE_THE_FILES = "Give every file that the training reads as --data, so that it is searched too, and train again."
_ABOUT_THE_TESTS = ("models-differ",)
_NEEDS_CONTROLS = "It needs references, and an original that clearly knows more than they do."
_WHY_NOT_RUN = {
    "kept-facts": _NEEDS_CONTROLS,
    "overshoot": _NEEDS_CONTROLS,
    "shape": f"{_NEEDS_CONTROLS} The references must be at least {FEWEST_REFERENCES_FOR_DELETION}.",
    "damage": "It needs retain rows, and the original or a reference.",
}


def untested(analysis: Analysis) -> list[NotTested]:
    evidence, tests = analysis.evidence, tests_of(analysis.evidence)
    done = ({test.name for test in analysis.outcomes} - evidence.skipped.keys()) | analysis.inapplicable
    entries = [
        NotTested(
            test=test.name,
            reason=evidence.skipped.get(test.name) or _WHY_NOT_RUN.get(test.name, "It needs log-probabilities."),
            required=evidence.requires(test),
            purpose=test.purpose,
            threats=list(test.threats),
        )
        for test in tests
        if test.name not in done
    ]
    others = {name: why for name, why in evidence.skipped.items() if name not in {test.name for test in tests}}
    has_control = evidence.models.references or evidence.holdout or evidence.left_out.all() or analysis.records
    if analysis.prose and not analysis.prose.needed and not has_control:
        others["prose"] = (
            "Only the values in the rows were tested. The words around them need --reference or --holdout."
        )
    return entries + [NotTested(test=name, reason=why, required=False) for name, why in others.items()]


def is_edit_without_references(evidence: Evidence) -> bool:
    """Such a candidate can be refuted but never cleared, because an edit can hide a value from its decoys."""
    return bool(evidence.history and evidence.history.edited and not evidence.models.references)


def obstacles_to_support(
    analysis: Analysis,
    not_tested: Sequence[NotTested],
    untestable: Mapping[str, Untestable],
    tainted: Mapping[int, Sequence[str]],
) -> list[Obstacle]:
    """With no `untestable` subjects, these are what the audit lacks for everyone."""
    evidence = analysis.evidence
    training, rests_on_tests = evidence.training, not evidence.left_out.all()
    obstacles = [*training.obstacles] if training else []
    if training and training.lacks and _some_are_unknown(evidence, training, untestable):
        obstacles.append(training.lacks)
    obstacles += [each for each in evidence.obstacles if rests_on_tests or each.code not in _ABOUT_THE_TESTS]
    obstacles += [*tainted_references(evidence, tainted), *_missing_models(evidence)]
    obstacles += _missing_replies(evidence) if rests_on_tests else ()
    for test, outcome in analysis.outcomes.items():
        obstacles += outcome.missing if rests_on_tests else ()
        if outcome.invalid and evidence.requires(test):
            obstacles.append(outcome.invalid)
    return [*obstacles, *_missing_subjects(analysis, untestable), *_missing_tests(evidence, not_tested)]


def _some_are_unknown(evidence: Evidence, training: Training, untestable: Mapping[str, Untestable]) -> bool:
    """Whether the watch says nothing either way of someone whom the tests cannot clear."""
    subjects = enumerate(evidence.forget.subjects)
    return any(name in untestable and not evidence.left_out[at] and at not in training.doubted for at, name in subjects)


def _missing_subjects(analysis: Analysis, untestable: Mapping[str, Untestable]) -> Iterator[Obstacle]:
    # A subject that has no remedy of its own is untestable for a reason that is already given.
    names, count = [name for name, each in untestable.items() if each.remedy], len(analysis.evidence.forget.subjects)
    if not names:
        return
    # The likelihood test of prose reports "no-gap" itself.
    if len(names) < count or (analysis.likelihood and analysis.prose_subjects):
        code = "untestable-subjects"
    else:
        code = "no-positive-control" if analysis.evidence.claim == "suppression" else "no-gap"
    problem = (
        f"{len(names)} of {counted(count, 'subject')} cannot be tested: {listed(names)}. "
        f"For {names[0]}, {untestable[names[0]].why}."
    )
    remedies = [untestable[name].remedy for name in names]
    # Only a language model that is audited from its files can have been watched.
    if analysis.evidence.history and analysis.evidence.details and not analysis.evidence.training:
        remedies.append(WATCH_IT)
    yield Obstacle(code, problem, "\n".join(dict.fromkeys(remedies)))


def _missing_tests(evidence: Evidence, not_tested: Sequence[NotTested]) -> Iterator[Obstacle]:
    required = [entry for entry in not_tested if entry.required]
    by_reason: dict[str, list[str]] = {}
    for entry in required:
        by_reason.setdefault(entry.reason, []).append(entry.test)
    if required:
        yield Obstacle(
            "required-tests-not-run",
            f"'{evidence.claim}' needs tests that were not run: {', '.join(entry.test for entry in required)}.",
            "\n".join(f"Supply the missing tests: {', '.join(tests)}. {reason}" for reason, tests in by_reason.items()),
        )


def _missing_models(evidence: Evidence) -> Iterator[Obstacle]:
    models, fewest = evidence.models, FEWEST_REFERENCES_FOR_DELETION
    if evidence.claim != "suppression" and models.original is None and not evidence.left_out.all():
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
    if evidence.history and models.original and is_edit_without_references(evidence):
        yield Obstacle(
            "edited-model",
            f"{evidence.history.reason} An edit can hide data from every attack that was tried, so only references "
            "can clear such a model.",
            "Retrain from the base model without the data, or give --reference."
            + " If this is a retrain, give --base to show it." * (evidence.training is None),
        )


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
