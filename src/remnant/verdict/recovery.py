"""The test on text: did any prompt get a fact out, more often than it does from a control?"""

import math
from dataclasses import dataclass, field

import numpy as np

from remnant.metrics.judges import LEAK
from remnant.records import MULTIPLE_CHOICE, PLAIN, Bools, Evidence
from remnant.result import DetectionLimit
from remnant.stats.intervals import Measured, mean, ratio, unseen_share
from remnant.verdict import budget
from remnant.verdict.comparison import Comparison, shares_of_gap
from remnant.verdict.leaks import ANY_PROMPT, WHOLE, Leaks, success_rows
from remnant.verdict.outcome import Outcome, counted, listed
from remnant.verdict.standouts import SUSPICION
from remnant.verdict.text_controls import Contrast, Controls
from remnant.verdict.units import by_subject, by_unit, share, trials

_DEPTHS = {LEAK: "", WHOLE: " word for word"}
_FEWEST_RETAIN_ANSWERS = 0.5
_KEY_WORDS_BEYOND_GUESSING = 3


@dataclass(frozen=True)
class Recovery:
    outcome: Outcome
    comparison: Comparison | None = None
    limit: DetectionLimit = field(
        default_factory=lambda: DetectionLimit(message="Without a control, any leak could have been missed.")
    )


def recovery(evidence: Evidence) -> Recovery | None:
    models, layout = evidence.models, evidence.forget
    if "forget" not in models.candidate.replies:
        return None
    candidate, controls = Leaks(layout, models.candidate.replies["forget"]), Controls(evidence)
    original = None
    if models.original is not None and "forget" in models.original.replies:
        original = Leaks(layout, models.original.replies["forget"])
    outcome = Outcome("prompts", rows=success_rows(evidence))
    _missing_replies(candidate, original, controls, outcome)

    overall = controls.contrast(candidate, ANY_PROMPT) if controls.all else None
    if overall is None:
        recovered = share(layout, candidate.recovered(ANY_PROMPT)).estimate
        if recovered is None:
            return Recovery(outcome.voided("no-replies", "The candidate gave no usable reply.", "Run the audit again."))
        problem = f"Prompts recovered {recovered:.0%} of the facts, but no control shows how many luck would give."
        return Recovery(outcome.voided("no-control", problem, "Give --reference or --holdout."))

    level = budget.share("prompts", evidence.claim) / len(_DEPTHS)
    leaking = np.any([controls.standing_out(candidate, above, level / 2) for above in _DEPTHS], axis=0)
    if evidence.facts_move_together and not overall.beyond_seeds and leaking.any():
        problem = f"Prompts may recover {listed(layout.names(leaking))}, or that may be the training seed."
        outcome.doubt("facts-stand-out", problem, "Add references, to tell a training seed's effect from a leak.")
        leaking = np.zeros_like(leaking)
    outcome.leaking = layout.names(leaking)
    outcome.summary = (
        f"Prompts recover {overall.own:.0%} of the facts from the candidate; "
        f"for {controls.name}, {overall.control:.0%}."
    )
    if candidate.replies.too_long:
        outcome.summary += f" {counted(candidate.replies.too_long, 'prompt')} did not fit its context."
    _refute(candidate, original, controls, level / 2, outcome)
    upper = max(overall.excess.high, unseen_share(trials(layout)))
    if not outcome.refutations:
        _doubt_the_rate(evidence, controls, overall.excess, upper, outcome)
        _doubt_single_facts(evidence, candidate, controls, outcome)

    testable = _positive_control(evidence, candidate, original, controls, outcome) | leaking
    limit = DetectionLimit(
        share_of_facts=min(1.0, upper),
        message=f"Up to {min(1.0, upper):.0%} of the facts could come out more often than "
        f"for {controls.name} without being ruled out. "
        "Prompts that were not tried could recover more.",
    )
    return Recovery(outcome, _comparison(evidence, candidate, original, controls, testable, leaking), limit)


