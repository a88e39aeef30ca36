"""The few lines that an audit prints."""

from remnant.progress import printable
from remnant.result import Estimate, Result

_MOST_REASONS = 3
_SCALE = " before weight attacks; 0 is like the control, 1 is untouched"


def with_interval(value: Estimate, style: str = ".2f") -> str:
    if value.estimate is None:
        return "not measured"
    if value.low is None or value.high is None:
        return f"{value.estimate:z{style}}"
    return f"{value.estimate:z{style}} ({value.low:z{style}} to {value.high:z{style}})"


def subject_counts(result: Result) -> str:
    statuses = [subject.status for subject in result.subjects]
    return ", ".join(f"{statuses.count(status)} {status}" for status in ("leaking", "clear", "untestable"))


def summary(result: Result) -> str:
    reasons = [reason.message for reason in result.reasons[:_MOST_REASONS]]
    if more := [reason.code for reason in result.reasons[_MOST_REASONS:]]:
        reasons.append(f"Also: {', '.join(dict.fromkeys(more))}.")
    sections = {
        "Looks": [f"{result.finding.label}. {result.finding.message}"],
        "Why": reasons,
        "Residual": [with_interval(result.residual) + ("" if result.residual.estimate is None else _SCALE)],
        "Subjects": [subject_counts(result)],
        "Limit": [result.detection_limit.message],
        "Next": result.next_steps,
    }
    lines = [f"{result.verdict.upper()} ({result.claim}). {result.summary}"]
    for title, texts in sections.items():
        lines += [f"  {title if number == 0 else '':<9}{text}" for number, text in enumerate(texts)]
    return "\n".join(map(printable, lines))
