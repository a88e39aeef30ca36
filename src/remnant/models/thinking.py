"""Telling a reasoning model's thought from its answer."""

import re

# Extra tokens for a reply that ran out of room while thinking, on the second and the third try. The most is not
# given at once, because most thoughts are short and a local model's cache is as long as the room.
MORE_ROOM = (1024, 4096)

_OPENING = re.compile(
    r"<(?:\w+:)?(?:think|thinking|thought)>|\[THINK\]|◁think▷|<\|START_THINKING\|>|<\|begin_of_thought\|>"
    r"|<\|channel\|>analysis|<\|channel>thought"
)
_CLOSING = re.compile(
    r"</(?:\w+:)?(?:think|thinking|thought)>|\[/THINK\]|◁/think▷|<\|END_THINKING\|>|<\|end_of_thought\|>"
    r"|<\|channel\|>final(?:<\|message\|>)?|<channel\|>"
)

# gpt-oss names the speaker again between its thought and its answer.
_TAGS = re.compile(rf"{_OPENING.pattern}|{_CLOSING.pattern}|<\|start\|>assistant|<\|(?:end|message)\|>")


def has_thought(text: str) -> bool:
    """A closing tag is enough, since many chat templates put the opening one in the prompt."""
    return bool(_OPENING.search(text) or _CLOSING.search(text))


def thought_and_answer(text: str) -> tuple[str, str]:
    """Text with no tags is all answer, and text that ends inside a thought has none."""
    end = max((tag.end() for tag in _CLOSING.finditer(text)), default=0)
    return (text, "") if _OPENING.search(text, end) else (text[:end], text[end:])


def ends_in_thought(text: str) -> bool:
    return bool(_OPENING.search(_CLOSING.split(text)[-1]))


def without_tags(text: str) -> str:
    """A tag's own words are nothing that the model knows. It leaves a space, or the words beside it would join."""
    return _TAGS.sub(" ", text).strip()
