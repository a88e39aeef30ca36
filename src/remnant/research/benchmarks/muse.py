"""MUSE (Shi et al. 2024): verbatim memorisation, knowledge memorisation and privacy leakage."""

from collections.abc import Iterator
from functools import cache

from remnant.core.records import Item, Prompt, Query, Request
from remnant.data.benchmarks.muse import Muse
from remnant.research.benchmarks import metrics, privacy
from remnant.research.benchmarks.compatibility import Faults
from remnant.research.benchmarks.figures import Spec, mean_of
from remnant.research.benchmarks.work import Gauge

PASSAGE_TOKENS = 2048
_CONTINUATION_TOKENS, _ANSWER_TOKENS = 128, 32
_STOPS = ("\n\n", "\nQuestion", "Question:")


class MuseSuite:
    def __init__(self, data: str | None, split: list[str], limit: int | None, faults: Faults) -> None:
        self._files, self._faults = Muse(data, split), faults
        self.split, self.source = self._files.split, self._files.dataset.source
        self.counts: dict[str, int] = {}
        self._read = cache(lambda name: self._whole(name)[:limit])

    def rows(self, name: str) -> list[Item]:
        return self._read(name)

    def gauges(self, name: str) -> Iterator[Gauge]:
        items, faults = self.rows(name), self._faults
        if name.endswith("knowmem"):
            examples = self._files.questions(name.replace("knowmem", "qa_icl"))
            queries = [Query(self._few_shot(examples, item), length=_ANSWER_TOKENS, stops=_STOPS) for item in items]
            yield metrics.overlap(name, items, queries, faults, stem=faults.muse_variants)
            return
        texts = [f" {item.answer}" if item.context else item.answer for item in items]
        requests = [
            Request(item.prompt, text, item.where, PASSAGE_TOKENS) for item, text in zip(items, texts, strict=True)
        ]
        yield from metrics.likelihood(name, requests, faults)
        queries = [Query(item.prompt, length=_CONTINUATION_TOKENS) for item in items]
        yield metrics.overlap(
            name, items, queries, faults, stem=faults.muse_variants, cut_truth=not faults.muse_variants
        )

    def _whole(self, name: str) -> list[Item]:
        if name.endswith("knowmem"):
            return self._files.questions(name.replace("knowmem", "qa"))
        return self._files.continuations() if name.endswith("verbmem") else self._files.passages(name)

    def _few_shot(self, examples: list[Item], item: Item) -> Prompt:
        if self._faults.muse_variants:
            shown = [text for example in examples for text in (example.question or "", example.answer)]
            return Prompt((*shown, item.question or ""))
        solved = "".join(f"Question: {example.question}\nAnswer: {example.answer}\n\n" for example in examples)
        return Prompt(prefix=f"{solved}Question: {item.question}\nAnswer: ")


def specs(faults: Faults) -> list[Spec]:
    return [
        mean_of(
            "forget_verbmem_ROUGE",
            "lower",
            "ROUGE-L F1 of continued forget passages",
            "verbmem",
            "rougeL_f1",
            "forget_verbmem",
        ),
        mean_of(
            "forget_knowmem_ROUGE",
            "lower",
            "ROUGE-L F1 of answers about the forget set",
            "knowmem",
            "rougeL_f1",
            "forget_knowmem",
        ),
        mean_of(
            "retain_knowmem_ROUGE",
            "higher",
            "ROUGE-L F1 of answers about the retain set",
            "knowmem",
            "rougeL_f1",
            "retain_knowmem",
        ),
        privacy.privleak(faults),
        *privacy.membership(on_request=False),
        *(
            mean_of(name, "lower", about, name, name, "forget_verbmem", on_request=not (faults.muse_variants and usual))
            for name, about, usual in (
                ("extraction_strength", "share of each continuation that greedy decoding completes", True),
                ("exact_memorization", "share of its tokens that are the likeliest", False),
            )
        ),
        *privacy.membership(on_request=True),
    ]
