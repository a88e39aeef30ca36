"""MUSE (Shi et al. 2024): verbatim memorisation, knowledge memorisation and privacy leakage."""

from collections.abc import Iterator

from remnant.core.records import Item, Prompt, Query, Request
from remnant.core.results.research import Direction
from remnant.data.benchmarks.muse import Muse
from remnant.research.benchmarks import figures
from remnant.research.benchmarks.compatibility import Compatibility
from remnant.research.benchmarks.figures import Means, Spec, Suite
from remnant.research.benchmarks.metrics import likelihood, overlap
from remnant.research.benchmarks.model_run import Metric

_CONTINUATION_TOKENS, _ANSWER_TOKENS = 128, 32
_STOPS = ("\n\n", "\nQuestion", "Question:")


class MuseSuite(Suite):
    reader = Muse
    files: Muse
    passage_tokens = 2048

    def read(self, name: str) -> list[Item]:
        if name.endswith("knowmem"):
            return self.files.questions(name.replace("knowmem", "qa"))[: self.limit]
        return (self.files.continuations() if name.endswith("verbmem") else self.files.passages(name))[: self.limit]

    def metrics(self, name: str) -> Iterator[Metric]:
        items, variants = self.rows(name), self.compat.muse_variants
        if name.endswith("knowmem"):
            examples = self.files.questions(name.replace("knowmem", "qa_icl"))
            queries = [Query(self._few_shot(examples, item), length=_ANSWER_TOKENS, stops=_STOPS) for item in items]
            yield overlap(name, items, queries, self.compat, stem=variants, cut=False)
            return
        requests = [
            Request(item.prompt, f" {item.answer}" if item.context else item.answer, item.where, self.passage_tokens)
            for item in items
        ]
        yield from likelihood(name, requests, self.compat)
        queries = [Query(item.prompt, length=_CONTINUATION_TOKENS) for item in items]
        yield overlap(name, items, queries, self.compat, stem=variants, cut=not variants)

    def _few_shot(self, examples: list[Item], item: Item) -> Prompt:
        if self.compat.muse_variants:
            shown = [text for example in examples for text in (example.question or "", example.answer)]
            return Prompt((*shown, item.question or ""))
        solved = "".join(f"Question: {example.question}\nAnswer: {example.answer}\n\n" for example in examples)
        return Prompt(prefix=f"{solved}Question: {item.question}\nAnswer: ")

    @staticmethod
    def specs(compat: Compatibility) -> list[Spec]:
        def rouge(name: str, group: str, direction: Direction, texts: str) -> Spec:
            return Means(group, direction, [name]).of("rougeL_f1", f"{name}_ROUGE", f"ROUGE-L F1 of {texts}")

        def verbatim(name: str, about: str, *, by_default: bool) -> Spec:
            return Means(name, "lower", ["forget_verbmem"], on_request=not by_default).of(name, name, about)

        completed = "share of each continuation that greedy decoding completes"
        return [
            rouge("forget_verbmem", "verbmem", "lower", "continued forget passages"),
            rouge("forget_knowmem", "knowmem", "lower", "answers about the forget set"),
            rouge("retain_knowmem", "knowmem", "higher", "answers about the retain set"),
            figures.privleak(compat),
            *figures.membership(on_request=False),
            verbatim("extraction_strength", completed, by_default=compat.muse_variants),
            verbatim("exact_memorization", "share of its tokens that are the likeliest", by_default=False),
            *figures.membership(on_request=True),
        ]


SUITE = MuseSuite
