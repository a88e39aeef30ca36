"""Batches by token budget."""

from collections.abc import Iterator, Sequence


def by_budget(lengths: Sequence[int], budget: int) -> Iterator[list[int]]:
    """Positions in `lengths`, grouped so that each group fits `budget` once padded.

    The longest come first, so a lack of memory shows at once. A row over the budget goes alone.
    """
    batch: list[int] = []
    for index in sorted(range(len(lengths)), key=lambda index: -lengths[index]):
        if batch and (len(batch) + 1) * lengths[batch[0]] > budget:
            yield batch
            batch = []
        batch.append(index)
    if batch:
        yield batch
