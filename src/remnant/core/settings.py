"""Settings of the commands, and the audit file, validated."""

import difflib
import json
import re
import reprlib
from collections.abc import Mapping
from dataclasses import replace
from datetime import date
from os import PathLike, fspath
from pathlib import Path
from typing import Annotated, Any, ClassVar, Literal, TypeVar

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError, model_validator

from remnant.core.errors import InputError
from remnant.core.records import Claim
from remnant.core.runtime import PRESETS, Connection, Dtype, Runtime
from remnant.core.settings_file import read_yaml

# An audit's settings that change nothing that it measures.
RUN_ONLY = {"out", "concurrency", "timeout", "retries", "max_requests", "since", "anonymous", "request_ids", "dry_run"}
RUN_ONLY |= {"ray", "cpus", "gpus"}
_MOST_PROBLEMS = 8
_OWN_FIELDS = {
    "model",
    "messages",
    "stream",
    "n",
    "max_tokens",
    "max_completion_tokens",
    "temperature",
    "top_p",
    "seed",
}


def _as_text(value: object) -> object:
    return fspath(value) if isinstance(value, PathLike) else value


def _as_list(value: object) -> object:
    return [value] if isinstance(value, str | PathLike) else value


def as_names(value: object) -> object:
    # YAML reads "no" as a boolean, which is an int too, and must not become the name "False".
    if isinstance(value, str) or type(value) is int:
        return [name.strip() for name in str(value).split(",") if name.strip()]
    if isinstance(value, list | tuple | range):
        return [str(name) if type(name) is int else name for name in value]
    return value


def _as_request_fields(value: object) -> str | None:
    """One spelling for the same fields, since they are part of a model's identity."""
    if value is None:
        return None
    try:
        fields = json.loads(value) if isinstance(value, str) else value
        text = json.dumps({**fields}, sort_keys=True, allow_nan=False)  # type: ignore[dict-item]
    except (ValueError, TypeError):
        raise ValueError('it must be a JSON object, such as {"reasoning_effort": "low"}') from None
    if taken := _OWN_FIELDS.intersection(json.loads(text)):
        raise ValueError(f"remnant sets these fields itself, so leave them out: {', '.join(sorted(taken))}")
    if not isinstance(json.loads(text).get("chat_template_kwargs", {}), dict):
        raise ValueError('its chat_template_kwargs must be an object, such as {"enable_thinking": true}')
    return text if fields else None


Source = Annotated[str, BeforeValidator(_as_text), Field(min_length=1)]
Sources = Annotated[list[Source], BeforeValidator(_as_list)]
Count = Annotated[int, Field(ge=1)]
Rate = Annotated[float, Field(gt=0, allow_inf_nan=False)]
Share = Annotated[float, Field(gt=0, lt=1)]
Names = Annotated[list[str], BeforeValidator(as_names)]
# A comma may be part of a name, and an id may be a number.
Subjects = Annotated[
    list[Annotated[str, BeforeValidator(str)]],
    BeforeValidator(lambda value: [value] if isinstance(value, str | int) else value),
]


class Settings(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, hide_input_in_errors=True)
    # Whether these can be given in a file only, with no flags.
    in_file: ClassVar[bool] = False


class TaskSettings(Settings):
    """Tasks of lm-evaluation-harness, by the harness's names."""

    forget_tasks: Names = []
    tasks: Names = []
    task_folder: Source | None = None
    shots: Annotated[int, Field(ge=0)] | None = None

    @property
    def task_flags(self) -> dict[str, Any]:
        """Empty if none of them is given."""
        return self.model_dump(include=set(TaskSettings.model_fields), exclude_defaults=True)


class RuntimeSettings(Settings):
    device: str | None = None
    dtype: Dtype | None = None
    system_prompt: str | None = None
    prompt_template: str | None = None
    batch_tokens: Count | None = None
    trust_remote_code: bool = False
    allow_pickle: bool = False
    tokenizer: Source | None = None

    @property
    def runtime_flags(self) -> dict[str, Any]:
        """As they were given, to hand on to another command."""
        return {name: getattr(self, name) for name in RuntimeSettings.model_fields}

    @property
    def runtime(self) -> Runtime:
        values = self.runtime_flags
        if preset := PRESETS.get((self.prompt_template or "").lower()):
            values |= {"prompt_template": preset[0], "system_prompt": self.system_prompt or preset[1]}
            values["needs_chat_template"] = preset[0] is None
        # A benchmark's figures must not depend on a file's time.
        values["fixed_date"] = bool(preset or getattr(self, "benchmark", None))
        return Runtime(**values)


