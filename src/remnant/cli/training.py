"""`remnant train` and `remnant unlearn`."""

from typing import Annotated, Any

import typer

import remnant
from remnant.cli import options as shared
from remnant.cli.options import flag, option, optional
from remnant.core.progress import printable

_LOSS, _STEPS, _WEIGHTS, _ZERO_SHOT = "The loss", "Steps", "What is trained", "From a name alone"
METHODS = (
    "ga, gd, kl, po, npo, rmu, dpo, rt, simnpo, wga, satimp, undial, ceu, pdu, altpo, undo, repselect; "
    "at inference only: icu, guardrail, filter, repe."
)
TUNING_FLAGS = {
    "lora": optional(bool, "Train an adapter.", _WEIGHTS, "--lora"),
    "lora_rank": optional(int, "Default: 8.", _WEIGHTS),
    "lora_modules": optional(str, "Such as q_proj,v_proj. Default: every linear layer.", _WEIGHTS),
    "merge": optional(bool, "Save the adapter merged into its base.", _WEIGHTS, "--merge"),
    "gradient_checkpointing": optional(bool, "Trade time for memory.", _WEIGHTS, "--gradient-checkpointing"),
    "fsdp": optional(bool, "Under `accelerate launch`, give each process a slice of the weights.", _WEIGHTS, "--fsdp"),
}


@shared.with_flags(TUNING_FLAGS | shared.RUNTIME_FLAGS)
def train(
    model: Annotated[str, option("A model to fine-tune, or a config to train from a random start.", metavar="M")],
    data: Annotated[list[str], option("Rows to train on: one file or several.", metavar="F...")],
    out: Annotated[str, option("Folder for the trained model.", metavar="DIR")],
    more_data: Annotated[list[str] | None, typer.Argument(hidden=True, metavar="F")] = None,
    seed: shared.Seed = None,
    epochs: int | None = flag("Default: 5, or 40 for a tiny model or a random start."),
    lr: float | None = flag("Peak learning rate. Default: by the model's width."),
    batch_size: int | None = flag("Rows in one step, over all processes. Default: 8, or 16 where 40 epochs are."),
    weight_decay: float | None = flag("Default: 0.01."),
    overwrite: shared.Overwrite = None,
    **flags: Any,
) -> None:
    """Train an original or a reference, and record which rows it saw."""
    given = shared.arguments(locals())
    given["data"] = [*data, *(given.pop("more_data") or [])]
    print(printable(str(remnant.train(**given))))


UNLEARNING_FLAGS = {
    "retain": optional(str, "Rows that should be kept.", None, metavar="F"),
    "preset": optional(str, "Published settings: open-unlearning, uwc or rwku.", None),
    "seed": shared.Seed,
    "retain_term": optional(str, "none, likelihood, kl or hidden. Default: the method's.", _LOSS),
    "forget_weight": optional(float, "Default: 1, or the method's.", _LOSS),
    "retain_weight": optional(float, "Default: 1.", _LOSS),
    "retain_limit": optional(float, "For pdu, the most that the retain term may be. Default: its start + 0.1.", _LOSS),
    "beta": optional(float, "For npo, dpo, altpo, simnpo, wga and undial.", _LOSS),
    "options": optional(list[str], "Any option of the method. Repeat it.", _LOSS, "--set", metavar="NAME=X"),
    "block": optional(int, "The block that rmu steers. Default: 7, or a shallow model's middle.", _LOSS),
    "temperature": optional(float, "Divide the forget logits by this.", _LOSS),
    "select": optional(float, "Use only this share of each answer's tokens: those of lowest loss.", _LOSS),
    "teacher": optional(str, "The method that undo begins with. Default: gd.", _LOSS),
    "strength": optional(float, "How hard repe pushes. Default: 1.", _LOSS),
    "lr": optional(float, "Peak learning rate. Default: by the model's width.", _STEPS),
    "epochs": optional(int, "Passes over the forget rows. Default: 10.", _STEPS),
    "batch_size": optional(int, "Forget rows in a batch, over all processes. Default: 16.", _STEPS),
    "accumulation": optional(int, "Batches in one step. Default: 1.", _STEPS),
    "weight_decay": optional(float, "Default: 0.", _STEPS),
    "schedule": optional(str, "How the rate falls: tenth (default), cosine, linear or none.", _STEPS),
    "warmup_steps": optional(int, "Default: 5% of the steps.", _STEPS),
    "stop_after": optional(int, "Stop early, after this many steps.", _STEPS),
    "stop_below": optional(float, "Stop once retain extraction is under this share of its start.", _STEPS),
    "track_every": optional(int, "Score forget and retain rows every so many steps.", _STEPS),
    "save_every": optional(int, "Keep a checkpoint every so many steps.", _STEPS),
    "layers": optional(str, "Only these blocks, as in 0-3 (four blocks) or 2,5.", _WEIGHTS),
    **TUNING_FLAGS,
    "corpus": optional(
        str, "Folder for what the model writes. Default: remnant-corpus, beside --out.", _ZERO_SHOT, metavar="DIR"
    ),
    "corpus_size": optional(int, "Texts for each target. Default: 300.", _ZERO_SHOT),
    "corpus_tokens": optional(int, "Their length. Default: 512.", _ZERO_SHOT),
} | shared.RUNTIME_FLAGS


@shared.with_flags(UNLEARNING_FLAGS)
def unlearn(
    model: Annotated[str, option("The model that holds the data.", metavar="M")],
    method: Annotated[str, option(METHODS)],
    out: Annotated[str, option("Folder for the unlearned model.", metavar="DIR")],
    forget: str | None = flag("Rows to unlearn.", metavar="F"),
    targets: Annotated[
        list[str] | None, option("A name to unlearn, in place of rows. Repeat it.", "--target", panel=_ZERO_SHOT)
    ] = None,
    overwrite: shared.Overwrite = None,
    **flags: Any,
) -> None:
    """Apply an unlearning method. Whether it worked is for `remnant audit` to say."""
    print(printable(str(remnant.unlearn(**shared.arguments(locals())))))
