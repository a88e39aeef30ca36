"""An anonymous audit: its evidence and provenance, with none of the user's own text."""

import re
from collections import Counter
from dataclasses import replace
from pathlib import Path
from typing import Any, get_args

import numpy as np

from remnant.attacks.prompts.templates import load_suites
from remnant.attacks.registry import REGISTRY
from remnant.core.hashing import Secret
from remnant.core.messages import shown, stand_in
from remnant.core.objects import names_an_object
from remnant.core.records import BEST_OF_N, CLAIMS, DetailLayout, Evidence, Layout, Observations
from remnant.core.runtime import PRESETS, Dtype
from remnant.data.benchmarks.muse import CORPORA
from remnant.data.benchmarks.registry import BENCHMARKS
from remnant.privacy.anonymous.labels import is_common_field, recorded_settings
from remnant.privacy.anonymous.trails import trail_of
from remnant.privacy.audit.plan import select
from remnant.privacy.audit.request_ids import subject_labels
from remnant.settings.privacy import AuditSettings

_NUMBERED_SPLIT = re.compile(r"forget\d\d|\d{1,3}(-\d{1,3})?")
_DEFAULT_OUT = AuditSettings.model_fields["out"].default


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
