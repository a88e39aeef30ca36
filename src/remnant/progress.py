"""Progress and notes on standard error, so that standard output holds results alone."""

import sys
import time
import unicodedata
from collections.abc import Callable, Iterator
from contextlib import contextmanager

_SECONDS_BETWEEN_LINES = 15.0
_SECONDS_BETWEEN_REDRAWS = 0.2
_DIRECTION_OVERRIDES = "\u202a\u202b\u202c\u202d\u202e\u2066\u2067\u2068\u2069"


def printable(text: str, *, keep: str = "") -> str:
    """`text` with control characters spelled out, so that it cannot drive a terminal."""
    return "".join(
        ascii(char)[1:-1]
        if char not in keep and (unicodedata.category(char) in ("Cc", "Cs") or char in _DIRECTION_OVERRIDES)
        else char
        for char in text
    )


def note(message: str) -> None:
    print(printable(message, keep="\n"), file=sys.stderr, flush=True)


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
        line = f"  {printable(label)}: {done}/{total}, about {left:.0f} s left"
        print(f"\r{line}\x1b[K" if live else line, end="" if live else "\n", file=sys.stderr, flush=True)

    try:
        yield advance
    finally:
        if live and shown != started:
            print("\r\x1b[K", end="", file=sys.stderr, flush=True)
