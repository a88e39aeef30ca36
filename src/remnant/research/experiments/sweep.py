"""`remnant.sweep`: unlearning more and more of a benchmark's data, to see where the model collapses."""

from collections.abc import Sequence
from contextlib import suppress
from itertools import pairwise
from typing import Any

from remnant.core import progress
from remnant.core.errors import Diverged
from remnant.core.files import Source
from remnant.core.results.audit import Estimate
from remnant.core.results.comparison import Comparison, Plot, Point, Row
from remnant.reporting.comparison import COMPARISON
from remnant.research.benchmarks.command import eval as evaluate
from remnant.research.experiments.growing_sets import GROWING_SETS, GrowingSet
from remnant.settings.base import command
from remnant.settings.research import SweepSettings, UnlearningOptions
from remnant.training.unlearning.command import unlearn

_COLLAPSED_BELOW = 0.5
_SHARE_KEPT = {"neighbour": "neighbours kept", "retain": "retain kept"}


@command(SweepSettings)
def sweep(settings: SweepSettings) -> Comparison:
    """For each method and count, unlearns that many of RWKU's targets or MUSE's sets, and scores what is left."""
    sets, folder = GROWING_SETS[settings.benchmark](settings), settings.out
    sizes, is_sequential = sorted(set(settings.counts)), settings.protocol == "sequential"

    from remnant.training.unlearning.recipe import method_name

    names = list(dict.fromkeys(map(method_name, settings.methods)))
    COMPARISON.prepare(folder)
    common: dict[str, Any] = {
        name: each for name, each in settings.given.items() if name in UnlearningOptions.model_fields
    }
    common["overwrite"] = True
    common["corpus"] = settings.corpus or folder / "corpus"
    options: dict[str, Any] = settings.runtime_flags | {
        "metrics": list(sets.figures),
        "limit": settings.limit,
    }

    def scores(source: Source, size: int, name: str) -> dict[str, Estimate]:
        place, split = folder / "evaluations" / f"{name}-{size}", sets.split(size)
        found = evaluate(
            settings.benchmark, model=source, data=settings.data, split=split, out=place, **options
        ).figures
        return {
            column: Estimate(**found[figure].model_dump())
            for column, figure in zip(("forget", sets.kept), sets.figures, strict=True)
        }

    rows: dict[tuple[str, int], Row] = {}
    # What each method starts from. A chain ends where a run diverges.
    starts: dict[str, Source | None] = dict.fromkeys(names, settings.model)
    for done, size in pairwise([0, *sizes]):
        request = sets.request(done * is_sequential, size, folder / "corpus")
        before = scores(settings.model, size, "original")
        for method in names:
            progress.note(f"UnlearningOptions with {method}, up to {size} {sets.unit}")
            made, place = None, folder / "models" / f"{method}-{size}"
            if start := starts[method]:
                with suppress(Diverged):
                    made = unlearn(model=start, method=method, out=place, **common | request)
            starts[method] = made if is_sequential else start
            after = scores(made, size, method) if made else {}
            rows[method, size] = _row(f"{method}, {size}", before, after, sets.kept)
    provenance = {"settings": settings.model_dump()}
    comparison = _table(rows, names, sizes, sets, "in turn" if is_sequential else "at once")
    comparison = comparison.model_copy(update={"provenance": provenance})
    COMPARISON.write(comparison, folder)
    return comparison


def _row(label: str, before: dict[str, Estimate], after: dict[str, Estimate], kept: str) -> Row:
    cells: dict[str, Estimate | str] = {f"{name} before": value for name, value in before.items()}
    cells |= {f"{name} after": value for name, value in after.items()}
    if not after:
        return Row(label=label, cells=cells | {"state": "diverged"})
    usual, left = before[kept].estimate, after[kept].estimate
    if not usual or left is None:
        return Row(label=label, cells=cells | {"state": "unknown"})
    state = "collapsed" if left < _COLLAPSED_BELOW * usual else "holds"
    return Row(label=label, cells=cells | {_SHARE_KEPT[kept]: Estimate(estimate=left / usual), "state": state})


def _table(
    rows: dict[tuple[str, int], Row], methods: Sequence[str], sizes: Sequence[int], sets: GrowingSet, how: str
) -> Comparison:
    across = f"{sets.unit} unlearned {how}"

    def plot(name: str) -> Plot:
        def line(method: str, column: str) -> list[Point]:
            cells = {size: rows[method, size].cells.get(column) for size in sizes}
            return [
                Point(x=Estimate(estimate=size), y=cell) for size, cell in cells.items() if isinstance(cell, Estimate)
            ]

        series = {method: line(method, f"{name} after") for method in methods}
        series["before"] = line(methods[0], f"{name} before")
        return Plot(title=f"{sets.measure} on the {name} probes.", x=across, y=name, series=series, joined=True)

    findings = []
    for method in methods:
        states = {size: rows[method, size].cells["state"] for size in sizes}
        failed = [size for size, state in states.items() if state in ("collapsed", "diverged")]
        otherwise = "cannot be judged" if "unknown" in states.values() else f"holds up to {sizes[-1]}"
        findings.append(f"{method} {f'collapses at {failed[0]}' if failed else otherwise}")
    return Comparison(
        title=f"{across.capitalize()}: {'; '.join(findings)}",
        heading=f"method, {sets.unit}",
        columns={
            "forget before": None,
            "forget after": "lower",
            f"{sets.kept} before": None,
            f"{sets.kept} after": "higher",
            _SHARE_KEPT[sets.kept]: "higher",
            "state": None,
        },
        rows=[rows[method, size] for method in methods for size in sizes],
        plots=[plot("forget"), plot(sets.kept)],
        notes=[f"A model has collapsed where it keeps under half of the original's score on the {sets.kept} probes."],
    )
