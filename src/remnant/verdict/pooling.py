"""Adding up a person's faint signs: all her values against their decoys, in one test.

A light training mostly raises the tokens that it has met. Decoys are full of tokens that it met in other people's
rows, and these hide the little that it took from hers. So each token is measured against what its use by others
explains. The fit does not know which answer is the true one, and so favours none.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from remnant.core.records import Floats, Ints
from remnant.verdict.stats.permutation import permutation_p

# One more use says less of a token that is used often.
_DISCOUNT = 0.25
_RIDGE = 0.1


class Tokens(NamedTuple):
    """Those of a value and its decoys in one context. `answer` is 0 for the value's own, and `place` counts in that.

    `uses` says how often other people's records have the token, and `form` whether it is, say, three digits.
    """

    answer: Ints
    place: Ints
    logprobs: Floats
    uses: Ints
    form: Ints


def leads(contexts: Sequence[Tokens], answers: int) -> Floats:
    """By answer, in standard deviations, how much likelier its tokens are than such tokens usually are."""
    total = np.zeros(answers)
    for each in contexts:
        groups = [column[:, None] == np.unique(column) for column in (each.form, each.place)]
        known = np.column_stack([np.log1p(each.uses), each.uses == 0, *groups])
        known, logprobs = known - known.mean(0), each.logprobs - each.logprobs.mean()
        fit = np.linalg.solve(known.T @ known + _RIDGE * np.eye(known.shape[1]), known.T @ logprobs)
        total += np.bincount(each.answer, (logprobs - known @ fit) / (1 + each.uses) ** _DISCOUNT, answers)
    # Rounding keeps equal answers tied.
    return np.round((total - total.mean()) / max(total.std(), 1e-3), 4)


def p_together(values: Sequence[Floats]) -> float:
    """The chance of so high a sum of leads, if any answer could as well have been the true one, which comes first."""
    table = np.array(values).T
    return permutation_p(table[0], table[1:])
