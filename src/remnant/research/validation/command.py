"""`remnant.validate`."""

from collections import defaultdict
from collections.abc import Iterator
from statistics import median
from typing import TYPE_CHECKING

from remnant.core import progress
from remnant.core.errors import Diverged
from remnant.core.results.validation import PlantedLeaks, Trial, Validation
from remnant.core.store import Store
from remnant.models.description import environment
from remnant.reporting.validation import prepare_validation_folder, write_validation
from remnant.research.validation.planting import plant
from remnant.research.validation.rates import rate, rates
from remnant.settings.base import command
from remnant.settings.research import ValidateSettings
from remnant.verdict.decide import decide

if TYPE_CHECKING:
    from remnant.research.validation.trials import Audit, Bench
    from remnant.research.validation.world import World


@command(ValidateSettings)
def validate(settings: ValidateSettings) -> Validation:
    """Builds honest retrains and impostors, audits each, and writes how often the verdict was wrong to `out`.

    Without rows, it uses tiny models and generated people. The same call again resumes.
    """
    prepare_validation_folder(settings.out)

    from remnant.research.validation.world import World

    with Store() as store:
        validation = _measure(World(settings, store))
    write_validation(validation, settings.out)
    return validation


def audits_of(world: "World", left_out: dict[str, str]) -> Iterator[tuple["Bench", "Audit"]]:
    """Builds each candidate as its turn comes. `left_out` gets the kinds that could not be built, with the reasons."""
    from remnant.research.validation.candidates import KINDS, Job, Unsuitable, chosen_kinds
    from remnant.research.validation.trials import RETRAIN, Bench

    names = chosen_kinds(world.settings.candidates)
    Bench(world).check_settings()
    for view in world.views():
        bench = Bench(view)
        for retrain in view.retrains:
            yield from ((bench, audit) for audit in bench.audits(RETRAIN, retrain, honest=True))
        for number, name in enumerate(names, 1):
            progress.note(
                f"Candidate {number} of {len(names)}: {name}" + f", for person {view.person}" * bool(view.person)
            )
            kind, folder = KINDS[name], name
            if view.person and not kind.honest:
                folder += f"-person-{view.person}" if kind.aimed else f"-{len(view.kept)}-people"
            job = Job(view, bench.public_plan, folder)
            try:
                if not job.out.exists():
                    kind.make(job)
            except (Unsuitable, Diverged) as why:
                left_out[name] = str(why)
                continue
            avoid = view.retrains[0] if kind.made_from_a_retrain else None
            audits = bench.audits(name, view.without_history(job.out), honest=kind.honest, avoid=avoid)
            yield from ((bench, audit) for audit in audits)


def _measure(world: "World") -> Validation:
    from remnant.research.validation.trials import RETRAIN

    trials: list[Trial] = []
    left_out: dict[str, str] = {}
    planted: dict[int, list[tuple[str, float, bool, bool]]] = defaultdict(list)
    for bench, audit in audits_of(world, left_out):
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
