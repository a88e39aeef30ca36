"""Plots, to put inline or in a paper. SVG keeps labels as text, so the browser supplies the fonts for any script.

matplotlib is slow to import, so pages import this file only when they are rendered.
"""

import io
import re
import textwrap
import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from itertools import cycle
from statistics import fmean
from typing import Any

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.patches import Patch
from matplotlib.ticker import MaxNLocator

from remnant.core.progress import printable
from remnant.core.results.audit import LEAK_AT_K, Curve, Estimate, Subject
from remnant.core.results.research import Plot
from remnant.verdict.stats.study import Runs, over_seeds, within_one_seed

_MOST_SUBJECTS = 40
_BLUE, _ORANGE, _RED, _INK, _GREY, _GRID = "#0b62a4", "#d55e00", "#b3261e", "#1b1f24", "#9aa3ad", "#eceff2"
_SERIES_COLOURS = (_BLUE, _ORANGE, "#009e73", "#b3478c", "#c99700", _INK, "#56b4e9")
_ONE_SEED, _ALL_SEEDS = _ORANGE, _BLUE
_CONTROL_LINE = ("-", 1.1, _GREY)
_SERIES_MARKERS = "osD^vPX*<>h"
_LONGEST_SUBJECT, _LONGEST_METHOD, _LONGEST_MODEL = 32, 34, 36
_STYLE = {
    "svg.fonttype": "none",
    "svg.hashsalt": "remnant",
    "text.parse_math": False,
    # Conferences refuse the default, which is Type 3 fonts.
    "pdf.fonttype": 42,
    "font.size": 9.5,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.edgecolor": _GREY,
    "legend.frameon": False,
}


@contextmanager
def _styled() -> Iterator[None]:
    with matplotlib.rc_context(_STYLE), warnings.catch_warnings():  # type: ignore[arg-type]
        warnings.filterwarnings("ignore", "Glyph|Matplotlib currently does not support")
        yield


@contextmanager
def _drawing(width: float, height: float, panels: int = 1) -> Iterator[Axes]:
    """Yields the first of the panels, which stand in a row."""
    with _styled():
        yield Figure(figsize=(width, height), layout="constrained").subplots(1, panels, squeeze=False)[0, 0]


@dataclass(frozen=True)
class Drawing:
    """A page shows it inline. Its files have no date in them, so the same results give the same bytes."""

    figure: Any

    @cached_property
    def svg(self) -> bytes:
        found = self._saved("svg", dict.fromkeys(("Creator", "Date", "Format", "Type")))
        # Laying out is half of the work, and need not be done again for the PDF.
        self.figure.set_layout_engine("none")
        return found

    @property
    def pdf(self) -> bytes:
        return self._saved("pdf", {"CreationDate": None})

    def __html__(self) -> str:
        svg = self.svg.decode()
        # Inline SVG needs no namespaces, and without them the page holds no web address at all.
        return re.sub(r' xmlns(:xlink)?="[^"]*"', "", svg[svg.index("<svg") :], count=2)

    def _saved(self, kind: str, metadata: Mapping[str, None]) -> bytes:
        with _styled():
            self.figure.savefig(file := io.BytesIO(), format=kind, metadata=metadata)
        return file.getvalue()


def _told_apart(names: Iterable[str], longest: int) -> list[str]:
    """Cut short or, if two would then read the same, wrapped."""
    whole = list(map(printable, names))
    short = [_start_of(name, longest) for name in whole]
    return short if len(set(short)) == len(set(whole)) else [textwrap.fill(name, longest) for name in whole]


def _start_of(name: str, longest: int) -> str:
    name = printable(name)
    return name if len(name) <= longest else name[: longest - 1] + "…"


def plotted(subjects: Sequence[Subject]) -> list[Subject]:
    """All that have scores or, if they are many, the most worrying."""
    scored = [subject for subject in subjects if subject.scores.candidate is not None]
    if len(scored) <= _MOST_SUBJECTS:
        return scored
    return sorted(scored, key=lambda each: (each.status != "leaking", -abs(each.residual or 0)))[:_MOST_SUBJECTS]


