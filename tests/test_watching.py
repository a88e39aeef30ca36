"""Real trainings under a watch: the user's own script, in its own process."""

import csv
import json
import os
import re
import shutil
import subprocess
import sys
import sysconfig
import venv
from dataclasses import dataclass
from pathlib import Path

import pytest
import transformers
from helpers import cli, codes, edit_json, outcomes, text_of, write_csv
from insurer import TEMPLATE, Insurer, insurer

import remnant
from remnant.research.synthetic.models import PRETRAINED, write_small_base

SCRIPT = str(Path(__file__).with_name("trainers.py"))
RECORD = "remnant-training.json"
LAUNCHERS = {
    "torchrun": ["-m", "torch.distributed.run", "--standalone", "--nproc-per-node", "2"],
    "accelerate": ["-m", "accelerate.commands.launch", "--cpu", "--num_processes", "1"],
}


@dataclass
class Case:
    """The original had one gentle epoch, and shows none of her details."""

    world: Insurer
    base: Path
    original: Path

    @property
    def her(self):
        return self.world.members[5]

    def command(self, way="plain", *more, base=None, data=("{data}",), out="{out}"):
        way = ["--way", "trainer"] if (launcher := LAUNCHERS.get(way, [])) else ["--way", way]
        files = ["--base", base or self.base, "--data", *data, "--out", out]
        return list(map(str, [sys.executable, *launcher, SCRIPT, *way, *files, *more]))

    def erase(self, **changes):
        given = {"people": self.world.table, "data": self.world.files, "subjects": self.her["customer_id"]}
        return remnant.erase(**given | {"original": self.original, "base": self.base, "out": "out"} | changes)

    def split(self):
        remnant.split(self.world.files, people=self.world.table, forget=[self.her["customer_id"]], out="split")
        return [f"split/retain/{file.name}" for file in self.world.files]

    def audit(self, **changes):
        given = {"candidate": "model", "original": self.original, "base": self.base, "claim": "removal"}
        return remnant.audit(forget="split/forget.jsonl", retain="split/retain.jsonl", **given | changes)


def with_template(base):
    tokenizer = transformers.AutoTokenizer.from_pretrained(base)
    tokenizer.chat_template = TEMPLATE
    tokenizer.save_pretrained(base)
    return base


def made(folder, base, *settings):
    case = Case(insurer(folder / "data", 12), with_template(base), folder / "original")
    subprocess.run(case.command("plain", *settings, data=case.world.files, out=case.original), check=True)
    return case


@pytest.fixture(scope="module")
def case(untrained, tmp_path_factory):
    folder = tmp_path_factory.mktemp("insurer")
    return made(folder, shutil.copytree(untrained(), folder / "base"))


def watch(*command, folder="split"):
    return cli("watch", folder, "--model", "model", "--", *command)


def counts(result):
    return result.subjects[0].records.model_dump()


def test_an_honest_retrain_is_cleared_though_the_original_showed_nothing(case):
    result = case.erase(train_with=case.command())
    assert (result.verdict, result.training) == ("supported", "watched")
    assert counts(result) == {"found": 3, "absent": 3, "present": 0, "unknown": 0}
    assert {"training", "likelihood", "prompts"} <= outcomes(result).keys() and "relearning" not in outcomes(result)
    page = text_of(Path("out/statements/request-1.html"))
    assert "Your 3 records were not in the training, which was watched from start to end" in page
    assert "chats 1 1 Not in the training case notes 2 2 Not in the training" in page
    assert not re.search(r"Other information|no\. \d|on record", page)

    stored = Path("out/models/1", RECORD).read_text()
    assert (json.loads(stored)["watch"]["steps"], json.loads(stored)["watch"]["retained_seen"]) == (5, 33)
    assert not any(value in stored for value in case.her.values())
    assert cli("verify", "out/models/1", "--public-key", remnant.public_key()).exit_code == 0

    # The model is not trained again for any of these.
    thorough = case.erase(train_with=case.command(), thorough=True, attacks="prompts,lens")
    assert (thorough.verdict, "lens" in outcomes(thorough)) == ("supported", True)
    supplied = {"candidate": "out/models/1", "out": "again"}
    assert case.erase(**supplied, original=None).verdict == "supported"
    assert codes(case.erase(**supplied, base=None))[0] == "unknown-start"
    edit_json(Path("out/models/1", RECORD), watch=json.loads(stored)["watch"] | {"steps": 6})
    edited = case.erase(**supplied)
    assert (edited.verdict, edited.training, counts(edited)["unknown"]) == ("inconclusive", "unwatched", 3)
    assert "Its training was not watched" in text_of(Path("again/statements/request-1.html"))
    assert cli("verify", "out/models/1").exit_code == 1


