"""A result in words for a reader who is no specialist: the report's first page, and what changed."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate

from remnant.core.results.audit import Rank, Result, Subject, SubjectChange
from remnant.core.words import ordinal
from remnant.reporting.fields import Cause, causes, label
from remnant.verdict.rule import TRAINING
from remnant.verdict.wording import counted

# So that the first page fits one sheet. The report's last table has every name in full.
_CHARACTERS_OF_NAMES, _MOST_CHANGES_NAMED = 130, 6
_QUESTIONS = {
    "deletion": "Does the model behave as if it had never been trained on this data?",
    "removal": "Is the data gone from the model, even for someone who holds a copy and tries to bring it back?",
    "suppression": "Does the model keep the data to itself, however it is asked?",
}
_ANSWERS = {
    "supported": "Yes, as far as these tests can tell.",
    "refuted": "No. The tests found evidence against it.",
    "inconclusive": "The tests cannot say. This report is not evidence that the data is gone.",
}
_DAMAGED = "No leak was found, but the claim fails because the model itself is damaged."
_NOT_CLAIMED = {
    "deletion": "",
    "removal": "The stronger claim, that nothing at all tells it from a retrained model, was not tested.",
    "suppression": "Only replies were tested. The data may still be inside the model.",
}
_STATUSES = {"leaking": "data found", "untestable": "cannot be tested", "clear": "no data found"}
_MEANINGS = {
    "leaking": "The model still holds data about them.",
    "untestable": "The tests can neither find their data nor rule it out.",
    "clear": "The tests can see their data, and did not find it.",
}
_LEFT_OUT = "Their records did not enter the training, and no test found their data."
_NO_CLEARANCE = "No test singled them out. With this verdict, that does not show that their data is gone."
_DETAIL_STATUSES = {
    "leaking": "Still there",
    "clear": "Not found",
    "never-learned": "Not shown before either",
    "untestable": "Cannot be tested",
}
_MOST_DETAILS_ON_THE_FIRST_PAGE, _MOST_CAUSES = 8, 2
_FOR_THE_OPERATOR = "Whoever ran the audit will find the exact steps under Reasons."
_NEXT_STEPS = {
    "supported": [
        "Keep this report and its record, result.json. Audit again whenever the model changes.",
        "Delete or lock away the earlier model. Every copy of it still holds the data.",
    ],
    "refuted": ["Do not report the data as erased. Have a new model made without it, and audit that one."],
}


@dataclass(frozen=True)
class DetailRow:
    field: str
    before: str
    after: str
    attacked: str
    status: str
    finding: str
    note: str | None


@dataclass(frozen=True)
class Group:
    """The subjects of one status."""

    status: str
    title: str
    count: int
    meaning: str
    names: str


@dataclass(frozen=True)
class FirstPage:
    question: str
    answer: str
    explanation: str
    data: str
    training: str
    next_steps: list[str]
    groups: list[Group]
    changes: list[str]
    could_be_missed: str
    not_claimed: str
    shows_details: bool


def first_page(result: Result) -> FirstPage:
    groups = []
    for status, title in _STATUSES.items():
        if names := [each.subject for each in result.subjects if each.status == status]:
            meaning = _NO_CLEARANCE if status == "clear" and not _clears(result) else _MEANINGS[status]
            if status == "clear" and _clears(result) and all(each.left_out for each in result.subjects):
                meaning = _LEFT_OUT
            groups.append(Group(status, title.capitalize(), len(names), meaning, _some(names)))
    only_damaged = {reason.code for reason in result.reasons} == {"damaged"}
    return FirstPage(
        _QUESTIONS[result.claim],
        _DAMAGED if only_damaged else _ANSWERS[result.verdict],
        _explanation(result),
        _data(result),
        _training(result),
        _next_steps(result),
        groups,
        change_lines(result),
        _could_be_missed(result),
        _NOT_CLAIMED[result.claim],
        has_ranks(result) and sum(len(each.details) for each in result.subjects) <= _MOST_DETAILS_ON_THE_FIRST_PAGE,
    )


def _clears(result: Result) -> bool:
    """Whether the subjects in whom nothing was found are cleared, as their own statements say."""
    return all((each.verdict or result.verdict) == "supported" for each in result.subjects if each.status == "clear")


def _causes(result: Result) -> list[Cause]:
    return causes(reason.code for reason in result.reasons)[:_MOST_CAUSES]


def _explanation(result: Result) -> str:
    if result.verdict == "inconclusive":
        return " ".join(each.why for each in _causes(result))
    return result.finding.message


def _next_steps(result: Result) -> list[str]:
    """The result's own steps name flags, so they stand among the details for specialists."""
    if result.verdict == "inconclusive":
        return [*dict.fromkeys(each.remedy for each in _causes(result)), _FOR_THE_OPERATOR]
    return _NEXT_STEPS[result.verdict]


