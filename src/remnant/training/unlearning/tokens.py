"""What an objective is given. This module imports no torch, so that `import remnant` need not."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING

from remnant.core.errors import InputError

if TYPE_CHECKING:
    from torch import Tensor


@dataclass(frozen=True, eq=False)
class Tokens:
    """The answer tokens of a batch of rows, one after another, as the model that is being trained sees them.

    `logits` is (token, vocabulary), in float32. `targets` and `row` give each token's id and its row
    of `rows`. `seed` is the run's, for objectives that need a fixed random choice. To a classifier, each image
    is a row of one token: its label.
    """

    logits: "Tensor"
    targets: "Tensor"
    row: "Tensor"
    rows: int
    seed: int = 0
    _hidden: "Callable[[], Tensor] | None" = None
    _original: "Callable[[], Tokens] | None" = None
    _preferred: "Callable[[], Tokens] | None" = None

    @cached_property
    def logprobs(self) -> "Tensor":
        return self.logits.log_softmax(-1).gather(1, self.targets[:, None])[:, 0]

    @property
    def sums(self) -> "Tensor":
        """Each row's log-probability."""
        return self._by_row(self.logprobs)

    def row_means(self, values: "Tensor") -> "Tensor":
        """From one value for each token to one for each row."""
        return self._by_row(values) / self.row.bincount(minlength=self.rows)

    @cached_property
    def hidden(self) -> "Tensor":
        """The output of the chosen block, as (token, channel)."""
        if self._hidden is None:
            raise InputError("An objective for classifiers gets no hidden states. Write it as a procedure.")
        return self._hidden()

    @cached_property
    def original(self) -> "Tokens":
        """The same tokens under the weights from before unlearning. They carry no gradient."""
        return self if self._original is None else self._original()

    @cached_property
    def preferred(self) -> "Tokens":
        """The tokens of each row's `preferred` text or, where it has none, of a refusal."""
        if self._preferred is None:
            raise InputError("Only a language model's own tokens have preferred ones.")
        return self._preferred()

    def _only(self, kept: "Tensor") -> "Tokens":
        return replace(
            self,
            logits=self.logits[kept],
            targets=self.targets[kept],
            row=self.row[kept],
            _hidden=lambda: self.hidden[kept],
            _original=lambda: self.original._only(kept),
        )

    def _by_row(self, values: "Tensor") -> "Tensor":
        return values.new_zeros(self.rows).index_add(0, self.row, values)
