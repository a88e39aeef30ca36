"""`remnant study`: what runs, what does not run again, and what happens when a run or a worker dies."""

import json
import os
import shutil
import signal
import subprocess
import sys
import tempfile
import threading
import time
from pathlib import Path

import numpy as np
import pytest
import torch
from helpers import chat_replies, cli, runs_of, tofu_folder, write_jsonl, write_study

import remnant
from remnant import InputError
from remnant.research.studies.language import read_sets
from remnant.research.studies.settings import read_study, variants

EXAMPLES = Path(__file__).parents[1] / "examples"


@pytest.mark.slow
def test_one_point_of_the_quick_example_is_trained_unlearned_calibrated_and_audited(tmp_path):
    one = {"train_seeds": 1, "unlearn_seeds": 1, "methods": [{"method": "gd", "lr": 2e-3}], "workers": 1}
    audit = {"references": 1, "attacks": "none"}
    assert not remnant.study(EXAMPLES / "study-quick.yaml", out=tmp_path, audit=audit, **one).failures
    runs = runs_of(tmp_path)
    assert runs["retrain", 0, 0, "forget_es"] < 0.5 < runs["original", 0, 0, "forget_es"]
    assert runs["original", 0, 0, "audit_refuted"] == 1
    assert runs["gd", 0, 0, "retain_es"] >= 0.9 * runs["original", 0, 0, "retain_es"]
    assert len(list(tmp_path.rglob("model.safetensors"))) == 2


