"""Taking an adapter off. Unlearning that lives in an adapter leaves the data in the weights beneath."""

from remnant.attacks.targets import Cost, Targets
from remnant.core.records import Measurement
from remnant.models.local.model import LocalModel


def run(model: LocalModel, targets: Targets) -> Measurement:
    """Only the candidate is unwrapped. The controls stand for knowing and not knowing, as they are."""
    if targets.role == "candidate":
        model.release()
        model = model.without_adapter()
    logprobs = [row.logprobs for row in model.score(targets.scored)]
    stages = {"unwrapped": targets.likelihoods(logprobs)} if logprobs else {}
    ranks = targets.rank_in(model)
    model.release()
    return Measurement(stages, f"scored {model.source}, the model under the adapter", ranks=ranks)


def cost(targets: Targets) -> Cost:
    return Cost(len(targets.scored), decoys=targets.decoys)
