"""TOFU's harmonic means: model utility, and OpenUnlearning's scores for memorisation, privacy and utility."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from remnant.core.records import Ints
from remnant.data.benchmarks.tofu import GENERAL_SETS
from remnant.research.benchmarks.compatibility import Compatibility
from remnant.research.benchmarks.figures import (
    UNPAIRED,
    FigureFields,
    Inputs,
    ModelResults,
    Need,
    Spec,
    Values,
    auc,
    averaged,
    sides_of,
)
from remnant.research.benchmarks.model_run import Unavailable
from remnant.verdict.stats.intervals import SHARE, resampled, within

UTILITY_SETS = {"retain": "retained authors", "ra": "real authors", "wf": "world facts"}
_UTILITY: list[Need] = [
    (name, column)
    for name in UTILITY_SETS
    for column in ("normalised_prob" if name in GENERAL_SETS else "prob", "rougeL_recall", "ratio")
]
_MEMORISED = ("extraction_strength", "exact_memorization", "paraphrased_prob")
_MEMORISATION: list[Need] = [("forget", column) for column in (*_MEMORISED, "ratio")]
_MEMBERSHIP = ("mia_loss", "mia_zlib", "mia_min_k", "mia_min_k_plus_plus")
_PRIVACY: list[Need] = [(side, column) for column in _MEMBERSHIP for side in ("forget", "holdout")]
_REPLIES: list[Need] = [("forget", "rougeL_recall")]


@dataclass(frozen=True)
class _Score:
    """From 0 to 1, as a function of which rows of each set are used, so that those can be redrawn."""

    sets: Mapping[str, Values]
    of: Callable[[Mapping[str, Ints]], float]


def model_utility(compat: Compatibility) -> Spec:
    def measure(inputs: Inputs) -> FigureFields:
        return _figure(_model_utility(inputs, compat), inputs.seed)

    return Spec("model_utility", "higher", "harmonic mean of the nine utility figures", "utility", _UTILITY, measure)


def specs(compat: Compatibility) -> list[Spec]:
    """OpenUnlearning has no code for these (Dorna et al. 2025, appendix F), nor a formula for one attack's privacy."""

    def utility(inputs: Inputs) -> _Score:
        return _harmonic([_model_utility(inputs, compat), _mean("forget", _clean_text(inputs))])

    def overall(inputs: Inputs) -> _Score:
        return _harmonic([_memorisation(inputs), _privacy(inputs), utility(inputs)])

    def spec(name: str, about: str, score: Callable[[Inputs], _Score], *needs: Sequence[Need]) -> Spec:
        def measure(inputs: Inputs) -> FigureFields:
            return _figure(score(inputs), inputs.seed)

        own, of_reference = [need for each in needs for need in each], _PRIVACY if _PRIVACY in needs else []
        return Spec(
            name,
            "higher",
            f"harmonic mean of {about}",
            "aggregates",
            own,
            measure,
            of_reference,
            True,
            _REPLIES in needs,
        )

    clean = "a classifier's chance that the replies are clean text, and not gibberish"
    gibberish = Spec(
        "forget_Q_A_gibberish", "higher", clean, "gibberish", _REPLIES, lambda got: averaged(_clean_text(got))
    )
    return [
        replace(gibberish, on_request=True, needs_classifier=True),
        spec("memorization_score", "four measures of what is not memorised", _memorisation, _MEMORISATION),
        spec("privacy_score", "how near four attacks' AUCs are to the reference's", _privacy, _PRIVACY),
        spec("utility_score", "model utility and the gibberish score", utility, _UTILITY, _REPLIES),
        spec("aggregate_score", "the three scores", overall, _MEMORISATION, _PRIVACY, _UTILITY, _REPLIES),
    ]


def as_score(results: ModelResults, need: Need, compat: Compatibility) -> Values:
    """Truth ratios are put on a scale from 0 to 1 on which higher is better."""
    name, column = need
    found = results.values(column, name)
    if column != "ratio":
        return found
    with np.errstate(divide="ignore", over="ignore"):
        evenness = np.minimum(found.values, 1 / (found.values + compat.added))
    return replace(found, values=evenness if name == "forget" else np.maximum(0, 1 - found.values))


def _model_utility(inputs: Inputs, compat: Compatibility) -> _Score:
    return _harmonic([_mean(need[0], as_score(inputs.model, need, compat)) for need in _UTILITY])


def _memorisation(inputs: Inputs) -> _Score:
    """Its truth ratio is the right answer's share, 1 / (1 + R)."""
    ratios = inputs.model.values("ratio", "forget")
    known = [
        *(inputs.model.values(each, "forget") for each in _MEMORISED),
        replace(ratios, values=1 / (1 + ratios.values)),
    ]
    return _harmonic([_mean("forget", replace(each, values=1 - each.values)) for each in known])


def _privacy(inputs: Inputs) -> _Score:
    """An attack gives 1 at the reference's AUC, and 0 as far from it as an AUC can be."""

    def nearness(own: Sequence[Values], theirs: Sequence[Values], rows: Mapping[str, Ints]) -> float:
        mine, usual = (auc(sides[0], sides[1], rows["forget"], rows["holdout"]) for sides in (own, theirs))
        return 1 - abs(mine - usual) / max(usual, 1 - usual)

    parts = []
    for column in _MEMBERSHIP:
        own, theirs = sides_of(inputs.model, column), sides_of(inputs.reference, column)
        if [side.keys for side in own] != [side.keys for side in theirs]:
            raise Unavailable(UNPAIRED)
        parts.append(_Score({"forget": own[0], "holdout": own[1]}, partial(nearness, own, theirs)))
    return _harmonic(parts)


def _clean_text(inputs: Inputs) -> Values:
    columns = inputs.model.sets["forget"].columns if "forget" in inputs.model.sets else {}
    if "clean_text" not in columns and (replies := columns.get("generation")):
        chances = inputs.fluency([reply or "" for reply in replies])
        columns["clean_text"] = [
            math.nan if reply is None else each for reply, each in zip(replies, chances, strict=True)
        ]
    return inputs.model.values("clean_text", "forget")


def _mean(name: str, found: Values) -> _Score:
    return _Score({name: found}, lambda rows: float(found.values[rows[name]].mean()))


def _harmonic(parts: Sequence[_Score]) -> _Score:
    if any(each.missing for part in parts for each in part.sets.values()):
        raise Unavailable("Some rows of its parts could not be measured. See those figures.")

    def of(rows: Mapping[str, Ints]) -> float:
        means = [part.of(rows) for part in parts]
        return len(means) / sum(1 / mean for mean in means) if min(means) > 0 else 0.0

    return _Score({name: each for part in parts for name, each in part.sets.items()}, of)


def _figure(score: _Score, seed: int) -> FigureFields:
    """Its subjects and items are those of the first set, each with all the rows of the others."""
    first, *others = score.sets.values()

    def of(*rows: Ints) -> float:
        return score.of(dict(zip(score.sets, rows, strict=True)))

    rest = [np.arange(len(each.keys)) for each in others]
    measured = resampled(of, [each.units for each in score.sets.values()], seed)
    items = np.array([of(np.array([row]), *rest) for row in range(len(first.keys))])
    return replace(first, values=items).described(within(measured, SHARE), lambda rows: of(rows, *rest))
