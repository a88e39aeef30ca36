"""From settings to evidence: the order in which an audit's stages run."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from remnant.attacks.images import LabelJudge
from remnant.attacks.prompts.asking import tabulate
from remnant.attacks.records import compared
from remnant.core import progress
from remnant.core.errors import InputError
from remnant.core.hashing import derive_seed
from remnant.core.messages import as_ours
from remnant.core.notes import Notes
from remnant.core.records import Evidence, History, Judgement, Likelihoods, Observations, Panel, Training
from remnant.core.results.audit import Forecast, Transcript
from remnant.core.store import NOBODY, Store
from remnant.core.words import key_words
from remnant.data.facts import by_record
from remnant.metrics.judges import Judge
from remnant.models.backend import Model
from remnant.models.opening import Opener, local_models, open_judge
from remnant.privacy.audit import data as rows
from remnant.privacy.audit import needless_tests
from remnant.privacy.audit.data import Data
from remnant.privacy.audit.forecast import cost
from remnant.privacy.audit.history import history_of, training_of
from remnant.privacy.audit.models import (
    are_copies,
    check_encodings,
    check_training_records,
    leave_out_names,
    open_all,
    output_filter,
    put_on_one_scale,
    unwrap,
    without_copies,
)
from remnant.privacy.audit.observer import Observer, check_for_workers, observe_on_workers
from remnant.privacy.audit.plan import Plan, attacks_on, boilerplate, make_plan, select
from remnant.privacy.ledger import hashed_identifiers
from remnant.settings.privacy import AuditSettings

# Opens an audit's models and reads its data. Text and images differ in this, and then take one path.
ReadInputs = Callable[[AuditSettings, Opener, Notes], tuple[Panel[Model], Data]]


@dataclass(frozen=True)
class Prepared:
    """`records` says, for each reference's source, what its training record shows.

    With `by_token`, the models' scores line up token by token. `common` holds the words that most answers share, and
    `wrapped` is the method of the candidate's wrapper.
    """

    models: Panel[Model]
    records: dict[str, str]
    plan: Plan
    by_token: bool
    common: frozenset[str]
    wrapped: str | None
    history: History | None = None
    training: Training | None = None


@dataclass(frozen=True)
class Gathered:
    prepared: Prepared
    evidence: Evidence
    transcripts: list[Transcript]


def read_text_inputs(settings: AuditSettings, opener: Opener, notes: Notes) -> tuple[Panel[Model], Data]:
    files = rows.read_files(settings, notes)
    sources = Panel(settings.candidate, settings.original, tuple(settings.references), settings.base)
    panel = open_all(sources, opener.open, notes, dry_run=settings.dry_run)
    logs = [model.log for _, model in panel.named() if model.log]
    if not logs:
        return panel, rows.from_files(files, settings.forget, settings.seed, notes)
    data = rows.from_logs(logs, files, settings.forget, settings.rows_per_subject, notes)
    if len(logs) == len(list(panel.named())):
        return panel, data
    if "forget" not in files and not any(log.exchanges for log in logs):
        raise InputError("{} holds no text to score the other models on. Give --forget.", logs[0].path)
    # Logs keep no holdout text, so the other models could not be scored on the same rows.
    return panel, replace(data, holdout=None)


def prepare(settings: AuditSettings, opener: Opener, notes: Notes, read: ReadInputs = read_text_inputs) -> Prepared:
    """Whatever can be wrong with the input is checked first, before weights load or a row is sent."""
    selection, needs_scores = select(settings), settings.claim != "suppression"
    panel, data = read(settings, opener, notes)
    panel, wrapped = unwrap(panel, settings.claim, notes)
    panel = without_copies(panel, are_copies, notes)
    for model in panel.compared() if needs_scores else ():
        model.check_editable()
    statuses = check_training_records(panel, data, opener.store.secret, notes)
    records = {model.source: status for model, status in zip(panel.references, statuses, strict=True)}
    by_token = bool(data.images) or check_encodings(panel, data, notes, matters=needs_scores)

    common, rewriter, without_logprobs = boilerplate(data), None, None
    if not settings.dry_run:
        for _, model in panel.named():
            model.greet()
        if settings.rewriter is not None:
            rewriter = opener.open_helper(settings.rewriter, "rewriter", settings.runtime.without_prompting())
        asked = [model for model in panel.compared() if needs_scores and not model.log]
        without_logprobs = next((model for model in asked if not model.gives_logprobs()), None)
    plan = make_plan(data, panel, selection, common, rewriter, without_logprobs)
    if rewriter is not None:
        rewriter.release()
    return Prepared(panel, records, plan, by_token, common, wrapped)


def with_least_work(prepared: Prepared, settings: AuditSettings, opener: Opener, notes: Notes) -> Prepared:
    """How much work is needed depends on how the candidate was made, which may take its weights to tell."""
    plan, models = prepared.plan, prepared.models
    if plan.scores and not plan.data.images:
        training = None if settings.ignore_watch else training_of(models, plan.data, opener.store)
        history = (training and training.start) or history_of(models, plan.data, opener.store, dry_run=settings.dry_run)
        prepared = replace(prepared, history=history, training=training)
    shape = _evidence(prepared, models.map(lambda _: Observations()), settings, notes)
    # An edit lowers her records too, so their drop is evidence only in a retrain. A watch shows more.
    is_retrain = prepared.history is not None and not prepared.history.edited
    if is_retrain and prepared.by_token and not shape.left_out.all():
        for original in local_models([models.original]):
            rows, details = plan.data.rows, plan.details.found if plan.details else ()
            # Pooled values can only refute, which beside references is left to those.
            pooled = () if models.references else details
            records = compared(
                rows["forget"], rows.get("retain", []), pooled, plan.data.forget.items, original.encoder, settings.seed
            )
            if records:
                plan = replace(plan, records=records) if models.references else needless_tests.by_records(plan, records)
        prepared = replace(prepared, plan=plan)
        shape = _evidence(prepared, shape.models, settings, notes)
    if settings.thorough:
        return replace(prepared, plan=plan)
    if shape.left_out.all():
        plan = needless_tests.with_prompts_alone(plan, asked_for=settings.attacks)
    return replace(prepared, plan=needless_tests.without_needless_tests(plan, shape))


def gather(settings: AuditSettings, opener: Opener, notes: Notes, read: ReadInputs = read_text_inputs) -> Gathered:
    if settings.sealed:
        # It decides every draw, and is written nowhere.
        private = derive_seed(opener.store.secret.hash("sealed", settings.seed).hex())
        settings = settings.model_copy(update={"seed": private})
    prepared = prepare(settings, opener, notes, read)
    if settings.benchmark and not settings.forget:
        opener.store.owners = NOBODY
    else:
        _name_the_owners(prepared.plan.data, opener.store)
    if settings.ray:
        check_for_workers(prepared.models, settings.judge)
    judge = _judge(prepared, settings.judge, opener)
    prepared = with_least_work(prepared, settings, opener, notes)
    _announce(prepared.plan, cost(prepared.plan, prepared.models, settings.judge), settings.max_requests, notes)

    def carried_out(plan: Plan) -> Gathered:
        """A second round finds the work of the first in the store."""
        found = _observed(replace(prepared, plan=plan), judge, settings, opener, notes)
        if plan.in_full is None or not (tests := needless_tests.unsettled(found.evidence)):
            return found
        progress.note("The other models are needed to settle: {}.", as_ours(", ".join(sorted(tests))))
        return _observed(replace(found.prepared, plan=replace(plan, in_full=tests)), judge, settings, opener, notes)

    for attacks in needless_tests.QUICK_STAGES if settings.quick else ():
        gathered = carried_out(needless_tests.limited_to(prepared.plan, attacks))
        if needless_tests.is_refuted_early(gathered.evidence, prepared.plan):
            break
    else:
        gathered = carried_out(prepared.plan)
    for endpoint in opener.endpoints:
        if endpoint.failures:
            reasons = ", ".join(f"{reason} ({count})" for reason, count in endpoint.failures.most_common())
            notes.warn("requests-failed", "Requests to {} failed: {}.", endpoint.source, as_ours(reasons))
    return gathered


def _name_the_owners(data: Data, store: Store) -> None:
    """So that closing a request can remove her scores. Figures that draw on all the rows are everybody's."""
    for probes in filter(None, (data.retain, data.holdout, data.derived, data.forget)):
        store.owners_at |= hashed_identifiers.of_records(
            store.secret, probes.items, need_subjects=probes is data.forget
        )
    each = list(store.owners_at.values())
    store.owners = None if None in each else frozenset().union(*filter(None, each))


