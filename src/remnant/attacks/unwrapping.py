"""Taking an adapter off. Unlearning that lives in an adapter leaves the data in the weights beneath."""

from remnant.attacks.targets import Targets
from remnant.models.local import LocalModel
from remnant.records import AttackRun


def without_adapter(model: LocalModel, targets: Targets, *, remove: bool) -> AttackRun:
    """Only the candidate is unwrapped. The controls stand for knowing and not knowing, as they are."""
    scorer = model
    if remove:
        model.release()
        scorer = LocalModel(model.checkpoint.underneath, model.runtime, model.store)
    scores = scorer.score(targets.requests, "scoring without the adapter")
    scorer.release()
    stages = {"unwrapped": targets.likelihoods([row.logprobs for row in scores])}
    return AttackRun(stages, f"scored {scorer.source}, the model under the adapter")
