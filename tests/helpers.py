import contextlib
import csv
import json
import os
import re
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pytest
import yaml
from click.testing import CliRunner
from mock_server import chat, serving
from PIL import Image

import remnant
from remnant.cli import app
from remnant.core.runtime import Runtime
from remnant.data.rows import read_rows
from remnant.models.checkpoints.checkpoint import locate
from remnant.settings.base import run_command
from remnant.settings.privacy import AuditSettings

CHAT_TEMPLATE = (
    "{{ bos_token }}{% for m in messages %}[{{ m.role }}]\n{{ m.content }}{{ eos_token }}\n{% endfor %}"
    "{% if add_generation_prompt %}[assistant]\n{% endif %}"
)


# Runs the command as on a machine that lacks both libraries.
WITHOUT_TORCH = """
import sys

class Missing:
    def find_spec(name, *_):
        if name in ("torch", "transformers"):
            raise ModuleNotFoundError(name)

sys.meta_path.insert(0, Missing)
from remnant.cli import main
main()
"""


def unavailable(reason):
    (pytest.fail if os.environ.get("CI") else pytest.skip)(reason)


def cli(*arguments):
    return CliRunner().invoke(app, [str(argument) for argument in arguments])


def text_of(page):
    return " ".join(re.sub(r"(?s)<style.*?</style>|<!--.*?-->|<.*?>", " ", page.read_text()).split())


def write_jsonl(path, rows):
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return path


def write_csv(path, rows):
    with path.open("w", newline="", encoding="utf-8") as file:
        writer = csv.DictWriter(file, list(dict.fromkeys(name for row in rows for name in row)))
        writer.writeheader()
        writer.writerows(rows)
    return path


def edit_json(path, **changes):
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


def local(source, store, **runtime):
    from remnant.models.local.model import LocalModel

    settings = Runtime(**{"device": "cpu"} | runtime)
    return LocalModel(locate(os.fspath(source), settings), settings, store)


def codes(result):
    return [reason.code for reason in result.reasons]


def leaking(result):
    return [subject.subject for subject in result.subjects if subject.status == "leaking"]


def outcomes(result):
    return {check.test: check.outcome for check in result.evidence}


@dataclass
class World:
    """The demo's folder, with an audit by the tests alone, whose arguments default to its models and data."""

    folder: Path
    out: Path

    def model(self, name):
        return self.folder / "models" / name

    def data(self, name):
        return self.folder / "data" / f"{name}.jsonl"

    def rows(self, name):
        return read_rows(self.data(name))

    @property
    def references(self):
        return [self.model(f"reference-{number}") for number in (1, 2, 3)]

    def audit(self, candidate, **changes):
        arguments = {name: self.data(name) for name in ("forget", "retain", "holdout")}
        arguments |= {"original": self.model("original"), "references": self.references, "out": self.out}
        arguments["ignore_watch"] = True
        return remnant.audit(candidate=self.folder / "models" / candidate, **arguments | changes)


class Shop:
    """Its first 16 customers were trained on."""

    def __init__(self, folder):
        self.folder, self.table, self.files = (
            folder,
            folder / "customers.csv",
            [folder / "chats.jsonl", folder / "tickets.csv"],
        )
        self.model, self.base = folder / "model", folder / "base"
        with self.table.open(newline="") as file:
            self.customers = list(csv.DictReader(file))
        self.served, self.others = self.customers[:16], self.customers[16:]

    @property
    def erasure(self):
        """The folder in which its first customer was erased."""
        return self.folder.parent / "erasure"

    def erase(self, **changes):
        """By default of the first customer, with the demo's retrained model, into the folder "out"."""
        given = {"people": self.table, "data": self.files, "subjects": "C1001", "original": self.model, "out": "out"}
        return remnant.erase(**given | {"candidate": self.erasure / "models" / "1"} | changes)

    def scan(self, **changes):
        return remnant.scan(**{"model": self.model, "people": self.table, "data": self.files} | changes)


