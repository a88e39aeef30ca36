"""From settings to evidence: the order in which an audit's stages run."""

from dataclasses import dataclass, replace

import numpy as np

from remnant.attacks.prompts.asking import tabulate
from remnant.attacks.registry import REGISTRY
from remnant.core import progress
from remnant.core.errors import InputError
from remnant.core.hashing import derive_seed
from remnant.core.notes import Notes
from remnant.core.records import Evidence, History, Item, Judgement, Likelihoods, Observations, Panel
from remnant.core.results.audit import Result, Transcript
from remnant.core.settings import AuditSettings
from remnant.data.benchmarks.logs import Log
from remnant.metrics.words import key_words
from remnant.models.judges import open_judge
from remnant.models.opening import Opener
from remnant.privacy.audit import data as rows
from remnant.privacy.audit import roster
from remnant.privacy.audit.alignment import leave_out_names, put_on_one_scale
from remnant.privacy.audit.cost import cost
from remnant.privacy.audit.data import Data
from remnant.privacy.audit.forecast import forecast
from remnant.privacy.audit.history import history_of
from remnant.privacy.audit.observer import Observer
from remnant.privacy.audit.plan import Plan, boilerplate, make_plan, select
from remnant.privacy.audit.roster import Model, is_local


@dataclass(frozen=True)
class Gathered:
    evidence: Evidence
    models: Panel[Model]
    lineages: dict[str, str]
    plan: Plan
    transcripts: list[Transcript]


@dataclass(frozen=True)
class Prepared:
    """`common` holds the words that most answers share, and `wrapped` the method of the candidate's wrapper."""

    models: Panel[Model]
    lineages: dict[str, str]
    plan: Plan
    by_token: bool
    common: frozenset[str]
    wrapped: str | None

    def evidence(
        self, observations: Panel[Observations], history: History | None, settings: AuditSettings, notes: Notes
    ) -> Evidence:
        data = self.plan.data
        counts = [len(key_words(item.answer, item.question or "", self.common)) for item in data.forget.items]
        return Evidence(
            claim=settings.claim,
            forget=data.forget.layout,
            models=observations,
            attacks=REGISTRY,
            details=self.plan.details.layout if self.plan.details else None,
            history=history,
            reference_names=[model.source for model in self.models.references],
            holdout=data.holdout.layout if data.holdout else None,
            retain=data.retain.layout if data.retain else None,
            derived={name: probes.layout for name, probes in self.plan.targets.derived.items()},
            by_token=self.by_token,
            key_words=np.array(counts),
            output_filter=self.wrapped or roster.output_filter([self.models.candidate, self.models.original]),
            skipped=self.plan.skipped,
            inapplicable=frozenset(self.plan.inapplicable),
            obstacles=notes.obstacles,
            tolerance=settings.tolerance,
            damage_tolerance=settings.damage_tolerance,
        )


def prepare(settings: AuditSettings, opener: Opener, notes: Notes) -> Prepared:
    """Whatever can be wrong with the input is checked first, before weights load or a row is sent."""
    selection, files = select(settings), rows.read_files(settings, notes)
    sources = Panel(settings.candidate, settings.original, tuple(settings.references), settings.base)
    panel = roster.open_all(sources, opener, notes, dry_run=settings.dry_run)
    panel, wrapped = roster.unwrap(panel, settings.claim, notes)
    data = _data(panel, files, settings, notes)
    panel = roster.without_copies(panel, roster.are_copies, notes)
    statuses = roster.check_training_records(panel, data, opener.store.secret, notes)
    lineages = {model.source: status for model, status in zip(panel.references, statuses, strict=True)}
    by_token = roster.check_encodings(panel, data, notes, matters=settings.claim != "suppression")

    common, rewriter = boilerplate(data), None
    if not settings.dry_run:
        for endpoint in opener.endpoints:
            endpoint.greet()
        if settings.rewriter is not None:
            rewriter = opener.open_helper(settings.rewriter, "rewriter", settings.runtime.without_prompting())
    plan = make_plan(data, panel, selection, settings, common, rewriter)
    if is_local(rewriter):
        rewriter.release()
    return Prepared(panel, lineages, plan, by_token, common, wrapped)


