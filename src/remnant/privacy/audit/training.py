"""What the watch of the candidate's training shows about each forget record."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from statistics import multimode

from remnant.core.hashing import Secret
from remnant.core.records import History, Item, Obstacle, Panel, RecordState, Training
from remnant.core.store import Store
from remnant.data.facts import by_record
from remnant.models.backend import Model
from remnant.models.checkpoints.checkpoint import Checkpoint, weights_fingerprint
from remnant.models.checkpoints.training_record import TrainingRecord, Watch, WatchedPerson, record_hash, row_hashes
from remnant.models.checkpoints.weight_samples import all_within, samples_of
from remnant.privacy.audit.data import Data
from remnant.privacy.audit.history import usable_record
from remnant.privacy.watching import wording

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
