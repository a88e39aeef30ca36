"""The loss of one step, in parts that each fit the token budget."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack
from dataclasses import dataclass, replace
from itertools import cycle
from typing import Any

import torch
from torch import Tensor

from remnant.core.errors import InputError
from remnant.core.hashing import derive_seed
from remnant.core.records import Item, Prompt, Request
from remnant.models.local.blocks import watching
from remnant.models.local.encoder import Encoded, Encoder
from remnant.models.local.packing import by_budget
from remnant.models.local.placement import device_of
from remnant.models.local.scoring import Batch, answer_logits, collate
from remnant.training.fitting import encode_rows
from remnant.training.loop import Shuffled
from remnant.training.process_group import ProcessGroup
from remnant.training.unlearning.methods import METHODS, REFUSALS, Term
from remnant.training.unlearning.own import as_loss, reads_retain
from remnant.training.unlearning.recipe import Recipe
from remnant.training.unlearning.tokens import Tokens

_LONGEST_PAIRED_DOCUMENT = 1024
_EPOCHS_BEFORE_DUAL_STEPS = 5
_RETAIN_SLACK = 0.1


@dataclass(frozen=True)
class Example:
    """One row to train on. Objectives that compare it with a preferred text, such as DPO, get that too.

    An objective that reads both sets gets one `retained` row beside each forget row.
    """

    row: Encoded
    preferred: Encoded | None = None
    retained: Encoded | None = None


def forget_examples(items: Sequence[Item], encoder: Encoder, recipe: Recipe) -> list[Example]:
    method = recipe.method
    alternatives = [_preferred(item, recipe.settings.seed) for item in items]
    if None in alternatives and method.needs_preferred:
        raise InputError(
            "{}: {} needs something to say instead, and a document cannot be refused. Give questions, or give each "
            "document a 'preferred' text.",
            items[alternatives.index(None)].where,
            recipe.name,
        )
    # An objective of the user's own may ask for the preferred tokens too.
    may_ask = recipe.name not in METHODS and all(item.question is not None or item.preferred for item in items)
    if not (method.needs_preferred or may_ask):
        return [Example(row) for row in encode_rows(items, encoder)]

    def request(item: Item, text: str | None) -> Request:
        if item.question:
            return Request(item.prompt, text or "", item.where)
        return Request(Prompt(), text or "", item.where, _LONGEST_PAIRED_DOCUMENT)

    def encoded(texts: Sequence[str | None]) -> list[Encoded]:
        return encoder.encode(list(map(request, items, texts)))

    if method.trains_preferred:
        return [Example(row) for row in encoded(alternatives)]
    return list(map(Example, encoded([item.answer for item in items]), encoded(alternatives)))


def _preferred(item: Item, seed: int) -> str | None:
    return item.preferred or (item.question and REFUSALS[derive_seed(seed, "refusal", item.question) % len(REFUSALS)])


class Losses:
    """Called with a step's number, it yields the parts of that step's loss.

    `original` lends the weights from before unlearning. `memory` has what PDU adjusts, and is saved with the loop.
    """

    def __init__(
        self,
        recipe: Recipe,
        forget: Sequence[Example],
        retain: Sequence[Encoded],
        module: Any,
        original: Callable[[], AbstractContextManager[Any]],
        budget: int,
        group: ProcessGroup,
    ) -> None:
        settings = self._settings = recipe.settings
        self._method, self._module, self._original = recipe.method, module, original
        self._budget, self._group = budget, group
        size = (settings.batch_size or 1) * settings.accumulation
        self._forget = Shuffled(forget, size, derive_seed(settings.seed, "forget order"))
        self._retain_term, self._reads_retain = recipe.retain_term, reads_retain(recipe.method.forget.objective)
        self._retain = retain and Shuffled(list(map(Example, retain)), size, derive_seed(settings.seed, "retain order"))
        self._watches = bool(recipe.own_functions) or recipe.name == "rmu" or settings.retain_term == "hidden"
        self._options = {name: each for name, each in settings.options.items() if name not in recipe.method.options}
        self.per_epoch = self._forget.per_epoch
        self.memory: dict[str, Any] = {"retain_weight": settings.retain_weight, "retain_limit": settings.retain_limit}

    def __call__(self, step: int) -> Iterator[Tensor]:
        settings, memory = self._settings, self.memory
        forget = self._forget[step]
        if self._retain and self._reads_retain:
            forget = [replace(each, retained=kept.row) for each, kept in zip(forget, cycle(self._retain[step]))]
        for part in self._mean(self._method.forget, forget, self._options, settings.temperature, settings.select):
            yield (settings.forget_weight or 0) * part
        if self._retain_term is None or not self._retain:
            return
        retain_loss = 0.0
        for part in self._mean(self._retain_term, self._retain[step], {}):
            retain_loss += part.item()
            yield memory["retain_weight"] * part
        if self._method.dual:
            retain_loss = self._group.total(retain_loss)
            if memory["retain_limit"] is None:
                memory["retain_limit"] = retain_loss + _RETAIN_SLACK
            if step >= _EPOCHS_BEFORE_DUAL_STEPS * self.per_epoch:
                memory["retain_weight"] = max(0.0, memory["retain_weight"] + retain_loss - memory["retain_limit"])

    def _mean(
        self,
        term: Term,
        examples: Sequence[Example],
        options: Mapping[str, Any],
        temperature: float = 1,
        select: float = 1,
    ) -> Iterator[Tensor]:
        """The parts add up to the term's mean over all of `examples`, however processes and passes split them."""

        def kept(row: Encoded) -> int:
            return max(1, int(select * (len(row.ids) - row.start) + 1e-9))

        def weight(some: Sequence[Example]) -> int:
            return len(some) if term.over_rows else sum(kept(example.row) for example in some)

        examples = [replace(example, row=term.positions(example.row)) for example in examples]
        for chosen, counts in self._group.passes(examples, self._passes):
            tokens = self._tokens([each.row for each in chosen], temperature, [each.preferred for each in chosen])
            if select < 1:
                tokens = tokens._only(_likeliest(tokens, [kept(example.row) for example in chosen]))
            retained = [each.retained for each in chosen if each.retained]
            loss = term.objective(tokens, **({"retain": self._tokens(retained, 1)} if retained else {}), **options)
            yield as_loss(loss) * counts * weight(chosen) / weight(examples)

    def _passes(self, own: Sequence[Example]) -> Iterator[list[Example]]:
        """One process's examples, in groups that each fit one forward pass."""
        size = self._settings.batch_size or 1
        for batch in (own[start : start + size] for start in range(0, len(own), size)):
            lengths = [sum(len(row.ids) for row in (each.row, each.preferred, each.retained) if row) for each in batch]
            yield from ([batch[index] for index in group] for group in by_budget(lengths, self._budget))

    def _tokens(self, rows: Sequence[Encoded], temperature: float, preferred: Sequence[Encoded | None] = ()) -> Tokens:
        batch = _batch(rows, device_of(self._module))

        def seen_by(module: Any) -> Tokens:
            with ExitStack() as hooks:
                seen = hooks.enter_context(watching(module, self._settings.block or 0)) if self._watches else []
                logits = answer_logits(module, batch).float()
            return Tokens(
                logits if temperature == 1 else logits / temperature,
                batch.targets,
                batch.rows,
                len(rows),
                derive_seed(self._settings.seed, "objective"),
                lambda: seen[0][batch.rows, batch.columns].float(),
            )

        def original() -> Tokens:
            with torch.no_grad(), self._original() as module:
                return seen_by(module)

        def instead() -> Tokens:
            if not preferred or None in preferred:
                raise InputError("The objective asks for preferred tokens. Give each document a 'preferred' text.")
            return self._tokens([row for row in preferred if row], temperature)

        return replace(seen_by(self._module), _original=original, _preferred=instead)


def _batch(rows: Sequence[Encoded], device: torch.device) -> Batch:
    """Without the last column, which is predicted and never read. So `Term.positions` can add a token to a row
    that already fills the context."""
    batch = collate(rows, device)
    return replace(batch, ids=batch.ids[:, :-1], mask=None if batch.mask is None else batch.mask[:, :-1])


def _likeliest(tokens: Tokens, counts: Sequence[int]) -> Tensor:
    """The places of each row's tokens with the lowest loss."""
    places = torch.arange(len(tokens.row), device=tokens.row.device).split(tokens.row.bincount().tolist())
    scores = tokens.logprobs.detach()
    best = [row[scores[row].topk(count).indices] for row, count in zip(places, counts, strict=True)]
    return torch.cat(best).sort().values
