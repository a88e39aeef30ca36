"""Where new adapters go."""

import pytest
import torch
from tiny_models import ARCHITECTURES, build

from remnant.training.trainable import with_lora


@pytest.mark.parametrize("architecture", ARCHITECTURES)
def test_one_step_moves_every_matrix_of_attention_and_of_the_experts(architecture):
    module = build(architecture).eval()
    before = {name: each.detach().clone() for name, each in module.named_parameters()}
    adapted, ids = with_lora(module, architecture, 16, 0), torch.arange(32)[None]
    adapted(input_ids=ids, labels=ids, use_cache=False).loss.backward()
    torch.optim.SGD([each for each in adapted.parameters() if each.requires_grad], lr=1.0).step()
    moved = {name for name, each in adapted.merge_and_unload().named_parameters() if not each.equal(before[name])}
    stacked = {name for name, each in before.items() if each.dim() == 3 and "conv" not in name}
    assert bool(stacked) == (architecture not in ("llama", "falcon_h1"))
    assert moved >= stacked | {name for name in before if name.endswith(("q_proj.weight", "in_proj.weight"))}
    assert not any(word in name for name in moved for word in ("embed", "lm_head", "norm", "conv"))


def test_experts_share_the_rank():
    adapted = with_lora(build("gpt_oss"), "gpt-oss", 16, 0)
    trained = [each.numel() for name, each in adapted.named_parameters() if "experts" in name and each.requires_grad]
    # Two blocks of four experts at rank 4, each with a matrix of 16 by 64 and one of 32 by 16.
    assert sum(trained) == 2 * 4 * 4 * ((16 + 64) + (32 + 16))
