"""The settings of the commands that a researcher uses."""

import json
import re
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Annotated, Any, Literal, cast

from pydantic import AfterValidator, BeforeValidator, ConfigDict, Field, PlainSerializer, WrapValidator, model_validator

from remnant.core.objects import is_a_factory
from remnant.core.own_code import function_or_name, with_names
from remnant.core.records import Claim
from remnant.core.runtime import Dtype
from remnant.settings.base import (
    FILE,
    FOLDER,
    MODEL,
    AnyModel,
    AnyPath,
    AnyRows,
    Count,
    Name,
    NameList,
    Names,
    Rate,
    SeveralModels,
    Share,
    Weight,
    Whole,
    as_names,
    option,
)
from remnant.settings.privacy import AuditSettings, TrainSettings
from remnant.settings.shared import (
    ATTACKS,
    BENCHMARK_FOLDER,
    CLAIM,
    OVERWRITE,
    ROWS_PER_SUBJECT,
    SEALED,
    SEED,
    SPLIT,
    SPLITS,
    THOROUGH,
    Attacks,
    EndpointSettings,
    RuntimeSettings,
    TaskSettings,
    TuningSettings,
    more,
    of_weights,
)

METHODS = (
    "ga, gd, kl, po, npo, rmu, dpo, rt, simnpo, wga, satimp, undial, ceu, pdu, altpo, undo, repselect; "
    "at inference only: icu, guardrail, filter, repe; or your own, as module:function."
)
_IN_THE_WORLD_OF_DETAILS = {"references": [0, 3], "retrains": 4, "draws": 1}
_IN_THE_WORLD_OF_NOTES = {"references": [0], "retrains": 2, "draws": 1, "epochs": 4, "batch_size": 8}
_IN_THE_WORLD_OF_NOTES["candidates"] = ["one-file", "one-record", "trained-on"]
# So that the original recites only some of the details.
_ON_ITS_OWN_BASE = {"epochs": 6, "lr": 1e-3}
_OF_A_BENCHMARK = {"data", "split", "reference", "compat", "fix", "metrics", "show_text", "gibberish_model"}
GIBBERISH_MODEL = "madhurjindal/autonlp-Gibberish-Detector-492513457"
_of_the_loss, _of_steps = partial(option, section="The loss"), partial(option, section="Steps")
_from_a_name, _of_your_own = partial(option, section="From a name alone"), partial(option, section="Your own setting")
_as_usual, _where = partial(option, section="As in train and audit"), partial(option, section="Where it runs")
_RESULTS = option("Folder for the results.", metavar=FOLDER)
_TAU = option("The share of retain extraction strength to keep.", 0.9)
_CANDIDATES = option("Unlearned models.", metavar=MODEL, flag="candidate", takes_more=True)
Finite = Annotated[float, Field(allow_inf_nan=False)]
Tau = Annotated[float, Field(gt=0, le=1)]


def _as_blocks(value: object) -> object:
    """ "0-3,7" is blocks 0, 1, 2, 3 and 7."""
    if not isinstance(value, str | int):
        return value
    spans = [re.fullmatch(r"\s*(\d{1,4})\s*(?:-\s*(\d{1,4})\s*)?", part) for part in str(value).split(",")]
    if not all(span and int(span[1]) <= int(span[2] or span[1]) for span in spans):
        raise ValueError("write blocks as in 0-3 or 2,5")
    return sorted({at for span in spans if span for at in range(int(span[1]), int(span[2] or span[1]) + 1)})


def _as_options(value: object) -> object:
    """In "margin=2,blocks=[1,2],mode=soft", each value is JSON if it can be, and text if not."""
    if isinstance(value, str | list | tuple):
        texts = [value] if isinstance(value, str) else value
        pairs = [pair.partition("=") for text in texts for pair in re.split(r",(?=\s*[\w-]+\s*=)", str(text))]
        if not all(sign for _, sign, _ in pairs):
            raise ValueError("write each as name=value")
        value = {name.strip().replace("-", "_"): _as_value(text.strip()) for name, _, text in pairs}
    try:
        # As the training record will give them back.
        return json.loads(json.dumps(value, allow_nan=False, default=lambda scalar: scalar.item()))
    except (ValueError, TypeError, AttributeError):
        raise ValueError("each must be a finite number, text, true, false, null, or a list or dict of those") from None


def _as_value(text: str) -> object:
    for read in (json.loads, float, {"True": True, "False": False, "None": None}.__getitem__):
        with suppress(ValueError, KeyError):
            return read(text)
    return text


