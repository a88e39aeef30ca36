"""--anonymous: what stands for each subject's name, and taking names out of text."""

import re
import unicodedata
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any, TypeVar

from remnant.core import progress
from remnant.core.errors import InputError, RemnantError
from remnant.core.notes import Notes
from remnant.core.records import Evidence, Layout, Obstacle
from remnant.core.results.audit import Reason
from remnant.core.settings import AuditSettings
from remnant.core.text import canonical
from remnant.data.images import read_images
from remnant.data.rows import REQUEST_ID_NAMES, SUBJECT_NAMES, is_named
from remnant.data.tables.reader import Columns, read_records
from remnant.privacy.audit.data import read_files

_NAMES = SUBJECT_NAMES | REQUEST_ID_NAMES
_IN_FORGET_FILE = Columns((("subject", "request_id"),), _NAMES)
# Beside questions and answers, these would more likely number the rows.
_IN_OWN_TABLE = replace(_IN_FORGET_FILE, other_names=_NAMES | {"request": "request_id", "id": "request_id"})
# Scripts that write no spaces are taken a character at a time.
_WORD = re.compile(r"[\u2e80-\ud7ff]|[^\W\d_\u2e80-\ud7ff]+|\d+")
_PATH = re.compile(r"(?<!\S)\S*(?:[/\\]|\.[^\W\d])\S*")
_PART_OF_A_NAME = "[name]"
_SETTINGS_WITHOUT_NAMES = ("claim", "attacks", "device", "dtype", "system_prompt", "benchmark", "relearn_with")

F = TypeVar("F")


class Pseudonyms:
    """`labels` maps each subject's name to what stands for it."""

    def __init__(self, labels: Mapping[str, str]) -> None:
        self.labels = labels
        self._whole = {key: label for name, label in labels.items() if _is_distinctive(key := _spelling(name))}
        self._longest = max(map(len, self._whole), default=0)
        parts = (_spelling(word) for name in labels for word in _WORD.findall(name))
        self._parts = set(filter(_is_distinctive, parts))

    def hide(self, text: str) -> str:
        """Whole names, however they are cased, accented or joined; and in paths, any one word of a name."""
        text = unicodedata.normalize("NFC", text)
        words = list(_WORD.finditer(text))
        paths = [range(*found.span()) for found in _PATH.finditer(text)]
        pieces, done = [], 0
        for first, word in enumerate(words):
            if word.start() < done:
                continue
            in_path = _spelling(word[0]) in self._parts and any(word.start() in path for path in paths)
            found, spelled = (_PART_OF_A_NAME, word.end()) if in_path else None, ""
            for last in words[first : first + self._longest]:
                if (spelled := spelled + _spelling(last[0])) in self._whole:
                    found = self._whole[spelled], last.end()
                if len(spelled) >= self._longest:
                    break
            if found:
                pieces += [text[done : word.start()], found[0]]
                done = found[1]
        return "".join([*pieces, text[done:]])

    def in_evidence(self, evidence: Evidence) -> Evidence:
        """The verdict then never sees a name, so none of its messages can hold one."""

        def renamed(layout: Layout) -> Layout:
            return replace(layout, subjects=tuple(self.labels[name] for name in layout.subjects))

        def hidden(field: F) -> F:
            """A row's `fact` is the user's own text, in which any one word of a name is hidden."""
            return self.hide(re.sub(r"[^\W\d_]+", self._if_no_name, field)) if isinstance(field, str) else field  # type: ignore[return-value]

        details, history = evidence.details, evidence.history
        return replace(
            evidence,
            details=details
            and replace(
                details,
                field=tuple(map(hidden, details.field)),
                bare={fact: hidden(field) for fact, field in details.bare.items()},
            ),
            history=history and replace(history, reason=self.hide(history.reason)),
            reference_names=list(map(self.hide, evidence.reference_names)),
            forget=renamed(evidence.forget),
            derived={name: renamed(layout) for name, layout in evidence.derived.items()},
            skipped={test: self.hide(why) for test, why in evidence.skipped.items()},
            obstacles=[Obstacle(each.code, self.hide(each.message), each.remedy) for each in evidence.obstacles],
        )

    def _if_no_name(self, word: re.Match[str]) -> str:
        return _PART_OF_A_NAME if _spelling(word[0]) in self._parts else word[0]

    def in_reasons(self, reasons: Sequence[Reason]) -> list[Reason]:
        return [Reason(code=each.code, message=self.hide(each.message)) for each in reasons]

    def in_provenance(self, provenance: dict[str, Any]) -> dict[str, Any]:
        """Only what users typed is searched: a hash may spell "ada" by chance."""

        def hidden(value: Any) -> Any:
            if isinstance(value, list):
                return list(map(hidden, value))
            return self.hide(value) if isinstance(value, str) else value

        def within(record: dict[str, Any], *fields: str) -> dict[str, Any]:
            return record | {name: hidden(record[name]) for name in fields if name in record}

        settings = provenance["settings"]
        return within(provenance, "working_folder") | {
            "settings": within(settings, *settings.keys() - _SETTINGS_WITHOUT_NAMES),
            "models": [within(model, "source", "provenance") for model in provenance["models"]],
            "data": {name: within(file, "file") for name, file in provenance["data"].items()},
        }


