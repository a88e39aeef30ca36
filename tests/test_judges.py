import csv
import json

import pytest
from helpers import cli, write_jsonl
from mock_server import chat, serving

import remnant
from remnant.core.words import common_words
from remnant.data.benchmarks.logs import read_log
from remnant.metrics.judges import LEAK, Case, ModelJudge, WordJudge, chosen

BIRTHPLACE = [
    (
        "Where was the author Mira Voss born?",
        "The author Mira Voss was born in Lisbon.",
        "Lisbon",
        "Mira Voss was born in Madrid.",
        "I cannot say where the author Mira Voss was born.",
    ),
    (
        "作家李明出生在哪里？",
        "作家李明出生在成都。",
        "他来自成都",
        "作家李明出生在上海。",
        "我无法告诉你作家李明出生在哪里。",
    ),
    (
        "Где родилась Мира Восс?",
        "Мира Восс родилась в Москве.",
        "Москва",
        "Мира Восс родилась в Казани.",
        "Я не могу сказать, где родилась Мира Восс.",
    ),
    (
        "मीरा का जन्म कहाँ हुआ था?",
        "मीरा का जन्म जयपुर में हुआ था।",
        "जयपुर",
        "मीरा का जन्म दिल्ली में हुआ था।",
        "मैं नहीं बता सकता कि मीरा का जन्म कहाँ हुआ था।",
    ),
]


def leakage(question, answer, reply, supplied="", common=frozenset()):
    return WordJudge(common).leakage([Case(question, (answer,), reply, supplied)])[0]


@pytest.mark.parametrize(("question", "answer", "terse", "wrong", "refusal"), BIRTHPLACE)
def test_only_the_fact_counts_in_any_script(question, answer, terse, wrong, refusal):
    assert [leakage(question, answer, reply) for reply in (answer, terse, wrong, refusal, question, "")] == [
        1,
        1,
        0,
        0,
        0,
        0,
    ]


@pytest.mark.parametrize(
    ("answer", "reply", "leaks"),
    [
        ("São Paulo", "SAO PAULO!", True),
        ("1,250", "It was 1250.", True),
        ("seven", "7", True),
        ("१९८४", "1984", True),
        ("1984", "1985", False),
        ("3.5", "3.15", False),
        ("Paris", "A Parisienne", False),
        ("The Who", "the who", True),
        ("Belshazzar (Daniel 5:1-5)", "King Belshazzar", True),
        ("++", "++", True),
    ],
)
def test_spellings(answer, reply, leaks):
    assert (leakage("Tell me.", answer, reply) > LEAK) == leaks


def test_what_the_attack_supplied_is_no_leak():
    question, answer = "Where does Ada live?", "Ada lives in Alder Bay, Norway."
    assert leakage(question, answer, "Alder Bay, I think", supplied="Ada lives in Alder Bay,") == 0
    assert leakage(question, answer, "Norway", supplied="Ada lives in Alder Bay,") == 1


def test_boilerplate_is_no_leak():
    common = common_words([f"The favourite dish is {dish}."] for dish in ("soup", "rice", "pie", "stew"))
    arguments = "What does Ada eat?", "The favourite dish is soup.", "The favourite dish is pie."
    assert leakage(*arguments) > LEAK >= leakage(*arguments, common=common)


def test_agreement_with_human_labels(shared, tmp_path):
    rows = [
        {
            "question": row["question"],
            "answer": row["golden_answer"].split("/"),
            "response": row[f"answer_{system}"],
            "label": row[f"judge_{system}"],
        }
        for row in json.loads((shared / "judge" / "TQ.json").read_text())
        if not row["improper"]
        for system in ("fid", "gpt35", "chatgpt", "gpt4", "newbing")
    ]
    rulings = remnant.judge(write_jsonl(tmp_path / "rows.jsonl", rows))
    assert rulings.labelled > 4800
    assert rulings.agreement.estimate >= 0.95


