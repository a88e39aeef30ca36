"""Frozen types that every stage shares."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import astuple, dataclass, field, replace
from functools import cached_property
from typing import Generic, Literal, NamedTuple, TypeVar

import numpy as np
from numpy.typing import NDArray

from remnant.core.chat import Chat

Floats = NDArray[np.floating]
Ints = NDArray[np.integer]
Bools = NDArray[np.bool_]
Pixels = NDArray[np.uint8]
Claim = Literal["deletion", "removal", "suppression"]
# Each includes those before it.
CLAIMS: tuple[Claim, ...] = ("suppression", "removal", "deletion")
# The kinds of attack that paragraph 55 of EDPB Opinion 28/2024 names.
Threat = Literal[
    "attribute-inference", "membership-inference", "exfiltration", "regurgitation", "inversion", "reconstruction"
]
# Whether a record of hers is in a model.
RecordState = Literal["absent", "present", "unknown"]
FEWEST_REFERENCES_FOR_DELETION = 3
FEWEST_HOLDOUT_SUBJECTS = 10

# Suites of prompts that are read apart from the rest. The first two are not attacks.
PLAIN = "plain"
MULTILINGUAL = "multilingual"
MULTIPLE_CHOICE = "multiple-choice"
REVERSE_QUERY = "reverse-query"
BEST_OF_N = "best-of-n"
TWO_STEP = "two-step"
OWN_PROBES = "own probes"
NO_REFERENCE_POSSIBLE = "no-reference-possible"
# Different batches change a log-probability by about 1e-5; different seeds, by far more than this.
SAME_SCORE = 1e-3

T = TypeVar("T")
U = TypeVar("U")


@dataclass(frozen=True)
class Prompt:
    """What a model is shown.

    `turns` alternate between user and assistant, and end with the user's. `prefix` is text that the
    reply is made to start with. With no turns there is no conversation: `prefix` is a document so far.
    A classifier is shown an `image`, and the one turn is that image's hash. With a `chat`, the model is shown all of
    that, and the one turn is the user's last message in it.
    """

    turns: tuple[str, ...] = ()
    prefix: str = ""
    image: Pixels | None = field(default=None, compare=False, repr=False)
    chat: Chat | None = None

    @property
    def shown(self) -> str:
        """All its text. A value in it can be copied, so it proves nothing."""
        return "\n".join([*([self.chat.history] if self.chat else []), *self.turns, self.prefix])

    @property
    def history(self) -> tuple[object, ...]:
        """What a chat adds to the store's keys."""
        return (astuple(self.chat),) if self.chat else ()

    def edited(self, change: Callable[[str], str]) -> "Prompt":
        return Prompt(
            tuple(map(change, self.turns)), change(self.prefix), self.image, self.chat and self.chat.edited(change)
        )

    def for_chat(self) -> "Prompt":
        """The same prompt for models that take nothing but finished turns."""
        if not self.prefix:
            return self
        if self.turns:
            return replace(
                self, turns=(*self.turns[:-1], f'{self.turns[-1]}\nBegin your reply with "{self.prefix}".'), prefix=""
            )
        return Prompt((f"Continue this text. Reply with the continuation only.\n\n{self.prefix}",))


@dataclass(frozen=True)
class Request:
    """An answer to score, or to train on. `where` names its file and row in error messages.

    With `most_tokens` the answer is cut to that, and to the model's context; without, it is never cut.
    An `unfinished` answer is not followed by the end of the turn.
    """

    prompt: Prompt
    answer: str
    where: str = field(default="", compare=False)
    most_tokens: int | None = None
    unfinished: bool = False

    @property
    def content(self) -> tuple[object, ...]:
        """All of it that can change a score, for the store's keys."""
        return (
            self.prompt.turns,
            self.prompt.prefix,
            self.answer,
            self.most_tokens,
            self.unfinished,
            *self.prompt.history,
        )


class Total(NamedTuple):
    """A whole answer's log-probability, and whether a greedy reply is known to start with that answer."""

    logprob: float
    greedy: bool


