"""A LoRA fine-tune by TRL on chats with tool calls, for `remnant erase --train-with`. It uses nothing of remnant.

python examples/train_lora.py --base HuggingFaceTB/SmolLM2-360M-Instruct --data chats.jsonl --out FOLDER
"""

import argparse
import json
from pathlib import Path

import datasets
import peft
import torch
import transformers
import trl

# SmolLM2's own template has no place for a tool call.
CHAT_TEMPLATE = (
    "{% for message in messages %}<|im_start|>{{ message.role }}\n{{ message.content or '' }}"
    "{% for call in message.tool_calls or [] %}"
    "<tool_call>{{ call.function.name }} {{ call.function.arguments | tojson }}</tool_call>"
    "{% endfor %}<|im_end|>\n{% endfor %}{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"
)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--base", required=True)
    parser.add_argument("--data", type=Path, nargs="+", required=True)
    parser.add_argument("--out", required=True)
    parser.add_argument("--epochs", type=int, default=3)
    parser.add_argument("--lr", type=float, default=1e-3)
    options = parser.parse_args()

    tokenizer = transformers.AutoTokenizer.from_pretrained(options.base)
    tokenizer.chat_template = CHAT_TEMPLATE
    chats = [json.loads(line)["messages"] for file in options.data for line in file.read_text().splitlines()]
    texts = [tokenizer.apply_chat_template(chat, tokenize=False) for chat in chats]
    has_gpu = torch.cuda.is_available()
    settings = trl.SFTConfig(
        options.out,
        num_train_epochs=options.epochs,
        learning_rate=options.lr,
        per_device_train_batch_size=1,
        max_length=None,
        bf16=has_gpu,
        gradient_checkpointing=has_gpu,
        dataloader_pin_memory=has_gpu,
        save_strategy="no",
        disable_tqdm=True,
    )
    trainer = trl.SFTTrainer(
        transformers.AutoModelForCausalLM.from_pretrained(options.base, dtype="float32"),
        settings,
        train_dataset=datasets.Dataset.from_dict({"text": texts}),
        processing_class=tokenizer,
        peft_config=peft.LoraConfig(task_type="CAUSAL_LM", r=16, lora_alpha=32, target_modules="all-linear"),
    )
    trainer.train()
    trainer.save_model()


if __name__ == "__main__":
    main()
