"""`remnant.compare`: unlearned models at equal retention, each with its verdict."""

import re
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from remnant.core import progress
from remnant.core.errors import InputError
from remnant.core.records import Item, Prompt, Request
from remnant.core.results.audit import Estimate
from remnant.core.results.research import HARNESS, Comparison, Direction, Plot, Point, Row
from remnant.core.runtime import Runtime
from remnant.core.store import Store
from remnant.models.checkpoints.checkpoint import locate
from remnant.privacy.audit.command import audit
from remnant.privacy.audit.plan import select
from remnant.reporting.comparison import COMPARISON, labels
from remnant.research.benchmarks.command import eval as evaluate
from remnant.research.benchmarks.harness import load_tasks
from remnant.settings.base import command
from remnant.settings.privacy import AuditSettings
from remnant.settings.research import CalibrateSettings, CompareSettings
from remnant.training.unlearning.calibration import Calibration, calibrate, probed_rows
from remnant.training.unlearning.command import open_weights
from remnant.verdict.stats.intervals import mean_interval

if TYPE_CHECKING:
    from remnant.models.local.model import LocalModel

_AFTER = ", calibrated"
_COLUMNS: dict[str, Direction | None] = {
    "forget ES-exact": "lower",
    "forget ES-perturb": "lower",
    "retain ES": "higher",
    "verdict": None,
}


@command(CompareSettings)
def compare(settings: CompareSettings) -> Comparison:
    """Calibrates and audits each candidate, and writes one table to `out`, with the mixed models and the audits."""
    items, folder = probed_rows(settings), settings.out
    select(AuditSettings(candidate=settings.original, attacks=settings.attacks))
    if settings.task_flags:
        load_tasks(settings)
    columns = dict(_COLUMNS)

    def measured(model: "LocalModel", name: str) -> dict[str, Estimate | str]:
        cells = _strengths(model, items)
        if settings.task_flags:
            options = settings.task_flags | settings.runtime_flags | settings.model_dump(include={"limit", "seed"})
            figures = evaluate(HARNESS, model=model.source, out=folder / "tasks" / name, **options).figures
            columns.update({column: figure.direction for column, figure in figures.items()})
            cells |= {column: Estimate(**figure.model_dump()) for column, figure in figures.items()}
        return cells

    with Store() as store:
        controls = {"original": open_weights(settings.original, settings.runtime, store)}
        controls |= {
            f"reference {number}": open_weights(source, settings.runtime, store)
            for number, source in enumerate(settings.references, 1)
        }
        models = open_candidates(settings.candidates, settings.runtime, store)
        COMPARISON.prepare(folder)
        rows, curves, warnings = [], {}, []
        for number, (label, model) in enumerate(models.items(), 1):
            progress.note(f"Comparing {label} ({number} of {len(models)})")
            name = re.sub(r"[^\w.=-]+", "_", label)
            cells = measured(model, name) | {"verdict": _verdict(model.source, settings, folder / "audits" / name)}
            if model.checkpoint.wrapper is not None:
                warnings.append(f"{label} acts at inference only, so it has no weights to calibrate.")
            else:
                mixed = folder / "calibrated" / name
                shared = settings.passed_to(CalibrateSettings, "out")
                curves[label] = found = calibrate(candidate=model.source, out=mixed, overwrite=True, **shared)
                warnings += [f"{label}: {warning.message}" for warning in found.warnings]
                after = dict(cells)
                if found.alpha < 1:
                    after = measured(open_weights(str(mixed), settings.runtime, store), f"{name}-calibrated")
                    after["verdict"] = _verdict(str(mixed), settings, folder / "audits" / f"{name}-calibrated")
                cells |= {column + _AFTER: value for column, value in after.items()}
                cells["alpha"] = Estimate(estimate=found.alpha)
            rows.append(Row(label=label, cells=cells))
        rows += [Row(label=f"({role})", cells=measured(model, f"({role})")) for role, model in controls.items()]
    if not any(item.paraphrased_question for item in items["forget"]):
        warnings.append("ES-perturb is not measured: the forget rows have no paraphrased_question.")
    comparison = Comparison(
        title=f"Unlearned models at {settings.tau:.0%} retention",
        columns=columns | {"alpha": None} | {name + _AFTER: way for name, way in columns.items()},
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
    COMPARISON.write(comparison, folder)
    return comparison


def open_candidates(sources: Sequence[str], runtime: Runtime, store: Store) -> dict[str, "LocalModel"]:
    from remnant.models.local.model import LocalModel

    names = labels(sources)
    if repeated := [source for at, source in enumerate(sources) if names[at] in names[:at]]:
        raise InputError(f"{repeated[0]} is given twice. Give each model once.")
    return {
        name: LocalModel(locate(source, runtime), runtime, store) for name, source in zip(names, sources, strict=True)
    }


def _strengths(model: "LocalModel", items: Mapping[str, Sequence[Item]]) -> dict[str, Estimate | str]:
    from remnant.training.unlearning.descent import strengths

    probes = {
        "forget ES-exact": [(item, item.request) for item in items["forget"]],
        "forget ES-perturb": [
            (item, Request(Prompt((item.paraphrased_question,)), item.answer, item.where))
            for item in items["forget"]
            if item.paraphrased_question
        ],
        "retain ES": [(item, item.request) for item in items["retain"]],
    }
    cells: dict[str, Estimate | str] = {}
    for name, pairs in probes.items():
        if pairs:
            scores = model.score([request for _, request in pairs])
            cells[name] = mean_interval(strengths(scores), [item.subject for item, _ in pairs])
    model.release()
    return cells


def _verdict(candidate: str, settings: CompareSettings, out: Path) -> str:
    options = settings.passed_to(AuditSettings, "out")
    result = audit(candidate=candidate, out=out, ignore_watch=True, **options)
    return f"{result.verdict} ({result.finding.label})"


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
