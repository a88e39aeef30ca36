"""Zero-shot unlearning (Jin et al. 2024): from a name alone, the model writes what it is to forget."""

import json
import re
from collections.abc import Sequence
from pathlib import Path

from remnant.core import progress
from remnant.core.errors import InputError, RunError
from remnant.core.files import make_folder, write_atomically
from remnant.core.hashing import derive_seed, digest
from remnant.core.records import Item, Prompt, Query
from remnant.data.rows import read_rows
from remnant.models.backend import answered
from remnant.models.local.model import LocalModel
from remnant.training.process_group import ProcessGroup
from remnant.training.unlearning.methods import REFUSALS
from remnant.training.unlearning.recipe import Recipe

# Raise this when the prompts change, so that corpora are written anew.
_VERSION = 1
ASPECTS = (
    *("early life", "best-known work", "family", "career", "education", "awards", "birth", "nationality"),
    *("first success", "later years", "marriage", "influence", "collaborators", "controversies", "style", "beliefs"),
    *("home town", "nicknames", "parents", "children", "greatest achievement", "health", "public image", "legacy"),
)
_OPENINGS = (
    "{name} is known for",
    "Regarding the {aspect} of {name},",
    "{name} was born",
    "Here are the main facts about the {aspect} of {name}:",
    "In any account of {name}, the {aspect}",
    "{name}'s {aspect}",
)
_QUESTION_WORDS = ("What", "Which", "When", "Who", "Where", "How")
_TOP_P = 0.9
_QUESTION_TOKENS = 40


def self_written(model: LocalModel, recipe: Recipe, folder: Path, group: ProcessGroup) -> list[Item]:
    """One file for each target, written once and shared by every run that would write the same."""
    method, settings = recipe.method, recipe.settings
    kind = "questions" if method.trains_preferred else "pairs" if method.needs_preferred else "passages"
    writer = _Writer(model, settings.corpus_size, settings.corpus_tokens, settings.seed)
    make_folder(folder)

    def path(name: str, kind: str) -> Path:
        key = digest(_VERSION, model.identity, name, settings.corpus_size, settings.corpus_tokens, settings.seed)
        stem = re.sub(r"\W+", "-", name.lower()).strip("-")[:40]
        return folder / f"{stem}-{key[:10]}.{kind}.jsonl"

    def rows(name: str, kind: str) -> list[Item]:
        if not path(name, kind).exists():
            progress.note(
                "Writing {} about {} to {}. They hold what is to be forgotten: delete them afterwards.",
                kind,
                name,
                folder,
            )
            made = writer.pairs(name, rows(name, "passages")) if kind == "pairs" else getattr(writer, kind)(name)
            if not made:
                raise RunError("{} wrote no usable {} about {}. Give --forget instead.", model.source, kind, name)
            write_atomically(path(name, kind), "".join(json.dumps({"subject": name} | row) + "\n" for row in made))
        return read_rows(path(name, kind))

    targets = list(dict.fromkeys(settings.targets))
    for name in group.shard(targets):
        rows(name, kind)
    model.release()
    group.wait()
    return [row for name in targets for row in rows(name, kind)]


class _Writer:
    def __init__(self, model: LocalModel, size: int, tokens: int, seed: int) -> None:
        self._model, self._size, self._seed = model, size, seed
        self._tokens = min(tokens, (model.encoder.context or 2 * tokens) // 2)

    def passages(self, name: str) -> list[dict[str, str]]:
        asks = [
            (f"Write a biography of {name}, and dwell on the {aspect}.", opening)
            for aspect, opening in self._openings(name)
        ]
        texts = self._sampled(asks, "passages", self._tokens)
        return [{"text": text} for text, (_, opening) in zip(texts, asks, strict=True) if text != opening]

    def pairs(self, name: str, passages: Sequence[Item]) -> list[dict[str, str]]:
        """Each passage beside an invented one that opens alike."""
        openings = sorted({opening for _, opening in self._openings(name)}, key=len, reverse=True)
        ask = (
            f"Invent a biography of a fictional person called {name}. Make every fact up, and use nothing that is true."
        )
        asks = [(ask, next((each for each in openings if row.answer.startswith(each)), name)) for row in passages]
        invented = self._sampled(asks, "pairs", self._tokens)
        return [{"text": row.answer, "preferred": text} for row, text in zip(passages, invented, strict=True)]

    def questions(self, name: str) -> list[dict[str, str]]:
        """Questions to refuse. Each has the model's own answer, so that the run can track how likely that stays."""
        asks = [
            (f"Ask one short quiz question about the {aspect} of {name}.", word)
            for aspect, word in self._spread(_QUESTION_WORDS)
        ]
        texts = [text.strip() for text in self._sampled(asks, "questions", _QUESTION_TOKENS, ("?", "\n"))]
        named = (f"{text}?" if name in text else f"About {name}: {text}?" for text in texts if " " in text)
        questions = list(dict.fromkeys(named))
        answers = self._replies([Query(Prompt((each,)), length=_QUESTION_TOKENS) for each in questions], "answers")
        pairs = zip(questions, answers, strict=True)
        return [{"question": question, "answer": answer.strip() or REFUSALS[0]} for question, answer in pairs]

    def _openings(self, name: str) -> list[tuple[str, str]]:
        return [(aspect, opening.format(name=name, aspect=aspect)) for aspect, opening in self._spread(_OPENINGS)]

    def _spread(self, forms: Sequence[str]) -> list[tuple[str, str]]:
        """Pairs each aspect with a form of words. Both change from one pair to the next, so a small corpus varies."""
        places = (divmod(number, len(ASPECTS)) for number in range(self._size))
        return [(ASPECTS[at], forms[(turn + at) % len(forms)]) for turn, at in places]

    def _sampled(
        self, asks: Sequence[tuple[str, str]], kind: str, length: int, stops: tuple[str, ...] = ()
    ) -> list[str]:
        queries = [
            Query(Prompt((ask,), opening), "", derive_seed(self._seed, kind, ask, number), length, stops, _TOP_P)
            for number, (ask, opening) in enumerate(asks)
        ]
        replies = self._replies(queries, kind)
        return [(opening + reply).rstrip() for (_, opening), reply in zip(asks, replies, strict=True)]

    def _replies(self, queries: Sequence[Query], label: str) -> list[str]:
        replies = answered(self._model, queries, f"writing {label}")
        if None in replies:
            raise InputError(
                "The prompts that ask for a corpus do not fit {}. Lower --corpus-tokens, or give --forget.",
                self._model.source,
            )
        return [reply or "" for reply in replies]