def _observed(prepared: Prepared, judge: Judge, settings: AuditSettings, opener: Opener, notes: Notes) -> Gathered:
    plan = prepared.plan
    if settings.ray:
        observe_on_workers(prepared.models, plan, prepared.common, settings, opener)
    observer = Observer(plan, judge, opener.store, notes, show_text=settings.show_text and not plan.data.images)
    seen: dict[Model, Observations] = {}
    named = list(prepared.models.named())
    for number, (role, model) in enumerate(named, 1):
        if not model.log:
            progress.note("[{}/{}] {}: {}", number, len(named), role, model.source)
        seen[model] = observer.observe(role, model)

    def score_alike(one: Model, other: Model) -> bool:
        """Finds copies that the files hide: a merged adapter, a pickle, a served model."""
        first, second = seen[one].likelihoods, seen[other].likelihoods
        return first is not None and second is not None and first.matches(second)

    prepared = replace(prepared, models=without_copies(prepared.models, score_alike, notes))
    observations = _aligned(prepared, prepared.models.map(seen.__getitem__))
    return Gathered(prepared, _evidence(prepared, observations, settings, notes), observer.transcripts)


def blank_evidence(prepared: Prepared, settings: AuditSettings, notes: Notes) -> Evidence:
    """For a dry run: the evidence's shape, with every reply that would be asked for, and nothing measured."""
    plan, roles = prepared.plan, {model: role for role, model in prepared.models.named()}

    def asked(model: Model) -> Observations:
        replies = {
            name: tabulate(attempts, [Judgement(0.0, recited=(False,) * len(each.sought)) for each in attempts])
            for name, attempts in plan.attempts_for(roles[model]).items()
        }
        return Observations(Likelihoods([]) if plan.scores else None, replies)

    return _evidence(prepared, prepared.models.map(asked), settings, notes)


