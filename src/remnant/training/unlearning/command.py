"""`remnant.unlearn`."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from remnant.core import progress
from remnant.core.errors import InputError
from remnant.core.files import Source
from remnant.core.runtime import Runtime
from remnant.core.settings import validated
from remnant.core.store import Store
from remnant.data.rows import content, read_rows
from remnant.models.checkpoints.checkpoint import bare, locate
from remnant.models.endpoints.address import is_endpoint
from remnant.models.in_memory import model_named
from remnant.objects import AnyModel, Rows, accepts_objects
from remnant.training.unlearning.settings import UnlearnSettings

if TYPE_CHECKING:
    from remnant.models.local.model import LocalModel


@accepts_objects(rows=["forget", "retain"], models=["model"])
def unlearn(
    *,
    model: AnyModel,
    method: str | Callable[..., Any],
    out: Source,
    forget: Rows | None = None,
    retain: Rows | None = None,
    targets: str | Sequence[str] | None = None,
    **settings: Any,
) -> Path:
    """Unlearns `forget`, or whatever the model itself writes about `targets`, and returns the new model's folder.

    `method` is a name, or a function from `remnant.Tokens` to the loss to minimise. `settings` are the flags
    of `remnant unlearn`, such as `lr` and `lora`. The same call again resumes an interrupted run.
    """
    given = {"model": model, "forget": forget, "retain": retain, "targets": targets, "out": out}
    checked = validated(UnlearnSettings, given | settings, "unlearn")
    if not checked.forget and not checked.targets:
        raise InputError("There is nothing to unlearn. Give --forget, or a name as --target.")
    rows = {
        name: read_rows(Path(file).expanduser()) if (file := getattr(checked, name)) else []
        for name in ("forget", "retain")
    }
    erased = set(map(content, rows["forget"]))
    if shared := [row.where for row in rows["retain"] if content(row) in erased]:
        progress.note(
            f"Warning: {len(shared)} retain rows are forget rows too ({shared[0]}), and are left out of the retain set."
        )
        rows["retain"] = [row for row in rows["retain"] if content(row) not in erased]
        if not rows["retain"]:
            raise InputError(f"Every row of {checked.retain} is a forget row. Give other rows as --retain.")

    from remnant.training.process_group import ProcessGroup
    from remnant.training.unlearning.corpus import self_written
    from remnant.training.unlearning.methods import WRAPPERS
    from remnant.training.unlearning.recipe import method_name, resolve
    from remnant.training.unlearning.run import run
    from remnant.training.unlearning.wrapping import wrap
    from remnant.training.workspace import check_output

    name, folder = method_name(method), Path(out).expanduser().resolve()
    group = ProcessGroup.join(checked.device, shards=checked.fsdp)
    _check_stands_alone(checked, is_wrapper=name in WRAPPERS)
    with Store() as store:
        start = open_weights(checked.model, replace(checked.runtime, device=group.device or checked.device), store)
        check_apart(folder, start)
        check_output(folder, overwrite=True)
        if name in WRAPPERS:
            if group.is_main:
                wrap(name, start, rows["forget"], checked, folder)
            group.wait()
            return Path(out)
        if checked.forget and checked.targets:
            raise InputError("--forget and --target are two ways to say what to unlearn. Give one.")
        recipe = resolve(method, checked, start.config)
        if not checked.forget:
            corpus = folder.with_name("remnant-corpus")
            if checked.corpus:
                corpus = Path(checked.corpus).expanduser().resolve()
            if corpus.is_relative_to(folder):
                raise InputError("--corpus must lie outside --out: it holds what the model is to forget.")
            rows["forget"] = self_written(start, recipe, corpus, group)
        try:
            run(start, recipe, rows, folder, group)
        finally:
            start.release()
    return Path(out)


def _check_stands_alone(settings: UnlearnSettings, *, is_wrapper: bool) -> None:
    """A wrapper or an adapter names the folder of the model under it, and a loaded model has none that lasts."""
    saves_adapter = settings.lora and (not settings.merge or settings.save_every)
    if model_named(settings.model) and (is_wrapper or saves_adapter):
        otherwise = "" if is_wrapper else ", or add merge=True and leave out save_every"
        raise InputError(
            f"The result would only point at {settings.model}, which is not on the disk. "
            f"Save that model and give its folder{otherwise}."
        )


def open_weights(source: str, runtime: Runtime, store: Store) -> "LocalModel":
    if is_endpoint(source):
        raise InputError("This command changes weights, and an endpoint has none. Give a folder or a hub id.")
    checkpoint = bare(locate(source, runtime))
    from remnant.models.local.model import LocalModel

    model = LocalModel(checkpoint, runtime, store)
    model.check_editable()
    return model


def check_apart(out: Path, *models: "LocalModel") -> None:
    """Refuses an output folder that holds one of the models, or the base of one."""
    for model in models:
        checkpoint = model.checkpoint
        for each in filter(None, (checkpoint, checkpoint.base, checkpoint.root)):
            if each.folder.resolve().is_relative_to(out):
                raise InputError(f"--out would replace {each.source}, which is an input. Choose another.")
