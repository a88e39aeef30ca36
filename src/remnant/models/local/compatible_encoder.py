"""The encoder with the habits of other tools, so that a benchmark can reproduce their numbers. No audit uses it."""

from collections.abc import Container, Sequence
from dataclasses import replace
from typing import Any

from remnant.core.records import Prompt, Request
from remnant.core.runtime import Tokenising
from remnant.models.local.encoder import Encoded, Encoder, Offsets


class CompatibleEncoder(Encoder):
    """`Tokenising` says what each flag does."""

    def __init__(self, flags: Tokenising, tokenizer: Any, source: str, **settings: Any) -> None:
        super().__init__(tokenizer, source, **settings)
        self._flags = flags
        pad = tokenizer.eos_token_id if tokenizer.pad_token_id is None else tokenizer.pad_token_id
        self._hidden = pad if flags.pad_mask else None
        if flags.bare_documents:
            self._document_start = self._leading
        if flags.split_prompt:
            self._space_joins_word = False

    def encode_prompts(
        self, prompts: Sequence[Prompt], room: Sequence[int], direct: Container[int] = ()
    ) -> list[list[int]]:
        """The other tools skip no thought, however short the reply must be."""
        # In generation a hidden token takes up no position either, so it might as well be absent.
        encoded = super().encode_prompts(prompts, room)
        return [[token for token in ids if token != self._hidden] or ids for ids in encoded]

    def _answer_span(self, prompt: str, answer: str, ids: list[int], offsets: Offsets) -> tuple[int, int]:
        if not self._flags.split_prompt:
            return super()._answer_span(prompt, answer, ids, offsets)
        start = len(self._ids(prompt))
        return start, max(start, min(len(ids), len(self._ids(prompt + answer))))

    def _row(self, request: Request, ids: list[int], start: int, stop: int) -> Encoded:
        row = replace(super()._row(request, ids, start, stop), hidden=self._hidden)
        return replace(row, stop=len(row.ids) - 1) if self._flags.extra_closing else row

    def _has_answer(self, row: Encoded) -> bool:
        # A split prompt can swallow a whole answer, and then the closing alone is scored.
        return len(row.ids) > row.start if self._flags.split_prompt else super()._has_answer(row)

    def _closed(self, ids: list[int], stop: int) -> list[int]:
        if not self._flags.extra_closing:
            return super()._closed(ids, stop)
        return ids if ids[-1:] == self._end else ids + self._end

    def _start_tokens(self, prompt: Prompt, ids: list[int]) -> list[int]:
        return self._leading if self._flags.second_start and prompt.turns else super()._start_tokens(prompt, ids)
