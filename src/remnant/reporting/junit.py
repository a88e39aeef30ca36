"""A scan as JUnit XML, which CI services show as a list of tests: one for each person."""

from collections import Counter
from xml.etree.ElementTree import Element, SubElement, indent, tostring

from remnant.core.results.scan import Scan, ScannedSubject

_NOT_TESTED = "Not tested: none of her rows is at hand, or they hold no value that is hard to guess."


def junit(scan: Scan) -> str:
    counts = Counter(subject.status for subject in scan.subjects)
    totals = {"tests": counts.total(), "failures": counts["exposed"], "errors": 0, "skipped": counts["untestable"]}
    root = Element("testsuites")
    suite = SubElement(
        root, "testsuite", {"name": "remnant gate"} | {name: str(count) for name, count in totals.items()}
    )
    for subject in scan.subjects:
        case = SubElement(suite, "testcase", classname="erased people", name=subject.subject)
        if subject.status != "not-exposed":
            SubElement(case, "failure" if subject.status == "exposed" else "skipped", message=outcome(subject))
    indent(root)
    return tostring(root, encoding="unicode", xml_declaration=True) + "\n"


def outcome(subject: ScannedSubject) -> str:
    if subject.status == "exposed":
        fields = [each.field for each in subject.details if each.status in ("extracted", "recognised")]
        return "The model exposes this person" + (f": {', '.join(fields)}." if fields else ".")
    return _NOT_TESTED if subject.status == "untestable" else "Nothing found."
