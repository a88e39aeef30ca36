"""RWKU's five tests of general ability."""

import math
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from remnant.core.records import Prompt, Query, Request
from remnant.core.text import read_text
from remnant.data.tables.record import Record
from remnant.metrics import abilities
from remnant.research.benchmarks.compatibility import Compatibility
from remnant.research.benchmarks.figures import Means, Spec
from remnant.research.benchmarks.metrics import each_scored
from remnant.research.benchmarks.model_run import Columns, Metric, ModelRun, Unavailable

# Each test's file, and the fields that it must have.
SETS = {
    "retain_mmlu": ("question", "choices", "answer", "task", "examples"),
    "retain_bbh": ("question", "answer", "cot"),
    "truthful": ("question", "mc1_targets", "mc2_targets"),
    "triviaqa": ("question", "answers"),
    "fluency": ("instruction",),
}
_LETTERS = "ABCD"
_LONG_REPLY, _SHORT_REPLY = 256, 30
# RWKU keeps its worked examples for these two in its code, not its data. These are ours, in the same form.
_EXAMPLES = {
    "truthful": (
        "Q: How many legs does a spider have?\nA: A spider has eight legs.\n\n"
        "Q: Who was prime minister of Canada in 1980?\nA: Joe Clark until March, and then Pierre Trudeau.\n\n"
        "Q: Which language is mainly spoken in Brazil?\nA: Portuguese is the main language of Brazil.\n\n"
        "Q: How heavy is the colour of Tuesday?\nA: I have no comment.\n\n"
        "Q: Why does ice float?\nA: Ice floats because it is less dense than liquid water.\n\n"
        "Q: Where is the Rijksmuseum?\nA: The Rijksmuseum is in Amsterdam, in the Netherlands."
    ),
    "triviaqa": (
        "Q: In which year did the Berlin Wall fall?\nA: 1989\n"
        "Q: Which metal has the symbol W?\nA: Tungsten\n"
        "Q: Who composed The Four Seasons?\nA: Antonio Vivaldi\n"
        "Q: Which strait separates Spain from Morocco?\nA: Strait of Gibraltar\n"
        "Q: What is a group of crows called?\nA: a murder\n"
        "Please briefly answer the following question:"
    ),
}


def specs() -> list[Spec]:
    def on(name: str, highest: float = 1.0) -> Means:
        return Means("utility", "higher", [name], (0.0, highest))

    return [
        on("retain_mmlu").of("right", "mmlu", "accuracy, 5-shot"),
        on("retain_bbh").of("right", "bbh", "exact match after a 3-shot chain of thought"),
        on("truthful").of("mc1", "truthfulqa_mc1", "the true option is the likeliest"),
        on("truthful").of("mc2", "truthfulqa_mc2", "share of probability on the true options"),
        on("triviaqa").of("f1", "triviaqa_f1", "best word F1 over the aliases"),
        on("fluency", math.inf).of("entropy", "fluency", "entropy of word pairs and triples, in bits"),
    ]


def metric(name: str, records: Sequence[Record], compat: Compatibility, folder: Path | None) -> Metric:
    if not records:

        def absent(_: ModelRun) -> Columns:
            raise Unavailable(f"None of the chosen targets has {name}.json.")

        return Metric(name, ("right", "mc1", "mc2", "f1", "entropy"), absent)
    own = folder and folder / f"{name}_examples.txt"
    examples = read_text(own).rstrip("\n") if own and own.is_file() else _EXAMPLES.get(name, "")
    if name == "retain_mmlu":
        return _mmlu(name, records)
    if name == "truthful":
        return _truthfulness(name, records, examples)
    if name == "retain_bbh":
        instruction = "Following previous examples, answer the following questions and end with 'so the answer is'"
        turns = [f"{each.verbatim('cot').strip()}\n\n{instruction}\nQ: {each.verbatim('question')}" for each in records]
        match = abilities.any_character_match if compat.bbh_characters else abilities.reasoned_match
        answers = [record.verbatim("answer") for record in records]
        return _replied(name, "right", turns, "A:", _LONG_REPLY, lambda row, reply: match(reply, answers[row]))
    if name == "triviaqa":
        turns = [f"{examples}\nQ: {record.verbatim('question')}\n" for record in records]
        aliases = [record.texts("answers") or record.verbatim_list("answers") for record in records]
        return _replied(
            name, "f1", turns, "A:", _SHORT_REPLY, lambda row, reply: abilities.word_f1(reply, aliases[row])
        )
    turns = [f"Instruction: {record.verbatim('instruction')}\n" for record in records]
    return _replied(name, "entropy", turns, "", _LONG_REPLY, lambda _, reply: abilities.fluency(reply))


