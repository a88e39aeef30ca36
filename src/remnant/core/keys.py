"""The Ed25519 key that signs results and pages, and the public key with which anyone can check them."""

import hashlib
import os
from dataclasses import dataclass, field
from pathlib import Path

from cryptography.exceptions import InvalidSignature, UnsupportedAlgorithm
from cryptography.hazmat.primitives import serialization as pem
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey, Ed25519PublicKey

from remnant.core.errors import InputError
from remnant.core.files import Source, write_new
from remnant.core.hashing import config_folder, create_privately, load_secret
from remnant.core.messages import as_ours, say
from remnant.core.text import read_text

_VARIABLE, _FILE, _PEM_START = "REMNANT_SIGNING_KEY", "signing-key.pem", "-----BEGIN "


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