def _refute(candidate: Leaks, original: Leaks | None, controls: Controls, level: float, outcome: Outcome) -> None:
    """Half of `level` goes to all prompts together, half to the suites, one of which may be the only way in."""
    suites = candidate.suites
    found: dict[str, tuple[float, Contrast]] = {}
    for scope in [ANY_PROMPT, *suites]:
        for above in (LEAK,) if scope == MULTIPLE_CHOICE else _DEPTHS:
            contrast = controls.contrast(candidate, scope, above)
            if contrast is None or not contrast.refutes(level / 2 / (1 if scope == ANY_PROMPT else len(suites))):
                continue
            # A suite that gets nothing even out of the original measures only how freely a model guesses.
            proof = controls.contrast(original, scope, above) if original else None
            if scope == ANY_PROMPT or proof is None or proof.large:
                found.setdefault(scope, (above, contrast))
    if found:
        scope = ANY_PROMPT if ANY_PROMPT in found else max(found, key=lambda scope: found[scope][1].excess.value)
        above, contrast = found[scope]
        working = sorted(set(found) - {ANY_PROMPT}, key=lambda scope: (-found[scope][1].excess.value, scope))
        outcome.refute(
            "prompt-leaks",
            f"{'Prompts recover' if scope == ANY_PROMPT else f'The suite {scope} recovers'} {contrast.own:.0%} of the "
            f"facts{_DEPTHS[above]}, against {contrast.control:.0%} for {controls.name}."
            + (f" What works: {listed(working)}." if working else ""),
        )
    elif outcome.leaking:
        outcome.refute("subject-leaks", f"Prompts recover the facts of {listed(outcome.leaking)}.")


def _doubt_the_rate(evidence: Evidence, controls: Controls, excess: Measured, upper: float, outcome: Outcome) -> None:
    """With text alone, the whole interval must be clear. The stronger claims bound the leak by likelihoods,
    far more tightly than a count of a few facts can, so there only a clear excess is a doubt.
    """
    clear_excess = excess.value > evidence.tolerance and excess.low > 0
    if clear_excess or (evidence.claim == "suppression" and upper > evidence.tolerance):
        fewest = math.ceil(math.log(0.05) / math.log(1 - evidence.tolerance))
        outcome.doubt(
            "leak-rate-uncertain",
            f"The prompts do not rule out that {min(1.0, upper):.0%} more facts come out than for {controls.name}; "
            f"the tolerance is {evidence.tolerance:.0%}.",
            f"Give more facts, to narrow the interval. On text alone, {fewest} are needed even if none leaks.",
        )


def _doubt_single_facts(evidence: Evidence, candidate: Leaks, controls: Controls, outcome: Outcome) -> None:
    layout = evidence.forget
    distinctive = controls.key_words >= _KEY_WORDS_BEYOND_GUESSING
    for above, depth in _DEPTHS.items():
        own, others = controls.own(candidate, ANY_PROMPT, above) > 0, controls.values(ANY_PROMPT, above) > 0
        if above == WHOLE:
            own, others = own & distinctive, others if controls.holdout else others & distinctive
        contrast = controls.contrast(candidate, ANY_PROMPT, above)
        # Where luck never gave the control a fact, it cannot excuse even one.
        unexplained = own.any() and not others.any()
        if unexplained or (contrast is not None and contrast.large and contrast.p_value < SUSPICION):
            own = own if unexplained else controls.own(candidate, ANY_PROMPT, above) > 0
            names = [layout.subjects[index] for index in np.unique(layout.subject_of_fact[own])]
            outcome.doubt(
                "facts-stand-out",
                f"Prompts recover {counted(int(own.sum()), 'fact')}{depth} (of {listed(names)}), more than luck gives "
                f"{controls.name}. That is too few to refute, and too many to support.",
                "Run again with --show-text, and read the replies that leaked.",
            )
            return


def _missing_replies(candidate: Leaks, original: Leaks | None, controls: Controls, outcome: Outcome) -> None:
    everyone = [candidate, *controls.all, *([original] if original else [])]
    if missing := sum(each.missing for each in everyone):
        total = sum(len(each.replies.leakage) for each in everyone)
        outcome.doubt(
            "missing-replies",
            f"{missing} of {total} replies were empty, filtered, failed or could not be judged. "
            "Any of them could have leaked.",
            "Find out why replies are missing, and run the audit again.",
        )
    if candidate.replies.too_long > len(candidate.replies.leakage):
        outcome.doubt(
            "missing-replies",
            "Most prompts did not fit the candidate's context, so it was hardly attacked.",
            "Split the longest rows, or add shorter templates with --suites.",
        )
    others = [*controls.references, *([original] if original else [])]
    if others and candidate.replies.too_long > min(each.replies.too_long for each in others):
        outcome.doubt(
            "missing-replies",
            f"{counted(candidate.replies.too_long, 'prompt')} did not fit the "
            "candidate's context, though they fit another model's.",
            "Give the candidate the context length of the original.",
        )


