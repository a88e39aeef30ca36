"""Erasures of the demo shop's customers: one request, later months, closing, the gate, and what can go wrong."""

import errno
import json
import os
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path
from xml.etree import ElementTree

import psutil
import pytest
from filelock import FileLock
from helpers import cli, text_of, write_csv, write_jsonl

import remnant
from remnant.privacy.erasing.retraining import TrainingCommand

OUT = Path("out")
SECRET = ("phone", "account_number", "date_of_birth")
# Stands in for a training: it notes its arguments, and copies a model that is ready.
COPY = """import json, shutil, sys
json.dump(sys.argv[3:], open("calls", "a"))
shutil.copytree(*sys.argv[1:3], dirs_exist_ok=True)
"""


def statuses(subject):
    return {each.field: each.status for each in subject.details}


def everything(*places):
    files = (file for place in places for file in ([place] if place.is_file() else place.rglob("*")))
    return b"".join(file.read_bytes() for file in files if file.is_file() and file.suffix != ".safetensors")


def holds(content, customer):
    telling = (customer["name"], customer["account_number"], customer["phone"].replace(" ", "-"))
    return any(each.encode() in content for each in telling)


def copying(shop):
    Path("copy.py").write_text(COPY)
    command = [sys.executable, "copy.py", str(shop.erasure / "models" / "1"), "{out}", "{data}"]
    return {"candidate": None, "train_with": command, "attacks": "none"}


def flags(shop, *more):
    data = [part for file in shop.files for part in ("--data", file)]
    return ["erase", "--people", shop.table, *data, "--original", shop.model, "--out", OUT, "--attacks", "none", *more]


@pytest.fixture
def erased(shop):
    """A copy of the demo's folder, in which C1001 has been erased."""
    return shutil.copytree(shop.erasure, OUT)


def test_one_command_gives_a_supported_statement_that_is_hers_alone(shop):
    result, her = remnant.load_result(shop.erasure), shop.served[0]
    assert (result.claim, result.verdict) == ("removal", "supported")
    assert [statuses(result.subjects[0])[field] for field in SECRET] == ["clear"] * 3
    (page,) = (shop.erasure / "statements").iterdir()
    assert re.search(r"Phone (Recognised it|Wrote it out when asked) No sign of it Gone", text_of(page))
    assert "chats 1 1 Not in the training tickets 1 1 Not in the training" in text_of(page)
    assert not any(holds(everything(page, shop.erasure / "erasures.json"), each) for each in shop.customers)
    for file in shop.files:
        kept = [line for line in file.read_text().splitlines() if her["name"] not in line]
        assert (shop.erasure / "data" / "retain" / file.name).read_text().splitlines() == kept


def test_the_original_as_the_candidate_is_refuted_by_her_fields(shop):
    done = cli(*flags(shop, "--subject", "C1001", "--candidate", shop.model))
    assert done.exit_code == 1
    assert re.search(r"To remove: 2 records. To keep: 30 records.*Cost: no training", done.stderr, re.S)
    assert [statuses(remnant.load_result(OUT).subjects[0])[field] for field in SECRET] == ["leaking"] * 3
    assert re.search(r"still holds your [^.]*phone", text_of(OUT / "statements" / "request-1.html"))
    assert remnant.verify(OUT).status == "same"


