"""An audit's page."""

from dataclasses import dataclass

from remnant.core.results.audit import LEAK_AT_K, AttackRow, Estimate, Result, SubjectChange
from remnant.reporting.annex import annex
from remnant.reporting.html import fill, number
from remnant.reporting.plain import detail_rows, first_page, has_ranks
from remnant.reporting.terminal import first_reasons, subject_counts

_MOST_TRANSCRIPTS = 2000
_MEASURES = {
    "clean-leak-rate": "(not an attack)",
    "success-rate": "",
    "facts-recovered": "(facts recovered by any)",
    "auc": "AUC",
    "tpr-at-1%-fpr": "found at 1% false positives",
}
_AXES = {
    "replies": "share of facts that any prompt recovered",
    "likelihood": "log-probability of the answers, nats a token (further right is better known)",
    "decoys": "lead of the true values on their look-alikes, in standard deviations (0 is no knowledge)",
}
_PROMPT_MEASURES = ("clean-leak-rate", "success-rate", "facts-recovered")


@dataclass(frozen=True)
class Table:
    """Attacks by models. The references share a column, which shows their mean and range."""

    columns: list[str]
    rows: list[tuple[str, str, list[tuple[str, str]]]]


def render(result: Result, fingerprint: str | None) -> str:
    from remnant.reporting.plots import curve_plot, plotted, subject_plot

    subjects = plotted(result.subjects)
    # Older results do not name their scale.
    on_text = not any(check.test == "likelihood" and check.outcome != "void" for check in result.evidence)
    axis = _AXES[result.scale or ("replies" if on_text else "likelihood")]
    changes = result.changes.subjects if result.changes else []
    # A refutation repeats itself for each attack that found the leak. Other verdicts' reasons all differ.
    reasons, other_reasons = first_reasons(result) if result.verdict == "refuted" else (result.reasons, [])
    transcripts = sorted(result.transcripts, key=lambda each: (each.model != "candidate", -(each.leakage or 0)))
    return fill(
        "report.html",
        result=result,
        fingerprint=fingerprint,
        first=first_page(result),
        annex=annex(result),
        reasons=reasons,
        other_reasons=other_reasons,
        images=result.provenance.get("kind") == "images",
        changed={each.subject: _change(each) for each in changes if each.after},
        dropped=[each for each in changes if each.after is None],
        ranked=has_ranks(result),
        detail_rows=detail_rows,
        in_order=sorted(result.subjects, key=lambda each: ("leaking", "untestable", "clear").index(each.status)),
        counts=subject_counts(result),
        plotted=len(subjects),
        subject_plot=subject_plot(subjects, axis, from_zero=result.scale == "decoys") if subjects else None,
        curves=[(curve.name, curve_plot(curve)) for curve in result.curves if curve.name != LEAK_AT_K],
        leak_plot=next((curve_plot(curve) for curve in result.curves if curve.name == LEAK_AT_K), None),
        prompts=_table([row for row in result.attacks if row.measure in _PROMPT_MEASURES]),
        membership=_table([row for row in result.attacks if row.measure in ("auc", "tpr-at-1%-fpr")]),
        residuals=[row for row in result.attacks if row.measure == "residual"],
        transcripts=transcripts[:_MOST_TRANSCRIPTS],
    )


def _change(change: SubjectChange) -> str:
    status = "added" if change.before is None else f"was {change.before}" * (change.before != change.after)
    return ", ".join(filter(None, [status, "rows changed" * change.rows_changed]))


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
        return number(sum(known) / len(known), style), f"{number(low, style)} to {number(high, style)}"

    def caption(row: AttackRow) -> str:
        return f"(chance is {row.chance:.0%})" if row.chance else _MEASURES[row.measure]

    return Table(columns, [(row.attack, caption(row), [cell(row, column) for column in columns]) for row in rows])


def _column(role: str) -> str:
    return "references" if role.startswith("reference") else role
