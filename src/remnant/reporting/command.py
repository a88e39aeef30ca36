"""Results in, something to read out. Nothing here needs a model."""

from os import PathLike
from pathlib import Path

from remnant.core.errors import InputError, listing
from remnant.reporting.audit import RESULT_FILE, load_result, write_page
from remnant.reporting.comparison import COMPARISON_FILE, load_comparison, prepare_comparison_folder, write_comparison
from remnant.reporting.evaluation import EVALUATION_FILE, load_evaluation, write_evaluation_page
from remnant.reporting.folders import claim_page
from remnant.reporting.runs import RUN, compare_audits, compare_evaluations, labels
from remnant.reporting.study import RUNS_FILE, rebuild_study

_RECORDS = (RESULT_FILE, EVALUATION_FILE)


def report(folder: str | PathLike[str], *more: str | PathLike[str], out: str | PathLike[str] | None = None) -> Path:
    """Rebuilds the report.html of one run or study, or compares several runs. Returns the path of the page.

    A folder that holds runs stands for all of them. A comparison goes to `out`: by default that
    folder or, if several were given, remnant-comparison.
    """
    given = [Path(each).expanduser() for each in (folder, *more)]
    first = given[0].parent if given[0].is_file() else given[0]
    if not more and out is None:
        if record := _record_in(given[0]):
            claim_page(first)
            if record.name == EVALUATION_FILE:
                return write_evaluation_page(load_evaluation(record), first)
            return write_page(load_result(record), first)
        if (first / RUNS_FILE).is_file():
            return rebuild_study(first)
        # A comparison of the runs inside its own folder is made anew, since there may be more of them by now.
        if (first / COMPARISON_FILE).exists():
            kept = load_comparison(first)
            if kept.heading != RUN or not any(map(_record_in, filter(Path.is_dir, first.iterdir()))):
                prepare_comparison_folder(first)
                return write_comparison(kept, first)
    records = list(dict.fromkeys(record.resolve() for path in given for record in _records_under(path)))
    named = dict(zip(labels([record.parent for record in records]), records, strict=True))
    if all(record.name == EVALUATION_FILE for record in records):
        comparison = compare_evaluations({label: load_evaluation(record) for label, record in named.items()})
    elif any(record.name == EVALUATION_FILE for record in records):
        kinds = ", ".join(f"{label} ({record.name})" for label, record in named.items())
        raise InputError(f"These runs mix audits and benchmarks: {kinds}. Compare one kind at a time.")
    else:
        comparison = compare_audits({label: load_result(record) for label, record in named.items()})
    target = Path(out).expanduser() if out else Path("remnant-comparison") if more else first
    if _record_in(target):
        raise InputError(f"{target} holds a run of its own, whose page would be replaced. Choose another --out.")
    prepare_comparison_folder(target)
    return write_comparison(comparison, target)


def _record_in(path: Path) -> Path | None:
    return (
        path
        if path.is_file() and path.name != COMPARISON_FILE
        else next((path / name for name in _RECORDS if (path / name).is_file()), None)
    )


def _records_under(path: Path) -> list[Path]:
    if record := _record_in(path):
        return [record]
    if not path.is_dir():
        raise InputError(f"{path} does not exist. Give a folder that `remnant audit` or `remnant eval` wrote.")
    children = sorted(child for child in path.iterdir() if child.is_dir())
    if found := [record for child in children if (record := _record_in(child))]:
        return found
    raise InputError(
        f"{path} has no {' or '.join(_RECORDS)}, nor has any folder in it. It holds: "
        f"{listing(sorted(child.name for child in path.iterdir()))}. "
        "Give a folder that `remnant audit` or `remnant eval` wrote."
    )