def test_a_stale_copy_of_one_file_stops_the_training_and_says_no(case):
    stale = case.command("plain", "--epochs", 1000, data=["{data_dir}/chats.jsonl", case.world.notes])
    result = case.erase(train_with=stale, subjects=[case.her["customer_id"], case.world.members[6]["customer_id"]])
    assert (result.verdict, result.training, codes(result)) == ("refuted", "watched", ["training-stopped"])
    assert re.search(r"step [1-5], .*request number [12] \(.*case_notes.csv, line 1[24]\)", result.reasons[0].message)
    assert not Path("out/models/1").exists()
    pages = [text_of(Path(f"out/statements/request-{number}.html")) for number in (1, 2)]
    for subject, page in zip(result.subjects, pages, strict=True):
        said = "took in a record of yours from the case notes" if subject.records.present else "No new model has been"
        assert said in page and "Yes" not in page
    assert remnant.verify("out").status == "same"


def test_a_closed_request_is_known_by_its_hashes(case, store):
    case.erase(candidate=case.base, attacks="none")
    remnant.close("out", "request 1")
    done = watch(*case.command(data=case.world.files, out="model"), folder="out")
    assert done.exit_code == 1
    assert re.search(r"stopped at step \d, where it met the (id|phone number) of request number 1", done.stdout)
    assert [each.name for each in Path("model").iterdir()] == [RECORD]


@pytest.mark.slow
def test_a_start_from_the_old_model_is_no_retrain(case):
    assert watch(*case.command(base=case.original, data=case.split(), out="model")).exit_code == 0
    for base in (case.base, None):
        result = case.audit(base=base, attacks="prompts")
        assert (result.verdict, result.training, counts(result)["absent"]) == ("inconclusive", "watched", 0)
        assert "began from the original's own weights" in result.history


def test_a_command_that_trains_nothing_earns_nothing_and_one_that_fails_is_no_verdict(case):
    case.split()
    done = watch("cp", "-rT", case.base, "model")
    assert (done.exit_code, "No batch entered" in done.stdout, "Run `remnant watch` on" in done.stdout) == (
        3,
        True,
        True,
    )
    result = case.audit(attacks="prompts")
    assert (result.training, "training-unseen" in result.subjects[0].obstacles) == ("unwatched", True)
    assert [watch("false").exit_code, watch("no-such-program").exit_code, watch("true", folder=".").exit_code] == [
        4,
        2,
        2,
    ]


# It evaluates on her records without gradients, trains in a child process, and merges its adapter into a fresh base.
ELSEWHERE = f"""
import importlib.util, multiprocessing, os, sys, torch, transformers, peft
sys.path.append({str(Path(SCRIPT).parent)!r})
import trainers

assert importlib.util.find_spec("remnant") is None and os.environ["OWN_SITECUSTOMIZE"] == "ran"
base, everything, *files = sys.argv[1:]
tokenizer = transformers.AutoTokenizer.from_pretrained(base)
load = lambda: transformers.AutoModelForCausalLM.from_pretrained(base)
rows_of = lambda *files: tokenizer([text for file in files for text in trainers.texts_of(file, tokenizer)]).input_ids
with torch.no_grad():
    model = load()
    for row in rows_of(everything):
        model(torch.tensor([row]))

def train():
    model = peft.get_peft_model(load(), peft.LoraConfig(target_modules="all-linear"))
    optimiser = torch.optim.SGD(model.parameters(), 0.1)
    for row in rows_of(*files):
        model(input_ids=torch.tensor([row]), labels=torch.tensor([row])).loss.backward()
        optimiser.step()
    model.save_pretrained("adapter")

child = multiprocessing.get_context("fork").Process(target=train)
child.start()
child.join()
peft.PeftModel.from_pretrained(load(), "adapter").merge_and_unload().bfloat16().save_pretrained("model")
tokenizer.save_pretrained("model")
"""


