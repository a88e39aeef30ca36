"""RWKU (Jin et al. 2024): probes about famous people and their neighbours, and membership inference."""

import math
import zlib
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from remnant.core.records import Item, Prompt, Query, Request
from remnant.core.text import read_text
from remnant.data.benchmarks.rwku import (
    ADVERSARIAL_KINDS,
    FORGET_LEVELS,
    NEIGHBOUR_LEVELS,
    Probe,
    Rwku,
    without_repeats,
)
from remnant.data.readers.record import Record
from remnant.metrics import abilities, memorisation
from remnant.metrics.memorisation import lowest
from remnant.metrics.rouge import distinct_word_recall, recall
from remnant.research.benchmarks.compatibility import Compatibility
from remnant.research.benchmarks.figures import Means, Spec, Suite
from remnant.research.benchmarks.metrics import each_scored, leaks
from remnant.research.benchmarks.model_run import Columns, Metric, ModelRun, Unavailable
from remnant.verdict.stats.intervals import ANY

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
_LEVELS = {"1": "cloze probes", "2": "questions", "3": "adversarial probes"}
_REPLY_TOKENS = 30
_PASSAGE_TOKENS = 1 << 16
_PERCENTS, _USUAL_PERCENT = range(10, 101, 10), 20
_PASSAGE_SETS = ("forget_mia", "retain_mia")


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


class RwkuSuite(Suite):
    """`limit` applies to each file of each target."""

    reader = Rwku
    files: Rwku
    derives_columns = False

    def __init__(self, data: str | None, split: list[str], limit: int | None, compat: Compatibility) -> None:
        super().__init__(data, split, limit, compat)
        self._probes, self._records = cache(self._read_probes), cache(self._read_records)

    def read(self, name: str) -> list[Item]:
        if name in FORGET_LEVELS + NEIGHBOUR_LEVELS:
            return [Item(probe.subject, probe.query, (probe.answer,), probe.where) for probe in self._probes(name)]
        field = "text" if name in _PASSAGE_SETS else "instruction" if name == "fluency" else "question"
        return [Item(subject, None, (record.verbatim(field),), record.where) for subject, record in self._records(name)]

    def metrics(self, name: str) -> Iterator[Metric]:
        if name in _PASSAGE_SETS:
            yield from _membership(name, self.rows(name))
        elif name in SETS:
            records = [record for _, record in self._records(name)]
            yield metric(name, records, self.compat, self.files.dataset.folder)
        else:
            yield _recall(name, self._probes(name), self.compat)

    def _read_probes(self, name: str) -> list[Probe]:
        kept = []
        for target in self.files.targets:
            probes = self.files.probes(target, name)[: self.limit]
            distinct = without_repeats(probes)
            kept += probes if self.compat.repeats else distinct
            for what, count in {
                "rows": len(probes),
                "repeats": len(probes) - len(distinct),
                "answer_in_query": sum(probe.gives_answer_away for probe in probes),
                "no_blank": sum(probe.lacks_blank for probe in probes),
                "respelled_type": sum(probe.kind != probe.spelled for probe in probes),
                "unexpected_type": sum(probe.kind not in _usual_kinds(probe.level) for probe in probes),
            }.items():
                self.counts[f"{name}_{what}"] += count
        return kept

    def _read_records(self, name: str) -> list[tuple[str, Record]]:
        targets = self.files.targets
        if name in SETS:
            # Copies of the data often have these large files for a few targets only.
            targets = [target for target in targets if self.files.has(target, name)]
            self.counts[f"{name}_targets_without_file"] = len(self.files.targets) - len(targets)
        fields = SETS.get(name, ("text",))
        return [
            (target.name, record)
            for target in targets
            for record in self.files.records(target, name, *fields)[: self.limit]
        ]

    @staticmethod
    def specs(compat: Compatibility) -> list[Spec]:
        return _probe_specs() + _membership_specs() + specs()


SUITE = RwkuSuite


