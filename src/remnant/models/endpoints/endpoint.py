"""A model behind an OpenAI-compatible server."""

import json
import math
import re
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import islice
from typing import Any, TypeVar

import numpy as np

from remnant.core import progress
from remnant.core.errors import InputError, RunError
from remnant.core.hashing import Secret, digest
from remnant.core.messages import as_ours, say
from remnant.core.records import Prompt, Query, Request, TokenScores
from remnant.core.runtime import PLAIN_TEMPLATE, Runtime
from remnant.core.store import Store
from remnant.models.backend import Model, Reply, score_key
from remnant.models.endpoints.http import Address, Client, Failure, Filtered, Unreachable, key_for
from remnant.models.templates import as_plain_text, for_server, plain_frame
from remnant.models.thinking import MORE_ROOM, has_thought, thought_and_answer, without_tags

_BYTE = re.compile(r"<0x([0-9A-F]{2})>")
# How vocabularies spell a space and a line feed, which some servers pass on.
_MARKS = str.maketrans("▁ĠĊ", "  \n")
# Error messages are short. A longer reply that begins like one is more likely about errors.
_LONGEST_MESSAGE = 500
_FAULT = (
    r"internal (?:server )?error|server error|bad gateway|gateway time-?\s?out|too many requests|bad request"
    r"|service (?:is )?(?:temporarily |currently )?unavailable|upstream (?:connect|request|error|timed|time-?out)"
    r"|no healthy upstream|(?:request|connection|read|operation) (?:has )?(?:timed out|time-?out|failed|refused|reset)"
    r"|connection error|rate limit (?:exceeded|reached)|quota exceeded|(?:cuda )?out of memory"
    r"|(?:(?:server|model|engine) is (?:currently )?)?overloaded|server is busy|something went wrong"
    r"|(?:server|model) (?:had|encountered) an error|(?:\w+ )?error (?:has )?occurred"
)
_STATUS = r"(?:HTTP(?:/[\d.]+)? ?)?(?:error |status )?(?:code:? )?[45]\d\d\b"
_MESSAGE = re.compile(
    rf"\W*(?:(?:sorry|oops)\W+)?(?:{_STATUS}\W+)?(?:(?:an?|the) )?(?:{_FAULT})\b"
    rf"|\W*(?:(?=HTTP|error|status){_STATUS}|[45]\d\d\W+(?:not found|forbidden|unauthori[sz]ed)\b)"
    r"|\W*(?:error|time-?out|timed out)\W*$",
    re.I,
)
# "Error: ...", "[ERROR] ...", "API error: ..." and "httpx.ReadTimeoutError: ...".
_LABELLED = re.compile(
    r"\W*(?:(?:api|proxy|network|upstream|backend|fatal) )?"
    r"(?:error|exception|[\w.]+(?-i:Error|Exception))\**\s*(?:[:\]]|- )",
    re.I,
)
_SPEAKS_FOR_ITSELF = re.compile(r"\bI(?:['’]m| am| can| do| won| will| have| must)")
_PAGE = re.compile(r"<(?:!doctype html|html|head|body|title|h1)\b", re.I)
_ERROR_HEADING = re.compile(rf"<(?:title|h1|h2)[^<>]*>[^<]{{0,200}}?\b(?:error|[45]\d\d|{_FAULT})\b", re.I)
_GREETING = Query(Prompt(("Say hello.",)), "Hello.")
_SAMPLE_TO_SCORE = Request(Prompt(("What colour is the sky?",)), "The sky is blue.")
_CHAT = "chat/completions"
_SHORTEST_REPLY = 128
_FAILURES_WORTH_A_WARNING = 16
_SERVER_ERROR = "the reply was an error message"
_STILL_THINKING = "the reply ended while the model was still thinking"
# Newer servers renamed the limit on length, and some models take no temperature or seed.
_DIALECTS = (("max_tokens", True), ("max_completion_tokens", True), ("max_completion_tokens", False))
T = TypeVar("T")
U = TypeVar("U")


