"""Emails, alone or in an mbox, as documents."""

import codecs
import email
import email.headerregistry
import email.policy
import mimetypes
import re
from collections.abc import Iterator
from contextlib import suppress
from email.message import Message
from html.parser import HTMLParser
from itertools import chain
from pathlib import Path, PurePath
from typing import BinaryIO

from remnant.core import limits, progress
from remnant.core.errors import InputError
from remnant.core.text import likeliest_reading, plain_line_ends
from remnant.core.text_file import OpenBytes
from remnant.data.office import READERS, Document
from remnant.data.tables.record import Record

_SHOWN_HEADERS = ("from", "to", "cc", "date", "subject")
_HEADERS = rb"(?:(?:[!-9;-~]+:|[ \t]).*\n)*?(?i:from|to|date|subject|message-id):"
# A line of a body may start with "From " too, but no headers follow it.
MBOX_START = re.compile(rb"From .*\n" + _HEADERS)
_EML_START = re.compile(rb"(?:From .*\n)?" + _HEADERS)
_ESCAPED_FROM = re.compile(rb"^>(>*From )", re.M)
_BLOCKS = frozenset(("br", "p", "div", "li", "tr", "td", "th", "title", "blockquote", *(f"h{n}" for n in range(1, 7))))
# Unfolds and decodes every header as plain text. Parsing addresses is slow, and drops the malformed ones.
_POLICY = email.policy.default.clone(header_factory=email.headerregistry.HeaderRegistry(use_default_map=False))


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