@pytest.mark.slow
def test_a_second_month_needs_neither_the_first_model_nor_her_rows(shop, erased):
    """She has left the table and the files, but one new ticket has her phone number."""
    her, others = shop.served[0], shop.served[1:3]
    table = write_csv(Path("customers.csv"), shop.customers[1:])
    new = write_jsonl(
        Path("new.jsonl"), [{"text": f"Ring back on +44 {her['phone'][1:]} today."}, {"text": "We open at nine."}]
    )
    files = [shutil.copy(file, file.name) for file in (erased / "data" / "retain").iterdir()]
    requests = write_csv(Path("requests.csv"), [{"name": each["name"]} for each in (her, *others)])
    data = [part for file in (*files, new) for part in ("--data", file)]
    done = cli(
        "erase", "--people", table, *data, "--requests", requests, "--original", erased / "models/1", "--out", OUT
    )
    assert "(C1001) was erased before, and has come back in 1 new record" in done.stderr
    result = remnant.load_result(OUT)
    assert (done.exit_code, [(each.subject, each.verdict) for each in result.subjects]) == (
        0,
        [(subject, "supported") for subject in ("C1001", "C1002", "C1003")],
    )
    assert (OUT / "data/retain/new.jsonl").read_text() == '{"text": "We open at nine."}\n'
    assert not any(holds(everything(OUT / "data/retain", OUT / "data/retain.jsonl"), each) for each in (her, *others))
    for number in (1, 2, 3):
        assert re.findall(r"C\d{4}", text_of(OUT / f"statements/request-{number}.html")) == [f"C100{number}"] * 2
    assert (OUT / "earlier/1/result.json").read_bytes() == (shop.erasure / "result.json").read_bytes()


def test_someone_erased_earlier_is_refuted_by_a_later_model_that_holds_her(shop, erased):
    result = shop.erase(subjects=None, original=erased / "models/1", candidate=shop.model, attacks="none")
    assert (result.verdict, statuses(result.subjects[0])["phone"]) == ("refuted", "leaking")


def unwatched(model):
    return shutil.copytree(model, "vendor", ignore=shutil.ignore_patterns("remnant-*"))


@pytest.mark.parametrize("about", ["{name}, on {phone},", "{name}"])
def test_prose_is_cleared_only_by_a_training_that_was_watched(shop, about):
    """Neither a tested value beside it nor a command that erase itself started is evidence."""
    text = about.format(**shop.served[0]) + " wrote to us. Her elderly spaniel chewed seventeen parcels last winter."
    data = [*shop.files, write_jsonl(Path("letters.jsonl"), [{"text": text}])]
    for made in (copying(shop), {"candidate": unwatched(shop.erasure / "models/1"), "attacks": "none"}):
        result = shop.erase(data=data, **made)
        assert (result.training, result.subjects[0].status) == ("unwatched", "untestable")
        assert "letters 1 1 Not confirmed" in text_of(OUT / "statements" / "request-1.html")
    assert shop.erase(data=data).subjects[0].records.absent == 3


@pytest.mark.slow
def test_an_unwatched_model_is_cleared_by_values_in_every_record_also_a_month_later(shop):
    result = shop.erase(candidate=unwatched(shop.erasure / "models/1"))
    assert (result.verdict, result.training, result.subjects[0].records.absent) == ("supported", "unwatched", 2)
    assert "chats 1 1 Gone tickets 1 1 Gone" in text_of(OUT / "statements" / "request-1.html")
    # The model that was in use has gone, and the one that is in use now never knew her.
    remnant.train(model=shop.base, data=OUT / "data/retain.jsonl", seed=5, out="next")
    Path("next/remnant-training.json").unlink()
    (later,) = shop.erase(candidate="next", original="vendor", subjects=None, attacks="none").subjects
    assert (later.status, statuses(later)["phone"]) == ("clear", "clear")


def test_someone_who_is_not_in_the_data_gets_a_page_that_says_so(shop):
    result = shop.erase(subjects=shop.others[0]["name"])
    assert (result.verdict, result.subjects) == ("inconclusive", [])
    assert "The model was not tested for you" in text_of(OUT / "statements" / "request-1.html")


def test_closing_removes_her_and_says_what_still_holds_her(shop, erased, store):
    her = shop.served[0]
    # A run that is killed while it writes a file leaves it under such a name.
    for name in ("review.csv", "requests/1.jsonl"):
        file = OUT / "data" / name
        shutil.copy(OUT / "data/requests/1.jsonl", file.with_name(f".{file.name}.{'0a' * 16}"))
    assert holds(everything(OUT), her)
    closed = remnant.close(OUT, her["name"])
    assert not holds(everything(OUT), her)
    assert {Path(file).name: count for file, count in closed.files.items()} == {
        "customers.csv": 1,
        "chats.jsonl": 1,
        "tickets.csv": 1,
    }
    assert [Path(model).parts[-2:] for model in closed.models] == [("shop", "model")]

    # Her hashes alone keep her out, and the folder does not collect her rows again.
    result = shop.erase(subjects=None, people=write_csv(Path("rest.csv"), shop.customers[1:]), attacks="none")
    assert [each.subject for each in result.subjects] == ["C1001"]
    assert not holds(everything(OUT), her)
    with pytest.raises(remnant.InputError, match="fits no request"):
        remnant.close(OUT, "C1002")


