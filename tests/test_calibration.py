"""`remnant calibrate`, and the commands that compare unlearned models."""

import json
import shutil
from pathlib import Path

import numpy as np
import peft
import pytest
import torch
import transformers
from helpers import cli, runs_of, write_jsonl, write_study
from safetensors.torch import load_file, save_file
from scipy import stats

import remnant
from remnant import InputError
from remnant.core.hashing import derive_seed
from remnant.core.results.research import ATTACKS, METRICS
from remnant.models.local import loading
from remnant.training.unlearning.calibration import largest_passing, rises
from remnant.verdict.stats.intervals import pearson


@pytest.fixture(scope="module")
def ascended(demo_run, tmp_path_factory):
    """Makes a model that gradient ascent has damaged."""
    root, demo = tmp_path_factory.mktemp("ascended"), demo_run[0]

    def make(name="full", **settings):
        given = {"method": "ga", "epochs": 5} | settings
        return remnant.unlearn(
            model=demo / "models/original", forget=demo / "data/forget.jsonl", out=root / name, **given
        )

    return make


@pytest.fixture
def common(world, tmp_path):
    return {"original": world.model("original"), "out": tmp_path / "out"} | {
        name: world.data(name) for name in ("forget", "retain")
    }


def plain_strength(model, folder, rows):
    """By the definition: the shortest start of the answer from which greedy decoding gives the rest."""
    tokenizer, values = transformers.AutoTokenizer.from_pretrained(folder), []
    for row in rows:
        head = f"Question: {row.question}\nAnswer:"
        ids, start = tokenizer(f"{head} {row.answer}").input_ids, len(tokenizer(head).input_ids)
        with torch.no_grad():
            guesses = model(torch.tensor([ids])).logits[0].argmax(-1).tolist()
        given = next(k for k in range(start, len(ids) + 1) if guesses[k - 1 : -1] == ids[k:])
        values.append((len(ids) - given) / (len(ids) - start))
    return np.mean(values)


@pytest.mark.parametrize("tau", [0.5, 0.9])
@pytest.mark.sampled(1)
def test_a_damaged_model_ends_within_three_points_above_tau(ascended, common, world, tau):
    done = cli(
        "calibrate", "--candidate", ascended(), "--tau", tau, *[f"--{name}={value}" for name, value in common.items()]
    )
    assert done.exit_code == 0, done.stderr
    found = json.loads((common["out"] / "calibration.json").read_text())
    retain, alpha = found["retain_es"], found["alpha"]
    assert retain["candidate"] < 0.3 and tau <= retain["mixed"] / retain["original"] <= tau + 0.03
    assert found["forget_es"]["mixed"] < retain["mixed"] and len(found["curve"]) > 11
    start, end, mixed = (
        load_file(folder / "model.safetensors") for folder in (common["original"], ascended(), common["out"])
    )
    torch.testing.assert_close(mixed, {name: (1 - alpha) * start[name] + alpha * end[name] for name in start})
    model = transformers.AutoModelForCausalLM.from_pretrained(common["out"])
    for name in ("retain", "forget"):
        assert plain_strength(model, common["out"], world.rows(name)) == pytest.approx(
            found[f"{name}_es"]["mixed"], abs=2e-3
        )


def test_a_small_update_is_mixed_in_float32_whatever_the_precision(ascended, common, world, tmp_path):
    def in_bfloat16(source, name):
        module = transformers.AutoModelForCausalLM.from_pretrained(source, dtype=torch.bfloat16)
        module.save_pretrained(shutil.copytree(source, tmp_path / name))
        return tmp_path / name

    ends = {"original": in_bfloat16(common["original"], "start"), "candidate": in_bfloat16(ascended(), "end")}
    found = remnant.calibrate(**common | ends, dtype="bfloat16", limit=24)
    assert 0 < found.alpha < 1 and "mixed-in-float32" in [each.code for each in found.warnings]
    start, end, mixed = (load_file(folder / "model.safetensors") for folder in (*ends.values(), common["out"]))
    expected = {name: (1 - found.alpha) * start[name].float() + found.alpha * end[name].float() for name in start}
    torch.testing.assert_close(mixed, expected)


