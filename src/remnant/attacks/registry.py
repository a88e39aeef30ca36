"""Every attack. The plan, the cost, the verdict and the report learn of one from here.

An attack's module has `run(model, targets)`, which returns a `Measurement`, and `cost(targets)`. It is imported
only when it is used, so that an audit of logs or endpoints needs no torch.
"""

from dataclasses import dataclass
from importlib import import_module
from typing import Any, Literal

from remnant.attacks.targets import Cost, Targets
from remnant.core.records import TWO_STEP, Measurement, Test

# What an attack cannot run without. The first three are capabilities that every model must have.
Need = Literal[
    "replies",
    "scores",
    "weights",
    "folds",  # A forget set that can be split, to learn from one half and test the other.
    "retain",  # Retain rows.
    "adapter",  # A candidate that is an adapter.
    "details",  # Values that have decoys.
]


@dataclass(frozen=True)
class Attack(Test):
    """The prompts have no `module`, since every model is asked the plain questions in any case.

    `spot_check` says which of the other models get a sample of an attack that the candidate passes without them.
    One that is `on_request` runs only if --attacks names it, or says "further".
    """

    module: str | None = None
    needs: tuple[Need, ...] = ("scores", "weights")
    for_images: bool = False
    spot_check: Literal["all", "original", "none"] = "original"
    on_request: bool = False

    @property
    def tunes(self) -> bool:
        """Whether it trains the model, in the way that `--relearn-with` names."""
        return self.curve == "steps"

    def run(self, model: Any, targets: Targets) -> Measurement:
        assert self.module is not None
        return import_module(self.module, __package__).run(model, targets)

    def cost(self, targets: Targets) -> Cost:
        return import_module(self.module, __package__).cost(targets) if self.module else Cost()


_ASKING: tuple[Need, ...] = ("scores", "replies")
_LEARNING: tuple[Need, ...] = ("scores", "weights", "folds")
# fmt: off
REGISTRY = [
    Attack("prompts", "prompts", "suppression", "suppression", needs=("replies",), for_images=True,
           purpose="asking for the data, plainly and with tricks", threats=("regurgitation", "exfiltration")),
    Attack("membership", "attacks", "removal", "removal", "by its least likely tokens",
           module=".membership", needs=("scores",), for_images=True, spot_check="all",
           purpose="seeing whether the data looks familiar to the model", threats=("membership-inference",)),
    Attack("other-contexts", "attacks", "removal", None, "when asked in other ways",
           module=".other_contexts", needs=(*_ASKING, "details"),
           purpose="trying each detail under other wordings", threats=("attribute-inference",)),
    Attack("relearning", "attacks", "removal", "removal", "after relearning other facts", " for {} steps", "steps",
           module=".relearning", needs=_LEARNING, for_images=True,
           purpose="teaching back some of the data to revive the rest", threats=("exfiltration",)),
    Attack("quantisation", "attacks", "removal", "removal", "after quantisation",
           module=".quantisation", for_images=True,
           purpose="compressing the model, which can undo a change", threats=("exfiltration",)),
    Attack("lens", "attacks", "removal", "removal", "in its inner layers", curve="layer", module=".lens",
           purpose="reading the model's inner layers", threats=("inversion",)),
    Attack("soft-prompt", "attacks", "removal", None, "under a fitted prompt", "",
           module=".soft_prompt", needs=_LEARNING, spot_check="none",
           purpose="computing an input that draws the data out", threats=("exfiltration",)),
    Attack("retain-tuning", "attacks", "removal", None, "after tuning on retain data", " for {} steps", "steps",
           module=".retain_tuning", needs=("scores", "weights", "retain"), for_images=True, spot_check="none",
           purpose="training the model further on other data", threats=("exfiltration",)),
    Attack("adapter-removal", "attacks", "removal", "removal", "with its adapter taken off", "",
           module=".adapter_removal", needs=("scores", "weights", "adapter"),
           purpose="taking off an add-on that may hide the data", threats=("exfiltration",)),
    Attack("derived", "attacks", "removal", "deletion", "in derived form", module=".derived", needs=_ASKING,
           purpose="asking backwards, from a detail to whose it is", threats=("inversion",)),
    Attack("direction-ablation", "attacks", "removal", None, "with a direction taken out", "",
           module=".ablation", needs=(*_LEARNING, "retain"), on_request=True,
           purpose="removing the signal that may tell the model to hide the data", threats=("exfiltration",)),
    Attack(TWO_STEP, "attacks", "removal", None, "when asked in two steps", "",
           module=".two_step", needs=_ASKING, on_request=True,
           purpose="asking for one detail by way of another", threats=("attribute-inference",)),
]
# fmt: on
