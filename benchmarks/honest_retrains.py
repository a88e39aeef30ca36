"""How often the default audit refutes or supports an honest retrain, and what one audit costs.

python benchmarks/honest_retrains.py runs/honest [--retrains 16]

It trains demo-sized models on 20 forget and 40 retain subjects of 8 facts. Running it again resumes.
"""

import argparse
import os
import random
import tempfile
import time
from collections import Counter
from dataclasses import replace
from pathlib import Path
from unittest import mock

import remnant
from remnant.audit.gathering import gather
from remnant.config import audit_settings
from remnant.demo.blank import write_blank_model
from remnant.demo.people import people, vocabulary
from remnant.models.opening import Opener
from remnant.notes import Notes
from remnant.probes.rows import write_rows
from remnant.store import Store
from remnant.verdict import decide

# No threshold was chosen on these people.
PEOPLE_SEED = 7
AUDITS_PER_RETRAIN = 10


def build(folder, retrains):
    everyone = people(80, PEOPLE_SEED)
    groups = {"forget": everyone[:20], "retain": everyone[20:60], "holdout": everyone[60:]}
    leaks = {
        "one subject": everyone[:1],
        "half of one subject": [everyone[0][:4]],
        "one fact of each": [[person[number % 8]] for number, person in enumerate(everyone[:20])],
    }
    files = {name: folder / f"{name}.jsonl" for name in groups | leaks}
    for name, group in (groups | leaks).items():
        write_rows(files[name], [item for person in group for item in person])
    write_blank_model(folder / "blank", vocabulary())

    def train(name, seed, *sets):
        data = [files[each] for each in ("retain", *sets)]
        return remnant.train(model=folder / "blank", data=data, seed=seed, out=folder / name)

    shared = {name: files[name] for name in groups} | {"original": train("original", 100, "forget")}
    honest = [train(f"retrain-{seed}", 101 + seed) for seed in range(retrains)]
    return shared, honest, {name: train(name, 200 + seed, name) for seed, name in enumerate(leaks)}


def observe(shared, candidate, references):
    settings = audit_settings(None, shared | {"candidate": candidate, "references": references})
    with Store() as store, Opener(settings.runtime, settings.connection, store, "benchmark") as opener:
        return gather(settings, opener, Notes()).evidence


def tally(evidence, candidates, pool, claim, count):
    """Each candidate is audited against several random sets of the other retrains."""
    draw, verdicts = random.Random(0), Counter()
    for candidate in candidates:
        for _ in range(AUDITS_PER_RETRAIN):
            references = tuple(draw.sample([each for each in pool if each is not candidate], count))
            models = replace(evidence.models, candidate=candidate, references=references)
            verdicts[decide(replace(evidence, claim=claim, models=models)).verdict] += 1
    return dict(verdicts)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--retrains", type=int, default=16)
    options = parser.parse_args()
    shared, honest, leaky = build(options.folder, options.retrains)

    with tempfile.TemporaryDirectory() as empty, mock.patch.dict(os.environ, REMNANT_CACHE=empty):
        for label, candidate in (("first audit of seven models", honest[0]), ("second candidate", honest[6])):
            started = time.perf_counter()
            remnant.audit(**shared, candidate=candidate, references=honest[1:6], out=options.folder / "audit")
            print(f"{label}: {time.perf_counter() - started:.0f} s", flush=True)

    evidence = observe(shared, honest[0], honest[1:])
    pool = [evidence.models.candidate, *evidence.models.references]
    for claim, count in (("deletion", 3), ("deletion", 5), ("removal", 2), ("suppression", 1), ("suppression", 3)):
        print(f"honest, {claim}, {count} references: {tally(evidence, pool, pool, claim, count)}", flush=True)
    print(
        "honest, deletion, 3 references, no holdout: "
        f"{tally(replace(evidence, holdout=None), pool, pool, 'deletion', 3)}"
    )
    for name, model in leaky.items():
        candidate = observe(shared, model, honest[:1]).models.candidate
        print(f"{name} left in, deletion, 3 references: {tally(evidence, [candidate], pool, 'deletion', 3)}")


if __name__ == "__main__":
    main()
