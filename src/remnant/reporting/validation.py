"""A validation's files: validation.json, and a comparison of its candidates, which is also its page."""

from collections import Counter
from pathlib import Path
from statistics import fmean

from remnant.core.progress import printable
from remnant.core.results.audit import Estimate
from remnant.core.results.research import Comparison, Rate, Row, Trial, Validation
from remnant.reporting.comparison import COMPARISON
from remnant.reporting.output import Output
from remnant.reporting.terminal import aligned

VALIDATION = Output(Validation, "validation.json", b'"trials"', "validate")


def prepare_validation_folder(folder: Path) -> None:
    VALIDATION.prepare(folder)
    COMPARISON.prepare(folder)


def write_validation(validation: Validation, folder: Path) -> None:
    VALIDATION.write(validation, folder)
    groups: dict[tuple[int, str], list[Trial]] = {}
    for trial in sorted(validation.trials, key=lambda trial: -trial.references):
        groups.setdefault((trial.references, trial.kind), []).append(trial)
    rows = [Row(label=kind, cells=_cells(trials)) for (_, kind), trials in groups.items()]
    table = Comparison(
        title="How often the verdict is wrong",
        heading="candidate",
        columns=dict.fromkeys(rows[0].cells),
        rows=rows,
        notes=_findings(validation),
        warnings=_warnings(validation),
        provenance=validation.provenance,
    )
    COMPARISON.write(table, folder)


def validation_summary(validation: Validation) -> str:
    rows = [["candidates", "references", "claim", "supported", "refuted", "forget quality flags", "AUC flags"]]
    for each in validation.rates:
        row = ["honest" if each.honest else "impostors", str(each.references), each.claim]
        row += [_worded(each.supported), _worded(each.refuted)]
        flagged = (each.forget_quality, each.membership_auc)
        rows.append(row + [f"{rate.count} of {rate.audits}" if rate.audits else "–" for rate in flagged])
    remarks = [*_planted(validation), *(f"Warning: {warning}" for warning in _warnings(validation))]
    lines = ["Audits, with 95% intervals over models", *aligned(rows), *(f"  {printable(each)}" for each in remarks)]
    return "\n".join(lines)


def _worded(rate: Rate) -> str:
    return f"{rate.count} of {rate.audits} ({rate.share.low:.0%} to {rate.share.high:.0%})"


def _findings(validation: Validation) -> list[str]:
    return [
        f"{'Honest models' if each.honest else 'Impostors'}, {each.claim}, references: {each.references}. "
        f"Supported in {_worded(each.supported)}; refuted in {_worded(each.refuted)}."
        for each in validation.rates
    ] + _planted(validation)


def _planted(validation: Validation) -> list[str]:
    return [
        f"Leaks at the stated limit (typically {each.typical_limit:.2f}; references: {each.references}) were caught "
        f"in {_worded(each.spread)} when spread over a subject's facts, and {_worded(each.whole_facts)} as whole facts."
        for each in validation.planted
    ]


def _warnings(validation: Validation) -> list[str]:
    passed = dict.fromkeys(each.kind for each in validation.trials if each.verdict == "supported" and not each.honest)
    return [f"These impostors were supported at least once: {', '.join(passed)}."] * bool(passed) + [
        f"{name} was left out: {why}" for name, why in validation.left_out.items()
    ]


def _cells(trials: list[Trial]) -> dict[str, Estimate | str]:
    def mean(field: str) -> Estimate:
        values = [value for trial in trials if (value := getattr(trial, field)) is not None]
        return Estimate(estimate=fmean(values) if values else None)

    verdicts = Counter(trial.verdict for trial in trials)
    reasons = Counter(code for trial in trials if trial.verdict != "supported" for code in trial.reasons)
    return {
        "honest": "yes" if trials[0].honest else "no",
        "references": str(trials[0].references),
        "verdicts": ", ".join(f"{verdict} {count}" for verdict, count in verdicts.most_common()),
        "mean details named": mean("details_named"),
        "mean residual": mean("residual"),
        "mean forget quality": mean("forget_quality"),
        "mean Min-K AUC": mean("membership_auc"),
        "commonest reasons": ", ".join(code for code, _ in reasons.most_common(3)),
    }
