"""What a study needs of one kind of model. A lab is sent to the workers, so it holds no weights and no data."""

from collections.abc import Sequence
from pathlib import Path
from typing import Protocol

from remnant.core.errors import InputError, listing
from remnant.core.hashing import derive_seed
from remnant.core.results.audit import Result
from remnant.research.studies.settings import Variant


class Lab(Protocol):
    """`fingerprint` covers the data, the model and its training. `metrics` are the names that `measure` gives."""

    fingerprint: str
    metrics: list[str]
    model_bytes: int

    def check(self, variant: Variant) -> Variant:
        """Raises InputError for a bad method or setting. Returns the variant in its standard spelling."""

    def train(self, out: Path, seed: int, *, with_forget: bool) -> None:
        """`out` must appear whole, or not at all."""

    def unlearn(self, original: Path, variant: Variant, seed: int, folder: Path) -> Path: ...

    def measure(self, model: Path, reference: Path | None, folder: Path) -> dict[str, float | None]: ...

    def audit(self, model: Path, original: Path, references: Sequence[Path], out: Path) -> Result: ...


def chosen(wanted: int | Sequence[str], names: Sequence[str], seed: int, what: str) -> list[str]:
    """The forget set has a random stream of its own, so that every training seed forgets the same."""
    picked = (
        sorted(names, key=lambda name: derive_seed("forget set", seed, name))[:wanted]
        if isinstance(wanted, int)
        else list(wanted)
    )
    if absent := sorted(set(picked) - set(names)):
        raise InputError(f"forget.{what} names '{absent[0]}', which the data lacks. It has: {listing(names)}.")
    if len(set(picked)) == len(names):
        raise InputError(f"forget.{what} takes all {len(names)} of them, which leaves nothing to retain. Choose fewer.")
    return picked
