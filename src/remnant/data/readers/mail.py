"""Documents as text: emails, PDFs and Word files."""

import codecs
import email
import email.headerregistry
import email.policy
import io
import logging
import mimetypes
import re
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from email.message import Message
from html.parser import HTMLParser
from itertools import chain
from pathlib import Path, PurePath
from typing import Any, BinaryIO, NamedTuple

from remnant.core import limits, progress
from remnant.core.errors import InputError, import_extra, listing
from remnant.core.messages import as_ours, say
from remnant.core.text import OpenBytes, likeliest_reading, plain_line_ends
from remnant.data.readers.record import Record

_WORD = "{http://schemas.openxmlformats.org/wordprocessingml/2006/main}"
_SHOWN_HEADERS = ("from", "to", "cc", "date", "subject")
_HEADERS = rb"(?:(?:[!-9;-~]+:|[ \t]).*\n)*?(?i:from|to|date|subject|message-id):"
# A line of a body may start with "From " too, but no headers follow it.
MBOX_START = re.compile(rb"From .*\n" + _HEADERS)
_EML_START = re.compile(rb"(?:From .*\n)?" + _HEADERS)
_ESCAPED_FROM = re.compile(rb"^>(>*From )", re.M)
_BLOCKS = frozenset(("br", "p", "div", "li", "tr", "td", "th", "title", "blockquote", *(f"h{n}" for n in range(1, 7))))
# Unfolds and decodes every header as plain text. Parsing addresses is slow, and drops the malformed ones.
_POLICY = email.policy.default.clone(header_factory=email.headerregistry.HeaderRegistry(use_default_map=False))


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


def mail_records(path: Path, open_bytes: OpenBytes, *, is_mbox: bool) -> Iterator[Record]:
    warned = False
    with open_bytes() as file:
        for number, data in enumerate(_messages(path, file) if is_mbox else [file.read()], 1):
            where, unread = f"{path}, message {number}" if is_mbox else str(path), list[str]()
            data = _without_mark(_ESCAPED_FROM.sub(rb"\1", data) if is_mbox else data)
            if not _EML_START.match(data):
                raise InputError("{} does not start with an email's headers. Export it again, as .eml or mbox.", where)
            try:
                text, beside = _document(email.message_from_bytes(data, policy=_POLICY), where, unread)
            except RecursionError:
                raise limits.too_deep(where) from None
            limits.check_length(where, len(text))
            if unread and not warned:
                warned = True
                progress.warn(
                    "{} (and perhaps later ones): an attachment's content is not read, so nobody is looked for in it. "
                    "{}",
                    where,
                    unread[0],
                )
            yield Record(where, {"text": text}, number, beside)


def copy_mbox(path: Path, open_bytes: OpenBytes, keep: Iterator[bool], out: BinaryIO) -> None:
    with open_bytes() as file:
        out.writelines(data for data, is_kept in zip(_messages(path, file), keep, strict=False) if is_kept)


def _without_mark(data: bytes) -> bytes:
    return data.removeprefix(codecs.BOM_UTF8).lstrip()


def _messages(path: Path, file: BinaryIO) -> Iterator[bytes]:
    """Each message with its "From " line. The mailbox module would index the file, and split it inside bodies."""
    message, part = bytearray(), bytearray()
    with progress.task(f"Bytes read of {path.name}", path.stat().st_size) as advance:
        for line in chain(file, [b"From "]):
            if line.startswith(b"From "):
                if MBOX_START.match(part) and message.strip():
                    yield bytes(message)
                    message.clear()
                message += part
                advance(len(part))
                part.clear()
            part += line
    if message.strip():
        yield bytes(message)


def _document(message: Message, where: str, unread: list[str]) -> Document:
    """The usual headers, then the body and the attachments. `unread` collects why any of those was left out."""
    headers = [(name, _valid(value)) for name, value in message.items()]
    shown = "\n".join(f"{name}: {value}" for name, value in headers if name.lower() in _SHOWN_HEADERS)
    beside = [value for name, value in headers if name.lower() not in _SHOWN_HEADERS]
    if name := message.get_filename():
        beside.append(_valid(name))
    if message.is_multipart():
        parts = [_document(part, where, unread) for part in message.get_payload() if isinstance(part, Message)]
    else:
        parts = [_content(message, where, unread)]
    texts = [part.text for part in parts if part.text]
    if message.get_content_subtype() == "alternative":
        # The same text again, as HTML.
        texts, beside = texts[:1], beside + texts[1:]
    return Document(
        "\n\n".join(filter(None, [shown, *texts])), beside + [text for part in parts for text in part.beside]
    )


def _content(part: Message, where: str, unread: list[str]) -> Document:
    data, kind, name = part.get_payload(decode=True), part.get_content_type(), part.get_filename() or ""
    assert isinstance(data, bytes)
    if kind == "application/octet-stream":
        kind = mimetypes.guess_type(name)[0] or kind
    if read := READERS.get(PurePath(name).suffix.lower()) or READERS.get(mimetypes.guess_extension(kind) or ""):
        try:
            return read(data, f"{where}, attachment")
        except InputError as error:
            unread.append(str(error))
    elif kind.startswith("text/") or kind.endswith(("json", "xml")):
        text = plain_line_ends(_decoded(data, part.get_content_charset("ascii"))).strip()
        return _Html(text).document() if kind == "text/html" else Document(text, [])
    else:
        unread.append("Only text, PDF and Word attachments can be read.")
    return Document("", [])


def _decoded(data: bytes, charset: str) -> str:
    """Mail that declares ASCII, or nothing that is known, is often in another encoding."""
    with suppress(LookupError, ValueError):
        if codecs.lookup(charset).name != "ascii":
            return data.decode(charset, "replace")
    reading = None if data.isascii() else likeliest_reading(data)
    return str(reading) if reading else data.decode("utf-8", "replace")


def _valid(header: str) -> str:
    return str(header).encode("utf-8", "surrogateescape").decode("utf-8", "replace")


class _Html(HTMLParser):
    """Tags and entities would otherwise cut a name or an address in two."""

    def __init__(self, source: str) -> None:
        super().__init__()
        self._texts: list[str] = []
        self._links: list[str] = []
        self.feed(source)
        self.close()

    def document(self) -> Document:
        lines = (" ".join(line.split()) for line in "".join(self._texts).split("\n"))
        return Document("\n".join(filter(None, lines)), self._links)

    def handle_starttag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
        self.handle_endtag(tag)
        self._links += [value for name, value in attrs if value and name in ("href", "alt")]

    def handle_endtag(self, tag: str) -> None:
        self._texts.append("\n" * (tag in _BLOCKS))

    def handle_data(self, data: str) -> None:
        if self.cdata_elem not in ("script", "style"):
            self._texts.append(data.replace("\n", " "))
