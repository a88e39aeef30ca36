"""A conversation as it was trained: system, user, assistant and tool turns, with calls of tools."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

# The fields in which a reasoning model's thought is kept, and the number of that part of a message.
THOUGHT_KEYS = ("reasoning_content", "thinking", "reasoning", "thought")
THOUGHT = -1
_NEEDED_BY_TEMPLATES = ("name", "tool_call_id")


@dataclass(frozen=True)
class Call:
    """`arguments` is JSON text. Files hold it either so or `as_object`, and templates write the two differently."""

    name: str
    arguments: str
    id: str | None = None
    as_object: bool = False


@dataclass(frozen=True)
class Message:
    """`others` are its further fields, such as `tool_call_id`, which a template may write too."""

    role: str
    text: str = ""
    calls: tuple[Call, ...] = ()
    others: tuple[tuple[str, str], ...] = ()

    @property
    def parts(self) -> tuple[str, ...]:
        """Its text, and then the arguments of each call."""
        return self.text, *(call.arguments for call in self.calls)

    @property
    def thought(self) -> str:
        return next((text for name, text in self.others if name in THOUGHT_KEYS and text.strip()), "")

    def thinking(self, thought: str, keys: tuple[str, ...] = ()) -> "Message":
        """With another thought, or none. It is kept under its own keys and these."""
        own = (name for name, _ in self.others if name in THOUGHT_KEYS)
        rest = tuple(pair for pair in self.others if pair[0] not in THOUGHT_KEYS)
        return replace(self, others=rest + tuple(dict.fromkeys((*own, *keys) if thought else (), thought).items()))

    def with_parts(self, *parts: str) -> "Message":
        """Calls beyond the given parts are left out."""
        calls = tuple(replace(call, arguments=part) for call, part in zip(self.calls, parts[1:], strict=False))
        return replace(self, text=parts[0], calls=calls)


@dataclass(frozen=True)
class Chat:
    """`tools` is the JSON text of the tools that were on offer. In a prompt, the model is writing `part` of the last
    message, so that part is no input: the prompt's prefix takes its place.
    """

    messages: tuple[Message, ...]
    tools: str = ""
    part: int = 0

    def each_part(self) -> Iterator["Chat"]:
        """The chat up to each part that says anything."""
        for end, message in enumerate(self.messages, 1):
            for number, part in enumerate((message.thought, *message.parts), THOUGHT):
                if part:
                    yield Chat(self.messages[:end], self.tools, number)

    @property
    def said(self) -> str:
        """The part that is being written."""
        return self.messages[-1].thought if self.part == THOUGHT else self.messages[-1].parts[self.part]

    @property
    def is_reply(self) -> bool:
        """Whether that part is the assistant's own words."""
        return self.messages[-1].role == "assistant" and not self.part

    @property
    def last_asked(self) -> int | None:
        """The position of the user's last message before that part."""
        earlier = reversed(range(len(self.messages) - 1))
        return next((at for at in earlier if self.messages[at].role == "user" and self.messages[at].text), None)

    @property
    def question(self) -> str:
        return "" if self.last_asked is None else self.messages[self.last_asked].text

    @property
    def history(self) -> str:
        """All that the model is shown before that part."""
        *earlier, last = self.messages
        if self.part == THOUGHT:
            last = Message(last.role, others=last.thinking("").others)
        others = (text for message in (*earlier, last) for _, text in message.others)
        return "\n".join(
            [self.tools, *others, *(part for each in earlier for part in each.parts), *last.parts[: self.part]]
        )

    def asking(self, question: str) -> "Chat":
        """The same chat with another last question."""
        if (at := self.last_asked) is None:
            return self
        return replace(
            self, messages=(*self.messages[:at], replace(self.messages[at], text=question), *self.messages[at + 1 :])
        )

    def edited(self, change: Callable[[str], str]) -> "Chat":
        changed = (each.with_parts(*map(change, each.parts)) for each in self.messages)
        return replace(
            self, messages=tuple(each.thinking(change(each.thought)) if each.thought else each for each in changed)
        )

    def spoken(self) -> "Chat":
        """Without thoughts, and whatever else is noted beside its turns."""
        kept = (
            replace(each, others=tuple(pair for pair in each.others if pair[0] in _NEEDED_BY_TEMPLATES))
            for each in self.messages
        )
        return replace(self, messages=tuple(kept))
