"""Folders of documents, and the text files among them."""

from collections.abc import Iterator
from pathlib import Path

from remnant.core import limits
from remnant.core.errors import InputError
from remnant.core.text import as_text, read_bytes
from remnant.data.tables.columns import Columns
from remnant.data.tables.delimited import find_header
from remnant.data.tables.reader import DOCUMENT_ENDINGS, each_record, refuse_other_formats
from remnant.data.tables.record import Record

TEXT_ENDINGS = (".txt", ".text", ".md")
_SYSTEM_FILES = ("thumbs.db", "desktop.ini", "__macosx", "_success")
_TEXT = Columns((("text",),), {})


def folder_records(folder: Path, table: Columns) -> Iterator[Record]:
    """A record for each document or email. A text file with the header of `table` is refused."""
    for file in files_in(folder, TEXT_ENDINGS + DOCUMENT_ENDINGS):
        is_text = file.suffix.lower() in TEXT_ENDINGS
        for record in [document_record(file, "")] if is_text else each_record(file, _TEXT):
            if is_text and find_header(file, record.fields["text"], table):
                raise InputError(f"{file} is a table of rows, not a document. Give it by itself, or move it.")
            record.fields.update(place_fields(file.relative_to(folder)))
            yield record


def place_fields(place: Path) -> dict[str, str]:
    """A document's subject is the top subfolder that it lies in, or else the file's own name."""
    return {"subject": place.parts[0] if place.parent.name else place.stem, "file": place.as_posix()}


def document_record(file: Path, subject: str) -> Record:
    limits.check_size(file, file.stat().st_size, limit=4 * limits.LONGEST_ROW)
    data = read_bytes(file)
    refuse_other_formats(file, data)
    text = as_text(data, file)
    limits.check_length(file, len(text))
    if not text.strip():
        raise InputError(f"{file} is empty. Fill it in, or remove it.")
    return Record(str(file), {"subject": subject, "text": text})


def files_in(folder: Path, endings: tuple[str, ...]) -> list[Path]:
    """A skipped file would be searched for nobody, so one with another ending is refused."""
    try:
        files = list(_files(folder, 0))
        if other := next((file for file in files if file.suffix.lower() not in endings or not file.is_file()), None):
            raise InputError(
                f"{other} is not a text file or another kind that is read here ({', '.join(endings)}), and a folder "
                "is read whole. Save it as one of those or move it away; give a file of rows by its own name."
            )
        limits.check_size(folder, sum(file.stat().st_size for file in files))
    except OSError as error:
        raise InputError(f"Cannot read {error.filename}: {error.strerror}. Mend or remove it.") from error
    if not files:
        raise InputError(f"{folder} holds no text files. Give a folder of documents, or a file of rows.")
    return files


def _files(folder: Path, depth: int) -> Iterator[Path]:
    if depth > limits.DEEPEST:
        raise limits.too_deep(folder)
    for entry in sorted(folder.iterdir()):
        if not entry.name.startswith((".", "~$")) and entry.name.lower() not in _SYSTEM_FILES:
            yield from _files(entry, depth + 1) if entry.is_dir() else [entry]
