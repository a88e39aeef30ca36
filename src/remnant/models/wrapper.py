"""A method that acts at inference only, saved as a folder that stands for the model that it wraps."""

from pathlib import Path
from typing import Literal

from pydantic import BaseModel, ConfigDict

from remnant.probes.versioned import read_versioned

WRAPPER_FILE = "remnant-wrapper.json"
WRAPPER_VERSION = 1


class Wrapper(BaseModel):
    """`instruction` goes before every prompt. `steering` holds a vector to add to the output of some blocks."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    version: int = WRAPPER_VERSION
    method: Literal["icu", "repe"]
    model: str
    instruction: str | None = None
    steering: dict[int, list[float]] = {}


def read_wrapper(folder: Path) -> Wrapper | None:
    path = folder / WRAPPER_FILE
    return read_versioned(path, Wrapper, "version", WRAPPER_VERSION, "unlearn") if path.exists() else None
