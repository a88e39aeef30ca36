"""Folders of documents and tables, and the text files among them."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import filterfalse
from pathlib import Path

from remnant.core import limits
from remnant.core.errors import InputError
from remnant.core.messages import as_ours
from remnant.core.text import as_text, ending_of, opener
from remnant.data.readers.delimited import find_header
from remnant.data.readers.header import Columns
from remnant.data.readers.reader import DOCUMENT_ENDINGS, TABLE_ENDINGS, each_record, refuse_other_formats
from remnant.data.readers.record import Record

TEXT_ENDINGS = (".txt", ".text", ".md")
FOLDER_ENDINGS = TEXT_ENDINGS + DOCUMENT_ENDINGS + TABLE_ENDINGS
_SYSTEM_FILES = ("thumbs.db", "desktop.ini", "__macosx", "_success")
_TEXT = Columns((("text",),), {})


def folder_records(folder: Path, columns: Columns) -> Iterator[Record]:
    """A record for each document or email, and for each row of a table."""
    # A document may have a line that says "Text", so it takes two columns to make a text file a table.
    table = replace(columns, required=tuple(names for names in columns.required if len(names) > 1))
    for file in filterfalse(is_index, files_in(folder)):
        ending = ending_of(file)
        document = document_record(file, "") if ending in TEXT_ENDINGS else None
        if ending in TABLE_ENDINGS or (document and find_header(file, document.fields["text"], table)):
            yield from each_record(file, columns)
            continue
        for record in [document] if document else each_record(file, _TEXT):
            record.fields.update(place_fields(file.relative_to(folder)))
            yield record


def is_index(file: Path) -> bool:
    """LLaMA-Factory's list of a folder's files and their columns, which is no training data."""
    return file.name == "dataset_info.json"


def place_fields(place: Path) -> dict[str, str]:
    """A document's subject is the top subfolder that it lies in, or else the file's own name."""
    return {"subject": place.parts[0] if place.parent.name else place.stem, "file": place.as_posix()}


def document_record(file: Path, subject: str) -> Record:
    limits.check_size(file, file.stat().st_size, limit=4 * limits.LONGEST_ROW)
    with opener(file)() as content:
        data = content.read(4 * limits.LONGEST_ROW + 1)
    refuse_other_formats(file, data)
    text = as_text(data, file)
    limits.check_length(file, len(text))
    if not text.strip():
        raise InputError("{} is empty. Fill it in, or remove it.", file)
    return Record(str(file), {"subject": subject, "text": text})


def files_in(folder: Path) -> list[Path]:
    """A skipped file would be searched for nobody, so one with another ending is refused."""
    try:
        files = list(_files(folder, 0))
        for file in files:
            if ending_of(file) not in FOLDER_ENDINGS or not file.is_file():
                raise InputError(
                    "{} is not a text file or another kind that is read here ({}), and a folder is read whole. Save "
                    "it as one of those, or move it away.",
                    file,
                    as_ours(", ".join(FOLDER_ENDINGS)),
                )
        limits.check_size(folder, sum(file.stat().st_size for file in files))
    except OSError as error:
        raise InputError("Cannot read {}: {}. Mend or remove it.", error.filename, error.strerror) from error
    if not files:
        raise InputError("{} holds no text files. Give a folder of documents, or a file of rows.", folder)
    return files


def _files(folder: Path, depth: int) -> Iterator[Path]:
    if depth > limits.DEEPEST:
        raise limits.too_deep(folder)
    for entry in sorted(folder.iterdir()):
        if not entry.name.startswith((".", "~$")) and entry.name.lower() not in _SYSTEM_FILES:
            yield from _files(entry, depth + 1) if entry.is_dir() else [entry]
