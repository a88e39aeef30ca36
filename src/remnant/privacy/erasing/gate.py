"""`remnant.gate`: a scan of a new model for everyone whom a folder has erased, for a release pipeline."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from remnant.core.errors import machine_faults
from remnant.core.files import Source, make_folder, write_atomically
from remnant.core.results.scan import Scan, ScannedSubject
from remnant.core.settings import ScanSettings, validated
from remnant.data.items import TABLE_VALUES
from remnant.data.people.table import Field, People, Person, read_people
from remnant.kinds import KINDS
from remnant.models.decoding import decoding_with
from remnant.objects import AnyModel, Rows, accepts_objects
from remnant.privacy.anonymous.messages import only_own_words, roles_of
from remnant.privacy.erasing.closing import purge_scores
from remnant.privacy.erasing.kept_rows import without_origin, write_rows
from remnant.privacy.erasing.ledger import Folder, read_folder
from remnant.privacy.erasing.removal import Case, cases_of
from remnant.privacy.erasing.roster import Roster, roster_of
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

    Anyone who has a record in `data`, the model's training files, counts as exposed whatever the model shows. The model
    is tested for each open request, whose rows are in the folder. The table of `people` gives better decoys. Subjects
    are called "request N", since a pipeline's log has many readers. An honest model fails about once in a hundred,
    however many requests there are.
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
        roster = roster_of(own, table, [], files, decoding_with(checked.models.values(), checked.runtime))
        for _ in sorting.take(fates(roster.search, files)):
            pass
        in_data = _in_data(own, roster, sorting)
        cases = cases_of(own, roster, sorting)
        try:
            result = _scan(checked, own, roster, cases, in_data)
        finally:
            purge_scores(own, [case.entry for case in cases.values() if case.entry.closed and case.rows])
        if report:
            write_atomically(report, junit(result))
    return result


def _in_data(folder: Folder, roster: Roster, sorting: Sorting) -> Counter[int]:
    """By place in the roster, her records that `erase` has removed, or would surely remove."""
    return Counter(
        mention.person
        for fate in sorting.forget
        for mention in fate.removed_for
        if (mention.certain or mention.person in roster.search.removed_before(fate.record))
        and folder.record_hash(fate.record) not in roster.entries[mention.person].overruled
    )


def _scan(
    settings: ScanSettings, folder: Folder, roster: Roster, cases: dict[int, Case], in_data: Counter[int]
) -> Scan:
    # The model may rightly know someone who has been readmitted.
    tested = [at for at, case in cases.items() if case.fields and not case.entry.readmitted]
    with TemporaryDirectory() as scratch:
        own = (row | {"subject": roster.person(at).subject} for at in tested for row in cases[at].rows)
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
    subjects = []
    for at, case in cases.items():
        subject = found.get(at) or ScannedSubject(subject="", status="untestable", mentions=0, details=[])
        own_fields = {
            "subject": case.entry.label,
            "status": "exposed" if in_data[at] else subject.status,
            "in_data": in_data[at] if settings.data else None,
            "closed": bool(case.entry.closed or case.entry.readmitted),
        }
        subjects.append(subject.model_copy(update=own_fields))
    return result.model_copy(update={"subjects": subjects})


def _with_their_values(folder: Folder, roster: Roster, cases: dict[int, Case]) -> People:
    """The roster's table, in which each erased person has just the values that her rows hold."""
    people = roster.search.people
    fields = {field.name: field for field in people.fields if field.kind.name != "id"}
    for name in (name for case in cases.values() for name in case.fields):
        if (kind := folder.ledger.kinds.get(folder.hash("column", name), "id")) in KINDS:
            fields.setdefault(name, Field(name, KINDS[kind]))

    def person(at: int, before: Person) -> Person:
        cells = {field.name: cell for field, cell in zip(people.fields, before.values, strict=True)}
        if at in cases:
            cells = {name: texts[0] for row in cases[at].rows for name, texts in row.get(TABLE_VALUES, {}).items()}
        return replace(before, values=tuple(map(cells.get, fields)))

    return People([person(*each) for each in enumerate(people.persons)], list(fields.values()), people.columns)
