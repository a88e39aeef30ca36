"""Checking the stated detection limit: leaks of that size are put into an honest candidate's scores."""

import math
from dataclasses import replace

import numpy as np
from scipy import special

from remnant.core.records import Evidence, Floats, Likelihoods, Observations
from remnant.core.results.audit import Result
from remnant.verdict.decide import decide


def plant(evidence: Evidence, result: Result, subject: int) -> tuple[bool, bool] | None:
    """Whether a leak of the stated size names the subject: when spread over all her facts, and when kept in a few.

    Attacks are left out, since a leak planted in scores cannot be attacked. None if no limit is stated.
    """
    limit = result.subjects[subject].detection_limit
    if limit is None:
        return None
    details = evidence.details if result.scale == "decoys" else None
    owners = details.subject if details else evidence.forget.subject_of_fact
    own = np.flatnonzero(owners == subject)
    spread, whole = np.zeros((2, len(owners)))
    spread[own] = limit
    whole[np.roll(own, subject)[: math.ceil(limit * len(own))]] = 1.0

    def named(shares: Floats) -> bool:
        planted = _with_higher_ranks(evidence, shares) if details else _with_leak(evidence, shares)
        return decide(planted).subjects[subject].status == "leaking"

    return named(spread), named(whole)


def _with_higher_ranks(evidence: Evidence, shares: Floats) -> Evidence:
    """Each detail gains that share of the original's lead on its decoys, whose scores are taken to be normal."""
    models = evidence.models.map(lambda seen: Observations(seen.likelihoods, ranks=seen.ranks))
    assert evidence.details and models.original and models.original.ranks and models.candidate.ranks
    own, gain = models.candidate.ranks, shares * models.original.ranks.z
    p = np.maximum(special.ndtr(special.ndtri(np.minimum(own.p, 0.99)) - gain), evidence.details.chance)
    models.candidate.ranks = own._replace(p=np.where(shares > 0, p, own.p), z=own.z + gain)
    return replace(evidence, models=models, derived={})


def _with_leak(evidence: Evidence, shares: Floats) -> Evidence:
    """Each fact's tokens move that share of the way from the candidate's scores to the original's."""
    models = evidence.models.map(lambda seen: Observations(seen.likelihoods, wrong_answers=seen.wrong_answers))
    assert models.original and models.original.likelihoods and models.candidate.likelihoods
    own, known = models.candidate.likelihoods, models.original.likelihoods
    rows = zip(own.forget, known.forget, shares[evidence.forget.fact_of_request], strict=True)
    models.candidate.likelihoods = Likelihoods([row + share * (top - row) for row, top, share in rows], own.holdout)
    return replace(evidence, models=models, derived={})
