"""A scan's outcomes, as the people and fields of its result."""

from collections import defaultdict
from collections.abc import Mapping, Sequence

from remnant.core.results.scan import Attempt, FieldSummary, ScannedDetail, ScannedSubject
from remnant.data.people.table import People
from remnant.privacy.scan.mentions import Mentions, StatingRows
from remnant.verdict.exposure import Outcome, attempt, exposure, is_learned, telling_routes

_MOST_TELLING_FIRST = ("extracted", "recognised", "not-detected", "untestable")
_FOUND = _MOST_TELLING_FIRST[:2]
_ROWS_SHOWN = 5


def summarise(
    people: People, outcomes: Mapping[int, Sequence[Outcome]], mentions: Mentions, *, anonymous: bool, share: float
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
        attempts: dict[int, dict[str, Attempt]] = defaultdict(dict)
        for each in own:
            is_of_a_learned_field = (each.field, each.route) in learned
            counts = status == "exposed" and (each.route in shown or is_of_a_learned_field or each.extracted)
            attempts[each.field][each.route] = attempt(each, exposed=counts, learned=is_of_a_learned_field)
        rows = mentions.rows.get(at, {})
        details = [
            _detail(people.fields[field].name, ways, rows.get(field, StatingRows())) for field, ways in attempts.items()
        ]
        subject = f"person {at + 1}" if anonymous else people.persons[at].subject
        count, incomplete = mentions.counts.get(at, 0), any(each.failed for each in own)
        subjects.append(
            ScannedSubject(subject=subject, status=status, mentions=count, details=details, incomplete=incomplete)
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
    taught = {"rows": [where for _, where in rows.first[:_ROWS_SHOWN]], "row_count": rows.count}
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
