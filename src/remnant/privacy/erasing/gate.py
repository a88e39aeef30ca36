"""`remnant.gate`: a scan of a new model for everyone whom a folder has erased, for a release pipeline."""

from collections import Counter
from dataclasses import replace

from remnant.core.files import make_folder, write_atomically
from remnant.core.objects import RowsInMemory
from remnant.core.results.scan import Scan, ScannedSubject
from remnant.data.items import TABLE_VALUES
from remnant.data.people.table import Field, People, Person, read_people
from remnant.data.shards import shards_of
from remnant.kinds import KINDS
from remnant.models.decoding import decoding_with
from remnant.privacy.erasing.closing import purge_scores
from remnant.privacy.erasing.erased_people import ErasedPeople, erased_people, learn_new_kinds
from remnant.privacy.erasing.removal import Case, cases_of
from remnant.privacy.ledger.folder import RETAIN_ROWS, Folder, read_folder
from remnant.privacy.ledger.kept_rows import without_origin
from remnant.privacy.scan.command import run_scan
from remnant.privacy.splitting.sorting import Sorting
from remnant.reporting.scan import junit
from remnant.settings.base import command, validated
from remnant.settings.privacy import GateSettings, ScanSettings


@command(GateSettings)
def gate(settings: GateSettings) -> Scan:
    """Tests whether `model` exposes anyone whom `erase` has erased in `folder`, which is only read.

    Anyone who has a record in `data`, the model's training files, counts as exposed whatever the model shows. The model
    is tested for each open request, whose rows are in the folder. The table of `people` gives better decoys. Subjects
    are called "request N". An honest model fails about once in a hundred, however many requests there are.
    """
    folder = read_folder(settings.folder)
    if settings.junit_file:
        make_folder(settings.junit_file.parent)
    table = read_people(settings.people, settings.kinds) if settings.people else People([], [], {})
    if settings.people:
        learn_new_kinds(folder, table, settings.people)
    erased = erased_people(folder, table, [], settings.data, decoding_with(settings.models.values(), settings.runtime))
    sorting = Sorting(erased.search, shards_of(settings.data))
    in_data = _in_data(folder, erased, sorting)
    cases = cases_of(folder, erased, sorting)
    try:
        result = _scan(settings, folder, erased, cases, in_data)
    finally:
        purge_scores(folder, [case.entry for case in cases.values() if case.entry.closed and case.rows])
    if settings.junit_file:
        write_atomically(settings.junit_file, junit(result))
    return result


def _in_data(folder: Folder, erased: ErasedPeople, sorting: Sorting) -> Counter[int]:
    """By place in the table, her records that `erase` has removed, or would surely remove."""
    return Counter(
        mention.person
        for decision in sorting.forget
        for mention in decision.removed_for
        if (mention.certain or mention.person in erased.search.removed_before(decision.record))
        and folder.record_hash(decision.record) not in erased.entries[mention.person].overruled
    )


def _scan(
    settings: GateSettings, folder: Folder, erased: ErasedPeople, cases: dict[int, Case], in_data: Counter[int]
) -> Scan:
    # The model may rightly know someone who has been readmitted.
    tested = [at for at, case in cases.items() if case.rows and not case.entry.readmitted]
    kept = (without_origin(row) | {"subject": erased.person(at).subject} for at in tested for row in cases[at].rows)
    rows = [{name: cell for name, cell in row.items() if name not in (TABLE_VALUES, "request_id")} for row in kept]
    # With many people, each must stand out further, which takes more decoys.
    changes = {"data": [RowsInMemory("her rows", rows)] * bool(rows), "anonymous": True}
    changes["decoys"] = (settings.decoys + 1) * (1 + len(tested) // 4) - 1
    scanning = validated(ScanSettings, settings.passed_to(ScanSettings) | changes, "gate")
    # With only some of the files, the stock phrases of the rest would pass for hers.
    others = [*settings.data, *(file for file in [folder.data / RETAIN_ROWS] if file.exists())]
    result = run_scan(scanning, _with_their_values(folder, erased, cases), tested, 1 / max(1, len(tested)), others)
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
    if settings.accept_closed and all(each.closed and each.in_data == 0 for each in subjects):
        subjects = [each.model_copy(update={"status": "not-exposed"}) for each in subjects]
    return result.model_copy(update={"subjects": subjects})


def _with_their_values(folder: Folder, erased: ErasedPeople, cases: dict[int, Case]) -> People:
    """The table, in which each erased person has just the values that her rows hold."""
    people = erased.search.people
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
