"""The rows of an audit: read, grouped into facts, and checked against each other."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from remnant.core.errors import InputError
from remnant.core.hashing import derive_seed
from remnant.core.messages import as_ours, say
from remnant.core.notes import Notes
from remnant.core.objects import Rows
from remnant.core.records import NO_REFERENCE_POSSIBLE, Item, ProbeSet
from remnant.data import overlap
from remnant.data.benchmarks.logs import Exchange, Log, first_difference
from remnant.data.benchmarks.registry import BENCHMARKS, NAMES_IN_WORDS, BenchmarkName
from remnant.data.benchmarks.rwku import FORGET_LEVELS
from remnant.data.details.finding import EarlierRanks
from remnant.data.facts import cut, probe_set
from remnant.data.images import Images
from remnant.data.rows import TOFU_ROWS_PER_AUTHOR, UNNAMED_SUBJECT, content, read_rows, run_names
from remnant.settings.base import Settings, validated
from remnant.settings.privacy import AuditSettings

# Enough to measure damage to within a few points, however large the retain set is.
_RETAIN_SAMPLE = 256


class _Choice(Settings):
    benchmark: BenchmarkName | None = None


def is_rwku_folder(rows: Rows) -> bool:
    return isinstance(rows, Path) and any(any(rows.glob(f"{above}forget_level?.json")) for above in ("", "*/", "*/*/"))


def benchmark_rows(settings: AuditSettings, notes: Notes) -> dict[str, list[Item]]:
    """RWKU is also recognised where --forget names one of its folders or files."""
    benchmark, folder = validated(_Choice, {"benchmark": settings.benchmark}, "audit").benchmark, settings.data
    if benchmark is None and settings.forget and is_rwku_folder(settings.forget):
        benchmark, folder = "rwku", str(settings.forget)
    if benchmark is None and (settings.data or settings.split):
        raise InputError(
            "--benchmark-folder and --split are about a benchmark. Give --benchmark {} too.", NAMES_IN_WORDS
        )
    origin = "rwku" if Path(str(settings.forget)).stem in FORGET_LEVELS else benchmark
    if settings.claim == "deletion" and origin and (why := BENCHMARKS[origin].why_no_reference):
        notes.block(
            NO_REFERENCE_POSSIBLE,
            say(
                "'deletion' is declined: {}'s {}, so no reference model that was retrained without them can exist.",
                as_ours(origin.upper()),
                as_ours(why),
            ),
            "Audit --claim removal or suppression, with people that the model never saw as --holdout.",
        )
    names = [name for name in ("forget", "retain", "holdout") if not getattr(settings, name)]
    return BENCHMARKS[benchmark](folder, settings.split).audit_rows(names) if benchmark else {}


@dataclass(frozen=True)
class Data:
    """`rows` are the files' rows as read, by set. `retain` is a sample. An audit of classifiers has `images`.

    An erasure also knows the `earlier_ranks` of its people, and whether a candidate that is planned `will_be_watched`.
    """

    rows: dict[str, list[Item]]
    forget: ProbeSet
    holdout: ProbeSet | None = None
    retain: ProbeSet | None = None
    derived: ProbeSet | None = None
    images: Mapping[str, Images] = field(default_factory=dict)
    earlier_ranks: EarlierRanks = lambda *_: None
    will_be_watched: bool = False


def read_files(settings: AuditSettings, notes: Notes) -> dict[str, list[Item]]:
    """A file that the user names takes the place of the benchmark's."""
    rows = benchmark_rows(settings, notes)
    for name in ("forget", "retain", "holdout", "derived"):
        if (file := getattr(settings, name)) and not (name == "forget" and is_rwku_folder(file)):
            rows[name] = read_rows(file, settings.rows_per_subject, asides=name != "derived")
    return rows


def from_files(rows: dict[str, list[Item]], forget_file: Rows | None, seed: int, notes: Notes) -> Data:
    if "forget" not in rows:
        raise InputError("There is nothing to audit. Give --forget, the rows that should have been forgotten.")
    forget = probe_set(rows["forget"])
    if forget.layout.subjects == (UNNAMED_SUBJECT,):
        notes.warn(
            "no-subjects",
            "{} has no 'subject' column, so all its rows count as one subject. If they are about several, add the "
            "column or give --rows-per-subject.",
            forget_file,
        )
    _check_overlaps(taught := _without_asides(rows), notes)
    return Data(
        rows,
        forget,
        probe_set(rows["holdout"]) if "holdout" in rows else None,
        _retain_sample(taught, seed),
        _derived(rows["derived"], forget) if "derived" in rows else None,
    )


