"""The one scoring path: a padded batch in, the logits of its scored positions out."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from remnant.models.batching import by_budget
from remnant.models.encoder import Encoded
from remnant.records import Floats, TokenScores

# A filter that forbids a token gives it minus infinity, which no mean survives.
_LOWEST_LOGPROB = -1e4
_LOGITS_PER_CHUNK = 1 << 21


class NonFiniteScores(ArithmeticError):
    pass


@dataclass(frozen=True)
class Batch:
    """Rows padded on the right. Position `columns[i]` of row `rows[i]` predicts `targets[i]`."""

    ids: Tensor
    mask: Tensor
    rows: Tensor
    columns: Tensor
    targets: Tensor
    counts: list[int]


def collate(encoded: Sequence[Encoded], device: torch.device) -> Batch:
    """Every token from a row's `start` on is scored. The mask comes from lengths, never from a pad token."""
    lengths = np.array([len(row.ids) for row in encoded])[:, None]
    starts = np.array([row.start for row in encoded])[:, None]
    positions = np.arange(lengths.max())
    mask = positions < lengths
    ids = np.zeros(mask.shape, dtype=np.int64)
    ids[mask] = [token for row in encoded for token in row.ids]
    rows, columns = np.nonzero(mask & (positions >= starts))
    arrays = (ids, mask.astype(np.int64), rows, columns - 1, ids[rows, columns])
    ids_, mask_, rows_, columns_, targets = (torch.from_numpy(array).to(device) for array in arrays)
    return Batch(ids_, mask_, rows_, columns_, targets, (lengths - starts)[:, 0].tolist())


def device_of(module: Any) -> torch.device:
    return next(module.parameters()).device


def answer_logits(module: Any, batch: Batch) -> Tensor:
    return run(module, batch)[0]


def run(module: Any, batch: Batch, layers: Sequence[int] = ()) -> tuple[Tensor, list[Tensor]]:
    """Logits, and the hidden states after `layers`, at the scored positions. The output layer sees no others.

    A hook narrows its input, so whatever the model does to its logits afterwards (scaling,
    capping) still happens. Models that bypass the hook are narrowed after the fact.
    """
    narrowed = False

    def pick(states: Tensor) -> Tensor:
        # Prompt-tuning adapters put positions of their own in front.
        return states[batch.rows, batch.columns + (states.shape[1] - batch.ids.shape[1])]

    def narrow(_: Any, inputs: tuple[Tensor, ...]) -> tuple[Tensor, ...] | None:
        nonlocal narrowed
        if not inputs or inputs[0].dim() != 3 or inputs[0].shape[0] != batch.ids.shape[0]:
            return None
        narrowed = True
        return (pick(inputs[0]).unsqueeze(0), *inputs[1:])

    head = module.get_output_embeddings()
    hook = None if head is None else head.register_forward_pre_hook(narrow)
    try:
        output = module(
            input_ids=batch.ids, attention_mask=batch.mask, use_cache=False, output_hidden_states=bool(layers)
        )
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
    logprobs = logits.float().log_softmax(-1).clamp_(min=_LOWEST_LOGPROB)
    chosen = logprobs.gather(1, targets[:, None])[:, 0]
    weighted = logprobs.exp().mul_(logprobs)
    mean = weighted.sum(-1)
    variance = weighted.mul_(logprobs).sum(-1) - mean**2
    top = chosen >= logprobs.amax(-1)
    return torch.stack([chosen, (chosen - mean) / variance.clamp(min=1e-6).sqrt(), top.float()])


def batches(module: Any, encoded: Sequence[Encoded], budget: int) -> Iterator[tuple[list[int], Batch]]:
    for indices in by_budget([len(row.ids) for row in encoded], budget):
        yield indices, collate([encoded[index] for index in indices], device_of(module))


def score_batches(module: Any, encoded: Sequence[Encoded], budget: int) -> Iterator[dict[int, TokenScores]]:
    """Scores of the answers, without their closings, by position in `encoded` and a batch at a time."""
    for indices, batch in batches(module, [row.without_closing() for row in encoded], budget):
        with torch.no_grad():
            scores = token_scores(answer_logits(module, batch), batch)
        yield dict(zip(indices, scores, strict=True))


def logprobs_of(module: Any, encoded: Sequence[Encoded], budget: int) -> list[Floats]:
    scores = {index: row for batch in score_batches(module, encoded, budget) for index, row in batch.items()}
    return [scores[index].logprobs for index in range(len(encoded))]


def mean_loss(module: Any, encoded: Sequence[Encoded], budget: int) -> float:
    return -float(np.concatenate(logprobs_of(module, encoded, budget)).mean())