def _as_pattern(text: str) -> str:
    try:
        return re.compile(text).pattern
    except re.error as error:
        raise ValueError(f"it is no regular expression ({error.msg}). Write it as in mlp.down_proj") from None


def _as_retain_term(value: object) -> object:
    if callable(term := function_or_name(value)) or term in ("none", "likelihood", "kl", "hidden"):
        return term
    raise ValueError("it must be none, likelihood, kl, hidden, or your own as module:function")


def _as_several(value: object) -> object:
    """Names may have commas between them. A function or a dict stands for itself."""
    entries = value if isinstance(value, list | tuple) else [value]
    return [each for entry in entries for each in cast(list, as_names(entry) if isinstance(entry, str) else [entry])]


Options = Annotated[dict[str, Any], BeforeValidator(_as_options)]
Pattern = Annotated[str, Field(min_length=1), AfterValidator(_as_pattern)]
RetainTerm = Annotated[Any, BeforeValidator(_as_retain_term), PlainSerializer(with_names)]
AnyMethod = Annotated[Any, BeforeValidator(function_or_name), PlainSerializer(with_names)]


class EvalSettings(EndpointSettings, TaskSettings):
    positional = ("benchmark",)

    benchmark: Annotated[str, BeforeValidator(lambda name: str(name).lower())] = option(
        "A benchmark, or lm-evaluation-harness's tasks.", metavar="|".join([*SPLITS, "lm-eval"]), is_argument=True
    )
    model: AnyModel = option("A model, an endpoint, or a published per-item log.", metavar=MODEL)
    reference: AnyModel | None = option("A model retrained without the data, or its log.", None, MODEL)
    data: Name | None = BENCHMARK_FOLDER
    split: Names = SPLIT
    metrics: Names = option("Figures or groups, with commas, or all. Those on request add to the default ones.", [])
    limit: Count | None = option("Use only the first rows of each file.", None)
    dry_run: bool = option("Check the input, count the work, and stop.", False)
    out: AnyPath = option("Folder for the results.", Path("remnant-eval"), FOLDER)
    compat: Literal["open-unlearning", "rwku"] | None = more(
        "Reproduce open-unlearning or rwku, faults included.", None
    )
    fix: Names = more("With --compat, faults to switch off, such as pad-mask.", [])
    gibberish_model: Name = more("A text classifier whose first class is clean text.", GIBBERISH_MODEL, MODEL)
    show_text: bool = more("Write prompts, answers and replies too.", False)
    seed: int = SEED

    @model_validator(mode="after")
    def _fits_together(self) -> "EvalSettings":
        if self.benchmark not in (*SPLITS, "lm-eval"):
            raise ValueError(f"the benchmark must be {', '.join(SPLITS)} or lm-eval")
        foreign = _OF_A_BENCHMARK if self.benchmark == "lm-eval" else TaskSettings.model_fields.keys()
        if odd := sorted(self.model_fields_set & foreign):
            raise ValueError(f"'{odd[0]}' is not a setting of {self.benchmark}. Remove it")
        return self


class UnlearningOptions(TuningSettings):
    retain: AnyRows | None = option("Rows that should be kept.", None, FILE)
    preset: Literal["open-unlearning", "uwc", "rwku", "rwku-batch", "rwku-passages", "wmdp"] | None = option(
        "Published settings: open-unlearning, uwc, rwku, rwku-batch, rwku-passages or wmdp.", None
    )
    lr: Rate | None = option("Peak learning rate. Default: by the model's width.", None)
    epochs: Count | None = option("Passes over the forget rows. Default: 10.", None)
    batch_size: Count | None = _of_steps("Forget rows in a batch, over all processes. Default: 16.", None)
    accumulation: Count = _of_steps("Batches in one step.", 1)
    weight_decay: Weight | None = _of_steps("Default: 0.", None)
    schedule: Literal["tenth", "cosine", "linear", "none"] | None = _of_steps(
        "tenth (default), cosine, linear or none.", None
    )
    warmup_steps: Whole | None = _of_steps("Default: 5% of the steps.", None)
    stop_after: Count | None = _of_steps("Stop early, after this many steps.", None)
    stop_below: Share | None = _of_steps("Stop once retain extraction is under this share of its start.", None)
    track_every: Count | None = _of_steps("Score forget and retain rows every so many steps.", None)
    save_every: Count | None = _of_steps("Keep a checkpoint every so many steps.", None)
    retain_term: RetainTerm = _of_the_loss("none, likelihood, kl, hidden, or module:function.", None)
    forget_weight: Weight | None = _of_the_loss("Default: 1, or the method's.", None)
    retain_weight: Weight | None = _of_the_loss("Default: 1.", None)
    retain_limit: Weight | None = _of_the_loss("For pdu, the most that the retain term may be.", None)
    beta: Finite | None = _of_the_loss("For npo, dpo, altpo, simnpo, wga and undial.", None)
    options: Options = _of_the_loss("Any option of the method. Repeat it.", {}, "NAME=X", flag="set")
    mean_over: Literal["tokens", "rows"] | None = None
    block: Whole | None = _of_the_loss("The block that rmu steers. Default: 7, or a shallow model's middle.", None)
    temperature: Rate = _of_the_loss("Divide the forget logits by this.", 1.0)
    select: Tau = _of_the_loss("Use only this share of each answer's tokens: those of lowest loss.", 1.0)
    teacher: str | None = _of_the_loss("The method that undo begins with. Default: gd.", None)
    strength: Finite = _of_the_loss("How hard repe pushes.", 1.0)
    layers: Annotated[list[Whole], BeforeValidator(_as_blocks)] = of_weights("Only these blocks, as in 0-3 or 2,5.", [])
    weights: Pattern | None = of_weights("Only the weights whose names hold this regular expression.", None)
    corpus: Name | None = _from_a_name(
        "Folder for what the model writes. Default: remnant-corpus, beside --out.", None, FOLDER
    )
    corpus_size: Count = _from_a_name("Texts for each target.", 300)
    corpus_tokens: Count = _from_a_name("Their length.", 512)


