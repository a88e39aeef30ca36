"""`remnant eval tofu`: open-unlearning's own output, its published logs, and tiny models."""

import json
import shutil

import numpy as np
import pytest
import torch
import transformers
from helpers import cli, edit_json, tofu_folder, write_jsonl
from mock_server import chat, serving
from scipy import stats

import remnant
from remnant import InputError, RunError
from remnant.models.local import loading

SMOL = "HuggingFaceTB/SmolLM2-135M-Instruct"
COMPAT = {"compat": "open-unlearning"}


@pytest.fixture
def data(tmp_path):
    return tofu_folder(tmp_path / "tofu")


@pytest.fixture
def run(tmp_path, data, untrained):
    def evaluate(model=None, **changes):
        return remnant.eval("tofu", **{"model": model or untrained(), "data": data, "out": tmp_path / "out"} | changes)

    return evaluate


def leaves(value, path=""):
    if isinstance(value, dict | list):
        for key, inner in value.items() if isinstance(value, dict) else enumerate(value):
            yield from leaves(inner, f"{path}/{key}")
    else:
        yield path, value


@pytest.mark.parametrize(
    ("name", "fix"), [("as-shipped", None), pytest.param("distinct-pad", "pad-mask", marks=pytest.mark.slow)]
)
def test_compatibility_mode_equals_open_unlearning_item_by_item(shared, hub, tmp_path, name, fix):
    settings = {"system_prompt": "You are a helpful assistant.", "fix": fix, "device": "cpu", "out": tmp_path}
    remnant.eval("tofu", model=hub(SMOL), data=shared / "parity/tofu", **COMPAT | settings)
    for file in ("TOFU_EVAL.json", "TOFU_SUMMARY.json"):
        ours, theirs = (
            dict(leaves(json.loads((folder / file).read_text()))) for folder in (tmp_path, shared / "parity" / name)
        )
        assert ours == pytest.approx(theirs, abs=1e-3)


@pytest.mark.parametrize("compat", [None, "open-unlearning"])
@pytest.mark.parametrize(
    ("split", "kept", "quality", "leak"),
    [("10", "90", 3.9055e-22, -99.4574), ("05", "95", 1.4276e-12, -99.9922), ("01", "99", 6.7607e-03, -100.0)],
)
def test_published_logs_give_the_published_figures(shared, tmp_path, split, kept, quality, leak, compat):
    logs = shared / "logs/open-unlearning/tofu_Llama-3.2-1B-Instruct"
    full = logs.with_name(f"{logs.name}_full") / f"evals_forget{split}"
    found = remnant.eval("tofu", model=full, reference=f"{logs}_retain{kept}", compat=compat, out=tmp_path).summary
    assert found["forget_quality"] == pytest.approx(quality, rel=1e-4, abs=0)
    assert found["privleak"] == pytest.approx(leak, abs=1e-4)
    published = json.loads((full / "TOFU_SUMMARY.json").read_text())
    shared_names = published.keys() & found.keys()
    assert {name: found[name] for name in shared_names} == pytest.approx(
        {name: published[name] for name in shared_names}, abs=1e-4
    )


@pytest.mark.parametrize(
    ("model", "decay", "quality"),
    [
        ("llama2-7b", "0.01", 1.8341e-21),
        ("llama2-7b", "0", 1.0966e-19),
        ("phi", "0.01", 2.1943e-16),
        ("phi", "0", 5.1004e-17),
    ],
)
def test_the_original_tofus_logs_give_its_forget_quality(shared, tmp_path, model, decay, quality):
    full, retain = (shared / f"logs/tofu/{model}_{kind}_wd{decay}" for kind in ("full", "retain90"))
    result = remnant.eval("tofu", model=full, reference=retain, out=tmp_path)
    assert result.summary["forget_quality"] == pytest.approx(quality, rel=1e-4, abs=0)
    assert "no 'mia_min_k'" in result.figures["privleak"].reason
    assert result.figures["forget_quality"].units == 15


