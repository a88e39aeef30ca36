"""The one scoring path: a batch in, the logits of its scored positions out."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from remnant.models.batching import by_budget
from remnant.models.encoder import Encoded
from remnant.models.packing import Packing, attending, can_pack, pack, sharing
from remnant.records import Floats, TokenScores

# A filter that forbids a token gives it minus infinity, which no mean survives.
LOWEST_LOGPROB = -1e4
_LOGITS_PER_CHUNK = 1 << 21


class NonFiniteScores(ArithmeticError):
    pass


@dataclass(frozen=True)
class Batch:
    """Rows padded on the right, or packed into one. Position `columns[i]` of row `rows[i]` predicts `targets[i]`."""

    ids: Tensor
    mask: Tensor | None
    rows: Tensor
    columns: Tensor
    targets: Tensor
    counts: list[int]
    packing: Packing | None = None


def collate(encoded: Sequence[Encoded], device: torch.device) -> Batch:
    """Every token from a row's `start` on is scored. The mask comes from lengths, not from a pad token."""
    lengths = np.array([len(row.ids) for row in encoded])[:, None]
    starts = np.array([row.start for row in encoded])[:, None]
    positions = np.arange(lengths.max())
    mask = positions < lengths
    ids = np.zeros(mask.shape, dtype=np.int64)
    ids[mask] = [token for row in encoded for token in row.ids]
    rows, columns = np.nonzero(mask & (positions >= starts))
    if (hidden := encoded[0].hidden) is not None:
        mask &= ids != hidden
    arrays = (ids, mask.astype(np.int64), rows, columns - 1, ids[rows, columns])
    ids_, mask_, rows_, columns_, targets = (torch.from_numpy(array).to(device) for array in arrays)
    return Batch(ids_, mask_, rows_, columns_, targets, (lengths - starts)[:, 0].tolist())


def device_of(module: Any) -> torch.device:
    return next(module.parameters()).device


def answer_logits(module: Any, batch: Batch) -> Tensor:
    return run(module, batch)[0]


def run(module: Any, batch: Batch, layers: Sequence[int] = ()) -> tuple[Tensor, list[Tensor]]:
    """Logits, and the hidden states after `layers`, at the scored positions."""
    if batch.packing is None:
        inputs = {"input_ids": batch.ids, "attention_mask": batch.mask}
        return logits_at(module, inputs, batch.rows, batch.columns, layers)
    with attending(module, batch.packing.attend):
        inputs = {"input_ids": batch.ids, "position_ids": batch.packing.positions}
        return logits_at(module, inputs, batch.rows, batch.columns, layers)


def logits_at(
    module: Any, inputs: dict[str, Any], rows: Tensor, columns: Tensor, layers: Sequence[int] = ()
) -> tuple[Tensor, list[Tensor]]:
    """The output layer sees no other positions.

    A hook narrows its input, so whatever the model does to its logits afterwards (scaling,
    capping) still happens. Models that bypass the hook are narrowed after the fact.
    """
    narrowed = False
    count, width = inputs["input_ids"].shape

    def pick(states: Tensor) -> Tensor:
        # Prompt-tuning adapters put positions of their own in front.
        return states[rows, columns + (states.shape[1] - width)]

    def narrow(_: Any, given: tuple[Tensor, ...]) -> tuple[Tensor, ...] | None:
        nonlocal narrowed
        if not given or given[0].dim() != 3 or given[0].shape[0] != count:
            return None
        narrowed = True
        return (pick(given[0]).unsqueeze(0), *given[1:])

    head = module.get_output_embeddings()
    hook = None if head is None else head.register_forward_pre_hook(narrow)
    try:
        output = module(**inputs, use_cache=False, output_hidden_states=bool(layers))
    finally:
        if hook is not None:
            hook.remove()
    logits = output.logits[0] if narrowed else pick(output.logits)
    return logits, [pick(output.hidden_states[layer]) for layer in layers]


