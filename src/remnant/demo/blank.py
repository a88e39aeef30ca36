"""A tiny Llama with no weights yet: a config and a tokenizer to train from."""

from collections.abc import Sequence
from pathlib import Path

import tokenizers
import transformers

_START, _END = "<s>", "</s>"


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