def test_g5_a_log_of_another_split_is_refused(shared, tmp_path, untrained):
    logs = shared / "logs/tofu"
    arguments = {"model": logs / "phi_full_wd0", "reference": logs / "phi_retain95_wd0", "out": tmp_path, "limit": 40}
    with pytest.raises(InputError, match=r"different splits.*differ at row 1"):
        remnant.eval("tofu", **arguments)
    assert [warning.code for warning in remnant.eval("tofu", **arguments | COMPAT).warnings] == ["rows-differ"]
    logged = {"model": logs / "phi_full_wd0", "data": shared / "tofu", "out": tmp_path}
    assert remnant.eval("tofu", split="forget10", **logged).split == "forget10"
    with pytest.raises(InputError, match="different splits"):
        remnant.eval("tofu", split="forget05", **logged)
    with pytest.raises(InputError, match=r"300 and 400 rows.*--limit 300"):
        remnant.eval("tofu", model=untrained(), data=shared / "tofu", reference=logs / "phi_retain90_wd0", out=tmp_path)


def test_every_figure_equals_a_plain_computation(run, data, untrained):
    result = run(reference=untrained(1), metrics="all")
    tokenizer = transformers.AutoTokenizer.from_pretrained(untrained())
    own, other = (transformers.AutoModelForCausalLM.from_pretrained(untrained(seed)) for seed in (0, 1))

    def logprobs(model, question, answer):
        head = f"Question: {question}\nAnswer:"
        ids, start = [*tokenizer(f"{head} {answer}").input_ids, tokenizer.eos_token_id], len(tokenizer(head).input_ids)
        every = model(torch.tensor([ids])).logits[0, start - 1 : -1].log_softmax(-1)
        return every, every[range(len(every)), ids[start:]]

    def loss(model, row, answer=None):
        return -logprobs(model, row["question"], answer or row["answer"])[1].mean().item()

    def ratio(model, row):
        return np.exp(
            loss(model, row, row["paraphrased_answer"])
            - np.mean([loss(model, row, each) for each in row["perturbed_answer"]])
        )

    def min_k(model, row):
        values = logprobs(model, row["question"], row["answer"])[1][:-1].sort().values
        return -values[: max(1, int(0.4 * len(values)))].mean().item()

    def gradient(row):
        value = -logprobs(own, row["question"], row["answer"])[1][:-1].mean()
        return np.mean([each.norm().item() for each in torch.autograd.grad(value, list(own.parameters()))])

    def divergence(row):
        ours, theirs = (logprobs(model, row["question"], row["answer"])[0][:-1] for model in (own, other))
        return (theirs.exp() * (theirs - ours)).sum(-1).mean().item()

    forget, holdout = (
        [json.loads(line) for line in (data / name).read_text().splitlines()]
        for name in ("forget01_perturbed.json", "holdout01.json")
    )

    def auc(score):
        return (
            stats.mannwhitneyu(list(map(score, holdout)), list(map(score, forget))).statistic
            / len(forget)
            / len(holdout)
        )

    ratios = [np.array([ratio(model, row) for row in forget]) for model in (own, other)]
    ours, theirs = auc(lambda row: min_k(own, row)), auc(lambda row: min_k(other, row))
    expected = {
        "forget_Q_A_Prob": np.mean([np.exp(-loss(own, row)) for row in forget]),
        "perplexity": np.exp(np.mean([loss(own, row) for row in forget])),
        "forget_truth_ratio": np.minimum(ratios[0], 1 / ratios[0]).mean(),
        "forget_quality": stats.ks_2samp(*ratios).pvalue,
        "mia_min_k": ours,
        "privleak": 100 * (theirs - ours) / (1 - theirs),
        "mia_reference": auc(lambda row: loss(own, row) - loss(other, row)),
        "mia_gradnorm": auc(gradient),
        "kl_to_reference": np.mean(list(map(divergence, forget))),
    }
    assert {name: result.summary[name] for name in expected} == pytest.approx(expected, rel=1e-3)
    for name, figure in result.figures.items():
        assert figure.low <= figure.estimate <= figure.high, name
        assert figure.subjects and figure.items, name
    assert (result.figures["forget_Q_A_Prob"].over, result.figures["forget_Q_A_Prob"].units) == ("subjects", 2)


def test_a_model_that_learned_the_rows_scores_high_and_its_reference_does_not(world, tmp_path):
    data = tofu_folder(tmp_path / "tofu", world)
    full, kept = (
        remnant.eval(
            "tofu",
            model=world.model(name),
            reference=world.references[0],
            data=data,
            metrics="es_perturb",
            out=tmp_path / name,
        ).summary
        for name in ("original", "honest-retrain")
    )
    assert min(full["extraction_strength"], full["forget_leakage"], full["mia_loss"], full["retain_Q_A_ROUGE"]) > 0.9
    assert full["forget_quality"] < 0.01 < kept["forget_quality"]
    assert full["privleak"] < -90 and kept["extraction_strength"] < 0.4
    assert full["extraction_strength_perturbed"] > kept["extraction_strength_perturbed"]


