"""What the two controls for details share: they test each detail, then each subject, then the whole set."""

from collections.abc import Callable

import numpy as np

from remnant.core.records import Bools, DetailLayout, Floats
from remnant.verdict.rule import Effect, named_by, rule
from remnant.verdict.wording import field_name

# A p-value this small is worth reporting as an effect. For a rank, it is a place in the top twentieth.
HIGH = 0.05
# Single details get half of a test's alpha.
DETAIL_COMPARISONS = 2

# Takes a mask of the details that are still to be tested.
PooledTest = Callable[[Bools], list[Effect]]


class DetailControl:
    def __init__(self, subjects: tuple[str, ...], details: DetailLayout) -> None:
        self.subjects, self.details = subjects, details
        # Subjects and the whole set get a quarter of the alpha each. A lone subject is the set, and gets both.
        self.pooled_comparisons = 4 if len(subjects) > 1 else 2

    def _step_down(
        self, of_details: list[Effect], of_subjects: PooledTest, of_set: PooledTest, alpha: float, comparisons: float
    ) -> list[Effect]:
        """Each step leaves out what has already refuted. Otherwise one kept phone number would also count against
        its owner's other details, and one leaking person against everyone else."""
        effects = [each.among(comparisons) for each in of_details]
        left = np.ones(len(self.details.chance), dtype=bool)
        left[[detail for each in effects if rule(each, alpha) == "refutes" for detail in each.details]] = False
        by_subject = [each.among(comparisons) for each in of_subjects(left)]
        named = named_by(by_subject, alpha)
        left &= np.array([name not in named for name in self.subjects])[self.details.subject]
        return effects + by_subject + [each.among(comparisons) for each in of_set(left)]

    def _subject_totals(self, by_detail: np.ndarray) -> Floats:
        return np.bincount(self.details.subject, by_detail, len(self.subjects)).astype(float)

    def _owner(self, detail: int) -> str:
        return self.subjects[self.details.subject[detail]]

    def _describe(self, detail: int) -> str:
        return f"the {field_name(self.details.field[detail], self.details.kind[detail])} of {self._owner(detail)}"
