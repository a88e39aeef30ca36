"""A token classifier that marks people's names in text, for the recogniser."""

import json
import re
from functools import cached_property
from typing import Any

import torch
import transformers

from remnant.core.errors import InputError
from remnant.core.runtime import Runtime
from remnant.core.store import Store
from remnant.models.checkpoints import checkpoint as files
from remnant.models.local import loading, placement

_VERSION = 1
_PERSON = re.compile(r"(?i)(?:[BIES]-)?(?:per|person|name|(?:first|given|middle|last|sur|full)_?name)")
# A long text is read in windows that share this share of their tokens, so that no name is cut in two.
_OVERLAP = 1 / 8


class NameTagger:
    def __init__(self, source: str, runtime: Runtime, store: Store) -> None:
        self._checkpoint, self._runtime, self._store = files.locate(source, runtime.without_prompting()), runtime, store
        if not any(map(_PERSON.fullmatch, self._checkpoint.settings.get("id2label", {}).values())):
            raise InputError(
                "{} has no label for people, such as PER. Give a model that is trained to recognise named entities, "
                "such as dslim/bert-base-NER.",
                source,
            )
        weights = files.weights_fingerprint(self._checkpoint, store)
        self._identity = _VERSION, weights, files.tokenizer_fingerprint(self._checkpoint)

    def __call__(self, text: str) -> list[tuple[int, int]]:
        """The start and end of each name. Only those numbers are stored."""
        key = self._store.key("names", self._identity, text)
        if (stored := self._store.get(key)) is None:
            with loading.quietly():
                entities = self._pipeline(text)
            spans = sorted((each["start"], each["end"]) for each in entities if _PERSON.fullmatch(each["entity_group"]))
            self._store.put(key, stored := json.dumps(spans).encode())
        return [(start, end) for start, end in json.loads(stored)]

    @cached_property
    def _pipeline(self) -> Any:
        tokenizer = loading.load_tokenizer(self._checkpoint, self._runtime)
        # RoBERTa's first two positions are taken.
        positions = self._checkpoint.settings.get("max_position_embeddings", 512) - 2
        tokenizer.model_max_length = min(tokenizer.model_max_length, positions)
        with loading.loading(self._checkpoint.source, "weights", "token classifier"):
            module = transformers.AutoModelForTokenClassification.from_pretrained(
                self._checkpoint.folder, dtype=torch.float32, trust_remote_code=self._runtime.trust_remote_code
            )
            return transformers.TokenClassificationPipeline(
                model=module,
                tokenizer=tokenizer,
                device=placement.choose_device(self._runtime.device),
                aggregation_strategy="first",
                stride=int(_OVERLAP * tokenizer.model_max_length),
            )
