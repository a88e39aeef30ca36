"""A comparison's files: its table as JSON, CSV, Markdown and LaTeX, and its page."""

import csv
import io
import os
import re
from collections.abc import Callable, Collection, Mapping, Sequence
from pathlib import Path
from typing import Any

from remnant.core.errors import InputError
from remnant.core.files import as_label
from remnant.core.progress import printable
from remnant.core.results.audit import Estimate, Result
from remnant.core.results.research import FORGET_TASK, HARNESS, Comparison, Direction, Evaluation, Plot, Point, Row
from remnant.data.benchmarks.registry import BENCHMARKS
from remnant.reporting.output import Output, R, figure_files, file_names, fill
from remnant.reporting.terminal import BETTER, short, subject_counts, with_range

# Markdown's special characters. The last three patterns would turn a bare address into a link.
_MARKDOWN = re.compile(r"[\\`*\[\]<>|~$&!]|(?<![^\W_])_|_(?![^\W_])|@|:(?=//)|(?<=www)\.")
_LATEX = {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}"}
_LATEX |= {"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}", "[": "{[}", "]": "{]}", "*": "{*}"}
_LATEX_ARROWS = {"lower": r"$\downarrow$", "higher": r"$\uparrow$", "zero": r"$\to 0$", "reference": r"$\approx$ref."}
# The heading of the first column, where each row is a run.
RUN = "run"
_MOST_LARGE_PLOTS = 4
# How far above tau a retention may lie and still count as matched.
_MATCHED = 0.02


def as_csv(comparison: Comparison) -> str:
    """Each figure has three columns: itself, and the ends of its interval."""
    worded = {name for row in comparison.rows for name, cell in row.cells.items() if isinstance(cell, str)}
    header = [comparison.heading]
    for name in comparison.columns:
        header += [name] if name in worded else [name, f"{name}_low", f"{name}_high"]
    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    writer.writerow(map(as_label, header))
    for row in comparison.rows:
        cells: list[object] = [as_label(row.label)]
        for name in comparison.columns:
            cell = row.cells.get(name, Estimate())
            values = [as_label(cell)] if isinstance(cell, str) else [cell.estimate, cell.low, cell.high]
            cells += values[:1] if name in worded else values
        writer.writerow(cells)
    return text.getvalue()


def as_markdown(comparison: Comparison) -> str:
    def escaped(text: str) -> str:
        return _MARKDOWN.sub(r"\\\g<0>", printable(text))

    def shown(cell: Estimate | str | None) -> str:
        return escaped(cell) if isinstance(cell, str) else with_range(cell or Estimate())

    header = [escaped(name) + (f" {BETTER[way]}" if way else "") for name, way in comparison.columns.items()]
    lines = [[escaped(comparison.heading), *header], ["---"] * (len(header) + 1)]
    lines += [
        [escaped(row.label), *(shown(row.cells.get(name)) for name in comparison.columns)] for row in comparison.rows
    ]
    remarks = [f"\nWarning: {escaped(warning)}\n" for warning in comparison.warnings]
    return "".join(f"| {' | '.join(line)} |\n" for line in lines) + "".join(remarks)


def as_latex(comparison: Comparison) -> str:
    """A bare tabular that needs no package."""

    def escaped(text: str) -> str:
        return re.sub(r"[\\~^<>|\[\]*&%$#_{}]", lambda found: _LATEX.get(found[0], f"\\{found[0]}"), printable(text))

    def number(value: float) -> str:
        return re.sub(r"e\+?(-?)0*(\d+)", r"\\cdot 10^{\1\2}", short(value))

    def shown(cell: Estimate | str | None) -> str:
        if isinstance(cell, str):
            return escaped(cell)
        if cell is None or cell.estimate is None:
            return "--"
        if cell.low is None or cell.high is None:
            return f"${number(cell.estimate)}$"
        return f"${number(cell.estimate)}$ {{\\scriptsize $[{number(cell.low)}, {number(cell.high)}]$}}"

    header = [escaped(name) + (f" {_LATEX_ARROWS[way]}" if way else "") for name, way in comparison.columns.items()]
    body = [
        [escaped(row.label), *(shown(row.cells.get(name)) for name in comparison.columns)] for row in comparison.rows
    ]
    first, *rest = (" & ".join(line) + r" \\" for line in [[escaped(comparison.heading), *header], *body])
    lines = [f"% Warning: {printable(warning)}" for warning in comparison.warnings]
    lines.append(rf"\begin{{tabular}}{{l{'r' * len(header)}}}")
    lines += [r"\hline", first, r"\hline", *rest, r"\hline", r"\end{tabular}"]
    return "\n".join(lines) + "\n"


