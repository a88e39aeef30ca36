"""Sealed probes: the rows asked in ways that whoever made the candidate cannot have tuned it on."""

import random
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

from remnant.attacks.derived import Derived, made_from
from remnant.attacks.targets import Cost, Targets
from remnant.core.hashing import derive_seed
from remnant.core.records import SEALED, Item, Likelihoods, Measurement, ProbeSet, Prompt, Request
from remnant.data.attack_context import AttackContext
from remnant.data.details.detail import Context, Detail
from remnant.data.facts import split_words
from remnant.models.backend import Model

_REWORDINGS = 2
_DROPPED = 0.2


def run(model: Model, targets: Targets) -> Measurement:
    def reworded(detail: Detail) -> Iterator[Context]:
        assert targets.attack_context is not None
        own, draw = detail.contexts[0], random.Random(derive_seed(targets.seed, SEALED, detail.key))
        turns, prefix, item = own.prompt.turns, own.prompt.prefix, targets.forget.items[detail.items[0]]
        for _ in range(_REWORDINGS):
            text = _reworded(turns[0] if turns else prefix, item, targets.attack_context, draw)
            yield replace(own, prompt=replace(own.prompt, turns=(text,)) if turns else Prompt(prefix=text))

    probes = targets.derived.get(SEALED) if targets.compares_prose else None
    stages = {SEALED: Likelihoods(probes.measure(model))} if probes else {}
    return Measurement(stages, ranks=targets.rank_in(model, reworded))


def cost(targets: Targets) -> Cost:
    return Cost(_REWORDINGS * len(targets.forget.items), decoys=_REWORDINGS * targets.decoys)


def sealed_probes(
    forget: ProbeSet, attack_context: AttackContext, seed: int, fit: Callable[[Sequence[Request]], bool]
) -> Derived | None:
    """Each prompt loses some words and gains others, at random. The subject's name and the answer stay."""
    items = []
    for item, fact in zip(forget.items, forget.layout.fact_of_item, strict=True):
        draw = random.Random(derive_seed(seed, "sealed", item.question, item.context, item.answer))
        for _ in range(_REWORDINGS):
            text = _reworded(item.question or item.context, item, attack_context, draw)
            changed = replace(item, question=text) if item.question else replace(item, context=text)
            changed = replace(changed, answers=item.answers[:1], fact=str(fact))
            if text and fit([changed.request]):
                items.append(changed)
    if not items:
        return None
    probes = made_from(items)
    return Derived(probes.layout, probes.requests)


def _reworded(text: str, item: Item, attack_context: AttackContext, draw: random.Random) -> str:
    name, words = (attack_context.name(item.subject) or "").split(), split_words(" " + text)
    # The last words lead into the answer.
    kept = [word for word in words[:-1] if any(part in word for part in name) or draw.random() > _DROPPED]
    other = attack_context.example(item, draw)
    strays = split_words(" " + (other.question or "") if other else " " + text)
    opening = draw.sample(strays, min(len(strays), draw.randint(1, 2)))
    return "".join([*opening, *kept, *words[-1:]]).strip()
