"""Signatures that travel inside the file that they sign: in a JSON record's provenance, or on a page's last line.

A signature names its own key, so anyone who edits a file can sign it again. It shows who signed only when that key is
compared with one that came by another way.
"""

import hashlib
import json
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from remnant.core.errors import InputError
from remnant.core.files import as_json
from remnant.core.hashing import Secret, digest
from remnant.core.keys import PublicKey, SigningKey

VERSION = 1
_OPENING, _CLOSING = "<!-- remnant signature ", " -->"
_HEX = re.compile("([0-9a-f]{2})+")


@dataclass(frozen=True)
class Signature:
    """`key` is None if the file is not as any key signed it. `files` has the hashes of those written with a page."""

    key: PublicKey | None
    files: Mapping[str, str] = field(default_factory=dict)


def is_vouched_for(record: Mapping[str, Any], secret: Secret) -> bool:
    """Whether the record is as someone who has this secret wrote it, with whichever key.

    Its `signer` has a keyed hash of the key. A record from before that has a `seal`: a keyed hash of all of it.
    """
    provenance, found = record.get("provenance", {}), signature_of_record(record)
    if found and found.key is None:
        return False
    if found and found.key and "voucher" in provenance["signer"]:
        return provenance["signer"]["voucher"] == _voucher(found.key, secret)
    return (
        "seal" in provenance
        and provenance["seal"] == secret.hash("result", _without(record, "seal", "signature")).hex()
    )


def _voucher(key: PublicKey, secret: Secret) -> str:
    return secret.hash("signing key of", key.raw.hex()).hex()


def signed_provenance(record: Mapping[str, Any], key: SigningKey, secret: Secret | None = None) -> dict[str, Any]:
    """The record's provenance with a new signature. A secret vouches for the key, to whoever shares that secret."""
    signer = {"version": VERSION, "key": key.public.raw.hex()} | (
        {"voucher": _voucher(key.public, secret)} if secret else {}
    )
    provenance = _without(record, "seal", "signature")["provenance"] | {"signer": signer}
    return provenance | {"signature": key.sign(_message("record", digest({**record, "provenance": provenance}))).hex()}


def signature_of_record(record: Mapping[str, Any]) -> Signature | None:
    """None if nothing says that it was ever signed."""
    provenance = record.get("provenance", {})
    if not provenance.keys() & {"signer", "signature"}:
        return None
    message = _message("record", digest(_without(record, "signature")))
    return Signature(_maker(provenance.get("signer"), provenance.get("signature"), message))


def signed_page(page: str, key: SigningKey, beside: Mapping[str, str] | None = None) -> str:
    """`beside` has the texts of the files that belong with the page, by name. The signature covers them too."""
    files = {name: content_hash(name, _as_written(text)) for name, text in (beside or {}).items()}
    signer, page = {"version": VERSION, "key": key.public.raw.hex(), "files": files}, page.rstrip() + "\n"
    signature = key.sign(_page_message(_as_written(page), signer)).hex()
    return f"{page}{_OPENING}{as_json({'signer': signer, 'signature': signature}).rstrip()}{_CLOSING}\n"


def signature_of_page(page: bytes) -> Signature | None:
    """None if it has no line for a signature."""
    body, opening, rest = _plain(page).rpartition(_OPENING.encode())
    if not opening:
        return None
    try:
        found = json.loads(rest.rstrip().removesuffix(_CLOSING.encode()))
        signer, signature = found["signer"], found["signature"]
        # The line itself is not signed, so it must hold nothing else that a browser could show.
        expected = as_json({"signer": signer, "signature": signature}).rstrip() + _CLOSING
    except (ValueError, KeyError, TypeError, RecursionError):
        return Signature(None)
    key = _maker(signer, signature, _page_message(body, signer)) if rest.rstrip() == _as_written(expected) else None
    files = signer.get("files") if key else None
    if not isinstance(files, dict) or any(Path(name).name != name for name in files):
        return Signature(None)
    return Signature(key, files)


def content_hash(name: str, data: bytes) -> str:
    """JSON counts by its values, so it may be indented anew. Any other file counts by its bytes."""
    if name.endswith(".json"):
        try:
            return digest(json.loads(data))
        except (ValueError, RecursionError):
            pass
    return hashlib.sha256(_plain(data)).hexdigest()


def _maker(signer: object, signature: object, message: bytes) -> PublicKey | None:
    if not isinstance(signer, dict):
        return None
    if isinstance(version := signer.get("version"), int) and version > VERSION:
        raise InputError("it says that a newer remnant signed it (signature version {}). Upgrade.", version)
    parts = [each for each in (signer.get("key"), signature) if isinstance(each, str) and _HEX.fullmatch(each)]
    if len(parts) < 2:
        return None
    key = PublicKey(bytes.fromhex(parts[0]))
    return key if key.made(bytes.fromhex(parts[1]), message) else None


def _page_message(body: bytes, signer: object) -> bytes:
    return _message("page", digest(hashlib.sha256(_plain(body)).hexdigest(), signer))


def _message(kind: str, hashed: str) -> bytes:
    """The words in front keep a key that also signs other things from signing one of ours by accident."""
    return f"remnant {kind} {hashed}".encode()


def _without(record: Mapping[str, Any], *names: str) -> dict[str, Any]:
    return {**record, "provenance": {name: value for name, value in record["provenance"].items() if name not in names}}


def _as_written(text: str) -> bytes:
    return text.encode(errors="replace")


def _plain(data: bytes) -> bytes:
    """Mail and git change line ends, and editors add a byte-order mark. Neither changes what a reader sees."""
    return data.removeprefix(b"\xef\xbb\xbf").replace(b"\r\n", b"\n")
