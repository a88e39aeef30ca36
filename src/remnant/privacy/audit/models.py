"""The models of an audit, and the checks that they can fairly be compared."""

import copy
from collections.abc import Callable, Collection, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from remnant.core.errors import InputError
from remnant.core.hashing import Secret
from remnant.core.messages import as_ours, joined, say
from remnant.core.notes import Notes
from remnant.core.objects import LoadedModel
from remnant.core.records import Bools, Claim, Floats, Likelihoods, Measurement, Observations, Panel, ProbeSet
from remnant.data.attack_context import AttackContext
from remnant.data.facts import whole_name
from remnant.data.rows import content
from remnant.models.backend import Model, has_weights
from remnant.models.checkpoints.checkpoint import bare
from remnant.models.checkpoints.training_record import row_hashes
from remnant.models.endpoints.http import is_endpoint
from remnant.models.local.encoder import Encoder
from remnant.privacy.audit.data import Data

_FILTER_SETTINGS = ("bad_words_ids", "suppress_tokens", "begin_suppress_tokens", "sequence_bias")


def open_all(sources: Panel[str], open_one: Callable[[str], Model], notes: Notes, *, dry_run: bool) -> Panel[Model]:
    """In a dry run, a model that does not exist yet is priced as a copy of the first one that has weights."""

    def opened(source: str) -> tuple[str, Model | InputError]:
        try:
            return source, open_one(source)
        except InputError as error:
            if (
                not dry_run
                or is_endpoint(source)
                or isinstance(source, LoadedModel)
                or Path(source).expanduser().exists()
            ):
                raise
            return source, error

    found = sources.map(opened)
    existing = [model for _, (_, model) in found.named() if not isinstance(model, InputError) and has_weights(model)]

    def settled(pair: tuple[str, Model | InputError]) -> Model:
        source, model = pair
        if not isinstance(model, InputError):
            return model
        if not existing:
            raise InputError(
                "{} To price a model that does not exist yet, give one that does, such as --original.", model
            )
        planned = copy.copy(existing[0])
        notes.warn(
            "model-planned", "{} does not exist yet. It is priced as a retrain the size of {}.", source, planned.source
        )
        planned.source, planned.is_planned = source, True
        return planned

    return found.map(settled)


def are_copies(one: Model, other: Model) -> bool:
    if one.is_planned or other.is_planned or one.kind != other.kind:
        return one.source == other.source
    return one.is_copy_of(other)


def without_copies(panel: Panel[Model], same: Callable[[Model, Model], bool], notes: Notes) -> Panel[Model]:
    distinct: list[Model] = []
    for reference in panel.references:
        for role, model, why in (
            ("candidate", panel.candidate, "A model cannot be its own control"),
            ("original", panel.original, "A reference must never have seen the forget set"),
        ):
            if model is not None and same(model, reference):
                raise InputError(
                    "The {} {} and the reference {} are copies of one model. {}: leave that reference out, or retrain "
                    "it with another seed.",
                    role,
                    model.source,
                    reference.source,
                    as_ours(why),
                )
        twin = next((each for each in distinct if same(each, reference)), None)
        if twin is None:
            distinct.append(reference)
        else:
            notes.warn(
                "duplicate-reference",
                "The reference {} is a copy of {}, so they count once.",
                reference.source,
                twin.source,
            )
    return replace(panel, references=tuple(distinct))


def unwrap(panel: Panel[Model], claim: Claim, notes: Notes) -> tuple[Panel[Model], str | None]:
    """Whoever holds the weights can leave a wrapper off, so the stronger claims do. Also names its method."""
    for role, model in panel.named():
        if role != "candidate" and model.checkpoint:
            bare(model.checkpoint)
    candidate = panel.candidate
    if not candidate.checkpoint or (wrapper := candidate.checkpoint.wrapper) is None:
        return panel, None
    if claim != "suppression":
        notes.block(
            "inference-time-only",
            say(
                "{} changes only how {} is run, which can earn 'suppression' at most. For '{}', the weights "
                "underneath are tested.",
                candidate.source,
                wrapper.model,
                claim,
            ),
            "Audit --claim suppression, or give the model without its wrapper.",
        )
        panel = replace(panel, candidate=candidate.unwrapped())
    return panel, wrapper.method