def drawn(comparison: Comparison, prefix: str = "") -> dict[str, Any]:
    """Its plots, in order, each under a name for its file."""
    if not comparison.plots:
        return {}
    from remnant.reporting.plots import scatter

    # What follows the colon in a title is a result, which must not change the file's name.
    names = file_names(prefix + re.split("[:.]", plot.title)[0] for plot in comparison.plots)
    small = len(comparison.plots) > _MOST_LARGE_PLOTS
    return {name: scatter(plot, small=small) for name, plot in zip(names, comparison.plots, strict=True)}


def _for_paper(comparison: Comparison) -> tuple[dict[str, Any], dict[str, str | bytes]]:
    return (plots := drawn(comparison)), figure_files(plots)


def _page(comparison: Comparison, fingerprint: str | None, plots: Mapping[str, Any]) -> str:
    titled = list(zip((plot.title for plot in comparison.plots), plots.values(), strict=True))
    small = len(plots) > _MOST_LARGE_PLOTS
    return fill("comparison.html", comparison=comparison, plots=titled, small=small, fingerprint=fingerprint)


FORMATS = {"csv": as_csv, "md": as_markdown, "tex": as_latex}
COMPARISON = Output(
    Comparison,
    "comparison.json",
    b'"columns"',
    "report",
    page=_page,
    extra_files={f"comparison.{kind}": write for kind, write in FORMATS.items()},
    signed=True,
    for_paper=_for_paper,
)


def labels(paths: Sequence[str | Path]) -> list[str]:
    """The shortest ends of the paths that tell them apart. A long end is given without the parts that all share."""
    parts = [Path(os.path.normpath(Path(path).absolute())).parts for path in paths]
    depth = next(
        depth
        for depth in range(1, max(map(len, parts)) + 1)
        if len({each[-depth:] for each in parts}) == len(set(parts))
    )
    places = [at for at in range(-depth, 0) if depth <= 2 or len({each[at:][:1] for each in parts}) > 1]
    return [str(Path(*(each[at] for at in places if at >= -len(each)))) for each in parts]


def span(values: Collection[float], written: Callable[[float], str]) -> str:
    """From the lowest to the highest, or one figure if both are written alike."""
    return " to ".join(dict.fromkeys(written(end(values)) for end in (min, max))) if values else "–"


def unmatched(tau: float, retentions: Mapping[str, Sequence[float]]) -> list[str]:
    """Names the methods that are not at the retention `tau` in each of their runs. A wrapper has no retention."""
    warnings = []
    above = {
        name: span(each, "{:.0%}".format) for name, each in retentions.items() if each and max(each) > tau + _MATCHED
    }
    if above:
        warnings.append(
            f"Not matched at {tau:.0%} retention: {', '.join(f'{name} ({kept})' for name, kept in above.items())}. "
            "These keep more than the others, so they may forget less for that reason alone. Mixing can only take "
            "unlearning back: where alpha is 1, unlearn harder."
        )
    if wrappers := [name for name, each in retentions.items() if not each]:
        warnings.append(f"Not matched, since there are no weights to mix or no retention: {', '.join(wrappers)}.")
    return warnings


