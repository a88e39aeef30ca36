"""References that know the forget set. Beside one of those, a model that recites the data would look retrained."""

from dataclasses import replace

import numpy as np

from remnant.core.records import PLAIN, Evidence, Observations, Panel
from remnant.metrics.judges import WHOLE
from remnant.verdict.decoys import DecoyControl
from remnant.verdict.leaks import Leaks
from remnant.verdict.prose.recovery import KEY_WORDS_BEYOND_GUESSING
from remnant.verdict.recitation import Recitations
from remnant.verdict.rule import LIKELIHOOD, Effect, named_by

# Over all the references. A false alarm here only makes an audit inconclusive.
_ALPHA = 0.002


def known_to_references(evidence: Evidence) -> dict[int, list[str]]:
    """By a reference's number, the subjects that it knows. Each is tested as if it were the candidate."""
    models, found = evidence.models, {}
    for number, reference in enumerate(models.references, 1):
        known = _known(
            replace(evidence, models=Panel(reference, models.original, base=models.base)), len(models.references)
        )
        if known:
            found[number] = [name for name in evidence.forget.subjects if name in known]
    return found


def _known(evidence: Evidence, references: int) -> set[str]:
    effects: list[Effect] = []
    replies, ranks = (
        evidence.models.pick(lambda seen: seen.replies.get("forget")),
        evidence.models.pick(lambda seen: seen.ranks),
    )
    if (details := evidence.details) is not None and (details.chance < 1).any():
        if ranks:
            effects += DecoyControl(evidence, details, ranks).compare(LIKELIHOOD, ranks, _ALPHA, 2 * references).effects
        if replies:
            effects += Recitations(evidence, details, replies).compare(_ALPHA, 2 * references).effects
    return named_by(effects, _ALPHA) | _recited_prose(evidence)


def _recited_prose(evidence: Evidence) -> set[str]:
    """Subjects of which most long answers come out word for word, and did not from the base model."""
    layout, models = evidence.forget, evidence.models
    if evidence.key_words is None or "forget" not in models.candidate.replies:
        return set()

    def recited(seen: Observations | None) -> np.ndarray:
        if seen is None or "forget" not in seen.replies:
            return np.zeros(layout.facts, dtype=bool)
        return Leaks(layout, seen.replies["forget"]).recovered(PLAIN, WHOLE) > 0

    long = np.bincount(layout.fact_of_item, evidence.key_words >= KEY_WORDS_BEYOND_GUESSING, layout.facts) > 0
    long &= True if evidence.details is None else evidence.details.prose
    hits, asked = (
        np.bincount(layout.subject_of_fact, each, len(layout.subjects))
        for each in (long & recited(models.candidate) & ~recited(models.base), long)
    )
    return set(layout.names((hits >= 2) & (hits > asked / 2)))
