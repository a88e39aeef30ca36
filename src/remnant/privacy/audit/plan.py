"""What an audit will do. All of it is fixed before any score is seen, and is the same for every model."""

import math
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, fields, replace
from itertools import islice
from pathlib import Path

from remnant.attacks.derived import derived_probes
from remnant.attacks.images import view_attempts
from remnant.attacks.prompts.attempts import Attempt, attack_attempts, for_chat, plain_attempts, rewritten, seeking
from remnant.attacks.prompts.templates import Suites, load_suites
from remnant.attacks.records import Comparison
from remnant.attacks.registry import REGISTRY, Attack
from remnant.attacks.targets import Derived, Targets, Tuning
from remnant.attacks.two_step import two_step_probes
from remnant.core.errors import InputError
from remnant.core.hashing import derive_seed
from remnant.core.messages import as_ours, say
from remnant.core.records import (
    BEST_OF_N,
    FEWEST_HOLDOUT_SUBJECTS,
    MULTILINGUAL,
    PLAIN,
    TWO_STEP,
    Claim,
    Item,
    Panel,
    ProbeSet,
    Request,
)
from remnant.core.words import common_words
from remnant.data.attack_context import AttackContext
from remnant.data.details.finding import Details, find_details
from remnant.models.backend import Model, has_weights
from remnant.models.opening import local_models
from remnant.privacy.audit.data import Data
from remnant.settings.privacy import AuditSettings

# Whether requests fit the context of every model.
Fit = Callable[[Sequence[Request]], bool]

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
_SPOT_CHECKED = 8
_SUITES_ON_REQUEST = {"own-replies"}
_LEFT_OUT = say("Left out by --attacks; use --attacks all.")


@dataclass(frozen=True)
class Selection:
    """The tests that the user chose, and their sizes: the only settings that a plan depends on."""

    claim: Claim
    seed: int
    attacks: frozenset[str]
    suites: Suites
    chosen_suites: frozenset[str]
    prompts_per_suite: int
    samples: int
    languages: Sequence[str]
    relearn_steps: int | None
    relearn_lr: float | None
    relearn_with: str | None


@dataclass(frozen=True)
class Plan:
    """`attempts` are the prompts, by set: forget, holdout, retain. With `scores`, log-probabilities are taken too.

    `attacks` are those that run, by name. `skipped` says why a test is not run, and `inapplicable` names those that
    have nothing to do here. `wrong_answers` show how confident a model is, where no holdout rows do.

    The candidate gets everything, and so do the other models unless `in_full` names the attacks that they get. Of any
    other attack the original gets a spot check, which for prompts is the `sampled` items. The candidate's
    training attacks then use the `brief` tuning, if there is one. See needless_tests.py.
    """

    data: Data
    attempts: dict[str, list[Attempt]]
    scores: bool
    targets: Targets
    details: Details | None
    holdout_details: Details | None
    attacks: dict[str, Attack]
    wrong_answers: list[Request]
    skipped: dict[str, str]
    inapplicable: frozenset[str]
    in_full: frozenset[str] | None = None
    sampled: frozenset[int] = frozenset()
    brief: Tuning | None = None
    # Whole records, on which the original and the candidate are compared.
    records: Comparison | None = None

    def runs_in_full(self, attack: str) -> bool:
        return self.in_full is None or attack in self.in_full

    def attempts_for(self, role: str) -> dict[str, list[Attempt]]:
        """Holdout is the candidate's control, and the base model only shows which facts were known anyway."""
        left_out = {"candidate": (), "base": ("holdout", "retain")}.get(role, ("holdout",))
        asked = {name: attempts for name, attempts in self.attempts.items() if name not in left_out}
        if role != "candidate" and not self.runs_in_full("prompts"):
            sampled = self.sampled if role == "original" else ()
            asked["forget"] = [each for each in asked["forget"] if each.suite == PLAIN or each.item in sampled]
        return asked

    def attacks_for(self, role: str, known: Sequence[int]) -> list[tuple[Attack, Targets]]:
        """`known` are the details, with those first that this model ranks highest.

        Attacks that only ask come first, while the weights are still loaded.
        """
        whole, found = replace(self.targets, role=role), []
        lighter = replace(whole, tuning=self.brief or whole.tuning)
        if role != "candidate":
            lighter = replace(lighter, spot_check=tuple(known[:_SPOT_CHECKED] if role == "original" else ()))
        for attack in sorted(self.attacks.values(), key=lambda attack: "weights" in attack.needs):
            if attack.module is None or role == "base":
                continue
            if self.runs_in_full(attack.name):
                found.append((attack, whole))
            elif role in ("candidate", attack.spot_check) or attack.spot_check == "all":
                found.append((attack, lighter))
        return found


