"""Filling in a page: one file, with no script and nothing to fetch. Users' and models' text stays text."""

from typing import Any

import jinja2

from remnant.core.progress import printable
from remnant.reporting.terminal import BETTER, short, with_interval


def fill(template: str, **values: Any) -> str:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("remnant.reporting"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        finalize=_shown,
    )
    environment.filters |= {"interval": with_interval, "number": number, "short": short}
    return environment.get_template(template).render(better=BETTER, **values)


def number(value: float | None, style: str = ".2f") -> str:
    return "–" if value is None else f"{value:z{style}}"


def _shown(value: object) -> object:
    """Escaping deals with markup; this deals with characters that reorder or hide text."""
    return printable(value, keep="\n\t") if type(value) is str else "–" if value is None else value
