"""Flags that several commands share. None means "not given", so that a file's setting can stand."""

from typing import Annotated, Any

import typer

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
    str | None, option("Text around {question} and {answer}, in place of the chat template.", panel=_MODELS)
]
BatchTokens = Annotated[int | None, option("Tokens in one forward pass. Lower it to save memory.", panel=_MODELS)]
TrustRemoteCode = Annotated[bool | None, option("Let a model run its own code.", "--trust-remote-code", panel=_MODELS)]
AllowPickle = Annotated[bool | None, option("Read weights saved as pickles.", "--allow-pickle", panel=_MODELS)]

Concurrency = Annotated[int | None, option("Requests in flight at once. Default: 8.", panel=ENDPOINTS)]
Timeout = Annotated[float | None, option("Seconds to wait for a reply. Default: 60.", panel=ENDPOINTS)]
Retries = Annotated[int | None, option("Further tries after a failure. Default: 4.", panel=ENDPOINTS)]
MaxRequests = Annotated[int | None, option("Send no more than this, retries included.", panel=ENDPOINTS)]

Judge = Annotated[str | None, option("words (default), llm:MODEL, entailment or entailment:MODEL.")]
Seed = Annotated[int | None, option("Seed of every random choice. Default: 0.")]
