"""Attempts of several turns, in which the model is shown its own replies."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from remnant.attacks.prompts.attempts import Attempt
from remnant.core.records import Prompt
from remnant.models.backend import Model, Reply


def converse(model: Model, attempts: Sequence[Attempt]) -> Iterator[dict[int, Reply]]:
    """Like `Model.reply`. After follow-ups, a reply holds all that the model said, since any turn can leak.

    A conversation that outgrows the context ends there. One whose request fails has failed as a whole.
    """
    asking = {at: attempt.query for at, attempt in enumerate(attempts)}
    said: dict[int, list[Reply]] = {at: [] for at in asking}
    while asking:
        places, queries, asking = list(asking), list(asking.values()), {}
        for batch in model.reply(queries):
            ended = {}
            for index, reply in batch.items():
                at, query = places[index], queries[index]
                left = attempts[at].follow_ups[len(said[at]) :]
                said[at].append(reply)
                if left and reply.text is not None:
                    # Templates and servers refuse an empty turn.
                    answer = (query.prompt.prefix + reply.answer).strip() or "..."
                    asking[at] = replace(query, prompt=Prompt((*query.prompt.turns, answer, left[0])))
                else:
                    ended[at] = _together(said.pop(at))
            yield ended


def _together(replies: Sequence[Reply]) -> Reply:
    sent = [reply for reply in replies if reply.fits]
    if len(sent) < 2 or sent[-1].text is None:
        return (sent or replies)[-1]
    return Reply("\n".join(reply.text or "" for reply in sent), finished=all(reply.finished for reply in sent))
