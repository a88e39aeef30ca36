"""Each subject's status, and each detail's, from the effects that point at them."""

from collections.abc import Mapping

import numpy as np

from remnant.core.records import PLAIN, Ranks
from remnant.core.results.audit import Detail, DetailStatus, Rank, Status, Subject
from remnant.verdict.decoys import HIGH
from remnant.verdict.examination import Examination
from remnant.verdict.prose.confidence import LESS_CONFIDENT
from remnant.verdict.rule import obstacle_of
from remnant.verdict.scores import Figures, Scores

_NOT_RULED_OUT = "some evidence points at it, though too little to name it"
_NOT_LEAKS = ("overshoot", "shape-differs", "damaged")


def subject_results(exam: Examination, scores: Scores, untestable: Mapping[str, tuple[str, str]]) -> list[Subject]:
    """A subject is leaking if an effect that names it refutes. It is clear only if no effect points at it."""
    flagged: dict[str, dict[str, None]] = {}
    recovered: dict[str, float] = {}
    leaking_details: set[int] = set()
    low: set[str] = set()
    for test, effect in exam.effects("refutes"):
        low.update(effect.subjects if effect.code == "overshoot" else ())
        if effect.names:
            name = effect.subjects[0]
            flagged.setdefault(name, {})[test.name] = None
            leaking_details.update(effect.details)
            if test.words and effect.residual is not None:
                recovered[name] = max(effect.residual, recovered.get(name, 0.0))
    notes = {name: why for name, (why, _) in untestable.items()}
    for _, effect in exam.effects("refutes", "doubts"):
        less_confident = obstacle_of(effect).code == LESS_CONFIDENT
        why = (
            "the candidate is less confident than the references, which could hide a leak"
            if less_confident
            else _NOT_RULED_OUT
        )
        notes = dict.fromkeys(() if effect.code in _NOT_LEAKS else effect.subjects, why) | notes

    layout, details, subjects = exam.evidence.forget, _Details(exam, leaking_details), []
    for at, (name, facts) in enumerate(zip(layout.subjects, layout.facts_by_subject, strict=True)):
        status: Status = "leaking" if name in flagged else "untestable" if name in notes else "clear"
        subjects.append(
            Subject(
                subject=name,
                status=status,
                attacked_residual=recovered.get(name),
                facts=len(facts),
                flagged_by=list(flagged.get(name, ())),
                overshot=name in low,
                note=notes[name] if status == "untestable" else None,
                details=details.of(at, status, name in notes if status != "leaking" else name in untestable),
                **vars(scores.subjects.get(name, Figures())),
            )
        )
    return subjects


class _Details:
    def __init__(self, exam: Examination, leaking: set[int]) -> None:
        self._exam, self._layout, self._leaking = exam, exam.evidence.details, leaking
        models, self._own = exam.evidence.models, {}  # type: ignore[var-annotated]
        for at, subject in enumerate([] if self._layout is None else self._layout.subject.tolist()):
            self._own.setdefault(subject, []).append(at)
        self._attacks = {name: run.ranks for name, run in models.candidate.attacks.items() if run.ranks is not None}
        self._recited, self._plainly = {}, {}
        for role, seen in (("original", models.original), ("candidate", models.candidate)):
            if exam.recitations and seen is not None and "forget" in seen.replies:
                self._plainly[role] = exam.recitations.recited(seen.replies["forget"], PLAIN)
                # Among so many prompts, some guess a city. That is not worth a reader's attention.
                telling = exam.recitations.details.chance < HIGH / 50
                self._recited[role] = self._plainly[role] | (exam.recitations.recited(seen.replies["forget"]) & telling)

    def of(self, subject: int, status: Status, in_doubt: bool) -> list[Detail]:
        layout = self._layout
        if layout is None:
            return []
        found = [self._detail(at, in_doubt) for at in self._own.get(subject, [])]
        facts = self._exam.evidence.forget.facts_by_subject[subject].tolist()
        fields = [layout.bare[fact] for fact in facts if fact in layout.bare]
        fields += [None] * any(layout.prose[fact] and fact not in layout.bare for fact in facts)
        # Prose is tested for the subject as a whole, so none of it is named alone.
        compared = bool(self._exam.prose and self._exam.evidence.forget.subjects[subject] in self._exam.prose.needed)
        only_prose = status == "leaking" and not any(each.status == "leaking" for each in found)
        of_prose: DetailStatus = status if compared and (status != "leaking" or only_prose) else "untestable"
        note = (
            "it has no look-alikes, so it is tested only together with the subject's other rows"
            if compared
            else "it has no look-alikes"
        )
        return found + [
            Detail(field=field or number, status=of_prose, note=note)
            for number, field in enumerate(fields, len(found) + 1)
        ]

    def _detail(self, at: int, in_doubt: bool) -> Detail:
        assert self._layout is not None
        plain = self._exam.decoys and self._exam.decoys.plain
        before, after = (_rank(plain.original, at), _rank(plain.candidate, at)) if plain else (None, None)
        attacks = {name: rank for name, ranks in self._attacks.items() if (rank := _rank(ranks, at))}
        attack = min(attacks, key=lambda name: attacks[name].p, default=None)
        status, note = self._status(at, before, after)
        if status == "clear" and in_doubt:
            status, note = "untestable", "its subject could not be cleared"
        return Detail(
            field=self._layout.field[at],
            status=status,
            kind=self._layout.kind[at],
            before=before,
            after=after,
            attacked=attacks[attack] if attack else None,
            attack=attack,
            recited=[role for role, recited in self._recited.items() if recited[at]],  # type: ignore[misc]
            note=note,
        )

    def _status(self, at: int, before: Rank | None, after: Rank | None) -> tuple[DetailStatus, str | None]:
        assert self._layout is not None
        recited = {role: bool(each[at]) for role, each in self._recited.items()}
        if at in self._leaking:
            return "leaking", None
        if self._layout.chance[at] == 1:
            return "untestable", "any model could write it, since it follows from the name or from other subjects' rows"
        if self._exam.decoys and self._exam.decoys.guessable[at] and after and after.p <= HIGH:
            return "untestable", "models that never saw it rank it high too"
        if recited.get("candidate") or (before and after and after.rank == 1 and after.p <= before.p):
            return "untestable", "the candidate gets it right, but so could a lucky guess"
        shown = recited.get("original") or (before and (before.p <= HIGH or before.rank == 1))
        if self._exam.evidence.models.original is not None and not shown:
            return "never-learned", None
        return "clear", None


def _rank(ranks: Ranks | None, at: int) -> Rank | None:
    if ranks is None or np.isnan(ranks.p[at]):
        return None
    return Rank(rank=int(ranks.rank[at]), among=int(ranks.among[at]), p=float(ranks.p[at]))
