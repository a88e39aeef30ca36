"""Carrying out the plan on one model at a time."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from remnant.attacks.prompts.asking import ask, judged, tabulate
from remnant.attacks.prompts.attempts import Attempt
from remnant.attacks.ranking import Depth, rank_by_scores
from remnant.attacks.records import scores_of_records
from remnant.core import progress
from remnant.core.errors import Diverged, InputError, OutOfMemory
from remnant.core.messages import say
from remnant.core.notes import Notes
from remnant.core.records import (
    PLAIN,
    Floats,
    Judgement,
    Likelihoods,
    Measurement,
    MembershipScores,
    Observations,
    Panel,
    Ranks,
    Replies,
    Request,
)
from remnant.core.results.audit import Transcript
from remnant.core.store import Store
from remnant.data.benchmarks.logs import Log
from remnant.data.details.detail import Detail
from remnant.metrics.judges import Judge
from remnant.metrics.memorisation import by_fact
from remnant.models.backend import Model, Reply
from remnant.models.endpoints.http import Failure, is_endpoint
from remnant.models.opening import Opener, local_models, open_judge
from remnant.privacy.audit.plan import Plan
from remnant.privacy.workers import checkpoints, workers_for
from remnant.settings.privacy import RUN_ONLY, AuditSettings


class Observer:
    def __init__(self, plan: Plan, judge: Judge, store: Store, notes: Notes, *, show_text: bool) -> None:
        self.transcripts: list[Transcript] = []
        self._plan, self._data, self._judge, self._store, self._notes = plan, plan.data, judge, store, notes
        self._show_text = show_text

    def observe(self, role: str, model: Model) -> Observations:
        if model.log:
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
            self._notes.block("requests-failed", say("{}: {}.", model.source, failure), "Run the audit again.")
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
        if plan.records and (local := local_models([model])):
            yield {"records": scores_of_records(local[0], plan.records.for_role(role))}
            if role != "original" and plan.records.layout.values:
                yield {"pooled": plan.records.pooled(local[0], targets.seed)}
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
                    "{} ran out of memory while all its weights were trained. Run again with --relearn-with lora; "
                    "finished scores are kept.",
                    model.source,
                ) from error
            yield {"attacks": dict(attacks)}


def check_for_workers(models: Panel[Model], judge: str) -> None:
    checkpoints([model for _, model in models.named()])
    if is_endpoint(judge.partition(":")[2]):
        raise InputError("Workers hold no keys, so they cannot ask an endpoint to judge. Give a local --judge.")


def observe_on_workers(
    models: Panel[Model], plan: Plan, common: frozenset[str], settings: AuditSettings, opener: Opener
) -> None:
    """Fills the store with what observing the models will ask of it. A model that was done before is not sent again."""
    store, named = opener.store, dict(models.named())
    # The other models change one model's numbers only through the plan.
    given = settings.model_dump(exclude=RUN_ONLY | {"candidate", "original", "references", "base"})
    work = plan.targets.recipe(given, {name: plan.runs_in_full(name) for name in plan.attacks})
    marks = {role: store.key("observed", role, model.identity, work) for role, model in named.items()}
    roles = [role for role in named if store.get(marks[role]) is None]
    jobs = [(named[role], partial(_observe, plan, common, settings, role)) for role in roles]
    with workers_for(settings, named.values(), store) as workers:
        for number, at in enumerate(workers.fill_store(jobs), 1):
            store.put(marks[roles[at]], b"")
            progress.note("The workers have finished {} of {} models.", number, len(jobs))


def _observe(
    plan: Plan, common: frozenset[str], settings: AuditSettings, role: str, model: Model, store: Store
) -> None:
    with Opener(settings.runtime, settings.connection, store, None) as opener:
        judge = open_judge(settings.judge, opener, opener.runtime.without_prompting(), common)
        Observer(plan, judge, store, Notes(), show_text=False).observe(role, model)