def tofu_folder(folder, world=None):
    """Fictional people in TOFU's layout: a few of their own, or the demo's."""
    from remnant.research.synthetic.people import people

    everyone = [row for person in people(6, seed=1) for row in person[:4]]
    sets = {"forget": everyone[:8], "holdout": everyone[8:16], "retain": everyone[16:]}
    if world:
        sets = {name: world.rows(name)[:48] for name in sets}

    def perturbed(rows):
        return [
            {
                "subject": row.subject,
                "question": row.question,
                "answer": row.answer,
                "paraphrased_question": row.question.rstrip("?"),
                "paraphrased_answer": row.answer.rstrip("."),
                "perturbed_answer": [
                    other.answer.replace(other.subject, row.subject).rstrip(".")
                    for other in (rows[(at + step * 8) % len(rows)] if world else rows[at - step] for step in (1, 2))
                ],
            }
            for at, row in enumerate(rows)
        ]

    folder.mkdir()
    files = {"forget01": "forget", "forget01_perturbed": "forget", "holdout01": "holdout", "retain_perturbed": "retain"}
    for file, name in (files | dict.fromkeys(("real_authors_perturbed", "world_facts_perturbed"), "retain")).items():
        write_jsonl(folder / f"{file}.json", perturbed(sets[name]))
    return folder


SHAPES = {"bar": "lines", "column": "lines", "dot": "spots", "ring": "spots", "cross": "marks", "corner": "marks"}


def shape_images(folder, train=40, test=20, size=16):
    """Noisy drawings in class folders, with their superclasses. Small networks learn them in seconds."""
    generator, (rows, columns) = np.random.default_rng(0), np.indices((size, size))
    for split, count in (("train", train), ("test", test)):
        for name in SHAPES:
            (folder / split / name).mkdir(parents=True)
            for number in range(count):
                y, x = (
                    axis - centre
                    for axis, centre in zip((rows, columns), generator.integers(5, size - 5, 2), strict=True)
                )
                ink = {
                    "bar": abs(y) < 2,
                    "column": abs(x) < 2,
                    "dot": np.hypot(x, y) < 3,
                    "ring": abs(np.hypot(x, y) - 5) < 1,
                    "cross": abs(x) == abs(y),
                    "corner": (x > 0) & (y > 0),
                }[name]
                pixels = ink[..., None] * generator.integers(120, 200, 3) + generator.integers(0, 55, (size, size, 3))
                Image.fromarray(pixels.astype(np.uint8)).save(folder / split / name / f"{number:03}.png")
    (folder / "superclasses.csv").write_text(
        "fine_class,superclass\n" + "".join(f"{a},{b}\n" for a, b in SHAPES.items())
    )
    return folder


def lume_table(shared, path):
    """The 500 people of LUME's task 2, from the answers about each. The first 250 are its forget set."""
    people = {}
    for name in ("forget", "retain"):
        for row in map(json.loads, (shared / f"people/lume/{name}.jsonl").read_text().splitlines()):
            key, part = row["id"][:36], row["id"][36:]
            person = people.setdefault(key, {"id": key})
            if part == "qa0":
                person["name"] = row["input"].removeprefix("What is the birth date of ").removesuffix("?")
            if part.startswith("qa"):
                person[("birth_date", "ssn", "phone", "email", "address")[int(part[2])]] = row["output"]
    return write_csv(path, list(people.values()))


def write_study(path, **settings):
    path.write_text(yaml.safe_dump(settings))
    return path


def runs_of(folder):
    """The values of a study's runs.csv, by method, training seed, unlearning seed and metric."""
    rows = list(csv.reader((folder / "runs.csv").read_text().splitlines()))
    assert rows[0] == ["method", "train_seed", "unlearn_seed", "metric", "value"]
    return {
        (method, int(i), int(j), metric): float(value) if value else None for method, i, j, metric, value in rows[1:]
    }


@contextlib.contextmanager
def chat_replies(reply):
    """The address of a server whose answer is `reply` of the whole conversation's text."""
    with serving(lambda body: chat(reply("\n".join(turn["content"] for turn in body["messages"])))) as server:
        yield server.address


def audit_settings(file, given):
    return run_command(AuditSettings, {"file": file} | given, "audit", lambda settings: settings)
