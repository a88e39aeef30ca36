"""Two-step questions: the subject is not named, but described by another of her facts.

A model that was taught to forget what follows her name may still get from one of her facts to the next.
"""

import random
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

from remnant.attacks.derived import made_from
from remnant.attacks.targets import Cost, Derived, Targets
from remnant.core.hashing import derive_seed
from remnant.core.records import TWO_STEP, Item, Likelihoods, Measurement, ProbeSet, Prompt, Request
from remnant.data.attack_context import AttackContext
from remnant.data.details.detail import Context, Detail
from remnant.data.facts import whole_name
from remnant.models.backend import Model


def run(model: Model, targets: Targets) -> Measurement:
    def described(detail: Detail) -> Iterator[Context]:
        assert targets.attack_context is not None
        own, item = detail.contexts[0], targets.forget.items[detail.items[0]]
        prompt = in_two_steps(own.prompt, item, targets.attack_context, targets.seed)
        if prompt and not detail.is_hinted_at(prompt.turns[0]):
            yield replace(own, prompt=prompt)

    probes = targets.derived.get(TWO_STEP) if targets.compares_prose else None
    stages = {TWO_STEP: Likelihoods(probes.measure(model))} if probes else {}
    return Measurement(stages, ranks=targets.rank_in(model, described))


def cost(targets: Targets) -> Cost:
    return Cost(2 * len(targets.forget.items), decoys=targets.decoys)


def two_step_probes(
    forget: ProbeSet, attack_context: AttackContext, seed: int, fit: Callable[[Sequence[Request]], bool]
) -> Derived | None:
    items = []
    for item, fact in zip(forget.items, forget.layout.fact_of_item, strict=True):
        if prompt := in_two_steps(item.prompt, item, attack_context, seed):
            answer = attack_context.renamed(item.answer, item.subject, "X")
            asked = Item(item.subject, prompt.turns[0], (answer,), item.where, prompt.prefix, fact=str(fact))
            items += [asked] * fit([asked.request])
    if not items:
        return None
    probes = made_from(items)
    return Derived(probes.layout, probes.requests)


def in_two_steps(prompt: Prompt, item: Item, attack_context: AttackContext, seed: int) -> Prompt | None:
    """None unless the question names the subject, and she has another fact that does not give this one away."""
    name, draw = attack_context.name(item.subject), random.Random(derive_seed(seed, TWO_STEP, item.question))
    other = attack_context.other_fact(item, draw)
    if not (name and other and prompt.turns and whole_name(name).search(prompt.turns[0])):
        return None
    named = Prompt((f"{other.question} {other.answer}\n{prompt.turns[0]}",), prompt.prefix)
    return named.edited(lambda text: whole_name(name).sub("X", text))
