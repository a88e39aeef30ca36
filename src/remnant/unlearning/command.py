"""`remnant.unlearn`."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from remnant import progress
from remnant.config import validated
from remnant.errors import InputError
from remnant.files import Source
from remnant.models.address import is_endpoint
from remnant.models.checkpoint import bare, locate
from remnant.models.protocols import Runtime
from remnant.probes.rows import content, read_rows
from remnant.store import Store
from remnant.unlearning.settings import UnlearnSettings

if TYPE_CHECKING:
    from remnant.models.local import LocalModel


def unlearn(
    *,
    model: Source,
    method: str | Callable[..., Any],
    out: Source,
    forget: Source | None = None,
    retain: Source | None = None,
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

    from remnant.training.output import check_output
    from remnant.training.team import Team
    from remnant.unlearning.corpus import self_written
    from remnant.unlearning.methods import WRAPPERS
    from remnant.unlearning.recipe import method_name, resolve
    from remnant.unlearning.run import run
    from remnant.unlearning.wrapping import wrap

    name, team, folder = method_name(method), Team.join(checked.device), Path(out).expanduser().resolve()
    with Store() as store:
        start = open_weights(checked.model, replace(checked.runtime, device=team.device or checked.device), store)
        check_apart(folder, start)
        check_output(folder, overwrite=True)
        if name in WRAPPERS:
            if team.leads:
                wrap(name, start, rows["forget"], checked, folder)
            team.wait()
            return Path(out)
        if checked.forget and checked.targets:
            raise InputError("--forget and --target are two ways to say what to unlearn. Give one.")
        recipe = resolve(method, checked, start.config)
        if not checked.forget:
            corpus = (
                Path(checked.corpus).expanduser().resolve() if checked.corpus else folder.with_name("remnant-corpus")
            )
            if corpus.is_relative_to(folder):
                raise InputError("--corpus must lie outside --out: it holds what the model is to forget.")
            rows["forget"] = self_written(start, recipe, corpus, team)
        try:
            run(start, recipe, rows, folder, team)
        finally:
            start.release()
    return Path(out)


def open_weights(source: str, runtime: Runtime, store: Store) -> "LocalModel":
    if is_endpoint(source):
        raise InputError("This command changes weights, and an endpoint has none. Give a folder or a hub id.")
    checkpoint = bare(locate(source, runtime))
    from remnant.models.local import LocalModel

    return LocalModel(checkpoint, runtime, store)


def check_apart(out: Path, *models: "LocalModel") -> None:
    for model in models:
        checkpoint = model.checkpoint
        for each in filter(None, (checkpoint, checkpoint.base, checkpoint.root)):
            if each.folder.resolve().is_relative_to(out):
                raise InputError(f"--out would replace {each.source}, which is an input. Choose another.")
