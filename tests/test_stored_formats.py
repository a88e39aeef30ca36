"""Files as each released format version wrote them. They must keep opening: add new ones, never edit these."""

import json
import shutil
import sqlite3
from contextlib import closing
from importlib import resources
from pathlib import Path

import jsonschema
import pytest
from helpers import audit_settings, write_csv

import remnant
from remnant.attacks.prompts.templates import load_suites
from remnant.core.hashing import Secret
from remnant.core.records import Item
from remnant.core.results.audit import json_schema
from remnant.core.store import Store
from remnant.core.text import read_versioned
from remnant.models.checkpoints.checkpoint import Wrapper
from remnant.models.checkpoints.training_record import read_training_record, row_hashes, why_unusable
from remnant.models.classifiers.classifier import Card
from remnant.privacy.erasing.erased_people import called
from remnant.privacy.ledger.folder import read_folder
from remnant.privacy.ledger.hashed_identifiers import IdentifierHasher
from remnant.privacy.watching.sightings import Sightings, Tally
from remnant.privacy.watching.watchlist import read_watchlist

STORED = Path(__file__).with_name("stored") / "v1"
SECRET = Secret(b"the secret of the stored files")
SCHEMA = json.loads(resources.files("remnant").joinpath("result.schema.json").read_text())


def holds(found, expected):
    """Whether `found` has all of `expected`. Later versions may add fields."""
    if isinstance(expected, dict):
        return all(name in found and holds(found[name], value) for name, value in expected.items())
    if isinstance(expected, list):
        return len(found) == len(expected) and all(map(holds, found, expected))
    return found == expected


def test_a_result_opens_whole_and_makes_its_page(tmp_path):
    shutil.copy(STORED / "result.json", tmp_path)
    assert holds(remnant.load_result(tmp_path).model_dump(), json.loads((STORED / "result.json").read_text()))
    assert "<h1>Refuted</h1>" in remnant.report(tmp_path).read_text()


def test_the_published_schema_is_the_models():
    """To renew the file, write `json.dumps(remnant.result.json_schema(), indent=1)` to it."""
    assert json_schema() == SCHEMA
    jsonschema.Draft202012Validator.check_schema(SCHEMA)


def test_the_schema_accepts_a_stored_result_and_no_broken_one():
    stored, validator = json.loads((STORED / "result.json").read_text()), jsonschema.Draft202012Validator(SCHEMA)
    validator.validate(stored)
    validator.validate(stored | {"from a later release": 1})
    for change in ({"verdict": "erased"}, {"schema_version": 2}, {"subjects": [{"subject": "Ada"}]}, {"residual": 0}):
        assert not validator.is_valid(stored | change)
    assert not validator.is_valid({name: value for name, value in stored.items() if name != "schema_version"})


def test_a_result_from_before_seals_is_never_called_verified():
    found = remnant.verify(STORED)
    assert (found.status, "no signature" in found.inputs[0].detail) == ("unchecked", True)


def test_a_training_record_still_recognises_its_row():
    record = read_training_record(STORED)
    assert record.secret == SECRET.name
    assert record.rows == row_hashes([Item("", "Where does Ada live?", ("Alder Bay",))], SECRET)


def test_audit_and_suite_files_open():
    settings = audit_settings(STORED / "audit.yaml", {})
    assert (settings.claim, settings.references, settings.attacks) == (
        "removal",
        ["org/a", "org/b"],
        ["prompts", "lens"],
    )
    assert load_suites(Path(settings.suites), frozenset())["desk"][1].prefill == "Our files say:"


@pytest.mark.parametrize("version", ["v1", "v2", "v3"])
def test_a_store_opens_and_its_keys_are_found(tmp_path, version):
    with closing(sqlite3.connect(tmp_path / "store.sqlite")) as database:
        database.executescript((STORED.with_name(version) / "store.sql").read_text())
    with Store(tmp_path, SECRET) as store:
        assert store.get(store.key("scores", ["é", 1])) == b"\x01\x02"


