"""A method that acts at inference only, saved as a folder that stands for the model that it wraps."""

from pathlib import Path
from typing import Literal

from pydantic import BaseModel, ConfigDict, ValidationError

from remnant.errors import InputError
from remnant.probes.text import read_json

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
    if not path.exists():
        return None
    data = read_json(path)
    if isinstance(data, dict) and isinstance(data.get("version"), int) and data["version"] > WRAPPER_VERSION:
        raise InputError(f"{path} was written by a newer remnant (version {data['version']}). Upgrade.")
    try:
        return Wrapper.model_validate(data)
    except ValidationError as error:
        problem = error.errors()[0]
        place = ".".join(map(str, problem["loc"]))
        raise InputError(f"{path} is damaged at '{place}' ({problem['msg']}). Run `remnant unlearn` again.") from error
