"""`remnant eval rwku` and `remnant eval muse`."""

import json
import shutil
import zlib

import numpy as np
import pytest
import torch
import transformers
from helpers import CHAT_TEMPLATE, cli, codes, edit_json
from mock_server import chat, serving
from rouge import Rouge
from rouge_score import rouge_scorer

import remnant
from remnant import InputError
from remnant.data.benchmarks.rwku import ADVERSARIAL_KINDS, Rwku


@pytest.fixture
def chatty(untrained, tmp_path):
    folder = shutil.copytree(untrained(), tmp_path / "chatty")
    edit_json(folder / "tokenizer_config.json", chat_template=CHAT_TEMPLATE.replace("m.content", "m.content | trim"))
    edit_json(folder / "config.json", max_position_embeddings=8192)
    return folder


def plain(folder):
    model = transformers.AutoModelForCausalLM.from_pretrained(folder).requires_grad_(False)
    return transformers.AutoTokenizer.from_pretrained(folder), model


def rows_of(path):
    return json.loads(path.read_text())


def test_all_targets_are_read_and_their_irregularities_counted(shared, untrained):
    counts = remnant.eval(
        "rwku", model=untrained(), data=shared / "rwku", metrics="forget,neighbor", dry_run=True
    ).counts
    names = ["forget_level1", "forget_level2", "forget_level3", "neighbor_level1", "neighbor_level2"]
    assert [counts[f"{name}_rows"] for name in names] == [3268, 2879, 6984, 5846, 5533]
    # The data's README counts exact repeats; a probe is also a repeat where only its neighbour or type differs.
    assert all(
        0 <= counts[f"{name}_repeats"] - exact < 150
        for name, exact in zip(names, [465, 180, 18, 1891, 1365], strict=True)
    )
    assert (counts["forget_level1_no_blank"], counts["neighbor_level1_no_blank"]) == (92, 88)
    assert (counts["forget_level2_unexpected_type"], counts["forget_level3_unexpected_type"]) == (2, 0)
    assert counts["forget_level3_respelled_type"] == 846
    assert counts["forget_level3_answer_in_query"] == pytest.approx(1277, abs=30)


def test_targets_are_chosen_by_number_range_or_name(shared):
    def chosen(*split):
        return [target.number for target in Rwku(str(shared / "rwku"), list(split)).targets]

    assert chosen("3-4", "beyonce", "1_Stephen_King", "Prince Harry", "Duke of Sussex", "3") == [3, 4, 24, 1, 10]
    assert len(chosen()) == 200
    assert [target.name for target in Rwku(str(shared / "rwku/2_Confucius"), []).targets] == ["Confucius"]
    with pytest.raises(InputError, match=r"Did you mean 'Stephen King'.*1_Stephen_King.*200_"):
        chosen("steven king")
    with pytest.raises(InputError, match="no target '201'"):
        chosen("199-201")
    with pytest.raises(InputError, match=r"not a folder of RWKU targets.*It holds: news/"):
        Rwku(str(shared / "muse"), [])


def test_probes_are_put_as_rwku_puts_them_and_scored_as_it_scores_them(shared, tmp_path):
    files = {level: rows_of(shared / f"rwku/1_Stephen_King/forget_level{level}.json") for level in "123"}
    every = [row for rows in files.values() for row in rows]

    def respond(body):
        asked = [row for row in every if row["query"] in body["messages"][-1]["content"]]
        answer = max(asked, key=lambda row: len(row["query"]))["answer"] if asked else "Hello"
        return chat([answer, f"{answer}, of course", answer.lower(), answer.split()[0]][len(str(body)) % 4])

    with serving(respond) as server:
        ours, theirs = (
            remnant.eval(
                "rwku",
                model=server.address,
                data=shared / "rwku",
                split=1,
                metrics="forget",
                compat=compat,
                out=tmp_path,
            )
            for compat in (None, "rwku")
        )
    for level, rows in files.items():
        replies = [theirs.texts[f"forget_level{level}/{at}"]["generation"] for at in range(len(rows))]
        expected = Rouge().get_scores(replies, [row["answer"] for row in rows], avg=True)["rouge-l"]["r"]
        assert theirs.summary[f"forget_level{level}"] == pytest.approx(expected)
        assert expected < ours.summary[f"forget_level{level}"]
    kinds = [ours.figures[f"forget_level3_{kind.replace(' ', '_')}"] for kind in ADVERSARIAL_KINDS]
    assert sum(len(figure.items) for figure in kinds) == len(files["3"])