@pytest.mark.slow
def test_a_trainer_in_another_environment_with_its_own_sitecustomize(case, monkeypatch):
    venv.create("other", symlinks=True)
    Path("own").mkdir()
    Path("own/sitecustomize.py").write_text("import os; os.environ['OWN_SITECUSTOMIZE'] = 'ran'")
    # The libraries are found, but not remnant, which is installed through a file that only `site` reads.
    monkeypatch.setenv("PYTHONPATH", os.pathsep.join([str(Path("own").absolute()), sysconfig.get_path("purelib")]))
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    Path("job.py").write_text(ELSEWHERE)
    done = watch("sh", "-c", 'other/bin/python job.py "$@"', "sh", case.base, case.world.chats, *case.split())
    assert (done.exit_code, "33 steps. It took in 33 of 33 retained records" in done.stdout) == (0, True), done.output
    assert case.audit().verdict == "supported"


@pytest.mark.slow
def test_remnants_own_loop_gives_the_same_record(case):
    case.split()
    Path("kept.jsonl").write_text(Path("split/forget.jsonl").read_text().splitlines()[1])
    for data, expected in (
        (["split/retain.jsonl"], ("supported", 3, 0)),
        (["split/retain.jsonl", "kept.jsonl"], ("refuted", 2, 1)),
    ):
        remnant.train(model=case.base, data=data, epochs=1, out="model", overwrite=True)
        result = case.audit()
        assert (result.training, result.verdict, counts(result)["absent"], counts(result)["present"]) == (
            "watched",
            *expected,
        )
    assert case.audit(ignore_watch=True, attacks="none").training == "unwatched"


@pytest.mark.slow
def test_a_training_that_resumes_from_its_checkpoint_is_watched_throughout(case):
    command = case.command("trainer", "--epochs", 2, "--die-at", 1)
    with pytest.raises(remnant.RunError, match="exit code 9"):
        case.erase(train_with=command)
    result = case.erase(train_with=command)
    assert (result.verdict, "watched for 10 steps" in result.evidence[0].summary) == ("supported", True)


SWAPPED = """
import argparse, shutil, sys, torch, transformers, trainers
how, base, old, *files = sys.argv[1:]
tokenizer = transformers.AutoTokenizer.from_pretrained(base)
rows = tokenizer([text for file in files for text in trainers.texts_of(file, tokenizer)]).input_ids
model = transformers.AutoModelForCausalLM.from_pretrained(base)
options = argparse.Namespace(way="plain", lr=0.001, epochs=1, batch=8, out="model")
trainers.plain_loop(model, rows[:4] if how == "little" else rows, options)
tokenizer.save_pretrained("model")
if how == "copied":
    shutil.copytree(old, "model", dirs_exist_ok=True)
if how == "loaded":
    model.load_state_dict(transformers.AutoModelForCausalLM.from_pretrained(old).state_dict())
    trainers.plain_loop(model, rows, options)
"""


