"""Scoring: from encoded rows to batches, to the logits of their scored positions, to token scores."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from remnant.core.records import Floats, TokenScores
from remnant.models.local.attention import attending
from remnant.models.local.encoder import Encoded
from remnant.models.local.packing import Packing, by_budget, by_shared_prefix, can_pack, is_stock, pack
from remnant.models.local.placement import device_of
from remnant.models.local.shortlist import VocabularySample

# A filter that forbids a token gives it minus infinity, which no mean survives.
LOWEST_LOGPROB = -1e4
# This many logits stay in a CPU's cache through several sums over them.
_SUMMED_AT_ONCE = 1 << 18
LOGITS_AT_ONCE = {"cpu": 1 << 24, "mps": 1 << 25, "cuda": 1 << 27}
# Given the states that are bound for the output layer, returns those that it shall get.
Choose = Callable[[Tensor], Tensor]


class NonFiniteScores(ArithmeticError):
    pass


def cache_sized(logits: Tensor) -> Sequence[Tensor]:
    return logits.split(max(1, _SUMMED_AT_ONCE // logits.shape[-1]) if logits.is_cpu else len(logits))


def measure(logits: Tensor, places: Tensor, targets: Tensor) -> Tensor:
    """Log-probability, standard score and "was it the likeliest?" of `targets[i]` in row `places[i]` of the logits."""
    top, total, first, second = torch.cat([_moments(part) for part in cache_sized(logits)], dim=1)[:, places]
    chosen = (logits[places, targets].float() - top).clamp_(min=LOWEST_LOGPROB)
    mean = first / total
    deviation = (second / total - mean**2).clamp(min=1e-6).sqrt()
    logprobs = (chosen - total.log()).clamp_(min=LOWEST_LOGPROB)
    return torch.stack([logprobs, (chosen - mean) / deviation, (chosen >= 0).float()])


def by_row(table: Tensor, counts: Sequence[int]) -> list[TokenScores]:
    found = table.cpu().numpy()
    if not np.isfinite(found).all():
        raise NonFiniteScores
    return [TokenScores(row[0], row[1], row[2] > 0) for row in np.split(found, np.cumsum(counts)[:-1], axis=1)]


def _moments(logits: Tensor) -> Tensor:
    """Each row's highest logit, and the sums of exp(x), x exp(x) and x² exp(x), where x is a logit less the highest."""
    logits = logits.float()
    top = logits.amax(-1)
    below = (logits - top[:, None]).clamp_(min=LOWEST_LOGPROB)
    weights = below.exp()
    return torch.stack([top, weights.sum(-1), weights.mul_(below).sum(-1), weights.mul_(below).sum(-1)])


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


