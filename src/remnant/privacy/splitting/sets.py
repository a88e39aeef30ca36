"""Writing the forget, retain and holdout sets: as rows for an audit, and as copies of the user's own files."""

import json
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path
from typing import Any

from remnant.core import progress
from remnant.core.files import write_json_lines
from remnant.core.objects import Rows
from remnant.core.records import Item
from remnant.data import overlap
from remnant.data.items import items_of
from remnant.data.rows import content
from remnant.data.tables.record import Record
from remnant.data.training_files import write_kept
from remnant.privacy.splitting.audit_rows import AuditRow, audit_row, forget_rows
from remnant.privacy.splitting.fates import Fate
from remnant.privacy.splitting.folder import SETS, copy_names
from remnant.privacy.splitting.search import Search

_ROWS_AT_ONCE = 20_000
# Enough to show an audit what each column's values look like.
_ROWS_WITH_VALUES = 2000


@dataclass
class Sorting:
    """The records that leave the retained data, or are listed for review. Retained ones are only counted."""

    forget: list[Fate] = field(default_factory=list)
    holdout: list[Fate] = field(default_factory=list)
    listed: list[Fate] = field(default_factory=list)
    totals: Counter[Rows] = field(default_factory=Counter)

    @property
    def retained(self) -> int:
        return self.totals.total() - len(self.forget) - len(self.holdout)

    def take(self, fates: Iterable[Fate], held: Collection[str] = ()) -> Iterator[Fate]:
        """Passes the retained records on. `held` are the holdout subjects."""
        for fate in fates:
            self.totals[fate.file] += 1
            if any(mention.key for mention in fate.mentions):
                self.listed.append(fate)
            if fate.removed_for:
                self.forget.append(fate)
            elif any(subject in held for subject in fate.about):
                self.holdout.append(fate)
            else:
                yield fate


def write_copies(search: Search, sorting: Sorting, folder: Path, sets: Sequence[str] = SETS) -> None:
    """Writes SET/NAME for each file, in the file's own format."""
    chosen = {"forget": sorting.forget, "holdout": sorting.holdout}
    for path, name in copy_names(list(sorting.totals)).items():
        homes = {fate.index: home for home, fates in chosen.items() for fate in fates if fate.file == path}
        for home in sets:
            if home == "retain" or home in homes.values():
                write_kept(path, lambda at: homes.get(at, "retain") == home, folder / home / name, search.is_data)  # noqa: B023


def write_audit_rows(
    search: Search, fates: Iterable[Fate], folder: Path, held: Collection[str]
) -> tuple[Sorting, list[str]]:
    """Writes forget.jsonl, retain.jsonl and holdout.jsonl, and returns the names of the sets that have rows."""
    sorting, retain = Sorting(), folder / "retain.jsonl"
    written = {"retain": write_json_lines(retain, retain_rows(search, sorting.take(fates, held)))}
    forget = (row.fields for fate in sorting.forget for row in forget_rows(search, fate))
    written["forget"] = write_json_lines(folder / "forget.jsonl", forget)
    # The retained rows may not fit in memory, and what they must not share is known only once all have been read.
    with retain.open(encoding="utf-8") if written["retain"] else nullcontext(()) as lines:
        holdout = without_overlaps(search, sorting, map(json.loads, lines), held)
    written["holdout"] = write_json_lines(folder / "holdout.jsonl", (row.fields for row in holdout))
    return sorting, [name for name in SETS if written[name]]


def retain_rows(search: Search, fates: Iterable[Fate]) -> Iterator[dict[str, Any]]:
    return (row.fields for row in _audit_rows(search, fates, lambda _: True))


def _audit_rows(search: Search, fates: Iterable[Fate], is_meant: Callable[[str], bool]) -> Iterator[AuditRow]:
    for number, fate in enumerate(fates, 1):
        about = list(filter(is_meant, fate.about))
        named = search.people.called(about[0]) if about and search.has_table and number <= _ROWS_WITH_VALUES else []
        yield audit_row(search, fate.record, about[0] if about else f"document {number}", *named[:1])


def _items(rows: Iterable[AuditRow]) -> list[Item]:
    return [item for row in rows for item in row.items]


def without_overlaps(
    search: Search, sorting: Sorting, retain: Iterable[dict[str, Any]], held: Collection[str] = ()
) -> list[AuditRow]:
    """Warns of what the forget and retain sets share, and returns the holdout rows that neither has."""
    holdout = list(_audit_rows(search, sorting.holdout, held.__contains__))
    forget, unseen = _items(row for fate in sorting.forget for row in forget_rows(search, fate)), _items(holdout)
    seen = {content(row) for row, _ in overlap.copies(unseen, forget)}
    copies: dict[object, overlap.Pair] = {}
    facts: dict[object, overlap.Pair] = {}
    records = (Record(f"retain.jsonl, line {number}", row) for number, row in enumerate(retain, 1))
    while part := list(islice(records, _ROWS_AT_ONCE)):
        retained = [item for record in part for item in items_of(record, asides=False)]
        seen |= {content(row) for row, _ in overlap.copies(unseen, retained)}
        copies = {content(pair[0]): pair for pair in overlap.telling_copies(forget, retained)} | copies
        shared = overlap.shared_facts(forget, retained, besides=list(copies.values()))
        facts = {(pair[0].where, content(pair[0])): pair for pair in shared} | facts
    if copies:
        about = overlap.about_copies(list(copies.values()))
        progress.warn("{} No claim can be supported until one side drops them.", about)
    if facts:
        progress.warn("{}", overlap.about_facts(list(facts.values())))
    kept = [row for row in holdout if not row.items or content(row.items[-1]) not in seen]
    if len(kept) < len(holdout):
        progress.warn("{} holdout rows are left out, as other subjects have them too.", len(holdout) - len(kept))
    return kept
