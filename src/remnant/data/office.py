"""The text of PDF and Word files. What they hold outside their pages is kept apart, since it can name people too."""

import io
import logging
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

from remnant.core import limits, progress
from remnant.core.errors import InputError, import_extra, listing
from remnant.core.messages import as_ours, say

_WORD = "{http://schemas.openxmlformats.org/wordprocessingml/2006/main}"


class Document(NamedTuple):
    """`beside` is text such as the author's name and the comments."""

    text: str
    beside: list[str]


def pdf_document(data: bytes, where: str) -> Document:
    pypdf = import_extra("pypdf", "documents", say("Reading {}", where))
    # Its warnings quote the file's content.
    logging.getLogger("pypdf").setLevel(logging.CRITICAL)
    with _unpacking(where, "PDF"):
        reader = pypdf.PdfReader(io.BytesIO(data))
        pages = [page.extract_text().strip() for page in reader.pages]
        scanned = [str(at + 1) for at, text in enumerate(pages) if not text and len(reader.pages[at].images)]
        notes = [note.get_object() for page in reader.pages for note in page.annotations or ()]
        beside = [
            *(field.value for field in (reader.get_fields() or {}).values()),
            *(note[key] for note in notes for key in ("/Contents", "/T") if key in note),
            *(note["/A"]["/URI"] for note in notes if "/A" in note and "/URI" in note["/A"]),
            *(reader.metadata[key] for key in reader.metadata or ()),
        ]
    if not any(pages):
        raise InputError("{} has no text. If it is a scan, run it through OCR as you did for training.", where)
    if scanned:
        progress.warn("{}, page {}: a picture, whose words are not read. Run OCR on it.", where, listing(scanned))
    return Document("\n\n".join(filter(None, pages)), [str(text) for text in beside if isinstance(text, str)])


def word_document(data: bytes, where: str) -> Document:
    docx = import_extra("docx", "documents", say("Reading {}", where))
    with _unpacking(where, "Word file"):
        with zipfile.ZipFile(io.BytesIO(data)) as archive:
            limits.check_size(where, sum(entry.file_size for entry in archive.infolist()), "unpacks to")
        document = docx.Document(io.BytesIO(data))
        # Headers, footnotes and comments are parts of their own.
        parts = [part for part in document.part.package.iter_parts() if "wordprocessingml" in part.content_type]
        properties = document.core_properties
        beside = [
            *(_words(docx.oxml.parse_xml(part.blob)) for part in parts if part is not document.part),
            "".join(deleted.text or "" for deleted in document.element.iter(f"{_WORD}delText")),
            *(link.target_ref for link in document.part.rels.values() if link.is_external),
            *(properties.author, properties.last_modified_by, properties.title, properties.subject),
        ]
        text = _words(document.element)
    if not text:
        raise InputError("{} has no text. If it holds a scan, run it through OCR as you did for training.", where)
    return Document(text, list(filter(None, beside)))


READERS = {".pdf": pdf_document, ".docx": word_document}


def _words(root: Any) -> str:
    """python-docx's own list of paragraphs leaves out tables, text boxes, form fields and tracked insertions."""
    elements = root.iter(f"{_WORD}p", f"{_WORD}r")
    return "".join("\n" if element.tag == f"{_WORD}p" else element.text for element in elements).strip()


@contextmanager
def _unpacking(where: str, kind: str) -> Iterator[None]:
    try:
        yield
    except (InputError, MemoryError):
        raise
    except Exception as error:  # the libraries raise many kinds, whose messages may quote the file
        raise InputError(
            "{} is not a readable {} ({}). Save it again, without a password.",
            where,
            as_ours(kind),
            as_ours(type(error).__name__),
        ) from None
