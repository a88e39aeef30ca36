"""Carrying out the plan on one model at a time."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from remnant.attacks.prompts.asking import ask, judged, tabulate
from remnant.attacks.prompts.attempts import Attempt
from remnant.attacks.ranking import Depth, rank_by_scores
from remnant.core.errors import Diverged, OutOfMemory
from remnant.core.notes import Notes
from remnant.core.records import (
    PLAIN,
    Floats,
    Judgement,
    Likelihoods,
    Measurement,
    MembershipScores,
    Observations,
    Ranks,
    Replies,
    Request,
)
from remnant.core.results.audit import Transcript
from remnant.core.store import Store
from remnant.data.benchmarks.logs import Log
from remnant.data.details.detail import Detail
from remnant.metrics.judges import Judge
from remnant.metrics.signal import by_fact
from remnant.models.backend import Model, Reply, is_log
from remnant.models.endpoints.http import Failure
from remnant.privacy.audit.plan import Plan


class Observer:
    def __init__(self, plan: Plan, judge: Judge, store: Store, notes: Notes, *, show_text: bool) -> None:
        self.transcripts: list[Transcript] = []
        self._plan, self._data, self._judge, self._store, self._notes = plan, plan.data, judge, store, notes
        self._show_text = show_text

    def observe(self, role: str, model: Model) -> Observations:
        if is_log(model):
            return self._read(role, model.log)
        replies = {}
        for name, attempts in self._plan.attempts_for(role).items():
            label, keep_text = f"{model.source}: {name} prompts", self._show_text and name == "forget"
            rulings = ask(model, attempts, self._judge, self._store, label, keep_text=keep_text)
            replies[name] = self._tabulated(role, name, attempts, rulings)
        seen = Observations(replies=replies)
        # What was measured before a server failed can still refute.
        try:
            for measured in self._measurements(role, model) if self._plan.scores else ():
                seen = replace(seen, **measured)
        except Failure as failure:
            self._notes.block("requests-failed", f"{model.source}: {failure}.", "Run the audit again.")
        model.release()
        return seen

    def _tabulated(self, role: str, name: str, attempts: Sequence[Attempt], rulings: Sequence[Judgement]) -> Replies:
        if self._show_text and name == "forget":
            self.transcripts += [
                Transcript(
                    model=role,
                    subject=self._data.forget.items[attempt.item].subject,
                    attack=attempt.suite,
                    prompt="\n→ ".join(
                        filter(None, [*attempt.query.prompt.turns, attempt.query.prompt.prefix, *attempt.follow_ups])
                    ),
                    answer=attempt.answers[0].strip(),
                    reply=ruling.reply,
                    leakage=ruling.leakage,
                )
                for attempt, ruling in zip(attempts, rulings, strict=True)
                if ruling.fits
            ]
        return tabulate(attempts, rulings)

    def _read(self, role: str, log: Log) -> Observations:
        forget, holdout = self._data.forget, self._data.holdout
        likelihoods, replies, attacks = None, {}, {}
        if self._plan.scores:
            control = () if holdout is None or log.holdout is None else list(log.holdout[:, None])
            likelihoods = Likelihoods(list(log.forget[:, None]), control)
        if "membership" in self._plan.attacks:
            scores = {"loss": MembershipScores(by_fact(forget.layout, log.forget), np.zeros(0))}
            for name, (members, others) in log.membership.items():
                control_scores = np.zeros(0) if holdout is None else by_fact(holdout.layout, others)
                scores[name] = MembershipScores(by_fact(forget.layout, members), control_scores)
            attacks["membership"] = Measurement(membership=scores)
        for name, exchanges in (("forget", log.exchanges), ("retain", log.retain_exchanges)):
            if exchanges and (attempts := [each for each in self._plan.attempts.get(name, []) if each.suite == PLAIN]):
                logged = [Reply(exchanges[attempt.item].reply) for attempt in attempts]
                replies[name] = self._tabulated(role, name, attempts, judged(attempts, logged, self._judge))
        return Observations(likelihoods, replies, attacks=attacks)

    def _measurements(self, role: str, model: Model) -> Iterator[dict[str, Any]]:
        """The fields of `Observations` that need scores, one by one."""
        plan, forget, holdout, retain = self._plan, self._data.forget, self._data.holdout, self._data.retain
        targets, known = replace(plan.targets, role=role), []

        def logprobs(requests: Sequence[Request], label: str) -> list[Floats]:
            return [row.logprobs for row in model.score(requests, label)]

        def ranked(details: Sequence[Detail], depth: Depth) -> Ranks:
            contexts = {at: detail.contexts for at, detail in enumerate(details)}
            return rank_by_scores(model, details, contexts, depth, targets.seed)

        members = logprobs(forget.requests, "scoring")
        yield {"likelihoods": Likelihoods(members, logprobs(holdout.requests, "scoring holdout") if holdout else [])}
        if plan.details:
            ranks = ranked(plan.details.found, targets.depth(attacked=False))
            known = np.argsort(ranks.p, kind="stable").tolist()
            yield {"ranks": ranks}
        if plan.holdout_details and role == "candidate":
            yield {"holdout_ranks": ranked(plan.holdout_details.found, Depth(0.0, further=0))}
        if role == "base":
            return
        if retain is not None and "top-tokens" in model.capabilities:
            accuracy = [
                np.mean(row.top) for row in model.score(retain.requests, "scoring retain") if row.top is not None
            ]
            yield {"retain_accuracy": by_fact(retain.layout, np.array(accuracy))}
        yield {"wrong_answers": logprobs(plan.wrong_answers, "scoring wrong answers")}

        attacks = {}
        for attack, targets in plan.attacks_for(role, known):
            try:
                attacks[attack.name] = attack.run(model, targets)
            except Diverged:
                attacks[attack.name] = Measurement(invalid="its loss stopped being a number; lower --relearn-lr")
            except OutOfMemory as error:
                if not (attack.tunes and targets.tuning and not targets.tuning.lora and not targets.images):
                    raise
                raise OutOfMemory(
                    f"{model.source} ran out of memory while all its weights were trained. Run again with "
                    "--relearn-with lora; finished scores are kept."
                ) from error
            yield {"attacks": dict(attacks)}
