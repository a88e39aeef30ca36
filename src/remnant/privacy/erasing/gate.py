"""`remnant.gate`: a scan of a new model for everyone whom a folder has erased, for a release pipeline."""

from collections.abc import Sequence
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from remnant.core.errors import machine_faults
from remnant.core.files import Source, make_folder, write_atomically
from remnant.core.results.scan import Scan, ScannedSubject
from remnant.core.settings import ScanSettings, validated
from remnant.data.people.table import Field, People, Person, read_people
from remnant.data.rows import TABLE_VALUES
from remnant.objects import AnyModel, Rows, accepts_objects
from remnant.privacy.anonymous.messages import only_own_words, roles_of
from remnant.privacy.erasing.ledger import Folder, read_folder
from remnant.privacy.erasing.removal import Case, cases_of, write_rows
from remnant.privacy.erasing.roster import Roster, roster_of, without_origin
from remnant.privacy.scan.command import run_scan
from remnant.privacy.splitting.fates import fates
from remnant.privacy.splitting.sets import Sorting
from remnant.reporting.junit import junit


@accepts_objects(rows=["people"], row_lists=["data"], models=["model", "base"])
def gate(
    folder: Source,
    *,
    model: AnyModel,
    people: Rows | None = None,
    data: Rows | Sequence[Rows] | None = None,
    base: AnyModel | None = None,
    junit_file: Source | None = None,
    **settings: Any,
) -> Scan:
    """Tests whether `model` exposes anyone whom `erase` has erased in `folder`, which is only read.

    The rows of open requests are in the folder. A closed one is tested only if `data`, the model's training files, has
    rows of hers. The table of `people` gives better decoys. Subjects are called "request N", since a pipeline's log
    has many readers. An honest model fails about once in a hundred, however many requests there are.
    """
    given = {"model": model, "people": people, "data": data, "base": base, "anonymous": True} | settings
    with (
        only_own_words(roles_of(given | {"out": folder}, ("model", "people", "data", "base", "tokenizer", "out"))),
        machine_faults(),
    ):
        checked, own = validated(ScanSettings, given, "gate"), read_folder(Path(folder).expanduser())
        if report := Path(junit_file).expanduser() if junit_file else None:
            make_folder(report.parent)
        table = read_people(Path(checked.people).expanduser(), checked.kinds) if checked.people else People([], [], {})
        files, sorting = [Path(each).expanduser() for each in checked.data], Sorting()
        roster = roster_of(own, table, [], files)
        for _ in sorting.take(fates(roster.search, files)):
            pass
        cases = cases_of(own, roster, sorting)
        result = _scan(checked, own, roster, cases)
        if report:
            write_atomically(report, junit(result))
    return result


def _scan(settings: ScanSettings, folder: Folder, roster: Roster, cases: dict[int, Case]) -> Scan:
    tested = [at for at, case in cases.items() if case.fields]
    with TemporaryDirectory() as scratch:
        own = (row for at in tested for row in cases[at].rows)
        rows = [
            {name: cell for name, cell in without_origin(row).items() if name not in (TABLE_VALUES, "request_id")}
            for row in own
        ]
        write_rows(file := Path(scratch) / "rows.jsonl", rows)
        # With many people, each must stand out further, which takes more decoys.
        changes = {"data": [str(file)] if rows else [], "decoys": (settings.decoys + 1) * (1 + len(tested) // 4) - 1}
        people = _with_their_values(folder, roster, cases)
        result = run_scan(settings.model_copy(update=changes), people, tested, share=1 / max(1, len(tested)))
    found = dict(zip(tested, result.subjects, strict=True))
    subjects = [
        found[at].model_copy(update={"subject": case.entry.label})
        if at in found
        else ScannedSubject(subject=case.entry.label, status="untestable", mentions=0, details=[])
        for at, case in cases.items()
    ]
    return result.model_copy(update={"subjects": subjects})


def _with_their_values(folder: Folder, roster: Roster, cases: dict[int, Case]) -> People:
    """The roster's table, in which each erased person has just the values that her rows hold."""
    people = roster.search.people
    fields = {field.name: field for field in people.fields}
    for name in (name for case in cases.values() for name in case.fields):
        if (kind := folder.ledger.kinds.get(folder.hash("column", name), "id")) != "id":
            fields.setdefault(name, Field(name, kind))

    def person(at: int, before: Person) -> Person:
        cells = {field.name: cell for field, cell in zip(people.fields, before.values, strict=True)}
        if at in cases:
            cells = {name: texts[0] for row in cases[at].rows for name, texts in row.get(TABLE_VALUES, {}).items()}
        return Person(before.subject, before.name, tuple(map(cells.get, fields)), before.where, before.has_id)

    return People([person(*each) for each in enumerate(people.persons)], list(fields.values()), people.columns)
