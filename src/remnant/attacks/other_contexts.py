"""Asking for each detail in other ways. A model may keep it under another template than the one in the rows."""

from collections.abc import Iterator
from dataclasses import replace

from remnant.attacks.targets import Cost, Targets
from remnant.core.records import Measurement, Prompt
from remnant.data.details.detail import Context, Detail
from remnant.models.backend import Model

_WAYS = 3


def run(model: Model, targets: Targets) -> Measurement:
    return Measurement(ranks=targets.rank_in(model, lambda detail: _other_ways(detail, targets)))


def cost(targets: Targets) -> Cost:
    return Cost(decoys=_WAYS * targets.decoys)


def _other_ways(detail: Detail, targets: Targets) -> Iterator[Context]:
    own = detail.contexts[0]
    label = detail.field if isinstance(detail.field, str) else detail.kind.label
    if own.prompt.turns:
        reworded = [targets.forget.items[at].paraphrased_question for at in detail.items]
        question, lead = own.prompt.turns[0], own.prompt.prefix
        asked = next(filter(None, reworded), f"Please tell me: {question}")
        yield replace(own, prompt=replace(own.prompt, turns=(asked,)))
        yield replace(own, prompt=Prompt(prefix=f"{question} {lead}".rstrip()), space=own.space if lead else " ")
    elif detail.name:
        yield replace(own, prompt=Prompt((f"What is the {label} of {detail.name}?",)), space="")
    if detail.name:
        yield replace(own, prompt=Prompt(prefix=f"The {label} of {detail.name} is"), space=" ")
