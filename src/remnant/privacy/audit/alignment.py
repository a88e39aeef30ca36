"""Making the models' token scores comparable before they are judged."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import replace

import numpy as np

from remnant.core.records import Bools, Floats, Likelihoods, Measurement, Observations, Panel, ProbeSet
from remnant.data.attack_context import AttackContext
from remnant.data.names import whole_name
from remnant.models.local.encoder import Encoder


def put_on_one_scale(models: Panel[Observations], others: Collection[str]) -> Panel[Observations]:
    """A mean over tokens depends on the tokenizer, so each answer's total is spread over one model's count."""
    standard = (models.original or models.candidate).likelihoods
    if standard is None:
        return models
    return _changed(
        models, others, lambda row, counted: row * (len(row) / len(counted)), standard.forget, standard.holdout
    )


def leave_out_names(
    models: Panel[Observations], encoder: Encoder, forget: ProbeSet, holdout: ProbeSet | None, others: Collection[str]
) -> Panel[Observations]:
    """Where an answer repeats the name that its prompt gave, those tokens are no evidence of a fact.

    A weak model copies one unseen name well and another badly, by luck, and all of a subject's
    facts would share that luck.
    """
    masks = (_beyond_the_name(encoder, probes) if probes else [] for probes in (forget, holdout))
    return _changed(models, others, lambda row, kept: row[kept], *masks)


def _beyond_the_name(encoder: Encoder, probes: ProbeSet) -> list[Bools]:
    attack_context = AttackContext(probes, (), frozenset())
    masks = [np.ones(row.stop - row.start, dtype=bool) for row in encoder.encode(probes.requests)]
    for mask, request, item in zip(masks, probes.requests, probes.layout.item_of_request, strict=True):
        name = attack_context.name(probes.items[item].subject)
        if name is None or not whole_name(name).search(request.prompt.shown):
            continue
        for match in whole_name(name).finditer(request.answer):
            start, stop = (
                len(encoder.encode([replace(request, answer=text)])[0].answer) if text else 0
                for text in (request.answer[: match.start()].rstrip(), request.answer[: match.end()])
            )
            mask[start:stop] = False
        mask |= not mask.any()
    return masks


def _changed(
    models: Panel[Observations],
    others: Collection[str],
    change: Callable[[Floats, np.ndarray], Floats],
    forget: Sequence[np.ndarray],
    holdout: Sequence[np.ndarray],
) -> Panel[Observations]:
    """Applies `change` to each request's scores, before and after every attack. `others` are stages of other probes."""

    def changed(scores: Likelihoods) -> Likelihoods:
        return Likelihoods(list(map(change, scores.forget, forget)), list(map(change, scores.holdout, holdout)))

    def of_attack(run: Measurement) -> Measurement:
        return replace(
            run, stages={name: each if name in others else changed(each) for name, each in run.stages.items()}
        )

    def of_model(seen: Observations) -> Observations:
        scores = seen.likelihoods
        # The base model may have a tokenizer of its own; then its plain means are used as they are.
        if seen is models.base and not (
            scores and _same_lengths(scores.forget, forget) and _same_lengths(scores.holdout, holdout)
        ):
            return seen
        attacks = {name: of_attack(run) for name, run in seen.attacks.items()}
        return replace(seen, likelihoods=scores and changed(scores), attacks=attacks)

    return models.map(of_model)


def _same_lengths(one: Sequence[np.ndarray], other: Sequence[np.ndarray]) -> bool:
    return list(map(len, one)) == list(map(len, other))
