"""The company that sends a statement, from a small YAML file."""

from pathlib import Path
from typing import NamedTuple

from remnant.core.errors import InputError
from remnant.core.messages import as_ours
from remnant.settings.files import read_yaml

_WAYS = ("address", "contact", "email", "phone", "website")


class Controller(NamedTuple):
    """`contact` has a line for each way to reach it."""

    name: str
    contact: list[str]


def read_controller(path: Path) -> Controller:
    given = {name.strip().lower(): value for name, value in read_yaml(path).items() if name != "version"}
    if unknown := [name for name in given if name not in ("name", *_WAYS)]:
        raise InputError("{}: '{}' is not known. Use name, {}.", path, unknown[0], as_ours(", ".join(_WAYS)))
    name, contact = _lines(given.get("name")), [line for way in _WAYS for line in _lines(given.get(way))]
    if not name or not contact:
        raise InputError("{} needs the company's 'name', and a 'contact' such as an email address. Add them.", path)
    return Controller(" ".join(name), contact)


def _lines(value: object) -> list[str]:
    if isinstance(value, dict | list):
        return [line for inner in (value.values() if isinstance(value, dict) else value) for line in _lines(inner)]
    return [] if value is None else [line.strip() for line in str(value).splitlines() if line.strip()]
