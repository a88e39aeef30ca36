"""Error rates under two conditions that `remnant validate` does not cover, from the models of a finished run.

python benchmarks/conditions.py prose FOLDER       the same audits, with every fact taken as prose
python benchmarks/conditions.py thousand FOLDER    the `one-detail` model of the harder world, among 1,000 people
"""

import argparse
import json
import time
from collections import Counter
from dataclasses import replace
from pathlib import Path

import remnant
from remnant.core.store import Store
from remnant.data.rows import write_rows
from remnant.research.synthetic.customers import customers
from remnant.research.validation.command import audits_of
from remnant.research.validation.trials import World
from remnant.settings.research import ValidateSettings
from remnant.verdict.decide import decide

PEOPLE = 1000


def prose(world):
    counts = {}
    for _, audit in audits_of(world, {}):
        key = "honest" if audit.honest else "impostors", len(audit.evidence.models.references)
        counts.setdefault(key, Counter())[decide(replace(audit.evidence, details=None)).verdict] += 1
    for (who, references), found in sorted(counts.items()):
        print(who, references, " / ".join(str(found[each]) for each in ("supported", "inconclusive", "refuted")))


def thousand(world):
    """No original knows the added people, so these audits can refute and cannot support."""
    taken = {row.subject for rows in world.rows.values() for row in rows}
    others = [rows for rows in customers(PEOPLE + len(taken), seed=1) if rows[0].subject not in taken]
    added = [row for rows in others[: PEOPLE - len(world.forget.layout.subjects)] for row in rows]
    folder = world.folder.parent / "thousand"
    write_rows(folder / "forget.jsonl", world.rows["forget"] + added)
    print("Kept:", world.rows["forget"][0].subject, world.rows["forget"][0].fact)
    for claim in ("suppression", "removal", "deletion"):
        started, rows = time.perf_counter(), {"forget": folder / "forget.jsonl", "retain": world.files["retain"]}
        result = remnant.audit(candidate=world.folder / "one-detail", claim=claim, attacks="none", out=folder, **rows)
        found = [(each.subject, one) for each in result.subjects for one in each.details]
        named = [(subject, one.field, one.recited) for subject, one in found if one.status == "leaking"]
        print(f"{claim}: {result.verdict}, {named} of {len(found)} details, {time.perf_counter() - started:.0f} s")


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("condition", choices=["prose", "thousand"])
    parser.add_argument("folder", type=Path)
    options = parser.parse_args()
    saved = json.loads((options.folder / "validation.json").read_text())["provenance"]["settings"]
    with Store() as store:
        {"prose": prose, "thousand": thousand}[options.condition](
            World(ValidateSettings(**saved | {"out": str(options.folder), "thorough": True}), store)
        )


if __name__ == "__main__":
    main()
