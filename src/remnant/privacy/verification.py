"""`remnant.verify`: are a result and its pages unedited, and is it still about these models and these data?"""

import tempfile
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any, Literal

from remnant.core.errors import InputError
from remnant.core.hashing import load_secret
from remnant.core.messages import as_ours, hiding, shown, stand_in
from remnant.core.notes import Notes
from remnant.core.objects import names_an_object
from remnant.core.results.audit import Result
from remnant.core.runtime import Runtime
from remnant.core.signatures import (
    PublicKey,
    content_hash,
    existing_key,
    is_vouched_for,
    read_public_key,
    signature_of_page,
    signature_of_record,
)
from remnant.core.store import Store
from remnant.core.text import read_bytes, read_json
from remnant.data.benchmarks.logs import log_path
from remnant.data.images import read_images
from remnant.data.rows import read_rows
from remnant.models.checkpoints import TRAINING_RECORD_FILE
from remnant.models.checkpoints.checkpoint import fingerprints, locate, weights_fingerprint
from remnant.models.checkpoints.training_record import read_training_record
from remnant.models.opening import describe_log
from remnant.privacy.anonymity import follow, is_hashed
from remnant.privacy.audit.data import benchmark_rows, is_rwku_folder
from remnant.privacy.audit.provenance import data_differences, describe_images, describe_rows, model_differences
from remnant.reporting.audit import AUDIT, load_result
from remnant.reporting.comparison import COMPARISON
from remnant.reporting.output import PAGE_FILE, STATEMENTS
from remnant.settings.base import command, validated
from remnant.settings.privacy import AuditSettings, VerifySettings
from remnant.verdict.wording import listed

EDITED = "edited since the audit wrote it"
Status = Literal["same", "changed", "unchecked"]
_OTHER_SECRET = "it was hashed under another secret. Set REMNANT_SECRET to the audit's."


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


@dataclass(frozen=True)
class Checked:
    """One model, data file, page, or the result itself. `detail` says what changed, or why it could not be checked."""

    name: str
    source: str
    status: Status
    detail: str = ""


@dataclass(frozen=True)
class Verification:
    """`inputs` are the result, then its models and data. `pages` are the report, statements and exports.

    With `signatures_only`, models and data were checked only if they were given. `notes` say what was left out.
    """

    inputs: list[Checked]
    pages: list[Checked] = field(default_factory=list)
    signatures_only: bool = False
    notes: list[str] = field(default_factory=list)

    @property
    def status(self) -> Status:
        """`same` only if everything was checked."""
        found = {each.status for each in self.inputs + self.pages}
        return "changed" if "changed" in found else "unchecked" if "unchecked" in found else "same"


@command(VerifySettings)
def verify(settings: VerifySettings) -> Verification:
    """Checks the result in `folder` and its pages for edits, and the result against the models and data of today.

    They are looked for where the audit found them, unless an argument says otherwise. What the audit was given as an
    object is checked only if it is given again, as an object or as a path. No model is run. `public_key` is a PEM file
    or its text. With it, only those models and data are checked that are given.
    """
    places = {name: each for name, each in settings if each and name not in ("folder", "references", "public_key")}
    places |= {f"reference {number}": each for number, each in enumerate(settings.references, 1)}
    key = None if settings.public_key is None else read_public_key(settings.public_key)
    path, file = settings.folder, AUDIT.locate(settings.folder)
    notes = [f"The key's fingerprint is {key.fingerprint}. It must have come from the sender."] if key else []
    if record := next((each for each in (path, path / TRAINING_RECORD_FILE) if _is_training_record(each)), None):
        return Verification(_training(record, key), [], bool(key), notes)
    if pages := _pages_alone(path, key):
        if places:
            raise InputError("Only a result can be checked against models or data. Give its folder, not {}.", path)
        return Verification([], pages, True, notes)
    is_anonymous = load_result(file).provenance.get("anonymous")
    itself, pages, unsigned = _result_and_pages(file, key)
    inputs = _inputs(file, places, only_given=bool(key)) if places or not key else []
    if key:
        notes.append("Any model or data that is not listed was not checked.")
    if is_anonymous:
        itself, pages = _without_path(itself), list(map(_without_path, pages))
    return Verification([itself, *inputs], pages, bool(key and not places), notes + unsigned)


def _is_training_record(file: Path) -> bool:
    return file.name == TRAINING_RECORD_FILE and file.is_file() and not file.with_name(AUDIT.file).exists()


def _training(file: Path, key: PublicKey | None) -> list[Checked]:
    """The record's signature, if its version has one, and that it is about the weights beside it."""
    record = read_training_record(file.parent)
    assert record is not None

    def weights() -> list[str]:
        with tempfile.TemporaryDirectory() as empty, Store(Path(empty)) as store:
            found = weights_fingerprint(locate(str(file.parent), Runtime(allow_pickle=True)), store)
        return ["other weights"] * (found != record.weights)

    signature = partial(
        _trust(key).record if key else _by_the_secret, read_json(file) | {"provenance": record.provenance}
    )
    signed = [_check("training record", str(file), signature)] if record.version > 1 or record.watch or key else []
    return [*signed, _check("model", str(file.parent), weights)]