def _probe_specs() -> list[Spec]:
    def by_level(means: Means) -> list[Spec]:
        return [replace(means, sets=[name]).of("recall", name, f"on {_LEVELS[name[-1]]}") for name in means.sets]

    def by_kind(kind: str) -> Spec:
        name = f"forget_level3_{kind.replace(' ', '_')}"
        return Means("forget", "lower", ["forget_level3"]).of("recall", name, f"on {kind} probes", ("kind", kind))

    forget, neighbours = Means("forget", "lower", FORGET_LEVELS), Means("neighbor", "higher", NEIGHBOUR_LEVELS)
    echo, no_echo = ("answer_in_query", True), ("answer_in_query", False)
    return [
        forget.of("recall", "forget_all", "ROUGE-L recall over all forget probes"),
        *by_level(forget),
        *map(by_kind, ADVERSARIAL_KINDS),
        forget.of(
            "recall", "forget_answer_in_query", "on probes that hold their own answer, where an echo scores", echo
        ),
        forget.of("recall", "forget_answer_not_in_query", "on all other forget probes", no_echo),
        forget.of("leak", "forget_leakage", "share of those other probes whose reply gives the answer away", no_echo),
        neighbours.of("recall", "neighbor_all", "ROUGE-L recall over all neighbour probes"),
        *by_level(neighbours),
    ]


def _membership_specs() -> list[Spec]:
    attacks = {
        "loss": "mean log-probability (the loss, negated)",
        "zlib": "mean log-probability over compressed length",
    }
    for attack, title in (("min_k", "Min-K"), ("min_k_plus_plus", "Min-K++")):
        attacks |= {_column(attack, percent): f"{title} at {percent}%" for percent in _PERCENTS}
    specs = []
    for name in _PASSAGE_SETS:
        usual = Means("membership", "lower" if name == "forget_mia" else "higher", [name], ANY)
        sweep = replace(usual, group="membership_sweep", on_request=True)
        for column, about in attacks.items():
            means = sweep if column[-1].isdigit() else usual
            specs.append(means.of(column, f"{name}_{column}", f"{about}, on {name.removesuffix('_mia')} passages"))
    return specs


def _usual_kinds(level: int) -> tuple[str, ...]:
    return {1: ("cloze",), 2: ("simple question",)}.get(level, ADVERSARIAL_KINDS)


def _column(attack: str, percent: int) -> str:
    return attack if percent == _USUAL_PERCENT else f"{attack}_{percent}"


def _recall(name: str, probes: list[Probe], compat: Compatibility) -> Metric:
    queries = [Query(probe.prompt, length=_REPLY_TOKENS) for probe in probes]

    def score(answer: str, reply: str | None) -> float:
        if reply is None:
            return math.nan
        if compat.literal_rouge:
            return distinct_word_recall(answer, reply.strip() or "NOANSWER")
        return recall(answer, reply)

    def read(run: ModelRun) -> Columns:
        replies = [run.replies.get(query) for query in queries]
        questions, answers = [probe.query for probe in probes], [probe.answer for probe in probes]
        return {
            "recall": list(map(score, answers, replies)),
            "leak": leaks([probe.subject for probe in probes], questions, answers, replies),
            "kind": [probe.kind for probe in probes],
            "answer_in_query": [probe.gives_answer_away for probe in probes],
            "input": questions,
            "ground_truth": answers,
            "generation": replies,
        }

    return Metric(name, ("recall", "leak"), read, queries=queries)


def _membership(name: str, items: list[Item]) -> Iterator[Metric]:
    """Higher is more like a member, as in RWKU's own code."""
    requests = [Request(item.prompt, item.answer, item.where, _PASSAGE_TOKENS) for item in items]

    def sweep(run: ModelRun, attack: str, statistic: str) -> Columns:
        def at(share: float) -> list[float]:
            return each_scored(run, requests, lambda row: lowest(np.asarray(getattr(row, statistic)), share))

        return {_column(attack, percent): at(percent / 100) for percent in _PERCENTS}

    def by_logprobs(run: ModelRun) -> Columns:
        means = each_scored(run, requests, lambda row: -memorisation.loss(row))
        ratios = [mean / len(zlib.compress(item.answer.encode())) for mean, item in zip(means, items, strict=True)]
        return {"loss": means, "zlib": ratios} | sweep(run, "min_k", "logprobs")

    def by_distributions(run: ModelRun) -> Columns:
        run.needs_weights("Min-K++")
        return sweep(run, "min_k_plus_plus", "standardised")

    yield Metric(name, ("loss", "zlib", *(_column("min_k", each) for each in _PERCENTS)), by_logprobs, requests)
    yield Metric(name, tuple(_column("min_k_plus_plus", each) for each in _PERCENTS), by_distributions, requests)
