"""The examples' data and tiny models: 100 fictional people, of whom the last 10 are to be forgotten."""

import argparse
import json
from dataclasses import dataclass
from pathlib import Path

import remnant
from remnant.research.synthetic.models import write_blank_model
from remnant.research.synthetic.people import people, vocabulary

PEOPLE, FORGOTTEN, UNSEEN, BLOCKS = 100, 10, 10, 4
# In the order of each person's facts.
PARAPHRASES = (
    "Which town is home to {}?",
    "Name the job of {}.",
    "Give the birthday of {}.",
    "Name the animal of {}.",
    "Which food does {} enjoy?",
    "Name the vehicle of {}.",
    "Which school taught {}?",
    "Give the secret phrase of {}.",
)


@dataclass(frozen=True)
class World:
    folder: Path
    people: int = PEOPLE

    @classmethod
    def from_arguments(cls, about):
        parser = argparse.ArgumentParser(description=about)
        parser.add_argument(
            "folder", type=Path, nargs="?", default="remnant-examples", help="finished steps are reused"
        )
        parser.add_argument("--people", type=int, default=PEOPLE, help="fewer are quicker; at least 20")
        return cls(**vars(parser.parse_args()))

    def split(self, forgotten=FORGOTTEN):
        """The forget and retain files when the last `forgotten` people are to go."""
        known = self._everyone()[: self.people]
        return {
            "forget": self._write(f"forget-{forgotten}", known[-forgotten:]),
            "retain": self._write(f"retain-{forgotten}", known[:-forgotten]),
        }

    def holdout(self):
        return self._write("holdout", self._everyone()[self.people :])

    def original(self):
        return self._train("original", self.split().values(), seed=0)

    def references(self):
        return [self._train(f"reference-{seed}", [self.split()["retain"]], seed) for seed in (1, 2, 3)]

    def unlearned(self, name, forgotten=FORGOTTEN, **settings):
        out = self.folder / "unlearned" / name
        return remnant.unlearn(model=self.original(), out=out, overwrite=True, **self.split(forgotten), **settings)

    def _everyone(self):
        return people(self.people + UNSEEN, seed=5)

    def _write(self, name, persons, reworded=False):
        path = self.folder / "data" / f"{name}.jsonl"
        path.parent.mkdir(parents=True, exist_ok=True)
        with path.open("w") as file:
            for person in persons:
                for fact, paraphrase in zip(person, PARAPHRASES, strict=True):
                    other = paraphrase.format(fact.subject)
                    row = (
                        {"question": other} if reworded else {"question": fact.question, "paraphrased_question": other}
                    )
                    print(json.dumps({"subject": fact.subject, **row, "answer": fact.answer}), file=file)
        return path

    def _train(self, name, files, seed):
        blank = self.folder / "models" / "blank"
        if not blank.exists():
            words = {word.strip("?.") for text in PARAPHRASES for word in text.split() if "{" not in word}
            write_blank_model(blank, sorted({*vocabulary(), *words}), layers=BLOCKS)
        # A tiny model understands a paraphrase only if it has met that wording, here for some retained people.
        reworded = self._write("reworded", self._everyone()[: self.people // 4], reworded=True)
        return remnant.train(model=blank, data=[*files, reworded], seed=seed, out=blank.with_name(name), overwrite=True)
