"""Fictional customers for the harder validation: few details each, in several wordings, some seen far more often."""

import itertools
import random
from collections.abc import Callable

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
