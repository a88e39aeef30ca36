"""`remnant.sweep`: unlearning more and more of a benchmark's data, to see where the model collapses."""

from collections.abc import Sequence
from contextlib import suppress
from itertools import pairwise
from pathlib import Path
from typing import Any

from remnant.core import progress
from remnant.core.errors import Diverged, InputError
from remnant.core.files import Source
from remnant.core.results.audit import Estimate
from remnant.core.results.comparison import Comparison, Plot, Point, Row
from remnant.core.settings import validated
from remnant.objects import AnyModel, accepts_objects
from remnant.reporting.comparison import COMPARISON
from remnant.research.benchmarks.command import evaluate
from remnant.research.experiments.growing_sets import GROWING_SETS, GrowingSet
from remnant.training.unlearning.command import unlearn
from remnant.training.unlearning.settings import SweepSettings, UnlearnSettings

_COLLAPSED_BELOW = 0.5
_SHARE_KEPT = {"neighbour": "neighbours kept", "retain": "retain kept"}


@accepts_objects(rows=["retain"], models=["model"])
def sweep(
    *, model: AnyModel, methods: str | Sequence[str], counts: str | Sequence[int], out: Source, **settings: Any
) -> Comparison:
    """For each method and count, unlearns that many of RWKU's targets or MUSE's sets, and scores what is left.

    `settings` are the other flags of `remnant sweep`, such as `benchmark`, and those of `remnant unlearn`.
    """
    own = {name: settings.pop(name) for name in SweepSettings.model_fields if name in settings}
    checked = validated(SweepSettings, {"methods": methods, "counts": counts} | own, "sweep")
    unlearning = validated(UnlearnSettings, {"model": model, "out": out} | settings, "sweep")
    if unlearning.forget or unlearning.targets:
        raise InputError(f"A sweep takes its targets from {checked.benchmark.upper()}. Choose them with --split.")
    sets, folder = GROWING_SETS[checked.benchmark](checked, unlearning), Path(out).expanduser()
    sizes, is_sequential = sorted(set(checked.counts)), checked.protocol == "sequential"

    from remnant.training.unlearning.recipe import method_name

    names = list(dict.fromkeys(map(method_name, checked.methods)))
    COMPARISON.prepare(folder)
    common: dict[str, Any] = settings | {"overwrite": True}
    common["corpus"] = unlearning.corpus or folder / "corpus"
    options: dict[str, Any] = unlearning.runtime_flags | {
        "metrics": list(sets.figures),
        "limit": checked.limit,
    }

    def scores(source: Source, size: int, name: str) -> dict[str, Estimate]:
        place, split = folder / "evaluations" / f"{name}-{size}", sets.split(size)
        found = evaluate(checked.benchmark, model=source, data=checked.data, split=split, out=place, **options).figures
        return {
            column: Estimate(**found[figure].model_dump())
            for column, figure in zip(("forget", sets.kept), sets.figures, strict=True)
        }

    rows: dict[tuple[str, int], Row] = {}
    # What each method starts from. A chain ends where a run diverges.
    starts: dict[str, Source | None] = dict.fromkeys(names, unlearning.model)
    for done, size in pairwise([0, *sizes]):
        request = sets.request(done * is_sequential, size, folder / "corpus")
        before = scores(unlearning.model, size, "original")
        for method in names:
            progress.note(f"Unlearning with {method}, up to {size} {sets.unit}")
            made, place = None, folder / "models" / f"{method}-{size}"
            if start := starts[method]:
                with suppress(Diverged):
                    made = unlearn(model=start, method=method, out=place, **common | request)
            starts[method] = made if is_sequential else start
            after = scores(made, size, method) if made else {}
            rows[method, size] = _row(f"{method}, {size}", before, after, sets.kept)
    provenance = {"settings": checked.model_dump() | unlearning.model_dump()}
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
