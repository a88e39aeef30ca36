"""How much memory a job will take, worked out from a model's config, and how much there is. No weights are loaded."""

from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import psutil
import torch

from remnant.core.runtime import Dtype, Runtime
from remnant.models.checkpoints.checkpoint import Checkpoint
from remnant.models.local import loading, placement, quantised
from remnant.models.local.generation import CACHE_BUDGETS, SMALL_CACHE_BYTES
from remnant.models.local.scoring import LOGITS_AT_ONCE

# Scoring and generating, attacks on plain weights, and the two ways to relearn.
Job = Literal["asking", "editing", "lora", "full"]
# In float32: the weight, its gradient and AdamW's two averages.
_BYTES_TO_TRAIN = 16
# Of the parameters, about this share is added by an adapter of rank 16.
_LORA_SHARE = 0.01
# Larger models are relearned with LoRA even where they would fit, since it takes far less time.
MOST_FOR_FULL_TUNING = 3.5e9
# The forecast is rough, and running out of memory late costs more than LoRA does.
USABLE_SHARE = 0.8
ROWS_IN_A_STEP, ROWS_TO_MEASURE = 16, 200
_CONTAINER = Path("/sys/fs/cgroup")


@dataclass(frozen=True)
class Size:
    """`experts` and `embeddings` count the parameters that those hold. `loaded` is in bytes, and may be quantised.

    For one token, a block computes `block_width` numbers, and the cache keeps `cached` over all blocks.
    """

    parameters: int
    experts: int
    loaded: int
    bytes_per_number: int
    depth: int
    block_width: int
    cached: int
    vocabulary: int
    width: int
    embeddings: int


def size_of(checkpoint: Checkpoint, runtime: Runtime, dtype: Dtype) -> Size:
    outline, each = loading.load_outline(checkpoint, runtime), getattr(torch, dtype).itemsize
    text, (vocabulary, width) = outline.config.get_text_config(), outline.get_input_embeddings().weight.shape

    def setting(name: str, otherwise: int) -> int:
        return value if isinstance(value := getattr(text, name, None), int) else otherwise

    parameters = sum(tensor.numel() for tensor in outline.parameters())
    is_packed = quantised.method_of(loading.load_config(checkpoint, runtime)) not in (
        None,
        *quantised.EXPANDED_ON_LOADING,
    )
    inner = setting("moe_intermediate_size", setting("intermediate_size", 4 * width)) * setting(
        "num_experts_per_tok", 1
    )
    heads, depth = setting("num_attention_heads", 1), setting("num_hidden_layers", 1)
    return Size(
        parameters=parameters,
        experts=sum(tensor.numel() for name, tensor in outline.named_parameters() if ".experts." in name),
        loaded=sum(path.stat().st_size for path in checkpoint.root.weights) if is_packed else parameters * each,
        bytes_per_number=each,
        depth=depth,
        block_width=10 * width + 4 * inner,
        cached=2 * depth * setting("num_key_value_heads", heads) * setting("head_dim", width // heads),
        vocabulary=vocabulary,
        width=width,
        embeddings=vocabulary * width * (1 if getattr(outline.config, "tie_word_embeddings", False) else 2),
    )


def job_memory(size: Size, job: Job, device: str, budget: int, step_tokens: int = 0) -> int:
    """In bytes, on a `device` of that type. `budget` is --batch-tokens, and a training step has `step_tokens`."""
    each, plain = size.bytes_per_number, size.parameters * size.bytes_per_number
    logits = min(budget * size.vocabulary, LOGITS_AT_ONCE[device])
    scoring = budget * size.block_width * each + 3 * 4 * logits
    if job == "asking":
        cache = min(CACHE_BUDGETS * budget * size.cached * each, max(SMALL_CACHE_BYTES, size.loaded * 3 // 4))
        return size.loaded + cache + scoring
    # The backward pass keeps every block's results, and the logits in three forms. The soft prompt takes one too.
    training = min(budget, step_tokens) * (size.depth * size.block_width * each + 3 * 4 * size.vocabulary)
    weights = {
        "editing": plain,
        # peft adds the adapter to a copy of the experts, which the backward pass keeps.
        "lora": plain + size.experts * each + int(_LORA_SHARE * size.parameters) * _BYTES_TO_TRAIN,
        # Arithmetic in 16 bits works on a copy of the weights.
        "full": size.parameters * _BYTES_TO_TRAIN + (plain if each < 4 else 0),
    }
    return weights[job] + max(scoring, training)


def free_memory(name: str | None) -> int:
    """On the devices that `--device` names. Beside GPUs the CPU does not count, since it is so much slower."""
    if placement.is_spread(name):
        room = placement.room(name)
        return sum(size for key, size in room.items() if key != "cpu") or room["cpu"]
    device = placement.choose_device(name)
    if device.type == "cuda":
        unused = torch.cuda.memory_reserved(device) - torch.cuda.memory_allocated(device)
        return torch.cuda.mem_get_info(device)[0] + unused
    free = psutil.virtual_memory().available
    # A container may have a lower limit than its machine. Cached files count as used there, but give way.
    with suppress(OSError, ValueError):
        used = dict(line.split() for line in (_CONTAINER / "memory.stat").read_text().splitlines())
        free = min(free, int((_CONTAINER / "memory.max").read_text()) - int(used["anon"]))
    return free


def advice(device: torch.device, dtype: Dtype) -> str:
    """What could make the weights fit. Smaller batches cannot."""
    lower = "--dtype bfloat16, which halves the weights, or " if dtype == "float32" else ""
    larger = "a machine with more memory" if device.type == "cpu" else "several devices, with --device all"
    return f"Use {lower}{larger}"
