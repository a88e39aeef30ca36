"""Folders of text files: each file is a document."""

from collections.abc import Iterator
from pathlib import Path

from remnant.core import limits
from remnant.core.errors import InputError
from remnant.core.text import as_text, read_bytes
from remnant.data.tables.columns import Columns
from remnant.data.tables.delimited import find_header
from remnant.data.tables.reader import refuse_other_formats
from remnant.data.tables.record import Record

TEXT_ENDINGS = (".txt", ".text", ".md")
_SYSTEM_FILES = ("thumbs.db", "desktop.ini", "__macosx")


def folder_records(folder: Path, table: Columns) -> Iterator[Record]:
    """A record for each file. Its subject is the top subfolder that it lies in, or else the file's own name.

    A skipped file would go unaudited, so a file that is not text is refused. So is one with the header of `table`.
    """
    try:
        files = list(_files(folder, 0))
        limits.check_size(folder, sum(file.stat().st_size for file in files))
    except OSError as error:
        raise InputError(f"Cannot read {error.filename}: {error.strerror}. Mend or remove it.") from error
    if not files:
        raise InputError(f"{folder} holds no text files. Give a folder of .txt or .md files, or a file of rows.")
    for file in files:
        place = file.relative_to(folder)
        record = document_record(file, place.parts[0] if place.parent.name else place.stem)
        record.fields["file"] = place.as_posix()
        if find_header(file, record.fields["text"], table):
            raise InputError(f"{file} is a table of rows, not a document. Give it by itself, or move it.")
        yield record


def document_record(file: Path, subject: str) -> Record:
    limits.check_size(file, file.stat().st_size, limit=4 * limits.LONGEST_ROW)
    data = read_bytes(file)
    refuse_other_formats(file, data)
    text = as_text(data, file)
    limits.check_length(file, len(text))
    if not text.strip():
        raise InputError(f"{file} is empty. Fill it in, or remove it.")
    return Record(str(file), {"subject": subject, "text": text})


def _files(folder: Path, depth: int) -> Iterator[Path]:
    if depth > limits.DEEPEST:
        raise limits.too_deep(folder)
    for entry in sorted(folder.iterdir()):
        if entry.name.startswith((".", "~$")) or entry.name.lower() in _SYSTEM_FILES:
            continue
        if entry.is_dir():
            yield from _files(entry, depth + 1)
        elif entry.suffix.lower() in TEXT_ENDINGS and entry.is_file():
            yield entry
        else:
            raise InputError(
                f"{entry} is not a text file ({', '.join(TEXT_ENDINGS)}), and a folder is read whole. "
                "Save it as text or move it away; give a file of rows by its own name."
            )