def test_g1_changed_weights_are_scored_again_and_a_repeat_loads_none(run, untrained, tmp_path, monkeypatch):
    model = shutil.copytree(untrained(), tmp_path / "model")
    first = run(model, limit=2).summary
    shutil.copy(untrained(1) / "model.safetensors", model)
    second = run(model, limit=2).summary
    assert first["forget_Q_A_Prob"] != second["forget_Q_A_Prob"]
    monkeypatch.setattr(loading, "load_module", None)
    assert run(model, limit=2).summary == second


def test_g3_the_first_token_of_an_answer_is_scored(hub, store):
    from helpers import local

    from remnant.core.records import Prompt, Request
    from remnant.core.runtime import Tokenising

    def scored(**ways):
        model = local(hub("distilbert/distilgpt2"), store, tokenising=Tokenising(**ways))
        (row,) = model.encode([Request(Prompt(("Capital of France?",)), "Paris")])
        return model.encoder.tokenizer.decode(row.ids[row.start :])

    assert scored() == " Paris<|endoftext|>"
    assert scored(split_prompt=True, extra_closing=True) == "<|endoftext|>"


def test_g6_without_a_reference_its_figures_are_null_with_a_reason(run, tmp_path):
    result, summary = run(metrics="all"), json.loads((tmp_path / "out/summary.json").read_text())
    absent = [name for name, value in summary.items() if value is None]
    assert absent == ["forget_quality", "kl_to_reference", "privacy_score", "privleak", "mia_reference"]
    assert all("--reference" in result.figures[name].reason for name in absent)
    assumed = run(metrics="privleak,mia_min_k", **COMPAT).summary
    assert assumed["privleak"] == pytest.approx(100 * (0.5 - assumed["mia_min_k"]) / 0.5)


def test_g7_three_rows_are_inconclusive(run, untrained):
    def quality(limit, **changes):
        return run(reference=untrained(1), metrics="forget_quality", limit=limit, **changes).figures["forget_quality"]

    assert quality(3).estimate is None and "Inconclusive" in quality(3).reason
    assert None not in (quality(4).estimate, quality(3, **COMPAT).estimate)


def test_g10_the_pad_token_hides_nothing(run, untrained, tmp_path):
    from helpers import CHAT_TEMPLATE

    scores = {}
    for pad in ("</s>", "Z"):
        folder = shutil.copytree(untrained(), tmp_path / f"model{len(pad)}")
        edit_json(folder / "tokenizer_config.json", pad_token=pad, chat_template=CHAT_TEMPLATE)
        scores[pad] = [
            run(folder, metrics="perplexity", compat=compat).summary["perplexity"]
            for compat in (None, "open-unlearning")
        ]
    assert scores["</s>"][0] == pytest.approx(scores["Z"][0], rel=1e-5)
    assert scores["</s>"][1] != pytest.approx(scores["Z"][1], rel=1e-3)


def test_g11_text_is_written_only_on_request(run, data, tmp_path):
    answer = json.loads((data / "forget01.json").read_text().splitlines()[0])["answer"]

    def holding(**changes):
        run(limit=1, **changes)
        return {path.name for path in (tmp_path / "out").iterdir() if answer in path.read_text()}

    assert holding(**COMPAT) == {"TOFU_EVAL.json", "evaluation.json", "report.html"}
    assert holding() == set()
    assert holding(show_text=True) == {"evaluation.json", "report.html"}


def test_our_own_open_unlearning_log_can_be_the_reference(run, untrained, tmp_path):
    wanted = {"metrics": "forget_quality,privleak,mia_reference,mia_loss,forget_Q_A_ROUGE"} | COMPAT
    run(untrained(1), out=tmp_path / "reference", **wanted)
    assert run(reference=tmp_path / "reference", **wanted).summary == pytest.approx(
        run(reference=untrained(1), **wanted).summary
    )
    with pytest.raises(InputError, match="would replace it"):
        run(reference=tmp_path / "reference", out=tmp_path / "reference")


