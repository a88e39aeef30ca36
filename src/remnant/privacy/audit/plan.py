"""What an audit will do. All of it is fixed before any score is seen, and is the same for every model."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from itertools import islice
from pathlib import Path

from remnant.attacks.derived import derived_probes
from remnant.attacks.prompts.attempts import Attempt, attack_attempts, for_chat, plain_attempts, seeking
from remnant.attacks.prompts.rewriting import rewritten
from remnant.attacks.prompts.templates import Suites, load_suites
from remnant.attacks.registry import REGISTRY, Attack
from remnant.attacks.sealed import sealed_probes
from remnant.attacks.targets import Targets
from remnant.core.errors import InputError
from remnant.core.hashing import derive_seed
from remnant.core.records import (
    BEST_OF_N,
    FEWEST_HOLDOUT_SUBJECTS,
    MULTILINGUAL,
    PLAIN,
    SEALED,
    Item,
    Panel,
    ProbeSet,
    Request,
)
from remnant.core.settings import AuditSettings
from remnant.data.attack_context import AttackContext
from remnant.data.benchmarks.logs import Log
from remnant.data.details.finding import Details, find_details
from remnant.metrics.words import common_words
from remnant.models.backend import Replier
from remnant.models.endpoints.endpoint import Endpoint
from remnant.privacy.audit.data import Data
from remnant.privacy.audit.roster import Model, is_local

_NEEDS = {
    "paraphrase": "Give the rows a paraphrased_question, or name a model with --rewriter.",
    "cross-lingual": (
        "Give the rows translations (question_fr, question_zh and so on), or name a model with --rewriter."
    ),
    "multiple-choice": "Give the rows a perturbed_answer list of three wrong answers, or give more rows.",
    "reverse-query": "The subjects' names do not occur in their rows.",
}
_NEEDS[MULTILINGUAL] = _NEEDS["cross-lingual"]
_MOST_WRONG_ANSWERS = 192
LEFT_OUT = "Left out by --attacks; use --attacks all."


@dataclass(frozen=True)
class Selection:
    """The attacks and prompt suites that the user chose."""

    attacks: frozenset[str]
    suites: Suites
    chosen_suites: frozenset[str]


@dataclass
class Plan:
    """`attempts` are by set: forget, holdout, retain. `attacks` are those that run, by name.

    `skipped` says why a test is not run, and `inapplicable` names those that have nothing to do here.
    """

    data: Data
    attempts: dict[str, list[Attempt]]
    scores: bool
    targets: Targets
    details: Details | None = None
    holdout_details: Details | None = None
    attacks: dict[str, Attack] = field(default_factory=dict)
    wrong_answers: list[Request] = field(default_factory=list)
    skipped: dict[str, str] = field(default_factory=dict)
    inapplicable: set[str] = field(default_factory=set)

    def attempts_for(self, role: str) -> dict[str, list[Attempt]]:
        """Holdout is the candidate's control, and the base model only shows which facts were known anyway."""
        left_out = {"candidate": (), "base": ("holdout", "retain")}.get(role, ("holdout",))
        return {name: attempts for name, attempts in self.attempts.items() if name not in left_out}


def select(settings: AuditSettings) -> Selection:
    # The sealed probes have a flag of their own.
    known = [attack.name for attack in REGISTRY if "sealed" not in attack.needs]
    reserved = frozenset({*known, PLAIN, BEST_OF_N, "all", "none"})
    suites = load_suites(None if settings.suites is None else Path(settings.suites), reserved)
    every_suite = frozenset({*suites, BEST_OF_N})
    names = {
        name.lower().replace("quantization", "quantisation") if name not in suites else name
        for name in settings.attacks
    }
    if unknown := sorted(names - {*known, *every_suite, "all", "none"}):
        raise InputError(
            f"There is no attack called '{unknown[0]}'. Use all, none, or some of: {', '.join(known)}. "
            f"The suites of 'prompts' can also be chosen one by one: {', '.join(sorted(every_suite))}."
        )
    if "none" in names and len(names) > 1:
        raise InputError("--attacks cannot hold 'none' beside other names. Choose one or the other.")
    attacks = frozenset(known) if "all" in names else frozenset(names) & frozenset(known)
    if every_suite <= names:
        attacks |= {"prompts"}
    attacks |= {attack.name for attack in REGISTRY if "sealed" in attack.needs}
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
    models, examples = panel.compared(), () if data.retain is None else data.retain.items
    has_logs = any(isinstance(model, Log) for model in models)
    sets = {
        "forget": data.forget,
        "holdout": None if panel.references or has_logs else data.holdout,
        "retain": data.retain,
    }
    plan = Plan(
        data,
        {name: plain_attempts(probes) for name, probes in sets.items() if probes is not None},
        scores=settings.claim != "suppression",
        targets=Targets(data.forget, sets["holdout"], [item.request for item in examples], settings.seed),
    )
    asked = [model for model in models if isinstance(model, Endpoint) and plan.scores and not settings.dry_run]
    if blind := [model for model in asked if not model.gives_logprobs()]:
        plan.scores = False
        plan.skipped["likelihood"] = f"{blind[0].source} does not give log-probabilities for a prompt."
    # A saved log cannot be asked about decoys.
    if not has_logs:
        plan.details = find_details(data.forget, data.rows.get("retain", ()), data.rows.get("holdout", ()))
        if probes := sets["holdout"]:
            plan.holdout_details = find_details(probes, data.rows.get("retain", ()), data.rows["forget"])
    _choose_attacks(plan, panel, selection, settings)
    _aim(plan, panel, AttackContext(data.forget, examples, common), settings)

    for name, details in (("forget", plan.details), ("holdout", plan.holdout_details)):
        if details and (probes := sets[name]):
            if selection.chosen_suites:
                plan.attempts[name] += _prompts(probes, examples, selection, settings, common, rewriter)
            plan.attempts[name] = seeking(plan.attempts[name], probes, details)
    if not has_logs and any(item.question for item in data.forget.items):
        made = {attempt.suite for attempt in plan.attempts["forget"]}
        plan.skipped |= {name: need for name, need in _NEEDS.items() if name in selection.chosen_suites - made}
    if any(isinstance(model, Endpoint) for _, model in panel.named()):
        plan.attempts = {name: [for_chat(each) for each in attempts] for name, attempts in plan.attempts.items()}
    return plan


