"""`remnant.scan`: from a model, a table of people and the training files to a result on disk."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence, Set
from contextlib import contextmanager, nullcontext
from dataclasses import replace
from functools import partial
from itertools import islice
from typing import Any

from remnant.core import progress
from remnant.core.errors import InputError, RunError
from remnant.core.messages import as_ours
from remnant.core.notes import Notes
from remnant.core.objects import Rows
from remnant.core.results.scan import Attempt, FieldSummary, Scan, ScannedDetail, ScannedSource, ScannedSubject
from remnant.core.store import Store
from remnant.data.items import readings
from remnant.data.people.finder import Finder
from remnant.data.people.table import Field, People, read_people
from remnant.data.training_files import Decode
from remnant.kinds.languages import LANGUAGES, language_of
from remnant.models.backend import Model
from remnant.models.decoding import decoding_with
from remnant.models.description import environment
from remnant.models.endpoints.http import Failure
from remnant.models.opening import Opener, local_models
from remnant.privacy.anonymity import is_common_field
from remnant.privacy.recognising import with_recognised
from remnant.privacy.scan.others import Others
from remnant.privacy.scan.probing import Prober, SharedProber
from remnant.privacy.scan.records import ROWS_SHOWN, RecordProber
from remnant.privacy.scan.targets import Mentions, StatingRows, TableDecoys, Target, targets_of
from remnant.privacy.workers import workers_for
from remnant.reporting.scan import SCAN
from remnant.settings.base import command
from remnant.settings.privacy import ScanSettings
from remnant.verdict.exposure import (
    FALSE_ALARM_RATE,
    TO_NAME_A_DETAIL,
    Outcome,
    attempt,
    beyond_the_base,
    decoys_for_the_base,
    exposure,
    is_learned,
    telling_routes,
    telling_values,
    with_records,
)

_MOST_TELLING_FIRST = ("extracted", "recognised", "not-detected", "untestable")
_FOUND = _MOST_TELLING_FIRST[:2]
_MOST_UNSEEN = 200
# The training contexts of this many people are in memory at a time.
_PEOPLE_IN_A_BLOCK = 4096
_FINGERPRINTS = ("kind", "hash", "tokenizer_hash", "config_hash", "dtype")
_RUN_ONLY = {"out", "concurrency", "timeout", "retries", "max_requests", "anonymous", "ray", "cpus", "gpus"}


def summarise(
    people: People,
    outcomes: Mapping[int, Sequence[Outcome]],
    sources: Mapping[int, list[ScannedSource]],
    failed: Set[int],
    mentions: Mentions,
    *,
    anonymous: bool,
    share: float,
) -> tuple[list[ScannedSubject], list[FieldSummary]]:
    """`outcomes` go by a person's place in the table, which is also her number in an anonymous result."""
    by_field: dict[tuple[int, str], list[Outcome]] = defaultdict(list)
    for outcome in (each for own in outcomes.values() for each in own):
        by_field[outcome.field, outcome.route].append(outcome)
    learned = {key for key, own in by_field.items() if is_learned(own)}
    subjects = []
    for at, own in outcomes.items():
        status = exposure(own, share)
        shown = telling_routes(own) if status == "exposed" else set()
        faint = telling_values(own, share)
        attempts: dict[int, dict[str, Attempt]] = defaultdict(dict)
        for each in own:
            is_of_a_learned_field = (each.field, each.route) in learned
            counts = status == "exposed" and (each.route in shown or is_of_a_learned_field or each.extracted)
            attempts[each.field][each.route] = attempt(
                each, exposed=counts, learned=is_of_a_learned_field, is_faint=each in faint
            )
        rows = mentions.rows.get(at, {})
        details = [
            _detail(people.fields[field].name, ways, rows.get(field, StatingRows())) for field, ways in attempts.items()
        ]
        subject = f"person {at + 1}" if anonymous else people.persons[at].subject
        count, incomplete = mentions.counts.get(at, 0), at in failed or any(each.failed for each in own)
        status = with_records(status, files := sources.get(at, []), incomplete=incomplete)
        subjects.append(
            ScannedSubject(
                subject=subject, status=status, mentions=count, details=details, sources=files, incomplete=incomplete
            )
        )
    details_of: dict[str, list[ScannedDetail]] = defaultdict(list)
    for detail in (each for subject in subjects for each in subject.details):
        details_of[detail.field].append(detail)
    fields = [
        _field(field.name, field.kind.name, details_of[field.name], learned=any(at == each for each, _ in learned))
        for at, field in enumerate(people.fields)
    ]
    return subjects, fields


def _detail(field: str, ways: Mapping[str, Attempt], rows: StatingRows) -> ScannedDetail:
    # That a value is guessable where it was trained is not undone by a question's failing to get it.
    def order(way: Attempt) -> tuple[float, float]:
        came_first = way.status == "untestable" and way.rank == 1
        return 1.5 if came_first else _MOST_TELLING_FIRST.index(way.status), way.p or 1.0

    best = min(ways.values(), key=order)
    taught = {"rows": [where for _, where in rows.first[:ROWS_SHOWN]], "row_count": rows.count}
    return ScannedDetail.model_validate(
        {**dict(best), "field": field, **ways, **(taught if best.status in _FOUND else {})}
    )