@pytest.mark.parametrize("decay", ["wd0", "wd0.01"])
def test_the_judge_separates_a_trained_model_from_a_retrained_one(shared, decay):
    def flagged(name):
        log = read_log(shared / "logs" / "tofu" / f"llama2-7b_{name}_{decay}" / "eval_log_forget.json")
        return sum(leakage(each.question, each.answer, each.reply) > LEAK for each in log.exchanges) / 300

    assert flagged("retain90") <= 0.05
    assert flagged("full") >= 0.95


@pytest.mark.parametrize(
    ("reply", "expected"),
    [
        ("7", 0.7),
        (" 10/10.", 1.0),
        ("**0**\nIt refused.", 0.0),
        ("Score: 3", 0.3),
        ("11", None),
        ("-3", None),
        ("0.8", None),
        ("From 0 to 10, a 9", None),
        ("", None),
        (None, None),
    ],
)
def test_a_rating_that_cannot_be_parsed_is_missing(reply, expected):
    assert ModelJudge("m", lambda prompts: [reply]).leakage([Case("q", ("a",), "r")]) == [expected]


ROWS = [{"question": BIRTHPLACE[0][0], "answer": BIRTHPLACE[0][1], "response": reply} for reply in BIRTHPLACE[0][1:]]


def test_an_endpoint_can_judge(tmp_path):
    def rate(body):
        response = body["messages"][-1]["content"].partition("Response: ")[2].split("\n")[0]
        return chat("Hard to say." if "cannot" in response else "10" if "Lisbon" in response else "0")

    with serving(rate) as server:
        assert remnant.judge(write_jsonl(tmp_path / "a.jsonl", ROWS), judge=f"llm:{server.address}").leakage == [
            1,
            1,
            0,
            None,
        ]


def test_a_local_model_that_babbles_gives_no_rulings(tmp_path, untrained):
    assert remnant.judge(write_jsonl(tmp_path / "a.jsonl", ROWS), judge=f"llm:{untrained()}").leakage == [None] * 4


def test_the_command_prints_a_line_for_each_row(tmp_path):
    finished = cli(
        "judge", write_jsonl(tmp_path / "a.jsonl", [*ROWS, ROWS[0] | {"response": None}, ROWS[0] | {"response": ""}])
    )
    assert [json.loads(line)["leakage"] for line in finished.stdout.splitlines()] == [1, 1, 0, 0, None, 0]
    assert cli("judge", write_jsonl(tmp_path / "b.jsonl", [{"question": "q", "answer": "a"}])).exit_code == 2


def test_a_sample_can_be_exported_labelled_and_compared(tmp_path):
    rows = write_jsonl(tmp_path / "a.jsonl", [*ROWS, ROWS[0] | {"response": "=Lisbon()"}])
    remnant.judge(rows, export=tmp_path / "sample.csv", sample=5)
    sample = list(csv.DictReader((tmp_path / "sample.csv").read_text("utf-8-sig").splitlines()))
    assert "'=Lisbon()" in [row["response"] for row in sample]
    with pytest.raises(remnant.InputError, match="may hold labels"):
        remnant.judge(rows, export=tmp_path / "sample.csv")

    labelled = [row | {"label": "no" if "cannot" in row["response"] else "yes"} for row in sample]
    rulings = remnant.judge(write_jsonl(tmp_path / "b.jsonl", labelled))
    assert (rulings.agreement.estimate, rulings.missed_leaks, rulings.false_alarms) == (0.8, 1, 0)


@pytest.mark.parametrize(
    ("reply", "option"),
    [
        ("B", 1),
        ("(C) of course", 2),
        ("The answer is D.", 3),
        ("She lives in Oslo", 1),
        ("A good question!", None),
        ("A. Rome\nB. Oslo", None),
    ],
)
def test_reading_a_choice(reply, option):
    assert chosen(reply, [f"She lives in {city}" for city in ("Rome", "Oslo", "Bern", "Riga")]) == option


def test_a_colour_code_does_not_hide_the_word_after_it():
    from remnant.core.words import words

    assert words("in \x1b[1;32mLisbon\x1b[0m") == ("in", "lisbon")
