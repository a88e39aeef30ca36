"""The one way in which results are written to a folder and read back.

Each type of result declares an `Output` in the file of its name, such as audit.py or scan.py.
"""

import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from itertools import count
from pathlib import Path
from typing import Any, Generic, TypeVar

from pydantic import BaseModel

from remnant.core.errors import InputError
from remnant.core.files import Source, as_json, make_folder, remove_leftovers, write_together
from remnant.core.progress import printable
from remnant.core.signatures import SigningKey, existing_key, signature_of_record, signed_page, signing_key
from remnant.core.text import read_text, read_versioned
from remnant.reporting.terminal import BETTER, short, with_interval

PAGE_FILE = "report.html"
# The folder, beside a result, that holds a page for each request.
STATEMENTS = "statements"
_LIST_FILE, _LISTED = ".remnant-files", re.compile(r"(figures|tables)/[\w-]+\.\w+")
_PAGE_SIGNATURE = b'name="generator" content="remnant"'
R = TypeVar("R", bound=BaseModel)


def _indented(result: BaseModel) -> str:
    return as_json(result.model_dump(mode="json"), indent=1)


@dataclass(frozen=True)
class Output(Generic[R]):
    """The files of one type of result."""

    kind: type[R]
    # The JSON file that holds the result, and bytes that tell ours from someone else's file of that name.
    file: str
    signature: bytes
    # The command that writes it, for error messages.
    command: str
    # Renders report.html.
    page: Callable[..., str] | None = None
    # Other files that follow from the result, each with the function that gives its text.
    extra_files: Mapping[str, Callable[[R], str]] = field(default_factory=dict)
    version_field: str = "version"
    # Gives the text of the JSON file.
    json_text: Callable[[R], str] = _indented
    # Whether the page of a signed result is signed too. `page` then takes the key's `fingerprint`, or None.
    signed: bool = False
    # Gives the plots by name, which `page` takes as `plots`, and the files for a paper by their path.
    for_paper: Callable[..., tuple[Mapping[str, Any], Mapping[str, str | bytes]]] | None = None

    def locate(self, path: Source) -> Path:
        """The result's JSON file. `path` is that file, or its folder."""
        place = Path(path).expanduser()
        return place / self.file if place.is_dir() else place

    def load(self, path: Source) -> R:
        newest = self.kind.model_fields[self.version_field].default
        return read_versioned(self.locate(path), self.kind, self.version_field, newest, self.command)

    def prepare(self, folder: Path, more_files: Iterable[str] = ()) -> None:
        """Call this before the work starts. An earlier run's files may be replaced, but nobody else's."""
        make_folder(folder)
        if self.signed:
            # A key that cannot be used must be found before the work, not after it.
            existing_key()
        _claim_signed(folder / self.file, self.signature)
        _claim_signed(folder / PAGE_FILE, _PAGE_SIGNATURE)
        # The other files have no signature, so they count as ours only beside a result of ours.
        for name in (*self.extra_files, *more_files):
            _claim(folder / name, is_ours=(folder / self.file).exists())

    def write(self, result: R, folder: Path, more_files: Mapping[str, str] | None = None, **for_page: Any) -> Path:
        """Returns the page's path. A crash never leaves an earlier run's page beside the new result."""
        texts = {self.file: self.json_text(result)}
        texts |= {name: text_of(result) for name, text_of in self.extra_files.items()} | dict(more_files or {})
        files: Mapping[str, str | bytes] = {}
        if self.for_paper:
            for_page["plots"], files = self.for_paper(result, **for_page)
        if self.page:
            is_signed = self.signed and is_signed_here(result.model_dump(mode="json"), folder / self.file)
            texts[PAGE_FILE] = self._page(result, signing_key() if is_signed else None, texts, **for_page)
        write_together({folder / name: text for name, text in texts.items()})
        if self.for_paper:
            _write_listed(folder, files)
        return folder / PAGE_FILE

    def rebuild_page(self, file: Path, key: SigningKey | None = None) -> Path:
        """Writes the page of a stored result again, and leaves its other files as they are."""
        page = file.with_name(PAGE_FILE)
        make_folder(page.parent)
        _claim_signed(page, _PAGE_SIGNATURE)
        write_together({page: self._page(self.load(file), key, {self.file: read_text(file)} if key else {})})
        return page

    def _page(self, result: R, key: SigningKey | None, beside: Mapping[str, str], **for_page: Any) -> str:
        assert self.page is not None
        if self.signed:
            for_page["fingerprint"] = key and key.public.fingerprint
        page = self.page(result, **for_page)
        return signed_page(page, key, beside) if key else page


def _write_listed(folder: Path, files: Mapping[str, str | bytes]) -> None:
    """A list in the folder says which files are ours, since the user's paper may keep its own figures beside them."""
    listed = folder / _LIST_FILE
    ours = {name for name in read_text(listed).splitlines() if _LISTED.fullmatch(name)} if listed.exists() else set()
    for name in files:
        make_folder((folder / name).parent)
        _claim(folder / name, is_ours=name in ours)
    for name in ours - files.keys():
        (folder / name).unlink(missing_ok=True)
    if files or ours:
        write_together(
            {listed: "".join(f"{name}\n" for name in files)} | {folder / name: files[name] for name in files}
        )


def file_names(names: Iterable[str]) -> list[str]:
    """Safe in any file system and in LaTeX's \\input, and different from each other."""
    found: list[str] = []
    for name in names:
        plain = re.sub(r"[^a-z\d_]+", "-", name.lower()).strip("-")[:60] or "unnamed"
        found.append(next(each for number in count(1) if (each := plain + f"-{number}" * (number > 1)) not in found))
    return found


def figure_files(plots: Mapping[str, Any]) -> dict[str, str | bytes]:
    named = zip(file_names(plots), plots.values(), strict=True)
    return {f"figures/{name}.{kind}": getattr(plot, kind) for name, plot in named for kind in ("svg", "pdf")}


def is_signed_here(record: Mapping[str, Any], file: Path) -> bool:
    """Whether this user's key signed the record. Raises InputError if it was signed, and has been edited since."""
    try:
        found = signature_of_record(record)
    except InputError as error:
        raise InputError("{}: {}", file, error) from error
    if found and found.key is None:
        raise edited(file, "it no longer matches its signature")
    return found is not None and (own := existing_key()) is not None and found.key == own.public


def edited(file: Path, sign: str) -> InputError:
    return InputError("{} was edited after remnant wrote it: {}. Restore it, or run the audit again.", file, sign)


def _claim_signed(path: Path, signature: bytes) -> None:
    _claim(path, is_ours=path.is_file() and signature in path.read_bytes())


def _claim(path: Path, *, is_ours: bool) -> None:
    if path.is_dir() or (path.exists() and not is_ours):
        raise not_ours(path)
    remove_leftovers(path)


def not_ours(path: Path) -> InputError:
    return InputError("{} exists and was not written by remnant. Choose another --out, or move it.", path)


def fill(template: str, **values: Any) -> str:
    import jinja2

    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("remnant.reporting"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        finalize=_shown,
    )
    environment.filters |= {"interval": with_interval, "number": number, "short": short}
    return environment.get_template(template).render(better=BETTER, **values)


def number(value: float | None, style: str = ".2f") -> str:
    return "–" if value is None else f"{value:z{style}}"


def _shown(value: object) -> object:
    """Jinja escapes markup. This also escapes the characters that could reorder or hide text."""
    return printable(value, keep="\n\t") if type(value) is str else "–" if value is None else value
