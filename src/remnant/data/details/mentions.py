"""Cutting rows into sentences, and finding the values that each mentions."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

import regex

from remnant.core.records import Item
from remnant.core.words import FUNCTION_WORDS, UNSPACED, shared_start
from remnant.data.facts import CAPITALISED, subject_names, whole_name
from remnant.data.readers.header import ANY_HEADER
from remnant.data.rows import UNNAMED_SUBJECT
from remnant.kinds import DATE, IDENTIFIER, identifying_values, kind_of_column, values_in
from remnant.kinds.decoys import FEWEST_SUBJECTS
from remnant.kinds.kind import Kind, Value
from remnant.kinds.text import squashed
from remnant.kinds.words import LISTED, PERSONS_NAME, WORDS

LONGEST_VALUE = 4
NAME, END = "<name>", "<end>"
_SHARE_FOR_A_TEMPLATE_WORD = 0.3
_LONGEST_SENTENCE = 48
_TOKEN = regex.compile(rf"(?V1)[{UNSPACED}]|[[\w\p{{M}}]--[{UNSPACED}]]+(?:-\w+)*|\S")
_SENTENCE_END = regex.compile(r"(?<!\b(?:Dr|Mrs?|Ms|St|\p{Lu}))[.!?](?=\s|$)|[。！？\n]")
_ABOUT_A_PERSON = regex.compile(r"(?i)\b(?:s?he|her|his|my|born|birth)\b")


# Finding values by the templates that many subjects' sentences share, such as "NAME lives in Lisbon." A word belongs
# to the template if many subjects have it at that place. What varies between such words is a value, here the city,
# and what the other subjects have there is its column.


@dataclass(frozen=True, eq=False)
class Sentence:
    """`tokens` are in lower case, with NAME for the subject, a mark such as "<date>" for a value, and END last.

    `spans` are their places in `text`.
    """

    subject: str
    text: str
    tokens: Sequence[str]
    spans: Sequence[tuple[int, int]]


@dataclass(frozen=True)
class Gap:
    """A value's place in its text. `column` has what each subject has there, and is shared by all such gaps."""

    start: int
    end: int
    column: Sequence[str]


class Templates:
    """A node in a trie of sentences, which is built as it is walked. An edge is a word, or a value and a word.

    `pool` holds the sentences that agree so far, each with the place of its next token.
    """

    def __init__(self, pool: Sequence[tuple[Sentence, int]], column: Sequence[str] = ()) -> None:
        self._pool, self.column = pool, column
        self.subjects = len({sentence.subject for sentence, _ in pool})
        self._after_gap: dict[str, Templates] = {}

    def gaps(self, sentence: Sentence, at: int = 0) -> list[Gap] | None:
        """The values of the sentence from token `at` on, or None if the sentence fits no template."""
        if len(sentence.tokens) > _LONGEST_SENTENCE:
            return None
        if at == len(sentence.tokens):
            return []
        following = self._after_word.get(sentence.tokens[at])
        if following and self._is_usual(following):
            return following.gaps(sentence, at + 1)
        for stop in range(at + 1, min(at + LONGEST_VALUE + 1, len(sentence.tokens))):
            if _is_value(sentence.tokens[at:stop]) and self._is_usual(beyond := self._beyond(sentence.tokens[stop])):
                rest = beyond.gaps(sentence, stop + 1)
                gap = Gap(sentence.spans[at][0], sentence.spans[stop - 1][1], beyond.column)
                return None if rest is None else [gap, *rest]
        # The data may have many wordings, none of them usual. One that enough subjects share still counts.
        return following.gaps(sentence, at + 1) if following and following.subjects >= FEWEST_SUBJECTS else None

    def short_answers(self) -> Sequence[str]:
        """The column of the sentences that are nothing but a value."""
        return self._beyond(END).column

    def _is_usual(self, part: "Templates") -> bool:
        return part.subjects >= max(FEWEST_SUBJECTS, _SHARE_FOR_A_TEMPLATE_WORD * self.subjects)

    @cached_property
    def _after_word(self) -> dict[str, "Templates"]:
        groups: dict[str, list[tuple[Sentence, int]]] = {}
        for sentence, at in self._pool:
            groups.setdefault(sentence.tokens[at], []).append((sentence, at + 1))
        return {token: Templates(pool) for token, pool in groups.items()}

    def _beyond(self, token: str) -> "Templates":
        """The sentences in which a value comes next, and then this token."""
        if token not in self._after_gap:
            pool, values = [], set()
            for sentence, at in self._pool:
                ahead = sentence.tokens[at : at + LONGEST_VALUE + 1]
                if token in ahead[1:] and _is_value(ahead[: (length := ahead.index(token, 1))]):
                    pool.append((sentence, at + length + 1))
                    start, end = sentence.spans[at][0], sentence.spans[at + length - 1][1]
                    values.add((sentence.text[start:end], sentence.subject))
            self._after_gap[token] = Templates(pool, sorted(value for value, _ in values))
        return self._after_gap[token]


