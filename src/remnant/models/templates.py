"""The fixed text that surrounds a conversation's turns."""

import re
from dataclasses import dataclass
from datetime import date
from typing import Any

from remnant.core.errors import InputError, first_line
from remnant.core.runtime import PLAIN_TEMPLATE, PRESETS
from remnant.models.thinking import ends_in_thought

# Some chat templates print today's date, which would make every score depend on the day.
# This is the date that the published TOFU models were trained with.
_FIXED_DAY = date(2025, 4, 10)
_TODAY = re.compile(r"""strftime_now\(\s*(['"])(.*?)\1\s*\)""")
# A marker for a turn's text: its number between two private-use characters.
_SLOT = "\ue000{}\ue001"
_SLOTS = re.compile("\ue000(\\d+)\ue001")


@dataclass(frozen=True)
class Frame:
    """`before[i]` precedes turn i. `opening` follows the last turn, and `closing` the answer.

    For "Question: {question}\\nAnswer: {answer}", `before` is ("Question: ",) and `opening` is "\\nAnswer: ".
    A template that `trims` takes the white space off both ends of each turn. One that `thinks` opens a thought
    when it asks for a reply, so the reply can be a thought without a tag that says so.
    """

    before: tuple[str, ...]
    opening: str
    closing: str
    trims: bool = False
    thinks: bool = False


def plain_frame(template: str, turns: int, system_prompt: str | None) -> Frame:
    template = template.replace("\\n", "\n")
    if "{answer}" not in template:
        template += "{answer}"
    parts = re.fullmatch(r"(.*)\{question\}(.*)\{answer\}(.*)", template, re.S)
    if parts is None or template.count("{question}") > 1:
        raise InputError(
            f"The prompt template must hold {{question}} once, as in {PLAIN_TEMPLATE!r}, "
            f"or name a preset: {', '.join(PRESETS)}."
        )
    ask, opening, closing = parts.groups()
    first = f"{system_prompt}\n\n{ask}" if system_prompt else ask
    return Frame(
        (first, *[opening, f"{closing}\n\n{ask}"] * (turns // 2)), opening, closing, thinks=ends_in_thought(opening)
    )


def apply_template(tokenizer: Any, messages: list[dict[str, Any]], **options: Any) -> str:
    """The chat template's text, the same on any day."""
    template = tokenizer.get_chat_template(tools=options.get("tools"))
    return tokenizer.apply_chat_template(
        messages,
        chat_template=_TODAY.sub(lambda call: repr(_FIXED_DAY.strftime(call[2])), template),
        tokenize=False,
        date_string=_FIXED_DAY.strftime("%d %b %Y"),
        enable_thinking=False,
        **options,
    )


def chat_frame(tokenizer: Any, turns: int, system_prompt: str | None, source: str) -> Frame:
    """Renders the chat template around markers, so that users' text never passes through it."""
    messages = [
        {"role": "assistant" if turn % 2 else "user", "content": _SLOT.format(turn)} for turn in range(turns + 1)
    ]
    system = [{"role": "system", "content": system_prompt}] if system_prompt else []

    def render(shown: list[dict[str, str]], **options: bool) -> list[str]:
        try:
            text = apply_template(tokenizer, system + shown, **options)
        except Exception as error:  # a template is a program, and can raise anything
            remedy = "Leave out --system-prompt, or give" if system else "Give"
            raise InputError(
                f"The chat template of {source} failed ({first_line(error)}). {remedy} --prompt-template."
            ) from error
        return _SLOTS.split(text)

    pieces = render(messages)
    if len(pieces) == 2 * turns + 1:
        # The template leaves out assistants' turns; the answer then follows its generation prompt.
        pieces = [*render(messages[:-1], add_generation_prompt=True), str(turns), ""]
    if pieces[1::2] != [str(turn) for turn in range(turns + 1)]:
        raise InputError(f"The chat template of {source} drops or repeats turns. Give --prompt-template.")
    *before, opening, closing = pieces[::2]
    spaced = [message | {"content": f" {message['content']}\n"} for message in messages]
    thinks = ends_in_thought(opening) or ends_in_thought(render(messages[:-1], add_generation_prompt=True)[-1])
    return Frame(tuple(before), opening, closing, render(spaced) == render(messages), thinks)
