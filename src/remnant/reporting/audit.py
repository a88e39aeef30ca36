"""An audit's files: result.json and its page."""

from contextlib import suppress
from pathlib import Path

from remnant.core import progress
from remnant.core.errors import InputError
from remnant.core.files import Source
from remnant.core.hashing import Secret, load_secret
from remnant.core.keys import signing_key
from remnant.core.results.audit import ALL_TESTS_PASSED, Result
from remnant.core.signatures import content_hash, is_vouched_for, signature_of_page, signed_provenance
from remnant.core.text import read_bytes, read_json
from remnant.reporting.output import PAGE_FILE, Output, edited, is_signed_here
from remnant.reporting.page import render

AUDIT = Output(
    Result, "result.json", b'"schema_version"', "audit", page=render, version_field="schema_version", signed=True
)


def load_result(path: Source) -> Result:
    """The result that an audit wrote. `path` is its folder, or its result.json."""
    return AUDIT.load(path)


def signed(result: Result, secret: Secret) -> Result:
    """The result with a new signature. Whatever changes a result calls this last, before `AUDIT.write`."""
    provenance = signed_provenance(result.model_dump(mode="json"), signing_key(), secret)
    return result.model_copy(update={"provenance": provenance})


def load_unedited(path: Source) -> tuple[Result, bool]:
    """A result that something is to be made from, and whether this user's key or secret vouches for it.

    Raises InputError if it shows an edit. Nothing may be signed that was made from a result which is not vouched for.
    """
    file = AUDIT.locate(path)
    result, record = AUDIT.load(file), read_json(file)
    vouched, secret = is_signed_here(record, file), None
    if not vouched and result.provenance.keys() & {"seal", "signer"}:
        # Somebody who was only sent the result may have nowhere to keep a secret.
        with suppress(InputError):
            secret = load_secret()
    if secret and result.provenance.get("secret") == secret.name:
        if not is_vouched_for(record, secret):
            raise edited(file, "this secret did not sign it as it is")
        vouched = True
    if not vouched and _contradicts_itself(result):
        raise edited(file, "its verdict does not follow from its own evidence")
    return result, vouched


def rebuild_audit_page(file: Path) -> Path:
    _, vouched = load_unedited(file)
    page = file.with_name(PAGE_FILE)
    found = signature_of_page(read_bytes(page)) if not vouched and page.is_file() else None
    if found and found.files.get(AUDIT.file) == content_hash(AUDIT.file, read_bytes(file)):
        progress.note("{} is kept as it is, since a new page would lose its signature. Move it to get a new one.", page)
        return page
    return AUDIT.rebuild_page(file, key=signing_key() if vouched else None)


def _contradicts_itself(result: Result) -> bool:
    """All that is left to go by once the signature is taken off."""
    refuted = any(each.outcome == "refuted" for each in result.evidence)
    refuted |= any(each.status == "leaking" for each in result.subjects)
    passed = [each.code for each in result.reasons] == [ALL_TESTS_PASSED]
    return result.verdict != ("refuted" if refuted else "supported" if passed else "inconclusive")