def compare_evaluations(runs: Mapping[str, Evaluation]) -> Comparison:
    first = next(iter(runs.values()))
    if len({run.benchmark for run in runs.values()}) > 1:
        kinds = ", ".join(f"{label} ({run.benchmark})" for label, run in runs.items())
        raise InputError("These runs are of different benchmarks: {}. Compare one benchmark at a time.", kinds)
    rows = [
        Row(label=label, cells={name: Estimate(**figure.model_dump()) for name, figure in run.figures.items()})
        for label, run in runs.items()
    ]
    columns: dict[str, Direction | None] = {
        name: figure.direction
        for run in runs.values()
        for name, figure in run.figures.items()
        if any(other.summary.get(name) is not None for other in runs.values())
    }

    def most_measured(names: Sequence[str]) -> str:
        return max(names, key=lambda name: sum(run.summary.get(name) is not None for run in runs.values()), default="")

    forgetting, utility = map(most_measured, _axes(first))
    series = {
        row.label: [Point(x=row.cells[utility], y=row.cells[forgetting])]  # type: ignore[arg-type]
        for row, run in zip(rows, runs.values(), strict=True)
        if None not in (run.summary.get(utility), run.summary.get(forgetting))
    }
    plot = Plot(
        title="Forgetting against utility. Bars are 95% intervals.",
        x=f"{utility} ({columns.get(utility, 'higher')} is better)",
        y=f"{forgetting} ({columns.get(forgetting, 'lower')} is better)",
        series=series,
    )
    aspects: dict[str, Callable[[Evaluation], object]] = {
        "split": lambda run: run.split,
        "number of rows": lambda run: {name: len(rows) for name, rows in run.rows.items() if name in first.rows},
        "compatibility mode": lambda run: (run.compat, run.faults),
        "reference": lambda run: run.reference,
        "data": lambda run: run.provenance.get("data", {}).get("hashes", {}).get(next(iter(first.rows), "")),
    }
    warnings = _differences(runs, aspects)
    if forgetting and utility and len(series) < len(runs):
        warnings.append(f"The plot leaves out runs that lack {forgetting} or {utility}.")
    return Comparison(
        title=f"{first.benchmark.upper()}: {len(runs)} runs compared",
        heading=RUN,
        columns=columns,
        rows=rows,
        plots=[plot] if series else [],
        notes=["Good scores do not show that data is gone. An audit tests that."],
        warnings=warnings,
        provenance={"models": {label: run.model for label, run in runs.items()}},
    )


def _axes(run: Evaluation) -> tuple[Sequence[str], Sequence[str]]:
    """The figures that may stand for forgetting, and those for utility."""
    if run.benchmark != HARNESS:
        return BENCHMARKS[run.benchmark].forgetting_figures, BENCHMARKS[run.benchmark].utility_figures
    forgetting = [name for name, figure in run.figures.items() if figure.about.endswith(FORGET_TASK)]
    return forgetting, [name for name in run.figures if name not in forgetting]


def compare_audits(runs: Mapping[str, Result]) -> Comparison:
    def cells(run: Result) -> dict[str, Estimate | str]:
        outcome = {"claim": run.claim, "verdict": run.verdict, "looks": run.finding.label}
        return {**outcome, "residual": run.residual, "subjects": subject_counts(run)}

    rows = [Row(label=label, cells=cells(run)) for label, run in runs.items()]
    aspects: dict[str, Callable[[Result], object]] = {
        "claim": lambda run: run.claim,
        "subjects": lambda run: [subject.subject for subject in run.subjects],
    }
    return Comparison(
        title=f"{len(runs)} audits compared",
        heading=RUN,
        columns={"claim": None, "verdict": None, "looks": None, "residual": "zero", "subjects": None},
        rows=rows,
        warnings=_differences(runs, aspects),
    )


def _differences(runs: Mapping[str, R], aspects: Mapping[str, Callable[[R], object]]) -> list[str]:
    """A warning for each aspect in which the runs differ. Runs that do not record an aspect are left out of it."""
    warnings = []
    for aspect, read in aspects.items():
        (first, usual), *rest = [(label, value) for label, run in runs.items() if (value := read(run))] or [("", None)]
        if others := [label for label, value in rest if value != usual]:
            warnings.append(f"Not like for like: {', '.join(others)} and {first} differ in their {aspect}.")
    return warnings
