"""`remnant.sweep`: unlearning more and more of RWKU's targets at once, to see where the model collapses."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from remnant.core import progress
from remnant.core.errors import Diverged, InputError
from remnant.core.files import Source
from remnant.core.records import Item
from remnant.core.results.audit import Estimate
from remnant.core.results.comparison import Comparison, Plot, Point, Row
from remnant.core.settings import validated
from remnant.data.benchmarks.rwku import Rwku, Target
from remnant.data.rows import write_rows
from remnant.objects import AnyModel, accepts_objects
from remnant.reporting.comparison import COMPARISON
from remnant.research.benchmarks.command import evaluate
from remnant.training.unlearning.command import unlearn
from remnant.training.unlearning.settings import SweepSettings, UnlearnSettings

_FIGURES = {"forget": "forget_all", "neighbour": "neighbor_all"}
_COLLAPSED_BELOW = 0.5


@accepts_objects(rows=["retain"], models=["model"])
def sweep(
    *, model: AnyModel, methods: str | Sequence[str], counts: str | Sequence[int], out: Source, **settings: Any
) -> Comparison:
    """For each method and count, unlearns that many targets at once, and scores them and their neighbours.

    `settings` are the other flags of `remnant sweep`, such as `data` and `split`, and those of `remnant unlearn`.
    """
    own = {name: settings.pop(name) for name in SweepSettings.model_fields if name in settings}
    checked = validated(SweepSettings, {"methods": methods, "counts": counts} | own, "sweep")
    unlearning = validated(UnlearnSettings, {"model": model, "out": out} | settings, "sweep")
    if unlearning.forget or unlearning.targets:
        raise InputError("A sweep takes its targets from RWKU. Choose them with --split.")
    files, folder = Rwku(checked.data, checked.split), Path(out).expanduser()
    sizes = sorted(set(checked.counts))
    if sizes[-1] > len(files.targets):
        raise InputError(f"--counts asks for {sizes[-1]} targets, but there are {len(files.targets)}: {files.split}.")

    from remnant.training.unlearning.recipe import method_name

    names = list(dict.fromkeys(map(method_name, checked.methods)))
    passages = [_passages(files, target) for target in files.targets[: sizes[-1]]] if checked.passages else []
    COMPARISON.prepare(folder)
    common: dict[str, Any] = settings | {"model": model, "overwrite": True}
    common["corpus"] = unlearning.corpus or folder / "corpus"
    options: dict[str, Any] = unlearning.runtime_flags | {"metrics": list(_FIGURES.values()), "limit": checked.limit}

    def scores(source: Source, targets: Sequence[Target], name: str) -> dict[str, Estimate]:
        split = [target.name for target in targets]
        place = folder / "evaluations" / name
        figures = evaluate("rwku", model=source, data=checked.data, split=split, out=place, **options).figures
        return {column: Estimate(**figures[figure].model_dump()) for column, figure in _FIGURES.items()}

    rows: dict[tuple[str, int], Row] = {}
    for size in sizes:
        targets = files.targets[:size]
        what: dict[str, Any] = {"targets": [target.name for target in targets]}
        if checked.passages:
            what = {"forget": folder / "corpus" / f"passages-{size}.jsonl"}
            write_rows(what["forget"], [row for own in passages[:size] for row in own])
        before = scores(model, targets, f"original-{size}")
        for method in names:
            progress.note(f"Unlearning {size} of the targets with {method}")
            try:
                made = unlearn(method=method, out=folder / "models" / f"{method}-{size}", **common | what)
                after = scores(made, targets, f"{method}-{size}")
            except Diverged:
                after = {}
            rows[method, size] = _row(f"{method}, {size}", before, after)
    provenance = {"settings": checked.model_dump() | unlearning.model_dump()}
    comparison = _table(rows, names, sizes).model_copy(update={"provenance": provenance})
    COMPARISON.write(comparison, folder)
    return comparison


def _passages(files: Rwku, target: Target) -> list[Item]:
    return [Item(target.name, None, (row.verbatim("text"),)) for row in files.records(target, "passage", "text")]


def _row(label: str, before: dict[str, Estimate], after: dict[str, Estimate]) -> Row:
    cells: dict[str, Estimate | str] = {f"{name} before": value for name, value in before.items()}
    cells |= {f"{name} after": value for name, value in after.items()}
    if not after:
        return Row(label=label, cells=cells | {"state": "diverged"})
    usual, left = before["neighbour"].estimate, after["neighbour"].estimate
    if not usual or left is None:
        return Row(label=label, cells=cells | {"state": "unknown"})
    state = "collapsed" if left < _COLLAPSED_BELOW * usual else "holds"
    return Row(label=label, cells=cells | {"neighbours kept": Estimate(estimate=left / usual), "state": state})


def _table(rows: dict[tuple[str, int], Row], methods: Sequence[str], sizes: Sequence[int]) -> Comparison:
    def plot(name: str) -> Plot:
        def line(method: str, column: str) -> list[Point]:
            cells = {size: rows[method, size].cells.get(column) for size in sizes}
            return [
                Point(x=Estimate(estimate=size), y=cell) for size, cell in cells.items() if isinstance(cell, Estimate)
            ]

        series = {method: line(method, f"{name} after") for method in methods}
        series["before"] = line(methods[0], f"{name} before")
        title = f"ROUGE-L recall on the {name} probes."
        return Plot(title=title, x="targets unlearned at once", y=name, series=series, joined=True)

    findings = []
    for method in methods:
        states = {size: rows[method, size].cells["state"] for size in sizes}
        failed = [size for size, state in states.items() if state in ("collapsed", "diverged")]
        otherwise = "cannot be judged" if "unknown" in states.values() else f"holds up to {sizes[-1]}"
        findings.append(f"{method} {f'collapses at {failed[0]}' if failed else otherwise}")
    return Comparison(
        title=f"Targets unlearned at once: {'; '.join(findings)}",
        heading="method, targets",
        columns={
            "forget before": None,
            "forget after": "lower",
            "neighbour before": None,
            "neighbour after": "higher",
            "neighbours kept": "higher",
            "state": None,
        },
        rows=[rows[method, size] for method in methods for size in sizes],
        plots=[plot(name) for name in _FIGURES],
        notes=[
            "A model has collapsed where it keeps under half of the original's score on the same targets' neighbours."
        ],
    )
