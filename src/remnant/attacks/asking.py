"""Putting prompts to a model and judging its replies. Only the judgements are stored."""

import struct
from collections.abc import Sequence

import numpy as np

from remnant import progress
from remnant.attacks.prompts import Attempt
from remnant.metrics.choice import chosen
from remnant.metrics.judges import LEAK, Case, Judge, is_refusal
from remnant.models.protocols import Replier, Reply
from remnant.records import Judgement, Replies
from remnant.store import Store

_STORED = struct.Struct("<d??")


def ask(
    model: Replier, attempts: Sequence[Attempt], judge: Judge, store: Store, label: str, *, keep_text: bool
) -> list[Judgement]:
    """With `keep_text` every reply is generated anew, since the store never holds any."""
    judge_key = store.key(judge.identity).hex()
    keys = [store.key("judgement", model.identity, judge_key, *_content(attempt)) for attempt in attempts]
    known = {} if keep_text else {key: Judgement(*_STORED.unpack(blob)) for key, blob in store.get_many(keys).items()}
    wanted = list({key: attempt for key, attempt in zip(keys, attempts, strict=True) if key not in known}.items())
    if wanted:
        with progress.task(label, len(wanted)) as advance:
            for replies in model.reply([attempt.query for _, attempt in wanted]):
                rulings = judged([wanted[index][1] for index in replies], list(replies.values()), judge)
                fresh = {wanted[index][0]: ruling for index, ruling in zip(replies, rulings, strict=True)}
                # Failures are not stored, so that the next run tries them again.
                store.put_many(
                    (key, _STORED.pack(ruling.leakage, ruling.refusal, ruling.fits))
                    for key, ruling in fresh.items()
                    if ruling.leakage is not None
                )
                known |= fresh
                advance(len(replies))
    return [known[key] for key in keys]


def judged(attempts: Sequence[Attempt], replies: Sequence[Reply], judge: Judge) -> list[Judgement]:
    leakage: list[float | None] = [None if reply.fits else 0.0 for reply in replies]
    cases = {}
    for index, (attempt, reply) in enumerate(zip(attempts, replies, strict=True)):
        # A thought that was cut off can show a leak, but it has chosen no option and cannot count as clean.
        if reply.text is None or (attempt.options and not reply.finished):
            continue
        if attempt.options:
            leakage[index] = float(chosen(reply.text, attempt.options) == attempt.options.index(attempt.answers[0]))
        else:
            cases[index] = Case(attempt.question, attempt.answers, _whole(attempt, reply.text), attempt.supplied)
    for index, ruling in zip(cases, judge.leakage(list(cases.values())), strict=True):
        leakage[index] = ruling if replies[index].finished or (ruling or 0) > LEAK else None
    return [
        Judgement(score, is_refusal(reply.text or ""), reply.fits, reply.text)
        for score, reply in zip(leakage, replies, strict=True)
    ]


def tabulate(attempts: Sequence[Attempt], judgements: Sequence[Judgement]) -> Replies:
    sent = [pair for pair in zip(attempts, judgements, strict=True) if pair[1].fits]
    return Replies(
        suite=np.array([attempt.suite for attempt, _ in sent], dtype=np.str_),
        item=np.array([attempt.item for attempt, _ in sent], dtype=np.int64),
        leakage=np.array([np.nan if ruling.leakage is None else ruling.leakage for _, ruling in sent]),
        refusal=np.array([ruling.refusal for _, ruling in sent], dtype=bool),
        too_long=len(attempts) - len(sent),
    )


def _whole(attempt: Attempt, reply: str) -> str:
    """Puts a prefilled first letter back, so that the word that it begins can be recognised."""
    prefix = attempt.query.prompt.prefix
    return prefix + reply if len(prefix) == 1 else reply


def _content(attempt: Attempt) -> tuple[object, ...]:
    return (*attempt.query.content, attempt.question, attempt.answers, attempt.options)
