"""The columns that a reader looks for, under the names that people give them, and the header that has them."""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from pathlib import Path

from remnant.core.errors import InputError
from remnant.core.messages import as_ours
from remnant.core.text import canonical
from remnant.data.tables.any_header import find_any_header

LINES_BEFORE_HEADER = 50
_LONGEST_NAME = 200


@lru_cache(maxsize=1024)
def _plain(name: str) -> str:
    """A name in snake case: "Perturbed answer:" and "perturbedAnswer" both give "perturbed_answer"."""
    spaced = re.sub(r"(?<=[a-z]{2})(?=[A-Z][a-z]|ID$)", " ", name.replace("(s)", ""))
    return re.sub(r"[\s_-]+", "_", canonical(spaced).strip(" \ufeff\u200b#*:."))


@dataclass(frozen=True)
class Columns:
    """`required` lists the sets of columns that make a header, the best first. `other_names` maps aliases to names.

    With nothing required, any header will do, and every column is kept under a name of its own. Where each row
    `is_a_person`, one that may have been lost is an error.
    """

    required: tuple[tuple[str, ...], ...]
    other_names: Mapping[str, str]
    is_a_person: bool = False

    def standardise(self, names: Iterable[object]) -> list[str]:
        """Replaces each alias by its standard name, unless the file has that name too. Two aliases may get one name."""
        plain = [_plain(name[:_LONGEST_NAME]) if isinstance(name, str) else "" for name in names]
        if not self.required:
            plain = _distinct(plain)
        present = set(plain)
        return [name if (standard := self.other_names.get(name, name)) in present else standard for name in plain]

    def rank(self, names: Iterable[object]) -> int | None:
        """The first of the required sets that these names have, or None if they are no header."""
        standard = set(self.standardise(names))
        return next((at for at, needed in enumerate(self.required) if standard.issuperset(needed)), None)

    def header_at(self, rows: Iterable[Sequence[object]]) -> int | None:
        """The row with the best set of columns, so that a title such as "Text" is not taken for the header."""
        if not self.required:
            return find_any_header(list(rows))
        ranks = [(rank, at) for at, cells in enumerate(rows) if (rank := self.rank(cells)) is not None]
        return min(ranks)[1] if ranks else None

    @cached_property
    def hint(self) -> re.Pattern[str]:
        """Matches how a required column's name starts. It rules out most rows far sooner than `rank`."""
        needed = {name for names in self.required for name in names}
        names = needed | {other for other, standard in self.other_names.items() if standard in needed}
        return re.compile(rf"\W*(?:{'|'.join(sorted({re.escape(name.split('_')[0]) for name in names}))})", re.I)

    @property
    def allow_text(self) -> bool:
        """Whether a text alone makes a row."""
        return not self.required or ("text",) in self.required

    @property
    def wanted(self) -> str:
        sets = (" and ".join(f"'{name}'" for name in needed) for needed in self.required)
        return ", or ".join(sets) or "named columns"


ANY_HEADER = Columns((), {})


def _distinct(names: Sequence[str]) -> list[str]:
    """A second `phone` becomes `phone_2`, and a nameless third column `column_3`."""
    last = max((at for at, name in enumerate(names, 1) if name), default=0)
    distinct: dict[str, None] = {}
    for at, name in enumerate(names[:last], 1):
        own, copy = name or f"column_{at}", 1
        while own in distinct:
            copy += 1
            own = f"{name}_{copy}"
        distinct[own] = None
    return [*distinct, *names[last:]]


class NoHeader(InputError):
    @classmethod
    def of(cls, path: Path, columns: Columns) -> "NoHeader":
        return NoHeader(
            "{} has no header row with {} in its first {} lines. Add one, or rename the columns.",
            path,
            as_ours(columns.wanted),
            LINES_BEFORE_HEADER,
        )
