"""--anonymous, --since and `remnant verify`."""

import json
import re
import shutil

import jsonschema
import pytest
from helpers import SHAPES, cli, edit_json, leaking, tofu_folder, write_jsonl
from mock_server import chat, serving

import remnant
from remnant.core import progress
from remnant.core.results.audit import json_schema
from remnant.data.items import as_fields
from remnant.data.rows import write_rows
from remnant.models.classifiers.classifier import ResNet18


def names_of(rows):
    return list(dict.fromkeys(row.subject for row in rows))


def written(folder):
    return "".join(path.read_text() for path in folder.iterdir())


def named_in(text, names):
    return [word for name in names for word in name.split() if re.search(rf"(?<![a-z]){word}(?![a-z])", text, re.I)]


def flags(world, candidate, **more):
    references = [argument for reference in world.references for argument in ("--reference", reference)]
    given = {"candidate": candidate, "original": world.model("original"), "out": world.out} | more
    return [*references, *(part for name, value in given.items() for part in (f"--{name.replace('_', '-')}", value))]


@pytest.mark.slow
def test_an_anonymous_audit_differs_only_in_its_names(world):
    named, names = world.audit("holds-one-person"), names_of(world.rows("forget"))
    hidden = world.audit("holds-one-person", anonymous=True)
    expected = named.model_dump_json(exclude={"provenance"})
    for number, name in enumerate(names, 1):
        expected = expected.replace(name, f"subject {number}")
    for number, path in enumerate(world.references, 1):
        expected = expected.replace(str(path), f"[reference {number}]")
    assert hidden.model_dump_json(exclude={"provenance"}) == expected
    assert named_in(written(world.out), names) == []


@pytest.mark.slow
def test_request_ids_replace_names_in_paths_warnings_and_the_terminal(world, tmp_path):
    rows, culprit = world.rows("forget"), world.rows("left-in")[0].subject
    names = names_of(rows)
    table = tmp_path / "requests.csv"
    table.write_text("Name;Request ID\n" + "".join(f"{name.upper()};R-{100 + at}\n" for at, name in enumerate(names)))
    candidate = shutil.copytree(world.model("holds-one-person"), tmp_path / f"without_{culprit.split()[1].lower()}")
    forget, retain = tmp_path / f"{culprit}.jsonl", tmp_path / "retain.jsonl"
    write_rows(forget, rows)
    write_rows(retain, world.rows("retain") + rows[:1])
    files = {"forget": forget, "retain": retain, "request_ids": table}
    finished = cli("audit", *flags(world, candidate, attacks="none", **files))
    result, request = remnant.load_result(world.out), f"R-{100 + names.index(culprit)}"
    assert (finished.exit_code, leaking(result)) == (1, [request])
    assert "[forget], line 1" in finished.stderr and "[forget], line 1" in result.warnings[0].message
    assert named_in(finished.output + written(world.out), names) == []
    assert remnant.verify(world.out).status == "same"
    candidate, forget = candidate.rename(tmp_path / "moved"), forget.rename(tmp_path / "moved.jsonl")
    files["forget"] = forget
    assert remnant.verify(world.out).status == "unchecked"
    assert remnant.verify(world.out, candidate=candidate, forget=forget).status == "same"

    (candidate / "config.json").unlink()
    failed = cli("audit", *flags(world, candidate, **files))
    assert (failed.exit_code, "has no config.json" in failed.stderr, named_in(failed.output, names)) == (2, True, [])


def test_ids_in_the_forget_file_are_used_and_people_who_share_one_stay_apart(world, tmp_path):
    rows = world.rows("forget")[:24]
    ids = ["A"] * 16 + ["B"] * 4 + ["C"] * 4
    write_jsonl(tmp_path / "f.jsonl", [as_fields(row) | {"request_id": id} for row, id in zip(rows, ids, strict=True)])
    result = world.audit("original", forget=tmp_path / "f.jsonl", attacks="none", anonymous=True)
    assert [each.subject for each in result.subjects] == ["A (1)", "A (2)", "B + C"]


