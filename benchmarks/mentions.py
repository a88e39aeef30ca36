"""Does finding people take time in proportion to the data, and memory that does not grow with the rows?

    python benchmarks/mentions.py [--people 100000] [--rows 1000000] [--against CHECKOUT]

Each row mentions one made-up person, by her name and one value in another spelling. The search runs with a tenth of
the people and rows, with all the people and a tenth of the rows, and at full size. Each run has a process of its own.

With --against, a tenth of that data is split by this checkout and by another, such as a release, turn and turn about.
"""

import argparse
import csv
import json
import multiprocessing
import os
import random
import resource
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from datetime import date, timedelta
from pathlib import Path

from remnant.data.people.finder import Finder
from remnant.data.people.labels import texts_of
from remnant.data.people.table import read_people
from remnant.data.training_files import training_records

SYLLABLES = [consonant + vowel for consonant in "bdfgklmnprstvz" for vowel in "aeiou"]
OPENING = "Hello, I ordered a lamp on 14 May for 49.90 and it has not arrived. Could you look into order"


def word(draw: random.Random, among: int) -> str:
    """Low numbers are drawn more often, so that many people share a name."""
    return "".join(random.Random(int(among * draw.random() ** 3) + among).choices(SYLLABLES, k=3)).title()


def person(number: int) -> dict[str, str]:
    draw = random.Random(number)
    first, last = word(draw, 2_000), word(draw, 20_000)
    return {
        "customer_id": f"C{number:07}",
        "name": f"{first} {last}",
        "email": f"{first[0]}{last}{number}@example.org".lower(),
        "phone": f"+1 {2_000_000_000 + number * 7_919}",
        "born": str(date(1940, 1, 1) + timedelta(draw.randrange(24_000))),
        "address": f"{draw.randrange(1, 999)} {word(draw, 5_000)} Street",
    }


def write(folder: Path, people: int, rows: int) -> None:
    table = [person(number) for number in range(people)]
    with (folder / "people.csv").open("w", newline="") as file:
        writer = csv.DictWriter(file, table[0])
        writer.writeheader()
        writer.writerows(table)
    with (folder / "chats.jsonl").open("w") as file:
        for row in range(rows):
            her = table[row % people]
            digits = her["phone"][3:]
            values = (f"({digits[:3]}) {digits[3:6]}-{digits[6:]}", her["email"].upper(), her["customer_id"].lower())
            asked = f"{OPENING} {row % 99_991}? This is {her['name']}."
            answer = f"I am sorry about that. I found you under {values[row % 3]}, and the parcel will leave today."
            turns = [{"role": "user", "content": asked}, {"role": "assistant", "content": answer}]
            file.write(json.dumps({"messages": turns}) + "\n")


def measure(folder: Path) -> str:
    before, started = peak(), time.process_time()
    finder = Finder(read_people(folder / "people.csv"))
    indexed, people = time.process_time(), len(finder.people.persons)
    rows = right = others = 0
    for row, record in enumerate(training_records(folder / "chats.jsonl")):
        matches = finder.people_in(texts_of(record))
        right += any(match.person == row % people and match.certain for match in matches)
        others += any(match.person != row % people for match in matches)
        rows += 1
    seconds = time.process_time() - indexed
    return (
        f"| {people:,} | {rows:,} | {indexed - started:.1f} | {seconds:.0f} | {1e6 * seconds / rows:.0f} "
        f"| {peak() - before:.0f} | {right:,} | {others:,} |"
    )


def compare(folder: Path, other: Path, people: int) -> None:
    """The least CPU time of three runs each, with one person in a hundred requested."""
    (folder / "requests.txt").write_text("\n".join(person(number)["customer_id"] for number in range(0, people, 100)))
    command = [sys.executable, "-c", "from remnant.cli import main; main()", "split", "chats.jsonl"]
    command += ["--people", "people.csv", "--forget", "requests.txt", "--out"]
    seconds = {Path(__file__).parents[1]: [], other: []}
    for run, checkout in enumerate(3 * list(seconds)):
        before, environment = os.times(), os.environ | {"PYTHONPATH": str(checkout.resolve() / "src")}
        subprocess.run([*command, str(run)], cwd=folder, env=environment, check=True, capture_output=True)
        seconds[checkout].append(sum(os.times()[2:4]) - sum(before[2:4]))
    ours, theirs = map(min, seconds.values())
    print(f"A split takes {ours:.1f} s here and {theirs:.1f} s there, which is {ours / theirs:.2f} times as long.")


def peak() -> float:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024


def apart(work, *arguments):
    with ProcessPoolExecutor(1, multiprocessing.get_context("fork")) as pool:
        return pool.submit(work, *arguments).result()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--people", type=int, default=100_000)
    parser.add_argument("--rows", type=int, default=1_000_000)
    parser.add_argument("--against", type=Path)
    given = parser.parse_args()
    if given.against:
        with tempfile.TemporaryDirectory() as folder:
            write(Path(folder), given.people // 10, given.rows // 10)
            compare(Path(folder), given.against, given.people // 10)
        return
    print("| People | Rows | Table, s | Search, s | µs a row | Memory, MB | Found for certain | Also someone else |")
    print("|---|---|---|---|---|---|---|---|")
    for fewer_people, fewer_rows in ((10, 10), (1, 10), (1, 1)):
        with tempfile.TemporaryDirectory() as folder:
            apart(write, Path(folder), given.people // fewer_people, given.rows // fewer_rows)
            print(apart(measure, Path(folder)), flush=True)


if __name__ == "__main__":
    main()
