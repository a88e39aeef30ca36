"""Progress and notes on standard error, so that standard output holds results alone."""

import os
import re
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import TextIO

_SECONDS_BETWEEN_LINES = 15.0
_SECONDS_BETWEEN_REDRAWS = 0.2
# Control characters, line and paragraph separators, direction overrides, and lone surrogates.
UNPRINTABLE = re.compile("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")
_censors: list[Callable[[str], str]] = []


def printable(text: str, *, keep: str = "") -> str:
    """`text` with control characters spelled out, so that it cannot drive a terminal."""
    return UNPRINTABLE.sub(lambda found: found[0] if found[0] in keep else ascii(found[0])[1:-1], text)


def note(message: str) -> None:
    # Later lines are indented, so that a line break in a file's name cannot forge a line of ours.
    if message := _censored(message):
        _write(printable(message, keep="\n").replace("\n", "\n    ") + "\n")


@contextmanager
def censored(censor: Callable[[str], str]) -> Iterator[None]:
    """Inside, every note and label passes through `censor` first."""
    _censors.append(censor)
    try:
        yield
    finally:
        _censors.remove(censor)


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
        line = f"  {printable(_censored(label))}: {done}/{total}, about {left:.0f} s left"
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


def _censored(text: str) -> str:
    for censor in reversed(_censors):
        text = censor(text)
    return text


def _write(text: str) -> None:
    """A log on a full disk must not end the run, least of all with Python's exit code 1, which means "refuted"."""
    try:
        print(text, end="", file=sys.stderr, flush=True)
    except OSError:
        abandon(sys.stderr)
