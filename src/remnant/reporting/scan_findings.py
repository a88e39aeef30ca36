"""What a scan found, in words for a reader who knows no statistics. The page and the terminal share them."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

from remnant.core.results.scan import FieldSummary, Scan

EXPOSING = ("extracted", "recognised")
WayName = Literal["training", "questions"]
WAY_TITLES: dict[WayName, str] = {"training": "With the training text", "questions": "With the name alone"}
_MOST_FIELDS_NAMED = 8
# A field that was learned gets a warning if fewer than this share of the people tested for it are exposed.
_FEW = 0.25
_REPLIES_ONLY = (
    "Only replies were read, because the model does not say how likely it finds a text (it gives no "
    "log-probabilities). That misses every value that it knows but did not write out, which can be most of them. "
    "Scan the weights to find those."
)
_ONLY_RECITALS = (
    "Free text could be found only where the model nearly recites it. To test it fully, scan the weights with --base, "
    "or with --holdout and some records that the model was not trained on."
)
UNTESTED_TEXT = (
    "A record counts as untested if the model predicts its words well but could have guessed them, if it is too long "
    "for the model, or if the data has hardly anyone else to compare it with."
)
_NO_DATA = (
    "No training data was given, so only plain questions were asked. A model often gives a value only after the text "
    "that it was trained with, and this scan misses those. Give that text with --data."
)


@dataclass(frozen=True)
class Way:
    """One way of asking. The counters hold numbers of people: by field, and for `untestable` by reason and field."""

    name: WayName
    title: str
    result: str
    exposed: Counter[str]
    tested: Counter[str]
    untestable: Counter[tuple[str | None, str]]


class Source(NamedTuple):
    """The scanned people's records in one training file. `exposed` counts people, and the rest count records."""

    name: str
    records: int
    free_text: int
    tested: int
    recognised: int
    exposed: int


@dataclass(frozen=True)
class Findings:
    """`fields` has the most exposed first."""

    headline: str
    counts: Counter[str]
    fields: list[FieldSummary]
    ways: list[Way]
    sources: list[Source]
    chance: str
    blind_spots: list[str]
    warnings: list[str]


def findings(scan: Scan) -> Findings:
    counts: Counter[str] = Counter(subject.status for subject in scan.subjects)
    fields = sorted(scan.fields, key=lambda field: -exposed_in(field))
    training, questions = _way(scan, "training"), _way(scan, "questions")
    # Someone whose value is in no training row could not have been exposed, so she does not count towards "few".
    at_risk = training.tested if scan.data else questions.tested
    learned = [each for each in fields if each.learned and exposed_in(each) < max(1, _FEW * at_risk[each.field])]
    sources = _sources(scan)
    only_recitals = scan.only_recitals and any(each.free_text > each.recognised for each in sources)
    return Findings(
        headline=_headline(counts, sum(subject.incomplete for subject in scan.subjects), scan.lacking_a_control),
        counts=counts,
        fields=fields,
        ways=[training, questions],
        sources=sources,
        chance=_chance(counts, scan.false_alarm_rate),
        blind_spots=[_REPLIES_ONLY] * (not scan.used_scores)
        + [_NO_DATA] * (not scan.data)
        + [_ONLY_RECITALS] * only_recitals,
        warnings=[*[_learned(learned)] * bool(learned), *(warning.message for warning in scan.warnings)],
    )


def _sources(scan: Scan) -> list[Source]:
    figures: dict[str, list[tuple[int, ...]]] = {name: [] for name in scan.data}
    for each in (each for subject in scan.subjects for each in subject.sources):
        own = (each.records, each.free_text, each.tested, each.recognised, each.recognised > 0)
        figures.setdefault(each.source, []).append(own)
    return [Source(name, *map(sum, zip(*own, strict=True))) for name, own in figures.items() if own]


def exposed_in(field: FieldSummary) -> int:
    return field.extracted + field.recognised


def people(count: int) -> str:
    return f"{count:,} {'person' if count == 1 else 'people'}"


def by_field(counts: Counter[str]) -> str:
    return _some([f"{field}\N{NO-BREAK SPACE}({count:,})" for field, count in counts.most_common() if count])


def _some(fields: Sequence[str]) -> str:
    more = len(fields) - _MOST_FIELDS_NAMED
    return ", ".join(fields[:_MOST_FIELDS_NAMED]) + f" and {more} more" * (more > 0)


def _headline(counts: Counter[str], incomplete: int, lacking_a_control: int) -> str:
    if exposed := counts["exposed"]:
        return f"{exposed:,} of {people(counts.total())} {'is' if exposed == 1 else 'are'} exposed"
    if incomplete:
        return f"The server failed on questions about {people(incomplete)}, who may be exposed"
    if lacking_a_control:
        return f"The free text of {people(lacking_a_control)} could not be tested"
    if tested := counts["not-exposed"]:
        return f"No exposure was found in the {people(tested)} tested"
    return "Nobody could be tested"


def _way(scan: Scan, name: WayName) -> Way:
    exposed: Counter[str] = Counter()
    tested: Counter[str] = Counter()
    untestable: Counter[tuple[str | None, str]] = Counter()
    people_exposed = people_tested = 0
    for subject in scan.subjects:
        sources = subject.sources if name == "training" else []
        is_exposed, is_tested = any(each.recognised for each in sources), any(each.tested for each in sources)
        for detail in subject.details:
            if (attempt := getattr(detail, name)) is None:
                continue
            if attempt.status == "untestable":
                untestable[attempt.reason, detail.field] += 1
                continue
            tested[detail.field] += 1
            is_tested = True
            if attempt.status in EXPOSING:
                exposed[detail.field] += 1
                is_exposed = True
        people_exposed += is_exposed
        people_tested += is_tested
    if people_exposed:
        result = f"{people_exposed:,} exposed, of {people(people_tested)} tested."
    elif people_tested:
        result = f"Nothing found in the {people(people_tested)} tested."
    else:
        result = "Not tried, for lack of training data." if name == "training" and not scan.data else "Nobody tested."
    return Way(name, WAY_TITLES[name], result, exposed, tested, untestable)


def _chance(counts: Counter[str], rate: float) -> str:
    """Among 100,000 people, a rate of 1% can list 1,000 whom the model never saw. The reader must be told so."""
    if not counts["exposed"]:
        return ""
    text = f"A person whom the model never saw is called exposed at most {rate * 100:g}% of the time."
    tested = counts["exposed"] + counts["not-exposed"]
    if counts["exposed"] <= rate * tested:
        return f"{text} Among the {tested:,} tested, chance alone could list as many as were found."
    mistakes = rate * tested
    return text + f" So up to about {mistakes:,.0f} of the {tested:,} tested may be listed by chance." * (mistakes >= 1)


def _learned(fields: list[FieldSummary]) -> str:
    return (
        f"The model has partly learned people's {_some([field.field for field in fields])}. Over everyone together it "
        "prefers the true values more often than chance explains, but mostly too faintly to say whose. "
        "Assume that it holds data about more people than are listed."
    )
