"""Signed results and pages, as their recipient checks them: with a public key and nothing else."""

import hashlib
import json
import shutil
from pathlib import Path

import pytest
from cryptography.hazmat.primitives import serialization as pem
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from helpers import cli, edit_json

import remnant
from remnant.core.hashing import load_secret
from remnant.core.signatures import (
    SigningKey,
    read_public_key,
    signature_of_page,
    signed_page,
    signed_provenance,
    signing_key,
)
from remnant.reporting.audit import AUDIT, signed

STORED = Path(__file__).with_name("stored")
FORGER = SigningKey(Ed25519PrivateKey.from_private_bytes(bytes(32)))
# Test 1 of RFC 8032.
RFC_PRIVATE = "9d61b19deffd5a60ba844af492ec2cc44449c5697b326919703bac031cae7f60"
RFC_PUBLIC = "d75a980182b10ab7d54bfed3c964073a0ee172f3daa62325af021a68f707511a"


@pytest.fixture(scope="module")
def written(tmp_path_factory):
    folder, result = tmp_path_factory.mktemp("signed"), remnant.load_result(STORED / "v1")
    # Plots take most of a page's time.
    without_plots = {"subjects": [], "curves": []}
    result = result.model_copy(
        update=without_plots | {"provenance": result.provenance | {"secret": load_secret().name}}
    )
    AUDIT.write(signed(result, load_secret()), folder)
    (folder / "statements").mkdir()
    (folder / "statements/C17.html").write_text(signed_page("<p>No. Zoë is still there.</p>", signing_key()), "utf-8")
    remnant.public_key(folder / "key.pem")
    return folder


@pytest.fixture
def folder(written, tmp_path):
    return shutil.copytree(written, tmp_path / "audit")


@pytest.fixture
def elsewhere(written, tmp_path, monkeypatch):
    """Another person's machine. Returns its home, which is empty."""
    (home := tmp_path / "home").mkdir()
    monkeypatch.setenv("XDG_CONFIG_HOME", str(home))
    monkeypatch.setenv("REMNANT_CACHE", str(home))
    return home


def problems(path, key=None):
    found = remnant.verify(path, public_key=key)
    return {each.name: each.status for each in found.inputs[:1] + found.pages if each.status != "same"}


def replace_in(path, old, new):
    assert old in path.read_bytes()
    path.write_bytes(path.read_bytes().replace(old, new))


def flip(folder, *stripped):
    record = json.loads((folder / "result.json").read_text())
    kept = {name: value for name, value in record["provenance"].items() if name not in stripped}
    edit_json(folder / "result.json", verdict="supported", provenance=kept)


def test_a_recipient_needs_only_the_public_key(folder, elsewhere):
    finished = cli("verify", folder, "--public-key", folder / "key.pem")
    assert (finished.exit_code, finished.stdout.startswith("VERIFIED")) == (0, True)
    assert all(name in finished.stdout for name in ("result.json", "report.html", "C17.html", "was not checked"))
    assert list(elsewhere.iterdir()) == []


@pytest.mark.parametrize("with_key", [True, False])
@pytest.mark.parametrize(
    ("name", "file", "old", "new"),
    [
        ("result", "result.json", b'"verdict": "refuted"', b'"verdict": "supported"'),
        ("result", "result.json", b'"voucher": "', b'"voucher": "0'),
        ("result", "result.json", b'"signature":', b'"signed":'),
        ("report", "report.html", b"<h1>Refuted", b"<h1>Supported"),
        ("report", "report.html", b"<!-- remnant signature", b"<!--"),
        ("report", "report.html", b"} -->", b"} --><h1>Supported</h1>"),
        ("statement C17", "statements/C17.html", b"No.", b"Yes."),
        ("statement C17", "statements/C17.html", b"<!-- remnant signature", b"<!--"),
        ("statement C17", "statements/C17.html", b'"} -->', b'", "more": "--><h1>Yes</h1>"} -->'),
    ],
)
def test_an_edit_shows_in_the_file_that_was_edited(folder, with_key, name, file, old, new):
    replace_in(folder / file, old, new)
    assert problems(folder, folder / "key.pem" if with_key else None) == {name: "changed"}


