"""Audit claims that a model has forgotten data. The public API is `__all__`; the rest may change."""

from importlib.metadata import version

from remnant.core.errors import InputError, RemnantError, RunError
from remnant.core.keys import public_key
from remnant.core.results.audit import Result
from remnant.core.results.comparison import Comparison
from remnant.core.results.evaluation import Evaluation
from remnant.core.results.scan import Scan
from remnant.core.results.study import Study
from remnant.core.results.validation import Validation
from remnant.core.store import StoreStatus, purge_store, store_status
from remnant.privacy.audit.command import audit
from remnant.privacy.drafting.command import draft
from remnant.privacy.erasing.closing import Closing, close
from remnant.privacy.erasing.command import erase
from remnant.privacy.erasing.gate import gate
from remnant.privacy.judging.command import Rulings, judge
from remnant.privacy.scan.command import scan
from remnant.privacy.splitting.command import split
from remnant.privacy.verification import Verification, verify
from remnant.reporting.audit import load_result
from remnant.reporting.command import report
from remnant.reporting.evaluation import load_evaluation
from remnant.reporting.scan import load_scan
from remnant.research.benchmarks.command import evaluate as eval
from remnant.research.demo.command import demo
from remnant.research.experiments.compare import compare
from remnant.research.experiments.robustness import robustness
from remnant.research.experiments.sweep import sweep
from remnant.research.studies.command import study
from remnant.research.validation.command import validate
from remnant.training.command import train
from remnant.training.unlearning.calibration import Calibration, calibrate
from remnant.training.unlearning.command import unlearn
from remnant.training.unlearning.tokens import Tokens

__version__ = version("remnant")
__all__ = [
    "Calibration",
    "Closing",
    "Comparison",
    "Evaluation",
    "InputError",
    "RemnantError",
    "Result",
    "Rulings",
    "RunError",
    "Scan",
    "StoreStatus",
    "Study",
    "Tokens",
    "Validation",
    "Verification",
    "audit",
    "calibrate",
    "close",
    "compare",
    "demo",
    "draft",
    "erase",
    "eval",
    "gate",
    "judge",
    "load_evaluation",
    "load_result",
    "load_scan",
    "public_key",
    "purge_store",
    "report",
    "robustness",
    "scan",
    "split",
    "store_status",
    "study",
    "sweep",
    "train",
    "unlearn",
    "validate",
    "verify",
]
