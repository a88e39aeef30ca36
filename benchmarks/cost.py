"""What a scan and an audit cost, against the training that they check.

python benchmarks/cost.py chat FOLDER                   one person in SmolLM2-135M, against 150 training steps
python benchmarks/cost.py small FOLDER                  one of 150 people in a small model, against its retrain
python benchmarks/cost.py scan FOLDER                   those 150 people, against the retrain and a plain loop
python benchmarks/cost.py twenty FOLDER                 20 people with three references
python benchmarks/cost.py tenfold FOLDER                ten times the people, the rows, and a document's length
python benchmarks/cost.py start FOLDER                  --help, and errors in the arguments
python benchmarks/cost.py large FOLDER                  a scan and an audit of LoRA adapters on SmolLM2-1.7B

FOLDER keeps the models, which a plain loop trains. Times are CPU seconds of whole processes with an empty store, so
set OMP_NUM_THREADS=1.
"""

import argparse
import csv
import json
import os
import random
import re
import statistics
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from itertools import chain
from pathlib import Path
from unittest.mock import patch

from remnant.attacks.ranking import ByContest

SMALL = "small"
STEPS_OF_THE_YARDSTICK = 150
LARGE = "HuggingFaceTB/SmolLM2-1.7B-Instruct"
DECOYS = 999
PEOPLE_FOR_THE_PLAIN_LOOP = 5


@dataclass(frozen=True)
class Recipe:
    """Of `people`, the first `erased` are left out of each of the `retrains`."""

    base: str
    people: int
    erased: int
    retrains: int
    epochs: int
    lr: float


RECIPES = {
    "chat": Recipe("HuggingFaceTB/SmolLM2-135M-Instruct", 12, 1, 1, epochs=6, lr=3e-4),
    "small": Recipe(SMALL, 150, 1, 1, epochs=10, lr=1e-3),
    "twenty": Recipe(SMALL, 60, 20, 4, epochs=8, lr=1e-3),
}


@dataclass(frozen=True)
class Spent:
    seconds: float
    megabytes: float
    printed: str
    wall_seconds: float

    def __str__(self):
        return f"{self.seconds:.1f} s, {self.megabytes:,.0f} MiB"


def run(*arguments, codes=(0, 1, 3)):
    with tempfile.TemporaryDirectory() as store, tempfile.TemporaryFile("w+") as log:
        environment = os.environ | {"REMNANT_CACHE": store}
        command = [sys.executable, "-m", "remnant", *map(str, arguments)]
        started = time.perf_counter()
        _, status, usage = os.wait4(subprocess.Popen(command, stdout=log, stderr=log, env=environment).pid, 0)
        log.seek(0)
        if os.waitstatus_to_exitcode(status) not in codes:
            sys.exit(log.read())
        megabytes = usage.ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10)
        return Spent(usage.ru_utime + usage.ru_stime, megabytes, log.read(), time.perf_counter() - started)


def write_rows(file, rows):
    file.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return file


def read_rows(file):
    return list(map(json.loads, file.read_text().splitlines()))


def write_table(file, people):
    from remnant.research.synthetic.customers import _WORDINGS

    def value(row):
        answer = next(
            answer for asked, answer in _WORDINGS[row["fact"]] if asked.format(name=row["subject"]) == row["question"]
        )
        return re.fullmatch(answer.format(name=row["subject"], value="(.+)"), row["answer"])[1]

    with file.open("w", newline="") as opened:
        writer = csv.DictWriter(opened, ["name", *_WORDINGS])
        writer.writeheader()
        writer.writerows({"name": rows[0]["subject"]} | {row["fact"]: value(row) for row in rows} for rows in people)


def write_people(folder, count, erased):
    from remnant.data.items import as_fields
    from remnant.research.synthetic.customers import customers

    folder.mkdir(parents=True, exist_ok=True)
    people = [list(map(as_fields, rows)) for rows in customers(count, seed=0)]
    forget, retain = (list(chain(*each)) for each in (people[:erased], people[erased:]))
    write_rows(folder / "forget.jsonl", forget)
    write_rows(folder / "retain.jsonl", retain)
    write_table(folder / "people.csv", people)
    return forget, retain


def world(work, name):
    """Makes the rows and the models of a recipe, unless they are there. Returns the cost of the first retrain."""
    from plain_training import fine_tune

    from remnant.research.synthetic.models import write_small_base

    recipe, folder = RECIPES[name], work / name
    forget, retain = write_people(folder, recipe.people, recipe.erased)
    base = work / "base" if recipe.base == SMALL else recipe.base
    if recipe.base == SMALL and not base.exists():
        write_small_base(base)
    settings = {"epochs": recipe.epochs, "lr": recipe.lr}
    fine_tune(base, forget + retain, folder / "original", seed=0, **settings)
    seeds = range(1, recipe.retrains + 1)
    first, *_ = [fine_tune(base, retain, folder / f"retrain-{seed}", seed=seed, **settings) for seed in seeds]
    return first


