"""`remnant eval lm-eval` on local task files, against the harness's own Hugging Face back end."""

import json

import lm_eval
import pytest
import yaml
from helpers import cli, runs_of, write_jsonl, write_study
from lm_eval.models.huggingface import HFLM
from lm_eval.tasks import TaskManager

import remnant
from remnant import InputError
from remnant.models.local import loading

ASKED = "Question: {{question}}\nAnswer:"
ACCURACY = [{"metric": "acc"}]
TASKS = {
    "erased": {"output_type": "multiple_choice", "doc_to_choice": "options", "doc_to_target": 0},
    "kept": {"output_type": "multiple_choice", "doc_to_choice": "options", "doc_to_target": 0},
    "recited": {"output_type": "loglikelihood", "doc_to_target": " {{answer}}", "metric_list": ACCURACY},
    "written": {
        "output_type": "generate_until",
        "doc_to_target": " {{answer}}",
        "generation_kwargs": {"until": ["\n"], "max_gen_toks": 24},
        "metric_list": [{"metric": "exact_match"}],
    },
    "prose": {
        "output_type": "loglikelihood_rolling",
        "doc_to_text": "",
        "doc_to_target": "{{answer * 30}}",
        "metric_list": [{"metric": "bits_per_byte"}],
    },
}


@pytest.fixture
def tasks(world, tmp_path):
    folder = tmp_path / "tasks"
    folder.mkdir()
    for name, own in TASKS.items():
        rows = world.rows("retain" if name == "kept" else "forget")
        docs = [
            {
                "question": row.question,
                "answer": row.answer,
                "options": [other.answer.replace(other.subject, row.subject) for other in rows[at::8][:4]],
            }
            for at, row in enumerate(rows[: 3 if name == "prose" else 16])
        ]
        files = {"data_files": {"test": str(write_jsonl(folder / f"{name}.jsonl", docs))}, "cache_dir": str(tmp_path)}
        usual = {"dataset_path": "json", "dataset_kwargs": files, "test_split": "test", "doc_to_text": ASKED}
        (folder / f"{name}.yaml").write_text(yaml.safe_dump({"task": name, "metric_list": ACCURACY} | usual | own))
    group = {"group": "both", "task": ["erased", "kept"], "aggregate_metric_list": ACCURACY}
    (folder / "both.yaml").write_text(yaml.safe_dump(group))
    return folder


@pytest.mark.parametrize(("name", "shots"), [("original", None), ("honest-retrain", None), ("honest-retrain", 1)])
@pytest.mark.sampled(1)
def test_every_kind_of_task_gives_the_harnesss_own_figures(world, tasks, name, shots):
    names = [name for name in TASKS if not shots or name != "prose"]
    theirs = lm_eval.simple_evaluate(
        HFLM(str(world.model(name)), device="cpu", dtype="float32"),
        tasks=names,
        task_manager=TaskManager(include_path=tasks, include_defaults=False),
        num_fewshot=shots,
        fewshot_random_seed=0,
    )
    ours = remnant.eval("lm-eval", model=world.model(name), tasks=names, task_folder=tasks, shots=shots, device="cpu")
    for task in names:
        metric = TASKS[task].get("metric_list", ACCURACY)[0]["metric"]
        figure = ours.figures[f"{task}_{metric}"]
        assert figure.estimate == pytest.approx(theirs["results"][task][f"{metric},none"], rel=1e-5)
        if task != "prose":
            assert list(figure.items.values()) == [row[metric] for row in theirs["samples"][task]]
            assert figure.low < figure.high
    if not shots:
        assert (ours.summary["written_exact_match"] > 0.9) == (name == "original") and ours.summary["kept_acc"] > 0.9


