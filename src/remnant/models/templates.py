"""The fixed text that surrounds a conversation's turns."""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Literal

from remnant.core.errors import InputError, first_line
from remnant.core.messages import as_ours
from remnant.core.runtime import PLAIN_TEMPLATE, PRESETS
from remnant.models.thinking import ends_in_thought, has_thought

# A marker for a turn's text: its number between two private-use characters.
_SLOT = "\ue000{}\ue001"
_SLOTS = re.compile("\ue000(\\d+)\ue001")
_REPLY, _SYSTEM = _SLOT.format("reply"), _SLOT.format("system")

Use = Literal["trained", "asked", "direct"]
_Messages = list[dict[str, Any]]


@dataclass(frozen=True)
class Frame:
    """`before[i]` precedes turn i. `opening` follows the last turn, and `closing` the answer.

    For "Question: {question}\\nAnswer: {answer}", `before` is ("Question: ",) and `opening` is "\\nAnswer: ".
    A template that `trims` takes the white space off both ends of each turn.
    """

    before: tuple[str, ...]
    opening: str
    closing: str
    trims: bool = False


@dataclass(frozen=True)
class Frames:
    """A template writes a finished conversation, which is `trained` on, differently from one that is `asked` to go on.

    The first leads straight to the answer, but may lack the system prompt. The second may lead to a thought.
    `direct` is as asked, with any thought skipped.
    """

    trained: Frame
    asked: Frame
    direct: Frame

    @property
    def answer_mark(self) -> str:
        """What a model that is asked must itself write before its answer, unless that is a known tag of a thought."""
        whole, start = self.trained.opening, self.asked.opening
        rest = whole[len(start) :].strip() if whole.startswith(start) else ""
        return "" if has_thought(rest) else rest


def plain_frame(template: str, turns: int, system_prompt: str | None) -> Frame:
    template = template.replace("\\n", "\n")
    if "{answer}" not in template:
        template += "{answer}"
    parts = re.fullmatch(r"(.*)\{question\}(.*)\{answer\}(.*)", template, re.S)
    if parts is None or template.count("{question}") > 1:
        raise InputError(
            "The prompt template must hold {{question}} once, as in {}, or name a preset: {}.",
            as_ours(repr(PLAIN_TEMPLATE)),
            as_ours(", ".join(PRESETS)),
        )
    ask, opening, closing = parts.groups()
    first = f"{system_prompt}\n\n{ask}" if system_prompt else ask
    return Frame((first, *[opening, f"{closing}\n\n{ask}"] * (turns // 2)), opening, closing)


def apply_template(tokenizer: Any, messages: _Messages, /, **options: Any) -> str:
    return tokenizer.apply_chat_template(messages, tokenize=False, **options)


def finished_text(tokenizer: Any, messages: _Messages, /, **options: Any) -> str:
    """What a trainer writes for rows that hold no thoughts."""
    return apply_template(tokenizer, messages, enable_thinking=False, **options)


def generation_prompt(tokenizer: Any, messages: _Messages, /, **options: Any) -> str:
    """What a server would have the model go on from."""
    asked = apply_template(tokenizer, messages, add_generation_prompt=True, **options)
    if asked != apply_template(tokenizer, messages, **options):
        return asked
    # The template has no generation prompt, so only a finished conversation shows how a reply opens.
    answered = apply_template(tokenizer, [*messages, {"role": "assistant", "content": _REPLY}], **options)
    system = messages[0]["content"].strip() if messages[0]["role"] == "system" else ""
    return asked if system in asked and system not in answered else answered.partition(_REPLY)[0]


def chat_frames(
    tokenizer: Any, turns: int, system_prompt: str | None, source: str, options: Mapping[str, Any]
) -> Frames:
    """Renders the chat template around markers, so that users' text never passes through it.

    `options` are the template's settings where the model is deployed, so they count only when it is asked.
    """
    messages = [
        {"role": "assistant" if turn % 2 else "user", "content": _SLOT.format(turn)} for turn in range(turns + 1)
    ]
    finished, asking = partial(finished_text, tokenizer), partial(generation_prompt, tokenizer, **options)
    unthinking = partial(asking, enable_thinking=False)

    def render(write: Callable[[_Messages], str], shown: _Messages, system: str | None = system_prompt) -> str:
        try:
            return write([{"role": "system", "content": system}, *shown] if system else shown)
        except Exception as error:  # a template is a program, and can raise anything
            given = ["--system-prompt"] * bool(system) + ["--request-fields"] * bool(options and write is not finished)
            remedy = f"Leave out {' and '.join(given)}, or give" if given else "Give"
            raise InputError(
                "The chat template of {} failed ({}). {} --prompt-template.", source, first_line(error), as_ours(remedy)
            ) from error

    def frame(text: str) -> Frame:
        pieces = _SLOTS.split(text)
        if pieces[1::2] != [str(turn) for turn in range(turns + 1)]:
            raise InputError("The chat template of {} drops or repeats turns. Give --prompt-template.", source)
        *before, opening, closing = pieces[::2]
        return Frame(tuple(before), opening, closing, trims)

    whole, answer = render(finished, messages), messages[-1]["content"]
    trims = whole == render(finished, [each | {"content": f" {each['content']}\n"} for each in messages])
    if answer not in whole:
        # The template leaves out assistants' turns; the answer then follows its generation prompt.
        whole = render(partial(generation_prompt, tokenizer, enable_thinking=False), messages[:-1]) + answer
    if system_prompt and _SYSTEM not in render(asking, messages[:-1], _SYSTEM):
        raise InputError(
            "The chat template of {} ignores a system prompt, so the model would be tested without it. Leave out "
            "--system-prompt, or give --prompt-template.",
            source,
        )
    trained, direct = frame(whole), frame(render(unthinking, messages[:-1]) + answer)
    if ends_in_thought(direct.opening) or not direct.opening.startswith(trained.opening):
        # The template has no switch for thinking.
        direct = replace(direct, opening=trained.opening)
    return Frames(trained, frame(render(asking, messages[:-1]) + answer), direct)
