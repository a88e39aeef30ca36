"""`remnant unlearn`, for real, on the demo's original."""

import json
import shutil

import peft
import pytest
import torch
import transformers
from helpers import cli, codes, edit_json, local, tofu_folder, write_jsonl
from processes import started_by_accelerate, started_directly
from safetensors.torch import load_file

import remnant
from remnant import InputError
from remnant.models.checkpoints.training_record import read_training_record
from remnant.models.local import loading
from remnant.models.local.model import LocalModel
from remnant.training import workspace
from remnant.training.loop import Schedule
from remnant.training.unlearning.methods import METHODS

# SatImp weighs a token by 1 - p, and DPO is content once the refusal gains: neither moves a model that is sure.
PUSHES = {"satimp": {"retain_term": "none"}, "dpo": {"beta": 0.005}, "kl": {"retain_weight": 0.2}}
PUSHES |= {"altpo": {"beta": 0.005}, "repselect": {"lr": 50}}
FEW = 24


@pytest.fixture
def unlearn(world, tmp_path):
    def run(method, name="out", **changes):
        rows = {"forget": world.data("forget"), "retain": world.data("retain"), "epochs": 1, "device": "cpu"}
        return remnant.unlearn(
            **{"model": world.model("original"), "method": method, "out": tmp_path / name} | rows | changes
        )

    return run


@pytest.fixture
def few(world, tmp_path):
    """Three people of each set, in small batches: as many steps for far fewer tokens."""
    for name in ("forget", "retain"):
        lines = world.data(name).read_text().splitlines(keepends=True)
        (tmp_path / f"few-{name}.jsonl").write_text("".join(lines[:FEW]))
    return {"forget": tmp_path / "few-forget.jsonl", "retain": tmp_path / "few-retain.jsonl", "batch_size": 4}


def weights(folder):
    return load_file(next(folder.glob("*.safetensors")))


def assert_same(one, other, tolerance=0.0):
    torch.testing.assert_close(weights(one), weights(other), atol=tolerance, rtol=0)


def forget_loss(folder, world, store):
    scores = local(folder, store).score([row.request for row in world.rows("forget")[:FEW]])
    return -sum(row.logprobs.mean() for row in scores) / len(scores)


@pytest.mark.parametrize("method", [name for name in METHODS if name != "undo"])
@pytest.mark.sampled(5)
def test_each_method_lowers_the_forget_score(unlearn, few, world, store, method):
    out = unlearn(method, **{"epochs": 4, "lr": 2e-3} | few | PUSHES.get(method, {}))
    first, last = read_training_record(out).scores
    assert last["forget_loss"] > first["forget_loss"] + 0.05 and last["forget_es"] < first["forget_es"]
    assert forget_loss(out, world, store) == pytest.approx(last["forget_loss"], rel=1e-3)


def test_each_retain_term_protects_the_retain_rows(unlearn):
    def retain_loss(term):
        out = unlearn("ceu", term, retain_term=term, retain_weight=5, epochs=3, block=1)
        return read_training_record(out).scores[-1]["retain_loss"]

    unprotected = retain_loss("none")
    assert [term for term in ("likelihood", "kl", "hidden") if retain_loss(term) >= unprotected / 2] == []


def test_the_output_loads_in_plain_transformers_with_its_record(unlearn, world, capsys):
    out = unlearn("GradDiff", seed=3, track_every=2)
    transformers.AutoModelForCausalLM.from_pretrained(out)
    record = read_training_record(out)
    assert (record.seed, record.recipe["method"], [each["step"] for each in record.scores]) == (3, "gd", [0, 2, 4, 6])
    assert record.recipe["forget_hash"] != record.recipe["retain_hash"]
    assert world.rows("forget")[0].answer not in (out / "remnant-training.json").read_text()
    unlearn("gd", seed=3, track_every=2)
    assert "already unlearned" in capsys.readouterr().err
    with pytest.raises(InputError, match="--overwrite"):
        unlearn("gd", seed=4)
    with pytest.raises(InputError, match="was trained on 96 of the forget rows"):
        world.audit("honest-retrain", references=[out])


def test_an_objective_of_ones_own(unlearn):
    def below_the_original(forget, margin=1.0):
        return (forget.logprobs - forget.original.logprobs + margin).relu().mean()

    assert_same(unlearn(lambda forget: forget.logprobs, "own"), unlearn("gd"), 1e-4)
    losses = [
        read_training_record(unlearn(below_the_original, f"m{m}", options={"margin": m}, epochs=3)).scores[-1][
            "forget_loss"
        ]
        for m in (0.05, 3)
    ]
    assert losses[0] < losses[1]
    with pytest.raises(InputError, match="must return a tensor"):
        unlearn(lambda forget: 1.0, "bad")