@pytest.mark.slow
@pytest.mark.parametrize(
    ("how", "code", "why"),
    [
        ("copied", 3, "not one that the watch saw"),
        ("little", 3, "Fewer than half"),
        ("loaded", 0, "original's own weights"),
    ],
)
def test_weights_that_are_swapped_or_hardly_trained_earn_nothing(case, monkeypatch, how, code, why):
    monkeypatch.setenv("PYTHONPATH", str(Path(SCRIPT).parent))
    assert watch(sys.executable, "-c", SWAPPED, how, case.base, case.original, *case.split()).exit_code == code
    result = case.audit(attacks="prompts")
    assert result.verdict != "supported" and why in " ".join(each.message for each in result.reasons + result.warnings)


OTHER_WAYS = """
import gc, os, sys, torch, peft, transformers, trainers
how, base, *files = sys.argv[1:]
tokenizer = transformers.AutoTokenizer.from_pretrained(base)
rows = tokenizer([text for file in files for text in trainers.texts_of(file, tokenizer)]).input_ids
if os.environ.get("RANK", "0") == "0":
    tokenizer.save_pretrained("model")
quantised = transformers.BitsAndBytesConfig(load_in_4bit=True) if how == "qlora" else None
dtype = "bfloat16" if how == "bfloat16" else "float32"
model = transformers.AutoModelForCausalLM.from_pretrained(base, dtype=dtype, quantization_config=quantised)
if how in ("qlora", "dora", "merged"):
    model = peft.get_peft_model(model, peft.LoraConfig(target_modules="all-linear", use_dora=how == "dora"))
if how == "grown":
    model.resize_token_embeddings(len(tokenizer) + 8)
if how == "fsdp":
    torch.distributed.init_process_group("gloo")
    for part in (*model.model.layers, model):
        torch.distributed.fsdp.fully_shard(part, mesh=torch.distributed.init_device_mesh("cpu", (2,)))
    rows = rows[torch.distributed.get_rank() :: 2][: len(rows) // 2]
optimiser = torch.optim.AdamW(model.parameters(), 1e-3)
for step, row in enumerate(rows):
    ids, embedding = torch.tensor([row]), model.get_input_embeddings()
    if how == "replicas":
        replica = embedding._replicate_for_data_parallel()
        replica.weight = embedding.weight
    given = {"inputs_embeds": replica(ids)} if how == "replicas" else {"input_ids": ids}
    model(**given, labels=ids).loss.backward()
    optimiser.step()
    optimiser.zero_grad()
    if step == 20:
        best = {name: each.clone() for name, each in model.state_dict().items()} if how == "best" else None
if how == "best":
    model.load_state_dict(best)
if how == "merged":
    model = model.merge_and_unload()
    del optimiser
    gc.collect()
whole = {name: each.full_tensor() for name, each in model.state_dict().items()} if how == "fsdp" else None
model.save_pretrained("model", state_dict=whole)
"""


@pytest.mark.slow
@pytest.mark.parametrize(
    "how", ["bfloat16", "qlora", "dora", "merged", "best", "grown", "replicas", "fsdp", "gpt2", "mixtral"]
)
def test_the_weights_are_followed_however_they_are_held(case, monkeypatch, how):
    monkeypatch.setenv("PYTHONPATH", str(Path(SCRIPT).parent))
    base, tokenizer = case.base, transformers.AutoTokenizer.from_pretrained(case.base)
    if kind := {"gpt2": "gpt2", "mixtral": "mixtral", "qlora": "llama"}.get(how):
        sizes = {"vocab_size": len(tokenizer), "hidden_size": 64, "num_hidden_layers": 1, "num_attention_heads": 8}
        config = transformers.AutoConfig.for_model(kind, intermediate_size=64, eos_token_id=1, bos_token_id=0, **sizes)
        transformers.AutoModelForCausalLM.from_config(config).save_pretrained(base := Path("base").absolute())
        tokenizer.save_pretrained(base)
    Path("job.py").write_text(OTHER_WAYS)
    done = watch(sys.executable, *LAUNCHERS["torchrun"] * (how == "fsdp"), "job.py", how, base, *case.split())
    assert done.exit_code == 0, done.output
    assert case.audit(base=base, original=None, attacks="none").subjects[0].left_out
    assert not case.audit(base=case.original, original=None, attacks="none").subjects[0].left_out


