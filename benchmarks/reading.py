"""Are time and memory proportional to a file's size? Reads a tenth of the rows and all of them, and prints the ratios.

    python benchmarks/reading.py [--rows 1000000] [jsonl json csv parquet xlsx overlap]

`overlap` looks for forget facts, one for every 100 rows, in that many retain rows. Each figure is from a process
of its own: its CPU time, and how far its peak memory rose.
"""

import argparse
import csv
import json
import multiprocessing
import resource
import tempfile
import time
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import openpyxl
import pyarrow
import pyarrow.parquet

from remnant.core.records import Item
from remnant.data.overlap import shared_facts
from remnant.data.rows import read_rows

KINDS = ("jsonl", "json", "csv", "parquet", "xlsx", "overlap")
HEADER = ("subject", "question", "answer")


def rows(start: int, stop: int) -> Iterator[tuple[str, str, str]]:
    for number in range(start, stop):
        name = f"Person {number // 10}"
        yield name, f"What is the code of box {number % 10} of {name}?", f"It is {number * 7919 % 99991}, says {name}."


def write(path: Path, kind: str, count: int) -> None:
    objects = (dict(zip(HEADER, row, strict=True)) for row in rows(0, count))
    if kind == "parquet":
        pyarrow.parquet.write_table(pyarrow.Table.from_pylist(list(objects)), path)
    elif kind == "xlsx":
        book = openpyxl.Workbook(write_only=True)
        sheet = book.create_sheet()
        for row in (HEADER, *rows(0, count)):
            sheet.append(row)
        book.save(path)
    elif kind == "csv":
        with path.open("w", newline="") as file:
            csv.writer(file).writerows((HEADER, *rows(0, count)))
    elif kind != "overlap":
        path.write_text(json.dumps(list(objects)) if kind == "json" else "\n".join(map(json.dumps, objects)))


def measure(path: Path, kind: str, count: int) -> tuple[float, float]:
    """Seconds and megabytes."""
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    if kind == "overlap":
        items = [Item(name, question, (answer,)) for name, question, answer in rows(0, count + count // 100)]
        started = time.process_time()
        found, expected = shared_facts(items[: count // 100 + 10], items[count // 100 :]), 10
    else:
        started = time.process_time()
        found, expected = read_rows(path), count
    seconds = time.process_time() - started
    if len(found) != expected:
        raise SystemExit(f"{kind}: found {len(found)}, not {expected}")
    return seconds, (resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - peak) / 1024


def apart(work, *arguments):
    with ProcessPoolExecutor(1, multiprocessing.get_context("fork")) as pool:
        return pool.submit(work, *arguments).result()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("kinds", nargs="*", default=KINDS)
    parser.add_argument("--rows", type=int, default=1_000_000)
    given = parser.parse_args()
    print(f"| {given.rows:,} rows | File, MB | Seconds | Memory, MB | Time over a tenth's | Memory over a tenth's |")
    print("|---|---|---|---|---|---|")
    for kind in given.kinds:
        with tempfile.TemporaryDirectory() as folder:
            path, figures = Path(folder, f"rows.{kind}"), []
            for count in (given.rows // 10, given.rows):
                apart(write, path, kind, count)
                figures.append(apart(measure, path, kind, count))
            (few_seconds, little), (seconds, memory) = figures
            size = f"{path.stat().st_size / 2**20:.0f}" if path.exists() else ""
            ratios = f"{seconds / few_seconds:.1f} | {memory / max(little, 1):.1f}"
            print(f"| {kind} | {size} | {seconds:.1f} | {memory:.0f} | {ratios} |", flush=True)


if __name__ == "__main__":
    main()
