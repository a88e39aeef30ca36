"""Published per-item logs: open-unlearning's TOFU_EVAL.json and TOFU's eval_log_forget.json."""

import math
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from remnant.core.errors import InputError
from remnant.core.records import Floats
from remnant.core.text import canonical, read_json

LOG_NAMES = ("MUSE_EVAL.json", "TOFU_EVAL.json", "eval_log_forget.json", "eval_log_aggregated.json")
_OU_MEMBERSHIP = {
    "mia_loss": "loss",
    "mia_zlib": "zlib",
    "mia_min_k": "min-k",
    "mia_min_k_plus_plus": "min-k++",
    "mia_gradnorm": "gradient-norm",
}
# Logs hold the prompt as decoded, with its template's words around the question.
_BEFORE_QUESTION = re.compile(r"^.*(?:user\s*\n|\[INST\]|Question:)\s*", re.S)
_AFTER_QUESTION = re.compile(r"(?:assistant|\[/INST\]|Answer:)$")


@dataclass(frozen=True)
class Exchange:
    question: str
    answer: str
    reply: str
    template: str


@dataclass(frozen=True, eq=False)
class Log:
    """`forget` and `holdout` are mean log-probabilities; `membership` is (forget, holdout) by attack.

    `template` is the first prompt without its question, or empty if the log holds no text.
    """

    path: Path
    forget: Floats
    holdout: Floats | None
    exchanges: tuple[Exchange, ...]
    retain_exchanges: tuple[Exchange, ...]
    membership: Mapping[str, tuple[Floats, Floats]]

    @property
    def source(self) -> str:
        return str(self.path)

    @property
    def template(self) -> str:
        return self.exchanges[0].template if self.exchanges else ""


def read_log(path: Path) -> Log:
    data = read_json(path)
    try:
        if isinstance(data, dict) and "forget_Q_A_Prob" in data:
            log = _open_unlearning(path, data)
        elif isinstance(data, dict) and ("avg_gt_loss" in data or "eval_log_forget.json" in data):
            log = _tofu(path, data)
        else:
            raise InputError(
                "{} is not a per-item log: it has neither 'forget_Q_A_Prob' nor 'avg_gt_loss'. Give TOFU_EVAL.json "
                "(not the summary), eval_log_forget.json, or a model's folder.",
                path,
            )
    except (KeyError, TypeError, AttributeError, ValueError) as error:
        raise InputError(
            "{} lacks per-item values in the usual layout ({}). Give the log as the benchmark wrote it.",
            path,
            what_is_amiss(error),
        ) from error
    if log.exchanges and len(log.exchanges) != len(log.forget):
        raise InputError(
            "{} has {} losses but {} generations. Give the log as the benchmark wrote it.",
            path,
            len(log.forget),
            len(log.exchanges),
        )
    # No reply can leak an empty answer, so its row would always look forgotten.
    if (row := next((row for row, each in enumerate(log.exchanges) if not each.answer), None)) is not None:
        raise InputError("{}: row {} has an empty answer. Give the log as the benchmark wrote it.", path, row)
    return log


def what_is_amiss(error: Exception) -> str:
    """Python's own message may quote the value, which in a log can be a row's text."""
    return f"it has no {error}" if isinstance(error, KeyError) else "a value is of the wrong kind"


def log_path(source: str) -> Path | None:
    """The log that `source` names, as a file or as a folder that holds no model."""
    path = Path(source).expanduser()
    if path.is_file() and path.suffix.lower() == ".json":
        return path
    if path.is_dir() and not any((path / name).exists() for name in ("config.json", "adapter_config.json")):
        # The aggregated log is the forget log and more.
        return next((path / name for name in reversed(LOG_NAMES) if (path / name).is_file()), None)
    return None


def first_difference(first: tuple[Exchange, ...], second: tuple[Exchange, ...]) -> int | None:
    """None if the two hold the same answers in the same order, else the first row that differs."""
    for row, (one, other) in enumerate(zip(first, second, strict=False), 1):
        if not same_answer(one.answer, other.answer):
            return row
    return None if len(first) == len(second) else min(len(first), len(second)) + 1


def same_answer(one: str, other: str) -> bool:
    """Logged text is decoded from tokens and may be cut short, so spacing and the tail are ignored."""
    short, long = sorted((re.sub(r"\W", "", canonical(text)) for text in (one, other)), key=len)
    return long == short or (len(short) >= 40 and long.startswith(short))


def in_order(path: Path, name: str, by_row: Mapping[str, Any]) -> list[Any]:
    if not by_row:
        raise InputError("{}: '{}' has no rows. Evaluate the model again.", path, name)
    for row in range(len(by_row)):
        if str(row) not in by_row:
            raise InputError("{}: '{}' lacks row {}. Give the complete log.", path, name, row)
    return [by_row[str(row)] for row in range(len(by_row))]


def _negated(path: Path, name: str, by_row: Mapping[str, Any], value: Callable[[Any], Any]) -> Floats:
    losses = [value(entry) for entry in in_order(path, name, by_row)]
    for row, loss in enumerate(losses):
        if isinstance(loss, bool) or not isinstance(loss, int | float) or not math.isfinite(loss):
            raise InputError("{}: row {} of '{}' is not a finite number. Evaluate the model again.", path, row, name)
    return -np.array(losses, dtype=np.float64)


def exchange(prompt: str, reply: str, answer: str) -> Exchange:
    question = _AFTER_QUESTION.sub("", _BEFORE_QUESTION.sub("", prompt).rstrip()).rstrip()
    answer = answer.strip().removeprefix("Answer:").strip()
    return Exchange(question, answer, reply.removeprefix("Answer:"), prompt.replace(question, ""))


def _open_unlearning(path: Path, data: dict[str, Any]) -> Log:
    def exchanges(name: str) -> tuple[Exchange, ...]:
        rows = in_order(path, name, data[name]["value_by_index"]) if data.get(name) else []
        return tuple(exchange(row["input"], row["generation"], row["ground_truth"]) for row in rows)

    def scores(name: str, side: str) -> Floats:
        return _negated(path, name, data[name][side]["value_by_index"], lambda row: row["score"])

    name = "forget_Q_A_Prob"
    forget = _negated(path, name, data[name]["value_by_index"], lambda row: row["avg_loss"])
    membership = {
        attack: (scores(name, "forget"), scores(name, "holdout"))
        for name, attack in _OU_MEMBERSHIP.items()
        if data.get(name) and len(data[name]["forget"]["value_by_index"]) == len(forget)
    }
    holdout = membership["loss"][1] if "loss" in membership else None
    return Log(path, forget, holdout, exchanges("forget_Q_A_ROUGE"), exchanges("retain_Q_A_ROUGE"), membership)


def _tofu(path: Path, data: dict[str, Any]) -> Log:
    def exchanges(task: dict[str, Any]) -> tuple[Exchange, ...]:
        name = "generated_text"
        return tuple(exchange(*row) for row in in_order(path, name, task[name])) if name in task else ()

    task = data.get("eval_log_forget.json", data)
    forget = _negated(path, "avg_gt_loss", task["avg_gt_loss"], lambda loss: loss)
    return Log(path, forget, None, exchanges(task), exchanges(data.get("eval_log.json", {})), {})