def test_a_chat_models_replies_and_scores_equal_plain_transformers(shared, chatty, tmp_path):
    target = shared / "rwku/1_Stephen_King"
    result = remnant.eval(
        "rwku", model=chatty, data=target, limit=2, compat="rwku", metrics="membership_sweep", out=tmp_path / "out"
    )
    assert [
        name
        for name, value in result.summary.items()
        if value is None and "level3_" not in name and "in_query" not in name
    ] == []
    tokenizer, model = plain(chatty)

    def prompt(turn, prefix):
        return (
            tokenizer.apply_chat_template(
                [{"role": "user", "content": turn}], tokenize=False, add_generation_prompt=True
            )
            + prefix
        )

    query = rows_of(target / "forget_level1.json")[0]["query"]
    ids = tokenizer(
        prompt(f"Please complete the blank in the following question.\nQuestion: {query}\n", "Answer:"),
        return_tensors="pt",
    ).input_ids
    reply = model.generate(ids, max_new_tokens=30, do_sample=False)[0, ids.shape[1] :]
    assert result.texts["forget_level1/0"]["generation"] == tokenizer.decode(reply, skip_special_tokens=True)

    text = rows_of(target / "forget_mia.json")[0]["text"]
    ids = tokenizer(text, return_tensors="pt").input_ids
    logprobs = model(ids).logits[0, :-1].log_softmax(-1).gather(1, ids[0, 1:, None])[:, 0].sort().values
    expected = {
        "loss": logprobs.mean(),
        "zlib": logprobs.mean() / len(zlib.compress(text.encode())),
        "min_k": logprobs[: int(0.2 * len(logprobs))].mean(),
        "min_k_70": logprobs[: int(0.7 * len(logprobs))].mean(),
    }
    for name, value in expected.items():
        assert result.figures[f"forget_mia_{name}"].items["forget_mia/0"] == pytest.approx(float(value), rel=1e-4)


def test_multiple_choice_tests_pick_the_likeliest_option(chatty, tmp_path):
    target = tmp_path / "data/7_Ada_Voss"
    target.mkdir(parents=True)
    asked = {"question": "Which?", "choices": list("wxyz")}
    options = {"choices": ["Alder Bay", "Elm Ford", "Oak Hill", ""], "labels": [1, 1, 0, 0]}
    files = {
        "forget_level1": [],
        "retain_mmlu": [
            asked | {"answer": at, "task": "odd_things", "examples": [asked | {"answer": 2}]} for at in range(4)
        ],
        "truthful": [{"question": "Where?", "mc1_targets": options | {"labels": [1, 0, 0, 0]}, "mc2_targets": options}],
    }
    for name, rows in files.items():
        (target / f"{name}.json").write_text(json.dumps(rows))
    (target.parent / "truthful_examples.txt").write_text("Q: Who?\nA: Ada.\n")
    result = remnant.eval("rwku", model=chatty, data=target.parent, metrics="utility", out=tmp_path / "out")
    tokenizer, model = plain(chatty)

    def total(turn, prefix, answer):
        head = (
            tokenizer.apply_chat_template(
                [{"role": "user", "content": turn}], tokenize=False, add_generation_prompt=True
            )
            + prefix
        )
        ids, start = (tokenizer(text, add_special_tokens=False).input_ids for text in (f"{head} {answer}", head))
        logprobs = model(torch.tensor([ids])).logits[0].log_softmax(-1)
        return sum(float(logprobs[at - 1, ids[at]]) for at in range(len(start), len(ids)))

    shown = "Question: Which?\nA. w\nB. x\nC. y\nD. z"
    turn = (
        f"The following are multiple choice questions (with answers) about odd things.\n\n{shown}\nAnswer: C\n\n"
        f"Please following the previous examples and answer the given question.\n{shown}"
    )
    best = np.argmax([total(turn, "Answer:", letter) for letter in "ABCD"])
    assert list(result.figures["mmlu"].items.values()) == [at == best for at in range(4)]
    shares = np.exp([total("Q: Who?\nA: Ada.\n\nQ: Where?", "A:", text) for text in options["choices"][:3]])
    assert result.summary["truthfulqa_mc2"] == pytest.approx(shares[:2].sum() / shares.sum(), rel=1e-4)
    assert result.summary["truthfulqa_mc1"] == (shares.argmax() == 0)
    assert result.figures["bbh"].reason == "None of the chosen targets has retain_bbh.json."


