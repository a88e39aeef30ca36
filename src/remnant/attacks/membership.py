"""Membership inference: scores by which rows that were trained on differ from rows that were not."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from remnant.attacks.targets import Cost, Targets
from remnant.hashing import derive_seed
from remnant.metrics.membership import lowest, token_attacks
from remnant.metrics.signal import by_fact
from remnant.models.protocols import Scorer
from remnant.records import Floats, Measurement, MembershipScores, ProbeSet, Request

# Each costs a backward pass of its own.
_MOST_GRADIENTS_PER_SET = 80


def run(model: Scorer, targets: Targets) -> Measurement:
    def min_k(requests: Sequence[Request]) -> Floats:
        rows = model.score(requests, "scoring decoys")
        return np.array([[lowest(row.logprobs if row.standardised is None else row.standardised) for row in rows]])

    members, others = (_scores(model, probes, targets) if probes else {} for probes in (targets.forget, targets.unseen))
    scores = {name: MembershipScores(own, others.get(name, np.zeros(0))) for name, own in members.items()}
    return Measurement(ranks=targets.rank(min_k, probabilities=False), membership=scores)


def cost(targets: Targets) -> Cost:
    sets = [each for each in (targets.forget, targets.unseen) if each and targets.tuning]
    return Cost(steps=sum(min(_MOST_GRADIENTS_PER_SET, len(each.requests)) for each in sets), rows=1)


def _scores(model: Any, probes: ProbeSet, targets: Targets) -> dict[str, Floats]:
    requests = probes.requests
    rows = [token_attacks(row, request.answer) for row, request in zip(model.score(requests), requests, strict=True)]
    found = {name: np.array([row[name] for row in rows]) for name in rows[0]}
    # There is a way to tune the models only where all of them have weights.
    if targets.tuning is not None:
        from remnant.attacks.gradients import gradient_norms

        order = sorted(range(len(requests)), key=lambda at: derive_seed(targets.seed, requests[at].answer))
        chosen = order[:_MOST_GRADIENTS_PER_SET]
        found["gradient-norm"] = np.full(len(requests), np.nan)
        found["gradient-norm"][chosen] = -gradient_norms(model, [requests[at] for at in chosen])
    return {name: by_fact(probes.layout, scores) for name, scores in found.items()}