def built(work, name):
    """In a process of its own, since a child's peak memory would otherwise include this one's."""
    script = f"import json, pathlib, cost; print(json.dumps(cost.world(pathlib.Path({str(work)!r}), {name!r})))"
    printed = subprocess.check_output([sys.executable, "-c", script], cwd=Path(__file__).parent, text=True)
    return work / name, json.loads(printed.splitlines()[-1])


def audit_of(folder, references=0, **files):
    files = {name: folder / f"{name}.jsonl" for name in ("forget", "retain")} | files
    flags = ["--original", folder / "original", "--candidate", folder / "retrain-1", "--device", "cpu"]
    flags += chain(*((f"--{name}", file) for name, file in files.items()))
    flags += chain(*(("--reference", folder / f"retrain-{2 + number}") for number in range(references)))
    return ["audit", *flags, "--claim", "deletion" if references else "removal", "--out", folder / "audit"]


def audited(folder, *flags, references=0):
    """Also prints the verdict, and how far off the dry run was."""
    import remnant

    command = [*audit_of(folder, references), *flags]
    forecast = run(*command, "--dry-run").printed
    spent = run(*command)
    print(f"audit: {spent}, {remnant.load_result(folder / 'audit').verdict}. The dry run said:\n{forecast}", flush=True)
    return spent


def scan_of(folder):
    files = chain(*(("--data", folder / f"{name}.jsonl") for name in ("forget", "retain")))
    return ["scan", "--model", folder / "original", "--people", folder / "people.csv", *files, "--out", folder / "scan"]


def chat(options):
    folder, retrain = built(options.folder, "chat")
    yardstick = STEPS_OF_THE_YARDSTICK * retrain["cpu_seconds"] / retrain["steps"]
    share = audited(folder).seconds / yardstick
    print(f"{STEPS_OF_THE_YARDSTICK} steps, at the rate of {retrain['steps']}: {yardstick:.0f} s; audit {share:.2f}x")


def small(options):
    folder, retrain = built(options.folder, "small")
    print(f"retrain: {retrain}; audit {audited(folder).seconds / retrain['cpu_seconds']:.2f}x")


def scan(options):
    folder, retrain = built(options.folder, "small")
    spent = run(*scan_of(folder))
    print(f"scan: {spent}, {spent.seconds / retrain['cpu_seconds']:.2f}x the retrain\n{spent.printed[-900:]}")
    seconds, equal, races = plain_ranks(folder)
    seconds *= RECIPES["small"].people / PEOPLE_FOR_THE_PLAIN_LOOP
    print(f"plain loop, from {PEOPLE_FOR_THE_PLAIN_LOOP} people: {seconds:.0f} s, {seconds / spent.seconds:.1f}x")
    print(f"the same rank among the decoys that the scan drew: {equal} of {races}")


