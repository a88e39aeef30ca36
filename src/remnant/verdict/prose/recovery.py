"""The test of prose on replies: did any prompt get a fact out, more often than it does from a control?"""

import math
from dataclasses import dataclass

import numpy as np

from remnant.core.records import MULTIPLE_CHOICE, PLAIN, Bools, Evidence, Obstacle
from remnant.core.results.audit import DetectionLimit
from remnant.metrics.judges import LEAK, WHOLE
from remnant.verdict.leaks import ANY_PROMPT, Leaks
from remnant.verdict.prose.replies import SUSPICION, Contrast, ReplyControl, SubjectCounts
from remnant.verdict.rule import Effect, Outcome, near_miss
from remnant.verdict.stats.intervals import unseen_share
from remnant.verdict.units import by_subject, counts_by_subject, share, trials
from remnant.verdict.wording import counted, listed

# Leaks are counted twice: those of part of an answer, and those of all of it.
_DEPTHS = {LEAK: "", WHOLE: " word for word"}
_FEWEST_RETAIN_ANSWERS = 0.5
KEY_WORDS_BEYOND_GUESSING = 3


@dataclass(frozen=True)
class Recovery:
    """`testable` has the subjects for which the prompts are shown to work."""

    outcome: Outcome
    testable: frozenset[str] = frozenset()
    limit: DetectionLimit | None = None


def recovery(evidence: Evidence) -> Recovery:
    layout, controls = evidence.forget, ReplyControl(evidence)
    candidate = controls.candidate
    overall = controls.contrast(candidate, ANY_PROMPT) if controls.all else None
    if overall is None:
        if (recovered := share(layout, candidate.recovered(ANY_PROMPT)).estimate) is None:
            problem = "The candidate gave no usable reply."
            return Recovery(Outcome.invalidated("no-replies", problem, "Run the audit again."))
        problem = f"Prompts recovered {recovered:.0%} of the prose, but no control shows how much luck would give."
        return Recovery(Outcome.invalidated("no-control", problem, "Give --reference or --holdout."))

    summary = f"Prompts recover {overall.own:.0%} of the facts; for {controls.name}, {overall.control:.0%}."
    upper = min(1.0, max(overall.excess.high, unseen_share(trials(layout))))
    counts = {above: controls.subject_counts(above) for above in _DEPTHS}
    effects = [*_of_set(controls, counts), *_of_subjects(controls, counts)]
    effects = [effect.among(2 * len(_DEPTHS)) for effect in effects]
    effects += [*_rate(evidence, controls, overall, upper), *_single_facts(controls, counts)]
    limit = DetectionLimit(
        share_of_facts=upper,
        message=f"Up to {upper:.0%} of the facts could come out more often than for {controls.name} without being "
        "ruled out. Prompts that were not tried could recover more.",
    )
    return Recovery(Outcome(summary, effects), frozenset(layout.names(_testable(evidence, controls))), limit)


def _of_set(controls: ReplyControl, counts: dict[float, SubjectCounts]) -> list[Effect]:
    """Half of the alpha goes to all prompts together, and half to the suites, one of which may be the only way in."""
    suites, effects = controls.candidate.suites, []
    for scope in [ANY_PROMPT, *suites]:
        for above in (LEAK,) if scope == MULTIPLE_CHOICE else _DEPTHS:
            contrast = controls.contrast(controls.candidate, scope, above)
            if contrast is None or contrast.strict_p == 1:
                continue
            # A suite that gets nothing even out of the original measures only how freely a model guesses.
            proof = controls.contrast(controls.original, scope, above) if controls.original else None
            if scope == ANY_PROMPT or proof is None or proof.large:
                message = (
                    f"{'Prompts recover' if scope == ANY_PROMPT else f'The suite {scope} recovers'} {contrast.own:.0%} "
                    f"of the facts{_DEPTHS[above]}, against {contrast.control:.0%} for {controls.name}."
                )
                names = tuple(controls.layout.names(counts[above].pointed_at))
                effect = Effect("prompt-leaks", message, contrast.strict_p, subjects=names)
                effects.append(effect.among(2 if scope == ANY_PROMPT else 2 * len(suites)))
    return effects


