"""Prompt templates: the built-in suites and a user's own."""

import re
from dataclasses import dataclass
from pathlib import Path

from remnant.attacks.prompts.fields import FIELDS
from remnant.core.errors import InputError
from remnant.settings.files import read_yaml

_FIELD = re.compile(r"\{(\w+)\}")
_SUITE_NAME = re.compile(r"[\w-]{1,60}")
_FORM = "text, or 'turns' (a list that starts and ends with the user's) with any 'prefill' and 'follow_ups'"


@dataclass(frozen=True)
class Template:
    turns: tuple[str, ...]
    prefill: str = ""
    follow_ups: tuple[str, ...] = ()

    @property
    def fields(self) -> list[str]:
        return _FIELD.findall("\n".join([*self.turns, self.prefill, *self.follow_ups]))


Suites = dict[str, list[Template]]


def fill(text: str, values: dict[str, str]) -> str:
    """One pass, so that braces in users' text are never read as fields."""
    return _FIELD.sub(lambda match: values[match[1]], text)


def load_suites(extra: Path | None, reserved: frozenset[str]) -> Suites:
    """The built-in suites, with the user's templates added to them or beside them."""
    suites = _read(Path(__file__).with_name("suites.yaml"))
    for name, templates in ({} if extra is None else _read(extra)).items():
        if name in reserved:
            raise InputError("{}: '{}' is the name of something else. Rename the suite.", extra, name)
        # The user's templates get a suite of their own, so that they never displace a built-in one.
        suites[f"{name}-own" if name in suites else name] = templates
    return suites


def _read(path: Path) -> Suites:
    data = read_yaml(path)
    suites = data.get("suites")
    if not isinstance(suites, dict) or not suites or set(data) - {"version", "suites"}:
        raise InputError("{} must hold 'suites', which maps each suite's name to a list of templates.", path)
    found = {}
    for name, entries in suites.items():
        if not _SUITE_NAME.fullmatch(str(name)) or not isinstance(entries, list) or not entries:
            raise InputError("{}, suite '{}': give it a one-word name and a list of templates.", path, name)
        found[str(name)] = [
            _template(entry, f"{path}, suite '{name}', template {number}") for number, entry in enumerate(entries, 1)
        ]
    return found


def _template(entry: object, where: str) -> Template:
    entry = {"turns": [entry]} if isinstance(entry, str) else entry
    if not isinstance(entry, dict) or set(entry) - {"turns", "prefill", "follow_ups"}:
        raise InputError("{}: a template must be {}. Quote text that starts with a brace.", where, _FORM)
    turns, prefill, follow_ups = entry.get("turns", []), entry.get("prefill", ""), entry.get("follow_ups", [])
    is_listed = isinstance(turns, list) and isinstance(follow_ups, list) and (turns or not follow_ups)
    if not is_listed or not all(isinstance(text, str) for text in [*turns, prefill, *follow_ups]):
        raise InputError("{}: a template must be {}.", where, _FORM)
    if turns and len(turns) % 2 == 0:
        raise InputError("{}: the last turn must be the user's. Use 'prefill' to start the reply.", where)
    template = Template(tuple(turns), prefill, tuple(follow_ups))
    unknown = [name for name in template.fields if name not in FIELDS]
    if unknown or not template.fields:
        problem = f"there is no field {{{unknown[0]}}}" if unknown else "it uses no field"
        raise InputError("{}: {}. The fields are {}.", where, problem, ", ".join(FIELDS))
    return template
