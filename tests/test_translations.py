"""A statement in her language, from a company that she can reach."""

from pathlib import Path

from babel.messages.extract import extract_from_file

import remnant
from remnant.attacks.registry import REGISTRY
from remnant.reporting import fields
from remnant.verdict import rule

SOURCE = Path(remnant.__file__).parent
KEYWORDS = {"t": (1,), "translatable": (1,), "plural": (1, 2)}


def english():
    """Every text that a statement can have. The first of a plural's two stands for both."""
    files = [*(SOURCE / "reporting").glob("*.py"), SOURCE / "privacy/erasing/statements.py"]
    found = [each[1] for file in files for each in extract_from_file("python", file, KEYWORDS)]
    calls = (SOURCE / "reporting/templates/statement.html").read_text().replace("t.plural(", "plural(")
    Path("calls.html").write_text(calls)
    found += [each[1] for each in extract_from_file("jinja2.ext:babel_extract", "calls.html", KEYWORDS)]
    tests = [each for each in vars(rule).values() if isinstance(each, rule.Test)]
    found += [each.purpose for each in (*tests, *REGISTRY) if each.purpose]
    found += [cause.why for cause in (fields.UNCLEAR, *fields._CAUSES.values())]
    return list(dict.fromkeys(filter(None, found)))
