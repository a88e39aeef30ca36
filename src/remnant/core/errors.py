"""The two ways in which a command can fail. Neither is ever a verdict."""

import importlib
import logging
import re
import warnings
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from types import ModuleType
from typing import Any

from remnant.core.messages import LEFT_OUT, Notice, as_ours, hiding, joined, say, shown

_NO_MEMORY = re.compile(
    r"can(not|'t) (allocate memory|start new thread)|out of memory|not enough memory|bad_alloc", re.I
)
_MOST_LISTED = 30
_HOW_TO_SEE = f" ({LEFT_OUT} is text that could name someone. Run without --anonymous to see it.)"


class RemnantError(Exception):
    """Base class of the errors that remnant raises on purpose. It is made as `say` makes a message."""

    def __init__(self, template: str, *arguments: object) -> None:
        super().__init__(say(template, *arguments))

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), ("{}", *self.args)


class InputError(RemnantError):
    """Bad input: a file, model or setting that the user must mend. Exit code 2."""


class OtherRecipe(InputError):
    """The output folder holds a model that was made in another way."""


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
            "{} needs {}. In remnant's folder, run: pip install '.[{}]'",
            purpose,
            as_ours(module.partition(".")[0]),
            as_ours(extra),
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
            raise RunError("The run could not go on ({}). Mend that, and run again.", first_line(error)) from error
        raise


def listing(names: Iterable[str]) -> Notice:
    if not (known := list(names)):
        return say("nothing")
    rest = len(known) - _MOST_LISTED
    return say("{}{}", joined(", ", known[:_MOST_LISTED]), say(" and {} more", rest) if rest > 0 else "")


@contextmanager
def anonymously(inputs: Mapping[str, str]) -> Iterator[None]:
    """Inside, no note or error has the user's text. Libraries' warnings cannot be rewritten, so they are silenced."""
    level = logging.root.manager.disable
    logging.disable(logging.CRITICAL)
    with hiding(inputs), warnings.catch_warnings(action="ignore"):
        try:
            with machine_faults():
                yield
        except RemnantError as error:
            message, kind = shown(error.args[0]), InputError if isinstance(error, InputError) else RunError
            raise kind(
                "{}{}", message, as_ours(_HOW_TO_SEE * (LEFT_OUT in message and _HOW_TO_SEE not in message))
            ) from None
        except BrokenPipeError:
            raise
        except Exception as error:
            raise RunError("The run failed ({}: …).{}", as_ours(type(error).__name__), as_ours(_HOW_TO_SEE)) from None
        finally:
            logging.disable(level)
