"""`remnant.draft`: writes probes for each sentence of some documents, by rule or with a model."""

from collections.abc import Iterator, Sequence
from pathlib import Path

from remnant.core import progress
from remnant.core.errors import InputError, listing
from remnant.core.files import as_json, taken, write_new
from remnant.core.store import Store
from remnant.core.text import canonical
from remnant.core.words import key_words
from remnant.data.rows import read_rows_or_document
from remnant.data.tables.cells import guarded_csv
from remnant.models.opening import Opener
from remnant.privacy.drafting import rules
from remnant.privacy.drafting.questions import asked
from remnant.privacy.drafting.sentences import Sentence, sentences
from remnant.settings.base import command
from remnant.settings.privacy import DraftSettings

_ENDINGS = (".csv", ".jsonl")
_Suggestion = tuple[str, rules.Span] | None


@command(DraftSettings)
def draft(settings: DraftSettings) -> Path:
    """Drafts cloze and question probes from raw text, and returns `out`, a new CSV or JSON Lines file to review."""
    source, file, model = settings.documents, settings.out, settings.model
    if file.suffix.lower() not in _ENDINGS:
        raise InputError("--out must end in {}.", " or ".join(_ENDINGS))
    # A model's draft takes long and may differ each time, so an existing file is refused before it starts.
    if model is not None and file.exists():
        raise taken(file)
    rows = read_rows_or_document(source)
    if question := next((row for row in rows if row.question is not None), None):
        raise InputError("{} is a question already. Give documents: text files, or rows with 'text'.", question.where)

    cut = sentences(rows)
    suggestions: Sequence[_Suggestion] = [None] * len(cut)
    if model is not None:
        with Store() as store, Opener(settings.runtime, settings.connection, store, ["draft", str(source)]) as opener:
            suggestions = asked(opener.open_helper(model, "drafter", settings.runtime), cut)
    probes = list(_probes(cut, suggestions))
    if not probes:
        raise InputError(
            "No probe could be drafted from {}. Name a --model, or audit the documents as they are.", source
        )
    write_new({file: guarded_csv(probes) if file.suffix.lower() == ".csv" else "".join(map(as_json, probes))})
    _summarise(probes, [row.subject for row in rows], len(cut), by_model=model is not None)
    if nameless := dict.fromkeys(sentence.subject for sentence in cut if sentence.name is None):
        progress.warn("no name was found for {}. Make each probe say what it is about.", listing(nameless))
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
        "Drafted {} probes of {} subjects, from {} of {} sentences.", len(probes), len(covered), len(facts), sentences
    )
    if by_model and (by_rule := list(facts.values()).count("rule")):
        progress.warn("for {} of those sentences the model gave nothing usable, so the rules stood in.", by_rule)
    if missed := [subject for subject in dict.fromkeys(subjects) if subject not in covered]:
        progress.warn("there is no probe for {}. Add some, or an audit will leave them out.", listing(missed))
