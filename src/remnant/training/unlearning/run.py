"""One unlearning run: what it records, and the model that it leaves."""

import shutil
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

from remnant.core import progress
from remnant.core.errors import Diverged
from remnant.core.hashing import digest
from remnant.core.own_code import running
from remnant.core.records import Item
from remnant.models.local.model import LocalModel
from remnant.training.fitting import encode_rows
from remnant.training.process_group import ProcessGroup
from remnant.training.record import already_made, lineage, model_hash, rows_hash, write_record
from remnant.training.trainable import memory_advice
from remnant.training.unlearning.altpo import altpo
from remnant.training.unlearning.descent import Edited, Job, descend, sampled
from remnant.training.unlearning.losses import forget_examples
from remnant.training.unlearning.procedure import own_procedure
from remnant.training.unlearning.recipe import Recipe
from remnant.training.unlearning.repselect import repselect
from remnant.training.unlearning.undo import undo
from remnant.training.workspace import Workspace, check_output

_TRACKED_ROWS = 128
# The methods that are more than gradient steps on the user's rows.
_PROCEDURES: dict[str, Callable[[Job], Edited]] = {"altpo": altpo, "undo": undo, "repselect": repselect}


def run(start: LocalModel, recipe: Recipe, rows: Mapping[str, Sequence[Item]], out: Path, group: ProcessGroup) -> None:
    settings, store, first = recipe.settings, start.store, recipe.teacher or recipe
    examples = forget_examples(rows["forget"], start.encoder, first)
    kept = encode_rows(rows["retain"], start.encoder) if recipe.reads_retain else []
    tracked = {
        name: start.encode([item.request for item in sampled(items, _TRACKED_ROWS, settings.seed)])
        for name, items in rows.items()
        if items
    }
    recorded = recipe.recorded | {
        "dtype": start.dtype,
        "start": start.source,
        "start_hash": model_hash(start.checkpoint, start.weights_hash),
        **{f"{name}_hash": rows_hash(items, store) for name, items in rows.items()},
    }
    # A user's own function can read files, which its hash does not cover. So --overwrite runs it again.
    if not (recipe.code and settings.overwrite) and already_made(out, recorded, start.runtime, store):
        progress.note("{} is already unlearned with this recipe.", out)
        return
    check_output(out, overwrite=settings.overwrite)

    workspace = Workspace(out, digest(recorded))
    try:
        job = Job(start, recipe, rows, tracked, examples, kept, workspace, group)
        edit = own_procedure if recipe.method.is_procedure else _PROCEDURES.get(recipe.name, descend)
        with memory_advice(start.source, settings), running(*recipe.own_functions):
            module, results = edit(job)
        if group.is_main:
            trained_on = [*rows["forget"], *(rows["retain"] if kept else ())]
            seen = lineage(start.checkpoint, start.weights_hash, store).after(trained_on, store)
            staged = workspace.stage(module, start.encoder.tokenizer)
            write_record(staged, recorded, seen, start.runtime, store, **results)
            workspace.publish(staged)
    except Diverged as error:
        workspace.abandon()
        shutil.rmtree(workspace.intermediate, ignore_errors=True)
        raise Diverged("{} Nothing was written to {}.", error, out) from error
    finally:
        if group.is_main:
            workspace.discard_if_empty()
    group.wait()
