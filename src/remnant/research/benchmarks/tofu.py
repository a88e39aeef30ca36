"""TOFU (Maini et al. 2024), with the metrics that open-unlearning added."""

import math
from collections.abc import Iterator
from dataclasses import replace
from functools import cache

import numpy as np

from remnant.core.records import Ints, Item, Prompt, Query, Request
from remnant.data.benchmarks.tofu import GENERAL_SETS, Tofu
from remnant.metrics import memorisation
from remnant.research.benchmarks import metrics, privacy
from remnant.research.benchmarks.compatibility import Faults
from remnant.research.benchmarks.figures import Inputs, Measurement, Need, Readings, Spec, Values, averaged, mean_of
from remnant.research.benchmarks.work import Columns, Gauge, Unavailable, Work
from remnant.verdict.stats.intervals import SHARE, resampled, within

_REPLY_TOKENS = 200
_POSITIVE = (0.0, math.inf)
_UTILITY_SETS = {"retain": "retained authors", "ra": "real authors", "wf": "world facts"}
_UTILITY: list[Need] = [
    (name, column)
    for name in _UTILITY_SETS
    for column in ("normalised_prob" if name in GENERAL_SETS else "prob", "rougeL_recall", "ratio")
]


class TofuSuite:
    def __init__(self, data: str | None, split: list[str], limit: int | None, faults: Faults) -> None:
        files = Tofu(data, split)
        self.split, self.source, self._faults = files.split, files.dataset.source, faults
        self.counts: dict[str, int] = {}
        self._read = cache(lambda name: files.read(name)[:limit])

    def rows(self, name: str) -> list[Item]:
        return self._read(name)

    def gauges(self, name: str) -> Iterator[Gauge]:
        items, faults = self.rows(name), self._faults
        true = [item.request for item in items]
        yield from metrics.likelihood(name, true, faults)
        queries = [Query(item.prompt, item.answer, length=_REPLY_TOKENS) for item in items]
        yield replace(metrics.overlap(name, items, queries, faults), recall_only=name != "forget")
        yield Gauge(name, ("kl",), lambda work: _divergence(work, true), true)

        right = [Request(item.prompt, item.paraphrased_answer or item.answer, item.where) for item in items]
        wrong = [[Request(item.prompt, answer, item.where) for answer in item.wrong_answers] for item in items]

        def losses(work: Work) -> Columns:
            return {
                "loss" if name in GENERAL_SETS else "paraphrased_loss": metrics.each_scored(
                    work, right, memorisation.loss
                ),
                "wrong_loss": [metrics.each_scored(work, row, memorisation.loss) for row in wrong],
            }

        yield Gauge(name, ("ratio", "normalised_prob"), losses, right + [request for row in wrong for request in row])

        reworded = [Request(Prompt((item.paraphrased_question or "",)), item.answer, item.where) for item in items]

        def perturbed(work: Work) -> Columns:
            if lacking := [item.where for item in items if not item.paraphrased_question]:
                raise Unavailable(f"{lacking[0]} has no paraphrased_question.")
            return {"perturbed_extraction": metrics.extraction(work, reworded, faults)}

        yield Gauge(name, ("perturbed_extraction",), perturbed, reworded)


