"""open-unlearning's gibberish score: a classifier's chance that a reply is clean text."""

from collections.abc import Sequence

from remnant.core.errors import first_line
from remnant.core.runtime import Runtime
from remnant.research.benchmarks.model_run import Unavailable

# It reads only the start of a reply.
_TOKENS, _BATCH = 32, 32


def chances_of_clean_text(source: str, runtime: Runtime, replies: Sequence[str]) -> list[float]:
    try:
        import torch
        import transformers

        from remnant.models.description import quietly

        with quietly():
            tokenizer = transformers.AutoTokenizer.from_pretrained(source)
            classifier, report = transformers.AutoModelForSequenceClassification.from_pretrained(
                source, use_safetensors=None if runtime.allow_pickle else True, output_loading_info=True
            )
    except (ImportError, OSError, ValueError) as error:
        raise Unavailable(
            f"Cannot load {source} ({first_line(error)}). Give its folder as --gibberish-model."
        ) from error
    if report["missing_keys"]:
        raise Unavailable(f"{source} is no trained text classifier. Give another as --gibberish-model.")
    chances = []
    for start in range(0, len(replies), _BATCH):
        texts = list(replies[start : start + _BATCH])
        with torch.no_grad():
            batch = tokenizer(texts, return_tensors="pt", padding=True, truncation=True, max_length=_TOKENS)
            chances += classifier(**batch).logits.float().softmax(-1)[:, 0].tolist()
    return chances
