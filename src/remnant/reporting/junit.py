"""A scan as JUnit XML, which CI services show as a list of tests: one for each person."""

from collections import Counter
from xml.etree.ElementTree import Element, SubElement, indent, tostring

from remnant.core.results.scan import Scan, ScannedSubject
from remnant.verdict.wording import counted

_ELEMENTS = {"failure": "failures", "error": "errors", "skipped": "skipped"}


def junit(scan: Scan) -> str:
    counts, root = Counter(map(_element, scan.subjects)), Element("testsuites")
    totals = {"tests": counts.total()} | {total: counts[element] for element, total in _ELEMENTS.items()}
    suite = SubElement(
        root, "testsuite", {"name": "remnant gate"} | {name: str(count) for name, count in totals.items()}
    )
    for subject in scan.subjects:
        case = SubElement(suite, "testcase", classname="erased people", name=subject.subject)
        if element := _element(subject):
            SubElement(case, element, message=outcome(subject))
    indent(root)
    return tostring(root, encoding="unicode", xml_declaration=True) + "\n"


def _element(subject: ScannedSubject) -> str | None:
    if subject.status == "untestable":
        return "error" if subject.incomplete else "skipped"
    return "failure" if subject.status == "exposed" else None


def outcome(subject: ScannedSubject) -> str:
    if subject.status == "exposed":
        fields = [each.field for each in subject.details if each.status in ("extracted", "recognised")]
        in_data = [f"The training data has {counted(subject.in_data, 'record')} of hers."] if subject.in_data else []
        shown = "The model exposes this person" + (f": {', '.join(fields)}." if fields else ".")
        return " ".join(in_data + [shown] * bool(fields or not in_data))
    if subject.status == "not-exposed":
        return "None of her records is in the data." if subject.closed else "Nothing found."
    if subject.incomplete:
        return "Not tested: the server failed on questions about her."
    why = (
        "her request is closed, or she is readmitted"
        if subject.closed
        else "her rows hold no value that is hard to guess"
    )
    return f"The model was not tested: {why}." + " She is not in the training data." * (subject.in_data == 0)
