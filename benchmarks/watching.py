"""What a watch adds to a training, in time and in memory.

python benchmarks/watching.py ../shared/data/people/airline FOLDER

SmolLM2-135M is trained under a watch, and the CPU time of the tap and of remnant's whole process is set against the
rest of the training's. Two trainings would differ by more than that. Two further runs feed a tiny model few and many
steps, to show the watch's memory and how fast it reads.
"""

import argparse
import json
import resource
import subprocess
import sys
import time
from pathlib import Path

MODEL = "HuggingFaceTB/SmolLM2-135M"


def train(data, out, steps, tiny):
    """Each row is the end of a chat, where its own text is."""
    import torch
    import transformers

    in_the_tap = timed_tap()
    tokenizer = transformers.AutoTokenizer.from_pretrained(MODEL)
    chats = [json.loads(line)["messages"] for line in Path(data).read_text().splitlines()]
    texts = ["\n".join(f"{each['role']}: {each['content'] or ''}" for each in chat) for chat in chats]
    length = 2048 if tiny else 256
    rows = torch.tensor([(ids * 2)[-length:] for ids in tokenizer(texts).input_ids])
    if tiny:
        sizes = {"hidden_size": 8, "intermediate_size": 8, "num_hidden_layers": 1, "num_attention_heads": 1}
        model = transformers.LlamaForCausalLM(transformers.LlamaConfig(vocab_size=len(tokenizer), **sizes))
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
    say("trainer", tap_cpu=sum(in_the_tap))


def watched(folder, model, command):
    import remnant

    found = remnant.watch(folder, model=model, command=command)
    assert found.outcome == "clean", found.message
    say("watcher")


def measured(command):
    said = subprocess.run(command, check=True, capture_output=True, text=True).stderr
    return {name: value for line in said.splitlines() if line[:2] == '{"' for name, value in json.loads(line).items()}


def say(who, **more):
    used = {f"{who}_mb": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024, f"{who}_cpu": time.process_time()}
    print("\n" + json.dumps(used | more), file=sys.stderr)


def timed_tap():
    """Returns a list that gets the CPU time of each call of the tap."""
    tap, times = sys.modules["remnant_tap"]._Tap, []
    untimed = tap.safely

    def safely(*arguments):
        started = time.thread_time()
        untimed(*arguments)
        times.append(time.thread_time() - started)

    tap.safely = safely
    return times


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("airline", type=Path)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--steps", type=int, default=100)
    options = parser.parse_args()
    import remnant

    people, chats = options.airline / "customers.csv", options.airline / "chats.jsonl"
    split, out = (
        remnant.split(chats, people=people, forget=["mia_li_3668"], out=options.folder / "split"),
        options.folder / "model",
    )

    def run(steps, *, tiny):
        job = [
            sys.executable,
            __file__,
            "train",
            json.dumps([str(split / "retain/chats.jsonl"), str(out), steps, tiny]),
        ]
        return measured([sys.executable, __file__, "watched", json.dumps([str(split), str(out), job])])

    few, many = (run(steps, tiny=True) for steps in (100, 1100))
    for name in ("watcher_mb", "trainer_mb"):
        print(f"{name}: {few[name]:.0f} after 100 steps, {many[name]:.0f} after 1,100 ({many[name] / few[name]:.3f})")
    speed = 1000 * 4096 / (many["watcher_cpu"] - few["watcher_cpu"])
    print(f"The watch reads {speed:,.0f} tokens in a second of CPU time.", flush=True)
    found = run(options.steps, tiny=False)
    training = found["trainer_cpu"] - found["tap_cpu"]
    print(
        f"CPU seconds: the training {training:.0f}, the tap {found['tap_cpu']:.2f}, remnant {found['watcher_cpu']:.2f}"
    )
    print(f"The watch adds {(found['tap_cpu'] + found['watcher_cpu']) / training:.2%}.")


if __name__ == "__main__":
    if job := {"train": train, "watched": watched}.get(sys.argv[1] if sys.argv[1:] else ""):
        job(*json.loads(sys.argv[2]))
    else:
        main()