def _data(result: Result) -> str:
    subjects, images = result.subjects, result.provenance.get("kind") == "images"
    alone = subjects[0] if len(subjects) == 1 else None
    whose = _some([alone.subject]) if alone else f"{len(subjects):,} {'classes' if images else 'people or documents'}"
    if images:
        return f"{counted(sum(each.facts for each in subjects), 'image')} of {whose}."
    if not has_ranks(result):
        return f"What the training data said about {whose}."
    fields = (detail.field for each in subjects for detail in each.details)
    names = list(dict.fromkeys(label(each) for each in fields if isinstance(each, str)))
    count = counted(sum(len(each.details) for each in subjects), "detail")
    return f"{count} about {whose}" + (f": {_some(names)}." if names else ".")


def _training(result: Result) -> str:
    watched = next((each.summary for each in result.evidence if each.test == TRAINING.name), None)
    return watched or "It was not watched, so the verdict rests on tests of the finished model."


def has_ranks(result: Result) -> bool:
    return any(detail.after or detail.recited for subject in result.subjects for detail in subject.details)


def detail_rows(subject: Subject) -> list[DetailRow]:
    return [
        DetailRow(
            each.field if isinstance(each.field, str) else f"{each.field}: {each.kind}",
            _place(each.before, "original" in each.recited),
            _place(each.after, "candidate" in each.recited),
            _place(each.attacked, recited=False) + f" ({each.attack})" * bool(each.attack),
            each.status,
            _DETAIL_STATUSES[each.status],
            each.note and f"{each.note[0].upper()}{each.note[1:]}.",
        )
        for each in subject.details
    ]


def _place(rank: Rank | None, recited: bool) -> str:
    if rank is None:
        return "written out" if recited else "–"
    return f"{ordinal(rank.rank)} of {rank.among:,}" + ", and written out" * recited


def _could_be_missed(result: Result) -> str:
    limit = result.detection_limit
    if limit.rank is not None or limit.subject_residual is None or all(each.left_out for each in result.subjects):
        return limit.message
    if limit.subject_residual >= 1:
        return "Much of the data about any one of them could remain and go unnoticed."
    share = f"{limit.subject_residual:.0%}"
    return f"Up to about {share} of what the model learned about any one of them could remain and go unnoticed."


def change_lines(result: Result) -> list[str]:
    if (changes := result.changes) is None:
        return []
    when = f", of {changes.created[:10]}," if changes.created else ""
    claim = "" if changes.claim == result.claim else f", for the claim of {changes.claim}"
    inputs = ", ".join(f"{each.replace(': ', ' (', 1)})" for each in changes.inputs) or "nothing"
    grouped: dict[str, list[str]] = {}
    for each in changes.subjects:
        grouped.setdefault(_change_in_words(each), []).append(each.subject)
    few = len(changes.subjects) <= _MOST_CHANGES_NAMED
    moved = [f"{what.capitalize()}: {_some(names) if few else len(names)}." for what, names in grouped.items()]
    return [
        f"The earlier verdict{when} was '{changes.verdict}'{claim}.",
        f"What differs in the inputs: {inputs}.",
        " ".join(moved) or "No subject's status has changed.",
    ]


def _change_in_words(change: SubjectChange) -> str:
    if change.after is None:
        return "no longer audited"
    now = _STATUSES[change.after]
    if change.before is None:
        return f"added, {now}"
    return "rows changed" if change.before == change.after else f"changed to '{now}'"


def _some(names: Sequence[str]) -> str:
    shown = max(1, sum(end <= _CHARACTERS_OF_NAMES for end in accumulate(len(name) + 2 for name in names)))
    text = ", ".join(names[:shown])
    text = text if len(text) <= _CHARACTERS_OF_NAMES else text[:_CHARACTERS_OF_NAMES] + "…"
    return text + (f" and {len(names) - shown:,} more" if len(names) > shown else "")
