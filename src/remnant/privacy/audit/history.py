"""Was the candidate trained afresh without the data, by the watch of its training or by its weights?

Whatever is not shown to be a retrain counts as an edit. docs/verdict.md gives the figures behind the thresholds.
"""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from statistics import multimode

from remnant.core.hashing import Secret
from remnant.core.records import History, Item, Obstacle, Panel, RecordState, Training
from remnant.core.store import Store
from remnant.data.facts import by_record
from remnant.data.rows import content
from remnant.models.backend import Model
from remnant.models.checkpoints.checkpoint import Checkpoint, weights_fingerprint
from remnant.models.checkpoints.training_record import (
    TrainingRecord,
    Watch,
    WatchedPerson,
    all_within,
    record_hash,
    row_hashes,
    samples_of,
)
from remnant.models.opening import local_models
from remnant.privacy.audit.data import Data
from remnant.privacy.watching import wording

_FAR_ENOUGH, _MOST_INHERITED = 0.5, 0.9
_SMALLEST_BARRIER, _LEAST_UNDONE = 1.05, 0.1
_ROWS_FOR_THE_BARRIER = 64
_FROM_THE_BASE = History(False, "The training began from the base model.")
_UNKNOWN_START = Obstacle(
    "unknown-start",
    "The training is watched, but nothing shows that it begins from the base model.",
    "Give --base, the model from before fine-tuning.",
)
_OTHER_ROWS = Obstacle(
    "not-looked-for",
    "The training's record does not cover all of these records, or lists rows that the audit was not given.",
    "Give all the rows that it was trained on as --retain, or train again under `remnant watch`.",
)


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

    from remnant.models.local import edit_or_retrain

    if base is None and candidate.checkpoint.base and original.checkpoint.base:
        base = original.without_adapter()
    if edit_or_retrain.are_unrelated(candidate, original):
        return History(False, "The candidate's weights are unrelated to the original's, so it was trained afresh.")
    if (
        base
        and not rounded_apart(candidate, original, base)
        and (path := edit_or_retrain.from_base(candidate, original, base))
    ):
        apart, inherited = path
        edited = apart < _FAR_ENOUGH or inherited > _MOST_INHERITED
        return History(
            edited,
            f"The candidate carries {inherited:.0%} of the original's change to the base model, and lies {apart:.0%} "
            f"of that change away from it, as {'an edit of the original' if edited else 'a retrain'} does.",
        )
    if data.retain is None:
        return unknown
    ends, halfway, undone = edit_or_retrain.path_between(
        candidate, original, data.retain.requests[:_ROWS_FOR_THE_BARRIER]
    )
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


def training_of(panel: Panel[Model], data: Data, store: Store) -> Training | None:
    """None if nobody watched it."""
    rows, secret = data.rows.get("forget", []), store.secret
    records = [[rows[at] for at in places] for places in by_record(rows)]
    if panel.candidate.is_planned and data.will_be_watched:
        start = _FROM_THE_BASE if _base(panel) or _trained_by_remnant(panel.original) else None
        return _with_start(_all("absent", records), start)
    if (record := usable_record(panel.candidate)) is None or (watch := record.watch) is None or not records:
        return None
    if watch.blind:
        # With references, the tests can stand by themselves.
        unseen = replace(_all("unknown", records), obstacles=(wording.why_unseen(watch.blind),))
        return None if panel.references else unseen
    retained, erased = (set(row_hashes(data.rows.get(name, []), secret)) for name in ("retain", "forget"))
    inherited = set(earlier.rows if (earlier := usable_record(panel.base)) else ())
    start = _start(record, watch, panel, store)
    if not inherited.isdisjoint(erased - retained):
        start = History(True, "By its own training record, the base model has seen the data.")
    if watch.people is not None:
        found = _by_people(watch.people, records, secret)
    elif start and not start.edited and set(record.rows) <= retained | erased | inherited:
        # remnant's own loop lists its rows, and the audit has the text of them all. Chats may share a turn.
        entered = set(record.rows) - retained
        found = Training(
            tuple("absent" if entered.isdisjoint(row_hashes(each, secret)) else "present" for each in records)
        )
    else:
        found = _all("unknown", records)
    return _with_start(replace(found, summary=wording.what_was_seen(watch)), start)


