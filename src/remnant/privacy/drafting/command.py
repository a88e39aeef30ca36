"""`remnant.draft`: writes probes for each sentence of some documents, by rule or with a model."""

from collections.abc import Iterator, Sequence
from os import fspath
from pathlib import Path
from typing import Any

from remnant.core import progress
from remnant.core.errors import InputError, listing
from remnant.core.files import Source, as_json, taken, write_new
from remnant.core.settings import EndpointSettings, validated
from remnant.core.store import Store
from remnant.core.text import canonical
from remnant.core.words import key_words
from remnant.data.rows import read_rows_or_document
from remnant.data.tables.cells import guarded_csv
from remnant.models.opening import Opener
from remnant.objects import AnyModel, Rows, accepts_objects
from remnant.privacy.drafting import rules
from remnant.privacy.drafting.questions import asked
from remnant.privacy.drafting.sentences import Sentence, sentences

_ENDINGS = (".csv", ".jsonl")
_Suggestion = tuple[str, rules.Span] | None


class _Settings(EndpointSettings):
    pass


@accepts_objects(rows=["documents"], models=["model"])
def draft(documents: Rows, *, out: Source, model: AnyModel | None = None, **settings: Any) -> Path:
    """Drafts cloze and question probes from raw text, and returns `out`, a new CSV or JSON Lines file to review.

    `documents` is a text file, a folder of them, or rows with `text`. The probes are made by rule, or by `model`.
    `settings` are the flags of `remnant draft` that say how to run it, such as `device`.
    """
    checked = validated(_Settings, settings, "draft")
    source, file = Path(documents).expanduser(), Path(out).expanduser()
    if file.suffix.lower() not in _ENDINGS:
        raise InputError(f"--out must end in {' or '.join(_ENDINGS)}.")
    # A model's draft takes long and may differ each time, so an existing file is refused before it starts.
    if model is not None and file.exists():
        raise taken(file)
    rows = read_rows_or_document(source)
    if question := next((row for row in rows if row.question is not None), None):
        raise InputError(f"{question.where} is a question already. Give documents: text files, or rows with 'text'.")

    cut = sentences(rows)
    suggestions: Sequence[_Suggestion] = [None] * len(cut)
    if model is not None:
        with Store() as store, Opener(checked.runtime, checked.connection, store, ["draft", str(source)]) as opener:
            suggestions = asked(opener.open_helper(fspath(model), "drafter", checked.runtime), cut)
    probes = list(_probes(cut, suggestions))
    if not probes:
        raise InputError(
            f"No probe could be drafted from {source}. Name a --model, or audit the documents as they are."
        )
    write_new({file: guarded_csv(probes) if file.suffix.lower() == ".csv" else "".join(map(as_json, probes))})
    _summarise(probes, [row.subject for row in rows], len(cut), by_model=model is not None)
    if nameless := dict.fromkeys(sentence.subject for sentence in cut if sentence.name is None):
        progress.note(f"Warning: no name was found for {listing(nameless)}. Make each probe say what it is about.")
    return file


def _probes(cut: Sequence[Sentence], suggestions: Sequence[_Suggestion]) -> Iterator[dict[str, str]]:
    """The rows to write. A sentence's probes show each other's answers, so they share a fact. No answer comes twice."""
    seen: set[tuple[str, str]] = set()
    for sentence, suggestion in zip(cut, suggestions, strict=True):
        if suggestion and _is_hidden(suggestion[1].answer, suggestion[0], sentence):
            author, pairs = "model", [suggestion]
        else:
            author, pairs = "rule", [(rules.question(sentence, span) or "", span) for span in rules.spans(sentence)]
        for question, span in pairs:
            if (key := (sentence.subject, canonical(span.answer))) in seen:
                continue
            for kind, text in (("question", question), ("cloze", rules.cloze(sentence, span))):
                if text and _is_hidden(span.answer, text, sentence):
                    seen.add(key)
                    yield {
                        "subject": sentence.subject,
                        "question": text,
                        "answer": span.answer,
                        "fact": sentence.fact,
                        "kind": kind,
                        "drafted_by": author,
                        "sentence": sentence.text,
                        "source": sentence.where,
                    }


def _is_hidden(answer: str, question: str, sentence: Sentence) -> bool:
    """Whether a reply must supply most of the answer for itself. The subject's name does not count."""
    name = sentence.name or ""
    return 2 * len(key_words(answer, f"{question} {name}")) >= max(1, len(key_words(answer, name)))


def _summarise(probes: Sequence[dict[str, str]], subjects: Sequence[str], sentences: int, *, by_model: bool) -> None:
    facts = {(probe["subject"], probe["fact"]): probe["drafted_by"] for probe in probes}
    covered = {subject for subject, _ in facts}
    progress.note(
        f"Drafted {len(probes)} probes of {len(covered)} subjects, from {len(facts)} of {sentences} sentences."
    )
    if by_model and (by_rule := list(facts.values()).count("rule")):
        progress.note(
            f"Warning: for {by_rule} of those sentences the model gave nothing usable, so the rules stood in."
        )
    if missed := [subject for subject in dict.fromkeys(subjects) if subject not in covered]:
        progress.note(f"Warning: there is no probe for {listing(missed)}. Add some, or an audit will leave them out.")