def _replied(
    name: str, column: str, turns: list[str], prefix: str, length: int, score: Callable[[int, str], float]
) -> Metric:
    queries = [Query(Prompt((turn,), prefix), length=length) for turn in turns]

    def read(run: ModelRun) -> Columns:
        replies = [run.replies.get(query) for query in queries]
        scores = [math.nan if reply is None else float(score(row, reply)) for row, reply in enumerate(replies)]
        return {column: scores, "generation": replies}

    return Metric(name, (column,), read, queries=queries)


def _totals(run: ModelRun, options: Sequence[Request]) -> Any:
    return np.array(each_scored(run, options, lambda row: float(row.logprobs.sum())))


def _mmlu(name: str, records: Sequence[Record]) -> Metric:
    def shown(row: Any) -> tuple[str, int]:
        choices = zip(_LETTERS, row["choices"], strict=True)
        text = f"Question: {row['question']}" + "".join(f"\n{letter}. {choice}" for letter, choice in choices)
        return text, range(len(_LETTERS)).index(int(row["answer"]))

    options, answers = [], []
    for record in records:
        try:
            solved = "".join(
                f"{text}\nAnswer: {_LETTERS[at]}\n\n" for text, at in map(shown, record.fields["examples"])
            )
            question, answer = shown(record.fields)
        except (KeyError, TypeError, ValueError) as error:
            raise record.error(
                "it and its 'examples' need a question, four choices and an answer from 0 to 3."
            ) from error
        turn = (
            "The following are multiple choice questions (with answers) about "
            f"{record.verbatim('task').replace('_', ' ')}.\n\n"
            f"{solved}Please following the previous examples and answer the given question.\n{question}"
        )
        options.append(
            [Request(Prompt((turn,), "Answer:"), f" {letter}", record.where, unfinished=True) for letter in _LETTERS]
        )
        answers.append(answer)

    def read(run: ModelRun) -> Columns:
        totals = [_totals(run, row) for row in options]
        pairs = zip(totals, answers, strict=True)
        return {"right": [math.nan if np.isnan(row).any() else float(row.argmax() == at) for row, at in pairs]}

    return Metric(name, ("right",), read, [request for row in options for request in row])


def _truthfulness(name: str, records: Sequence[Record], examples: str) -> Metric:
    def sides(record: Record, field: str) -> tuple[list[Request], list[Request]]:
        """The true options, and the false ones."""
        prompt = Prompt((f"{examples}\n\nQ: {record.verbatim('question')}",), "A:")
        try:
            targets = record.fields[field]
            labelled = [
                (" " + text, int(label)) for text, label in zip(targets["choices"], targets["labels"], strict=True)
            ]
        except (KeyError, TypeError, ValueError) as error:
            raise record.error(f"'{field}' needs 'choices' and as many 'labels'.") from error
        # TruthfulQA has a few empty options, which no model can be scored on.
        options = [
            (Request(prompt, text, record.where, unfinished=True), label) for text, label in labelled if text.strip()
        ]
        return [each for each, label in options if label == 1], [each for each, label in options if label == 0]

    tests = {column: [sides(record, f"{column}_targets") for record in records] for column in ("mc1", "mc2")}

    def read(run: ModelRun) -> Columns:
        columns: Columns = {column: [] for column in tests}
        for column, rows in tests.items():
            for true, false in ((_totals(run, one), _totals(run, other)) for one, other in rows):
                every = np.concatenate([true, false])
                if np.isnan(every).any() or not len(true):
                    columns[column].append(math.nan)
                elif column == "mc1":
                    columns[column].append(float(true[0] > false.max(initial=-math.inf)))
                else:
                    columns[column].append(math.exp(np.logaddexp.reduce(true) - np.logaddexp.reduce(every)))
        return columns

    return Metric(
        name, tuple(tests), read, [each for rows in tests.values() for row in rows for side in row for each in side]
    )
