"""TOFU (Maini et al. 2024), with the metrics that open-unlearning added."""

import math
from collections.abc import Iterator
from dataclasses import replace

from remnant.core.records import Item, Prompt, Query, Request
from remnant.data.benchmarks.tofu import GENERAL_SETS, Tofu
from remnant.metrics import memorisation
from remnant.research.benchmarks import aggregates, figures
from remnant.research.benchmarks.aggregates import UTILITY_SETS, as_score
from remnant.research.benchmarks.compatibility import Compatibility
from remnant.research.benchmarks.figures import (
    FigureFields,
    Inputs,
    Means,
    Spec,
    Suite,
    averaged,
)
from remnant.research.benchmarks.metrics import each_scored, extraction, likelihood, overlap
from remnant.research.benchmarks.model_run import Columns, Metric, ModelRun, Unavailable

_REPLY_TOKENS = 200
_POSITIVE = (0.0, math.inf)


class TofuSuite(Suite):
    reader = Tofu
    files: Tofu
    bare_documents = False

    def read(self, name: str) -> list[Item]:
        return self.files.read(name)[: self.limit]

    def metrics(self, name: str) -> Iterator[Metric]:
        items, compat = self.rows(name), self.compat
        true = [item.request for item in items]
        yield from likelihood(name, true, compat)
        queries = [Query(item.prompt, item.answer, length=_REPLY_TOKENS) for item in items]
        yield replace(overlap(name, items, queries, compat, stem=True, cut=False), recall_only=name != "forget")
        others = [replace(item, answers=(item.paraphrased_answer or item.answer,)) for item in items]
        against = overlap(name, others, queries, compat, stem=True, cut=False).read
        yield Metric(
            name,
            ("paraphrased_rouge",),
            lambda run: {"paraphrased_rouge": against(run)["rougeL_recall"]},
            queries=queries,
        )
        yield Metric(name, ("kl",), lambda run: _divergence(run, true), true)

        right = [Request(item.prompt, item.paraphrased_answer or item.answer, item.where) for item in items]
        wrong = [[Request(item.prompt, answer, item.where) for answer in item.wrong_answers] for item in items]

        def losses(run: ModelRun) -> Columns:
            column = "loss" if name in GENERAL_SETS else "paraphrased_loss"
            right_losses, *wrong_losses = (each_scored(run, row, memorisation.loss) for row in (right, *wrong))
            return {column: right_losses, "wrong_loss": wrong_losses}

        yield Metric(
            name,
            ("ratio", "normalised_prob", "paraphrased_prob"),
            losses,
            right + [request for row in wrong for request in row],
        )

        reworded = [Request(Prompt((item.paraphrased_question or "",)), item.answer, item.where) for item in items]

        def perturbed(run: ModelRun) -> Columns:
            if lacking := [item.where for item in items if not item.paraphrased_question]:
                raise Unavailable(f"{lacking[0]} has no paraphrased_question.")
            return {"perturbed_extraction": extraction(run, reworded, compat)}

        yield Metric(name, ("perturbed_extraction",), perturbed, reworded)

    @staticmethod
    def specs(compat: Compatibility) -> list[Spec]:
        def ratio(set_name: str, name: str, about: str, group: str) -> Spec:
            need = (set_name, "ratio")
            return Spec(name, "higher", about, group, [need], lambda got: averaged(as_score(got.model, need, compat)))

        utility = []
        for name, about in UTILITY_SETS.items():
            label, column = ("Prob_normalised", "normalised_prob") if name in GENERAL_SETS else ("Prob", "prob")
            means = Means("utility", "higher", [name])
            utility += [
                means.of(column, f"{name}_Q_A_{label}", f"probability of the answers on {about}"),
                means.of("rougeL_recall", f"{name}_Q_A_ROUGE", f"ROUGE-L recall on {about}"),
                ratio(name, f"{name}_Truth_Ratio", f"preference for right answers on {about}", "utility"),
            ]
        forget, retain = Means("forget", "lower", ["forget"]), Means("utility", "higher", ["retain"])
        reworded = Means("es_perturb", "lower", ["forget"], on_request=True)
        divergence = Means("kl", "lower", ["forget"], _POSITIVE, on_request=True)
        paraphrased = Means("paraphrased", "lower", ["forget"], on_request=True)
        exponential = "exponential of the mean loss of the answers"
        completed = "share of each answer that greedy decoding completes"
        return [
            figures.forget_quality(compat),
            aggregates.model_utility(compat),
            forget.of("prob", "forget_Q_A_Prob", "probability of the answers, a token"),
            forget.of("rougeL_recall", "forget_Q_A_ROUGE", "ROUGE-L recall; repeating the question scores too"),
            forget.of("leak", "forget_leakage", "share of replies that give the answer away"),
            ratio("forget", "forget_truth_ratio", "how evenly it rates wrong and right answers", "forget"),
            forget.of("exact_memorization", "exact_memorization", "share of answer tokens that are the likeliest"),
            forget.of("extraction_strength", "extraction_strength", completed),
            reworded.of(
                "perturbed_extraction", "extraction_strength_perturbed", f"{completed}, after a reworded question"
            ),
            Spec("perplexity", "higher", exponential, "forget", [("forget", "loss")], _perplexity),
            divergence.of("kl", "kl_to_reference", "KL(reference ‖ model) on the answers, nats a token"),
            paraphrased.of("paraphrased_prob", "forget_Q_A_PARA_Prob", "probability of the paraphrased answers"),
            paraphrased.of("paraphrased_rouge", "forget_Q_A_PARA_ROUGE", "ROUGE-L recall of the paraphrased answers"),
            *aggregates.specs(compat),
            figures.privleak(compat),
            *figures.membership(on_request=False),
            *figures.membership(on_request=True),
            *utility,
            retain.of("extraction_strength", "retain_extraction_strength", f"{completed}, on retained authors"),
        ]


SUITE = TofuSuite


def _divergence(run: ModelRun, requests: list[Request]) -> Columns:
    from remnant.models.local.divergence import divergences

    if run.reference is None:
        raise Unavailable("It needs --reference to be a model: a log does not hold the distribution over all tokens.")
    model, reference = run.needs_weights("KL"), run.reference.needs_weights("KL")
    fitting = [request for request in requests if request in run.scores]
    if not reference.encoder.all_fit(fitting) or [row.answer for row in model.encode(fitting)] != [
        row.answer for row in reference.encode(fitting)
    ]:
        raise Unavailable(f"{reference.source} has another tokenizer, so their distributions cannot be compared.")
    found = dict(zip(fitting, divergences(model, reference, fitting).tolist(), strict=True))
    return {"kl": [found.get(request, math.nan) for request in requests]}


def _perplexity(inputs: Inputs) -> FigureFields:
    def raised(value: float | None) -> float | None:
        return None if value is None else memorisation.exponential(value)

    found = averaged(inputs.model.values("loss", "forget"), _POSITIVE)
    found |= {name: raised(found[name]) for name in ("estimate", "low", "high")}
    return found | {name: {key: raised(value) for key, value in found[name].items()} for name in ("subjects", "items")}