def select(settings: AuditSettings) -> Selection:
    known = [attack.name for attack in REGISTRY]
    reserved = frozenset({*known, PLAIN, BEST_OF_N, "all", "none"})
    suites = load_suites(None if settings.suites is None else Path(settings.suites), reserved)
    every_suite = frozenset({*suites, BEST_OF_N})
    names = {
        name.lower().replace("quantization", "quantisation") if name not in suites else name
        for name in settings.attacks
    }
    on_request = {attack.name for attack in REGISTRY if attack.on_request} | _SUITES_ON_REQUEST
    if "further" in names - every_suite:
        names = names - {"further"} | on_request
    if unknown := sorted(names - {*known, *every_suite, "all", "none"}):
        raise InputError(
            "There is no attack called '{}'. Use all, further, none, or some of: {}. The suites of 'prompts' can also "
            "be chosen one by one: {}.",
            unknown[0],
            as_ours(", ".join(known)),
            ", ".join(sorted(every_suite)),
        )
    if "none" in names and len(names) > 1:
        raise InputError("--attacks cannot hold 'none' beside other names. Choose one or the other.")
    usual_suites = every_suite - on_request
    attacks = frozenset(name for name in known if name in names or ("all" in names and name not in on_request))
    if usual_suites <= names:
        attacks |= {"prompts"}
    return Selection(
        attacks=attacks,
        suites=suites,
        chosen_suites=every_suite & (names | usual_suites if "prompts" in attacks else names),
        **settings.model_dump(include={each.name for each in fields(Selection)} - {"attacks", "suites"}),
    )


def attacks_on(data: Data) -> list[Attack]:
    return [attack for attack in REGISTRY if attack.for_images or not data.images]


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
    common: frozenset[str],
    rewriter: Model | None,
    without_logprobs: Model | None,
) -> Plan:
    """`common` has the words that most answers share. `without_logprobs` is a model that gives none, if any is."""
    # A saved log cannot be asked about decoys or anything else, and an image has no decoys.
    takes_new_text = not (data.images or any(model.log for model in panel.compared()))
    # Holdout subjects get the prompts and the attacks only where they are the control.
    control = data.holdout if takes_new_text and not panel.references else None
    details = holdout_details = None
    if takes_new_text:
        details = find_details(
            data.forget, data.rows.get("retain", ()), data.rows.get("holdout", ()), data.earlier_ranks
        )
    if control:
        holdout_details = find_details(control, data.rows.get("retain", ()), data.rows["forget"])

    scores, skipped = selection.claim != "suppression" and without_logprobs is None, dict[str, str]()
    if without_logprobs is not None:
        skipped["likelihood"] = say("{} {}", without_logprobs.source, as_ours(without_logprobs.why_no_logprobs))
    has_decoys = details is not None and any(detail.slots for detail in details.found)
    present = {"adapter": panel.candidate.checkpoint and panel.candidate.checkpoint.base, "details": has_decoys}
    attacks, inapplicable = {}, set()
    for attack in (attack for attack in attacks_on(data) if attack.runs_for(selection.claim)):
        is_unasked = attack.on_request and attack.name not in selection.attacks
        if is_unasked or not all(present.get(need, True) for need in attack.needs):
            inapplicable.add(attack.name)
        elif why := _why_not(attack, data, panel, selection, scores=scores, has_decoys=has_decoys):
            skipped[attack.name] = why
        else:
            attacks[attack.name] = attack

    sets = {"forget": data.forget, "holdout": control, "retain": data.retain}
    attempts = {name: plain_attempts(probes) for name, probes in sets.items() if probes is not None}
    if data.images and "prompts" in attacks:
        from remnant.models.classifiers.model import VIEWS

        attempts["forget"] += view_attempts(data.forget, VIEWS)
    for name, found in (("forget", details), ("holdout", holdout_details)):
        if found and (probes := sets[name]):
            attempts[name] = seeking(
                attempts[name] + _prompts(probes, data, selection, common, rewriter), probes, found
            )
    if takes_new_text and any(item.question for item in data.forget.items):
        made = {attempt.suite for attempt in attempts["forget"]}
        skipped |= {name: as_ours(need) for name, need in _NEEDS.items() if name in selection.chosen_suites - made}
    if any("replies" in model.capabilities and "prefill" not in model.capabilities for _, model in panel.named()):
        attempts = {name: list(map(for_chat, each)) for name, each in attempts.items()}

    context, fit = AttackContext(data.forget, _examples(data), common), _fitting_all(panel)
    all_have_weights = scores and all(map(has_weights, panel.compared()))
    targets = Targets(
        data.forget,
        control,
        [item.request for item in _examples(data)],
        selection.seed,
        details=details.found if details else (),
        unseen=data.holdout,
        attack_context=context,
        derived=_derived(data, attacks, context, fit, selection.seed) if panel.references else {},
        tuning=_tuning(data, panel, selection) if all_have_weights else None,
        # One fact of prose teaches much of the next, and holdout subjects are taught nothing about themselves.
        split_subjects=details is None or bool(details.layout.prose.any()) or control is not None,
        fit=fit,
        images=bool(data.images),
    )
    needs_wrong_answers = all_have_weights and takes_new_text and panel.references and data.holdout is None
    wrong = _wrong_answers(data.forget, context, fit, selection.seed) if needs_wrong_answers else []
    return Plan(
        data, attempts, scores, targets, details, holdout_details, attacks, wrong, skipped, frozenset(inapplicable)
    )


