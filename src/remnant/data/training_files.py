"""Training data as it is: the records of any file or folder, whatever their columns."""

from collections.abc import Iterator
from pathlib import Path

from remnant.data.documents import TEXT_ENDINGS, document_record, folder_records
from remnant.data.tables.columns import ANY_HEADER, Columns
from remnant.data.tables.reader import each_record
from remnant.data.tables.record import Record


def training_records(path: Path) -> Iterator[Record]:
    if path.is_dir():
        return folder_records(path, Columns((("question", "answer"),), {}))
    if path.suffix.lower() in TEXT_ENDINGS and path.is_file():
        return iter([Record(str(path), {"text": document_record(path, path.stem).fields["text"]})])
    return each_record(path, ANY_HEADER)
