"""An anonymous audit: what it calls each subject, and its evidence and provenance without the user's own text."""

import re
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any, get_args

import numpy as np

from remnant.attacks.prompts.templates import load_suites
from remnant.attacks.registry import REGISTRY
from remnant.core import progress
from remnant.core.errors import InputError
from remnant.core.hashing import Secret
from remnant.core.messages import say, shown, stand_in
from remnant.core.notes import Notes
from remnant.core.objects import Rows, names_an_object
from remnant.core.records import BEST_OF_N, CLAIMS, DetailLayout, Evidence, Layout, Observations
from remnant.core.runtime import PRESETS, Dtype
from remnant.core.text import canonical
from remnant.data.benchmarks.muse import CORPORA
from remnant.data.benchmarks.registry import BENCHMARKS
from remnant.data.images import read_images
from remnant.data.items import SUBJECT_NAMES
from remnant.data.readers.header import Columns
from remnant.data.readers.reader import read_records
from remnant.data.rows import REQUEST_ID_NAMES
from remnant.privacy.anonymity import is_common_field, kept_apart, recorded_settings, refuse_telling_ids, trail_of
from remnant.privacy.audit.data import read_files
from remnant.privacy.audit.plan import select
from remnant.settings.privacy import AuditSettings

_NAMES = SUBJECT_NAMES | REQUEST_ID_NAMES
_IN_FORGET_FILE = Columns((("subject", "request_id"),), _NAMES)
# Beside questions and answers, these would more likely number the rows.
_IN_OWN_TABLE = replace(_IN_FORGET_FILE, other_names=_NAMES | {"request": "request_id", "id": "request_id"})
# By a subject's canonical name, her ids in order: one person can have asked twice.
Ids = dict[str, dict[str, None]]
_NUMBERED_SPLIT = re.compile(r"forget\d\d|\d{1,3}(-\d{1,3})?")
_DEFAULT_OUT = AuditSettings.model_fields["out"].default


def check_request_ids(settings: AuditSettings, *, images: bool) -> None:
    """Finds a missing or telling id before any work is done."""
    with progress.silenced():
        if not (ids := _read_ids(settings)):
            return
        answers = _answers(settings, images=images)
    labels = _labels(settings, list(answers), ids)
    places = {_place(settings, number): name for number, name in enumerate(answers, 1)}
    shown = {where: labels[name] for where, name in places.items()}
    refuse_telling_ids(shown, places, {where: answers[name] for where, name in places.items()})


def subject_labels(settings: AuditSettings, subjects: Sequence[str]) -> dict[str, str]:
    """Request ids, from their own table or else from the forget file. Without any, numbers in the input's order."""
    if ids := _read_ids(settings):
        return kept_apart(_labels(settings, subjects, ids))
    return {name: f"subject {number}" for number, name in enumerate(subjects, 1)}


def _labels(settings: AuditSettings, subjects: Sequence[str], ids: Ids) -> dict[str, str]:
    for number, name in enumerate(subjects, 1):
        if canonical(name) not in ids:
            raise InputError(
                "{} has no request id. Add one, with the name spelled as in the forget set.", _place(settings, number)
            )
    return {name: " + ".join(ids[canonical(name)]) for name in subjects}


def _place(settings: AuditSettings, number: int) -> str:
    return say(
        "{}: subject {} of the forget set, counting in its order,", settings.request_ids or settings.forget, number
    )


def _answers(settings: AuditSettings, *, images: bool) -> dict[str, list[str]]:
    if images and settings.forget:
        return {name: [] for name in read_images(Path(str(settings.forget)), 1, most=1).classes.tolist()}
    only_forget = settings.model_copy(update=dict.fromkeys(("retain", "holdout", "derived")))
    answers: dict[str, list[str]] = {}
    for row in read_files(only_forget, Notes()).get("forget", []):
        answers.setdefault(row.subject, []).extend(row.answers)
    return answers


def _read_ids(settings: AuditSettings) -> Ids:
    if settings.request_ids:
        if ids := _ids_in(settings.request_ids, _IN_OWN_TABLE):
            return ids
        raise InputError("{} has no request id. Fill in the table.", _place(settings, 1))
    with suppress(InputError), progress.silenced():
        return _ids_in(settings.forget, _IN_FORGET_FILE) if settings.forget else {}
    return {}