class TuningSettings(RuntimeSettings):
    """What `train` and `unlearn` share: which weights are trained, and how memory is saved."""

    seed: int = 0
    lora: bool = False
    lora_rank: Count = 8
    lora_modules: Names = []
    merge: bool = False
    gradient_checkpointing: bool = False
    fsdp: bool = False

    @model_validator(mode="after")
    def _about_an_adapter(self) -> "TuningSettings":
        if not self.lora and (self.merge or self.lora_modules):
            raise ValueError("--merge and --lora-modules are about an adapter. Give --lora too")
        return self


class TrainSettings(TuningSettings):
    epochs: Count | None = None
    lr: Rate | None = None
    batch_size: Count | None = None
    weight_decay: Annotated[float, Field(ge=0, allow_inf_nan=False)] = 0.01
    overwrite: bool = False


class EndpointSettings(RuntimeSettings):
    concurrency: Count = 8
    timeout: Rate = 60.0
    retries: Annotated[int, Field(ge=0)] = 4
    max_requests: Count | None = None
    request_fields: Annotated[str | None, BeforeValidator(_as_request_fields)] = None

    @property
    def runtime(self) -> Runtime:
        return replace(super().runtime, request_fields=self.request_fields)

    @property
    def connection(self) -> Connection:
        return Connection(self.concurrency, self.timeout, self.retries, self.max_requests)


class ClusterSettings(Settings):
    ray: str | None = None
    cpus: Count = 1
    gpus: Annotated[float, Field(ge=0, allow_inf_nan=False)] | None = None

    @model_validator(mode="after")
    def _about_a_cluster(self) -> "ClusterSettings":
        if self.ray is None and (self.cpus > 1 or self.gpus is not None):
            raise ValueError("--cpus and --gpus say what each worker of a cluster gets. Give --ray too")
        return self


class JudgeSettings(EndpointSettings):
    judge: Source = "words"


class ScanSettings(EndpointSettings, ClusterSettings):
    model: Source
    people: Source | None = None
    data: Sources = []
    base: Source | None = None
    subjects: Subjects = []
    kinds: dict[str, str] | Sources = []
    recogniser: Source | None = None
    decoys: Annotated[int, Field(ge=99)] = 999
    seed: int = 0
    anonymous: bool = False
    out: Source = "remnant-scan"

    @property
    def models(self) -> dict[str, str]:
        return {"model": self.model} | ({"base": self.base} if self.base else {})


class EraseSettings(EndpointSettings):
    people: Source
    data: Annotated[Sources, Field(min_length=1)]
    out: Source
    requests: Source | None = None
    subjects: Subjects = []
    kinds: dict[str, str] | Sources = []
    original: Source | None = None
    base: Source | None = None
    candidate: Source | None = None
    references: Sources = []
    train_with: str | Sources | None = None
    epochs: Count | None = None
    lr: Rate | None = None
    batch_size: Count | None = None
    attacks: Annotated[list[str], BeforeValidator(as_names), Field(min_length=1)] = ["all"]
    seed: int = 0
    thorough: bool = False
    anonymous: bool = False
    dry_run: bool = False

    @property
    def files(self) -> list[Path]:
        """Each data file once."""
        paths = (Path(each).expanduser() for each in self.data)
        return list({path.resolve(): path for path in paths}.values())

    @model_validator(mode="after")
    def _one_of_each(self) -> "EraseSettings":
        if self.requests and self.subjects:
            raise ValueError("give --requests or --subject, not both")
        if self.candidate and self.train_with is not None:
            raise ValueError("give --candidate or --train-with, not both")
        if (self.candidate or self.train_with) and (self.epochs or self.lr or self.batch_size):
            raise ValueError("--epochs, --lr and --batch-size are for remnant's own training. Leave them out")
        return self


class AuditSettings(JudgeSettings, ClusterSettings):
    version: Literal[1] = 1
    candidate: Source
    original: Source | None = None
    references: Sources = []
    base: Source | None = None
    forget: Source | None = None
    retain: Source | None = None
    holdout: Source | None = None
    derived: Source | None = None
    # Checked where its rows are read, against the table of benchmarks.
    benchmark: str | None = None
    classes: Names = []
    image_size: Count | None = None
    data: Source | None = None
    split: Names = []
    rows_per_subject: Count | None = None
    claim: Claim = "deletion"
    attacks: Annotated[list[str], BeforeValidator(as_names), Field(min_length=1)] = ["all"]
    tolerance: Share = 0.25
    damage_tolerance: Share = 0.1
    suites: Source | None = None
    prompts_per_suite: Count = 2
    samples: Count = 4
    rewriter: Source | None = None
    languages: Names = ["French", "German", "Spanish"]
    relearn_steps: Annotated[int, Field(ge=4)] | None = None
    relearn_lr: Rate | None = None
    relearn_with: Literal["full", "lora"] | None = None
    show_text: bool = False
    sealed: bool = False
    quick: bool = False
    thorough: bool = False
    ignore_watch: bool = False
    dry_run: bool = False
    anonymous: bool = False
    request_ids: Source | None = None
    since: Source | None = None
    seed: int = 0
    out: Source = "remnant-audit"

    @property
    def is_anonymous(self) -> bool:
        return self.anonymous or self.request_ids is not None

    @model_validator(mode="after")
    def _text_names_people(self) -> "AuditSettings":
        if self.is_anonymous and self.show_text:
            raise ValueError("an anonymous audit cannot --show-text, which tells who is meant. Leave one of them out")
        return self