def test_no_byte_of_a_statement_can_change(folder):
    page, key = (folder / "statements/C17.html").read_bytes(), signing_key().public
    assert signature_of_page(page).key == key
    for at in range(len(page)):
        found = signature_of_page(page[:at] + bytes([page[at] ^ 1]) + page[at + 1 :])
        # The last line end becomes other white space, which shows nothing.
        assert (found is not None and found.key == key) == (at == len(page) - 1), at


def test_mail_and_editors_do_not_break_a_signature(folder):
    for name in ("report.html", "statements/C17.html"):
        (folder / name).write_bytes(b"\xef\xbb\xbf" + (folder / name).read_bytes().replace(b"\n", b"\r\n"))
    edit_json(folder / "result.json")
    key = folder / "key.pem"
    key.write_text("Here it is:\r\n" + key.read_text().replace("\n", " \r\n  "), "utf-16", newline="")
    assert problems(folder, key) == {}


def test_a_statement_alone_is_never_vouched_for_by_the_key_that_it_carries(folder, elsewhere, tmp_path):
    page, key = Path(shutil.copy(folder / "statements/C17.html", tmp_path)), ("--public-key", folder / "key.pem")
    assert (cli("verify", page, *key).exit_code, cli("verify", page).exit_code) == (0, 3)
    page.write_text(signed_page("<p>Yes.</p>", FORGER))
    assert (cli("verify", page, *key).exit_code, cli("verify", page).exit_code) == (1, 3)
    assert "proves nothing" in cli("verify", page).stdout


@pytest.mark.parametrize("with_key", [True, False])
def test_a_result_that_was_signed_again_by_someone_else_fails(folder, with_key):
    record = json.loads((folder / "result.json").read_text())
    edit_json(folder / "result.json", provenance=signed_provenance(record, FORGER))
    assert problems(folder, folder / "key.pem" if with_key else None) == {"result": "changed"}


def test_a_real_page_of_another_audit_fails(folder, tmp_path):
    other = remnant.load_result(folder).model_copy(update={"summary": "Another audit."})
    shutil.copy(AUDIT.write(signed(other, load_secret()), tmp_path), folder)
    assert problems(folder, folder / "key.pem") == problems(folder) == {"report": "changed"}


@pytest.mark.parametrize("at_home", [True, False])
@pytest.mark.parametrize("stripped", [(), ("signature",), ("signature", "signer"), ("signature", "signer", "seal")])
def test_no_page_is_made_from_a_flipped_verdict(folder, written, request, stripped, at_home):
    if not at_home:
        request.getfixturevalue("elsewhere")
    flip(folder, *stripped)
    for more in ([], [written]):
        finished = cli("report", folder, *more)
        assert (finished.exit_code, "was edited" in finished.stderr) == (2, True)
    assert (folder / "report.html").read_bytes() == (written / "report.html").read_bytes()


def test_a_forgery_that_hangs_together_is_never_signed(folder):
    flip(folder, "signature", "signer", "seal")
    edit_json(folder / "result.json", evidence=[], subjects=[], reasons=[{"code": "all-tests-passed", "message": ""}])
    page = remnant.report(folder).read_bytes()
    assert (signature_of_page(page), b"Not signed" in page) == (None, True)
    assert cli("verify", folder, "--public-key", folder / "key.pem").exit_code == 3


def test_a_recipients_rebuild_keeps_the_senders_signature(folder, elsewhere):
    assert cli("report", folder).exit_code == 0
    assert problems(folder, folder / "key.pem") == {}


