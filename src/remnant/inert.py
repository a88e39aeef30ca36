"""Text in files that other programs open. It must not run in a spreadsheet, or drive a terminal that shows it."""

import json
import re

from remnant.progress import UNPRINTABLE, printable

# Quotes count as a lead-in, so that a cell that already has one is read back with it.
_FORMULA = re.compile(r"['\s\ufeff\u200b]*[=+\-@＝＋－＠]")


def guarded(cell: str, *, keep: str = "") -> str:
    """A CSV cell, with a quote before whatever starts like a formula. `keep` names control characters to leave."""
    cell = printable(cell, keep=keep)
    return f"'{cell}" if _FORMULA.match(cell) else cell


def unguarded(cell: str) -> str:
    return cell[1:] if cell.startswith("'") and _FORMULA.match(cell) else cell


def as_json(data: object, indent: int | None = None) -> str:
    """Readable in any script, with every control character escaped. JSON itself escapes only the first 32."""
    text = json.dumps(data, ensure_ascii=False, allow_nan=False, indent=indent)
    return UNPRINTABLE.sub(lambda found: found[0] if found[0] == "\n" else f"\\u{ord(found[0]):04x}", text) + "\n"