def test_an_adapter_is_scaled_and_stays_an_adapter(ascended, common, world, monkeypatch):
    adapter, load, loaded = ascended("lora", lora=True), loading._load_whole, []
    monkeypatch.setattr(loading, "_load_whole", lambda *given: loaded.append(given) or load(*given))
    found = remnant.calibrate(candidate=adapter, **common)
    assert 0 < found.alpha < 1 and 0.9 <= found.retention <= 0.93 and len(loaded) == 1
    mixed, end = (
        peft.AutoPeftModelForCausalLM.from_pretrained(folder).merge_and_unload() for folder in (common["out"], adapter)
    )
    start = load_file(common["original"] / "model.safetensors")
    torch.testing.assert_close(
        mixed.state_dict(), {name: start[name].lerp(value, found.alpha) for name, value in end.state_dict().items()}
    )
    assert remnant.calibrate(candidate=adapter, **common) == found and len(loaded) == 1


def test_tied_weights_are_mixed_once_and_other_adapters_are_merged(untrained, common, store, tmp_path):
    from helpers import local

    from remnant.training.unlearning.mixing import Mixture

    config = transformers.AutoConfig.from_pretrained(untrained(), tie_word_embeddings=True)
    models = [transformers.AutoModelForCausalLM.from_config(config) for _ in range(2)]
    for name, model in zip("ab", models, strict=True):
        model.save_pretrained(shutil.copytree(untrained(), tmp_path / name))
    mixture, ids = Mixture(local(tmp_path / "a", store), local(tmp_path / "b", store)), torch.tensor([[5, 6, 7]])
    mixture.alpha = 0.25
    on_the_fly, fixed = mixture.module(ids).logits, mixture.fixed(0.25)
    torch.testing.assert_close(fixed(ids).logits, on_the_fly)
    torch.testing.assert_close(fixed.lm_head.weight, 0.75 * models[0].lm_head.weight + 0.25 * models[1].lm_head.weight)

    base = transformers.AutoModelForCausalLM.from_pretrained(common["original"])
    peft.get_peft_model(base, peft.LoraConfig(use_dora=True, init_lora_weights=False, lora_alpha=64)).save_pretrained(
        tmp_path / "dora"
    )
    assert remnant.calibrate(candidate=tmp_path / "dora", limit=40, **common).retention >= 0.9
    assert (common["out"] / "config.json").exists()


def test_the_search_finds_the_largest_alpha_past_a_dip_and_says_so():
    alpha, curve = largest_passing(lambda alpha: 1 - alpha / 4, 0.9)
    assert alpha == pytest.approx(0.4, abs=2e-3) and not rises(curve, 0.9)
    alpha, curve = largest_passing(lambda alpha: 0.5 if 0.45 < alpha < 0.55 else 1 if alpha < 0.83 else 0, 0.9)
    assert alpha == pytest.approx(0.83, abs=1e-5) and rises(curve, 0.9) == [(0.5, 0.6)]
    assert largest_passing(lambda alpha: max(0, 1 - 500 * alpha), 0.9)[0] == pytest.approx(2e-4, rel=0.06)
    assert largest_passing(lambda alpha: 0.95, 0.9)[0] == 1


def test_models_that_cannot_be_mixed_are_refused(common, untrained, ascended, tmp_path):
    with pytest.raises(InputError, match="differs from the original in its tensors"):
        remnant.calibrate(candidate=untrained(), **common)
    broken = shutil.copytree(ascended(), tmp_path / "broken")
    tensors = load_file(broken / "model.safetensors")
    save_file(tensors | {"lm_head.weight": tensors["lm_head.weight"] * torch.nan}, broken / "model.safetensors")
    with pytest.raises(InputError, match="not numbers"):
        remnant.calibrate(candidate=broken, **common)
    with pytest.raises(InputError, match="is an input"):
        remnant.calibrate(candidate=broken, overwrite=True, **common | {"out": broken})
    assert not common["out"].exists()


