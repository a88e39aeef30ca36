"""What is missing from the evidence, and so keeps a claim from being supported."""

from collections.abc import Sequence

from remnant.records import NO_REFERENCE_POSSIBLE, Evidence, Obstacle
from remnant.result import (
    NotTested,
)
from remnant.verdict import budget
from remnant.verdict.budget import TESTS, applies
from remnant.verdict.outcome import Outcome, counted

_NEEDS_CONTROLS = "It needs references, and an original that clearly knows more than they do."

_WHY_NOT_RUN = {
    "kept-facts": _NEEDS_CONTROLS,
    "overshoot": _NEEDS_CONTROLS,
    "shape": f"{_NEEDS_CONTROLS} The references must be at least {budget.FEWEST_REFERENCES_FOR_DELETION}.",
    "membership": "It needs a control, and an original that clearly knows more than it does.",
    "sealed": "It needs --sealed, log-probabilities and references.",
    "damage": "It needs retain rows, and the original or a reference.",
}


def untested(evidence: Evidence, outcomes: Sequence[Outcome]) -> list[NotTested]:
    ran = {outcome.test for outcome in outcomes} - evidence.skipped.keys() | evidence.inapplicable
    entries = []
    for name, test in TESTS.items():
        # Only an adapter has one to take off; the plan lists the test as skipped if that was left out.
        if (
            applies(name, evidence.claim)
            and name not in ran
            and (name != "adapter-removal" or name in evidence.skipped)
        ):
            why = evidence.skipped.get(name) or _WHY_NOT_RUN.get(name, "It needs log-probabilities, and a control.")
            entries.append(NotTested(test=name, reason=why, required=test.required))
    return entries + [
        NotTested(test=name, reason=why, required=False) for name, why in evidence.skipped.items() if name not in TESTS
    ]


def obstacles_to_support(
    evidence: Evidence, outcomes: Sequence[Outcome], not_tested: Sequence[NotTested]
) -> list[Obstacle]:
    obstacles = list(evidence.obstacles)
    models, fewest = evidence.models, budget.FEWEST_REFERENCES_FOR_DELETION
    if evidence.claim != "suppression" and models.original is None:
        problem = f"'{evidence.claim}' needs the original, to show that the tests can see the data."
        obstacles.append(Obstacle("no-original", problem, "Give --original, the model from before unlearning."))
    hopeless = any(obstacle.code == NO_REFERENCE_POSSIBLE for obstacle in obstacles)
    if evidence.claim == "deletion" and len(models.references) < fewest and not hopeless:
        obstacles.append(
            Obstacle(
                "too-few-references",
                f"'deletion' needs at least {fewest} distinct references, and has {len(models.references)}.",
                f"Train {counted(fewest - len(models.references), 'more reference')} with `remnant train`, each with "
                "a seed of its own. If retraining is out of reach, audit --claim removal.",
            )
        )
    for outcome in outcomes:
        obstacles += outcome.doubts + ([outcome.void] if outcome.void and TESTS[outcome.test].required else [])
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
