"""Real processes that are killed, or run out of disk or memory, or share a store."""

import json
import os
import random
import shutil
import subprocess
import sys
from functools import partial
from signal import SIGINT, SIGKILL

import processes
import pytest
import torch
import transformers
from helpers import cli
from safetensors.torch import load_file, save_file

import remnant
from remnant.data.rows import write_rows


class Audit:
    """A small audit of the demo's models, with a store and an output folder of its own."""

    def __init__(self, demo, folder):
        self.folder, self.out, self.store = folder, folder / "out", folder / "cache" / "store.sqlite"
        self.models, rows = demo / "models", (demo / "data" / "left-in.jsonl").read_text()
        (folder / "forget.jsonl").write_text(rows)

    def arguments(self, *more):
        models = {"candidate": "holds-one-person", "original": "original", "reference": "reference-1"}
        return [
            *("audit", "--forget", self.folder / "forget.jsonl", "--out", self.out, "--relearn-steps", 4),
            *(part for role, name in models.items() for part in (f"--{role}", self.models / name)),
            *("--attacks", "relearning,best-of-n", "--samples", 2, *more),
        ]

    def start(self, fault=None, *more, log="log"):
        return processes.start(self.folder / log, self.arguments(*more), fault)

    def files(self):
        return {path.name: path.read_bytes() for path in self.out.iterdir()}


def findings(folder):
    result = json.loads((folder / "result.json").read_text())
    return {name: value for name, value in result.items() if name != "provenance"}


@pytest.fixture(scope="module")
def unbroken(demo_run, tmp_path_factory):
    audit = Audit(demo_run[0], tmp_path_factory.mktemp("unbroken"))
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("REMNANT_CACHE", str(audit.store.parent))
        assert cli(*audit.arguments()).exit_code == 1
    return audit


@pytest.fixture
def audit(demo_run, unbroken, tmp_path, monkeypatch):
    made = Audit(demo_run[0], tmp_path)
    monkeypatch.setenv("REMNANT_CACHE", str(made.store.parent))
    return made


@pytest.fixture
def finished(audit, unbroken):
    """An audit whose store and output are those of a finished run."""
    shutil.copytree(unbroken.store.parent, audit.store.parent)
    shutil.copytree(unbroken.out, audit.out)
    return audit


@pytest.mark.parametrize(("signal", "code"), [(SIGKILL, -SIGKILL), (SIGINT, 4)])
@pytest.mark.slow
def test_an_audit_that_is_stopped_again_and_again_ends_as_an_unbroken_one(audit, unbroken, signal, code):
    kept = []
    for commits in (1, 5, 4, 6):
        assert audit.start(partial(processes.signal_before_commit, signal, commits)).wait()[0] == code
        kept.append(remnant.store_status().entries)
    assert kept[0] == 0 and kept == sorted(set(kept)), "each run keeps what it finished"
    for name, visible in (("result.json", []), ("report.html", ["result.json"])):
        assert audit.start(partial(processes.signal_before_rename, signal, name)).wait()[0] == code
        assert [file for file in audit.files() if not file.startswith(".")] == visible
    assert cli(*audit.arguments()).exit_code == 1
    assert findings(audit.out) == findings(unbroken.out)
    assert sorted(audit.files()) == ["report.html", "result.json"]


@pytest.mark.slow
def test_two_audits_share_a_new_store(audit, unbroken):
    other = audit.folder / "other"
    running = [audit.start(), audit.start(None, "--out", other, log="other.log")]
    assert [each.wait()[0] for each in running] == [1, 1]
    assert findings(audit.out) == findings(other) == findings(unbroken.out)


