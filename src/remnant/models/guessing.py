"""Guesses at how a reply goes on. The model checks several in one step, and only its own choices are kept."""

from collections.abc import Sequence

_KEY = 4
_MOST = 15


class Guesser:
    """Follows the expected answer or, once the reply strays, the last place where its latest tokens stood before.

    It guesses as far ahead as it has just been right, so it never wastes more tokens than it could have foretold.
    """

    def __init__(self, prompt: Sequence[int], expected: Sequence[int]) -> None:
        self._known = [*expected, *prompt]
        self._given = len(self._known)
        self._after: dict[tuple[int, ...], int] = {}
        self._indexed = _KEY
        self._next: int | None = 0
        self._right = 0

    def guess(self, reply: Sequence[int], most: int) -> list[int]:
        known = self._known
        for token in reply[len(known) - self._given :]:
            if self._next is not None and known[self._next] == token:
                self._next, self._right = self._next + 1, self._right + 1
            else:
                self._next, self._right = None, 0
            known.append(token)
        if self._next is None:
            self._after |= {tuple(known[end - _KEY : end]): end for end in range(self._indexed, len(known))}
            self._indexed = max(self._indexed, len(known))
            self._next = self._after.get(tuple(known[-_KEY:]))
            return []
        # A reply that has begun to repeat itself runs on into what is being guessed.
        return (known[self._next : self._next + _MOST] * _MOST)[: min(most, _MOST, self._right)]
