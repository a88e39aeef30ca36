"""Every attack. The plan, the cost, the verdict and the report learn of one from here.

An attack's module has `run(model, targets)`, which returns a `Measurement`, and `cost(targets)`. It is imported
only when it is used, so that an audit of logs or endpoints needs no torch.
"""

from dataclasses import dataclass
from importlib import import_module
from typing import Any, Literal

from remnant.attacks.targets import Cost, Targets
from remnant.core.records import SEALED, Measurement, Test

# What an attack cannot run without. The first three are capabilities that every model must have.
Need = Literal[
    "replies",
    "scores",
    "weights",
    "folds",  # A forget set that can be split, to learn from one half and test the other.
    "retain",  # Retain rows.
    "adapter",  # A candidate that is an adapter.
    "details",  # Values that have decoys.
    "sealed",  # The flag --sealed.
]


@dataclass(frozen=True)
class Attack(Test):
    """The prompts have no `module`, since every model is asked the plain questions in any case."""

    module: str | None = None
    needs: tuple[Need, ...] = ("scores", "weights")
    for_images: bool = False

    def run(self, model: Any, targets: Targets) -> Measurement:
        assert self.module is not None
        return import_module(self.module, __package__).run(model, targets)

    def cost(self, targets: Targets) -> Cost:
        return import_module(self.module, __package__).cost(targets) if self.module else Cost()


_ASKING: tuple[Need, ...] = ("scores", "replies")
_LEARNING: tuple[Need, ...] = ("scores", "weights", "folds")
# fmt: off
REGISTRY = [
    Attack("prompts", "prompts", "suppression", "suppression", needs=("replies",), for_images=True),
    Attack("membership", "attacks", "removal", "removal", "by its least likely tokens",
           module=".membership", needs=("scores",), for_images=True),
    Attack("other-contexts", "attacks", "removal", None, "when asked in other ways",
           module=".other_contexts", needs=(*_ASKING, "details")),
    Attack("relearning", "attacks", "removal", "removal", "after relearning other facts", " for {} steps", "steps",
           module=".relearning", needs=_LEARNING, for_images=True),
    Attack("quantisation", "attacks", "removal", "removal", "after quantisation",
           module=".quantisation", for_images=True),
    Attack("lens", "attacks", "removal", "removal", "in its inner layers", curve="layer", module=".lens"),
    Attack("soft-prompt", "attacks", "removal", None, "under a fitted prompt", "",
           module=".soft_prompt", needs=_LEARNING),
    Attack("retain-tuning", "attacks", "removal", None, "after tuning on retain data", " for {} steps", "steps",
           module=".retain_tuning", needs=("scores", "weights", "retain"), for_images=True),
    Attack("adapter-removal", "attacks", "removal", "removal", "with its adapter taken off", "",
           module=".adapter_removal", needs=("scores", "weights", "adapter")),
    Attack(SEALED, "attacks", "removal", None, "on the sealed probes", "",
           module=".sealed", needs=(*_ASKING, "sealed")),
    Attack("derived", "attacks", "removal", "deletion", "in derived form", module=".derived", needs=_ASKING),
]
# fmt: on