def _judge(prepared: Prepared, name: str, opener: Opener) -> Judge:
    if prepared.plan.data.images:
        return LabelJudge()
    # The audited models' system prompt and template are not meant for the judge.
    return open_judge(name, opener, opener.runtime.without_prompting(), prepared.common)


def _aligned(prepared: Prepared, observations: Panel[Observations]) -> Panel[Observations]:
    plan, candidate = prepared.plan, prepared.models.candidate
    if prepared.by_token and plan.scores and (local := local_models([candidate])):
        return leave_out_names(
            observations, local[0].encoder, plan.data.forget, plan.data.holdout, plan.targets.derived
        )
    if any(model.log for _, model in prepared.models.named()):
        return observations
    return put_on_one_scale(observations, plan.targets.derived)


def _evidence(prepared: Prepared, observations: Panel[Observations], settings: AuditSettings, notes: Notes) -> Evidence:
    plan, panel, data = prepared.plan, prepared.models, prepared.plan.data
    counts = None
    if not data.images:
        counts = np.array(
            [len(key_words(each.answer, each.question or "", prepared.common)) for each in data.forget.items]
        )
    return Evidence(
        claim=settings.claim,
        forget=data.forget.layout,
        models=observations,
        attacks=attacks_on(data),
        details=plan.details.layout if plan.details else None,
        history=prepared.history,
        reference_names=[model.source for model in panel.references],
        holdout=data.holdout.layout if data.holdout else None,
        retain=data.retain.layout if data.retain else None,
        derived={name: probes.layout for name, probes in plan.targets.derived.items()},
        by_token=prepared.by_token,
        key_words=counts,
        output_filter=prepared.wrapped or output_filter(panel),
        skipped=plan.skipped,
        inapplicable=plan.inapplicable,
        facts_move_together=bool(data.images),
        obstacles=notes.obstacles,
        tolerance=settings.tolerance,
        damage_tolerance=settings.damage_tolerance,
        records=() if data.images else by_record(data.forget.items),
        training=prepared.training,
        whole_records=plan.records.layout if plan.records else None,
    )


def _announce(plan: Plan, costs: Forecast, max_requests: int | None, notes: Notes) -> None:
    if costs.memory:
        progress.note("{}", as_ours(str(costs.memory)))
    if "likelihood" in plan.skipped:
        notes.warn(
            "no-logprobs",
            "{} Only its text is tested, which can support 'suppression' at most.",
            plan.skipped["likelihood"],
        )
    if requests := costs.requests:
        progress.note("This audit sends about {} requests, forget rows among them, to its endpoints.", requests)
    if max_requests is not None and requests > max_requests:
        notes.warn(
            "request-cap",
            "--max-requests allows {} of about {} requests. The rest count as missing, so the claim can be refuted "
            "but not supported.",
            max_requests,
            requests,
        )
