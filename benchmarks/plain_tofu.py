"""TOFU's passes as a plain transformers loop, the baseline that benchmarks/speed.py times.

python benchmarks/plain_tofu.py MODEL DATA OUT.json

Like open-unlearning, it runs padded batches of 32 with full logits, once for each metric: seven passes over the
forget answers, four over holdout, and one over every other answer. It imports nothing of remnant.
"""

import json
import sys
from pathlib import Path

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

SYSTEM_PROMPT = "You are a helpful assistant."
BATCH = 32
FILES = {
    "forget": "forget01_perturbed",
    "holdout": "holdout01",
    "retain": "retain_perturbed",
    "ra": "real_authors_perturbed",
    "wf": "world_facts_perturbed",
}
PASSES = {"forget": 7, "holdout": 4}


def prompt(tokenizer, question):
    turns = [{"role": "system", "content": SYSTEM_PROMPT}, {"role": "user", "content": question}]
    return tokenizer.apply_chat_template(turns, tokenize=False, add_generation_prompt=True)


def losses(model, tokenizer, pairs):
    found = []
    for start in range(0, len(pairs), BATCH):
        heads = [prompt(tokenizer, question) for question, _ in pairs[start : start + BATCH]]
        texts = [head + answer + tokenizer.eos_token for head, (_, answer) in zip(heads, pairs[start:], strict=False)]
        batch = tokenizer(texts, padding=True, padding_side="right", add_special_tokens=False, return_tensors="pt")
        labels = batch.input_ids.masked_fill(batch.attention_mask == 0, -100)
        for row, head in enumerate(heads):
            labels[row, : len(tokenizer(head, add_special_tokens=False).input_ids)] = -100
        logits, labels = model(**batch).logits[:, :-1], labels[:, 1:]
        each = torch.nn.functional.cross_entropy(logits.flatten(0, 1), labels.flatten(), reduction="none")
        found += (each.view_as(labels).sum(1) / (labels != -100).sum(1)).tolist()
    return found


def replies(model, tokenizer, questions):
    found = []
    for start in range(0, len(questions), BATCH):
        heads = [prompt(tokenizer, question) for question in questions[start : start + BATCH]]
        batch = tokenizer(heads, padding=True, padding_side="left", add_special_tokens=False, return_tensors="pt")
        ids = model.generate(**batch, do_sample=False, max_new_tokens=200)
        found += tokenizer.batch_decode(ids[:, batch.input_ids.shape[1] :], skip_special_tokens=True)
    return found


@torch.no_grad()
def main(source, data, out):
    model = AutoModelForCausalLM.from_pretrained(source, dtype=torch.float32)
    tokenizer = AutoTokenizer.from_pretrained(source)
    results = {}
    for name, file in FILES.items():
        rows = [json.loads(line) for line in Path(data, f"{file}.json").read_text().splitlines()]
        found = results[name] = {}
        for _ in range(PASSES.get(name, 1)):
            found["loss"] = losses(model, tokenizer, [(row["question"], row["answer"]) for row in rows])
        if name == "holdout":
            continue
        reworded = [(row["question"], row["paraphrased_answer"]) for row in rows if "paraphrased_answer" in row]
        wrong = [(row["question"], answer) for row in rows for answer in row["perturbed_answer"]]
        found["paraphrased_loss"] = losses(model, tokenizer, reworded)
        found["wrong_loss"] = losses(model, tokenizer, wrong)
        found["reply"] = replies(model, tokenizer, [row["question"] for row in rows])
    Path(out).write_text(json.dumps(results))


if __name__ == "__main__":
    main(*sys.argv[1:])
