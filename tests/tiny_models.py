"""Models of width 16 with random weights, in the forms in which people keep theirs."""

import peft
import torch
import transformers
from safetensors.torch import load_file, save_file

from remnant.research.synthetic.models import write_blank_model
from remnant.research.synthetic.people import vocabulary

_SIZES = {
    "hidden_size": 16,
    "intermediate_size": 32,
    "num_hidden_layers": 2,
    "num_attention_heads": 2,
    "num_key_value_heads": 2,
    "head_dim": 8,
    "max_position_embeddings": 512,
    "initializer_range": 0.2,
    "tie_word_embeddings": False,
    "pad_token_id": None,
}
_EXPERTS = {"num_experts_per_tok": 2}
_MAMBA = {"mamba_n_heads": 2, "mamba_d_head": 16, "mamba_d_state": 4, "mamba_chunk_size": 16}
ARCHITECTURES = {
    "llama": {},
    "qwen3_moe": _EXPERTS | {"num_experts": 4, "moe_intermediate_size": 16},
    "gpt_oss": _EXPERTS | {"num_local_experts": 4},
    "llama4_text": _EXPERTS | {"num_local_experts": 4, "intermediate_size_mlp": 32},
    "falcon_h1": _MAMBA | {"mamba_d_ssm": 32},
    "granitemoehybrid": _MAMBA
    | _EXPERTS
    | {"num_local_experts": 4, "shared_intermediate_size": 32, "layer_types": ["mamba", "attention"]},
}


def build(architecture, seed=0, **changes):
    settings = _SIZES | {"vocab_size": 32} | ARCHITECTURES.get(architecture, {}) | changes
    torch.manual_seed(seed)
    return transformers.AutoModelForCausalLM.from_config(transformers.AutoConfig.for_model(architecture, **settings))


def write_model(folder, architecture="llama", seed=0, **changes):
    write_blank_model(folder, vocabulary())
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    tokens = {name: getattr(tokenizer, name) for name in ("bos_token_id", "eos_token_id")}
    build(architecture, seed, **tokens | {"vocab_size": len(tokenizer)} | changes).save_pretrained(folder)
    return folder


def write_quantised(folder, source, scheme):
    """`scheme` is nf4 or int8."""
    options = {"load_in_4bit": True, "bnb_4bit_quant_type": "nf4"} if scheme == "nf4" else {"load_in_8bit": True}
    settings = transformers.BitsAndBytesConfig(**options)
    module = transformers.AutoModelForCausalLM.from_pretrained(source, quantization_config=settings, device_map="cpu")
    module.save_pretrained(folder)
    transformers.AutoTokenizer.from_pretrained(source).save_pretrained(folder)
    return folder


def write_adapter(folder, base, seed=0, *, added=(), loader=transformers.AutoModelForCausalLM, **options):
    """Returns the adapted module. `added` are tokens that the base lacks."""
    module, tokenizer = loader.from_pretrained(base, device_map="cpu"), transformers.AutoTokenizer.from_pretrained(base)
    torch.manual_seed(seed)
    if added:
        tokenizer.add_tokens(list(added))
        module.resize_token_embeddings(len(tokenizer), mean_resizing=False)
        tokenizer.save_pretrained(folder)
    settings = {"task_type": "CAUSAL_LM", "target_modules": "all-linear", "init_lora_weights": False, "r": 2}
    adapted = peft.get_peft_model(module, peft.LoraConfig(**settings | options))
    adapted.save_pretrained(folder, save_embedding_layers=bool(added))
    return adapted.eval()


def write_vision_model(folder, architecture):
    write_model(folder)
    text = _SIZES | {"vocab_size": transformers.AutoConfig.from_pretrained(folder).vocab_size}
    vision = {"hidden_size": 16, "intermediate_size": 16}
    if architecture == "qwen3_5":
        text |= {"layer_types": ["full_attention"] * 2}
        vision |= {"depth": 1, "num_heads": 2, "out_hidden_size": 16, "num_position_embeddings": 4}
    else:
        text |= {"model_type": "mistral"}
        vision |= {"model_type": "pixtral", "num_hidden_layers": 1, "num_attention_heads": 2, "head_dim": 8}
    config = transformers.AutoConfig.for_model(architecture, text_config=text, vision_config=vision)
    torch.manual_seed(0)
    transformers.AutoModelForImageTextToText.from_config(config).save_pretrained(folder)
    return folder


def plain_logprobs(module, row):
    logprobs = module(input_ids=torch.tensor([row.ids])).logits[0].log_softmax(-1).detach()
    return [float(logprobs[at - 1, row.ids[at]]) for at in range(row.start, row.stop)]


def change_weights(folder, change, name="model.safetensors"):
    save_file(change(load_file(folder / name)), folder / "new", {"format": "pt"})
    (folder / "new").replace(folder / name)