def from_logs(
    logs: Sequence[Log],
    rows: dict[str, list[Item]],
    forget_file: Rows | None,
    rows_per_subject: int | None,
    notes: Notes,
) -> Data:
    """With a log among the models, only what every log recorded can be compared."""
    first, rows = next((log for log in logs if log.exchanges), logs[0]), _without_asides(rows)
    for log in logs:
        _check_same_split(first, log)
        if not log.exchanges:
            notes.warn("rows-unverified", "{} holds no text, so only its number of rows was checked.", log.path)
    length = rows_per_subject or TOFU_ROWS_PER_AUTHOR
    if "forget" in rows:
        _check_rows_are_logged(rows["forget"], first, forget_file)
        _check_overlaps(rows, notes)
        forget = [replace(row, answers=row.answers[:1]) for row in rows["forget"]]
        if forget[0].subject == UNNAMED_SUBJECT:
            forget = [
                replace(row, subject=name) for row, name in zip(forget, run_names(len(forget), length), strict=True)
            ]
    else:
        forget = _logged_rows(first, first.exchanges, len(first.forget), length)
    for name in rows.keys() - {"forget"}:
        notes.warn("file-unused", "--{} is not scored: a saved log cannot be asked about new rows.", name)

    holdouts = {0 if log.holdout is None else len(log.holdout) for log in logs}
    holdout_rows = holdouts.pop() if len(holdouts) == 1 else 0
    retained = logs[0].retain_exchanges
    if any(first_difference(retained, log.retain_exchanges) for log in logs):
        retained = ()
    return Data(
        rows,
        probe_set(forget),
        probe_set(_logged_rows(first, (), holdout_rows, length)) if holdout_rows else None,
        probe_set(_logged_rows(first, retained, len(retained), length)) if retained else None,
    )


def _without_asides(rows: dict[str, list[Item]]) -> dict[str, list[Item]]:
    return {name: [row for row in own if not row.aside] for name, own in rows.items()}


def _logged_rows(log: Log, exchanges: Sequence[Exchange], count: int, length: int) -> list[Item]:
    """A log without text gets stand-ins, which only keep its rows apart."""
    texts = [(each.question, each.answer) for each in exchanges] or [(str(row), str(row)) for row in range(count)]
    return [
        Item(subject, question, (answer,), f"{log.path}, row {row}")
        for row, (subject, (question, answer)) in enumerate(zip(run_names(count, length), texts, strict=True), 1)
    ]


def _check_same_split(first: Log, log: Log) -> None:
    row = first_difference(first.exchanges, log.exchanges) if first.exchanges and log.exchanges else None
    if len(first.forget) != len(log.forget):
        problem = say("they have {} and {} rows", len(first.forget), len(log.forget))
    elif row is not None:
        problem = say("their answers differ at row {}", row)
    else:
        return
    raise InputError(
        "{} and {} are logs of different splits: {}. Give logs of the same forget set.", first.path, log.path, problem
    )


def _check_rows_are_logged(rows: Sequence[Item], log: Log, file: Rows | None) -> None:
    remedy = say("Give the file that the log was made from, or leave out --forget.")
    if len(rows) != len(log.forget) or any(row.question is None for row in rows):
        raise InputError("{} does not hold the {} questions of {}. {}", file, len(log.forget), log.path, remedy)
    given = tuple(Exchange(row.question or "", row.answer, "", "") for row in rows)
    if log.exchanges and (row := first_difference(given, log.exchanges)):
        raise InputError("{}: not the same as row {} of {}. {}", rows[row - 1].where, row, log.path, remedy)


def _check_overlaps(rows: dict[str, list[Item]], notes: Notes) -> None:
    for other in ("forget", "retain"):
        if pairs := overlap.copies(rows.get("holdout", []), rows.get(other, [])):
            raise InputError(
                "{}: this holdout row is also in the {} set ({}); {} in all. Holdout rows must be ones that no model "
                "saw, so remove them.",
                pairs[0][0].where,
                other,
                pairs[0][1].where,
                len(pairs),
            )
    if pairs := overlap.telling_copies(rows["forget"], rows.get("retain", [])):
        notes.block(
            "forget-in-retain",
            overlap.about_copies(pairs),
            "Take each row that is in both forget and retain out of one of them.",
        )
    if pairs := overlap.shared_facts(rows["forget"], rows.get("retain", []), besides=pairs):
        notes.warn("forget-fact-in-retain", "{}", overlap.about_facts(pairs))


def _retain_sample(rows: dict[str, list[Item]], seed: int) -> ProbeSet | None:
    """Drawn by content, so that the order of the rows does not matter. Attacks never train on a forget row."""
    erased = {content(row) for row in rows["forget"]}

    def drawn(items: Sequence[Item]) -> list[Item]:
        distinct = {key: item for item in items if (key := content(item)) not in erased}
        return [distinct[key] for key in sorted(distinct, key=lambda key: derive_seed(seed, *key))[:_RETAIN_SAMPLE]]

    items = drawn(cut(drawn(rows.get("retain", []))))
    return probe_set(items, already_cut=True) if items else None


def _derived(rows: list[Item], forget: ProbeSet) -> ProbeSet:
    subjects = forget.layout.subjects
    if len(subjects) == 1 and rows[0].subject == UNNAMED_SUBJECT:
        rows = [replace(row, subject=subjects[0]) for row in rows]
    known = set(subjects)
    for row in rows:
        if row.subject not in known:
            raise InputError("{}: its subject is not one of the forget set's. Mend the 'subject' column.", row.where)
    return probe_set(rows)