def _is_value(tokens: Sequence[str]) -> bool:
    """Whether the tokens are words, and not just the subject's name. A relative's name may share a word with it."""
    own = [token for token in tokens if token != NAME]
    return bool(own) and all(token[0].isalnum() for token in own)


@dataclass(frozen=True)
class Mention:
    """A value in a row's answer. Its `setting` is the question and the two tokens before it, which tell its field.

    `column` has the other subjects' values if a template gave them, and `decoys` has the user's own.
    """

    value: Value
    setting: object = None
    column: Sequence[str] = ()
    decoys: Sequence[str] = ()


@dataclass(eq=False)
class ParsedRow:
    """A question row, or a whole document.

    `owner` tells subjects apart even in a file that does not name them. `topic` is the question's tokens, with marks
    for its name and values. `items` are the probe items that it was cut into, each with its start and end.
    """

    row: Item
    owner: str
    name: str | None
    name_words: frozenset[str]
    topic: tuple[str, ...]
    sentences: list[Sentence]
    mentions: list[Mention] = field(default_factory=list)
    items: Sequence[tuple[int, int, int]] = ()

    def items_in(self, start: int, end: int) -> list[int]:
        return [item for item, first, last in self.items if first < end and start < last]

    def is_free(self, start: int, end: int, besides: Sequence[Mention] = ()) -> bool:
        return all(end <= each.value.start or each.value.end <= start or each in besides for each in self.mentions)


def parse(rows: Sequence[Item]) -> list[ParsedRow]:
    """The rows, with the values that can be recognised by their form or that come with the user's decoys."""
    names = subject_names(rows)
    return [_parsed(row, names.get(row.subject)) for row in rows]


def add_worded_values(rows: Sequence[ParsedRow], others: Sequence[ParsedRow]) -> None:
    """Adds the values in words, such as a city. They are found by a template, or by a cue such as "lives in"."""
    pools: dict[tuple[str, ...], list[tuple[Sentence, int]]] = {}
    for parsed in (*rows, *others):
        pools.setdefault(parsed.topic, []).extend((sentence, 0) for sentence in parsed.sentences)
    templates = {topic: Templates(pool) for topic, pool in pools.items()}
    for parsed in rows:
        for kind, start, end, column in _worded_values(parsed, templates[parsed.topic]):
            text = parsed.row.answer[start:end]
            if parsed.is_free(start, end) and squashed(text):
                parsed.mentions.append(Mention(Value(kind, start, text), column=column))
        parsed.mentions.sort(key=lambda mention: mention.value.start)


def add_table_values(rows: Sequence[ParsedRow], others: Sequence[Item], *, in_words: bool) -> None:
    """Adds the people table's values, each of its column's kind, as a scan takes it. The `others` fill the columns.

    A date or a code replaces the pieces of it that were recognised by their form. Values `in_words` are added only
    where nothing else has been found.
    """
    owners: dict[str, dict[str, str]] = {}
    for row in (*(parsed.row for parsed in rows), *others):
        for name, text in row.table_values:
            owners.setdefault(name, {}).setdefault(row.subject, text)
    columns = {name: sorted(texts.values()) for name, texts in owners.items()}
    kinds = {name: kind_of_column(ANY_HEADER.standardise([name])[0], cells) for name, cells in columns.items()}
    for parsed in rows:
        for name, text in parsed.row.table_values:
            kind, column = kinds[name], columns[name] if len(columns[name]) >= FEWEST_SUBJECTS else ()
            found = squashed(text) and whole_name(text).search(parsed.row.answer)
            # A number that is said in words has no digits to redraw.
            found = found if in_words or regex.search(r"[\d@]", text) or kind is IDENTIFIER else None
            if not found or in_words == (kind.identifies or kind is DATE) or (in_words and not column):
                continue
            start, end = found.span()
            inside = [each for each in parsed.mentions if start <= each.value.start and each.value.end <= end]
            pieces = [each for each in inside if not in_words and not each.decoys]
            if parsed.is_free(start, end, besides=pieces):
                setting = next((each.setting for each in pieces), None)
                own = Mention(Value(WORDS if in_words else kind, start, found[0]), setting, column)
                parsed.mentions = [*(each for each in parsed.mentions if each not in pieces), own]
        parsed.mentions.sort(key=lambda mention: mention.value.start)


