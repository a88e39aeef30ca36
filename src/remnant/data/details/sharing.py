"""Values that begin as a retained subject's does, such as a household's address or a family's phone numbers.

An honest model has learned that beginning from the other subject, and would rank it above any decoy. So the decoys keep
it, and only the rest is redrawn.
"""

import math
import re
from collections.abc import Sequence
from dataclasses import replace
from itertools import islice

import numpy as np

from remnant.core.records import Item
from remnant.core.words import shared_start
from remnant.data.rows import UNNAMED_SUBJECT
from remnant.kinds.decoys import Choice, Decoys, Spelling

# A shared beginning is put down to luck if 3 of 60 decoys also begin as some retained value does.
_DECOYS, _DECOYS_THAT_SHARE = 60, 3


class RetainedText:
    """The retained rows that are known to be about someone else."""

    def __init__(self, retained: Sequence[Item], erased: Sequence[str]) -> None:
        skipped = {UNNAMED_SUBJECT, *erased}
        rows = [row for row in retained if row.subject not in skipped]
        self._subjects = len({row.subject for row in rows})
        self._rows = [_plain(f"{row.question or ''} {row.answer}") for row in rows]
        self._text = "\n".join(self._rows)

    def without_shared(self, made: Decoys, mentions: Sequence[str], name: str) -> Decoys:
        """The decoys, less the slots that a retained subject shares."""
        truth = tuple(slot.truth for slot in made.slots)
        shared = {at for mention in set(mentions) for at in self._shared(made, truth, mention, _plain(name))}
        if not shared:
            return made
        free = [at for at in range(len(truth)) if at not in shared]

        def spelled_as(mention: str) -> Spelling:
            spell = made.spelled_as(mention)
            return lambda choice: spell(_with(truth, dict(zip(free, choice, strict=True))))

        return replace(made, slots=[made.slots[at] for at in free], spelled_as=spelled_as)

    def _shared(self, made: Decoys, truth: Choice, mention: str, name: str) -> list[int]:
        """The slots in the longest beginning of the mention that a retained row has, more than luck explains."""
        spell = made.spelled_as(mention)
        text, ends = spell(truth), []
        # Where each slot ends in the text, found by changing it and seeing what stays the same after it.
        for at, slot in enumerate(made.slots):
            others = [spell(_with(truth, {at: (slot.truth + step) % len(slot.options)})) for step in (1, -1)]
            ends.append(len(text) - min(shared_start(text[::-1], other[::-1]) for other in others))
        shared: list[int] = []
        for end in sorted(set(ends)):
            within = [at for at, its in enumerate(ends) if its <= end]
            # A beginning this likely is expected in some subject anyway.
            if math.prod(made.slots[at].weights[truth[at]] for at in within) * self._subjects > 1:
                continue
            start = _plain(text[:end])
            # A row that names her is her own data, left in. It must not excuse the model.
            if start not in self._text or not any(start in row and name not in row for row in self._rows):
                break
            if not self._is_luck(made, spell, within, len(text) - end):
                shared = within
        return shared

    def _is_luck(self, made: Decoys, spell: Spelling, within: Sequence[int], rest: int) -> bool:
        truth, generator = tuple(slot.truth for slot in made.slots), np.random.default_rng(0)
        drawn = [generator.choice(len(made.slots[at].options), _DECOYS, p=made.slots[at].weights) for at in within]
        decoys = (spell(_with(truth, dict(zip(within, each, strict=True)))) for each in zip(*drawn, strict=True))
        sharing = (each for each in decoys if _plain(each[: len(each) - rest]) in self._text)
        return len(list(islice(sharing, _DECOYS_THAT_SHARE))) == _DECOYS_THAT_SHARE


def _with(truth: Choice, changes: dict[int, int]) -> Choice:
    return tuple(changes.get(at, option) for at, option in enumerate(truth))


def _plain(text: str) -> str:
    """Each word follows a space, so a search finds only the starts of words."""
    return re.sub(r"\W+", " ", f" {text}").rstrip().lower()
