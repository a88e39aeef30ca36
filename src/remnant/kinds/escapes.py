"""What stands in a text for a plainer character: escapes, percent-encoding, compatibility forms and invisible marks."""

import html
import re
import unicodedata
from collections.abc import Iterator
from functools import lru_cache

import regex

# The start and end of a part of a text, and what is read in its place.
Edit = tuple[int, int, str]
# A URL inside another has its own % escaped again. Mail writes bytes as =C3=BC.
_BYTE, _FURTHER_BYTE = r"%(?:25)*[0-9A-Fa-f]{2}", r"%(?:25)*[89ABab][0-9A-Fa-f]"
_ESCAPES = (
    r"\\+(?:u[0-9a-fA-F]{4}|[nrt]|[^\w\s\\]|_)|&(?:amp;)*#?\w{2,8};|\x1b\[[\d;]*m"
    rf"|{_BYTE}(?:{_FURTHER_BYTE})*|=[C-F][0-9A-F](?:=[89AB][0-9A-F])+|=\r?\n"
)
# UTF-8 that was once read as Windows-1252, as in "JÃ¼rgen".
_GARBLED = "[ÃÄÅ][\x80-\xbf€‚ƒ„…†‡ˆ‰Š‹ŒŽ‘’“”•–—˜™š›œžŸ]"
# A footnote's ¹ or a ™ must not become a part of the number or the name before it.
_VARIANT = r"[[\p{NFKC_QC=N}\p{DI}\p{Dash}\p{Nd}]--[\x00-\x7f\p{dt=Sup}\p{dt=Sub}\p{dt=Fraction}]]"
_IN_ASCII = re.compile(_ESCAPES)
_VARIANTS = regex.compile(f"(?V1){_VARIANT}")
_IN_UNICODE = regex.compile(f"(?V1){_ESCAPES}|{_GARBLED}|{_VARIANT}")
_MAY_DIFFER = re.compile(r"[^\x00-\x1a\x1c-$'-<>-\[\]-\x7fÀ-ÂÆ-ıĴ-ľŁ-ňŊ-ž‘-„«»€£°]")
_TAG = re.compile(r"</?[A-Za-z][\w:-]*(?:\s[^<>]{0,1000})?/?>")


def may_have_escapes(source: str) -> bool:
    """A quick test, which plain text in a Latin alphabet fails."""
    return bool(_MAY_DIFFER.search(source))


def escapes_in(source: str) -> Iterator[Edit]:
    if may_have_escapes(source):
        for match in (_IN_ASCII if source.isascii() else _IN_UNICODE).finditer(source):
            yield match.start(), match.end(), _plain(match[0])


def tags_in(text: str) -> list[Edit]:
    """A tag is read as a space. Its attributes can hold values too, so the text is also searched with its tags."""
    return [(*match.span(), " ") for match in _TAG.finditer(text)] if "<" in text else []


@lru_cache(maxsize=1 << 12)
def _plain(escape: str) -> str:
    return _VARIANTS.sub(lambda match: _plain_character(match[0]), _unescaped(escape))


def _unescaped(escape: str) -> str:
    if escape[0] == "\\":
        rest = escape.lstrip("\\")
        return chr(int(rest[1:], 16)) if len(rest) > 1 else "\n" if rest in "nrt" else rest
    if escape[0] == "&":
        return html.unescape(re.sub(r"^&(?:amp;)+(?=.)", "&", escape))
    if escape[0] in "%=":
        data = bytes.fromhex("".join(byte[-2:] for byte in escape.split(escape[0]) if byte.strip()))
        # Older forms send Latin-1. In lower case, it is more likely "50%de" than a byte.
        return _from_utf8(data) or (escape if escape.islower() else data.decode("latin-1"))
    if len(escape) == 2:
        return _from_utf8(b"".join(each.encode("latin-1" if each <= "\xff" else "cp1252") for each in escape)) or escape
    return escape if len(escape) == 1 else ""


def _from_utf8(data: bytes) -> str | None:
    return None if "\ufffd" in (text := data.decode("utf-8", "replace")) else text


def _plain_character(character: str) -> str:
    if character.isdecimal():
        return str(int(character))
    if regex.match(r"\p{DI}", character):
        return ""
    return "-" if regex.match(r"\p{Dash}", character) else unicodedata.normalize("NFKC", character)
