"""Does a split of many shards use its workers, in memory that does not grow with the rows?

    python benchmarks/splitting.py [--rows 10000000] [--shard 50000]

Short notes lie in shards that are compressed with zstd. One in ten names one of 10,000 people, of whom 100 are erased.
A twentieth of the rows is split by one worker and by two, and then all of them by two. Run it on an idle machine.
"""

import argparse
import csv
import json
import random
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import psutil
from mentions import person

from remnant.core.text import packing

PEOPLE, ERASED = 10_000, 100
NOTES = ("The parcel is late again", "Refund sent for the lamp", "She asked about opening hours", "Password was reset")


def write(folder, rows, size):
    """Returns how many rows name someone who is erased."""
    table, draw, hers = [person(number) for number in range(PEOPLE)], random.Random(0), 0
    with (folder / "people.csv").open("w", newline="") as file:
        writer = csv.DictWriter(file, table[0])
        writer.writeheader()
        writer.writerows(table)
    (folder / "requests.txt").write_text("\n".join(each["customer_id"] for each in table[:ERASED]))
    (folder / "notes").mkdir()
    for start in range(0, rows, size):
        lines = []
        for row in range(start, min(rows, start + size)):
            who = None if row % 10 else draw.randrange(PEOPLE)
            hers += who is not None and who < ERASED
            ending = f"order {row % 9973}" if who is None else f"write to {table[who]['email']}"
            lines.append(json.dumps({"text": f"{draw.choice(NOTES)}, {ending}."}) + "\n")
        shard = folder / "notes" / f"{start // size:04}.jsonl.zst"
        with shard.open("wb") as file, packing(file, shard) as out:
            out.write("".join(lines).encode())
    return hers


def split(folder, workers):
    """Its wall seconds, and the most memory that any one of its processes held."""
    command = [sys.executable, "-m", "remnant", "split", "notes", "--people", "people.csv"]
    command += ["--requests", "requests.txt", "--workers", str(workers), "--out", f"out-{workers}"]
    started, peak = time.perf_counter(), 0
    process = psutil.Popen(command, cwd=folder, stderr=subprocess.DEVNULL)
    while process.poll() is None:
        with suppress(psutil.Error):
            peak = max(peak, *(each.memory_info().rss for each in (process, *process.children())))
        time.sleep(0.2)
    assert process.returncode == 0
    return time.perf_counter() - started, peak >> 20


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--rows", type=int, default=10_000_000)
    parser.add_argument("--shard", type=int, default=50_000)
    options = parser.parse_args()
    for rows, counts in ((options.rows // 20, (1, 2)), (options.rows, (2,))):
        with tempfile.TemporaryDirectory() as name:
            hers = write(folder := Path(name), rows, options.shard)
            for workers in counts:
                seconds, megabytes = split(folder, workers)
                removed = len((folder / f"out-{workers}" / "forget.jsonl").read_bytes().splitlines())
                print(
                    f"{rows:,} rows, {workers} workers: {seconds:.1f} s, {megabytes} MiB, {removed} of {hers} removed"
                )


if __name__ == "__main__":
    main()
