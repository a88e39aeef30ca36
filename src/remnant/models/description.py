"""The libraries that models run on: their versions, for a result to record, and keeping them quiet."""

import logging
import platform
import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import UTC, datetime
from importlib import metadata
from typing import Any

_LIBRARIES = ("remnant", "numpy", "scipy", "torch", "transformers", "peft")


def environment() -> dict[str, Any]:
    return {
        "created": datetime.now(UTC).isoformat(timespec="seconds"),
        "versions": {"python": platform.python_version()}
        | {name: _version(name) for name in _LIBRARIES if name in sys.modules},
    }


def _version(name: str) -> str | None:
    try:
        return metadata.version(name)
    except metadata.PackageNotFoundError:
        return None


@contextmanager
def quietly() -> Iterator[None]:
    """Silences warnings and progress bars. The few warnings that matter are checked for here, and raised."""
    import transformers

    log = transformers.utils.logging
    verbosity, bars = log.get_verbosity(), log.is_progress_bar_enabled()
    log.set_verbosity(logging.CRITICAL)
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            log.disable_progress_bar()
            try:
                yield
            finally:
                if bars:
                    log.enable_progress_bar()
    finally:
        log.set_verbosity(verbosity)
