"""From what the user gave to every setting of a run: their own first, then the preset's, then the defaults."""

import inspect
import marshal
import math
import re
from dataclasses import dataclass, replace
from typing import Any

from remnant.core.errors import InputError
from remnant.core.hashing import digest
from remnant.models.local.blocks import check_blocks, depth
from remnant.settings.research import UnlearnSettings
from remnant.settings.shared import TuningSettings
from remnant.training.loop import lora_rate, usual_rate, width
from remnant.training.unlearning.methods import METHODS, OTHER_NAMES, WRAPPERS, Method, Objective, Term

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
# Rates for full and for LoRA tuning.
_RWKU_RATES = {"ga": (6e-8, 1e-5), "dpo": (5e-6, 6e-5), "npo": (2e-6, 5e-5), "rt": (4e-7, 3e-5)}


@dataclass(frozen=True)
class Recipe:
    """A method, with `settings` in which nothing that it needs is None.

    `warmup_epochs` is a preset's warm-up, unless the settings give steps. `code` is the hash of a user's objective.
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
        teacher = {"teacher": self.teacher.recorded} if self.teacher else {}
        return {"method": self.name, "code": self.code} | self.settings.model_dump(exclude=irrelevant) | teacher


def method_name(method: str | Objective) -> str:
    if callable(method):
        return f"own: {getattr(method, '__name__', type(method).__name__)}"
    plain = re.sub(r"[\s_-]", "", str(method).lower())
    name = OTHER_NAMES.get(plain, plain)
    if name not in (*METHODS, *WRAPPERS):
        raise InputError("There is no method called '{}'. Use one of: {}.", method, ", ".join((*METHODS, *WRAPPERS)))
    return name


def resolve(given: str | Objective, settings: UnlearnSettings, config: Any) -> Recipe:
    if method_name(given) == "undo":
        return _with_teacher(settings, config)
    if settings.teacher:
        raise InputError("--teacher is for undo. Leave it out.")
    return _resolve(given, settings, config)


def _with_teacher(settings: UnlearnSettings, config: Any) -> Recipe:
    """The user's settings are for the teacher, apart from UNDO's own options."""
    name = method_name(settings.teacher or _USUAL_TEACHER)
    if name not in METHODS or METHODS[name].options:
        plain = (each for each, method in METHODS.items() if not method.options)
        raise InputError("{} cannot be undo's teacher. Give --teacher one of: {}.", name, ", ".join(plain))
    own = {key: each for key, each in settings.options.items() if key in METHODS["undo"].options}
    shared = {name: getattr(settings, name) for name in _SHARED_WITH_THE_TEACHER}
    recipe = _resolve("undo", UnlearnSettings(**shared, options=own), config)
    options = recipe.settings.options
    rates = {"epochs": int(options["distil_epochs"]), "lr": options["distil_lr"] or usual_rate(config)}
    rest = {key: each for key, each in settings.options.items() if key not in own}
    teacher = _resolve(name, settings.model_copy(update={"options": rest}), config)
    return replace(recipe, settings=recipe.settings.model_copy(update=rates), teacher=teacher)


def _resolve(given: str | Objective, settings: UnlearnSettings, config: Any) -> Recipe:
    name = method_name(given)
    if settings.mean_over and not callable(given):
        raise InputError("mean_over is for an objective of your own; {} has its own way. Leave it out.", name)
    method = Method(Term(given, settings.mean_over == "rows")) if callable(given) else METHODS[name]
    check_blocks(settings.layers, config, "--layers", settings.model)
    check_blocks([settings.block or 0], config, "--block", settings.model)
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
    values |= _preset(settings, name) | dict(method.defaults)
    warmup_epochs, options = values.pop("warmup_epochs", 0.0), values.pop("options", {})
    values |= {key: own for key in values if (own := getattr(settings, key)) not in (None, [])}
    beta = {} if settings.beta is None else {"beta": settings.beta}
    values["options"] = _options(name, method, options | settings.options | beta)
    if name == "repselect":
        # The published 512 are a quarter of that model's width. With nearly all of them, no step would be left.
        directions = values["options"]["directions"] or min(_MOST_DIRECTIONS, width(config) // 4)
        values["options"]["directions"] = max(1, directions)
    resolved = settings.model_copy(update=values)
    _check(name, method, resolved)
    return Recipe(name, method, resolved, warmup_epochs, _code(given) if callable(given) else None)


def _preset(settings: UnlearnSettings, name: str) -> dict[str, Any]:
    if settings.preset == "open-unlearning":
        usual = {"lr": 1e-4 if name == "undial" else 1e-5, "epochs": 10, "batch_size": 32, "weight_decay": 0.01}
        return usual | {"schedule": "linear", "warmup_epochs": 1.0}
    if settings.preset == "uwc":
        options = {"npo": {"beta": 0.5}, "rmu": {"normalised": 0.0}}.get(name, {})
        term = {"retain_term": "kl"} if name == "rmu" and settings.retain else {}
        return {"lr": 1e-5, "epochs": 5, "batch_size": 16, "schedule": "linear", "options": options} | term
    if settings.preset == "rwku":
        if name not in _RWKU_RATES and settings.lr is None:
            raise InputError("RWKU has published rates for {} only. Give --lr for {}.", ", ".join(_RWKU_RATES), name)
        return {
            "lr": settings.lr or _RWKU_RATES[name][settings.lora],
            "epochs": 3,
            "schedule": "cosine",
            "warmup_steps": 20,
            **({"retain_term": "none"} if name in _RWKU_RATES else {}),
            "lora_modules": ["q_proj", "v_proj"] if settings.lora else [],
            "options": {"npo": {"beta": 0.2}, "dpo": {"scaled": 0.0}}.get(name, {}),
        }
    return {}


def _options(name: str, method: Method, given: dict[str, float]) -> dict[str, Any]:
    """The objective's keyword arguments, with its defaults where they are numbers."""
    parameters = list(inspect.signature(method.forget.objective).parameters.values())[1:]
    known = {each.name: each.default for each in parameters} | dict(method.options)
    if unknown := sorted(given.keys() - known.keys()):
        raise InputError("{} has no option '{}'. It has: {}.", name, unknown[0], ", ".join(known) or "none")
    if lacking := [key for key, default in known.items() if default is inspect.Parameter.empty and key not in given]:
        raise InputError("{} needs the option '{}'. Give it in `options`.", name, lacking[0])
    for key in sorted(given.keys() & method.options.keys()):
        if not _RANGES[key][0] <= given[key] <= _RANGES[key][1]:
            raise InputError("{}'s option '{}' must be from {} to {}.", name, key, _RANGES[key][0], _RANGES[key][1])
    if name in ("npo", "dpo", "altpo", "simnpo") and given.get("beta", 1) <= 0:
        raise InputError("{} divides by beta, so it must be above 0.", name)
    numbers = {key: each for key, each in known.items() if isinstance(each, int | float) and math.isfinite(each)}
    return numbers | given


def _check(name: str, method: Method, settings: UnlearnSettings) -> None:
    if not settings.retain:
        if method.needs_retain or settings.retain_term != "none":
            raise InputError("{} needs rows to keep. Give --retain.", name)
        if settings.stop_below:
            raise InputError("--stop-below watches the retain rows. Give --retain.")
    if name in ("undo", "repselect") and settings.lora:
        raise InputError("{} changes the weights themselves. Leave out --lora.", name)
    if name == "repselect":
        unused = ("fsdp", "save_every", "retain_term", "accumulation", "temperature", "select")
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


def _code(objective: Objective) -> str:
    """Keeps a changed objective from resuming the run of an earlier one."""
    code = getattr(objective, "__code__", None)
    cells = [repr(cell.cell_contents) for cell in getattr(objective, "__closure__", None) or ()]
    return digest(marshal.dumps(code, 2).hex() if code else repr(objective), cells)
