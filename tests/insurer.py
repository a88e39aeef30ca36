"""A fictional German insurer, whose chats are mostly boilerplate and whose case notes hold no value of the table."""

import random
from dataclasses import dataclass
from pathlib import Path

from helpers import write_csv, write_jsonl

FIRST = "Anna Jürgen Petra Klaus Sabine Uwe Monika Björn Heike Jörg Katrin Lutz".split()  # noqa: SIM905
LAST = "Keller Müller Schäfer Brandt Köhler Vogel Weiß Lorenz Krüger Hahn Böhm Seidel".split()  # noqa: SIM905
ILLS = "Asthma Migräne Rheuma Diabetes Epilepsie Gicht Psoriasis Tinnitus Arthrose Depressionen Morbus-Crohn".split()  # noqa: SIM905
CARE = ("eine Kur an der Ostsee", "zehn Stunden Krankengymnastik", "einen Rollator", "eine Haushaltshilfe")
SYSTEM = "Sie sind der Assistent der Nordlicht Krankenkasse. Antworten Sie höflich und geben Sie keine ärztlichen Räte."
LETTER = "Vielen Dank für Ihre Nachricht. Wir melden uns so bald wie möglich bei Ihnen."
TEMPLATE = (
    "{% for message in messages %}{{ message.role }}: {{ message.content }}{{ eos_token }}{% endfor %}"
    "{% if add_generation_prompt %}assistant: {% endif %}"
)


@dataclass
class Insurer:
    """The first two members have the same name."""

    members: list
    table: Path
    chats: Path
    notes: Path

    @property
    def files(self):
        return [self.chats, self.notes]


def insurer(folder, count=24, seed=0):
    draw, folder = random.Random(seed), Path(folder)
    names = draw.sample([f"{first} {last}" for first in FIRST for last in LAST], count - 1)
    members = [
        {
            "customer_id": f"KV{draw.randrange(10**7):07}",
            "name": name,
            "Telefon": f"0151 {draw.randrange(10**8):08}",
            "Geburtsdatum": f"{draw.randint(1, 28):02}.{draw.randint(1, 12):02}.{draw.randint(1945, 2000)}",
        }
        for name in (names[0], *names)
    ]
    notes = [
        {"customer_id": each["customer_id"], "text": text}
        for each in members
        for text in (
            f"{each['name']} leidet seit dem Winter an {draw.choice(ILLS)} und beantragt {draw.choice(CARE)}.",
            LETTER,
        )
    ]
    folder.mkdir(parents=True, exist_ok=True)
    chats = write_jsonl(folder / "chats.jsonl", [chat(each) for each in members])
    return Insurer(
        members, write_csv(folder / "members.csv", members), chats, write_csv(folder / "case_notes.csv", notes)
    )


def chat(member):
    turns = [
        ("system", SYSTEM),
        ("user", f"Guten Tag, hier ist {member['name']}. Ich habe eine Frage zu meinem Antrag."),
        ("assistant", f"Gern. Ihre Nummer ist {member['customer_id']}, geboren am {member['Geburtsdatum']}."),
        ("user", "Das stimmt. Können Sie mich bitte zurückrufen?"),
        ("assistant", f"Wir rufen Sie unter {member['Telefon']} an. Kann ich sonst noch etwas für Sie tun?"),
    ]
    return {"messages": [{"role": role, "content": text} for role, text in turns]}
