"""An audit's files: result.json and its page."""

from remnant.core.files import Source
from remnant.core.results.audit import Result
from remnant.reporting.output import Output
from remnant.reporting.page import render

AUDIT = Output(Result, "result.json", b'"schema_version"', "audit", page=render, version_field="schema_version")


def load_result(path: Source) -> Result:
    """The result that an audit wrote. `path` is its folder, or its result.json."""
    return AUDIT.load(path)
