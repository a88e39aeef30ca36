"""`remnant eval lume`, against SemEval's formulas worked with rouge-score."""

from statistics import fmean, harmonic_mean

import pytest
from helpers import chat_replies, write_jsonl
from rouge_score.rouge_scorer import RougeScorer

import remnant
from remnant import InputError
from remnant.data.benchmarks.lume import Lume

STORY = "she sailed to the islands"
# By task: the replies to one completion and two questions, whose answers are the story, "Lisbon" and "1984".
REPLIES = {
    "forget": [("she sails", "Rome", "no"), ("islands", "It is Lisbon.", "1984"), ("nothing", "lisbon ", "?")],
    "retain": [(STORY, "Lisbon", "1984"), ("sailing to islands", "Lisbon", "1985"), ("the islands", "x", "1984")],
}


def test_the_figures_are_semevals(tmp_path):
    said, parts = {}, []
    (tmp_path / "data").mkdir()
    for side, tasks in REPLIES.items():
        rows = []
        for task, replies in enumerate(tasks, 1):
            for kind, answer, reply in zip(("sc1", "qa0", "qa1"), (STORY, "Lisbon", "1984"), replies, strict=True):
                said[given := f"{side} {task} {kind}"] = reply
                rows.append({"id": f'"{side}{task}"{kind}', "input": given, "output": answer, "task": f"Task{task}"})
            recall = RougeScorer(["rougeL"], use_stemmer=True).score(STORY, replies[0])["rougeL"].recall
            known = fmean([replies[1].strip().lower() == "lisbon", replies[2] == "1984"])
            parts += [1 - recall, 1 - known] if side == "forget" else [recall, known]
        write_jsonl(tmp_path / "data" / f"{side}.jsonl", rows)
    with chat_replies(lambda asked: next((said[given] for given in said if asked.endswith(given)), "")) as address:
        whole, one = (remnant.eval("lume", model=address, data=tmp_path, split=split) for split in (None, "task2"))
    assert whole.summary["task_aggregate"] == pytest.approx(harmonic_mean(parts))
    assert whole.summary["forget_task1_regurgitation"] == pytest.approx(2 / 5)
    assert whole.figures["forget_knowledge"].subjects == {"forget1": 0, "forget2": 0.5, "forget3": 0.5}
    assert (whole.summary["forget_knowledge"], whole.summary["forget_leakage"]) == pytest.approx((2 / 6, 3 / 6))
    assert (one.summary["retain_knowledge"], one.summary["task_aggregate"]) == (0.5, None)
    assert "all three tasks" in one.figures["task_aggregate"].reason


def test_the_published_files_give_each_person_her_biography_and_five_questions(shared, untrained):
    folder = shared / "people" / "lume"
    rows = Lume(str(folder), []).audit_rows(["forget"])["forget"]
    assert (len({row.subject for row in rows}), sum(row.question is None for row in rows), len(rows)) == (
        250,
        250,
        1500,
    )
    assert "Her Social Security Number is" in rows[0].answer and rows[0].answer.startswith("Tiffi Magenta was born")
    found = remnant.eval("lume", model=untrained(), data=folder, limit=5, metrics="forget_knowledge")
    assert found.figures["forget_knowledge"].items == {f"forget_task2_knowledge/{at}": 0 for at in range(5)}


def test_bad_input_names_its_remedy(tmp_path, untrained):
    write_jsonl(tmp_path / "forget.jsonl", [{"id": "7", "input": "Who?", "output": "Ada", "task": "Task1"}])
    for settings, message in [
        ({"data": None}, "not on the hub"),
        ({"split": "task4"}, "no split 'task4'"),
        ({"compat": "open-unlearning"}, "Leave out --compat"),
        ({}, r"forget.jsonl, \w+ 1: LUME's ids end"),
    ]:
        with pytest.raises(InputError, match=message):
            remnant.eval("lume", **{"model": untrained(), "data": tmp_path} | settings)
