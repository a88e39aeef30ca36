"""A statement's sentences in her language. Each language is one gettext catalogue in the folder `translations`."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import date
from functools import cache
from gettext import c2py
from io import StringIO
from pathlib import Path
from string import Formatter

from babel import Locale, UnknownLocaleError
from babel.dates import format_date
from babel.lists import format_list
from babel.messages.catalog import Catalog
from babel.messages.pofile import PoFileError, read_po
from babel.numbers import format_decimal, format_percent

from remnant.core.errors import InputError, first_line
from remnant.core.messages import as_ours
from remnant.core.text import read_text

CATALOGUES = Path(__file__).with_name("translations")


def translatable(text: str) -> str:
    """Marks a text that is translated later, so that it is found for the catalogues."""
    return text


@dataclass(frozen=True)
class Language:
    """Call it with an English text and the values of its fields. English itself has no `catalogue`."""

    locale: Locale
    catalogue: Catalog | None = None

    def __call__(self, text: str, **values: object) -> str:
        # The purpose of a test that the user has added is in no catalogue.
        if self.catalogue and text in self.catalogue:
            text = str(self.catalogue[text].string)
        return text.format(**values) if values else text

    def plural(self, one: str, several: str, count: int) -> str:
        text = one if count == 1 else several
        if self.catalogue:
            text = (self.catalogue[one].string or ())[c2py(self.catalogue.plural_expr)(count)]
        return text.format(count=self.number(count))

    def number(self, value: int) -> str:
        return format_decimal(value, locale=self.locale)

    def percent(self, share: float) -> str:
        return format_percent(share, locale=self.locale)

    def day(self, written: str) -> str:
        """A date that is not in ISO form could be either of two days, and stays as it is."""
        try:
            return format_date(date.fromisoformat(written), "long", self.locale)
        except ValueError:
            return written

    def listed(self, names: Sequence[str], most: int, *, any_of: bool = False) -> str:
        """As in "phone, email and address"."""
        if len(names) > most + 1:
            names = [*names[:most], self(translatable("{count} more"), count=self.number(len(names) - most))]
        return format_list(names, "or" if any_of else "standard", self.locale)


ENGLISH = Language(Locale("en", "GB"))


def language_named(code: str) -> Language:
    """`code` is such as "de" or "de-AT", or else the path of the user's own catalogue."""
    if code.endswith(".po"):
        return _checked(Path(code).expanduser())
    known = sorted(["en", *(each.stem for each in CATALOGUES.glob("*.po"))])
    if (plain := code.strip().lower().replace("_", "-").partition("-")[0]) not in known:
        raise InputError(
            "--language must be one of {}, or a .po file of your own. To make one, translate a copy of {}.",
            as_ours(", ".join(known)),
            CATALOGUES / "de.po",
        )
    return ENGLISH if plain == "en" else _shipped(plain)


@cache
def _shipped(code: str) -> Language:
    return _read(CATALOGUES / f"{code}.po")


def _read(path: Path) -> Language:
    try:
        catalogue = read_po(StringIO(read_text(path)), abort_invalid=True)
        c2py(catalogue.plural_expr)
    except (PoFileError, UnknownLocaleError, ValueError) as error:
        raise InputError("{} is no valid catalogue ({}). Mend it.", path, first_line(error)) from error
    if catalogue.locale is None:
        raise InputError(
            '{} does not say what language it is. Add a line such as "Language: it\\n" to its header.', path
        )
    return Language(catalogue.locale, catalogue)


def _checked(path: Path) -> Language:
    """A page with a sentence missing, or in another language, could mislead her."""
    language, complete = _read(path), _shipped("de").catalogue
    assert language.catalogue is not None and complete is not None
    for wanted in (each for each in complete if each.id):
        english = wanted.id if isinstance(wanted.id, str) else wanted.id[-1]
        own = language.catalogue.get(wanted.id)
        texts = [""] if own is None else [own.string or ""] if isinstance(own.string, str | None) else list(own.string)
        if not all(
            text
            and _fields(text) in (_fields(english), _fields(wanted.id[0]) if wanted.pluralizable else _fields(english))
            for text in texts
        ):
            raise InputError("{} lacks a translation, with the same fields in braces, of: {}", path, as_ours(english))
    return language


def _fields(text: str) -> set[str] | None:
    try:
        return {name + (spec or "") for _, name, spec, _ in Formatter().parse(text) if name is not None}
    except ValueError:
        return None
