"""A local model as lm-evaluation-harness sees one. Importing this needs the harness."""

from collections.abc import Sequence
from typing import Any

from lm_eval import utils
from lm_eval.api.model import TemplateLM
from lm_eval.models.utils import normalize_gen_kwargs

from remnant.core.errors import InputError
from remnant.core.records import Prompt, Query
from remnant.models.local.encoder import Encoded
from remnant.models.local.model import LocalModel
from remnant.research.benchmarks.model_run import Metric, ModelRun

# What the harness's own back end takes a model's context to be, if its config does not say.
_USUAL_CONTEXT = 2048


class HarnessModel(TemplateLM):
    """The harness chooses the tokens, as it does for its own back ends. Batches and the store are remnant's."""

    def __init__(self, model: LocalModel) -> None:
        super().__init__()
        self._model, self._tokenizer = model, model.encoder.tokenizer
        self._context = model.encoder.context or _USUAL_CONTEXT

    @property
    def eot_token_id(self) -> int:
        return self._tokenizer.eos_token_id

    @property
    def prefix_token_id(self) -> int:
        start = self._tokenizer.bos_token_id
        return self.eot_token_id if start is None else start

    def tok_encode(self, string: str, add_special_tokens: bool | None = None, **_: Any) -> list[int]:
        return self._tokenizer.encode(string, add_special_tokens=add_special_tokens is not False, verbose=False)

    def _encode_pair(self, context: str, continuation: str) -> tuple[list[int], list[int]]:
        return super()._encode_pair(self._model.encoder.as_wrapped(context) or "?", continuation)

    def _loglikelihood_tokens(self, requests: Sequence[Any], **_: Any) -> list[tuple[float, bool]]:
        rows = []
        for _texts, context, continuation in requests:
            if len(continuation) > self._context:
                raise InputError(
                    f"A task's answer has {len(continuation)} tokens, and {self._model.source} takes {self._context}. "
                    "Choose another task."
                )
            ids = (*context, *continuation)[-self._context - 1 :]
            rows.append(Encoded(ids, len(ids) - len(continuation), len(ids)))
        return [
            (float(scores.logprobs.sum(dtype=float)), scores.top is not None and bool(scores.top.all()))
            for scores in self._model.score_tokens(rows)
        ]

    def loglikelihood_rolling(self, requests: Sequence[Any], disable_tqdm: bool = False) -> list[float]:
        documents = [
            [
                (None, *utils.make_disjoint_window(window))
                for window in utils.get_rolling_token_windows(
                    self.tok_encode(request.args[0]), self.prefix_token_id, self._context, 1
                )
            ]
            for request in requests
        ]
        scores = iter(self._loglikelihood_tokens([window for windows in documents for window in windows]))
        return [sum(next(scores)[0] for _ in windows) for windows in documents]

    def generate_until(self, requests: Sequence[Any], disable_tqdm: bool = False) -> list[str]:
        queries = []
        for request in requests:
            options = normalize_gen_kwargs(request.args[1])
            if options["do_sample"]:
                raise InputError(f"The task {request.task_name} samples its replies. Choose one that is greedy.")
            stops = tuple(filter(None, options["until"]))
            queries.append(Query(Prompt(prefix=request.args[0]), length=options["max_gen_toks"], stops=stops))
        run = ModelRun(self._model, [Metric("", (), lambda _: {}, queries=queries)], self._model.store)
        run.execute()
        return [run.replies[query] for query in queries]