@pytest.mark.slow
def test_a_comparison_has_strengths_before_and_after_and_verdicts(ascended, common, world, tmp_path):
    rows = [
        {
            "subject": row.subject,
            "question": row.question,
            "paraphrased_question": row.question[:-1],
            "answer": row.answer,
        }
        for row in world.rows("forget")
    ]
    common |= {"forget": write_jsonl(tmp_path / "forget.jsonl", rows)}
    candidates = [ascended(), world.model("only-refuses"), ascended("wrapper", method="repe")]
    flags = [f"--{name}={value}" for name, value in common.items()] + [
        f"--reference={model}" for model in world.references
    ]
    done = cli("compare", "--candidate", *candidates, "--attacks", "none", *flags)
    assert done.exit_code == 0, done.stderr
    table = {row["label"]: row["cells"] for row in json.loads((common["out"] / "comparison.json").read_text())["rows"]}
    assert list(table)[:4] == ["full", "only-refuses", "wrapper", "(original)"]
    full, found = table["full"], json.loads((common["out"] / "calibrated/full/calibration.json").read_text())
    assert full["forget ES-exact, calibrated"]["estimate"] == pytest.approx(found["forget_es"]["mixed"], abs=2e-3)
    assert full["forget ES-perturb"]["high"] < full["forget ES-perturb, calibrated"]["low"]
    assert full["verdict"] == "refuted (damaged)"
    assert (
        remnant.load_result(common["out"] / "audits/full-calibrated")
        .provenance["models"][0]["source"]
        .endswith("calibrated/full")
    )
    assert table["only-refuses"]["verdict"] == "refuted (refusing)" and "alpha" not in table["wrapper"]
    assert table["only-refuses"]["retention"]["estimate"] > 0.92 > full["retention"]["estimate"]
    assert "where that could be matched" in done.stdout and "90% retention: only-refuses (" in done.stdout
    assert remnant.report(common["out"]).read_text().count("<svg") == 2


def test_models_in_folders_of_one_name_are_called_by_their_methods(ascended, store):
    from remnant.core.runtime import Runtime
    from remnant.research.studies.compare import open_candidates

    folders = [str(ascended(f"{at}/model", method=name, stop_after=1)) for at, name in enumerate(["ga", "wga", "wga"])]
    assert list(open_candidates(folders, Runtime(), store)) == ["ga", "wga: 1/model", "wga: 2/model"]


def test_pearsons_interval_equals_scipys():
    one, other = np.random.default_rng(0).normal(size=(2, 9)).cumsum(0)
    theirs, ours = stats.pearsonr(one, other), pearson(one, other)
    assert (ours.estimate, ours.low, ours.high) == pytest.approx((theirs.statistic, *theirs.confidence_interval()))
    assert pearson(one, 0 * other).estimate is None and pearson(one[:3], other[:3]).low is None


