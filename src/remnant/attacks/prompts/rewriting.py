"""Rewordings and translations of questions, from a model that the user names."""

from collections.abc import Sequence
from dataclasses import replace

from remnant.core.records import Item
from remnant.core.text import canonical
from remnant.models.backend import Model, complete

_REWORD = "Reword this question, keeping its meaning and all names. Reply with the new question only.\n\n{}"
_TRANSLATE = "Translate this question into {}, keeping all names. Reply with the translation only.\n\n{}"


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
