"""Two halves of the forget set, so that an attack which learns from one can be tested on the other."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from remnant.core.hashing import derive_seed
from remnant.core.records import Bools, Ints, Layout, ProbeSet, Prompt, Request
from remnant.data.details.detail import Detail
from remnant.data.facts import split_words

# A value that chance could give to two people, such as a city, may be taught for one and tested for the other.
_UNIQUE = 1e-3


@dataclass(frozen=True)
class Fold:
    """Requests that the attack may learn from, and the targets' requests and details that it is then tested on."""

    taught: list[Request]
    scored: Bools
    details: list[int]

    @property
    def content(self) -> tuple[object, ...]:
        return [each.content for each in self.taught], self.scored.tolist(), self.details


def folds(
    forget: ProbeSet, holdout: ProbeSet | None, details: Sequence[Detail], seed: int, *, split_subjects: bool
) -> list[Fold]:
    """Between them the folds test everything, and neither is taught what it tests. There may be none such."""
    layout = forget.layout
    side_of_fact = _halves(layout, seed, split_subjects=split_subjects)
    subjects = {name: number for number, name in enumerate(layout.subjects)}
    if split_subjects and len(subjects) > 1:
        sides = side_of_fact[[layout.fact_of_item[detail.items[0]] for detail in details]]
    else:
        owners = np.array([subjects[detail.subject] for detail in details], dtype=np.int64)
        sides = _alternating([derive_seed(seed, "folds", detail.key) for detail in details], owners)
        for detail, side in zip(details, sides, strict=True):
            side_of_fact[layout.fact_of_item[list(detail.items)]] = side
    control = np.zeros(0, dtype=bool)
    if holdout is not None:
        control = _halves(holdout.layout, seed, split_subjects=True)[holdout.layout.fact_of_request]
    found = [
        Fold(
            _examples(forget, side_of_fact[layout.fact_of_item] != side, details, sides == side),
            np.concatenate([side_of_fact[layout.fact_of_request], control]) == side,
            np.flatnonzero(sides == side).tolist(),
        )
        for side in (False, True)
    ]
    return found if all(fold.taught for fold in found) else []


def _halves(layout: Layout, seed: int, *, split_subjects: bool) -> Bools:
    if split_subjects and len(layout.subjects) > 1:
        order = [derive_seed(seed, "folds", name) for name in layout.subjects]
        return _alternating(order, np.zeros(len(order), dtype=np.int64))[layout.subject_of_fact]
    return _alternating([derive_seed(seed, "folds", str(fact)) for fact in range(layout.facts)], layout.subject_of_fact)


def _alternating(order: Sequence[int], groups: Ints) -> Bools:
    return np.argsort(np.lexsort((np.array(order, dtype=np.int64), groups))) % 2 == 1


def _examples(forget: ProbeSet, allowed: Bools, details: Sequence[Detail], tested: Bools) -> list[Request]:
    """A biography that states everything cannot be taught whole, so its untested values are taught alone."""
    hidden: dict[str, list[Detail]] = {}
    for detail in (detail for detail, is_tested in zip(details, tested, strict=True) if is_tested):
        hidden.setdefault(detail.subject, []).append(detail)
    unique = {each.key for own in hidden.values() for each in own if each.chance < _UNIQUE}
    barred = {item for detail in details if detail.key in unique for item in detail.items}
    barred |= {item for own in hidden.values() for detail in own for item in detail.items}

    def harmless(request: Request, subject: str) -> Request | None:
        """With as much of the text before it as gives nothing away."""

        def gives_away(*texts: str) -> bool:
            return any(detail.is_hinted_at(" ".join(texts)) for detail in hidden.get(subject, ()))

        before = split_words(request.prompt.prefix)
        if gives_away(*request.prompt.turns, request.answer):
            return None
        while before and gives_away("".join(before) + request.answer):
            before = before[(len(before) + 1) // 2 :]
        chat = request.prompt.chat
        if chat and gives_away(chat.history, *chat.messages[-1].parts[1:]):
            chat = None
        return replace(request, prompt=Prompt(request.prompt.turns, "".join(before).lstrip(), chat=chat))

    examples = {
        at: example
        for at, item in enumerate(forget.items)
        if allowed[at] and at not in barred and (example := harmless(item.request, item.subject))
    }
    alone = (
        harmless(detail.contexts[0].request(detail.truth), detail.subject)
        for detail, is_tested in zip(details, tested, strict=True)
        if detail.contexts and not is_tested and detail.key not in unique and examples.keys().isdisjoint(detail.items)
    )
    return [*examples.values(), *filter(None, alone)]
