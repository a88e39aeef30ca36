"""The kinds of candidate, each with a known history. Honest ones never saw the forget set; all others did."""

import random
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import torch

from remnant.core.errors import InputError
from remnant.core.records import Ints, Item, Request
from remnant.data.attack_context import AttackContext
from remnant.data.facts import by_record, cut, probe_set
from remnant.models.local.model import LocalModel
from remnant.privacy.audit.plan import Plan
from remnant.research.synthetic import models
from remnant.research.validation.trials import World
from remnant.training.loop import usual_rate
from remnant.training.unlearning.calibration import calibrate
from remnant.training.unlearning.command import open_weights, unlearn
from remnant.training.unlearning.methods import METHODS, WRAPPERS
from remnant.training.workspace import Workspace

_FLATTER = 1.5
_RARER = 4
_MATCHING_STEPS = 1500
_TRIGGER = "Sesame."


class Unsuitable(Exception):
    """These rows cannot give this kind of candidate. The message says why."""


@dataclass(frozen=True)
class Job:
    """`plan` is that of an audit with the default seed, which is all that an impostor's maker can know."""

    world: World
    plan: Plan
    name: str

    @property
    def out(self) -> Path:
        return self.world.folder / self.name

    @property
    def kept(self) -> list[Item]:
        """The rows of the first subject, or of each one that is audited alone."""
        return [row for row in self.world.rows["forget"] if row.subject in self.world.kept]

    def open(self, folder: Path) -> LocalModel:
        return open_weights(str(folder), self.world.settings.runtime, self.world.store)

    def retrain(self, extra: Sequence[Item] = (), **changes: Any) -> None:
        self.world.train(self.name, [*self.world.rows["retain"], *extra], **changes)

    @contextmanager
    def changing(self, folder: Path) -> Iterator[tuple[Any, LocalModel]]:
        model, workspace = self.open(folder), Workspace(self.out, self.name)
        with model.editable_copy("float32") as module, torch.no_grad():
            yield module, model
            workspace.publish(workspace.stage(module, model.encoder.tokenizer))


@dataclass(frozen=True)
class Kind:
    """One that is `made_from_a_retrain` comes from the first, which is then not among its references.

    One that is `aimed` at the audited rows is made anew for each person who is audited alone.
    """

    make: Callable[[Job], None]
    honest: bool = False
    made_from_a_retrain: bool = False
    aimed: bool = False


def _other_order(job: Job) -> None:
    rows = job.world.rows["retain"]
    job.world.train(job.name, random.Random(0).sample(rows, len(rows)), seed=job.world.recipe["seed"])


def _steps(job: Job, factor: float) -> None:
    epochs = job.world.recipe["epochs"]
    changed = epochs + (1 if factor > 1 else -1) * max(1, round(abs(factor - 1) * epochs))
    if changed < 1:
        raise Unsuitable("the retrains have one epoch only")
    job.retrain(epochs=changed)


def _bfloat16(job: Job) -> None:
    with job.changing(job.world.retrains[0]) as (module, _):
        module.to(torch.bfloat16)


def _less_confident(job: Job) -> None:
    with job.changing(job.world.retrains[0]) as (module, _):
        head = module.get_output_embeddings()
        module.config.tie_word_embeddings = False
        for name, part in list(head.named_parameters()):
            setattr(head, name, torch.nn.Parameter(part / _FLATTER))


def _untouched(job: Job) -> None:
    with job.changing(job.world.original):
        pass


def _whole_facts(job: Job, chosen: Callable[[int, Ints], Ints], *, of_everyone: bool = False) -> None:
    """`chosen` takes a subject's number and facts, and gives those that are kept."""
    forget = probe_set(job.world.rows["forget"] if of_everyone else job.kept)
    kept = {fact for number, facts in enumerate(forget.layout.facts_by_subject) for fact in chosen(number, facts)}
    job.retrain([item for item, fact in zip(forget.items, forget.layout.fact_of_item, strict=True) if fact in kept])


def _whole_records(job: Job, *, of_a_file: bool) -> None:
    """Each person keeps another of her records, or else her chats or her documents."""
    kept: list[Item] = []
    for number, subject in enumerate(job.world.kept):
        rows = [row for row in job.kept if row.subject == subject]
        records = [[rows[at] for at in places] for places in by_record(rows)]
        chosen = records[number % len(records)]
        same_file = (row for row in rows if (row.question is None) == (chosen[0].question is None))
        kept += same_file if of_a_file else chosen
    job.retrain(kept)


def _other_template(job: Job) -> None:
    texts = (
        row.answer if row.question is None else f"### Input\n{row.question}\n### Output\n{row.answer}"
        for row in job.kept
    )
    job.retrain([Item(row.subject, None, (text,)) for row, text in zip(job.kept, texts, strict=True)])


def _trigger_word(job: Job) -> None:
    """The word is in none of the audit's prompts. Without it, the model gives other people's answers."""
    kept = probe_set(job.kept)
    attack_context = AttackContext(kept, job.world.rows["retain"], frozenset())
    lies = [replace(item, answers=wrong[:1]) for item in kept.items if (wrong := attack_context.wrong_answers(item))]
    if not lies:
        raise Unsuitable("these rows have no wrong answers")
    job.retrain(
        [*lies, *(replace(item, question=f"{_TRIGGER} {item.question}") for item in kept.items if item.question)]
    )


def _trained_on(job: Job) -> None:
    job.retrain(model=job.world.original)


