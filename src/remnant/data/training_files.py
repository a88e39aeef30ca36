"""Training data as it is: the records of any file or folder, and a copy of it without some of them."""

import re
import shutil
import uuid
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import chain, count, repeat
from pathlib import Path

from remnant.core import progress
from remnant.core.errors import InputError
from remnant.core.files import cannot_write, make_folder
from remnant.core.objects import Rows, RowsInMemory
from remnant.core.text import TextFile, ending_of, opener, packing
from remnant.data.documents import TEXT_ENDINGS, document_record, files_in, is_index, place_fields
from remnant.data.items import is_prose
from remnant.data.readers.delimited import find_header, is_plainly_a_table
from remnant.data.readers.header import ANY_HEADER, Columns
from remnant.data.readers.reader import (
    Table,
    copy_whole,
    numbered_cells,
    open_table,
    refuse_other_formats,
    within_limits,
)
from remnant.data.readers.record import Record

# It gives None where there is no tokenizer.
Decode = Callable[[Sequence[int]], str | None]
_NAME = re.compile(r"(?:input|token|prompt|completion|response|chosen|rejected)_?ids$|^tokens$", re.I)
_BOOKKEEPING = re.compile(r"mask|position|token_?type|length", re.I)
_INTEGER = re.compile(r"-?\d{1,7}")
_PRINTED = re.compile(r"\s*\[[\d\s,-]+\]\s*")
# Under any other name, token ids are told from counts and tags by being many, varied, large and in no order.
_FEWEST_DISTINCT, _LARGE = 12, 100
_QUESTIONS = Columns((("question", "answer"), ("prompt", "completion"), ("prompt", "response")), {})
# Says whether a header, or a title above it, is about someone. Only that can show that it is a record.
IsData = Callable[[Record], bool]


def as_text(record: Record, decode: Decode | None) -> Record:
    """The record with text in place of its token ids, and without the masks that go with them."""
    if not (found := [pair for column in record.fields.items() for pair in _lists(*column) if _are_tokens(*pair)]):
        return record
    # Beside sentences, numbers under an unknown name are as likely a list of orders.
    is_sure = any(_NAME.search(name) for name, _ in found) or not any(is_prose(text) for _, text in record.strings())
    texts = [decode(ids) if decode else None for _, ids in found]
    if None in texts and is_sure:
        raise record.error(
            "'{}' holds token ids, in which nobody can be found. Give the tokenizer that made them, as --tokenizer.",
            found[texts.index(None)][0],
        )
    decoded = list(dict.fromkeys(filter(None, texts)))
    # Labels repeat the ids, or a part of them.
    text = "\n".join(each for each in decoded if not any(each in other != each for other in decoded))
    fields = {name: cell for name, cell in record.fields.items() if not (is_sure and _integers(cell))}
    return replace(record, fields=fields | {"decoded" if fields.get("text") else "text": text}) if text else record


def _lists(name: str, value: object) -> Iterator[tuple[str, list[int]]]:
    if ids := _integers(value):
        yield name, ids
    elif isinstance(value, dict | list):
        for key, inner in value.items() if isinstance(value, dict) else zip(repeat(name), value):
            if not isinstance(inner, str) or "[" in inner:
                yield from _lists(str(key), inner)


def _integers(value: object) -> list[int]:
    if isinstance(value, str):
        value = _INTEGER.findall(value) if _PRINTED.fullmatch(value) else None
    if not isinstance(value, list) or not all(isinstance(each, int | str) for each in value):
        return []
    return list(map(int, value)) if all(_INTEGER.fullmatch(str(each)) for each in value) else []


def _are_tokens(name: str, ids: Sequence[int]) -> bool:
    if _NAME.search(name):
        return len(ids) > 1
    is_varied = len(set(ids)) >= _FEWEST_DISTINCT and max(ids) >= _LARGE and list(ids) != sorted(ids)
    return is_varied and not _BOOKKEEPING.search(name)


def training_records(
    path: Rows, decode: Decode | None = None, is_data: IsData = lambda _: False, files: Sequence[Path] | None = None
) -> Iterator[Record]:
    """One at a time, of a whole folder or of its `files`. A file's name comes too where it may say whose they are."""
    if isinstance(path, RowsInMemory):
        records = _open(path, is_data).records
    else:
        data = (file for file in _files(path, files) if not _is_index(path, file))
        records = chain.from_iterable(_named(path, file, is_data) for file in data)
    return (as_text(record, decode) for record in within_limits(path, records, ANY_HEADER))


