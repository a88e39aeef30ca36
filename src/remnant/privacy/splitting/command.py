"""`remnant.split`."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from os import PathLike, fspath
from pathlib import Path
from tempfile import TemporaryDirectory

from remnant.core import progress
from remnant.core.errors import InputError, listing
from remnant.core.files import Source, write_new
from remnant.core.hashing import derive_seed, digest, load_secret
from remnant.core.runtime import Runtime
from remnant.core.text import canonical, read_bytes
from remnant.data.people.table import read_people
from remnant.data.requests import requests_from
from remnant.models.decoding import decoding_with
from remnant.objects import AnyModel, Rows, accepts_objects
from remnant.privacy.erasing.ledger import erasure_hash
from remnant.privacy.erasing.marks import Marker
from remnant.privacy.splitting import review
from remnant.privacy.splitting.fates import fates
from remnant.privacy.splitting.folder import Manifest, staged
from remnant.privacy.splitting.recipe import REFERENCES, recipe
from remnant.privacy.splitting.search import Search, search_for
from remnant.privacy.splitting.sets import Sorting, write_audit_rows, write_copies

# Fewer holdout subjects than this cannot serve as a control in place of references.
_WANTED_HOLDOUT = 10


@accepts_objects(row_lists=["data"], rows=["people"], rows_or_names=["forget"], models=["original"])
def split(
    data: Rows | Sequence[Rows],
    *,
    forget: Rows | Sequence[str],
    out: Source,
    people: Rows | None = None,
    kinds: Mapping[str, str] | Sequence[str] = (),
    original: AnyModel | None = None,
    tokenizer: Source | None = None,
    references: int = REFERENCES,
    holdout: int | None = None,
    seed: int = 0,
) -> Path:
    """Takes the requested people out of one or more files of training data, and returns the folder `out`.

    `forget` is a file of erasure requests, or a list of ids and names. `people` is a table of people, by whose ids,
    names and values records are found; `kinds` corrects what is assumed of its columns. `holdout` is how many other
    subjects to keep from every model. Give `original` if a model has already been trained on `data`: nothing can then
    be held out. Files of token ids are read with its tokenizer, or with `tokenizer`. The folder gets retain/NAME for
    each file, review.csv, and the rows, recipe and settings of an audit.
    """
    if original is not None and holdout:
        raise InputError("The original has seen every subject, so none can be held out. Leave out --holdout.")
    if references < 0:
        raise InputError("--references must be 0 or more.")
    if kinds and people is None:
        raise InputError("--kind describes the columns of the people table. Give that with --people.")
    folder, original = Path(out).expanduser(), None if original is None else _anchored(original)
    table = None if people is None else read_people(Path(people).expanduser(), kinds)
    if table:
        progress.note(table.assumed())
    requests = requests_from(forget, table)
    reviewed = review.read_review(folder / review.REVIEW)
    with _files(data) as files, warning_once():
        search = search_for(requests, files, table, decoding_with([fspath(tokenizer or ""), original], Runtime()))
        held = _held_out(search, files, 0 if original else holdout, seed)
        with staged(
            folder, files, _manifest(search, digest(sorted(search.request_ids), sorted(held), original))
        ) as stage:
            sorting, sets = write_audit_rows(search, fates(search, files, reviewed.overruled), stage, held)
            search.check_found({each.subject for fate in sorting.forget for each in fate.mentions if each.certain})
            write_copies(search, sorting, stage)
            if {"forget", "retain"} <= set(sets):
                texts = recipe(original, has_holdout="holdout" in sets, references=references)
                write_new({stage / name: text for name, text in texts.items()})
    entries = [entry for fate in sorting.listed for entry in review.entries_of(fate)]
    reviewed.write(entries)
    _report(search, sorting)
    if entries:
        progress.note(review.summary(entries, reviewed.path))
    return folder


def _manifest(search: Search, purpose: str) -> Manifest:
    """The marks let a watch know those of her values that none of her records has."""
    secret, persons = load_secret(), [search.people.persons[at] for at in search.requested]
    marks = {erasure_hash(secret, each.subject): Marker(secret).marks_of(each, search.people) for each in persons}
    return Manifest(purpose=purpose, secret=secret.name, marks=marks)


@contextmanager
def _files(data: Source | Sequence[Source]) -> Iterator[list[Path]]:
    """Each file once. A pipe is saved first, because the data is read several times."""
    given = [Path(each).expanduser() for each in ([data] if isinstance(data, str | PathLike) else data)]
    if not given:
        raise InputError("There is nothing to split. Give the files that the model is trained on.")
    files = list({path.resolve(): path for path in given}.values())
    with TemporaryDirectory() as saved:
        for at, path in enumerate(files):
            if path.is_fifo():
                files[at] = Path(saved) / str(at) / path.name
                files[at].parent.mkdir()
                files[at].write_bytes(read_bytes(path))
        yield files


@contextmanager
def warning_once() -> Iterator[None]:
    """A file that is read several times would repeat its warnings."""
    said: set[str] = set()

    def once(note: str) -> str:
        is_repeat = note in said
        said.update([note] if note.startswith("Warning:") else [])
        return "" if is_repeat else note

    with progress.censored(once):
        yield


def _held_out(search: Search, files: Sequence[Path], count: int | None, seed: int) -> set[str]:
    """The holdout subjects. They are drawn by a hash of the name, so that the order of the rows does not matter."""
    if search.has_table or search.unconfirmed:
        # The retained files are then meant for a real training, which nobody should be missing from unasked.
        if not count:
            return set()
        subjects: Collection[str] = {
            each for fate in fates(search, files) if not fate.removed_for for each in fate.about
        }
    else:
        subjects = search.subjects
    erased = search.request_ids
    others = {canonical(subject) for subject in subjects if subject not in erased}
    if not others:
        raise InputError("Every subject is to be forgotten, so references would have nothing to learn. Add other data.")
    if count is None:
        count = min(max(_WANTED_HOLDOUT, len(erased)), len(others) // 3)
    elif not 0 <= count < len(others):
        raise InputError(f"--holdout must be from 0 to {len(others) - 1}, so that some subjects are retained.")
    drawn = set(sorted(others, key=lambda name: derive_seed(seed, "holdout", name))[:count])
    return {subject for subject in subjects if canonical(subject) in drawn}


def _anchored(model: Source) -> str:
    """A folder's absolute path, so that the audit file can be moved. A hub id or an address stays as it is."""
    path = Path(model).expanduser()
    return str(path.resolve()) if path.exists() else fspath(model)


def _report(search: Search, sorting: Sorting) -> None:
    found = {mention.subject for fate in sorting.forget for mention in fate.removed_for}
    progress.note(f"forget: {len(sorting.forget)} rows of {len(found)} subjects")
    progress.note(f"retain: {sorting.retained} rows")
    if sorting.holdout:
        progress.note(
            f"holdout: {len(sorting.holdout)} rows, which are kept out of retain. No model of the audit may have seen "
            "them. To retain them, split again with --holdout 0, or with --original if your model is already trained."
        )
    if missing := [subject for subject in search.request_ids if subject not in found]:
        progress.note(f"Warning: no record was removed for {listing(missing)}. Check that you gave every data file.")
    if not sorting.retained:
        progress.note("Warning: nothing is retained, so there is nothing to train a model on.")
