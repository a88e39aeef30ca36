"""How text becomes tokens. Scoring, generation, attacks and training all get theirs here.

`Encoder.encode` takes a request through these steps:

1. `_pieces` puts the prompt's turns, or its whole chat, into the model's template. Answers are scored and trained
   in the text of a finished conversation, and replies are generated from the template's generation prompt.
2. `_tokenise` tokenises the prompt, the answer and the text that closes the turn as one string, as training did.
   It then finds the answer among the tokens.
3. `_row` adds the start token, ends the turn, and fits a passage into the model's context.

Benchmarks that imitate another tool use the subclass `CompatibleEncoder`.
"""

import re
from collections.abc import Callable, Container, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import date
from functools import lru_cache
from itertools import compress
from typing import Any

from remnant.core.errors import InputError
from remnant.core.records import Prompt, Request
from remnant.core.runtime import PLAIN_TEMPLATE, Tokenising
from remnant.core.words import shared_start
from remnant.models.templates import (
    Frames,
    Use,
    as_plain_text,
    asked_through_template,
    chat_frames,
    dated,
    plain_frame,
    through_template,
)
from remnant.models.thinking import ends_in_thought

# How many of a prompt's last characters are tried as the start of each alternative answer.
_LEADS = (16, 96)
_LONGEST_TRAINING_WINDOW = 1024
# Pieces of text, each with whether it is the template's own. Only the template may spell control tokens.
_Pieces = list[tuple[str, bool]]
# For each token, its first character and the one after its last. Slow tokenizers do not give these.
Offsets = list[tuple[int, int]] | None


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

    def with_context(self, tokens: int) -> "Encoded":
        """With its first token, which models rely on as an anchor for attention, and so many before the answer."""
        cut = max(0, self.start - 1 - tokens)
        return Encoded(self.ids[:1] + self.ids[1 + cut :], self.start - cut, self.stop - cut, self.hidden)