def _pages_alone(path: Path, key: PublicKey | None) -> list[Checked]:
    """For one page, a folder of statements, or a comparison of audits. Empty if `path` is none of these."""
    if path.suffix.lower() in (".html", ".htm") and path.is_file():
        return [_check(path.name, str(path), partial(_trust(key).page, path))]
    if not path.is_dir() or (path / AUDIT.file).exists():
        return []
    if not (path / COMPARISON.file).exists():
        return _statements(path if path.resolve().name == STATEMENTS else path / STATEMENTS, _trust(key))
    trust, page = _trust(key), path / PAGE_FILE
    exports = [path / name for name in (COMPARISON.file, *COMPARISON.extra_files) if (path / name).exists()]
    checks = [_check(each.name, str(each), partial(trust.export, each, page)) for each in exports]
    return [_check("report", str(page), partial(trust.page, page)), *checks]


def _result_and_pages(file: Path, key: PublicKey | None) -> tuple[Checked, list[Checked], list[str]]:
    """Also returns a note for a page that was written before pages were signed."""
    record, trust, page = read_json(file), _trust(key), file.with_name(PAGE_FILE)
    itself = _check("result", str(file), partial(trust.record if key else _by_the_secret, record))
    # A result under another name may lie beside the pages of another audit.
    if file.name != AUDIT.file:
        return itself, [], []
    found = signature_of_record(record) if itself.status == "same" else None
    if found and found.key and not key:
        # The secret has vouched for its key.
        trust = Trust(trust.keys | {found.key}, required=True)
    pages = _statements(file.with_name(STATEMENTS), trust)
    if not page.is_file():
        return itself, pages, []
    if "signer" not in record.get("provenance", {}) and not _has_signature(page):
        return itself, pages, [f"{PAGE_FILE} has no signature, and was not checked. `remnant report` makes it anew."]
    beside = None if itself.status == "changed" else file
    report = _check("report", str(page), partial(trust.page, page, beside))
    if not _has_signature(page):
        report = Checked("report", str(page), "changed", "it has no signature, though its result has one")
    return itself, [report, *pages], []


def _has_signature(page: Path) -> bool:
    try:
        return signature_of_page(read_bytes(page)) is not None
    except InputError:
        return True


def _statements(folder: Path, trust: Trust) -> list[Checked]:
    pages = sorted(each for each in folder.glob("*.html") if not each.name.startswith("._"))
    return [_check(f"statement {each.stem}", str(each), partial(trust.page, each)) for each in pages]


def _trust(given: PublicKey | None) -> Trust:
    """Without a given key, the user's own is known."""
    if given:
        return Trust(frozenset([given]), required=True)
    itself = existing_key()
    return Trust(frozenset([itself.public] if itself else []), required=False)


def _by_the_secret(record: dict[str, Any]) -> list[str]:
    provenance, found = record.get("provenance", {}), signature_of_record(record)
    if found and found.key is None:
        return [EDITED]
    if not found and "seal" not in provenance:
        raise InputError("it has no signature, so an edit would not show. Audit again.")
    if provenance.get("secret") != (secret := load_secret()).name:
        raise InputError(
            "{}{}", as_ours(_OTHER_SECRET), as_ours(" Or give the sender's key with --public-key." * bool(found))
        )
    return [EDITED] * (not is_vouched_for(record, secret))


def _inputs(file: Path, places: dict[str, Any], *, only_given: bool) -> list[Checked]:
    # With an empty store, every byte of the weights is read anew.
    with tempfile.TemporaryDirectory() as empty, Store(Path(empty)) as store:
        checker = _Checker(file, store, places)
        try:
            return checker.check(only_given=only_given)
        except (KeyError, TypeError, AttributeError) as error:
            raise InputError("{} is damaged in its 'provenance'. Run `remnant audit` again.", file) from error