def rows_of_logits(module: Any) -> int:
    """How many positions' logits may be in memory at once."""
    return max(1, LOGITS_AT_ONCE[device_of(module).type] // module.get_output_embeddings().out_features)


def answer_logits(module: Any, batch: Batch) -> Tensor:
    return run(module, batch)[0]


def run(
    module: Any, batch: Batch, layers: Sequence[int] = (), choose: Choose | None = None
) -> tuple[Tensor, list[Tensor]]:
    """Logits, and the hidden states after `layers`, at the scored positions."""
    if batch.packing is None:
        inputs = {"input_ids": batch.ids, "attention_mask": batch.mask}
        return logits_at(module, inputs, batch.rows, batch.columns, layers, choose)
    with attending(module, batch.packing.attend):
        return logits_at(module, batch.packing.inputs, batch.rows, batch.columns, layers, choose)


def logits_at(
    module: Any,
    inputs: dict[str, Any],
    rows: Tensor,
    columns: Tensor,
    layers: Sequence[int] = (),
    choose: Choose | None = None,
) -> tuple[Tensor, list[Tensor]]:
    """Runs the model, and gives the output layer only the positions (`rows[i]`, `columns[i]`).

    A hook narrows that layer's input, so whatever the model does to its logits afterwards, such as scaling or
    capping, still happens. For a model that bypasses the hook, the positions are picked from its logits.
    """
    narrowed = False
    count, width = inputs["input_ids"].shape

    def pick(states: Tensor) -> Tensor:
        # Prompt-tuning adapters put positions of their own in front.
        return states[rows.to(states.device), columns.to(states.device) + (states.shape[1] - width)]

    def narrow(_: Any, given: tuple[Tensor, ...]) -> tuple[Tensor, ...] | None:
        nonlocal narrowed
        if not given or given[0].dim() != 3 or given[0].shape[0] != count:
            return None
        narrowed = True
        states = pick(given[0])
        return ((states if choose is None else choose(states)).unsqueeze(0), *given[1:])

    head = module.get_output_embeddings()
    hook = None if head is None else head.register_forward_pre_hook(narrow)
    try:
        output = module(**inputs, use_cache=False, output_hidden_states=bool(layers))
    finally:
        if hook is not None:
            hook.remove()
    logits = output.logits[0] if narrowed else pick(output.logits)
    return logits, [pick(output.hidden_states[layer]) for layer in layers]


def _scored(module: Any, batch: Batch) -> list[TokenScores]:
    """The logits of a position that several rows share are computed once."""
    width = batch.ids.shape[1]
    distinct, places = (batch.rows * width + batch.columns).unique(return_inverse=True)
    table, done = torch.empty(3, len(places), device=places.device), 0
    for logits in _in_chunks(module, replace(batch, rows=distinct // width, columns=distinct % width)):
        inside = ((places >= done) & (places < done + len(logits))).nonzero()[:, 0]
        table[:, inside] = measure(logits, places[inside] - done, batch.targets[inside])
        done += len(logits)
        del logits
    return by_row(table, batch.counts)


def _in_chunks(module: Any, batch: Batch) -> Iterator[Tensor]:
    """The batch's logits, a few positions at a time, since together they can take more memory than the model.

    The model runs once, and its output layer gets the first chunk. The states of the other chunks are held back.
    """
    head = module.get_output_embeddings()
    if not is_stock(module) or not isinstance(head, torch.nn.Linear):
        yield answer_logits(module, batch)
        return
    size = rows_of_logits(module)
    waiting: list[Tensor] = []
    made: list[tuple[int, float]] = []

    def hold_back(states: Tensor) -> Tensor:
        first, *rest = states.tensor_split(-(-len(states) // size))
        waiting.extend(rest)
        return first

    def fingerprint(logits: Tensor) -> tuple[int, float]:
        """A new tensor has another address, and one that was changed in place has another sum."""
        return logits.data_ptr(), float(logits.sum(dtype=torch.float32))

    with head.register_forward_hook(lambda _, __, output: made.append(fingerprint(output))):
        logits, _ = run(module, batch, choose=hold_back)
    unaltered = made == [fingerprint(logits)]
    yield logits
    del logits
    for states in waiting:
        if unaltered:
            yield head(states)
            continue
        # This model scales or caps its logits. A pass over one token carries the states through that too.
        with head.register_forward_pre_hook(lambda *_, states=states: (states[None],)):
            logits = module(input_ids=batch.ids[:1, :1], use_cache=False).logits[0]
        yield logits


def batches(module: Any, encoded: Sequence[Encoded], budget: int) -> Iterator[tuple[list[int], Batch]]:
    for indices in by_budget([len(row.ids) for row in encoded], budget):
        yield indices, collate([encoded[index] for index in indices], device_of(module))


def tight_batches(module: Any, encoded: Sequence[Encoded], budget: int) -> Iterator[tuple[list[int], Batch]]:
    """Like `batches`, but packed where the model allows it."""
    if not encoded or not can_pack(module, max(len(row.ids) for row in encoded)):
        yield from batches(module, encoded, budget)
        return
    # A row's last token is only predicted, so the options of a multiple-choice question are one row.
    inputs = [row.ids[:-1] for row in encoded]
    for indices in by_shared_prefix(inputs, [len(row.ids) - row.start for row in encoded], budget):
        rows, device = [encoded[index] for index in indices], device_of(module)
        packing = pack([inputs[index] for index in indices], device, rows[0].hidden)
        spans = [packing.places[number, row.start - 1 : len(row.ids) - 1] for number, row in enumerate(rows)]
        columns = torch.from_numpy(np.concatenate(spans)).to(device)
        targets = torch.tensor([token for row in rows for token in row.ids[row.start :]], device=device)
        yield indices, Batch(packing.ids, None, 0 * columns, columns, targets, list(map(len, spans)), packing)


def score_batches(module: Any, encoded: Sequence[Encoded], budget: int) -> Iterator[dict[int, TokenScores]]:
    """Scores of the answers, by position in `encoded` and a batch at a time."""
    for indices, batch in tight_batches(module, encoded, budget):
        with torch.no_grad():
            scores = _scored(module, batch)
        yield {index: row.closed_after(len(encoded[index].answer)) for index, row in zip(indices, scores, strict=True)}


def scores_of(module: Any, encoded: Sequence[Encoded], budget: int) -> list[TokenScores]:
    """For weights that exist in memory only, and so bypass the store. Closings are left out."""
    rows = [row.without_closing() for row in encoded]
    found = {index: row for batch in score_batches(module, rows, budget) for index, row in batch.items()}
    return [found[index] for index in range(len(rows))]


def logprobs_of(module: Any, encoded: Sequence[Encoded], budget: int) -> list[Floats]:
    return [row.logprobs for row in scores_of(module, encoded, budget)]


def mean_loss(module: Any, encoded: Sequence[Encoded], budget: int) -> float:
    return -float(np.concatenate(logprobs_of(module, encoded, budget)).mean())


def token_mean(
    module: Any, rows: Sequence[Encoded], budget: int, sample: VocabularySample | None = None
) -> Iterator[Tensor]:
    """The training loss: the mean negative log-likelihood of the rows' scored tokens.

    It comes in parts that each fit the token budget. With a `sample` of the vocabulary it is an estimate.
    """
    tokens = sum(len(row.ids) - row.start for row in rows)
    # Checkpointed blocks run again in the backward pass, when packed attention is no longer in place.
    padded = _drops_out(module) or (module.training and _checkpoints(module))
    for _, batch in (batches if padded else tight_batches)(module, rows, budget):
        logits = partial(answer_logits, module, batch)
        if sample:
            yield -sample.logprobs(logits, batch.targets).sum() / tokens
        else:
            yield torch.nn.functional.cross_entropy(logits().float(), batch.targets, reduction="sum") / tokens


def _checkpoints(module: Any) -> bool:
    # transformers is renaming this property.
    renamed = getattr(module, "is_activation_checkpointing", None)
    return module.is_gradient_checkpointing if renamed is None else renamed


def _drops_out(module: Any) -> bool:
    """Such a model is not packed: rows would share the dropout of a common prefix, and packed attention has none."""
    if not module.training:
        return False
    rates = [value for name, value in vars(module.config).items() if "drop" in name and isinstance(value, float)]
    return any(rates) or any(part.p for part in module.modules() if isinstance(part, torch.nn.Dropout))
