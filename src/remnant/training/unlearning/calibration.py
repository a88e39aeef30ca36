"""`remnant.calibrate`: model mixing (Wang et al. 2025), so that methods can be compared at equal retention."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from itertools import pairwise
from typing import TYPE_CHECKING, Any

import numpy as np

from remnant.core import progress
from remnant.core.errors import InputError
from remnant.core.files import write_atomically
from remnant.core.hashing import digest
from remnant.core.notes import Notes
from remnant.core.records import Item
from remnant.core.results.audit import Part, Reason
from remnant.core.store import Store
from remnant.core.text import read_versioned
from remnant.data.rows import read_rows
from remnant.settings.base import command
from remnant.settings.research import CalibrateSettings, RetentionSettings
from remnant.training.unlearning.command import check_apart, open_weights

if TYPE_CHECKING:
    from remnant.models.local.model import LocalModel
    from remnant.training.unlearning.mixing import Mixture

CALIBRATION_FILE = "calibration.json"
CALIBRATION_VERSION = 1
_GRID = tuple(step / 10 for step in range(11))
# Bisection stops at a narrow span of alpha if retention is close enough to tau there, and else at the narrowest.
_CLOSE_ENOUGH, _NARROW, _NARROWEST = 0.005, 2e-3, 1e-6
_TOO_FAR_ABOVE = 0.03
# Extraction strength moves in steps, so it wobbles a little even where retention only falls.
_WOBBLE = 0.02


class Strengths(Part):
    original: float
    candidate: float
    mixed: float


class CurvePoint(Part):
    """`forget_es` is measured on the grid and at the chosen alpha only."""

    alpha: float
    retain_es: float
    forget_es: float | None = None


class Calibration(Part):
    """Exactly what calibration.json holds. `retention` is the mixed model's share of the original's `retain_es`."""

    version: int = CALIBRATION_VERSION
    alpha: float
    tau: float
    retention: float | None
    retain_es: Strengths
    forget_es: Strengths
    monotone: bool
    curve: list[CurvePoint]
    warnings: list[Reason]


@command(CalibrateSettings)
def calibrate(settings: CalibrateSettings) -> Calibration:
    """Mixes `candidate` with `original` at the largest alpha that keeps `tau` of the retain extraction strength.

    Writes the mixed model and calibration.json to `out`.
    """
    items, folder = probed_rows(settings), settings.out.resolve()

    from remnant.models.local.placement import choose_dtype
    from remnant.training.record import Lineage, already_made, lineage, model_hash, rows_hash, write_record
    from remnant.training.workspace import Workspace, check_output

    with Store() as store:
        # In 16 bits, a part of a small update would be rounded to all of it or to none.
        runtime = replace(settings.runtime, dtype="float32")
        ends = [open_weights(source, runtime, store) for source in (settings.original, settings.candidate)]
        check_apart(folder, *ends)
        recipe = settings.model_dump(include={"tau", "seed", "system_prompt", "prompt_template"}) | {
            "method": "calibrate",
            "dtype": ends[0].dtype,
            "models": [model.source for model in ends],
            "model_hashes": [model_hash(model.checkpoint, model.weights_hash) for model in ends],
            **{f"{name}_hash": rows_hash(rows, store) for name, rows in items.items()},
        }
        if already_made(folder, recipe, settings.runtime, store) and (folder / CALIBRATION_FILE).exists():
            progress.note("{} is already calibrated with this recipe.", folder)
            return read_versioned(folder / CALIBRATION_FILE, Calibration, "version", CALIBRATION_VERSION, "calibrate")
        check_output(folder, overwrite=settings.overwrite)
        line = _Line(ends[0], ends[1], items)
        result = _search(line, settings.tau, choose_dtype(settings.dtype, ends[0].device))
        workspace = Workspace(folder, digest(recipe))
        staged = workspace.stage(line.mixture.fixed(result.alpha), ends[0].encoder.tokenizer)
        one, other = (lineage(model.checkpoint, model.weights_hash, store) for model in ends)
        seen = Lineage([*one.rows, *other.rows], one.unrecorded_start or other.unrecorded_start)
        write_record(staged, recipe, seen, settings.runtime, store)
        write_atomically(staged / CALIBRATION_FILE, result.model_dump_json(indent=1) + "\n")
        workspace.publish(staged)
    return result


def probed_rows(settings: RetentionSettings) -> dict[str, list[Item]]:
    rows = {name: read_rows(getattr(settings, name), settings.rows_per_subject) for name in ("forget", "retain")}
    from remnant.training.unlearning.descent import sampled

    return {name: sampled(items, settings.limit, settings.seed) for name, items in rows.items()}


class _Line:
    """Extraction strength along the line between two models. Each point is stored, so a search resumes."""

    def __init__(self, original: "LocalModel", candidate: "LocalModel", items: Mapping[str, Sequence[Item]]) -> None:
        self._original, self._candidate = original, candidate
        self._requests = {name: [item.request for item in rows] for name, rows in items.items()}
        self._rows = {name: original.encode(requests) for name, requests in self._requests.items()}
        if any(candidate.encode(self._requests[name]) != rows for name, rows in self._rows.items()):
            raise InputError(
                "{} and {} turn the rows into different tokens, so they cannot be mixed. Give the model that it was "
                "made from, with the same tokenizer and template.",
                candidate.source,
                original.source,
            )

    @cached_property
    def mixture(self) -> "Mixture":
        from remnant.training.unlearning.mixing import Mixture

        return Mixture(self._original, self._candidate)

    def strength(self, name: str, alpha: float) -> float:
        from remnant.models.local.scoring import NonFiniteScores, scores_of
        from remnant.training.unlearning.descent import strengths

        def compute() -> dict[str, Any]:
            self.mixture.alpha = alpha
            try:
                return {"es": strengths(scores_of(self.mixture.module, self._rows[name], self._original.budget)).mean()}
            except NonFiniteScores:
                if alpha == 0:
                    raise
                return {"es": np.float64(0)}

        recipe = ["mixed", self._candidate.identity, alpha, [request.content for request in self._requests[name]]]
        return float(self._original.cached(recipe, compute)["es"])


def _search(line: _Line, tau: float, dtype: str) -> Calibration:
    """`dtype` is the precision in which other commands would run the mixed model."""
    notes, whole = Notes(), line.strength("retain", 0.0)
    with progress.task("calibrating", 2 * len(_GRID) + 8) as advance:

        def measured(name: str, alpha: float) -> float:
            value = line.strength(name, alpha)
            advance(1)
            return value

        alpha, curve = largest_passing(lambda alpha: measured("retain", alpha) / whole if whole else 1.0, tau)
        forget = {at: measured("forget", at) for at in {*_GRID, alpha}}
    retain = {at: line.strength("retain", at) for at in curve}
    if not whole:
        notes.warn(
            "nothing-retained",
            "The original completes none of the retain answers, so every alpha passes. Give rows that it learned.",
        )
    if spans := rises(curve, tau):
        where = ", ".join(f"{low:.3g} to {high:.3g}" for low, high in spans)
        notes.warn(
            "not-monotone",
            "Retention is not monotone: it rises for alpha from {}. A larger alpha between those tried may pass too.",
            where,
        )
    if alpha < 1 and curve[alpha] > tau + _TOO_FAR_ABOVE:
        notes.warn(
            "retention-jumps",
            "Retention jumps from {:.3f} to below tau, so it cannot be matched more closely. Give more retain rows.",
            curve[alpha],
        )
    if 0 < alpha < 1 and dtype != "float32":
        notes.warn(
            "mixed-in-float32",
            "The models were mixed and measured in float32. In {} the mixture is rounded, and may keep more or less "
            "than was measured, so run it with --dtype float32.",
            dtype,
        )
    return Calibration(
        alpha=alpha,
        tau=tau,
        retention=curve[alpha] if whole else None,
        retain_es=Strengths(original=retain[0], candidate=retain[1], mixed=retain[alpha]),
        forget_es=Strengths(original=forget[0], candidate=forget[1], mixed=forget[alpha]),
        monotone=not spans,
        curve=[CurvePoint(alpha=at, retain_es=value, forget_es=forget.get(at)) for at, value in retain.items()],
        warnings=notes.warnings,
    )


def largest_passing(kept: Callable[[float], float], tau: float) -> tuple[float, dict[float, float]]:
    """The largest alpha at which `kept`, the share of retention, is at least `tau`; and every value measured.

    Bisection alone can settle in a dip, so it starts from the last point of a grid that passes.
    """
    curve = {alpha: kept(alpha) for alpha in _GRID}
    low = max(alpha for alpha in _GRID if alpha == 0 or curve[alpha] >= tau)
    high = min((alpha for alpha in _GRID if alpha > low), default=low)
    while high - low > (_NARROW if curve[low] - tau <= _CLOSE_ENOUGH else _NARROWEST):
        middle = (low + high) / 2
        curve[middle] = kept(middle)
        low, high = (middle, high) if curve[middle] >= tau else (low, middle)
    return low, dict(sorted(curve.items()))


def rises(curve: dict[float, float], tau: float) -> list[tuple[float, float]]:
    """The spans of alpha over which retention clearly goes up, or climbs back over `tau`."""
    spans = pairwise(curve)
    return [(low, high) for low, high in spans if curve[high] > curve[low] + _WOBBLE or curve[low] < tau <= curve[high]]
