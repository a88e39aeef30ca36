"""Audit claims that a model has forgotten data. The public API is `__all__`; the rest may change.

Each name is imported when it is first used, so that a command pays only for what it needs.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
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
    from remnant.privacy.erasing.readmitting import readmit
    from remnant.privacy.judging.command import Rulings, judge
    from remnant.privacy.scan.command import scan
    from remnant.privacy.splitting.command import split
    from remnant.privacy.verification import Verification, verify
    from remnant.privacy.watching.command import Watched, watch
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

    __version__: str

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
    "Watched",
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
    "readmit",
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
    "watch",
]
_MODULES = {
    ".core.errors": ("InputError", "RemnantError", "RunError"),
    ".core.keys": ("public_key",),
    ".core.results.audit": ("Result",),
    ".core.results.comparison": ("Comparison",),
    ".core.results.evaluation": ("Evaluation",),
    ".core.results.scan": ("Scan",),
    ".core.results.study": ("Study",),
    ".core.results.validation": ("Validation",),
    ".core.store": ("StoreStatus", "purge_store", "store_status"),
    ".privacy.audit.command": ("audit",),
    ".privacy.drafting.command": ("draft",),
    ".privacy.erasing.closing": ("Closing", "close"),
    ".privacy.erasing.readmitting": ("readmit",),
    ".privacy.erasing.command": ("erase",),
    ".privacy.erasing.gate": ("gate",),
    ".privacy.judging.command": ("Rulings", "judge"),
    ".privacy.scan.command": ("scan",),
    ".privacy.splitting.command": ("split",),
    ".privacy.verification": ("Verification", "verify"),
    ".privacy.watching.command": ("Watched", "watch"),
    ".reporting.audit": ("load_result",),
    ".reporting.command": ("report",),
    ".reporting.evaluation": ("load_evaluation",),
    ".reporting.scan": ("load_scan",),
    ".research.benchmarks.command": ("eval",),
    ".research.demo.command": ("demo",),
    ".research.experiments.compare": ("compare",),
    ".research.experiments.robustness": ("robustness",),
    ".research.experiments.sweep": ("sweep",),
    ".research.studies.command": ("study",),
    ".research.validation.command": ("validate",),
    ".training.command": ("train",),
    ".training.unlearning.calibration": ("Calibration", "calibrate"),
    ".training.unlearning.command": ("unlearn",),
    ".training.unlearning.tokens": ("Tokens",),
}


def __getattr__(name: str) -> Any:
    if name == "__version__":
        return import_module("importlib.metadata").version("remnant")
    for module, names in _MODULES.items():
        if name in names:
            return getattr(import_module(module, __name__), "evaluate" if name == "eval" else name)
    raise AttributeError(f"module 'remnant' has no attribute '{name}'")


def __dir__() -> list[str]:
    return [*globals(), *__all__]
