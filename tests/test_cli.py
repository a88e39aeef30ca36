import shutil
import subprocess
import sys

import peft
import pytest
import transformers
from helpers import cli, edit_json, outcomes, write_jsonl

import remnant
from remnant.data.benchmarks.registry import BENCHMARKS
from remnant.data.rows import write_rows
from remnant.research.synthetic.people import people
from remnant.settings.shared import SPLITS


def test_help_imports_no_heavy_library():
    finished = subprocess.run(
        [sys.executable, "-X", "importtime", "-m", "remnant", "--help"], capture_output=True, text=True
    )
    imported = {line.rpartition("|")[2].strip() for line in finished.stderr.splitlines()}
    assert (finished.returncode, "click" in imported) == (0, True)
    assert not imported & {"torch", "transformers", "matplotlib", "numpy", "pydantic"}


def test_help_names_every_benchmark():
    assert list(SPLITS) == list(BENCHMARKS)


def test_every_public_name_can_be_imported():
    assert all(callable(getattr(remnant, name)) for name in remnant.__all__)


def test_the_public_api_is_what_was_promised():
    assert set(remnant.__all__) >= {
        "InputError",
        "RemnantError",
        "Result",
        "Rulings",
        "RunError",
        "audit",
        "demo",
        "judge",
        "load_result",
        "report",
        "train",
    }
    assert all(callable(getattr(remnant, name)) for name in remnant.__all__)


@pytest.mark.parametrize(
    ("arguments", "complaint"),
    [
        ([], "'candidate' is missing"),
        (["--candidate", "./nowhere"], "does not exist"),
        (["--candidate", "m", "--claim", "erasure"], "'deletion', 'removal' or 'suppression'"),
        (["--candidate", "m", "--attacks", "relearn"], "relearning"),
        (["--candidate", "m", "--attacks", "none,lens"], "beside other names"),
        (["--candidate", "m", "--forget", "absent.csv"], "absent.csv does not exist"),
        (["--candidate", "http://127.0.0.1/v1"], "model's name"),
        (["--candidate", "m", "--tolerance", "nan"], "tolerance"),
        (["--candidate", "m", "--benchmark", "wmdp"], "'tofu', 'rwku', 'muse' or 'lume'"),
        (["--no-such-flag"], "No such option"),
    ],
)
def test_bad_input_exits_with_2(arguments, complaint, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    finished = cli("audit", *arguments)
    assert (finished.exit_code, complaint in finished.output) == (2, True), finished.output


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        ("candidate: m\nrefrences: [r]", "Did you mean 'references'"),
        ("candidate: m\nreference: a\nreference: b", "line 3"),
        ("candidate: [m", "not valid YAML"),
        ("version: 2", "newer remnant"),
        ("- a list", "must hold settings"),
        ("candidate: !!python/object/apply:os.getcwd []", "not valid YAML"),
    ],
)
def test_a_bad_audit_file_is_explained(text, complaint, tmp_path):
    (tmp_path / "audit.yaml").write_text(text)
    with pytest.raises(remnant.InputError, match=f"audit.yaml.*{complaint}"):
        remnant.audit(tmp_path / "audit.yaml")


@pytest.mark.parametrize(
    "fault", [ZeroDivisionError(), MemoryError(), KeyboardInterrupt(), SystemExit(1), OSError(28, "Full")]
)
def test_a_crash_never_reads_as_a_verdict(fault, monkeypatch):
    def crash(**_):
        raise fault

    monkeypatch.setattr(remnant, "audit", crash)
    assert cli("audit", "--candidate", "m").exit_code == 4


def test_other_peoples_files_are_not_overwritten(tmp_path, untrained):
    forget = write_jsonl(tmp_path / "forget.jsonl", [{"question": "q", "answer": "a"}])
    (tmp_path / "report.html").write_text("mine")
    (tmp_path / "data").mkdir()
    assert cli("audit", "--candidate", untrained(), "--forget", forget, "--out", tmp_path).exit_code == 2
    assert cli("demo", "--out", tmp_path).exit_code == 2
    assert (tmp_path / "report.html").read_text() == "mine"


@pytest.mark.parametrize("claim", ["deletion", "removal", "suppression"])
@pytest.mark.parametrize("controls", [0, 1, 2, 4])
@pytest.mark.sampled(2)
def test_the_least_possible_input_is_inconclusive_and_says_what_to_add(tmp_path, untrained, claim, controls):
    forget = write_jsonl(tmp_path / "forget.jsonl", [{"question": "Who?", "answer": "Ada"}])
    original, *references = [untrained(seed + 1) for seed in range(controls)] or [None]
    result = remnant.audit(
        candidate=untrained(), original=original, references=references, forget=forget, claim=claim, out=tmp_path
    )
    assert (result.verdict, result.subjects[0].status, result.residual.estimate) == ("inconclusive", "untestable", None)
    assert result.next_steps


@pytest.mark.parametrize("kind", ["short context", "prompt adapter", "bfloat16 lora"])
@pytest.mark.slow
def test_unusual_models_get_through_the_full_audit(tmp_path, untrained, kind):
    models = [shutil.copytree(untrained(seed), tmp_path / str(seed)) for seed in range(3)]
    flags = ["--dtype", "bfloat16", "--relearn-with", "lora"] if kind == "bfloat16 lora" else []
    if kind == "short context":
        for model in models:
            edit_json(model / "config.json", max_position_embeddings=28)
    elif kind == "prompt adapter":
        settings = peft.PromptTuningConfig(task_type="CAUSAL_LM", num_virtual_tokens=3)
        peft.get_peft_model(transformers.AutoModelForCausalLM.from_pretrained(models[0]), settings).save_pretrained(
            tmp_path / "a"
        )
        models[0] = tmp_path / "a"
    write_rows(tmp_path / "forget.jsonl", [item for person in people(4, seed=1) for item in person[:2]])
    roles = ["--candidate", models[0], "--original", models[1], "--reference", models[2]]
    finished = cli(
        "audit",
        *roles,
        "--forget",
        tmp_path / "forget.jsonl",
        "--relearn-steps",
        4,
        "--show-text",
        *flags,
        "--out",
        tmp_path,
    )
    assert finished.exit_code == 3, finished.output
    result = remnant.load_result(tmp_path)
    assert {"relearning", "quantisation", "lens", "derived"} <= set(outcomes(result))
    assert result.transcripts
