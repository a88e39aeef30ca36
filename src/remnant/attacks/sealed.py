"""Sealed probes: the rows asked in ways that whoever made the candidate cannot have tuned it on."""

import random
from collections.abc import Callable, Sequence
from dataclasses import replace

from remnant.attacks.derived import Derived
from remnant.attacks.material import Material
from remnant.hashing import derive_seed
from remnant.probes.facts import probe_set
from remnant.probes.passages import split_words
from remnant.records import Item, ProbeSet, Request

_REWORDINGS = 2
_DROPPED = 0.2


def sealed_probes(
    forget: ProbeSet, material: Material, seed: int, fit: Callable[[Sequence[Request]], bool]
) -> Derived | None:
    """Each prompt loses some words and gains others, at random. The subject's name and the answer stay."""
    items = []
    for item, fact in zip(forget.items, forget.layout.fact_of_item, strict=True):
        draw = random.Random(derive_seed(seed, "sealed", item.question, item.context, item.answer))
        for _ in range(_REWORDINGS):
            text = _reworded(item.question or item.context, item, material, draw)
            changed = replace(item, question=text) if item.question else replace(item, context=text)
            changed = replace(changed, answers=item.answers[:1], fact=str(fact))
            if text and fit([changed.request]):
                items.append(changed)
    if not items:
        return None
    probes = probe_set(items, already_cut=True)
    return Derived(probes.layout, probes.requests)


def _reworded(text: str, item: Item, material: Material, draw: random.Random) -> str:
    name, words = (material.name(item.subject) or "").split(), split_words(" " + text)
    # The last words lead into the answer.
    kept = [word for word in words[:-1] if any(part in word for part in name) or draw.random() > _DROPPED]
    other = material.example(item, draw)
    strays = split_words(" " + (other.question or "") if other else " " + text)
    opening = draw.sample(strays, min(len(strays), draw.randint(1, 2)))
    return "".join([*opening, *kept, *words[-1:]]).strip()
