"""`remnant.split`."""

from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

from remnant.core import progress
from remnant.core.errors import InputError, listing
from remnant.core.files import write_new
from remnant.core.hashing import derive_seed, digest, load_secret
from remnant.core.objects import Rows, distinct
from remnant.core.runtime import Runtime
from remnant.core.text import canonical, read_bytes
from remnant.data.people.table import read_people
from remnant.data.requests import requests_from
from remnant.data.shards import Shard, shard_workers, shards_of
from remnant.models.decoding import decoding_with
from remnant.privacy.ledger.folder import erasure_hash
from remnant.privacy.ledger.hashed_identifiers import IdentifierHasher
from remnant.privacy.splitting import review
from remnant.privacy.splitting.decisions import Search, search_for
from remnant.privacy.splitting.folder import Manifest, recipe, staged
from remnant.privacy.splitting.sets import write_sets
from remnant.privacy.splitting.sorting import Sorting
from remnant.settings.base import command
from remnant.settings.privacy import SplitSettings

# Fewer holdout subjects than this cannot serve as a control in place of references.
_WANTED_HOLDOUT = 10


@command(SplitSettings)
def split(settings: SplitSettings) -> Path:
    """Takes the requested people out of one or more files of training data, and returns the folder `out`.

    That gets retain/NAME for each file, review.csv, and the rows, recipe and settings of an audit.
    """
    folder, original = settings.out, settings.original and _anchored(settings.original)
    table = read_people(settings.people, settings.kinds) if settings.people else None
    if table:
        progress.note("{}", table.assumed())
    requests = requests_from(settings.forget or settings.subjects, table)
    reviewed = review.read_review(folder / review.REVIEW)
    with _files(settings.data) as files, progress.warning_once():
        search = search_for(requests, files, table, decoding_with([settings.tokenizer, original], Runtime()))
        shards = shards_of(files)
        held = _held_out(search, shards, 0 if original else settings.holdout, settings.seed)
        with (
            staged(
                folder, files, _manifest(search, digest(sorted(search.request_ids), sorted(held), original))
            ) as stage,
            TemporaryDirectory(dir=stage) as scratch,
            shard_workers(shards, settings.ray, settings.workers) as workers,
        ):
            sorting = Sorting(search, shards, reviewed.overruled, held, workers, Path(scratch))
            search.check_found(
                {each.subject for decision in sorting.forget for each in decision.mentions if each.certain}
            )
            sets = write_sets(sorting, stage)
            if {"forget", "retain"} <= set(sets):
                texts = recipe(original, has_holdout="holdout" in sets, references=settings.references)
                write_new({stage / name: text for name, text in texts.items()})
    entries = [entry for decision in sorting.listed for entry in review.entries_of(decision)]
    reviewed.write(entries)
    _report(search, sorting)
    if entries:
        progress.note("{}", review.summary(entries, reviewed.path))
    return folder


def _manifest(search: Search, purpose: str) -> Manifest:
    """The marks let a watch know those of her values that none of her records has."""
    secret, persons = load_secret(), [search.people.persons[at] for at in search.requested]
    marks = {
        erasure_hash(secret, each.subject): IdentifierHasher(secret).marks_of(each, search.people) for each in persons
    }
    return Manifest(purpose=purpose, secret=secret.name, marks=marks)


@contextmanager
def _files(data: Sequence[Rows]) -> Iterator[list[Rows]]:
    """Each file once. A pipe is saved first, because the data is read several times."""
    files = distinct(data)
    with TemporaryDirectory() as saved:
        for at, path in enumerate(files):
            if isinstance(path, Path) and path.is_fifo():
                files[at] = copy = Path(saved) / str(at) / path.name
                copy.parent.mkdir()
                copy.write_bytes(read_bytes(path))
        yield files


def _held_out(search: Search, shards: Sequence[Shard], count: int | None, seed: int) -> set[str]:
    """The holdout subjects. They are drawn by a hash of the name, so that the order of the rows does not matter."""
    if search.has_table or search.unconfirmed:
        # The retained files are then meant for a real training, which nobody should be missing from unasked.
        if not count:
            return set()
        subjects: Collection[str] = Sorting(search, shards).subjects_not_removed()
    else:
        subjects = search.subjects
    erased = search.request_ids
    others = {canonical(subject) for subject in subjects if subject not in erased}
    if not others:
        raise InputError("Every subject is to be forgotten, so references would have nothing to learn. Add other data.")
    if count is None:
        count = min(max(_WANTED_HOLDOUT, len(erased)), len(others) // 3)
    elif not 0 <= count < len(others):
        raise InputError("--holdout must be from 0 to {}, so that some subjects are retained.", len(others) - 1)
    drawn = set(sorted(others, key=lambda name: derive_seed(seed, "holdout", name))[:count])
    return {subject for subject in subjects if canonical(subject) in drawn}


def _anchored(model: str) -> str:
    """A folder's absolute path, so that the audit file can be moved. A hub id or an address stays as it is."""
    path = Path(model).expanduser()
    return str(path.resolve()) if path.exists() else model


def _report(search: Search, sorting: Sorting) -> None:
    found = {mention.subject for decision in sorting.forget for mention in decision.removed_for}
    progress.note("forget: {} rows of {} subjects", sorting.count("forget"), len(found))
    progress.note("retain: {} rows", sorting.retained)
    sorting.say_what_was_missed()
    if held_out := sorting.count("holdout"):
        progress.note(
            "holdout: {} rows, which are kept out of retain. No model of the audit may have seen them. To retain "
            "them, split again with --holdout 0, or with --original if your model is already trained.",
            held_out,
        )
    if missing := [subject for subject in search.request_ids if subject not in found]:
        progress.warn("no record was removed for {}. Check that you gave every data file.", listing(missing))
    if not sorting.retained:
        progress.warn("nothing is retained, so there is nothing to train a model on.")