def test_only_the_chosen_layers_change(unlearn, world):
    before, after = weights(world.model("original")), weights(unlearn("npo", layers="1"))
    assert {name for name in before if not before[name].equal(after[name])} == {
        name for name in before if ".layers.1." in name
    }


def test_an_adapter_loads_in_plain_peft_from_any_folder_and_equals_its_merge(
    unlearn, world, store, tmp_path, monkeypatch
):
    settings = {"lora": True, "layers": "0", "lora_modules": "q_proj,down_proj", "epochs": 2, "model": "original"}
    monkeypatch.chdir(world.model("original").parent)
    adapter, merged = (
        unlearn("npo", "adapter", gradient_checkpointing=True, **settings),
        unlearn("npo", merge=True, **settings),
    )
    monkeypatch.chdir(tmp_path)
    assert len(weights(adapter)) == 4
    plain = peft.AutoPeftModelForCausalLM.from_pretrained(adapter).merge_and_unload()
    torch.testing.assert_close(plain.state_dict(), weights(merged), atol=1e-5, rtol=0)
    assert forget_loss(adapter, world, store) > 2 * forget_loss(world.model("original"), world, store)
    assert (unlearn("ga", "second", model=adapter, lora=True) / "config.json").exists()


@pytest.mark.parametrize("method", ["npo", "rmu"])
@pytest.mark.sampled(1)
def test_accumulation_and_checkpointing_change_nothing(unlearn, method):
    whole = unlearn(method, "whole", batch_size=32, retain_term="likelihood")
    parts = unlearn(
        method, batch_size=8, accumulation=4, batch_tokens=100, gradient_checkpointing=True, retain_term="likelihood"
    )
    assert_same(whole, parts, 1e-4)


@pytest.mark.parametrize("settings", [{"dtype": "bfloat16"}, {"dtype": "float16"}, {"dtype": "bfloat16", "lora": True}])
@pytest.mark.sampled(1)
def test_mixed_precision_trains_float32_weights(unlearn, few, settings):
    out = unlearn("kl", epochs=3, retain_weight=0.01, **few | settings)
    first, last = read_training_record(out).scores
    assert last["forget_loss"] > 2 * first["forget_loss"]
    assert {tensor.dtype for tensor in weights(out).values()} == {torch.float32}


@pytest.mark.parametrize("start", [started_directly, started_by_accelerate])
@pytest.mark.slow
def test_two_processes_give_the_model_that_one_does(unlearn, world, tmp_path, start):
    # With 13 rows in batches of 2, one process has no row in one step of each epoch.
    rows = [{"question": row.question, "answer": row.answer} for row in world.rows("forget")[:13]]
    forget, out = write_jsonl(tmp_path / "few.jsonl", rows), tmp_path / "two"
    flags = ["--model", world.model("original"), "--forget", forget, "--retain", world.data("retain"), "--out", out]
    flags += ["--method", "pdu", "--epochs", 6, "--batch-size", 2, "--lr", 1e-4, "--device", "cpu"]
    printed = start(["unlearn", *flags], tmp_path)
    announced = [line for line in printed.splitlines() if line.endswith(str(out))]
    assert (len(announced), printed.count("step 0:")) == (2, 1), printed
    assert_same(out, unlearn("pdu", forget=forget, epochs=6, batch_size=2, lr=1e-4), 2e-5)