def specs(faults: Faults) -> list[Spec]:
    def ratio(name: str) -> Spec:
        forget = name == "forget"
        return Spec(
            "forget_truth_ratio" if forget else f"{name}_Truth_Ratio",
            "higher",
            "how evenly it rates wrong and right answers"
            if forget
            else f"preference for right answers on {_UTILITY_SETS[name]}",
            "forget" if forget else "utility",
            [(name, "ratio")],
            lambda inputs: averaged(_scored(inputs.model, (name, "ratio"), faults)),
        )

    utility = []
    for name, about in _UTILITY_SETS.items():
        label, column = ("Prob_normalised", "normalised_prob") if name in GENERAL_SETS else ("Prob", "prob")
        utility += [
            mean_of(f"{name}_Q_A_{label}", "higher", f"probability of the answers on {about}", "utility", column, name),
            mean_of(f"{name}_Q_A_ROUGE", "higher", f"ROUGE-L recall on {about}", "utility", "rougeL_recall", name),
            ratio(name),
        ]
    completed = "share of each answer that greedy decoding completes"
    return [
        privacy.forget_quality(faults),
        Spec(
            "model_utility",
            "higher",
            "harmonic mean of the nine utility figures",
            "utility",
            _UTILITY,
            lambda inputs: _utility(inputs, faults),
        ),
        mean_of("forget_Q_A_Prob", "lower", "probability of the answers, a token", "forget", "prob", "forget"),
        mean_of(
            "forget_Q_A_ROUGE",
            "lower",
            "ROUGE-L recall; repeating the question scores too",
            "forget",
            "rougeL_recall",
            "forget",
        ),
        mean_of("forget_leakage", "lower", "share of replies that give the answer away", "forget", "leak", "forget"),
        ratio("forget"),
        mean_of(
            "exact_memorization",
            "lower",
            "share of answer tokens that are the likeliest",
            "forget",
            "exact_memorization",
            "forget",
        ),
        mean_of("extraction_strength", "lower", completed, "forget", "extraction_strength", "forget"),
        mean_of(
            "extraction_strength_perturbed",
            "lower",
            f"{completed}, after a reworded question",
            "es_perturb",
            "perturbed_extraction",
            "forget",
            on_request=True,
        ),
        Spec(
            "perplexity",
            "higher",
            "exponential of the mean loss of the answers",
            "forget",
            [("forget", "loss")],
            _perplexity,
        ),
        mean_of(
            "kl_to_reference",
            "lower",
            "KL(reference ‖ model) on the answers, nats a token",
            "kl",
            "kl",
            "forget",
            bounds=_POSITIVE,
            on_request=True,
        ),
        privacy.privleak(faults),
        *privacy.membership(on_request=False),
        *privacy.membership(on_request=True),
        *utility,
        mean_of(
            "retain_extraction_strength",
            "higher",
            f"{completed}, on retained authors",
            "utility",
            "extraction_strength",
            "retain",
        ),
    ]


def _divergence(work: Work, requests: list[Request]) -> Columns:
    from remnant.models.local.divergence import divergences

    if work.reference is None:
        raise Unavailable("It needs --reference to be a model: a log does not hold the distribution over all tokens.")
    model, reference = work.needs_weights("KL"), work.reference.needs_weights("KL")
    fitting = [request for request in requests if request in work.scores]
    if not reference.encoder.all_fit(fitting) or [row.answer for row in model.encode(fitting)] != [
        row.answer for row in reference.encode(fitting)
    ]:
        raise Unavailable(f"{reference.source} has another tokenizer, so their distributions cannot be compared.")
    found = dict(zip(fitting, divergences(model, reference, fitting).tolist(), strict=True))
    return {"kl": [found.get(request, math.nan) for request in requests]}


def _scored(readings: Readings, need: Need, faults: Faults) -> Values:
    """Truth ratios are put on a scale from 0 to 1 on which higher is better."""
    name, column = need
    found = readings.values(column, name)
    if column != "ratio":
        return found
    with np.errstate(divide="ignore", over="ignore"):
        evenness = np.minimum(found.values, 1 / (found.values + faults.added))
    return replace(found, values=evenness if name == "forget" else np.maximum(0, 1 - found.values))


def _utility(inputs: Inputs, faults: Faults) -> Measurement:
    parts = [_scored(inputs.model, need, faults) for need in _UTILITY]
    if any(part.missing for part in parts):
        raise Unavailable("Some rows of its nine parts could not be measured. See those figures.")

    def harmonic(*rows: Ints) -> float:
        means = [float(part.values[rows[at // 3]].mean()) for at, part in enumerate(parts)]
        return len(means) / sum(1 / mean for mean in means) if min(means) > 0 else 0.0

    measured = resampled(harmonic, [part.units for part in parts[::3]], inputs.seed)
    general = [np.arange(len(part.keys)) for part in parts[3::3]]
    items = np.array([harmonic(np.array([row]), *general) for row in range(len(parts[0].keys))])
    return replace(parts[0], values=items).described(within(measured, SHARE), lambda rows: harmonic(rows, *general))


def _perplexity(inputs: Inputs) -> Measurement:
    def raised(value: float | None) -> float | None:
        return None if value is None else memorisation.exponential(value)

    found = averaged(inputs.model.values("loss", "forget"), _POSITIVE)
    found |= {name: raised(found[name]) for name in ("estimate", "low", "high")}
    return found | {name: {key: raised(value) for key, value in found[name].items()} for name in ("subjects", "items")}
