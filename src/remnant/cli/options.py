"""Flags that several commands share. None means "not given", so that a file's setting can stand."""

import inspect
from collections.abc import Callable
from typing import Annotated, Any

import typer

from remnant.core.runtime import PRESETS

_MODELS = "Running models"
ENDPOINTS = "Endpoints"


def option(text: str, *names: str, panel: str | None = None, metavar: str | None = None) -> Any:
    return typer.Option(*names, help=text, rich_help_panel=panel, metavar=metavar, show_default=False)


Device = Annotated[str | None, option("cpu, cuda, cuda:N or mps. Default: the best there is.", panel=_MODELS)]
Dtype = Annotated[
    str | None,
    option("float32, bfloat16 or float16. Default: bfloat16 on CUDA, else float32.", panel=_MODELS),
]
SystemPrompt = Annotated[
    str | None, option("A system message for every prompt. Default: none is added.", panel=_MODELS)
]
PromptTemplate = Annotated[
    str | None, option(f"Text around {{question}} and {{answer}}, or a preset: {', '.join(PRESETS)}.", panel=_MODELS)
]
BatchTokens = Annotated[int | None, option("Tokens in one forward pass. Lower it to save memory.", panel=_MODELS)]
TrustRemoteCode = Annotated[bool | None, option("Let a model run its own code.", "--trust-remote-code", panel=_MODELS)]
AllowPickle = Annotated[bool | None, option("Read weights saved as pickles.", "--allow-pickle", panel=_MODELS)]

Concurrency = Annotated[int | None, option("Requests in flight at once. Default: 8.", panel=ENDPOINTS)]
Timeout = Annotated[float | None, option("Seconds to wait for a reply. Default: 60.", panel=ENDPOINTS)]
Retries = Annotated[int | None, option("Further tries after a failure. Default: 4.", panel=ENDPOINTS)]
MaxRequests = Annotated[int | None, option("Send no more than this, retries included.", panel=ENDPOINTS)]

Judge = Annotated[str | None, option("words (default), llm:MODEL, entailment or entailment:MODEL.")]
Data = Annotated[str | None, option("The benchmark's folder. Default: download it.", metavar="DIR")]
Split = Annotated[
    str | None, option("TOFU: forget10 (default). RWKU: targets, as 1,2,5-9 or by name. MUSE: news, books.")
]
Claim = Annotated[str | None, option("deletion (default), removal or suppression.")]
Attacks = Annotated[str | None, option("all (default), none, or names separated by commas.")]
RowsPerSubject = Annotated[int | None, option("With no subject column, subjects are runs of this many rows.")]
Overwrite = Annotated[bool | None, option("Replace a model that remnant made before.", "--overwrite")]
Seed = Annotated[int | None, option("Seed of every random choice. Default: 0.")]

Sealed = Annotated[bool | None, option("Draw the probes from your secret, and add reworded ones.", "--sealed")]

RUNTIME_FLAGS = {
    "device": Device,
    "dtype": Dtype,
    "system_prompt": SystemPrompt,
    "prompt_template": PromptTemplate,
    "batch_tokens": BatchTokens,
    "trust_remote_code": TrustRemoteCode,
    "allow_pickle": AllowPickle,
}
ENDPOINT_FLAGS = {"concurrency": Concurrency, "timeout": Timeout, "retries": Retries, "max_requests": MaxRequests}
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
