"""Signatures that travel inside the file that they sign: in a JSON record's provenance, or on a page's last line.

A signature names its own key, so anyone who edits a file can sign it again. It shows who signed only when that key is
compared with one that came by another way.
"""

import hashlib
import json
import os
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from cryptography.exceptions import InvalidSignature, UnsupportedAlgorithm
from cryptography.hazmat.primitives import serialization as pem
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey, Ed25519PublicKey

from remnant.core.errors import InputError
from remnant.core.files import Source, as_json, write_new
from remnant.core.hashing import Secret, config_folder, create_privately, digest, load_secret
from remnant.core.messages import as_ours, say
from remnant.core.text import read_text

_VARIABLE, _FILE, _PEM_START = "REMNANT_SIGNING_KEY", "signing-key.pem", "-----BEGIN "
VERSION = 1
_OPENING, _CLOSING = "<!-- remnant signature ", " -->"
_HEX = re.compile("([0-9a-f]{2})+")


@dataclass(frozen=True)
class PublicKey:
    raw: bytes

    @property
    def fingerprint(self) -> str:
        """Short enough to compare over the telephone."""
        return hashlib.sha256(self.raw).digest()[:16].hex(" ", 2)

    @property
    def pem(self) -> str:
        key = Ed25519PublicKey.from_public_bytes(self.raw)
        return key.public_bytes(pem.Encoding.PEM, pem.PublicFormat.SubjectPublicKeyInfo).decode()

    def made(self, signature: bytes, message: bytes) -> bool:
        try:
            Ed25519PublicKey.from_public_bytes(self.raw).verify(signature, message)
        except (InvalidSignature, ValueError):
            return False
        return True


@dataclass(frozen=True)
class SigningKey:
    _key: Ed25519PrivateKey = field(repr=False)

    @property
    def public(self) -> PublicKey:
        return PublicKey(self._key.public_key().public_bytes_raw())

    def sign(self, message: bytes) -> bytes:
        return self._key.sign(message)


def public_key(out: Source | None = None) -> str:
    """The public half of your signing key, as PEM text, which is also written to the new file `out` if that is given.

    With it, `verify` shows anyone whether a result, report or statement is as you signed it.
    """
    text = signing_key().public.pem
    if out is not None:
        write_new({Path(out).expanduser(): text})
    return text


def signing_key() -> SigningKey:
    """The key that REMNANT_SIGNING_KEY holds or names, or else the one beside the secret, made on first use."""
    if key := _stored_key():
        return key
    path, new = config_folder() / _FILE, Ed25519PrivateKey.generate()
    try:
        text = new.private_bytes(pem.Encoding.PEM, pem.PrivateFormat.PKCS8, pem.NoEncryption()).decode()
        create_privately(path, text)
    except OSError as error:
        if not os.environ.get("REMNANT_SECRET"):
            raise InputError(
                "Cannot keep the signing key in {}: {}. Set {}.", path, error.strerror, _VARIABLE
            ) from error
        # A container with no home to write to needs only REMNANT_SECRET, so there the key follows from that.
        seed = b"".join(load_secret().hash("signing key", half) for half in (1, 2))
        return SigningKey(Ed25519PrivateKey.from_private_bytes(seed))
    return _private(read_text(path), str(path))


def existing_key() -> SigningKey | None:
    """Someone who only checks a file should not be given a key for it."""
    return signing_key() if os.environ.get("REMNANT_SECRET") else _stored_key()


def _stored_key() -> SigningKey | None:
    if given := os.environ.get(_VARIABLE, "").strip():
        if _PEM_START in given:
            return _private(given, _VARIABLE)
        # The value is never quoted, since it may be a key that was pasted without its first line.
        if not os.path.isfile(given := os.path.expanduser(given)):  # noqa: PTH111, PTH113
            raise InputError(
                "{} is neither a key in PEM form nor the path of a file. Mend or unset it.", as_ours(_VARIABLE)
            )
        return _private(read_text(Path(given)), given)
    path = config_folder() / _FILE
    return _private(read_text(path), str(path)) if os.path.isfile(path) else None  # noqa: PTH113


def read_public_key(given: Source) -> PublicKey:
    """`given` is a PEM file, or its text."""
    is_text = isinstance(given, str) and _PEM_START in given
    source, text = ("The key", str(given)) if is_text else (str(given), read_text(Path(given).expanduser()))
    remedy = say("Ask the sender for what `remnant public-key` prints.")
    if "PRIVATE KEY" in text:
        raise InputError("{} is a private key, which its owner must not hand out. {}", source, remedy)
    try:
        key = pem.load_pem_public_key(_as_pem(text))
    except (ValueError, UnsupportedAlgorithm):
        key = None
    if not isinstance(key, Ed25519PublicKey):
        raise InputError("{} is not an Ed25519 public key in PEM form. {}", source, remedy)
    return PublicKey(key.public_bytes_raw())


def _private(text: str, source: str) -> SigningKey:
    try:
        key = pem.load_pem_private_key(_as_pem(text), password=None)
    except (ValueError, TypeError, UnsupportedAlgorithm):
        key = None
    if not isinstance(key, Ed25519PrivateKey):
        raise InputError(
            "{} is not an Ed25519 private key in PEM form without a password. Restore it, or make one with `openssl "
            "genpkey -algorithm ed25519`.",
            source,
        )
    return SigningKey(key)


def _as_pem(text: str) -> bytes:
    """Mail programs indent or pad the lines, and settings that hold one line spell a line end as \\n."""
    return "\n".join(filter(None, map(str.strip, text.replace("\\n", "\n").splitlines()))).encode(errors="replace")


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
