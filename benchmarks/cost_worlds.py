"""The data of benchmarks/cost.py. Each world writes people.csv and rows.jsonl, and uses nothing of remnant.

python benchmarks/cost_worlds.py short-airline ../shared/data/people FOLDER

A world returns the people who are trained on. The rest of its table have rows that nobody trains on, or none.
"""

import csv
import json
import random
import re
import sys
from itertools import accumulate
from pathlib import Path

from scan_world import FIELDS, LABELS, PROBLEMS, make_world, spellings

# An airline chat has about 3.3 characters in a token.
LONG_CHAT, SHORT_POLICY = 10_000, 1000
NOTES = (
    "{name} wrote: {problem} The {label} is {value}.",
    "Call from {name}, {label} {value}. {problem}",
    "We changed the {label} of {name} to {value}.",
)


def support(folder, _, seed):
    """A short chat and a ticket for each of 100 customers, with six columns."""
    everyone = make_world(folder, seed)
    trained = [each for each in everyone if each["group"] == "trained"][:100]
    unseen = [each for each in everyone if each["group"] == "unseen"][:100]

    def rows(people):
        return [row for each in people for row in (each["chat"], {"text": "\n\n".join(each["ticket"].values())})]

    _write(folder, [each["customer"] for each in trained], rows(trained))
    _write(folder / "unseen", [each["customer"] for each in unseen], rows(unseen))


def notes(folder, _, seed):
    """480 one-line notes on 100 customers, each with a value. No data has more to test for what it costs to train."""
    draw, customers = random.Random(seed), [each["customer"] for each in make_world(folder, seed)]
    for place, chosen in ((folder, customers[:100]), (folder / "unseen", customers[100:200])):
        rows = []
        for her, field in draw.sample([(her, field) for her in chosen for field in FIELDS], 480):
            parts = {"label": draw.choice(LABELS[field]), "value": draw.choice(spellings(field, her[field]))}
            name, problem = f"{her['first_name']} {her['last_name']}", draw.choice(PROBLEMS)
            rows.append({"text": draw.choice(NOTES).format(name=name, problem=problem, **parts)})
        _write(place, chosen, rows)


def lume(folder, shared, seed):
    """LUME's biography and five answers for each of 80 people. Nearly all of an answer is a value."""
    people = {}
    for row in _read(shared / "lume" / "retain.jsonl"):
        key = row["id"].strip('"')
        people.setdefault(key[:36], {})[key[-3:]] = row
    everyone = list(people.values())
    everyone = everyone[80 * seed :] + everyone[: 80 * seed]
    columns = ("birth_date", "ssn", "phone", "email", "address")
    for place, chosen in ((folder, everyone[:80]), (folder / "unseen", everyone[80:160])):
        table, rows = [], []
        for own in chosen:
            name = re.search(r"of (.+)\?", own["qa0"]["input"])[1]
            answers = [own[f"qa{at}"] for at in range(len(columns))]
            table.append({"name": name} | {each: row["output"] for each, row in zip(columns, answers, strict=True)})
            rows.append({"text": f"{own['sc1']['input']} {own['sc1']['output']}"})
            for row in answers:
                turns = {"user": row["input"], "assistant": row["output"]}
                rows.append({"messages": [{"role": role, "content": text} for role, text in turns.items()]})
        _write(place, table, rows)


def airline(folder, shared, seed):
    """Each customer's first chat in which her record is looked up, to about 3,000 tokens."""
    table, chats = _airline(shared)
    for subject, messages in chats.items():
        sizes = accumulate(len(json.dumps(each)) for each in messages)
        chats[subject] = messages[: max(_lookup(messages) + 1, sum(size <= LONG_CHAT for size in sizes))]
    _write(folder, [table[each] for each in chats], [{"messages": each} for each in chats.values()])
    _write(folder / "unseen", [row for each, row in table.items() if each not in chats][seed:][:100], [])


def short_airline(folder, shared, _):
    """The 12 chats that come soonest to the customer's record, up to there, with the start of the system prompt."""
    table, chats = _airline(shared)
    for subject, (system, *turns) in chats.items():
        policy = system["content"][:SHORT_POLICY].rpartition("\n\n")[0]
        chats[subject] = [system | {"content": policy}, *turns[: _lookup(turns) + 1]]
    chosen = sorted(chats, key=lambda subject: len(json.dumps(chats[subject])))[:12]
    others = [row for each, row in table.items() if each not in chats][:12]
    _write(folder, [*map(table.get, chosen), *others], [{"messages": chats[each]} for each in chosen])


def _airline(shared):
    with (shared / "airline" / "customers.csv").open() as file:
        table = {row["customer_id"]: row for row in csv.DictReader(file)}
    with (shared / "airline" / "chat-customers.csv").open() as file:
        owners = [row["customer_id"] for row in csv.DictReader(file)]
    chats = {}
    for subject, row in zip(owners, _read(shared / "airline" / "chats.jsonl"), strict=True):
        if _lookup(row["messages"]):
            chats.setdefault(subject, row["messages"])
    return table, chats


def _lookup(messages):
    found = (at for at, each in enumerate(messages) if each["role"] == "tool" and '"dob"' in each["content"])
    return next((at for at in found if messages[at]["name"] == "get_user_details"), None)


def _read(file):
    return list(map(json.loads, file.read_text().splitlines()))


def _write(folder, table, rows):
    folder.mkdir(exist_ok=True)
    (folder / "rows.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    with (folder / "people.csv").open("w", newline="") as file:
        writer = csv.DictWriter(file, table[0])
        writer.writeheader()
        writer.writerows(table)


WORLDS = {"notes": notes, "support": support, "lume": lume, "airline": airline, "short-airline": short_airline}

if __name__ == "__main__":
    name, shared, folder = sys.argv[1:]
    Path(folder).mkdir(parents=True, exist_ok=True)
    WORLDS[name](Path(folder), Path(shared), 0)
