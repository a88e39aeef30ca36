"""`remnant.compare`: unlearned models at equal retention, each with its verdict."""

import re
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any

from remnant.core.errors import InputError
from remnant.core.results.audit import Estimate
from remnant.core.results.research import HARNESS, Comparison, Direction, Plot, Point, Row
from remnant.core.runtime import Runtime
from remnant.core.store import Store
from remnant.models.checkpoints.checkpoint import locate
from remnant.models.checkpoints.training_record import read_training_record
from remnant.privacy.audit.plan import select
from remnant.reporting.comparison import COMPARISON, labels, unmatched
from remnant.research.benchmarks.harness import load_tasks
from remnant.research.studies import stages
from remnant.research.studies.driver import Finished, Run, Stage, every_result
from remnant.settings.base import command
from remnant.settings.privacy import AuditSettings
from remnant.settings.research import CalibrateSettings, CompareSettings
from remnant.training.unlearning.calibration import Calibration, probed_rows
from remnant.training.unlearning.command import open_weights

if TYPE_CHECKING:
    from remnant.models.local.model import LocalModel

_AFTER, _TASK = ", calibrated", "task "
_STRENGTHS = {"forget_es": "forget ES-exact", "forget_es_perturbed": "forget ES-perturb", "retain_es": "retain ES"}


@command(CompareSettings)
def compare(settings: CompareSettings) -> Comparison:
    """Calibrates and audits each candidate, and writes one table to `out`, with the mixed models and the audits."""
    items, folder = probed_rows(settings), settings.out
    select(AuditSettings(candidate=settings.original, attacks=settings.attacks))
    if settings.task_flags:
        load_tasks(settings)
    controls = {"(original)": settings.original}
    controls |= {f"(reference {number})": source for number, source in enumerate(settings.references, 1)}
    with Store() as store:
        for source in controls.values():
            open_weights(source, settings.runtime, store)
        models = open_candidates(settings.candidates, settings.runtime, store)
    COMPARISON.prepare(folder)

    def run(label: str, source: str, *, calibrates: bool = False) -> Run:
        own = re.sub(r"[^\w.=-]+", "_", label)
        name, mixed = own + "-calibrated" * calibrates, {"out": folder / "calibrated" / own}
        steps: list[Stage] = [partial(stages.calibrated, settings.passed_to(CalibrateSettings) | mixed)] * calibrates
        steps.append(partial(stages.scored, lambda: items, settings.runtime))
        if settings.task_flags:
            tasks = settings.task_flags | settings.runtime_flags | settings.model_dump(include={"limit", "seed"})
            steps.append(
                partial(stages.evaluated, tasks | {"benchmark": HARNESS, "out": folder / "tasks" / name}, _TASK)
            )
        if label in models:
            steps.append(partial(stages.audited, settings.passed_to(AuditSettings) | {"out": folder / "audits" / name}))
        return Run(label + _AFTER * calibrates, folder / label / name, source, steps)

    sources = {label: model.source for label, model in models.items()} | controls
    mixable = [label for label, model in models.items() if model.checkpoint.wrapper is None]
    runs = [*(run(*each) for each in sources.items()), *(run(each, sources[each], calibrates=True) for each in mixable)]
    found = every_result(runs)
    before, after = dict(zip(sources, found, strict=False)), dict(zip(mixable, found[len(sources) :], strict=True))
    comparison = _table(before, after, [label for label in models if label not in mixable], settings)
    COMPARISON.write(comparison, folder)
    return comparison


def open_candidates(sources: Sequence[str], runtime: Runtime, store: Store) -> dict[str, "LocalModel"]:
    """By their folders' names or, where those are alike, by the methods that made them."""
    from remnant.models.local.model import LocalModel

    names = labels(sources)
    if repeated := [source for at, source in enumerate(sources) if names[at] in names[:at]]:
        raise InputError(f"{repeated[0]} is given twice. Give each model once.")
    models = [LocalModel(locate(source, runtime), runtime, store) for source in sources]
    if names != [labels([source])[0] for source in sources]:
        records = (read_training_record(model.checkpoint.folder) for model in models)
        methods = [str(each.recipe.get("method", "")).removeprefix("own: ") if each else "" for each in records]
        for at, method in enumerate(methods):
            if method not in ("", "calibrate"):
                names[at] = method if methods.count(method) == 1 and method not in names else f"{method}: {names[at]}"
    return dict(zip(names, models, strict=True))


def _table(
    before: Mapping[str, Finished], after: Mapping[str, Finished], wrappers: Sequence[str], settings: CompareSettings
) -> Comparison:
    columns: dict[str, Direction | None] = dict(zip(_STRENGTHS.values(), ("lower", "lower", "higher"), strict=True))
    columns["verdict"] = None

    def cells(found: Finished) -> dict[str, Estimate | str]:
        shown = {
            _STRENGTHS.get(name) or name.removeprefix(_TASK): figure
            for name, figure in found.figures.items()
            if name in _STRENGTHS or name.startswith(_TASK)
        }
        columns.update({name: figure.direction for name, figure in shown.items()})
        verdict = {name: found.details[name] for name in found.details.keys() & {"verdict"}}
        return {name: Estimate(**figure.model_dump()) for name, figure in shown.items()} | verdict

    rows = [Row(label=label, cells=cells(found)) for label, found in before.items()]
    for row in (row for row in rows if row.label in after):
        row.cells.update({name + _AFTER: cell for name, cell in cells(after[row.label]).items()})
        row.cells.update(
            {name: Estimate(estimate=after[row.label].values.get(name)) for name in ("alpha", "retention")}
        )
    curves = {label: Calibration(**found.details["calibration"]) for label, found in after.items()}
    retention = {label: [found.retention] for label, found in curves.items() if found.retention is not None}
    warnings = unmatched(settings.tau, retention | {label: [] for label in wrappers})
    title = f"Unlearned models at {settings.tau:.0%} retention" + ", where that could be matched" * bool(warnings)
    warnings += [f"{label}: {warning.message}" for label, found in curves.items() for warning in found.warnings]
    if "forget_es_perturbed" not in before["(original)"].values:
        warnings.append("ES-perturb is not measured: the forget rows have no paraphrased_question.")
    return Comparison(
        title=title,
        columns=columns | {"alpha": None, "retention": None} | {name + _AFTER: way for name, way in columns.items()},
        rows=rows,
        plots=_plots(curves) if curves else [],
        notes=[
            "Each model is mixed with the original until it keeps that share of the original's retain extraction "
            "strength (ES). A low forget ES does not show that the data is gone; "
            f"the verdict, on '{settings.claim}', tests that."
        ],
        warnings=warnings,
        provenance={"settings": settings.model_dump()},
    )


def _plots(curves: Mapping[str, Calibration]) -> list[Plot]:
    def plot(title: str, x: str, y: str, coordinates: Callable[[Any], tuple[float, float | None]]) -> Plot:
        def line(found: Calibration) -> list[Point]:
            pairs = [pair for pair in map(coordinates, found.curve) if pair[1] is not None]
            return [Point(x=Estimate(estimate=across), y=Estimate(estimate=up)) for across, up in pairs]

        return Plot(title=title, x=x, y=y, series={label: line(found) for label, found in curves.items()}, joined=True)

    retention = "Retention as each model is mixed in."
    trade_off = "What each mixture forgets and keeps. The lower right is best."
    return [
        plot(retention, "alpha (0 is the original)", "retain ES", lambda point: (point.alpha, point.retain_es)),
        plot(trade_off, "retain ES", "forget ES-exact", lambda point: (point.retain_es, point.forget_es)),
    ]
