"""What a watch adds to a training, in time and in memory.

python benchmarks/watching.py ../shared/data/people/airline FOLDER

One process trains SmolLM2-135M under a watch, and the same training runs without one, in turns. A second pair of runs
feeds a tiny model few and many steps, to show the watch's memory and how many tokens it reads in a second.
"""

import argparse
import json
import resource
import statistics
import subprocess
import sys
import time
from pathlib import Path

MODEL = "HuggingFaceTB/SmolLM2-135M"


def train(data, out, steps, tiny):
    """Each row is the end of a chat, where its own text is."""
    import torch
    import transformers

    tokenizer = transformers.AutoTokenizer.from_pretrained(MODEL)
    chats = [json.loads(line)["messages"] for line in Path(data).read_text().splitlines()]
    texts = ["\n".join(f"{each['role']}: {each['content'] or ''}" for each in chat) for chat in chats]
    length = 2048 if tiny else 256
    rows = torch.tensor([(ids * 2)[-length:] for ids in tokenizer(texts).input_ids])
    if tiny:
        sizes = {"hidden_size": 8, "intermediate_size": 8, "num_hidden_layers": 1, "num_attention_heads": 1}
        model = transformers.LlamaForCausalLM(transformers.LlamaConfig(len(tokenizer), **sizes))
    else:
        model = transformers.AutoModelForCausalLM.from_pretrained(MODEL, dtype="float32")
    optimiser = torch.optim.AdamW(model.parameters(), 1e-5)
    for step in range(steps):
        ids = rows[[(2 * step) % len(rows), (2 * step + 1) % len(rows)]]
        loss = model.get_input_embeddings()(ids).square().mean() if tiny else model(ids, labels=ids).loss
        loss.backward()
        optimiser.step()
        optimiser.zero_grad()
    model.save_pretrained(out)
    print(json.dumps({"trainer_mb": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024}), file=sys.stderr)


def watched(folder, model, command):
    import remnant

    found = remnant.watch(folder, model=model, command=command)
    assert found.outcome == "clean", found.message
    print(json.dumps({"watcher_mb": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024}), file=sys.stderr)


def measured(command):
    before, started = resource.getrusage(resource.RUSAGE_CHILDREN), time.perf_counter()
    said = subprocess.run(command, check=True, capture_output=True, text=True).stderr
    after, found = resource.getrusage(resource.RUSAGE_CHILDREN), {"clock": time.perf_counter() - started}
    for line in said.splitlines():
        found |= json.loads(line) if line.startswith('{"') else {}
    return found | {"cpu": after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime}


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("airline", type=Path)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--steps", type=int, default=100)
    parser.add_argument("--turns", type=int, default=3)
    options = parser.parse_args()
    import remnant

    people, chats = options.airline / "customers.csv", options.airline / "chats.jsonl"
    split, out = (
        remnant.split(chats, people=people, forget=["mia_li_3668"], out=options.folder / "split"),
        options.folder / "model",
    )

    def run(steps, *, tiny, watch):
        job = [
            sys.executable,
            __file__,
            "train",
            json.dumps([str(split / "retain/chats.jsonl"), str(out), steps, tiny]),
        ]
        return measured(
            [sys.executable, __file__, "watched", json.dumps([str(split), str(out), job])] if watch else job
        )

    few, many = (run(steps, tiny=True, watch=True) for steps in (100, 2000))
    for name in ("watcher_mb", "trainer_mb"):
        print(f"{name}: {few[name]:.0f} after 100 steps, {many[name]:.0f} after 2,000 ({many[name] / few[name]:.3f})")
    print(f"The watch reads {1900 * 4096 / (many['clock'] - few['clock']):,.0f} tokens a second.", flush=True)
    pairs = []
    for turn in range(options.turns):
        found = {watch: run(options.steps, tiny=False, watch=watch) for watch in (turn % 2 == 0, turn % 2 == 1)}
        pairs.append({name: found[True][name] / found[False][name] for name in ("cpu", "clock")})
        print(f"unwatched {found[False]}, watched {found[True]}", flush=True)
    for name in ("cpu", "clock"):
        ratios = [each[name] for each in pairs]
        print(f"{name}: {statistics.median(ratios):.3f} ({min(ratios):.3f} to {max(ratios):.3f})")


if __name__ == "__main__":
    if job := {"train": train, "watched": watched}.get(sys.argv[1] if sys.argv[1:] else ""):
        job(*json.loads(sys.argv[2]))
    else:
        main()
