"""Training a model on rows, from its weights or from nothing but a config."""

import shutil
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from statistics import fmean
from typing import Any

import torch
import transformers

from remnant.core import progress
from remnant.core.errors import InputError
from remnant.core.hashing import derive_seed, digest
from remnant.core.records import Item
from remnant.core.runtime import Dtype, Runtime
from remnant.core.signatures import signing_key
from remnant.core.store import Store
from remnant.data.facts import by_record
from remnant.models.checkpoints import checkpoint as files
from remnant.models.checkpoints.checkpoint import Checkpoint
from remnant.models.checkpoints.training_record import Watch, mark_of, samples_of
from remnant.models.local import loading, placement
from remnant.models.local.encoder import Encoded, Encoder
from remnant.models.local.loading import seeded
from remnant.models.local.packing import by_budget
from remnant.models.local.quantised import check_expandable
from remnant.models.local.scoring import token_mean
from remnant.settings.privacy import TrainSettings
from remnant.training.loop import Loop, Schedule, Shuffled, lora_rate, usual_rate, width
from remnant.training.process_group import ProcessGroup
from remnant.training.record import OF_AN_ADAPTER, already_made, lineage, model_hash, rows_hash, write_record
from remnant.training.trainable import Trainable, memory_advice
from remnant.training.workspace import Workspace, check_output

_TINY_WIDTH = 256
_EPOCHS_FROM_NOTHING, _EPOCHS_TO_FINE_TUNE = 40, 5
BATCH_TOKENS = 2048
_LOSS_OF_AN_UNLEARNED_SET = 0.5


def fit(source: str, rows: Sequence[Item], out: Path, settings: TrainSettings, store: Store) -> None:
    runtime, group = settings.runtime, ProcessGroup.join(settings.device, shards=settings.fsdp)
    precision = placement.choose_dtype(runtime.dtype, placement.choose_device(group.device or runtime.device))
    with starting_point(source, runtime) as start:
        config = loading.load_config(start, runtime)
        if settings.lora and not start.weights:
            raise InputError("{} has no weights for an adapter to go on. Leave out --lora.", source)
        check_expandable(config, source)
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
            "lr": settings.lr or (lora_rate if settings.lora else usual_rate)(config),
            "batch_size": settings.batch_size or (16 if blank else 8),
            "weight_decay": settings.weight_decay,
            "dtype": precision,
            "system_prompt": runtime.system_prompt,
            "prompt_template": runtime.prompt_template,
            **(settings.model_dump(include=set(OF_AN_ADAPTER)) if settings.lora else {}),
        }
        if already_made(out, recipe, runtime, store):
            progress.note("{} is already trained with this recipe.", out)
            return
        check_output(out, overwrite=settings.overwrite)
        # A key that cannot be used must be found before the work, not after it.
        signing_key()
        if not start.weights:
            progress.note("{} has no weights, so {} starts from random ones.", source, out.name)
        seen = lineage(start, start_hash, store).after(rows, store)
        start_marks = [mark_of(sample, store.secret) for sample in samples_of(start)]
        load = None if start.weights else partial(_random_weights, config, settings.seed)
        with memory_advice(source, settings):
            model = Trainable(start, settings, precision, group, load=load)
    if max(max(row.ids) for row in encoded) >= model.module.get_input_embeddings().num_embeddings:
        raise InputError("The tokenizer of {} has more tokens than the model. Mend its vocab_size.", source)

    order = Shuffled(encoded, recipe["batch_size"], derive_seed(settings.seed, "order"))
    schedule = Schedule(recipe["epochs"] * order.per_epoch, recipe["lr"], settings.weight_decay)
    losses = partial(_losses, model.module, order, runtime.batch_tokens or BATCH_TOKENS, group)
    loop = Loop(model.parameters, losses, schedule, settings.seed, precision, group)
    workspace, records = Workspace(out, digest(recipe)), len(by_record(rows))
    try:
        with memory_advice(source, settings):
            final_loss = _run(loop, schedule.steps, order.per_epoch, workspace, f"training {out}")
        module = model.finished()
        if group.is_main:
            staged = workspace.stage(module, tokenizer)
            watch = Watch(start=start_marks, steps=schedule.steps, retained=records, retained_seen=records)
            write_record(staged, recipe, seen, runtime, store, final_loss=final_loss, watch=watch)
            workspace.publish(staged)
    finally:
        if group.is_main:
            workspace.discard_if_empty()
    group.wait()
    if final_loss > _LOSS_OF_AN_UNLEARNED_SET and group.is_main:
        progress.warn(
            "{} ends with a loss of {:.2f} a token, so it has not learned its rows by heart. If an audit cannot tell "
            "it from its references, raise --epochs or --lr.",
            out,
            final_loss,
        )


def _losses(
    module: Any, order: Shuffled[Encoded], budget: int, group: ProcessGroup, step: int
) -> Iterator[torch.Tensor]:
    def tokens(rows: Sequence[Encoded]) -> int:
        return sum(len(row.ids) - row.start for row in rows)

    def split(own: Sequence[Encoded]) -> list[Sequence[Encoded]]:
        """`token_mean` can divide rows more tightly, but sharded weights need the passes counted beforehand."""
        if not group.shards:
            return [own] if own else []
        return [[own[at] for at in chosen] for chosen in by_budget([len(row.ids) for row in own], budget)]

    for chosen, counts in group.passes(order[step], split):
        for part in token_mean(module, chosen, budget):
            yield part * (counts * tokens(chosen) / tokens(order[step]))


def _run(loop: Loop, steps: int, per_epoch: int, workspace: Workspace, label: str) -> float:
    """Returns the mean loss of the last epoch."""
    workspace.resume(loop)
    recent: list[float] = loop.memory.setdefault("recent losses", [])
    with progress.task(label, steps - loop.step) as advance:
        for loss in loop:
            recent.append(loss)
            del recent[:-per_epoch]
            advance(loop.group.is_main)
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
        yield files.with_given_tokenizer(Checkpoint(source, path.parent, ()), runtime)
    else:
        with tempfile.TemporaryDirectory() as folder:
            shutil.copy(path, Path(folder) / "config.json")
            yield files.with_given_tokenizer(Checkpoint(source, Path(folder), ()), runtime)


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


def _random_weights(
    config: Any, seed: int, start: Checkpoint, runtime: Runtime, device: torch.device, dtype: Dtype
) -> Any:
    with loading.loading(start.source, "config"), seeded(derive_seed(seed, "start"), placement.CPU):
        module = transformers.AutoModelForCausalLM.from_config(
            config, dtype=getattr(torch, dtype), trust_remote_code=runtime.trust_remote_code
        )
        if not placement.is_spread(runtime.device):
            return module.to(device)
        placement.spread(module, runtime.device, None)
        return module
