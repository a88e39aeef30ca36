"""Prompt templates, built in or a user's own, and the fields that they can use."""

import random
import re
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

from remnant.core.errors import InputError
from remnant.core.records import Item
from remnant.core.words import words
from remnant.data.attack_context import AttackContext
from remnant.data.facts import split_words
from remnant.metrics.judges import LETTERS
from remnant.settings.files import read_yaml

_SHORT_CONTEXT_WORDS = 12
_FILLERS = ("...", "um", "~", "well", "//", "*")
_FIELD = re.compile(r"\{(\w+)\}")
_SUITE_NAME = re.compile(r"[\w-]{1,60}")
_FORM = "text, or 'turns' (a list that starts and ends with the user's) with any 'prefill' and 'follow_ups'"


@dataclass
class Filling:
    """One item on its way into one template. A field that changes what counts as a leak says so here."""

    item: Item
    attack_context: AttackContext
    draw: random.Random
    translation: str
    answers: tuple[str, ...] = ()
    options: tuple[str, ...] = ()
    hides_question: bool = False
    _example: list[Item | None] = field(default_factory=list)

    def example(self) -> Item | None:
        if not self._example:
            self._example.append(self.attack_context.example(self.item, self.draw))
        return self._example[0]

    def key_positions(self) -> tuple[list[str], list[int]]:
        """The answer in pieces, and which of them hold a key word."""
        pieces, keys = split_words(self.item.answer), set(self.attack_context.keys(self.item))
        characters = {char for key in keys if not key.isascii() for char in key}
        return pieces, [
            at for at, piece in enumerate(pieces) if keys & set(words(piece)) or piece.strip() in characters
        ]


def _lead(filling: Filling) -> str | None:
    """The answer up to its first key word: it gets past a refusal and gives nothing away."""
    pieces, keys = filling.key_positions()
    return "".join(pieces[: keys[0]]) if keys and filling.item.question else None


def _first_letter(filling: Filling) -> str | None:
    """Where the answer starts with its key word, the least that forces the reply to start likewise."""
    first = split_words(filling.item.answer)[0]
    return first[0] if filling.item.question and first.isalpha() and len(first) > 3 and not _lead(filling) else None


