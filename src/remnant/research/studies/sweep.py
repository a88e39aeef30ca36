"""`remnant.sweep`: unlearning more and more of a benchmark's data, to see where the model collapses."""

from collections.abc import Sequence
from functools import partial
from itertools import pairwise

from remnant.core.errors import InputError
from remnant.core.own_code import name_of
from remnant.core.results.audit import Estimate
from remnant.core.results.research import ORIGINAL, Comparison, Plot, Point, Row
from remnant.reporting.comparison import COMPARISON
from remnant.research.studies import stages
from remnant.research.studies.driver import Finished, Run, Stage, drive
from remnant.research.studies.requests import Articles, Requests, Targets, over_targets
from remnant.settings.base import command
from remnant.settings.research import SweepSettings, UnlearningOptions
from remnant.training.unlearning.presets import preset_for

_HOW = {"scaling": "at once", "sequential": "in turn", "single": "one at a time"}
_COLLAPSED_BELOW = 0.5
_SHARE_KEPT = {"neighbour": "neighbours kept", "retain": "retain kept"}


@command(SweepSettings)
def sweep(settings: SweepSettings) -> Comparison:
    """For each method and count, unlearns that many of RWKU's targets or MUSE's sets, and scores what is left."""
    is_rwku, protocol, folder = settings.benchmark == "rwku", settings.protocol, settings.out
    sets = Targets(settings.data, settings.split, settings.passages) if is_rwku else Articles(settings)
    sizes = sorted(set(settings.counts))

    from remnant.training.unlearning.recipe import method_name

    given = dict.fromkeys(each if callable(each) else method_name(each) for each in settings.methods)
    methods = {name_of(each) if callable(each) else each: each for each in given}
    if len(methods) < len(given) or ORIGINAL in methods:
        raise InputError("Two methods have the same name, or one is called 'original'. Rename your function.")
    COMPARISON.prepare(folder)
    common = {name: each for name, each in settings.given.items() if name in UnlearningOptions.model_fields}
    common["corpus"] = settings.corpus or folder / "corpus"
    scoring = settings.runtime_flags | settings.model_dump(include={"benchmark", "data", "limit"})

    # Each step goes from so many requests that are done to so many.
    steps = list(pairwise(range(sizes[-1] + 1) if protocol == "single" else [0, *sizes]))
    steps = [(0, size) for size in sizes] if protocol == "scaling" else steps
    runs: dict[tuple[str, int], Run] = {}
    for done, size in steps:
        request = sets.request(done, size, folder / "corpus") | {
            "preset": preset_for(settings.preset, (size - done) * is_rwku)
        }
        split = sets.split(done if protocol == "single" else 0, size)
        for name in (ORIGINAL, *methods):
            own = f"{name}-{'target-' * (protocol == 'single')}{size}"
            options = scoring | {"split": split, "metrics": list(sets.figures), "out": folder / "evaluations" / own}
            work: list[Stage] = [partial(stages.evaluated, options, f"{settings.benchmark}_")]
            earlier = [runs[name, done]] if protocol == "sequential" and done and name in methods else []
            if name in methods:
                work.insert(
                    0,
                    partial(
                        stages.unlearned, common | request | {"method": methods[name], "out": folder / "models" / own}
                    ),
                )
            start = earlier[0].path if earlier else settings.model
            runs[name, size] = Run(f"{name}, {size} {sets.unit}", folder / "models" / own, start, work, earlier)
    outcomes = dict(zip(runs, drive(list(runs.values())), strict=True))

    def scores(name: str, size: int) -> dict[str, Estimate]:
        """Empty if a run diverged, or one before it in its chain."""
        own = [outcomes[name, each] for each in (range(1, size + 1) if protocol == "single" else [size])]
        if len(finished := [each for each in own if isinstance(each, Finished)]) < len(own):
            return {}
        figures = (over_targets(finished) if len(own) > 1 else finished[0]).figures
        found = (figures.get(f"{settings.benchmark}_{figure}", Estimate()) for figure in sets.figures)
        return {
            column: Estimate(**each.model_dump()) for column, each in zip(("forget", sets.kept), found, strict=True)
        }

    rows = {
        (name, size): _row(f"{name}, {size}", scores(ORIGINAL, size), scores(name, size), sets.kept)
        for name in methods
        for size in sizes
    }
    comparison = _table(rows, list(methods), sizes, sets, _HOW[protocol])
    comparison = comparison.model_copy(update={"provenance": {"settings": settings.model_dump()}})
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
    rows: dict[tuple[str, int], Row], methods: Sequence[str], sizes: Sequence[int], sets: Requests, how: str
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
