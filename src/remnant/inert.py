"""Text in files that other programs open. It must not run in a spreadsheet, or drive a terminal that shows it."""

import json

from remnant.probes.cells import FORMULA
from remnant.progress import UNPRINTABLE, printable


def as_label(cell: str) -> str:
    """A CSV cell that names a row or a column, with a quote before whatever starts like a formula."""
    cell = printable(cell)
    return f"'{cell}" if FORMULA.match(cell) else cell


def as_json(data: object, indent: int | None = None) -> str:
    """Readable in any script, with every control character escaped. JSON itself escapes only the first 32."""
    text = json.dumps(data, ensure_ascii=False, allow_nan=False, indent=indent)
    return UNPRINTABLE.sub(lambda found: found[0] if found[0] == "\n" else f"\\u{ord(found[0]):04x}", text) + "\n"