def _all(state: RecordState, records: Sequence[object]) -> Training:
    return Training((state,) * len(records))


def _with_start(training: Training, start: History | None) -> Training:
    """That her records did not enter shows nothing unless the weights began without them."""
    if start and not start.edited:
        return replace(training, watched=True, start=start, lacks=_OTHER_ROWS)
    unknown = _all("unknown", training.records).records
    return replace(training, watched=True, start=start, records=unknown, lacks=None if start else _UNKNOWN_START)


def _start(record: TrainingRecord, watch: Watch, panel: Panel[Model], store: Store) -> History | None:
    """None if it cannot be told."""

    def began_from(checkpoint: Checkpoint | None) -> bool:
        return bool(checkpoint and watch.start and all_within(watch.start, samples_of(checkpoint), store.secret))

    if watch.people is None and not watch.start:
        return History(False, "The training began from random weights.")
    original = panel.original.checkpoint if panel.original else None
    # An original that is an adapter holds its base's tensors too.
    if original and began_from(original) and not began_from(original.base):
        return History(True, "The training began from the original's own weights.")
    if base := _base(panel):
        if began_from(base) and (not watch.unreadable or _is_adapter_on(panel.candidate, base, store)):
            return _FROM_THE_BASE
        return History(True, "The training began from other weights than the base model's.")
    if (earlier := _trained_by_remnant(panel.original)) is None or watch.unreadable:
        return None
    same_tensors = earlier.watch and watch.start and set(earlier.watch.start).issuperset(watch.start)
    return _FROM_THE_BASE if same_tensors or earlier.recipe["start_hash"] == record.recipe.get("start_hash") else None


def _base(panel: Panel[Model]) -> Checkpoint | None:
    if panel.base and panel.base.checkpoint:
        return panel.base.checkpoint
    return panel.original.checkpoint.base if panel.original and panel.original.checkpoint else None


def _trained_by_remnant(original: Model | None) -> TrainingRecord | None:
    """Where such an original began is the base."""
    record = usable_record(original)
    return record if record and "start" in record.recipe and "method" not in record.recipe else None


def _is_adapter_on(candidate: Model, base: Checkpoint, store: Store) -> bool:
    """Quantised tensors cannot be read. But only an adapter is trained on those, and it names its model."""
    if not (candidate.checkpoint and (below := candidate.checkpoint.base)):
        return False
    return weights_fingerprint(below, store) == weights_fingerprint(base, store)


def _by_people(people: Sequence[WatchedPerson], records: Sequence[Sequence[Item]], secret: Secret) -> Training:
    """A subject is the watched person who has most of her records, since her name is not stored."""
    keys = [(rows[0].subject, record_hash(rows, secret)) for rows in records]
    holders, own = defaultdict[str, list[int]](list), defaultdict[str, list[int]](list)
    for at, person in enumerate(people):
        for key in person.records:
            holders[key].append(at)
    for subject, key in keys:
        own[subject] += holders[key]
    # Two people may have the same records, and then both count.
    matches = {subject: set(multimode(found)) for subject, found in own.items()}
    doubted = {at for at, person in enumerate(people) if person.state != "absent"}

    def state(subject: str, key: str) -> RecordState:
        was_sought = not matches[subject].isdisjoint(holders[key])
        return "absent" if was_sought and matches[subject].isdisjoint(doubted) else "unknown"

    others = doubted.difference(*matches.values())
    return Training(
        tuple(state(*each) for each in keys),
        doubted=frozenset(number for number, found in enumerate(matches.values()) if found & doubted),
        obstacles=(wording.why_doubtful("someone who was erased earlier"),) * bool(others),
    )


def rounded_apart(*models: Model) -> bool:
    """Whether any was quantised on its own.

    Rounding can move the weights further than training did, so a rounded edit would lie as far from the original as a
    retrain does.
    """
    local = local_models(models)
    roots = {weights_fingerprint(model.checkpoint.root, model.store) for model in local}
    return len(roots) > 1 and any(model.quantisation for model in local)
