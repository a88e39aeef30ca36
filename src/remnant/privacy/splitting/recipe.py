"""The commands that train an original and its references on a split, and the audit that uses them."""

import yaml

from remnant.settings.files import CONFIG_VERSION

_SCRIPT = """\
#!/bin/sh
# Written by remnant split (recipe version 1). Run it again to resume.
#
# MODEL is where training starts: a folder or hub id that has seen none of this data.
# Flags after it go to every run. A reference must be trained as the original was, but for its data and seed.
set -eu
if [ $# -eq 0 ]; then
  echo "Usage: sh $0 MODEL [flags of remnant train]" >&2
  exit 2
fi
model=$1
shift
here=$(dirname -- "$0")

"""


def recipe(original: str | None, *, has_holdout: bool, references: int) -> dict[str, str]:
    """The text of recipe.sh and audit.yaml. Their paths are relative to their own folder, so that it can be moved."""
    folders = [f"models/reference-{seed}" for seed in range(1, references + 1)]
    runs = [] if original else [_train(("forget", "retain"), 0, "models/original")]
    runs += [_train(("retain",), seed, folder) for seed, folder in enumerate(folders, 1)]
    settings = {"version": CONFIG_VERSION, "original": str(original or "models/original"), "references": folders}
    settings |= {name: f"{name}.jsonl" for name in ("forget", "retain", "holdout")[: 2 + has_holdout]}
    return {
        "recipe.sh": _SCRIPT + "".join(runs),
        "audit.yaml": "# Run recipe.sh, then: remnant audit audit.yaml --candidate MODEL\n"
        + yaml.safe_dump(settings, sort_keys=False),
    }


def _train(sets: tuple[str, ...], seed: int, folder: str) -> str:
    data = " ".join(f'"$here/{name}.jsonl"' for name in sets)
    return f'remnant train "$@" --model "$model" --data {data} --seed {seed} --out "$here/{folder}"\n'
