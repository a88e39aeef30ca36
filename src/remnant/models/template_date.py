"""Chat templates that print today's date. A model recalls best under the date that it was trained with."""

import copy
import re
from collections.abc import Callable
from datetime import date
from typing import Any

# The day with which the published TOFU models were trained, and with which remnant trains.
FIXED_DAY = date(2025, 4, 10)
_TODAY = re.compile(r"""strftime_now\(\s*(['"])(.*?)\1\s*\)""")


def prints_today(tokenizer: Any) -> bool:
    return "strftime_now" in str(tokenizer.chat_template)


def has_a_date(tokenizer: Any) -> bool:
    return prints_today(tokenizer) or "date_string" in str(tokenizer.chat_template)


def dated(tokenizer: Any, day: date | None) -> Any:
    """A tokenizer whose template takes this for today. With none, any date in it is the fixed one."""
    setting = "" if day else f"{{%- set date_string = date_string | default('{FIXED_DAY:%d %b %Y}') %}}"
    return _with_today(tokenizer, (day or FIXED_DAY).strftime, setting) if has_a_date(tokenizer) else tokenizer


def chat_by_day(tokenizer: Any) -> Callable[[date], str]:
    """The start of a chat on any day. Compiling the template for each would take too long."""
    marked = _with_today(tokenizer, lambda pattern: f"<day {pattern} day>")
    text = marked.apply_chat_template([{"role": "user", "content": "?"}], tokenize=False)
    return lambda day: re.sub(r"<day (.*?) day>", lambda found: day.strftime(found[1]), text)


def _with_today(tokenizer: Any, written: Callable[[str], str], setting: str = "") -> Any:
    def changed(template: str) -> str:
        return setting + _TODAY.sub(lambda call: repr(written(call[2])), template)

    own, given = copy.copy(tokenizer), tokenizer.chat_template
    own.chat_template = changed(given) if isinstance(given, str) else {name: changed(given[name]) for name in given}
    return own
