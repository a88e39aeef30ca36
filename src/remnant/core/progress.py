"""Progress and notes on standard error, so that standard output holds results alone."""

import logging
import os
import re
import sys
import time
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from typing import TextIO

from remnant.core.messages import Notice, is_hiding, say, shown

_SECONDS_BETWEEN_LINES = 15.0
_SECONDS_BETWEEN_REDRAWS = 0.2
# Control characters, line and paragraph separators, direction overrides, and lone surrogates.
UNPRINTABLE = re.compile("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")


def printable(text: str, *, keep: str = "") -> str:
    """`text` with control characters spelled out, so that it cannot drive a terminal."""
    return UNPRINTABLE.sub(lambda found: found[0] if found[0] in keep else ascii(found[0])[1:-1], text)


class _StandardError(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        # Later lines are indented, so that a line break in a file's name cannot forge a line of ours.
        text = printable(record.getMessage(), keep="\n").replace("\n", "\n    ")
        _write(f"{'Warning: ' * (record.levelno == logging.WARNING)}{text}\n")


_LOG = logging.getLogger("remnant")
_LOG.addHandler(_StandardError())
_LOG.setLevel(logging.INFO)
_LOG.propagate = False


def note(template: str, *arguments: object) -> None:
    """It takes what `say` does, and so does `warn`."""
    _log(logging.INFO, say(template, *arguments))


def warn(template: str, *arguments: object) -> None:
    _log(logging.WARNING, say(template, *arguments))


def _log(level: int, message: Notice) -> None:
    # An anonymous run disables logging, to silence libraries. `handle` is not subject to that.
    if level >= _LOG.level:
        _LOG.handle(_LOG.makeRecord(_LOG.name, level, "", 0, shown(message), (), None))


@contextmanager
def _filtered(passes: Callable[[logging.LogRecord], bool]) -> Iterator[None]:
    _LOG.addFilter(passes)
    try:
        yield
    finally:
        _LOG.removeFilter(passes)


def silenced(*, warnings_only: bool = False) -> AbstractContextManager[None]:
    return _filtered(lambda record: warnings_only and record.levelno != logging.WARNING)


@contextmanager
def warnings_noted() -> Iterator[list[str]]:
    """Yields the list to which warnings go, in place of the terminal. Notes are dropped."""
    noted: list[str] = []
    handler = logging.Handler(logging.WARNING)
    handler.emit = lambda record: noted.append(record.msg)  # type: ignore[method-assign]
    usual, _LOG.handlers = _LOG.handlers, [handler]
    try:
        yield noted
    finally:
        _LOG.handlers = usual


def warning_once() -> AbstractContextManager[None]:
    """A file that is read several times would repeat its warnings."""
    said = Counter[str]()

    def is_new(record: logging.LogRecord) -> bool:
        said[record.msg] += record.levelno == logging.WARNING
        return said[record.msg] <= 1

    return _filtered(is_new)


@contextmanager
def task(label: str, total: int) -> Iterator[Callable[[int], None]]:
    """Yields a function to call with each amount of finished work. Quick tasks print nothing."""
    live = sys.stderr.isatty()
    pause = _SECONDS_BETWEEN_REDRAWS if live else _SECONDS_BETWEEN_LINES
    started = shown = time.monotonic()
    done = 0

    def advance(amount: int) -> None:
        nonlocal done, shown
        done += amount
        now = time.monotonic()
        if now - shown < pause or not done:
            return
        shown = now
        left = (now - started) * max(total - done, 0) / done
        line = f"  {'working' if is_hiding() else printable(label)}: {done}/{total}, about {left:.0f} s left"
        _write(f"\r{line}\x1b[K" if live else f"{line}\n")

    try:
        yield advance
    finally:
        if live and shown != started:
            _write("\r\x1b[K")


def abandon(stream: TextIO) -> None:
    """Redirects a broken stream to the null device. Otherwise Python retries it on exit and changes the exit code."""
    with suppress(OSError), open(os.devnull, "w") as nowhere:  # noqa: PTH123
        os.dup2(nowhere.fileno(), stream.fileno())


def _write(text: str) -> None:
    """A log on a full disk must not end the run, least of all with Python's exit code 1, which means "refuted"."""
    try:
        print(text, end="", file=sys.stderr, flush=True)
    except OSError:
        abandon(sys.stderr)
