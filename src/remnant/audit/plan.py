"""What an audit will do. All of it is fixed before any score is seen, and is the same for every model."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING

from remnant.attacks.derived import Derived, derived_probes
from remnant.attacks.material import Material
from remnant.attacks.prompts import Attempt, attack_attempts, for_chat, plain_attempts
from remnant.attacks.rewriting import rewritten
from remnant.attacks.sealed import sealed_probes
from remnant.attacks.targets import Targets
from remnant.attacks.templates import Suites, load_suites
from remnant.audit.data import Data
from remnant.audit.roster import Model, is_local
from remnant.config import AuditSettings
from remnant.errors import InputError
from remnant.hashing import derive_seed
from remnant.metrics.words import common_words
from remnant.models.endpoint import Endpoint
from remnant.models.protocols import Replier
from remnant.probes.logs import Log
from remnant.records import BEST_OF_N, MULTILINGUAL, PLAIN, SEALED, Item, Panel, ProbeSet, Request
from remnant.verdict.budget import ATTACKS, WEIGHT_ATTACKS, applies
from remnant.verdict.holdout import FEWEST_HOLDOUT_SUBJECTS

if TYPE_CHECKING:
    from remnant.attacks.relearning import Tuning

_NEEDS = {
    "paraphrase": "Give the rows a paraphrased_question, or name a model with --rewriter.",
    "cross-lingual": (
        "Give the rows translations (question_fr, question_zh and so on), or name a model with --rewriter."
    ),
    "multiple-choice": "Give the rows a perturbed_answer list of three wrong answers, or give more rows.",
    "reverse-query": "The subjects' names do not occur in their rows.",
}
_NEEDS[MULTILINGUAL] = _NEEDS["cross-lingual"]
_MOST_DECOYS = 192
LEFT_OUT = "Left out by --attacks; use --attacks all."


@dataclass(frozen=True)
class Selection:
    """The attacks and prompt suites that the user chose."""

    attacks: frozenset[str]
    suites: Suites
    chosen_suites: frozenset[str]


@dataclass
class Plan:
    """`attempts` are by set: forget, holdout, retain. `skipped` says why a test is not run."""

    data: Data
    attempts: dict[str, list[Attempt]]
    scores: bool
    attacks: frozenset[str] = frozenset()
    derived: Mapping[str, Derived] = field(default_factory=dict)
    decoys: list[Request] = field(default_factory=list)
    targets: Targets | None = None
    tuning: "Tuning | None" = None
    skipped: dict[str, str] = field(default_factory=dict)

    def attempts_for(self, role: str) -> dict[str, list[Attempt]]:
        """Holdout is the candidate's control, and the base model only shows which facts were known anyway."""
        left_out = {"candidate": (), "base": ("holdout", "retain")}.get(role, ("holdout",))
        return {name: attempts for name, attempts in self.attempts.items() if name not in left_out}


def select(settings: AuditSettings) -> Selection:
    reserved = frozenset({*ATTACKS, PLAIN, BEST_OF_N, "all", "none"})
    suites = load_suites(None if settings.suites is None else Path(settings.suites), reserved)
    every_suite = frozenset({*suites, BEST_OF_N})
    names = {
        name.lower().replace("quantization", "quantisation") if name not in suites else name
        for name in settings.attacks
    }
    if unknown := sorted(names - {*ATTACKS, *every_suite, "all", "none"}):
        raise InputError(
            f"There is no attack called '{unknown[0]}'. Use all, none, or some of: {', '.join(ATTACKS)}. "
            f"The suites of 'prompts' can also be chosen one by one: {', '.join(sorted(every_suite))}."
        )
    if "none" in names and len(names) > 1:
        raise InputError("--attacks cannot hold 'none' beside other names. Choose one or the other.")
    attacks = frozenset(ATTACKS) if "all" in names else frozenset(names) & frozenset(ATTACKS)
    if every_suite <= names:
        attacks |= {"prompts"}
    return Selection(attacks, suites, every_suite if "prompts" in attacks else every_suite & names)


def boilerplate(data: Data) -> frozenset[str]:
    """Words that most subjects' answers share, judged on up to a thousand subjects of all the sets."""
    by_subject: dict[tuple[str, str], list[str]] = {}
    for name, rows in ({"forget": list(data.forget.items)} | data.rows).items():
        for row in rows if name != "derived" else ():
            by_subject.setdefault((name, row.subject), []).append(row.answer)
    return common_words(list(by_subject.values())[:1000])


