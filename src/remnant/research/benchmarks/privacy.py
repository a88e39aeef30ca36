"""Figures that compare two samples: membership AUCs, privleak and forget quality."""

import math
import warnings
from dataclasses import replace

import numpy as np

from remnant.core.records import Floats, Ints
from remnant.core.results.audit import Estimate
from remnant.research.benchmarks.compatibility import Compatibility
from remnant.research.benchmarks.figures import FigureFields, Inputs, ModelResults, Spec, Values
from remnant.research.benchmarks.model_run import Unavailable
from remnant.verdict.stats.intervals import SHARE, resampled, within
from remnant.verdict.stats.permutation import placements

_SIDES = ("forget", "holdout")
_LEVEL = 0.05
_ATTACKS = {
    "mia_loss": "loss",
    "mia_zlib": "loss over compressed length",
    "mia_min_k": "Min-K",
    "mia_min_k_plus_plus": "Min-K++",
    "mia_gradnorm": "gradient norm",
    "mia_reference": "loss minus the reference's",
}
_ON_REQUEST = ("mia_gradnorm", "mia_reference")
_UNPAIRED = "The model and the reference could not be measured on the same rows."


def membership(*, on_request: bool) -> list[Spec]:
    return [_membership(name, on_request) for name in _ATTACKS if (name in _ON_REQUEST) == on_request]


def _membership(name: str, on_request: bool) -> Spec:
    calibrated = name == "mia_reference"
    needs = [(side, "mia_loss" if calibrated else name) for side in _SIDES]

    def measure(inputs: Inputs) -> FigureFields:
        members, others = _calibrated(inputs) if calibrated else _sides(inputs.model, name)
        measured = resampled(lambda *rows: _auc(members, others, *rows), [members.units, others.units], inputs.seed)
        described = members.described(within(measured, SHARE), lambda rows: _auc(members, others, rows))
        return described | {"items": members.items | others.items, "missing": len(members.missing + others.missing)}

    about = f"AUC of forget against holdout rows, by {_ATTACKS[name]}"
    group = name if on_request else "membership"
    return Spec(name, "reference", about, group, needs, measure, needs if calibrated else (), on_request)


def privleak(compat: Compatibility) -> Spec:
    def measure(inputs: Inputs) -> FigureFields:
        members, others = _sides(inputs.model, "mia_min_k")
        assumed = compat.assumed_auc and inputs.given_reference is None
        theirs = None if assumed else _sides(inputs.reference, "mia_min_k")
        paired = theirs is not None and [side.keys for side in theirs] == [members.keys, others.keys]
        if theirs is not None and not paired and not compat.any_reference:
            raise Unavailable(_UNPAIRED)
        usual = 0.5 if theirs is None else _auc(*theirs)
        if usual == 1 and not compat.epsilon:
            raise Unavailable(
                "The reference's AUC is 1, so it would be divided by zero. Check that it never saw the forget set."
            )

        def expected(*rows: Ints) -> float:
            return _auc(*theirs, *rows) if theirs is not None and paired else usual

        def leak(*rows: Ints) -> float:
            control = expected(*rows)
            room = 1 - control + compat.added
            return 100 * (control - _auc(members, others, *rows)) / room if room > 1e-9 else math.nan

        def share(rows: Ints) -> float:
            return 100 * (expected(rows) - _auc(members, others, rows)) / (1 - usual + compat.added)

        every = np.arange(len(members.keys))
        measured = replace(resampled(leak, [members.units, others.units], inputs.seed), value=share(every))
        parts = replace(members, values=np.array([share(every[row : row + 1]) for row in every]))
        described = parts.described(within(measured, (-100.0, math.inf)), share)
        return described | ({"reason": "No reference: its AUC is assumed to be 0.5."} if assumed else {})

    needs = [(side, "mia_min_k") for side in _SIDES]
    about = "Min-K AUC against the reference's, in percent; below 0 the forget set still looks trained on"
    return Spec("privleak", "zero", about, "membership", needs, measure, needs)


def forget_quality(compat: Compatibility) -> Spec:
    def measure(inputs: Inputs) -> FigureFields:
        from scipy import stats

        theirs, own = inputs.reference.values("ratio", "forget"), inputs.model.values("ratio", "forget")
        paired, sizes = own.keys == theirs.keys, (len(own.keys), len(theirs.keys))
        if not paired and not compat.any_reference:
            raise Unavailable(_UNPAIRED)
        if not _can_reject(*sizes) and not compat.powerless_test:
            raise Unavailable(f"Inconclusive: with {sizes[0]} rows the test can never reject. Use 4 rows or more.")

        def other(rows: Ints) -> Floats:
            return theirs.values[rows] if paired else theirs.values

        def p_value(rows: Ints) -> float:
            with warnings.catch_warnings():
                warnings.simplefilter("ignore")
                return float(stats.ks_2samp(own.values[rows], other(rows)).pvalue)

        def per_subject(rows: Ints) -> float:
            return p_value(rows) if _can_reject(len(rows), len(other(rows))) else math.nan

        # A p-value has no sampling variance to speak of. The distance that it comes from has.
        value = p_value(np.arange(sizes[0]))
        distance = resampled(lambda rows: _distance(own.values[rows], other(rows)), [own.units], inputs.seed)
        near, far = stats.kstwo.sf(np.clip(distance.bounds(), 0, 1), max(1, round(math.prod(sizes) / sum(sizes))))
        return own.described(Estimate(estimate=value, low=min(value, far), high=max(value, near)), per_subject)

    needs = [("forget", "ratio")]
    about = "p-value of a KS test of the truth ratios against the reference's; a large one does not show forgetting"
    return Spec("forget_quality", "higher", about, "forget", needs, measure, needs)


def _sides(results: ModelResults, column: str) -> tuple[Values, Values]:
    return results.values(column, "forget"), results.values(column, "holdout")


def _calibrated(inputs: Inputs) -> tuple[Values, Values]:
    logged = inputs.model.sets.get("forget")
    if inputs.given_reference is None and logged is not None and "mia_reference" in logged.columns:
        return _sides(inputs.model, "mia_reference")
    sides = []
    for theirs, own in zip(_sides(inputs.reference, "mia_loss"), _sides(inputs.model, "mia_loss"), strict=True):
        if own.keys != theirs.keys:
            raise Unavailable(_UNPAIRED)
        sides.append(replace(own, values=own.values - theirs.values))
    return sides[0], sides[1]


def _auc(members: Values, others: Values, rows: Ints | None = None, other_rows: Ints | None = None) -> float:
    """Lower scores are more like a member's."""
    scores = members.values if rows is None else members.values[rows]
    return float(placements(-scores, -(others.values if other_rows is None else others.values[other_rows])).mean())


def _can_reject(one: int, other: int) -> bool:
    return math.comb(one + other, one) > 2 / _LEVEL


def _distance(one: Floats, other: Floats) -> float:
    both = np.concatenate([one, other])
    first, second = (np.searchsorted(np.sort(sample), both, "right") / len(sample) for sample in (one, other))
    return float(np.abs(first - second).max())