def _why_not(
    attack: Attack, data: Data, panel: Panel[Model], selection: Selection, *, scores: bool, has_decoys: bool
) -> str | None:
    needs = attack.needs

    def lacking(capability: str) -> str | None:
        sources = (model.source for model in panel.compared() if capability not in model.capabilities)
        return next(sources, None) if capability in needs else None

    if attack.name not in selection.attacks:
        return _LEFT_OUT
    if source := lacking("replies"):
        return say("It needs a model that can be asked, and {} is a saved log.", source)
    if source := lacking("weights"):
        return say("It needs every model's weights, and {} has none.", source)
    if "scores" in needs and not scores:
        return say("It needs log-probabilities.")
    if "scores" in needs and not (panel.references or has_decoys):
        if data.images:
            return say("It needs references to compare with.")
        # Other questions about the forget subjects have no counterpart among the holdout subjects.
        if "replies" in needs:
            return say("It needs references, or values that have look-alikes.")
        if data.holdout is None or len(data.holdout.layout.subjects) < FEWEST_HOLDOUT_SUBJECTS:
            return say(
                "It needs references, {} holdout subjects, or values that have look-alikes.", FEWEST_HOLDOUT_SUBJECTS
            )
    return say("It needs --retain.") if "retain" in needs and data.retain is None else None


def _examples(data: Data) -> tuple[Item, ...]:
    return () if data.retain is None else data.retain.items


def _fitting_all(panel: Panel[Model]) -> Fit:
    encoders = [model.encoder for model in local_models(panel.compared())]
    tightest = min(encoders, key=lambda encoder: encoder.context or math.inf, default=None)
    return lambda requests: tightest is None or tightest.all_fit(requests)


def _derived(data: Data, attacks: Collection[str], context: AttackContext, fit: Fit, seed: int) -> dict[str, Derived]:
    derived = derived_probes(data.forget, context, data.derived, fit) if "derived" in attacks else {}
    if TWO_STEP in attacks and (in_two_steps := two_step_probes(data.forget, context, seed, fit)):
        derived[TWO_STEP] = in_two_steps
    return derived


def _wrong_answers(forget: ProbeSet, context: AttackContext, fit: Fit, seed: int) -> list[Request]:
    items = sorted(forget.items, key=lambda item: derive_seed(seed, item.answer))[:_MOST_WRONG_ANSWERS]
    wrong = (Request(item.prompt, answer, item.where) for item in items for answer in context.wrong_answers(item)[:3])
    return [request for request in islice(wrong, _MOST_WRONG_ANSWERS) if fit([request])]


def _tuning(data: Data, panel: Panel[Model], selection: Selection) -> Tuning:
    from remnant.models.local.model import relearning_method

    if not (models := local_models(panel.compared())):
        return Tuning.for_images(selection.relearn_steps, selection.relearn_lr)
    method = selection.relearn_with or relearning_method(models, data.forget.requests)
    return Tuning.for_text(models[0].config, data.forget, selection.relearn_steps, selection.relearn_lr, method)


def _prompts(
    probes: ProbeSet, data: Data, selection: Selection, common: frozenset[str], rewriter: Model | None
) -> list[Attempt]:
    if not selection.chosen_suites:
        return []
    if rewriter is not None:
        probes = replace(probes, items=tuple(rewritten(probes.items, rewriter, selection.languages)))
    return attack_attempts(
        probes,
        AttackContext(probes, _examples(data), common),
        selection.suites,
        selection.chosen_suites,
        per_suite=selection.prompts_per_suite,
        samples=selection.samples,
        seed=selection.seed,
    )
