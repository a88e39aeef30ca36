"""`remnant.validate`."""

from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from statistics import median
from typing import TYPE_CHECKING, Any

from remnant import progress
from remnant.config import validated
from remnant.errors import machine_faults
from remnant.files import Source
from remnant.models.description import environment
from remnant.report.validation import prepare_validation_folder, write_validation
from remnant.store import Store
from remnant.validation.planting import plant
from remnant.validation.rates import rate, rates
from remnant.validation.settings import ValidateSettings
from remnant.validation_result import PlantedLeaks, Trial, Validation
from remnant.verdict import decide

if TYPE_CHECKING:
    from remnant.validation.trials import Audit, Bench
    from remnant.validation.world import World


def validate(
    *,
    model: Source | None = None,
    forget: Source | None = None,
    retain: Source | None = None,
    holdout: Source | None = None,
    out: Source | None = None,
    **settings: Any,
) -> Validation:
    """Builds honest retrains and impostors, audits each, and writes how often the verdict was wrong to `out`.

    Without rows, it uses tiny models and generated people. `settings` are the other flags of
    `remnant validate`, such as `retrains` and `candidates`. The same call again resumes.
    """
    given = {"model": model, "forget": forget, "retain": retain, "holdout": holdout, "out": out}
    checked = validated(ValidateSettings, given | settings, "validate")
    folder = Path(checked.out).expanduser()
    prepare_validation_folder(folder)

    from remnant.validation.trials import Bench
    from remnant.validation.world import World

    with machine_faults(), Store() as store:
        world = World(checked, store)
        validation = _measure(world, Bench(world))
    write_validation(validation, folder)
    return validation


def audits_of(world: "World", bench: "Bench", left_out: dict[str, str]) -> Iterator["Audit"]:
    """Builds each candidate as its turn comes. `left_out` gets the kinds that could not be built, with the reasons."""
    from remnant.training.loop import Diverged
    from remnant.validation.candidates import KINDS, Job, Unsuitable, chosen_kinds
    from remnant.validation.trials import RETRAIN

    names = chosen_kinds(world.settings.candidates)
    bench.check_settings()
    for retrain in world.retrains:
        yield from bench.audits(RETRAIN, retrain, honest=True)
    for number, name in enumerate(names, 1):
        progress.note(f"Candidate {number} of {len(names)}: {name}")
        kind, job = KINDS[name], Job(world, bench.public_plan, name)
        try:
            if not job.out.exists():
                kind.make(job)
        except (Unsuitable, Diverged) as why:
            left_out[name] = str(why)
            continue
        avoid = world.retrains[0] if kind.made_from_a_retrain else None
        yield from bench.audits(name, job.out, honest=kind.honest, avoid=avoid)


def _measure(world: "World", bench: "Bench") -> Validation:
    from remnant.validation.trials import RETRAIN

    trials: list[Trial] = []
    left_out: dict[str, str] = {}
    planted: dict[int, list[tuple[str, float, bool, bool]]] = defaultdict(list)
    for audit in audits_of(world, bench, left_out):
        result = decide(audit.evidence)
        trials.append(trial := bench.trial(audit, result))
        subject = len(trials) % len(result.subjects)
        if audit.kind == RETRAIN and (caught := plant(audit.evidence, result, subject)):
            planted[trial.references].append((trial.model, result.subjects[subject].detection_limit or 0.0, *caught))
    groups: dict[tuple[int, bool], list[Trial]] = defaultdict(list)
    for trial in trials:
        groups[trial.references, not trial.honest].append(trial)
    layout = world.forget.layout
    return Validation(
        rates=[rates(groups[key]) for key in sorted(groups)],
        planted=[
            PlantedLeaks(
                references=count,
                typical_limit=median(limit for _, limit, _, _ in found),
                spread=rate((name, caught) for name, _, caught, _ in found),
                whole_facts=rate((name, caught) for name, _, _, caught in found),
            )
            for count, found in sorted(planted.items())
        ],
        trials=trials,
        left_out=left_out,
        provenance=environment()
        | {"settings": world.settings.model_dump(), "subjects": len(layout.subjects), "facts": layout.facts},
    )
