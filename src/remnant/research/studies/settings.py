"""The study file, validated, and the grids and forget sets that it describes."""

import math
import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import product
from pathlib import Path
from typing import Annotated, Any, ClassVar, Literal

from pydantic import AfterValidator, BeforeValidator, Field, PlainSerializer, StrictBool, model_validator

from remnant.core.errors import InputError, listing
from remnant.core.hashing import derive_seed
from remnant.core.own_code import Function, function_or_name, name_of, names_a_function, with_names
from remnant.core.records import Claim
from remnant.core.results.research import HONEST, MISINFORMED, ORIGINAL, PARAPHRASED, RETRAIN
from remnant.data.benchmarks.registry import BenchmarkName
from remnant.research.benchmarks.compatibility import Tool
from remnant.settings.base import AnyModel, Count, Name, Names, Rate, Settings, Share, Weight, as_names, validated
from remnant.settings.files import read_yaml
from remnant.settings.research import Tau
from remnant.settings.shared import RuntimeSettings, TaskSettings
from remnant.verdict.stats.study import USUAL_PRECISION

_LARGEST_GRID = 10_000
_RWKU_FIGURES = ["forget_all", "forget_level1", "forget_level2", "forget_level3", "neighbor_all"]
_ON_OR_OFF = BeforeValidator(lambda value: {} if value is True else None if value is False else value)


def _as_seeds(value: object) -> object:
    return list(range(min(value, 10**5))) if isinstance(value, int) and not isinstance(value, bool) else value


def _distinct(seeds: list[int]) -> list[int]:
    if len(set(seeds)) < len(seeds):
        raise ValueError("a seed is there twice")
    return seeds


Seeds = Annotated[
    list[Annotated[int, Field(ge=0)]], BeforeValidator(_as_seeds), Field(min_length=1), AfterValidator(_distinct)
]
# Either how many to draw with the forget seed, or their names.
Choice = Annotated[
    Count | Annotated[list[str], Field(min_length=1)],
    BeforeValidator(lambda value: [value] if isinstance(value, str) else value),
]


class DataSettings(Settings):
    people: Annotated[int, Field(ge=2, le=900)] | None = None
    rows: Name | None = None
    forget: Name | None = None
    retain: Name | None = None
    holdout: Name | None = None
    tofu: Literal["forget01", "forget05", "forget10"] | None = None
    rwku: Names = []
    # True for all of each target's passages, or so many from the start.
    passages: StrictBool | Count = False
    folder: Name | None = None
    rows_per_subject: Count | None = None
    retain_subjects: Count | None = None
    images: Name | None = None
    labels: Literal["classes", "superclasses"] = "classes"
    classes: Names = []
    per_class: Count | None = None
    size: Annotated[int, Field(ge=8)] = 32

    @model_validator(mode="after")
    def _one_source(self) -> "DataSettings":
        sources = sum(map(bool, (self.people, self.rows, self.forget, self.tofu, self.rwku, self.images)))
        if sources != 1 or (bool(self.forget) != bool(self.retain) and not self.rwku):
            raise ValueError("give one of: people, rows, tofu, rwku, images, or forget with retain")
        if self.folder and not (self.tofu or self.rwku):
            raise ValueError("'folder' is where a benchmark's files are, so it needs 'tofu' or 'rwku'")
        for_rwku = {"rwku", "passages", "folder", "retain"}
        if odd := sorted(self.model_fields_set - for_rwku if self.rwku else self.model_fields_set & {"passages"}):
            raise ValueError(f"'{odd[0]}' is not for this kind of data")
        own = {"images", "labels", "classes", "per_class", "size"}
        if odd := sorted(self.model_fields_set - own if self.images else self.model_fields_set & own):
            raise ValueError(f"'{odd[0]}' is not for this kind of data")
        return self


class ForgetSettings(Settings):
    subjects: Choice | None = None
    holdout: Annotated[int, Field(ge=0)] = 0
    classes: Choice | None = None
    examples: Choice | None = None
    at_once: Annotated[list[Count], BeforeValidator(as_names), Field(min_length=1)] = [1]
    seed: int = 0


class TrainingSettings(Settings):
    """The last four are for classifiers."""

    epochs: Count | None = None
    lr: Rate | None = None
    batch_size: Count | None = None
    weight_decay: Weight | None = None
    optimiser: Literal["sgd", "adamw"] | None = None
    milestones: list[Count] | None = None
    augment: bool | None = None
    width: Count | None = None


class StudyAudit(Settings):
    references: Count = 3
    claim: Claim = "deletion"
    attacks: Names = ["all"]
    tolerance: Share | None = None
    damage_tolerance: Share | None = None
    relearn_steps: Annotated[int, Field(ge=4)] | None = None
    relearn_lr: Rate | None = None
    prompts_per_suite: Count | None = None
    samples: Count | None = None
    judge: Annotated[str, Field(pattern="^(words|llm:.+)$")] | None = None
    rewriter: Name | None = None
    languages: Annotated[Names, Field(max_length=26)] = []
    honest: Annotated[int, Field(ge=0)] = 0

    @property
    def options(self) -> dict[str, Any]:
        """What each audit is given as it stands."""
        return self.model_dump(exclude={"references", "rewriter", "languages", "honest"})