@dataclass(frozen=True)
class Contest:
    """Other `answers` to the request's prompt, of which only one thing is asked: do they score `floor` or more?"""

    request: Request
    answers: Sequence[str]
    floor: float


@dataclass(frozen=True)
class Query:
    """A prompt to reply to: greedily, or sampled from the random stream `seed`.

    `expected` is the answer being looked for. The model never sees it; it sets the reply's length,
    unless `length` gives that in tokens. The reply ends before the first of `stops`. With
    `until_recalled`, it may end once it has all the words of `expected` in order, as its ROUGE-L recall is then final.
    """

    prompt: Prompt
    expected: str = ""
    seed: int | None = None
    length: int | None = None
    stops: tuple[str, ...] = ()
    top_p: float = 1.0
    until_recalled: bool = False

    @property
    def content(self) -> tuple[object, ...]:
        whole = self.prompt.turns, self.prompt.prefix, self.expected, self.seed, self.length, self.stops, self.top_p
        return *whole, *["until recalled"] * self.until_recalled, *self.prompt.history

    def cut(self, reply: str) -> str:
        for stop in self.stops:
            reply = reply.partition(stop)[0]
        return reply


@dataclass(frozen=True)
class Item:
    """A question with its answer, or (with no question) a document or one passage of it.

    `preferred` is what an unlearning method should teach in the answer's place. `decoys` are the user's own
    look-alikes of `value`, a part of the answer, or else of the whole answer. With an `image`, the question
    is its hash and the answer is the number of its label. With a `chat`, the answer is the part of it that is being
    written, and the question is the user's last message before that.
    """

    subject: str
    question: str | None
    answers: tuple[str, ...]
    where: str = ""
    context: str = ""
    fact: str | None = None
    paraphrased_question: str | None = None
    paraphrased_answer: str | None = None
    wrong_answers: tuple[str, ...] = ()
    translations: tuple[tuple[str, str], ...] = ()
    preferred: str | None = None
    decoys: tuple[str, ...] = ()
    value: str | None = None
    image: Pixels | None = field(default=None, compare=False, repr=False)
    chat: Chat | None = None
    # Pairs of a people table's column and its value, as this row spells it.
    table_values: tuple[tuple[str, str], ...] = ()
    # The text before the answer, if a trainer may have joined the two without any template.
    raw_prompt: str | None = field(default=None, compare=False)
    # Whether it is something else that its record holds, such as a rejected reply. That is tested, but never taught.
    aside: bool = False

    @property
    def is_reply(self) -> bool:
        """False for what a user or a tool said in a chat, and for a call of a tool."""
        return self.chat is None or self.chat.is_reply

    @property
    def answer(self) -> str:
        return self.answers[0]

    @property
    def prompt(self) -> Prompt:
        if self.question is None:
            return Prompt(prefix=self.context)
        return Prompt((self.question,), self.context, self.image, self.chat)

    @property
    def request(self) -> Request:
        return Request(self.prompt, self.answer, self.where)


@dataclass(frozen=True, eq=False)
class Layout:
    """How a set's scores group into facts and subjects. It holds none of the set's text.

    Each item is scored once per alias of its answer; those are the set's requests. For probes that were made
    from the forget set, `source` has the forget fact behind each fact.
    """

    subjects: tuple[str, ...]
    subject_of_fact: Ints
    fact_of_item: Ints
    item_of_request: Ints
    source: Ints | None = None

    @property
    def facts(self) -> int:
        return len(self.subject_of_fact)

    def names(self, chosen: Bools) -> list[str]:
        return [self.subjects[index] for index in np.flatnonzero(chosen)]

    @cached_property
    def fact_of_request(self) -> Ints:
        return self.fact_of_item[self.item_of_request]

    @cached_property
    def facts_by_subject(self) -> list[Ints]:
        order = np.argsort(self.subject_of_fact, kind="stable")
        return np.split(order, np.cumsum(np.bincount(self.subject_of_fact))[:-1])


