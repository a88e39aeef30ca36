"""Searching all the data, shard by shard, and settling which records leave. Only their numbers stay in memory."""

import weakref
from array import array
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from tempfile import TemporaryFile
from typing import IO, Any

from remnant.core import progress
from remnant.core.jobs import Workers
from remnant.core.objects import Rows
from remnant.core.spool import Spool
from remnant.data.people.filing import Filing
from remnant.data.readers.record import Record
from remnant.data.shards import Shard, map_shards
from remnant.privacy.splitting.conversations import Conversations, Thread
from remnant.privacy.splitting.decisions import MISSED, Decision, Judge, PersonFound, Search

# Whom a record is about, the requested people in it, and its threads. The record comes too if it may leave.
Finding = tuple[tuple[str, ...], tuple[PersonFound, ...], Sequence[Thread], Record | None]


@dataclass
class SearchedShard:
    """`leaving` has, by set, the numbers of records within the shard. Earlier shards have `retained_before` records."""

    shard: Shard
    findings: Spool[Finding]
    has_threads: bool
    retained_before: int = 0
    leaving: dict[str, "array[int]"] = field(default_factory=lambda: {"forget": array("q"), "holdout": array("q")})


class Sorting:
    """`overruled` are the keys of the decisions that the user has turned round, and `held` the holdout subjects.

    What is found goes into the folder `scratch`, which the caller must delete, since it holds her records. Workers need
    one. Without it, all goes into one file that has no name, and so is never left behind.
    """

    def __init__(
        self,
        search: Search,
        shards: Sequence[Shard],
        overruled: Collection[str] = (),
        held: Collection[str] = (),
        workers: Workers | None = None,
        scratch: Path | None = None,
    ) -> None:
        self.search, self.held, self.workers = search, held, workers
        self.totals, self._judge = Counter[Rows](), Judge(search, overruled)
        unnamed = TemporaryFile()  # noqa: SIM115
        weakref.finalize(self, unnamed.close)
        parts = [(shard, scratch / f"findings-{at}" if scratch else unnamed) for at, shard in enumerate(shards)]
        self.shards = list(map_shards(workers, _searched, (self._judge, held), parts, "Shards searched"))
        self._notable = Spool(self._settled(), unnamed)

    @property
    def notable(self) -> Iterator[Decision]:
        """The records that leave, or that a requested person may be in."""
        return (Decision(self.shards[at].shard.source, *rest) for at, *rest in self._notable)

    @property
    def forget(self) -> Iterator[Decision]:
        return (each for each in self.notable if each.removed_for)

    @property
    def holdout(self) -> Iterator[Decision]:
        return (each for each in self.notable if not each.removed_for and _is_held(each.about, self.held))

    @property
    def listed(self) -> Iterator[Decision]:
        return (each for each in self.notable if any(mention.key for mention in each.mentions))

    @property
    def retained(self) -> int:
        return self.totals.total() - self.count("forget") - self.count("holdout")

    def count(self, home: str) -> int:
        return sum(len(each.leaving[home]) for each in self.shards)

    def subjects_not_removed(self) -> set[str]:
        subjects = set[str]()
        for searched in self.shards:
            removed = set(searched.leaving["forget"])
            subjects.update(
                each for at, found in enumerate(searched.findings) if at not in removed for each in found[0]
            )
        return subjects

    def say_what_was_missed(self) -> None:
        if missed := sum(any(each.reason == MISSED for each in decision.removed_for) for decision in self.forget):
            progress.warn(
                "the first search missed {:,} of the {:,} records that are removed, and a second one found them. "
                "Look at them in review.csv: your data may write people in a way that neither search knows.",
                missed,
                self.count("forget"),
            )

    def _settled(self) -> Iterator[tuple[Any, ...]]:
        """A `Decision` but for its file, which may be rows in memory, and is given as the number of the shard."""
        conversations, retained = self._conversations(), 0
        for at, searched in enumerate(self.shards):
            source, searched.retained_before = searched.shard.source, retained
            for number, (about, mentions, threads, record) in enumerate(searched.findings):
                if record is None:
                    continue
                if theirs := conversations.people_of(threads, source):
                    mentions = self._judge.in_conversation(record, about, mentions, theirs)
                is_removed, is_held = any(each.removes for each in mentions), _is_held(about, self.held)
                if is_removed or is_held:
                    searched.leaving["forget" if is_removed else "holdout"].append(number)
                if mentions or is_held:
                    yield at, self.totals[source] + number, record, about, mentions
            self.totals[source] += len(searched.findings)
            retained += len(searched.findings) - sum(map(len, searched.leaving.values()))

    def _conversations(self) -> Conversations:
        """A later turn, in any shard, can show whose a conversation is."""
        conversations = Conversations(self._judge.requested_in)
        shards = [each for each in self.shards if each.has_threads]
        for searched in shards:
            for about, mentions, threads, record in searched.findings:
                removing = [(each.person, each.certain and not each.key) for each in mentions if each.removes]
                # A turn that has shown her by itself is for the user to overrule.
                texts = record.all_text() if record and not mentions else ()
                conversations.note(threads, searched.shard.source, texts, bool(about), removing)
        conversations.finish((threads, about) for each in shards for about, _, threads, _ in each.findings)
        return conversations


def _is_held(about: Sequence[str], held: Collection[str]) -> bool:
    return any(subject in held for subject in about)


def _searched(shared: tuple[Judge, Collection[str]], part: tuple[Shard, Path | IO[bytes]]) -> SearchedShard:
    (judge, held), (shard, where), has_threads = shared, part, False

    def findings() -> Iterator[Finding]:
        nonlocal has_threads
        for filed in Filing(judge.finder).of(judge.search.records(shard)):
            about, mentions = judge.of(filed)
            has_threads |= bool(filed.threads)
            may_leave = mentions or filed.threads or _is_held(about, held)
            yield about, mentions, filed.threads, filed.record if may_leave else None

    return SearchedShard(shard, Spool(findings(), where), has_threads)
