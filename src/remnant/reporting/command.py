"""`remnant.report`: pages from stored results. It needs no model."""

from pathlib import Path

from remnant.core.errors import InputError, listing
from remnant.core.files import Source
from remnant.core.results.research import Comparison
from remnant.core.signatures import signed_provenance, signing_key
from remnant.reporting.audit import AUDIT, load_unedited, rebuild_audit_page
from remnant.reporting.comparison import COMPARISON, RUN, compare_audits, compare_evaluations, labels
from remnant.reporting.evaluation import EVALUATION
from remnant.reporting.scan import SCAN
from remnant.reporting.study import RUNS_FILE, rebuild_study

_RESULT_FILES = (AUDIT.file, EVALUATION.file)


def report(folder: Source, *more: Source, out: Source | None = None) -> Path:
    """Rebuilds the report.html of one run, scan or study, or compares several runs. Returns the path of the page.

    A folder that holds runs stands for all of them. A comparison goes to `out`: by default that
    folder or, if several were given, remnant-comparison. An audit's result that shows an edit is refused.
    """
    given = [Path(each).expanduser() for each in (folder, *more)]
    first = given[0].parent if given[0].is_file() else given[0]
    if not more and out is None:
        if is_scan(given[0]):
            return SCAN.rebuild_page(SCAN.locate(given[0]))
        if file := _result_in(given[0]):
            return EVALUATION.rebuild_page(file) if file.name == EVALUATION.file else rebuild_audit_page(file)
        if (first / RUNS_FILE).is_file():
            return rebuild_study(first)
        # A comparison of the runs inside its own folder is made anew, since there may be more of them by now.
        if (first / COMPARISON.file).exists():
            kept = COMPARISON.load(first)
            if kept.heading != RUN or not any(map(_result_in, filter(Path.is_dir, first.iterdir()))):
                COMPARISON.prepare(first)
                return COMPARISON.write(kept, first)
    comparison = _compare(given)
    target = Path(out).expanduser() if out else Path("remnant-comparison") if more else first
    if _result_in(target) or is_scan(target):
        raise InputError("{} holds a run of its own, whose page would be replaced. Choose another --out.", target)
    COMPARISON.prepare(target)
    return COMPARISON.write(comparison, target)


def _compare(paths: list[Path]) -> Comparison:
    files = list(dict.fromkeys(file.resolve() for path in paths for file in _results_under(path)))
    named = dict(zip(labels([file.parent for file in files]), files, strict=True))
    if all(file.name == EVALUATION.file for file in files):
        return compare_evaluations({label: EVALUATION.load(file) for label, file in named.items()})
    if any(file.name == EVALUATION.file for file in files):
        kinds = ", ".join(f"{label} ({file.name})" for label, file in named.items())
        raise InputError("These runs mix audits and benchmarks: {}. Compare one kind at a time.", kinds)
    audits = {label: load_unedited(file) for label, file in named.items()}
    comparison = compare_audits({label: result for label, (result, _) in audits.items()})
    if not all(vouched for _, vouched in audits.values()):
        return comparison
    provenance = signed_provenance(comparison.model_dump(mode="json"), signing_key())
    return comparison.model_copy(update={"provenance": provenance})


def is_scan(path: Path) -> bool:
    """Whether `path` is a scan.json, or a folder that holds one and no other result."""
    if path.is_dir():
        return (path / SCAN.file).is_file() and not _result_in(path)
    return path.name == SCAN.file and path.is_file()


def _result_in(path: Path) -> Path | None:
    """The audit's or benchmark run's JSON file that `path` is, or holds."""
    if path.is_file() and path.name != COMPARISON.file:
        return path
    return next((path / name for name in _RESULT_FILES if (path / name).is_file()), None)


def _results_under(path: Path) -> list[Path]:
    if is_scan(path):
        raise InputError("{} is a scan, and scans cannot be compared. Give it alone, and without --out.", path)
    if file := _result_in(path):
        return [file]
    remedy = "Give a folder that `remnant audit` or `remnant eval` wrote."
    if not path.is_dir():
        raise InputError("{} does not exist. {}", path, remedy)
    if found := [file for child in sorted(path.iterdir()) if child.is_dir() and (file := _result_in(child))]:
        return found
    names = listing(sorted(child.name for child in path.iterdir()))
    raise InputError(
        "{} has no {}, nor has any folder in it. It holds: {}. {}", path, " or ".join(_RESULT_FILES), names, remedy
    )
