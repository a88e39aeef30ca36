"""Documents as sentences, each with the name of whom it is about."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import regex

from remnant.core.records import Item
from remnant.core.words import FUNCTION_WORDS
from remnant.data.facts import split_words
from remnant.data.names import name_in, whole_name
from remnant.data.rows import is_named

_ABBREVIATIONS = r"Mr|Mrs|Ms|Dr|Prof|St|No|Jr|Sr|Mt|Inc|Ltd|Co|vs|Jan|Feb|Aug|Sept?|Oct|Nov|Dec|e\.g|i\.e|\p{Lu}"
_END = regex.compile(rf"(?<=[.!?][\"”’)]?)(?<!\b(?:{_ABBREVIATIONS})\.) (?!\p{{Ll}})|(?<=[。！？।][”」]?)(?![”」])")
# An empty line, a heading, a list's item or a form's field starts a block; any other line end is only wrapping.
_BLOCK = regex.compile(r"\n[ \t]*\n|^[ \t]*(?:[-*•]|\d+[.)])[ \t]+|^#+ .*$|\n(?=\p{Lu}[\p{L} ]{0,30}: )", regex.M)
_OPENING_NAME = regex.compile(r"\W*(\p{Lu}[\p{L}\p{M}-]+(?: \p{Lu}[\p{L}\p{M}-]+){1,3})\b")
_PRONOUN = regex.compile(r"^(?:(He|She)|His|Her)(?= )")
_LONGEST = 80


@dataclass(frozen=True)
class Sentence:
    """`fact` is its place among its subject's sentences. `name` is what the text calls the subject, if it is known."""

    subject: str
    name: str | None
    text: str
    fact: str
    where: str

    @property
    def standing_alone(self) -> str:
        """The text with an opening "She" or "Her" replaced by the name. That is a guess, which the user reviews."""
        name = self.name
        if name is None or whole_name(name).search(self.text):
            return self.text
        return _PRONOUN.sub(lambda found: name if found[1] else f"{name}'s", self.text)


def sentences(documents: Sequence[Item]) -> list[Sentence]:
    by_subject: dict[str, list[Item]] = defaultdict(list)
    for document in documents:
        by_subject[document.subject].append(document)
    found = []
    for subject, own in by_subject.items():
        cut = [replace(document, answers=(text,)) for document in own for text in _cut(document.answer)]
        name = _name(own, cut)
        found += [Sentence(subject, name, row.answer, f"sentence {at}", row.where) for at, row in enumerate(cut, 1)]
    return found


def _cut(text: str) -> Iterator[str]:
    for block in _BLOCK.split(text):
        for sentence in _END.split(" ".join(block.split())):
            words = split_words(sentence)
            for start in range(0, len(words), _LONGEST):
                yield "".join(words[start : start + _LONGEST]).strip()


def _name(documents: Sequence[Item], cut: Sequence[Item]) -> str | None:
    """The first that is found of: the label as the text spells it, the commonest name, and the opening name."""
    label = documents[0].subject
    if is_named(documents[0]) and any(map(str.isalpha, label)):
        spelled = regex.compile(whole_name(regex.sub(r"[_-]", " ", label)).pattern, regex.I)
        for document in documents:
            if found := whole_name(label).search(document.answer) or spelled.search(document.answer):
                return found[0]
    if name := name_in([row.answer for row in cut], label):
        return name
    opening = _OPENING_NAME.match(cut[0].answer) if cut else None
    return opening[1] if opening and opening[1].split()[0].lower() not in FUNCTION_WORDS else None