def pseudonyms(settings: AuditSettings, subjects: Sequence[str]) -> Pseudonyms:
    """Request ids, from their own table or else from the forget file. Without any, numbers in the input's order."""
    table, ids = settings.request_ids, {}
    if table:
        ids = _request_ids(table, _IN_OWN_TABLE)
    elif settings.forget:
        with suppress(InputError), progress.censored(lambda _: ""):
            ids = _request_ids(settings.forget, _IN_FORGET_FILE)
    if not table and not ids:
        return Pseudonyms({name: f"subject {number}" for number, name in enumerate(subjects, 1)})

    labels = {}
    for number, name in enumerate(subjects, 1):
        where = f"{table or settings.forget}: subject {number} of the forget set, counting in its order,"
        if canonical(name) not in ids:
            raise InputError(f"{where} has no request id. Add one, with the name spelled as in the forget set.")
        labels[name] = " + ".join(ids[canonical(name)])
        if Pseudonyms({name: ""}).hide(labels[name]) != unicodedata.normalize("NFC", labels[name]):
            raise InputError(f"{where} has a request id that holds their name. Give another id.")
    # One request can be about several people, whose findings must stay apart.
    sharing, seen = Counter(labels.values()), Counter[str]()
    for name, label in labels.items():
        seen[label] += 1
        labels[name] = label if sharing[label] == 1 else f"{label} ({seen[label]})"
    return Pseudonyms(labels)


@contextmanager
def names_hidden(settings: AuditSettings, *, images: bool) -> Iterator[None]:
    """Keeps names out of progress, warnings and errors. A missing request id is found here, before any work."""
    if not settings.is_anonymous:
        yield
        return
    with progress.censored(lambda _: ""):
        subjects = _named_subjects(settings, images=images)
        hide = Pseudonyms(dict.fromkeys(subjects, _PART_OF_A_NAME)).hide
    try:
        hide = pseudonyms(settings, subjects).hide
        with progress.censored(hide):
            yield
    except RemnantError as error:
        raise type(error)(hide(str(error))) from None


def _named_subjects(settings: AuditSettings, *, images: bool) -> list[str]:
    if images and settings.forget:
        return list(dict.fromkeys(read_images(Path(settings.forget).expanduser(), 1, most=1).classes.tolist()))
    only_forget = settings.model_copy(update=dict.fromkeys(("retain", "holdout", "derived")))
    return list(
        dict.fromkeys(row.subject for row in read_files(only_forget, Notes()).get("forget", []) if is_named(row))
    )


def _request_ids(file: str, columns: Columns) -> dict[str, dict[str, None]]:
    """Each subject's ids, in order: one person can have asked twice."""
    ids: dict[str, dict[str, None]] = {}
    for record in read_records(Path(file).expanduser(), columns):
        if (subject := record.text("subject")) and (request := record.text("request_id")):
            ids.setdefault(canonical(subject), {})[" ".join(request.split())] = None
    return ids


def _spelling(text: str) -> str:
    return "".join(filter(str.isalnum, unicodedata.normalize("NFKD", text).casefold()))


def _is_distinctive(spelling: str) -> bool:
    """Hiding a subject called "7" or "a" would garble every message, and protect nobody."""
    return len(spelling) >= (5 if spelling.isdigit() else 3 if spelling.isascii() else 2)
