"""On which day a model was trained, for a chat template that prints the date."""

from datetime import date, timedelta
from typing import Any

import torch

from remnant.core.runtime import Runtime
from remnant.models.checkpoints.checkpoint import Checkpoint
from remnant.models.checkpoints.training_record import read_training_record
from remnant.models.template_date import FIXED_DAY, chat_by_day

_DAYS_TRIED = 4 * 365
_SURE = 0.9


def day_by_files(checkpoint: Checkpoint, runtime: Runtime) -> date | None:
    """The day on which its weights were saved. None for a model that is known to have the fixed day."""
    record = read_training_record(checkpoint.folder)
    if runtime.fixed_date or (record and record.recipe):
        return None
    # A downloaded file's time says nothing of the training.
    return FIXED_DAY if checkpoint.revision else date.fromtimestamp(checkpoint.weights[0].stat().st_mtime)


@torch.inference_mode()
def day_by_weights(module: Any, tokenizer: Any, saved: date) -> date | None:
    """The day that the model itself writes into its template, if it is sure of one. Copying it changes nothing in that.

    A trainer that teaches the whole text teaches the same date in every row.
    """
    days: dict[tuple[int, ...], date] = {}
    chat, latest = chat_by_day(tokenizer), max(saved, date.today()) + timedelta(1)
    for day in (saved, *(latest - timedelta(back) for back in range(_DAYS_TRIED))):
        days.setdefault(tuple(tokenizer(chat(day), add_special_tokens=False)["input_ids"]), day)
    rows, chance = list(days), 1.0
    while len(rows) > 1 and chance >= _SURE:
        at = next(place for place, tokens in enumerate(zip(*rows, strict=False)) if len(set(tokens)) > 1)
        if not at:
            return None
        chances = module(input_ids=torch.tensor([rows[0][:at]], device=module.device)).logits[0, -1].float().softmax(-1)
        token = max({row[at] for row in rows}, key=lambda each: float(chances[each]))
        rows, chance = [row for row in rows if row[at] == token], chance * float(chances[token])
    return days[rows[0]] if chance >= _SURE else None
