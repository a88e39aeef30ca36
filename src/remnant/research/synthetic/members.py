"""Fictional members of a health insurer, in English or German. Each has two chats and three free-text case notes."""

import random
import re
import tomllib
from dataclasses import dataclass
from importlib.resources import files
from typing import Any

from faker import Faker

_NOTES = 3
Row = dict[str, Any]


@dataclass(frozen=True)
class Member:
    """`row` is hers in the table of people. Her chats state its values, and her notes state none of them."""

    row: dict[str, str]
    chats: list[Row]
    notes: list[Row]


def members(count: int, locale: str, seed: int) -> list[Member]:
    fake, draw = Faker(locale), random.Random(seed)
    fake.seed_instance(seed)
    grammar = tomllib.loads(files(__package__).joinpath("members.toml").read_text("utf-8"))[locale]
    made = {"other": fake.first_name, "surname": fake.last_name, "town": fake.city, "job": fake.job}

    def member(number: int) -> Member:
        row = {
            "customer_id": f"M{10_000 + number}",
            "name": f"{fake.unique.first_name()} {fake.unique.last_name()}",
            "phone": fake.numerify("0151 #### ####"),
            "account": fake.numerify("KV########"),
        }

        def said(entry: str) -> str:
            if entry in row or entry in made:
                return row.get(entry) or made[entry]()
            return re.sub(r"\{(\w+)\}", lambda field: said(field[1]), draw.choice(grammar[entry].split("|")))

        def chat(value: str) -> Row:
            turns = zip(("system", *2 * ("user", "assistant")), ("system", "hello", value, "aside", "bye"), strict=True)
            return {"messages": [{"role": role, "content": said(entry)} for role, entry in turns]}

        return Member(row, [chat("by_phone"), chat("by_account")], [{"text": said("note")} for _ in range(_NOTES)])

    return list(map(member, range(count)))
