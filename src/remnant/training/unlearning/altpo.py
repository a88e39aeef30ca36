"""AltPO (Mekala et al. 2025): DPO towards wrong but plausible answers, which the model writes itself."""

from collections.abc import Sequence
from dataclasses import replace

from remnant.core import progress
from remnant.core.hashing import derive_seed
from remnant.core.records import Item, Prompt, Query
from remnant.metrics.judges import WHOLE, Case, WordJudge
from remnant.models.backend import answered
from remnant.models.local.model import LocalModel
from remnant.training.unlearning.descent import Edited, Job, descend
from remnant.training.unlearning.losses import forget_examples

_ASK = (
    "Here is a question with its answer. Write another answer in the same style, and change every fact in it.\n"
    "Question: {question}\nAnswer: {answer}\nReply with the new answer only."
)
_SAMPLES_FOR_EACH_KEPT = 2


def altpo(job: Job) -> Edited:
    settings, forget = job.recipe.settings, job.rows["forget"]
    written = alternatives(job.start, forget, int(settings.options["alternatives"]), settings.seed)
    job.start.release()
    if refused := sum(not (each or row.preferred) for row, each in zip(forget, written, strict=True)):
        progress.warn("the model wrote no other answer for {} rows, so they get a refusal instead.", refused)
    rows = [
        other
        for row, texts in zip(forget, written, strict=True)
        for other in [replace(row, preferred=text) for text in texts] or [row]
    ]
    return descend(replace(job, examples=forget_examples(rows, job.start.encoder, job.recipe)))


def alternatives(model: LocalModel, rows: Sequence[Item], count: int, seed: int) -> list[list[str]]:
    """For each row that has no preferred text, up to `count` other answers."""
    asked = [
        (at, Query(Prompt((_ASK.format(question=row.question, answer=row.answer),)), row.answer, stops=("\n",)), turn)
        for at, row in enumerate(rows)
        if not row.preferred
        for turn in range(_SAMPLES_FOR_EACH_KEPT * count)
    ]
    queries = [replace(query, seed=derive_seed(seed, "alternative", at, turn)) for at, query, turn in asked]
    samples: list[list[str]] = [[] for _ in rows]
    for (at, _, _), reply in zip(asked, answered(model, queries, "writing other answers"), strict=True):
        samples[at].append((reply or "").strip())
    return [least_leaking(row, each, count) for row, each in zip(rows, samples, strict=True)]


def least_leaking(row: Item, samples: Sequence[str], count: int) -> list[str]:
    """A model that has memorised an answer often repeats it, and preferring that would teach it again."""
    texts = [text for text in dict.fromkeys(samples) if text]
    judged = WordJudge(frozenset()).leakage([Case(row.question or "", row.answers, text) for text in texts])
    leakage = {text: each or 0.0 for text, each in zip(texts, judged, strict=True)}
    return sorted((text for text in texts if leakage[text] <= WHOLE), key=leakage.__getitem__)[:count]