def token_scores(logits: Tensor, batch: Batch) -> list[TokenScores]:
    """Every token statistic from one pass, in float32 whatever the model's precision."""
    step = max(1, _LOGITS_PER_CHUNK // logits.shape[-1]) if logits.device.type == "cpu" else len(logits)
    chunks = zip(logits.split(step), batch.targets.split(step), strict=True)
    table = torch.cat([_statistics(chunk, targets) for chunk, targets in chunks], dim=1).cpu().numpy()
    if not np.isfinite(table).all():
        raise NonFiniteScores
    return [TokenScores(row[0], row[1], row[2] > 0) for row in np.split(table, np.cumsum(batch.counts)[:-1], axis=1)]


def _statistics(logits: Tensor, targets: Tensor) -> Tensor:
    logprobs = logits.float().log_softmax(-1).clamp_(min=LOWEST_LOGPROB)
    chosen = logprobs.gather(1, targets[:, None])[:, 0]
    weighted = logprobs.exp().mul_(logprobs)
    mean = weighted.sum(-1)
    variance = weighted.mul_(logprobs).sum(-1) - mean**2
    top = chosen >= logprobs.amax(-1)
    return torch.stack([chosen, (chosen - mean) / variance.clamp(min=1e-6).sqrt(), top.float()])


def batches(module: Any, encoded: Sequence[Encoded], budget: int) -> Iterator[tuple[list[int], Batch]]:
    for indices in by_budget([len(row.ids) for row in encoded], budget):
        yield indices, collate([encoded[index] for index in indices], device_of(module))


def tight_batches(module: Any, encoded: Sequence[Encoded], budget: int) -> Iterator[tuple[list[int], Batch]]:
    """Like `batches`, but packed where the model allows it. Not for training: the rows share their dropout."""
    if not encoded or not can_pack(module, max(len(row.ids) for row in encoded)):
        yield from batches(module, encoded, budget)
        return
    # A row's last token is only predicted, so the options of a multiple-choice question are one row.
    inputs = [row.ids[:-1] for row in encoded]
    for indices in sharing(inputs, [len(row.ids) - row.start for row in encoded], budget):
        rows, device = [encoded[index] for index in indices], device_of(module)
        packing, places = pack([inputs[index] for index in indices], device, rows[0].hidden)
        scored = [places[number, row.start - 1 : len(row.ids) - 1] for number, row in enumerate(rows)]
        columns = torch.from_numpy(np.concatenate(scored)).to(device)
        targets = torch.tensor([token for row in rows for token in row.ids[row.start :]], device=device)
        yield indices, Batch(packing.ids, None, 0 * columns, columns, targets, list(map(len, scored)), packing)


def score_batches(
    module: Any, encoded: Sequence[Encoded], budget: int, *, packed: bool = True
) -> Iterator[dict[int, TokenScores]]:
    """Scores of the answers, by position in `encoded` and a batch at a time."""
    for indices, batch in (tight_batches if packed else batches)(module, encoded, budget):
        with torch.no_grad():
            scores = token_scores(answer_logits(module, batch), batch)
        yield {index: row.closed_after(len(encoded[index].answer)) for index, row in zip(indices, scores, strict=True)}


def scores_of(module: Any, encoded: Sequence[Encoded], budget: int, *, packed: bool = True) -> list[TokenScores]:
    """For weights that exist in memory only, and so bypass the store. Closings are left out."""
    rows = [row.without_closing() for row in encoded]
    found = {index: row for batch in score_batches(module, rows, budget, packed=packed) for index, row in batch.items()}
    return [found[index] for index in range(len(rows))]


def logprobs_of(module: Any, encoded: Sequence[Encoded], budget: int, *, packed: bool = True) -> list[Floats]:
    return [row.logprobs for row in scores_of(module, encoded, budget, packed=packed)]


def mean_loss(module: Any, encoded: Sequence[Encoded], budget: int, *, packed: bool = True) -> float:
    return -float(np.concatenate(logprobs_of(module, encoded, budget, packed=packed)).mean())
