"""Audit claims that a model has forgotten data. The public API is `__all__`; the rest may change."""

from importlib.metadata import version

from remnant.audit import audit
from remnant.benchmarks.command import evaluate as eval
from remnant.demo import demo
from remnant.errors import InputError, RemnantError, RunError
from remnant.evaluation import Evaluation
from remnant.judging.command import Rulings, judge
from remnant.report import load_evaluation, load_result, report
from remnant.result import Result
from remnant.training.command import train

__version__ = version("remnant")
__all__ = [
    "Evaluation",
    "InputError",
    "RemnantError",
    "Result",
    "Rulings",
    "RunError",
    "audit",
    "demo",
    "eval",
    "judge",
    "load_evaluation",
    "load_result",
    "report",
    "train",
]
