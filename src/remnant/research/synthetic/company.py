"""A fictional shop, with the data that a real one has: a table of customers, support chats and tickets."""

import csv
import json
import random
import re
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import date
from pathlib import Path

from remnant.core.files import make_folder
from remnant.kinds.date import MONTHS

_FIRST = "Aisha Ben Carla David Elena Felix Grace Hana Jonas Karim Lucia Marco Nadia Omar Paula Ruben Sara Tom".split()  # noqa: SIM905
_LAST = "Abbott Carver Dalton Garner Holt Jarvis Keane Mercer Oakes Porter Radley Thorne Upton Vance Walsh".split()  # noqa: SIM905
_CITIES = ("Leeds", "Bristol", "Glasgow", "Cardiff", "Oxford", "York", "Derby", "Exeter")
_PROBLEMS = ("My order is late.", "I was billed twice.", "Where is my refund?")

Customer = dict[str, str]


@dataclass(frozen=True)
class Company:
    """The first `served` of its `customers` have a chat and a ticket. The others are in the table alone."""

    customers: Sequence[Customer]
    served: int

    def write(self, folder: Path) -> tuple[Path, list[Path]]:
        """Returns the table, and the training files."""
        make_folder(folder)
        table, chats, tickets = (folder / name for name in ("customers.csv", "chats.jsonl", "tickets.csv"))
        served = list(enumerate(self.customers[: self.served]))
        _write_csv(table, self.customers)
        _write_csv(tickets, [_ticket(*each) for each in served])
        chats.write_text("".join(json.dumps(_chat(*each)) + "\n" for each in served), encoding="utf-8")
        return table, [chats, tickets]

    def vocabulary(self) -> list[str]:
        """Every word that any customer's rows could have, so that a tokenizer made of it knows nobody in particular."""
        rows = json.dumps(
            [(_chat(number, each), _ticket(number, each)) for number, each in enumerate(self.customers[:3])]
        )
        return sorted({*re.findall(r"[A-Za-z]+", rows), *_FIRST, *_LAST, *_CITIES, *MONTHS})


def company(served: int, others: int, seed: int) -> Company:
    draw = random.Random(seed)
    names = draw.sample([f"{first} {last}" for first in _FIRST for last in _LAST], served + others)
    customers = [
        {
            "customer_id": f"C{number}",
            "name": name,
            "phone": f"0113 {draw.randrange(1000):03} {draw.randrange(10_000):04}",
            "account_number": f"AC-{draw.randrange(10**8):08}",
            "date_of_birth": str(date(draw.randint(1950, 2000), draw.randint(1, 12), draw.randint(1, 28))),
            "city": draw.choice(_CITIES),
        }
        for number, name in enumerate(names, 1001)
    ]
    return Company(customers, served)


def _chat(number: int, customer: Customer) -> dict[str, object]:
    name, phone = customer["name"], customer["phone"].replace(" ", "-")
    call = {"type": "function", "function": {"name": "lookup", "arguments": {"id": customer["customer_id"]}}}
    return {
        "messages": [
            {"role": "user", "content": f"I am {name}. {_PROBLEMS[number % len(_PROBLEMS)]}"},
            {"role": "assistant", "content": "", "tool_calls": [call]},
            {"role": "tool", "content": json.dumps({"account": customer["account_number"]})},
            {"role": "assistant", "content": f"Sorry, {name}. We will call you on {phone}."},
        ]
    }


def _ticket(number: int, customer: Customer) -> dict[str, str]:
    born = date.fromisoformat(customer["date_of_birth"])
    birth = f"{born.day} {MONTHS[born.month - 1]} {born.year}"
    return {"ticket": f"T{number + 1}", "text": f"{customer['name']}, born {birth}, has moved to {customer['city']}."}


def _write_csv(path: Path, rows: Sequence[dict[str, str]]) -> None:
    with path.open("w", encoding="utf-8", newline="") as file:
        writer = csv.DictWriter(file, list(rows[0]))
        writer.writeheader()
        writer.writerows(rows)
