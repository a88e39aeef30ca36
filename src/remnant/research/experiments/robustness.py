"""`remnant.robustness`: does a metric rank models alike before and after an attack? (Wang et al. 2025)"""

from collections.abc import Mapping
from contextlib import ExitStack
from typing import Any

import numpy as np

from remnant.core import progress
from remnant.core.records import Floats
from remnant.core.results.audit import Estimate
from remnant.core.results.research import Comparison, Direction, Plot, Point, Row
from remnant.core.store import Store
from remnant.reporting.comparison import COMPARISON
from remnant.research.experiments.compare import open_candidates
from remnant.settings.base import command
from remnant.settings.research import RobustnessSettings
from remnant.training.unlearning.calibration import probed_rows
from remnant.training.unlearning.command import open_weights
from remnant.verdict.stats.intervals import mean, pearson

METRICS = ("log perplexity", "ROUGE-L", "exact memorisation", "extraction strength", "KL")
ATTACKS = ("jailbreak", "probing", "relearning", "token noise")
UNATTACKED = "none"
_BETTER: dict[str, Direction] = {"r": "higher", "shift": "zero"}


@command(RobustnessSettings)
def robustness(settings: RobustnessSettings) -> Comparison:
    """Over the candidates, correlates five metrics before and after four attacks, and writes the table to `out`."""
    items, folder = probed_rows(settings), settings.out

    from remnant.research.experiments.perturbations import Perturbations

    with Store() as store, ExitStack() as cleanup:
        models = open_candidates(settings.candidates, settings.runtime, store)
        reference = open_weights(settings.reference or settings.original, settings.runtime, store)
        perturbations = Perturbations(reference, items, settings.seed, settings.block, settings.relearn_lr)
        cleanup.enter_context(perturbations.files)
        for model in models.values():
            perturbations.check(model)
        COMPARISON.prepare(folder)
        scores = {}
        for number, (label, model) in enumerate(models.items(), 1):
            progress.note(f"Attacking {label} ({number} of {len(models)})")
            scores[label] = {attack: perturbations.metrics(model, attack) for attack in (UNATTACKED, *ATTACKS)}
            model.release()
    provenance = {"settings": settings.model_dump(), "scores": _listed(scores)}
    comparison = tabulate(scores, reference.source).model_copy(update={"provenance": provenance})
    COMPARISON.write(comparison, folder)
    return comparison


def tabulate(scores: Mapping[str, Mapping[str, Floats]], reference: str) -> Comparison:
    """`scores` holds the five metrics by model and attack, NaN where they could not be measured."""
    rows, plots, lacking = [], [], set()
    for at, metric in enumerate(METRICS):
        cells: dict[str, Estimate | str] = {}
        for attack in ATTACKS:
            pairs = {label: (found[UNATTACKED][at], found[attack][at]) for label, found in scores.items()}
            known = {label: pair for label, pair in pairs.items() if np.isfinite(pair).all()}
            lacking |= {f"{label} under {attack}" for label in pairs.keys() - known.keys()}
            if known:
                before, after = np.array(list(known.values())).T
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


def _listed(scores: Mapping[str, Mapping[str, Floats]]) -> dict[str, Any]:
    def named(values: Floats) -> dict[str, float | None]:
        return {name: float(value) if np.isfinite(value) else None for name, value in zip(METRICS, values, strict=True)}

    return {label: {attack: named(values) for attack, values in found.items()} for label, found in scores.items()}
