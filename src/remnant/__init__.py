"""Audit claims that a model has forgotten data. The public API is `__all__`; the rest may change."""

from importlib.metadata import version

from remnant.audit import audit
from remnant.demo import demo
from remnant.errors import InputError, RemnantError, RunError
from remnant.judging.command import Rulings, judge
from remnant.report import load_result, report
from remnant.result import Result
from remnant.training.command import train

__version__ = version("remnant")
__all__ = [
    "InputError",
    "RemnantError",
    "Result",
    "Rulings",
    "RunError",
    "audit",
    "demo",
    "judge",
    "load_result",
    "report",
    "train",
]
