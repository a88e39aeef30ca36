"""Taking the erased people out of the data: the retained files, and each person's rows for the audit."""

import json
import shutil
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from tempfile import TemporaryDirectory

from remnant.core.files import make_folder, write_json_lines
from remnant.core.jobs import Workers
from remnant.core.objects import Rows
from remnant.data.items import TABLE_VALUES, items_of
from remnant.data.readers.record import Record
from remnant.data.shards import Shard
from remnant.privacy.erasing.erased_people import ErasedPeople
from remnant.privacy.ledger.folder import FORGET_ROWS, RETAIN_ROWS, RETAINED, Entry, Folder
from remnant.privacy.ledger.kept_rows import FILE, PLACE, RECORD, TEXT, Row, kept_rows, without_her, without_origin
from remnant.privacy.splitting import review
from remnant.privacy.splitting.audit_rows import forget_rows
from remnant.privacy.splitting.decisions import OWN, PersonFound
from remnant.privacy.splitting.folder import copy_names
from remnant.privacy.splitting.sets import write_sets
from remnant.privacy.splitting.sorting import Sorting


@dataclass
class Case:
    """What a run found of one person. `rows` are for the audit, and include those kept from earlier runs.

    `found` and `removed` count records by file. `unseen` counts those that no earlier run had met, and `doubtful`
    those that were removed though they may be someone else's. `subject` is what results call her: her id or else, since
    they are handed on and outlive her request, its number.
    """

    entry: Entry
    subject: str
    request_id: str | None
    rows: list[Row]
    found: Counter[Rows] = field(default_factory=Counter)
    removed: Counter[Rows] = field(default_factory=Counter)
    unseen: int = 0
    doubtful: int = 0

    @property
    def audited_rows(self) -> list[Row]:
        """A chat with no reply and no value gives an audit nothing to ask."""
        return [row for row in self.rows if items_of(Record("", without_origin(row)))]

    @property
    def fields(self) -> list[str]:
        return list(dict.fromkeys(name for row in self.rows for name in row.get(TABLE_VALUES, ())))


@dataclass(frozen=True)
class Removal:
    """`cases` go by place in the table. `to_review` counts the lines of review.csv."""

    cases: dict[int, Case]
    sorting: Sorting
    to_review: int
    retain_rows: list[Row]

    @property
    def forget_rows(self) -> list[Row]:
        return [
            without_origin(row) | {"request_id": case.request_id or case.entry.label}
            for case in self.cases.values()
            for row in case.rows
        ]


def remove(folder: Folder, erased: ErasedPeople, shards: Sequence[Shard], workers: Workers | None) -> Removal:
    """Writes the retained data into the folder's unfinished part. Of the rest, only review.csv changes."""
    make_folder(folder.unfinished)
    make_folder(folder.data)
    reviewed = review.read_review(folder.data / review.REVIEW)
    with TemporaryDirectory(dir=folder.unfinished) as scratch:
        sorting = Sorting(erased.search, shards, reviewed.overruled, (), workers, Path(scratch))
        has_rows = write_sets(sorting, folder.unfinished, [RETAINED])
    retained = list(map(json.loads, (folder.unfinished / RETAIN_ROWS).read_bytes().splitlines() if has_rows else ()))
    cases = cases_of(folder, erased, sorting)
    listed = [line for decision in sorting.listed for line in review.entries_of(decision)]
    reviewed.write(listed)
    return Removal(cases, sorting, len(listed), retained)


def cases_of(folder: Folder, erased: ErasedPeople, sorting: Sorting) -> dict[int, Case]:
    cases: dict[int, Case] = {}
    for at, entry in sorted(erased.entries.items(), key=lambda pair: pair[1].number):
        person, earlier = erased.person(at), sum(case.entry is entry for case in cases.values())
        subject = person.subject if person.has_id and "@" not in person.subject else entry.label
        subject += f" ({earlier + 1})" if earlier and subject == entry.label else ""
        kept = [] if earlier else [row | {"subject": subject} for row in kept_rows(folder, entry)]
        cases[at] = Case(entry, subject, " + ".join(erased.search.requested[at]) or None, kept)
    names, origins = copy_names(list(sorting.totals)), dict[str, Row]()
    by_subject = {erased.person(at).subject: case for at, case in cases.items()}
    met = {at: set(case.entry.rows) for at, case in cases.items()}
    held = {(case.entry.number, row[RECORD]) for case in cases.values() for row in case.rows}
    for decision in sorting.notable:
        record = folder.record_hash(decision.record)
        for mention in decision.mentions:
            case, entry = cases[mention.person], cases[mention.person].entry
            case.found[decision.file] += mention.certain or mention.removes
            entry.overruled = sorted(set(entry.overruled) - {record} | ({record} if _is_cleared(mention) else set()))
            if mention.removes:
                case.removed[decision.file] += 1
                case.unseen += record not in met[mention.person]
                case.doubtful += not mention.certain
                entry.rows.append(record)
                if mention.person in erased.signed_up_again and mention.reason == OWN:
                    entry.rows_of_new_ids = sorted({*entry.rows_of_new_ids, record})
            elif (entry.number, record) in held:
                # The user has since said that it is someone else's.
                case.rows = [row for row in case.rows if row[RECORD] != record]
        origins[record] = {
            FILE: str(names[decision.file]),
            PLACE: decision.record.where,
            TEXT: decision.record.all_text(),
        }
        for row in forget_rows(erased.search, decision):
            if ((case := by_subject[str(row.fields["subject"])]).entry.number, record) not in held:
                case.rows.append(row.fields | {"subject": case.subject, RECORD: record})
    for case in cases.values():
        admitted = case.entry.rows_of_new_ids if case.entry.readmitted else ()
        case.rows = [row | origins.get(row[RECORD], {}) for row in case.rows if row[RECORD] not in admitted]
        case.entry.rows = sorted(set(case.entry.rows))
    for at, closed in ((at, case.entry) for at, case in cases.items() if case.entry.closed):
        for case in (each for each in cases.values() if not each.entry.closed):
            case.rows = [without_her(folder, row, case.entry, closed, erased.person(at).name) for row in case.rows]
    return cases


def _is_cleared(mention: PersonFound) -> bool:
    return mention.overruled and not mention.removes


def publish(folder: Folder, removal: Removal) -> None:
    """The ledger and her rows are saved before anything is replaced. The rest can be made again."""
    folder.save()
    for entry in folder.ledger.entries:
        own = [
            row | ({"request_id": case.request_id} if case.request_id else {})
            for case in removal.cases.values()
            if case.entry is entry
            for row in case.rows
        ]
        write_json_lines(folder.rows_of(entry), [] if entry.closed else own)
    shutil.rmtree(folder.data / RETAINED, ignore_errors=True)
    for name in (RETAINED, RETAIN_ROWS):
        (folder.unfinished / name).replace(folder.data / name)
    write_json_lines(folder.data / FORGET_ROWS, removal.forget_rows)