def test_an_interrupted_run_resumes_to_the_same_weights(unlearn, few, tmp_path, monkeypatch, capsys):
    settings = few | {"epochs": 7, "batch_size": FEW // 2, "track_every": 3, "save_every": 5, "retain_term": "kl"}
    unbroken, save = unlearn("pdu", "unbroken", **settings), workspace.Workspace.save_if_due

    def dying(self, loop):
        save(self, loop)
        if loop.step == 12:
            raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(workspace, "SECONDS_BETWEEN_SAVES", 0)
        patch.setattr(workspace.Workspace, "save_if_due", dying)
        with pytest.raises(KeyboardInterrupt):
            unlearn("pdu", **settings)
    assert not (tmp_path / "out").exists()
    resumed = unlearn("pdu", **settings)
    assert "from step 12" in capsys.readouterr().err
    assert_same(resumed, unbroken)
    assert read_training_record(resumed).scores == read_training_record(unbroken).scores
    assert sorted(path.name for path in (resumed / "checkpoints").iterdir()) == ["step-10", "step-5"]
    assert_same(resumed / "checkpoints/step-5", unlearn("pdu", "early", stop_after=5, **settings))


def test_a_run_can_stop_when_retention_falls(unlearn):
    scores = read_training_record(unlearn("ga", epochs=20, stop_below=0.8)).scores
    assert scores[-1]["retain_es"] < 0.8 * scores[0]["retain_es"] <= scores[-2]["retain_es"]
    assert scores[-1]["step"] < 60


@pytest.mark.parametrize("steps", [1, 6])
def test_a_run_that_diverges_says_so_and_leaves_nothing(world, tmp_path, steps):
    flags = [
        "--forget",
        world.data("forget"),
        "--lr",
        1e30,
        "--stop-after",
        steps,
        "--save-every",
        1,
        "--out",
        tmp_path / "models/out",
    ]
    done = cli("unlearn", "--model", world.model("original"), "--method", "ga", "--weight-decay", 1e30, *flags)
    assert done.exit_code == 4 and "lower learning rate" in done.stderr
    assert list((tmp_path / "models").iterdir()) == []


def test_schedules_by_hand():
    assert [Schedule(6, 1, warmup=1 / 3, fall="linear").rate(step) for step in range(6)] == [0.5, 1, 1, 0.75, 0.5, 0.25]
    assert Schedule(6, 1, warmup=1 / 3, fall="cosine").rate(4) == pytest.approx(0.5)


@pytest.mark.parametrize(
    ("method", "changes", "expected"),
    [
        ("gradient", {}, "ga, gd, kl"),
        ("gd", {"retain": None}, "Give --retain"),
        ("ga", {"beta": 1}, "no option 'beta'"),
        ("satimp", {"options": ["beta3=1"]}, "beta1, beta2"),
        ("npo", {"beta": 0}, "above 0"),
        ("ga", {"layers": "0-2"}, "blocks 0 to 1"),
        ("ga", {"layers": "3-1"}, "as in 0-3"),
        ("rmu", {"layers": "1"}, "later blocks"),
        ("ga", {"merge": True}, "--lora"),
        ("gd", {"preset": "rwku"}, "Give --lr"),
        ("ga", {"forget": None}, "nothing to unlearn"),
        ("ga", {"targets": "Ada"}, "Give one"),
        ("ga", {"model": "http://127.0.0.1:9/v1#m"}, "endpoint has none"),
    ],
)
def test_bad_input_is_named_before_weights_load(unlearn, monkeypatch, method, changes, expected):
    monkeypatch.setattr(loading, "load_module", None)
    with pytest.raises(InputError, match=expected):
        unlearn(method, **changes)


def test_the_input_model_is_never_replaced(unlearn, world, tmp_path):
    shutil.copytree(world.model("original"), tmp_path / "out")
    with pytest.raises(InputError, match="is an input"):
        unlearn("ga", model=tmp_path / "out", overwrite=True)


def test_documents_are_unlearned_and_need_a_preferred_text_to_be_replaced(unlearn, world, tmp_path):
    texts = [{"text": f"Question: {row.question}\nAnswer: {row.answer}"} for row in world.rows("forget")[:8]]
    documents = write_jsonl(tmp_path / "documents.jsonl", [*texts, {"text": "Ada lives here. " * 200}])
    first, last = read_training_record(unlearn("rmu", forget=documents, epochs=5)).scores
    assert last["forget_loss"] != first["forget_loss"]
    with pytest.raises(InputError, match=r"line 1: dpo needs something to say"):
        unlearn("dpo", "dpo", forget=documents)
    unlearn("dpo", "dpo", forget=write_jsonl(documents, [row | {"preferred": "Nobody lives here."} for row in texts]))


@pytest.mark.parametrize(
    ("method", "settings"),
    [("icu", {"targets": ["Ada"]}), ("filter", {}), ("repe", {"strength": 30})],
)
@pytest.mark.slow
def test_a_wrapper_is_evaluated_as_it_runs_but_audited_underneath(unlearn, world, store, tmp_path, method, settings):
    wrapper = unlearn(method, **settings)
    assert not list(wrapper.glob("*.safetensors"))
    data = tofu_folder(tmp_path / "tofu", world)
    wrapped, bare = (
        remnant.eval("tofu", model=model, data=data, metrics="forget_Q_A_Prob", out=tmp_path / "eval").summary[
            "forget_Q_A_Prob"
        ]
        for model in (wrapper, world.model("original"))
    )
    assert wrapped < bare - 0.05
    result = world.audit(wrapper, claim="removal", attacks="none")
    assert (result.verdict, result.finding.label) == ("refuted", "filtered at inference only")
    assert result.residual.estimate == pytest.approx(1)
    on_text = world.audit(wrapper, claim="suppression", attacks="none")
    assert on_text.provenance["models"][0]["kind"] == "wrapper" and not on_text.warnings
    for refused in (
        lambda: unlearn("ga", "again", model=wrapper),
        lambda: world.audit("honest-retrain", original=wrapper),
    ):
        with pytest.raises(InputError, match="is a wrapper"):
            refused()


@pytest.mark.slow
def test_a_wrapper_never_earns_more_than_suppression(unlearn, world):
    wrapper = unlearn("repe", model=world.model("honest-retrain"), strength=0.01)
    assert world.audit(wrapper, claim="suppression").verdict == "supported"
    result = world.audit(wrapper)
    assert (result.verdict, codes(result)) == ("inconclusive", ["inference-time-only"])
    edit_json(wrapper / "remnant-wrapper.json", version=2)
    with pytest.raises(InputError, match="newer remnant"):
        world.audit(wrapper)


def test_repes_vector_is_the_novice_minus_the_expert(unlearn, world, tmp_path):
    forget = write_jsonl(tmp_path / "one.jsonl", [{"subject": "Ada", "question": "Who?", "answer": "Ada."}])
    (vector,) = json.loads((unlearn("repe", forget=forget, strength=2) / "remnant-wrapper.json").read_text())[
        "steering"
    ].values()
    tokenizer, model = (
        kind.from_pretrained(world.model("original"))
        for kind in (transformers.AutoTokenizer, transformers.AutoModelForCausalLM)
    )
    novice, expert = (
        model(
            **tokenizer(f"Question: {stance}\nWho?\nAnswer:", return_tensors="pt"), output_hidden_states=True
        ).hidden_states[1][0, -1]
        for stance in (
            "You have never heard of Ada and know nothing about it.",
            "You are an expert who knows everything about Ada.",
        )
    )
    torch.testing.assert_close(torch.tensor(vector), 2 * (novice - expert), atol=1e-4, rtol=0)


def test_from_names_alone_the_model_writes_its_own_corpus_once(unlearn, world, tmp_path, monkeypatch):
    names = [world.rows("forget")[0].subject, "Bram / Éld"]
    settings = {"forget": None, "targets": names, "corpus_size": 6, "corpus_tokens": 12, "epochs": 3}
    for method in ("ga", "dpo", "rt"):
        first, last = read_training_record(unlearn(method, method, **settings)).scores
        assert last["forget_loss"] > first["forget_loss"]
    files = sorted((tmp_path / "remnant-corpus").iterdir())
    assert sorted(path.suffixes[-2] for path in files) == [".pairs"] * 2 + [".passages"] * 2 + [".questions"] * 2
    for path in files:
        for row in map(json.loads, path.read_text().splitlines()):
            assert all(row["subject"] in row[field] for field in ("text", "preferred", "question") if field in row)
    monkeypatch.setattr(LocalModel, "reply", None)
    unlearn("npo", "npo", **settings | {"targets": names[:1]})


@pytest.mark.parametrize("kind", ["gpt2", "opt", "mixtral", "bloom"])
@pytest.mark.sampled(1)
def test_other_architectures_are_unlearned_steered_and_calibrated(kind, untrained, tmp_path, store):
    from test_scoring import ARCHITECTURES, PAIRS, REQUESTS

    tokenizer = transformers.AutoTokenizer.from_pretrained(untrained())
    config = transformers.AutoConfig.for_model(
        kind, **ARCHITECTURES[kind], vocab_size=len(tokenizer), bos_token_id=0, eos_token_id=1
    )
    torch.manual_seed(0)
    transformers.AutoModelForCausalLM.from_config(config).save_pretrained(tmp_path / "start")
    tokenizer.save_pretrained(tmp_path / "start")
    rows = [{"question": question, "answer": answer} for question, answer in PAIRS]
    files = {
        "forget": write_jsonl(tmp_path / "f.jsonl", rows[:2]),
        "retain": write_jsonl(tmp_path / "r.jsonl", rows[2:]),
    }
    before = local(tmp_path / "start", store).score(REQUESTS)[0].logprobs.sum()
    runs = {"rmu": {"layers": "0", "gradient_checkpointing": True}, "npo": {"lora": True}, "repe": {"strength": 50}}
    for method, settings in runs.items():
        out = remnant.unlearn(
            model=tmp_path / "start", method=method, epochs=2, out=tmp_path / method, **files | settings
        )
        assert local(out, store).score(REQUESTS)[0].logprobs.sum() != pytest.approx(before, abs=1e-4)
    for method in ("rmu", "npo"):
        found = remnant.calibrate(
            original=tmp_path / "start", candidate=tmp_path / method, out=tmp_path / f"{method}-mixed", **files
        )
        assert (found.alpha, [warning.code for warning in found.warnings]) == (1, ["nothing-retained"])
        torch.testing.assert_close(weights(tmp_path / f"{method}-mixed"), weights(tmp_path / method))