_FILES = ("data", "forget", "retain", "holdout", "derived", "suites", "out", "request_ids", "since")
_MODELS = ("candidate", "original", "base", "rewriter", "tokenizer")
S = TypeVar("S", bound=Settings)


def validated(kind: type[S], values: Mapping[str, Any], where: str) -> S:
    """Settings from `values`, in which None means "use the default"."""
    try:
        return kind.model_validate({name: value for name, value in values.items() if value is not None})
    except ValidationError as error:
        problems = [_explain(kind, problem) for problem in error.errors()[:_MOST_PROBLEMS]]
        raise InputError(f"{where}: {' '.join(problems)}") from error


def _explain(kind: type[Settings], problem: Any) -> str:
    path = [str(part) for part in problem["loc"] if re.fullmatch(r"[\w-]+", str(part)) and part not in ("int", "str")]
    name = ".".join(path or map(str, problem["loc"]))
    if not name:
        return f"{problem['msg'].removeprefix('Value error, ')}."
    if problem["type"] == "missing" and kind.in_file:
        return f"'{name}' is missing. Add it."
    if problem["type"] == "missing":
        otherwise = ", or set it in the audit file" if kind is AuditSettings else ""
        return f"'{name}' is missing. Give --{name}{otherwise}."
    if problem["type"] == "extra_forbidden":
        close = difflib.get_close_matches(name.lower(), kind.model_fields, n=1)
        return f"'{name}' is not a setting. " + (f"Did you mean '{close[0]}'?" if close else "Remove it.")
    if name == "request_fields":
        # Its text is not shown, since it may hold a key or someone's data.
        return f"'{name}': {problem['ctx']['error']}."
    value = problem["input"]
    taken_for_other = problem["type"] == "string_type" and isinstance(value, int | float)
    return f"'{name}' cannot be {_described(value)}. {problem['msg']}." + " Put it in quotes." * taken_for_other


def _described(value: object) -> str:
    """Only a single word or number is shown. A list, a table or any other object may be someone's rows."""
    if value is None or isinstance(value, str | int | float | date) or (isinstance(value, list) and not value):
        return reprlib.repr(value)
    return f"of type {type(value).__name__}"


def audit_settings(file: Path | None, given: Mapping[str, Any]) -> AuditSettings:
    return validated(AuditSettings, audit_values(file, given), "audit" if file is None else str(file))


def audit_values(file: Path | None, given: Mapping[str, Any]) -> dict[str, Any]:
    """The audit file's settings, overridden by those given directly, and not yet checked."""
    values = {} if file is None else _with_paths_from(_standard_names(read_yaml(file), str(file)), file.parent)
    return values | {name: value for name, value in _standard_names(given, "audit").items() if value is not None}


def _standard_names(values: Mapping[str, Any], where: str) -> dict[str, Any]:
    """Settings may be spelled as their flags are, or as words, in any case."""
    named: dict[str, Any] = {}
    for name, value in values.items():
        standard = re.sub(r"[\s-]", "_", name.strip().lower())
        standard = "references" if standard == "reference" else standard
        if named.get(standard) is None:
            named[standard] = value
        elif value is not None:
            raise InputError(f"{where}: '{standard}' is set twice, under two spellings. Remove one.")
    return named


def _with_paths_from(values: dict[str, Any], folder: Path) -> dict[str, Any]:
    """Paths in an audit file are relative to that file. A model's name that is no path there stays as it is."""

    def model(source: object) -> object:
        return str(folder / source) if isinstance(source, str) and source and (folder / source).exists() else source

    for name, value in values.items():
        if name in _FILES and isinstance(value, str) and value:
            values[name] = str(folder / Path(value).expanduser())
        elif name in _MODELS:
            values[name] = model(value)
        elif name == "references":
            values[name] = [model(source) for source in value] if isinstance(value, list) else model(value)
    return values
