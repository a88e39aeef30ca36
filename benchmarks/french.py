"""Scan and erase in French, with a table as a French Excel saves it, and with no --kind.

    python benchmarks/french.py runs/french [--seed 0] [--model EleutherAI/pythia-14m]

The people are Faker's. Every one of them has a chat and a note in the data that is scanned, but only some are
trained on, so the others show the false alarms. Running it again resumes.
"""

import argparse
import csv
import json
import random
import re
import subprocess
import sys
from collections import Counter
from pathlib import Path

from babel.dates import format_date
from faker import Faker

import remnant

TRAINED, UNSEEN, EPOCHS = 60, 200, 8
TRAIN = Path(__file__).parents[1] / "examples/train.py"
CONTROLLER = "name: Mutuelle de l'Exemple\naddress: 3 rue du Test, 75002 Paris\nemail: dpo@example.org\n"


def customer(number: int, fake: Faker) -> dict[str, object]:
    is_a_woman = fake.boolean()
    first, last = fake.first_name_female() if is_a_woman else fake.first_name_male(), fake.last_name()
    return {
        "N° adhérent": 5200 + 7 * number,
        "Civilité": "Mme" if is_a_woman else "M.",
        "Nom": last.upper(),
        "Prénom": first,
        "Né(e) le": fake.date_of_birth(minimum_age=19, maximum_age=85),
        # Excel takes these for numbers, and drops the zero.
        "Portable": int(fake.numerify("06########")),
        "Courriel": fake.bothify("??????##").lower() + "@example.org",
        "Adresse": f"{fake.random_int(1, 180)}, {fake.street_name()}",
        "CP": int(fake.postcode()),
        "Ville": fake.city(),
        "IBAN": fake.iban(),
        "N° sécu": re.sub(r"(.)(..)(..)(..)(...)(...)(..)", r"\1 \2 \3 \4 \5 \6 \7", fake.ssn()),
        "Cotisation": f"{fake.random_int(2000, 19999) / 100:.2f} €".replace(".", ","),
    }


def records(her: dict, draw: random.Random) -> tuple[dict, dict]:
    name, digits = f"{her['Prénom']} {her['Nom'].title()}", f"0{her['Portable']}"
    phone = draw.choice(" .").join(digits[at : at + 2] for at in range(0, 10, 2))
    born = format_date(her["Né(e) le"], draw.choice(("long", "short")), "fr")
    address = f"{her['Adresse'].replace(',', '')}, {her['CP']:05} {her['Ville']}"
    turns = [
        f"Bonjour, je suis {name}. Pouvez-vous vérifier mon dossier ?",
        f"Bien sûr. Votre date de naissance est le {born}, et votre numéro de sécurité sociale {her['N° sécu']}.",
        "Merci. Et mes coordonnées ?",
        f"Nous avons le {phone} et {her['Courriel']}, au {address}.",
    ]
    who = draw.choice((f"{her['Civilité']} {her['Nom'].title()}", name, f"l'adhérent n° {her['N° adhérent']}"))
    iban = " ".join(her["IBAN"][at : at + 4] for at in range(0, 27, 4))
    chat = {"messages": [{"role": ("user", "assistant")[at % 2], "content": text} for at, text in enumerate(turns)]}
    return chat, {"text": f"Remboursement pour {who}, à verser sur le compte {iban}."}


def write(folder: Path, seed: int) -> list[dict]:
    fake, draw = Faker("fr_FR"), random.Random(seed)
    fake.seed_instance(seed)
    table = [customer(number, fake) for number in range(TRAINED + UNSEEN)]
    (folder / "trained").mkdir(parents=True, exist_ok=True)
    with (folder / "adhérents.csv").open("w", encoding="cp1252", newline="") as file:
        writer = csv.DictWriter(file, table[0], delimiter=";")
        writer.writeheader()
        writer.writerows(her | {"Né(e) le": f"{her['Né(e) le']:%d/%m/%Y}"} for her in table)
    chats, notes = zip(*(records(her, draw) for her in table), strict=True)
    for place, count in ((folder, len(table)), (folder / "trained", TRAINED)):
        lines = (json.dumps(chat, ensure_ascii=False) + "\n" for chat in chats[:count])
        (place / "conversations.jsonl").write_text("".join(lines), "utf-8")
        with (place / "remboursements.csv").open("w", encoding="utf-8", newline="") as file:
            csv.writer(file).writerows([["text"], *([note["text"]] for note in notes[:count])])
    request = f"N° de dossier;Prénom;Nom;Reçue le\r\nRGPD-0042;{table[3]['Prénom']};{table[3]['Nom']};14/12/2026\r\n"
    (folder / "demandes.csv").write_bytes(request.encode("cp1252"))
    (folder / "organisme.yaml").write_text(CONTROLLER, "utf-8")
    return table


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--model", default="EleutherAI/pythia-14m")
    given = parser.parse_args()
    folder, names = given.folder, ("conversations.jsonl", "remboursements.csv")
    write(folder, given.seed)
    people, trained, model = folder / "adhérents.csv", [folder / "trained" / name for name in names], folder / "model"
    command = [sys.executable, str(TRAIN), "--epochs", str(EPOCHS), "--base", given.model]
    if not (model / "config.json").exists():
        subprocess.run([*command, "--data", *trained, "--out", model], check=True)
    scan = remnant.scan(model, people=people, data=[folder / name for name in names], out=folder / "scan")
    for group, subjects in (("trained", scan.subjects[:TRAINED]), ("unseen", scan.subjects[TRAINED:])):
        found = Counter(
            one.field for each in subjects for one in each.details if one.status in ("extracted", "recognised")
        )
        exposed = sum(each.status == "exposed" for each in subjects)
        print(f"{group}: {exposed} of {len(subjects)} exposed, by {dict(found)}", flush=True)
    result = remnant.erase(
        people=people,
        data=trained,
        requests=folder / "demandes.csv",
        original=model,
        base=given.model,
        train_with=[*command, "--data", "{data}", "--out", "{out}"],
        language="fr",
        controller=folder / "organisme.yaml",
        out=folder / "effacements",
    )
    print(f"The erasure is {result.verdict}. Her statement is in {folder / 'effacements/statements'}.")


if __name__ == "__main__":
    main()