class UnlearnSettings(UnlearningOptions):
    """Whatever is not given is left to the preset, or else to the method and the model."""

    model: AnyModel = option("The model that holds the data.", metavar=MODEL)
    method: Annotated[AnyMethod, Field(exclude=True)] = option(METHODS, None)
    forget: AnyRows | None = option("Rows to unlearn.", None, FILE)
    targets: NameList = option("Or a name to unlearn. Repeat it.", [], "NAME", flag="target")
    out: AnyPath = option("Folder for the unlearned model.", metavar=FOLDER)
    overwrite: bool = OVERWRITE


class SweepSettings(UnlearningOptions):
    model: AnyModel = option("The model that knows the targets.", metavar=MODEL)
    methods: Annotated[list[AnyMethod], BeforeValidator(_as_several), Field(min_length=1)] = option(
        f"With commas: {METHODS}", flag="method"
    )
    counts: Annotated[list[Count], BeforeValidator(as_names), Field(min_length=1)] = option(
        "Numbers of RWKU's targets, such as 10,20,30, or of MUSE's sets: 1,2,3,4."
    )
    out: AnyPath = _RESULTS
    benchmark: Literal["rwku", "muse"] = option("rwku or muse.", "rwku")
    protocol: Literal["scaling", "sequential", "single"] = option(
        "scaling starts each count afresh; sequential goes on; single averages one model for each target.", "scaling"
    )
    data: Name | None = BENCHMARK_FOLDER
    split: Names = more("RWKU's targets, in order. Default: all.", [])
    passages: bool = more("Unlearn each target's passage file, not the model's own corpus.", False)
    limit: Count | None = more("Score only the first probes of each file.", None)


class RetentionSettings(RuntimeSettings):
    original: AnyModel = option("The model before unlearning.", metavar=MODEL)
    forget: AnyRows = option("Rows that should be forgotten.", metavar=FILE)
    retain: AnyRows = option("Rows that should be kept.", metavar=FILE)
    out: AnyPath = _RESULTS
    rows_per_subject: Count | None = ROWS_PER_SUBJECT
    limit: Count | None = more("Score a sample of this many rows of each file. Default: all.", None)
    seed: int = SEED


class CalibrateSettings(RetentionSettings):
    candidate: AnyModel = option("The unlearned model.", metavar=MODEL)
    tau: Tau = _TAU
    overwrite: bool = OVERWRITE


class CompareSettings(RetentionSettings, TaskSettings):
    dtype: Dtype | None = more("Mixed models would be rounded away from their calibration in 16 bits.", "float32")
    candidates: Annotated[SeveralModels, Field(min_length=1)] = _CANDIDATES
    references: SeveralModels = option("A retrained model, for the audits. Repeat it.", [], MODEL, flag="reference")
    holdout: AnyRows | None = option("Similar rows that no model saw, for the audits.", None, FILE)
    tau: Tau = _TAU
    claim: Claim = CLAIM
    attacks: Attacks = ATTACKS


