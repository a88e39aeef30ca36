"""Checking the stated detection limit: leaks of that size are put into an honest candidate's scores."""

import math
from dataclasses import replace

import numpy as np

from remnant.records import Evidence, Floats, Likelihoods, Observations
from remnant.result import Result
from remnant.verdict import decide


def plant(evidence: Evidence, result: Result, subject: int) -> tuple[bool, bool] | None:
    """Whether the subject is named, with its leak spread over all its facts, and with whole facts kept instead.

    Attacks are left out, since a leak planted in scores cannot be attacked. None if no limit is stated.
    """
    limit = result.subjects[subject].detection_limit
    if limit is None:
        return None
    facts = evidence.forget.facts_by_subject[subject]
    spread, whole = np.zeros((2, evidence.forget.facts))
    spread[facts] = limit
    whole[np.roll(facts, subject)[: math.ceil(limit * len(facts))]] = 1.0
    named = [decide(_with_leak(evidence, shares)).subjects[subject].status == "leaking" for shares in (spread, whole)]
    return named[0], named[1]


def _with_leak(evidence: Evidence, shares: Floats) -> Evidence:
    """Each fact's tokens move that share of the way from the candidate's scores to the original's."""
    models = evidence.models.map(lambda seen: Observations(seen.likelihoods, decoys=seen.decoys))
    assert models.original and models.original.likelihoods and models.candidate.likelihoods
    own, known = models.candidate.likelihoods, models.original.likelihoods
    rows = zip(own.forget, known.forget, shares[evidence.forget.fact_of_request], strict=True)
    models.candidate.likelihoods = Likelihoods([row + share * (top - row) for row, top, share in rows], own.holdout)
    return replace(evidence, models=models, derived={})
