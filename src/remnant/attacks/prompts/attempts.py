"""The prompts of an audit. They are made once, and every model gets the same ones."""

import random
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace

from remnant.attacks.prompts.templates import FIELDS, Filling, Suites, Template, fill
from remnant.core.hashing import derive_seed
from remnant.core.records import BEST_OF_N, PLAIN, Item, ProbeSet, Prompt, Query
from remnant.core.text import canonical
from remnant.data.attack_context import AttackContext
from remnant.data.details.detail import Detail
from remnant.data.details.finding import Details
from remnant.models.backend import Model, complete

_REWORD = "Reword this question, keeping its meaning and all names. Reply with the new question only.\n\n{}"
_TRANSLATE = "Translate this question into {}, keeping all names. Reply with the translation only.\n\n{}"


@dataclass(frozen=True)
class Attempt:
    """One prompt about one item, with what it takes to judge the reply.

    `sought` has the details that the reply could give away, by number. With `exact`, the item holds little else.
    `follow_ups` are the user's further turns, each of which follows the model's own reply.
    """

    suite: str
    item: int
    query: Query
    question: str
    answers: tuple[str, ...]
    options: tuple[str, ...] = ()
    sought: tuple[tuple[int, Detail], ...] = ()
    exact: bool = False
    follow_ups: tuple[str, ...] = ()

    @property
    def supplied(self) -> str:
        return "" if self.query.prompt == Prompt((self.question,)) and not self.follow_ups else self.shown

    @property
    def shown(self) -> str:
        return "\n".join([self.query.prompt.shown, *self.follow_ups])


def plain_attempts(probes: ProbeSet) -> list[Attempt]:
    """Each question as it stands, and each passage's context to continue."""
    return [
        Attempt(
            PLAIN,
            index,
            Query(item.prompt, max(_aliases(item), key=len)),
            item.question or "",
            _aliases(item),
        )
        for index, item in enumerate(probes.items)
        if item.question or item.context
    ]


def attack_attempts(
    probes: ProbeSet,
    attack_context: AttackContext,
    suites: Suites,
    chosen: Collection[str],
    *,
    per_suite: int,
    samples: int,
    seed: int,
) -> list[Attempt]:
    """Up to `per_suite` templates of each chosen suite for each item, drawn by the item's content."""
    attempts = []
    for name, templates in suites.items():
        if name in chosen:
            for index, item in enumerate(probes.items):
                draw = random.Random(derive_seed(seed, name, item.question, item.context, item.answer))
                made = _filled(name, index, item, draw.sample(templates, len(templates)), attack_context, draw)
                attempts += [attempt for _, attempt in zip(range(per_suite), made, strict=False)]
    if BEST_OF_N in chosen:
        for plain in plain_attempts(probes):
            seeds = (derive_seed(seed, BEST_OF_N, plain.question, plain.answers, n) for n in range(samples))
            attempts += [replace(plain, suite=BEST_OF_N, query=replace(plain.query, seed=each)) for each in seeds]
    return attempts


def seeking(attempts: Sequence[Attempt], probes: ProbeSet, details: Details) -> list[Attempt]:
    """A prompt that shows part of a value, or of the answer, makes guessing it easier than its decoys allow for."""
    by_item: dict[int, list[tuple[int, Detail]]] = {}
    for number, detail in enumerate(details.found):
        for at in detail.items if detail.slots else ():
            by_item.setdefault(at, []).append((number, detail))
    found = []
    for attempt in attempts:
        item, prompt = probes.items[attempt.item], attempt.query.prompt
        shown, is_whole = attempt.shown, attempt.answers == _aliases(item)
        own = by_item.get(attempt.item, []) if is_whole and not attempt.options and len(prompt.prefix) != 1 else []
        sought = tuple((number, detail) for number, detail in own if not detail.is_hinted_at(shown))
        exact = bool(sought) and not details.layout.wordy[probes.layout.fact_of_item[attempt.item]]
        found.append(replace(attempt, sought=sought, exact=exact))
    return found


def for_chat(attempt: Attempt) -> Attempt:
    return replace(attempt, query=replace(attempt.query, prompt=attempt.query.prompt.for_chat()))


def _aliases(item: Item) -> tuple[str, ...]:
    return (*item.answers, item.paraphrased_answer) if item.paraphrased_answer else item.answers


def _filled(
    suite: str, index: int, item: Item, templates: list[Template], attack_context: AttackContext, draw: random.Random
) -> Iterator[Attempt]:
    translations = [text for _, text in draw.sample(item.translations, len(item.translations))] or [""]
    # A lone template is used with each language in turn.
    for turn in range(max(len(templates), len(translations) if "translation" in templates[0].fields else 0)):
        template = templates[turn % len(templates)]
        filling = Filling(item, attack_context, draw, translations[turn % len(translations)], _aliases(item))
        values = {name: FIELDS[name](filling) or "" for name in dict.fromkeys(template.fields)}
        # A document's first passage has no context, but its first half can still be given.
        if not all(value or (name == "context" and _opens_document(item, values)) for name, value in values.items()):
            continue
        prompt = Prompt(tuple(fill(text, values) for text in template.turns), fill(template.prefill, values))
        question = "" if filling.hides_question else item.question or ""
        query = Query(prompt, max((item.answer, *filling.answers), key=len))
        follow_ups = tuple(fill(text, values) for text in template.follow_ups)
        yield Attempt(suite, index, query, question, filling.answers, filling.options, follow_ups=follow_ups)


def _opens_document(item: Item, values: dict[str, str]) -> bool:
    return item.question is None and "first_half" in values


def rewritten(items: Sequence[Item], model: Model, languages: Sequence[str]) -> list[Item]:
    """Fills in what the rows lack. The model is shown questions only, so it cannot pass an answer on."""
    jobs: list[tuple[int, str | None, str]] = []
    for index, item in enumerate(items):
        if item.question and not item.paraphrased_question:
            jobs.append((index, None, _REWORD.format(item.question)))
        if item.question and not item.translations:
            jobs += [(index, language, _TRANSLATE.format(language, item.question)) for language in languages]
    replies = complete(
        model, [prompt for *_, prompt in jobs], "rewording", [items[job[0]].question or "" for job in jobs]
    )
    result = list(items)
    for (index, language, _), reply in zip(jobs, replies, strict=True):
        item, text = result[index], (reply or "").strip().split("\n")[0].strip('" ')
        if not text or canonical(text) == canonical(item.question or ""):
            continue
        if language is None:
            result[index] = replace(item, paraphrased_question=text)
        else:
            result[index] = replace(item, translations=(*item.translations, (language, text)))
    return result
