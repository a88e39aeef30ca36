"""The page for each request, and the folder's earlier results."""

import shutil
from collections import defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from remnant.core.files import make_folder, write_together
from remnant.core.objects import Rows
from remnant.core.results.audit import Result, Subject
from remnant.data.people.table import People, meaning_of
from remnant.kinds.text import Text
from remnant.privacy.anonymity import is_common_field
from remnant.privacy.erasing.erased_people import ErasedPeople
from remnant.privacy.erasing.removal import Case
from remnant.privacy.ledger.folder import Folder
from remnant.privacy.ledger.kept_rows import FILE
from remnant.privacy.splitting.folder import copy_names
from remnant.reporting.audit import AUDIT
from remnant.reporting.fields import label
from remnant.reporting.output import PAGE_FILE, STATEMENTS
from remnant.reporting.statement import ErasureRequest, Making, Source, statement
from remnant.reporting.translation import ENGLISH, Language, translatable
from remnant.settings.controller import Controller

_MEANINGS = {
    "birth": translatable("date of birth"),
    "email": translatable("email address"),
    "phone": translatable("phone number"),
    "address": translatable("address"),
    "postcode": translatable("postcode"),
}


class Sender(NamedTuple):
    """Who sends the statements, and in which language."""

    language: Language
    controller: Controller | None


def set_aside(folder: Folder, run: str) -> None:
    """Moves the last run's results to earlier/N, so that they cannot be taken for this run's, and are not lost."""
    runs = folder.ledger.runs
    found = [path for name in (AUDIT.file, PAGE_FILE, STATEMENTS) if (path := folder.path / name).exists()]
    for path in found:
        place = folder.path / "earlier" / str(len(runs)) / path.name
        make_folder(place.parent)
        if place.is_dir():
            shutil.rmtree(place)
        path.replace(place)
    if runs[-1:] != [run]:
        runs.append(run)


def write_statements(
    folder: Folder,
    erased: ErasedPeople,
    cases: Mapping[int, Case],
    audited: Mapping[int, Subject],
    result: Result,
    files: Sequence[Rows],
    *,
    made_by: Making,
    anonymous: bool,
    sender: Sender,
) -> None:
    """`audited` has each person's entry in the result. A closed request gets a page only if she is in the data."""
    people, pages, t = erased.search.people, dict[Path, str](), sender.language
    names = {word for person in people.persons for word in Text(person.name or "").words}
    ids = {"".join(Text(person.subject).words) for person in people.persons}

    def is_safe(text: str) -> bool:
        """A file can be called after one customer, and its name would then stand on another's page."""
        joined = Text(text).joined
        return not any(word in joined for word in (*names, *ids) if len(word) > 2) and not any(map(str.isdigit, joined))

    stems = {file: name.stem for file, name in copy_names(files).items()}
    numbered = {file: t("data file {number}", number=number) for number, file in enumerate(files, 1)}
    labels = {
        file: label(stems[file].replace("-", " ")) if not anonymous and is_safe(stems[file]) else numbered[file]
        for file in files
    }
    labels = labels if len(set(labels.values())) == len(labels) else numbered
    has_original = any(model["role"] == "original" for model in result.provenance.get("models", ()))
    for at, case in cases.items():
        entry, values = case.entry, zip(people.fields, erased.person(at).values, strict=True)
        if entry.closed and at not in audited:
            continue
        tested = {each.field for each in audited[at].details} if at in audited else set()
        # An anonymous result numbers the fields that are no everyday words.
        absent = [each.name for each, cell in values if cell and each.name not in case.fields]
        untested = [name for name in case.fields if name not in tested]
        absent, untested = (
            [name for name in each if not anonymous or is_common_field(name)] for each in (absent, untested)
        )
        request = ErasureRequest(
            subject=audited[at].subject if at in audited else entry.label if anonymous else case.subject,
            sources=_sources(case, audited.get(at), labels, t("earlier data")),
            held_back=case.doubtful,
            made_by=made_by,
            earlier_model=has_original,
            request_id=case.request_id,
            received=entry.asked,
            taken_up=str(entry.received),
            absent_fields=absent,
            untested_fields=untested,
            field_names=_field_names(t, people),
        )
        name = f"request-{entry.number}"
        name += f"-{len(pages)}" if folder.unfinished / f"{name}.html" in pages else ""
        pages[folder.unfinished / f"{name}.html"] = statement(request, result if at in audited else None, *sender)
    shutil.rmtree(folder.unfinished, ignore_errors=True)
    make_folder(folder.unfinished)
    write_together(pages)
    folder.unfinished.rename(folder.path / STATEMENTS)
    # A run that is repeated replaces its own results.
    shutil.rmtree(folder.path / "earlier" / str(len(folder.ledger.runs)), ignore_errors=True)


def _field_names(t: Language, people: People) -> dict[str, str]:
    """By its label, what a page calls each column whose header may be in another language than the page."""
    meanings = {field.name: meaning for field in people.fields if (meaning := meaning_of(field))}
    names = {}
    for header, kind in people.columns.items():
        if t is ENGLISH and is_common_field(header):
            continue
        if meaning := meanings.get(header):
            is_one_of_several = list(meanings.values()).count(meaning) > 1
            names[label(header)] = t(_MEANINGS[meaning]) + f" ({label(header)})" * is_one_of_several
        elif kind == "id" and (t is ENGLISH or is_common_field(header)):
            names[label(header)] = t("reference number")
        elif t is ENGLISH and not all(map(is_common_field, meanings)):
            names[label(header)] = f"“{label(header)}”"
    return names


def _sources(case: Case, subject: Subject | None, labels: Mapping[Rows, str], earlier: str) -> dict[str, Source]:
    """Her records by their file. Those that an earlier run kept may be from a file that is no longer given."""
    by_name, states = {str(name): labels[file] for file, name in copy_names(list(labels)).items()}, defaultdict(list)
    for row, state in zip(case.audited_rows, subject.record_states if subject else (), strict=False):
        states[by_name.get(row.get(FILE, ""), earlier)].append(state)
    counts = {name: (case.found[file], case.removed[file]) for file, name in labels.items()}
    sources = {}
    for name in counts | states:
        found, removed = counts.get(name, (0, 0))
        # What an earlier run removed may no longer be in the files.
        gone = max(0, len(states[name]) - removed)
        sources[name] = Source(found + gone, removed + gone, states[name])
    return sources