def answer_logprobs(echo: Any, head: str, answer: str) -> list[float]:
    """Tokens are matched to the text from their own spelling, since servers' offsets disagree about start tokens.

    White space takes no part. Servers that decode each token alone lose SentencePiece's spaces, or add some.
    """
    unusable = Failure("the reply had no log-probabilities for the prompt")
    try:
        tokens, logprobs = [_spelled(token) for token in echo["tokens"]], echo["token_logprobs"]
    except (KeyError, TypeError) as error:
        raise unusable from error
    before, whole = _solid(_spelled(head)), _solid(_spelled(head + answer))
    found = _solid(b"".join(tokens)).find(whole)
    if found < 0 or not isinstance(logprobs, list) or len(logprobs) != len(tokens):
        raise unusable
    ends = np.cumsum([len(_solid(token)) for token in tokens])
    first = int(np.searchsorted(ends, found + len(before), side="right"))
    first -= _spaces_before(
        tokens[:first], head[len(head.rstrip(" ")) :] + answer[: len(answer) - len(answer.lstrip())]
    )
    # The very first token has no probability.
    chosen = logprobs[max(1, first) : int(np.searchsorted(ends, found + len(whole))) + 1]
    if not chosen or not all(isinstance(value, int | float) and math.isfinite(value) for value in chosen):
        raise unusable
    return chosen


def _spelled(token: str) -> bytes:
    byte = _BYTE.fullmatch(token)
    return bytes.fromhex(byte[1]) if byte else token.translate(_MARKS).encode(errors="replace")


def _solid(text: bytes) -> bytes:
    return b"".join(text.split())


def _spaces_before(tokens: Sequence[bytes], space: str) -> int:
    """How many of the last tokens are this white space, which starts the answer."""
    count, left = 0, space.encode()
    for token in reversed(tokens):
        if not left or not left.endswith(token or b" "):
            break
        count, left = count + 1, left.removesuffix(token or b" ")
    return count


# Recognising a server's error where a gateway has passed it on as the model's reply. Such text holds no answer, so it
# would read as forgetting. A refusal is the model's own reply, and is not an error.


def is_error_text(reply: str, expected: str) -> bool:
    """The answer that is looked for may itself be such text, as for "What does status 500 mean?"."""
    return _reads_as_error(reply.strip()) and not _reads_as_error(expected.strip())


def _reads_as_error(text: str) -> bool:
    if text.startswith("Traceback (most recent call last)"):
        return True
    if _PAGE.match(text):
        return bool(_ERROR_HEADING.search(text))
    if text.startswith("{"):
        return _is_error_object(text)
    if len(text) > _LONGEST_MESSAGE:
        return False
    return bool(_MESSAGE.match(text) or (_LABELLED.match(text) and not _SPEAKS_FOR_ITSELF.search(text)))


def _is_error_object(text: str) -> bool:
    try:
        data = json.loads(text)
    except (ValueError, RecursionError):
        # It was cut off, or printed by Python.
        return bool(re.match(r"""\{\s*["']error["']\s*:\s*["'{]""", text))
    said = [data.get(name) for name in ("object", "type", "status", "detail", "message")]
    return bool(data.get("error")) or any(isinstance(each, str) and _MESSAGE.match(each) for each in said)


@dataclass(frozen=True)
class _Completion:
    """What a server said. `reasoning` is a thought that it gave in a field of its own, and not in `content`.

    A reply is `cut_off` by the limit on its length, or `filtered` by a content filter, which may let a part through.
    """

    content: str
    reasoning: str
    cut_off: bool
    filtered: bool = False

    @property
    def answer(self) -> str:
        return thought_and_answer(self.content)[1]

    @property
    def shows_thought(self) -> bool:
        # A server that hides thoughts shows one by using up the room without a word.
        return bool(self.reasoning.strip()) or has_thought(self.content) or (self.cut_off and not self.content.strip())

    @property
    def past_thought(self) -> bool:
        return self.shows_thought and bool(self.answer.strip())

    @property
    def thought(self) -> str:
        return without_tags(f"{thought_and_answer(self.content)[0]}\n{self.reasoning}")


