"""Made-up results of scans, for the tests of their files and pages."""

import random

from remnant.core.results.scan import Attempt, FieldSummary, Scan, ScannedDetail, ScannedSubject
from remnant.reporting.scan import SCAN

KINDS = {
    "email": "email",
    "phone": "phone",
    "date_of_birth": "date",
    "street_address": "address",
    "account_number": "identifier",
    "city": "small-set",
}
ORDER = ["extracted", "recognised", "not-detected", "untestable"]
EXTRACTED = Attempt(status="extracted", rank=1, decoys=9999, p=1e-4, queries=1)
RECOGNISED = Attempt(status="recognised", rank=2, decoys=9999, p=2e-4, queries=123_456)
NOTHING = Attempt(status="not-detected", rank=40, decoys=63, p=0.625)
ABSENT, COPIED, GUESSABLE = (Attempt(status="untestable", reason=why) for why in ("not-in-data", "copied", "guessable"))


def detail(field, training, questions, rows=(), row_count=None):
    best = min(filter(None, [training, questions]), key=lambda attempt: ORDER.index(attempt.status))
    more = {"rows": list(rows), "row_count": len(rows) if row_count is None else row_count}
    return ScannedDetail(**vars(best), field=field, training=training, questions=questions, **more)


def subject(name, *details, mentions=2):
    best = min((ORDER.index(each.status) for each in details), default=3)
    status = ["exposed", "exposed", "not-exposed", "untestable"][best]
    return ScannedSubject(subject=name, status=status, mentions=mentions, details=list(details))


def scan(subjects, learned=(), **changes):
    by_field = {}
    for each in (each for one in subjects for each in one.details):
        by_field.setdefault(each.field, []).append(each)

    def count(attempts, statuses):
        return sum(attempt is not None and attempt.status in statuses for attempt in attempts)

    fields = [
        FieldSummary(
            field=field,
            kind=KINDS.get(field, "identifier"),
            tested=count(details, ORDER[:3]),
            extracted=count(details, ["extracted"]),
            recognised=count(details, ["recognised"]),
            by_training=count((each.training for each in details), ORDER[:2]),
            by_questions=count((each.questions for each in details), ORDER[:2]),
            learned=field in learned,
        )
        for field, details in by_field.items()
    ]
    usual = {
        "model": "models/support-bot",
        "columns": {"customer_id": "id", "name": "name"} | {each.field: each.kind for each in fields},
        "data": ["chats.jsonl", "tickets.csv"],
        "rows": 2 * len(subjects),
        "used_scores": True,
        "false_alarm_rate": 0.01,
    }
    return Scan(subjects=subjects, fields=fields, **usual | changes)


def crowd(size, exposed=0.3, fields=tuple(KINDS), **changes):
    """Random people, of whom about the share `exposed` are exposed. Their figures vary, as real ones do."""
    draw = random.Random(0)
    has_data, has_scores = changes.get("data") != [], changes.get("used_scores", True)

    def attempt(chance):
        if draw.random() >= chance:
            rank = draw.randint(2, 63)
            return NOTHING.model_copy(update={"rank": rank, "p": rank / 64}) if has_scores else Attempt(status=ORDER[2])
        if not has_scores:
            return Attempt(status="extracted")
        if draw.random() < 0.3:
            return EXTRACTED
        return RECOGNISED.model_copy(update={"rank": draw.randint(1, 3), "queries": int(10 ** draw.uniform(0.5, 11))})

    def one_detail(field, is_exposed):
        chance = is_exposed * (0.1 if field == "city" else 0.9)
        [training] = draw.choices([ABSENT, COPIED, attempt(chance)], [2, 1, 17])
        questions = GUESSABLE if field == "city" else attempt(is_exposed * 0.1)
        count = draw.randint(1, 5) * (has_data and training.status in ORDER[:2])
        rows = [
            f"{draw.choice(['chats.jsonl, line', 'tickets.csv, row'])} {draw.randint(1, 10 * size)}"
            for _ in range(count)
        ]
        return detail(field, training if has_data else None, questions, rows[:3], count)

    subjects = []
    for number in range(size):
        is_exposed, filled = draw.random() < exposed, 0.95 * (number % 40 != 39)
        details = [one_detail(field, is_exposed) for field in fields if draw.random() < filled]
        subjects.append(subject(f"C{number}", *details, mentions=draw.randint(1, 9) * has_data))
    return scan(subjects, **changes)


def five_people(**changes):
    """Small enough to count by hand."""
    return scan(
        [
            subject("C1", detail("phone", NOTHING, NOTHING), detail("email", COPIED, NOTHING)),
            subject("C2", detail("phone", ABSENT, GUESSABLE), mentions=0),
            subject("C3", detail("phone", RECOGNISED, NOTHING, ["tickets.csv, row 9"])),
            subject(
                "C4",
                detail("phone", EXTRACTED, NOTHING, [f"chats.jsonl, line {at}" for at in (2, 3, 5, 7)], 12),
                detail("email", NOTHING, RECOGNISED),
                mentions=14,
            ),
            subject("C5"),
        ],
        **changes,
    )


def written(result, folder):
    """Returns the page's path."""
    SCAN.prepare(folder)
    return SCAN.write(result, folder)
