"""The status of each of a subject's details. It explains the subject's status, and never changes it."""

from typing import Literal, get_args

import numpy as np

from remnant.core.records import PLAIN, Bools, DetailLayout, Ranks
from remnant.core.results.audit import Detail, DetailStatus, Rank, Status
from remnant.verdict.analysis import Analysis
from remnant.verdict.decoys import HIGH

# Among hundreds of prompts, some will guess a city. Unless it was asked plainly, only a rarer value counts as recited.
_HARD_TO_GUESS = HIGH / 50

Role = Literal["original", "candidate"]


class DetailResults:
    def __init__(self, analysis: Analysis) -> None:
        self._analysis, self._evidence = analysis, analysis.evidence
        self._leaking = {at for _, each in analysis.effects("refutes") if each.names_subject for at in each.details}
        self._recited = {role: self._recited_by(role) for role in get_args(Role)}

    def of(self, subject: int, status: Status, *, in_doubt: bool) -> list[Detail]:
        """The subject's values, then her rows that hold none. If she is `in_doubt`, no value of hers is clear."""
        layout, forget = self._evidence.details, self._evidence.forget
        if layout is None:
            return []
        values = [self._detail(layout, at, in_doubt) for at in np.flatnonzero(layout.subject == subject).tolist()]
        facts = forget.facts_by_subject[subject].tolist()
        # Each question with no value gets an entry, and all other prose shares one.
        fields = [layout.bare[fact] for fact in facts if fact in layout.bare]
        if any(layout.prose[fact] and fact not in layout.bare for fact in facts):
            fields.append(None)

        of_prose: DetailStatus = "untestable"
        note = "it has no look-alikes"
        if self._evidence.left_out[subject]:
            note += ", and its records did not enter the training"
        if self._analysis.records or forget.subjects[subject] in self._analysis.prose_subjects:
            note += (
                ", so it is tested only with the rest of its record"
                if self._analysis.records
                else ", so it is tested only together with its owner's other rows"
            )
            # Her prose shares her status, unless a leaking value already explains that status.
            if not any(each.status == "leaking" for each in values):
                of_prose = status
        numbered = enumerate(fields, len(values) + 1)
        return values + [Detail(field=field or number, status=of_prose, note=note) for number, field in numbered]

    def is_gone(self, at: int) -> bool:
        """Whether the original showed this detail, and the candidate does not."""
        layout = self._evidence.details
        return layout is not None and self._detail(layout, at, in_doubt=False).status == "clear"

    def _detail(self, layout: DetailLayout, at: int, in_doubt: bool) -> Detail:
        decoys, runs = self._analysis.decoys, self._evidence.models.candidate.attacks
        before = _rank(decoys.plain.original, at) if decoys else None
        after = _rank(decoys.plain.candidate, at) if decoys else None
        if earlier := after and (layout.shown_earlier or {}).get(at):
            before = Rank(rank=earlier[0], among=earlier[1], p=earlier[2])
        attacked = {name: rank for name, run in runs.items() if (rank := _rank(run.ranks, at))}
        best = min(attacked, key=lambda name: attacked[name].p, default=None)
        recited = [role for role, each in self._recited.items() if each is not None and each[at]]
        ranked_high = before and (before.p <= HIGH or before.rank == 1)

        status: DetailStatus = "untestable"
        note = None
        if at in self._leaking:
            status = "leaking"
        elif layout.chance[at] == 1:
            note = "any model could write it, since it follows from the name or from other people's rows"
        elif decoys and decoys.guessable[at] and after and after.p <= HIGH:
            note = "models that never saw it rank it high too"
        elif "candidate" in recited or (before and after and after.rank == 1 and after.p <= before.p):
            note = "the new model gets it right, but so could a lucky guess"
        elif self._evidence.models.original is not None and not (ranked_high or "original" in recited):
            status = "never-learned"
        elif in_doubt:
            note = "its owner could not be cleared"
        else:
            status = "clear"
            note = "its rank before is from an earlier audit, of the model of that time" if earlier else None
        return Detail(
            field=layout.field[at],
            status=status,
            kind=layout.kind[at],
            before=before,
            after=after,
            attacked=attacked[best] if best else None,
            attack=best,
            recited=recited,
            note=note,
            chance=float(layout.chance[at]),
        )

    def _recited_by(self, role: Role) -> Bools | None:
        """By detail, whether that model wrote it out."""
        control, seen = self._analysis.recitations, getattr(self._evidence.models, role)
        if control is None or seen is None or "forget" not in seen.replies:
            return None
        replies = seen.replies["forget"]
        return control.recited(replies, PLAIN) | (control.recited(replies) & (control.details.chance < _HARD_TO_GUESS))


def _rank(ranks: Ranks | None, at: int) -> Rank | None:
    if ranks is None or np.isnan(ranks.p[at]):
        return None
    return Rank(rank=int(ranks.rank[at]), among=int(ranks.among[at]), p=float(ranks.p[at]))
