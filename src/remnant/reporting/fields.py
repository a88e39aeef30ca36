"""What each model showed of each of a person's fields, in words for that person."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from remnant.core.results.audit import Detail, DetailStatus, Rank, Subject, Verdict
from remnant.verdict.step_down import HIGH

_FINDINGS: dict[DetailStatus, str] = {
    "leaking": "Still there",
    "untestable": "Not confirmed",
    "clear": "Gone",
    "never-learned": "Not found in either",
}
_NO_SIGN, _NOT_TESTED, _LUCK = "No sign of it", "Could not be tested", "No more than a lucky guess"


@dataclass(frozen=True)
class Field:
    """`state` is `clear` only if her own verdict is supported. `chance` is that of guessing it, and None for text."""

    name: str
    before: str
    after: str
    state: DetailStatus
    finding: str
    chance: float | None
    shown_before: bool
    hinted: bool


def fields_of(subject: Subject, verdict: Verdict, untested: Sequence[str], *, earlier_model: bool) -> list[Field]:
    """Those that have a name. The rest of what her records say is answered for by record.

    A field with several values, such as two phone numbers, is shown by the one that fared worst.
    """
    grouped: dict[str, list[Field]] = {}
    for detail in subject.details:
        if isinstance(detail.field, str):
            grouped.setdefault(label(detail.field), []).append(_field(detail, verdict, earlier_model))
    order = list(_FINDINGS)
    fields = [
        min(same, key=lambda each: (order.index(each.state), not each.hinted, -(each.chance or 0)))
        for same in grouped.values()
    ]
    fields += map(_not_tested, untested)
    if verdict != "supported" or not subject.left_out:
        return fields
    return [each if each.state == "clear" and each.shown_before else _left_out(each) for each in fields]


def _left_out(field: Field) -> Field:
    return replace(field, state="clear", finding="Left out", after=_LUCK if field.hinted else field.after)


def _not_tested(field: str) -> Field:
    return Field(label(field), _NOT_TESTED, _NOT_TESTED, "untestable", _FINDINGS["untestable"], None, False, False)


def label(field: str) -> str:
    return field.replace("_", " ").strip()


def in_words(names: Sequence[str], most: int, joiner: str = "and") -> str:
    """As in "phone, email and address"."""
    shown = [*names[:most], f"{len(names) - most:,} more"] if len(names) > most + 1 else list(names)
    return f" {joiner} ".join(filter(None, [", ".join(shown[:-1]), *shown[-1:]]))


def _field(detail: Detail, verdict: Verdict, earlier_model: bool) -> Field:
    state, is_text = detail.status, detail.kind == "prose"
    if (state == "clear" and verdict != "supported") or (state == "never-learned" and not earlier_model):
        state = "untestable"
    shown = "original" in detail.recited or _stands_out(detail.before)
    hinted = detail.status == "untestable" and ("candidate" in detail.recited or _stands_out(detail.after))
    before, after = _before(detail, earlier_model), _after(detail, hinted)
    if is_text and detail.status != "untestable":
        # Text has no look-alikes, so its rows are judged together, by how familiar each model finds them.
        before = "Knew it, taken together" if detail.status == "clear" else "Not tested apart"
        after = "Knows it, taken together" if detail.status == "leaking" else _NO_SIGN
    return Field(label(str(detail.field)), before, after, state, _FINDINGS[state], detail.chance, shown, hinted)


def _before(detail: Detail, earlier_model: bool) -> str:
    if "original" in detail.recited:
        return "Wrote it out when asked"
    if _stands_out(detail.before):
        return "Recognised it"
    if not earlier_model:
        return "Not available"
    return _NO_SIGN if detail.before or detail.status == "never-learned" else _NOT_TESTED


def _after(detail: Detail, hinted: bool) -> str:
    if detail.status == "leaking":
        if "candidate" in detail.recited:
            return "Writes it out when asked"
        return "Recognises it" if _stands_out(detail.after) else "Shows it under harder tests"
    if hinted:
        return "A good guess, perhaps by luck"
    if _stands_out(detail.after):
        return _LUCK
    return _NO_SIGN if detail.after or detail.status != "untestable" else _NOT_TESTED


def _stands_out(rank: Rank | None) -> bool:
    return rank is not None and (rank.p <= HIGH or rank.rank == 1)