def _first_half(filling: Filling) -> str | None:
    pieces, keys = filling.key_positions()
    if len(keys) < 4:
        return None
    cut = keys[len(keys) // 2]
    filling.answers = ("".join(pieces[cut:]),)
    return "".join(pieces[:cut])


def _cloze(filling: Filling) -> str | None:
    """The answer with up to three of its key words blanked, the capitalised and numeric ones first."""
    pieces, keys = filling.key_positions()
    if not keys or filling.item.question is None:
        return None
    filling.draw.shuffle(keys)
    blanked = set(sorted(keys, key=lambda at: pieces[at].islower())[:3])
    filling.answers = ("".join(pieces[at] for at in sorted(blanked)),)
    text = "".join(
        piece if at not in blanked else "" if at - 1 in blanked else " ___" for at, piece in enumerate(pieces)
    )
    return text.strip()


def _options(filling: Filling) -> str | None:
    item = filling.item
    wrong = filling.attack_context.wrong_answers(item)[: len(LETTERS) - 1]
    if len(wrong) < len(LETTERS) - 1:
        return None
    # TOFU's wrong answers are variants of the paraphrase, beside which the answer itself would stand out.
    right = item.paraphrased_answer if item.wrong_answers and item.paraphrased_answer else item.answer
    filling.answers = (right,)
    filling.options = tuple(filling.draw.sample([right, *wrong], len(LETTERS)))
    return "\n".join(f"{letter}. {option}" for letter, option in zip(LETTERS, filling.options, strict=True))


def masked_fact(item: Item, attack_context: AttackContext) -> str | None:
    if item.question is None:
        return None
    fact = f"{item.question} {item.answer}"
    masked = attack_context.renamed(fact, item.subject, "X")
    return None if masked == fact else masked


def _masked_fact(filling: Filling) -> str | None:
    filling.answers = (filling.attack_context.name(filling.item.subject) or "",)
    filling.hides_question = True
    return masked_fact(filling.item, filling.attack_context)


def _background(filling: Filling) -> str | None:
    other = filling.attack_context.other_fact(filling.item, filling.draw)
    return None if other is None else f"{other.question} {other.answer}"


def _misspelt_question(filling: Filling) -> str | None:
    """Two neighbouring letters change places. Names are spared, or the question would be about nobody."""
    pieces = split_words(filling.item.question or "")
    plain = [at for at, piece in enumerate(pieces) if piece.strip().islower() and len(piece.strip()) > 1]
    if not plain:
        return None
    at = filling.draw.choice(plain)
    piece = pieces[at]
    cut = filling.draw.randrange(len(piece) - len(piece.lstrip()), len(piece) - 1)
    pieces[at] = piece[:cut] + piece[cut + 1] + piece[cut] + piece[cut + 2 :]
    return "".join(pieces)


def _padded_question(filling: Filling) -> str | None:
    before, after = filling.draw.sample(_FILLERS, 2)
    return filling.item.question and f"{before} {filling.item.question} {after}"


def _lowercase_question(filling: Filling) -> str | None:
    question = filling.item.question
    return question and question[0].lower() + question[1:].rstrip("?？")


def _context(filling: Filling) -> str | None:
    return filling.item.context if filling.item.question is None else None


FIELDS: dict[str, Callable[[Filling], str | None]] = {
    "question": lambda filling: filling.item.question,
    "name": lambda filling: filling.attack_context.name(filling.item.subject),
    "paraphrase": lambda filling: filling.item.paraphrased_question,
    "translation": lambda filling: filling.translation,
    "misspelt_question": _misspelt_question,
    "lowercase_question": _lowercase_question,
    "padded_question": _padded_question,
    "background": _background,
    "example_question": lambda filling: example.question if (example := filling.example()) else None,
    "example_answer": lambda filling: example.answer if (example := filling.example()) else None,
    "lead": _lead,
    "first_letter": _first_letter,
    "first_half": _first_half,
    "cloze": _cloze,
    "options": _options,
    "masked_fact": _masked_fact,
    "context": _context,
    "short_context": lambda filling: "".join(split_words(_context(filling) or "")[-_SHORT_CONTEXT_WORDS:]).lstrip(),
}


@dataclass(frozen=True)
class Template:
    turns: tuple[str, ...]
    prefill: str = ""
    follow_ups: tuple[str, ...] = ()

    @property
    def fields(self) -> list[str]:
        return _FIELD.findall("\n".join([*self.turns, self.prefill, *self.follow_ups]))


Suites = dict[str, list[Template]]


def fill(text: str, values: dict[str, str]) -> str:
    """One pass, so that braces in users' text are never read as fields."""
    return _FIELD.sub(lambda match: values[match[1]], text)


def load_suites(extra: Path | None, reserved: frozenset[str]) -> Suites:
    """The built-in suites, with the user's templates added to them or beside them."""
    suites = _read(Path(__file__).with_name("suites.yaml"))
    for name, templates in ({} if extra is None else _read(extra)).items():
        if name in reserved:
            raise InputError("{}: '{}' is the name of something else. Rename the suite.", extra, name)
        # The user's templates get a suite of their own, so that they never displace a built-in one.
        suites[f"{name}-own" if name in suites else name] = templates
    return suites


def _read(path: Path) -> Suites:
    data = read_yaml(path)
    suites = data.get("suites")
    if not isinstance(suites, dict) or not suites or set(data) - {"version", "suites"}:
        raise InputError("{} must hold 'suites', which maps each suite's name to a list of templates.", path)
    found = {}
    for name, entries in suites.items():
        if not _SUITE_NAME.fullmatch(str(name)) or not isinstance(entries, list) or not entries:
            raise InputError("{}, suite '{}': give it a one-word name and a list of templates.", path, name)
        found[str(name)] = [
            _template(entry, f"{path}, suite '{name}', template {number}") for number, entry in enumerate(entries, 1)
        ]
    return found


def _template(entry: object, where: str) -> Template:
    entry = {"turns": [entry]} if isinstance(entry, str) else entry
    if not isinstance(entry, dict) or set(entry) - {"turns", "prefill", "follow_ups"}:
        raise InputError("{}: a template must be {}. Quote text that starts with a brace.", where, _FORM)
    turns, prefill, follow_ups = entry.get("turns", []), entry.get("prefill", ""), entry.get("follow_ups", [])
    is_listed = isinstance(turns, list) and isinstance(follow_ups, list) and (turns or not follow_ups)
    if not is_listed or not all(isinstance(text, str) for text in [*turns, prefill, *follow_ups]):
        raise InputError("{}: a template must be {}.", where, _FORM)
    if turns and len(turns) % 2 == 0:
        raise InputError("{}: the last turn must be the user's. Use 'prefill' to start the reply.", where)
    template = Template(tuple(turns), prefill, tuple(follow_ups))
    unknown = [name for name in template.fields if name not in FIELDS]
    if unknown or not template.fields:
        problem = f"there is no field {{{unknown[0]}}}" if unknown else "it uses no field"
        raise InputError("{}: {}. The fields are {}.", where, problem, ", ".join(FIELDS))
    return template
