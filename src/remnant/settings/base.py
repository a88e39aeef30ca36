"""How a setting is declared and checked, and how a function of its settings becomes a public command."""

import difflib
import inspect
import re
import reprlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from datetime import date
from functools import wraps
from os import PathLike, fspath
from pathlib import Path
from typing import Annotated, Any, ClassVar, NamedTuple, TypeVar

from pydantic import (
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    PlainSerializer,
    PlainValidator,
    ValidationError,
    ValidationInfo,
)

from remnant.core.errors import InputError, anonymously, machine_faults
from remnant.core.messages import Notice, as_ours, joined, say
from remnant.core.objects import LoadedModel, Rows, as_model, as_models, as_rows, as_rows_or_names, as_several_rows

_MOST_PROBLEMS = 8
# What a flag shows for its value, if that is an input or an output. Anonymous messages call those by their roles.
MODEL, FILE, FOLDER = "M", "F", "DIR"
S = TypeVar("S", bound="Settings")
R = TypeVar("R")


class Flag(NamedTuple):
    """How a setting is shown. One with no `section` is an everyday one.

    `name` is what users call it, where results store it under the field's name. `flag` is the singular of a list.
    One that `takes_more` also gets the words after its value, as in `--data a.csv b.csv`.
    """

    help: str
    metavar: str | None = None
    section: str | None = None
    name: str | None = None
    flag: str | None = None
    is_argument: bool = False
    takes_more: bool = False


def option(help: str, default: Any = ..., metavar: str | None = None, **shown: Any) -> Any:
    declared: Any = Field(default)
    declared.metadata.append(Flag(help, metavar, **shown))
    return declared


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


def _as_path(value: object) -> Path:
    if not isinstance(value, str | PathLike):
        raise ValueError("it must be a path. Give rows and models by name, as forget=...")
    return Path(value).expanduser()


def _taking(convert: Callable[[str, Any, list[LoadedModel]], Any]) -> PlainValidator:
    def validate(value: Any, info: ValidationInfo) -> Any:
        if isinstance(value, str) and not value:
            raise ValueError("it must not be empty")
        return convert(info.field_name or "", value, [] if info.context is None else info.context)

    return PlainValidator(validate)


_NAMED = PlainSerializer(lambda value: list(map(str, value)) if isinstance(value, list) else str(value))
Name = Annotated[str, BeforeValidator(_as_text), Field(min_length=1)]
NameList = Annotated[list[Name], BeforeValidator(_as_list)]
AnyPath = Annotated[Path, _taking(lambda _, value, __: _as_path(value)), _NAMED]
AnyRows = Annotated[Rows, _taking(lambda name, value, _: as_rows(name, value)), _NAMED]
SeveralRows = Annotated[list[Rows], _taking(lambda name, value, _: as_several_rows(name, value)), _NAMED]
RowsOrNames = Annotated[Rows | list[str], _taking(lambda name, value, _: as_rows_or_names(name, value)), _NAMED]
AnyModel = Annotated[str, _taking(as_model), _NAMED]
SeveralModels = Annotated[list[str], _taking(as_models), _NAMED]
Count = Annotated[int, Field(ge=1)]
Rate = Annotated[float, Field(gt=0, allow_inf_nan=False)]
Share = Annotated[float, Field(gt=0, lt=1)]
Names = Annotated[list[str], BeforeValidator(as_names)]
# A comma may be part of a name, and an id may be a number.
Subjects = Annotated[
    list[Annotated[str, BeforeValidator(str)]],
    BeforeValidator(lambda value: [value] if isinstance(value, str | int) else value),
]
Whole = Annotated[int, Field(ge=0)]
Weight = Annotated[float, Field(ge=0, allow_inf_nan=False)]


class Settings(BaseModel):
    """A dump has the names of paths and objects, for a result to record. `passed_to` has the things themselves."""

    model_config = ConfigDict(
        extra="forbid", frozen=True, hide_input_in_errors=True, defer_build=True, arbitrary_types_allowed=True
    )
    # Whether these can be given in a file only, with no flags.
    in_file: ClassVar[bool] = False
    # Those that the Python function also takes without their names, in order.
    positional: ClassVar[tuple[str, ...]] = ()

    @classmethod
    def flags(cls) -> dict[str, Flag]:
        found = ((name, each) for name, field in cls.model_fields.items() for each in field.metadata)
        return {name: each for name, each in found if isinstance(each, Flag)}

    @classmethod
    def with_files(cls, given: dict[str, Any]) -> dict[str, Any]:
        """What was given, over whatever a file of settings among it says."""
        return given

    @classmethod
    def standard(cls, values: Mapping[str, Any], where: object) -> dict[str, Any]:
        """Settings may be spelled as their flags are, or as words, in any case. None means "not given"."""
        spellings = {other: name for name, each in cls.flags().items() for other in (each.name, each.flag) if other}
        named: dict[str, Any] = {}
        for name, value in values.items():
            plain = re.sub(r"[\s-]", "_", name.strip().lower())
            if (field := spellings.get(plain, plain)) in named and value is not None:
                raise InputError("{}: '{}' is set twice, under two spellings. Remove one.", where, field)
            if value is not None:
                named[field] = value
        return named

    @classmethod
    def anonymity(cls, values: Mapping[str, Any]) -> AbstractContextManager[None]:
        """Keeps the user's text out of all messages, if they ask for that. `values` need not be valid."""
        if not cls.asks_for_anonymity(values):
            return nullcontext()
        inputs: dict[str, object] = {}
        for name in (name for name, each in cls.flags().items() if each.metavar in (MODEL, FILE, FOLDER)):
            if isinstance(value := values.get(name), list | tuple):
                inputs |= {f"{name.removesuffix('s')} {number}": each for number, each in enumerate(value, 1)}
            else:
                inputs[name.replace("_", " ")] = value
        paths = ((role, fspath(each)) for role, each in inputs.items() if isinstance(each, str | PathLike))
        return anonymously({role: path.removeprefix("llm:") for role, path in paths if path})

    @classmethod
    def asks_for_anonymity(cls, values: Mapping[str, Any]) -> bool:
        return values.get("anonymous") not in (None, False)

    @property
    def given(self) -> dict[str, Any]:
        """Those that were not left to their defaults."""
        return {name: value for name, value in self if name in self.model_fields_set}

    def passed_to(self, kind: type["Settings"], *besides: str) -> dict[str, Any]:
        """Those that another command has too."""
        return {name: value for name, value in self if name in kind.model_fields and name not in besides}


