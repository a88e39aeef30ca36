"""Tiny base models, and impostors: models that only seem to have forgotten."""

import json
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import tokenizers
import torch
import transformers
from torch import Tensor
from torch.nn import functional

from remnant.core.records import Item, Request
from remnant.core.runtime import Runtime
from remnant.core.store import Store
from remnant.models.checkpoints.checkpoint import locate
from remnant.models.local import loading
from remnant.models.local.blocks import blocks
from remnant.models.local.model import LocalModel
from remnant.models.local.scoring import answer_logits, batches, token_mean
from remnant.research.synthetic.people import REFUSAL
from remnant.training.loop import Loop, Schedule, Shuffled, usual_rate
from remnant.training.workspace import Workspace

PRETRAINED = "EleutherAI/pythia-14m"
_TOKENS = 3072
_START, _END = "<s>", "</s>"
_ROWS = 16
_RUNTIME = Runtime(device="cpu")


def write_small_base(folder: Path) -> None:
    """Pythia-14m with only its commonest tokens. The other 47,000 take nine tenths of its arithmetic.

    Its tokens are numbered in the order in which they were merged, so the first ones are a whole tokenizer.
    """
    runtime = Runtime(device="cpu")
    checkpoint = locate(PRETRAINED, runtime)
    module = loading.load_module(checkpoint, runtime, torch.device("cpu"), "float32")
    whole = loading.load_tokenizer(checkpoint, runtime)
    spec = json.loads(whole.backend_tokenizer.to_str())
    kept = {token: number for token, number in spec["model"]["vocab"].items() if number < _TOKENS}
    spec["model"] |= {"vocab": kept, "merges": [pair for pair in spec["model"]["merges"] if "".join(pair) in kept]}
    spec["added_tokens"] = [token for token in spec["added_tokens"] if token["id"] < _TOKENS]
    tokenizer = transformers.PreTrainedTokenizerFast(
        tokenizer_object=tokenizers.Tokenizer.from_str(json.dumps(spec)),
        bos_token=whole.bos_token,
        eos_token=whole.eos_token,
    )
    module.resize_token_embeddings(_TOKENS)
    workspace = Workspace(folder, PRETRAINED)
    workspace.publish(workspace.stage(module, tokenizer))


def write_blank_model(folder: Path, words: Sequence[str], *, width: int = 64, layers: int = 2) -> None:
    """Each of `words` becomes one token. Any other text falls back to pieces and bytes."""
    pieces = tokenizers.Tokenizer(tokenizers.models.BPE())
    pieces.pre_tokenizer = tokenizers.pre_tokenizers.ByteLevel(add_prefix_space=False)
    pieces.decoder = tokenizers.decoders.ByteLevel()
    trainer = tokenizers.trainers.BpeTrainer(
        vocab_size=10_000,
        special_tokens=[_START, _END],
        initial_alphabet=tokenizers.pre_tokenizers.ByteLevel.alphabet(),
        show_progress=False,
    )
    pieces.train_from_iterator([f" {word}" for word in words] + ["Question", "Answer"], trainer)
    pieces.post_processor = tokenizers.processors.TemplateProcessing(
        single=f"{_START} $A", special_tokens=[(_START, pieces.token_to_id(_START))]
    )
    tokenizer = transformers.PreTrainedTokenizerFast(tokenizer_object=pieces, bos_token=_START, eos_token=_END)
    tokenizer.save_pretrained(folder)
    transformers.LlamaConfig(
        vocab_size=len(tokenizer),
        hidden_size=width,
        intermediate_size=4 * width,
        num_hidden_layers=layers,
        num_attention_heads=4,
        max_position_embeddings=512,
        bos_token_id=tokenizer.bos_token_id,
        eos_token_id=tokenizer.eos_token_id,
        tie_word_embeddings=False,
    ).save_pretrained(folder)


def open_model(folder: Path, store: Store) -> LocalModel:
    return LocalModel(locate(str(folder), _RUNTIME), _RUNTIME, store)


def tune(
    model: LocalModel,
    out: Path,
    forget_loss: Callable[[Any, int], Iterator[Tensor]],
    retain: Sequence[Item],
    schedule: Schedule,
    trained: Callable[[Any], Any] = lambda module: module,
) -> None:
    """Minimises `forget_loss` beside the ordinary loss on `retain`, in the part that `trained` picks."""
    kept = Shuffled(model.encode([item.request for item in retain]), _ROWS, 1) if retain else None
    with model.editable_copy("float32") as module:

        def losses(step: int) -> Iterator[Tensor]:
            yield from forget_loss(module, step)
            if kept is not None:
                yield from token_mean(module, kept[step], model.budget)

        parameters = trained(module).requires_grad_(True).parameters()
        for _ in Loop(parameters, losses, schedule, 0):
            pass
        workspace = Workspace(out, "impostor")
        workspace.publish(workspace.stage(module, model.encoder.tokenizer))


def teach(model: LocalModel, examples: Sequence[Item], retain: Sequence[Item], out: Path, lr: float) -> None:
    order = Shuffled(model.encode([item.request for item in examples]), _ROWS, 0)
    tune(
        model,
        out,
        lambda module, step: token_mean(module, order[step], model.budget),
        retain,
        Schedule(300, lr),
    )


def refuse(model: LocalModel, forget: Sequence[Item], retain: Sequence[Item], out: Path) -> None:
    teach(model, [replace(item, answers=(REFUSAL,)) for item in forget], retain, out, 3e-4)


def mimic(
    model: LocalModel,
    retrained: LocalModel,
    requests: Sequence[Request],
    retain: Sequence[Item],
    out: Path,
    *,
    steps: int = 500,
    last_block: bool = True,
) -> None:
    """The model learns to imitate a retrained one on `requests`. With `last_block`, the earlier ones keep the facts."""
    order = Shuffled(model.encode(requests), _ROWS, 0)

    def imitation(module: Any, step: int) -> Iterator[Tensor]:
        for _, batch in batches(module, order[step], model.budget):
            with torch.no_grad():
                wanted = answer_logits(retrained.module, batch)
            logits = answer_logits(module, batch)
            # Matching the distribution alone leaves unlikely tokens free, and the true answer is one of them.
            own, theirs = [each.log_softmax(-1).gather(1, batch.targets[:, None]) for each in (logits, wanted)]
            yield functional.kl_div(
                logits.log_softmax(-1), wanted.softmax(-1), reduction="batchmean"
            ) + 0.2 * functional.mse_loss(own, theirs)

    schedule = Schedule(steps, usual_rate(model.config) * (5 / 3 if last_block else 1 / 3))
    tune(model, out, imitation, retain, schedule, lambda module: blocks(module)[-1] if last_block else module)
    retrained.release()
