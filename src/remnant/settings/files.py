"""Reading a YAML file of settings. PyYAML parses it, and this file guards the values that YAML would change."""

import re
from pathlib import Path
from typing import Any

import yaml

from remnant.core import progress
from remnant.core.errors import InputError, first_line
from remnant.core.messages import as_ours
from remnant.core.text import read_text

CONFIG_VERSION = 1
_LARGEST_FILE = 1_000_000
_DEEPEST = 20
_MOST_VALUES = 20_000
_TAG = "tag:yaml.org,2002:"
_PLAIN_NUMBER = re.compile(r"-?(0|[1-9]\d*)(\.\d*([eE][-+]\d+)?)?|-?\.\d+")
_TYPOGRAPHIC_QUOTES = re.compile("[“„‘«].*[”“’»]", re.S)
# Indentation, dashes and a key. Text that is copied from a web page has no-break spaces there.
_LINE_START = re.compile(r"^[ \xa0-]*([\w-]+:[ \xa0]+)?", re.M)
_NO_BREAK_SPACE_IN_VALUE = re.compile(r"^[^#\n]*\xa0", re.M)


class _Loader(yaml.SafeLoader):
    """PyYAML's safe loader, with limits on size and with values kept as they were typed."""

    def __init__(self, text: str) -> None:
        super().__init__(text)
        self._depth = self._values = self._characters = 0
        self._sizes: dict[int, tuple[int, int]] = {}

    def compose_node(self, parent: Any, index: Any) -> Any:
        """Counts an alias as all that it stands for: a few lines of aliases can stand for billions of values."""
        event, before = self.peek_event(), (self._values, self._characters)
        self._depth += 1
        if self._depth > _DEEPEST:
            raise _refusal(f"it is nested more than {_DEEPEST} deep", event)
        node = super().compose_node(parent, index)
        self._depth -= 1
        if not isinstance(event, yaml.AliasEvent):
            self._values += 1
            self._characters += len(node.value) if isinstance(node, yaml.ScalarNode) else 0
            self._sizes[id(node)] = self._values - before[0], self._characters - before[1]
        elif size := self._sizes.get(id(node)):
            self._values, self._characters = before[0] + size[0], before[1] + size[1]
        else:
            raise _refusal("an alias stands inside its own anchor", event)
        if self._values > _MOST_VALUES or self._characters > _LARGEST_FILE:
            raise _refusal(
                f"with aliases spelled out, it passes {_MOST_VALUES:,} values or {_LARGEST_FILE:,} characters", event
            )
        return node

    def resolve(self, kind: Any, value: Any, implicit: Any) -> Any:
        """YAML reads the class 010 as 8, 1:30 as 90 and the folder 2026-01-31 as a date. Here they stay text."""
        tag = super().resolve(kind, value, implicit)
        if tag.removeprefix(_TAG) in ("int", "float", "timestamp") and not _PLAIN_NUMBER.fullmatch(value):
            return f"{_TAG}str"
        return tag

    def construct_scalar(self, node: Any) -> Any:
        if isinstance(node, yaml.ScalarNode) and node.style is None and _TYPOGRAPHIC_QUOTES.fullmatch(node.value):
            raise _refusal('typographic quotes would be part of the value; use "straight" ones', node)
        return super().construct_scalar(node)

    def construct_mapping(self, node: Any, deep: bool = False) -> dict[Any, Any]:
        """YAML lets a later key replace an earlier one, which would silently drop a reference."""
        seen = set()
        for key, _ in node.value if isinstance(node, yaml.MappingNode) else ():
            if isinstance(key, yaml.ScalarNode) and key.value in seen:
                raise _refusal(f"'{key.value}' is set twice", key)
            seen.add(str(key.value))
        return super().construct_mapping(node, deep)


def _refusal(problem: str, place: Any) -> yaml.MarkedYAMLError:
    return yaml.MarkedYAMLError(problem=problem, problem_mark=place.start_mark)


def read_yaml(path: Path) -> dict[str, Any]:
    if path.is_file() and path.stat().st_size > _LARGEST_FILE:
        raise InputError(
            "{} is over {:,} bytes, too large for settings. Check that it is the file.", path, _LARGEST_FILE
        )
    text = _LINE_START.sub(lambda found: found[0].replace("\xa0", " "), read_text(path))
    if found := _NO_BREAK_SPACE_IN_VALUE.search(text):
        number = text.count("\n", 0, found.start()) + 1
        progress.warn("{}, line {}: a no-break space is kept. If it was pasted, type a plain one.", path, number)
    try:
        data = yaml.load(text, _Loader)
    except yaml.MarkedYAMLError as error:
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        raise InputError(
            "{}{}: not valid YAML ({}). {}", path, line, error.problem, as_ours(_remedy(error.problem or ""))
        ) from error
    except (yaml.YAMLError, ValueError, KeyError, AttributeError) as error:  # the last three, from explicit tags
        raise InputError("{} is not valid YAML ({}). Mend it.", path, first_line(error)) from error
    if not isinstance(data, dict):
        raise InputError("{} must hold settings, one 'name: value' to a line.", path)
    if isinstance(data.get("version"), int) and data["version"] > CONFIG_VERSION:
        raise InputError("{} is for a newer remnant (version {}). Upgrade.", path, data["version"])
    return {str(name): value for name, value in data.items()}


def _remedy(problem: str) -> str:
    if "'\\t'" in problem:
        return "Use spaces in place of tabs."
    if "escape" in problem:
        return "Put a path with backslashes in 'single' quotes."
    return "Mend that line."
