"""`remnant.unlearn`."""

from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from remnant.core import progress
from remnant.core.errors import InputError
from remnant.core.objects import LoadedModel
from remnant.core.runtime import Runtime
from remnant.core.store import Store
from remnant.data.rows import content, read_rows
from remnant.models.checkpoints.checkpoint import bare, locate
from remnant.models.endpoints.http import is_endpoint
from remnant.settings.base import command
from remnant.settings.research import UnlearnSettings

if TYPE_CHECKING:
    from remnant.models.local.model import LocalModel


@command(UnlearnSettings)
def unlearn(settings: UnlearnSettings) -> Path:
    """Unlearns `forget`, or whatever the model itself writes about `targets`, and returns the new model's folder.

    `method` is a name, or your own function: from `remnant.Tokens` to a loss, or from a `model` to a model. The same
    call again resumes, and does nothing after a finished run.
    """
    if (method := settings.method) is None:
        raise InputError("Give --method, such as npo.")
    if not settings.forget and not settings.targets:
        raise InputError("There is nothing to unlearn. Give --forget, or a name as --target.")
    rows = {name: read_rows(file) if (file := getattr(settings, name)) else [] for name in ("forget", "retain")}
    erased = set(map(content, rows["forget"]))
    if shared := [row.where for row in rows["retain"] if content(row) in erased]:
        progress.warn(
            "{} retain rows are forget rows too ({}), and are left out of the retain set.", len(shared), shared[0]
        )
        rows["retain"] = [row for row in rows["retain"] if content(row) not in erased]
        if not rows["retain"]:
            raise InputError("Every row of {} is a forget row. Give other rows as --retain.", settings.retain)

    from remnant.models.local.loading import load_outline
    from remnant.training.process_group import ProcessGroup
    from remnant.training.unlearning.corpus import self_written
    from remnant.training.unlearning.methods import WRAPPERS
    from remnant.training.unlearning.recipe import checked_recipe, method_name
    from remnant.training.unlearning.run import run
    from remnant.training.unlearning.wrapping import wrap
    from remnant.training.workspace import check_output

    name, folder = method_name(method), settings.out.resolve()
    group = ProcessGroup.join(settings.device, shards=settings.fsdp)
    _check_stands_alone(settings, is_wrapper=name in WRAPPERS)
    with Store() as store:
        start = open_weights(settings.model, replace(settings.runtime, device=group.device or settings.device), store)
        check_apart(folder, start)
        check_output(folder, overwrite=True)
        if name in WRAPPERS:
            if group.is_main:
                wrap(name, start, rows["forget"], settings, folder)
            group.wait()
            return settings.out
        if settings.forget and settings.targets:
            raise InputError("--forget and --target are two ways to say what to unlearn. Give one.")
        recipe = checked_recipe(settings, start.config, lambda: load_outline(start.checkpoint.root, start.runtime))
        if recipe.method.is_procedure and group.size > 1:
            raise InputError("A procedure of your own runs in one process. Start it without a launcher.")
        if not settings.forget:
            corpus = folder.with_name("remnant-corpus")
            if settings.corpus:
                corpus = Path(settings.corpus).expanduser().resolve()
            if corpus.is_relative_to(folder):
                raise InputError("--corpus must lie outside --out: it holds what the model is to forget.")
            rows["forget"] = self_written(start, recipe, corpus, group)
        try:
            run(start, recipe, rows, folder, group)
        finally:
            start.release()
    return settings.out


def _check_stands_alone(settings: UnlearnSettings, *, is_wrapper: bool) -> None:
    """A wrapper or an adapter names the folder of the model under it, and a loaded model has none that lasts."""
    saves_adapter = settings.lora and (not settings.merge or settings.save_every)
    if isinstance(settings.model, LoadedModel) and (is_wrapper or saves_adapter):
        otherwise = "" if is_wrapper else ", or add merge=True and leave out save_every"
        raise InputError(
            "The result would only point at {}, which is not on the disk. Save that model and give its folder{}.",
            settings.model,
            otherwise,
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
                raise InputError("--out would replace {}, which is an input. Choose another.", each.source)