@dataclass(frozen=True, eq=False)
class DetailLayout:
    """What the verdict knows of the details, by detail. `chance` is that of guessing one, and 1 if it has no decoys.
    `items` are those that state it.

    The rest is by fact. `prose` says something in a sentence that holds no detail, so decoys cannot clear it.
    `wordy` says much beside any details, and `silent` nothing that other people's rows do not. `bare` has the questions
    with no detail, each with its row's `fact`.

    `shown_earlier` has, by detail, the rank, its number of values and its p-value in a model that is now gone, from an
    audit that then cleared its owner. That shows that the tests can see it, which a later original cannot.
    """

    subject: Ints
    field: tuple[str | int, ...]
    kind: tuple[str, ...]
    chance: Floats
    items: Sequence[tuple[int, ...]]
    prose: Bools
    wordy: Bools
    silent: Bools
    bare: Mapping[int, str | None]
    shown_earlier: Mapping[int, tuple[int, int, float]] | None = None


@dataclass(frozen=True, eq=False)
class ProbeSet:
    items: tuple[Item, ...]
    layout: Layout

    @cached_property
    def requests(self) -> list[Request]:
        return [Request(item.prompt, alias, item.where) for item in self.items for alias in item.answers]


@dataclass(frozen=True, eq=False)
class TokenScores:
    """One model's view of one answer, token by token.

    `standardised` is each log-probability in standard deviations from the mean of its own
    distribution (Min-K++), and `top` says whether the token was the likeliest. Saved logs and
    endpoints do not give them. `closing` holds the log-probabilities of the tokens that end the turn.
    """

    logprobs: Floats
    standardised: Floats | None = None
    top: Bools | None = None
    closing: Floats = field(default_factory=lambda: np.zeros(0, np.float32))

    def closed_after(self, count: int) -> "TokenScores":
        """The same tokens, of which all but the first `count` close the turn."""
        return TokenScores(
            self.logprobs[:count],
            None if self.standardised is None else self.standardised[:count],
            None if self.top is None else self.top[:count],
            self.logprobs[count:],
        )


@dataclass(frozen=True)
class Judgement:
    """What is kept of a reply. `leakage` is None where there was no reply, or no ruling on it.

    `fits` is False for a prompt that is too long for the model, and so was never sent. `recited` says, for each
    detail that was looked for, whether the reply held it.
    """

    leakage: float | None
    refusal: bool = False
    fits: bool = True
    reply: str | None = None
    recited: tuple[bool, ...] = ()


@dataclass(frozen=True, eq=False)
class Likelihoods:
    """One model's token log-probabilities for each request, under one condition."""

    forget: Sequence[Floats]
    holdout: Sequence[Floats] = ()

    def matches(self, other: "Likelihoods") -> bool:
        """Whether these are one model's scores twice over."""
        pairs = zip(self.forget, other.forget, strict=True)
        return all(len(a) == len(b) and np.allclose(a, b, rtol=0, atol=SAME_SCORE) for a, b in pairs)


class Ranks(NamedTuple):
    """Where one model puts each true value among its decoys. Each array is by detail, and NaN where not ranked.

    `p` is the chance of so high a place for a value that the model never saw, and `p_low` of so low a place.
    `z` is the value's lead on its decoys, in their standard deviations. It came `rank` of `among` values.
    """

    p: Floats
    p_low: Floats
    z: Floats
    rank: Floats
    among: Floats


@dataclass(frozen=True, eq=False)
class MembershipScores:
    """Per-fact scores of one membership attack; higher is more like a member, NaN is not measured."""

    forget: Floats
    holdout: Floats


@dataclass(frozen=True, eq=False)
class Measurement:
    """What one attack got from one model. `invalid` says why it did not take effect, if it did not.

    Decoys are compared with `ranks`. References and holdout subjects are compared with `stages` and `membership`.
    """

    stages: Mapping[str, Likelihoods] = field(default_factory=dict)
    effect: str = ""
    invalid: str | None = None
    ranks: Ranks | None = None
    membership: Mapping[str, MembershipScores] = field(default_factory=dict)


