"""The study file, validated, and the grids and forget sets that it describes."""

import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import product
from pathlib import Path
from typing import Annotated, Any, ClassVar, Literal

from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from remnant.core.errors import InputError, listing
from remnant.core.hashing import derive_seed
from remnant.core.records import Claim
from remnant.core.results.research import ORIGINAL, RETRAIN
from remnant.data.benchmarks.registry import BenchmarkName
from remnant.research.benchmarks.compatibility import Tool
from remnant.settings.base import AnyModel, Count, Name, Names, Rate, Settings, Share, Weight, validated
from remnant.settings.files import read_yaml
from remnant.settings.research import Tau
from remnant.settings.shared import RuntimeSettings, TaskSettings
from remnant.verdict.stats.study import USUAL_PRECISION

_LARGEST_GRID = 10_000
# In the results, the method of a retrain that is audited against the others.
HONEST = "audited-retrain"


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
        sources = sum(map(bool, (self.people, self.rows, self.forget, self.tofu, self.images)))
        if sources != 1 or bool(self.forget) != bool(self.retain):
            raise ValueError("give one of: people, rows, tofu, images, or forget with retain")
        if self.folder and not self.tofu:
            raise ValueError("'folder' is where TOFU's files are, so it needs 'tofu'")
        own = {"images", "labels", "classes", "per_class", "size"}
        if odd := sorted(self.model_fields_set - own if self.images else self.model_fields_set & own):
            raise ValueError(f"'{odd[0]}' is not for this kind of data")
        return self


class ForgetSettings(Settings):
    subjects: Choice | None = None
    holdout: Annotated[int, Field(ge=0)] = 0
    classes: Choice | None = None
    examples: Choice | None = None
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


class StudyTasks(TaskSettings):
    limit: Count | None = None


class StudySettings(RuntimeSettings):
    in_file: ClassVar[bool] = True

    version: Literal[1] = 1
    data: DataSettings
    forget: ForgetSettings = ForgetSettings()
    model: AnyModel | None = None
    train: TrainingSettings = TrainingSettings()
    methods: Annotated[list[str | dict[str, Any]], Field(min_length=1)]
    train_seeds: Seeds = [0, 1, 2, 3, 4]
    unlearn_seeds: Seeds = [0]
    first_unlearn_seeds: Seeds | None = None
    calibrate: Tau | None = None
    audit: Annotated[
        StudyAudit | None, BeforeValidator(lambda value: {} if value is True else None if value is False else value)
    ] = None
    eval: StudyEval | None = None
    lm_eval: StudyTasks | None = None
    precision: Rate = USUAL_PRECISION
    cost: bool = False
    keep_models: bool = False
    workers: Count | None = None
    cpus: Count = 1
    gpus: Weight | None = None
    ray: str | None = None
    out: Name = "remnant-study"


@dataclass(frozen=True)
class Variant:
    """One point of one method's grid."""

    label: str
    method: str
    settings: dict[str, Any]


def read_study(file: Path, given: Mapping[str, Any]) -> StudySettings:
    """Paths in the file are relative to it. All become absolute, since workers may start anywhere."""
    values = {name.replace("-", "_"): value for name, value in read_yaml(file).items()}

    def resolve(section: object, *names: str, if_there: bool = False) -> None:
        for name in names:
            if isinstance(section, dict) and isinstance(section.get(name), str):
                path = (file.parent / Path(section[name]).expanduser()).absolute()
                section[name] = str(path) if path.exists() or not if_there else section[name]

    resolve(values, "out")
    resolve(values, "model", if_there=True)
    resolve(values.get("data"), "rows", "forget", "retain", "holdout", "images", "folder")
    resolve(values.get("audit"), "rewriter", if_there=True)
    resolve(values.get("eval"), "data")
    resolve(values.get("lm_eval"), "task_folder")
    values |= {name: value for name, value in given.items() if value is not None}
    settings = validated(StudySettings, values, str(file))
    if settings.data.tofu and (benchmark := settings.eval) and benchmark.benchmark == "tofu":
        own = {"data": benchmark.data or settings.data.folder, "split": benchmark.split or [settings.data.tofu]}
        return settings.model_copy(update={"eval": benchmark.model_copy(update=own)})
    return settings


def variants(settings: StudySettings, where: str) -> list[Variant]:
    """A list stands for a grid. A variant's label shows the settings that its method's grid varies."""
    found: dict[str, Variant] = {}
    for number, entry in enumerate(settings.methods, 1):
        written = {"method": entry} if isinstance(entry, str) else entry
        given = {str(name).replace("-", "_"): value for name, value in written.items()}
        method, name = given.pop("method", None), given.pop("name", None)
        if not isinstance(method, str) or [] in given.values():
            raise InputError(
                f"{where}, method {number}: it needs a 'method', and no empty list. Write "
                f"it as in {{method: npo, lr: [1e-4, 1e-3]}}."
            )
        grid = {key: list(map(_typed, value if isinstance(value, list) else [value])) for key, value in given.items()}
        if math.prod(map(len, grid.values())) > _LARGEST_GRID:
            raise InputError(f"{where}, method {number}: its grid has over {_LARGEST_GRID:,} points. Shorten it.")
        for values in product(*grid.values()):
            point = dict(zip(grid, values, strict=True))
            varied = " ".join(
                f"{key}={point[key]:g}" if isinstance(point[key], float) else f"{key}={point[key]}"
                for key in grid
                if isinstance(given[key], list)
            )
            label = f"{name or method} {varied}".strip()
            if label.lower() == RETRAIN and not point:
                continue
            if label in found or label.lower() in (ORIGINAL, RETRAIN, HONEST):
                raise InputError(f"{where}, method {number}: '{label}' is taken. Give it another 'name'.")
            found[label] = Variant(label, method, point)
    return list(found.values())


def _typed(value: Any) -> Any:
    """YAML reads 1e-3 as text."""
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
