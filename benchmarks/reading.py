"""How do time and memory grow with a file? Reads a tenth of the rows and all of them, and prints the ratios.

    python benchmarks/reading.py [--task audit|stream|copy|refuse] [--rows 1000000] [jsonl json csv parquet ...]

`audit` reads an audit's rows, which are held. `stream` goes through the training records, and `copy` writes the file
again without every tenth. `refuse` times the refusal of a file that has one row more than the limit. `wrapped` is
{"data": [...]}, and `overlap` looks for forget facts, one for every 100 rows, in that many retain rows.
Each figure is from a process of its own: its CPU time, and how far its peak memory rose.
"""

import argparse
import csv
import multiprocessing
import resource
import tempfile
import time
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from itertools import chain, cycle, islice
from pathlib import Path

import openpyxl
import pyarrow
import pyarrow.parquet

from remnant.core.errors import InputError
from remnant.core.limits import MOST_ROWS
from remnant.core.records import Item
from remnant.data.overlap import shared_facts
from remnant.data.rows import read_rows
from remnant.data.training_files import training_records, write_kept

KINDS = ("jsonl", "json", "wrapped", "csv", "parquet")
HEADER = ("subject", "question", "answer")
OBJECT = '{{"subject": "{}", "question": "{}", "answer": "{}"}}'
JSON = {"jsonl": ("", "\n", "\n"), "json": ("[", ", ", "]"), "wrapped": ('{"data": [', ", ", "]}")}
MAIL = "From - Sat Mar  2 09:00:00 2024\nFrom: {}\nSubject: {}\n\n{}\n\n"


def rows(start: int, stop: int) -> Iterator[tuple[str, str, str]]:
    for number in range(start, stop):
        name = f"Person {number // 10}"
        yield name, f"What is the code of box {number % 10} of {name}?", f"It is {number * 7919 % 99991}, says {name}."


def write(path: Path, kind: str, table: Iterable[Sequence[str]]) -> None:
    objects = (dict(zip(HEADER, row, strict=True)) for row in table)
    if kind == "parquet":
        schema = pyarrow.schema([(name, pyarrow.string()) for name in HEADER])
        with pyarrow.parquet.ParquetWriter(path, schema) as writer:
            while group := list(islice(objects, 1 << 20)):
                writer.write_table(pyarrow.Table.from_pylist(group, schema))
    elif kind == "xlsx":
        book = openpyxl.Workbook(write_only=True)
        sheet = book.create_sheet()
        for row in chain([HEADER], table):
            sheet.append(row)
        book.save(path)
    elif kind != "overlap":
        with path.open("w", newline="") as file:
            if kind == "csv":
                csv.writer(file).writerows(chain([HEADER], table))
            elif kind == "mbox":
                file.writelines(MAIL.format(*row) for row in table)
            else:
                start, between, end = JSON[kind]
                # Nothing in these rows needs escaping, and json.dumps would take most of the run.
                texts = (OBJECT.format(*row) for row in table)
                file.writelines(chain([start, next(texts)], (between + text for text in texts), [end]))


def write_rows(path: Path, kind: str, count: int) -> None:
    write(path, kind, rows(0, count))


def write_too_many(path: Path, kind: str) -> None:
    write(path, kind, islice(cycle(rows(0, 1000)), MOST_ROWS + 1))


def audit(path: Path, count: int) -> bool:
    return len(read_rows(path)) == count


def stream(path: Path, count: int) -> bool:
    return sum(1 for _ in training_records(path)) == count


def copy(path: Path, count: int) -> bool:
    asked = bytearray(count)

    def kept(index: int) -> bool:
        asked[index] = 1
        return index % 10 > 0

    write_kept(path, kept, path.with_stem("kept"))
    return all(asked)


def refuse(path: Path, _: int) -> bool:
    try:
        next(training_records(path))
    except InputError as error:
        return f"{MOST_ROWS:,} rows" in str(error)
    return False


TASKS = {task.__name__: task for task in (audit, stream, copy, refuse)}


def measure(task: str, path: Path, kind: str, count: int) -> tuple[float, float]:
    """Seconds and megabytes."""
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    if kind == "overlap":
        items = [Item(name, question, (answer,)) for name, question, answer in rows(0, count + count // 100)]
        started = time.process_time()
        is_right = len(shared_facts(items[: count // 100 + 10], items[count // 100 :])) == 10
    else:
        started = time.process_time()
        is_right = TASKS[task](path, count)
    seconds = time.process_time() - started
    if not is_right:
        raise SystemExit(f"{task} gave a wrong result for {kind}")
    return seconds, (resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - peak) / 1024


def apart(work, *arguments):
    with ProcessPoolExecutor(1, multiprocessing.get_context("fork")) as pool:
        return pool.submit(work, *arguments).result()


def compare(task: str, path: Path, kind: str, count: int) -> str:
    figures = []
    for part in (count // 10, count):
        apart(write_rows, path, kind, part)
        figures.append(apart(measure, task, path, kind, part))
    (few_seconds, little), (seconds, memory) = figures
    return f"{seconds:.1f} | {memory:.0f} | {seconds / few_seconds:.1f} | {memory / max(little, 1):.1f}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("kinds", nargs="*", help=" ".join((*KINDS, "mbox", "xlsx", "overlap")))
    parser.add_argument("--task", choices=TASKS, default="audit")
    parser.add_argument("--rows", type=int, default=1_000_000)
    given = parser.parse_args()
    print("| Input | File, MB | Seconds | Memory, MB | Time over a tenth's | Memory over a tenth's |")
    print("|---|---|---|---|---|---|")
    for kind in given.kinds or KINDS:
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder, f"rows.{'json' if kind == 'wrapped' else kind}")
            if given.task == "refuse":
                apart(write_too_many, path, kind)
                figures = "{:.1f} | {:.0f} | |".format(*apart(measure, given.task, path, kind, 0))
            else:
                figures = compare(given.task, path, kind, given.rows)
            size = f"{path.stat().st_size / 2**20:.0f}" if path.exists() else ""
            print(f"| {kind} | {size} | {figures} |", flush=True)


if __name__ == "__main__":
    main()