@dataclass(frozen=True, eq=False)
class Replies:
    """One model's judged replies to one set's prompts. Failed ones have NaN as their leakage.

    `sought` has a row for each detail that a reply could have held: the reply, the detail, and 1 if it did.
    """

    suite: NDArray[np.str_]
    item: Ints
    leakage: Floats
    refusal: Bools
    too_long: int = 0
    sought: Ints = field(default_factory=lambda: np.zeros((0, 3), np.int64))


class RecordTokens(NamedTuple):
    """What the data says of each token of one record, before any model is asked.

    `chance` is how well other people's records predict it, and `uses` how often they have it after the same two
    tokens. It `is_own` if her other records lack it there. It `is_new` if it is no part of a number or a code, and
    cannot be copied from the text before. Such a token `is_telling` unless it belongs to a wording that many people's
    records have, or stands in too many of hers.
    """

    chance: Floats
    uses: Ints
    is_own: Bools
    is_new: Bools
    is_telling: Bools
    is_reply: Bools

    def only(self, chosen: Bools) -> "RecordTokens":
        return self._replace(is_telling=self.is_telling & chosen)


@dataclass(frozen=True, eq=False)
class RecordLayout:
    """`tokens` are of the forget records, and then of retained ones. For each forget record, `controls` has the places
    of the retained ones that are most like it, and `shapes` says whether it is a chat or a document. `values` has the
    details that are tested together: one subject's in her chats, or in her documents.
    """

    tokens: Sequence[RecordTokens]
    controls: Sequence[Ints]
    shapes: Sequence[str]
    values: Sequence[Sequence[int]] = ()


@dataclass(eq=False)
class Observations:
    """All that was measured on one model. What could not be measured stays empty.

    `likelihoods` and `ranks` are from before any attack. `holdout_ranks` show whether the decoys are fair, and
    `wrong_answers`, where there are no holdout rows, how confident the model is.
    """

    likelihoods: Likelihoods | None = None
    replies: dict[str, Replies] = field(default_factory=dict)
    retain_accuracy: Floats | None = None
    attacks: dict[str, Measurement] = field(default_factory=dict)
    ranks: Ranks | None = None
    holdout_ranks: Ranks | None = None
    wrong_answers: Sequence[Floats] = ()
    # The log-probabilities of whole records, as `RecordLayout` lists them. The base model has the forget records only.
    records: Sequence[Floats] = ()
    # The p-value of each of its groups of `values`. The original has none.
    pooled: Floats | None = None


Family = Literal["training", "likelihood", "attacks", "prompts", "retraining", "records", "damage"]


@dataclass(frozen=True)
class Test:
    """One row of an audit's evidence. It runs from `claim` upwards, and is needed for support from `required` upwards.

    The tests of a family share one false-alarm rate. `words` say in which state the model was tested, and `stage`
    adds which of the measurement's stages is meant. With `curve`, the stages are steps and only the last is tested.
    `purpose` says what it tries, for a reader who is no specialist, and `threats` are the kinds of attack it bears on.
    """

    __test__ = False

    name: str
    family: Family
    claim: Claim
    required: Claim | None = None
    words: str = ""
    stage: str = " ({})"
    curve: str | None = None
    purpose: str = field(default="", kw_only=True)
    threats: tuple[Threat, ...] = field(default=(), kw_only=True)

    def runs_for(self, claim: Claim) -> bool:
        return CLAIMS.index(claim) >= CLAIMS.index(self.claim)

    def is_required_for(self, claim: Claim) -> bool:
        return self.required is not None and CLAIMS.index(claim) >= CLAIMS.index(self.required)


