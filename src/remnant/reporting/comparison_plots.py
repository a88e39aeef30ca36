"""A comparison's plots: points with their intervals."""

from itertools import cycle

from remnant.core.progress import printable
from remnant.core.results.audit import Estimate
from remnant.core.results.comparison import Plot
from remnant.reporting.plots import drawing, svg_of

_COLOURS = ("#0b62a4", "#d55e00", "#009e73", "#b3478c", "#c99700", "#1b1f24", "#56b4e9")
_MARKERS = "osD^vPX*<>h"
_LONGEST_LABEL = 36


def scatter(plot: Plot, *, small: bool) -> str:
    named = len(plot.series) > 1
    legend_rows = (len(plot.series) + 1) // 2 if named else 0
    with drawing(*(3.0, 2.7) if small else (5.6, 3.7 + 0.2 * legend_rows)) as axes:
        handles = []
        for points, colour, marker in zip(plot.series.values(), cycle(_COLOURS), cycle(_MARKERS)):
            known = [point for point in points if point.x.estimate is not None and point.y.estimate is not None]
            xs, ys = ([getattr(point, axis).estimate for point in known] for axis in "xy")
            bars = {
                f"{axis}err": list(zip(*(_reach(getattr(point, axis)) for point in known), strict=True))
                for axis in "xy"
            }
            if known:
                axes.errorbar(xs, ys, fmt="none", ecolor=colour, elinewidth=0.8, alpha=0.45, **bars)  # type: ignore[arg-type]
            handles += axes.plot(
                xs, ys, marker=marker, ms=4 if small else 6, color=colour, linestyle="-" if plot.joined else "none"
            )
            for point, x, y in zip(known, xs, ys, strict=True):
                if point.label and not small:
                    axes.annotate(_label(point.label), (x, y), xytext=(4, 4), textcoords="offset points", fontsize=8)
        if plot.diagonal:
            ends = [min(axes.get_xlim()[0], axes.get_ylim()[0]), max(axes.get_xlim()[1], axes.get_ylim()[1])]
            axes.plot(ends, ends, color="#9aa3ad", lw=0.8, linestyle="--", zorder=0)
        axes.set(xlabel=printable(plot.x), ylabel=printable(plot.y))
        axes.grid(color="#eceff2")
        axes.set_axisbelow(True)
        if named:
            axes.figure.legend(handles, list(map(_label, plot.series)), loc="outside upper center", ncols=2)
        return svg_of(axes)


def _reach(value: Estimate) -> tuple[float, float]:
    centre = value.estimate or 0.0
    return (
        0.0 if value.low is None else max(0.0, centre - value.low),
        0.0 if value.high is None else max(0.0, value.high - centre),
    )


def _label(name: str) -> str:
    name = printable(name)
    return name if len(name) <= _LONGEST_LABEL else "…" + name[1 - _LONGEST_LABEL :]