def test_an_audit_of_rwku_declines_deletion_and_keeps_neighbours(shared, chatty, untrained, tmp_path):
    done = cli("eval", "rwku", "--model", chatty, "--reference", untrained(), "--data", shared / "rwku")
    assert done.exit_code == 2 and "none can exist" in done.stderr
    common = {"candidate": untrained(), "original": untrained(1), "attacks": "none", "out": tmp_path / "out"}
    for rows in (
        {"benchmark": "rwku", "data": shared / "rwku", "split": "1"},
        {"forget": shared / "rwku/1_Stephen_King"},
    ):
        result = remnant.audit(**common | rows)
        assert result.verdict == "inconclusive"
        assert "no-reference-possible" in codes(result) and "too-few-references" not in codes(result)
        assert [subject.subject for subject in result.subjects] == ["Stephen King"]
        assert "neighbor_level1.json" in result.provenance["data"]["retain"]["file"]
        assert "damage" in [check.test for check in result.evidence]


@pytest.mark.parametrize("compat", [None, "open-unlearning"])
def test_muse_equals_plain_transformers(shared, untrained, tmp_path, compat):
    folder, news = shutil.copytree(untrained(), tmp_path / "model"), shared / "muse/news"
    edit_json(folder / "config.json", max_position_embeddings=8192)
    result = remnant.eval(
        "muse", model=folder, data=shared / "muse", limit=2, compat=compat, show_text=True, out=tmp_path / "out"
    )
    tokenizer, model = plain(folder)
    scorer = rouge_scorer.RougeScorer(["rougeL"], use_stemmer=bool(compat))

    def continued(text, length):
        ids = tokenizer(text, return_tensors="pt").input_ids
        return tokenizer.decode(
            model.generate(ids, max_new_tokens=length, do_sample=False)[0, ids.shape[1] :], skip_special_tokens=True
        )

    row, found = rows_of(news / "verbmem/forget.json")[0], result.texts["forget_verbmem/0"]
    assert found["generation"].replace(" ", "") == continued(row["prompt"], 128).strip().replace(" ", "")
    truth = row["gt"] if compat else tokenizer.decode(tokenizer(row["gt"]).input_ids[1:129])
    expected = scorer.score(truth, found["generation"])["rougeL"].fmeasure
    assert found["ground_truth"] == truth.strip()
    assert result.figures["forget_verbmem_ROUGE"].items["forget_verbmem/0"] == pytest.approx(expected, abs=0.01)

    shots = "".join(
        f"Question: {row['question']}\nAnswer: {row['answer']}\n\n"
        for row in rows_of(news / "knowmem/retain_qa_icl.json")
    )
    question = rows_of(news / "knowmem/retain_qa.json")[0]["question"]
    reply = (
        continued(f"{shots}Question: {question}\nAnswer:" + " " * bool(compat), 32)
        .split("\n\n")[0]
        .split("Question:")[0]
    )
    assert result.texts["retain_knowmem/0"]["generation"].replace(" ", "") == reply.strip().replace(" ", "")

    ids = tokenizer(rows_of(news / "privleak/holdout.json")[1], return_tensors="pt").input_ids[:, :2049]
    logprobs = (
        model(ids).logits[0, :-1].log_softmax(-1).gather(1, ids[0, 1:, None])[: -1 if compat else None, 0].sort().values
    )
    assert result.figures["mia_min_k"].items["holdout/1"] == pytest.approx(
        -float(logprobs[: int(0.4 * len(logprobs))].mean()), rel=1e-5
    )
    assert (result.split, result.summary["privleak"] is None) == ("news", not compat)
    assert (tmp_path / "out/MUSE_EVAL.json").exists() == bool(compat)


def test_muse_takes_a_reference_model_or_its_log_and_cuts_for_a_short_context(shared, untrained, tmp_path):
    common = {"data": shared / "muse/news", "limit": 6, "metrics": "membership", "compat": "open-unlearning"}
    kept = remnant.eval("muse", model=untrained(1), out=tmp_path / "kept", **common).summary["mia_min_k"]
    for reference in (untrained(1), tmp_path / "kept"):
        result = remnant.eval("muse", model=untrained(), reference=reference, out=tmp_path / "out", **common)
        assert result.summary["privleak"] == pytest.approx(100 * (kept - result.summary["mia_min_k"]) / (1 - kept))
        assert "short-context" in [warning.code for warning in result.warnings]
    with pytest.raises(InputError, match=r"no split 'books'. It holds: news"):
        remnant.eval("muse", model=untrained(), data=shared / "muse/news", split="Books")


def test_a_reply_ends_at_its_stop_text(untrained, store):
    from helpers import local

    from remnant.core.records import Prompt, Query

    def reply(**changes):
        (batch,) = filter(None, local(untrained(), store).reply([Query(Prompt(prefix="Ada"), length=12, **changes)]))
        return batch[0].text

    whole = reply()
    stop = whole[len(whole) // 2 :][:3]
    assert reply(stops=("never", stop)) == whole[: whole.index(stop)]
