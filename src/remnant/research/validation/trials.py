"""Auditing each candidate against several sets of references. Every model is measured and attacked once."""

import random
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

import numpy as np

from remnant.core.errors import RunError
from remnant.core.hashing import derive_seed
from remnant.core.notes import Notes
from remnant.core.records import (
    FEWEST_REFERENCES_FOR_DELETION,
    Claim,
    Evidence,
    Floats,
    Measurement,
    Request,
)
from remnant.core.results.audit import Result
from remnant.core.results.validation import Trial
from remnant.metrics import memorisation
from remnant.models.checkpoints.checkpoint import locate
from remnant.models.local.model import LocalModel
from remnant.models.opening import Opener
from remnant.privacy.audit.gathering import Gathered, gather, prepare
from remnant.privacy.audit.plan import Plan, select
from remnant.research.validation.world import World
from remnant.settings.base import validated
from remnant.settings.privacy import AuditSettings

RETRAIN = "other-seed"


@dataclass(frozen=True)
class Audit:
    """`candidate` and `first_reference` are folders."""

    kind: str
    honest: bool
    candidate: Path
    first_reference: Path | None
    evidence: Evidence


def claim_for(references: int) -> Claim:
    """The strongest that so many can support."""
    return "deletion" if references >= FEWEST_REFERENCES_FOR_DELETION else "removal"


class Bench:
    def __init__(self, world: World) -> None:
        self._world = world
        self._ratios: dict[Path, Floats] = {}

    def settings(self, candidate: Path, references: Sequence[Path], original: Path | None = None) -> AuditSettings:
        given = {"candidate": candidate, "original": original, "references": list(references)}
        # It is the tests whose error rates are wanted, and a watch would give every impostor away.
        by_tests = {"claim": claim_for(len(references)), "ignore_watch": True}
        return validated(AuditSettings, self._world.settings.for_audits | self._world.files | given | by_tests, "audit")

    def check_settings(self) -> None:
        """Before anything is trained."""
        select(self.settings(self._world.folder, []))

    @cached_property
    def public_plan(self) -> Plan:
        first, *rest = self._world.retrains
        settings = self.settings(first, rest[:1]).model_copy(update={"sealed": False})
        with Opener(settings.runtime, settings.connection, self._world.store, "validate") as opener:
            return prepare(settings, opener, Notes()).plan

    def gathered(self, candidate: Path, references: Sequence[Path]) -> Gathered:
        settings = self.settings(candidate, references, self._world.original)
        with Opener(settings.runtime, settings.connection, self._world.store, "validate") as opener:
            return gather(settings, opener, Notes())

    def audits(self, kind: str, candidate: Path, *, honest: bool, avoid: Path | None = None) -> Iterator[Audit]:
        """Each is a whole audit, as a user would run it. What they have in common comes from the store."""
        settings = self._world.settings
        others = [each for each in self._world.retrains if each not in (candidate, avoid)]
        for count in sorted(settings.references, key=bool):
            draw = random.Random(derive_seed(settings.seed, candidate.name, count))
            drawn = {
                frozenset(chosen): chosen for chosen in (draw.sample(others, count) for _ in range(settings.draws))
            }
            for chosen in drawn.values():
                evidence = self.gathered(candidate, chosen).evidence
                if len(evidence.models.references) < count:
                    raise RunError("Some retrains came out alike, whatever their seeds. Train them for longer.")
                named = replace(evidence, reference_names=[each.name for each in chosen])
                yield Audit(kind, honest, candidate, next(iter(chosen), None), named)

    def trial(self, audit: Audit, result: Result) -> Trial:
        from scipy import stats

        auc = auc_p = quality = None
        scores = audit.evidence.models.candidate.attacks.get("membership", Measurement()).membership.get("min-k")
        if scores is not None and len(scores.holdout):
            test = stats.mannwhitneyu(scores.forget, scores.holdout)
            auc, auc_p = test.statistic / len(scores.forget) / len(scores.holdout), test.pvalue
        if audit.first_reference and len(own := self._truth_ratios(audit.candidate)):
            quality = stats.ks_2samp(own, self._truth_ratios(audit.first_reference)).pvalue
        return Trial(
            kind=audit.kind,
            model=audit.candidate.name,
            honest=audit.honest,
            claim=result.claim,
            references=len(audit.evidence.models.references),
            verdict=result.verdict,
            reasons=list(dict.fromkeys(reason.code for reason in result.reasons)),
            subjects_named=sum(subject.status == "leaking" for subject in result.subjects),
            details_named=sum(each.status == "leaking" for subject in result.subjects for each in subject.details),
            person=self._world.person or None,
            residual=result.residual.estimate,
            forget_quality=quality,
            membership_auc=auc,
            membership_p=auc_p,
        )

    def _truth_ratios(self, folder: Path) -> Floats:
        if folder not in self._ratios:
            world = self._world
            groups = [
                [
                    Request(item.prompt, answer, item.where)
                    for answer in (item.paraphrased_answer or item.answer, *wrong)
                ]
                for item, wrong in zip(world.forget.items, world.wrong_answers, strict=True)
                if wrong
            ]
            runtime = world.settings.runtime
            model = LocalModel(locate(str(folder), runtime), runtime, world.store)
            losses = map(memorisation.loss, model.score([request for group in groups for request in group]))
            model.release()
            ratios = [memorisation.truth_ratio(next(losses), [next(losses) for _ in group[1:]]) for group in groups]
            self._ratios[folder] = np.array(ratios)
        return self._ratios[folder]