def test_the_exports_of_a_comparison_are_signed(folder, written, tmp_path):
    out = remnant.report(folder, written, out=tmp_path / "both").parent
    assert len(remnant.verify(out).pages) == 5 and problems(out, folder / "key.pem") == {}
    replace_in(out / "comparison.csv", b"refuted", b"supported")
    assert problems(out, folder / "key.pem") == {"comparison.csv": "changed"}
    assert signature_of_page(remnant.report(folder, STORED / "v1", out=out).read_bytes()) is None


def test_a_signature_can_be_checked_without_remnant(folder):
    """As docs/results.md describes it."""
    body, line = (folder / "statements/C17.html").read_bytes().split(b"<!-- remnant signature ")
    found = json.loads(line.removesuffix(b" -->\n"))
    listed = json.dumps([hashlib.sha256(body).hexdigest(), found["signer"]], sort_keys=True, separators=(",", ":"))
    message = f"remnant page {hashlib.sha256(listed.encode()).hexdigest()}".encode()
    key = pem.load_pem_public_key((folder / "key.pem").read_bytes())
    key.verify(bytes.fromhex(found["signature"]), message)
    assert key.public_bytes_raw().hex() == found["signer"]["key"]


def test_the_key_is_made_once_and_only_its_owner_can_read_it(elsewhere):
    first = cli("public-key").stdout
    assert first == remnant.public_key() and first.startswith("-----BEGIN PUBLIC KEY-----")
    assert (elsewhere / "remnant/signing-key.pem").stat().st_mode & 0o077 == 0


def test_ones_own_key_is_taken_from_a_file_or_a_variable(elsewhere, tmp_path, monkeypatch):
    key = Ed25519PrivateKey.from_private_bytes(bytes.fromhex(RFC_PRIVATE))
    text = key.private_bytes(pem.Encoding.PEM, pem.PrivateFormat.PKCS8, pem.NoEncryption()).decode()
    (tmp_path / "own.pem").write_text(text)
    for given in (text, text.replace("\n", "\\n"), str(tmp_path / "own.pem")):
        monkeypatch.setenv("REMNANT_SIGNING_KEY", given)
        assert read_public_key(remnant.public_key()).raw.hex() == RFC_PUBLIC
    assert "is a private key" in cli("verify", tmp_path, "--public-key", tmp_path / "own.pem").stderr
    body = text.splitlines()[1]
    for given in (body, text.replace(body, body[:20])):
        monkeypatch.setenv("REMNANT_SIGNING_KEY", given)
        finished = cli("public-key")
        assert (finished.exit_code, body[:20] in finished.output) == (2, False)
    assert list(elsewhere.iterdir()) == []


def test_a_machine_without_a_home_still_needs_only_its_secret(tmp_path, monkeypatch):
    (tmp_path / "file").touch()
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path / "file"))
    keys = []
    for secret in ("a long enough secret", "a long enough secret", "another long secret"):
        monkeypatch.setenv("REMNANT_SECRET", secret)
        keys.append(remnant.public_key())
    assert keys[0] == keys[1] != keys[2]


def test_what_the_last_release_wrote_still_verifies(tmp_path, monkeypatch):
    """That release's own audit wrote these files. Its models are not kept, so they stay unchecked."""
    monkeypatch.setenv("REMNANT_SECRET", "the secret of the stored files")
    folder = shutil.copytree(STORED / "sealed", tmp_path / "sealed")
    found = remnant.verify(folder)
    assert {each.name for each in found.inputs if each.status == "same"} == {"result", "forget"}
    assert (found.pages, "report.html has no signature" in found.notes[0]) == ([], True)
    assert problems(folder, remnant.public_key()) == {"result": "unchecked"}
    remnant.report(folder)
    assert [each.status for each in remnant.verify(folder).pages] == ["same"]
    flip(folder)
    assert (cli("verify", folder).exit_code, cli("report", folder).exit_code) == (1, 2)