def command(kind: type[S]) -> Callable[[Callable[[S], R]], Callable[..., R]]:
    """Makes a function of its settings into one that takes them as keywords."""

    def decorate(work: Callable[[S], R]) -> Callable[..., R]:
        @wraps(work)
        def call(*arguments: Any, **keywords: Any) -> R:
            named = dict(zip(kind.positional, arguments, strict=False))
            if len(named) < len(arguments) or named.keys() & keywords.keys():
                raise TypeError(f"{work.__name__}() takes each argument once, and all but {kind.positional} by name")
            return run_command(kind, named | keywords, work.__name__, work)

        call.__signature__ = _signature(kind)  # type: ignore[attr-defined]
        lines = (f"    {each.name or name}: {each.help}" for name, each in kind.flags().items())
        call.__doc__ = "\n".join([inspect.cleandoc(work.__doc__ or ""), "", "Args:", *lines])
        return call

    return decorate


def run_command(kind: type[S], given: Mapping[str, Any], name: str, work: Callable[[S], R]) -> R:
    loaded: list[LoadedModel] = []
    with machine_faults(), _removing_copies(loaded):
        values = kind.standard(given, name)
        # A file may itself ask for anonymity, but only once it has been read.
        with kind.anonymity(values):
            values = kind.with_files(values)
        with kind.anonymity(values):
            is_from_a_file = "version" in kind.model_fields and isinstance(values.get("file"), str | PathLike)
            return work(validated(kind, values, values["file"] if is_from_a_file else name, loaded))


@contextmanager
def _removing_copies(loaded: Sequence[LoadedModel]) -> Iterator[None]:
    try:
        yield
    finally:
        for model in loaded:
            model.cleanup.close()


def _signature(kind: type[Settings]) -> inspect.Signature:
    shown = {name: each.name for name, each in kind.flags().items()}

    def parameter(name: str) -> inspect.Parameter:
        field, way = kind.model_fields[name], inspect.Parameter
        return inspect.Parameter(
            shown.get(name) or name,
            way.POSITIONAL_OR_KEYWORD if name in kind.positional else way.KEYWORD_ONLY,
            default=way.empty if field.is_required() else field.default,
        )

    return inspect.Signature(list(map(parameter, dict.fromkeys([*kind.positional, *kind.model_fields]))))


def validated(kind: type[S], values: Mapping[str, Any], where: object, loaded: list[LoadedModel] | None = None) -> S:
    """Settings from `values`, in which None means "use the default". `loaded` gets the models that are objects."""
    try:
        return kind.model_validate({name: value for name, value in values.items() if value is not None}, context=loaded)
    except ValidationError as error:
        problems = (_explain(kind, problem) for problem in error.errors()[:_MOST_PROBLEMS])
        raise InputError("{}: {}", where, joined(" ", problems)) from error


def _explain(kind: type[Settings], problem: Any) -> Notice:
    path = [str(part) for part in problem["loc"] if re.fullmatch(r"[\w-]+", str(part)) and part not in ("int", "str")]
    name, why = ".".join(path or map(str, problem["loc"])), as_ours(problem["msg"].removeprefix("Value error, "))
    name = as_ours(name) if name in kind.model_fields else name
    if not name:
        return say("{}.", why)
    if problem["type"] == "missing" and (kind.in_file or not (shown := kind.flags().get(name)) or shown.is_argument):
        return say("'{}' is missing. Add it.", name)
    if problem["type"] == "missing":
        flag = as_ours((kind.flags()[name].flag or name).replace("_", "-"))
        return say(
            "'{}' is missing. Give --{}{}.",
            name,
            flag,
            as_ours(", or set it in the audit file" * ("version" in kind.model_fields)),
        )
    if problem["type"] == "extra_forbidden":
        close = difflib.get_close_matches(name.lower(), kind.model_fields, n=1)
        return say("'{}' is not a setting. {}", name, as_ours(f"Did you mean '{close[0]}'?" if close else "Remove it."))
    if name == "request_fields":
        # Its text is not shown, since it may hold a key or someone's data.
        return say("'{}': {}.", name, why)
    value = problem["input"]
    taken_for_other = problem["type"] == "string_type" and isinstance(value, int | float)
    return say(
        "'{}' cannot be {}. {}.{}", name, _described(value), why, as_ours(" Put it in quotes." * taken_for_other)
    )


def _described(value: object) -> str:
    """Only a single word or number is shown. A list, a table or any other object may be someone's rows."""
    if value is None or isinstance(value, str | int | float | date) or (isinstance(value, list) and not value):
        return reprlib.repr(value)
    return f"of type {type(value).__name__}"