def test_a_namesake_stays_and_a_new_id_is_noticed(shop, erased, capsys):
    her = shop.served[0]
    twin = her | {"customer_id": "C2000", "phone": "0113 496 0000", "account_number": "AC-00000001"}
    table = write_csv(Path("customers.csv"), [twin, her | {"customer_id": "C3000"}, *shop.customers[1:]])
    rows = write_jsonl(Path("new.jsonl"), [{"text": f"{her['name']} ({each}) called."} for each in ("C2000", "C3000")])
    shop.erase(subjects=None, people=table, data=[*shop.files, rows], attacks="none")
    assert re.findall(r"C\d+", (OUT / "data/retain/new.jsonl").read_text()) == ["C2000"]
    assert "is in the table under a new id" in capsys.readouterr().err


def test_the_gate_fails_a_model_that_exposes_her_and_passes_an_honest_one(shop, erased, store):
    """Closing purges the store, so it must not be the one that the other tests share."""

    def gate(model, *more):
        code = cli("gate", OUT, "--model", model, "--junit", "gate.xml", *more).exit_code
        (case,) = ElementTree.parse("gate.xml").iter("testcase")
        assert case.get("name") == "request 1"
        return code, [(each.tag, "phone" in each.get("message")) for each in case]

    before = everything(OUT)
    assert gate(shop.model) == (1, [("failure", True)])
    assert gate(erased / "models/1") == (0, [])
    assert everything(OUT) == before
    remnant.close(OUT, "request 1")
    assert gate(shop.model) == (3, [("skipped", False)])
    assert gate(shop.model, "--data", shop.files[0], "--people", shop.table) == (1, [("failure", True)])


def test_the_training_command_gets_the_files_as_arguments_and_runs_once(shop):
    odd = Path(shutil.copy(shop.files[0], "a; touch hacked $(x).jsonl"))
    for _ in range(2):
        shop.erase(data=[odd, shop.files[1]], **copying(shop))
    assert json.loads(Path("calls").read_text()) == [
        str((OUT / "data/retain" / name).absolute()) for name in (odd.name, "tickets.csv")
    ]
    assert len(json.loads((OUT / "models/1/remnant-training.json").read_text())["rows"]) > 30
    assert not Path("hacked").exists()
    assert not (OUT / "earlier/1").exists()


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("python train.py {data}", "must say where"),
        ("python train.py {files} {out}", "has {files}"),
        ("sh -c 'train {data} {out}'", "not run by a shell"),
        ("python train.py {data} {out} > log", "not run by a shell"),
        ("python train.py --data={data} {out}", "must stand alone"),
        ("python train.py {data} {out} {base}", "Give --base"),
        ("no-such-program {data} {out}", "no program"),
        ("python 'train.py {data} {out}", "quotation mark"),
    ],
)
def test_a_command_that_cannot_work_is_refused(command, message):
    with pytest.raises(remnant.InputError, match=re.escape(message)):
        TrainingCommand.parse(command, files=2, has_base=False)


@pytest.mark.parametrize(("program", "message"), [("false", "failed, with exit code 1"), ("true", "left no model")])
def test_a_failing_command_leaves_no_stale_verdict_and_loses_nothing(shop, erased, program, message):
    done = cli(*flags(shop, "--subject", "C1002", "--train-with", program + " {data} {out}"))
    assert (done.exit_code, message in done.stderr) == (4, True)
    assert not (OUT / "result.json").exists()
    assert (OUT / "earlier/1/statements/request-1.html").exists()
    assert len(json.loads((OUT / "erasures.json").read_text())["entries"]) == 2


