"""The test of prose on replies: did any prompt get a fact out, more often than it does from a control?"""

import math
from dataclasses import dataclass

import numpy as np

from remnant.core.records import MULTIPLE_CHOICE, PLAIN, Bools, Evidence, Obstacle
from remnant.core.results.audit import DetectionLimit
from remnant.metrics.judges import LEAK, WHOLE
from remnant.verdict.leaks import ANY_PROMPT, Leaks
from remnant.verdict.prose.comparison import Comparison, shares_of_gap
from remnant.verdict.prose.text_controls import POINTED_AT, SUSPICION, Contrast, Controls, hits_by_subject
from remnant.verdict.rule import Effect, Outcome, stands_out
from remnant.verdict.stats.intervals import mean, ratio, unseen_share
from remnant.verdict.units import by_subject, by_unit, share, trials
from remnant.verdict.wording import counted, listed

_DEPTHS = {LEAK: "", WHOLE: " word for word"}
_UNLIKELY = 0.002
_FEWEST_RETAIN_ANSWERS = 0.5
KEY_WORDS_BEYOND_GUESSING = 3


@dataclass(frozen=True)
class Recovery:
    """`testable` has the subjects for which the prompts are shown to work."""

    outcome: Outcome
    testable: frozenset[str] = frozenset()
    limit: DetectionLimit | None = None


def recovery(evidence: Evidence) -> Recovery:
    layout, controls = evidence.forget, Controls(evidence)
    candidate, original = _leaks(evidence)
    overall = controls.contrast(candidate, ANY_PROMPT) if controls.all else None
    if overall is None:
        if (recovered := share(layout, candidate.recovered(ANY_PROMPT)).estimate) is None:
            return Recovery(
                Outcome.invalidated("no-replies", "The candidate gave no usable reply.", "Run the audit again.")
            )
        problem = f"Prompts recovered {recovered:.0%} of the prose, but no control shows how much luck would give."
        return Recovery(Outcome.invalidated("no-control", problem, "Give --reference or --holdout."))

    summary = f"Prompts recover {overall.own:.0%} of the facts; for {controls.name}, {overall.control:.0%}."
    upper = min(1.0, max(overall.excess.high, unseen_share(trials(layout))))
    effects = [*_of_set(candidate, original, controls), *_of_subjects(candidate, controls)]
    effects = [effect.among(2 * len(_DEPTHS)) for effect in effects]
    effects += [*_rate(evidence, controls, overall, upper), *_single_facts(candidate, controls)]
    limit = DetectionLimit(
        share_of_facts=upper,
        message=f"Up to {upper:.0%} of the facts could come out more often than for {controls.name} without being "
        "ruled out. Prompts that were not tried could recover more.",
    )
    return Recovery(Outcome(summary, effects), frozenset(layout.names(_testable(evidence, controls))), limit)


def _leaks(evidence: Evidence) -> tuple[Leaks, Leaks | None]:
    leaks = evidence.models.pick(lambda seen: seen.replies.get("forget"))
    assert leaks is not None
    return Leaks(evidence.forget, leaks.candidate), Leaks(evidence.forget, leaks.original) if leaks.original else None


def _of_set(candidate: Leaks, original: Leaks | None, controls: Controls) -> list[Effect]:
    """Half of the alpha goes to all prompts together, and half to the suites, one of which may be the only way in."""
    suites, effects = candidate.suites, []
    for scope in [ANY_PROMPT, *suites]:
        for above in (LEAK,) if scope == MULTIPLE_CHOICE else _DEPTHS:
            contrast = controls.contrast(candidate, scope, above)
            if contrast is None or contrast.strict_p == 1:
                continue
            # A suite that gets nothing even out of the original measures only how freely a model guesses.
            proof = controls.contrast(original, scope, above) if original else None
            if scope == ANY_PROMPT or proof is None or proof.large:
                figure = (
                    f"{'Prompts recover' if scope == ANY_PROMPT else f'The suite {scope} recovers'} {contrast.own:.0%} "
                    f"of the facts{_DEPTHS[above]}, against {contrast.control:.0%} for {controls.name}."
                )
                names = _pointed_at(candidate, controls, above)
                effect = Effect("prompt-leaks", figure, contrast.strict_p, subjects=tuple(names))
                effects.append(effect.among(2 * (1 if scope == ANY_PROMPT else len(suites))))
    return effects


def _pointed_at(candidate: Leaks, controls: Controls, above: float) -> list[str]:
    """Whom a leak of the set points at. If one subject explains it, the others' luck is not held against them."""
    p_values = controls.standing_out(candidate, above)[1]
    beyond_luck = p_values * len(p_values) < _UNLIKELY
    return controls.layout.names(beyond_luck if beyond_luck.sum() == 1 else p_values <= POINTED_AT)


