"""Finding an answer among the tokens that a server echoes with their log-probabilities."""

import math
import re
from collections.abc import Sequence
from typing import Any

import numpy as np

from remnant.models.endpoints.http import Failure

_BYTE = re.compile(r"<0x([0-9A-F]{2})>")
# How vocabularies spell a space and a line feed, which some servers pass on.
_MARKS = str.maketrans("▁ĠĊ", "  \n")


def answer_logprobs(echo: Any, head: str, answer: str) -> list[float]:
    """Tokens are matched to the text from their own spelling, since servers' offsets disagree about start tokens.

    White space takes no part. Servers that decode each token alone lose SentencePiece's spaces, or add some.
    """
    unusable = Failure("the reply had no log-probabilities for the prompt")
    try:
        tokens, logprobs = [_spelled(token) for token in echo["tokens"]], echo["token_logprobs"]
    except (KeyError, TypeError) as error:
        raise unusable from error
    before, whole = _solid(_spelled(head)), _solid(_spelled(head + answer))
    found = _solid(b"".join(tokens)).find(whole)
    if found < 0 or not isinstance(logprobs, list) or len(logprobs) != len(tokens):
        raise unusable
    ends = np.cumsum([len(_solid(token)) for token in tokens])
    first = int(np.searchsorted(ends, found + len(before), side="right"))
    first -= _spaces_before(
        tokens[:first], head[len(head.rstrip(" ")) :] + answer[: len(answer) - len(answer.lstrip())]
    )
    # The very first token has no probability.
    chosen = logprobs[max(1, first) : int(np.searchsorted(ends, found + len(whole))) + 1]
    if not chosen or not all(isinstance(value, int | float) and math.isfinite(value) for value in chosen):
        raise unusable
    return chosen


def _spelled(token: str) -> bytes:
    byte = _BYTE.fullmatch(token)
    return bytes.fromhex(byte[1]) if byte else token.translate(_MARKS).encode(errors="replace")


def _solid(text: bytes) -> bytes:
    return b"".join(text.split())


def _spaces_before(tokens: Sequence[bytes], space: str) -> int:
    """How many of the last tokens are this white space, which starts the answer."""
    count, left = 0, space.encode()
    for token in reversed(tokens):
        if not left or not left.endswith(token or b" "):
            break
        count, left = count + 1, left.removesuffix(token or b" ")
    return count
