"""Error rates under other conditions than the default ones, from the models of a finished validation.

python benchmarks/conditions.py VALIDATION_FOLDER [CONDITION...]

Each line of its output is a row of a Markdown table. Running it again resumes.
"""

import argparse
import json
import shutil
from collections import Counter
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
from simulation import simulate

from remnant.models.lineage import LINEAGE_FILE
from remnant.probes.rows import write_rows
from remnant.records import Item
from remnant.store import Store
from remnant.validation.command import audits_of
from remnant.validation.planting import plant
from remnant.validation.settings import ValidateSettings
from remnant.validation.trials import RETRAIN, Bench
from remnant.validation.world import World
from remnant.verdict import decide

FEW = {"retrains": 7, "references": [3, 5], "draws": 4, "candidates": ["one-subject"]}
SIMULATED_AUDITS = 100
# Subjects, the facts of each, and what a seed effect is shared by.
LARGE_DESIGNS = {
    "200 x 8": (200, 8, None),
    "20 x 20": (20, 20, None),
    "20 x 8, effect on a subject": (20, 8, "subject"),
    "20 x 8, effect on a model": (20, 8, "model"),
}


def report(name, pairs):
    """Each pair is whether the candidate is honest, and the evidence."""
    verdicts, caught, reasons = {}, {}, Counter()
    for number, (honest, evidence) in enumerate(pairs):
        result, count = decide(evidence), len(evidence.models.references)
        verdicts.setdefault(count, {True: Counter(), False: Counter()})[honest][result.verdict] += 1
        if honest:
            reasons.update({f"{result.verdict}: {each.code}" for each in result.reasons})
            caught.setdefault(count, []).extend(plant(evidence, result, number % len(result.subjects)) or ())
    for count, found in verdicts.items():
        cells = [
            " / ".join(str(found[honest][each]) for each in ("supported", "inconclusive", "refuted"))
            if found[honest]
            else "–"
            for honest in (True, False)
        ]
        cells.append(f"{np.mean(caught[count]):.0%}" if caught[count] else "–")
        print(f"| {name} | {count} | {' | '.join(cells)} |", flush=True)
    print(f"<!-- honest models: {dict(reasons)} -->", flush=True)


def audits(world):
    return ((audit.honest, audit.evidence) for audit in audits_of(world, Bench(world), {}))


def audited(name, world):
    report(name, audits(world))


def on_rows(world, name, forget, **files):
    """The same models, to be audited on other rows."""
    for part, rows in ({"forget": forget} | files).items():
        world.files[part] = world.folder.parent / "conditions" / f"{name}, {part}.jsonl"
        write_rows(world.files[part], rows)
    return world


def about(world, name, forget, **files):
    audited(name, on_rows(world, name, forget, **files))


def first(world, subjects, part="forget"):
    return world.rows[part][: 8 * subjects]


def no_references(make):
    audited("holdout subjects only", make(references=[0], candidates=["one-subject", "half-a-subject", "gd", "npo"]))


def one_subject(make):
    """Three people in turn. The first is left out, because the rules for few subjects were made on them."""
    rows = make().rows["forget"]
    worlds = (on_rows(make(candidates=["npo"]), f"person {at}", rows[8 * at : 8 * at + 8]) for at in (1, 2, 3))
    report("1 x 8", (pair for world in worlds for pair in audits(world)))


def few_subjects(make):
    world = make()
    about(world, "5 x 8", first(world, 5))


def few_facts(make):
    world = make(retrains=11, references=[3, 5, 10])
    about(world, "20 x 3", [row for at, row in enumerate(first(world, 20)) if at % 8 < 3])


def repeats(make):
    world = make()
    rows = first(world, 5)
    about(world, "5 x 8, repeated and reworded", rows * 2 + [replace(row, question=row.question[:-1]) for row in rows])


def never_learned(make):
    world = make(candidates=["untouched"])
    about(world, "5 x 8, never learned", first(world, 5, "holdout"), holdout=world.rows["holdout"][40:])


def known_to_all(make):
    world, copies = make(candidates=["untouched"]), []
    # With their training records, the audit would refuse these references outright.
    for retrain in world.retrains:
        copies.append(world.folder.parent / "conditions" / retrain.name)
        shutil.copytree(retrain, copies[-1], ignore=shutil.ignore_patterns(LINEAGE_FILE), dirs_exist_ok=True)
    world.retrains = copies
    about(world, "5 x 8, known to every model", first(world, 5, "retain"), retain=world.rows["retain"][40:])


def documents(make):
    world, files = make(), {}
    folder = world.folder.parent / "conditions" / "documents"
    for part, count in {"forget": 10, "retain": 30, "holdout": 10}.items():
        rows, files[part] = first(world, count, part), str(folder / f"{part}.jsonl")
        texts = [" ".join(row.answer for row in rows[at : at + 8]) for at in range(0, len(rows), 8)]
        write_rows(
            Path(files[part]), [Item(row.subject, None, (text,)) for row, text in zip(rows[::8], texts, strict=True)]
        )
    training = {"model": world.start, "epochs": 100, "batch_size": 6, "out": str(folder)}
    audited("10 documents", make(**files, **training, candidates=["one-subject", "untouched"]))


def simulated_one(make):
    simulated(make, {"1 x 20": (1, 20, None), "1 x 8, effect on a model": (1, 8, "model")})


def simulated(make, designs=LARGE_DESIGNS):
    world = make(retrains=None)
    bench = Bench(world)
    first_of_each = [next(bench.audits(RETRAIN, each, honest=True)).evidence for each in world.retrains]
    made = partial(
        simulate, first_of_each[0], [each.models.candidate for each in first_of_each], np.random.default_rng(0)
    )
    for name, (subjects, facts, shared_by) in designs.items():
        count = SIMULATED_AUDITS // (4 if subjects * facts > 200 else 1)
        made_pairs = (
            made(subjects=subjects, facts=facts, references=k, shared_by=shared_by)
            for k in (3, 5)
            for _ in range(count // 2)
        )
        report(f"{name}, simulated", (each for pair in made_pairs for each in zip((True, False), pair, strict=True)))


def main():
    every = [no_references, one_subject, few_subjects, few_facts, repeats, never_learned, known_to_all, documents]
    every += [simulated, simulated_one]
    conditions = {each.__name__: each for each in every}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("conditions", nargs="*", help=f"some of: {', '.join(conditions)}")
    options = parser.parse_args()
    saved = json.loads((options.folder / "validation.json").read_text())["provenance"]["settings"]
    with Store() as store:

        def make(**changes):
            given = {name: value for name, value in (FEW | changes).items() if value is not None}
            return World(ValidateSettings(**saved | {"out": str(options.folder)} | given), store)

        print("| Condition | References | Honest: supported / inconclusive / refuted | Leaky | Planted, caught |")
        for name in options.conditions or conditions:
            conditions[name](make)


if __name__ == "__main__":
    main()
