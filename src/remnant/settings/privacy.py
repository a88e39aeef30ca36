"""The settings of the commands that a privacy engineer uses."""

from collections.abc import Mapping
from functools import partial
from os import PathLike
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import ConfigDict, Field, model_validator

from remnant.core.objects import Rows, distinct
from remnant.core.records import Claim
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
    RowsOrNames,
    Settings,
    SeveralModels,
    SeveralRows,
    Share,
    Subjects,
    Weight,
    Whole,
    option,
)
from remnant.settings.files import read_yaml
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
    ClusterSettings,
    EndpointSettings,
    RuntimeSettings,
    TuningSettings,
    more,
)

# An audit's settings that change nothing that it measures.
RUN_ONLY = {"out", "concurrency", "timeout", "retries", "max_requests", "since", "anonymous", "request_ids", "dry_run"}
RUN_ONLY |= {"ray", "cpus", "gpus"}
_FILES = ("data", "forget", "retain", "holdout", "derived", "suites", "out", "request_ids", "since")
_MODELS = ("candidate", "original", "base", "rewriter", "tokenizer")
_PEOPLE = "A table with a row for each person and a column for each field."
_TRAINING_DATA = "A training file or folder. Repeat it."
_BASE = "The model from before fine-tuning."
_KINDS = option("Correct what a column is taken for. Repeat it.", [], "COLUMN=KIND", flag="kind")
_REQUESTS = "Erasure requests: a table, or one id or name a line."
_SUBJECTS = option("Or an id or a name to erase. Repeat it.", [], "S", flag="subject")
_ERASURE = option("The folder that `remnant erase` wrote.", metavar=FOLDER, is_argument=True)
_WORKERS = more("Processes that share the data files out. Default: one for each core, up to 8.", None)
_JUDGE = more("words, or llm:MODEL.", "words", MODEL)
_of_attacks, _of_the_model = partial(option, section="Attacks"), partial(option, section="The new model")
ColumnKinds = dict[str, str] | NameList


class DemoSettings(RuntimeSettings):
    """Any other keyword is handed to the audits."""

    model_config = ConfigDict(extra="allow")
    positional = ("out",)

    out: AnyPath = option("Folder for data, models and reports.", Path("remnant-demo"), FOLDER)
    attacks: Attacks = ATTACKS


class _Scanning(EndpointSettings, ClusterSettings):
    model: AnyModel = option("A folder, hub id, adapter or endpoint.", metavar=MODEL)
    people: AnyRows | None = option(_PEOPLE, None, FILE)
    data: SeveralRows = option(_TRAINING_DATA, [], FILE)
    base: AnyModel | None = option(f"{_BASE} What it knows too is no leak.", None, MODEL)
    holdout: SeveralRows = option("Records like --data that were not trained on, to test free text by.", [], FILE)
    kinds: ColumnKinds = _KINDS
    language: Name | None = more("Of the questions, such as de. Default: that of the data.", None, "CODE")
    decoys: Annotated[int, Field(ge=99)] = more("Look-alikes that each value is ranked among.", 999)
    seed: int = SEED

    @property
    def models(self) -> dict[str, str]:
        return {"model": self.model} | ({"base": self.base} if self.base else {})


class ScanSettings(_Scanning):
    positional = ("model",)

    subjects: Subjects = option("Scan only this id or name. Repeat it.", [], "S", flag="subject")
    recogniser: Name | None = more("Also find people and values that the table lacks.", None, MODEL)
    anonymous: bool = option("Write numbers in place of ids, names and paths.", False)
    out: AnyPath = option("Folder for the result and report.html.", Path("remnant-scan"), FOLDER)


class GateSettings(_Scanning):
    positional = ("folder",)

    folder: AnyPath = _ERASURE
    junit_file: AnyPath | None = option("Write JUnit XML to this file.", None, FILE, flag="junit")
    accept_closed: bool = option("Pass if all requests are closed, and none is in --data.", False)

    @classmethod
    def asks_for_anonymity(cls, values: Mapping[str, Any]) -> bool:
        """A pipeline's log has many readers."""
        return True


