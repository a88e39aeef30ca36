"""Training data as it is: the records of any file or folder, and a copy of it without some of them."""

import uuid
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from itertools import chain, count, repeat
from pathlib import Path

from remnant.core import progress
from remnant.core.errors import InputError
from remnant.core.files import cannot_write, make_folder
from remnant.core.text_file import TextFile, opener
from remnant.data.documents import TEXT_ENDINGS, document_record, files_in, place_fields
from remnant.data.tables.columns import ANY_HEADER, Columns
from remnant.data.tables.delimited import find_header, is_plainly_a_table
from remnant.data.tables.reader import Table, copy_whole, open_table, refuse_other_formats, within_limits
from remnant.data.tables.record import Record

_QUESTIONS = Columns((("question", "answer"), ("prompt", "completion"), ("prompt", "response")), {})


def training_records(path: Path) -> Iterator[Record]:
    """One at a time. A file's name comes with its records where it may say whose they are."""
    return within_limits(path, chain.from_iterable(_named(path, file) for file in _files(path)), ANY_HEADER)


def write_kept(path: Path, kept: Callable[[int], bool], target: Path) -> None:
    """Copies `path` to `target` with only the records whose index in `training_records` is kept.

    A file of documents that keeps none has no copy. Nor has any such file in a folder, since its name may be hers.
    """
    if target.resolve().is_relative_to(path.resolve()):
        raise InputError(f"The copy of {path} would be written over it or into it. Choose another --out.")
    decisions = map(kept, count())
    if not path.is_dir():
        _copy(path, decisions, target, may_be_empty=True)
        return
    make_folder(target)
    for file in _files(path):
        copy = target / file.relative_to(path)
        _copy(file, decisions, copy, may_be_empty=False)
        for folder in copy.parents[: len(copy.parts) - len(target.parts) - 1]:
            if folder.is_dir() and not any(folder.iterdir()):
                folder.rmdir()


def _files(path: Path) -> Iterator[Path]:
    if not path.is_dir():
        yield path
        return
    files = files_in(path)
    with progress.task(f"Files read of {path.name}", len(files)) as advance:
        for file in files:
            yield file
            advance(1)


def _named(path: Path, file: Path) -> Iterator[Record]:
    table = _open(file)
    place = file.relative_to(path) if file != path else Path(file.name)
    for record in table.records:
        if table.is_document:
            record.fields.update(place_fields(place) if file != path else {"file": file.name})
        elif file != path:
            record = replace(record, beside=[*record.beside, place.as_posix()])
        yield record


def _open(file: Path) -> Table:
    if file.suffix.lower() in TEXT_ENDINGS and file.is_file() and not _holds_rows(file):
        record = Record(str(file), {"text": document_record(file, "").fields["text"]})
        return Table(iter([record]), partial(copy_whole, opener(file)), is_document=True)
    return open_table(file, ANY_HEADER)


def _holds_rows(file: Path) -> bool:
    """Spreadsheets save tables as .txt too."""
    open_bytes = opener(file)
    with open_bytes() as start:
        refuse_other_formats(file, start.read(64))
    with progress.censored(lambda _: ""):
        head = TextFile(file, open_bytes).head
    if file.suffix.lower() == ".md":
        return False
    return head.lstrip().startswith('{"') or is_plainly_a_table(head) or bool(find_header(file, head, _QUESTIONS))


def _copy(file: Path, decisions: Iterator[bool], target: Path, *, may_be_empty: bool) -> None:
    any_kept = False

    def places(records: Iterator[Record]) -> Iterator[bool]:
        """What lies between the records, such as the header, is kept."""
        nonlocal any_kept
        last = 0
        for record, is_kept in zip(records, decisions, strict=False):
            yield from repeat(True, record.place - last - 1)
            last, any_kept = record.place, any_kept or bool(is_kept)
            yield bool(is_kept)
        yield from repeat(True)

    make_folder(target.parent)
    temporary = target.with_name(f".{uuid.uuid4().hex}")
    try:
        # The warnings were given when the records were first read.
        with progress.censored(lambda note: "" if note.startswith("Warning:") else note), temporary.open("wb") as out:
            table = _open(file)
            table.copy(places(table.records), out)
        if any_kept or (may_be_empty and not table.is_document):
            temporary.replace(target)
        else:
            target.unlink(missing_ok=True)
    except OSError as error:
        raise cannot_write(target, error) from error
    finally:
        temporary.unlink(missing_ok=True)
