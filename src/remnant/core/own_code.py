"""A user's own functions: finding one by its name, and telling whether it has changed."""

import dis
import hashlib
import runpy
import site
import sys
import sysconfig
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from importlib import import_module
from pathlib import Path, PurePath
from types import CodeType, FunctionType, ModuleType
from typing import Any

from remnant.core.errors import InputError, first_line, listing
from remnant.core.hashing import digest
from remnant.core.objects import is_a

Function = Callable[..., Any]
# For a function that changed its own state as it ran, such as a list of its losses: the hash from before.
_BEFORE_RUNNING: dict[str, str] = {}


def names_a_function(value: object) -> bool:
    return isinstance(value, str) and value.rpartition(":")[2].isidentifier() and ":" in value


def function_or_name(value: Any) -> Any:
    """The function that `module:function` names. Any other value is returned as it is.

    The module is a file, with or without `.py`, or else anything that can be imported. A file is read afresh, and
    its functions are sent to workers whole, so editing it cannot change a study that has begun.
    """
    if not names_a_function(value):
        return value
    place, _, name = value.rpartition(":")
    path = Path(place.removesuffix(".py")).expanduser().absolute()
    file = path.with_name(f"{path.name}.py")
    if str(path.parent) not in sys.path:
        sys.path.append(str(path.parent))
    try:
        found = (
            runpy.run_path(str(file), run_name=f"<{path.name}>") if file.is_file() else vars(import_module(path.name))
        )
    except Exception as error:  # a module can raise anything
        if isinstance(error, ModuleNotFoundError) and f"{path.name}.".startswith(f"{error.name}."):
            raise InputError("There is no file {}, and no module '{}'. Check the name.", file, path.name) from error
        raise InputError("Cannot import {} ({}: {}).", place, type(error).__name__, first_line(error)) from error
    if not callable(found.get(name)):
        own = [
            key
            for key, each in found.items()
            if callable(each) and getattr(each, "__module__", "") == found["__name__"]
        ]
        raise InputError("{} has no function '{}'. It has: {}.", place, name, listing(own))
    return found[name]


def name_of(function: Function) -> str:
    named = getattr(function, "func", function)
    return getattr(named, "__name__", type(named).__name__)


def with_names(value: Any) -> Any:
    """Settings as a result records them: with each function's name in its place."""
    if isinstance(value, Mapping):
        return {key: with_names(each) for key, each in value.items()}
    if isinstance(value, list | tuple):
        return list(map(with_names, value))
    return name_of(value) if callable(value) else value


def code_hash(*functions: Function) -> str:
    """Covers their code and defaults, and every helper, class and value that they name. Comments do not count."""
    packages = {str(getattr(each, "__module__", "")).partition(".")[0] for each in functions}
    found = digest(_Contents(packages - {"remnant", "functools"}).of(functions))
    return _BEFORE_RUNNING.get(found, found)


@contextmanager
def running(*functions: Function) -> Iterator[None]:
    """What the functions do to their own state meanwhile is no change to them."""
    before = code_hash(*functions)
    try:
        yield
    finally:
        _BEFORE_RUNNING[code_hash(*functions)] = before


class _Contents:
    """Describes objects in plain data. Installed code is known by its name, unless it is in one of `packages`."""

    def __init__(self, packages: set[str]) -> None:
        self._packages, self._seen = packages, dict[object, object]()
        self._installed = (sysconfig.get_path("stdlib"), site.getusersitepackages(), *site.getsitepackages())

    def of(self, value: Any, names: frozenset[str] = frozenset()) -> object:
        """Of a module, only the `names` that the calling code uses count."""
        if value is None or isinstance(value, int | float | complex | str | PurePath):
            return repr(value)
        if isinstance(value, bytes):
            return hashlib.sha256(value).hexdigest()
        if isinstance(value, list | tuple):
            return [self.of(each) for each in value]
        if (key := (id(value), names if isinstance(value, ModuleType) else None)) in self._seen:
            return "again"
        # Kept alive, so that no later object gets its id.
        self._seen[key] = value
        if isinstance(value, Mapping):
            return self.of(list(value.items()))
        if isinstance(value, set | frozenset):
            return sorted(repr(self.of(each)) for each in value)
        if is_a(value, "torch", "Tensor"):
            flat = value.detach().cpu().flatten().contiguous().view(sys.modules["torch"].uint8)
            return self.of([tuple(value.shape), flat.numpy().tobytes()])
        if isinstance(value, CodeType):
            return self.of([value.co_code, value.co_names, value.co_varnames, value.co_consts])
        if isinstance(value, ModuleType):
            used = sorted(names & vars(value).keys()) if self._is_own(value.__name__) else ()
            return [value.__name__, [(name, self.of(vars(value)[name], names)) for name in used]]
        if isinstance(value, FunctionType | type):
            return [value.__qualname__, self._definition(value)]
        if isinstance(value, property | staticmethod | classmethod):
            return self.of(value.fget if isinstance(value, property) else value.__func__)
        if hasattr(value, "__wrapped__"):
            return self.of(value.__wrapped__)
        # What cannot be pickled, such as an open log, has no value to compare.
        with suppress(Exception):
            parts = value.__reduce_ex__(4)
            return self.of([list(each) if isinstance(each, Iterator) else each for each in parts])
        return type(value).__qualname__

    def _definition(self, value: Any) -> object:
        if isinstance(value, type):
            own = {name: each for name, each in vars(value).items() if callable(each) or not name.startswith("__")}
            return self.of([value.__bases__, own]) if self._is_own(value.__module__) else value.__module__
        # A decorator's function takes the name of the one that it wraps, but keeps its own globals.
        if not self._is_own(value.__globals__.get("__name__", "")):
            return [value.__module__, self.of(getattr(value, "__wrapped__", None))]
        steps = list(_instructions(value.__code__))
        names = frozenset(each.argval for each in steps if each.opcode in dis.hasname)
        used = {each.argval: value.__globals__.get(each.argval) for each in steps if each.opname == "LOAD_GLOBAL"}
        for each in (each for each in steps if each.opname == "IMPORT_NAME"):
            with suppress(ImportError, ValueError):
                used[each.argval] = import_module(each.argval)
        for name, cell in zip(value.__code__.co_freevars, value.__closure__ or (), strict=True):
            with suppress(ValueError):
                used[name] = cell.cell_contents
        described = self.of([value.__code__, value.__defaults__, value.__kwdefaults__])
        return [described, [(name, self.of(each, names)) for name, each in used.items()]]

    def _is_own(self, module: str) -> bool:
        package = module.partition(".")[0]
        file = getattr(sys.modules.get(module), "__file__", None) or ""
        is_a_library = package in (*sys.stdlib_module_names, "remnant", "torch") or file.startswith(self._installed)
        return package in self._packages or not is_a_library


def _instructions(code: CodeType) -> Iterator[dis.Instruction]:
    yield from dis.get_instructions(code)
    for inner in (each for each in code.co_consts if isinstance(each, CodeType)):
        yield from _instructions(inner)