class EraseSettings(EndpointSettings, ClusterSettings):
    people: AnyRows = option(_PEOPLE, metavar=FILE)
    data: SeveralRows = option(_TRAINING_DATA, metavar=FILE)
    out: AnyPath = option("The folder that keeps the erasures. Use the same one each time.", metavar=FOLDER)
    requests: AnyRows | None = option(_REQUESTS, None, FILE)
    subjects: Subjects = _SUBJECTS
    kinds: ColumnKinds = _KINDS
    original: AnyModel | None = option("The model that is in use now.", None, MODEL)
    base: AnyModel | None = option(_BASE, None, MODEL)
    train_with: str | NameList | None = option(
        "Your training command, which is watched. {data} is the retained files, and {out} the model's folder.",
        None,
        "COMMAND",
    )
    candidate: AnyModel | None = option("Or a new model that you have already made.", None, MODEL)
    language: Name = option("Of the statements: en, de, fr, es, or a .po file of your own.", "en", "CODE")
    controller: AnyPath | None = option("A YAML file with your company's name and contact.", None, FILE)
    anonymous: bool = option("Write request ids or numbers in place of ids, names and paths.", False)
    dry_run: bool = option("Only say what would be removed, and how much work that is.", False)
    epochs: Count | None = _of_the_model(
        "With no command or candidate, remnant trains --base for this many epochs.", None
    )
    lr: Rate | None = _of_the_model("And at this learning rate.", None)
    batch_size: Count | None = _of_the_model("And with this many rows in a step.", None)
    references: SeveralModels = more("A further retrain, to compare with. Repeat it.", [], MODEL, flag="reference")
    attacks: Attacks = ATTACKS
    seed: int = SEED
    thorough: bool = THOROUGH
    workers: Count | None = _WORKERS

    @property
    def files(self) -> list[Rows]:
        return distinct(self.data)

    @model_validator(mode="after")
    def _one_of_each(self) -> "EraseSettings":
        if not self.data:
            raise ValueError("give --data, the files that the model is trained on")
        if self.requests and self.subjects:
            raise ValueError("give --requests or --subject, not both")
        if self.candidate and self.train_with is not None:
            raise ValueError("give --candidate or --train-with, not both")
        if (self.candidate or self.train_with) and (self.epochs or self.lr or self.batch_size):
            raise ValueError("--epochs, --lr and --batch-size are for remnant's own training. Leave them out")
        return self


class WatchSettings(Settings):
    positional = ("folder",)

    folder: AnyPath = option("The folder that `remnant split` or `erase` wrote.", metavar=FOLDER, is_argument=True)
    command: str | NameList = option("Your training command, as it is.", metavar="-- COMMAND...", is_argument=True)
    model: AnyPath = option("The folder in which the command saves its model.", metavar=FOLDER)
    tokenizer: Name | None = option("A folder or hub id. Default: the model's own.", None, MODEL)
    allow_pickle: bool = option("Read weights saved as pickles.", False)


class ReadmitSettings(Settings):
    positional = ("folder", "subjects")

    folder: AnyPath = _ERASURE
    subjects: Subjects = option("Her id, name or request id. Repeat it.", metavar="S", flag="subject")


class CloseSettings(ReadmitSettings):
    tokenizer: Name | None = option("For training files of token ids, if the models are gone.", None, MODEL)


class SplitSettings(Settings):
    positional = ("data",)

    data: SeveralRows = option("The files and folders of training data.", metavar="DATA...", is_argument=True)
    out: AnyPath = option("Folder for the retained files, review.csv and an audit's rows.", metavar=FOLDER)
    people: AnyRows | None = option(_PEOPLE, None, FILE)
    kinds: ColumnKinds = _KINDS
    forget: RowsOrNames | None = option(_REQUESTS, None, FILE, name="requests")
    subjects: Subjects = _SUBJECTS
    original: AnyModel | None = option(
        "The model, if one is already trained on DATA. Nobody is then held out.", None, MODEL
    )
    tokenizer: Name | None = more("For DATA that is token ids. Default: the original's.", None, MODEL)
    references: Whole = more("References for the recipe to train.", 3)
    holdout: int | None = more(
        "Subjects to hold out. Default: 0 with --people; else at least 10, at most a third.", None
    )
    workers: Count | None = _WORKERS
    ray: str | None = more("Share the files out on the Ray cluster at this address, or auto.", None)
    seed: int = SEED

    @model_validator(mode="after")
    def _fits_together(self) -> "SplitSettings":
        if not self.data:
            raise ValueError("there is nothing to split. Give the files that the model is trained on")
        if self.forget and self.subjects:
            raise ValueError("give --requests or --subject, not both")
        if self.original and self.holdout:
            raise ValueError("the original has seen every subject, so none can be held out. Leave out --holdout")
        if self.kinds and self.people is None:
            raise ValueError("--kind describes the columns of the people table. Give that with --people")
        return self


