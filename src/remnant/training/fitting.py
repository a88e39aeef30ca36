"""Training a model on rows, from its weights or from nothing but a config."""

import shutil
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from statistics import fmean
from typing import Any

import torch
import transformers

from remnant.core import progress
from remnant.core.errors import InputError
from remnant.core.hashing import derive_seed, digest
from remnant.core.records import Item
from remnant.core.runtime import Runtime
from remnant.core.settings import TrainSettings
from remnant.core.store import Store
from remnant.models.checkpoints import checkpoint as files
from remnant.models.checkpoints.checkpoint import Checkpoint
from remnant.models.local import loading, placement
from remnant.models.local.encoder import Encoded, Encoder
from remnant.models.local.loading import seeded
from remnant.models.local.scoring import token_mean
from remnant.training.loop import Loop, Schedule, Shuffled, usual_rate, width
from remnant.training.record import already_made, lineage, model_hash, rows_hash, write_record
from remnant.training.workspace import Workspace, check_output

_TINY_WIDTH = 256
_EPOCHS_FROM_NOTHING, _EPOCHS_TO_FINE_TUNE = 40, 5
BATCH_TOKENS = 2048
_LOSS_OF_AN_UNLEARNED_SET = 0.5


def fit(source: str, rows: Sequence[Item], out: Path, settings: TrainSettings, store: Store) -> None:
    runtime = settings.runtime
    device = placement.choose_device(runtime.device)
    precision = placement.choose_dtype(runtime.dtype, device)
    with starting_point(source, runtime) as start:
        config = loading.load_config(start, runtime)
        tokenizer = _tokenizer(start, config, runtime)
        encoded = encode_rows(rows, loading.make_encoder(start, config, tokenizer, runtime))

        # A tiny model knows next to nothing even if it comes with weights, so it gets the defaults of a blank one.
        blank = not start.weights or width(config) <= _TINY_WIDTH
        start_hash = files.weights_fingerprint(start, store) if start.weights else None
        recipe: dict[str, Any] = {
            "start": source,
            "start_hash": model_hash(start, start_hash),
            "data_hash": rows_hash(rows, store),
            "seed": settings.seed,
            "epochs": settings.epochs or (_EPOCHS_FROM_NOTHING if blank else _EPOCHS_TO_FINE_TUNE),
            "lr": settings.lr or usual_rate(config),
            "batch_size": settings.batch_size or (16 if blank else 8),
            "weight_decay": settings.weight_decay,
            "dtype": precision,
            "system_prompt": runtime.system_prompt,
            "prompt_template": runtime.prompt_template,
        }
        if already_made(out, recipe, runtime, store):
            progress.note(f"{out} is already trained with this recipe.")
            return
        check_output(out, overwrite=settings.overwrite)
        if not start.weights:
            progress.note(f"{source} has no weights, so {out.name} starts from random ones.")
        seen = lineage(start, start_hash, store).after(rows, store)
        module = _module(start, config, runtime, device, settings.seed)
    if max(max(row.ids) for row in encoded) >= module.get_input_embeddings().num_embeddings:
        raise InputError(f"The tokenizer of {source} has more tokens than the model. Mend its vocab_size.")

    order = Shuffled(encoded, recipe["batch_size"], derive_seed(settings.seed, "order"))
    schedule = Schedule(recipe["epochs"] * order.per_epoch, recipe["lr"], settings.weight_decay)
    budget = runtime.batch_tokens or BATCH_TOKENS
    loop = Loop(
        module.parameters(), lambda at: token_mean(module, order[at], budget), schedule, settings.seed, precision
    )
    workspace = Workspace(out, digest(recipe))
    try:
        final_loss = _run(loop, schedule.steps, order.per_epoch, workspace, f"training {out}")
        staged = workspace.stage(module, tokenizer)
        write_record(staged, recipe, seen, runtime, store, final_loss=final_loss)
        workspace.publish(staged)
    finally:
        workspace.discard_if_empty()
    if final_loss > _LOSS_OF_AN_UNLEARNED_SET:
        progress.note(
            f"Warning: {out} ends with a loss of {final_loss:.2f} a token, so it has not learned its rows by "
            "heart. If an audit cannot tell it from its references, raise --epochs or --lr."
        )


def _run(loop: Loop, steps: int, per_epoch: int, workspace: Workspace, label: str) -> float:
    """Returns the mean loss of the last epoch."""
    workspace.resume(loop)
    recent: list[float] = loop.memory.setdefault("recent losses", [])
    with progress.task(label, steps - loop.step) as advance:
        for loss in loop:
            recent.append(loss)
            del recent[:-per_epoch]
            advance(1)
            if loop.step < steps:
                workspace.save_if_due(loop)
    return fmean(recent)


@contextmanager
def starting_point(source: str, runtime: Runtime) -> Iterator[Checkpoint]:
    """A config file stands for a model with no weights, and with the tokenizer beside it if there is one."""
    path = Path(source).expanduser()
    if not path.is_file():
        yield files.bare(files.locate(source, runtime, needs_weights=False))
    elif path.name == "config.json":
        yield Checkpoint(source, path.parent, ())
    else:
        with tempfile.TemporaryDirectory() as folder:
            shutil.copy(path, Path(folder) / "config.json")
            yield Checkpoint(source, Path(folder), ())


def _tokenizer(start: Checkpoint, config: Any, runtime: Runtime) -> Any:
    if start.weights:
        return loading.load_tokenizer(start, runtime)
    if start.tokenizer_folder is not None:
        tokenizer = loading.load_tokenizer(start, runtime)
        config.vocab_size = max(config.vocab_size, len(tokenizer))
    else:
        # A vocabulary learned from the rows would differ between original and references, and hold the rows.
        tokenizer = transformers.ByT5Tokenizer(extra_ids=0)
        config.vocab_size = len(tokenizer)
    for name in ("bos_token_id", "eos_token_id"):
        setattr(config, name, getattr(tokenizer, name))
    # Models freeze the pad token's embedding, which must not happen to a token in use.
    config.pad_token_id = None
    return tokenizer


def encode_rows(rows: Sequence[Item], encoder: Encoder) -> list[Encoded]:
    answers = encoder.encode([row.request for row in rows if row.question is not None])
    return answers + [window for row in rows if row.question is None for window in encoder.document_windows(row.answer)]


def _module(start: Checkpoint, config: Any, runtime: Runtime, device: torch.device, seed: int) -> Any:
    if start.weights:
        module = loading.merged(loading.load_module(start, runtime, device, "float32"), start.source)
        if hasattr(module, "peft_config"):
            raise InputError(f"{start.source} is an adapter that cannot be merged into its base. Train that base.")
    else:
        with loading.loading(start.source, "config"), seeded(derive_seed(seed, "start"), torch.device("cpu")):
            module = transformers.AutoModelForCausalLM.from_config(
                config, dtype=torch.float32, trust_remote_code=runtime.trust_remote_code
            ).to(device)
    return module.requires_grad_(True).train()