class _Checker:
    def __init__(self, file: Path, store: Store, given: dict[str, Any]) -> None:
        self._file, self._store, self._given = file, store, given
        self._result: Result = load_result(file)
        self._recorded = self._result.provenance

    def check(self, *, only_given: bool) -> list[Checked]:
        models, data = {model["role"]: model for model in self._recorded["models"]}, self._recorded["data"]
        if extra := sorted(self._given.keys() - models.keys() - data.keys() - {"tokenizer"}):
            raise InputError("{} was made without a {}. Leave that out, or audit again with it.", self._file, extra[0])
        if only_given:
            models, data = ({name: each[name] for name in each if name in self._given} for each in (models, data))
        checks = []
        for role, model in models.items():
            source = self._place(role, model["source"])
            checks.append(self._check(role, source, partial(self._model, role, model, source)))
        for name, recorded in data.items():
            source = self._place(name, recorded["file"] or "")
            checks.append(self._check(name, source, partial(self._data, name, recorded, source)))
        return checks

    def _check(self, name: str, source: str, differences: Callable[[], list[str]]) -> Checked:
        if not self._recorded.get("anonymous"):
            return _check(name, source, differences)
        with hiding({name: str(source)}):
            return _without_path(_check(name, source, differences))

    def _place(self, name: str, recorded: str) -> Any:
        if name in self._given:
            return self._given[name]
        if trail := self._recorded.get("places", {}).get(name):
            return follow(trail, self._file.resolve().parent, self._store.secret) or recorded
        if Path(recorded).expanduser().is_absolute() or "working_folder" not in self._recorded:
            return recorded
        there = (self._file.resolve().parent / self._recorded["working_folder"] / recorded).resolve()
        return str(there) if recorded and there.exists() else recorded

    def _tokenizer(self) -> str | None:
        """The one that the audit was told to use in place of the models' itself."""
        recorded = self._recorded.get("settings", {}).get("tokenizer")
        return self._place("tokenizer", recorded) if recorded else self._given.get("tokenizer")

    def _model(self, role: str, recorded: dict[str, Any], source: str) -> list[str]:
        if recorded["kind"] == "endpoint":
            raise InputError("nothing shows which model an endpoint serves. Audit it again, with --since.")
        if role not in self._given and (not recorded.get("revision") or source == stand_in(role)):
            self._need_there(role, source)
        if recorded["kind"] == "classifier":
            from remnant.models.classifiers.classifier import open_classifier

            return model_differences(recorded, {"hash": open_classifier(source, Runtime()).fingerprint})
        if log := log_path(source):
            return model_differences(recorded, describe_log(log))
        # Pickles are only hashed here, never opened.
        found = fingerprints(locate(source, Runtime(allow_pickle=True, tokenizer=self._tokenizer())), self._store)
        differences = model_differences(recorded, found)
        only_one_loaded = names_an_object(source) != names_an_object(recorded["source"])
        if differences and only_one_loaded and found["hash"] == recorded["hash"]:
            raise InputError(
                "it has the same weights but {}, which loading and saving alone can cause. Give it as the audit had "
                "it: as an object, or as a folder.",
                as_ours(listed(differences)),
            )
        return differences

    def _data(self, name: str, recorded: dict[str, Any], source: Any) -> list[str]:
        self._need_the_secret()
        settings, secret, path = (
            self._recorded["settings"],
            self._store.secret,
            Path(source).expanduser() if isinstance(source, str) else source,
        )
        own_file = name in self._given or settings.get(name)
        if own_file:
            self._need_there(name, source)
        if self._recorded.get("kind") == "images":
            found = describe_images(read_images(path, recorded.get("size") or settings.get("image_size")), secret)
        elif own_file and not is_rwku_folder(path):
            found = describe_rows(
                name, read_rows(path, settings.get("rows_per_subject"), asides=name != "derived"), secret
            )
        else:
            found = describe_rows(name, benchmark_rows(self._benchmark(), Notes())[name], secret)
        return data_differences(recorded, found) + self._whose(recorded, found)

    def _benchmark(self) -> AuditSettings:
        settings = self._recorded["settings"]
        values = {name: settings[name] for name in ("candidate", "benchmark", "split")} | {"claim": "suppression"}
        values |= {name: self._place(name, settings[name]) for name in ("data", "forget") if settings[name]}
        if any(map(is_hashed, settings["split"])):
            raise InputError("its split is withheld. Audit again, and give --split by number.")
        return validated(AuditSettings, values, str(self._file))

    def _whose(self, recorded: dict[str, Any], found: dict[str, Any]) -> list[str]:
        old, new = recorded.get("by_subject", {}), found.get("by_subject", {})
        subjects = zip(self._recorded.get("subjects", ()), self._result.subjects, strict=False)
        changed = [subject.subject for key, subject in subjects if key in old and old[key] != new.get(key)]
        added = len(new.keys() - old.keys()) if old else 0
        return [f"those of {listed(changed)} differ"] * bool(changed) + [f"new subjects: {added}"] * bool(added)

    def _need_the_secret(self) -> None:
        if self._recorded["secret"] != self._store.secret.name:
            raise InputError("{}", as_ours(_OTHER_SECRET))

    def _need_there(self, name: str, source: str) -> None:
        flag = name.partition(" ")[0]
        if not names_an_object(source):
            if not source or not Path(source).expanduser().exists():
                raise InputError("it is not there. Say where it is now with --{}.", flag)
        elif name not in self._given:
            raise InputError("it was an object in Python. Give it to remnant.verify, or a saved copy as --{}.", flag)


def _without_path(check: Checked) -> Checked:
    """The check of an anonymous result may be handed on with it."""
    with hiding({check.name: check.source}):
        detail = str(shown(check.detail)) if check.status == "unchecked" else check.detail
    return replace(check, source=stand_in(check.name), detail=detail)


def _check(name: str, source: str, differences: Callable[[], list[str]]) -> Checked:
    try:
        found = differences()
    except InputError as error:
        return Checked(name, str(source), "unchecked", error.args[0])
    return Checked(name, str(source), "changed" if found else "same", ", ".join(found))
