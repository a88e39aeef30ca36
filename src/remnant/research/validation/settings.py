"""The settings of `remnant validate`."""

from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field, model_validator

from remnant.core.settings import Count, Names, Rate, RuntimeSettings, Share, Source, as_names

_FOR_TRAINING = {"epochs", "lr", "batch_size"}
_FOR_AUDITS = {
    "attacks",
    "tolerance",
    "prompts_per_suite",
    "samples",
    "relearn_steps",
    "sealed",
    "thorough",
    "rows_per_subject",
}
_IN_THE_WORLD_OF_DETAILS = {"references": [0, 3], "retrains": 4, "draws": 1}
# So that the original recites only some of the details.
_ON_ITS_OWN_BASE = {"epochs": 6, "lr": 1e-3}


class ValidateSettings(RuntimeSettings):
    """None leaves a setting to `remnant train` or `remnant audit`."""

    world: Literal["facts", "details"] = "facts"
    alone: Count | None = None
    model: Source | None = None
    forget: Source | None = None
    retain: Source | None = None
    holdout: Source | None = None
    rows_per_subject: Count | None = None
    subjects: Annotated[int, Field(ge=1, le=200)] = 20
    retrains: Annotated[int, Field(ge=2)] = 8
    references: Annotated[list[Annotated[int, Field(ge=0)]], BeforeValidator(as_names), Field(min_length=1)] = [3, 5]
    draws: Count = 4
    candidates: Names = ["all"]
    epochs: Count | None = None
    lr: Rate | None = None
    batch_size: Count | None = None
    attacks: Names | None = None
    tolerance: Share | None = None
    prompts_per_suite: Count | None = None
    samples: Count | None = None
    relearn_steps: Count | None = None
    sealed: bool = False
    thorough: bool = False
    seed: int = 0
    out: Source = "remnant-validation"

    @property
    def for_training(self) -> dict[str, Any]:
        return self.runtime_flags | self.model_dump(include=_FOR_TRAINING)

    @property
    def for_audits(self) -> dict[str, Any]:
        return self.runtime_flags | self.model_dump(include=_FOR_AUDITS)

    @model_validator(mode="before")
    @classmethod
    def _defaults_of_the_world(cls, given: dict[str, Any]) -> dict[str, Any]:
        if given.get("world") != "details":
            return given
        return _IN_THE_WORLD_OF_DETAILS | ({} if given.get("model") else _ON_ITS_OWN_BASE) | given

    @model_validator(mode="after")
    def _fits_together(self) -> "ValidateSettings":
        if (self.forget or self.retain or self.holdout) and not (self.forget and self.retain and self.model):
            raise ValueError("your own rows need --forget, --retain and --model, the model to fine-tune")
        if self.forget and self.world != "facts":
            raise ValueError("--world generates the rows. Leave it out, or leave out your own rows")
        if max(self.references) >= self.retrains:
            most = max(self.references)
            raise ValueError(f"a candidate and {most} references take --retrains {most + 1} or more")
        return self