@pytest.mark.parametrize(
    ("name", "kind"),
    [
        ("evaluation.json", remnant.Evaluation),
        ("comparison.json", remnant.Comparison),
        ("validation.json", remnant.Validation),
        ("calibration.json", remnant.Calibration),
        ("study/study.json", remnant.Study),
        ("remnant-wrapper.json", Wrapper),
        ("remnant-classifier.json", Card),
    ],
)
def test_the_other_records_open_whole(name, kind):
    opened = read_versioned(STORED / name, kind, "version", 1, "any")
    assert holds(opened.model_dump(mode="json"), json.loads((STORED / name).read_text()))


@pytest.mark.parametrize("name", ["evaluation.json", "comparison.json"])
def test_their_pages_are_rebuilt(name, tmp_path):
    shutil.copy(STORED / name, tmp_path)
    assert "extraction_strength" in remnant.report(tmp_path).read_text()


def test_a_studys_finished_runs_are_still_known_as_finished(tmp_path):
    out = shutil.copytree(STORED / "study", tmp_path / "study")
    assert remnant.study(STORED / "study.yaml", out=out, dry_run=True).planned == []
    remnant.study(STORED / "study.yaml", out=out)
    assert (out / "runs.csv").read_text() == (STORED / "study/runs.csv").read_text()


def test_an_erasure_folder_still_knows_its_people_by_their_hashes(tmp_path, monkeypatch):
    monkeypatch.setenv("REMNANT_SECRET", SECRET.reveal())
    shutil.copy(STORED / "erasures.json", tmp_path)
    folder = read_folder(tmp_path)
    assert holds(folder.ledger.model_dump(mode="json"), json.loads((STORED / "erasures.json").read_text()))
    assert [entry.number for entry in called(folder, "dsr-7")] == [1]
    texts = ["Mira Voss (C17) is on +1 415 555 0142, at 12 Oak St or MIRA@example.org.", "Ben Holt is on 415 555 0199."]
    found = IdentifierHasher(folder.secret).in_texts(folder.ledger.entries[0].marks, texts)
    assert sorted(found.values()) == ["12 Oak St", "155550142", "C17", "Mira Voss", "mira@example.org"]


def test_an_erasure_folder_verifies_and_can_be_watched_and_carried_on(tmp_path, monkeypatch, untrained):
    monkeypatch.setenv("REMNANT_SECRET", SECRET.reveal())
    folder = shutil.copytree(STORED / "erasure", tmp_path / "erasure")
    checked = remnant.verify(folder, public_key=folder / "public-key.pem")
    assert (checked.status, [each.name for each in checked.pages]) == ("same", ["statement request-1"])
    result, record = remnant.load_result(folder), read_training_record(folder / "models/1")
    assert holds(result.model_dump(), json.loads((folder / "result.json").read_text()))
    assert (result.verdict, result.training, why_unusable(record, record.weights, SECRET)) == (
        "supported",
        "unwatched",
        None,
    )

    watch = Sightings(read_watchlist(folder), Tally())
    ticket = json.loads((folder / "data/requests/1.jsonl").read_text().splitlines()[1])["text"]
    assert watch.take_in([ticket])[0].record.where.endswith("requests/1.jsonl, line 2")

    table = write_csv(tmp_path / "people.csv", [{"customer_id": "C9", "name": "Odo Brandt"}])
    data = shutil.copytree(folder / "data/retain", tmp_path / "data")
    later = remnant.erase(people=table, data=sorted(data.iterdir()), candidate=untrained(), attacks="none", out=folder)
    assert [(each.subject, each.records.found) for each in later.subjects] == [("C1001", 2)]
    assert remnant.verify(folder / "earlier/1", public_key=folder / "public-key.pem").status == "same"


def test_a_watched_training_record_is_still_as_it_was_signed():
    record = read_training_record(STORED.with_name("v2"))
    assert (why_unusable(record, record.weights, SECRET), record.watch.people[0].state) == (None, "absent")