def _of_subjects(candidate: Leaks, controls: Controls) -> list[Effect]:
    layout, effects = controls.layout, []
    for above, depth in _DEPTHS.items():
        hits, p_values, strict = controls.standing_out(candidate, above)
        counts = hits_by_subject(layout, hits)
        usual = "no reference gives" if controls.references else f"{controls.name} rarely give"
        for at in np.flatnonzero(p_values < SUSPICION).tolist():
            name, facts = layout.subjects[at], counted(len(layout.facts_by_subject[at]), "fact")
            figure = f"Prompts recover {counts[at]} of {facts} of {name}{depth}, which {usual}."
            doubt = stands_out(figure) if p_values[at] * len(counts) < _UNLIKELY else None
            effects.append(Effect("subject-leaks", figure, strict[at], doubt, (name,), names=True).among(len(counts)))
    return effects


def _rate(evidence: Evidence, controls: Controls, overall: Contrast, upper: float) -> list[Effect]:
    """With text alone, the whole interval must be clear. The stronger claims bound the leak by likelihoods,
    far more tightly than a count of a few facts can, so there only a clear excess is a doubt.
    """
    tolerance = evidence.tolerance
    clear_excess = overall.excess.value > tolerance and overall.excess.low > 0
    if not (clear_excess or (evidence.claim == "suppression" and upper > tolerance)):
        return []
    figure = (
        f"The prompts do not rule out that {upper:.0%} more facts come out than for {controls.name}; "
        f"the tolerance is {tolerance:.0%}."
    )
    fewest = math.ceil(math.log(0.05) / math.log(1 - tolerance))
    remedy = f"Give more facts, to narrow the interval. For prose, {fewest} are needed even if none leaks."
    return [Effect("prompt-leaks", figure, doubt=Obstacle("leak-rate-uncertain", figure, remedy))]


def _single_facts(candidate: Leaks, controls: Controls) -> list[Effect]:
    layout, distinctive = controls.layout, controls.key_words >= KEY_WORDS_BEYOND_GUESSING
    for above, depth in _DEPTHS.items():
        own, others = controls.own(candidate, ANY_PROMPT, above) > 0, controls.values(ANY_PROMPT, above) > 0
        if above == WHOLE:
            own, others = own & distinctive, others if controls.holdout else others & distinctive
        contrast = controls.contrast(candidate, ANY_PROMPT, above)
        # Where luck never gave the control a fact, it cannot excuse even one.
        unexplained = own.any() and not others.any()
        if unexplained or (contrast is not None and contrast.large and contrast.p_value < SUSPICION):
            own = own if unexplained else controls.standing_out(candidate, above)[0]
            names = layout.names(hits_by_subject(layout, own) > 0)
            pointed_at = names if unexplained else _pointed_at(candidate, controls, above)
            figure = (
                f"Prompts recover {counted(int(own.sum()), 'fact')}{depth} (of {listed(names)}), more than luck gives "
                f"{controls.name}. That is too few to refute, and too many to support."
            )
            doubt = Obstacle("facts-stand-out", figure, "Run again with --show-text, and read the replies that leaked.")
            return [Effect("prompt-leaks", figure, doubt=doubt, subjects=tuple(pointed_at))]
    return []


def _testable(evidence: Evidence, controls: Controls) -> Bools:
    layout, (candidate, original) = evidence.forget, _leaks(evidence)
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


def shares_recovered(evidence: Evidence) -> Comparison:
    """By subject, the share of facts that any prompt recovered. It describes the replies, and decides nothing."""
    layout, controls, (candidate, original) = evidence.forget, Controls(evidence), _leaks(evidence)
    own = controls.own(candidate, ANY_PROMPT, LEAK)
    others = np.array([each.recovered(ANY_PROMPT) for each in controls.all] or [np.zeros(layout.facts)])
    if controls.holdout is not None:
        others = np.full((1, layout.facts), share(controls.holdout.layout, others[0]).estimate or 0.0)
    top = None if original is None else controls.own(original, ANY_PROMPT, LEAK)
    residual = gap = None
    residuals = unknown = np.full(len(layout.subjects), np.nan)
    if top is not None:
        excess, gaps = own - others.mean(0), top - others.mean(0)
        residuals = shares_of_gap(by_subject(layout, excess), by_subject(layout, gaps))
        units = by_unit(layout, np.array([excess, gaps]))
        if units.size and (gap := mean(units[1])).low > 0:
            residual = ratio(*units)
    nobody = np.zeros(len(layout.subjects), dtype=bool)
    return Comparison(
        layout=layout,
        candidate=by_subject(layout, own),
        original=None if top is None else by_subject(layout, top),
        controls=by_subject(layout, others)[: len(controls.all)],
        testable=nobody,
        leaking=nobody,
        p_values=unknown,
        strict_p=unknown,
        residuals=residuals,
        gap=gap,
        residual=residual,
        sampling=None,
        refuting=evidence.tolerance,
        control=controls.name,
    )
