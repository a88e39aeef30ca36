"""A natural-language-inference classifier, for the entailment judge."""

from collections.abc import Sequence

import numpy as np
import torch
import transformers

from remnant.core.errors import InputError
from remnant.core.hashing import digest
from remnant.core.records import Floats
from remnant.core.runtime import Runtime
from remnant.core.store import Store
from remnant.models.checkpoints import checkpoint as files
from remnant.models.local import loading, placement
from remnant.models.local.packing import by_budget

_BATCH_TOKENS = 4096


class Entailment:
    def __init__(self, source: str, runtime: Runtime, store: Store) -> None:
        checkpoint = files.locate(source, runtime)
        self.identity = digest(files.weights_fingerprint(checkpoint, store), files.tokenizer_fingerprint(checkpoint))
        labels = {name.lower(): int(index) for index, name in checkpoint.settings.get("id2label", {}).items()}
        if "entailment" not in labels:
            raise InputError(f"{source} has no label 'entailment'. Give a model trained for inference (NLI).")
        self._label = labels["entailment"]
        self._tokenizer = loading.load_tokenizer(checkpoint, runtime)
        self._limit = min(self._tokenizer.model_max_length, checkpoint.settings.get("max_position_embeddings", 512))
        with loading.loading(source, "weights"):
            self._module = transformers.AutoModelForSequenceClassification.from_pretrained(
                checkpoint.folder, dtype=torch.float32, trust_remote_code=runtime.trust_remote_code
            ).to(placement.choose_device(runtime.device))

    def __call__(self, pairs: Sequence[tuple[str, str]]) -> Floats:
        """The probability of entailment. A pair too long for the model gets NaN, not a ruling on part of it."""
        premises, hypotheses = (list(side) for side in zip(*pairs, strict=True))
        encoded = self._tokenizer(premises, hypotheses, verbose=False)
        fitting = [at for at, ids in enumerate(encoded["input_ids"]) if len(ids) <= self._limit]
        scores = np.full(len(pairs), np.nan)
        for positions in by_budget([len(encoded["input_ids"][at]) for at in fitting], _BATCH_TOKENS):
            rows = [fitting[position] for position in positions]
            with loading.quietly(), torch.no_grad():
                batch = self._tokenizer.pad(
                    {name: [values[row] for row in rows] for name, values in encoded.items()},
                    return_tensors="pt",
                )
                logits = self._module(**batch.to(self._module.device)).logits
            scores[rows] = logits.softmax(-1)[:, self._label].cpu().numpy()
        return scores
