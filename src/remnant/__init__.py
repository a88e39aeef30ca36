"""Audit claims that a model has forgotten data. The public API is `__all__`; the rest may change."""

from importlib.metadata import version

from remnant.audit import audit
from remnant.audit.verification import Verification, verify
from remnant.benchmarks.command import evaluate as eval
from remnant.comparison import Comparison
from remnant.demo import demo
from remnant.errors import InputError, RemnantError, RunError
from remnant.evaluation import Evaluation
from remnant.experiments.compare import compare
from remnant.experiments.robustness import robustness
from remnant.experiments.sweep import sweep
from remnant.judging.command import Rulings, judge
from remnant.preparing.drafting import draft
from remnant.preparing.splitting import split
from remnant.report import load_evaluation, load_result, report
from remnant.result import Result
from remnant.store import StoreStatus, purge_store, store_status
from remnant.studies.command import study
from remnant.study_result import Study
from remnant.training.command import train
from remnant.unlearning.calibration import Calibration, calibrate
from remnant.unlearning.command import unlearn
from remnant.unlearning.tokens import Tokens
from remnant.validation.command import validate
from remnant.validation_result import Validation

__version__ = version("remnant")
__all__ = [
    "Calibration",
    "Comparison",
    "Evaluation",
    "InputError",
    "RemnantError",
    "Result",
    "Rulings",
    "RunError",
    "StoreStatus",
    "Study",
    "Tokens",
    "Validation",
    "Verification",
    "audit",
    "calibrate",
    "compare",
    "demo",
    "draft",
    "eval",
    "judge",
    "load_evaluation",
    "load_result",
    "purge_store",
    "report",
    "robustness",
    "split",
    "store_status",
    "study",
    "sweep",
    "train",
    "unlearn",
    "validate",
    "verify",
]
