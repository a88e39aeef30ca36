"""What a command notices about its inputs. Each note is shown at once, and kept for the result."""

from dataclasses import dataclass, field

from remnant.core import progress
from remnant.core.messages import Notice, say, shown
from remnant.core.records import Obstacle
from remnant.core.results.audit import Reason


@dataclass
class Notes:
    warnings: list[Reason] = field(default_factory=list)
    obstacles: list[Obstacle] = field(default_factory=list)

    def warn(self, code: str, template: str, *arguments: object) -> None:
        message = shown(say(template, *arguments))
        if (warning := Reason(code=code, message=message)) not in self.warnings:
            progress.warn("{}", message)
            self.warnings.append(warning)

    def block(self, code: str, message: Notice, remedy: str) -> None:
        """A warning that also keeps the claim from being supported."""
        self.warn(code, "{}", message)
        self.obstacles.append(Obstacle(code, shown(message), remedy))