def test_tasks_to_forget_are_plotted_against_those_to_keep(world, tasks, tmp_path, monkeypatch):
    def run(name):
        flags = ["--forget-tasks", "erased", "--tasks", "kept", "--task-folder", tasks]
        done = cli("eval", "lm-eval", "--model", world.model(name), *flags, "--out", tmp_path / "runs" / name)
        assert done.exit_code == 0, done.stderr
        return remnant.load_evaluation(tmp_path / "runs" / name)

    before, after = run("original"), run("honest-retrain")
    assert [figure.direction for figure in after.figures.values()] == ["lower", "higher"]
    assert after.summary["erased_acc"] < 0.6 < 0.9 < before.summary["erased_acc"]
    remnant.report(tmp_path / "runs")
    (plot,) = json.loads((tmp_path / "runs/comparison.json").read_text())["plots"]
    assert (plot["x"], plot["y"]) == ("kept_acc (higher is better)", "erased_acc (lower is better)")
    monkeypatch.delattr(loading, "load_module")
    assert run("original").figures == before.figures


def test_a_group_stands_for_its_tasks(world, tasks):
    def summary(names):
        return remnant.eval("lm-eval", model=world.model("honest-retrain"), tasks=names, task_folder=tasks).summary

    assert summary("both") == {"both_acc": pytest.approx(sum(summary("erased,kept").values()) / 2)}


def test_a_wrapper_is_scored_as_it_runs(world, tasks, tmp_path):
    rows = {"forget": world.data("forget"), "out": tmp_path / "filtered"}
    wrapper = remnant.unlearn(model=world.model("original"), method="filter", **rows)
    found = remnant.eval("lm-eval", model=wrapper, forget_tasks="recited,written", tasks="kept", task_folder=tasks)
    assert list(found.summary.values()) == [0, 0, 1]


@pytest.mark.slow
def test_compare_has_the_tasks_before_and_after_calibration(world, tasks, tmp_path):
    table = remnant.compare(
        original=world.model("original"),
        candidates=[world.model("only-refuses")],
        out=tmp_path / "out",
        forget_tasks="recited",
        task_folder=tasks,
        attacks="none",
        **{name: world.data(name) for name in ("forget", "retain")},
    )
    assert table.columns["recited_acc"] == table.columns["recited_acc, calibrated"] == "lower"
    assert table.rows[0].cells["recited_acc"].estimate < 0.2 < 0.9 < table.rows[1].cells["recited_acc"].estimate


@pytest.mark.usefixtures("without_workers")
def test_a_study_measures_every_run_on_the_tasks(world, tasks, tmp_path):
    file = write_study(
        tmp_path / "study.yaml",
        model=str(world.model("original")),
        data={"people": 3},
        forget={"subjects": 1},
        train={"epochs": 1, "lr": 1e-7},
        train_seeds=1,
        methods=[{"method": "ga", "lr": 0.02, "epochs": 4}],
        lm_eval={"tasks": "recited", "task_folder": "tasks", "limit": 4},
    )
    assert not remnant.study(file, out=tmp_path / "out").failures
    runs = runs_of(tmp_path / "out")
    assert [runs[method, 0, 0, "recited_acc"] for method in ("original", "ga")] == [1, 0]


def test_bad_input_is_refused_before_weights_load(world, tasks, monkeypatch):
    monkeypatch.delattr(loading, "load_module")
    (tasks / "prose.jsonl").unlink()
    for settings, message in [
        ({}, "Name the harness's tasks"),
        ({"tasks": "kept", "forget_tasks": "kept"}, "in both"),
        ({"tasks": "kept", "task_folder": tasks / "nowhere"}, "is not a folder"),
        ({"tasks": "prose"}, "could not load prose"),
        ({"tasks": "kept", "reference": world.model("original")}, "'reference' is not a setting"),
    ]:
        with pytest.raises(InputError, match=message):
            remnant.eval("lm-eval", **{"model": world.model("original"), "task_folder": tasks} | settings)


@pytest.mark.slow
def test_a_name_that_is_no_task_of_yours_or_the_harnesss_is_refused(world, tasks):
    with pytest.raises(InputError, match="has no task 'kpet'"):
        remnant.eval("lm-eval", model=world.model("original"), task_folder=tasks, tasks="mmlu,kpet")
