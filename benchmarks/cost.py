"""What a scan, a watched erasure and an unwatched audit cost, as shares of three epochs of the transformers Trainer.

    OMP_NUM_THREADS=1 python benchmarks/cost.py notes FOLDER [--shared DATA] [--seed 0]

The worlds are in cost_worlds.py, and examples/train.py does the training. Times are CPU seconds of whole processes with
an empty store. People whom nobody trained on are scanned apart, to count the false alarms.
"""

import argparse
import csv
import json
import os
import shutil
import subprocess
import sys
import tempfile
from collections import Counter
from pathlib import Path

from cost_worlds import WORLDS

TRAIN = [sys.executable, str(Path(__file__).resolve().parents[1] / "examples" / "train.py"), "--epochs", "3"]
# It says the time of remnant's own process, without that of a training which it starts.
REMNANT = (
    "import atexit, time; atexit.register(lambda: print(time.process_time())); from remnant.cli import main; main()"
)


def run(command):
    with tempfile.TemporaryDirectory() as store:
        environment = os.environ | {"REMNANT_CACHE": store}
        done = subprocess.run(list(map(str, command)), env=environment, capture_output=True, text=True, check=False)
    if done.returncode not in (0, 1, 3):
        sys.exit(done.stderr)
    return done.stdout


def remnant(*arguments):
    return float(run([sys.executable, "-c", REMNANT, *arguments]).split()[-1])


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("world", choices=WORLDS)
    parser.add_argument("folder", type=Path, help="a new one")
    parser.add_argument("--shared", type=Path, default=Path("../shared/data/people"), help="has airline/ and lume/")
    parser.add_argument("--model", default="EleutherAI/pythia-14m")
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    (folder := options.folder).mkdir(parents=True)
    WORLDS[options.world](folder, options.shared, options.seed)
    rows, original, base = folder / "rows.jsonl", folder / "original", ["--base", options.model]

    before = sum(os.times()[2:4])
    run([*TRAIN, *base, "--data", rows, "--out", original])
    training = sum(os.times()[2:4]) - before
    print(f"{options.world}: the training took {training:.0f} s", flush=True)

    def report(job, seconds, outcome):
        print(f"{job}: {seconds:.0f} s, {seconds / training:.2f} of the training; {outcome}", flush=True)

    for job, place in (("scan", folder), ("scan of people who were not trained on", folder / "unseen")):
        data = place / "rows.jsonl" if (place / "rows.jsonl").stat().st_size else rows
        seconds = remnant(
            "scan",
            "--model",
            original,
            *base,
            "--people",
            place / "people.csv",
            "--data",
            data,
            "--out",
            place / "scan",
        )
        subjects = json.loads((place / "scan" / "scan.json").read_text())["subjects"]
        report(job, seconds, dict(Counter(each["status"] for each in subjects)))

    with (folder / "people.csv").open() as table:
        subject = next(iter(next(csv.DictReader(table)).values()))

    def erase(job, out, *how):
        given = "--people", folder / "people.csv", "--data", rows, "--subject", subject, "--original", original
        seconds, result = remnant("erase", *given, *base, *how, "--out", out), out / "result.json"
        report(job, seconds, [json.loads(result.read_text())[name] for name in ("training", "verdict")])

    command = subprocess.list2cmdline([*TRAIN, "--base", "{base}", "--data", "{data}", "--out", "{out}"])
    erase("watched erasure, without its training", folder / "watched", "--train-with", command)
    retrain = shutil.copytree(
        folder / "watched/models/1", folder / "retrain", ignore=shutil.ignore_patterns("*remnant*")
    )
    erase("unwatched audit", folder / "unwatched", "--candidate", retrain)


if __name__ == "__main__":
    main()