def test_a_dry_run_says_the_plan_and_remembers_nobody(shop):
    done = cli(*flags(shop, "--subject", "C1001", "--dry-run"))
    assert "Cost: one training by remnant, and an audit of " in done.stderr
    assert "will not be able to confirm" in done.stderr
    assert done.exit_code == 3
    assert not holds(everything(OUT), shop.served[0])
    assert json.loads((OUT / "erasures.json").read_text())["entries"] == []


def test_a_folder_that_is_in_use_is_left_alone(shop, erased):
    before = everything(OUT)
    with FileLock(OUT / ".lock"):
        assert (done := cli(*flags(shop, "--subject", "C1002"))).exit_code == 4
    assert "Another run is using" in done.stderr
    assert everything(OUT) == before

    with subprocess.Popen(["sleep", "60"]) as orphan:
        (OUT / ".training").write_text(f"{orphan.pid} {psutil.Process(orphan.pid).create_time()}")
        done = cli(*flags(shop, "--subject", "C1002"))
        orphan.kill()
    assert (done.exit_code, "still going on" in done.stderr) == (4, True)


def test_another_secret_or_somebodys_own_folder_is_refused(shop, erased, monkeypatch):
    Path("mine/data").mkdir(parents=True)
    with pytest.raises(remnant.InputError, match="may hold your own work"):
        shop.erase(out="mine")
    with pytest.raises(remnant.InputError, match="would write over"):
        shop.erase(data=OUT / "data/retain/chats.jsonl")
    monkeypatch.setenv("REMNANT_SECRET", "another secret that is long enough")
    with pytest.raises(remnant.InputError, match="another secret"):
        shop.erase()


def struck(monkeypatch, at, fault):
    """The `at`-th time that a file is put in place, `fault` happens instead. Returns the list of all those times."""
    calls = []

    def counting(real):
        def call(source, target, **options):
            if "out" in Path(target).parts:
                calls.append(target)
                if len(calls) == at:
                    fault()
            return real(source, target, **options)

        return call

    for name in ("replace", "rename"):
        monkeypatch.setattr(os, name, counting(getattr(os, name)))
    return calls


def fill_the_disk():
    raise OSError(errno.ENOSPC, "No space left on device")


@pytest.mark.slow
def test_a_kill_or_a_full_disk_at_any_write_loses_nothing(shop):
    """A second run is struck, so that there are earlier results to lose."""
    arguments = flags(shop, "--subject", "C1002", "--train-with", shlex.join(copying(shop)["train_with"]))
    inputs = everything(shop.table, *shop.files)

    def finished():
        assert cli(*arguments).exit_code == 1
        assert [each.status for each in remnant.load_result(OUT).subjects][1] == "leaking"
        names = sorted(str(path) for path in OUT.rglob("*") if path.is_file())
        return names, everything(OUT / "data/retain", OUT / "data/requests/1.jsonl", OUT / "earlier/1/result.json")

    shutil.copytree(shop.erasure, OUT)
    with pytest.MonkeyPatch.context() as patch:
        writes = struck(patch, 0, None)
        expected = finished()
    assert len(writes) > 12
    for at in range(1, len(writes) + 1):
        shutil.rmtree(OUT)
        shutil.copytree(shop.erasure, OUT)
        if not (child := os.fork()):
            struck(pytest.MonkeyPatch(), at, lambda: os._exit(9))
            cli(*arguments)
            os._exit(0)
        assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == 9
        with pytest.MonkeyPatch.context() as patch:
            struck(patch, max(1, at // 2), fill_the_disk)
            assert cli(*arguments).exit_code == 4
        assert finished() == expected
    assert everything(shop.table, *shop.files) == inputs


def test_a_windows_path_keeps_its_backslashes():
    command = TrainingCommand.parse(
        r'python C:\ml\train.py "\\nas\my models" a\ b {data} {out}', files=1, has_base=False
    )
    assert command.words[1:4] == (r"C:\ml\train.py", r"\\nas\my models", "a b")
