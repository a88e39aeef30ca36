"""The demo's first part: what a privacy engineer does with a table of customers, chats, tickets and a model."""

import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from remnant.core import progress
from remnant.core.results.audit import Result
from remnant.privacy.erasing.command import erase
from remnant.privacy.scan.command import scan
from remnant.research.synthetic.base_models import write_blank_model
from remnant.research.synthetic.company import company
from remnant.settings.privacy import EraseSettings
from remnant.settings.shared import RuntimeSettings
from remnant.training.command import train

_SERVED, _OTHERS = 16, 8
# Enough to name each customer, and quicker than the default.
_DECOYS = 399


def scan_and_erase(folder: Path, stale: Path, out: Path, settings: Mapping[str, Any]) -> tuple[Result, Result]:
    """The erasure with a faulty pipeline, and the sound one. Of the `settings`, each command gets those that it has."""
    shop = company(_SERVED, _OTHERS, seed=0)
    table, files = shop.write(folder)
    write_blank_model(folder / "base", shop.vocabulary())
    progress.note(f"Training a shop's model on the chats and tickets of {_SERVED} of its {_SERVED + _OTHERS} customers")
    model = train(model=folder / "base", data=files, out=folder / "model", device="cpu", overwrite=True)

    def those_of(kind: type[RuntimeSettings]) -> dict[str, Any]:
        return {name: value for name, value in settings.items() if name in kind.model_fields}

    progress.note("Scanning it")
    scan(model, people=table, data=files, decoys=_DECOYS, out=folder / "scan", **those_of(RuntimeSettings))
    customer = shop.customers[0]
    progress.note(f"{customer['name']} asks to be erased")
    request: dict[str, Any] = {"people": table, "data": files, "subjects": customer["name"], "original": model}
    request |= those_of(EraseSettings)
    # The chats are the retained ones, but the tickets are those from before the erasure.
    data = ["--data", f"{{data_dir}}/{files[0].name}", str(files[1])]
    pipeline = [sys.executable, "-m", "remnant", "train", "--model", str(folder / "base"), *data, "--out", "{out}"]
    return erase(**request, train_with=pipeline, out=stale), erase(**request, out=out)
