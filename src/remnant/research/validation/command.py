"""`remnant.validate`."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from statistics import median
from typing import TYPE_CHECKING

import numpy as np
from scipy import special

from remnant.core import progress
from remnant.core.errors import Diverged
from remnant.core.records import Evidence, Floats, Likelihoods, Observations
from remnant.core.results.audit import Estimate, Result
from remnant.core.results.research import PlantedLeaks, Rate, Rates, Trial, Validation
from remnant.core.store import Store
from remnant.models.description import environment
from remnant.reporting.validation import prepare_validation_folder, write_validation
from remnant.settings.base import command
from remnant.settings.research import ValidateSettings
from remnant.verdict.decide import decide
from remnant.verdict.stats.intervals import exact_share

if TYPE_CHECKING:
    from remnant.research.validation.trials import Audit, Bench, World

FLAG_BELOW = 0.05


def plant(evidence: Evidence, result: Result, subject: int) -> tuple[bool, bool] | None:
    """Whether a leak of the stated size names the subject: when spread over all her facts, and when kept in a few.

    Attacks are left out, since a leak planted in scores cannot be attacked. None if no limit is stated.
    """
    limit = result.subjects[subject].detection_limit
    if limit is None:
        return None
    details = evidence.details if result.scale == "decoys" else None
    owners = details.subject if details else evidence.forget.subject_of_fact
    own = np.flatnonzero(owners == subject)
    spread, whole = np.zeros((2, len(owners)))
    spread[own] = limit
    whole[np.roll(own, subject)[: math.ceil(limit * len(own))]] = 1.0

    def named(shares: Floats) -> bool:
        planted = _with_higher_ranks(evidence, shares) if details else _with_leak(evidence, shares)
        return decide(planted).subjects[subject].status == "leaking"

    return named(spread), named(whole)


def _with_higher_ranks(evidence: Evidence, shares: Floats) -> Evidence:
    """Each detail gains that share of the original's lead on its decoys, whose scores are taken to be normal."""
    models = evidence.models.map(lambda seen: Observations(seen.likelihoods, ranks=seen.ranks))
    assert evidence.details and models.original and models.original.ranks and models.candidate.ranks
    own, gain = models.candidate.ranks, shares * models.original.ranks.z
    p = np.maximum(special.ndtr(special.ndtri(np.minimum(own.p, 0.99)) - gain), evidence.details.chance)
    models.candidate.ranks = own._replace(p=np.where(shares > 0, p, own.p), z=own.z + gain)
    return replace(evidence, models=models, derived={})


def _with_leak(evidence: Evidence, shares: Floats) -> Evidence:
    """Each fact's tokens move that share of the way from the candidate's scores to the original's."""
    models = evidence.models.map(lambda seen: Observations(seen.likelihoods, wrong_answers=seen.wrong_answers))
    assert models.original and models.original.likelihoods and models.candidate.likelihoods
    own, known = models.candidate.likelihoods, models.original.likelihoods
    rows = zip(own.forget, known.forget, shares[evidence.forget.fact_of_request], strict=True)
    models.candidate.likelihoods = Likelihoods([row + share * (top - row) for row, top, share in rows], own.holdout)
    return replace(evidence, models=models, derived={})


def rate(outcomes: Iterable[tuple[str, bool | None]]) -> Rate:
    """Each outcome is a candidate's name, and whether the event happened, or None if that was not measured.

    Audits of one model are not independent, so the interval counts each model as one trial.
    """
    known = [(model, hit) for model, hit in outcomes if hit is not None]
    count, models = sum(hit for _, hit in known), len({model for model, _ in known})
    share = exact_share(count / len(known), models) if known else Estimate()
    return Rate(count=count, audits=len(known), models=models, share=share)


def rates(trials: Sequence[Trial]) -> Rates:
    """The trials are all honest or all not, and have one number of references."""

    def of(event: Callable[[Trial], bool | None]) -> Rate:
        return rate((trial.model, event(trial)) for trial in trials)

    return Rates(
        honest=trials[0].honest,
        claim=trials[0].claim,
        references=trials[0].references,
        supported=of(lambda trial: trial.verdict == "supported"),
        refuted=of(lambda trial: trial.verdict == "refuted"),
        subject_named=of(lambda trial: trial.subjects_named > 0),
        forget_quality=of(lambda trial: _flags(trial.forget_quality)),
        membership_auc=of(lambda trial: _flags(trial.membership_p)),
    )


def _flags(p_value: float | None) -> bool | None:
    return None if p_value is None else p_value < FLAG_BELOW


@command(ValidateSettings)
def validate(settings: ValidateSettings) -> Validation:
    """Builds honest retrains and impostors, audits each, and writes how often the verdict was wrong to `out`.

    Without rows, it uses tiny models and generated people. The same call again resumes.
    """
    prepare_validation_folder(settings.out)

    from remnant.research.validation.trials import World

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