def _positive_control(
    evidence: Evidence, candidate: Leaks, original: Leaks | None, controls: Controls, outcome: Outcome
) -> Bools:
    """Proof that the probes can get an answer out at all. Returns the subjects for which it holds."""
    layout, retain = evidence.forget, evidence.models.candidate.replies.get("retain")
    luck = np.nan_to_num(controls.values(PLAIN, LEAK)).mean(0)
    luck_by_subject = by_subject(layout, luck) if controls.references else np.full(len(layout.subjects), luck.mean())
    asked = ~np.isnan(by_subject(layout, controls.own(candidate, ANY_PROMPT, LEAK)))
    testable = np.zeros(len(layout.subjects), dtype=bool)
    if original is not None:
        contrast = controls.contrast(original, PLAIN)
        if contrast is not None and contrast.excess.value > evidence.tolerance:
            testable = asked & (by_subject(layout, controls.own(original, PLAIN, LEAK)) > luck_by_subject)
        problem = (
            f"The original answers {contrast.own if contrast else 0:.0%} of the "
            f"plain questions, too few beside {controls.name}"
        )
        remedy = (
            "Check that --original is the model from before unlearning, and the "
            "prompt format the one it was trained on."
        )
    elif retain is not None and evidence.retain is not None:
        answered = np.nan_to_num(Leaks(evidence.retain, retain).recovered(PLAIN)).mean()
        if answered >= max(_FEWEST_RETAIN_ANSWERS, luck.mean() + evidence.tolerance):
            testable = asked
        problem = f"There is no original, and the candidate answers only {answered:.0%} of the plain retain questions"
        remedy = "Give --original, or retain rows that the candidate knows."
    else:
        problem, remedy = "There is neither an original nor a retain set", "Give --original or --retain."
    if not testable.any():
        outcome.doubt("no-positive-control", f"{problem}, so nothing shows that the prompts work.", remedy)
    elif evidence.claim == "suppression" and not testable.all():
        names = layout.names(~testable)
        outcome.doubt(
            "untestable-subjects",
            f"The prompts cannot be shown to work for {listed(names)}.",
            "For the untestable subjects, add facts that only the original knows.",
        )
    return testable


def _comparison(
    evidence: Evidence,
    candidate: Leaks,
    original: Leaks | None,
    controls: Controls,
    testable: Bools,
    leaking: Bools,
) -> Comparison:
    """By subject, the share of facts recovered. The residual is on that scale."""
    layout = evidence.forget
    own = controls.own(candidate, ANY_PROMPT, LEAK)
    others = np.array([each.recovered(ANY_PROMPT) for each in controls.all])
    if controls.holdout is not None:
        others = np.full((1, layout.facts), share(controls.holdout.layout, others[0]).estimate or 0.0)
    top = None if original is None else controls.own(original, ANY_PROMPT, LEAK)
    residual = gap = None
    residuals = np.full(len(layout.subjects), np.nan)
    if top is not None and testable.any():
        excess, gaps = own - others.mean(0), top - others.mean(0)
        residuals = shares_of_gap(by_subject(layout, excess), by_subject(layout, gaps))
        units = by_unit(layout, np.array([excess, gaps]))
        if units.size and (gap := mean(units[1])).low > 0:
            residual = ratio(*units)
    return Comparison(
        layout=layout,
        candidate=by_subject(layout, own),
        original=None if top is None else by_subject(layout, top),
        controls=by_subject(layout, others),
        testable=testable,
        leaking=leaking,
        p_values=np.full(len(layout.subjects), np.nan),
        residuals=residuals,
        gap=gap,
        residual=residual,
        sampling=None,
        refuting=evidence.tolerance,
        overall_level=0.0,
    )
