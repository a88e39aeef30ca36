"""Box plots of one training seed against many, over Retrain's quartiles."""

from collections.abc import Mapping

import numpy as np
from matplotlib.lines import Line2D
from matplotlib.patches import Patch

from remnant.core.progress import printable
from remnant.reporting.plots import drawing, svg_of, tick_label
from remnant.verdict.stats.study import Runs, over_seeds, within_one_seed

_ONE, _MANY, _INK = "#d55e00", "#0b62a4", "#1b1f24"
_LONGEST_LABEL = 34


def seed_boxes(metric: str, methods: Mapping[str, Runs], baseline: str | None) -> str:
    with drawing(8.4, 1.1 + 0.42 * len(methods)) as axes:
        # Otherwise the axis starts exactly at a box's end, and hides the runs there.
        axes.use_sticky_edges = False
        for row, runs in enumerate(methods.values()):
            boxes = {_ONE: within_one_seed(runs), _MANY: over_seeds(runs)} if runs else {}
            # Without several runs from one seed, or several seeds, that box would only repeat the other.
            shown = {
                colour: values for colour, values in boxes.items() if (len(values) if colour == _ONE else len(runs)) > 1
            }
            for colour, values in (shown or dict(list(boxes.items())[:1])).items():
                place = row + (len(shown) > 1) * (-0.19 if colour == _ONE else 0.19)
                low, first, median, third, high = np.percentile(values, [0, 25, 50, 75, 100])
                axes.plot([low, high], [place] * 2, color=colour, lw=0.9)
                axes.barh(place, third - first, 0.3, first, color=colour, alpha=0.3)
                axes.plot([median] * 2, [place - 0.15, place + 0.15], color=colour, lw=2)
                axes.plot(values, [place] * len(values), ".", color=colour, ms=3.5)
        handles: list[Patch | Line2D] = [
            Patch(color=_ONE, alpha=0.5, label="one training seed"),
            Patch(color=_MANY, alpha=0.5, label="all training seeds"),
        ]
        if baseline and methods.get(baseline):
            for quartile in np.percentile(over_seeds(methods[baseline]), [25, 75]):
                axes.axvline(quartile, color=_INK, lw=0.9, zorder=0)
            handles.append(Line2D([], [], color=_INK, lw=0.9, label="Retrain's quartiles"))
        axes.set_yticks(range(len(methods)), [tick_label(name, _LONGEST_LABEL) for name in methods])
        axes.set(ylim=(len(methods) - 0.5, -0.5), xlabel=printable(metric))
        axes.tick_params(axis="y", length=0)
        axes.legend(handles=handles, loc="lower center", bbox_to_anchor=(0.5, 1), ncols=3)
        return svg_of(axes)