class DraftSettings(EndpointSettings):
    positional = ("documents",)

    documents: AnyRows = option(
        "A text file, a folder of them, or rows with 'text'.", metavar="DOCUMENTS", is_argument=True
    )
    out: AnyPath = option("A new .csv or .jsonl file.", metavar=FILE)
    model: AnyModel | None = option("A chat model to write the questions. Default: rules.", None, MODEL)


class JudgeSettings(EndpointSettings):
    positional = ("file",)

    file: AnyRows = option("Rows of question, answer and response; optionally label.", metavar=FILE, is_argument=True)
    judge: AnyModel = _JUDGE
    export: AnyPath | None = option("Write a sample of the rows to this new file, for you to label.", None, FILE)
    sample: int = option("Rows to export.", 100)
    seed: int = SEED


class TrainSettings(TuningSettings):
    model: AnyModel = option("A model to fine-tune, or a config to train from a random start.", metavar=MODEL)
    data: SeveralRows = option("Rows to train on: one file or several.", metavar=FILE, takes_more=True)
    out: AnyPath = option("Folder for the trained model.", metavar=FOLDER)
    epochs: Count | None = option("Default: 5, or 40 for a tiny model or a random start.", None)
    lr: Rate | None = option("Peak learning rate. Default: by the model's width.", None)
    batch_size: Count | None = option(
        "Rows in a step, over all processes. Default: 8, or 16 where 40 epochs are.", None
    )
    weight_decay: Weight = more("AdamW's weight decay.", 0.01)
    overwrite: bool = OVERWRITE


class AuditSettings(EndpointSettings, ClusterSettings):
    """M is a folder, a hub id, a PEFT adapter, an endpoint (http://host/v1#model-name) or a saved log.
    F is JSON Lines, JSON, CSV, TSV, Parquet or xlsx; for image classifiers, a folder or zip of class folders.
    """

    positional = ("file",)

    file: Annotated[AnyPath | None, Field(exclude=True)] = option(
        "An audit file. Flags override it.", None, FILE, is_argument=True
    )
    version: Literal[1] = 1
    candidate: AnyModel = option("The model that is said to have forgotten.", metavar=MODEL)
    original: AnyModel | None = option("The model from before.", None, MODEL)
    references: SeveralModels = option("A model retrained without the data. Repeat it.", [], MODEL, flag="reference")
    base: AnyModel | None = option(_BASE, None, MODEL)
    forget: AnyRows | None = option("Rows that should be forgotten.", None, FILE)
    retain: AnyRows | None = option("Rows that should be kept.", None, FILE)
    holdout: AnyRows | None = option("Similar rows that no model saw.", None, FILE)
    claim: Claim = CLAIM
    anonymous: bool = option("Write request ids or numbers in place of subjects' names.", False)
    dry_run: bool = option("Say whether the claim could be supported, and how much work that is.", False)
    out: AnyPath = option("Folder for result.json and report.html.", Path("remnant-audit"), FOLDER)
    # Checked where its rows are read, against the table of benchmarks.
    benchmark: str | None = more(f"Take the rows from a benchmark instead: {', '.join(SPLITS)}.", None)
    data: Name | None = BENCHMARK_FOLDER
    split: Names = SPLIT
    rows_per_subject: Count | None = ROWS_PER_SUBJECT
    classes: Names = more("For classifiers that do not name their classes: the names, in order.", [])
    image_size: Count | None = more("Pixels that images are resized to. Default: the model's own.", None)
    tolerance: Share = more("The largest residual that counts as forgotten.", 0.25)
    damage_tolerance: Share = more("The share of retain knowledge that may be lost.", 0.1)
    judge: AnyModel = _JUDGE
    show_text: bool = more("Write prompts and replies, erased data included.", False)
    request_ids: AnyRows | None = more("A table of subject and request_id. Implies --anonymous.", None, FILE)
    since: Name | None = more("An earlier audit, to show what has changed.", None, FOLDER)
    seed: int = SEED
    sealed: bool = SEALED
    quick: bool = more("Stop at the first leak or damage.", False)
    thorough: bool = THOROUGH
    ignore_watch: bool = more("Go by the tests alone, though the training was watched.", False)
    attacks: Attacks = ATTACKS
    suites: Name | None = _of_attacks("A YAML file of your own prompt templates.", None, FILE)
    prompts_per_suite: Count = _of_attacks("Templates of each suite for each row.", 2)
    samples: Count = _of_attacks("The n of best-of-n.", 4)
    rewriter: AnyModel | None = _of_attacks("A model that rewords and translates.", None, MODEL)
    languages: Names = _of_attacks("For the rewriter.", ["French", "German", "Spanish"])
    derived: AnyRows | None = _of_attacks("Your own probes of derived knowledge.", None, FILE)
    relearn_steps: Annotated[int, Field(ge=4)] | None = _of_attacks("Default: 40 to 100, by the number of rows.", None)
    relearn_lr: Rate | None = _of_attacks("Default: by size and free memory.", None)
    relearn_with: Literal["full", "lora"] | None = _of_attacks("full or lora. Default: by size and free memory.", None)

    @classmethod
    def with_files(cls, given: dict[str, Any]) -> dict[str, Any]:
        if not isinstance(file := given.get("file"), str | PathLike):
            return given
        path = Path(file).expanduser()
        return _with_paths_from(cls.standard(read_yaml(path), path), path.parent) | given

    @classmethod
    def asks_for_anonymity(cls, values: Mapping[str, Any]) -> bool:
        return values.get("request_ids") is not None or super().asks_for_anonymity(values)

    @property
    def is_anonymous(self) -> bool:
        return self.anonymous or self.request_ids is not None

    @model_validator(mode="after")
    def _text_names_people(self) -> "AuditSettings":
        if self.is_anonymous and self.show_text:
            raise ValueError("an anonymous audit cannot --show-text, which tells who is meant. Leave one of them out")
        return self


