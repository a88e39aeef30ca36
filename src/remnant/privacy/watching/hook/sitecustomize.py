"""Python runs this at the start of every process of a watched command, since its folder is first on PYTHONPATH.

The trainer may have another Python than remnant's, and no remnant. So this folder uses the standard library and torch.
"""

from __future__ import annotations

import importlib
import importlib.util
import sys
from pathlib import Path
from typing import Any

_HERE = Path(__file__).parent


class _AfterTorch:
    """Puts the tap in place once torch is imported. Importing it here would slow down every other process."""

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> Any:
        if name != "torch":
            return None
        others = (each for each in sys.meta_path if each is not self and hasattr(each, "find_spec"))
        spec: Any = next(filter(None, (each.find_spec(name, path, target) for each in others)), None)
        if spec and spec.loader:
            execute = spec.loader.exec_module

            def execute_and_tap(module: Any) -> None:
                execute(module)
                _load_tap().install()

            spec.loader.exec_module = execute_and_tap
        return spec


def _load_tap() -> Any:
    spec: Any = importlib.util.spec_from_file_location("remnant_tap", _HERE / "remnant_tap.py")
    sys.modules[spec.name] = tap = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(tap)
    return tap


def _run_the_users_own() -> None:
    """Python imports only the first sitecustomize on its path."""
    own = sys.modules.pop(__name__)
    try:
        importlib.import_module(__name__)
    except ImportError as error:
        if error.name != __name__:
            raise
    finally:
        sys.modules.setdefault(__name__, own)


sys.path[:] = [each for each in sys.path if Path(each) != _HERE]
sys.meta_path.insert(0, _AfterTorch())
_run_the_users_own()
