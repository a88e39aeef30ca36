"""The two ways in which a command can fail. Neither is ever a verdict."""

import importlib
from types import ModuleType


class RemnantError(Exception):
    """Base class of the errors that remnant raises on purpose."""


class InputError(RemnantError):
    """Bad input: a file, model or setting that the user must mend. Exit code 2."""


class RunError(RemnantError):
    """The input was fine but the run could not finish. Exit code 4."""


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