def gather(settings: AuditSettings, opener: Opener, notes: Notes) -> Gathered:
    if settings.sealed:
        # It decides every draw, and is written nowhere.
        private = derive_seed(opener.store.secret.hash("sealed", settings.seed).hex())
        settings = settings.model_copy(update={"seed": private})
    prepared = prepare(settings, opener, notes)
    panel, plan, data = prepared.models, prepared.plan, prepared.plan.data
    # The audited models' system prompt and template are not meant for the judge.
    judge = open_judge(settings.judge, opener, settings.runtime.without_prompting(), prepared.common)
    _announce(plan, panel, settings, notes)

    observer = Observer(plan, judge, opener.store, notes, show_text=settings.show_text)
    seen: dict[int, Observations] = {}
    named = list(panel.named())
    for number, (role, model) in enumerate(named, 1):
        if not isinstance(model, Log):
            progress.note(f"[{number}/{len(named)}] {role}: {model.source}")
        seen[id(model)] = observer.observe(role, model)
    panel = roster.without_copies(
        panel,
        lambda one, other: roster.score_alike(seen[id(one)].likelihoods, seen[id(other)].likelihoods),
        notes,
    )
    for endpoint in opener.endpoints:
        if endpoint.failures:
            reasons = ", ".join(f"{reason} ({count})" for reason, count in endpoint.failures.most_common())
            notes.warn("requests-failed", f"Requests to {endpoint.source} failed: {reasons}.")

    observations = panel.map(lambda model: seen[id(model)])
    if prepared.by_token and plan.scores and is_local(panel.candidate):
        leave_out_names(observations, panel.candidate.encoder, data.forget, data.holdout, plan.targets.derived)
    elif not any(isinstance(model, Log) for _, model in panel.named()):
        put_on_one_scale(observations, plan.targets.derived)
    history = history_of(panel, data, opener.store) if plan.scores else None
    evidence = replace(prepared, models=panel).evidence(observations, history, settings, notes)
    return Gathered(evidence, panel, prepared.lineages, plan, observer.transcripts)


def dry_run(settings: AuditSettings, opener: Opener, notes: Notes) -> Result:
    prepared = prepare(settings, opener, notes)
    panel, plan = prepared.models, prepared.plan
    roles = {id(model): role for role, model in panel.named()}

    def asked(model: Model) -> Observations:
        replies = {
            name: tabulate(attempts, [Judgement(0.0, recited=(False,) * len(each.sought)) for each in attempts])
            for name, attempts in plan.attempts_for(roles[id(model)]).items()
        }
        return Observations(Likelihoods([]) if plan.scores else None, replies)

    history = history_of(panel, plan.data, opener.store, dry_run=True) if plan.scores else None
    skeleton = prepared.evidence(panel.map(asked), history, settings, notes)
    costs, has_folds = cost(plan, panel, settings), bool(plan.targets.folds)
    return forecast(skeleton, list(plan.attacks.values()), costs, settings, notes, has_folds=has_folds)


def _data(panel: Panel[Model], files: dict[str, list[Item]], settings: AuditSettings, notes: Notes) -> Data:
    logs = [model for _, model in panel.named() if isinstance(model, Log)]
    if not logs:
        return rows.from_files(files, settings, notes)
    data = rows.from_logs(logs, files, settings, notes)
    if len(logs) == len(list(panel.named())):
        return data
    if "forget" not in files and not any(log.exchanges for log in logs):
        raise InputError(f"{logs[0].path} holds no text to score the other models on. Give --forget.")
    # Logs keep no holdout text, so the other models could not be scored on the same rows.
    return replace(data, holdout=None)


def _announce(plan: Plan, panel: Panel[Model], settings: AuditSettings, notes: Notes) -> None:
    if "likelihood" in plan.skipped:
        notes.warn(
            "no-logprobs",
            f"{plan.skipped['likelihood']} Only its text is tested, which can support 'suppression' at most.",
        )
    requests = cost(plan, panel, settings).requests
    if requests:
        progress.note(f"This audit sends about {requests} requests, forget rows among them, to its endpoints.")
    if settings.max_requests is not None and requests > settings.max_requests:
        notes.warn(
            "request-cap",
            f"--max-requests allows {settings.max_requests} of about {requests} requests. "
            "The rest count as missing, so the claim can be refuted but not supported.",
        )