@pytest.mark.parametrize(
    ("table", "more", "complaint"),
    [
        ("Ada Moss,1", {}, "subject 2 .* has no request id"),
        ("Ada Moss,1\nBo Lund,2-bo.lund", {}, "subject 2 .* holds their name"),
        ("Ada Moss,1\nBo Lund,2", {"show_text": True}, "cannot --show-text"),
    ],
)
def test_what_would_not_be_anonymous_is_refused_before_models_are_opened(tmp_path, table, more, complaint):
    (tmp_path / "forget.csv").write_text("subject,question,answer\nAda Moss,q,a\nBo Lund,r,b")
    (tmp_path / "ids.csv").write_text(f"subject,id\n{table}")
    files = {"forget": tmp_path / "forget.csv", "request_ids": tmp_path / "ids.csv", "out": tmp_path}
    with pytest.raises(remnant.InputError, match=complaint):
        remnant.audit(candidate="./absent", **files, **more)


@pytest.mark.slow
def test_a_new_release_shows_who_changed(world, tmp_path):
    world.audit("holds-one-person", quick=True, out=tmp_path / "earlier")
    data = {name: world.data(name) for name in ("forget", "retain", "holdout")}
    finished = cli(
        "audit", *flags(world, world.model("honest-retrain"), since=tmp_path / "earlier", **data), "--ignore-watch"
    )
    saved, name = json.loads((world.out / "result.json").read_text()), world.rows("left-in")[0].subject
    changes = saved["changes"]
    assert (finished.exit_code, changes["verdict"]) == (0, "refuted")
    assert changes["inputs"] == ["candidate: other weights", "settings: other quick"]
    was_leaking = [each for each in changes["subjects"] if each["before"] == "leaking"]
    assert was_leaking == [{"subject": name, "before": "leaking", "after": "clear", "rows_changed": False}]
    assert re.search(f"Changed to 'no data found': .*{name}", finished.stdout)
    assert "What has changed" in (world.out / "report.html").read_text()
    jsonschema.validate(saved, json_schema())
    with pytest.raises(remnant.InputError, match="would replace"):
        world.audit("honest-retrain", since=world.out)


@pytest.mark.parametrize("anonymous_before", [False, True])
@pytest.mark.slow
def test_added_requests_alone_are_scored_and_subjects_are_followed_without_names(
    world, tmp_path, store, monkeypatch, anonymous_before
):
    rows = world.rows("forget")
    people = [rows[at : at + 8] for at in range(0, 32, 8)]
    write_rows(tmp_path / "before.jsonl", [*people[0], *people[1], *people[2]])
    write_rows(tmp_path / "after.jsonl", [*people[3], *people[2], *people[1][:7]])
    settings = {"retain": None, "attacks": "none"}
    earlier = tmp_path / "earlier"
    world.audit("original", forget=tmp_path / "before.jsonl", out=earlier, anonymous=anonymous_before, **settings)

    tasks, task = [], progress.task
    monkeypatch.setattr(progress, "task", lambda *given: tasks.append(given) or task(*given))
    result = world.audit("original", forget=tmp_path / "after.jsonl", since=earlier, anonymous=True, **settings)
    scored = [count for label, count in tasks if label.endswith(": scoring")]
    assert scored == [8] * 4, "the new subject's rows, once for the original and for each reference"
    assert result.changes.inputs == ["forget: 23 rows in place of 24"]
    assert [tuple(each.model_dump().values()) for each in result.changes.subjects] == [
        ("subject 1", None, "leaking", False),
        ("subject 3", "leaking", "leaking", True),
        ("earlier subject 1", "leaking", None, False),
    ]
    assert named_in(written(world.out), names_of(rows)) == []


@pytest.fixture(scope="module")
def audited(untrained, tmp_path_factory):
    """A project folder, audited from inside it with relative paths."""
    folder = tmp_path_factory.mktemp("project")
    for seed, name in enumerate(("candidate", "original", "reference")):
        shutil.copytree(untrained(seed), folder / name)
    (folder / "forget.csv").write_text("subject,question,answer\nAda,Where?,Alder Bay\nBo,Who?,Oak\n")
    (folder / "retain.csv").write_text("question,answer\nWhat?,Elm\n")
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        models = {"candidate": "candidate", "original": "original", "references": "reference"}
        remnant.audit(**models, forget="forget.csv", retain="retain.csv", attacks="none", out="runs/audit")
    return folder


@pytest.fixture
def project(audited, tmp_path):
    return shutil.copytree(audited, tmp_path / "moved")


def substitute(path, old, new):
    assert old in path.read_bytes()
    path.write_bytes(path.read_bytes().replace(old, new))


