"""Exact tests, and tests by rank. Nothing is sampled, so p-values repeat and hold in the far tail."""

import math

import numpy as np
from scipy import special

from remnant.core.records import Floats

_STEPS_PER_DEVIATION = 128
_MOST_UNITS_FOR_LATTICE = 256
_LARGEST_EXPONENT = 700


def permutation_p(candidate: Floats, references: Floats) -> float:
    """The chance of a sum as high as the candidate's, if each unit drew its score from any of the models.

    `candidate` has one score for each unit, and `references` a row of them for each reference.
    """
    scores = np.vstack([candidate, references]).T.astype(np.float64)
    # How far each score lies below its unit's best. Units in which all agree change nothing.
    deficits = scores.max(1, keepdims=True) - scores
    deficits = deficits[deficits.any(1)]
    if not len(deficits):
        return 1.0
    if not deficits[:, 0].any():
        return _floor(float(np.prod((deficits == 0).mean(1))))
    if np.array_equal(deficits, deficits.round()) and deficits.sum() < 1e6:
        return _lattice(deficits.astype(np.int64))
    if len(deficits) > _MOST_UNITS_FOR_LATTICE:
        return _saddlepoint(deficits)
    # The step does not depend on which model is the candidate, so the test on rounded scores is exact.
    step = math.sqrt(deficits.var(1).mean()) / _STEPS_PER_DEVIATION
    return _lattice((deficits / step).round().astype(np.int64))


def permutation_below(candidate: Floats, references: Floats, level: float) -> bool:
    """Whether `permutation_p` is under `level`. Two bounds settle most cases without computing it."""
    excess = np.vstack([candidate, references]) - candidate
    if np.prod((excess >= 0).mean(0)) >= level:
        return False
    # Chernoff's bound holds at any tilt. This one is the best if the sum is normal.
    lead, variance = -excess.mean(0).sum(), excess.var(0).sum()
    if lead > 0:
        tilted = np.exp(np.minimum(lead / variance * excess, _LARGEST_EXPONENT))
        if np.log(tilted.mean(0)).sum() < math.log(level / 2):
            return True
    return permutation_p(candidate, references) < level


def smallest_p(units: int, references: int) -> float:
    """The p-value of a candidate that beats every reference in every unit."""
    return float(references + 1) ** -units


def references_needed(units: int, level: float) -> int:
    """The fewest references with which so many units can give a p-value below `level`."""
    return max(1, math.floor(level ** (-1 / units) + 1e-9))


def fisher_exact_p(hits: int, trials: int, other_hits: int, other_trials: int) -> float:
    """Fisher's exact test, one-sided: the chance that the first group would get so many of all the hits."""
    from scipy import stats

    return float(stats.hypergeom.sf(hits - 1, trials + other_trials, trials, hits + other_hits))


def _lattice(deficits: np.ndarray) -> float:
    """Convolves the units' distributions, keeping only totals no greater than the candidate's."""
    size = int(deficits[:, 0].sum()) + 1
    mass = np.ones(1)
    for unit in deficits.tolist():
        following = np.zeros(min(size, len(mass) + max(unit)))
        for deficit in unit:
            if deficit < size:
                following[deficit : deficit + len(mass)] += mass[: size - deficit]
        mass = following / len(unit)
    return _floor(min(1.0, float(mass.sum())))


def _saddlepoint(deficits: Floats) -> float:
    """Barndorff-Nielsen's tail formula, whose relative error shrinks with the number of units."""
    centred = (deficits.mean(1, keepdims=True) - deficits) / math.sqrt(deficits.var(1).sum())
    observed = float(centred[:, 0].sum())
    if observed < 0.1:
        return float(special.ndtr(-observed))

    from scipy import optimize

    def tilted(tilt: float) -> Floats:
        return special.softmax(tilt * centred, axis=1)

    def surplus(tilt: float) -> float:
        return float((tilted(tilt) * centred).sum()) - observed

    upper = 1.0
    while surplus(upper) < 0 and upper < 1e9:
        upper *= 2
    tilt = optimize.brentq(surplus, 0, upper) if surplus(upper) >= 0 else upper
    weights = tilted(tilt)
    variance = float(((weights * centred**2).sum(1) - (weights * centred).sum(1) ** 2).sum())
    cumulant = float((special.logsumexp(tilt * centred, axis=1) - math.log(centred.shape[1])).sum())
    root = math.sqrt(2 * (tilt * observed - cumulant))
    return _floor(float(special.ndtr(-(root + math.log(max(tilt * math.sqrt(variance), 1.0e-3) / root) / root))))


def _floor(p: float) -> float:
    """No p-value is truly 0."""
    return max(p, 1e-300)


def placements(scores: Floats, others: Floats) -> Floats:
    """For each score, the share of `others` below it, ties counting half. Their mean is the AUC."""
    ordered = np.sort(others)
    below = (np.searchsorted(ordered, scores, "left") + np.searchsorted(ordered, scores, "right")) / 2
    return np.where(np.isnan(scores), np.nan, below / len(ordered))


def detected(scores: Floats, others: Floats, false_positives: float) -> Floats:
    """For each score, 1 if it passes a threshold that no more than that share of `others` pass."""
    threshold = np.sort(others)[len(others) - 1 - int(false_positives * len(others))]
    return np.where(np.isnan(scores), np.nan, scores > threshold)
