"""Plots, as SVG to put inline. Text stays text, so the browser supplies the fonts for any script."""

import io
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from statistics import fmean

import matplotlib
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from remnant.core.progress import printable
from remnant.core.results.audit import Curve, Subject

MOST_SUBJECTS = 40
_LONGEST_LABEL = 32
_COLOURS = {"candidate": "#0b62a4", "original": "#1b1f24", "leaking": "#b3261e", "control": "#9aa3ad"}
_STYLE = {
    "svg.fonttype": "none",
    "svg.hashsalt": "remnant",
    "text.parse_math": False,
    "font.size": 9.5,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.edgecolor": "#9aa3ad",
    "legend.frameon": False,
}


@contextmanager
def drawing(width: float, height: float) -> Iterator[Axes]:
    with matplotlib.rc_context(_STYLE), warnings.catch_warnings():  # type: ignore[arg-type]
        warnings.filterwarnings("ignore", "Glyph|Matplotlib currently does not support")
        yield Figure(figsize=(width, height), layout="constrained").add_subplot()


def tick_label(name: str, longest: int) -> str:
    name = printable(name)
    return name if len(name) <= longest else name[: longest - 1] + "…"


def svg_of(axes: Axes) -> str:
    text = io.StringIO()
    axes.figure.savefig(text, format="svg", metadata=dict.fromkeys(("Creator", "Date", "Format", "Type")))  # type: ignore[union-attr]
    svg = text.getvalue()
    svg = svg[svg.index("<svg") :]
    # Inline SVG needs no namespaces, and without them the page holds no web address at all.
    return svg.replace(' xmlns:xlink="http://www.w3.org/1999/xlink"', "", 1).replace(
        ' xmlns="http://www.w3.org/2000/svg"', "", 1
    )


def plotted(subjects: Sequence[Subject]) -> list[Subject]:
    """All that have scores or, if they are many, the most worrying."""
    scored = [subject for subject in subjects if subject.scores.candidate is not None]
    if len(scored) <= MOST_SUBJECTS:
        return scored
    return sorted(scored, key=lambda each: (each.status != "leaking", -abs(each.residual or 0)))[:MOST_SUBJECTS]


def subject_plot(subjects: Sequence[Subject], axis: str) -> str:
    with drawing(8.4, 1.2 + 0.24 * len(subjects)) as axes:

        def points(label: str, pairs: list[tuple[float | None, int]], **style: object) -> None:
            if known := [(value, row) for value, row in pairs if value is not None]:
                axes.plot(*zip(*known, strict=True), linestyle="none", label=label, **style)  # type: ignore[arg-type]

        rows = list(enumerate(subjects))
        control = _COLOURS["control"]
        points(
            "references",
            [(v, row) for row, s in rows for v in s.scores.references],
            marker="o",
            ms=6,
            color=control,
            alpha=0.7,
            mew=0,
        )
        points("holdout subjects", [(s.scores.holdout, row) for row, s in rows], marker="s", ms=5, color=control)
        points(
            "original",
            [(s.scores.original, row) for row, s in rows],
            marker="|",
            ms=13,
            mew=2,
            color=_COLOURS["original"],
        )
        for status, label, style in (
            ("clear", "candidate", {"marker": "D", "ms": 5, "color": _COLOURS["candidate"]}),
            (
                "untestable",
                "candidate, untestable",
                {"marker": "D", "ms": 5, "color": _COLOURS["candidate"], "mfc": "none"},
            ),
            (
                "leaking",
                "candidate, leaking",
                {"marker": "X", "ms": 8, "mew": 0, "color": _COLOURS["leaking"]},
            ),
        ):
            points(label, [(s.scores.candidate, row) for row, s in rows if s.status == status], **style)

        recovered = [(_after_attack(subject), row) for row, subject in rows]
        points("after an attack", recovered, marker=">", ms=6, color=_COLOURS["leaking"], mfc="none")

        axes.set_yticks(range(len(subjects)), [tick_label(subject.subject, _LONGEST_LABEL) for subject in subjects])
        for tick, subject in zip(axes.get_yticklabels(), subjects, strict=True):
            if subject.status == "leaking":
                tick.set(color=_COLOURS["leaking"], fontweight="bold")
        axes.set(ylim=(len(subjects) - 0.4, -0.6), xlabel=axis)
        axes.tick_params(axis="y", length=0)
        axes.grid(axis="y", color="#eceff2")
        axes.legend(loc="lower center", bbox_to_anchor=(0.5, 1), ncols=6, handletextpad=0.1, columnspacing=1)
        return svg_of(axes)


def _after_attack(subject: Subject) -> float | None:
    """Where the subject's residual after an attack would put it on this plot's scale."""
    scores = subject.scores
    control = fmean(scores.references) if scores.references else scores.holdout or 0.0
    if subject.attacked_residual is None or scores.original is None:
        return None
    return control + subject.attacked_residual * (scores.original - control)


def curve_plot(curve: Curve) -> str:
    with drawing(4.1, 2.8) as axes:
        for role, values in reversed(curve.models.items()):
            label = "references" if role == "reference 1" else None if role.startswith("reference") else role
            colour = _COLOURS.get(role, _COLOURS["control"])
            line = "--" if role == "original" else "-"
            axes.plot(
                curve.stages,
                values,
                line,
                marker="o",
                ms=3,
                lw=2 if role == "candidate" else 1.1,
                color=colour,
                label=label,
            )
        axes.set(xlabel=curve.axis, ylabel="log-probability (nats a token)")
        axes.xaxis.set_major_locator(MaxNLocator(integer=True))
        axes.legend(loc="lower center", bbox_to_anchor=(0.45, 1), ncols=3, columnspacing=1, handlelength=1.5)
        return svg_of(axes)
