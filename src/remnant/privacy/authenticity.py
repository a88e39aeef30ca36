"""Are a record and its pages as they were signed, and by whom? This needs no secret, model or data."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from remnant.core.errors import InputError
from remnant.core.keys import PublicKey
from remnant.core.signatures import content_hash, signature_of_page, signature_of_record
from remnant.core.text import read_bytes

EDITED = "edited since the audit wrote it"


@dataclass(frozen=True)
class Trust:
    """The keys that are known by another way than from the file itself.

    If they are `required`, a file without a signature by one of them is not the real one. Otherwise it is unchecked.
    Each method returns what differs, or raises InputError if it cannot tell.
    """

    keys: frozenset[PublicKey]
    required: bool

    def record(self, record: Mapping[str, Any]) -> list[str]:
        if (found := signature_of_record(record)) is None:
            raise InputError("it has no signature. Only the audit's secret can check a result from before signatures.")
        return [EDITED] if found.key is None else self._signer(found.key)

    def page(self, page: Path, record: Path | None = None) -> list[str]:
        """With `record`, the page must also have been written together with that file."""
        if (found := signature_of_page(read_bytes(page))) is None:
            if self.required:
                return ["it has no signature"]
            raise InputError("it has no signature, so an edit would not show.")
        if found.key is None:
            return ["edited since it was signed"]
        if record and content_hash(record.name, read_bytes(record)) not in found.files.values():
            return [f"it was not written with this {record.name}"]
        return self._signer(found.key)

    def export(self, file: Path, page: Path) -> list[str]:
        """A table has no room for a signature, so the page's covers it."""
        found = signature_of_page(read_bytes(page)) if page.is_file() else None
        if found is None or found.key is None or file.name not in found.files or self._signer(found.key):
            raise InputError("its signature is in {}, which could not be verified.", page.name)
        return ["edited since it was signed"] * (content_hash(file.name, read_bytes(file)) != found.files[file.name])

    def _signer(self, key: PublicKey) -> list[str]:
        if key in self.keys:
            return []
        if self.required:
            return [f"signed with another key ({key.fingerprint})"]
        raise InputError(
            "it matches the key that came with it, which proves nothing, since anyone can edit a file and sign it "
            "again. Get the sender's key by another way, and give it with --public-key."
        )
