"""From what the user gave to every setting of a run: their own first, then the preset's, then the defaults."""

import math
import re
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

from remnant.core.errors import InputError
from remnant.core.own_code import Function, code_hash, name_of
from remnant.models.local.blocks import blocks, check_blocks, depth
from remnant.settings.research import UnlearningOptions, UnlearnSettings
from remnant.settings.shared import TuningSettings
from remnant.training.loop import lora_rate, usual_rate, width
from remnant.training.trainable import chosen_weights
from remnant.training.unlearning import own
from remnant.training.unlearning.methods import METHODS, OTHER_NAMES, RETAIN_TERMS, WRAPPERS, Method, Objective, Term
from remnant.training.unlearning.presets import preset_for, published

_RMU_BLOCK = 7
_USUAL_TEACHER = "gd"
_MOST_DIRECTIONS = 512
# The least and the most that these options can be.
_RANGES = {
    "alternatives": (1, 100),
    "alpha": (0, 1),
    "distil_epochs": (1, math.inf),
    **dict.fromkeys(("distil_lr", "directions", "adversary_lr"), (0, math.inf)),
}
# The settings that UNDO's distillation shares with its teacher's run.
_SHARED_WITH_THE_TEACHER = {*TuningSettings.model_fields, "model", "forget", "retain", "batch_size", "overwrite", "out"}
# What remnant does around a procedure. Every other setting of unlearning is the procedure's to take or to lack.
_AROUND_A_PROCEDURE = {*TuningSettings.model_fields, "retain", "options", "layers", "weights"}
_AROUND_A_PROCEDURE |= {"corpus", "corpus_size", "corpus_tokens"}


@dataclass(frozen=True)
class Recipe:
    """A method, with `settings` in which nothing that it needs is None.

    `warmup_epochs` is a preset's warm-up, unless the settings give steps. `code` is the hash of a user's functions.
    `teacher` is the run that makes the model to distil.
    """

    name: str
    method: Method
    settings: UnlearnSettings
    warmup_epochs: float = 0.0
    code: str | None = None
    teacher: "Recipe | None" = None

    @property
    def recorded(self) -> dict[str, Any]:
        """All that decides the model, other than its start and its rows."""
        irrelevant = {"model", "forget", "retain", "out", "overwrite", "corpus", "beta", "device", "batch_tokens"}
        irrelevant |= {"trust_remote_code", "allow_pickle", "tokenizer", "gradient_checkpointing", "fsdp", "teacher"}
        # Records that were made without this setting stay equal.
        irrelevant |= set() if self.settings.weights else {"weights"}
        teacher = {"teacher": self.teacher.recorded} if self.teacher else {}
        return {"method": self.name, "code": self.code} | self.settings.model_dump(exclude=irrelevant) | teacher

    @property
    def retain_term(self) -> Term | None:
        term = self.settings.retain_term
        return Term(term, self.settings.mean_over == "rows") if callable(term) else RETAIN_TERMS.get(term)

    @property
    def own_functions(self) -> list[Function]:
        own = [] if self.name in METHODS else [self.method.forget.objective]
        return (
            own
            + [self.settings.retain_term] * callable(self.settings.retain_term)
            + (self.teacher.own_functions if self.teacher else [])
        )

    @property
    def reads_retain(self) -> bool:
        return bool(self.teacher or self.retain_term or own.reads_retain(self.method.forget.objective))


def method_name(method: str | Objective) -> str:
    if callable(method):
        return f"own: {name_of(method)}"
    plain = re.sub(r"[\s_-]", "", str(method).lower())
    name = OTHER_NAMES.get(plain, plain)
    if name not in (*METHODS, *WRAPPERS):
        raise InputError(
            "There is no method called '{}'. Use one of: {}; or your own, as module:function.",
            method,
            ", ".join((*METHODS, *WRAPPERS)),
        )
    return name


def checked_recipe(settings: UnlearnSettings, config: Any, outline: Callable[[], Any]) -> Recipe:
    """`outline` makes the model's layers without weights, in which a pattern that matches nothing is found early."""
    recipe = resolve(settings.method, settings, config)
    if pattern := (recipe.teacher or recipe).settings.weights:
        module = outline()
        chosen_weights(module, [blocks(module)[number] for number in settings.layers] or [module], pattern)
    return recipe


def resolve(given: str | Objective, settings: UnlearnSettings, config: Any) -> Recipe:
    is_undo = method_name(given) == "undo"
    if settings.teacher and not is_undo:
        raise InputError("--teacher is for undo. Leave it out.")
    recipe = _with_teacher(settings, config) if is_undo else _resolve(given, settings, config)
    return replace(recipe, code=code_hash(*recipe.own_functions)) if recipe.own_functions else recipe


def _with_teacher(settings: UnlearnSettings, config: Any) -> Recipe:
    """The user's settings are for the teacher, apart from UNDO's own options."""
    name = method_name(settings.teacher or _USUAL_TEACHER)
    if name not in METHODS or METHODS[name].options:
        plain = (each for each, method in METHODS.items() if not method.options)
        raise InputError("{} cannot be undo's teacher. Give --teacher one of: {}.", name, ", ".join(plain))
    of_undo = {key: each for key, each in settings.options.items() if key in METHODS["undo"].options}
    shared = {name: getattr(settings, name) for name in _SHARED_WITH_THE_TEACHER}
    recipe = _resolve("undo", UnlearnSettings(**shared, options=of_undo), config)
    options = recipe.settings.options
    rates = {"epochs": int(options["distil_epochs"]), "lr": options["distil_lr"] or usual_rate(config)}
    rest = {key: each for key, each in settings.options.items() if key not in of_undo}
    teacher = _resolve(name, settings.model_copy(update={"options": rest}), config)
    return replace(recipe, settings=recipe.settings.model_copy(update=rates), teacher=teacher)


