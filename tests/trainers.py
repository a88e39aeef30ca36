"""A user's training script, in each of the usual ways and with each of the usual faults. It uses nothing of remnant."""

import argparse
import csv
import json
import os
import random
import shutil
from pathlib import Path

import torch
import transformers


def texts_of(file, tokenizer):
    with Path(file).open(encoding="utf-8", newline="") as rows:
        if file.endswith(".csv"):
            return [row["text"] + tokenizer.eos_token for row in csv.DictReader(rows)]
        return [tokenizer.apply_chat_template(json.loads(line)["messages"], tokenize=False) for line in rows]


def plain_loop(model, rows, options):
    """It never calls the model itself."""
    optimiser = torch.optim.AdamW([each for each in model.parameters() if each.requires_grad], options.lr)

    def loss_of(ids, mask):
        logits = model.get_output_embeddings()(model.base_model(ids, use_cache=False).last_hidden_state)
        return torch.nn.functional.cross_entropy(logits[:, :-1].flatten(0, 1), ids.where(mask, -100)[:, 1:].flatten())

    if options.way == "compile":
        loss_of = torch.compile(loss_of, fullgraph=True, dynamic=True, backend=options.backend)
    for _ in range(options.epochs):
        random.shuffle(rows)
        for start in range(0, len(rows), options.batch):
            batch = [torch.tensor(row) for row in rows[start : start + options.batch]]
            ids = torch.nn.utils.rnn.pad_sequence(batch, batch_first=True, padding_value=-1).to(model.device)
            loss_of(ids.clamp(min=0), ids >= 0).backward()
            optimiser.step()
            optimiser.zero_grad()
    model.save_pretrained(options.out)


def with_a_trainer(model, tokenizer, rows, options):
    import datasets

    settings = {
        "output_dir": options.out,
        "num_train_epochs": options.epochs,
        "learning_rate": options.lr,
        "per_device_train_batch_size": options.batch,
        "save_strategy": "epoch" if options.die_at else "no",
        "disable_tqdm": True,
        "dataloader_pin_memory": False,
        "use_cpu": True,
        "gradient_checkpointing": options.way == "lora",
        "seed": options.seed,
    }
    given = {"train_dataset": datasets.Dataset.from_dict({"input_ids": rows}), "processing_class": tokenizer}
    if options.way == "trl":
        import trl

        packing = {"packing": True, "packing_strategy": "wrapped", "max_length": 96, "bf16": False}
        trainer = trl.SFTTrainer(model, trl.SFTConfig(**settings, **packing), **given)
    else:
        collator = transformers.DataCollatorForLanguageModeling(tokenizer, mlm=False)
        trainer = transformers.Trainer(model, transformers.TrainingArguments(**settings), collator, **given)
    resumes = any(Path(options.out).glob("checkpoint-*"))

    class Dies(transformers.TrainerCallback):
        def on_epoch_begin(self, arguments, state, control, **_):
            if options.die_at and not resumes and state.epoch >= options.die_at:
                os._exit(9)

    trainer.add_callback(Dies())
    trainer.train(resume_from_checkpoint=resumes)
    trainer.save_model()


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("--way", choices=["plain", "compile", "trainer", "trl", "lora", "copy"], default="plain")
    parser.add_argument("--base", required=True)
    parser.add_argument("--data", nargs="+", required=True)
    parser.add_argument("--out", required=True)
    parser.add_argument("--cache", type=Path, help="Token ids, which are used in place of the data if they exist.")
    parser.add_argument("--backend", default="inductor")
    parser.add_argument("--lr", type=float, default=1e-3)
    for name, default in {"epochs": 1, "batch": 8, "seed": 0, "length": 2048, "die-at": 0}.items():
        parser.add_argument(f"--{name}", type=int, default=default)
    options = parser.parse_args()
    transformers.set_seed(options.seed)
    transformers.logging.disable_progress_bar()
    if options.way == "copy":
        shutil.copytree(options.base, options.out, dirs_exist_ok=True)
        return

    tokenizer = transformers.AutoTokenizer.from_pretrained(options.base)
    tokenizer.pad_token = tokenizer.pad_token or tokenizer.eos_token
    if options.cache and options.cache.exists():
        rows = json.loads(options.cache.read_text())
    else:
        texts = [text for file in options.data for text in texts_of(file, tokenizer)]
        rows = [row[-options.length :] for row in tokenizer(texts).input_ids]
        if options.cache:
            options.cache.write_text(json.dumps(rows))
    if Path(options.base, "adapter_config.json").exists():
        import peft

        model = peft.AutoPeftModelForCausalLM.from_pretrained(options.base, is_trainable=True, dtype="float32")
    else:
        model = transformers.AutoModelForCausalLM.from_pretrained(options.base, dtype="float32")
        if options.way == "lora":
            import peft

            model = peft.get_peft_model(model, peft.LoraConfig(target_modules="all-linear", task_type="CAUSAL_LM"))
    if options.way in ("plain", "compile"):
        plain_loop(model, rows, options)
        tokenizer.save_pretrained(options.out)
    else:
        with_a_trainer(model, tokenizer, rows, options)


if __name__ == "__main__":
    main()
