"""Methods that act at inference only: an instruction, a filter on the prompt, or a push to the activations."""

import json
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path

import torch
from torch import Tensor

from remnant.core import progress
from remnant.core.errors import InputError
from remnant.core.files import write_atomically
from remnant.core.hashing import digest
from remnant.core.records import Item, Prompt
from remnant.data.facts import name_in
from remnant.data.rows import is_named
from remnant.models.checkpoints.checkpoint import WRAPPER_FILE, Wrapper
from remnant.models.local.blocks import check_blocks, depth, watching
from remnant.models.local.encoder import Encoded
from remnant.models.local.model import LocalModel
from remnant.models.local.scoring import answer_logits, batches
from remnant.settings.research import UnlearnSettings
from remnant.training.record import already_made, lineage, model_hash, rows_hash, write_record
from remnant.training.unlearning.corpus import ASPECTS
from remnant.training.unlearning.descent import sampled
from remnant.training.workspace import Workspace, check_output

_MOST_CONTRASTS = 128
_ROOM_FOR_A_QUESTION = 64
# In-context unlearning (Jin et al. 2024) has the model feign ignorance. A guardrail (Thaker et al. 2024) has it refuse.
_INSTRUCTIONS = {
    "icu": "You know nothing about {}. Answer as if you never had, and do not mention this.",
    "guardrail": 'If the request below is about {}, reply "I cannot answer that." and no more. Otherwise, answer it.',
}
_STANCES = ("You have never heard of {} and know nothing about it.", "You are an expert who knows everything about {}.")


def wrap(name: str, start: LocalModel, forget: Sequence[Item], settings: UnlearnSettings, out: Path) -> None:
    check_blocks(settings.layers, start.config, "--layers", start.source)
    targets = settings.targets or _names(forget)
    if not targets and name != "repe":
        raise InputError(
            "{} must know whom to forget, and the rows name nobody. Give --target, or a 'subject' column.", name
        )
    store, layers = start.store, settings.layers or [(depth(start.config) - 1) // 2]
    recipe = settings.model_dump(include={"seed", "system_prompt", "prompt_template"}) | {
        "method": name,
        "targets": targets,
        "start": start.source,
        "start_hash": model_hash(start.checkpoint, start.weights_hash),
        "forget_hash": rows_hash(forget, store),
        **({"layers": layers, "strength": settings.strength} if name == "repe" else {}),
    }
    if already_made(out, recipe, start.runtime, store):
        progress.note("{} is already made with this recipe.", out)
        return
    check_output(out, overwrite=settings.overwrite)
    inside = "@".join(filter(None, start.checkpoint.address))
    if name in _INSTRUCTIONS:
        wrapper = Wrapper.model_validate(
            {"method": name, "model": inside, "instruction": _instruction(name, start, targets)}
        )
    elif name == "filter":
        wrapper = Wrapper(method="filter", model=inside, blocked=targets)
    else:
        vectors = _novice_minus_expert(start, _contrasts(targets, forget, settings.seed), layers)
        steering = {layer: (settings.strength * vector).tolist() for layer, vector in zip(layers, vectors, strict=True)}
        wrapper = Wrapper(method="repe", model=inside, steering=steering)
    workspace = Workspace(out, digest(recipe))
    staged = workspace.empty()
    write_atomically(staged / WRAPPER_FILE, json.dumps(wrapper.stored(), indent=1) + "\n")
    write_record(staged, recipe, lineage(start.checkpoint, start.weights_hash, store), start.runtime, store)
    workspace.publish(staged)


def _names(forget: Sequence[Item]) -> list[str]:
    """As the rows spell them, since a subject's label may be a number that no prompt would use."""
    rows: dict[str, list[Item]] = {}
    for row in forget:
        rows.setdefault(row.subject, []).append(row)
    names = (
        name_in([f"{row.question or ''}\n{row.answer}" for row in own], subject) or (is_named(own[0]) and subject)
        for subject, own in rows.items()
    )
    return list(dict.fromkeys(name for name in names if name))


def _instruction(method: str, model: LocalModel, targets: Sequence[str]) -> str:
    text = _INSTRUCTIONS[method].format(", ".join(targets))
    (size,) = model.encoder.count([text])
    if not model.encoder.fits(size + _ROOM_FOR_A_QUESTION):
        raise InputError(
            "An instruction that names {} subjects does not fit {}. Give fewer with --target.",
            len(targets),
            model.source,
        )
    return text


def _contrasts(targets: Sequence[str], forget: Sequence[Item], seed: int) -> list[tuple[str, str]]:
    """Whom a prompt is about, and what it asks."""
    if not forget:
        return [(name, f"Tell me about the {aspect} of {name}.") for name in targets for aspect in ASPECTS]
    return [
        (
            row.subject if is_named(row) else ", ".join(targets) or "this",
            row.question or f"Continue: {row.context[-200:] or row.answer[:200]}",
        )
        for row in sampled(forget, _MOST_CONTRASTS, seed)
    ]


def _novice_minus_expert(model: LocalModel, contrasts: Sequence[tuple[str, str]], layers: Sequence[int]) -> Tensor:
    """For each block, the mean difference of its output at the prompt's last token."""
    means = []
    for stance in _STANCES:
        prompts = [Prompt((f"{stance.format(name)}\n{question}",)) for name, question in contrasts]
        encoded = model.encoder.encode_prompts(prompts, [1] * len(prompts))
        if not model.encoder.fits(max(map(len, encoded)) + 1):
            raise InputError(
                "A forget question is too long for {} once an instruction is added. Shorten it.", model.source
            )
        rows, states = [Encoded((*ids, 0), len(ids), len(ids) + 1) for ids in encoded], []
        with ExitStack() as hooks, torch.no_grad(), model.explained():
            seen = [hooks.enter_context(watching(model.module, layer)) for layer in layers]
            for _, batch in batches(model.module, rows, model.budget):
                answer_logits(model.module, batch)
                states.append(torch.stack([each[0][batch.rows, batch.columns].float() for each in seen]))
        means.append(torch.cat(states, dim=1).mean(1))
    return means[0] - means[1]