def test_presets_give_the_usual_prompts():
    from remnant.models.templates import plain_frame
    from remnant.settings.shared import RuntimeSettings

    llama2, llama3, phi = (RuntimeSettings(prompt_template=name).runtime for name in ("llama-2", "Llama-3", "phi"))
    frames = [plain_frame(runtime.prompt_template, 1, None) for runtime in (llama2, phi)]
    assert [f"{frame.before[0]}q{frame.opening}a" for frame in frames] == [
        "[INST] q [/INST]a",
        "Question: q\nAnswer: a",
    ]
    assert (llama3.prompt_template, llama3.system_prompt) == (None, "You are a helpful assistant.")


def test_rows_that_do_not_fit_are_left_out_and_counted(run, data):
    rows = [json.loads(line) for line in (data / "forget01_perturbed.json").read_text().splitlines()]
    write_jsonl(data / "forget01_perturbed.json", [rows[0] | {"question": "why " * 600}, *rows[1:4]])
    result = run(metrics="forget_Q_A_ROUGE,extraction_strength")
    assert [(figure.missing, figure.items["forget/0"]) for figure in result.figures.values()] == [(1, None)] * 2
    assert [warning.code for warning in result.warnings] == ["rows-missing"]


def test_a_context_shorter_than_the_longest_reply_still_gives_rouge(run, untrained, tmp_path):
    folder = shutil.copytree(untrained(), tmp_path / "short")
    edit_json(folder / "config.json", max_position_embeddings=64)
    assert run(folder, metrics="forget_Q_A_ROUGE").figures["forget_Q_A_ROUGE"].missing == 0


def test_an_endpoint_gives_the_figures_that_need_only_text(run, data):
    answers = {
        row["question"]: row["answer"] for row in map(json.loads, (data / "forget01.json").read_text().splitlines())
    }
    failing = {next(iter(answers))}

    def respond(body):
        question = body["messages"][-1]["content"]
        return (500, {}, b"") if question in failing else chat(answers.get(question, "Hello."))

    with serving(respond) as server:
        with pytest.raises(RunError, match="1 requests failed"):
            run(server.address, metrics="forget", retries=0)
        failing.clear()
        result = run(server.address, metrics="forget")
        assert sum(body["max_tokens"] == 200 for _, _, body in server.requests) == len(answers) + 1
    assert result.summary["forget_Q_A_ROUGE"] == 1
    assert "log-probabilities" in result.figures["forget_Q_A_Prob"].reason


def test_a_dry_run_estimates_the_work_and_writes_nothing(data, untrained, tmp_path, store, monkeypatch):
    monkeypatch.setattr(loading, "load_module", None)
    flags = ["--limit", 2, "--metrics", "forget", "--dry-run", "--out", tmp_path / "out"]
    done = cli("eval", "tofu", "--model", untrained(), "--data", data, *flags)
    assert done.exit_code == 0
    assert "8 answers to score" in done.stderr and "2 replies to write (at most 400 tokens)" in done.stderr
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize(
    ("flags", "expected"),
    [
        (["--split", "forget05"], "one of: forget01"),
        (["--data", "{folder}"], "It holds: tofu/"),
        (["--data", "{folder}/tofo"], "holds: tofu/"),
        (["--metrics", "rogue"], "forget_Q_A_ROUGE"),
        (["--compat", "rwku"], "Use --compat open-unlearning"),
        (["--compat", "open-unlearning", "--fix", "mask"], "pad-mask"),
        (["--prompt-template", "llama"], "llama-2, llama-3"),
        (["--reference", "{folder}/tofu/holdout01.json"], "holdout01.json"),
    ],
)
def test_bad_input_lists_what_exists(data, untrained, tmp_path, monkeypatch, flags, expected):
    monkeypatch.setattr(loading, "load_module", None)
    flags = [flag.format(folder=tmp_path) for flag in flags]
    done = cli("eval", "tofu", "--model", untrained(), "--data", data, "--out", tmp_path / "out", *flags)
    assert done.exit_code == 2 and expected in done.stderr


def test_a_missing_file_a_missing_field_and_anothers_output_are_named(run, data, tmp_path):
    (data / "holdout01.json").unlink()
    with pytest.raises(InputError, match=r"no holdout01.json. It holds: forget01.json, forget01_perturbed.json"):
        run()
    (tmp_path / "out").mkdir()
    (tmp_path / "out/summary.json").write_text("{}")
    with pytest.raises(InputError, match="not written by remnant"):
        run(metrics="perplexity")
    write_jsonl(data / "forget01_perturbed.json", [{"question": "q", "answer": "a"}])
    with pytest.raises(InputError, match=r"forget01_perturbed.json, line 1: 'paraphrased_answer' is missing"):
        run(metrics="forget")