def _resolve(given: str | Objective, settings: UnlearnSettings, config: Any) -> Recipe:
    name = method_name(given)
    if settings.mean_over and not (callable(given) or callable(settings.retain_term)):
        raise InputError("mean_over is for an objective of your own; {} has its own way. Leave it out.", name)
    method = _own_method(given, settings) if callable(given) else METHODS[name]
    check_blocks(settings.layers, config, "--layers", settings.model)
    values: dict[str, Any] = {
        "lr": lora_rate(config) if settings.lora else min(1e-3, usual_rate(config)),
        "epochs": 10,
        "batch_size": 16,
        "weight_decay": 0.0,
        "schedule": "tenth",
        "retain_term": method.retain if settings.retain else "none",
        "forget_weight": method.forget_weight,
        "retain_weight": 1.0,
        "block": min(_RMU_BLOCK, (depth(config) - 1) // 2),
    }
    values |= published(preset_for(settings.preset, len(set(settings.targets))), name, settings) | dict(method.defaults)
    warmup_epochs, options = values.pop("warmup_epochs", 0.0), values.pop("options", {})
    values |= {key: chosen for key in values if (chosen := getattr(settings, key)) not in (None, [])}
    check_blocks([values["block"]], config, "--block", settings.model)
    handed_on = UnlearningOptions.model_fields.keys() - _AROUND_A_PROCEDURE if method.is_procedure else {"beta"}
    options |= settings.options | {key: each for key, each in settings.given.items() if key in handed_on}
    values["options"] = _options(name, method, options)
    if name == "repselect":
        # The published 512 are a quarter of that model's width. With nearly all of them, no step would be left.
        directions = values["options"]["directions"] or min(_MOST_DIRECTIONS, width(config) // 4)
        values["options"]["directions"] = max(1, directions)
    resolved = settings.model_copy(update=values)
    _check(name, method, resolved)
    return Recipe(name, method, resolved, warmup_epochs)


def _own_method(function: Function, settings: UnlearnSettings) -> Method:
    """A function that is given the retain rows looks after them itself."""
    is_procedure = own.is_procedure(function)
    return Method(
        Term(function, settings.mean_over == "rows"),
        "none" if is_procedure or own.reads_retain(function) else "likelihood",
        needs_retain=own.needs_retain(function),
        is_procedure=is_procedure,
    )


def _options(name: str, method: Method, given: dict[str, Any]) -> dict[str, Any]:
    """The objective's keyword arguments. A user's own function keeps its defaults to itself, and takes any type."""
    own.check_options(name, method.forget.objective, given, method.options)
    if name not in METHODS:
        return given
    try:
        given = {key: float(each) for key, each in given.items()}
    except (ValueError, TypeError):
        raise InputError("Each option of {} must be a number.", name) from None
    for key in sorted(given.keys() & method.options.keys()):
        if not _RANGES[key][0] <= given[key] <= _RANGES[key][1]:
            raise InputError("{}'s option '{}' must be from {} to {}.", name, key, _RANGES[key][0], _RANGES[key][1])
    if name in ("npo", "dpo", "altpo", "simnpo") and given.get("beta", 1) <= 0:
        raise InputError("{} divides by beta, so it must be above 0.", name)
    return own.options_of(method.forget.objective) | dict(method.options) | given


def _check(name: str, method: Method, settings: UnlearnSettings) -> None:
    if not settings.retain:
        if method.needs_retain or settings.retain_term != "none":
            raise InputError("{} needs rows to keep. Give --retain.", name)
        if settings.stop_below:
            raise InputError("--stop-below watches the retain rows. Give --retain.")
    if name in ("undo", "repselect") and settings.lora:
        raise InputError("{} changes the weights themselves. Leave out --lora.", name)
    if settings.weights and settings.lora:
        raise InputError("--weights chooses among the model's own weights. For an adapter, give --lora-modules.")
    if name == "repselect":
        unused = ("weights", "fsdp", "save_every", "retain_term", "accumulation", "temperature", "select")
        plain = UnlearnSettings(model=settings.model, out=settings.out, retain_term="none")
        if odd := [key for key in unused if getattr(settings, key) != getattr(plain, key)]:
            raise InputError("repselect takes one gradient, and no --{}. Leave it out.", odd[0].replace("_", "-"))
    if method.dual and settings.retain_term == "none":
        raise InputError("{} keeps its retain term under a limit, so it needs one. Leave out --retain-term none.", name)
    if settings.retain_limit is not None and not method.dual:
        raise InputError("--retain-limit is for pdu. Leave it out.")
    if name == "rmu" and settings.layers and min(settings.layers) > (settings.block or 0):
        raise InputError(
            "rmu steers block {}, which later blocks cannot change. Mend --layers or --block.", settings.block
        )
