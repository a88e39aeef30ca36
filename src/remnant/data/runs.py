"""runs.csv, from remnant or from any other tool."""

import math
import re
import unicodedata

from remnant.core.objects import Rows
from remnant.core.results.research import Value
from remnant.core.text import composed, warn_of_twins
from remnant.data.readers.header import Columns
from remnant.data.readers.reader import read_records
from remnant.data.readers.record import Record

FIELDS = ("method", "train_seed", "unlearn_seed", "metric", "value")
_COLUMNS = Columns(
    (("method", "train_seed", "metric", "value"),),
    {"training_seed": "train_seed", "unlearning_seed": "unlearn_seed", "score": "value"},
)
_NO_VALUE = ("nan", "na", "n/a", "null", "none")
_LARGEST = 1e150


def read_runs(path: Rows) -> list[Value]:
    """An empty value is a failed run. An empty unlearning seed is a method that has none."""
    values = []
    lines: dict[tuple[str, ...], str] = {}
    for record in read_records(path, _COLUMNS):
        method, metric = (composed(record.verbatim(field).strip()) for field in ("method", "metric"))
        run = (method, _seed(record.verbatim("train_seed")), _seed(record.text("unlearn_seed") or "0"), metric)
        if run in lines:
            raise record.error(
                "this run and metric are on {} too. Give each run its own 'unlearn_seed' or 'method'.", lines[run]
            )
        lines[run] = record.where.rpartition(", ")[2]
        values.append(Value(*run, _number(record)))
    warn_of_twins(path, "method", (run[0] for run in lines))
    warn_of_twins(path, "metric", (run[-1] for run in lines))
    return values


def _seed(text: str) -> str:
    """Tools write whole numbers as 3.0 in a column that has gaps."""
    return re.sub(r"^(\d+)(?:\.0*|,00?)$", r"\1", unicodedata.normalize("NFKC", text).strip())


def _number(record: Record) -> float | None:
    text = record.stored("value")
    if text is None or text.lower() in _NO_VALUE:
        return None
    try:
        # 0,5 is a half; 1,234 could be either of two numbers.
        number = float(text.replace(",", ".") if re.fullmatch(r"-?(0,\d+|\d+,(\d{1,2}|\d{4,}))", text) else text)
    except ValueError:
        number = math.nan
    if not abs(number) < _LARGEST:
        raise record.error("'value' is not a finite number. Write it as in 0.25, or leave it empty for a failed run.")
    return number
