"""Finding the header of a table, and the columns that a reader looks for under the names that people give them."""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from pathlib import Path
from statistics import median_low

from remnant.core.errors import InputError
from remnant.core.messages import as_ours
from remnant.core.text import canonical
from remnant.data.readers.cells import shown

_COLUMN_WORDS = (
    "id|no|number|name|surname|first|last|full|customer|client|user|person|subject|email|mail|phone|mobile|address|"
    "city|country|date|birth|dob|time|timestamp|ticket|request|title|body|text|content|messages?|notes?|description|"
    "status|question|answer|prompt|completion|response|instruction|input|output|chosen|rejected"
)
_COLUMN_NAME = re.compile(rf"\W*(?:[^\W\d_]+[\s_.-]){{0,2}}(?:{_COLUMN_WORDS})[\s_-]?(?:id|name)?\W*", re.I)
_SENTENCE = re.compile(r"(?:\S+\s+){3}.*[.?!]$", re.S)
LINES_BEFORE_HEADER = 50
_LONGEST_NAME = 200


def find_any_header(rows: Sequence[Sequence[object]]) -> int | None:
    """The first row that is as wide as the table, unless that row is plainly data."""
    full = {at: [shown(cell)[:1000].strip() for cell in rows[at]] for at in full_rows(rows)}
    if not full:
        return None
    first, *later = full
    if is_named(full[first]):
        return first
    if named := next((at for at in later if is_named(full[at])), None):
        return named
    if _has_usual_name(full[first]):
        return first
    # Under a single column called "text", prose with unquoted commas is wider than its header.
    if first and is_named([shown(cell)[:1000].strip() for cell in rows[first - 1]]):
        return first - 1
    return None if later and any(map(_are_values, full[first], full[later[0]])) else first


def _has_usual_name(cells: Sequence[str]) -> bool:
    return any(_COLUMN_NAME.fullmatch(cell[:1000]) for cell in cells)


def full_rows(rows: Sequence[Sequence[object]]) -> list[int]:
    """The rows that are as wide as the table. A title has fewer cells."""
    filled = [[at for at, cell in enumerate(cells, 1) if str(cell).strip()] for cells in rows]
    wide = [places for places in filled if len(places) > 1] or [places for places in filled if places]
    if not wide:
        return []
    count, reach = median_low(map(len, wide)), median_low(places[-1] for places in wide)
    return [at for at, places in enumerate(filled) if 2 * len(places) > count and places[-1] >= reach]


def fit(rows: Sequence[Sequence[str]]) -> tuple[int, int]:
    """How well a separator splits the rows: how many have the width of the first full one, and that width."""
    widths = [len(cells) for cells in rows[next(iter(full_rows(rows)), len(rows)) :] if any(cells)]
    # Where most lines do not hold it, or hold it as often as prose might, it is part of a single column's text.
    if not widths or widths[0] < 2 or 2 * sum(1 < width <= widths[0] + 1 for width in widths) <= len(widths):
        return 0, 0
    return widths.count(widths[0]), widths[0]


def is_named(cells: Sequence[str]) -> bool:
    """Whether most cells are usual names of columns, and none is an address or starts as a number does."""
    filled = [cell for cell in cells if cell]
    has_value = any("@" in cell or re.search(r"^\d|\d\d\d", cell) for cell in filled)
    return not has_value and 2 * sum(bool(_COLUMN_NAME.fullmatch(cell)) for cell in filled) > len(filled)


def _are_values(cell: str, below: str) -> bool:
    """Whether two cells are of a kind that no column is named with, such as C17 above C18."""
    if re.search(r"\d", cell) and _shape(cell) == _shape(below):
        return True
    return ("@" in cell and "@" in below) or bool(_SENTENCE.match(cell) and _SENTENCE.match(below))


def _shape(cell: str) -> str:
    return re.sub(r"\d+", "9", re.sub(r"[^\W\d]+", "a", cell))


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
