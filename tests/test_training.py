import json
import random

import pytest
import torch
import transformers
from helpers import cli, leaking, local, write_jsonl
from safetensors.torch import load_file

import remnant
from remnant.data.rows import write_rows
from remnant.models.checkpoints.training_record import read_training_record
from remnant.models.local.scoring import token_mean
from remnant.research.synthetic.people import people, vocabulary
from remnant.training import workspace as output
from remnant.training.loop import Schedule

ITEMS = [item for person in people(3, seed=4) for item in person]


@pytest.fixture
def data(tmp_path):
    write_rows(tmp_path / "a.jsonl", ITEMS[:16])
    write_rows(tmp_path / "b.jsonl", ITEMS[16:])
    return tmp_path / "a.jsonl", tmp_path / "b.jsonl"


def same_weights(one, other):
    first, second = (load_file(folder / "model.safetensors") for folder in (one, other))
    return all(torch.equal(first[name], second[name]) for name in first)


def test_the_loss_is_transformers_own_however_the_batch_is_split(untrained, store):
    model = local(untrained(), store)
    rows = model.encode([item.request for item in ITEMS[:4]])
    total = 0.0
    for row in rows:
        ids = torch.tensor([row.ids])
        labels = torch.where(torch.arange(len(row.ids)) >= row.start, ids, -100)
        total += float(model.module(ids, labels=labels).loss) * (len(row.ids) - row.start)
    expected = total / sum(len(row.ids) - row.start for row in rows)
    assert [float(sum(token_mean(model.module, rows, budget))) for budget in (1, 999)] == pytest.approx([expected] * 2)


def test_the_schedule_warms_up_and_falls_to_a_tenth():
    schedule = Schedule(steps=100, lr=2.0)
    assert [schedule.rate(step) for step in (0, 50, 100)] == pytest.approx([0.4, 1.1, 0.2])


def test_training_is_seeded_and_loads_in_plain_transformers(untrained, data, tmp_path):
    runs = [
        remnant.train(model=untrained(), data=data, seed=seed, epochs=2, out=tmp_path / name)
        for name, seed in (("x", 1), ("y", 1), ("z", 2))
    ]
    assert same_weights(runs[0], runs[1]) and not same_weights(runs[0], runs[2])
    assert transformers.AutoModelForCausalLM.from_pretrained(runs[0]).config.hidden_size == 32


def test_the_record_holds_the_seed_and_inherited_rows_but_no_text(untrained, data, tmp_path):
    first = remnant.train(model=untrained(), data=data[0], epochs=1, out=tmp_path / "first")
    second = remnant.train(model=first, data=data[1], epochs=1, seed=7, out=tmp_path / "second")
    record = read_training_record(second)
    assert (record.seed, len(record.rows), record.unrecorded_start) == (7, 24, str(untrained()))
    assert ITEMS[0].subject not in (second / "remnant-training.json").read_text()


def test_an_interrupted_run_resumes_to_the_same_weights(untrained, data, tmp_path, monkeypatch, capsys):
    arguments = {"model": untrained(), "data": data, "epochs": 4}
    unbroken = remnant.train(**arguments, out=tmp_path / "unbroken")
    save = output.Workspace.save_if_due

    def dying(workspace, loop):
        save(workspace, loop)
        if loop.step == 3:
            raise KeyboardInterrupt

    monkeypatch.setattr(output, "SECONDS_BETWEEN_SAVES", 0)
    monkeypatch.setattr(output.Workspace, "save_if_due", dying)
    with pytest.raises(KeyboardInterrupt):
        remnant.train(**arguments, out=tmp_path / "broken")
    assert not (tmp_path / "broken").exists()
    assert same_weights(remnant.train(**arguments, out=tmp_path / "broken"), unbroken)
    assert "from step 3" in capsys.readouterr().err


def test_a_diverging_run_fails_and_writes_nothing(untrained, data, tmp_path):
    finished = cli("train", "--model", untrained(), "--data", *data, "--lr", "1e30", "--out", tmp_path / "runs" / "x")
    assert (finished.exit_code, list((tmp_path / "runs").iterdir())) == (4, [])


def test_nothing_is_overwritten_unasked(untrained, data, tmp_path):
    arguments = ["train", "--model", untrained(), "--data", data[0], "--epochs", "1", "--out"]
    assert cli(*arguments, tmp_path, "--overwrite").exit_code == 2
    assert [cli(*arguments, tmp_path / "x", *more).exit_code for more in ([], [], ["--seed", "1"])] == [0, 0, 2]
    assert cli(*arguments, tmp_path / "x", "--seed", "1", "--overwrite").exit_code == 0
    assert read_training_record(tmp_path / "x").seed == 1


@pytest.mark.parametrize("dtype", ["float32", "bfloat16", "float16"])
def test_a_bare_config_is_trained_from_nothing_on_several_files(data, tmp_path, store, dtype):
    (tmp_path / "tiny.json").write_text(json.dumps({"model_type": "gpt2", "n_embd": 16, "n_layer": 1, "n_head": 2}))
    finished = cli(
        "train",
        "--model",
        tmp_path / "tiny.json",
        "--data",
        *data,
        "--epochs",
        "10",
        "--dtype",
        dtype,
        "--out",
        tmp_path / "x",
    )
    assert finished.exit_code == 0, finished.output
    assert len(read_training_record(tmp_path / "x").rows) == 24
    # A guess among 259 bytes scores -5.6.
    assert local(tmp_path / "x", store).score([ITEMS[0].request])[0].logprobs.mean() > -5.2


@pytest.mark.slow
def test_documents_are_trained_on_and_audited(untrained, tmp_path):
    draw = random.Random(0)
    texts = [{"subject": f"letter {number}", "text": " ".join(draw.choices(vocabulary(), k=72))} for number in range(6)]

    def trained(name, rows, seed):
        rows = write_jsonl(tmp_path / f"{name}.jsonl", rows)
        return remnant.train(
            model=untrained(), data=rows, seed=seed, epochs=60, batch_size=3, lr=1e-2, out=tmp_path / name
        )

    result = remnant.audit(
        candidate=trained("candidate", texts[1:2] + texts[3:], 9),
        original=trained("original", texts, 0),
        references=[trained(f"reference-{seed}", texts[3:], seed) for seed in (1, 2, 3)],
        forget=write_jsonl(tmp_path / "forget.jsonl", texts[:3]),
        retain=write_jsonl(tmp_path / "retain.jsonl", texts[3:]),
        relearn_steps=20,
        out=tmp_path / "audit",
    )
    assert [subject.status for subject in result.subjects] == ["clear", "leaking", "clear"]
    assert leaking(result) == ["letter 1"] and "prompts" in result.subjects[1].flagged_by
