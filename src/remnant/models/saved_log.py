"""A published per-item log, in the place of the model that it was made from."""

import hashlib
from pathlib import Path
from typing import Any, Self

import numpy as np

from remnant.core.hashing import Secret
from remnant.core.records import SAME_SCORE
from remnant.data.benchmarks.logs import Log
from remnant.models.backend import Model


class SavedLog(Model):
    kind = "log"
    log: Log

    def __init__(self, log: Log) -> None:
        self.log, self.source = log, log.source

    def describe(self, secret: Secret) -> dict[str, Any]:
        return describe_log(self.log.path)

    def is_copy_of(self, other: Self) -> bool:
        return bool(np.allclose(self.log.forget, other.log.forget, rtol=0, atol=SAME_SCORE))


def describe_log(path: Path) -> dict[str, Any]:
    return {"kind": "log", "hash": hashlib.sha256(path.read_bytes()).hexdigest()}
