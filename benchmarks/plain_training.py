"""Fine-tuning as a plain PyTorch loop does it. It is the yardstick of cost.py, and uses nothing of remnant."""

import json
import random
import time

import torch
import transformers

BATCH = 16


def encoded(tokenizer, row):
    """The tokens of the prompt, and those of the answer."""
    if tokenizer.chat_template:
        turn = [{"role": "user", "content": row["question"]}]
        prompt, answer = tokenizer.apply_chat_template(turn, tokenize=False, add_generation_prompt=True), row["answer"]
    else:
        prompt, answer = f"Question: {row['question']}\nAnswer:", f" {row['answer']}"
    return tokenizer(prompt).input_ids, [*tokenizer(answer, add_special_tokens=False).input_ids, tokenizer.eos_token_id]


def fine_tune(base, rows, out, *, epochs, lr, seed):
    """Returns the number of steps and their CPU seconds. A model that is there already is kept."""
    if (record := out.with_suffix(".json")).exists():
        return json.loads(record.read_text())
    torch.manual_seed(seed)
    torch.set_flush_denormal(True)
    tokenizer = transformers.AutoTokenizer.from_pretrained(base)
    model = transformers.AutoModelForCausalLM.from_pretrained(base, dtype="float32").train()
    pairs, draw = [encoded(tokenizer, row) for row in rows], random.Random(seed)
    order = [pair for _ in range(epochs) for pair in draw.sample(pairs, len(pairs))]
    steps = len(order) // BATCH
    optimiser = torch.optim.AdamW(model.parameters(), lr, fused=True)
    schedule = transformers.get_cosine_schedule_with_warmup(optimiser, steps // 20, steps)
    started = time.process_time()
    for step in range(steps):
        batch = order[step * BATCH : (step + 1) * BATCH]
        width = max(len(prompt) + len(answer) for prompt, answer in batch)
        ids = torch.tensor([(prompt + answer + [0] * width)[:width] for prompt, answer in batch])
        labels = torch.tensor([([-100] * len(prompt) + answer + [-100] * width)[:width] for prompt, answer in batch])
        loss = model(input_ids=ids, labels=labels, use_cache=False).loss
        loss.backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimiser.step()
        schedule.step()
        optimiser.zero_grad()
    spent = {"steps": steps, "cpu_seconds": time.process_time() - started, "last_loss": loss.item()}
    model.save_pretrained(out)
    tokenizer.save_pretrained(out)
    record.write_text(json.dumps(spent))
    return spent
