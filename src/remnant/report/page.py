"""The HTML report: one file, with no script and nothing to fetch."""

from dataclasses import dataclass

import jinja2
from markupsafe import Markup

from remnant.progress import printable
from remnant.report.plots import curve_plot, plotted, subject_plot
from remnant.report.terminal import subject_counts, with_interval
from remnant.result import AttackRow, Estimate, Result

_MOST_TRANSCRIPTS = 2000
_MEASURES = {
    "clean-leak-rate": "(not an attack)",
    "success-rate": "",
    "facts-recovered": "(facts recovered by any)",
    "auc": "AUC",
    "tpr-at-1%-fpr": "found at 1% false positives",
}
_PROMPT_MEASURES = ("clean-leak-rate", "success-rate", "facts-recovered")


@dataclass(frozen=True)
class Table:
    """Attacks by models. The references share a column, which shows their mean and range."""

    columns: list[str]
    rows: list[tuple[str, str, list[tuple[str, str]]]]


def render(result: Result) -> str:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("remnant.report"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        finalize=_shown,
    )
    environment.filters |= {"interval": with_interval, "number": _number}
    subjects = plotted(result.subjects)
    on_text = not any(check.test == "likelihood" and check.outcome != "void" for check in result.evidence)
    axis = (
        "share of facts that any prompt recovered"
        if on_text
        else "log-probability of the answers, nats a token (further right is better known)"
    )
    return environment.get_template("report.html").render(
        result=result,
        counts=subject_counts(result),
        plotted=len(subjects),
        subject_plot=Markup(subject_plot(subjects, axis)) if subjects else None,
        curves=[(curve.name, Markup(curve_plot(curve))) for curve in result.curves],
        prompts=_table([row for row in result.attacks if row.measure in _PROMPT_MEASURES]),
        membership=_table([row for row in result.attacks if row.measure in ("auc", "tpr-at-1%-fpr")]),
        residuals=[row for row in result.attacks if row.measure == "residual"],
        transcripts=sorted(result.transcripts, key=lambda each: (each.model != "candidate", -(each.leakage or 0)))[
            :_MOST_TRANSCRIPTS
        ],
    )


def _shown(value: object) -> object:
    """Escaping deals with markup; this deals with characters that reorder or hide text."""
    return printable(value, keep="\n\t") if type(value) is str else "–" if value is None else value


def _number(value: float | None, style: str = ".2f") -> str:
    return "–" if value is None else f"{value:z{style}}"


def _table(rows: list[AttackRow]) -> Table | None:
    if not rows:
        return None
    columns = list(dict.fromkeys(_column(role) for row in rows for role in row.models))

    def cell(row: AttackRow, column: str) -> tuple[str, str]:
        style = ".2f" if row.measure == "auc" else ".0%"
        values: list[Estimate] = [value for role, value in row.models.items() if _column(role) == column]
        known = [value.estimate for value in values if value.estimate is not None]
        if not known:
            return "–", ""
        low, high = (min(known), max(known)) if len(values) > 1 else (values[0].low, values[0].high)
        return _number(sum(known) / len(known), style), f"{_number(low, style)} to {_number(high, style)}"

    return Table(
        columns,
        [
            (
                row.attack,
                f"(chance is {row.chance:.0%})" if row.chance else _MEASURES[row.measure],
                [cell(row, column) for column in columns],
            )
            for row in rows
        ],
    )


def _column(role: str) -> str:
    return "references" if role.startswith("reference") else role
