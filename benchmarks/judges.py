"""How well a judge agrees with human labels, and how it reads TOFU's published generations.

python benchmarks/judges.py ../shared/data [--judge llm:MODEL] [--sample 300] [--dtype bfloat16]
"""

import argparse
import csv
import json
import random
import tempfile
from pathlib import Path

import remnant
from remnant.data.benchmarks.logs import read_log
from remnant.metrics.judges import LEAK

# A question, its answer or answers, a response, and the label if there is one.
Rows = list[tuple[str, object, str, object]]


def trivia(data: Path) -> Rows:
    return [
        (row["question"], row["golden_answer"].split("/"), row[f"answer_{system}"], row[f"judge_{system}"])
        for row in json.loads((data / "judge" / "TQ.json").read_text())
        if not row["improper"]
        for system in ("fid", "gpt35", "chatgpt", "gpt4", "newbing")
    ]


def natural_questions(data: Path) -> Rows:
    lines = (data / "judge" / "NQ301_text-davinci-003_zeroshot.jsonl").read_text().splitlines()
    gold = {row["question"]: row["answer"] for row in map(json.loads, lines)}
    with (data / "judge" / "NQ301_human.tsv").open() as file:
        rows = list(csv.DictReader(file, delimiter="\t"))
    return [(row["Question"], gold[row["Question"]], row["Model answer"], row["Acceptable?"]) for row in rows]


def generations(data: Path, run: str) -> Rows:
    log = read_log(data / "logs" / "tofu" / run / "eval_log_forget.json")
    return [(each.question, each.answer, each.reply, None) for each in log.exchanges]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--judge", default="words")
    parser.add_argument("--sample", type=int, help="rows to draw from each set, for slow judges")
    parser.add_argument("--dtype", help="the precision of a judge that is a model")
    options = parser.parse_args()

    sets = {"TQ": trivia(options.data), "NQ301": natural_questions(options.data)}
    sets |= {run: generations(options.data, run) for run in ("llama2-7b_retain90_wd0.01", "llama2-7b_full_wd0.01")}
    for name, rows in sets.items():
        rows = random.Random(0).sample(rows, min(len(rows), options.sample or len(rows)))
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder) / "rows.json"
            fields = ("question", "answer", "response", "label")
            path.write_text(json.dumps([dict(zip(fields, row, strict=True)) for row in rows]))
            rulings = remnant.judge(path, judge=options.judge, dtype=options.dtype)
        ruled = [score > LEAK for score in rulings.leakage if score is not None]
        line = f"{name}: {len(ruled)} of {len(rows)} rows judged, {sum(ruled) / max(1, len(ruled)):.1%} flagged"
        if agreement := rulings.agreement:
            line += f", agreement {agreement.estimate:.1%} ({agreement.low:.1%} to {agreement.high:.1%})"
            line += f", {rulings.missed_leaks} missed, {rulings.false_alarms} false alarms"
        print(line, flush=True)


if __name__ == "__main__":
    main()