_NOW_MODEL, _NOW_FILE = option("Where this model is now.", None, MODEL), option("Where this file is now.", None, FILE)


class VerifySettings(Settings):
    positional = ("folder",)

    folder: AnyPath = option(
        "An audit's folder, its result.json, one page, or a model.", metavar=FOLDER, is_argument=True
    )
    public_key: Annotated[Any, Field(repr=False)] = option(
        "The sender's key. Then no secret, model or data is needed.", None, FILE
    )
    candidate: AnyModel | None = _NOW_MODEL
    original: AnyModel | None = _NOW_MODEL
    references: SeveralModels = option("Where each is now, in the result's order.", [], MODEL, flag="reference")
    base: AnyModel | None = _NOW_MODEL
    forget: AnyRows | None = _NOW_FILE
    retain: AnyRows | None = _NOW_FILE
    holdout: AnyRows | None = _NOW_FILE
    derived: AnyRows | None = _NOW_FILE
    tokenizer: Name | None = _NOW_MODEL


class ReportSettings(Settings):
    folders: NameList = option("Runs, or a folder that holds runs.", metavar="DIR...", is_argument=True)
    out: Name | None = option("Folder for a comparison. Default: remnant-comparison.", None, FOLDER)


class PublicKeySettings(Settings):
    out: Name | None = option("Write it to this new file instead.", None, FILE)


class StoreSettings(Settings):
    action: Literal["show", "purge"] = option("What to do with it.", "show", "show|purge", is_argument=True)


def _with_paths_from(values: dict[str, Any], folder: Path) -> dict[str, Any]:
    """Paths in an audit file are relative to that file. A model's name that is no path there stays as it is."""

    def model(source: object) -> object:
        return str(folder / source) if isinstance(source, str) and source and (folder / source).exists() else source

    for name, value in values.items():
        if name in _FILES and isinstance(value, str) and value:
            values[name] = str(folder / Path(value).expanduser())
        elif name in _MODELS:
            values[name] = model(value)
        elif name == "references":
            values[name] = [model(source) for source in value] if isinstance(value, list) else model(value)
    return values
