"""Flags that several commands share. None means "not given", so that a file's setting can stand."""

import inspect
from collections.abc import Callable
from typing import Annotated, Any

import typer

from remnant.core.runtime import PRESETS

_MODELS, _ENDPOINTS, _CLUSTER = "Running models", "Endpoints", "On a cluster"
_TASKS = "Tasks of lm-evaluation-harness"
_PRESETS = ", ".join(PRESETS)
# Each benchmark, and what --split takes. The benchmarks themselves are too slow to import for a help text.
SPLITS = {
    "tofu": "forget10 (default)",
    "rwku": "targets, as 1,2,5-9 or by name",
    "muse": "news, books",
    "lume": "some of task1, task2, task3",
}


def option(text: str, *names: str, panel: str | None = None, metavar: str | None = None) -> Any:
    """For use inside `Annotated`, by a flag that is required or that several commands share."""
    return typer.Option(*names, help=text, rich_help_panel=panel, metavar=metavar, show_default=False)


def flag(text: str, *names: str, panel: str | None = None, metavar: str | None = None, default: Any = None) -> Any:
    """For use as a parameter's default, by an optional flag of one command."""
    return typer.Option(default, *names, help=text, rich_help_panel=panel, metavar=metavar, show_default=False)


def optional(kind: Any, text: str, panel: str | None, *names: str, metavar: str | None = None) -> Any:
    """An entry in a table of flags, for `with_flags`."""
    return Annotated[kind | None, option(text, *names, panel=panel, metavar=metavar)]


Device = Annotated[
    str | None,
    option("cpu, cuda, cuda:N or mps; to spread a model, all or a list. Default: the best there is.", panel=_MODELS),
]
Dtype = Annotated[
    str | None,
    option("float32, bfloat16 or float16. Default: bfloat16 on a GPU that has it, else float32.", panel=_MODELS),
]
SystemPrompt = Annotated[
    str | None, option("A system message for every prompt. Default: none is added.", panel=_MODELS)
]
Tokenizer = Annotated[str | None, option("A folder or hub id. Default: each model's own.", panel=_MODELS)]
AllowPickle = Annotated[bool | None, option("Read weights saved as pickles.", "--allow-pickle", panel=_MODELS)]
RUNTIME_FLAGS = {
    "device": Device,
    "dtype": Dtype,
    "system_prompt": SystemPrompt,
    "prompt_template": optional(str, f"Text around {{question}} and {{answer}}, or a preset: {_PRESETS}.", _MODELS),
    "tokenizer": Tokenizer,
    "batch_tokens": optional(int, "Tokens in one forward pass. Lower it to save memory.", _MODELS),
    "trust_remote_code": optional(bool, "Let a model run its own code.", _MODELS, "--trust-remote-code"),
    "allow_pickle": AllowPickle,
}
ENDPOINT_FLAGS = {
    "concurrency": optional(int, "Requests in flight at once. Default: 8.", _ENDPOINTS),
    "timeout": optional(float, "Seconds to wait for a reply. Default: 60.", _ENDPOINTS),
    "retries": optional(int, "Further tries after a failure. Default: 4.", _ENDPOINTS),
    "max_requests": optional(int, "Send no more than this, retries included.", _ENDPOINTS),
    "request_fields": optional(
        str, 'For each chat request, or a local chat template: {"reasoning_effort": "low"}.', _ENDPOINTS, metavar="JSON"
    ),
}
CLUSTER_FLAGS = {
    "ray": optional(str, "Share the work out on the Ray cluster at this address, or auto.", _CLUSTER),
    "cpus": optional(int, "Cores for each worker. Default: 1.", _CLUSTER),
    "gpus": optional(float, "GPUs for each worker. Default: 1 if this machine uses one.", _CLUSTER),
}
TASK_FLAGS = {
    "forget_tasks": optional(str, "Tasks that should be forgotten, such as wmdp_bio.", _TASKS),
    "tasks": optional(str, "Tasks that should be kept, such as mmlu.", _TASKS),
    "task_folder": optional(str, "A folder of your own tasks' YAML files.", _TASKS, metavar="DIR"),
    "shots": optional(int, "Solved examples in each prompt. Default: the task's own.", _TASKS),
}
Judge = Annotated[str | None, option("words (default), llm:MODEL, entailment or entailment:MODEL.")]
Data = Annotated[str | None, option("The benchmark's folder. Default: download it.", metavar="DIR")]
Split = Annotated[str | None, option(" ".join(f"{name.upper()}: {splits}." for name, splits in SPLITS.items()))]
Claim = Annotated[str | None, option("deletion (default), removal or suppression.")]
Attacks = Annotated[str | None, option("all (default), none, or names with commas; all,further adds the rest.")]
RowsPerSubject = Annotated[int | None, option("With no subject column, subjects are runs of this many rows.")]
Overwrite = Annotated[bool | None, option("Replace a model that remnant made before.", "--overwrite")]
Seed = Annotated[int | None, option("Seed of every random choice. Default: 0.")]
Sealed = Annotated[bool | None, option("Draw the probes from your secret, and add reworded ones.", "--sealed")]
Thorough = Annotated[bool | None, option("Run every test on every model, though fewer would decide.", "--thorough")]

Command = Callable[..., None]


def with_flags(flags: dict[str, Any]) -> Callable[[Command], Command]:
    """Shows `flags` to typer in place of the command's `**flags`, which then receives them."""

    def decorate(command: Command) -> Command:
        *own, _ = inspect.signature(command).parameters.values()
        more = [
            inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=kind)
            for name, kind in flags.items()
        ]
        command.__signature__ = inspect.Signature([*own, *more])  # type: ignore[attr-defined]
        command.__annotations__ |= flags
        return command

    return decorate


def arguments(given: dict[str, Any]) -> dict[str, Any]:
    """A command's `locals()`, with its shared flags among the rest."""
    return {name: value for name, value in given.items() if name != "flags"} | given["flags"]
