"""From settings to evidence: the order in which an audit's stages run."""

from dataclasses import dataclass, replace

import numpy as np

from remnant import progress
from remnant.audit import data as rows
from remnant.audit import roster
from remnant.audit.alignment import leave_out_names, put_on_one_scale
from remnant.audit.data import Data
from remnant.audit.observer import Observer
from remnant.audit.plan import Plan, boilerplate, make_plan, select
from remnant.audit.roster import Model, is_local
from remnant.config import AuditSettings
from remnant.errors import InputError
from remnant.judging.choosing import open_judge
from remnant.metrics.words import key_words
from remnant.models.endpoint import Endpoint
from remnant.models.opening import Opener
from remnant.notes import Notes
from remnant.probes.logs import Log
from remnant.records import Evidence, Item, Observations, Panel
from remnant.result import Transcript


@dataclass(frozen=True)
class Gathered:
    evidence: Evidence
    models: Panel[Model]
    lineages: dict[str, str]
    plan: Plan
    transcripts: list[Transcript]


def gather(settings: AuditSettings, opener: Opener, notes: Notes) -> Gathered:
    """Whatever can be wrong with the input is checked first, before weights load or a row is sent."""
    selection, files = select(settings), rows.read_files(settings, notes)
    sources = Panel(settings.candidate, settings.original, tuple(settings.references), settings.base)
    panel: Panel[Model] = sources.map(opener.open)
    panel, wrapped = roster.unwrap(panel, settings.claim, notes)
    data = _data(panel, files, settings, notes)
    panel = roster.without_copies(panel, roster.are_copies, notes)
    statuses = roster.check_lineage(panel, data, opener.store.secret, notes)
    lineages = {model.source: status for model, status in zip(panel.references, statuses, strict=True)}
    by_token = roster.check_encodings(panel, data, notes, matters=settings.claim != "suppression")

    for endpoint in opener.endpoints:
        endpoint.greet()
    common = boilerplate(data)
    # The audited models' system prompt and template are not meant for the helpers.
    unprompted = settings.runtime.without_prompting()
    judge = open_judge(settings.judge, opener, unprompted, common)
    rewriter = None if settings.rewriter is None else opener.open_helper(settings.rewriter, "rewriter", unprompted)
    plan = make_plan(data, panel, selection, settings, common, rewriter)
    if is_local(rewriter):
        rewriter.release()
    _announce(plan, panel, settings, notes)

    observer = Observer(plan, judge, opener.store, notes, seed=settings.seed, show_text=settings.show_text)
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
    if by_token and plan.scores and is_local(panel.candidate):
        leave_out_names(observations, panel.candidate.encoder, data.forget, data.holdout)
    elif not any(isinstance(model, Log) for _, model in panel.named()):
        put_on_one_scale(observations)
    evidence = Evidence(
        claim=settings.claim,
        forget=data.forget.layout,
        models=observations,
        holdout=data.holdout.layout if data.holdout else None,
        retain=data.retain.layout if data.retain else None,
        derived={name: probes.layout for name, probes in plan.derived.items()},
        by_token=by_token,
        key_words=np.array([len(key_words(item.answer, item.question or "", common)) for item in data.forget.items]),
        output_filter=wrapped or roster.output_filter([panel.candidate, panel.original]),
        skipped=plan.skipped,
        obstacles=notes.obstacles,
        tolerance=settings.tolerance,
        damage_tolerance=settings.damage_tolerance,
    )
    return Gathered(evidence, panel, lineages, plan, observer.transcripts)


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
    data = plan.data
    scored = sum(len(probes.requests) for probes in (data.forget, data.holdout) if probes and plan.scores)
    scored += sum(len(probes.requests) for probes in plan.derived.values())
    requests = 0
    for role, model in panel.named():
        asked = sum(len(attempts) for attempts in plan.attempts_for(role).values())
        requests += (asked + scored) * isinstance(model, Endpoint) + asked * settings.judge.startswith("llm:http")
    if requests:
        progress.note(f"This audit sends about {requests} requests, forget rows among them, to its endpoints.")
    if settings.max_requests is not None and requests > settings.max_requests:
        notes.warn(
            "request-cap",
            f"--max-requests allows {settings.max_requests} of about {requests} requests. "
            "The rest count as missing, so the claim can be refuted but not supported.",
        )
