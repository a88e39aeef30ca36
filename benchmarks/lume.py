"""The main job on real input: erase one of LUME's people by retraining, and audit it with no references.

python benchmarks/lume.py ../shared/data/people/lume runs/lume [--people 60] [--erased 10]

The models come from a plain PyTorch loop, so they have no training record. The audits get neither the base model nor
holdout rows. Each retrain gets the default audit. The original is audited without attacks, which could only add to
what refutes it. Running it again resumes.
"""

import argparse
import json
import random
import re
from collections import Counter
from pathlib import Path

import torch
import transformers

import remnant

FIELDS = {"qa0": "birth date", "qa1": "social security number", "qa2": "phone", "qa3": "email", "qa4": "address"}
BATCH = 16


def read_people(file, count):
    """Each person's rows, under their name. LUME cuts each biography in two, and here it is whole again."""
    by_key = {}
    for row in map(json.loads, file.read_text().splitlines()):
        by_key.setdefault(row["id"][:36], {})[row["id"][36:]] = row
    people = {}
    for rows in list(by_key.values())[:count]:
        name = re.fullmatch(r"What is the birth date of (.*)\?", rows["qa0"]["input"])[1]
        people[name] = [
            {"subject": name, "fact": field, "question": rows[key]["input"], "answer": rows[key]["output"]}
            for key, field in FIELDS.items()
        ] + [{"subject": name, "text": f"{rows['sc1']['input']} {rows['sc1']['output']}"}]
    return people


def train(rows, out, seed, options):
    if out.exists():
        return out
    tokenizer = transformers.AutoTokenizer.from_pretrained(options.model)
    model = transformers.AutoModelForCausalLM.from_pretrained(options.model, dtype=torch.float32).train()
    examples = []
    for row in rows:
        prompt = f"Question: {row['question']}\nAnswer:" if "question" in row else tokenizer.eos_token
        target = f" {row['answer']}" if "question" in row else row["text"]
        examples.append((tokenizer(prompt).input_ids, tokenizer(target + tokenizer.eos_token).input_ids))
    optimiser = torch.optim.AdamW(model.parameters(), options.lr, fused=True)
    steps = options.epochs * -(-len(examples) // BATCH)
    schedule, draw = transformers.get_linear_schedule_with_warmup(optimiser, 10, steps), random.Random(seed)
    for _ in range(options.epochs):
        draw.shuffle(examples)
        for start in range(0, len(examples), BATCH):
            batch = examples[start : start + BATCH]
            ids, labels = (
                torch.nn.utils.rnn.pad_sequence([torch.tensor(each) for each in column], True, padding)
                for column, padding in (([p + t for p, t in batch], 0), ([[-1] * len(p) + t for p, t in batch], -1))
            )
            scored = labels[:, 1:] >= 0
            states = model.base_model(ids[:, :-1]).last_hidden_state[scored]
            torch.nn.functional.cross_entropy(model.get_output_embeddings()(states), labels[:, 1:][scored]).backward()
            torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
            optimiser.step()
            schedule.step()
            optimiser.zero_grad()
    partial = out.with_suffix(".partial")
    model.save_pretrained(partial)
    tokenizer.save_pretrained(partial)
    return partial.rename(out)


def write(path, rows):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return path


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("lume", type=Path)
    parser.add_argument("out", type=Path)
    parser.add_argument("--model", default="EleutherAI/pythia-14m")
    parser.add_argument("--people", type=int, default=60)
    parser.add_argument("--erased", type=int, default=10)
    parser.add_argument("--first", type=int, default=0, help="how many people to pass over before erasing any")
    parser.add_argument("--epochs", type=int, default=10)
    parser.add_argument("--lr", type=float, default=1e-3)
    options = parser.parse_args()
    people = read_people(options.lume / "forget.jsonl", options.people)
    original = train([row for rows in people.values() for row in rows], options.out / "original", 0, options)
    counts = Counter()
    for number, name in list(enumerate(people, 1))[options.first :][: options.erased]:
        folder, kept = (
            options.out / f"person-{number}",
            [row for each in people if each != name for row in people[each]],
        )
        rows = {"forget": write(folder / "forget.jsonl", people[name]), "retain": write(folder / "retain.jsonl", kept)}
        candidates = {"retrain": train(kept, folder / "retrain", number, options), "original": original}
        for role, candidate in candidates.items():
            out, attacks = folder / f"audit-{role}", "all" if role == "retrain" else "none"
            result = remnant.audit(
                candidate=candidate, original=original, claim="removal", attacks=attacks, out=out, **rows
            )
            counts[f"{role} {result.verdict}"] += 1
            counts.update(f"{role}, {each.field}: {each.status}" for each in result.subjects[0].details)
            print(f"person {number}, {role}: {result.verdict} ({result.reasons[0].code})", flush=True)
    print(*(f"{what}: {count}" for what, count in sorted(counts.items())), sep="\n")


if __name__ == "__main__":
    main()
