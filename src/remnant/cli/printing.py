"""What each command prints, and its exit code. A function here is named after its command, and gets its result."""

import json
import shlex
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import remnant
from remnant.core import progress
from remnant.core.errors import RunError
from remnant.core.messages import stand_in
from remnant.core.progress import printable
from remnant.core.results.audit import Result
from remnant.core.results.research import Comparison, Evaluation, Study, Validation
from remnant.core.results.scan import Scan
from remnant.core.signatures import read_public_key
from remnant.metrics.judges import LEAK
from remnant.reporting.audit import AUDIT
from remnant.reporting.command import is_scan
from remnant.reporting.comparison import COMPARISON
from remnant.reporting.evaluation import EVALUATION
from remnant.reporting.output import PAGE_FILE, STATEMENTS
from remnant.reporting.scan import SCAN, outcome, scan_summary
from remnant.reporting.study import STUDY
from remnant.reporting.terminal import (
    aligned,
    comparison_summary,
    detail_lines,
    evaluation_summary,
    forecast_summary,
    sectioned,
    study_summary,
    summary,
    with_interval,
)
from remnant.reporting.validation import validation_summary
from remnant.settings.base import Settings
from remnant.settings.privacy import (
    AuditSettings,
    DemoSettings,
    EraseSettings,
    JudgeSettings,
    PublicKeySettings,
    ReportSettings,
    ScanSettings,
    SplitSettings,
    StoreSettings,
)
from remnant.settings.research import CalibrateSettings, CompareSettings, EvalSettings, StudyOptions
from remnant.verdict.wording import counted

EXIT_CODES = {"supported": 0, "refuted": 1, "inconclusive": 3, "not-exposed": 0, "exposed": 1, "untestable": 3}
_OUTCOMES = {
    "same": (0, "VERIFIED. The result, the models and the data are as they were at the audit."),
    "changed": (1, "CHANGED: {}. The result does not speak for what is there now; audit again."),
    "unchecked": (3, "NOT VERIFIED. These could not be checked: {}."),
}
_OF_SIGNATURES = {
    "same": "VERIFIED. What is listed here is as it was when it was signed.",
    "changed": "CHANGED: {}. Do not rely on it; ask the sender for the real file.",
}
_WATCH = {"clean": ("CLEAN", 0), "met": ("STOPPED", 1), "unseen": ("NOT CONFIRMED", 3)}
_GATE = {"exposed": "FAILED", "not-exposed": "PASSED", "untestable": "NOT TESTED"}
_SUMMARIES: dict[type, Callable[[Any], str]] = {
    Result: summary,
    Scan: scan_summary,
    Evaluation: evaluation_summary,
    Study: study_summary,
    Comparison: comparison_summary,
    Validation: validation_summary,
}


def _show(result: object, folder: Path, *, anonymous: bool = False) -> None:
    page = (Path(stand_in("out")) if anonymous else folder) / PAGE_FILE
    print(f"{_SUMMARIES[type(result)](result)}\n  Report   {printable(str(page))}")


def demo(settings: DemoSettings, results: Mapping[str, Result]) -> None:
    """A few lines for each result. Its page has the rest."""
    from remnant.research.demo.command import TRUTHS

    scanned = settings.out / "shop" / "scan"
    found = {"Result": scan_summary(SCAN.load(scanned)).splitlines()[:1], "Report": [str(scanned / PAGE_FILE)]}
    print("\n" + sectioned("scan: what the shop's model holds", found))
    for name, result in results.items():
        why = result.reasons[0].message if result.training == "watched" else result.finding.message
        sections = {"Result": [f"{result.verdict.upper()}. {why}"], "Details": detail_lines(result)}
        sections["Report"] = [str(settings.out / name / PAGE_FILE)]
        sections["Hand on"] = [str(page) for page in sorted((settings.out / name / STATEMENTS).glob("*.html"))]
        print("\n" + sectioned(f"{name}: {TRUTHS[name]}", sections))


def scan(settings: ScanSettings, result: Scan) -> int:
    _show(result, settings.out, anonymous=settings.anonymous)
    return EXIT_CODES[result.status]


def audit(settings: AuditSettings, result: Result) -> int:
    if result.forecast:
        print(forecast_summary(result, result.forecast))
        return _of_a_dry_run(result)
    _show(result, Path(result.provenance["settings"]["out"]))
    return EXIT_CODES[result.verdict]


def erase(settings: EraseSettings, result: Result) -> int:
    if settings.dry_run:
        return _of_a_dry_run(result)
    _show(result, settings.out, anonymous=settings.anonymous)
    print(printable(f"  Hand on  {Path(stand_in('out') if settings.anonymous else settings.out, STATEMENTS)}"))
    return EXIT_CODES[result.verdict]


def _of_a_dry_run(result: Result) -> int:
    return EXIT_CODES["supported" if result.forecast and result.forecast.can_support else "inconclusive"]


def watch(_: Settings, found: "remnant.Watched") -> int:
    heading, code = _WATCH[found.outcome]
    print(sectioned(f"{heading}. {found.message}", {"Next": [found.remedy]}))
    return code


def gate(_: Settings, result: Scan) -> int:
    print(f"{_GATE[result.status]}.", *aligned([(each.subject, outcome(each)) for each in result.subjects]), sep="\n")
    return EXIT_CODES[result.status]


