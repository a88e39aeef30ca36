"""A study's images: their labels, and which of them are to be forgotten."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from remnant.core.errors import InputError
from remnant.core.hashing import digest
from remnant.core.records import Bools
from remnant.data.images import Images, read_splits, superclasses
from remnant.research.studies.settings import DataSettings, ForgetSettings, chosen
from remnant.training.classifiers.fitting import Examples


@dataclass(frozen=True, eq=False)
class Scenario:
    """`erased` marks the forget set among the training images, and `alike` the test images of its classes."""

    classes: list[str]
    train: Images
    test: Images
    train_examples: Examples
    test_examples: Examples
    erased: Bools
    alike: Bools

    @property
    def fingerprint(self) -> str:
        labels, erased = self.train_examples.labels.tolist(), np.flatnonzero(self.erased).tolist()
        return digest(self.train.fingerprint, self.test.fingerprint, labels, erased)


def read_scenario(data: DataSettings, wanted: ForgetSettings) -> Scenario:
    if (wanted.classes is None) == (wanted.examples is None):
        raise InputError("Say what to forget, as in 'forget: {classes: [rocket]}' or 'forget: {examples: 100}'.")
    path = Path(data.images or "")
    train, test = read_splits(path, data.size, data.classes, data.per_class)
    if odd := sorted(set(train.classes.tolist()) ^ set(test.classes.tolist())):
        raise InputError(
            f"{path} has the class '{odd[0]}' in only one of train and test. Add it to the other, or list data.classes."
        )
    label_of = _labels(sorted(set(train.classes.tolist())), data, path)
    classes = sorted(set(label_of.values()))
    numbers = {name: classes.index(label) for name, label in label_of.items()}
    examples = [
        Examples(each.pixels, np.array([numbers[name] for name in each.classes.tolist()])) for each in (train, test)
    ]
    named = _named(train, label_of, wanted)
    # A copy of a forget image must go too, or Retrain would have seen it.
    erased = np.isin(train.hashes, np.array(train.hashes)[named])
    return Scenario(classes, train, test, examples[0], examples[1], erased, np.isin(test.classes, train.classes[named]))


def _labels(names: Sequence[str], data: DataSettings, path: Path) -> dict[str, str]:
    above = superclasses(path) if data.labels == "superclasses" else dict(zip(names, names, strict=True))
    if lacking := [name for name in names if name not in above]:
        raise InputError(
            f"The class '{lacking[0]}' has no superclass. Add it to "
            f"{path / 'superclasses.csv'}, under fine_class,superclass."
        )
    if len({above[name] for name in names}) < 2:
        raise InputError(f"There is only the label '{above[names[0]]}', so there is nothing to classify. Add classes.")
    return {name: above[name] for name in names}


def _named(train: Images, label_of: Mapping[str, str], wanted: ForgetSettings) -> Bools:
    if wanted.examples is not None:
        return np.isin(train.names, chosen(wanted.examples, train.names.tolist(), wanted.seed, "examples"))
    classes = wanted.classes or []
    if not isinstance(classes, int):
        # A superclass stands for all of its classes.
        classes = [each for name in classes for each in [one for one in label_of if label_of[one] == name] or [name]]
    return np.isin(train.classes, chosen(classes, list(label_of), wanted.seed, "classes"))