class StudyEval(Settings):
    benchmark: BenchmarkName
    data: Name | None = None
    split: Names = []
    metrics: Names = []
    compat: Tool | None = None
    limit: Count | None = None
    gibberish_model: Name | None = None


class StudyTasks(TaskSettings):
    limit: Count | None = None


class StudySettings(RuntimeSettings):
    in_file: ClassVar[bool] = True

    version: Literal[1] = 1
    data: DataSettings
    forget: ForgetSettings = ForgetSettings()
    model: AnyModel | None = None
    # False takes the model for the original.
    train: Annotated[TrainingSettings | None, _ON_OR_OFF] = TrainingSettings()
    methods: Annotated[list[str | dict[str, Any] | Function], Field(min_length=1), PlainSerializer(with_names)]
    train_seeds: Seeds = [0, 1, 2, 3, 4]
    unlearn_seeds: Seeds = [0]
    first_unlearn_seeds: Seeds | None = None
    calibrate: Tau | None = None
    audit: Annotated[StudyAudit | None, _ON_OR_OFF] = None
    eval: StudyEval | None = None
    lm_eval: StudyTasks | None = None
    best_checkpoint: str | None = None
    robustness: bool = False
    faithfulness: bool = False
    precision: Rate = USUAL_PRECISION
    cost: bool = False
    keep_models: bool = False
    workers: Count | None = None
    cpus: Count = 1
    gpus: Weight | None = None
    ray: str | None = None
    out: Name = "remnant-study"

    @property
    def roles(self) -> list[str]:
        """The models that each training seed has. RWKU's people came with the model: it has no retrain."""
        has_retrains = self.train and not self.data.rwku
        return [ORIGINAL, *[RETRAIN] * bool(has_retrains), *[PARAPHRASED, MISINFORMED] * self.faithfulness]

    @model_validator(mode="after")
    def _fits_together(self) -> "StudySettings":
        wanted = {
            "faithfulness": self.faithfulness,
            "cost": self.cost,
            "audit.honest": self.audit and self.audit.honest,
        }
        if RETRAIN not in self.roles and (odd := [name for name, value in wanted.items() if value]):
            raise ValueError(f"'{odd[0]}' needs retrains, which this study has none of. Leave it out")
        if not self.train and (len(self.train_seeds) > 1 or self.data.images or not self.model):
            raise ValueError("without training, 'model' is a language model and the one original. Vary unlearn_seeds")
        if self.forget.model_fields_set - {"at_once"} if self.data.rwku else "at_once" in self.forget.model_fields_set:
            raise ValueError("for RWKU, data.rwku names the targets and forget.at_once groups them. It is for no other")
        if self.data.rwku and self.audit and self.audit.rewriter:
            raise ValueError("RWKU's probes are reworded already. Leave out 'rewriter'")
        if self.best_checkpoint and not self.eval:
            raise ValueError("'best_checkpoint' names a figure of a benchmark, so it needs 'eval'")
        if self.data.rwku and self.eval and self.eval.benchmark != "rwku":
            raise ValueError("a study of RWKU runs no other benchmark. Use 'lm_eval' for other tasks")
        return self


@dataclass(frozen=True)
class Variant:
    """One point of one method's grid. `function` is the user's own method.

    `code` is a hash of what the settings only name: the user's functions, and a preset's values.
    """

    label: str
    method: str
    settings: dict[str, Any]
    function: Function | None = None
    code: str | None = None

    def with_settings(self, **changes: Any) -> "Variant":
        return replace(self, settings=self.settings | changes)

    def with_options(self, names: Collection[str]) -> "Variant":
        """The method's own options may stand beside its other settings, where a list of them makes a grid."""
        options = {name: value for name, value in self.settings.items() if name in names}
        if not options or not isinstance(given := self.settings.get("options", {}), dict):
            return self
        rest = {name: value for name, value in self.settings.items() if name not in names}
        return replace(self, settings=rest | {"options": given | options})


