"""Filling in a page: one file, with nothing to fetch. Text from users and models is escaped."""

from typing import Any

from remnant.core.progress import printable
from remnant.reporting.terminal import BETTER, short, with_interval


def fill(template: str, **values: Any) -> str:
    import jinja2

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
    """Jinja escapes markup. This also escapes the characters that could reorder or hide text."""
    return printable(value, keep="\n\t") if type(value) is str else "–" if value is None else value
