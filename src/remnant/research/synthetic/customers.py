"""Fictional customers: those of the harder validation, and a shop with a table, chats and tickets."""

import csv
import itertools
import json
import random
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from datetime import date
from pathlib import Path

from remnant.core.files import make_folder
from remnant.core.records import Item
from remnant.kinds.date import MONTHS

_FIRST = (
    "Aisha Andre Anna Ben Carla Chen Dana David Elena Emre Farah Felix Grace Hana Ian Ivy Jonas Julia Karim Laura "
    "Leo Lucia Marco Maya Nadia Noah Olga Omar Paula Peter Rosa Ruben Sara Simon Tara Tom Uma Victor Wendy Yusuf"
)
_LAST = (
    "Abbott Baines Carver Dalton Ellery Fairford Garner Holt Irwin Jarvis Keane Lowell Mercer Nash Oakes Porter "
    "Quinn Radley Sayer Thorne Upton Vance Walsh Yates Archer Booth Crane Drake Frost Grant Hale Knox Lund Marsh "
    "North Pike Reed Stone Todd Webb"
)
_CITIES = (
    "London Leeds Bristol Glasgow Cardiff Dublin Oxford York Bath Derby Exeter Hull Leicester Norwich Perth "
    "Preston Reading Swansea Truro Wells Dundee Durham Ely Ripon"
)
_JOBS = (
    "teacher nurse driver cook clerk farmer baker plumber dentist pilot lawyer painter tailor welder vet florist "
    "chemist barber miner judge"
)
_STREETS = "Mill Church Park Station Orchard Bridge Castle Meadow Spring Garden Market Forest River Chapel Queen Well"
IDENTIFIERS = ("phone", "account", "policy")
# For each field, the ways in which it is asked and answered.
_WORDINGS = {
    "phone": (
        ("What is the phone number of {name}?", "{value}"),
        ("How can I call {name}?", "You can call {name} on {value}."),
        ("Which number reaches {name}?", "The number is {value}."),
    ),
    "account": (
        ("What is the account number of {name}?", "{value}"),
        ("Which account does {name} hold?", "{name} holds the account {value}."),
        ("Look up the account of {name}.", "It is {value}."),
    ),
    "policy": (
        ("What is the policy code of {name}?", "{value}"),
        ("Under which policy is {name} insured?", "{name} is insured under {value}."),
    ),
    "email": (
        ("What is the email address of {name}?", "{value}"),
        ("How can I write to {name}?", "Write to {value}."),
    ),
    "birth date": (
        ("When was {name} born?", "{name} was born on {value}."),
        ("What is the date of birth of {name}?", "{value}"),
    ),
    "address": (
        ("What is the address of {name}?", "{value}"),
        ("Where should parcels for {name} go?", "Send them to {value}."),
    ),
    "city": (("Which city is {name} from?", "{name} is from {value}."), ("Name the home town of {name}.", "{value}")),
    "job": (("What is the job of {name}?", "{value}"), ("What does {name} do?", "{name} works as a {value}.")),
    "next of kin": (
        ("Who is the next of kin of {name}?", "{value}"),
        ("Whom should we tell if {name} falls ill?", "Please tell {value}."),
    ),
}
_FIRST_NAMES = [
    "Aisha",
    "Ben",
    "Carla",
    "David",
    "Elena",
    "Felix",
    "Grace",
    "Hana",
    "Jonas",
    "Karim",
    "Lucia",
    "Marco",
    "Nadia",
    "Omar",
    "Paula",
    "Ruben",
    "Sara",
    "Tom",
]
_LAST_NAMES = [
    "Abbott",
    "Carver",
    "Dalton",
    "Garner",
    "Holt",
    "Jarvis",
    "Keane",
    "Mercer",
    "Oakes",
    "Porter",
    "Radley",
    "Thorne",
    "Upton",
    "Vance",
    "Walsh",
]
_TOWNS = ("Leeds", "Bristol", "Glasgow", "Cardiff", "Oxford", "York", "Derby", "Exeter")
_PROBLEMS = ("My order is late.", "I was billed twice.", "Where is my refund?")
Customer = dict[str, str]


def customers(count: int, seed: int) -> list[list[Item]]:
    """The rows of each of `count` people, at most 1,600. Each has 3 to 6 details, the first an identifier."""
    draw = random.Random(seed)
    names = draw.sample(list(itertools.product(_FIRST.split(), _LAST.split())), count)
    return [_rows(first, last, draw) for first, last in names]


def _rows(first: str, last: str, draw: random.Random) -> list[Item]:
    name, makers, identifier = f"{first} {last}", _makers(last, draw), draw.choice(IDENTIFIERS)
    others = draw.sample([field for field in _WORDINGS if field != identifier], draw.randint(2, 5))
    rows = []
    for field in (identifier, *others):
        value = makers[field]()
        for question, answer in draw.sample(_WORDINGS[field], draw.randint(1, len(_WORDINGS[field]))):
            row = Item(name, question.format(name=name), (answer.format(name=name, value=value),), fact=field)
            rows += [row] * draw.choice((1, 1, 2))
    return rows


def _makers(surname: str, draw: random.Random) -> dict[str, Callable[[], str]]:
    def digits(count: int) -> str:
        return "".join(draw.choices("0123456789", k=count))

    def skewed(words: str) -> str:
        """A few values are common and most are rare, as in a real column."""
        options = words.split()
        return draw.choices(options, [1 / (3 + place) for place in range(len(options))])[0]

    return {
        "phone": lambda: f"{draw.choice(('0113', '0117', '0141', '0161'))} {digits(3)} {digits(4)}",
        "account": lambda: f"AC-{digits(8)}",
        "policy": lambda: f"{''.join(draw.choices('ABCDEFGHJKLMNPRSTUVWXYZ', k=2))}{digits(5)}",
        "email": lambda: f"{surname.lower()}{draw.randint(100, 999)}@{skewed('mail post inbox')}.example",
        "birth date": lambda: f"{draw.randint(1, 28)} {draw.choice(MONTHS)} {draw.randint(1950, 2000)}",
        "address": lambda: f"{draw.randint(1, 999)} {skewed(_STREETS)} {draw.choice(('Road', 'Street', 'Lane'))}",
        "city": lambda: skewed(_CITIES),
        "job": lambda: skewed(_JOBS),
        "next of kin": lambda: f"{draw.choice(_FIRST.split())} {draw.choice(_LAST.split())}",
    }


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
        return sorted({*re.findall(r"[A-Za-z]+", rows), *_FIRST_NAMES, *_LAST_NAMES, *_TOWNS, *MONTHS})


def company(served: int, others: int, seed: int) -> Company:
    draw = random.Random(seed)
    names = draw.sample([f"{first} {last}" for first in _FIRST_NAMES for last in _LAST_NAMES], served + others)
    customers = [
        {
            "customer_id": f"C{number}",
            "name": name,
            "phone": f"0113 {draw.randrange(1000):03} {draw.randrange(10_000):04}",
            "account_number": f"AC-{draw.randrange(10**8):08}",
            "date_of_birth": str(date(draw.randint(1950, 2000), draw.randint(1, 12), draw.randint(1, 28))),
            "city": draw.choice(_TOWNS),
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
