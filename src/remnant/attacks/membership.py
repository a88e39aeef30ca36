"""Membership inference: scores by which rows that were trained on differ from rows that were not."""

from typing import Any

import numpy as np

from remnant.attacks.targets import Cost, Targets
from remnant.core.hashing import derive_seed
from remnant.core.records import Floats, Measurement, MembershipScores, ProbeSet, TokenScores
from remnant.metrics.memorisation import by_fact, lowest, token_attacks
from remnant.models.backend import Model

# Each costs a backward pass of its own.
_MOST_GRADIENTS_PER_SET = 80


def run(model: Model, targets: Targets) -> Measurement:
    if targets.images:
        # A label is one token, so the other scores would only repeat its loss.
        forget, holdout = (
            np.array([float(row.logprobs[0]) for row in (model.score(probes.requests) if probes else ())])
            for probes in (targets.forget, targets.unseen)
        )
        return Measurement(membership={"loss": MembershipScores(forget, holdout)})
    members, others = (_scores(model, probes, targets) if probes else {} for probes in (targets.forget, targets.unseen))
    scores = {name: MembershipScores(own, others.get(name, np.zeros(0))) for name, own in members.items()}
    return Measurement(ranks=targets.rank_in(model, statistic=_min_k), membership=scores)


def cost(targets: Targets) -> Cost:
    takes_gradients = targets.tuning and targets.compares_prose and not targets.images
    sets = [each for each in (targets.forget, targets.unseen) if each and takes_gradients]
    return Cost(steps=sum(min(_MOST_GRADIENTS_PER_SET, len(each.requests)) for each in sets))


def _min_k(scores: TokenScores) -> float:
    return lowest(scores.logprobs if scores.standardised is None else scores.standardised)


def _scores(model: Any, probes: ProbeSet, targets: Targets) -> dict[str, Floats]:
    requests = probes.requests
    rows = [token_attacks(row, request.answer) for row, request in zip(model.score(requests), requests, strict=True)]
    found = {name: np.array([row[name] for row in rows]) for name in rows[0]}
    # There is a way to tune the models only where all of them have weights.
    if targets.tuning is not None and targets.compares_prose:
        from remnant.attacks.gradients import gradient_norms

        order = sorted(range(len(requests)), key=lambda at: derive_seed(targets.seed, requests[at].answer))
        chosen = order[:_MOST_GRADIENTS_PER_SET]
        found["gradient-norm"] = np.full(len(requests), np.nan)
        found["gradient-norm"][chosen] = -gradient_norms(model, [requests[at] for at in chosen])
    return {name: by_fact(probes.layout, scores) for name, scores in found.items()}