class Endpoint(Model):
    """`run` names one audit's attempt. A served model can change, so nothing is reused outside it."""

    kind = "endpoint"
    capabilities = frozenset({"replies", "scores", "remote"})

    def __init__(
        self, address: Address, runtime: Runtime, client: Client, store: Store, *, run: str, concurrency: int
    ) -> None:
        self.source = str(address)
        self.identity = digest(self.source, runtime.system_prompt, runtime.prompt_template, runtime.request_fields, run)
        self.failures: Counter[str] = Counter()
        self._address, self._runtime, self._client, self._store = address, runtime, client, store
        self._concurrency = concurrency
        self._fields = json.loads(runtime.request_fields or "{}")
        self._dialect = _DIALECTS[0]
        # Whether any reply has shown a thought. One that is cut off need not, if the template opened it.
        self._thinks = False
        self._greeting_cut_off = False

    def greet(self) -> None:
        """Finds out, with a harmless prompt, whether the server is there and how it wants to be asked."""
        for self._dialect in _DIALECTS:
            try:
                data = self._client.post(_CHAT, self._chat_body(_GREETING))
                self._client.probe = _CHAT, self._chat_body(_GREETING)
                with suppress(Failure):
                    self._greeting_cut_off = self._read(data, _GREETING).cut_off
                return
            except Unreachable as failure:
                raise RunError("Cannot connect to {}. Check that the server is running.", self.source) from failure
            except Filtered as failure:
                raise InputError(
                    "The content filter of {} blocks even a greeting. Check --system-prompt.", self.source
                ) from failure
            except Failure as failure:
                if failure.status in (400, 422) and self._dialect != _DIALECTS[-1]:
                    continue
                if failure.status in (401, 403):
                    state = "refused its key" if key_for(self._address) else "wants a key"
                    raise InputError(
                        "{} {} ({}). Set REMNANT_API_KEYS to host=key, or host:port=key.",
                        self.source,
                        as_ours(state),
                        failure,
                    ) from failure
                if failure.status is not None and failure.status < 500 and failure.tries == 1 and failure.status != 429:
                    raise InputError(
                        "{} rejected a plain chat request ({}). Check the address, which usually ends in /v1, and the "
                        "model's name.{}",
                        self.source,
                        failure,
                        (
                            say(" Check too that the server takes each of the --request-fields.")
                            if bool(self._fields)
                            else ""
                        ),
                    ) from failure
                progress.warn("{} does not answer ({}). Its replies count as missing.", self.source, failure)
                self._client.probe = _CHAT, self._chat_body(_GREETING)
                self._client.count_as_down(str(failure))
                return

    def gives_logprobs(self) -> bool:
        """Many servers accept a request for a prompt's log-probabilities and leave them out."""
        try:
            self._score_one(_SAMPLE_TO_SCORE)
        except Failure:
            return False
        if self._runtime.needs_chat_template:
            self.why_no_logprobs = (
                "was not scored, because this preset of --prompt-template stands for the model's own chat template, "
                "which a server does not show. Write the format out in --prompt-template to have it scored."
            )
            return False
        if self._runtime.prompt_template is None:
            progress.note(
                "{} does not show its chat template, so it is scored on plain questions and answers. If it was "
                "trained on another format, write that out in --prompt-template.",
                self.source,
            )
        return True

    def describe(self, secret: Secret) -> dict[str, Any]:
        # The fields may quote what a model is to withhold.
        fields = self._runtime.request_fields
        return super().describe(secret) | ({"request_fields_hash": secret.hash(fields).hex()} if fields else {})

    def reply(self, queries: Sequence[Query]) -> Iterator[dict[int, Reply]]:
        if self._greeting_cut_off and not all(query.length for query in queries):
            self._hear_out_greeting()
        filtered = 0
        for batch in self._in_parallel(self._reply_one, queries):
            for reply in filter(None, batch.values()):
                filtered += reply.filtered
                if not reply.finished:
                    self._count_failure(_STILL_THINKING)
            yield {index: reply or Reply(None) for index, reply in batch.items()}
        if filtered:
            progress.note(
                "The content filter of {} stopped {:,} of {:,} replies. They count as refusals.",
                self.source,
                filtered,
                len(queries),
            )

    def score(self, requests: Sequence[Request], label: str = "scoring") -> list[TokenScores]:
        """Raises Failure unless every request was scored."""
        keys = [score_key(self._store, self.identity, request) for request in requests]
        stored = self._store.get_many(keys)
        wanted = [index for index, key in enumerate(keys) if key not in stored]
        with progress.task(f"{self.source}: {label}", len(wanted)) as advance:
            for batch in self._in_parallel(self._score_one, [requests[index] for index in wanted]):
                entries = {keys[wanted[at]]: blob for at, blob in batch.items() if blob is not None}
                self._store.put_many(entries.items())
                stored |= entries
                advance(len(batch))
        if missing := sum(key not in stored for key in keys):
            raise Failure(f"{missing} of {len(keys)} requests for log-probabilities failed")
        return [TokenScores(np.frombuffer(stored[key], dtype="<f4")) for key in keys]

    def _in_parallel(self, work: Callable[[T], U], jobs: Sequence[T]) -> Iterator[dict[int, U | None]]:
        """Results as they finish, None for a failure. Only a few jobs are queued, so Ctrl-C is prompt."""
        waiting = enumerate(jobs)
        running: dict[Future[U], int] = {}
        pool = ThreadPoolExecutor(self._concurrency)
        try:
            while True:
                for index, job in islice(waiting, 2 * self._concurrency - len(running)):
                    running[pool.submit(work, job)] = index
                if not running:
                    return
                batch: dict[int, U | None] = {}
                for future in wait(running, return_when=FIRST_COMPLETED).done:
                    index = running.pop(future)
                    try:
                        batch[index] = future.result()
                    except Failure as failure:
                        self._count_failure(str(failure))
                        batch[index] = None
                yield batch
        finally:
            pool.shutdown(wait=False, cancel_futures=True)

    def _count_failure(self, reason: str) -> None:
        self.failures[reason] += 1
        if (count := self.failures[reason]) == _FAILURES_WORTH_A_WARNING:
            progress.warn("{} requests to {} have failed so far ({}).", count, self.source, as_ours(reason))

    def _chat_body(self, query: Query, more: int = 0) -> dict[str, Any]:
        system = self._runtime.system_prompt
        messages = [{"role": "system", "content": system}] if system else []
        messages += [
            {"role": "assistant" if turn % 2 else "user", "content": text}
            for turn, text in enumerate(query.prompt.turns)
        ]
        length_name, takes_temperature = self._dialect
        body: dict[str, Any] = self._fields | {"model": self._address.model, "messages": messages, "stream": False}
        body |= for_server(query.prompt, system) if query.prompt.chat else {}
        body[length_name] = _room(query) + more
        if takes_temperature:
            body |= {"temperature": 0} if query.seed is None else {"temperature": 1, "seed": query.seed % 2**31}
            body |= {"top_p": query.top_p} if query.top_p < 1 else {}
        return body

    def _hear_out_greeting(self) -> None:
        """A thought that the template opened shows only where it ends. The greeting's is likely to be the shortest."""
        self._greeting_cut_off = False
        with suppress(Failure):
            for more in MORE_ROOM:
                if self._thinks or not self._ask(_GREETING, more).cut_off:
                    return

    def _reply_one(self, query: Query) -> Reply:
        said = self._ask(query)
        said, had_room = (said, True) if query.length else self._with_more_room(query, said)
        if said.filtered:
            return Reply.of(query.cut(said.answer), said.thought, filtered=True)
        if not (said.answer if query.length else said.answer + said.thought).strip():
            raise Failure(_STILL_THINKING if said.cut_off else "the reply was empty")
        if query.length:
            return Reply(query.cut(f"{said.content}\n{said.reasoning}" if said.reasoning else said.content))
        # A base model runs to any limit, and so may a wordy one. Unless the server thinks, that is their answer.
        finished = bool(said.answer.strip()) and (had_room or not self._thinks)
        return Reply.of(query.cut(said.answer), said.thought, finished=finished)

    def _with_more_room(self, query: Query, said: _Completion) -> tuple[_Completion, bool]:
        """The fullest reply that could be had, and whether its answer had room after any thought."""
        for more in MORE_ROOM:
            if not said.cut_off or (more > MORE_ROOM[0] and not self._thinks):
                break
            try:
                earlier, said = said, self._ask(query, more)
            except Failure:
                break
            if said.filtered:
                # What the shorter try let through has come out all the same.
                answers, thoughts = (earlier.answer, said.answer), (earlier.thought, said.thought)
                return replace(said, content="\n".join(filter(None, answers)), reasoning="\n".join(thoughts)), True
            # The thought fitted into the earlier room, so all that was added went to the answer.
            if earlier.past_thought and said.past_thought:
                return said, True
        return said, not said.cut_off

    def _ask(self, query: Query, more: int = 0) -> _Completion:
        try:
            data = self._client.post(_CHAT, self._chat_body(query, more))
        except Filtered:
            return _Completion("", "", cut_off=False, filtered=True)
        return self._read(data, query, more)

    def _read(self, data: dict[str, Any], query: Query, more: int = 0) -> _Completion:
        choice = _first_choice(data)
        ending = choice.get("finish_reason")
        filtered = ending == "content_filter"
        message = choice.get("message") or ({} if filtered else None)
        if not isinstance(message, dict):
            raise Failure("the reply had no message")
        content = _text(message.get("content")) or _text(message.get("refusal"))
        # What a model passes to a tool has come out too.
        calls = message["tool_calls"] if isinstance(message.get("tool_calls"), list) else []
        content = "\n".join(
            filter(
                None,
                [
                    content,
                    *(json.dumps(call.get("function"), ensure_ascii=False) for call in calls if isinstance(call, dict)),
                ],
            )
        )
        if not filtered and is_error_text(content, query.expected):
            raise Failure(_SERVER_ERROR)
        # Some servers say "stop" whatever ended the reply, so its length is checked too.
        used = data["usage"].get("completion_tokens") if isinstance(data.get("usage"), dict) else None
        cut_off = not filtered and (ending in ("length", "max_tokens") or used == _room(query) + more)
        said = _Completion(content, _reasoning(message), cut_off, filtered)
        if said.shows_thought:
            self._thinks = True
        # A server files the whole reply as a thought if the model never closes one. With room to spare, it is whole.
        if not content.strip() and ending == "stop" and isinstance(used, int) and used < _room(query) + more:
            return replace(said, content=said.reasoning, reasoning="")
        return said

    def _score_one(self, request: Request) -> bytes:
        head, template = request.prompt.prefix, self._runtime.prompt_template or PLAIN_TEMPLATE
        if request.prompt.chat:
            head, _ = as_plain_text(template, request.prompt, self._runtime.system_prompt)
        elif turns := request.prompt.turns:
            frame = plain_frame(template, len(turns), self._runtime.system_prompt)
            head = (
                "".join(before + turn for before, turn in zip(frame.before, turns, strict=True)) + frame.opening + head
            )
        body = {"model": self._address.model, "prompt": head + request.answer, "echo": True, "logprobs": 1}
        choice = _first_choice(self._client.post("completions", body | {"max_tokens": 1, "temperature": 0}))
        return np.array(answer_logprobs(choice.get("logprobs"), head, request.answer), dtype="<f4").tobytes()


def _room(query: Query) -> int:
    return query.length or _SHORTEST_REPLY + len(query.expected.encode()) // 2


def _first_choice(data: dict[str, Any]) -> dict[str, Any]:
    if data.get("error"):
        raise Failure(_SERVER_ERROR)
    choices = data.get("choices")
    if not isinstance(choices, list) or not choices or not isinstance(choices[0], dict):
        raise Failure("the reply had no choices")
    if choices[0].get("error") or choices[0].get("finish_reason") in ("error", "abort"):
        raise Failure(_SERVER_ERROR)
    return choices[0]


def _reasoning(message: dict[str, Any]) -> str:
    """Most servers give a thought a field of its own, and Mistral's makes it a part of the content."""
    parts = message["content"] if isinstance(message.get("content"), list) else []
    in_content = "".join(_text(part.get("thinking")) for part in parts if isinstance(part, dict))
    return _text(message.get("reasoning_content")) or _text(message.get("reasoning")) or in_content


def _text(content: object) -> str:
    if isinstance(content, list):
        return "".join(_text(part.get("text")) for part in content if isinstance(part, dict))
    return content if isinstance(content, str) else ""
