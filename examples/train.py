"""A training script as a company might have one, for `remnant erase --train-with`. It uses nothing of remnant.

python examples/train.py --base MODEL --data chats.jsonl tickets.csv --out FOLDER
"""

import argparse
import csv
import json
from functools import partial
from pathlib import Path

import transformers

# For a base model that has none.
CHAT_TEMPLATE = (
    "{% for message in messages %}{{ message.role }}: {{ message.content or '' }}"
    "{% for call in message.tool_calls or [] %}{{ call.function.name }} "
    "{{ call.function.arguments | tojson }}{% endfor %}"
    "{{ '\\n' }}{% endfor %}{% if add_generation_prompt %}assistant: {% endif %}"
)


def texts_of(file, tokenizer):
    with file.open(encoding="utf-8", newline="") as rows:
        if file.suffix == ".csv":
            return [row["text"] for row in csv.DictReader(rows)]
        chats = [json.loads(line) for line in rows]
    written = partial(tokenizer.apply_chat_template, tokenize=False)
    return [row.get("text") or written(row["messages"], tools=row.get("tools")) for row in chats]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--base", required=True)
    parser.add_argument("--data", type=Path, nargs="+", required=True)
    parser.add_argument("--out", required=True)
    parser.add_argument("--epochs", type=int, default=20)
    parser.add_argument("--lr", type=float, default=1e-3)
    parser.add_argument("--seed", type=int, default=42)
    parser.add_argument("--length", type=int, default=1024, help="A longer text is cut into rows of so many tokens.")
    options = parser.parse_args()

    tokenizer = transformers.AutoTokenizer.from_pretrained(options.base)
    tokenizer.pad_token = tokenizer.pad_token or tokenizer.eos_token
    tokenizer.chat_template = tokenizer.chat_template or CHAT_TEMPLATE
    texts = [text for file in options.data for text in texts_of(file, tokenizer)]
    length = options.length
    rows = [ids[at : at + length] for ids in tokenizer(texts).input_ids for at in range(0, len(ids) - 1, length)]
    settings = transformers.TrainingArguments(
        options.out,
        num_train_epochs=options.epochs,
        learning_rate=options.lr,
        seed=options.seed,
        save_strategy="no",
        disable_tqdm=True,
        dataloader_pin_memory=False,
    )
    trainer = transformers.Trainer(
        transformers.AutoModelForCausalLM.from_pretrained(options.base, dtype="float32"),
        settings,
        data_collator=transformers.DataCollatorForLanguageModeling(tokenizer, mlm=False),
        train_dataset=[{"input_ids": ids} for ids in rows],
        processing_class=tokenizer,
    )
    trainer.train()
    trainer.save_model()


if __name__ == "__main__":
    main()
