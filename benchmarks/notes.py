"""How many people a scan finds through their free text alone, and how many it accuses whom the model never saw.

python benchmarks/notes.py runs/notes [--locale de_DE] [--seed 1] [--epochs 4] [--model EleutherAI/pythia-14m]

The model is fine-tuned by examples/train.py on case notes, which state no value of the table. The scan is given the
notes of as many more people, which were not trained on. It runs with the base model, with a holdout, and with neither.
"""

import argparse
import json
import subprocess
import sys
from collections import Counter
from pathlib import Path

import remnant
from remnant.research.synthetic.members import members

HELD_OUT = 20


def write(file, group):
    file.write_text("".join(json.dumps(note) + "\n" for her in group for note in her.notes))
    return file


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--locale", default="en_GB")
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--epochs", type=int, default=4)
    parser.add_argument("--people", type=int, default=100)
    parser.add_argument("--model", default="EleutherAI/pythia-14m")
    options = parser.parse_args()
    folder, count = options.folder, options.people
    folder.mkdir(parents=True, exist_ok=True)
    everyone = members(2 * count + HELD_OUT, options.locale, options.seed)
    groups = {"trained": everyone[:count], "unseen": everyone[count:-HELD_OUT], "holdout": everyone[-HELD_OUT:]}
    trained, unseen, holdout = (write(folder / f"{name}.jsonl", group) for name, group in groups.items())
    if not (model := folder / "model").joinpath("config.json").exists():
        flags = {"base": options.model, "data": trained, "out": model, "epochs": options.epochs, "seed": options.seed}
        script = Path(__file__).parents[1] / "examples" / "train.py"
        subprocess.run([sys.executable, script, *(f"--{name}={value}" for name, value in flags.items())], check=True)
    table = [{name: her.row[name] for name in ("customer_id", "name")} for her in everyone[:-HELD_OUT]]
    for name, control in {"base": {"base": options.model}, "holdout": {"holdout": holdout}, "neither": {}}.items():
        scan = remnant.scan(model, people=table, data=[trained, unseen], out=folder / name, **control)
        statuses = [each.status for each in scan.subjects]
        print(f"with {name}: trained {dict(Counter(statuses[:count]))}; unseen {dict(Counter(statuses[count:]))}")


if __name__ == "__main__":
    main()