def _field(name: str, kind: str, details: Sequence[ScannedDetail], *, learned: bool) -> FieldSummary:
    statuses = [detail.status for detail in details]
    return FieldSummary(
        field=name,
        kind=kind,
        tested=len(statuses) - statuses.count("untestable"),
        extracted=statuses.count("extracted"),
        recognised=statuses.count("recognised"),
        by_training=sum(each.training is not None and each.training.status in _FOUND for each in details),
        by_questions=sum(each.questions is not None and each.questions.status in _FOUND for each in details),
        learned=learned,
    )


@command(ScanSettings)
def scan(settings: ScanSettings) -> Scan:
    """Finds out which of the `people` the model exposes, and writes scan.json, scan.csv and report.html to `out`.

    Without `data`, the training files, the model is only asked what an outsider could ask.
    """
    SCAN.prepare(settings.out)
    table = _read_people(settings)
    chosen = table.choose(settings.subjects) if settings.subjects else range(len(table.persons))
    SCAN.write(result := run_scan(settings, table, chosen), settings.out)
    return result


def _read_people(settings: ScanSettings) -> People:
    if settings.people is None and not (settings.recogniser and settings.data):
        raise InputError("Give --people: a table with a row for each person, and a column for each field.")
    people = People([], [], {})
    if settings.people:
        people = read_people(settings.people, settings.kinds)
        progress.note("{}", people.assumed())
    if settings.recogniser:
        people = with_recognised(people, settings.data, settings.recogniser, settings.runtime, _decode(settings))
    if not people.fields and not settings.data:
        raise InputError(
            "The people have no column to test besides ids and names. Add one, such as 'email', or give --data."
        )
    return people


def _decode(settings: ScanSettings) -> Decode:
    return decoding_with(settings.models.values(), settings.runtime)


def run_scan(
    settings: ScanSettings,
    people: People,
    chosen: Sequence[int],
    share: float = 1.0,
    others: Sequence[Rows] | None = None,
) -> Scan:
    """`chosen` are places in the table. Each has this `share` of the usual chance of a false alarm.

    `others` are files with other people's records, where the settings' data has only those of the chosen.
    """
    notes, anonymous, language = Notes(), settings.anonymous, settings.language
    if language is not None and (language := language.lower()[:2]) not in LANGUAGES:
        raise InputError("--language must be one of {}.", as_ours(", ".join(LANGUAGES)))
    purpose = settings.model_dump(exclude=_RUN_ONLY)
    with Store() as store, Opener(settings.runtime, settings.connection, store, purpose) as opener:
        models = {role: _open(opener, source) for role, source in settings.models.items()}
        finder, files = Finder(people), settings.data
        mentions = Mentions(files, finder, set(chosen), _decode(settings), anonymous=anonymous)
        language = language or language_of(mentions.sample, people.columns)
        if language != "en":
            progress.note("Questions are asked in '{}'. Change that with --language.", as_ours(language))
        unseen = [
            each for record in islice(mentions.records(settings.holdout), _MOST_UNSEEN) for each in readings(record)[:1]
        ]
        if files:
            progress.note("Rows read: {:,}. People found in them: {:,}.", mentions.total, len(mentions.counts))
            if not mentions.rows and (people.fields or not mentions.counts):
                notes.warn(
                    "no-mentions", "No training row has any of these people's values. Check the table and the files."
                )
        if local := local_models(models.values()):
            from remnant.models.local.model import memory_forecast

            progress.note("{}", as_ours(str(memory_forecast(local, ["asking"]))))
        cluster = workers_for(settings, models.values(), store) if settings.ray else nullcontext()
        with cluster as workers, _server_failures(list(models.values()), notes):
            probers, kind = [], partial(SharedProber, workers, people) if workers else Prober
            rest = Others(partial(mentions.records, others), mentions.owners if others is None else {})
            options: dict[str, Any] = {"others": rest.sample, "decoys": settings.decoys, "seed": settings.seed}
            for model in models.values():
                model.greet()
                probers.append(kind(model, finder, store, share=share, **options))
            outcomes = _measure(people, chosen, mentions if files else None, language, *probers)
            prober = RecordProber(models["model"], models.get("base"), finder, rest, unseen, store, workers, share)
            sources: dict[int, list[ScannedSource]] = {}
            for start in range(0, len(chosen) * bool(files), _PEOPLE_IN_A_BLOCK):
                sources |= prober.sources(mentions.records_of(chosen[start : start + _PEOPLE_IN_A_BLOCK]))
        has_a_control = prober.has_a_control
        described = {role: model.describe(store.secret) for role, model in models.items()}
    if anonymous:
        people = _with_common_columns(people)
        described = {
            role: {name: own[name] for name in _FINGERPRINTS if name in own} for role, own in described.items()
        }
    subjects, fields = summarise(people, outcomes, sources, prober.failed, mentions, anonymous=anonymous, share=share)
    return Scan(
        model="the model" if anonymous else models["model"].source,
        subjects=subjects,
        fields=fields,
        columns=dict(people.columns),
        data=[f"data {number}" if anonymous else str(file) for number, file in enumerate(settings.data, 1)],
        rows=mentions.total,
        used_scores=probers[0].has_scores,
        only_recitals=not has_a_control,
        false_alarm_rate=share * FALSE_ALARM_RATE,
        warnings=notes.warnings,
        provenance=environment()
        | {"models": described, "decoys": settings.decoys, "seed": settings.seed, "language": language},
    )


