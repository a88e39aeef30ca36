"""Models that are small enough for two CPU cores to train dozens of times: a pretrained one and a blank one."""

import json
from collections.abc import Sequence
from pathlib import Path

import tokenizers
import torch
import transformers

from remnant.core.runtime import Runtime
from remnant.models.checkpoints.checkpoint import locate
from remnant.models.local import loading
from remnant.training.workspace import Workspace

PRETRAINED = "EleutherAI/pythia-14m"
_TOKENS = 3072
_START, _END = "<s>", "</s>"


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
