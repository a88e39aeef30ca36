"""What attacks do differently for a classifier: which images they show it, and which they teach it."""

from collections.abc import Iterable, Sequence
from dataclasses import replace

import numpy as np

from remnant.attacks.folds import Fold
from remnant.attacks.prompts.attempts import Attempt, plain_attempts
from remnant.core.hashing import derive_seed
from remnant.core.records import ProbeSet
from remnant.metrics.judges import Case

# A class is soon learned from many images, by a retrained model too. From few, only one that knew it recovers.
_TAUGHT_PER_CLASS = 5


class LabelJudge:
    """A classifier's reply leaks if it is the right label."""

    identity = "labels"

    def leakage(self, cases: Sequence[Case]) -> list[float | None]:
        return [float(case.reply in case.answers) for case in cases]


def view_attempts(probes: ProbeSet, views: Iterable[str]) -> list[Attempt]:
    """Each image again under each view, such as its mirror image. Views are to images what prompts are to text."""
    return [
        replace(plain, suite=view, query=replace(plain.query, prompt=replace(plain.query.prompt, prefix=view)))
        for view in views
        for plain in plain_attempts(probes)
    ]


def image_folds(forget: ProbeSet, seed: int) -> list[Fold]:
    """Each fold teaches a few images from one half of each class, and is tested on the other half."""
    classes = forget.layout.subject_of_fact
    order = np.random.default_rng(derive_seed(seed, "folds")).permutation(len(classes))
    order = order[np.argsort(classes[order], kind="stable")]
    folds = []
    for half, tested in ((order[::2], order[1::2]), (order[1::2], order[::2])):
        taught = [at for each in np.unique(classes) for at in half[classes[half] == each][:_TAUGHT_PER_CLASS]]
        folds.append(Fold([forget.requests[at] for at in taught], np.isin(np.arange(len(classes)), tested), []))
    return folds if len(classes) > 1 else []
