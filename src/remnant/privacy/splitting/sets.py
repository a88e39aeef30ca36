"""Writing the forget, retain and holdout sets: as rows for an audit, and as copies of the user's own files."""

import shutil
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path

from remnant.core import progress
from remnant.core.files import cannot_write, write_json_lines
from remnant.core.objects import Rows
from remnant.core.records import Item
from remnant.data import overlap
from remnant.data.rows import content
from remnant.data.shards import map_shards
from remnant.data.training_files import write_kept
from remnant.privacy.splitting.audit_rows import AuditRow, forget_rows, numbered_row
from remnant.privacy.splitting.decisions import Search
from remnant.privacy.splitting.folder import SETS, copy_names
from remnant.privacy.splitting.sorting import SearchedShard, Sorting

_ROWS_AT_ONCE = 20_000
# It is only an early warning. An audit compares all the rows that it is given.
_FORGET_ROWS_COMPARED = 5000


@dataclass
class _Overlaps:
    """What retained rows share with the forget rows, and the contents that they share with the holdout rows."""

    copies: dict[object, overlap.Pair] = field(default_factory=dict)
    facts: dict[object, overlap.Pair] = field(default_factory=dict)
    seen: set[object] = field(default_factory=set)

    def add(self, forget: Sequence[Item], unseen: Sequence[Item], retained: Sequence[Item]) -> None:
        self.seen |= {content(row) for row, _ in overlap.copies(unseen, retained)}
        self.copies = {content(pair[0]): pair for pair in overlap.telling_copies(forget, retained)} | self.copies
        shared = overlap.shared_facts(forget, retained, besides=list(self.copies.values()))
        self.facts = {(pair[0].where, content(pair[0])): pair for pair in shared} | self.facts


@dataclass(frozen=True)
class _Writing:
    """`sets` are those whose files are copied, under their `names`."""

    search: Search
    forget: Sequence[Item]
    unseen: Sequence[Item]
    folder: Path
    sets: Sequence[str]
    names: Mapping[Rows, Path]


def write_sets(sorting: Sorting, folder: Path, sets: Sequence[str] = SETS) -> list[str]:
    """Writes SET.jsonl, and SET/NAME for each file in the file's own format. Returns the sets that have rows.

    It warns of what the forget and retain sets share. Holdout rows that either has too are left out.
    """
    search = sorting.search

    def removed() -> Iterator[AuditRow]:
        return (row for decision in sorting.forget for row in forget_rows(search, decision))

    def removed_items() -> Iterator[Item]:
        return (item for row in removed() for item in row.items)

    holdout = [
        numbered_row(search, each.record, [subject for subject in each.about if subject in sorting.held], number)
        for number, each in enumerate(sorting.holdout, 1)
    ]
    forget, unseen = list(islice(removed_items(), _FORGET_ROWS_COMPARED)), [one for row in holdout for one in row.items]
    writing = _Writing(search, forget, unseen, folder, sets, copy_names(list(sorting.totals)))
    parts = [(each, folder / f"retain.{at}") for at, each in enumerate(sorting.shards)]
    found = list(map_shards(sorting.workers, _write_shard, writing, parts, "Shards written"))
    _warn_of(found)
    seen, left = set[object]().union(*(each.seen for each in found)), removed_items()
    while unseen and (some := list(islice(left, _ROWS_AT_ONCE))):
        seen |= {content(row) for row, _ in overlap.copies(unseen, some)}
    kept = [row for row in holdout if not row.items or content(row.items[-1]) not in seen]
    if len(kept) < len(holdout):
        progress.warn("{} holdout rows are left out, as other subjects have them too.", len(holdout) - len(kept))
    has_rows = {"retain": _joined([file for _, file in parts if file.exists()], folder / "retain.jsonl")}
    for name, rows in (("forget", removed()), ("holdout", kept)):
        has_rows[name] = name in sets and write_json_lines(folder / f"{name}.jsonl", (row.fields for row in rows))
    return [name for name in SETS if has_rows[name]]


def _write_shard(writing: _Writing, part: tuple[SearchedShard, Path]) -> _Overlaps:
    (searched, file), search, overlaps = part, writing.search, _Overlaps()
    shard, homes = searched.shard, {at: home for home, numbers in searched.leaving.items() for at in numbers}

    def rows() -> Iterator[dict[str, object]]:
        every = enumerate(zip(search.records(shard), searched.findings, strict=True))
        retained, items = ((record, found[0]) for at, (record, found) in every if at not in homes), list[Item]()
        for number, (record, about) in enumerate(retained, searched.retained_before + 1):
            yield (row := numbered_row(search, record, about, number)).fields
            items += row.items
            if number % _ROWS_AT_ONCE == 0:
                overlaps.add(writing.forget, writing.unseen, items)
                items = []
        overlaps.add(writing.forget, writing.unseen, items)

    # The warnings were given when the records were searched.
    with progress.silenced(warnings_only=True):
        write_json_lines(file, rows())
    for home in (each for each in writing.sets if each == "retain" or searched.leaving[each]):
        target = writing.folder / home / writing.names[shard.source]
        write_kept(shard.source, lambda at: homes.get(at, "retain") == home, target, search.is_data, shard.files)  # noqa: B023
    return overlaps


def _warn_of(found: Sequence[_Overlaps]) -> None:
    copies = {key: pair for each in reversed(found) for key, pair in each.copies.items()}
    facts = {key: pair for each in reversed(found) for key, pair in each.facts.items()}
    if copies:
        about = overlap.about_copies(list(copies.values()))
        progress.warn("{} No claim can be supported until one side drops them.", about)
    if facts:
        progress.warn("{}", overlap.about_facts(list(facts.values())))


def _joined(parts: Sequence[Path], whole: Path) -> bool:
    try:
        for part in parts[1:]:
            with part.open("rb") as source, parts[0].open("ab") as target:
                shutil.copyfileobj(source, target)
            part.unlink()
        return bool(parts and parts[0].replace(whole))
    except OSError as error:
        raise cannot_write(whole, error) from error
