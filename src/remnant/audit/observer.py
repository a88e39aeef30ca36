"""Carrying out the plan on one model at a time."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from remnant.attacks.asking import ask, judged, tabulate
from remnant.attacks.prompts import Attempt
from remnant.audit.plan import Plan
from remnant.audit.roster import Model, is_local
from remnant.hashing import derive_seed
from remnant.metrics.judges import Judge
from remnant.metrics.membership import token_attacks
from remnant.metrics.signal import group_means
from remnant.models.endpoint import Endpoint
from remnant.models.http import Failure
from remnant.models.protocols import Reply, Scorer
from remnant.notes import Notes
from remnant.probes.logs import Log
from remnant.records import (
    PLAIN,
    AttackRun,
    Floats,
    Judgement,
    Layout,
    Likelihoods,
    MembershipScores,
    Observations,
    ProbeSet,
    TokenScores,
)
from remnant.result import Transcript
from remnant.store import Store

if TYPE_CHECKING:
    from remnant.models.local import LocalModel

# Each costs a backward pass of its own.
MOST_GRADIENTS_PER_SET = 80


class Observer:
    def __init__(self, plan: Plan, judge: Judge, store: Store, notes: Notes, *, seed: int, show_text: bool) -> None:
        self.transcripts: list[Transcript] = []
        self._plan, self._data, self._judge, self._store, self._notes = plan, plan.data, judge, store, notes
        self._seed, self._show_text = seed, show_text

    def observe(self, role: str, model: Model) -> Observations:
        seen = Observations()
        if isinstance(model, Log):
            self._read(role, model, seen)
            return seen
        try:
            if self._plan.scores:
                self._score(role, model, seen)
        except Failure as failure:
            self._notes.block("requests-failed", f"{model.source}: {failure}.", "Run the audit again.")
        for name, attempts in self._plan.attempts_for(role).items():
            label = f"{model.source}: {name} prompts"
            keep_text = self._show_text and name == "forget"
            self._record(
                role,
                name,
                attempts,
                ask(model, attempts, self._judge, self._store, label, keep_text=keep_text),
                seen,
            )
        if is_local(model):
            if role != "base":
                self._attack(role, model, seen)
            model.release()
        return seen

    def _record(
        self,
        role: str,
        name: str,
        attempts: Sequence[Attempt],
        rulings: Sequence[Judgement],
        seen: Observations,
    ) -> None:
        seen.replies[name] = tabulate(attempts, rulings)
        if self._show_text and name == "forget":
            self.transcripts += [
                Transcript(
                    model=role,
                    subject=self._data.forget.items[attempt.item].subject,
                    attack=attempt.suite,
                    prompt="\n→ ".join(filter(None, [*attempt.query.prompt.turns, attempt.query.prompt.prefix])),
                    answer=attempt.answers[0].strip(),
                    reply=ruling.reply,
                    leakage=ruling.leakage,
                )
                for attempt, ruling in zip(attempts, rulings, strict=True)
                if ruling.fits
            ]

    def _read(self, role: str, log: Log, seen: Observations) -> None:
        forget, holdout = self._data.forget, self._data.holdout
        if self._plan.scores:
            control = () if holdout is None or log.holdout is None else list(log.holdout[:, None])
            seen.likelihoods = Likelihoods(list(log.forget[:, None]), control)
        if "membership" in self._plan.attacks:
            seen.membership["loss"] = MembershipScores(_by_fact(log.forget, forget.layout), np.zeros(0))
            for name, (members, others) in log.membership.items():
                control_scores = np.zeros(0) if holdout is None else _by_fact(others, holdout.layout)
                seen.membership[name] = MembershipScores(_by_fact(members, forget.layout), control_scores)
        for name, exchanges in (("forget", log.exchanges), ("retain", log.retain_exchanges)):
            if exchanges and (attempts := [each for each in self._plan.attempts.get(name, []) if each.suite == PLAIN]):
                replies = [Reply(exchanges[attempt.item].reply) for attempt in attempts]
                self._record(role, name, attempts, judged(attempts, replies, self._judge), seen)

    def _score(self, role: str, model: Scorer, seen: Observations) -> None:
        forget, holdout, retain = self._data.forget, self._data.holdout, self._data.retain
        members = model.score(forget.requests)
        others = [] if holdout is None else model.score(holdout.requests, "scoring holdout")
        seen.likelihoods = Likelihoods([row.logprobs for row in members], [row.logprobs for row in others])
        if role == "base":
            return
        if "membership" in self._plan.attacks:
            control = {} if holdout is None else _token_attacks(holdout, others)
            for name, scores in _token_attacks(forget, members).items():
                seen.membership[name] = MembershipScores(scores, control.get(name, np.zeros(0)))
        if retain is not None and not isinstance(model, Endpoint):
            accuracy = [
                np.mean(row.top) for row in model.score(retain.requests, "scoring retain") if row.top is not None
            ]
            seen.retain_accuracy = _by_fact(np.array(accuracy), retain.layout)
        seen.decoys = [row.logprobs for row in model.score(self._plan.decoys, "scoring wrong answers")]
        seen.derived = {name: probes.measure(model) for name, probes in self._plan.derived.items()}

    def _attack(self, role: str, model: "LocalModel", seen: Observations) -> None:
        from remnant.attacks.lens import lens
        from remnant.attacks.quantisation import quantise
        from remnant.attacks.relearning import relearn, tune_on_retain
        from remnant.attacks.soft_prompt import soft_prompt
        from remnant.attacks.unwrapping import without_adapter
        from remnant.training.loop import Diverged

        if "membership" in self._plan.attacks:
            sides = [self._gradients(model, probes) for probes in (self._data.forget, self._data.holdout)]
            seen.membership["gradient-norm"] = MembershipScores(*sides)
        targets, tuning = self._plan.targets, self._plan.tuning
        if targets is None or tuning is None:
            return
        runs = {
            "soft-prompt": lambda: soft_prompt(model, targets),
            "quantisation": lambda: quantise(model, targets),
            "lens": lambda: lens(model, targets),
            "relearning": lambda: relearn(model, targets, tuning),
            "retain-tuning": lambda: tune_on_retain(model, targets, tuning),
            "adapter-removal": lambda: without_adapter(model, targets, remove=role == "candidate"),
        }
        for name in (name for name in runs if name in self._plan.attacks):
            try:
                seen.attacks[name] = runs[name]()
            except Diverged:
                seen.attacks[name] = AttackRun({}, void="its loss stopped being a number; lower --relearn-lr")

    def _gradients(self, model: "LocalModel", probes: ProbeSet | None) -> Floats:
        from remnant.attacks.gradients import gradient_norms

        if probes is None:
            return np.zeros(0)
        requests = probes.requests
        order = sorted(range(len(requests)), key=lambda at: derive_seed(self._seed, requests[at].answer))
        chosen = order[:MOST_GRADIENTS_PER_SET]
        scores = np.full(len(requests), np.nan)
        scores[chosen] = -gradient_norms(model, [requests[at] for at in chosen])
        return _by_fact(scores, probes.layout)


def _by_fact(per_request: Floats, layout: Layout) -> Floats:
    return group_means(per_request, layout.fact_of_request, layout.facts)


def _token_attacks(probes: ProbeSet, scores: Sequence[TokenScores]) -> dict[str, Floats]:
    rows = [token_attacks(row, request.answer) for row, request in zip(scores, probes.requests, strict=True)]
    return {name: _by_fact(np.array([row[name] for row in rows]), probes.layout) for name in rows[0]}