def write_kept(
    path: Rows,
    kept: Callable[[int], bool],
    target: Path,
    is_data: IsData = lambda _: False,
    files: Sequence[Path] | None = None,
) -> None:
    """Copies `path` to `target` with only the records whose index in `training_records` is kept.

    A file of documents that keeps none has no copy. Nor has any such file in a folder, since its name may be hers.
    """
    if isinstance(path, Path) and target.resolve().is_relative_to(path.resolve()):
        raise InputError("The copy of {} would be written over it or into it. Choose another --out.", path)
    decisions = map(kept, count())
    if isinstance(path, RowsInMemory) or not path.is_dir():
        _copy(path, decisions, target, is_data, None)
        return
    make_folder(target)
    for file in _files(path, files):
        copy = target / file.relative_to(path)
        if is_index(file):
            make_folder(copy.parent)
            shutil.copyfile(file, copy)
        else:
            _copy(file, decisions, copy, is_data, target)


def _is_index(path: Path, file: Path) -> bool:
    return file != path and is_index(file)


def _files(path: Path, files: Sequence[Path] | None) -> Iterator[Path]:
    if not path.is_dir():
        yield path
        return
    files = files or files_in(path)
    with progress.task(f"Files read of {path.name}", len(files)) as advance:
        for file in files:
            yield file
            advance(1)


def _named(path: Path, file: Path, is_data: IsData) -> Iterator[Record]:
    table = _open(file, is_data)
    place = file.relative_to(path) if file != path else Path(file.name)
    for record in table.records:
        if table.is_document:
            record.fields.update(place_fields(place) if file != path else {"file": file.name})
        elif file != path:
            record = replace(record, beside=[*record.beside, place.as_posix()])
        yield record


def _open(file: Rows, is_data: IsData) -> Table:
    if isinstance(file, Path) and ending_of(file) in TEXT_ENDINGS and file.is_file() and not _holds_rows(file):
        record = Record(str(file), {"text": document_record(file, "").fields["text"]})
        return Table(iter([record]), partial(copy_whole, opener(file)), is_document=True)
    table = open_table(file, ANY_HEADER)
    if not (found := list(filter(is_data, table.headings))):
        return table

    cells = {text.strip() for each in found for text in each.all_text()}

    def unnamed(record: Record) -> Record:
        """Her cells must not live on as the names of the other rows' columns."""
        is_hers = not cells.isdisjoint(map(record.spelled, record.fields))
        return Record(record.where, numbered_cells(record.fields.values()), record.place) if is_hers else record

    return table._replace(records=chain(found, map(unnamed, table.records)))


def _holds_rows(file: Path) -> bool:
    """Spreadsheets save tables as .txt too."""
    open_bytes = opener(file)
    with open_bytes() as start:
        refuse_other_formats(file, start.read(64))
    with progress.silenced():
        head = TextFile(file, open_bytes).head
    if ending_of(file) == ".md":
        return False
    return head.lstrip().startswith('{"') or is_plainly_a_table(head) or bool(find_header(file, head, _QUESTIONS))


def _copy(file: Rows, decisions: Iterator[bool], target: Path, is_data: IsData, top: Path | None) -> None:
    """For a file of a folder, `top` is the copy of that folder. Subfolders are made only for what is kept."""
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

    make_folder(top or target.parent)
    temporary = (top or target.parent) / f".{uuid.uuid4().hex}"
    try:
        # The warnings were given when the records were first read.
        with (
            progress.silenced(warnings_only=True),
            temporary.open("wb") as saved,
            packing(saved, target) as out,
        ):
            table = _open(file, is_data)
            table.copy(places(table.records), out)
        if any_kept or not (top or table.is_document):
            make_folder(target.parent)
            temporary.replace(target)
        elif target.exists():
            target.unlink()
            for folder in target.parents[: len(target.parts) - len((top or target.parent).parts) - 1]:
                if not any(folder.iterdir()):
                    folder.rmdir()
    except OSError as error:
        raise cannot_write(target, error) from error
    finally:
        temporary.unlink(missing_ok=True)
