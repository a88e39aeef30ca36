"""What a command notices about its inputs. Each note is shown at once, and kept for the result."""

from dataclasses import dataclass, field

from remnant.core import progress
from remnant.core.records import Obstacle
from remnant.core.results.audit import Reason


@dataclass
class Notes:
    warnings: list[Reason] = field(default_factory=list)
    obstacles: list[Obstacle] = field(default_factory=list)

    def warn(self, code: str, message: str) -> None:
        if (warning := Reason(code=code, message=message)) not in self.warnings:
            progress.note(f"Warning: {message}")
            self.warnings.append(warning)

    def block(self, code: str, message: str, remedy: str) -> None:
        """A warning that also keeps the claim from being supported."""
        self.warn(code, message)
        self.obstacles.append(Obstacle(code, message, remedy))