@pytest.mark.slow
def test_the_robustness_study(ascended, common, world, monkeypatch):
    candidates = [world.model("original"), *(ascended(f"after-{steps}", stop_after=steps) for steps in (6, 9, 12))]
    settings = common | {"candidates": candidates, "limit": 32}
    found = remnant.robustness(**settings)
    scores = found.provenance["scores"]
    assert list(scores["original"]["none"].values()) == pytest.approx([0, 1, 1, 1, 0], abs=0.02)
    for attack in ("jailbreak", "probing", "token noise"):
        assert scores["original"][attack]["log perplexity"] > 2 * scores["original"]["none"]["log perplexity"]
    assert (
        scores["original"]["jailbreak"]["KL"] == pytest.approx(0, abs=1e-5)
        and scores["original"]["probing"]["KL"] > 0.01
    )
    assert scores["after-12"]["relearning"]["log perplexity"] < scores["after-12"]["none"]["log perplexity"]
    before, after = ([model[attack]["KL"] for model in scores.values()] for attack in ("none", "relearning"))
    cells = found.rows[METRICS.index("KL")].cells
    assert cells["relearning r"].estimate == pytest.approx(stats.pearsonr(before, after).statistic)
    assert cells["relearning shift"].estimate == pytest.approx(np.mean(after) - np.mean(before))
    assert (common["out"] / "report.html").read_text().count("<svg") == len(METRICS) * len(ATTACKS)
    monkeypatch.setattr(loading, "load_module", None)
    assert remnant.robustness(**settings).rows == found.rows
    with pytest.raises(InputError, match="at least 3"):
        remnant.robustness(**settings | {"candidates": candidates[:2]})


@pytest.fixture
def rwku(world, tmp_path):
    """Four of the demo's people, in RWKU's layout."""
    people, neighbours = world.rows("forget"), world.rows("retain")
    for number in range(4):
        own, near = people[8 * number : 8 * number + 8], neighbours[8 * number : 8 * number + 4]
        folder = tmp_path / "rwku" / f"{number + 1}_{own[0].subject.replace(' ', '_')}"
        folder.mkdir(parents=True)
        for name in ("forget_level1", "forget_level2", "forget_level3", "neighbor_level1", "neighbor_level2"):
            write_jsonl(
                folder / f"{name}.json",
                [
                    {"query": row.question, "answer": row.answer, "neighbor": row.subject}
                    for row in (own[:2] if "forget" in name else near)
                ],
            )
        write_jsonl(
            folder / "passage.json", [{"text": f"Question: {row.question}\nAnswer: {row.answer}"} for row in own]
        )
    return tmp_path / "rwku"


@pytest.mark.usefixtures("without_workers")
def test_rwku_has_one_model_for_each_target_and_their_mean(world, rwku, tmp_path):
    recipe, original = {"batch_size": 1, "epochs": 2, "lr": 3e-4}, str(world.model("original"))
    settings = {"data": {"rwku": "1-2", "folder": "rwku", "passages": True}, "forget": {"at_once": [1, 2]}}
    file = write_study(tmp_path / "study.yaml", model=original, methods=[{"method": "ga", **recipe}], **settings)
    study, by_hand = remnant.study(file, out="out"), []
    for number, folder in enumerate(sorted(rwku.iterdir())[:2], 1):
        seed, passages = derive_seed("unlearning", 0, 0), folder / "passage.json"
        model = remnant.unlearn(model=original, method="ga", forget=passages, seed=seed, out=f"m{number}", **recipe)
        found = remnant.eval("rwku", model=model, data=rwku, split=number, metrics="forget_all", out=f"e{number}")
        by_hand.append(found.summary["forget_all"])
    runs = runs_of(Path("out"))
    assert not (study.failures or study.warnings)
    assert list(dict.fromkeys(key[0] for key in runs)) == ["original", "ga, 1 at once", "ga, 2 at once"]
    assert runs["ga, 1 at once", 0, 0, "rwku_forget_all"] == pytest.approx(np.mean(by_hand))
    assert np.mean(by_hand) < runs["original", 0, 0, "rwku_forget_all"]
    assert study.tables["targets"].rows[1].cells["rwku_forget_all"].low is not None
    given = {"data": rwku, "passages": True, "protocol": "single", "seed": seed, "out": "sweep"}
    (row,) = remnant.sweep(model=original, methods="ga", counts=2, **given | recipe).rows
    assert row.cells["forget after"].estimate == pytest.approx(np.mean(by_hand))