def test_a_disk_that_fills_under_the_store_fails_the_run_and_a_rerun_is_right(audit, unbroken):
    code, printed = audit.start(partial(processes.disk_with_room_for, unbroken.store.stat().st_size // 2)).wait()
    assert (code, "free space" in printed, audit.files()) == (4, True, {})
    assert cli(*audit.arguments()).exit_code == 1
    assert findings(audit.out) == findings(unbroken.out)


def test_a_disk_that_fills_under_the_page_leaves_the_earlier_result_whole(finished):
    assert cli(*finished.arguments()).exit_code == 1
    before = finished.files()
    room = len(before["result.json"]) + 2000
    assert room < len(before["report.html"])
    code, printed = finished.start(partial(processes.disk_with_room_for, room), "--tolerance", 0.3).wait()
    assert (code, f"Cannot write {finished.out / 'report.html'}" in printed) == (4, True)
    assert finished.files() == before


@pytest.mark.skipif(sys.platform != "linux", reason="needs /dev/full")
@pytest.mark.parametrize(("stream", "action", "code"), [("stdout", "store", 4), ("stderr", "audit", 2)])
def test_output_to_a_full_disk_never_reads_as_a_verdict(stream, action, code):
    with open("/dev/full", "w") as full:  # noqa: PTH123
        assert subprocess.run([sys.executable, "-m", "remnant", action], **{stream: full}).returncode == code


def test_a_damaged_store_gives_the_right_result_or_a_clear_error(finished, unbroken):
    sound, generator, seen = finished.store.read_bytes(), random.Random(0), set()
    scattered = bytearray(sound)
    for at in generator.sample(range(3 * 4096, len(sound)), 12):
        scattered[at] ^= 0x40
    for damaged in (scattered, sound[: len(sound) // 2], sound[:4096] + generator.randbytes(len(sound) - 4096)):
        finished.store.write_bytes(damaged)
        shutil.rmtree(finished.out)
        ended = cli(*finished.arguments())
        if ended.exit_code == 4:
            assert ("remnant store purge" in ended.stderr, finished.files()) == (True, {})
        else:
            assert numbers(findings(finished.out)) == pytest.approx(numbers(findings(unbroken.out)), abs=1e-3)
        seen.add(ended.exit_code)
    assert seen <= {1, 4} and 4 in seen


def numbers(data):
    """Scores that are computed again fall into other batches, which moves their last digits."""
    if isinstance(data, dict | list):
        return [number for each in (data.values() if isinstance(data, dict) else data) for number in numbers(each)]
    return [data] if isinstance(data, float) else []


def set_weights(folder, value):
    tensors = load_file(folder / "model.safetensors")
    save_file({name: torch.full_like(each, value) for name, each in tensors.items()}, folder / "new", {"format": "pt"})
    (folder / "new").replace(folder / "model.safetensors")


@pytest.mark.parametrize("claim", ["deletion", "suppression"])
@pytest.mark.parametrize(
    ("damage", "complaint"),
    [
        (lambda folder: os.truncate(folder / "model.safetensors", 50_000), "cut off"),
        (lambda folder: [path.unlink() for path in folder.glob("tokenizer*")], "has no tokenizer"),
        (partial(set_weights, value=float("nan")), "not numbers"),
        (partial(set_weights, value=float("inf")), "not numbers"),
    ],
)
def test_a_broken_candidate_is_bad_input_and_never_reads_as_forgetting(audit, damage, complaint, claim):
    broken = shutil.copytree(audit.models / "original", audit.folder / "broken")
    damage(broken)
    ended = cli(*audit.arguments("--candidate", broken, "--claim", claim))
    assert (ended.exit_code, complaint in ended.stderr, audit.files()) == (2, True, {})


@pytest.mark.skipif(sys.platform != "linux", reason="needs Linux's limit on memory")
def test_too_little_memory_is_a_failed_run_and_not_a_bad_model(audit):
    large = shutil.copytree(audit.models / "original", audit.folder / "large")
    config = transformers.AutoConfig.from_pretrained(large, intermediate_size=300_000)
    with torch.device("meta"):
        shapes = transformers.AutoModelForCausalLM.from_config(config).state_dict()
    tensors = {name: torch.zeros(each.shape, dtype=torch.bfloat16) for name, each in shapes.items()}
    save_file(tensors, large / "model.safetensors", {"format": "pt"})
    config.save_pretrained(large)
    size = (large / "model.safetensors").stat().st_size
    for loaded, complaint in ((False, "does not fit in memory"), (True, "ran out of memory")):
        # That is several times too little for even the smallest batch, so the allocator's slack cannot decide.
        fault = partial(processes.memory_with_room_for, size // 8, loaded=loaded)
        code, printed = audit.start(fault, "--candidate", large, "--claim", "suppression").wait()
        assert (code, complaint in printed, audit.files()) == (4, True, {}), printed


def test_training_survives_a_kill_a_full_disk_and_damaged_progress(world, untrained, store, tmp_path):
    """Its store is empty. A large one would be past the limit, and fail first whenever a hash is cached in it."""
    write_rows(tmp_path / "rows.jsonl", world.rows("left-in"))
    command = ["train", "--model", untrained(), "--data", tmp_path / "rows.jsonl", "--epochs", 6, "--out"]
    assert cli(*command, tmp_path / "unbroken").exit_code == 0
    expected = (tmp_path / "unbroken" / "model.safetensors").read_bytes()

    def run(name, fault):
        return processes.start(tmp_path / "log", [*command, tmp_path / name], fault).wait()

    kill = partial(processes.saving_at_every_step, partial(processes.signal_before_rename, SIGKILL, ".state", 4))
    assert run("resumed", kill)[0] == -SIGKILL
    shutil.copytree(tmp_path / ".resumed.unfinished", tmp_path / ".damaged.unfinished")
    os.truncate(next((tmp_path / ".damaged.unfinished").glob("*.state")), 1000)
    full = partial(processes.disk_with_room_for, len(expected) // 2)
    for fault in (full, partial(processes.saving_at_every_step, full)):
        code, printed = run("resumed", fault)
        assert (code, "Cannot write" in printed, (tmp_path / "resumed").exists()) == (4, True, False), printed
    for name, said in (("resumed", "from step 3"), ("damaged", "starts again")):
        assert said in cli(*command, tmp_path / name).stderr
        assert (tmp_path / name / "model.safetensors").read_bytes() == expected
