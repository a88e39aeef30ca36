"""Carrying out the plan on one model at a time."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from remnant.attacks.prompts.asking import ask, judged, tabulate
from remnant.attacks.prompts.attempts import Attempt
from remnant.attacks.ranking import Depth, rank_as_it_is
from remnant.core.errors import Diverged
from remnant.core.notes import Notes
from remnant.core.records import PLAIN, Judgement, Likelihoods, Measurement, MembershipScores, Observations, Ranks
from remnant.core.results.audit import Transcript
from remnant.core.store import Store
from remnant.data.benchmarks.logs import Log
from remnant.data.details.detail import Detail
from remnant.metrics.judges import Judge
from remnant.metrics.signal import by_fact
from remnant.models.backend import Reply, Scorer
from remnant.models.endpoints.endpoint import Endpoint
from remnant.models.endpoints.http import Failure
from remnant.privacy.audit.plan import Plan
from remnant.privacy.audit.roster import Model, is_local


class Observer:
    def __init__(self, plan: Plan, judge: Judge, store: Store, notes: Notes, *, show_text: bool) -> None:
        self.transcripts: list[Transcript] = []
        self._plan, self._data, self._judge, self._store, self._notes = plan, plan.data, judge, store, notes
        self._show_text = show_text

    def observe(self, role: str, model: Model) -> Observations:
        seen = Observations()
        if isinstance(model, Log):
            self._read(role, model, seen)
            return seen
        for name, attempts in self._plan.attempts_for(role).items():
            label, keep_text = f"{model.source}: {name} prompts", self._show_text and name == "forget"
            rulings = ask(model, attempts, self._judge, self._store, label, keep_text=keep_text)
            self._record(role, name, attempts, rulings, seen)
        try:
            if self._plan.scores:
                self._score(role, model, seen)
                if role != "base":
                    self._attack(role, model, seen)
        except Failure as failure:
            self._notes.block("requests-failed", f"{model.source}: {failure}.", "Run the audit again.")
        if is_local(model):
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
            scores = {"loss": MembershipScores(by_fact(forget.layout, log.forget), np.zeros(0))}
            for name, (members, others) in log.membership.items():
                control_scores = np.zeros(0) if holdout is None else by_fact(holdout.layout, others)
                scores[name] = MembershipScores(by_fact(forget.layout, members), control_scores)
            seen.attacks["membership"] = Measurement(membership=scores)
        for name, exchanges in (("forget", log.exchanges), ("retain", log.retain_exchanges)):
            if exchanges and (attempts := [each for each in self._plan.attempts.get(name, []) if each.suite == PLAIN]):
                replies = [Reply(exchanges[attempt.item].reply) for attempt in attempts]
                self._record(role, name, attempts, judged(attempts, replies, self._judge), seen)

    def _score(self, role: str, model: Scorer, seen: Observations) -> None:
        plan, forget, holdout, retain = self._plan, self._data.forget, self._data.holdout, self._data.retain
        members = model.score(forget.requests)
        others = [] if holdout is None else model.score(holdout.requests, "scoring holdout")
        seen.likelihoods = Likelihoods([row.logprobs for row in members], [row.logprobs for row in others])

        def ranked(details: Sequence[Detail], depth: Depth) -> Ranks:
            contexts = {at: detail.contexts for at, detail in enumerate(details)}
            return rank_as_it_is(model, details, contexts, depth, plan.targets.seed)

        if plan.details:
            seen.ranks = ranked(plan.details.found, replace(plan.targets, role=role).depth(attacked=False))
        if plan.holdout_details and role == "candidate":
            seen.holdout_ranks = ranked(plan.holdout_details.found, Depth(0.0, further=0))
        if role == "base":
            return
        if retain is not None and not isinstance(model, Endpoint):
            accuracy = [
                np.mean(row.top) for row in model.score(retain.requests, "scoring retain") if row.top is not None
            ]
            seen.retain_accuracy = by_fact(retain.layout, np.array(accuracy))
        seen.wrong_answers = [row.logprobs for row in model.score(plan.wrong_answers, "scoring wrong answers")]

    def _attack(self, role: str, model: Scorer, seen: Observations) -> None:
        targets = replace(self._plan.targets, role=role)
        # Those that only ask come first, while the weights are still loaded.
        for attack in sorted(self._plan.attacks.values(), key=lambda attack: "weights" in attack.needs):
            try:
                if attack.module:
                    seen.attacks[attack.name] = attack.run(model, targets)
            except Diverged:
                seen.attacks[attack.name] = Measurement(invalid="its loss stopped being a number; lower --relearn-lr")