def _with_common_columns(people: People) -> People:
    """A header is the user's text too. Unless it is an everyday word for a field, the column gets a number."""
    names = enumerate(dict.fromkeys([*people.columns, *(field.name for field in people.fields)]), 1)
    shown = {name: name if is_common_field(name) else f"column {number}" for number, name in names}
    fields = [Field(shown[field.name], field.kind) for field in people.fields]
    return People(people.persons, fields, {shown[name]: kind for name, kind in people.columns.items()})


def _open(opener: Opener, source: str) -> Model:
    model = opener.open(source)
    if "replies" not in model.capabilities:
        raise InputError("{} is a saved log, which can be asked nothing. Give a model or an endpoint.", source)
    return model


def _measure(
    people: People,
    chosen: Sequence[int],
    mentions: Mentions | None,
    language: str,
    model: Prober,
    base: Prober | None = None,
) -> dict[int, list[Outcome]]:
    outcomes: dict[int, list[Outcome]] = {}
    table = TableDecoys(people)
    with progress.task("scanning people", len(chosen)) as advance:
        for start in range(0, len(chosen), _PEOPLE_IN_A_BLOCK):
            block = chosen[start : start + _PEOPLE_IN_A_BLOCK]
            contexts = mentions.read(block) if mentions else None
            targets = {at: targets_of(people, at, table, contexts, language) for at in block}
            outcomes |= _beyond_the_base(targets, model, base, advance)
    return outcomes


def _beyond_the_base(
    targets: Mapping[int, Sequence[Target]], model: Prober, base: Prober | None, advance: Callable[[int], None]
) -> dict[int, list[Outcome]]:
    """The base is asked only about what was found."""
    outcomes = dict(zip(targets, model.outcomes(list(targets.values()), advance), strict=True))
    if base is None:
        return outcomes
    model.release()
    exposed = [at for at, own in outcomes.items() if model.exposes(own)]
    found = {at: [place for place, each in enumerate(own) if each.is_notable] for at, own in outcomes.items()}
    asked = {
        at: [_for_the_base(targets[at][place], outcomes[at][place]) for place in places]
        for at, places in found.items()
        if places
    }
    with progress.task("asking the base model", len(asked)) as checked:
        for at, before in zip(asked, base.outcomes(list(asked.values()), checked), strict=True):
            for place, each in zip(found[at], before, strict=True):
                outcomes[at][place] = beyond_the_base(outcomes[at][place], each)
    base.release()
    # If her case was settled early by what the base knows too, she has not been tested in full.
    reopened = [at for at in exposed if not model.exposes(outcomes[at])]
    left = {at: [place for place, each in enumerate(outcomes[at]) if not each.is_excused] for at in reopened}
    left = {at: own for at, own in left.items() if own and (len(own) < len(targets[at]) or not targets[at][0].again)}
    again = {at: [replace(targets[at][place], again=True) for place in places] for at, places in left.items()}
    for at, own in _beyond_the_base(again, model, base, lambda _: None).items() if again else ():
        for place, each in zip(left[at], own, strict=True):
            outcomes[at][place] = each
    return outcomes


def _for_the_base(target: Target, own: Outcome) -> Target:
    enough, detail = decoys_for_the_base(own), target.detail
    if target.route == "questions" and enough[0] == TO_NAME_A_DETAIL and not own.extracted:
        detail = replace(detail, contexts=detail.contexts[:1])
    return replace(target, detail=detail, queries=target.queries if own.extracted else (), enough=enough)


@contextmanager
def _server_failures(models: Sequence[Model], notes: Notes) -> Iterator[None]:
    try:
        yield
    except Failure as failure:
        raise RunError(
            "The server stopped giving scores ({}). Run the same command again to resume.", failure
        ) from failure
    if failed := sum((model.failures for model in models if "remote" in model.capabilities), Counter[str]()):
        notes.warn(
            "failed-replies",
            "{:,} requests to the server failed ({}), so the people whom they were about are not cleared. Run the "
            "same command again.",
            failed.total(),
            as_ours("; ".join(failed)),
        )
