"""A result in words for a reader who is no specialist: the report's first page, and what changed."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate

from remnant.result import Result, SubjectChange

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
_DAMAGED = "The claim fails, because the model itself is damaged."
_NOT_CLAIMED = {
    "deletion": "",
    "removal": "It was not tested whether the model is like one that never saw the data.",
    "suppression": "Only replies were tested. The data may still be inside the model.",
}
_STATUSES = {"leaking": "data found", "untestable": "cannot be tested", "clear": "no data found"}
_MEANINGS = {
    "leaking": "The model still holds data about them.",
    "untestable": "The tests would not have noticed their data, so nothing is known either way.",
    "clear": "The tests can see their data, and did not find it.",
}
_NO_CLEARANCE = "No test singled them out. With this verdict, that does not show that their data is gone."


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
    groups: list[Group]
    changes: list[str]
    could_be_missed: str
    not_claimed: str


def first_page(result: Result) -> FirstPage:
    groups = []
    for status, title in _STATUSES.items():
        if names := [each.subject for each in result.subjects if each.status == status]:
            meaning = _NO_CLEARANCE if status == "clear" and result.verdict != "supported" else _MEANINGS[status]
            groups.append(Group(status, title.capitalize(), len(names), meaning, _some(names)))
    only_damaged = {reason.code for reason in result.reasons} == {"damaged"}
    return FirstPage(
        _QUESTIONS[result.claim],
        _DAMAGED if only_damaged else _ANSWERS[result.verdict],
        groups,
        change_lines(result),
        _could_be_missed(result.detection_limit.subject_residual),
        _NOT_CLAIMED[result.claim],
    )


def _could_be_missed(limit: float | None) -> str:
    if limit is None or limit >= 1:
        return "Much of one subject's data could remain and go unnoticed."
    return f"Up to about {limit:.0%} of what the model learned about one subject could remain and go unnoticed."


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