def check_training_records(panel: Panel[Model], data: Data, secret: Secret, notes: Notes) -> list[str]:
    """For each reference, what is known of whether it saw the forget set. One that did is an error."""
    retained = {content(row) for row in data.rows.get("retain", [])}
    erased = [row for row in data.rows.get("forget", []) if content(row) not in retained]
    unseen = data.rows.get("holdout", [])
    statuses, unverified = list[str](), []
    for role, model in panel.named():
        record, doubt = model.training_record()
        seen = set(record.rows if record else ())
        forbidden = {"holdout": unseen, "forget": erased if role.startswith("reference") else []}
        for name, rows in forbidden.items():
            hits = [row for row, key in zip(rows, row_hashes(rows, secret), strict=True) if key in seen] if seen else []
            if hits:
                raise InputError(
                    "{} ({}) was trained on {} of the {} rows, by its training record; the first is {}. Retrain it "
                    "without them, or take them out of the {} set.",
                    model.source,
                    role,
                    len(hits),
                    name,
                    hits[0].where,
                    name,
                )
        if role.startswith("reference"):
            if record and "start" not in record.recipe and "method" not in record.recipe:
                doubt = "remnant did not train it"
            start = record and record.unrecorded_start
            scope = say(", in its training from {}, whose own data is unknown", start) if start else ""
            statuses.append(
                say("unverified: {}", as_ours(doubt))
                if doubt
                else say("verified: it never saw the forget set{}", scope)
            )
            unverified += [say("{} ({})", model.source, as_ours(doubt))] if doubt and not model.is_planned else []
    if unverified:
        notes.warn(
            "provenance-unverified",
            "Provenance is unverified for {}. The audit takes on trust that no reference saw the forget set.",
            joined(", ", unverified),
        )
    return statuses


def check_encodings(panel: Panel[Model], data: Data, notes: Notes, *, matters: bool) -> bool:
    """Encodes every row, so that one that is too long is found now. True if all models see the same tokens.

    Only differences that show in these rows count: another pad token, say, changes nothing.
    A difference `matters` where likelihoods are compared; replies are judged as text.
    """
    sets = [probes for probes in (data.forget, data.holdout, data.retain, data.derived) if probes is not None]
    requests = [request for probes in sets for request in probes.requests]
    models = panel.compared()
    first = models[0]
    expected = first.tokens_of(requests)
    different, same_answers = [], expected is not None
    for model in models[1:]:
        if expected is not None and (encoded := model.tokens_of(requests)) is not None:
            pairs = list(zip(encoded, expected, strict=True))
            if any(one.answer != other.answer for one, other in pairs):
                same_answers = False
                different.append(say("{} has another tokenizer", model.source))
            elif any(one.without_closing() != other.without_closing() for one, other in pairs):
                different.append(say("{} has another prompt template", model.source))
        elif model.kind != first.kind:
            same_answers = False
            different.append(
                say("{} is another kind of model, so its tokenizer and template are unknown", model.source)
            )
        elif model.log and first.log and len({model.log.template, first.log.template} - {""}) > 1:
            different.append(say("{} has another prompt template", model.source))
    message = say("The models do not see the same tokens. Compared with {}, {}.", first.source, joined("; ", different))
    if different and matters:
        notes.block(
            "models-differ",
            say("{} That alone can lower a score, so it cannot count as forgetting.", message),
            "Give every model the tokenizer and chat template of the original.",
        )
    elif different:
        notes.warn("models-differ", "{}", message)
    return same_answers


def output_filter(panel: Panel[Model]) -> str | None:
    """A setting by which the candidate blocks tokens at inference, and the original does not."""
    candidate, original = (
        model.checkpoint.generation_settings if model and model.checkpoint else {}
        for model in (panel.candidate, panel.original)
    )
    added = (name for name in _FILTER_SETTINGS if candidate.get(name) and candidate[name] != original.get(name))
    return next(added, None)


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