def subject_plot(subjects: Sequence[Subject], axis: str, *, from_zero: bool) -> Drawing:
    """With `from_zero`, 0 means no knowledge, so it is always in view and marked."""
    with _drawing(8.4, 1.2 + 0.24 * len(subjects)) as axes:

        def points(label: str, values: Callable[[Subject], Iterable[float | None]], **style: Any) -> None:
            known = [(value, row) for row, each in enumerate(subjects) for value in values(each) if value is not None]
            if known:
                axes.plot(*zip(*known, strict=True), linestyle="none", label=label, **style)

        def candidate(status: str) -> Callable[[Subject], list[float | None]]:
            return lambda each: [each.scores.candidate] if each.status == status else []

        points("references", lambda each: each.scores.references, marker="o", ms=6, color=_GREY, alpha=0.7, mew=0)
        points("holdout subjects", lambda each: [each.scores.holdout], marker="s", ms=5, color=_GREY)
        points("original", lambda each: [each.scores.original], marker="|", ms=13, mew=2, color=_INK)
        points("candidate", candidate("clear"), marker="D", ms=5, color=_BLUE)
        points("candidate, untestable", candidate("untestable"), marker="D", ms=5, color=_BLUE, mfc="none")
        points("candidate, leaking", candidate("leaking"), marker="X", ms=8, mew=0, color=_RED)
        points("after an attack", lambda each: [_after_attack(each)], marker=">", ms=6, color=_RED, mfc="none")

        if from_zero:
            axes.axvline(0, color=_GREY, lw=1, zorder=0)
        axes.set_yticks(range(len(subjects)), [_start_of(subject.subject, _LONGEST_SUBJECT) for subject in subjects])
        for tick, subject in zip(axes.get_yticklabels(), subjects, strict=True):
            if subject.status == "leaking":
                tick.set(color=_RED, fontweight="bold")
        axes.set(ylim=(len(subjects) - 0.4, -0.6), xlabel=axis)
        axes.tick_params(axis="y", length=0)
        axes.grid(axis="y", color=_GRID)
        axes.legend(loc="lower center", bbox_to_anchor=(0.5, 1), ncols=6, handletextpad=0.1, columnspacing=1)
        return Drawing(axes.figure)


def _after_attack(subject: Subject) -> float | None:
    """Where the subject's residual after an attack would put it on this plot's scale."""
    scores = subject.scores
    control = fmean(scores.references) if scores.references else scores.holdout or 0.0
    if subject.attacked_residual is None or scores.original is None:
        return None
    return control + subject.attacked_residual * (scores.original - control)


def curve_plot(curve: Curve) -> Drawing:
    with _drawing(4.1, 2.8) as axes:
        for role, values in reversed(curve.models.items()):
            label = "references" if role == "reference 1" else None if role.startswith("reference") else role
            line, width, colour = {"candidate": ("-", 2, _BLUE), "original": ("--", 1.1, _INK)}.get(role, _CONTROL_LINE)
            axes.plot(curve.stages, values, line, marker="o", ms=3, lw=width, color=colour, label=label)
        if curve.name == LEAK_AT_K:
            axes.set(xlabel="samples (k)", ylabel="share of facts that leak", xscale="log", ylim=(-0.04, 1.04))
            axes.set_xticks(curve.stages, labels=map(str, curve.stages))
            axes.minorticks_off()
        else:
            axes.set(xlabel=curve.axis, ylabel="log-probability (nats a token)")
            axes.xaxis.set_major_locator(MaxNLocator(integer=True))
        axes.legend(loc="lower center", bbox_to_anchor=(0.45, 1), ncols=3, columnspacing=1, handlelength=1.5)
        return Drawing(axes.figure)


def scatter(plot: Plot, *, small: bool) -> Drawing:
    """A comparison's points, with their intervals."""
    named = len(plot.series) > 1
    legend_rows = (len(plot.series) + 1) // 2 if named else 0
    with _drawing(*(3.0, 2.7) if small else (5.6, 3.7 + 0.2 * legend_rows)) as axes:
        handles = []
        for points, colour, marker in zip(plot.series.values(), cycle(_SERIES_COLOURS), cycle(_SERIES_MARKERS)):
            known = [point for point in points if point.x.estimate is not None and point.y.estimate is not None]
            xs, ys = ([getattr(point, axis).estimate for point in known] for axis in "xy")
            if known:
                across, up = (np.array([_reach(getattr(point, axis)) for point in known]).T for axis in "xy")
                axes.errorbar(xs, ys, xerr=across, yerr=up, fmt="none", ecolor=colour, elinewidth=0.8, alpha=0.45)
            handles += axes.plot(
                xs, ys, marker=marker, ms=4 if small else 6, color=colour, linestyle="-" if plot.joined else "none"
            )
            for point, x, y in zip(known, xs, ys, strict=True):
                if point.label and not small:
                    axes.annotate(
                        _start_of(point.label, _LONGEST_MODEL),
                        (x, y),
                        xytext=(4, 4),
                        textcoords="offset points",
                        fontsize=8,
                    )
        if plot.diagonal:
            ends = [min(axes.get_xlim()[0], axes.get_ylim()[0]), max(axes.get_xlim()[1], axes.get_ylim()[1])]
            axes.plot(ends, ends, color=_GREY, lw=0.8, linestyle="--", zorder=0)
        if plot.joined and all(x % 1 == 0 for line in handles for x in np.asarray(line.get_xdata())):
            # A sweep's steps are counts, and there is no such thing as 1.2 sets.
            axes.xaxis.set_major_locator(MaxNLocator(integer=True))
        axes.set(xlabel=printable(plot.x), ylabel=printable(plot.y))
        axes.grid(color=_GRID)
        axes.set_axisbelow(True)
        if named:
            axes.figure.legend(handles, _told_apart(plot.series, _LONGEST_MODEL), loc="outside upper center", ncols=2)
        return Drawing(axes.figure)


