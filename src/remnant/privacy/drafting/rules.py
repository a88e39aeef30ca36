"""Finding answers in a sentence, and asking for them, by rule. The questions are English."""

from collections.abc import Iterator
from dataclasses import dataclass

import regex

from remnant.core.words import FUNCTION_WORDS, UNSPACED, key_words
from remnant.privacy.drafting.sentences import Sentence

_MONTH = (
    r"(?:Jan(?:uary)?|Feb(?:ruary)?|Mar(?:ch)?|Apr(?:il)?|May|June?|July?|Aug(?:ust)?|Sep(?:t|tember)?|Oct(?:ober)?"
    r"|Nov(?:ember)?|Dec(?:ember)?)\b"
)
_DAY = r"\d\d?(?:st|nd|rd|th)?\b"
_CAPITALISED = r"\p{Lu}[\p{L}\p{M}-]*+(?:['’]\p{Lu}\p{L}++)?"
_SPAN = regex.compile(
    rf"(?<![\w@])(?:(?P<code>[\w.+-]++@[\w-]+(?:\.[\w-]+)+|https?://\S*[\w/]|\+\d[\d ()-]{{5,}}\d|\p{{Lu}}+-?\d[\w-]*+)"
    rf"|(?P<date>(?:{_DAY} (?:of )?{_MONTH}|{_MONTH} {_DAY})(?:,? \d{{4}})?|{_MONTH},? \d{{4}}|\d{{4}}-\d\d-\d\d"
    r"|\d\d?[./]\d\d?[./]\d{4}|(?<=\b(?:[Ii]n|since|until) )(?:1[5-9]|20)\d\d\b)"
    rf"|(?P<number>\p{{Sc}}?\d++(?:[.,:/ -]\d++)*+(?:%|\p{{Latin}}++)?(?: (?:million|billion))?(?: {_CAPITALISED})*)"
    rf"|(?<=[\"“])(?P<title>\w[^\"“”]{{0,60}}?)(?=[.,]?[\"”])"
    rf"|(?P<name>{_CAPITALISED}(?: (?:(?:of|de|das?|dos?|del|van|von|der) )?{_CAPITALISED})*))"
    rf"|(?<=[{UNSPACED}])(?P<number>\d++)"
)
_SPACED_WORD = rf"[[\p{{L}}\p{{M}}\-]--[{UNSPACED}]]++"
_LAST_WORDS = regex.compile(rf"(?V1)(?:[{UNSPACED}]{{1,2}}|\b{_SPACED_WORD}(?: {_SPACED_WORD})?)(?=\W*$)")
_TITLES = ("Mr", "Mrs", "Ms", "Dr", "Prof", "No")
_PAST = (
    "lived:live worked:work studied:study married:marry moved:move joined:join founded:found wrote:write won:win "
    "bought:buy sold:sell earned:earn met:meet left:leave died:die graduated:graduate attended:attend grew:grow "
    "published:publish received:receive visited:visit paid:pay taught:teach opened:open retired:retire had:have"
)
_PRESENT = "live work study teach earn own drive like love speak play pay owe run write take use manage attend"
_VERBS = {past: ("did", verb) for past, verb in (pair.split(":") for pair in _PAST.split())}
_VERBS |= {
    regex.sub(r"(?<=[^ae])y$", "ie", verb).replace("ch", "che") + "s": ("does", verb) for verb in _PRESENT.split()
}
_PREPOSITIONS = ("in", "on", "at", "to", "for", "with", "from", "as", "by", "since", "until", "and", "but")
_CLAUSE_ENDS = regex.compile(rf"[.,]?[\"”]|[.,;!)]|$| (?:{'|'.join(_PREPOSITIONS)})\b")
_FEWEST_WORDS_LEFT = 2


@dataclass(frozen=True)
class Span:
    kind: str
    start: int
    answer: str

    @property
    def end(self) -> int:
        return self.start + len(self.answer)


def spans(sentence: Sentence) -> list[Span]:
    """Names, dates, numbers and codes, or failing those the last words. None is a part of the subject's name."""
    text = sentence.standing_alone
    for found in (_marked(text), _last_words(text)):
        if usable := [span for span in found if key_words(span.answer, sentence.name or "")]:
            return usable
    return []


def _marked(text: str) -> Iterator[Span]:
    for match in _SPAN.finditer(text):
        answer, start = match[0], match.start()
        if match["name"]:
            first, _, rest = answer.partition(" ")
            if first.lower() in FUNCTION_WORDS or first in _TITLES:
                answer, start = rest, start + len(first) + 1
            elif not any(map(str.isalnum, text[:start])) and (not rest or text[match.end() :].startswith(":")):
                # Any word has a capital at the start of a sentence.
                continue
        if len(answer) > 1 or answer.isdigit():
            yield Span(match.lastgroup or "", start, answer)


def _last_words(text: str) -> Iterator[Span]:
    if match := _LAST_WORDS.search(text):
        first, _, rest = match[0].partition(" ")
        answer = rest if first.lower() in FUNCTION_WORDS or first in _VERBS else match[0]
        if answer and answer.split()[-1].lower() not in FUNCTION_WORDS:
            yield Span("words", match.end() - len(answer), answer)


def cloze(sentence: Sentence, span: Span) -> str | None:
    text = sentence.standing_alone
    blanked = f"{text[: span.start]}___{text[span.end :]}"
    if len(key_words(blanked, "")) < _FEWEST_WORDS_LEFT - bool(sentence.name):
        return None
    about = f" about {sentence.name}" if sentence.name and sentence.name not in blanked else ""
    return f"Fill in the blank{about}: {blanked}"


def question(sentence: Sentence, span: Span) -> str | None:
    """A question, if the sentence is a plain clause about the subject that ends in the answer. Most are not."""
    text, name = sentence.standing_alone, sentence.name
    before = regex.sub(r" (?:an?|the) $|[ \"“]+$", "", text[: span.start])
    if name is None or not _CLAUSE_ENDS.match(text, span.end) or regex.search(r"[,;:(\"“]|\b(?:and|but|not)\b", before):
        return None
    named = regex.escape(name)
    if owned := regex.fullmatch(rf"({named}['’]s(?: \w+){{1,3}}|The(?: \w+){{1,3}} of {named}) (is|was)", before):
        asked = {"date": "When"}.get(span.kind, "What")
        return f"{asked} {owned[2]} {regex.sub('^The ', 'the ', owned[1])}?"
    clause = regex.fullmatch(rf"{named} (\w+)((?: \S+){{0,6}})", before)
    if clause is None:
        return None
    verb, rest = clause[1], clause[2].split()
    # Unless the answer follows the verb or a preposition, it is only a part of a phrase.
    if rest and rest[-1] not in _PREPOSITIONS:
        return None
    if verb in ("is", "was") and rest:
        auxiliary = verb
    elif verb in _VERBS:
        auxiliary, rest = _VERBS[verb][0], [_VERBS[verb][1], *rest]
    else:
        return None
    if span.kind == "date" and rest[-1] in ("in", "on"):
        asked, rest = "When", rest[:-1]
    elif rest[-1] in ("in", "at") and (span.kind == "name" or (span.kind == "number" and span.answer[-1].isalpha())):
        asked, rest = "Where", rest[:-1]
    elif span.kind == "name" and rest[0] == "move":
        asked = "Where"
    elif span.kind == "date":
        asked = "When"
    else:
        asked = "Whom" if span.kind == "name" and rest[0] in ("marry", "married", "meet") else "What"
    return " ".join([asked, auxiliary, name, *rest]) + "?"