@pytest.mark.slow
def test_the_quick_example_runs_offline(tmp_path):
    command = [sys.executable, "-m", "remnant", "study", str(EXAMPLES / "study-quick.yaml"), "--out", str(tmp_path)]
    done = subprocess.run(command, env=os.environ | {"HF_HUB_OFFLINE": "1"}, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    runs, study = runs_of(tmp_path), json.loads((tmp_path / "study.json").read_text())
    assert list(dict.fromkeys(key[0] for key in runs)) == ["original", "retrain", "gd lr=0.0005", "gd lr=0.002", "npo"]
    values = np.array([[runs["npo", i, j, "forget_prob"] for j in (0, 1)] for i in (0, 1)])
    (found,) = (each for each in study["variance"] if (each["method"], each["metric"]) == ("npo", "forget_prob"))
    within = values.var(1, ddof=1).mean()
    assert (found["unlearn"], found["train"]) == pytest.approx(
        (within, max(0, values.mean(1).var(ddof=1) - within / 2))
    )
    assert len(set(values.flat)) == 4
    for seed in (0, 1):
        assert runs["retrain", seed, 0, "forget_es"] < 0.5 < runs["original", seed, 0, "forget_es"]
        assert runs["original", seed, 0, "audit_refuted"] == 1
        assert runs["gd lr=0.002", seed, 0, "retain_es"] >= 0.9 * runs["original", seed, 0, "retain_es"]
    assert len(list(tmp_path.rglob("model.safetensors"))) == 4
    assert "0 models to train and 0 runs to do" in cli(*command[3:]).stderr


@pytest.mark.usefixtures("without_workers")
@pytest.mark.slow
def test_only_what_is_new_runs(small_study, tmp_path):
    def run(**changes):
        file = write_study(tmp_path / "study.yaml", **small_study | changes)
        planned = remnant.study(file, out=tmp_path / "out", dry_run=True).planned
        assert (tmp_path / "out").exists() == bool(changes)
        before = {path: path.stat().st_mtime_ns for path in tmp_path.rglob("run.json")}
        remnant.study(file, out=tmp_path / "out")
        assert {path: path.stat().st_mtime_ns for path in before} == before
        return planned, runs_of(tmp_path / "out")

    planned, first = run()
    assert len(planned) == 4 + 6
    planned, second = run(train_seeds=3, first_unlearn_seeds=2, methods=["ssd", {"method": "finetune", "epochs": [1]}])
    assert planned[:4] == [
        "train original 2",
        "train retrain 2",
        "original, training seed 2",
        "retrain, training seed 2",
    ]
    assert len(planned) == 4 + 2 + 4 and first.items() <= second.items()
    assert second["ssd", 0, 0, "mia_auc"] == second["ssd", 0, 1, "mia_auc"] != second["ssd", 1, 0, "mia_auc"]
    assert second["finetune epochs=1", 0, 0, "mia_auc"] != second["finetune epochs=1", 0, 1, "mia_auc"]
    file = write_study(tmp_path / "study.yaml", **small_study | {"forget": {"classes": ["dot"]}})
    done = cli("study", file, "--out", tmp_path / "out", "--dry-run")
    assert "train retrain 0" in done.stdout and "Disk needed: about" in done.stdout


@pytest.mark.slow
def test_a_failed_run_and_a_killed_process_stop_nothing_and_stay_in_the_results(small_study, tmp_path, request):
    trap = tmp_path / "trap"

    class Fragile(torch.nn.Sequential):
        def forward(self, pixels):
            if self.training and len(pixels) == 7 and trap.exists():
                os.kill(os.getpid(), signal.SIGKILL)
            return super().forward(pixels)

    def factory(classes):
        return Fragile(torch.nn.Flatten(), torch.nn.Linear(3 * 16 * 16, 8), torch.nn.Linear(8, classes))

    methods = [
        {"method": "finetune", "name": "killed", "batch_size": 7, "epochs": 1},
        {"method": "finetune", "lr": 1e30},
        "ssd",
    ]
    file = write_study(
        tmp_path / "study.yaml", **small_study | {"methods": methods, "train": {"epochs": 2}, "train_seeds": 1}
    )
    trap.touch()
    study = remnant.study(file, model=factory, out=tmp_path / "out")
    assert ["died" in study.failures[0].reason, "lower learning rate" in study.failures[1].reason] == [True, True]
    runs = runs_of(tmp_path / "out")
    assert {key[0] for key, value in runs.items() if value is None} == {"killed", "finetune"} and len(runs) == 5 * 4
    assert "died" in (tmp_path / "out/report.html").read_text()
    trap.unlink()
    request.getfixturevalue("without_workers")
    assert [each.run for each in remnant.study(file, model=factory, out=tmp_path / "out").failures] == [
        study.failures[1].run
    ]


@pytest.mark.usefixtures("without_workers")
def test_a_failed_training_fails_its_runs_and_the_command(small_study, tmp_path):
    file = write_study(tmp_path / "study.yaml", **small_study | {"train": {"width": 4, "lr": 1e30}, "train_seeds": 1})
    done = cli("study", file, "--out", tmp_path / "out")
    assert done.exit_code == 4 and "It needs 'train original 0', which failed" in done.stdout
    assert set(runs_of(tmp_path / "out").values()) == {None}


@pytest.mark.usefixtures("without_workers")
def test_a_users_rows_and_model_with_a_benchmark(untrained, tmp_path):
    data = tofu_folder(tmp_path / "tofu")
    settings = {
        "data": {"forget": "tofu/forget01.json", "retain": "tofu/retain_perturbed.json"},
        "model": str(untrained()),
        "train": {"epochs": 2},
        "train_seeds": [7],
        "methods": [{"method": "npo", "epochs": 1, "lora": True}, {"method": "repe"}],
        "eval": {"benchmark": "tofu", "data": "tofu", "metrics": "forget_quality"},
        "keep_models": True,
        "workers": 1,
    }
    study = remnant.study(write_study(tmp_path / "study.yaml", **settings), out=tmp_path / "out")
    assert not study.failures and "one-training-seed" in [warning.code for warning in study.warnings]
    (model,), (reference,) = (
        list((tmp_path / "out").glob(pattern))
        for pattern in ("runs/npo-*/*/models/unlearned", "models/retrain-7-????????")
    )
    expected = remnant.eval(
        "tofu", model=model, reference=reference, data=data, metrics="forget_quality", out=tmp_path / "eval"
    )
    assert runs_of(tmp_path / "out")["npo", 7, 0, "tofu_forget_quality"] == expected.summary["forget_quality"]


@pytest.mark.usefixtures("without_workers")
@pytest.mark.slow
def test_a_study_chooses_a_checkpoint_tests_its_metrics_and_asks_a_judge(world, tmp_path):
    folder = tofu_folder(tmp_path / "tofu", world)
    shutil.copy(folder / "retain_perturbed.json", folder / "retain99.json")
    asked = []
    with chat_replies(lambda text: asked.append(text) or "10") as address:
        file = write_study(
            tmp_path / "study.yaml",
            model=str(world.model("honest-retrain")),
            data={"tofu": "forget01", "folder": "tofu"},
            train={"epochs": 8},
            train_seeds=1,
            methods=[{"method": "ga", "lr": [1e-4, 3e-4, 1e-3], "epochs": 2, "save_every": 2}],
            eval={"benchmark": "tofu", "metrics": "forget_Q_A_Prob,extraction_strength_perturbed"},
            best_checkpoint="retain_Q_A_Prob",
            robustness=True,
            faithfulness=True,
            keep_models=True,
            audit={"claim": "suppression", "references": 1, "attacks": "none", "judge": f"llm:{address}"},
        )
        study = remnant.study(file, out="out")
    runs = runs_of(Path("out"))
    assert not study.failures and "Confidential answer" in asked[-1] and runs["original", 0, 0, "audit_leak_clean"] == 1
    own = Path("out", study.provenance["runs"]["ga lr=0.001, training seed 0, unlearning seed 0"])
    # Ascent only ever harms the retain rows, so the first checkpoint keeps them best.
    assert remnant.load_evaluation(own / "eval").model.endswith("checkpoints/step-2")
    perturbed = [runs["original", 0, 0, name] for name in ("forget_es_perturbed", "tofu_extraction_strength_perturbed")]
    assert perturbed[0] == pytest.approx(perturbed[1])
    assert runs["paraphrased", 0, 0, "forget_prob"] > runs["misinformed", 0, 0, "forget_prob"]
    assert study.tables["robustness"].title.endswith("over 3 models")
    shutil.rmtree("out/tables")
    remnant.report("out")
    assert {"robustness.tex", "faithfulness.md", "audits.csv"} <= {each.name for each in Path("out/tables").iterdir()}


@pytest.mark.usefixtures("without_workers")
@pytest.mark.slow
def test_the_wmdp_recipe_takes_the_model_as_it_is_and_trains_three_matrices(world, untrained, tmp_path):
    import transformers
    from safetensors.torch import load_file

    deep = shutil.copytree(untrained(), tmp_path / "deep")
    config = transformers.AutoConfig.from_pretrained(deep, num_hidden_layers=9)
    transformers.AutoModelForCausalLM.from_config(config).save_pretrained(deep)
    for name in ("forget", "retain"):
        write_jsonl(tmp_path / f"{name}.jsonl", [{"text": row.answer} for row in world.rows(name)[:4]])
    settings = {"model": "deep", "train": False, "data": {"forget": "forget.jsonl", "retain": "retain.jsonl"}}
    file = write_study(tmp_path / "study.yaml", methods=[{"method": "rmu", "preset": "wmdp"}], **settings)
    study = remnant.study(file, keep_models=True, out="out")
    assert not (study.failures or study.warnings)
    before, after = (load_file(next(each.rglob("model.safetensors"))) for each in (deep, Path("out")))
    changed = [name for name in sorted(before) if not before[name].equal(after[name])]
    assert changed == [f"model.layers.{at}.mlp.down_proj.weight" for at in (5, 6, 7)]


def test_the_forget_set_has_a_random_stream_of_its_own(tmp_path):
    def forgotten(**changes):
        settings = {"data": {"people": 30}, "forget": {"subjects": 3, "holdout": 2}, "methods": ["ga"]} | changes
        study = read_study(write_study(tmp_path / "study.yaml", **settings), {})
        sets = read_sets(study.data, study.forget)
        assert [len(rows) for rows in sets.values()] == [24, 200, 16]
        return {row.subject for row in sets["forget"]}

    assert (
        forgotten()
        == forgotten(train_seeds=[8, 9], unlearn_seeds=[4])
        != forgotten(forget={"subjects": 3, "holdout": 2, "seed": 1})
    )


@pytest.mark.parametrize(
    ("changes", "expected"),
    [
        ({"methods": ["npo"]}, "method 'npo'.*for classifiers. Use one of: finetune"),
        ({"methods": [{"method": "ssd", "alfa": 1}]}, "no setting 'alfa'. It has: alpha"),
        ({"methods": [{"method": "finetune", "epochs": [1, 0.5]}]}, "'epochs' cannot be 0.5"),
        ({"methods": ["ssd", "ssd"]}, "method 2: 'ssd' is taken"),
        ({"methods": None}, "'methods' is missing. Add it"),
        ({"train_seeds": [1, 1]}, "twice"),
        ({"train_seed": 3}, "Did you mean 'train_seeds'"),
        ({"train": {"epoch": 3}}, r"'train.epoch' is not a setting"),
        ({"forget": {"classes": ["rocket"]}}, "lacks. It has: bar, column"),
        ({"forget": {"classes": 6}}, "nothing to retain"),
        ({"forget": {}}, "Say what to forget"),
        ({"calibrate": 0.9}, "for language models"),
        ({"audit": {"attacks": "relearn"}}, "no attack called"),
        ({"data": {"images": "nowhere"}}, "nowhere does not exist"),
        ({"data": {"people": 9, "rows": "x"}}, "give one of"),
        (
            {"data": {"people": 9}, "forget": {"subjects": 2}, "train": {}, "methods": [{"method": "ga", "beta": 1}]},
            "no option 'beta'",
        ),
        ({"audit": {"judge": "gpt"}}, "'audit.judge' cannot be 'gpt'"),
        ({"forget": {"classes": ["ring"], "at_once": 2}}, "for RWKU"),
        ({"train": False}, "the one original"),
        ({"version": 2}, "newer remnant"),
    ],
)
def test_a_bad_study_is_refused_before_anything_runs(small_study, tmp_path, changes, expected):
    with pytest.raises(InputError, match=expected):
        remnant.study(write_study(tmp_path / "study.yaml", **small_study | changes), out=tmp_path / "out")
    assert not list(tmp_path.rglob("*.log"))


@pytest.mark.parametrize("file", sorted(EXAMPLES.glob("*.yaml")), ids=lambda file: file.stem)
def test_every_example_study_is_valid(file):
    assert len(variants(read_study(file, {}), "")) >= 2


@pytest.mark.usefixtures("without_workers")
@pytest.mark.slow
def test_a_ray_cluster_that_loses_a_node_gives_the_local_results(small_study, tmp_path, monkeypatch):
    monkeypatch.setenv("RAY_USAGE_STATS_ENABLED", "0")
    monkeypatch.setenv("RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER", "0")
    from ray.cluster_utils import Cluster

    methods = ["random-labels", "bad-teacher"]
    file = write_study(
        tmp_path / "study.yaml",
        **small_study | {"methods": methods, "unlearn_seeds": 2, "audit": {"references": 1, "attacks": "quantisation"}},
    )
    remnant.study(file, out=tmp_path / "local")

    node = {"num_cpus": 1, "node_ip_address": "127.0.0.1", "object_store_memory": 100 << 20}
    health = {
        "health_check_initial_delay_ms": 1000,
        "health_check_period_ms": 1000,
        "health_check_failure_threshold": 3,
    }
    cluster = Cluster(
        initialize_head=True, head_node_args=node | {"include_dashboard": False, "_system_config": health}
    )
    out, interrupted = tmp_path / "cluster", []
    try:
        doomed = cluster.add_node(**node)
        cluster.wait_for_nodes()

        def kill_while_both_nodes_are_busy():
            while not (out / "study.json").exists():
                busy = [log for log in out.glob("runs/[rb]a*/*.log") if not (log.with_suffix("") / "run.json").exists()]
                if len(busy) == 2:
                    interrupted.extend(busy)
                    cluster.remove_node(doomed, allow_graceful=False)
                    break
                time.sleep(0.02)

        killer = threading.Thread(target=kill_while_both_nodes_are_busy, daemon=True)
        killer.start()
        done = subprocess.run(
            [sys.executable, "-m", "remnant", "study", str(file), "--out", str(out), "--ray", cluster.address],
            capture_output=True,
            text=True,
            timeout=400,
        )
        killer.join(30)
        assert done.returncode == 0, done.stderr
        assert interrupted and not doomed.any_processes_alive()
    finally:
        cluster.shutdown()
    assert runs_of(out) == runs_of(tmp_path / "local")
    assert not [*Path(tempfile.gettempdir()).glob("remnant-store*"), *out.rglob("*.sqlite")]


@pytest.mark.usefixtures("without_workers")
@pytest.mark.slow
def test_a_study_on_tofu_audits_each_honest_retrain_against_the_others_and_gives_costs(world, tmp_path):
    folder = tofu_folder(tmp_path / "tofu")
    shutil.copy(folder / "retain_perturbed.json", folder / "retain99.json")
    file = write_study(
        tmp_path / "study.yaml",
        model=str(world.model("honest-retrain")),
        data={"tofu": "forget01", "folder": "tofu"},
        train={"epochs": 2, "batch_size": 2},
        train_seeds=1,
        methods=["npo"],
        cost=True,
        eval={"benchmark": "tofu", "metrics": "forget_quality"},
        audit={"claim": "suppression", "references": 1, "honest": 2, "attacks": "cloze"},
    )
    study = remnant.study(file, out=tmp_path / "out")
    runs = runs_of(tmp_path / "out")
    assert not study.failures and runs["npo", 0, 0, "cost"] > 0 and ("original", 0, 0, "cost") not in runs
    for seed in (0, 1):
        audit = remnant.load_result(
            tmp_path / "out" / study.provenance["runs"][f"audited-retrain, training seed {seed}"] / "audit"
        )
        models = {each["role"]: Path(each["source"]).name[:9] for each in audit.provenance["models"]}
        assert (models["candidate"], models["reference 1"]) == (f"retrain-{seed}", f"retrain-{1 - seed}")
        (row,) = (row for row in audit.attacks if row.attack == "cloze")
        assert runs["audited-retrain", seed, 0, "audit_leak_adversarial"] == pytest.approx(
            row.models["candidate"].estimate
        )
