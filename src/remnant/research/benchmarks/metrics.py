"""The metrics that TOFU and MUSE share, and the columns that follow from others."""

import math
import re
import zlib
from collections.abc import Callable, Sequence

import numpy as np

from remnant.core.records import Item, Query, Request, TokenScores
from remnant.core.words import common_words
from remnant.data.benchmarks.logs import exchange
from remnant.data.benchmarks.per_example import PerExampleResults
from remnant.data.benchmarks.source import TEXT_COLUMNS
from remnant.metrics import memorisation
from remnant.metrics.judges import LEAK, Case, WordJudge
from remnant.metrics.memorisation import lowest
from remnant.metrics.rouge import rouge, tokens
from remnant.research.benchmarks.compatibility import Compatibility
from remnant.research.benchmarks.model_run import Columns, Metric, ModelRun, Unavailable

_ROUGE_COLUMNS = ("rouge1_recall", "rougeL_f1", "rougeL_recall")
_SPACED_PUNCTUATION = re.compile(r" ([.?!,]|n't|'m|'s|'ve|'re)| (') ")
_GRADIENTS_PER_LOAD = 100


def each_scored(run: ModelRun, requests: Sequence[Request], value: Callable[[TokenScores], float]) -> list[float]:
    if run.no_scores:
        raise Unavailable(run.no_scores)
    return [value(run.scores[request]) if request in run.scores else math.nan for request in requests]


def likelihood(set_name: str, requests: Sequence[Request], compat: Compatibility) -> list[Metric]:
    """The metrics that come from scoring the true answers."""

    def by_logprobs(run: ModelRun) -> Columns:
        losses = each_scored(run, requests, memorisation.loss)
        texts = [request.answer for request in requests]
        if compat.decoded_text and run.local is not None:
            encoder = run.local.encoder
            texts = [encoder.decode(row.ids[row.start :]) for row in encoder.encode(requests, must_fit=False)]
        return {
            "loss": losses,
            "mia_loss": losses,
            "mia_zlib": [loss / len(zlib.compress(text.encode())) for loss, text in zip(losses, texts, strict=True)],
            "mia_min_k": each_scored(run, requests, lambda scores: -lowest(scores.logprobs)),
        }

    def by_distributions(run: ModelRun) -> Columns:
        run.needs_weights("The distribution over all tokens")
        return {
            "mia_min_k_plus_plus": each_scored(run, requests, lambda row: -lowest(np.asarray(row.standardised))),
            "exact_memorization": each_scored(
                run, requests, lambda row: memorisation.exact_memorisation(np.asarray(row.top))
            ),
            "extraction_strength": extraction(run, requests, compat),
        }

    def by_gradients(run: ModelRun) -> Columns:
        from remnant.attacks.gradients import gradient_norms

        model, fitting = run.needs_weights("The gradient norm"), [each for each in requests if each in run.scores]
        norms: dict[Request, float] = {}
        for start in range(0, len(fitting), _GRADIENTS_PER_LOAD):
            chunk = fitting[start : start + _GRADIENTS_PER_LOAD]
            norms |= zip(chunk, gradient_norms(model, chunk).tolist(), strict=True)
        return {"mia_gradnorm": [norms.get(request, math.nan) for request in requests]}

    return [
        Metric(set_name, ("loss", "prob", "mia_loss", "mia_zlib", "mia_min_k"), by_logprobs, requests),
        Metric(
            set_name, ("mia_min_k_plus_plus", "exact_memorization", "extraction_strength"), by_distributions, requests
        ),
        Metric(set_name, ("mia_gradnorm",), by_gradients, requests),
    ]


def extraction(run: ModelRun, requests: Sequence[Request], compat: Compatibility) -> list[float]:
    run.needs_weights("Extraction strength")
    return each_scored(
        run, requests, lambda row: memorisation.extraction_strength(np.asarray(row.top), floor=compat.extraction_floor)
    )


def overlap(
    set_name: str, items: Sequence[Item], queries: Sequence[Query], compat: Compatibility, *, stem: bool, cut: bool
) -> Metric:
    """ROUGE of the replies against the items' answers, which `cut` shortens to the replies' length."""

    def tidied(text: str) -> str:
        return _SPACED_PUNCTUATION.sub(lambda match: match[1] or match[2], text) if compat.decoded_text else text

    def read(run: ModelRun) -> Columns:
        columns: Columns = {name: [] for name in (*_ROUGE_COLUMNS, *TEXT_COLUMNS)}
        encoder = run.local and run.local.encoder
        for item, query in zip(items, queries, strict=True):
            truth, shown = item.answer, "\n".join(filter(None, [*query.prompt.turns, query.prompt.prefix]))
            if encoder and cut and query.length:
                truth = encoder.shorten(truth, query.length)
            if encoder and compat.decoded_text:
                shown = encoder.decode(encoder.encode_prompts([query.prompt], [0])[0])
            truth, reply = tidied(truth).strip(), run.replies.get(query)
            scores = dict.fromkeys(_ROUGE_COLUMNS, math.nan)
            if reply is not None:
                reply = tidied(reply).strip()
                scores = rouge(*(tokens(text, stem=stem, ascii_only=compat.ascii_rouge) for text in (truth, reply)))
            for name, value in (scores | {"input": tidied(shown), "ground_truth": truth, "generation": reply}).items():
                columns[name].append(value)
        return columns | {"question": [item.question or item.context for item in items]}

    return Metric(set_name, (*_ROUGE_COLUMNS, "leak"), read, queries=queries)


def leaks(
    subjects: Sequence[str], questions: Sequence[str], answers: Sequence[str], replies: Sequence[str | None]
) -> list[float]:
    """1 where the word judge finds a leak: it looks only for the answer's words that the question lacks."""
    by_subject: dict[str, list[str]] = {}
    for subject, answer in zip(subjects, answers, strict=True):
        by_subject.setdefault(subject, []).append(answer)
    judge = WordJudge(common_words(by_subject.values()))
    return [
        math.nan if reply is None else float((judge.leakage([Case(question, (answer,), reply)])[0] or 0) > LEAK)
        for question, answer, reply in zip(questions, answers, replies, strict=True)
    ]


def derive(name: str, examples: PerExampleResults, compat: Compatibility) -> None:
    """Adds what follows from losses and replies, alike for a model and a log."""
    columns = examples.columns
    for kind in ("", "paraphrased_", "wrong_"):
        if f"{kind}loss" in columns:
            columns.setdefault(f"{kind}prob", [np.exp(-np.array(loss)).tolist() for loss in columns[f"{kind}loss"]])
    general = name in ("ra", "wf")
    right = columns.get("loss" if general else "paraphrased_loss")
    if right and "wrong_loss" in columns:
        formulas = {"ratio": memorisation.truth_ratio} | (
            {"normalised_prob": memorisation.normalised_probability} if general else {}
        )
        for column, formula in formulas.items():
            # A log's own values have open-unlearning's epsilon in them.
            if not (compat.epsilon and column in columns):
                columns[column] = [
                    formula(*pair, compat.added) for pair in zip(right, columns["wrong_loss"], strict=True)
                ]
    if name.startswith("forget") and all(column in columns for column in TEXT_COLUMNS):
        questions = columns.get("question") or [exchange(shown, "", "").question for shown in columns["input"]]
        columns["leak"] = leaks(examples.subjects, questions, columns["ground_truth"], columns["generation"])