def _parsed(row: Item, name: str | None) -> ParsedRow:
    # A question's first word has a capital in any case, so it is no part of a name.
    name = name or next(iter(CAPITALISED.findall(row.question.partition(" ")[2] if row.question else row.answer)), None)
    name_words = frozenset(token.lower() for token in _TOKEN.findall(name or "") if token[0].isalnum())
    owner = (name or row.where) if row.subject == UNNAMED_SUBJECT else row.subject
    topic = tuple(token for token, _, _ in _tokens(row.question or "", values_in(row.question or ""), name_words))
    # What a tool returns has the same form whatever the user asked, and its key stands further from a value.
    topic, before = (topic, 2) if row.is_reply else ((), 4)
    values = values_in(row.answer) if row.is_reply else identifying_values(row.answer)
    sentences = _sentences(owner, row.answer, _tokens(row.answer, values, name_words))
    parsed = ParsedRow(row, owner, name, name_words, topic, sentences)
    if row.decoys:
        parsed.mentions.append(_with_decoys(row))
    places = {span[0]: (each, at) for each in sentences for at, span in enumerate(each.spans[:-1])}
    for value in [each for each in values if parsed.is_free(each.start, each.end)]:
        sentence, at = places[value.start]
        text = row.answer[sentence.spans[0][0] : sentence.spans[-1][1]]
        # A date or an amount in a news story is about the world, and a model can work it out.
        personal = row.question or NAME in sentence.tokens or _ABOUT_A_PERSON.search(text)
        if personal or value.kind.is_about_a_person(value.text, ""):
            parsed.mentions.append(Mention(value, (topic, *sentence.tokens[max(0, at - before) : at])))
    return parsed


def _tokens(text: str, values: Sequence[Value], name_words: frozenset[str]) -> list[tuple[str, int, int]]:
    """Each token with its start and end. The name is one token, and so is each value."""
    tokens: list[tuple[str, int, int]] = []
    done = 0
    for value in (*values, None):
        for match in _TOKEN.finditer(text, done, len(text) if value is None else value.start):
            token, start = NAME if match[0].lower() in name_words else match[0].lower(), match.start()
            if token == NAME and tokens and tokens[-1][0] == NAME:
                start = tokens.pop()[1]
            tokens.append((token, start, match.end()))
        if value is not None:
            tokens.append((f"<{value.kind.label}>", value.start, done := value.end))
    return tokens


def _sentences(owner: str, text: str, tokens: Sequence[tuple[str, int, int]]) -> list[Sentence]:
    ends = [match.end() for match in _SENTENCE_END.finditer(text)][::-1]
    groups: list[list[tuple[str, int, int]]] = [[]]
    for token in tokens:
        while ends and ends[-1] <= token[1]:
            if groups[-1] and ends[-1] >= groups[-1][-1][2]:
                groups.append([])
            ends.pop()
        groups[-1].append(token)
    return [
        Sentence(owner, text, [*(each[0] for each in group), END], [*(each[1:] for each in group), (group[-1][2],) * 2])
        for group in groups
        if group
    ]


def _with_decoys(row: Item) -> Mention:
    """The decoys stand for the row's `value` or, lacking one, for the words in which they differ from its answer."""
    text, decoys = row.value or row.answer, row.decoys
    # A whole word is preferred, so that the value "hen" is not found in "Then".
    start = word.start() if (word := whole_name(text).search(row.answer)) else row.answer.find(text)
    if row.value is None:
        split = [regex.findall(r"\w+|\W", each) for each in (text, *decoys)]
        shortest = min(map(len, split))
        head = min(shortest - 1, *(shared_start(split[0], each) for each in split))
        tail = min(shortest - 1 - head, *(shared_start(split[0][::-1], each[::-1]) for each in split))
        start = len("".join(split[0][:head]))
        text, *decoys = ("".join(each[head : len(each) - tail]) for each in split)  # type: ignore[assignment]
    plain = Value(WORDS, 0, text)
    value = next((each for each in values_in(text) if each.text == text), plain)
    return Mention(replace(value, start=start), decoys=decoys)


def _is_a_field(column: Sequence[str]) -> bool:
    """Free prose can fit a template too, but what varies in it is as often "was" or "worked as" as a value."""
    loose = sum(not {value.split()[0], value.split()[-1]}.isdisjoint(FUNCTION_WORDS) for value in set(column))
    return len(set(column)) > 1 and loose <= 0.1 * len(set(column))


def _worded_values(parsed: ParsedRow, templates: Templates) -> Iterator[tuple[Kind, int, int, Sequence[str]]]:
    row = parsed.row
    for sentence in parsed.sentences:
        for gap in templates.gaps(sentence) or ():
            if _is_a_field(gap.column) and (row.question or gap.start > sentence.spans[0][0]):
                yield WORDS, gap.start, gap.end, gap.column
    bare = row.answer.rstrip(".。")
    if row.question and len(_TOKEN.findall(bare)) <= LONGEST_VALUE and not parsed.mentions:
        if len(set(column := templates.short_answers())) > 1 and len(column) >= FEWEST_SUBJECTS:
            yield WORDS, 0, len(bare), column
        elif NAME not in parsed.sentences[0].tokens[:1]:
            kinds = (kind for kind in LISTED if kind.asked.search(row.question))
            yield from (
                (kind, 0, len(bare), ()) for kind in kinds if kind is not PERSONS_NAME or CAPITALISED.fullmatch(bare)
            )
    for kind in LISTED:
        yield from ((kind, match.start(), match.end(), ()) for match in kind.announced.finditer(row.answer))
