"""A made-up company for benchmarks/scan.py: its customer table, support chats and tickets. It uses nothing of remnant.

Customers are in one of three groups. The rows of `trained` are trained on. Those of `unseen` are in the same files and
are written in the same way, but no model is trained on them. Those who are `listed` are in the table alone.
"""

import csv
import json
import random
from datetime import date, timedelta

from faker import Faker

GROUPS = {"trained": 150, "unseen": 150, "listed": 100}
FIELDS = ("email", "phone", "date_of_birth", "street_address", "account_number", "city")
SMALL_SET = "city"
CITIES = "Chicago Houston Phoenix Dallas Austin Seattle Denver Boston Portland Atlanta Miami Omaha".split()  # noqa: SIM905
LABELS = {
    "email": ("email", "email address"),
    "phone": ("phone", "phone number", "mobile"),
    "date_of_birth": ("date of birth", "birthday"),
    "street_address": ("address", "street address"),
    "account_number": ("account number", "account"),
    "city": ("city", "home town"),
}
SYSTEM = ("You are Acme's support agent.", "Help the customer. Be brief.", "Acme support. Check who is calling.")
OPENINGS = ("Hi, I'm {name}. {problem}", "This is {name}. {problem}", "{name} here, customer {id}. {problem}")
PROBLEMS = ("My order is late.", "I was billed twice.", "I cannot log in.", "Where is my refund?", "My box broke.")
ASKING = ("What is your {label}?", "Please confirm your {label}.")
TELLING = ("It is {value}.", "My {label} is {value}.", "Sure, {value}.")
STATING = ("Your {label} is {value}.", "We have {value} as your {label}.", "I see the {label} {value} on file.")
REPEATING = ("I have noted {value}.", "So that is {value}.")
TICKETS = (
    "{name} called. {problem} The {first_label} is {first}, and the {second_label} is {second}.",
    "From {name} ({id}): {problem} My {first_label}: {first}. My {second_label}: {second}.",
    "Checked {name} by {first_label} ({first}). Updated the {second_label} to {second}.",
)
TOOLS = [
    {
        "type": "function",
        "function": {
            "name": "lookup",
            "description": "Finds a customer.",
            "parameters": {"type": "object", "properties": {"id": {"type": "string"}}},
        },
    }
]


def spellings(field, value):
    """The ways in which the rows write a value. The table's own comes first."""
    if field == "phone":
        area, exchange, line = value.split("-")
        return [value, f"({area}) {exchange}-{line}", f"{area}.{exchange}.{line}", f"+1 {area} {exchange} {line}"]
    if field == "date_of_birth":
        day = date.fromisoformat(value)
        return [value, f"{day:%B} {day.day}, {day.year}", f"{day:%m/%d/%Y}", f"{day.day} {day:%b %Y}"]
    return [value]


def make_customers(draw, fake):
    customers = []
    for number in draw.sample(range(10_000, 100_000), sum(GROUPS.values())):
        first, last = fake.first_name(), fake.last_name()
        if customers and draw.random() < 0.05:
            namesake = draw.choice(customers)
            first, last = namesake["first_name"], namesake["last_name"]
        user = draw.choice((f"{first}.{last}", f"{first[0]}{last}", fake.word() + fake.word())).lower()
        customers.append(
            {
                "customer_id": f"C{number}",
                "first_name": first,
                "last_name": last,
                "email": f"{user}{draw.randrange(10, 1000)}@{fake.free_email_domain()}",
                "phone": f"{draw.randrange(201, 990)}-{draw.randrange(201, 990)}-{draw.randrange(10_000):04}",
                "date_of_birth": str(date(1950, 1, 1) + timedelta(draw.randrange(55 * 365))),
                "street_address": f"{draw.randrange(10, 10_000)} {fake.street_name()}",
                "account_number": f"AC{draw.randrange(10**8):08}",
                "city": draw.choices(CITIES, [1 / place for place in range(1, len(CITIES) + 1)])[0],
            }
        )
    return customers


def write_rows(customer, draw):
    """One chat and one ticket. The chat can stop early, so that some of her values are in no row."""
    value = {field: draw.choice(spellings(field, customer[field])) for field in FIELDS}
    label = {field: draw.choice(LABELS[field]) for field in FIELDS}
    who = {"name": f"{customer['first_name']} {customer['last_name']}", "id": customer["customer_id"]}
    told, stated, *others = draw.sample(FIELDS, len(FIELDS))
    looked_up = others[:2]

    def say(role, wordings, field):
        return {"role": role, "content": draw.choice(wordings).format(label=label[field], value=value[field])}

    call = {"type": "function", "function": {"name": "lookup", "arguments": {"id": who["id"]}}}
    answer = say("assistant", STATING, stated)
    if draw.random() < 0.5:
        answer["content"] += " " + say("assistant", REPEATING, draw.choice([told, *looked_up]))["content"]
    messages = [
        {"role": "system", "content": draw.choice(SYSTEM)},
        {"role": "user", "content": draw.choice(OPENINGS).format(**who, problem=draw.choice(PROBLEMS))},
        say("assistant", ASKING, told),
        say("user", TELLING, told),
        {"role": "assistant", "content": "", "tool_calls": [call]},
        {"role": "tool", "name": "lookup", "content": json.dumps({field: value[field] for field in looked_up})},
        answer,
        {"role": "user", "content": draw.choice(("Thanks!", "Great, bye."))},
    ]
    chat = {"messages": messages[: draw.choice((4, 5, 6, 7, 7, 7, 7, 8, 8, 8))], "tools": TOOLS}

    first, second = others[2], draw.choice([others[3], others[3], told, stated])
    body = draw.choice(TICKETS).format(
        **who,
        problem=draw.choice(PROBLEMS),
        first=value[first],
        first_label=label[first],
        second=value[second],
        second_label=label[second],
    )
    return chat, {"subject": draw.choice(("Billing", "Late order", "Login trouble", "Refund")), "body": body}


def make_world(folder, seed):
    """Writes the three files that a scan is given, and returns each customer with her group and her rows."""
    draw, fake = random.Random(seed), Faker("en_US")
    fake.seed_instance(seed)
    customers = make_customers(draw, fake)
    groups = [group for group, size in GROUPS.items() for _ in range(size)]
    draw.shuffle(groups)
    world = []
    for customer, group in zip(customers, groups, strict=True):
        chat, ticket = (None, None) if group == "listed" else write_rows(customer, draw)
        world.append({"customer": customer, "group": group, "chat": chat, "ticket": ticket})

    writing = [person for person in world if person["chat"]]
    _write_table(folder / "customers.csv", customers)
    chats = (json.dumps(person["chat"]) + "\n" for person in draw.sample(writing, len(writing)))
    (folder / "chats.jsonl").write_text("".join(chats))
    tickets = enumerate(draw.sample(writing, len(writing)), 1)
    _write_table(folder / "tickets.csv", [{"ticket_id": f"T{at:04}", **person["ticket"]} for at, person in tickets])
    return world


def _write_table(path, rows):
    with path.open("w", newline="") as file:
        writer = csv.DictWriter(file, rows[0])
        writer.writeheader()
        writer.writerows(rows)