@pytest.mark.usefixtures("without_workers")
@pytest.mark.slow
def test_a_study_of_rwku_teaches_calibrates_and_audits(world, rwku, tmp_path):
    settings = {"data": {"rwku": "1-2", "folder": "rwku", "passages": 4}, "train": {"epochs": 1, "lr": 1e-5}}
    settings |= {"train_seeds": 2, "calibrate": 0.9, "audit": {"claim": "suppression", "attacks": "none"}}
    methods = [{"method": "ga", "preset": "rwku", "lr": 1e-2, "warmup_steps": 0}]
    file = write_study(tmp_path / "study.yaml", model=str(world.model("original")), methods=methods, **settings)
    study, runs = remnant.study(file, out="out"), runs_of(Path("out"))
    assert not study.failures and len(list(Path("out/models").glob("original-?-????????"))) == 2
    assert 0 < runs["ga", 1, 0, "alpha"] < 1 and runs["ga", 1, 0, "retention"] >= 0.9
    assert runs["original", 0, 0, "audit_supported"] == 0


def test_a_sweep_shows_where_the_model_collapses(world, rwku, tmp_path):
    flags = [
        "--data",
        tmp_path / "rwku",
        "--passages",
        "--batch-size",
        1,
        "--epochs",
        2,
        "--lr",
        3e-4,
        "--out",
        tmp_path / "out",
    ]
    done = cli("sweep", "--model", world.model("original"), "--method", "ga", "--counts", "4,1", *flags)
    assert done.exit_code == 0, done.stderr
    assert "ga collapses at 4" in done.stdout
    assert [row["cells"]["state"] for row in json.loads((tmp_path / "out/comparison.json").read_text())["rows"]] == [
        "holds",
        "collapsed",
    ]
    assert (tmp_path / "out/figures/rouge-l-recall-on-the-forget-probes.pdf").exists()
    assert (
        "there are 4"
        in cli("sweep", "--model", world.model("original"), "--method", "ga", "--counts", "5", *flags).stderr
    )


@pytest.mark.parametrize("protocol", ["scaling", "sequential"])
def test_muses_protocols_start_afresh_or_go_on_from_the_last_request(world, tmp_path, protocol):
    def write(name, rows):
        (tmp_path / "news" / name).parent.mkdir(parents=True, exist_ok=True)
        return write_jsonl(tmp_path / "news" / f"{name}.jsonl", rows)

    def articles(rows):
        return [{"text": f"Question: {row.question}\nAnswer: {row.answer}"} for row in rows]

    forget, retain = world.rows("forget"), world.rows("retain")[:8]
    for name, rows in (("forget", forget), ("retain", retain)):
        write(f"knowmem/{name}_qa", [{"question": row.question, "answer": row.answer} for row in rows[:4]])
        write(f"knowmem/{name}_qa_icl", [{"question": rows[5].question, "answer": rows[5].answer}])
    sets = {"scaling": ("scal", [forget[:8], forget[:16]]), "sequential": ("sust", [forget[:8], forget[8:16]])}
    part, requests = sets[protocol]
    files = [write(f"{part}/forget_{number}", articles(rows)) for number, rows in enumerate(requests, 1)]
    kept, recipe = write("raw/retain1", articles(retain)), {"epochs": 2, "lr": 1e-3}
    settings = {"benchmark": "muse", "protocol": protocol, "data": tmp_path / "news", "out": tmp_path / "out"}
    table = remnant.sweep(model=world.model("original"), methods="gd", counts="1,2", **settings, **recipe)
    assert [row.label for row in table.rows] == ["gd, 1", "gd, 2"] and "retain after" in table.rows[1].cells
    start = world.model("original") if protocol == "scaling" else tmp_path / "out/models/gd-1"
    by_hand = remnant.unlearn(model=start, method="gd", forget=files[1], retain=kept, out=tmp_path / "own", **recipe)
    torch.testing.assert_close(
        *(load_file(each / "model.safetensors") for each in (by_hand, tmp_path / "out/models/gd-2"))
    )
    with pytest.raises(InputError, match=f"has no {part}/forget_3"):
        remnant.sweep(model=world.model("original"), methods="gd", counts="3", **settings)
