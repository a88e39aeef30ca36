"""The two ways in which a command can fail. Neither is ever a verdict."""

import importlib
import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from types import ModuleType

_NO_MEMORY = re.compile(
    r"can(not|'t) (allocate memory|start new thread)|out of memory|not enough memory|bad_alloc", re.I
)
_MOST_LISTED = 30


class RemnantError(Exception):
    """Base class of the errors that remnant raises on purpose."""


class InputError(RemnantError):
    """Bad input: a file, model or setting that the user must mend. Exit code 2."""


class RunError(RemnantError):
    """The input was fine but the run could not finish. Exit code 4."""


class OutOfMemory(RunError):
    """A caller that knows what was being done may replace its advice."""


class Diverged(RunError):
    """A training run's loss stopped being a number."""


def import_extra(module: str, extra: str, purpose: str) -> ModuleType:
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise InputError(
            f"{purpose} needs {module.partition('.')[0]}. In remnant's folder, run: pip install '.[{extra}]'"
        ) from error


def first_line(error: BaseException) -> str:
    """A library's error, short enough to quote inside one of ours."""
    lines = str(error).strip().splitlines()
    return lines[0][:300] if lines else type(error).__name__


def is_out_of_memory(error: BaseException) -> bool:
    """On a CPU or an Apple GPU, torch and safetensors raise ordinary errors, so their message must be read."""
    return isinstance(error, MemoryError) or _NO_MEMORY.search(str(error)) is not None


@contextmanager
def machine_faults() -> Iterator[None]:
    """Turns a lack of memory or disk, wherever it strikes, into a RunError."""
    try:
        yield
    except (MemoryError, RuntimeError, OSError) as error:
        if is_out_of_memory(error):
            raise RunError(
                "The machine ran out of memory. Free some, or lower --batch-tokens if a model was running, and run "
                "again; finished scores are kept."
            ) from error
        if isinstance(error, OSError) and not isinstance(error, BrokenPipeError):
            raise RunError(f"The run could not go on ({first_line(error)}). Mend that, and run again.") from error
        raise


def listing(names: Iterable[str]) -> str:
    known = list(names)
    more = f" and {len(known) - _MOST_LISTED} more" if len(known) > _MOST_LISTED else ""
    return ", ".join(known[:_MOST_LISTED]) + more if known else "nothing"