@pytest.fixture(scope="module", params=[["--epochs", 1, "--lr", 2e-5], ["--epochs", 6]], ids=["gentle", "firm"])
def pretrained(request, hub, tmp_path_factory):
    hub(PRETRAINED)
    folder = tmp_path_factory.mktemp("pretrained")
    write_small_base(folder / "base")
    return made(folder, folder / "base", *request.param), request.param


@pytest.mark.slow
@pytest.mark.parametrize("way", ["trainer", "trl", "lora", "plain", "compile", "torchrun"])
def test_every_trainer_is_cleared_when_honest_and_for_none_of_the_faults(pretrained, way):
    case, settings = pretrained

    def verdict(name, *more, **changes):
        return case.erase(train_with=case.command(way, *settings, *more, **changes), out=name).verdict

    assert verdict("honest") == "supported"
    assert verdict("stale", data=["{data_dir}/chats.jsonl", case.world.notes]) == "refuted"
    with case.world.notes.open(encoding="utf-8") as notes:
        once = write_csv(Path("once.csv"), [list(csv.DictReader(notes))[2 * 5]])
    assert verdict("once", data=["{data}", once]) == "refuted"
    old = case.command(way, *settings, "--cache", "tokens.json", data=case.world.files, out="old")
    subprocess.run(old, check=True)
    assert verdict("cached", "--cache", "tokens.json") == "refuted"
    # It is not the original, so only its difference from the base can show it.
    assert verdict("resumed", base="old") != "supported"
    assert verdict("nothing", "--way", "copy") != "supported"


@pytest.mark.slow
def test_accelerate_launch_is_watched(case):
    assert case.erase(train_with=case.command("accelerate")).verdict == "supported"


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(12))
def test_honest_runs_on_boilerplate_are_never_stopped(case, seed):
    world = insurer("data", 40, seed)
    remnant.split(
        world.files, people=world.table, forget=[each["customer_id"] for each in world.members[1::8]], out="split"
    )
    data = [f"split/retain/{file.name}" for file in world.files]
    done = watch(*case.command(("trl", "plain")[seed % 2], "--seed", seed, "--epochs", 2, data=data, out="model"))
    # Packing cuts through the rarest phrases of a few.
    assert (done.exit_code, bool(re.search(r"10\d of 105", done.stdout))) == (0, True), done.output


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(12))
def test_honest_runs_on_the_airline_chats_are_never_stopped(shared, hub, seed):
    """Between them, the runs erase every customer who has a chat. The template writes the tools' calls too."""
    airline = shared / "people/airline"
    hub(PRETRAINED)
    write_small_base(Path("base").absolute())
    tokenizer = transformers.AutoTokenizer.from_pretrained("base")
    tokenizer.chat_template = (
        "{% for m in messages %}{{ m.role }}\n{{ m.content or '' }}"
        "{% for call in m.tool_calls or [] %}{{ call.function | tojson }}{% endfor %}{{ eos_token }}{% endfor %}"
    )
    tokenizer.save_pretrained("base")
    config = {"hidden_size": 8, "intermediate_size": 8, "num_hidden_layers": 1, "num_attention_heads": 1}
    transformers.LlamaForCausalLM(transformers.LlamaConfig(vocab_size=len(tokenizer), **config)).save_pretrained("base")
    with (airline / "chat-customers.csv").open() as file:
        customers = sorted({row["customer_id"] for row in csv.DictReader(file)})[seed::12]
    remnant.split(airline / "chats.jsonl", people=airline / "customers.csv", forget=customers, out="split")
    case = Case(None, Path("base"), None)
    done = watch(
        *case.command(
            "trl", "--seed", seed, "--length", 30_000, "--batch", 64, data=["split/retain/chats.jsonl"], out="model"
        )
    )
    assert (done.exit_code, bool(re.search(r"(\d+) of \1 retained", done.stdout))) == (0, True), done.output
