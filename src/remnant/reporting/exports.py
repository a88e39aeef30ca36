"""A comparison's table as CSV, Markdown and LaTeX. Names are escaped, so that none becomes a formula or markup."""

import csv
import io
import re

from remnant.core.files import as_label
from remnant.core.progress import printable
from remnant.core.results.audit import Estimate
from remnant.core.results.comparison import Comparison
from remnant.reporting.terminal import BETTER, short, with_range

# Markdown's special characters. The last three patterns would turn a bare address into a link.
_MARKDOWN = re.compile(r"[\\`*\[\]<>|~$&!]|(?<![^\W_])_|_(?![^\W_])|@|:(?=//)|(?<=www)\.")
_LATEX = {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}"}
_LATEX |= {"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}", "[": "{[}", "]": "{]}", "*": "{*}"}
_LATEX_ARROWS = {"lower": r"$\downarrow$", "higher": r"$\uparrow$", "zero": r"$\to 0$", "reference": r"$\approx$ref."}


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