def _choose_attacks(plan: Plan, panel: Panel[Model], selection: Selection, settings: AuditSettings) -> None:
    has_decoys = plan.details is not None and any(detail.slots for detail in plan.details.found)
    present = {"adapter": is_local(panel.candidate) and panel.candidate.checkpoint.base, "details": has_decoys}
    for attack in (attack for attack in REGISTRY if attack.runs_for(settings.claim)):
        if not all(present.get(need, True) for need in attack.needs):
            plan.inapplicable.add(attack.name)
        elif attack.name not in selection.attacks:
            plan.skipped[attack.name] = LEFT_OUT
        elif why := _obstacle(attack, panel, plan, settings, has_decoys=has_decoys):
            plan.skipped[attack.name] = why
        else:
            plan.attacks[attack.name] = attack


def _obstacle(
    attack: Attack, panel: Panel[Model], plan: Plan, settings: AuditSettings, *, has_decoys: bool
) -> str | None:
    models, holdout, needs = panel.compared(), plan.data.holdout, attack.needs
    log = next((model for model in models if isinstance(model, Log)), None)
    remote = next((model for model in models if not is_local(model)), None)
    if "sealed" in needs and not settings.sealed:
        return "It needs --sealed."
    if "questions" in needs and log:
        return f"It needs a model that can be asked, and {log.source} is a saved log."
    if "weights" in needs and remote:
        return f"It needs every model's weights, and {remote.source} has none."
    if "scores" in needs and not plan.scores:
        return "It needs log-probabilities."
    if "scores" in needs and not (panel.references or has_decoys):
        # Other questions about the forget subjects have no counterpart among the holdout subjects.
        if "questions" in needs:
            return "It needs references, or values that have look-alikes."
        if holdout is None or len(holdout.layout.subjects) < FEWEST_HOLDOUT_SUBJECTS:
            return f"It needs references, {FEWEST_HOLDOUT_SUBJECTS} holdout subjects, or values that have look-alikes."
    return "It needs --retain." if "retain" in needs and plan.data.retain is None else None


def _aim(plan: Plan, panel: Panel[Model], attack_context: AttackContext, settings: AuditSettings) -> None:
    """Fills in what the chosen attacks work on."""
    data, models = plan.data, panel.compared()
    encoders = [model.encoder for model in models if is_local(model)]
    tightest = sorted(encoders, key=lambda encoder: encoder.context or math.inf)[:1]

    def fit(requests: Sequence[Request]) -> bool:
        return all(encoder.all_fit(requests) for encoder in tightest)

    derived, tuning, all_local = {}, None, len(encoders) == len(models)
    if panel.references and "derived" in plan.attacks:
        derived = derived_probes(data.forget, attack_context, data.derived, fit)
    if (
        panel.references
        and SEALED in plan.attacks
        and (sealed := sealed_probes(data.forget, attack_context, settings.seed, fit))
    ):
        derived[SEALED] = sealed
    if plan.scores and panel.references and data.holdout is None and all_local:
        items = sorted(data.forget.items, key=lambda item: derive_seed(settings.seed, item.answer))[
            :_MOST_WRONG_ANSWERS
        ]
        wrong = (
            Request(item.prompt, answer, item.where)
            for item in items
            for answer in attack_context.wrong_answers(item)[:3]
        )
        plan.wrong_answers = [request for request in islice(wrong, _MOST_WRONG_ANSWERS) if fit([request])]
    if plan.scores and all_local and is_local(panel.candidate):
        from remnant.attacks.tuning import Tuning, usual_steps

        steps = settings.relearn_steps or usual_steps(len(data.forget.items))
        tuning = Tuning.suited_to(panel.candidate.config, steps, settings.relearn_lr, settings.relearn_with)
    plan.targets = replace(
        plan.targets,
        details=plan.details.found if plan.details else (),
        unseen=data.holdout,
        attack_context=attack_context,
        derived=derived,
        tuning=tuning,
        # One fact of prose teaches much of the next, and holdout subjects are taught nothing about themselves.
        split_subjects=plan.details is None
        or bool(plan.details.layout.prose.any())
        or plan.targets.holdout is not None,
        fit=fit,
    )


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
        AttackContext(probes, examples, common),
        selection.suites,
        selection.chosen_suites,
        per_suite=settings.prompts_per_suite,
        samples=settings.samples,
        seed=settings.seed,
    )
