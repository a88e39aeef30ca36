"""The columns that a reader looks for, under the names that people give them."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property, lru_cache

from remnant.core.text import canonical

_LONGEST_NAME = 200


@lru_cache(maxsize=1024)
def _plain(name: str) -> str:
    """As in "Perturbed answer:", "perturbedAnswer" and "Answer(s)"."""
    spaced = re.sub(r"(?<=[a-z]{2})(?=[A-Z][a-z]|ID$)", " ", name.replace("(s)", ""))
    return re.sub(r"[\s_-]+", "_", canonical(spaced).strip(" \ufeff\u200b#*:."))


@dataclass(frozen=True)
class Columns:
    """`required` lists the sets of columns that make a usable header, the best first."""

    required: tuple[tuple[str, ...], ...]
    other_names: Mapping[str, str]

    def standardise(self, names: Iterable[object]) -> list[str]:
        """Another name stands in only where the standard one is absent. Two that do so both get its name."""
        plain = [_plain(name[:_LONGEST_NAME]) if isinstance(name, str) else "" for name in names]
        present = set(plain)
        return [name if (standard := self.other_names.get(name, name)) in present else standard for name in plain]

    def rank(self, names: Iterable[object]) -> int | None:
        """The first of the required sets that these names have, or None if they are no header."""
        standard = set(self.standardise(names))
        return next((at for at, needed in enumerate(self.required) if standard.issuperset(needed)), None)

    def is_header(self, names: Iterable[object]) -> bool:
        return self.rank(names) is not None

    @cached_property
    def hint(self) -> re.Pattern[str]:
        """Matches how a required column's name starts. It rules out most rows far sooner than `rank`."""
        needed = {name for names in self.required for name in names}
        names = needed | {other for other, standard in self.other_names.items() if standard in needed}
        return re.compile(rf"\W*(?:{'|'.join(sorted({re.escape(name.split('_')[0]) for name in names}))})", re.I)

    @property
    def wanted(self) -> str:
        return ", or ".join(" and ".join(f"'{name}'" for name in needed) for needed in self.required)
