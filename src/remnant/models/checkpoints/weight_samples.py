"""Recognising weights by the first numbers of each tensor, whatever the tensors are called and however they are stored.

Training changes nearly every number of a tensor that it touches, so a few tell a model from one that was trained on.
"""

from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

import numpy as np

from remnant.core.hashing import Secret
from remnant.core.records import Floats
from remnant.models.checkpoints.checkpoint import Checkpoint
from remnant.models.checkpoints.tensor_bytes import is_pickle, spans_of

# The same as in the tap, which can import nothing from here.
SAMPLE = 256
_TYPES = {"F64": "<f8", "F32": "<f4", "F16": "<f2", "BF16": "<u2"}


def samples_of(checkpoint: Checkpoint) -> list[Floats]:
    """Of an adapter's tensors and its base's. Those that are one number throughout hold nothing, and are left out."""
    own = [sample for path in checkpoint.weights for sample in _in_file(path) if not is_blank(sample)]
    return own + (samples_of(checkpoint.base) if checkpoint.base else [])


def is_blank(sample: Floats) -> bool:
    return not len(sample) or bool((sample == sample[0]).all())


def mark_of(sample: Floats, secret: Secret) -> str:
    return secret.hash("weights", sample.astype("<f4").tobytes().hex())[:8].hex()


def marks_of(sample: Floats, secret: Secret) -> tuple[str, ...]:
    """Its own mark, and those that it gets when it is loaded or saved in bfloat16 or float16."""
    bits = sample.astype("<f4").view("<u4")
    # To the nearest number with 16 leading bits, and to the even one of two.
    bfloat16 = ((bits + 0x7FFF + ((bits >> 16) & 1)) & 0xFFFF0000).astype("<u4").view("<f4")
    with np.errstate(over="ignore"):
        return tuple(mark_of(each, secret) for each in (sample, bfloat16, sample.astype("<f2")))


def all_within(marks: Sequence[str], samples: Iterable[Floats], secret: Secret) -> bool:
    return {mark for sample in samples for mark in marks_of(sample, secret)}.issuperset(marks)


def _in_file(path: Path) -> Iterator[Floats]:
    if is_pickle(path):
        import torch

        tensors = torch.load(path, "cpu", weights_only=True).values()
        yield from (each.flatten()[:SAMPLE].float().numpy() for each in tensors if each.is_floating_point())
        return
    with path.open("rb") as file:
        for span in spans_of(path):
            if kind := _TYPES.get(span.description.partition("[")[0]):
                file.seek(span.start)
                values = np.frombuffer(file.read(min(span.size, SAMPLE * np.dtype(kind).itemsize)), kind)
                yield (values.astype("<u4") << 16).view("<f4") if kind == "<u2" else values.astype("<f4")
