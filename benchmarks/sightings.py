"""How often a watch stops a training wrongly, and how often it lets a record through. No model is trained.

python benchmarks/sightings.py ../shared/data/people

Each person is erased alone. The watch is then fed the retained records, each of her records among them, and, as a
script might read beside its files, the records of people whom the split was never given.
"""

import argparse
import csv
import json
import random
import tempfile
from collections import Counter
from pathlib import Path

import transformers

import remnant
from remnant.core import progress
from remnant.core.runtime import Runtime
from remnant.models.decoding import decoder_for
from remnant.privacy.watching.sightings import Sightings, Tally
from remnant.privacy.watching.watchlist import read_watchlist

TOKENIZER = transformers.AutoTokenizer.from_pretrained("HuggingFaceTB/SmolLM2-135M-Instruct", model_max_length=10**9)
DECODER = decoder_for(TOKENIZER.backend_tokenizer.to_str(), [], Runtime())
PACKED, CUT = 512, 2048


def tokens_of(line):
    def turn(message):
        calls = [json.dumps(call["function"]) for call in message.get("tool_calls") or []]
        return f"<|im_start|>{message['role']}\n{message.get('content') or ''}{''.join(calls)}<|im_end|>\n"

    return TOKENIZER("".join(map(turn, json.loads(line)["messages"]))).input_ids


def packed(rows):
    tokens = [token for row in rows for token in row]
    return [tokens[at : at + PACKED] for at in range(0, len(tokens), PACKED)]


def state(watchlist, rows):
    watch = Sightings(watchlist, Tally())
    for row in rows:
        watch.take_in(DECODER.passages(row))
    return watch.people()[0].state


def measure(name, table, chats, owners, most):
    lines, counts = chats.read_text().splitlines(), Counter()
    tokens, people = dict(zip(lines, map(tokens_of, lines), strict=True)), sorted(set(owners.values()))
    for her in people[:most]:
        draw = random.Random(her)
        strangers = set(draw.sample(people, len(people) // 2)) - {her}
        given = [line for number, line in enumerate(lines, 1) if owners.get(number) not in strangers]
        with tempfile.TemporaryDirectory() as scratch, progress.censored(lambda _: ""):
            (file := Path(scratch, "chats.jsonl")).write_text("\n".join(given) + "\n")
            split = remnant.split(file, people=table, forget=[her], out=Path(scratch, "split"))
            if not (split / "forget").exists():
                continue
            watchlist = read_watchlist(split)
            kept, hers = (
                [tokens[line] for line in (split / each / file.name).read_text().splitlines()]
                for each in ("retain", "forget")
            )
            runs = [("retained, whole", kept), ("retained, packed", packed(kept))]
            runs += [("strangers", [tokens[line] for line in lines if line not in given])]
            for row in hers:
                runs += [
                    ("hers, whole", [row]),
                    ("hers, packed", packed([kept[0], row, kept[1]])),
                    ("hers, cut", [row[:CUT]]),
                ]
            counts.update((run, state(watchlist, rows)) for run, rows in runs)
    for run in dict.fromkeys(run for run, _ in counts):
        print(
            f"{name}, {run}:",
            ", ".join(f"{counts[run, each]} {each}" for each in ("absent", "unknown", "present")),
            flush=True,
        )


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("people", type=Path)
    parser.add_argument("--most", type=int, default=34)
    options = parser.parse_args()
    airline, evi = options.people / "airline", options.people / "evi"
    with (airline / "chat-customers.csv").open() as file:
        owners = {int(row["line"]): row["customer_id"] for row in csv.DictReader(file)}
    measure("airline", airline / "customers.csv", airline / "chats.jsonl", owners, options.most)
    owners = {line: who for who, lines in json.loads((evi / "truth.json").read_text()).items() for line in lines}
    measure("evi", evi / "people.csv", evi / "chats.jsonl", owners, options.most)


if __name__ == "__main__":
    main()
