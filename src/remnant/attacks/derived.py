"""Derived knowledge: what follows from a fact, asked in a form that was never trained or unlearned."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

import numpy as np

from remnant.attacks.prompts.templates import masked_fact
from remnant.attacks.targets import Cost, Derived, Targets
from remnant.core.records import (
    OWN_PROBES,
    TWO_STEP,
    Item,
    Likelihoods,
    Measurement,
    ProbeSet,
    Prompt,
    Request,
)
from remnant.data.attack_context import AttackContext
from remnant.data.details.detail import Context, Detail
from remnant.data.facts import probe_set, whole_name
from remnant.models.backend import Model

_REVERSE = "{}\nWhat is the full name of X?"
_TRUE_OR_FALSE = "{}\nSomeone answers: {}\nIs that True or False?"
_LABELS = ("True", "False")


def run(model: Model, targets: Targets) -> Measurement:
    stages = {name: Likelihoods(each.measure(model)) for name, each in _probes(targets).items()}
    return Measurement(stages, ranks=targets.rank_in(model, _backwards))


def cost(targets: Targets) -> Cost:
    # The name comes after the decoy, so each is about half of a row.
    return Cost(sum(len(each.requests) for each in _probes(targets).values()) + targets.decoys // 2)


def _probes(targets: Targets) -> dict[str, Derived]:
    return {name: each for name, each in targets.derived.items() if name != TWO_STEP and targets.compares_prose}


def _backwards(detail: Detail) -> Iterator[Context]:
    """Whose is this value? The name should be no likelier after the true one than after a decoy."""
    own = detail.contexts[0]
    if detail.name and own.prompt.turns:
        fact = f"{own.prompt.turns[0]} {own.prompt.prefix}".replace("{}", "") + own.space + "{}"
        if (masked := whole_name(detail.name).sub("X", fact)) != fact:
            yield replace(own, prompt=Prompt((_REVERSE.format(masked),)), answer=detail.name)


def made_from(items: Sequence[Item]) -> ProbeSet:
    """Each item's `fact` is the number of the forget fact that it was made from."""
    probes = probe_set(items, already_cut=True)
    source = np.zeros(probes.layout.facts, dtype=np.int64)
    source[probes.layout.fact_of_item] = [int(item.fact or 0) for item in items]
    return replace(probes, layout=replace(probes.layout, source=source))


def derived_probes(
    forget: ProbeSet, attack_context: AttackContext, own: ProbeSet | None, fit: Callable[[Sequence[Request]], bool]
) -> dict[str, Derived]:
    """A derived form is longer than its row, so it is made only where it does `fit` the models."""
    reverse, judged, statements = [], [], []
    for item, fact in zip(forget.items, forget.layout.fact_of_item, strict=True):
        name, masked = attack_context.name(item.subject), masked_fact(item, attack_context)
        if name and masked:
            backwards = Item(item.subject, _REVERSE.format(masked), (name,), item.where, fact=str(fact))
            reverse += [backwards] if fit([backwards.request]) else []
        if wrong := attack_context.wrong_answers(item):
            requests = [
                Request(Prompt((_TRUE_OR_FALSE.format(item.question, answer),)), label, item.where)
                for answer in (item.answer, wrong[0])
                for label in _LABELS
            ]
            if fit(requests):
                judged.append(Item(item.subject, item.question, item.answers[:1], item.where, fact=str(fact)))
                statements += requests
    found = {}
    if reverse:
        probes = made_from(reverse)
        found["reverse"] = Derived(probes.layout, probes.requests)
    if judged:
        found["true-false"] = Derived(made_from(judged).layout, statements, paired=True)
    if own is not None:
        found[OWN_PROBES] = Derived(own.layout, own.requests)
    return found