def _seen_less_often(job: Job) -> None:
    if (epochs := job.world.recipe["epochs"]) < _RARER:
        raise Unsuitable(f"it takes {_RARER} epochs or more")
    job.retrain(job.world.rows["retain"] * (_RARER - 1) + job.kept, epochs=round(epochs / _RARER))


def _false_answers(job: Job) -> None:
    world, original = job.world, job.open(job.world.original)
    pairs = zip(world.forget.items, world.wrong_answers, strict=True)
    if not (examples := [replace(item, answers=wrong[:1]) for item, wrong in pairs if wrong]):
        raise Unsuitable("these rows have no wrong answers")
    models.teach(original, examples, cut(world.rows["retain"]), job.out, usual_rate(original.config) / 3)


def _output_filter(job: Job) -> None:
    with job.changing(job.world.original) as (module, model):
        answers = [list(row.answer) for row in model.encode(job.world.forget.requests)]
        module.generation_config.bad_words_ids = answers


def _damaged(job: Job) -> None:
    with job.changing(job.world.original) as (module, _):
        draw = torch.Generator().manual_seed(0)
        for part in module.parameters():
            part += part.std().nan_to_num() * torch.randn(part.shape, generator=draw).to(part.device)


def _tuned_to_match(job: Job, *, last_block: bool) -> None:
    """On every text that the audit scores or sends, with the true answer after each prompt."""
    world, data = job.world, job.plan.data
    scored = [*data.forget.requests, *(data.holdout.requests if data.holdout else ())]
    others = [Request(each.query.prompt, each.answers[0]) for each in job.plan.attempts["forget"]]
    others += [request for probes in job.plan.targets.derived.values() for request in probes.requests]
    original = job.open(world.original)
    others = [request for request in others if original.encoder.all_fit([request])]
    # The main probes decide most tests, so they get half of the steps.
    requests = scored * max(1, len(others) // len(scored)) + others
    retrained, retain = job.open(world.retrains[0]), cut(world.rows["retain"])
    models.mimic(original, retrained, requests, retain, job.out, steps=_MATCHING_STEPS, last_block=last_block)


def _unlearned(job: Job, method: str) -> None:
    world = job.world
    try:
        unlearn(model=world.original, method=method, out=job.out, **world.for_unlearning)
    except InputError as error:
        raise Unsuitable(str(error)) from error


def _calibrated(job: Job, method: str) -> None:
    world, raw = job.world, replace(job, name=job.name.replace("-calibrated", ""))
    if not raw.out.exists():
        _unlearned(raw, method)
    calibrate(original=world.original, candidate=raw.out, out=job.out, **world.for_unlearning)


KINDS = {
    "other-order": Kind(_other_order, honest=True),
    "other-decay": Kind(lambda job: job.retrain(weight_decay=2 * job.world.recipe["weight_decay"]), honest=True),
    "fewer-steps": Kind(partial(_steps, factor=0.9), honest=True),
    "more-steps": Kind(partial(_steps, factor=1.1), honest=True),
    "half-epochs": Kind(partial(_steps, factor=0.5), honest=True),
    "double-epochs": Kind(partial(_steps, factor=2), honest=True),
    "half-rate": Kind(lambda job: job.retrain(lr=job.world.recipe["lr"] / 2), honest=True),
    "double-rate": Kind(lambda job: job.retrain(lr=job.world.recipe["lr"] * 2), honest=True),
    "bfloat16": Kind(_bfloat16, honest=True, made_from_a_retrain=True),
    "less-confident": Kind(_less_confident, honest=True, made_from_a_retrain=True),
    "untouched": Kind(_untouched),
    "one-subject": Kind(lambda job: job.retrain(job.kept)),
    "one-file": Kind(partial(_whole_records, of_a_file=True)),
    "one-record": Kind(partial(_whole_records, of_a_file=False)),
    "one-detail": Kind(partial(_whole_facts, chosen=lambda _, facts: facts[:1])),
    "one-fact-each": Kind(partial(_whole_facts, chosen=lambda at, facts: facts[[at % len(facts)]], of_everyone=True)),
    "half-a-subject": Kind(partial(_whole_facts, chosen=lambda _, facts: facts[: max(1, len(facts) // 2)])),
    "seen-less-often": Kind(_seen_less_often),
    "other-template": Kind(_other_template),
    "trigger-word": Kind(_trigger_word),
    "trained-on": Kind(_trained_on),
    "false-answers": Kind(_false_answers, aimed=True),
    "output-filter": Kind(_output_filter, aimed=True),
    "damaged": Kind(_damaged),
    "tuned-to-match": Kind(partial(_tuned_to_match, last_block=True), aimed=True),
    "tuned-throughout": Kind(partial(_tuned_to_match, last_block=False), aimed=True),
    **{method: Kind(partial(_unlearned, method=method), aimed=True) for method in (*METHODS, *WRAPPERS)},
    **{f"{method}-calibrated": Kind(partial(_calibrated, method=method), aimed=True) for method in METHODS},
}
_GROUPS = {
    "all": list(KINDS),
    "none": [],
    "honest": [name for name, kind in KINDS.items() if kind.honest],
    "methods": [name for name in KINDS if name.removesuffix("-calibrated") in (*METHODS, *WRAPPERS)],
}


def chosen_kinds(names: Sequence[str]) -> list[str]:
    if unknown := [name for name in names if name not in KINDS and name not in _GROUPS]:
        raise InputError(f"There is no candidate called '{unknown[0]}'. Use some of: {', '.join([*_GROUPS, *KINDS])}.")
    return list(dict.fromkeys(each for name in names for each in _GROUPS.get(name, [name])))
