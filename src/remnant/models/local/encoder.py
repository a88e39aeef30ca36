"""The one encoder. Scoring, generation, attacks and training all get their tokens here."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any

from remnant.core.errors import InputError
from remnant.core.records import Prompt, Request
from remnant.core.runtime import PLAIN_TEMPLATE, Tokenising
from remnant.metrics.words import shared_start
from remnant.models.templates import Frame, chat_frame, plain_frame
from remnant.models.thinking import has_thought

_LONGEST_TRAINING_WINDOW = 1024
# Text, and whether it is the template's own. Only the template may spell control tokens.
_Pieces = list[tuple[str, bool]]


@dataclass(frozen=True)
class Encoded:
    """`ids[start:stop]` is the answer. What follows it closes the turn, and is trained on too.

    No position attends to a token that equals `hidden`.
    """

    ids: tuple[int, ...]
    start: int
    stop: int
    hidden: int | None = None

    @property
    def answer(self) -> tuple[int, ...]:
        return self.ids[self.start : self.stop]

    def without_closing(self) -> "Encoded":
        return replace(self, ids=self.ids[: self.stop])


class Encoder:
    def __init__(
        self,
        tokenizer: Any,
        source: str,
        *,
        context: int | None = None,
        system_prompt: str | None = None,
        prompt_template: str | None = None,
        end_tokens: Iterable[int] = (),
        tokenising: Tokenising | None = None,
        instruction: str | None = None,
    ) -> None:
        self._instruction = f"{instruction}\n" if instruction else ""
        self._ways = tokenising or Tokenising()
        self.tokenizer = tokenizer
        self.source = source
        self.context = context
        self._system_prompt = system_prompt
        self._template = prompt_template or (None if tokenizer.chat_template else PLAIN_TEMPLATE)
        self._frames: dict[int, Frame] = {}

        special = {index: token.content for index, token in tokenizer.added_tokens_decoder.items() if token.special}
        self._vocabulary = max([len(tokenizer), *(token + 1 for token in tokenizer.added_tokens_decoder)])
        self._leading = self._leading_tokens()
        end = tokenizer.eos_token_id
        starts = [] if self._ways.bare_documents else [i for i in (tokenizer.bos_token_id, end) if i is not None]
        self._document_start = self._leading or starts[:1]
        pad = end if tokenizer.pad_token_id is None else tokenizer.pad_token_id
        self._hidden = pad if self._ways.pad_mask else None

        frame = self._frame(1)
        self.thinks = frame.thinks
        self.has_thought_tokens = any(has_thought(token.content) for token in tokenizer.added_tokens_decoder.values())
        # Some tokenizers do not call their roles' tokens special. Cut in two, those are ordinary text too.
        framing = "".join([*frame.before, frame.opening, frame.closing])
        added = [token.content for token in tokenizer.added_tokens_decoder.values() if not token.special]
        roles = [text for text in added if text in framing and re.fullmatch(r"[<\[].+[>\]]", text)]
        self._control = re.compile("|".join(map(re.escape, [*special.values(), *roles])) or "(?!)")
        inside = [f"(?<={re.escape(text[0])})(?={re.escape(text[1:])})" for text in roles]
        self._inside_role = re.compile("|".join(inside) or "(?!)")
        turn_end = [token for token in self._ids(frame.closing) if token in special][:1]
        self.stop_tokens = frozenset(token for token in (*turn_end, end, *end_tokens) if token is not None)
        self._end = [] if end is None else [end]
        self._space_joins_word = not self._ways.split_prompt and any(
            self._ids(f"is: {word}")[: len(self._ids("is: "))] != self._ids("is: ") for word in ("the", "Paris", "a")
        )

    def encode(self, requests: Sequence[Request], *, must_fit: bool = True) -> list[Encoded]:
        """Nothing is cut but a passage's context, from the left. An answer that cannot fit is an error."""
        layouts = [self._pieces(request.prompt) for request in requests]
        encoded = []
        for request, (ids, start, stop) in zip(requests, self._tokenise(requests, layouts), strict=True):
            row = self._framed(request, ids, start, stop)
            if request.most_tokens is not None:
                row = self._cut(row, request.most_tokens)
            if not request.prompt.turns:
                row = self._trim_context(row)
            if self._ways.extra_closing:
                row = replace(row, stop=len(row.ids) - 1)
            # A split prompt can swallow a whole answer, and then the closing alone is scored.
            if (len(row.ids) if self._ways.split_prompt else row.stop) <= row.start:
                raise InputError(f"{request.where}: the tokenizer of {self.source} leaves nothing of the answer.")
            if must_fit and not self.fits(len(row.ids)):
                raise InputError(
                    f"{request.where}: {len(row.ids)} tokens long, but {self.source} takes {self.context}. "
                    "Shorten the row, or split it. Nothing is cut for you, since the cut part would go unaudited."
                )
            encoded.append(replace(row, hidden=self._hidden))
        return encoded

    def encode_prompts(self, prompts: Sequence[Prompt], room: Sequence[int]) -> list[list[int]]:
        """Tokens to generate from. A document's context is trimmed to leave `room` for the reply."""
        requests = [Request(prompt, "") for prompt in prompts]
        layouts = []
        for prompt in prompts:
            *pieces, (last, trusted) = self._pieces(prompt)
            layouts.append([*pieces, (self._without_joining_space(last), trusted)])
        encoded = []
        for prompt, wanted, (ids, _, _) in zip(prompts, room, self._tokenise(requests, layouts), strict=True):
            lead = self._lead(prompt, ids)
            if not prompt.turns and self.context is not None:
                ids = ids[max(0, len(lead) + len(ids) + wanted - self.context) :]
            # In generation a hidden token takes up no position either, so it might as well be absent.
            encoded.append([token for token in lead + ids if token != self._hidden] or lead + ids)
        return encoded

    def document_windows(self, text: str) -> list[Encoded]:
        """A whole document for training. Later windows begin with a quarter of context, untrained."""
        lead = self._document_start
        ids = self._ids(text, trusted=False) + self._end
        size = min(self.context or _LONGEST_TRAINING_WINDOW, _LONGEST_TRAINING_WINDOW) - len(lead)
        windows, done = [], 0
        while done < len(ids):
            first = max(0, done - size // 4)
            row = (*lead, *ids[first : first + size])
            windows.append(Encoded(row, max(1, len(lead) + done - first), len(row)))
            done = first + size
        return windows

    def count(self, texts: Sequence[str]) -> list[int]:
        return [len(ids) for ids in self._call(list(texts))["input_ids"]] if texts else []

    def as_replies(self, prompts: Sequence[Prompt], texts: Sequence[str]) -> list[list[int]]:
        """The tokens with which a model would most likely write each text after its prompt."""
        spaced = [
            " " + text if text and self._space_joins_word and self._pieces(prompt)[-1][0].endswith(" ") else text
            for prompt, text in zip(prompts, texts, strict=True)
        ]
        return self._call(spaced)["input_ids"] if spaced else []

    def shorten(self, text: str, tokens: int) -> str:
        ids = self._ids(text, trusted=False)
        return text if len(ids) <= tokens else self.decode(ids[:tokens])

    def decode(self, ids: Sequence[int], *, control_tokens: bool = False) -> str:
        # Output layers are often padded beyond the vocabulary.
        known = [token for token in ids if token < self._vocabulary]
        return self.tokenizer.decode(known, skip_special_tokens=not control_tokens, clean_up_tokenization_spaces=False)

    def fits(self, tokens: int) -> bool:
        return self.context is None or tokens <= self.context

    def all_fit(self, requests: Sequence[Request]) -> bool:
        return all(self.fits(len(row.ids)) for row in self.encode(requests, must_fit=False))

    def _call(self, text: str | list[str], **options: bool) -> Any:
        return self.tokenizer(text, add_special_tokens=False, return_attention_mask=False, verbose=False, **options)

    def _ids(self, text: str, *, trusted: bool = True) -> list[int]:
        parts = [text] if trusted else self._inside_role.split(text)
        return [token for part in parts for token in self._call(part, split_special_tokens=not trusted)["input_ids"]]

    def _leading_tokens(self) -> list[int]:
        """What the tokenizer puts before any text: its start token, if it has the habit."""
        bare, dressed = self._ids("a"), list(self.tokenizer("a")["input_ids"])
        return dressed[: dressed.index(bare[0])] if bare and bare[0] in dressed else []

    def _frame(self, turns: int) -> Frame:
        if turns not in self._frames:
            self._frames[turns] = (
                chat_frame(self.tokenizer, turns, self._system_prompt, self.source)
                if self._template is None
                else plain_frame(self._template, turns, self._system_prompt)
            )
        return self._frames[turns]

    def _pieces(self, prompt: Prompt) -> _Pieces:
        if not prompt.turns:
            return [(self._instruction + prompt.prefix, False)]
        frame = self._frame(len(prompt.turns))
        pieces = []
        for before, turn in zip(frame.before, (self._instruction + prompt.turns[0], *prompt.turns[1:]), strict=True):
            pieces += [(before, True), (turn.strip() if frame.trims else turn, False)]
        if prompt.prefix and frame.opening.rstrip(" ").endswith(f"\n{prompt.prefix}"):
            # The template has said "Answer:" already.
            return [*pieces, (frame.opening.rstrip(" "), True)]
        return [*pieces, (frame.opening, True), *([(prompt.prefix, False)] if prompt.prefix else [])]

    def _without_joining_space(self, text: str) -> str:
        """Where a space belongs to the next word's token, it belongs to the answer."""
        return text.rstrip(" ") if self._space_joins_word else text

    def _tokenise(self, requests: Sequence[Request], layouts: list[_Pieces]) -> list[tuple[list[int], int, int]]:
        """Tokens of prompt, answer and closing as one text, with the span of those that overlap the answer."""
        if not requests:
            return []
        heads = ["".join(text for text, _ in pieces) for pieces in layouts]
        closings = [self._frame(len(r.prompt.turns)).closing if r.answer and _is_closed(r) else "" for r in requests]
        texts = [head + r.answer + closing for head, r, closing in zip(heads, requests, closings, strict=True)]
        has_offsets = getattr(self.tokenizer, "is_fast", False) and any(request.answer for request in requests)
        batch = self._call(texts, split_special_tokens=False, return_offsets_mapping=has_offsets)
        rows = []
        for index, (request, head, pieces) in enumerate(zip(requests, heads, layouts, strict=True)):
            ids = list(batch["input_ids"][index])
            begin, end = len(self._without_joining_space(head)), len(head) + len(request.answer)
            if any(self._control.search(text) for text, trusted in [*pieces, (request.answer, False)] if not trusted):
                before = [token for text, trusted in pieces for token in self._ids(text, trusted=trusted)]
                answer = self._ids(request.answer, trusted=False)
                rows.append((before + answer + self._ids(closings[index]), len(before), len(before) + len(answer)))
            elif not request.answer:
                rows.append((ids, len(ids), len(ids)))
            elif self._ways.split_prompt:
                start = len(self._ids(head))
                rows.append((ids, start, max(start, min(len(ids), len(self._ids(texts[index][:end]))))))
            elif has_offsets:
                spans = enumerate(batch["offset_mapping"][index])
                inside = [at for at, (first, last) in spans if last > begin and first < end] or [0, -1]
                rows.append((ids, inside[0], inside[-1] + 1))
            else:
                start = shared_start(self._ids(head[:begin]), ids)
                rows.append((ids, start, min(len(ids), len(self._ids(texts[index][:end])))))
        return rows

    def _lead(self, prompt: Prompt, ids: list[int]) -> list[int]:
        """The start token, unless the text has it already. A chat template has the last word on that."""
        if not prompt.turns:
            return self._document_start
        if self._ways.second_start:
            return self._leading
        if self._template is None or ids[: len(self._leading)] == self._leading:
            return []
        return self._leading

    def _framed(self, request: Request, ids: list[int], start: int, stop: int) -> Encoded:
        if _is_closed(request) and self._ways.extra_closing:
            ids = ids if ids[-1:] == self._end else ids + self._end
        elif _is_closed(request):
            ends = [at for at in range(stop, len(ids)) if ids[at] in self.stop_tokens]
            ids = ids[: ends[0] + 1] if ends else ids + self._end
        lead = self._lead(request.prompt, ids)
        # A first token with nothing before it has no probability.
        return Encoded((*lead, *ids), max(1, len(lead) + start), len(lead) + stop)

    def _cut(self, row: Encoded, most: int) -> Encoded:
        # A document with no start token begins with a token that is not scored, but counts.
        first = row.start - (row.start == 1 and not self._document_start)
        end = min(first + most, self.context or len(row.ids))
        return row if end >= row.stop or end <= row.start else Encoded(row.ids[:end], row.start, end)

    def _trim_context(self, row: Encoded) -> Encoded:
        kept = len(self._document_start)
        excess = 0 if self.context is None else min(len(row.ids) - self.context, row.start - max(kept, 1))
        if excess <= 0:
            return row
        return Encoded(row.ids[:kept] + row.ids[kept + excess :], row.start - excess, row.stop - excess)


def _is_closed(request: Request) -> bool:
    return bool(request.prompt.turns) and not request.unfinished