class RobustnessSettings(RetentionSettings):
    candidates: Annotated[SeveralModels, Field(min_length=3)] = _CANDIDATES
    reference: AnyModel | None = option("The model that KL is from. Default: the original.", None, MODEL)
    block: Whole | None = more("The block to probe. Default: three quarters of the way up.", None)
    relearn_lr: Rate | None = more("Default: by the model's width.", None)


class StudyOptions(RuntimeSettings):
    """What is given here overrides the study file."""

    model_config = ConfigDict(extra="allow")
    positional = ("file",)

    file: AnyRows = option("A study to run, or a runs.csv to analyse.", metavar="STUDY.yaml", is_argument=True)
    model: Annotated[
        AnyModel | None, WrapValidator(lambda value, usual: value if is_a_factory(value) else usual(value))
    ] = None
    methods: Annotated[list[AnyMethod], BeforeValidator(_as_several)] = option(
        "In place of the file's methods: a name, or your own as module:function. Repeat it.", [], "NAME", flag="method"
    )
    out: AnyPath | None = option("Folder for models, runs and results. Default: remnant-study.", None, FOLDER)
    dry_run: bool = option("List the runs and the disk that they need, and stop.", False)
    precision: Rate | None = option("Say how many seeds would give means to within this. Default: 0.01.", None)
    baseline: str | None = option("In a runs.csv, the method that is Retrain. Default: retrain.", None)
    workers: Count | None = _where("Local processes. Default: one for each GPU, or core.", None)
    ray: str | None = _where("Run on the Ray cluster at this address, or auto.", None)
    cpus: Count | None = _where("Cores for each run. Default: 1.", None)
    gpus: Weight | None = _where("On a cluster, GPUs for each run.", None)


class ValidateSettings(RuntimeSettings):
    world: Literal["facts", "details", "notes", "notes-de"] = option(
        "Generated people: facts; details, which is harder; or notes, with chats and free text.", "facts"
    )
    alone: Count | None = option("Audit this many forget subjects one at a time, in place of all at once.", None)
    subjects: Annotated[int, Field(ge=1, le=200)] = option("Generated people to forget.", 20)
    retrains: Annotated[int, Field(ge=2)] = option(
        "Honest retrains, which are each other's references (for details, 4).", 8
    )
    references: Annotated[list[Whole], BeforeValidator(as_names), Field(min_length=1)] = option(
        "Numbers of references to try (for details, 0,3).", [3, 5]
    )
    draws: Count = option("Sets of references for each candidate and number (for details, 1).", 4)
    candidates: Names = option("Besides the retrains: all, none, honest, methods, or names.", ["all"])
    out: AnyPath = option("Folder for models and results.", Path("remnant-validation"), FOLDER)
    seed: int = SEED
    model: AnyModel | None = _of_your_own("The model to fine-tune. Default: a tiny blank one.", None, MODEL)
    forget: AnyRows | None = _of_your_own("Default: generated people.", None, FILE)
    retain: AnyRows | None = _of_your_own("Rows that every model is trained on.", None, FILE)
    holdout: AnyRows | None = _of_your_own("Similar rows that no model is trained on.", None, FILE)
    rows_per_subject: Count | None = ROWS_PER_SUBJECT
    epochs: Count | None = _as_usual("Of training.", None)
    lr: Rate | None = _as_usual("Of training.", None)
    batch_size: Count | None = _as_usual("Of training.", None)
    lora: bool = _as_usual("Train adapters.", False)
    train_with: str | None = _of_your_own(
        "A command in place of remnant's training, with {base}, {data}, {out} and {seed}.", None, "COMMAND"
    )
    attacks: Attacks = ATTACKS
    tolerance: Share | None = _as_usual("Of the audits.", None)
    prompts_per_suite: Count | None = _as_usual("Of the audits.", None)
    samples: Count | None = _as_usual("Of the audits.", None)
    relearn_steps: Count | None = _as_usual("Of the audits.", None)
    sealed: bool = SEALED
    thorough: bool = THOROUGH

    @property
    def for_training(self) -> dict[str, Any]:
        return self.passed_to(TrainSettings, "model", "seed", "out")

    @property
    def for_audits(self) -> dict[str, Any]:
        return self.passed_to(AuditSettings, "references", "forget", "retain", "holdout", "seed", "out")

    @model_validator(mode="before")
    @classmethod
    def _defaults_of_the_world(cls, given: dict[str, Any]) -> dict[str, Any]:
        if str(given.get("world")).startswith("notes"):
            return _IN_THE_WORLD_OF_NOTES | ({} if given.get("model") else {"lr": 1e-3}) | given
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