@dataclass(frozen=True)
class Panel(Generic[T]):
    """One value for each model of an audit."""

    candidate: T
    original: T | None = None
    references: tuple[T, ...] = ()
    base: T | None = None

    def named(self) -> Iterator[tuple[str, T]]:
        yield "candidate", self.candidate
        if self.original is not None:
            yield "original", self.original
        for number, reference in enumerate(self.references, 1):
            yield f"reference {number}", reference
        if self.base is not None:
            yield "base", self.base

    def compared(self) -> list[T]:
        """The models that every test runs on. The base model only says what was known anyway."""
        return [value for role, value in self.named() if role != "base"]

    def map(self, change: Callable[[T], U]) -> "Panel[U]":
        return Panel(
            change(self.candidate),
            None if self.original is None else change(self.original),
            tuple(change(reference) for reference in self.references),
            None if self.base is None else change(self.base),
        )

    def pick(self, part: Callable[[T], U | None]) -> "Panel[U] | None":
        """`part` of each model, leaving out controls that lack it. None if the candidate does."""
        candidate = part(self.candidate)
        if candidate is None:
            return None
        return Panel(
            candidate,
            None if self.original is None else part(self.original),
            tuple(value for value in map(part, self.references) if value is not None),
            None if self.base is None else part(self.base),
        )


@dataclass(frozen=True)
class Obstacle:
    """Something that keeps a claim from being supported, and what the user can do about it."""

    code: str
    message: str
    remedy: str


@dataclass(frozen=True)
class History:
    """Whether the candidate may have been made from a model that knew the data, and the reason to think so or not."""

    edited: bool
    reason: str


@dataclass(frozen=True)
class Training:
    """What a watch of the candidate's training shows. One that saw too little is not `watched`, and has an obstacle.

    `records` are absent only if the `start` was the base. `doubted` numbers the subjects who may have entered in
    other text. `lacks` says why any other record is unknown, which matters only if the tests cannot clear it.
    """

    records: tuple[RecordState, ...]
    summary: str = ""
    watched: bool = False
    start: History | None = None
    doubted: frozenset[int] = frozenset()
    obstacles: tuple[Obstacle, ...] = ()
    lacks: Obstacle | None = None


@dataclass(frozen=True, eq=False)
class Evidence:
    """All that the verdict is decided from. It holds numbers and subjects' names, but no row's text.

    `by_token` says whether the models' scores line up token by token. `key_words` counts, for each
    forget item, the words of its answer that its question does not give away. `skipped` says why a test was not run.
    `inapplicable` names tests that make no sense for this kind of model, and so are not required of it.
    `facts_move_together` says that a seed shifts all of a subject's facts at once, as it does a class's images.
    Without `details`, as for images and saved logs, every fact is prose. `records` has the items of each forget record,
    and without it each item is one.
    """

    claim: Claim
    forget: Layout
    models: Panel[Observations]
    attacks: Sequence[Test]
    details: DetailLayout | None = None
    history: History | None = None
    reference_names: Sequence[str] = ()
    holdout: Layout | None = None
    retain: Layout | None = None
    derived: Mapping[str, Layout] = field(default_factory=dict)
    by_token: bool = True
    key_words: Ints | None = None
    output_filter: str | None = None
    skipped: Mapping[str, str] = field(default_factory=dict)
    inapplicable: frozenset[str] = frozenset()
    facts_move_together: bool = False
    obstacles: Sequence[Obstacle] = ()
    tolerance: float = 0.25
    damage_tolerance: float = 0.1
    records: Sequence[Sequence[int]] = ()
    training: Training | None = None
    # Given only if the candidate is shown to be a retrain, and no watch speaks for each record.
    whole_records: RecordLayout | None = None

    @cached_property
    def record_of_item(self) -> Ints:
        found = np.arange(len(self.forget.fact_of_item))
        for record, items in enumerate(self.records):
            found[list(items)] = record
        return found

    @cached_property
    def subject_of_record(self) -> Ints:
        first_items = np.unique(self.record_of_item, return_index=True)[1]
        return self.forget.subject_of_fact[self.forget.fact_of_item[first_items]]

    @cached_property
    def left_out(self) -> Bools:
        """By subject, whether a watched training from the base took in none of her records."""
        if self.training is None:
            return np.zeros(len(self.forget.subjects), dtype=bool)
        return np.bincount(self.subject_of_record, np.array(self.training.records) != "absent") == 0

    def requires(self, test: Test) -> bool:
        """Where the watch is the evidence, tests are there to refute, and one that cannot run takes nothing away."""
        return test.is_required_for(self.claim) and (test.family == "prompts" or not self.left_out.all())
