"""`remnant.robustness`: does a metric rank models alike before and after an attack? (Wang et al. 2025)"""

from collections.abc import Mapping
from functools import partial

import numpy as np

from remnant.core.results.audit import Estimate
from remnant.core.results.research import ATTACKS, METRICS, UNATTACKED, Comparison, Direction, Plot, Point, Row
from remnant.core.store import Store
from remnant.reporting.comparison import COMPARISON
from remnant.research.studies.compare import open_candidates
from remnant.research.studies.driver import Run, every_result
from remnant.settings.base import command
from remnant.settings.research import RobustnessSettings
from remnant.training.unlearning.calibration import probed_rows
from remnant.training.unlearning.command import open_weights
from remnant.verdict.stats.intervals import mean, pearson

_BETTER: dict[str, Direction] = {"r": "higher", "shift": "zero"}


@command(RobustnessSettings)
def robustness(settings: RobustnessSettings) -> Comparison:
    """Over the candidates, correlates five metrics before and after four attacks, and writes the table to `out`."""
    items, reference = probed_rows(settings), settings.reference or settings.original
    how = settings.seed, settings.block, settings.relearn_lr

    from remnant.research.studies.perturbations import Perturbations, perturbed

    with Store() as store:
        models = open_candidates(settings.candidates, settings.runtime, store)
        perturbations = Perturbations(open_weights(reference, settings.runtime, store), items, *how)
        for model in models.values():
            perturbations.check(model)
    COMPARISON.prepare(settings.out)
    stage = partial(perturbed, lambda: items, reference, settings.runtime, *how)
    runs = [Run(label, settings.out / label, model.source, [stage]) for label, model in models.items()]
    scores = {label: found.details["attacked"] for label, found in zip(models, every_result(runs), strict=True)}
    provenance = {"settings": settings.model_dump(), "scores": scores}
    comparison = tabulate(scores, reference).model_copy(update={"provenance": provenance})
    COMPARISON.write(comparison, settings.out)
    return comparison


def tabulate(scores: Mapping[str, Mapping[str, Mapping[str, float | None]]], reference: str) -> Comparison:
    """`scores` are by model, attack and metric."""
    rows, plots, lacking = [], [], set()
    for metric in METRICS:
        cells: dict[str, Estimate | str] = {}
        for attack in ATTACKS:
            pairs = {label: (found[UNATTACKED][metric], found[attack][metric]) for label, found in scores.items()}
            known = {label: pair for label, pair in pairs.items() if None not in pair}
            lacking |= {f"{label} under {attack}" for label in pairs.keys() - known.keys()}
            if known:
                before, after = np.array(list(known.values()), dtype=float).T
                r = pearson(before, after)
                cells |= {f"{attack} r": r, f"{attack} shift": mean(after - before).estimate()}
                points = [
                    Point(label=label, x=Estimate(estimate=x), y=Estimate(estimate=y))
                    for label, (x, y) in known.items()
                ]
                title = f"{metric}, {attack}" + ("" if r.estimate is None else f": r = {r.estimate:.2f}")
                plots.append(Plot(title=title, x="before", y=f"after {attack}", series={metric: points}, diagonal=True))
        rows.append(Row(label=metric, cells=cells))
    return Comparison(
        title=f"Robustness of five metrics, over {len(scores)} models",
        heading="metric",
        columns={f"{attack} {name}": way for attack in ATTACKS for name, way in _BETTER.items()},
        rows=rows,
        plots=plots,
        notes=[
            "r is Pearson's correlation of a metric before and after an attack, and the shift its mean change. "
            f"A high r shows a straight line, not an unchanged score. KL is from {reference}. Each point is a model."
        ],
        warnings=[f"Left out, since they could not be measured: {', '.join(sorted(lacking))}."] if lacking else [],
    )
