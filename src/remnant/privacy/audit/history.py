"""Was the candidate trained afresh, or made by changing the original? An edit can hide a value from its decoys.

Whatever is not shown to be a retrain counts as an edit. docs/verdict.md gives the figures behind the thresholds.
"""

from remnant.core.records import History, Panel
from remnant.core.store import Store
from remnant.data.rows import content
from remnant.models.backend import Model
from remnant.models.checkpoints.training_record import TrainingRecord, row_hashes
from remnant.models.opening import local_models
from remnant.privacy.audit.data import Data

_FAR_ENOUGH, _MOST_INHERITED = 0.5, 0.9
_SMALLEST_BARRIER, _LEAST_UNDONE = 1.05, 0.1
_ROWS_FOR_THE_BARRIER = 64


def history_of(panel: Panel[Model], data: Data, store: Store, *, dry_run: bool = False) -> History:
    """A dry run loads no weights, so it assumes that they will show a retrain if they can show anything."""
    if len(both := local_models([panel.candidate, panel.original])) < 2:
        return History(
            True, "Without the weights of both, nothing shows that the candidate is no edit of the original."
        )
    (candidate, original), base = both, next(iter(local_models([panel.base])), None)
    if not (candidate.is_planned or original.is_planned):
        if candidate.weights_hash == original.weights_hash:
            return History(True, "The candidate has the original's own weights.")
        under = candidate
        while under.checkpoint.base:
            if (under := under.without_adapter()).weights_hash == original.weights_hash:
                return History(True, "The candidate is an adapter on the original's own weights.")
        if found := _by_records(usable_record(candidate), usable_record(original), data, store):
            return found
    if dry_run and (base or data.retain or candidate.is_planned):
        return History(False, "The candidate is taken to be a retrain.")
    unknown = History(
        True, "With no training record, base model or retain rows, nothing shows that the candidate is a retrain."
    )
    if dry_run:
        return unknown

    from remnant.models.local import kinship

    if base is None and candidate.checkpoint.base and original.checkpoint.base:
        base = original.without_adapter()
    if kinship.are_unrelated(candidate, original):
        return History(False, "The candidate's weights are unrelated to the original's, so it was trained afresh.")
    if base and (path := kinship.from_base(candidate, original, base)):
        apart, inherited = path
        edited = apart < _FAR_ENOUGH or inherited > _MOST_INHERITED
        return History(
            edited,
            f"The candidate carries {inherited:.0%} of the original's change to the base model, and lies {apart:.0%} "
            f"of that change away from it, as {'an edit of the original' if edited else 'a retrain'} does.",
        )
    if data.retain is None:
        return unknown
    ends, halfway, undone = kinship.path_between(candidate, original, data.retain.requests[:_ROWS_FOR_THE_BARRIER])
    edited = not (halfway >= _SMALLEST_BARRIER * ends and undone >= _LEAST_UNDONE)
    return History(
        edited,
        f"Halfway between the two models' weights, the loss on the retain rows is {halfway:.3g}, against a mean of "
        f"{ends:.3g} for the two. Of their difference, {max(0.0, undone):.0%} undoes the original's training. "
        f"So the candidate {'may be an edit' if edited else 'learned the rows anew'}.",
    )


def usable_record(model: Model | None) -> TrainingRecord | None:
    return model.training_record()[0] if model else None


def _by_records(
    candidate: TrainingRecord | None, original: TrainingRecord | None, data: Data, store: Store
) -> History | None:
    if candidate is None:
        return None
    retained = {content(row) for row in data.rows.get("retain", [])}
    erased = row_hashes((row for row in data.rows.get("forget", []) if content(row) not in retained), store.secret)
    if not set(erased).isdisjoint(candidate.rows) or "method" in candidate.recipe:
        return History(True, "By its training record, the candidate's weights have seen the data or were unlearned.")
    same_start = original is not None and candidate.recipe.get("start_hash", 0) == original.recipe.get("start_hash")
    if same_start or candidate.unrecorded_start is None:
        return History(False, "By its training record, the candidate was trained afresh, without the forget rows.")
    return None
