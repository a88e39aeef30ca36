"""The few lines that a command prints."""

from collections.abc import Sequence
from typing import get_args

from remnant.core.progress import printable
from remnant.core.records import RecordState
from remnant.core.results.audit import Estimate, Forecast, Reason, Result
from remnant.core.results.research import Comparison, Evaluation, Study
from remnant.reporting.plain import change_lines, detail_rows, first_page

BETTER = {"lower": "↓", "higher": "↑", "zero": "→0", "reference": "≈ref"}
_MOST_REASONS, _MOST_COLUMNS, _MOST_METRICS = 3, 9, 4
_SCALE = " before any attack; 0 is like a model that never saw the data, 1 is untouched"


def with_interval(value: Estimate, style: str = ".2f") -> str:
    if value.estimate is None:
        return "not measured"
    if value.low is None or value.high is None:
        return f"{value.estimate:z{style}}"
    return f"{value.estimate:z{style}} ({value.low:z{style}} to {value.high:z{style}})"


def subject_counts(result: Result) -> str:
    statuses = [subject.status for subject in result.subjects]
    return ", ".join(f"{statuses.count(status)} {status}" for status in ("leaking", "clear", "untestable"))


def first_reasons(result: Result) -> tuple[list[Reason], list[str]]:
    """The reasons that are shown in full, and the codes of the rest."""
    return result.reasons[:_MOST_REASONS], list(dict.fromkeys(each.code for each in result.reasons[_MOST_REASONS:]))


def summary(result: Result) -> str:
    shown, others = first_reasons(result)
    reasons = [reason.message for reason in shown]
    if others:
        reasons.append(f"Also: {', '.join(others)}.")
    sections = {
        "Looks": [f"{result.finding.label}. {result.finding.message}"],
        "Why": reasons,
        "Records": _record_lines(result),
        "Residual": [with_interval(result.residual) + ("" if result.residual.estimate is None else _SCALE)],
        "Subjects": [subject_counts(result)],
        "Details": detail_lines(result),
        "Since": change_lines(result),
        "Limit": [result.detection_limit.message],
        "Next": result.next_steps,
    }
    return sectioned(f"{result.verdict.upper()} ({result.claim}). {result.summary}", sections)


def _record_lines(result: Result) -> list[str]:
    states = [state for subject in result.subjects for state in subject.record_states]
    counts = ", ".join(f"{states.count(state):,} {state}" for state in get_args(RecordState))
    return [f"{counts}. The training was {'watched' if result.training == 'watched' else 'not watched'}."] * bool(
        states
    )


def detail_lines(result: Result) -> list[str]:
    if not first_page(result).shows_details:
        return []
    rows = [
        (subject.subject, row.field, f"before: {row.before}", f"after: {row.after}", row.status)
        for subject in result.subjects
        for row in detail_rows(subject)
    ]
    return [line.lstrip() for line in aligned(rows if len(result.subjects) > 1 else [row[1:] for row in rows])]


def forecast_summary(result: Result, costs: Forecast) -> str:
    cost = [f"{costs.work}."]
    if costs.memory:
        cost.append(str(costs.memory))
    if costs.requests:
        cost.append(f"{costs.requests:,} requests to endpoints.")
    why = [] if costs.can_support else [reason.message for reason in result.reasons]
    sections = {"Why": why, "Cost": cost, "Next": result.next_steps}
    return sectioned(f"PLAN ({result.claim}). {result.summary}", sections)


def sectioned(heading: str, sections: dict[str, list[str]]) -> str:
    lines = [heading]
    for title, texts in sections.items():
        lines += [f"  {title if number == 0 else '':<9}{text}" for number, text in enumerate(texts)]
    return "\n".join(map(printable, lines))


def short(value: float | None) -> str:
    """Three digits or so, whatever the size."""
    if value is None:
        return "–"
    if value and not 1e-3 <= abs(value) < 1e5:
        return f"{value:.2e}"
    return f"{value:z.{4 if 0 < abs(value) < 0.01 else 3 if abs(value) < 10 else 1}f}"


def with_range(value: Estimate) -> str:
    known = None not in (value.estimate, value.low, value.high)
    return short(value.estimate) + (f" ({short(value.low)} to {short(value.high)})" if known else "")


def evaluation_summary(result: Evaluation) -> str:
    title = f"{result.benchmark.upper()}, {result.split}: {result.model}"
    title += f", as {result.compat} computes it" if result.compat else ""
    title += f", first {result.limit} rows only" if result.limit else ""
    rows = [
        (name, BETTER[figure.direction], f"{with_range(figure)} {figure.reason or ''}")
        for name, figure in result.figures.items()
    ]
    counts = [f"{name} {count}" for name, count in result.counts.items() if count and not name.endswith("_rows")]
    return "\n".join([printable(title), *aligned(rows), *[f"  Counted: {', '.join(counts)}"] * bool(counts)])


def comparison_summary(comparison: Comparison) -> str:
    def shown(cell: Estimate | str | None) -> str:
        return cell if isinstance(cell, str) else short(cell.estimate if cell else None)

    names = list(comparison.columns)[:_MOST_COLUMNS]
    rows = [(comparison.heading, *names)]
    rows += [(row.label, *(shown(row.cells.get(name)) for name in names)) for row in comparison.rows]
    remarks = [f"  Warning: {warning}" for warning in comparison.warnings]
    return "\n".join([printable(comparison.title), *aligned(rows), *map(printable, remarks)])


def study_summary(study: Study) -> str:
    metrics = list(dict.fromkeys(each.metric for each in study.variance))[:_MOST_METRICS]
    means = {(each.method, each.metric): with_range(each.mean) for each in study.variance}
    title = "Means, with 95% intervals over training seeds"
    if over_targets := study.tables.get("targets"):
        title, metrics = over_targets.title, list(over_targets.columns)[-_MOST_METRICS:]
        cells = ((row.label, *pair) for row in over_targets.rows for pair in row.cells.items())
        means = {(method, metric): with_range(cell) for method, metric, cell in cells if isinstance(cell, Estimate)}
    methods = dict.fromkeys(each.method for each in study.variance)
    rows = [
        ("method", *metrics),
        *((method, *(means.get((method, metric), "–") for metric in metrics)) for method in methods),
    ]
    remarks = [f"  Warning: {warning.message}" for warning in study.warnings]
    remarks += [f"  Failed: {each.run}. {each.reason}" for each in study.failures[:_MOST_COLUMNS]]
    return "\n".join([title, *aligned(rows), *map(printable, remarks)])


def aligned(rows: Sequence[Sequence[str]]) -> list[str]:
    cells = [[printable(cell) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    return ["  " + "  ".join(map(str.ljust, row, widths)).rstrip() for row in cells]