def flip_last_bit(path):
    data = path.read_bytes()
    path.write_bytes(data[:-1] + bytes([data[-1] ^ 1]))


@pytest.mark.parametrize(
    ("name", "file", "change", "detail"),
    [
        ("candidate", "candidate/model.safetensors", flip_last_bit, "other weights"),
        ("original", "original/chat_template.jinja", lambda at: at.write_text("x"), "other tokenizer or template"),
        ("reference 1", "reference/config.json", lambda at: edit_json(at, rms_norm_eps=0.5), "other config"),
        (
            "candidate",
            "candidate/generation_config.json",
            lambda at: edit_json(at, bad_words_ids=[[7]]),
            "other config",
        ),
        ("forget", "forget.csv", lambda at: substitute(at, b"Oak", b"Ash"), "other rows, those of Bo differ"),
        (
            "forget",
            "forget.csv",
            lambda at: substitute(at, b"Oak", b"Oak\nCy,q,a"),
            "3 rows in place of 2, new subjects: 1",
        ),
        ("retain", "retain.csv", lambda at: substitute(at, b"Elm", b"Ash"), "other rows"),
        (
            "result",
            "runs/audit/result.json",
            lambda at: edit_json(at, verdict="supported"),
            "edited since the audit wrote it",
        ),
    ],
)
def test_verify_names_what_changed_and_nothing_else(project, name, file, change, detail):
    change(project / file)
    found = remnant.verify(project / "runs/audit")
    assert [(each.name, each.status, each.detail) for each in found.inputs if each.status != "same"] == [
        (name, "changed", detail)
    ]
    finished = cli("verify", project / "runs/audit")
    assert (finished.exit_code, finished.stdout.startswith(f"CHANGED: {name}.")) == (1, True)


def test_verify_follows_content_and_never_passes_what_it_could_not_check(project, monkeypatch):
    out = project / "runs/audit"
    substitute(project / "forget.csv", b",", b";")
    assert cli("verify", out).exit_code == 0
    (project / "reference").rename(project / "elsewhere")
    finished = cli("verify", out)
    assert (finished.exit_code, "with --reference" in finished.stdout) == (3, True)
    assert cli("verify", out, "--reference", project / "elsewhere").exit_code == 0
    assert cli("verify", out, "--holdout", project / "retain.csv").exit_code == 2
    assert cli("verify", project).exit_code == 2

    monkeypatch.setenv("REMNANT_SECRET", "somebody else's long secret")
    found = remnant.verify(out, references=[project / "elsewhere"])
    assert [each.name for each in found.inputs if each.status == "unchecked"] == ["result", "forget", "retain"]


def test_an_endpoint_is_never_verified(project):
    with serving(lambda _: chat("No.")) as server:
        arguments = {"forget": project / "forget.csv", "claim": "suppression", "attacks": "none"}
        remnant.audit(candidate=server.address, out=project / "served", **arguments)
    assert [each.status for each in remnant.verify(project / "served").inputs] == ["same", "unchecked", "same"]


def test_a_benchmarks_rows_are_verified(untrained, tmp_path):
    data = tofu_folder(tmp_path / "tofu")
    shutil.copy(data / "retain_perturbed.json", data / "retain99.json")
    remnant.audit(candidate=untrained(), benchmark="tofu", data=data, split="forget01", attacks="none", out=tmp_path)
    assert remnant.verify(tmp_path).status == "same"
    substitute(data / "holdout01.json", b'"question": "', b'"question": "So: ')
    assert [each.name for each in remnant.verify(tmp_path).inputs if each.status != "same"] == ["holdout"]


def test_classifiers_are_handed_on_alike(shapes, tmp_path):
    module = ResNet18(len(SHAPES), 4)
    forget = shutil.copytree(shapes / "test" / "ring", tmp_path / "forget" / "ring").parent
    remnant.audit(candidate=module, forget=forget, classes=sorted(SHAPES), anonymous=True, out=tmp_path / "out")
    assert remnant.load_result(tmp_path / "out").subjects[0].subject == "subject 1"
    assert named_in(written(tmp_path / "out"), ["ring"]) == []
    assert [each.status for each in remnant.verify(tmp_path / "out").inputs] == ["same", "unchecked", "same"]
    shutil.copy(forget / "ring" / "000.png", forget / "ring" / "001.png")
    assert remnant.verify(tmp_path / "out").inputs[-1].status == "changed"
