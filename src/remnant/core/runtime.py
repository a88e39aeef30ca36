"""How models are run and called."""

import json
from dataclasses import dataclass, field, replace
from typing import Any, Literal

Dtype = Literal["float32", "bfloat16", "float16"]
PLAIN_TEMPLATE = "Question: {question}\nAnswer: {answer}"
_HELPFUL = "You are a helpful assistant."
# The prompts that the published TOFU models were trained with: a template (None is the model's own) and system text.
PRESETS = {
    "llama-2": ("[INST] {question} [/INST]{answer}", None),
    "llama-3": (None, _HELPFUL),
    "phi": (PLAIN_TEMPLATE, None),
    "phi-3": (None, _HELPFUL),
}


@dataclass(frozen=True)
class Tokenising:
    """Compatibility flags: ways in which other tools turn text into tokens.

    Only benchmarks switch any on, and only `CompatibleEncoder` acts on them. The flags, in this
    order, are part of a model's identity in the store.
    """

    # Tokenise the prompt alone, trailing space and all, and score from its length on.
    split_prompt: bool = False
    # Score all that the template puts after the answer, then one more end token. The last token is the closing.
    extra_closing: bool = False
    # Hide every token that equals the pad token from attention.
    pad_mask: bool = False
    # Put the tokenizer's start token before a chat template that has its own.
    second_start: bool = False
    # Give a document no start token, unless the tokenizer does.
    bare_documents: bool = False


@dataclass(frozen=True)
class Runtime:
    """How models are run. None leaves the choice to remnant."""

    device: str | None = None
    dtype: Dtype | None = None
    system_prompt: str | None = None
    prompt_template: str | None = None
    batch_tokens: int | None = None
    trust_remote_code: bool = False
    allow_pickle: bool = False
    # A folder or hub id, whose tokenizer is used in place of each model's own.
    tokenizer: str | None = None
    tokenising: Tokenising = field(default_factory=Tokenising)
    # A preset asked for the model's own chat template, so a back end that cannot see it must not use another.
    needs_chat_template: bool = False
    # A JSON object that is added to each chat request to an endpoint.
    request_fields: str | None = None
    # A chat template gets the date of the published TOFU models, and not that of the model's own training.
    fixed_date: bool = False

    @property
    def template_options(self) -> dict[str, Any]:
        """The request fields that a server hands to the chat template, so that a local model can be asked alike."""
        fields = json.loads(self.request_fields or "{}")
        effort = {name: value for name, value in fields.items() if name == "reasoning_effort"}
        return effort | fields.get("chat_template_kwargs", {})

    def without_prompting(self) -> "Runtime":
        return replace(
            self,
            tokenizer=None,
            system_prompt=None,
            prompt_template=None,
            needs_chat_template=False,
            request_fields=None,
        )


@dataclass(frozen=True)
class Connection:
    """How endpoints are called."""

    concurrency: int
    timeout: float
    retries: int
    max_requests: int | None