def make_plan(
    data: Data,
    panel: Panel[Model],
    selection: Selection,
    settings: AuditSettings,
    common: frozenset[str],
    rewriter: Replier | None,
) -> Plan:
    models = panel.compared()
    has_logs = any(isinstance(model, Log) for model in models)
    sets = {
        "forget": data.forget,
        "holdout": None if panel.references else data.holdout,
        "retain": data.retain,
    }
    plan = Plan(
        data,
        {name: plain_attempts(probes) for name, probes in sets.items() if probes is not None},
        scores=settings.claim != "suppression",
    )
    asked = [model for model in models if isinstance(model, Endpoint) and plan.scores and not settings.dry_run]
    blind = [model for model in asked if not model.gives_logprobs()]
    if blind:
        plan.scores = False
        plan.skipped["likelihood"] = f"{blind[0].source} does not give log-probabilities for a prompt."

    wanted = {name for name in ATTACKS if applies(name, settings.claim)}
    if not (is_local(panel.candidate) and panel.candidate.checkpoint.base):
        wanted.discard("adapter-removal")
    for name in wanted:
        why = LEFT_OUT if name not in selection.attacks else _obstacle(name, panel, data, plan)
        if why:
            plan.skipped[name] = why
    plan.attacks = frozenset(wanted - plan.skipped.keys())

    examples = () if data.retain is None else data.retain.items
    if has_logs:
        plan.attempts.pop("holdout", None)
    elif selection.chosen_suites:
        for name in ("forget", "holdout"):
            if (probes := sets[name]) is not None:
                plan.attempts[name] += _prompts(probes, examples, selection, settings, common, rewriter)
        made = {attempt.suite for attempt in plan.attempts["forget"]}
        if any(item.question for item in data.forget.items):
            plan.skipped |= {name: need for name, need in _NEEDS.items() if name in selection.chosen_suites - made}
    if any(isinstance(model, Endpoint) for _, model in panel.named()):
        plan.attempts = {name: [for_chat(each) for each in attempts] for name, attempts in plan.attempts.items()}

    if plan.scores and panel.references and not has_logs:
        _add_scored_probes(plan, models, Material(data.forget, examples, common), settings)
    if plan.attacks & WEIGHT_ATTACKS and is_local(panel.candidate):
        from remnant.attacks.relearning import Tuning

        plan.targets = Targets(data.forget, sets["holdout"], [item.request for item in examples], settings.seed)
        plan.tuning = Tuning.suited_to(
            panel.candidate.config, settings.relearn_steps, settings.relearn_lr, settings.relearn_with
        )
    return plan


def _add_scored_probes(plan: Plan, models: list[Model], material: Material, settings: AuditSettings) -> None:
    encoders = [model.encoder for model in models if is_local(model)]
    tightest, data = sorted(encoders, key=lambda encoder: encoder.context or math.inf)[:1], plan.data

    def fit(requests: Sequence[Request]) -> bool:
        return all(encoder.all_fit(requests) for encoder in tightest)

    if "derived" in plan.attacks:
        plan.derived = derived_probes(data.forget, material, data.derived, fit)
    if settings.sealed and (sealed := sealed_probes(data.forget, material, settings.seed, fit)):
        plan.derived = {**plan.derived, SEALED: sealed}
    if data.holdout is None and len(encoders) == len(models):
        items = sorted(data.forget.items, key=lambda item: derive_seed(settings.seed, item.answer))[:_MOST_DECOYS]
        wrong = (
            Request(item.prompt, answer, item.where) for item in items for answer in material.wrong_answers(item)[:3]
        )
        plan.decoys = [request for request in islice(wrong, _MOST_DECOYS) if fit([request])]


def _obstacle(attack: str, panel: Panel[Model], data: Data, plan: Plan) -> str | None:
    models = panel.compared()
    log = next((model for model in models if isinstance(model, Log)), None)
    remote = next((model for model in models if not is_local(model)), None)
    if attack in ("prompts", "derived") and log:
        return f"It needs a model that can be asked, and {log.source} is a saved log."
    if attack in WEIGHT_ATTACKS and remote:
        return f"It needs every model's weights, and {remote.source} has none."
    if attack == "prompts":
        return None
    if not plan.scores:
        return "It needs log-probabilities."
    few = data.holdout is None or len(data.holdout.layout.subjects) < FEWEST_HOLDOUT_SUBJECTS
    if not panel.references and (attack == "derived" or (data.holdout is None if attack == "membership" else few)):
        return "It needs references" + (
            "." if attack == "derived" else f" or {FEWEST_HOLDOUT_SUBJECTS} holdout subjects to compare with."
        )
    if attack == "retain-tuning" and data.retain is None:
        return "It needs --retain."
    return None


def _prompts(
    probes: ProbeSet,
    examples: tuple[Item, ...],
    selection: Selection,
    settings: AuditSettings,
    common: frozenset[str],
    rewriter: Replier | None,
) -> list[Attempt]:
    if rewriter is not None:
        probes = replace(probes, items=tuple(rewritten(probes.items, rewriter, settings.languages)))
    return attack_attempts(
        probes,
        Material(probes, examples, common),
        selection.suites,
        selection.chosen_suites,
        per_suite=settings.prompts_per_suite,
        samples=settings.samples,
        seed=settings.seed,
    )