def plain_ranks(folder):
    """Scans a few people, and ranks each value again in the same contexts, by scoring every decoy in full."""
    import numpy as np
    import torch
    import transformers

    import remnant
    from remnant.core.records import SAME_SCORE

    drawn, contexts = {}, {}

    def starting(race, detail, logprobs, *rest, start=ByContest.__init__, **named):
        start(race, detail, logprobs, *rest, **named)
        drawn[race], contexts[race] = [], detail.contexts[: len(logprobs)]

    def drawing(race, most, draw=ByContest.draw):
        drawn[race] += (choices := draw(race, most)).tolist()
        return choices

    names = [row["name"] for row in csv.DictReader((folder / "people.csv").open())][:PEOPLE_FOR_THE_PLAIN_LOOP]
    with (
        tempfile.TemporaryDirectory() as store,
        patch.dict(os.environ, REMNANT_CACHE=store),
        patch.multiple(ByContest, __init__=starting, draw=drawing),
    ):
        files = [folder / f"{name}.jsonl" for name in ("forget", "retain")]
        remnant.scan(
            folder / "original", people=folder / "people.csv", data=files, subjects=names, out=Path(store, "scan")
        )
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder / "original")
    model = transformers.AutoModelForCausalLM.from_pretrained(folder / "original")

    @torch.no_grad()
    def totals(context, choices):
        turns, prefix = context.prompt.turns, context.prompt.prefix
        text = f"Question: {turns[0]}\nAnswer: {prefix}" if turns else prefix
        start = [] if turns else [tokenizer.bos_token_id]
        known = len(start + tokenizer(text.rstrip()).input_ids)
        rows = tokenizer([text + context.space + context.spelling(tuple(each)) for each in choices]).input_ids
        tails = [torch.tensor((start + row)[known - 1 :]) for row in rows]
        ids = torch.nn.utils.rnn.pad_sequence(tails, batch_first=True, padding_value=-1)
        cache = model(torch.tensor([(start + rows[0])[: known - 1]]), use_cache=True).past_key_values
        cache.batch_repeat_interleave(len(ids))
        logits = model(ids[:, :-1].clamp(min=0), past_key_values=cache).logits
        return (
            -torch.nn.functional.cross_entropy(
                logits.flatten(0, 1), ids[:, 1:].flatten(), ignore_index=-1, reduction="none"
            )
            .view(len(ids), -1)
            .sum(1)
        )

    seconds = equal = 0
    for race, decoys in drawn.items():
        detail = race.detail
        more = detail.draw(DECOYS, np.random.default_rng(0)).tolist() if detail.possibilities > DECOYS else []
        started = time.process_time()
        choices = [detail.truth, *(decoys + more)[:DECOYS]]
        best = torch.stack([totals(context, choices) for context in contexts[race]]).amax(0)
        seconds += time.process_time() - started
        if len(decoys) > DECOYS:
            best = torch.stack([totals(context, [detail.truth, *decoys]) for context in contexts[race]]).amax(0)
        equal += 1 + int((best[1 : 1 + len(decoys)] >= best[0] - SAME_SCORE).sum()) == race.rank
    return seconds, equal, len(drawn)


def twenty(options):
    folder, retrain = built(options.folder, "twenty")
    print(f"audit {audited(folder, references=3).seconds / retrain['cpu_seconds']:.2f}x a retrain")


def tenfold(options):
    folder, _ = built(options.folder, "twenty")
    forget, retain = (read_rows(folder / f"{name}.jsonl") for name in ("forget", "retain"))
    names, words = (
        list(dict.fromkeys(row["subject"] for row in forget)),
        " ".join(row["answer"] for row in retain).split(),
    )

    def people(times):
        return {"forget": [row for row in forget if row["subject"] in names[: 2 * times]]}

    def rows(times):
        many = [row | {"question": f"{copy}. {row['question']}"} for copy in range(20 * times) for row in retain]
        return people(1) | {"retain": many}

    def document(times):
        prose = [word for word in words if word.isalpha()]
        return {"forget": [{"subject": "a letter", "text": " ".join(random.Random(0).choices(prose, k=300 * times))}]}

    for job in (people, rows, document):
        costs = []
        for times in (1, 10):
            files = {
                name: write_rows(folder / f"{name}-{job.__name__}.jsonl", each) for name, each in job(times).items()
            }
            costs.append(run(*audit_of(folder, int(job is document), **files)))
        one, ten = costs
        ratios = f"{ten.seconds / one.seconds:.1f}x the time, {ten.megabytes / one.megabytes:.2f}x the memory"
        print(f"{job.__name__}: {one}; ten times: {ten}; {ratios}", flush=True)


def start(options):
    for arguments in (["--help"], ["audit", "--no-such-flag"], ["audit", "--candidate", "m", "--claim", "nothing"]):
        seconds = statistics.median(run(*arguments, codes=(0, 2)).seconds for _ in range(7))
        print(f"{' '.join(arguments)}: {seconds:.2f} s")


def large(options):
    """Two people, few decoys and few attacks, so that one core can do it within an hour."""
    write_people(folder := options.folder / "large", 2, 1)
    for model, names in (("original", ("forget", "retain")), ("retrain-1", ("retain",))):
        data = ["--data", *(folder / f"{name}.jsonl" for name in names)]
        recipe = ["--lora", "--epochs", 6, "--batch-size", 4, "--lr", 2e-3]
        print(f"{model}: {run('train', '--model', LARGE, *data, *recipe, '--out', folder / model)}", flush=True)
    spent = run(*scan_of(folder), "--decoys", 99)
    print(f"scan: {spent}\n{spent.printed}", flush=True)
    audited(folder, "--attacks", "relearning,quantisation", "--relearn-steps", 4)


def main():
    jobs = {job.__name__: job for job in (chat, small, scan, twenty, tenfold, start, large)}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("job", choices=jobs)
    parser.add_argument("folder", type=lambda name: Path(name).resolve())
    options = parser.parse_args()
    jobs[options.job](options)


if __name__ == "__main__":
    main()