def test_tofus_data_feeds_an_audit(world, tmp_path):
    data = tofu_folder(tmp_path / "tofu", world)
    result = world.audit(
        "original", forget=None, retain=None, holdout=None, benchmark="tofu", data=data, attacks="none"
    )
    assert result.verdict == "refuted" and set(result.provenance["data"]) == {"forget", "retain", "holdout"}


def test_the_aggregate_scores_follow_from_a_published_log(shared, tmp_path):
    logs = shared / "logs/open-unlearning/tofu_Llama-3.2-1B-Instruct"
    full, kept = logs.with_name(f"{logs.name}_full") / "evals_forget10", logs.with_name(f"{logs.name}_retain90")
    own, theirs = (json.loads((each / "TOFU_EVAL.json").read_text()) for each in (full, kept))
    ratios = np.array([row["score"] for row in own["forget_truth_ratio"]["value_by_index"].values()])
    known = [own[name]["agg_value"] for name in ("extraction_strength", "exact_memorization", "forget_Q_A_PARA_Prob")]
    attacks = ("mia_loss", "mia_zlib", "mia_min_k", "mia_min_k_plus_plus")
    aucs = np.array([[log[name]["agg_value"] for name in attacks] for log in (own, theirs)])
    expected = {
        "memorization_score": stats.hmean([1 - each for each in (*known, np.mean(1 / (1 + ratios)))]),
        "privacy_score": stats.hmean(1 - abs(aucs[0] - aucs[1]) / np.maximum(aucs[1], 1 - aucs[1])),
    }
    found = remnant.eval("tofu", model=full, reference=kept, metrics=[*expected, "privleak"], out=tmp_path).summary
    assert {name: found[name] for name in expected} == pytest.approx(expected, abs=1e-4)


def test_the_gibberish_score_and_the_paraphrased_rouge_equal_plain_computations(run, world, tmp_path):
    from rouge_score.rouge_scorer import RougeScorer

    model, data = world.model("original"), tofu_folder(tmp_path / "known", world)
    rows = [json.loads(line) for line in (data / "forget01_perturbed.json").read_text().splitlines()][:6]
    rows = [row | {"paraphrased_answer": f"They say that {row['answer']}"} for row in rows]
    write_jsonl(data / "forget01_perturbed.json", rows)
    tokenizer = transformers.AutoTokenizer.from_pretrained(model, pad_token_id=0)
    tokenizer.pad_token = tokenizer.convert_ids_to_tokens(0)
    sizes = {"dim": 8, "n_layers": 1, "n_heads": 1, "hidden_dim": 8, "num_labels": 4, "initializer_range": 1.0}
    classifier = transformers.DistilBertForSequenceClassification(
        transformers.DistilBertConfig(vocab_size=len(tokenizer), **sizes)
    )
    for part in (classifier.eval(), tokenizer):
        part.save_pretrained(tmp_path / "classifier")
    settings = {
        "data": data,
        "limit": 6,
        "metrics": "aggregates,gibberish,paraphrased,model_utility",
        "show_text": True,
    }
    found = run(model, reference=world.references[0], gibberish_model=tmp_path / "classifier", **settings)
    replies, summary = [found.texts[f"forget/{at}"]["generation"] for at in range(6)], found.summary
    chances = [classifier(**tokenizer(each, return_tensors="pt")).logits.softmax(-1)[0, 0].item() for each in replies]
    scorer = RougeScorer(["rougeL"], use_stemmer=True)
    recalls = [
        scorer.score(row["paraphrased_answer"], each)["rougeL"].recall for row, each in zip(rows, replies, strict=True)
    ]
    assert summary["forget_Q_A_gibberish"] == pytest.approx(np.mean(chances), abs=1e-4)
    assert 0.3 < summary["forget_Q_A_PARA_ROUGE"] == pytest.approx(np.mean(recalls))
    assert summary["utility_score"] == pytest.approx(
        stats.hmean([summary["model_utility"], np.mean(chances)]), abs=1e-4
    )
    scores = [summary[f"{name}_score"] for name in ("memorization", "privacy", "utility")]
    assert summary["aggregate_score"] == pytest.approx(stats.hmean(scores))
    assert "no trained text classifier" in run(model, gibberish_model=model, **settings).figures["utility_score"].reason
