"""Reading back one of remnant's own JSON files, whose version must be one that this release knows."""

from pathlib import Path
from typing import TypeVar

from pydantic import BaseModel, ValidationError

from remnant.core.errors import InputError
from remnant.core.messages import as_ours
from remnant.core.text import read_json

R = TypeVar("R", bound=BaseModel)


def read_versioned(file: Path, kind: type[R], field: str, newest: int, command: str) -> R:
    data = read_json(file)
    version = data.get(field) if isinstance(data, dict) else None
    if not isinstance(version, int):
        raise InputError("{} is not a result of `remnant {}`. Give the folder that it wrote.", file, as_ours(command))
    if version > newest:
        raise InputError(
            "{} was written by a newer remnant ({} {}). Upgrade.", file, as_ours(field.replace("_", " ")), version
        )
    try:
        return kind.model_validate(data)
    except ValidationError as error:
        problem = error.errors()[0]
        place = ".".join(map(str, problem["loc"]))
        raise InputError(
            "{} is damaged at '{}' ({}). Run `remnant {}` again.", file, place, problem["msg"], as_ours(command)
        ) from error
