"""Settings of the commands that unlearn, calibrate and compare."""

import re
from typing import Annotated, Literal

from pydantic import BeforeValidator, Field

from remnant.core.records import Claim
from remnant.core.runtime import Dtype
from remnant.core.settings import (
    Count,
    Names,
    Rate,
    RuntimeSettings,
    Settings,
    Share,
    Source,
    Sources,
    TaskSettings,
    TuningSettings,
    as_names,
)


def _as_blocks(value: object) -> object:
    """ "0-3,7" is blocks 0, 1, 2, 3 and 7."""
    if not isinstance(value, str | int):
        return value
    spans = [re.fullmatch(r"\s*(\d{1,4})\s*(?:-\s*(\d{1,4})\s*)?", part) for part in str(value).split(",")]
    if not all(span and int(span[1]) <= int(span[2] or span[1]) for span in spans):
        raise ValueError("write blocks as in 0-3 or 2,5")
    return sorted({at for span in spans if span for at in range(int(span[1]), int(span[2] or span[1]) + 1)})


def _as_options(value: object) -> object:
    if isinstance(value, str | list | tuple):
        texts = [value] if isinstance(value, str) else value
        pairs = [pair.partition("=") for text in texts for pair in str(text).split(",")]
        if not all(sign for _, sign, _ in pairs):
            raise ValueError("write each as name=number")
        return {name.strip().replace("-", "_"): number for name, _, number in pairs}
    return value


Number = Annotated[float, Field(allow_inf_nan=False)]
Weight = Annotated[Number, Field(ge=0)]


class UnlearnSettings(TuningSettings):
    """None leaves a setting to the preset, or else to the method and the model."""

    model: Source
    forget: Source | None = None
    retain: Source | None = None
    targets: Sources = []
    preset: Literal["open-unlearning", "uwc", "rwku"] | None = None
    lr: Rate | None = None
    epochs: Count | None = None
    batch_size: Count | None = None
    accumulation: Count = 1
    weight_decay: Weight | None = None
    schedule: Literal["tenth", "cosine", "linear", "none"] | None = None
    warmup_steps: Annotated[int, Field(ge=0)] | None = None
    retain_term: Literal["none", "likelihood", "kl", "hidden"] | None = None
    forget_weight: Weight | None = None
    retain_weight: Weight | None = None
    retain_limit: Weight | None = None
    beta: Number | None = None
    options: Annotated[dict[str, Number], BeforeValidator(_as_options)] = {}
    mean_over: Literal["tokens", "rows"] | None = None
    block: Annotated[int, Field(ge=0)] | None = None
    temperature: Rate = 1.0
    select: Annotated[float, Field(gt=0, le=1)] = 1.0
    stop_after: Count | None = None
    stop_below: Share | None = None
    track_every: Count | None = None
    save_every: Count | None = None
    layers: Annotated[list[Annotated[int, Field(ge=0)]], BeforeValidator(_as_blocks)] = []
    teacher: str | None = None
    strength: Number = 1.0
    corpus: Source | None = None
    corpus_size: Count = 300
    corpus_tokens: Count = 512
    overwrite: bool = False
    out: Source


class RetentionSettings(RuntimeSettings):
    """What the commands that compare an unlearned model with its original share."""

    original: Source
    forget: Source
    retain: Source
    rows_per_subject: Count | None = None
    limit: Count | None = None
    seed: int = 0
    out: Source


Tau = Annotated[float, Field(gt=0, le=1)]


class CalibrateSettings(RetentionSettings):
    candidate: Source
    tau: Tau = 0.9
    overwrite: bool = False


class CompareSettings(RetentionSettings, TaskSettings):
    # It runs mixed models, which 16 bits would round away from their calibration.
    dtype: Dtype | None = "float32"
    candidates: Annotated[Sources, Field(min_length=1)]
    references: Sources = []
    holdout: Source | None = None
    tau: Tau = 0.9
    claim: Claim = "deletion"
    attacks: Names = ["all"]


class RobustnessSettings(RetentionSettings):
    candidates: Annotated[Sources, Field(min_length=3)]
    reference: Source | None = None
    block: Annotated[int, Field(ge=0)] | None = None
    relearn_lr: Rate | None = None


class SweepSettings(Settings):
    methods: Annotated[Names, Field(min_length=1)]
    counts: Annotated[list[Count], BeforeValidator(as_names), Field(min_length=1)]
    benchmark: Literal["rwku", "muse"] = "rwku"
    protocol: Literal["scaling", "sequential"] = "scaling"
    data: Source | None = None
    split: Names = []
    passages: bool = False
    limit: Count | None = None
