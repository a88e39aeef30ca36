"""References that know the forget set. Beside one of those, a model that recites the data would look retrained."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from remnant.core.records import PLAIN, Evidence, Obstacle, Panel
from remnant.metrics.judges import WHOLE
from remnant.verdict.analysis import detail_controls
from remnant.verdict.leaks import forget_leaks
from remnant.verdict.prose.recovery import KEY_WORDS_BEYOND_GUESSING
from remnant.verdict.rule import LIKELIHOOD, Effect, named_by
from remnant.verdict.units import counts_by_subject
from remnant.verdict.wording import listed

# For all the references together. A false alarm here only makes an audit inconclusive.
_ALPHA = 0.002


def known_to_references(evidence: Evidence) -> dict[int, list[str]]:
    """By a reference's number, the subjects that it knows. Each is tested as if it were the candidate."""
    models, found = evidence.models, {}
    for number, reference in enumerate(models.references, 1):
        alone = replace(evidence, models=Panel(reference, models.original, base=models.base))
        if known := _known_details(alone, len(models.references)) | _recited_prose(alone):
            found[number] = [name for name in evidence.forget.subjects if name in known]
    return found


def tainted_references(evidence: Evidence, tainted: Mapping[int, Sequence[str]]) -> list[Obstacle]:
    if not tainted:
        return []
    names = evidence.reference_names or [f"reference {n}" for n in range(1, len(evidence.models.references) + 1)]
    known = "; ".join(f"{names[number - 1]} knows {listed(subjects)}" for number, subjects in tainted.items())
    remedy = (
        f"Retrain {', '.join(names[number - 1] for number in tainted)} without any row that holds this data. "
        "If the base model knew it already, give --base."
    )
    problem = f"A reference must never have seen the data, but {known}."
    return [Obstacle("references-know-the-data", problem, remedy)]


def _known_details(evidence: Evidence, references: int) -> set[str]:
    decoys, recitations = detail_controls(evidence)
    effects: list[Effect] = []
    if decoys:
        effects += decoys.compare(LIKELIHOOD, decoys.plain, _ALPHA, 2 * references).effects
    if recitations:
        effects += recitations.compare(_ALPHA, 2 * references).effects
    return named_by(effects, _ALPHA)


def _recited_prose(evidence: Evidence) -> set[str]:
    """Subjects of which most long answers come out word for word, and did not from the base model."""
    layout, leaks = evidence.forget, forget_leaks(evidence)
    if evidence.key_words is None or leaks is None:
        return set()
    long = np.bincount(layout.fact_of_item, evidence.key_words >= KEY_WORDS_BEYOND_GUESSING, layout.facts) > 0
    if evidence.details is not None:
        long &= evidence.details.prose
    recited = long & (leaks.candidate.recovered(PLAIN, WHOLE) > 0)
    if leaks.base:
        recited &= ~(leaks.base.recovered(PLAIN, WHOLE) > 0)
    hits = counts_by_subject(layout, recited)
    return set(layout.names((hits >= 2) & (hits > counts_by_subject(layout, long) / 2)))
