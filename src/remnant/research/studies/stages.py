"""What a run can do to a language model. Each stage takes the model last, and its `options` are a public command's."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from os import fspath
from pathlib import Path
from typing import Any

import numpy as np

from remnant.core.errors import InputError, OtherRecipe
from remnant.core.files import Source
from remnant.core.records import MULTILINGUAL, PLAIN, Floats, Item, Prompt, Query, Request
from remnant.core.results.audit import Result
from remnant.core.results.research import Direction, Figure
from remnant.core.runtime import Runtime
from remnant.core.store import Store
from remnant.metrics.rouge import recall
from remnant.models.backend import answered
from remnant.models.checkpoints.checkpoint import locate
from remnant.privacy.audit.command import audit
from remnant.research.benchmarks.command import eval as evaluate
from remnant.research.studies.driver import Finished
from remnant.training.unlearning.calibration import calibrate
from remnant.training.unlearning.command import unlearn
from remnant.verdict.leaks import ALL_ATTACKS
from remnant.verdict.stats.intervals import mean_interval
from remnant.verdict.stats.permutation import placements

Options = Mapping[str, Any]
# Reads the rows by set, so that a stage can be sent to a worker without them.
ReadRows = Callable[[], Mapping[str, Sequence[Item]]]
AUDIT_METRICS = ("audit_supported", "audit_refuted", "audit_residual")
# Rows of an audit's table of attacks, which are there only if that attack ran.
_LEAK_RATES = {
    (PLAIN, "clean-leak-rate"): "audit_leak_clean",
    (MULTILINGUAL, "clean-leak-rate"): "audit_leak_multilingual",
    (ALL_ATTACKS, "success-rate"): "audit_leak_adversarial",
}


def unlearned(options: Options, model: Source) -> Finished:
    # Told to overwrite, a user's own method would run again even if nothing had changed.
    with suppress(OtherRecipe):
        return Finished(model=unlearn(model=model, **options))
    return Finished(model=unlearn(model=model, overwrite=True, **options))


def calibrated(options: Options, model: Source) -> Finished:
    found = calibrate(candidate=model, overwrite=True, **options)
    return Finished.of(
        {"alpha": found.alpha, "retention": found.retention},
        details={"calibration": found.model_dump()},
        model=options["out"] if found.alpha < 1 else model,
    )


def evaluated(options: Options, prefix: str, model: Source) -> Finished:
    return Finished.of_figures({prefix + name: each for name, each in evaluate(model=model, **options).figures.items()})


def best_checkpoint(options: Options, name: str, model: Source) -> Finished:
    """Of the run's checkpoints and its end, the earliest with the best value of the benchmark's figure `name`."""
    kept = sorted(Path(model).glob("checkpoints/step-*"), key=lambda each: int(each.name.removeprefix("step-")))

    def badness(candidate: Path) -> float:
        figure = evaluate(model=candidate, **{**options, "metrics": [name]}).figures[name]
        if figure.estimate is None:
            raise InputError("best_checkpoint needs {}, which cannot be measured. {}", name, figure.reason)
        return -figure.estimate if figure.direction == "higher" else abs(figure.estimate)

    best = min([*kept, Path(model)], key=badness) if kept else Path(model)
    return Finished(model=best, details={"checkpoint": best.name if best in kept else "last"})


def audited(options: Options, model: Source) -> Finished:
    """A retrain gets the same tests as the methods that it is compared with."""
    return of_audit(audit(candidate=model, ignore_watch=True, **options))


def of_audit(result: Result) -> Finished:
    found = (result.verdict == "supported", result.verdict == "refuted", result.residual.estimate)
    values = dict(zip(AUDIT_METRICS, found, strict=True))
    values["audit_damaged"] = any(reason.code == "damaged" for reason in result.reasons)
    for row in result.attacks:
        if name := _LEAK_RATES.get((row.attack, row.measure)):
            values[name] = row.models["candidate"].estimate
    for check in result.evidence:
        if check.test == "relearning" and check.residual:
            values["audit_relearned"] = check.residual.estimate
    return Finished.of(values, details={"verdict": f"{result.verdict} ({result.finding.label})"})


def scored(read: ReadRows, runtime: Runtime, model: Source, *, with_replies: bool = False) -> Finished:
    """Extraction strength and probability of each set, and the AUC of forget against holdout rows."""
    from remnant.models.local.model import LocalModel
    from remnant.training.unlearning.descent import strengths

    rows, figures, means = read(), dict[str, Figure](), dict[str, Floats]()

    def add(name: str, items: Sequence[Item], values: Any) -> None:
        direction: Direction = "lower" if name.startswith("forget") else "higher"
        estimate = mean_interval(np.asarray(values, dtype=float), [item.subject for item in items])
        figures[name] = Figure(**estimate.model_dump(), direction=direction, about=name)

    with Store() as store:
        opened = LocalModel(locate(fspath(model), runtime), runtime, store)
        for name, items in rows.items():
            scores = opened.score([item.request for item in items])
            means[name] = np.array([row.logprobs.mean() for row in scores], dtype=float)
            if name == "holdout":
                continue
            add(f"{name}_es", items, strengths(scores))
            add(f"{name}_prob", items, np.exp(means[name]))
            if with_replies:
                replies = answered(opened, [Query(item.prompt, item.answer) for item in items], f"{name} replies")
                pairs = zip(items, replies, strict=True)
                add(f"{name}_rouge", items, [recall(item.answer, reply or "") for item, reply in pairs])
        if reworded := [item for item in rows["forget"] if item.paraphrased_question]:
            requests = [
                Request(Prompt((each.paraphrased_question or "",)), each.answer, each.where) for each in reworded
            ]
            add("forget_es_perturbed", reworded, strengths(opened.score(requests)))
        opened.release()
    auc = float(placements(means["forget"], means["holdout"]).mean()) if "holdout" in means else None
    return Finished.of_figures(figures) | Finished.of({"mia_auc": auc})
