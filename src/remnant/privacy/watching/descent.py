"""Where the saved weights come from. A training may have several stretches, each of which begins with some weights.

It may resume from a checkpoint, go back to its best one, or merge its adapter into a freshly loaded base. So each
tensor that a stretch begins with was either made by an earlier stretch, or came from outside. Those from outside are
the training's start, which an audit compares with the base model.
"""

import re
from collections.abc import Iterator, Mapping, Sequence

import numpy as np
from pydantic import BaseModel

from remnant.core.hashing import Secret
from remnant.core.records import Floats
from remnant.models.checkpoints.weight_samples import is_blank, mark_of, marks_of

# As the tap sends them, by name. None is a tensor that it cannot read.
Weights = Mapping[str, Sequence[float] | None]
# A new adapter is a random matrix times one of zeros, so the random one holds nothing. These lead from it to the zeros.
_PARTNERS = {"A": "B", "B": "A", "a": "b", "down": "up", "magnitude_vector": "B"}
_PART_OF_A_NAME = re.compile(rf"(?<![A-Za-z\d])(?:{'|'.join(_PARTNERS)})(?![A-Za-z\d])")
_MOST_STATES = 200


class Origin(BaseModel, frozen=True):
    """The marks of the tensors that came from outside. `trained` says that a batch has entered since."""

    marks: frozenset[str] = frozenset()
    unreadable: int = 0
    trained: bool = False

    def __or__(self, other: "Origin") -> "Origin":
        unreadable = max(self.unreadable, other.unreadable)
        return Origin(marks=self.marks | other.marks, unreadable=unreadable, trained=self.trained or other.trained)


class State(BaseModel, frozen=True):
    """A model as it was saved. Each tensor has its own mark, and then those of its roundings."""

    origin: Origin
    tensors: list[tuple[str, ...]]

    @property
    def made(self) -> set[str]:
        return {mark for marks in self.tensors if self.origin.marks.isdisjoint(marks) for mark in marks}


class Descent:
    """A `model` is anything that tells the models of all the processes apart."""

    def __init__(self, secret: Secret, states: list[State]) -> None:
        self._secret, self.states = secret, states
        self._origins: dict[object, Origin] = {}

    def start(self, model: object, weights: Weights) -> None:
        zeros = {name for name, sample in weights.items() if sample and not any(sample)}
        samples = (sample for name, sample in _readable(weights) if zeros.isdisjoint(_partners(name)))
        outside = {mark_of(sample, self._secret) for sample in samples}
        origin = Origin(unreadable=sum(sample is None for sample in weights.values()))
        for state in reversed(self.states):
            if inherited := outside & state.made:
                origin, outside = origin | state.origin, outside - inherited
        self._origins[model] = origin | Origin(marks=frozenset(outside))

    def train(self, model: object) -> None:
        if not self._origins[model].trained:
            self._origins[model] |= Origin(trained=True)

    def save(self, model: object, weights: Weights) -> bool:
        """Whether that state is a new one."""
        tensors = [marks_of(sample, self._secret) for _, sample in _readable(weights)]
        state = State(origin=self._origins[model], tensors=tensors)
        if is_new := state.origin.trained and state not in self.states:
            self.states[:] = [*self.states[1 - _MOST_STATES :], state]
        return is_new

    def origin_of(self, saved: Sequence[Floats]) -> Origin | None:
        """None unless these are the weights of a watched training, and it has changed them.

        A file may have more tensors than the model, as when experts are stored apart, or fewer, as when a second
        adapter is not saved. But it cannot have both.
        """
        marks = {mark_of(sample, self._secret) for sample in saved}
        for state in reversed(self.states):
            has_no_others = marks <= {mark for each in state.tensors for mark in each}
            lacks_none = not any(map(marks.isdisjoint, state.tensors))
            if (has_no_others or lacks_none) and not marks.isdisjoint(state.made):
                return state.origin
        return None


def _readable(weights: Weights) -> Iterator[tuple[str, Floats]]:
    samples = ((name, np.array(sample, np.float32)) for name, sample in weights.items() if sample)
    return ((name, sample) for name, sample in samples if not is_blank(sample))


def _partners(name: str) -> Iterator[str]:
    return (name[: each.start()] + _PARTNERS[each[0]] + name[each.end() :] for each in _PART_OF_A_NAME.finditer(name))