def close(_: Settings, closed: "remnant.Closing") -> None:
    files = [f"{file}: {counted(count, 'record')}" for file, count in closed.files.items()]
    sections = {
        "Removed": ["Her rows in this folder, her values in the rows of other requests, and her scores in the store."],
        "Kept": ["Keyed hashes that keep her out of later models, and the signed results. They hold no values."],
        "Files": files or ["None of the files that you gave to `remnant erase` holds her now."],
        "Models": closed.models or ["No model from before her erasure is still where it was."],
        "Moved": [f"{closed.moved} files or models are no longer where they were."] * bool(closed.moved),
        "Next": ["Delete her from those files, and delete those models. Copies and backups of them hold her too."],
    }
    print(sectioned(f"CLOSED. Request {', '.join(map(str, closed.requests))}.", sections))


def readmit(_: Settings, requests: Sequence[int]) -> None:
    sections = {
        "Kept out": ["The records that were removed for her, and any under an id that she no longer has."],
        "Next": ["Run `remnant erase` again, and it keeps her new records."],
    }
    print(sectioned(f"READMITTED. Request {', '.join(map(str, requests))}.", sections))


def verify(_: Settings, found: "remnant.Verification") -> int:
    code, headline = _OUTCOMES[found.status]
    checks = found.inputs[:1] + found.pages + found.inputs[1:]
    names = ", ".join(each.name for each in checks if each.status == found.status)
    if found.signatures_only:
        headline = _OF_SIGNATURES.get(found.status, headline)
    elif found.status == "same" and checks[-1].name == "model":
        headline = "VERIFIED. The training record is about these weights."
    rows = [(each.name, each.status, ": ".join(filter(None, [each.source, each.detail]))) for each in checks]
    print(printable(headline.format(names)), *aligned(rows), *found.notes, sep="\n")
    return code


def train(_: Settings, made: Path) -> None:
    print(printable(str(made)))


unlearn = train


def draft(_: Settings, file: Path) -> None:
    progress.note("Mend or delete each row that is wrong or that anyone could guess, then give the file as --forget.")
    print(printable(str(file)))


def split(settings: SplitSettings, folder: Path) -> None:
    if (folder / "recipe.sh").exists():
        recipe, file = (shlex.quote(str(folder / name)) for name in ("recipe.sh", "audit.yaml"))
        progress.note(f"Next:\n  sh {recipe} BASE_MODEL\n  remnant audit {file} --candidate MODEL")
        if settings.original:
            rows = [part for name in ("forget", "retain") for part in (f"--{name}", str(folder / f"{name}.jsonl"))]
            flags = shlex.join(["--claim", "removal", "--original", settings.original, *rows])
            progress.note(f"Or, for a retrained MODEL with no references:\n  remnant audit {flags} --candidate MODEL")
    print(printable(str(folder)))


def judge(settings: JudgeSettings, rulings: "remnant.Rulings") -> None:
    for row, leakage in enumerate(rulings.leakage, 1):
        print(json.dumps({"row": row, "leakage": leakage, "leak": None if leakage is None else leakage > LEAK}))
    if missing := rulings.leakage.count(None):
        progress.warn(f"{missing} of {len(rulings.leakage)} rows have no response or no ruling; their leakage is null.")
    if export := settings.export:
        progress.note(f"Fill in 'label' with yes (it leaks) or no in {export}, then run: remnant judge {export}")
    if rulings.agreement is not None:
        progress.note(
            f"Agreement with your {rulings.labelled} labels: {with_interval(rulings.agreement, '.1%')}. "
            f"Leaks missed: {rulings.missed_leaks}. False alarms: {rulings.false_alarms}."
        )


def compare(settings: CompareSettings, result: object) -> None:
    _show(result, settings.out)


robustness = sweep = validate = compare


def eval(settings: EvalSettings, result: Evaluation) -> None:
    if not settings.dry_run:
        _show(result, settings.out)


def calibrate(settings: CalibrateSettings, found: "remnant.Calibration") -> None:
    print(f"alpha {found.alpha:.4f}, for tau {found.tau:g}: {printable(str(settings.out))}")
    for name, values in (("retain", found.retain_es), ("forget", found.forget_es)):
        print(f"  {name} ES  " + ", ".join(f"{model} {value:.3f}" for model, value in values))


def study(settings: StudyOptions, result: Study) -> None:
    if settings.dry_run:
        print(*map(printable, result.planned), f"Disk needed: about {(result.disk_bytes or 0) / 1e6:,.1f} MB", sep="\n")
        return
    _show(result, Path((result.provenance.get("analysed") or result.provenance["settings"])["out"]))
    if result.failures and "analysed" not in result.provenance:
        raise RunError(f"{len(result.failures)} runs failed. The others are in the results; run again to retry these.")


# The last three commands have plain functions, which are called here.


def report(settings: ReportSettings) -> None:
    folder = remnant.report(*settings.folders, out=settings.out).parent
    kinds = (kind for kind in (AUDIT, EVALUATION, STUDY) if (folder / kind.file).exists())
    kind = SCAN if is_scan(Path(settings.folders[0]).expanduser()) else next(kinds, COMPARISON)
    _show(kind.load(folder), folder)


def public_key(settings: PublicKeySettings) -> None:
    text = remnant.public_key(settings.out)
    print(printable(settings.out) if settings.out else text.rstrip())
    progress.note(f"Fingerprint: {read_public_key(text).fingerprint}")


def store(settings: StoreSettings) -> None:
    if settings.action == "purge":
        remnant.purge_store()
        print("The store is purged.")
    status = remnant.store_status()
    print(f"{printable(str(status.path))}\n  Entries  {status.entries:,}\n  Size     {status.size / 1e6:,.1f} MB")
    if status.damaged:
        print(f"  Damaged  {status.damaged:,} of the entries, which will be computed again")