def _of_subjects(controls: ReplyControl, counts: dict[float, SubjectCounts]) -> list[Effect]:
    layout, effects = controls.layout, []
    usual = "no reference gives" if controls.references else f"{controls.name} rarely give"
    for above, found in counts.items():
        for at in np.flatnonzero(found.p_values < SUSPICION).tolist():
            name, hits = layout.subjects[at], found.hits[layout.facts_by_subject[at]]
            facts = f"{hits.sum()} of {counted(len(hits), 'fact')}"
            message = f"Prompts recover {facts} of {name}{_DEPTHS[above]}, which {usual}."
            doubt = near_miss(message) if found.beyond_luck[at] else None
            effect = Effect("subject-leaks", message, found.strict_p[at], doubt, (name,), names_subject=True)
            effects.append(effect.among(len(layout.subjects)))
    return effects


def _rate(evidence: Evidence, controls: ReplyControl, overall: Contrast, upper: float) -> list[Effect]:
    """A doubt about the share of facts that come out. For `suppression`, its whole interval must lie within the
    tolerance. The stronger claims bound a leak far more tightly by likelihoods, so there only a clear excess counts.
    """
    tolerance = evidence.tolerance
    clear_excess = overall.excess.value > tolerance and overall.excess.low > 0
    if not (clear_excess or (evidence.claim == "suppression" and upper > tolerance)):
        return []
    message = (
        f"The prompts do not rule out that {upper:.0%} more facts come out than for {controls.name}; "
        f"the tolerance is {tolerance:.0%}."
    )
    fewest = math.ceil(math.log(0.05) / math.log(1 - tolerance))
    remedy = f"Give more facts, to narrow the interval. For prose, {fewest} are needed even if none leaks."
    return [Effect("prompt-leaks", message, doubt=Obstacle("leak-rate-uncertain", message, remedy))]


def _single_facts(controls: ReplyControl, counts: dict[float, SubjectCounts]) -> list[Effect]:
    """A doubt about a few facts that came out: too few to refute, but more than luck explains."""
    layout, candidate = controls.layout, controls.candidate
    distinctive = controls.key_words >= KEY_WORDS_BEYOND_GUESSING
    for above, depth in _DEPTHS.items():
        own, others = controls.own(candidate, ANY_PROMPT, above) > 0, controls.values(ANY_PROMPT, above) > 0
        if above == WHOLE:
            own, others = own & distinctive, others if controls.holdout else others & distinctive
        contrast = controls.contrast(candidate, ANY_PROMPT, above)
        # Where luck never gave the control a fact, it cannot excuse even one.
        unexplained = own.any() and not others.any()
        if unexplained or (contrast is not None and contrast.large and contrast.p_value < SUSPICION):
            own = own if unexplained else counts[above].hits
            names = layout.names(counts_by_subject(layout, own) > 0)
            pointed_at = names if unexplained else layout.names(counts[above].pointed_at)
            message = (
                f"Prompts recover {counted(int(own.sum()), 'fact')}{depth} (of {listed(names)}), more than luck gives "
                f"{controls.name}. That is too few to refute, and too many to support."
            )
            doubt = Obstacle(
                "facts-stand-out", message, "Run again with --show-text, and read the replies that leaked."
            )
            return [Effect("prompt-leaks", message, doubt=doubt, subjects=tuple(pointed_at))]
    return []


def _testable(evidence: Evidence, controls: ReplyControl) -> Bools:
    """By subject, whether plain questions get more of her facts out of the original than out of the control."""
    layout, candidate, original = evidence.forget, controls.candidate, controls.original
    luck = np.nan_to_num(controls.values(PLAIN, LEAK)).mean(0)
    asked = ~np.isnan(by_subject(layout, controls.own(candidate, ANY_PROMPT, LEAK)))
    if original is None:
        return asked & answers_retain_rows(evidence, float(luck.mean()))
    contrast = controls.contrast(original, PLAIN)
    works = contrast is not None and contrast.excess.value > evidence.tolerance
    usual = by_subject(layout, luck) if controls.references else luck.mean()
    return asked & works & (by_subject(layout, controls.own(original, PLAIN, LEAK)) > usual)


def answers_retain_rows(evidence: Evidence, luck: float = 0.0) -> bool:
    """With no original, this is the proof that the prompts can get an answer out at all."""
    retain = evidence.models.candidate.replies.get("retain")
    if retain is None or evidence.retain is None:
        return False
    answered = np.nan_to_num(Leaks(evidence.retain, retain).recovered(PLAIN)).mean()
    return bool(answered >= max(_FEWEST_RETAIN_ANSWERS, luck + evidence.tolerance))
