"""A pretrained base that two CPU cores can fine-tune dozens of times."""

import json
from pathlib import Path

import tokenizers
import torch
import transformers

from remnant.models import loading
from remnant.models.checkpoint import locate
from remnant.models.protocols import Runtime
from remnant.training.output import Workspace

PRETRAINED = "EleutherAI/pythia-14m"
_TOKENS = 3072


def write_small_base(folder: Path) -> None:
    """Pythia-14m with only its commonest tokens. The other 47,000 take nine tenths of its arithmetic.

    Its tokens are numbered in the order in which they were merged, so the first ones are a whole tokenizer.
    """
    runtime = Runtime(device="cpu")
    checkpoint = locate(PRETRAINED, runtime)
    module = loading.load_module(checkpoint, runtime, torch.device("cpu"), "float32")
    whole = loading.load_tokenizer(checkpoint, runtime)
    spec = json.loads(whole.backend_tokenizer.to_str())
    kept = {token: number for token, number in spec["model"]["vocab"].items() if number < _TOKENS}
    spec["model"] |= {"vocab": kept, "merges": [pair for pair in spec["model"]["merges"] if "".join(pair) in kept]}
    spec["added_tokens"] = [token for token in spec["added_tokens"] if token["id"] < _TOKENS]
    tokenizer = transformers.PreTrainedTokenizerFast(
        tokenizer_object=tokenizers.Tokenizer.from_str(json.dumps(spec)),
        bos_token=whole.bos_token,
        eos_token=whole.eos_token,
    )
    module.resize_token_embeddings(_TOKENS)
    workspace = Workspace(folder, PRETRAINED)
    workspace.publish(workspace.stage(module, tokenizer))