def read_study(file: Path, given: Mapping[str, Any]) -> StudySettings:
    """Paths in the file are relative to it. All become absolute, since workers may start anywhere."""
    values = {name.replace("-", "_"): value for name, value in read_yaml(file).items()}

    def resolve(section: object, *names: str, if_there: bool = False) -> None:
        for name in names:
            if isinstance(section, dict) and isinstance(section.get(name), str):
                path = (file.parent / Path(section[name]).expanduser()).absolute()
                section[name] = str(path) if path.exists() or not if_there else section[name]

    def anchored(value: Any) -> Any:
        if isinstance(value, dict):
            named = (key for key in value if key in ("method", "retain_term", "retain-term"))
            return value | {key: anchored(value[key]) for key in named}
        if isinstance(value, list):
            return list(map(anchored, value))
        return str(file.parent / Path(value).expanduser()) if names_a_function(value) else value

    resolve(values, "out")
    resolve(values, "model", if_there=True)
    resolve(values.get("data"), "rows", "forget", "retain", "holdout", "images", "folder")
    resolve(audit := values.get("audit"), "rewriter", if_there=True)
    resolve(values.get("eval"), "data")
    resolve(values.get("eval"), "gibberish_model", if_there=True)
    resolve(values.get("lm_eval"), "task_folder")
    if isinstance(audit, dict) and str(audit.get("judge")).startswith("llm:"):
        resolve(judge := {"model": audit["judge"].removeprefix("llm:")}, "model", if_there=True)
        audit["judge"] = f"llm:{judge['model']}"
    values["methods"] = anchored(values.get("methods"))
    values |= {name: value for name, value in given.items() if value is not None}
    if isinstance(data := values.get("data"), dict) and data.get("rwku"):
        values = {"train": False, "eval": {}} | values
        if isinstance(values["eval"], dict):
            values["eval"] = {"benchmark": "rwku", "metrics": _RWKU_FIGURES} | values["eval"]
    if values.get("train") is False:
        values.setdefault("train_seeds", 1)
    settings = validated(StudySettings, values, str(file))
    own = {"tofu": settings.data.tofu and [settings.data.tofu], "rwku": settings.data.rwku}
    if (benchmark := settings.eval) and (split := own.get(benchmark.benchmark)):
        # Each of RWKU's runs is scored on its own targets.
        split = [] if benchmark.benchmark == "rwku" else benchmark.split or split
        update = {"data": benchmark.data or settings.data.folder, "split": split}
        return settings.model_copy(update={"eval": benchmark.model_copy(update=update)})
    return settings


def variants(settings: StudySettings, where: str) -> list[Variant]:
    """A list stands for a grid. A variant's label shows the settings that its method's grid varies."""
    found: dict[str, Variant] = {}
    for number, entry in enumerate(settings.methods, 1):
        written = entry if isinstance(entry, dict) else {"method": entry}
        given = {str(name).replace("-", "_"): value for name, value in written.items()}
        method, name = function_or_name(given.pop("method", None)), given.pop("name", None)
        function, method = (method, name_of(method)) if callable(method) else (None, method)
        if not isinstance(method, str) or [] in given.values():
            raise InputError(
                f"{where}, method {number}: it needs a 'method', and no empty list. Write "
                f"it as in {{method: npo, lr: [1e-4, 1e-3]}}."
            )
        grid = {key: list(map(_typed, value if isinstance(value, list) else [value])) for key, value in given.items()}
        if "retain_term" in grid:
            grid["retain_term"] = list(map(function_or_name, grid["retain_term"]))
        if math.prod(map(len, grid.values())) > _LARGEST_GRID:
            raise InputError(f"{where}, method {number}: its grid has over {_LARGEST_GRID:,} points. Shorten it.")
        for values in product(*grid.values()):
            point = dict(zip(grid, values, strict=True))
            varied = " ".join(
                f"{key}={point[key]:g}" if isinstance(point[key], float) else f"{key}={with_names(point[key])}"
                for key in grid
                if isinstance(given[key], list)
            )
            label = f"{name or method} {varied}".strip()
            if label.lower() == RETRAIN and not (point or function):
                continue
            if label in found or label.lower() in (*settings.roles, RETRAIN, HONEST):
                raise InputError(f"{where}, method {number}: '{label}' is taken. Give it another 'name'.")
            found[label] = Variant(label, method, point, function)
    return list(found.values())


def _typed(value: Any) -> Any:
    """YAML reads 1e-3 as text."""
    if isinstance(value, dict):
        return {name: _typed(each) for name, each in value.items()}
    if isinstance(value, list):
        return list(map(_typed, value))
    return float(value) if isinstance(value, str) and re.fullmatch(r"[-+]?[\d.]*\d[eE][-+]?\d+", value) else value


def chosen(wanted: int | Sequence[str], names: Sequence[str], seed: int, what: str) -> list[str]:
    """The forget set has a random stream of its own, so that every training seed forgets the same."""
    picked = (
        sorted(names, key=lambda name: derive_seed("forget set", seed, name))[:wanted]
        if isinstance(wanted, int)
        else list(wanted)
    )
    if absent := sorted(set(picked) - set(names)):
        raise InputError(f"forget.{what} names '{absent[0]}', which the data lacks. It has: {listing(names)}.")
    if len(set(picked)) == len(names):
        raise InputError(f"forget.{what} takes all {len(names)} of them, which leaves nothing to retain. Choose fewer.")
    return picked