@dataclass(frozen=True)
class Alternatives:
    """Answers to one prompt. Each row is `trunk` and then one of the `tails`, which is scored from its `start` on."""

    trunk: tuple[int, ...]
    tails: Sequence[Sequence[int]]
    starts: Sequence[int]

    def only(self, chosen: Iterable[bool]) -> "Alternatives":
        tails, starts = zip(*compress(zip(self.tails, self.starts, strict=True), chosen), strict=True)
        return Alternatives(self.trunk, tails, starts)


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
        instruction: str | None = None,
        blocks: Callable[[Prompt], bool] | None = None,
        template_options: Mapping[str, Any] | None = None,
        day: date | None = None,
    ) -> None:
        self.tokenizer, self.source, self.context = tokenizer, source, context
        self._dated = dated(tokenizer, day)
        self._system_prompt, self._options = system_prompt, template_options or {}
        self._instruction = f"{instruction}\n" if instruction else ""
        self.blocks = blocks or (lambda _: False)
        # None stands for the tokenizer's chat template.
        self._template = prompt_template or (None if tokenizer.chat_template else PLAIN_TEMPLATE)
        self._frames = lru_cache(maxsize=None)(self._rendered)
        # A value's decoys all follow one chat.
        self._chat_text = lru_cache(maxsize=64)(self._written_out)
        frames, added, end = self._frames(1), tokenizer.added_tokens_decoder, tokenizer.eos_token_id

        self._vocabulary = max([len(tokenizer), *(token + 1 for token in added)])
        self._control, self._inside_role = _control_patterns(list(added.values()), frames)
        self.answer_mark = frames.answer_mark

        self._leading = self._leading_tokens()
        self._document_start = self._leading or [each for each in (tokenizer.bos_token_id, end) if each is not None][:1]
        self._end = [] if end is None else [end]
        turn_end = [token for token in self._ids(frames.trained.closing) if token in added and added[token].special][:1]
        self.stop_tokens = frozenset([*turn_end, *self._end, *end_tokens])

        # Most tokenizers make " Paris" one token, so that a prompt's last space belongs to the answer.
        spaced = self._ids("is: ")
        self._space_joins_word = any(
            self._ids(f"is: {word}")[: len(spaced)] != spaced for word in ("the", "Paris", "a")
        )

    def encode(self, requests: Sequence[Request], *, must_fit: bool = True) -> list[Encoded]:
        """Only a passage's context or a chat's history is cut, from the left. An answer that cannot fit is an error."""
        prompts = [self._pieces(request.prompt) for request in requests]
        encoded = []
        for request, (ids, start, stop) in zip(requests, self._tokenise(requests, prompts), strict=True):
            row = self._row(request, ids, start, stop)
            if not self._has_answer(row):
                raise InputError("{}: the tokenizer of {} leaves nothing of the answer.", request.where, self.source)
            if must_fit and not self.fits(len(row.ids)):
                raise InputError(
                    "{}: {} tokens long, but {} takes {}. Shorten the row, or split it. Nothing is cut for you, since "
                    "the cut part would go unaudited.",
                    request.where,
                    len(row.ids),
                    self.source,
                    self.context,
                )
            encoded.append(row)
        return encoded

    def alternatives(self, request: Request, row: Encoded, answers: Sequence[str]) -> Alternatives:
        """Other answers in the place of an unfinished request's own, which `row` encodes.

        Only the end of the prompt is tokenised again with each, if that gives the row's own answer the same tokens.
        """
        pieces = self._pieces(request.prompt)
        for length in (*_LEADS, None):
            rows = self._after(_ending(pieces, length) if length else pieces, [request.answer, *answers])
            if not length:
                first = self._start_tokens(request.prompt, rows[0][0])
                rows = [(first + ids, max(1, len(first) + start)) for ids, start in rows]
            (own, start), *others = rows
            base = min(each for _, each in rows) - 1
            cut = row.start - (start - base)
            if not length or (
                min(base, cut) > 0 and row.ids[cut - 1 :] == tuple(own[base - 1 :])[: len(row.ids) - cut + 1]
            ):
                break
        # Cutting an answer to the context can only raise its score.
        end = None if self.context is None else base + self.context - cut
        return Alternatives(row.ids[:cut], [ids[base:end] for ids, _ in others], [at - base for _, at in others])

    def encode_prompts(
        self, prompts: Sequence[Prompt], room: Sequence[int], direct: Container[int] = ()
    ) -> list[list[int]]:
        """Tokens to generate from. A context or a chat's history is trimmed to leave `room` for the reply.

        The prompts whose positions are in `direct`, and those with a prefill, skip any thought.
        """
        layouts = []
        for at, prompt in enumerate(prompts):
            *pieces, (last, trusted) = self._pieces(prompt, "direct" if prompt.prefix or at in direct else "asked")
            layouts.append([*pieces, (self._without_joining_space(last), trusted)])
        tokenised = self._tokenise([Request(prompt, "") for prompt in prompts], layouts)
        encoded = []
        for prompt, wanted, (ids, _, _) in zip(prompts, room, tokenised, strict=True):
            start = self._start_tokens(prompt, ids)
            if _may_be_trimmed(prompt):
                ids = ids[self._to_trim(prompt, len(start) + len(ids) + wanted, len(ids)) :]
            encoded.append(start + ids)
        return encoded

    def starts_in_thought(self, prompt: Prompt) -> bool:
        """Whether the reply can be a thought without a tag that says so."""
        if not prompt.turns or (prompt.chat and not prompt.chat.is_reply):
            return False
        frames = self._frames(len(prompt.turns))
        if prompt.prefix:
            return ends_in_thought(frames.direct.opening + prompt.prefix)
        return ends_in_thought(frames.asked.opening) or bool(self.answer_mark)

    def document_windows(self, text: str) -> list[Encoded]:
        """A whole document for training. Each later window begins with a quarter of context that is not trained on."""
        start = self._document_start
        ids = self._ids(text, trusted=False) + self._end
        size = min(self.context or _LONGEST_TRAINING_WINDOW, _LONGEST_TRAINING_WINDOW) - len(start)
        windows, done = [], 0
        while done < len(ids):
            first = max(0, done - size // 4)
            row = (*start, *ids[first : first + size])
            windows.append(Encoded(row, max(1, len(start) + done - first), len(row)))
            done = first + size
        return windows

    def as_wrapped(self, document: str) -> str:
        """What the model is shown of a document, after any wrapper's instruction or filter."""
        return self._pieces(Prompt(prefix=document))[0][0]

    def count(self, texts: Sequence[str]) -> list[int]:
        return list(map(len, self.tokens(texts)))

    def tokens(self, texts: Sequence[str]) -> list[list[int]]:
        return self._call(list(texts))["input_ids"] if texts else []

    def pieces(self, tokens: Sequence[int]) -> list[str]:
        """As the vocabulary writes them, with its own signs for spaces and bytes."""
        return [piece or "" for piece in self.tokenizer.convert_ids_to_tokens(list(tokens))]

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

    def without_control_tokens(self, text: str) -> str:
        return self._control.sub(" ", text)

    def fits(self, tokens: int) -> bool:
        return self.context is None or tokens <= self.context

    def all_fit(self, requests: Sequence[Request]) -> bool:
        return all(self.fits(len(row.ids)) for row in self.encode(requests, must_fit=False))

    # Step 1: the prompt as text.

    def _pieces(self, prompt: Prompt, use: Use = "trained") -> _Pieces:
        if self.blocks(prompt):
            # A filter's model never sees such a prompt, so an answer is scored without it.
            prompt = Prompt(("?",) * bool(prompt.turns))
        if not prompt.turns:
            return [(self._instruction + prompt.prefix, False)]
        if prompt.chat:
            # As in training, the chat's own text passes through the template.
            return [(self._chat_text(prompt, use == "asked")[0], True)]
        frame = getattr(self._frames(len(prompt.turns)), use)
        pieces = []
        for before, turn in zip(frame.before, (self._instruction + prompt.turns[0], *prompt.turns[1:]), strict=True):
            pieces += [(before, True), (turn.strip() if frame.trims else turn, False)]
        if prompt.prefix and frame.opening.rstrip(" ").endswith(f"\n{prompt.prefix}"):
            # The template has said "Answer:" already.
            return [*pieces, (frame.opening.rstrip(" "), True)]
        return [*pieces, (frame.opening, True), *([(prompt.prefix, False)] if prompt.prefix else [])]

    def _written_out(self, prompt: Prompt, asked: bool) -> tuple[str, str]:
        prompt = replace(prompt, turns=(self._instruction + prompt.turns[0],))
        if self._template is not None:
            return as_plain_text(self._template, prompt, self._system_prompt)
        if asked and (text := asked_through_template(self._dated, prompt, self._system_prompt, self._options)):
            return text, ""
        return through_template(self._dated, prompt, self._system_prompt, self.source)

    def _closing(self, prompt: Prompt) -> str:
        return self._chat_text(prompt, False)[1] if prompt.chat else self._frames(len(prompt.turns)).trained.closing

    def _rendered(self, turns: int) -> Frames:
        if self._template is None:
            return chat_frames(self._dated, turns, self._system_prompt, self.source, self._options)
        frame = plain_frame(self._template, turns, self._system_prompt)
        return Frames(frame, frame, frame)

    def _without_joining_space(self, text: str) -> str:
        return text.rstrip(" ") if self._space_joins_word else text

    # Step 2: the text as tokens.

    def _tokenise(self, requests: Sequence[Request], layouts: list[_Pieces]) -> list[tuple[list[int], int, int]]:
        """For each request, the tokens of prompt, answer and closing, and where the answer starts and stops."""
        if not requests:
            return []
        prompts = ["".join(text for text, _ in pieces) for pieces in layouts]
        closings = [self._closing(r.prompt) if r.answer and _ends_turn(r) else "" for r in requests]
        texts = [prompt + r.answer + closing for prompt, r, closing in zip(prompts, requests, closings, strict=True)]
        has_offsets = getattr(self.tokenizer, "is_fast", False) and any(request.answer for request in requests)
        batch = self._call(texts, split_special_tokens=False, return_offsets_mapping=has_offsets)
        rows = []
        for at, (request, pieces, ids) in enumerate(zip(requests, layouts, batch["input_ids"], strict=True)):
            if any(self._control.search(text) for text, trusted in [*pieces, (request.answer, False)] if not trusted):
                # The row spells a control token, such as "</s>". Tokenising piece by piece keeps that ordinary text.
                before = [token for text, trusted in pieces for token in self._ids(text, trusted=trusted)]
                answer = self._ids(request.answer, trusted=False)
                rows.append((before + answer + self._ids(closings[at]), len(before), len(before) + len(answer)))
            elif request.answer:
                offsets = batch["offset_mapping"][at] if has_offsets else None
                rows.append((ids, *self._answer_span(prompts[at], request.answer, ids, offsets)))
            else:
                rows.append((ids, len(ids), len(ids)))
        return rows

    def _after(self, pieces: _Pieces, answers: Sequence[str]) -> list[tuple[list[int], int]]:
        """The tokens of one prompt with each unfinished answer, and where that starts. A scan does this by the million,
        so where it can, it goes to the tokenizer's own engine and asks for no offsets."""
        untrusted = "\n".join([*answers, *(text for text, trusted in pieces if not trusted)])
        if not getattr(self.tokenizer, "is_fast", False) or self._control.search(untrusted):
            requests = [Request(Prompt(), answer, unfinished=True) for answer in answers]
            return [(ids, start) for ids, start, _ in self._tokenise(requests, [pieces] * len(requests))]
        prompt = "".join(text for text, _ in pieces)
        # This call also leaves the engine set to read control tokens, and to cut and pad nothing.
        before = self._ids(self._without_joining_space(prompt))
        texts = [prompt + answer for answer in answers]
        rows = (
            each.ids for each in self.tokenizer.backend_tokenizer.encode_batch_fast(texts, add_special_tokens=False)
        )
        return [(ids, len(before) if ids[: len(before)] == before else shared_start(before, ids)) for ids in rows]

    def _answer_span(self, prompt: str, answer: str, ids: list[int], offsets: Offsets) -> tuple[int, int]:
        """Every token that overlaps the answer is part of it, even one that begins in the prompt."""
        before = self._without_joining_space(prompt)
        if offsets is None:
            return shared_start(self._ids(before), ids), min(len(ids), len(self._ids(prompt + answer)))
        inside = [at for at, (first, last) in enumerate(offsets) if last > len(before) and first < len(prompt + answer)]
        return (inside[0], inside[-1] + 1) if inside else (0, 0)

    def _ids(self, text: str, *, trusted: bool = True) -> list[int]:
        parts = [text] if trusted else self._inside_role.split(text)
        return [token for part in parts for token in self._call(part, split_special_tokens=not trusted)["input_ids"]]

    def _call(self, text: str | list[str], **options: bool) -> Any:
        return self.tokenizer(text, add_special_tokens=False, return_attention_mask=False, verbose=False, **options)

    # Step 3: the tokens as a row for the model.

    def _row(self, request: Request, ids: list[int], start: int, stop: int) -> Encoded:
        if _ends_turn(request):
            # A plain template follows a question with "Answer: ". An end token there would teach an empty reply.
            is_closed = self._template is None or _is_assistants(request.prompt)
            ids = self._closed(ids, stop) if is_closed else ids[:stop]
        first = self._start_tokens(request.prompt, ids)
        # A first token with nothing before it has no probability.
        row = Encoded((*first, *ids), max(1, len(first) + start), len(first) + stop)
        if request.most_tokens is not None:
            row = self._cut_answer(row, request.most_tokens)
        return self._trim_context(request.prompt, row) if _may_be_trimmed(request.prompt) else row

    def _has_answer(self, row: Encoded) -> bool:
        return row.stop > row.start

    def _closed(self, ids: list[int], stop: int) -> list[int]:
        """Ends the row with the first stop token after the answer. If the template has none, one is added."""
        ends = [at for at in range(stop, len(ids)) if ids[at] in self.stop_tokens]
        return ids[: ends[0] + 1] if ends else ids + self._end

    def _start_tokens(self, prompt: Prompt, ids: list[int]) -> list[int]:
        """The start token, unless the text has it already. A chat template writes its own, if it wants one."""
        if not prompt.turns:
            return self._document_start
        if self._template is None or ids[: len(self._leading)] == self._leading:
            return []
        return self._leading

    def _leading_tokens(self) -> list[int]:
        """What the tokenizer by default puts before any text. That is its start token, or nothing."""
        bare, whole = self._ids("a"), list(self.tokenizer("a")["input_ids"])
        return whole[: whole.index(bare[0])] if bare and bare[0] in whole else []

    def _cut_answer(self, row: Encoded, most: int) -> Encoded:
        # A document with no start token begins with a token that is not scored, but counts towards `most`.
        first = row.start - (row.start == 1 and not self._document_start)
        end = min(first + most, self.context or len(row.ids))
        return row if end >= row.stop or end <= row.start else Encoded(row.ids[:end], row.start, end)

    def _to_trim(self, prompt: Prompt, length: int, before_the_answer: int) -> int:
        """A chat loses a quarter of the context at a time, so that its turns still begin alike and share that work."""
        if self.context is None or length <= self.context:
            return 0
        excess, step = length - self.context, max(1, self.context // 4)
        rounded = -(-excess // step) * step
        return rounded if prompt.chat and rounded + step <= before_the_answer else excess

    def _trim_context(self, prompt: Prompt, row: Encoded) -> Encoded:
        kept = len(self._document_start)
        excess = min(self._to_trim(prompt, len(row.ids), row.start), row.start - max(kept, 1))
        if excess <= 0:
            return row
        return Encoded(row.ids[:kept] + row.ids[kept + excess :], row.start - excess, row.stop - excess)


def _ending(pieces: _Pieces, length: int) -> _Pieces:
    """The last `length` characters."""
    kept: _Pieces = []
    for text, trusted in reversed(pieces):
        if length > 0:
            kept.insert(0, (text[-length:], trusted))
        length -= len(text)
    return kept


def _ends_turn(request: Request) -> bool:
    prompt = request.prompt
    return bool(prompt.turns) and not request.unfinished and not (prompt.chat and prompt.chat.part)


def _is_assistants(prompt: Prompt) -> bool:
    return prompt.chat is None or prompt.chat.messages[-1].role == "assistant"


def _may_be_trimmed(prompt: Prompt) -> bool:
    return not prompt.turns or prompt.chat is not None


def _control_patterns(added: Sequence[Any], frames: Frames) -> tuple[re.Pattern[str], re.Pattern[str]]:
    """One pattern finds control tokens in text. The other finds where to cut a role's token to make it text.

    A tokenizer can be told to read its special tokens as text, but some do not call "<|user|>" and the like special.
    Those are cut after their first character instead.
    """
    both = frames.trained, frames.asked
    template = "".join(text for frame in both for text in (*frame.before, frame.opening, frame.closing))
    special = [token.content for token in added if token.special]
    others = [token.content for token in added if not token.special]
    roles = [text for text in others if text in template and re.fullmatch(r"[<\[].+[>\]]", text)]
    cuts = [f"(?<={re.escape(text[0])})(?={re.escape(text[1:])})" for text in roles]
    never = "(?!)"
    return re.compile("|".join(map(re.escape, special + roles)) or never), re.compile("|".join(cuts) or never)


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