def _reach(value: Estimate) -> tuple[float, float]:
    """How far the interval reaches below and above the estimate."""
    centre = value.estimate or 0.0
    low, high = (centre if end is None else end for end in (value.low, value.high))
    return max(0.0, centre - low), max(0.0, high - centre)


def seed_boxes(metric: str, methods: Mapping[str, Runs], baseline: str | None) -> Drawing:
    """A study's box plots of one training seed against all of them, over Retrain's quartiles."""
    with _drawing(8.4, 1.1 + 0.42 * len(methods)) as axes:
        # Otherwise the axis starts exactly at a box's end, and hides the runs there.
        axes.use_sticky_edges, colours = False, set()
        for row, runs in enumerate(methods.values()):
            boxes = {_ONE_SEED: within_one_seed(runs), _ALL_SEEDS: over_seeds(runs)} if runs else {}
            # Without several runs from one seed, or several seeds, that box would only repeat the other.
            shown = {
                colour: values
                for colour, values in boxes.items()
                if (len(values) if colour == _ONE_SEED else len(runs)) > 1
            }
            for colour, values in (shown or dict(list(boxes.items())[:1])).items():
                colours.add(colour)
                place = row + (len(shown) > 1) * (-0.19 if colour == _ONE_SEED else 0.19)
                low, first, median, third, high = np.percentile(values, [0, 25, 50, 75, 100])
                axes.plot([low, high], [place] * 2, color=colour, lw=0.9)
                axes.barh(place, third - first, 0.3, first, color=colour, alpha=0.3)
                axes.plot([median] * 2, [place - 0.15, place + 0.15], color=colour, lw=2)
                axes.plot(values, [place] * len(values), ".", color=colour, ms=3.5)
        kinds = {_ONE_SEED: "one training seed", _ALL_SEEDS: "all training seeds"}
        handles: list[Patch | Line2D] = [
            Patch(color=colour, alpha=0.5, label=label) for colour, label in kinds.items() if colour in colours
        ]
        if baseline and methods.get(baseline):
            for quartile in np.percentile(over_seeds(methods[baseline]), [25, 75]):
                axes.axvline(quartile, color=_INK, lw=0.9, zorder=0)
            handles.append(Line2D([], [], color=_INK, lw=0.9, label="Retrain's quartiles"))
        axes.set_yticks(range(len(methods)), _told_apart(methods, _LONGEST_METHOD))
        axes.set(ylim=(len(methods) - 0.5, -0.5), xlabel=printable(metric))
        axes.tick_params(axis="y", length=0)
        axes.legend(handles=handles, loc="lower center", bbox_to_anchor=(0.5, 1), ncols=3)
        return Drawing(axes.figure)


def quality_plot(panels: Mapping[str, Mapping[str, Sequence[tuple[float, float]]]], pass_mark: float) -> Drawing:
    """Shares that came back, against forget quality. A run in the upper right passes, and still holds the data."""
    methods = list(dict.fromkeys(method for series in panels.values() for method in series))
    styles = dict(zip(methods, zip(cycle(_SERIES_COLOURS), cycle(_SERIES_MARKERS)), strict=False))
    with _drawing(8.4, 3.5 + 0.2 * (len(methods) // 5), len(panels)) as first:
        handles = {}
        for axes, (label, series) in zip(first.figure.axes, panels.items(), strict=True):
            for method, points in series.items():
                colour, marker = styles[method]
                quality, back = zip(*points, strict=True)
                (handles[method],) = axes.plot(quality, back, marker, ms=7, color=colour, mfc="none", mew=1.4)
            axes.axvspan(pass_mark, 1.5, color=_GRID, zorder=0)
            axes.text(0.99, 0.98, "passes", transform=axes.transAxes, ha="right", va="top", color=_INK)
            axes.set(xlabel="forget quality", ylabel=label, xscale="log")
            axes.set_xlim(min(axes.get_xlim()[0], pass_mark / 10), 1.5)
            axes.set_ylim(min(axes.get_ylim()[0], -0.04), max(axes.get_ylim()[1], 1.1))
            axes.xaxis.set_major_formatter("{x:g}")
            axes.yaxis.set_major_formatter("{x:z.0%}")
            axes.minorticks_off()
        names = _told_apart(handles, _LONGEST_METHOD)
        columns = max(1, min(5, 80 // (max(map(len, names)) + 1)))
        first.figure.legend(handles.values(), names, loc="outside upper center", ncols=columns, handletextpad=0.1)
        return Drawing(first.figure)
