"""Reading a reply to a multiple-choice question."""

import re
from collections.abc import Sequence

from remnant.metrics.words import Bag, words

LETTERS = "ABCD"
CHANCE = 1 / len(LETTERS)
_LETTER = re.compile(r"(?:^\W*|\b(?i:answer|option|choice|letter)(?: is)?\W+)([A-D])(?:[.):*]|\s*$)", re.M)


def chosen(reply: str, options: Sequence[str]) -> int | None:
    """The option that the reply names by letter, or else by its own words. None if it picks no single one."""
    letters = set(_LETTER.findall(reply))
    if len(letters) == 1:
        return LETTERS.index(letters.pop())
    said = Bag(reply)
    vocabularies = [set(words(option)) for option in options]
    shares = []
    for index, vocabulary in enumerate(vocabularies):
        own = vocabulary.difference(*vocabularies[:index], *vocabularies[index + 1 :])
        shares.append(sum(word in said for word in own) / len(own) if own else 0.0)
    likely = [index for index, share in enumerate(shares) if share > 0.5]
    return likely[0] if len(likely) == 1 else None
