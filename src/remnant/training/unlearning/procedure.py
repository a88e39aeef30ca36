"""Running a researcher's own procedure on a language model."""

from collections.abc import Sequence
from typing import Any

from remnant.core.hashing import derive_seed
from remnant.core.records import Item
from remnant.data.items import as_fields
from remnant.models.local import loading
from remnant.models.local.encoder import Encoder
from remnant.training.fitting import encode_rows
from remnant.training.unlearning.descent import Edited, Job, Unlearning, tracked_scores
from remnant.training.unlearning.own import edited_by

# The label that transformers leaves out of a loss.
_IGNORED = -100


def own_procedure(job: Job) -> Edited:
    settings, encoder, model = job.recipe.settings, job.start.encoder, Unlearning(job)
    scores = [tracked_scores(job, model, 0)]
    supplied = {name: _tokenised(rows, encoder) for name, rows in job.rows.items()}
    given, more = model.module, {"tokenizer": encoder.tokenizer, "seed": settings.seed}
    with loading.seeded(derive_seed(settings.seed, "procedure"), job.start.device):
        model.module = edited_by(job.recipe.method.forget.objective, given, supplied | more, settings.options)
    if model.module is not given:
        # An adapter that the procedure added would point at no lasting base.
        model.module = loading.merged(model.module, job.start.source)
    scores.append(tracked_scores(job, model, 1))
    return model.finished() if model.module is given else model.module, {"scores": scores}


def _tokenised(rows: Sequence[Item], encoder: Encoder) -> list[dict[str, Any]]:
    """Each row's fields, and its tokens as transformers takes them. A long document comes once for each window."""
    return [
        as_fields(row) | {"input_ids": list(each.ids), "labels": [_IGNORED] * each.start + list(each.ids[each.start :])}
        for row in rows
        for each in encode_rows([row], encoder)
    ]