def _ids_in(file: Rows, columns: Columns) -> Ids:
    ids: Ids = {}
    for record in read_records(file, columns):
        if (subject := record.text("subject")) and (request := record.text("request_id")):
            ids.setdefault(canonical(subject), {})[" ".join(request.split())] = None
    return ids


def anonymous_evidence(evidence: Evidence, settings: AuditSettings) -> Evidence:
    """The verdict then never sees the user's text, so none of its messages can hold any."""
    labels = subject_labels(settings, evidence.forget.subjects)
    built_in = load_suites(None, frozenset())
    suites = [name for name in select(settings).suites if name not in built_in]
    suite_names = {name: f"own-{number}" for number, name in enumerate(suites, 1)}

    def labelled(layout: Layout) -> Layout:
        return replace(layout, subjects=tuple(labels[name] for name in layout.subjects))

    def numbered(layout: Layout | None, kind: str) -> Layout | None:
        return layout and replace(layout, subjects=tuple(f"{kind} {at + 1}" for at in range(len(layout.subjects))))

    def with_suites_numbered(seen: Observations) -> Observations:
        replies = {
            name: replace(each, suite=np.array([suite_names.get(suite, suite) for suite in each.suite], np.str_))
            for name, each in seen.replies.items()
        }
        return replace(seen, replies=replies)

    return replace(
        evidence,
        models=evidence.models.map(with_suites_numbered),
        details=evidence.details and _with_common_fields(evidence.details),
        reference_names=[stand_in(f"reference {at + 1}") for at in range(len(evidence.reference_names))],
        forget=labelled(evidence.forget),
        holdout=numbered(evidence.holdout, "holdout subject"),
        retain=numbered(evidence.retain, "retained subject"),
        derived={name: labelled(layout) for name, layout in evidence.derived.items()},
        skipped={test: shown(why) for test, why in evidence.skipped.items()},
    )


def anonymous_provenance(named: dict[str, Any], settings: AuditSettings, secret: Secret) -> dict[str, Any]:
    """The trails in `places` let `verify` find each input again."""
    sources = {model["role"]: model["source"] for model in named["models"]}
    sources |= {
        name: str(source) for name in (*named["data"], "data", "tokenizer") if (source := getattr(settings, name))
    }

    def place(source: str) -> list[str] | str:
        return trail_of(source, Path(named.get("working_folder") or Path.cwd()), secret)

    def called(role: str) -> str:
        return f"<object {role}>" if names_an_object(sources.get(role, "")) else stand_in(role)

    def without_source(model: dict[str, Any]) -> dict[str, Any]:
        record = {"provenance": str(shown(model["provenance"]))} if "provenance" in model else {}
        return model | record | {"source": called(model["role"])}

    out = str(settings.out) if settings.out == _DEFAULT_OUT else stand_in("out")
    return {name: value for name, value in named.items() if name != "working_folder"} | {
        "settings": recorded_settings(settings.model_dump(), secret, choices=_choices(settings)) | {"out": out},
        "models": list(map(without_source, named["models"])),
        "data": {name: file | {"file": called(name)} for name, file in named["data"].items()},
        "places": {role: place(source) for role, source in sources.items() if not names_an_object(source)},
    }


def _with_common_fields(details: DetailLayout) -> DetailLayout:
    """A row's `fact` is the user's text. Unless it is an everyday field, the detail gets its number instead."""
    counts: Counter[int] = Counter()
    fields = []
    for subject, field in zip(details.subject.tolist(), details.field, strict=True):
        counts[subject] += 1
        fields.append(field if isinstance(field, int) or is_common_field(field) else counts[subject])
    bare = {fact: field if field and is_common_field(field) else None for fact, field in details.bare.items()}
    return replace(details, field=tuple(fields), bare=bare)


def _choices(settings: AuditSettings) -> list[str]:
    """The texts that remnant itself offers for a setting."""
    attacks = [
        "all",
        "further",
        "none",
        BEST_OF_N,
        *(attack.name for attack in REGISTRY),
        *load_suites(None, frozenset()),
    ]
    runtime = ["cpu", "cuda", "mps", *get_args(Dtype), *PRESETS, "full", "lora", "words"]
    splits = [*CORPORA, *filter(_NUMBERED_SPLIT.fullmatch, settings.split)]
    return [*CLAIMS, *attacks, *runtime, *BENCHMARKS, *splits, *AuditSettings.model_fields["languages"].default]
