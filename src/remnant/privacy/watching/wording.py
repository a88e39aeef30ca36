"""What a watch found, in sentences that quote none of the text."""

from remnant.core.records import Obstacle
from remnant.models.checkpoints.training_record import Blindness, Watch
from remnant.privacy.watching.sightings import Sighting
from remnant.verdict.missing import GIVE_THE_FILES
from remnant.verdict.wording import counted

_ELSEWHERE = "Run `remnant watch` on the machine that trains, around the command that does the training."
_BLIND: dict[Blindness, tuple[str, str]] = {
    "no-batches": (
        "No batch entered a PyTorch model with gradients on. The command may have copied a model, sent a job "
        "elsewhere, used another framework, or replaced PYTHONPATH.",
        f"{_ELSEWHERE} A script that sets PYTHONPATH must keep what is already in it.",
    ),
    "no-tokenizer": (
        "The batches could not be read, since no tokenizer was found for the model.",
        "Give the tokenizer as --tokenizer, and train again.",
    ),
    "lost-batches": (
        "One of its processes stopped reporting, so some batches were not seen.",
        "Train again, without CUDA graphs, and let every process end by itself.",
    ),
    "missing-ranks": (
        "Some of its processes ran on other machines, where their batches were not seen.",
        "Train on one machine.",
    ),
    "few-records": (
        "Fewer than half of the retained records were recognised in its batches, so hers could have been missed too.",
        "Train on the retained files as they are, for a whole epoch, and do not cut each record before its own text.",
    ),
    "other-weights": (
        "The saved model is not one that the watch saw being trained.",
        "Make the command save the model that it has trained, with save_pretrained.",
    ),
}
FIND_THE_SOURCE = (
    "Find out where the script got that from, such as an old copy of a file or a cache of tokens. Make it read only "
    "the retained files, and train again from the base model."
)


def what_was_seen(watch: Watch) -> str:
    return (
        f"The training was watched for {counted(watch.steps, 'step')}. It took in {watch.retained_seen:,} of "
        f"{counted(watch.retained, 'retained record')}, and {watch.other_text:.0%} of its text came from elsewhere."
    )


def why_unseen(blind: Blindness) -> Obstacle:
    problem, remedy = _BLIND[blind]
    return Obstacle("training-unseen", f"The training could not be watched. {problem}", remedy)


def why_doubtful(who: str) -> Obstacle:
    problem = f"Text that the retained files do not have entered the training, and it may be about {who}"
    return Obstacle("other-text", f"{problem}: it has her name, or is much like a record of hers.", GIVE_THE_FILES)


def why_stopped(sighting: Sighting, step: int, *, with_place: bool = True) -> str:
    who, record = sighting.person.label, sighting.record
    what = f"the {sighting.value} of {who}, in text that the retained files do not have"
    if record:
        what = f"a record of {who}" + f" ({record.where})" * with_place
    return f"The training was stopped at step {step:,}, where it met {what}."
